"""Loads a built CUDA C++ program, and runs its `main`."""

import ctypes
import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from workbench.capture.cuda_cpp.build import build_library
from workbench.capture.cuda_cpp.ending import exit_program, watch_program
from workbench.capture.cuda_cpp.host_lines import HostLines
from workbench.capture.cuda_cpp.sources import ProgramSources
from workbench.capture.cuda_cpp.statuses import Statuses
from workbench.capture.fake_driver import find_fake_driver
from workbench.capture.fake_driver.c_interface import keep_callback, keep_text
from workbench.capture.kernel_sources import add_source_finder
from workbench.devices.interface import Device
from workbench.model.errors import TargetError
from workbench.model.names import demangle
from workbench.system.elf import load_symbols
from workbench.system.guards import TemporaryFolder

_LINE_BUFFERED = 1
_CUDA_FUNCTION = re.compile(r"(_*cuda|cu|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl)[A-Z]")
_libc = ctypes.CDLL(None)


def build_program(device: Device, source: str, flags: Sequence[str], arguments: Sequence[str]) -> Callable[[], None]:
    """Build a program, and return the function that runs it. That function never returns."""
    folder = TemporaryFolder()
    emulated = device.info.compute_capability if find_fake_driver(device) else None
    code = build_library(source, flags, emulated, folder.path / "program.so")
    if not emulated:
        add_source_finder(ProgramSources(code).find)
    return functools.partial(_run, device, folder, [Path(source).stem, *arguments])


def _run(device: Device, folder: TemporaryFolder, arguments: Sequence[str]) -> None:
    """Load the library, which runs its static constructors, and call its `main`."""
    _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, _LINE_BUFFERED, ctypes.c_size_t(0))
    path, define, statuses = folder.path / "program.so", None, None
    lines = HostLines(path)
    if fake := find_fake_driver(device):
        from workbench.capture.cuda_cpp.runtime import load_fake_runtime

        statuses = Statuses(fake, lines)
        define = load_fake_runtime(fake, lines, statuses)

    def end(status: int) -> NoReturn:
        exit_program(status, statuses.find_unnoticed() if statuses and not status else None)

    on_exit = keep_callback(ctypes.CFUNCTYPE(None, ctypes.c_int)(end))
    load_symbols("gpuwb-exit", {"__wrap_exit": on_exit}, ctypes.RTLD_GLOBAL)
    with folder:
        library = _load(path, define)
    if not hasattr(library, "main"):
        raise TargetError("the program has no main function. Add the file that has it with --nvcc")
    argv = (ctypes.c_char_p * (len(arguments) + 1))(*map(os.fsencode, arguments))
    ctypes.c_void_p.in_dll(_libc, "program_invocation_short_name").value = keep_text(arguments[0])  # for `assert`
    watch_program(library, lines, _run.__code__, is_on_gpu=not fake)
    end(library.main(len(arguments), argv, ctypes.c_void_p.in_dll(_libc, "environ")))


def _load(path: Path, define: Callable[[str], None] | None) -> ctypes.CDLL:
    """Load a library. On the emulator, `define` is given each function of CUDA's that is still missing."""
    while True:
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            if not (undefined := re.search(r"undefined symbol: (\w+)", str(error))):
                raise TargetError(f"the program could not be loaded: {error}") from None
            if not (define and _CUDA_FUNCTION.match(undefined[1])):
                advice = "Give its file or library with --nvcc"
                raise TargetError(
                    f"the program uses {demangle(undefined[1])}, which nothing defines. {advice}"
                ) from None
            define(undefined[1])
