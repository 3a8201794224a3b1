"""Builds a CUDA C++ program as a shared library, with line information."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda import pathfinder

from workbench.model.errors import TargetError, UsageError
from workbench.ptx.ptxas_options import keep_code_options

_STRUCTS, _ENDING = Path(__file__).with_name("structs.cpp"), Path(__file__).with_name("ending.cpp")
# With -Bsymbolic the program's own globals win over libc's, as they do in an executable.
_AS_LIBRARY = "-shared", "-Xcompiler=-fPIC,-g1", "-Xlinker=-Bsymbolic,--wrap=exit,--wrap=cudaDeviceReset"
_OUTPUT = "-o", "--output-file"
_GPU = "-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code"
_KEEP_FOLDER = "-keep-dir", "--keep-dir"
_RUNTIME = "-cudart", "--cudart"
_NO_LINK = {"-c", "--compile", "-dc", "--device-c", "-ptx", "--ptx", "-cubin", "--cubin", "-run", "--run", "-E"}
# They need NVIDIA's own driver. Without them, a call to one of their functions is refused by name.
_CUDA_LIBRARY = re.compile(r"-l(cuda|cudart|cudadevrt|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl)(Lt|_static)?")
# nvcc gives each file's name and full path to a shell, in double quotes, where these are still special.
_SHELL_CHARACTER = re.compile(r"[$`\\]")


@dataclass(frozen=True)
class DeviceCode:
    """What nvcc gave to ptxas."""

    modules: Sequence[str] = ()  # of PTX, for each file and each GPU
    options: Sequence[str] = ()  # those that change the code
    ptxas: str | None = None


def build_library(source: str, flags: Sequence[str], emulated: tuple[int, int] | None, library: Path) -> DeviceCode:
    """Build a program for the GPU, and return its device code, or as PTX alone for an emulated one of this capability.

    nvcc prints its warnings and errors itself.
    """
    nvcc = shutil.which("nvcc") or pathfinder.find_nvidia_binary_utility("nvcc")
    if not nvcc:
        raise UsageError(f"{source} needs nvcc, which is not on PATH")
    _refuse_shell_characters([source, *filter(os.path.isfile, flags)])
    file = f"./{source}" if source.startswith("-") else source
    command = [str(nvcc), *_AS_LIBRARY, file, str(_ENDING), *choose_flags(flags, emulated), "-o", str(library)]
    command.append("-Xcompiler=-fvisibility=default")  # last, so that `main` can be found whatever the user's flags
    if not emulated:
        return _build_and_keep_ptx(_drop_options(command, _KEEP_FOLDER), source, library.parent)
    _run_nvcc(command, source, library.parent)
    return DeviceCode()


def _run_nvcc(command: Sequence[str], source: str, folder: Path) -> None:
    environment = os.environ | {"TMPDIR": str(folder)}  # nvcc leaves its own files behind if it is killed
    if subprocess.run(command, stdin=subprocess.DEVNULL, env=environment, check=False).returncode:
        raise TargetError(f"nvcc could not build {Path(source).name}")


def _build_and_keep_ptx(command: Sequence[str], source: str, folder: Path) -> DeviceCode:
    """Build with nvcc's intermediate files kept, unless two files of one name would overwrite each other's."""
    with tempfile.TemporaryDirectory(dir=folder) as kept:
        keeping = [*command, "--keep", "--keep-dir", kept]
        dry_run = subprocess.run([*keeping, "--dryrun"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
        steps = os.fsdecode(dry_run.stderr)
        outputs = re.findall(r'-o "(.*?\.o)"', steps)
        _run_nvcc(keeping if len(set(outputs)) == len(outputs) else command, source, folder)
        modules = [path.read_text("utf-8", "replace") for path in sorted(Path(kept).glob("*.ptx"))]
    tools, assembling = re.search(r"^#\$ _HERE_=(.*)", steps, re.M), re.search(r'^#\$ ptxas ([^"\n]*)', steps, re.M)
    options = [word for word in keep_code_options(assembling[1].split()) if "-arch" not in word] if assembling else []
    return DeviceCode(modules, options, str(Path(tools[1], "ptxas").absolute()) if tools else None)


def _refuse_shell_characters(files: Sequence[str]) -> None:
    """Raise if nvcc would run part of a file's path as a command, or replace it with a variable's value."""
    for file in files:
        for path in (file, os.path.realpath(file)):
            if found := _SHELL_CHARACTER.search(path):
                raise UsageError(f"nvcc cannot build {path}, since its path has {found[0]}. Rename or move the file")


def choose_flags(flags: Sequence[str], emulated: tuple[int, int] | None) -> list[str]:
    """Fit the user's flags, which may be those of a whole nvcc command, to the device."""
    if given := _NO_LINK.intersection(flags):
        raise UsageError(f"gpuwb builds and runs the whole program, so --nvcc cannot have {min(given)}")
    flags = _drop_options(flags, _OUTPUT)
    lines = [] if {"-G", "--device-debug"}.intersection(flags) else ["-lineinfo"]  # -G has them already
    if not emulated:
        return [*lines, *flags] if _drop_options(flags, _GPU) != flags else [*lines, "-arch=native", *flags]
    if _drop_options(flags, ("-x", "--x")) != flags:  # it would apply to structs.cpp too
        raise UsageError("on the emulator, --nvcc cannot have -x. Give each file that has device code the suffix .cu")
    flags = [flag for flag in _drop_options(flags, _GPU + _RUNTIME) if not _CUDA_LIBRARY.fullmatch(flag)]
    target = f"compute_{emulated[0]}{emulated[1]}"
    as_ptx = f"-gencode=arch={target},code={target}", "-Xfatbin=-compress=false"
    return [*lines, *as_ptx, "-cudart=none", "--cudadevrt=none", str(_STRUCTS), *flags]


def _drop_options(flags: Sequence[str], names: Sequence[str]) -> list[str]:
    """Leave out these options, each with its value, which follows `=` or is the next word."""
    kept, words = [], iter(flags)
    for word in words:
        if word in names:
            next(words, None)
        elif word.partition("=")[0] not in names:
            kept.append(word)
    return kept
