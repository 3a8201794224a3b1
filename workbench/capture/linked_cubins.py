"""The source of each cubin that a compiler's adapter has seen being linked, for when it is loaded on either device."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

from workbench.capture.kernel_sources import KernelSource
from workbench.system.elf import trim_elf_image

_sources: dict[bytes, KernelSource] = {}  # by the digest of the cubin


def register_cubin(cubin: bytes, source: KernelSource) -> None:
    """Remember a cubin's source."""
    _sources[_digest(cubin)] = source


def register_marked_ptx(cubin: bytes, read_marked_ptx: Callable[[], str | None]) -> None:
    """Add to a registered cubin's source the function that compiles it with markers, or else gives None."""
    if source := find_registered_source(cubin):
        register_cubin(cubin, replace(source, read_marked_ptx=read_marked_ptx))


def find_registered_source(cubin: bytes) -> KernelSource | None:
    """Return a cubin's source, or None if it was not registered."""
    return _sources.get(_digest(cubin)) if _sources else None


def _digest(cubin: bytes) -> bytes:
    return hashlib.sha256(trim_elf_image(cubin)).digest()
