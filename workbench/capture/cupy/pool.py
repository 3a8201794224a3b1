"""Finds the array that holds an address in CuPy's memory pool. The driver knows only the pool's segments."""

import weakref
from typing import Any

_LEAST_PURGED = 4096  # blocks


class _Lease:
    """Is owned by a block of the pool, and so is dropped when that is freed. The block cannot be weakly referenced."""

    __slots__ = ("__weakref__",)


_blocks: dict[int, tuple[int, weakref.ref[_Lease]]] = {}  # each one's size and lease, by its address


def watch_allocations(cupy: Any) -> None:
    """Wrap CuPy's allocator, if it is still that of the default pool."""
    pool, malloc = cupy.get_default_memory_pool(), cupy.cuda.get_allocator()
    if malloc != pool.malloc:
        return
    purge_at = _LEAST_PURGED

    def allocate(size: int) -> Any:
        nonlocal purge_at
        pointer = malloc(size)
        try:
            pointer.mem.gpuwb_lease = lease = _Lease()
        except AttributeError:  # an empty array's memory is not the pool's
            return pointer
        _blocks[pointer.ptr] = size, weakref.ref(lease)
        if len(_blocks) > purge_at:
            _forget_freed()
            purge_at = _LEAST_PURGED + 2 * len(_blocks)
        return pointer

    vars(allocate)["__self__"] = pool  # a program may reach the pool through its allocator
    cupy.cuda.set_allocator(allocate)


def find_block(address: int) -> range | None:
    """Return the addresses of the live allocation that holds an address, or None if CuPy's default pool gave none."""
    size, lease = _blocks.get(address, (0, None))
    if size and lease and lease():
        return range(address, address + size)
    for start, (size, lease) in _blocks.copy().items():
        if start <= address < start + size and lease():
            return range(start, start + size)
    return None


def _forget_freed() -> None:
    for start, (_, lease) in _blocks.copy().items():
        if not lease():
            _blocks.pop(start, None)
