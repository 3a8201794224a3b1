"""Whether two variants give the same results. The arrays stay in the worker: only the verdict leaves it."""

import math
import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.capture.poison import poison_bytes, poison_device
from workbench.devices.interface import LoadedKernel
from workbench.measure.replay import Replay
from workbench.measure.returned import ResultCopier
from workbench.model.errors import Unsupported
from workbench.model.profile import Agreement

TOLERANCE, HALF_TOLERANCE = 1e-4, 1e-2  # the second for float16
_CHUNK = 1 << 16  # elements, which stay in the CPU's cache

Checksum = tuple[int, int]  # a buffer's size and checksum
ValueMask = NDArray[np.bool_]


@dataclass(frozen=True)
class Outputs:
    """The results of a kernel or a run, in the host's memory."""

    arrays: Sequence[NDArray[Any]] = ()
    inputs: Hashable = None  # equal for variants that were given the same work
    returned: bool = False  # by a study, whose options may not change their shapes
    lacking: str = ""  # why some or all of the results could not be read
    unwritten: Sequence[ValueMask | None] = ()  # for each array of a replay, the values that its kernel left alone
    intermediate: "Outputs | None" = None  # what one replayed kernel wrote for another to read


class WrittenBuffer(NamedTuple):
    """A buffer that a replay wrote."""

    values: NDArray[Any]
    unwritten: ValueMask | None
    position: int  # among the launch's buffers
    was_poisoned: bool

    def has_checksum(self, checksum: Checksum) -> bool:
        """Whether it holds just the bytes that a later kernel read."""
        return self.values.nbytes == checksum[0] and _checksum(self.values) == checksum


def copy_returned(value: object, problem: Hashable) -> Outputs | None:
    """Copy the arrays and numbers that a study returned, or return None if it has none. This never raises."""
    copier = ResultCopier()
    copier.add(value)
    if copier.unreadable:
        lacking = f"the study returned a value of type {copier.unreadable}, which gpuwb cannot read"
        return Outputs(copier.arrays, problem, returned=True, lacking=lacking)
    return Outputs(copier.arrays, problem, returned=True) if copier.arrays else None


def binary_outputs(replay: Replay, binary: LoadedKernel) -> Outputs:
    """Return what a replay writes when it is launched with another binary of its kernel."""
    try:
        _, outputs = _launch_once(replay, binary, checks_inputs=False)
    except Unsupported as error:
        return Outputs(lacking=str(error))
    return Outputs([item.values for item in outputs], unwritten=[item.unwritten for item in outputs])


def written_buffers(replay: Replay) -> dict[int, WrittenBuffer]:
    """Launch a replay with its outputs poisoned, and return those that it may write, by their positions."""
    _, outputs = _launch_once(replay, replay.launch.original, checks_inputs=False)
    return {output.position: output for output in outputs}


def largest_error(expected: WrittenBuffer, found: WrittenBuffer) -> float:
    """The largest relative error in a buffer. It is infinite if other values were left unwritten."""
    if expected.was_poisoned and found.was_poisoned:
        one, other = expected.unwritten, found.unwritten
        if (one is None) != (other is None) or (one is not None and other is not None and (one != other).any()):
            return math.inf
    values = (item.values.view(np.uint8) if item.values.dtype == bool else item.values for item in (expected, found))
    return max((float(errors.max()) for errors in _relative_errors(*values)), default=0.0)


def replay_outputs(replays: Sequence[Replay]) -> Outputs:
    """Replay these kernels, and return what they write with checksums of what they read.

    A buffer that holds just what an earlier kernel wrote is an intermediate result, and not an input.
    """
    inputs: list[Checksum] = []
    outputs: list[WrittenBuffer] = []
    passed_on: set[int] = set()  # positions in `outputs`
    try:
        for replay in replays:
            checksums, stored = _launch_once(replay, replay.launch.original)
            for checksum in checksums:
                sources = {at for at, output in enumerate(outputs) if output.has_checksum(checksum)}
                passed_on |= sources
                if not sources:
                    inputs.append(checksum)
            outputs += stored
    except Unsupported as error:
        return Outputs(lacking=str(error))
    if not outputs:
        return Outputs(lacking="no replayed kernel writes anything")

    def collect(positions: Sequence[int]) -> Outputs:
        chosen = [outputs[at] for at in positions]
        return Outputs([item.values for item in chosen], tuple(inputs), unwritten=[item.unwritten for item in chosen])

    final = collect([at for at in range(len(outputs)) if at not in passed_on])
    return replace(final, intermediate=collect(sorted(passed_on)))


def _launch_once(
    replay: Replay, binary: LoadedKernel, checks_inputs: bool = True
) -> tuple[list[Checksum], list[WrittenBuffer]]:
    """Launch a kernel on its captured arrays. Returns checksums of those that it reads, and those that it writes."""
    launch, device = replay.launch, replay.launch.device
    read = replay.program.buffers_touched("load", "atomic")
    stored = replay.program.buffers_touched("store", "atomic")
    if not all(launch.dtypes.get(at) for at in stored):
        raise Unsupported(f"{replay.captured.name} writes records, a global array or views of several types")
    in_argument_order = list(dict.fromkeys([*launch.dtypes, *range(len(launch.buffers))]))
    checksums, outputs = [], []
    with launch.borrowed():
        launch.restore()
        for at in in_argument_order:
            buffer = launch.buffers[at]
            if at in read and checks_inputs:
                checksums.append(_checksum(device.read(buffer.start, len(buffer))))
            if at in stored and at not in read:
                poison_device(device, buffer)
        replay.run(binary)
        for at in in_argument_order:
            if at not in stored:
                continue
            buffer, dtype = launch.buffers[at], np.dtype(launch.dtypes[at])
            size = len(buffer) - len(buffer) % dtype.itemsize
            values = device.read(buffer.start, size).view(dtype)
            unwritten = None if at in read else _find_poison(values)
            if unwritten is not None:
                values[unwritten] = device.read(launch.snapshots[at].address, size).view(dtype)[unwritten]
            outputs.append(WrittenBuffer(values, unwritten, at, at not in read))
    return checksums, outputs


def _checksum(array: NDArray[Any]) -> Checksum:
    return array.nbytes, zlib.crc32(array.data)


def _find_poison(values: NDArray[Any]) -> ValueMask | None:
    """Which of a buffer's values are still poison, or None if none is."""
    bits = np.dtype(f"u{min(values.itemsize, 8)}")
    # The pattern repeats every four bytes, so one wider value stands for them all.
    same = values.view(bits) == poison_bytes(values.nbytes if bits.itemsize < 4 else bits.itemsize).view(bits)
    return same.reshape(len(values), -1).all(axis=1) if same.any() else None


def compare_outputs(first: Outputs, other: Outputs, tolerance: float | None = None) -> Agreement:
    """Say whether `other` has the results of the baseline, `first`, to within a relative tolerance."""
    if first.returned and first.arrays and not other.returned:
        return Agreement("differ", "It returns no results, and the baseline does.")
    lacking = first.lacking or other.lacking
    have_same_shapes = [item.shape for item in first.arrays] == [item.shape for item in other.arrays]
    # What could be read of a study's results can show that they differ, but not that they agree.
    if lacking and not (first.returned and other.returned and have_same_shapes):
        return not_compared(lacking)
    if first.inputs != other.inputs:
        return not_compared("they are given different inputs")
    if not have_same_shapes:
        if first.returned:
            return Agreement("differ", "The results differ in number or shape.")
        return not_compared("they write arrays of different sizes")
    worst, wrong = 0.0, 0
    for expected, found in _pair_values(first, other):
        default = HALF_TOLERANCE if np.float16 in (expected.dtype, found.dtype) else TOLERANCE
        for errors in _relative_errors(expected, found):
            worst = max(worst, float(errors.max()))
            wrong += int(np.count_nonzero(errors > (default if tolerance is None else tolerance)))
    if wrong:
        size = f", by a relative difference of up to {worst:.0e}" if worst < 1 else ""
        total = sum(item.size for item in first.arrays)
        return Agreement("differ", f"The results differ in {wrong:,} of {total:,} values{size}.")
    if lacking:
        return not_compared(lacking)
    if any(map(is_all_nan, first.arrays)):
        return not_compared("one of them is all NaN, as it is when a kernel reads or adds to an uninitialised array")
    if first.intermediate and other.intermediate:
        between = compare_outputs(first.intermediate, other.intermediate, tolerance)
        if between.verdict in ("differ", "unknown"):  # which may be only in layout, as with partial sums
            return not_compared("their kernels pass different values to one another")
    if worst:
        return Agreement("agree", f"The results agree to a relative difference of {worst:.0e}.")
    return Agreement("identical", "The results are identical.")


def not_compared(reason: str) -> Agreement:
    """Make the verdict for results that could not be compared."""
    return Agreement("unknown", f"The results were not compared: {reason}.")


def is_all_nan(values: NDArray[Any]) -> bool:
    return values.size > 0 and bool(np.isnan(values.flat[0])) and bool(np.isnan(values).all())


def _pair_values(first: Outputs, other: Outputs) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Each pair of arrays, flat, and without the values that neither variant's kernel wrote."""
    for expected, found, one_mask, other_mask in zip_longest(
        first.arrays, other.arrays, first.unwritten, other.unwritten
    ):
        if one_mask is not None and other_mask is not None:
            compared = ~(one_mask & other_mask)
            expected, found = expected[compared], found[compared]
        if expected.dtype == found.dtype == bool:  # poison would pass for True
            expected, found = expected.view(np.uint8), found.view(np.uint8)
        yield expected.ravel(), found.ravel()


def _relative_errors(expected: NDArray[Any], found: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The errors of the unequal values, a chunk at a time: each difference over the value's size plus the typical size.

    The typical size allows for the rounding of values that cancel to nearly 0. Integers, infinities and NaNs must be
    equal, so their errors are infinite.
    """
    are_integers = expected.dtype.kind in "biu" and found.dtype.kind in "biu"
    wide, typical = np.result_type(expected, found, np.float64), None
    for start in range(0, len(expected), _CHUNK):
        one, other = expected[start : start + _CHUNK], found[start : start + _CHUNK]
        unequal = one != other
        if unequal.any():
            unequal &= ~(np.isnan(one) & np.isnan(other))
        if not unequal.any():
            continue
        if are_integers:
            yield np.full(np.count_nonzero(unequal), np.inf)
            continue
        if typical is None:
            typical = _typical_size(expected[:: len(expected) // _CHUNK | 1].astype(wide))
        with np.errstate(all="ignore"):
            one, other = one[unequal].astype(wide), other[unequal].astype(wide)
            errors = np.abs(one - other) / (np.abs(one) + typical)
        yield np.nan_to_num(errors, nan=np.inf)


def _typical_size(values: NDArray[Any]) -> float:
    """The median size of the nonzero values, or less where a few large values or a repeated one would set that."""
    sizes = np.abs(values[np.isfinite(values)])
    if not sizes.any():
        return 0.0
    median = np.quantile(sizes[sizes > 0], 0.5, method="lower")
    # A large marker, such as 1e30 for "not reached", counts once. A repeated 1 is an ordinary value.
    median_of_distinct = max(1.0, np.quantile(np.unique(sizes), 0.5, method="lower"))
    reached_by_many = np.quantile(sizes, 0.95, method="lower")  # 0 if nearly all are
    return float(min(median, median_of_distinct, reached_by_many))
