"""Assembles PTX into a cubin, with `ptxas`.

`ptxas` assembles a whole program, as Numba's link step does. nvJitLink and the driver's JIT give different
code from the same PTX, or refuse PTX newer than themselves.
"""

import functools
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cuda import pathfinder

from workbench.model.errors import Unsupported, WorkbenchError
from workbench.model.profile import Resources


@dataclass(frozen=True)
class Assembly:
    """What ptxas made of a kernel: the cubin, and the registers and memory that the kernel uses."""

    cubin: bytes
    resources: Resources


@functools.cache
def find_tool(name: str) -> str:
    """Find the path of one of the CUDA toolkit's programs."""
    if path := pathfinder.find_nvidia_binary_utility(name):
        return str(path)
    raise WorkbenchError(f'{name} was not found. In the gpuwb folder, run: pip install ".[cu13]" (or ".[cu12]")')


def module_header(cc: tuple[int, int]) -> str:
    """Write the lines that begin a PTX module for this GPU.

    Each GPU needs a PTX version that is new enough to know it, so this asks for more than any, and `assemble` lowers
    that to the newest that ptxas has.
    """
    return f".version 99.0\n.target sm_{cc[0]}{cc[1]}\n.address_size 64\n"


@functools.lru_cache(maxsize=256)
def assemble(ptx: str, entry: str, max_registers: int | None = None) -> Assembly:
    """Assemble for the GPU that the PTX names as its target."""
    target = re.search(r"^\.target\s+(\w+)", ptx, re.MULTILINE)
    architecture = target[1] if target else None
    options = [f"-arch={architecture}"]
    if max_registers:
        options.append(f"--maxrregcount={max_registers}")
    with tempfile.TemporaryDirectory(prefix="gpuwb-") as folder:
        source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        command = [find_tool("ptxas"), "-v", "-lineinfo", *options, str(source), "-o", str(cubin)]

        def run_ptxas(text: str) -> subprocess.CompletedProcess[str]:
            source.write_text(text, encoding="utf-8")
            return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)

        result = run_ptxas(ptx)
        if older := re.search(r"Unsupported \.version.*current version is '([\d.]+)'", result.stderr):
            result = run_ptxas(_lower_version(ptx, older[1]))
        if result.returncode:
            cause = re.search(r"(?:error|fatal)\s*:\s*(.*)", result.stderr)
            raise Unsupported(f"ptxas refused the kernel: {cause[1] if cause else result.stderr.strip()}")
        return Assembly(cubin.read_bytes(), _parse_resources(result.stderr, entry))


def _lower_version(ptx: str, version: str) -> str:
    """Rewrite PTX for a ptxas that is older than the compiler that made it.

    Newer compilers mark some local accesses as volatile, which CUDA 13.0 refuses. No other thread can see them.
    """
    ptx = re.sub(r"^\.version .*", f".version {version}", ptx, flags=re.MULTILINE)
    return ptx.replace(".volatile.local", ".local")


def _parse_resources(log: str, entry: str) -> Resources:
    """Read one kernel's registers and memory from the log of `ptxas -v`."""
    report = log.partition(f"Compiling entry function '{entry}'")[2].partition("Compiling entry function")[0]

    def find_number(pattern: str) -> int:
        match = re.search(pattern, report)
        return int(match[1]) if match else 0

    return Resources(
        registers=find_number(r"Used (\d+) registers"),
        static_shared_bytes=find_number(r"(\d+) bytes smem"),
        local_bytes=max(find_number(r"(\d+) bytes stack frame"), find_number(r"(\d+) bytes cumulative stack")),
        spill_bytes=find_number(r"(\d+) bytes spill stores") + find_number(r"(\d+) bytes spill loads"),
    )
