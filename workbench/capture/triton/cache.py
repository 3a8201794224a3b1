"""Finds a cubin in Triton's cache folders, and reads the files that were written beside it."""

import contextlib
import json
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_ELF_HEADER_BYTES = 64  # it holds the offsets of the tables that end the file, so few cubins share one


@dataclass(frozen=True)
class CachedKernel:
    """What Triton wrote for one compilation. A file that is absent gives an empty value."""

    ptx: str
    metadata: dict[str, Any]  # the compiler's options, such as `num_warps`
    first_ir: str  # before any optimisation
    gpu_ir: str  # its arguments are the entry's parameters

    @classmethod
    def read(cls, cubin_path: Path) -> "CachedKernel":
        """Read the files beside a cubin. A temporary cache may be gone by the time that the program ends."""
        ptx, text, first_ir, gpu_ir = (
            _read_bytes(cubin_path.with_suffix(suffix)).decode(errors="replace")
            for suffix in (".ptx", ".json", ".source", ".ttgir")
        )
        try:
            metadata = dict(json.loads(text))
        except (TypeError, ValueError):
            metadata = {}
        return cls(ptx, metadata, first_ir, gpu_ir)


class CubinIndex:
    """The cubins in the caches, by their first bytes. A compilation's folder is read only until it has its cubin."""

    def __init__(self) -> None:
        self._paths: dict[bytes, list[Path]] = defaultdict(list)
        self._folders_read: set[str] = set()
        self._lock = threading.Lock()

    def add(self, path: Path) -> None:
        """Add a cubin whose place is known, so that no cache need be searched for it."""
        with self._lock:
            self._add(path)

    def find(self, cubin: bytes) -> Path | None:
        """Return the path of the file that holds this cubin, or None if no cache has it."""
        with self._lock:
            if path := self._look_up(cubin):
                return path
            for root in _list_cache_roots():
                self._read_new_folders(root)
                if path := self._look_up(cubin):
                    return path
            return None

    def _add(self, path: Path) -> None:
        self._paths[_read_bytes(path, _ELF_HEADER_BYTES)].append(path)

    def _look_up(self, cubin: bytes) -> Path | None:
        """Find the cubin among those indexed, preferring a copy that has its PTX. Inductor may restore one alone."""
        paths = [path for path in self._paths.get(cubin[:_ELF_HEADER_BYTES], ()) if _read_bytes(path) == cubin]
        return max(paths, key=lambda path: path.with_suffix(".ptx").exists(), default=None)

    def _read_new_folders(self, root: str) -> None:
        for folder in set(_list_folder(root)) - self._folders_read:
            for path in _list_folder(folder):
                if path.endswith(".cubin"):
                    self._add(Path(path))
                    self._folders_read.add(folder)


def _list_cache_roots() -> Iterator[str]:
    """Yield the folders in which Inductor and Triton now keep their compilations."""
    if inductors := os.environ.get("TORCHINDUCTOR_CACHE_DIR"):  # which Inductor sets as soon as it needs it
        yield from _list_folder(f"{inductors}/triton")  # one for each device
    with contextlib.suppress(AttributeError, KeyError):
        yield str(sys.modules["triton.knobs"].cache.dir)


def _list_folder(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries]
    except OSError:
        return []


def _read_bytes(path: Path, count: int = -1) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(count)
    except OSError:
        return b""
