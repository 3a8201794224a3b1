"""A kernel that reads the clock round some of its instructions, and adds up the cycles for each thread.

A *pass* begins once the region's inputs are ready. At its end the clock is read twice: at once, which gives the time
to issue, and again after the values that it made have been used. The compiler may have split the region, or copied
it, so only the sum over passes is sure to mean what the source says.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Literal

from workbench.ptx import effects
from workbench.ptx.cfg import Block
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.passes.warp_lifetimes import warp_number
from workbench.ptx.rewrite import Rewrite
from workbench.ptx.syntax import Instruction, Label, Symbol

Clock = Literal["start", "issued", "ready"]
ROW_WORDS = 4  # a warp's passes, its turns, and its cycles to issue and until ready


@dataclass(frozen=True)
class Clocked:
    """After the original's, it takes these parameters: a zero, a table's address, and n, to note every nth warp."""

    program: FlatKernel
    clocks: dict[Instruction, Clock]


@dataclass(frozen=True)
class Sides:
    """An instruction that is neither inside nor outside may fall on either side."""

    inside: Set[Instruction]
    outside: Set[Instruction]
    breaks: Set[Instruction]  # where a new pass begins, though the last has not left the region
    heads: Set[Instruction]  # a pass that holds one is a turn of the loop round the region; empty if there is none


def with_clocks(program: FlatKernel, sides: Sides) -> Clocked:
    inside, outside = sides.inside, sides.outside
    flow, out = program.flow, _Clocking(program, inside)
    live_in = _liveness(program)
    starts_inside = [*_entry_states(program, inside, outside), False]
    detours: list[tuple[str, bool, int]] = []
    out.cross(False, starts_inside[0], live_in[0])
    for number, block in enumerate(flow.blocks):
        state, successors = starts_inside[number], flow.successors[number]
        live = _live_before(block, set().union(*(live_in[successor] for successor in successors)))
        out.keep([Label(block.label)])
        for statement in block.statements:
            if statement is block.jump:
                detours.append((f"$wb_detour{number}", state, successors[0]))
                out.keep([replace(block.jump, opcode="bra", modifiers=(), operands=(Symbol(detours[-1][0]),))])
                continue
            if isinstance(statement, Instruction) and (statement in inside or statement in outside):
                if statement in sides.breaks and state:
                    out.cross(True, False, live[statement])
                    state = False
                out.cross(state, statement in inside, live[statement])
                state = statement in inside
                out.emit("mov.u64 %wb_turned, 1;" * (statement in sides.heads))
            out.keep([statement])
        if not block.jump or block.branch:
            out.cross(state, starts_inside[number + 1], live_in[number + 1])
    out.emit("bra $wb_leave;")
    for label, state, target in detours:  # ptxas straightens those that hold nothing
        out.keep([Label(label)])
        out.cross(state, starts_inside[target], live_in[target])
        out.emit(f"bra {flow.blocks[target].label if target < flow.end else '$wb_leave'};")
    out.leave()
    return Clocked(program.changed(out.finish()), out.clocks)


def clocks_alone(empty: FlatKernel) -> Clocked:
    """Passes round nothing, in a kernel that does nothing: what they read is the clocks' own cost."""
    out = _Clocking(empty, set())
    turn, more = out.register("b32"), out.register("pred")
    out.made = out.used = {turn}
    out.emit(f"mov.u32 {turn}, 0;")
    out.keep([Label("$wb_again")])
    out.cross(False, True, {turn})
    out.cross(True, False, {turn})
    out.emit(f"add.u32 {turn}, {turn}, 1; setp.lt.u32 {more}, {turn}, 1024; @{more} bra $wb_again;")
    out.leave()
    return Clocked(empty.changed(out.finish()), out.clocks)


class _Clocking(Rewrite):
    def __init__(self, program: FlatKernel, inside: Set[Instruction]) -> None:
        super().__init__(program.function)
        self.clocks: dict[Instruction, Clock] = {}
        self.made = {name for item in inside for name in effects.written(item)}
        self.used = {name for item in inside for name in effects.read(item)} & self.registers.keys()
        self.totals = [self.register("b64", name) for name in ("passes", "turns", "issuing", "waiting")]
        for kind, names in {
            "b64": "start issued ready address turned",
            "b32": "none any low high",
            "pred": "never",
        }.items():
            for name in names.split():
                self.register(kind, name)
        for name in ("nothing", "table", "every"):
            self.parameter(name)
        self.emit("cvt.u32.u64 %wb_none, %wb_nothing; mov.u64 %wb_start, 0; mov.u64 %wb_turned, 0;")
        self.emit("".join(f"mov.u64 {total}, 0;" for total in self.totals))

    def cross(self, was_inside: bool, is_inside: bool, live: Set[str]) -> None:
        if is_inside and not was_inside:
            self._wait_for(live & self.used)
            self._read("start")
        elif was_inside and not is_inside:
            self._read("issued")
            self._wait_for(live & self.made)
            self._read("ready")
            self.emit("""
                add.u64 %wb_passes, %wb_passes, 1; sub.u64 %wb_issued, %wb_issued, %wb_start;
                add.u64 %wb_issuing, %wb_issuing, %wb_issued; sub.u64 %wb_ready, %wb_ready, %wb_start;
                add.u64 %wb_waiting, %wb_waiting, %wb_ready;
                add.u64 %wb_turns, %wb_turns, %wb_turned; mov.u64 %wb_turned, 0;""")

    def leave(self) -> None:
        """A warp's figures are those of its slowest lane."""
        self.keep([Label("$wb_leave")])
        warp, _ = warp_number(self)
        self.emit(f"""
            ld.param.u64 %wb_every, [wb_every]; div.u64 %wb_address, {warp}, %wb_every;
            mul.lo.u64 %wb_start, %wb_address, %wb_every; setp.ne.u64 %wb_never, %wb_start, {warp}; @%wb_never ret;
            ld.param.u64 %wb_table, [wb_table];
            mad.lo.u64 %wb_address, %wb_address, {8 * ROW_WORDS}, %wb_table;""")
        for position, total in enumerate(self.totals):
            self.emit(f"red.global.max.u64 [%wb_address+{8 * position}], {total};")
        self.emit("ret;")

    def _read(self, clock: Clock) -> None:
        self.emit(f"mov.u64 %wb_{clock}, %clock64;")
        read = self.body[-1]
        assert isinstance(read, Instruction)
        self.clocks[read] = clock

    def _wait_for(self, registers: Iterable[str]) -> None:
        """A store that never happens, though only the registers' values can show that. Clocks cannot pass it."""
        self.emit("mov.b32 %wb_any, 0;")
        for name in sorted(registers):
            if self.registers[name] == "pred":
                self.emit(f"selp.b32 %wb_low, 1, 0, {name}; xor.b32 %wb_any, %wb_any, %wb_low;")
            elif (bits := self.bits(name)) == 64:
                self.emit(f"mov.b64 {{%wb_low, %wb_high}}, {name}; lop3.b32 %wb_any, %wb_any, %wb_low, %wb_high, 0x96;")
            else:
                self.emit(f"mov.b32 %wb_low, {name if bits == 32 else f'{{{name}, {name}}}'};")
                self.emit("xor.b32 %wb_any, %wb_any, %wb_low;")
        self.emit("""
            and.b32 %wb_any, %wb_any, %wb_none; setp.ne.b32 %wb_never, %wb_any, 0;
            @%wb_never st.volatile.shared.b32 [%wb_any], %wb_any;""")


def _entry_states(program: FlatKernel, inside: Set[Instruction], outside: Set[Instruction]) -> list[bool]:
    """A block that has no side of its own is inside if it lies between blocks that are."""
    flow = program.flow
    marks = [
        [item in inside for item in block.instructions if item in inside or item in outside] for block in flow.blocks
    ]
    marks.append([False])
    undecided = {number for number, found in enumerate(marks) if not found} - {0}
    while leaving := {
        number
        for number in undecided
        if not all(other in undecided or marks[other][-1:] == [True] for other in flow.predecessors[number])
        or not all(other in undecided or marks[other][:1] == [True] for other in flow.successors[number])
    }:
        undecided -= leaving
    return [found[0] if found else number in undecided for number, found in enumerate(marks[:-1])]


def _liveness(program: FlatKernel) -> list[set[str]]:
    """The registers whose values are still needed as each block, and the end, is entered."""
    flow = program.flow
    live_in: list[set[str]] = [set() for _ in range(flow.end + 1)]
    pending = list(range(flow.end))
    while pending:
        number = pending.pop()
        after = set().union(*(live_in[successor] for successor in flow.successors[number]))
        *_, live = _walk_back(flow.blocks[number].instructions, after)
        if live != live_in[number]:
            live_in[number] = live
            pending += flow.predecessors[number]
    return live_in


def _live_before(block: Block, after: set[str]) -> dict[Instruction, set[str]]:
    walk = _walk_back(block.instructions, after)
    next(walk)
    return dict(zip(reversed(block.instructions), walk, strict=True))


def _walk_back(instructions: Sequence[Instruction], live: set[str]) -> Iterator[set[str]]:
    yield live
    for item in reversed(instructions):
        live = live.difference(() if item.guard else effects.written(item)).union(effects.read(item))
        yield live
