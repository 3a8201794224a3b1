"""One of CuPy's compilations, which can be made again to get its PTX with line information."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from workbench.capture.cpp_parameters import describe_parameters
from workbench.capture.cupy.lines import SOURCE_NAME, relocate_lines
from workbench.capture.cupy.literals import LINE_DIRECTIVE
from workbench.capture.kernel_sources import KernelSource
from workbench.capture.user_code import list_frames
from workbench.model.errors import Unsupported
from workbench.model.names import demangle
from workbench.model.profile import CUPY
from workbench.ptx.cubin import read_ptxas_options
from workbench.ptx.ptxas_options import with_options

_REGISTER_CAP = re.compile(r"-maxrregcount[= ]\s*(\d+)")
_NVRTC_WITH_CACHE = 12, 9  # from this version NVRTC writes to the driver's cache, unless it is told not to


@dataclass(frozen=True, eq=False)
class Compilation:
    """The source and options of one module."""

    compiler: Any  # the module `cupy.cuda.compiler`
    source: str
    options: tuple[str, ...]
    arch: str
    backend: str  # "nvrtc" or "nvcc"
    name_expressions: tuple[str, ...]
    uses_jitify: bool
    callers: tuple[str, ...]  # the files of the script, and of the code that led to it

    @classmethod
    def from_frame(cls, compiler: Any, frame: FrameType) -> "Compilation":
        """Read it from the frame of CuPy's `_compile_with_cache_cuda`, which has by then added its own options."""
        known = frame.f_locals
        options, arch, backend = tuple(map(_make_include_absolute, known["options"])), known["arch"], known["backend"]
        if backend == "nvrtc":
            options += (compiler._get_arch_for_options_for_nvrtc(arch)[0],)
        files = [caller.f_code.co_filename for caller in list_frames()]
        files.append(getattr(sys.modules.get("__main__"), "__file__", ""))  # Python deletes it when the script ends
        expressions, callers = tuple(known["name_expressions"] or ()), tuple(dict.fromkeys(filter(None, files)))
        source = LINE_DIRECTIVE.sub("", known["source"])  # so that the PTX's numbers are those of the text
        return cls(compiler, source, options, arch, backend, expressions, bool(known["jitify"]), callers)

    def describe(self, cubin: bytes, entry: str) -> KernelSource:
        """Describe one of the module's kernels, without compiling."""
        parameters = describe_parameters(self.source, entry)
        is_mangled = demangle(entry) != entry
        caps = _REGISTER_CAP.findall(" ".join(self.options))
        return KernelSource(
            CUPY,
            functools.cache(functools.partial(self._read_ptx, cubin, entry)),
            max_registers=int(caps[-1]) if caps else None,
            params=[parameter.name.removeprefix("_raw_") for parameter in parameters],  # as CuPy renames an array
            dtypes=[parameter.dtype for parameter in parameters],
            signature="" if is_mangled else ", ".join(parameter.kind for parameter in parameters),
        )

    def _read_ptx(self, cubin: bytes, entry: str) -> str:
        try:
            ptx = self._run_nvrtc() if self.backend == "nvrtc" else self._run_nvcc()
        except Exception as error:  # CuPy's own errors have no common base
            lines = str(error).splitlines() or [type(error).__name__]
            cause = next((line.partition("error")[2] for line in lines if "error" in line), lines[0]).lstrip(": ")
            raise Unsupported(f"CuPy could not compile it again with line information: {cause}") from error
        text = ptx.rstrip(b"\0").decode(errors="surrogateescape")
        text = relocate_lines(text, self.source, entry, self.callers)
        return with_options(text, read_ptxas_options(cubin), self._find_ptxas())

    def _find_ptxas(self) -> str | None:
        """Find the ptxas that nvcc ran, or one of the same release as that in NVRTC. Another gives other code."""
        if self.backend == "nvrtc":
            return _find_ptxas_of_release(*self.compiler._get_nvrtc_version())
        nvcc = shutil.which(sys.modules["cupy.cuda"].get_nvcc_path().split()[0])
        return shutil.which("ptxas", path=Path(nvcc).resolve().parent) if nvcc else None

    def _run_nvrtc(self) -> bytes:
        """Call NVRTC as CuPy's `compile_using_nvrtc` does. That asks for the current device, and gives only a cubin."""
        compiler, headers, header_names = self.compiler, (), ()
        options = *self.options, "-lineinfo"
        if self.uses_jitify:
            options, headers, header_names = compiler._jitify_prep(self.source, options, SOURCE_NAME)
        else:
            options += ("--device-as-default-execution-space",)
        if compiler._get_nvrtc_version() >= _NVRTC_WITH_CACHE:
            options += ("--no-cache",)
        program = compiler._NVRTCProgram(self.source, SOURCE_NAME, headers, header_names, self.name_expressions, "ptx")
        return bytes(program.compile(options)[0])

    def _run_nvcc(self) -> bytes:
        options = *self.options, "-lineinfo"
        return bytes(self.compiler.compile_using_nvcc(self.source, options, self.arch, SOURCE_NAME, code_type="ptx"))


@functools.cache
def _find_ptxas_of_release(major: int, minor: int) -> str | None:
    """Find a toolkit's ptxas of this release, on PATH or in a usual place."""
    toolkits = filter(None, (os.environ.get("CUDA_PATH"), f"/usr/local/cuda-{major}.{minor}", "/usr/local/cuda"))
    for ptxas in filter(None, (shutil.which("ptxas"), *(f"{folder}/bin/ptxas" for folder in toolkits))):
        with contextlib.suppress(OSError):
            done = subprocess.run([ptxas, "--version"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
            if f"release {major}.{minor},".encode() in done.stdout:
                return ptxas
    return None


def _make_include_absolute(option: str) -> str:
    """Make the folder of an include option absolute, since the program may change its working folder."""
    found = re.fullmatch(r"(-I ?|--include-path=)([^/\s].*)", option)
    return f"{found[1]}{Path(found[2]).absolute()}" if found else option
