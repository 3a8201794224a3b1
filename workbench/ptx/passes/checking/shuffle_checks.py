"""Writes the checks that find a value which a shuffle took from an absent lane, once that value is stored.

Taking it is no bug: a reduction's upper lanes do, and their sums are dropped. So each register that a shuffle's result
may reach has a shadow, which holds the site of the shuffle that made its value undefined, or else 0.
"""

from collections import defaultdict

from workbench.ptx import effects
from workbench.ptx.passes.checking.calls import write_call
from workbench.ptx.passes.checking.layout import Problem
from workbench.ptx.passes.checking.output import CheckedBody, ReportSite
from workbench.ptx.passes.checking.plan import WARP_EXCHANGES
from workbench.ptx.syntax import Function, Instruction, Operand, Register, list_registers
from workbench.ptx.writer import write_operand

_MOST_SHADOWS = 256  # a kernel that needs more is not checked for this, since it would spill them
_SOURCE_LANES = {
    "up": "sub.s32 %r_source, %r_lane, %r_step;",
    "down": "add.s32 %r_source, %r_lane, %r_step;",
    "bfly": "xor.b32 %r_source, %r_lane, %r_step;",
    "idx": "and.b32 %r_step, %r_step, %r_within;\nor.b32 %r_source, %r_first, %r_step;",
}


class ShuffleChecks:
    """Adds to a kernel the shadows of its shuffled values."""

    def __init__(self, out: CheckedBody) -> None:
        self.out, self.plan = out, out.plan
        names = _find_shuffled_registers(self.plan.function)
        if len(names) > _MOST_SHADOWS:
            names = []
        self._shadows = {name: f"%r_undefined{number}" for number, name in enumerate(names)}

    def start_thread(self) -> None:
        """Add the code that clears the shadows."""
        if self._shadows:
            self.out.emit("".join(f"mov.b32 {shadow}, 0;" for shadow in self._shadows.values()))

    def follow(self, instruction: Instruction) -> None:
        """Add the code before an instruction that reports what it stores, and sets the shadows of its results."""
        if not self._shadows:
            return
        text = self._write_store_check(instruction) + self._write_shadows(instruction)
        if text and (guard := instruction.guard):
            skip = self.out.new_label()
            text = f"@{'' if guard.negated else '!'}{guard.name} bra {skip};\n{text}\n{skip}:"
        if text:
            self.out.emit(text)

    def _write_store_check(self, instruction: Instruction) -> str:
        """Write the report of an undefined value that goes to shared or global memory."""
        out, access = self.out, self.plan.accesses.get(instruction)
        if not access or all(region.space == "local" for region in access.regions):
            return ""
        if not (shadows := self._list_shadows(effects.list_stored(instruction))):
            return ""
        bad, back = out.new_label(), out.new_label()
        out.detail_counts.add(0)
        out.emit_cold(f"""
        {bad}:
            @%p_erred bra {back};
            {out.load("%d_entries", "reports")}
            cvt.u64.u32 %d_bits, %r_origin;
            add.u64 %d_entries, %d_entries, %d_bits;
            {write_call("wb_report0", ("%d_entries", "%d_own", Problem.UNWRITTEN))}
            bra {back};
        """)
        return f"{_write_origin(shadows)}\nsetp.ne.b32 %p_bad, %r_origin, 0;\n@%p_bad bra {bad};\n{back}:\n"

    def _write_shadows(self, instruction: Instruction) -> str:
        """Write the code that sets the shadows of an instruction's results."""
        written = effects.list_written(instruction)
        if not any(name in self._shadows for name in written):
            return ""
        if _is_shuffle(instruction):
            text = self._write_shuffle(instruction)
        elif instruction.opcode == "selp":
            first, second, condition = (self._get_shadow(item) for item in instruction.operands[1:])
            text = f"""
                selp.b32 %r_origin, {first}, {second}, {write_operand(instruction.operands[3])};
                max.u32 %r_origin, %r_origin, {condition};
            """
        else:
            text = _write_origin(self._list_shadows(instruction.operands[1:]) if _passes_on(instruction) else [])
        for position, name in enumerate(written):
            if name in self._shadows:
                is_range_test = _is_shuffle(instruction) and position > 0
                text += f"mov.b32 {self._shadows[name]}, {0 if is_range_test else '%r_origin'};"
        return text

    def _write_shuffle(self, shuffle: Instruction) -> str:
        """Write the code that sets `%r_origin` to the source lane's shadow, or to this site if that lane is absent."""
        site = self.out.add_site(ReportSite("shuffle", self.plan.find_line(shuffle)))
        step, packed, mask = map(write_operand, shuffle.operands[2:])
        [mode] = (item for item in shuffle.modifiers if item in _SOURCE_LANES)
        return f"""
            mov.u32 %r_lane, %laneid;
            mov.b32 %r_step, {step};
            and.b32 %r_step, %r_step, 31;
            mov.b32 %r_bound, {packed};
            bfe.u32 %r_first, %r_bound, 8, 5;
            xor.b32 %r_within, %r_first, 31;
            and.b32 %r_first, %r_first, %r_lane;
            and.b32 %r_bound, %r_bound, %r_within;
            or.b32 %r_bound, %r_bound, %r_first;
            {_SOURCE_LANES[mode]}
            setp.{"ge" if mode == "up" else "le"}.s32 %p_inside, %r_source, %r_bound;
            selp.b32 %r_source, %r_source, %r_lane, %p_inside;
            mov.b32 %r_origin, {self._get_shadow(shuffle.operands[1])};
            shfl.sync.idx.b32 %r_origin, %r_origin, %r_source, 31, {mask};
            mov.pred %p_inside, 1;
            vote.sync.ballot.b32 %r_present, %p_inside, {mask};
            bfe.u32 %r_present, %r_present, %r_source, 1;
            setp.ne.b32 %p_inside, %r_present, 0;
            selp.b32 %r_origin, %r_origin, {site}, %p_inside;
        """

    def _get_shadow(self, operand: Operand) -> str:
        """Return an operand's shadow, or 0 if it has none."""
        return next(iter(self._list_shadows((operand,))), "0")

    def _list_shadows(self, operands: tuple[Operand, ...]) -> list[str]:
        """List the shadows of the registers in some operands."""
        names = list_registers(operands)
        return [self._shadows[name] for name in names if name in self._shadows]


def _write_origin(shadows: list[str]) -> str:
    """Write the code that sets `%r_origin` to one of these shadows that is not 0, if there is one."""
    first, *others = shadows or ["0"]
    return f"mov.b32 %r_origin, {first};" + "".join(f"max.u32 %r_origin, %r_origin, {item};" for item in others)


def _is_shuffle(instruction: Instruction) -> bool:
    """Tell whether an instruction is a shuffle with a mask."""
    return instruction.opcode == "shfl" and "sync" in instruction.modifiers


def _passes_on(instruction: Instruction) -> bool:
    """Tell whether an undefined operand makes a result undefined. It does not where another operand may mask it."""
    opcode = instruction.opcode
    if opcode not in effects.PURE or opcode in WARP_EXCHANGES:
        return False
    is_integer_product = opcode in ("mul", "mad") and instruction.types[-1][0] in "su"
    may_mask = is_integer_product or opcode in ("and", "or", "lop3", "slct") or {"and", "or"} & {*instruction.modifiers}
    return not may_mask or sum(isinstance(item, Register) for item in instruction.operands[1:]) < 2


def _find_shuffled_registers(function: Function) -> list[str]:
    """Find the registers whose values may be computed from a shuffle's."""
    waiting = [name for item in function.instructions if _is_shuffle(item) for name in effects.list_written(item)[:1]]
    if not waiting:
        return []
    results: dict[str, list[str]] = defaultdict(list)
    for instruction in filter(_passes_on, function.instructions):
        for name in effects.list_read(instruction):
            results[name] += effects.list_written(instruction)
    found: dict[str, None] = {}
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = None
            waiting += results[name]
    return list(found)
