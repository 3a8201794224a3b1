"""Finds the PTX, with its lines, of a kernel that a GPU's driver has loaded as a cubin.

Each compiler's adapter adds a finder, which knows that compiler's cubins.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class KernelSource:
    """What one kernel was built from."""

    compiler: str  # as in `Kernel.compiler`
    # It may compile, so it is called only for a kernel that is replayed or checked, and in any thread. It raises
    # `Unsupported` if the PTX cannot be had. The text of each file that the PTX names must then be in `linecache`.
    read_ptx: Callable[[], str]
    max_registers: int | None = None
    params: Sequence[str] = ()  # the name of each of the entry's parameters, if they are known
    dtypes: Sequence[str] = ()  # the NumPy type of what each points to, or ""
    signature: str = ""  # tells it from others of its name, if its entry's mangling does not
    read_marked_ptx: Callable[[], str | None] | None = None  # the same code with markers, for the checks alone


SourceFinder = Callable[[bytes, str], KernelSource | None]

_finders: list[SourceFinder] = []


def add_source_finder(finder: SourceFinder) -> None:
    """Add a function that is given a cubin and an entry in it at that kernel's first launch. It must be quick."""
    _finders.append(finder)


def find_kernel_source(cubin: bytes, entry: str) -> KernelSource | None:
    """Return a kernel's source, or None if no adapter knows the cubin."""
    return next(filter(None, (find(cubin, entry) for find in _finders)), None)
