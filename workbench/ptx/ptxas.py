"""Assembles PTX into a cubin, with `ptxas`.

`ptxas` assembles a whole program, as numba-cuda's link step does, unless the PTX carries `-c`. nvJitLink and the
driver's JIT give different code from the same PTX, or refuse PTX newer than themselves.
"""

import functools
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda import pathfinder
from msgspec.structs import replace

from workbench.model.errors import Unsupported, WorkbenchError
from workbench.model.profile import Resources
from workbench.ptx.ptxas_options import PtxasOptions, split_options
from workbench.ptx.ptxas_options import with_options as with_options
from workbench.system.guards import TemporaryFolder

_RESERVED_SHARED_BYTES = 1024  # the system's, which the linker counts as the kernel's on Hopper alone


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
    """Assemble with the options that the PTX carries, or else for the GPU that it names as its target."""
    ptx, options = split_options(ptx)
    if max_registers:
        ptx = _cap_fixed_blocks(ptx, max_registers)
    target = re.search(r"^\s*\.target\s+(\w+)", ptx, re.MULTILINE)
    words = options.list_words(target[1] if target else "", max_registers)
    ptxas = (options.program and shutil.which(options.program)) or find_tool("ptxas")
    with TemporaryFolder() as folder:
        source, cubin = folder / "kernel.ptx", folder / "kernel.cubin"

        def run_ptxas(text: str) -> subprocess.CompletedProcess[str]:
            source.write_text(text, encoding="utf-8")
            return _run([ptxas, "-v", "-lineinfo", *words, str(source), "-o", str(cubin)])

        result = run_ptxas(ptx)
        if older := re.search(r"Unsupported \.version.*current version is '([\d.]+)'", result.stderr):
            result = run_ptxas(_lower_version(ptx, older[1]))
        if result.returncode:
            raise _make_refusal("ptxas", result.stderr)
        resources = _parse_resources(result.stderr, entry)
        if not options.is_relocatable:
            return Assembly(cubin.read_bytes(), resources)
        architecture = PtxasOptions(tuple(words)).architecture or ""
        linked, log = _link(cubin, architecture, ptxas)
        return Assembly(linked, _add_linked_resources(resources, log, entry, architecture))


def _cap_fixed_blocks(ptx: str, max_registers: int) -> str:
    """Write the cap into a kernel that has `.reqntid`, as all of Triton's have, since ptxas then ignores its option."""
    if ".maxnreg" in ptx:
        return ptx
    return re.sub(r"(?m)\.reqntid\s[\d, ]+$", rf"\g<0> .maxnreg {max_registers}", ptx)


def _run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)


def _make_refusal(tool: str, log: str) -> Unsupported:
    """Make the error for a tool's failure. Its message is saved in profiles, so it names no folder."""
    cause = re.search(r"(?:error|fatal)\s*:\s*(.*)", log)
    message = re.sub(r"(?<![\w.])/[^\s']*/", "", cause[1] if cause else log.strip())
    return Unsupported(f"{tool} refused the kernel: {message}")


def _link(cubin: Path, architecture: str, ptxas: str) -> tuple[bytes, str]:
    """Link a relocatable cubin, and return the result and the linker's log.

    A linker refuses the cubins of a newer ptxas, so the one beside it is used. CUDA 12's wheel has none.
    """
    if nvlink := shutil.which("nvlink", path=Path(ptxas).parent):
        linked = cubin.with_name("linked.cubin")
        result = _run([nvlink, "-v", f"-arch={architecture}", str(cubin), "-o", str(linked)])
        if result.returncode:
            raise _make_refusal("nvlink", result.stderr)
        return linked.read_bytes(), result.stderr

    from cuda.core import Linker, LinkerOptions, ObjectCode

    try:
        linker = Linker(
            ObjectCode.from_cubin(cubin.read_bytes()), options=LinkerOptions(arch=architecture, verbose=True)
        )
        return bytes(linker.link("cubin").code), linker.get_info_log()
    except Exception as error:  # the bindings' errors have no base class of their own
        raise _make_refusal("nvJitLink", str(error)) from None


def _add_linked_resources(resources: Resources, log: str, entry: str, architecture: str) -> Resources:
    """Add what the linker's log says. Only it knows what the functions that a kernel calls use."""
    figures = r"used (\d+) registers.*?(\d+) stack, (\d+) bytes smem"
    if not (match := re.search(rf"properties for '{re.escape(entry)}':\s.*{figures}", log)):
        return resources
    registers, local_bytes, shared_bytes = map(int, match.groups())
    if shared_bytes and architecture.startswith("sm_90"):
        shared_bytes -= _RESERVED_SHARED_BYTES
    local_bytes = max(local_bytes, resources.local_bytes)
    return replace(resources, registers=registers, static_shared_bytes=shared_bytes, local_bytes=local_bytes)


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
