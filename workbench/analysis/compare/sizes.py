"""Whether two kernels were given arrays of different sizes, so that their times are not those of one problem."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from workbench.model.formatting import format_value
from workbench.model.profile import Kernel

PADDING = 0.01  # sizes within this share of each other are the same
SAME_WORK = 0.1  # likewise for loads, footprints and threads, which only hint at the sizes
SCRATCH_ELEMENT_BYTES = 16  # the most that one element adds to a footprint: 8 bytes, both read and written

Resized = tuple[int, int]  # an array's elements in the baseline, and in the other kernel


@dataclass(frozen=True)
class SizeChange:
    """Evidence that two kernels solved problems of different sizes."""

    description: str
    certain: bool  # true if the arrays' recorded sizes differ, false if other figures suggest the change
    batched: bool = False  # the calls changed too, so that they cover as many elements in all
    weak: bool = False  # a single figure suggests it, which does not excuse a slowdown


def find_scratch_sizes(pairs: Sequence[tuple[Kernel, Kernel]]) -> set[Resized]:
    """Find the arrays that changed size only because the grid did, such as a partial sum for each block.

    The pairs are in launch order, since one stage of a reduction reads the scratch array of the stage before.
    """
    scratch: set[Resized] = set()
    for old, new in pairs:
        resized = _resized_arrays(old, new).values()
        if not resized:
            continue
        largest = max(old.array_sizes.values()), max(new.array_sizes.values())
        if _is_close(*largest) or largest in scratch:
            scratch.update(sizes for sizes in resized if _follows_grid(sizes, old, new))
    return scratch


def find_size_change(old: Kernel, new: Kernel, scratch: Collection[Resized]) -> SizeChange | None:
    """Describe the largest array whose size differs and that is not scratch, or else other signs of another size."""
    if not (old.array_sizes and new.array_sizes):
        return _find_work_change(old, new, 0) or _suspect_size_change(old, new)
    all_resized = _resized_arrays(old, new)
    resized = {name: sizes for name, sizes in all_resized.items() if sizes not in scratch}
    if not resized:
        scratch_elements = sum(abs(after - before) for before, after in all_resized.values())
        return _find_work_change(old, new, SCRATCH_ELEMENT_BYTES * scratch_elements)
    name = max(resized, key=lambda name: max(resized[name]))
    before, after = resized[name]
    return SizeChange(
        f"the arrays' sizes differ: {name} in {new.name} has {after:,} elements against {before:,}",
        certain=True,
        batched=_is_close(before * old.calls, after * new.calls),
    )


def _find_work_change(old: Kernel, new: Kernel, scratch_bytes: int) -> SizeChange | None:
    """Describe a change in both the threads and the footprint, as when a scalar argument gives the problem's size.

    Either alone may be tuning. Scratch arrays explain a change in the footprint of up to `scratch_bytes`.
    """
    old_bytes, new_bytes = old.value("footprint_bytes"), new.value("footprint_bytes")
    old_threads, new_threads = _threads(old), _threads(new)
    if not (_may_be_one_kernel(old, new) and old_bytes and new_bytes and old_threads and new_threads):
        return None
    same_footprint = _is_close(old_bytes, new_bytes, SAME_WORK) or abs(new_bytes - old_bytes) <= scratch_bytes
    if same_footprint or _is_close(old_threads, new_threads, SAME_WORK):
        return None
    return SizeChange(
        f"the problems' sizes may differ: {new.name} launches {new_threads:,} threads against {old_threads:,}, "
        f"and touches {format_value(new_bytes, 'bytes')} against {format_value(old_bytes, 'bytes')}",
        certain=False,
        batched=_is_close(old_bytes * old.calls, new_bytes * new.calls),
    )


def _may_be_one_kernel(old: Kernel, new: Kernel) -> bool:
    """Say whether two kernels have one name, and one signature if both are known."""
    other_types = old.signature and new.signature and old.signature != new.signature
    return old.name == new.name and not other_types


def _resized_arrays(old: Kernel, new: Kernel) -> dict[str, Resized]:
    """Pair the arguments up, and return those of different sizes by their new names.

    Arguments pair by name, then by equal size, then largest first. One that only one kernel has is not a change.
    """
    before, after = dict(old.array_sizes), dict(new.array_sizes)
    if len(before) != len(after) and _is_split(before, after):
        return {}
    paired = {name: (before.pop(name), after.pop(name)) for name in old.array_sizes if name in after}
    for name, size in list(after.items()):
        if renamed := next((other for other in before if _is_close(before[other], size)), None):
            del before[renamed], after[name]
    largest_first = sorted(after, key=after.__getitem__, reverse=True)
    for size, name in zip(sorted(before.values(), reverse=True), largest_first, strict=False):
        paired[name] = size, after[name]
    return {name: sizes for name, sizes in paired.items() if not _is_close(*sizes)}


def _is_split(before: dict[str, int], after: dict[str, int]) -> bool:
    """Say whether the same elements lie in more or fewer arrays, as when points[n, 3] becomes x, y and z."""
    return _is_close(sum(before.values()), sum(after.values()))


def _follows_grid(sizes: Resized, old: Kernel, new: Kernel) -> bool:
    """Say whether an array has a fixed number of elements for each block, warp or thread, and is not the input.

    An input with an element for each thread follows the grid too, but then so does the amount that is loaded.
    """
    if not (old.shape and new.shape):
        return False
    before, after = sizes
    per_block = before * new.shape.blocks == after * old.shape.blocks
    per_warp = before * new.shape.warps == after * old.shape.warps
    per_thread = before * _threads(new) == after * _threads(old)
    if per_block and not per_thread:
        return True
    loaded = old.value("gld_requested_bytes"), new.value("gld_requested_bytes")
    if not (loaded[0] and loaded[1]):
        return False
    load_ratio = loaded[1] / loaded[0]
    loads_stayed = abs(load_ratio - 1) < abs(load_ratio - after / max(before, 1))
    return (per_block or per_warp or per_thread) and loads_stayed and _is_close(loaded[0], loaded[1], SAME_WORK)


def _suspect_size_change(old: Kernel, new: Kernel) -> SizeChange | None:
    """Describe a change in the footprint, or else in the threads, for kernels whose arrays' sizes are unknown.

    Imports, older profiles and other libraries record no sizes.
    """
    if not _may_be_one_kernel(old, new):
        return None
    before, after = old.value("footprint_bytes"), new.value("footprint_bytes")
    if before and after:
        hint = f"touches {format_value(after, 'bytes')} against {format_value(before, 'bytes')}"
    else:
        before, after = _threads(old), _threads(new)
        hint = f"launches {after:,} threads against {before:,}"
    if not (before and after) or _is_close(before, after, SAME_WORK):
        return None
    return SizeChange(
        f"the arrays' sizes were not recorded and may differ: {new.name} {hint}",
        certain=False,
        batched=_is_close(before * old.calls, after * new.calls),
        weak=True,
    )


def _threads(kernel: Kernel) -> int:
    return kernel.shape.blocks * kernel.shape.threads_per_block if kernel.shape else 0


def _is_close(one: float, other: float, share: float = PADDING) -> bool:
    return math.isclose(one, other, rel_tol=share)
