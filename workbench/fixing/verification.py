"""Compares an edited kernel's results with the original's, on each copied call."""

import math
from collections.abc import Set
from typing import NamedTuple

import numpy as np

from workbench.analysis.bugs import find_added_bugs
from workbench.capture.checking.launches import check_launch
from workbench.fixing.calls import KernelCalls, KernelSetup
from workbench.measure.replay import Replay
from workbench.measure.verify import WrittenBuffer, is_all_nan, largest_error, written_buffers
from workbench.model.errors import Unsupported
from workbench.model.profile import Bug

REPEATS = 2  # of the original's most typical call, to see whether its results vary

Buffers = dict[int, WrittenBuffer]


class ResultDifference(NamedTuple):
    """How the results of a setup compare with the original's, over all the copied calls."""

    error: float  # the largest relative one, outside the sums. Infinite if the results are simply other ones
    checksums: tuple[int, ...]  # of the buffers that differ from the original's, so that two setups can be compared
    sums: tuple[Buffers, ...]  # for each call, the buffers that atomics add floats to
    has_other_sums: bool


class Verifier:
    """Holds what the original wrote in each copied call."""

    def __init__(self, calls: KernelCalls) -> None:
        self._calls = calls
        self._count = len(calls.kernel.calls)
        self._expected: dict[tuple[int, tuple[int, ...]], Buffers] = {}
        self._differences: dict[KernelSetup, ResultDifference] = {}
        self.own_bugs: list[Bug] = []  # of the original, which is checked only if an edit has a bug

    def release(self) -> None:
        """Free the original's results, which are made again when they are needed."""
        self._expected.clear()

    def require_repeatable(self) -> None:
        """Raise `Unsupported` unless the original's results are the same in each launch, and show something."""
        replay, first = self._calls.original(0), self._get_expected(0, ())
        sums = _find_sum_buffers(replay)
        if not first:
            raise Unsupported("it writes to no array, so there are no results to verify")
        if any(is_all_nan(buffer.values) for buffer in first.values()):
            raise Unsupported("one of its results is all NaN, so it is unverifiable")
        for _ in range(REPEATS):
            again = written_buffers(replay)
            if any(
                largest_error(first[at], again[at]) > (_reordering_tolerance(first[at]) if at in sums else 0)
                for at in first
            ):
                raise Unsupported("its results vary from launch to launch by themselves, so it is unverifiable")

    def compare(self, setup: KernelSetup, give_up_above: float) -> ResultDifference:
        """Replay each call with a setup. It stops at the first whose error is above a limit."""
        if setup not in self._differences:
            self._differences[setup] = self._compare(setup, give_up_above)
        return self._differences[setup]

    def _compare(self, setup: KernelSetup, give_up_above: float) -> ResultDifference:
        error, checksums, all_sums, has_other_sums = 0.0, [], [], False
        for call in range(self._count):
            expected = self._get_expected(call, setup.request.rearranged)
            found = written_buffers(self._calls.replay(setup, call))
            sums = _find_sum_buffers(self._calls.original(call))
            if found.keys() != expected.keys():
                return ResultDifference(math.inf, (), (), True)
            for at in expected:
                difference = largest_error(expected[at], found[at])
                if at in sums:
                    has_other_sums |= difference > 0
                    if difference > _reordering_tolerance(expected[at]):
                        error = max(error, difference)
                elif difference:
                    error = max(error, difference)
                    checksums.append(_checksum(found[at]))
            all_sums.append({at: found[at] for at in sums})
            if error > give_up_above:
                break
        return ResultDifference(error, tuple(checksums), tuple(all_sums), has_other_sums)

    def adds_bug(self, original: KernelSetup, setup: KernelSetup) -> bool:
        """Whether the checks of `gpuwb check` find a bug in a setup's most typical call that the original lacks."""
        try:
            if not (found := self._find_bugs(setup)):
                return False
            self.own_bugs = self._find_bugs(original)
            return bool(find_added_bugs(self.own_bugs, found))
        except Unsupported:  # its results have been verified all the same
            return False

    def _find_bugs(self, setup: KernelSetup) -> list[Bug]:
        replay = self._calls.replay(setup)
        launch, kernel = replay.launch, replay.captured
        launch.restore()
        return check_launch(
            launch.device, kernel.ptx(), kernel.entry, kernel.shape, launch.params, launch.buffers, launch.names
        )

    def _get_expected(self, call: int, rearranged: tuple[int, ...]) -> Buffers:
        """What the original wrote in a call, with these arguments rearranged."""
        if (call, rearranged) not in self._expected:
            buffers = dict(self._get_expected(call, ())) if rearranged else written_buffers(self._calls.original(call))
            for position in rearranged:
                layout = self._calls.layout(call, position)
                if buffer := buffers.get(layout.buffer):
                    mask = None if buffer.unwritten is None else layout.rearrange(buffer.unwritten)
                    values = layout.rearrange(buffer.values)
                    buffers[buffer.position] = buffer._replace(values=values, unwritten=mask)
            self._expected[call, rearranged] = buffers
        return self._expected[call, rearranged]


def compare_sums(before: ResultDifference, after: ResultDifference) -> float:
    """The largest relative difference between the sums of two setups."""
    pairs = ((one[at], other[at]) for one, other in zip(before.sums, after.sums, strict=False) for at in one)
    return max((largest_error(*pair) for pair in pairs), default=0.0)


def _find_sum_buffers(replay: Replay) -> Set[int]:
    """The buffers to which atomics add floats, in whatever order the threads arrive."""
    program, count = replay.program, len(replay.launch.buffers)
    return {
        buffer
        for instruction, access in program.accesses.items()
        if access.kind == "atomic" and "add" in instruction.modifiers and instruction.types[-1].startswith("f")
        for buffer in access.buffers(count)
        if replay.launch.dtypes[buffer].startswith("float")
    }


def _checksum(buffer: WrittenBuffer) -> int:
    """Add up a buffer's bit patterns as unsigned integers."""
    return int(buffer.values.view(f"u{min(buffer.values.itemsize, 8)}").sum(dtype=np.uint64))


def _reordering_tolerance(buffer: WrittenBuffer) -> float:
    """How far another order of adding may move a sum: half of its digits."""
    return math.sqrt(float(np.finfo(buffer.values.dtype).eps))
