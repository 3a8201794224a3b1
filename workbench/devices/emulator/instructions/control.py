"""The steps that decoding adds: those that end a basic block, and those that watch or stop a warp.

A jump has two block numbers. The lanes wait at its `place` if others are not past it yet, and otherwise go straight to
its `landing`. The two differ only at the end of a loop, whose last block does nothing but lead back to its first.
"""

from dataclasses import replace

from workbench.devices.emulator.instructions.table import Builder, Compute, Mnemonic, OpcodeTable, Operation
from workbench.devices.emulator.native.functions import IrVariable, Recipe
from workbench.devices.emulator.native.journal import HASH_FACTOR
from workbench.devices.emulator.native.lanes import RunningLanes
from workbench.devices.emulator.native.layout import Outcome
from workbench.devices.emulator.native.masks import find_first_lane, store_lanes, unpack_lanes
from workbench.devices.emulator.native.scheduler import write_giving_way
from workbench.devices.emulator.native.values import IrValue, where

_WATCH_PERIOD = 16  # of so many iterations, the polls of two are hashed, until the warp is found to spin
_PATIENT_ITERATIONS = 1 << 14  # a loop that polls, but never sees the same twice, lets others run after so many


def _jump(lanes: RunningLanes, place: IrValue, landing: IrValue) -> None:
    """Go on to a block, unless other lanes must run first or the warp's turn is over."""
    with lanes.code.when((place < lanes.warp.earliest) & (lanes.fuel > 0), likely=True):
        lanes.run_block(landing)
    lanes.run_code(Recipe(write_giving_way), place.to("u64"))


def _build_branch(mnemonic: Mnemonic) -> Operation:
    """Build a branch. Its first target is the earlier, and is taken if the condition holds or, with `.not`, fails."""

    def branch(lanes: RunningLanes, condition: IrValue, *targets: IrValue) -> None:
        if "not" in mnemonic.modifiers:
            condition = ~condition
        earlier = lanes.ballot(condition) if condition.wide else lanes.mask
        with lanes.code.when(earlier != 0 if condition.wide else condition):
            if condition.wide:
                with lanes.code.when(earlier != lanes.mask):
                    replace(lanes, mask=lanes.mask ^ earlier).park(targets[2])
            _jump(replace(lanes, mask=earlier), *targets[:2])
        _jump(lanes, *targets[2:])

    return _ending(branch, "pred", *["u32"] * 4)(mnemonic)


def _return(lanes: RunningLanes, places: IrValue) -> None:
    """Send each lane back to the block after its own call."""
    first = lanes.pick(places, lanes.first)
    if places.wide:
        with lanes.code.when(lanes.ballot(places != first) != 0, likely=False):
            left = IrVariable(lanes.mask)
            with lanes.code.repeat(lambda: left.get() != 0):
                place = lanes.pick(places, find_first_lane(left.get()))
                group = replace(lanes, mask=lanes.ballot(places == place))
                group.park(place)
                left.set(left.get() & ~group.mask)
            lanes.leave()
    _jump(lanes, first, first)


def _exit(lanes: RunningLanes) -> None:
    """End the lanes' threads."""
    lanes.warp.live &= ~lanes.mask
    lanes.leave()


def _wait(queue: str) -> Compute:
    """Make the ending that leaves lanes in one of their warp's queues, for the scheduler to wake."""

    def wait(lanes: RunningLanes, place: IrValue, landing: IrValue) -> None:
        lanes.park(place, queue)
        lanes.leave()

    return wait


def _wait_at_barrier(lanes: RunningLanes, place: IrValue, landing: IrValue) -> None:
    """Wait for the rest of the block. A warp that arrives whole, as most do, needs no queue."""
    with lanes.code.when(lanes.mask == lanes.warp.live, likely=True):
        lanes.warp.after_barrier = place
        lanes.leave()
    _wait("at_barrier")(lanes, place, landing)


def _meet(lanes: RunningLanes, members: IrValue, place: IrValue, landing: IrValue) -> None:
    """Go on to a shuffle, vote or the like if all the lanes that take part are here. Otherwise wait for them."""
    absent = lanes.warp.live & ~lanes.mask
    with lanes.code.when(lanes.ballot((members & absent) != 0) != 0, likely=False):
        store_lanes(lanes.warp.locate("members"), members, lanes.mask)
        _wait("meeting")(lanes, place, landing)
    _jump(lanes, place, landing)


def _call_system(lanes: RunningLanes, site: IrValue, place: IrValue, landing: IrValue) -> None:
    """Have Python run one of the driver's functions."""
    lanes.park(place)
    lanes.stop(Outcome.SYSTEM_CALL, site)


def _end_polling(lanes: RunningLanes, place: IrValue, landing: IrValue) -> None:
    """End an iteration of a loop that polls memory. Lanes that saw just what they saw before let others run."""
    warp = lanes.warp
    seen, iterations = warp.seen, warp.iterations + 1
    is_spinning = (seen != 0) & (seen == warp.seen_before)
    warp.seen, warp.seen_before, warp.iterations = 0, seen, iterations
    warp.has_spun |= is_spinning.to("u64")
    warp.is_watched = (iterations % _WATCH_PERIOD >= _WATCH_PERIOD - 2) | (warp.has_spun != 0)
    # After that many, it lets its own warp's lanes run often, since one of them may hold the lock that it wants.
    holds_up_lanes = (iterations > _PATIENT_ITERATIONS) & (warp.live != lanes.mask)
    is_due = (iterations % _PATIENT_ITERATIONS == 0) | (holds_up_lanes & (iterations % _WATCH_PERIOD == 0))
    with lanes.code.when(is_spinning | ((seen != 0) & is_due), likely=False):
        _wait("spinning")(lanes, place, landing)
    _jump(lanes, place, landing)


def _ending(finish: Compute, *inputs: str) -> Builder:
    """Make the builder of a step that ends a block. Its first sources are the block's number and its length."""

    def compute(lanes: RunningLanes, number: IrValue, length: IrValue, *sources: IrValue) -> tuple[()]:
        used = length if lanes.is_single else length * lanes.mask.apply("ctpop").to("s64")
        finish(replace(lanes, fuel=lanes.fuel - used), *sources)
        return ()

    return lambda _: Operation(("u64", "s64", *inputs), compute, has_effect=True)


def _note_poll(lanes: RunningLanes, value: IrValue, address: IrValue) -> tuple[()]:
    """Add what a polling access has read, and where, to the warp's hash of this iteration."""
    with lanes.code.when(lanes.warp.is_watched != 0, likely=False):
        seen = value + (address << 20)
        if not lanes.is_single:
            seen = where(unpack_lanes(lanes.mask), seen, 0).reduce("add")
        lanes.warp.seen = ((lanes.warp.seen + lanes.mask.to("u64")) * HASH_FACTOR + seen) << 1 | 1
    return ()


def _count_votes(lanes: RunningLanes, vote: IrValue) -> tuple[()]:
    """Add the lanes' votes to those of their block, before a `bar.red`."""
    lanes.runner.ayes += lanes.ballot(vote).apply("ctpop").to("u64")
    lanes.runner.noes += lanes.ballot(~vote).apply("ctpop").to("u64")
    return ()


def _fail(lanes: RunningLanes, site: IrValue) -> tuple[()]:
    """End the launch with the problem that a site names."""
    lanes.stop(Outcome.FAILED, site)
    return ()


def _effect(compute: Compute, *inputs: str) -> Builder:
    """Make the builder of a step that is given the running lanes."""
    return lambda _: Operation(inputs, compute, has_effect=True)


ENDINGS: OpcodeTable = {
    "wb_jump": (_ending(_jump, "u32", "u32"), ""),
    "wb_branch": (_build_branch, "not"),
    "wb_return": (_ending(_return, "u32"), ""),
    "wb_exit": (_ending(_exit), ""),
    "wb_barrier": (_ending(_wait_at_barrier, "u32", "u32"), ""),
    "wb_grid_barrier": (_ending(_wait("at_grid_barrier"), "u32", "u32"), ""),
    "wb_meet": (_ending(_meet, "u32", "u32", "u32"), ""),
    "wb_system": (_ending(_call_system, "u64", "u32", "u32"), ""),
    "wb_end_polling": (_ending(_end_polling, "u32", "u32"), ""),
}
OPCODES: OpcodeTable = {
    **ENDINGS,
    "activemask": (_effect(lambda lanes: lanes.mask), ""),
    "wb_clock": (_effect(lambda lanes: lanes.runner.clock - lanes.fuel), ""),
    "wb_poll": (_effect(_note_poll, "u64", "u64"), ""),
    "wb_vote": (_effect(_count_votes, "pred"), ""),
    "wb_fail": (_effect(_fail, "u64"), ""),
}
