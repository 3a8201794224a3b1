"""Runs one batch: moves groups of lanes through the code, and parts and joins them."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.devices.emulator.collectives import Collective, meet
from workbench.devices.emulator.routines import DecodedBlock, Routine, python_line
from workbench.devices.emulator.state import Batch, Frame, LaneGroup, Lanes
from workbench.devices.emulator.values import Array, Fault
from workbench.model.errors import DeviceError
from workbench.model.profile import WARP_SIZE
from workbench.ptx.syntax import Instruction

MAX_CALL_DEPTH = 256

CodePosition = tuple[int, ...]  # the blocks of the calls under way, then a block. The least place runs first.


class Waiter(NamedTuple):
    """A group of lanes that cannot go on yet."""

    group: LaneGroup
    number: int  # the block that it is to run next, or whose collective it is at

    @property
    def block(self) -> DecodedBlock:
        """The block at which the group waits."""
        return self.group.frame.routine.blocks[self.number]

    @property
    def collective(self) -> Collective:
        """The collective at which the group waits."""
        assert self.block.collective
        return self.block.collective


class Scheduler:
    """Runs a batch's groups of lanes, always taking the one that is earliest in the code."""

    def __init__(self, batch: Batch, name: str, tick: Callable[[], None]) -> None:
        self._batch, self._name, self._tick = batch, name, tick
        self._ready: dict[CodePosition, list[LaneGroup]] = {}
        self._places: list[CodePosition] = []  # a heap
        self._meeting: list[Waiter] = []
        self._spinning: list[Waiter] = []  # in a loop that waits for another thread to change memory

    def run(self, routine: Routine) -> None:
        """Run a kernel until every thread of the batch has ended."""
        frame = Frame(routine, registers=dict(self._batch.launch.arguments))
        self._park(LaneGroup(Lanes(self._batch), frame), 0)
        while self._places or self._meeting or self._spinning:
            if not self._places:
                self._wake()
                continue
            place = heapq.heappop(self._places)
            groups = self._ready.pop(place)
            self._batch.stalled = False
            self._advance(LaneGroup.merge(groups, groups[0].frame.routine.blocks[place[-1]].live), place[-1])

    def _park(self, group: LaneGroup, number: int) -> None:
        """Queue a saved group."""
        block = group.frame.routine.blocks[number]
        if not (block.steps or block.successors or block.returns):
            return
        place = (*group.frame.path, number)
        if place not in self._ready:
            self._ready[place] = []
            heapq.heappush(self._places, place)
        self._ready[place].append(group)

    def _advance(self, group: LaneGroup, number: int) -> None:
        """Run a group until it parts, waits, or passes another."""
        batch, places = self._batch, self._places
        while True:
            block = group.frame.routine.blocks[number]
            try:
                for step, dead, instruction in block.steps:  # noqa: B007
                    step(group)
                    for name in dead:
                        group.pop(name, None)
            except Fault as fault:
                raise self._error(str(fault), fault.lane, group.frame, instruction) from None
            group.changed |= block.writes
            batch.launch.clock += len(block.steps) + 1
            batch.launch.work += (len(block.steps) + 1) * group.lanes.count

            if block.guard:
                taken = block.guard(group)
                count = np.count_nonzero(taken)
                if 0 < count < len(taken):
                    return self._diverge(group, block, taken)
                number = block.successors[0] if count else block.successors[1]
            elif block.call:
                group, number = self._call(group, number, block), 0
            elif block.returns:
                group, number = self._return(group)
            elif not block.successors or (block.collective and not self._try_to_meet(Waiter(group, number))):
                return None
            elif block.successors[0] < number:
                self._tick()
                number = block.successors[0]
                if batch.stalled:
                    group.save(group.frame.routine.blocks[number].live)
                    return self._spinning.append(Waiter(group, number))
            else:
                number = block.successors[0]

            if places and places[0] <= (*group.frame.path, number):
                group.save(group.frame.routine.blocks[number].live)
                return self._park(group, number)

    def _diverge(self, group: LaneGroup, block: DecodedBlock, taken: Array) -> None:
        """Split a group at a branch that only some of its lanes take, and queue both parts."""
        blocks = group.frame.routine.blocks
        group.save(blocks[block.successors[0]].live | blocks[block.successors[1]].live)
        for number, side in zip(block.successors, (taken, ~taken), strict=True):
            self._park(group.subset(side.nonzero()[0]), number)

    def _call(self, group: LaneGroup, number: int, block: DecodedBlock) -> LaneGroup:
        assert block.call
        self._tick()
        caller = group.frame
        if len(caller.path) >= MAX_CALL_DEPTH:
            raise self._error(f"stack overflow, {MAX_CALL_DEPTH} calls deep", group.lanes.index[0], caller, block.last)
        frame = caller.callees.setdefault(number, Frame(block.call.routine, (*caller.path, number), caller))
        inner = LaneGroup(group.lanes, frame)
        inner.assign(block.call.routine.parameters, [group[name] for name in block.call.arguments])
        group.save(caller.routine.blocks[block.successors[0]].live)
        for name, value in group.items():
            caller.store(name, value, group.lanes)
        return inner

    def _return(self, group: LaneGroup) -> tuple[LaneGroup, int]:
        frame = group.frame
        assert frame.caller
        site = frame.caller.routine.blocks[frame.path[-1]]
        assert site.call
        outer = LaneGroup(group.lanes, frame.caller)
        outer.assign(site.call.results, [group[name] for name in frame.routine.results])
        return outer, site.successors[0]

    def _try_to_meet(self, waiter: Waiter) -> bool:
        """Carry out a collective at once if no one else can be expected at it. Otherwise wait."""
        group, collective = waiter.group, waiter.collective
        alone = not (self._places or self._meeting or self._spinning)
        if alone or (collective.mask and not (collective.mask(group) & ~group.lanes.active).any()):
            meet([(collective, group)])
            return True
        group.save(waiter.block.live_after)
        self._meeting.append(waiter)
        return False

    def _wake(self) -> None:
        """Let those groups go on that can, now that every thread has left, is at a collective, or is spinning."""
        arrivals: dict[CodePosition, list[Waiter]] = defaultdict(list)
        for waiter in self._meeting:
            arrivals[(*waiter.group.frame.path, waiter.number)].append(waiter)
        meetings: dict[tuple[str, ...], list[Waiter]] = defaultdict(list)
        for first, *later in arrivals.values():
            group = LaneGroup.merge([first.group, *(waiter.group for waiter in later)], first.block.live_after)
            meetings[first.collective.name].append(Waiter(group, first.number))
        self._meeting = []
        released = False
        for name, waiters in meetings.items():
            elsewhere = [waiter for other in meetings if other != name for waiter in meetings[other]]
            released |= self._release(waiters, elsewhere + self._spinning)
        if not released and not self._spinning:
            stuck = self._meeting[0]
            problem = "deadlock: it waits at a barrier, shuffle or vote for a thread that waits at another kind"
            raise self._error(problem, stuck.group.lanes.index[0], stuck.group.frame, stuck.block.last)
        while self._spinning:
            self._park(*self._spinning.pop())

    def _release(self, waiters: list[Waiter], others: list[Waiter]) -> bool:
        """Carry out one kind of collective for the lanes that wait for none of `others`, if there are any."""
        busy_blocks = np.zeros(self._batch.blocks, bool)
        busy_lanes = np.zeros(self._batch.layout["slot"][-1] // WARP_SIZE + 1, np.uint32)
        for other, _ in others:
            busy_blocks[other.lanes.block] = True
            np.bitwise_or.at(busy_lanes, other.lanes.warp, other.lanes.bit)
        released = []
        for waiter in waiters:
            (group, number), mask = waiter, waiter.collective.mask
            held = (busy_lanes[group.lanes.warp] & mask(group)) != 0 if mask else busy_blocks[group.lanes.block]
            if not held.any():
                released.append(waiter)
                continue
            group.save(waiter.block.live_after)
            self._meeting.append(Waiter(group.subset(held.nonzero()[0]), number))
            if not held.all():
                released.append(Waiter(group.subset((~held).nonzero()[0]), number))
        if released:
            meet([(waiter.collective, waiter.group) for waiter in released])
        for waiter in released:
            group, following = waiter.group, waiter.block.successors[0]
            group.changed |= waiter.block.writes & group.keys()
            group.save(group.frame.routine.blocks[following].live)
            self._park(group, following)
        return bool(released)

    def _error(self, problem: str, lane: int, frame: Frame, instruction: Instruction | None) -> DeviceError:
        """Make the error for a fault, naming the thread and the line of Python."""
        instructions = [instruction]
        while frame.caller:
            instructions.append(frame.caller.routine.blocks[frame.path[-1]].last)
            frame = frame.caller
        locations = [instruction.location for instruction in instructions if instruction]
        return DeviceError(f"{self._name}, {self._batch.describe(lane)}, at {python_line(*locations)}: {problem}")
