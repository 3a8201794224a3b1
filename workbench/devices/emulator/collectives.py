"""Instructions at which threads wait for each other: barriers, shuffles, votes, matches and reductions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from workbench.devices.emulator.operands import Operands, Writer, items
from workbench.devices.emulator.state import LaneGroup, Lanes, OperandReader, Runs
from workbench.devices.emulator.values import Array, bits, pick, select, spread
from workbench.model.profile import WARP_SIZE
from workbench.ptx.syntax import Instruction

Exchange = Callable[..., tuple[Array, ...]]  # results, from the lanes that have met and their inputs

REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@dataclass(frozen=True)
class Collective:
    """A decoded instruction at which lanes wait for each other, and what they then exchange."""

    name: tuple[str, ...]  # lanes at different instructions meet if these are equal
    # The lanes of the warp to wait for, which is also the first input; None for the whole block.
    mask: OperandReader | None
    exchange: Exchange | None = None
    inputs: Sequence[OperandReader] = ()
    outputs: Sequence[Writer] = ()


def meet(arrivals: Sequence[tuple[Collective, LaneGroup]]) -> None:
    """Carry out one kind of collective among the groups that have reached it."""
    collective, group = arrivals[0]
    if collective.exchange is None:
        return
    if len(arrivals) == 1:
        results = collective.exchange(group.lanes, *(read(group) for read in collective.inputs))
        for write, result in zip(collective.outputs, results, strict=False):
            write(group, result)
        return
    lanes = Lanes.union([group.lanes for _, group in arrivals])
    places = [np.searchsorted(lanes.index, group.lanes.index) for _, group in arrivals]
    inputs = []
    for position in range(len(collective.inputs)):
        parts = [own.inputs[position](group) for own, group in arrivals]
        inputs.append(np.empty(lanes.count, parts[0].dtype))
        for place, part in zip(places, parts, strict=True):
            inputs[-1][place] = part
    results = collective.exchange(lanes, *inputs)
    for (own, group), place in zip(arrivals, places, strict=True):
        for write, result in zip(own.outputs, results, strict=False):
            write(group, spread(result, lanes.count)[place])


def _ballot(lanes: Lanes, mask: Array, votes: Array) -> Array:
    """Give each lane the mask of its warp's lanes that voted yes."""
    ballot: Array = lanes.warps.reduce(np.bitwise_or, lanes.bit * votes) & mask
    return ballot


def _reduce_equal(lanes: Lanes, keys: Array, function: np.ufunc, values: Array) -> Array:
    """Give each lane the reduction of `values` over the lanes of its warp that have the same key."""
    if len(keys) == 1 or keys is lanes.active:
        return lanes.warps.reduce(function, values)
    warp, order = lanes.warp, None
    edges = warp[1:] != warp[:-1]
    if not (edges | (keys[1:] >= keys[:-1])).all():
        offsets = keys - keys.min()
        packable = int(offsets.max()) < 2**47
        order = np.argsort(warp << 47 | offsets.astype(np.int64)) if packable else np.lexsort((keys, warp))
        keys = keys.take(order)
    changes = edges | (keys[1:] != keys[:-1])
    if changes.all():
        return values
    reduced = Runs(changes).reduce(function, pick(values, order))
    if order is not None:
        reduced[order] = reduced.copy()
    return reduced


def _matches(lanes: Lanes, mask: Array, values: Array) -> Array:
    """Give each lane the mask of its warp's lanes that have the same value."""
    matches: Array = _reduce_equal(lanes, bits(values), np.bitwise_or, lanes.bit) & mask
    return matches


def _in_warp(instruction: Instruction, operands: Operands, exchange: Exchange, *kinds: str) -> Collective:
    """Decode a collective whose last operand is a mask of lanes. `kinds` are the types of its other sources."""
    result, *sources, mask = instruction.operands
    inputs = [operands.reader(*pair) for pair in zip((mask, *sources), ("u32", *kinds), strict=True)]
    outputs = [operands.writer(item) for item in items(result)]
    return Collective((instruction.opcode, *instruction.modifiers), inputs[0], exchange, inputs, outputs)


def _mode(instruction: Instruction) -> str:
    return next(name for name in instruction.modifiers if name != "sync")


def _vote(instruction: Instruction, operands: Operands) -> Collective:
    verdicts: dict[str, Callable[[Array, Array], Array]] = {
        "ballot": lambda ayes, voters: ayes,
        "any": lambda ayes, voters: ayes != 0,
        "all": lambda ayes, voters: ayes == voters,
        "uni": lambda ayes, voters: (ayes == 0) | (ayes == voters),
    }
    verdict = verdicts[_mode(instruction)]

    def exchange(lanes: Lanes, mask: Array, votes: Array) -> tuple[Array]:
        return (verdict(_ballot(lanes, mask, votes), lanes.active & mask),)

    return _in_warp(instruction, operands, exchange, "pred")


def _match(instruction: Instruction, operands: Operands) -> Collective:
    def exchange(lanes: Lanes, mask: Array, values: Array) -> tuple[Array, ...]:
        matches = _matches(lanes, mask, values)
        if "any" in instruction.modifiers:
            return (matches,)
        same = matches == lanes.active & mask
        return matches * same, same

    return _in_warp(instruction, operands, exchange, instruction.types[0])


def _redux(instruction: Instruction, operands: Operands) -> Collective:
    function = REDUCTIONS[_mode(instruction)]

    def exchange(lanes: Lanes, mask: Array, values: Array) -> tuple[Array]:
        return (_reduce_equal(lanes, mask, function, spread(values, lanes.count)),)

    return _in_warp(instruction, operands, exchange, instruction.types[0])


def _shuffle(instruction: Instruction, operands: Operands) -> Collective:
    mode = _mode(instruction)

    def exchange(lanes: Lanes, mask: Array, values: Array, step: Array, packed: Array) -> tuple[Array, Array]:
        lane, step, segment = lanes.slot & 31, step & 31, packed >> 8 & 31
        bound = (lane & segment) | (packed & 31 & ~segment)
        if mode == "idx":
            source = (lane & segment) | (step & ~segment)
        elif mode == "up":
            source = lane - step
        elif mode == "down":
            source = lane + step
        else:
            source = lane ^ step
        valid = source >= bound if mode == "up" else source <= bound
        # What an absent lane gives is undefined. Here it is zero.
        offered = np.zeros((int(lanes.warp[-1]) + 1) * WARP_SIZE, values.dtype)
        offered[lanes.slot] = values
        return offered.take(lanes.slot - lane + select(source, lane, valid)), valid

    return _in_warp(instruction, operands, exchange, "u32", "s32", "s32")


def _barrier(instruction: Instruction, operands: Operands) -> Collective:
    modifiers, arguments = instruction.modifiers, instruction.operands
    if "warp" in modifiers:
        return Collective(("bar", "warp"), operands.reader(arguments[0], "u32"))
    if len(arguments) != (3 if "red" in modifiers else 1):
        raise KeyError("a barrier for part of a block")
    if "red" not in modifiers:
        return Collective(("bar",), None)
    name = modifiers[modifiers.index("red") + 1]

    def exchange(lanes: Lanes, votes: Array) -> tuple[Array]:
        votes = spread(votes, lanes.count)
        blocks = Runs(lanes.block[1:] != lanes.block[:-1])
        return (
            blocks.reduce(np.add, votes.astype(np.uint32))
            if name == "popc"
            else blocks.reduce(REDUCTIONS[name], votes),
        )

    return Collective(
        ("bar", name), None, exchange, [operands.reader(arguments[2], "pred")], [operands.writer(arguments[0])]
    )


OPCODES: dict[str, tuple[Callable[[Instruction, Operands], Collective], str]] = {
    **dict.fromkeys(("bar", "barrier"), (_barrier, "sync aligned cta warp red popc and or")),
    "vote": (_vote, "sync ballot any all uni"),
    "match": (_match, "sync any all"),
    "redux": (_redux, " ".join(("sync", *REDUCTIONS))),
    "shfl": (_shuffle, "sync up down bfly idx"),
}
