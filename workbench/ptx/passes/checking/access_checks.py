"""Writes the checks of each index, load, store and atomic.

A thread reports only its first bad index or address, and none after it has read an index or a condition that nothing
wrote, since the later ones mostly follow from that. `%p_erred` remembers it.
"""

from dataclasses import replace

from workbench.ptx import effects
from workbench.ptx.passes.checking.access_routines import MIXER, RaceRoutine, write_unwritten_test
from workbench.ptx.passes.checking.calls import write_call
from workbench.ptx.passes.checking.layout import (
    BAD_POINTER,
    POISON_WORD,
    RECORD_BYTES,
    SOURCE_SHIFT,
    UPDATE,
    VALUE_BITS,
    BlockState,
    Problem,
    Reports,
)
from workbench.ptx.passes.checking.markers import ElementMarker
from workbench.ptx.passes.checking.output import EXIT, CheckedBody, ReportSite
from workbench.ptx.passes.checking.plan import CheckedAccess, CheckedRegion
from workbench.ptx.syntax import SPACES, TYPE_BYTES, Address, Immediate, Instruction, Operand, Register, iter_leaves
from workbench.ptx.writer import write_instruction, write_operand

_ADDRESS = Address(Register("%d_address"))
_MOST_SUPPRESSED = 1 << 16  # accesses of one thread
_MOST_IN_LINE = 6  # checks for races: a kernel with more calls functions, which is slower but quicker to load


def name_written_flags(region: CheckedRegion) -> str:
    """Name the local variable that has a flag for each byte of a local region."""
    return f"wb_written{region.number}"


class AccessChecks:
    """Adds the checks of memory to a kernel. With `suppress`, an access at a bad index or address is not made.

    With `on_copies`, an access to a buffer that may be written goes to its copy, and other global memory is only read.
    """

    def __init__(self, out: CheckedBody, suppress: bool, on_copies: bool) -> None:
        self.out, self.plan, self.suppress, self.on_copies = out, out.plan, suppress or on_copies, on_copies
        self.routines: dict[RaceRoutine, None] = {}  # those that are called
        recorded = (
            access.width_bytes // region.granule_bytes
            for access in self.plan.accesses.values()
            for region in access.regions
            if access.kind and region.kept_kinds
        )
        self._is_small = sum(recorded) <= _MOST_IN_LINE

    def check_indices(self, instruction: Instruction, marker: ElementMarker) -> None:
        """Keep a marker's `mov`, and mark its pointer as bad if an index is outside its axis."""
        out = self.out
        out.keep(instruction)
        if not marker.indices:
            return
        site = out.add_site(ReportSite("index", self.plan.find_line(instruction), marker=marker))
        bad, back, pointer = out.new_label(), out.new_label(), write_operand(instruction.operands[0])
        out.emit_cold(f"{bad}:")
        for position, (axis, index, length) in enumerate(reversed(marker.indices)):
            operands = f"{write_operand(index)}, {write_operand(length)}"
            out.emit(f"setp.ge.or.u64 %p_bad, {operands}, %p_bad;" if position else f"setp.ge.u64 %p_bad, {operands};")
            guard = "@%p_bad " if position else ""
            out.emit_cold(f"""
                setp.ge.u64 %p_bad, {operands};
                {guard}mov.b64 %d_axis, {axis};
                {guard}mov.b64 %d_index, {write_operand(index)};
                {guard}mov.b64 %d_length, {write_operand(length)};
            """)
        out.emit(f"@%p_bad bra {bad};\n{back}:")
        out.emit_cold(f"""
            or.b64 {pointer}, {pointer}, {BAD_POINTER:#x};
            @%p_erred bra {back};
            mov.pred %p_erred, 1;
            {out.write_report(site, Problem.OUTSIDE, ["%d_axis", "%d_index", "%d_length"])}
            bra {back};
        """)

    def check_access(self, instruction: Instruction, access: CheckedAccess) -> None:
        """Keep a load, store or atomic, after the checks of whichever region it reaches."""
        out = self.out
        site = out.add_site(ReportSite("access", self.plan.find_line(instruction), access, access.marker))
        found, outside, avoid, perform, done = (out.new_label() for _ in range(5))
        address = effects.address_of(instruction)
        out.emit(self._write_widening("%d_address", address.base))
        if address.offset:
            out.emit(f"add.s64 %d_address, %d_address, {address.offset};")
        details = ["%d_offset" if access.regions else "0"]
        if access.marker and access.has_indices:
            details = [write_operand(item.value) for item in access.marker.indices]
        if len(access.regions) > 1:
            details.insert(0, "%d_region")

        for position, region in enumerate(access.regions):
            elsewhere, problem = out.new_label(), out.new_label() if len(access.regions) > 1 else found
            is_only = len(access.regions) == 1 and not access.may_leave_regions
            out.emit(self._write_range_test(instruction, access, region))
            out.emit(f"@%p_bad bra {outside if is_only else elsewhere};")
            if self.on_copies and region.buffer is not None and region.is_written:
                out.emit(f"{out.load('%d_bits', f'shift{region.buffer}')}\nadd.u64 %d_address, %d_address, %d_bits;")
            if checks := self._write_checks(instruction, access, region):
                out.emit(f"mov.b64 %d_problem, 0;\n{checks}")
                # In shared memory, padding counts as unwritten.
                harmless = Problem.NONE if access.needs_written else Problem.UNWRITTEN
                out.emit(f"setp.gt.u64 %p_bad, %d_problem, {harmless};\n@%p_bad bra {problem};")
                if problem != found:
                    out.emit_cold(f"{problem}:\nmov.b64 %d_region, {position};\nbra {found};")
            if not is_only:
                out.emit(f"bra {perform};\n{elsewhere}:")
        if access.may_leave_regions:
            out.emit(f"setp.lt.s64 %p_bad, %d_address, 0;\n@%p_bad bra {outside};")
            if self.on_copies and access.writes:
                out.emit(f"isspacep.global %p_bad, %d_address;\n@%p_bad bra {avoid};")
        elif len(access.regions) != 1:
            out.emit(f"bra {outside};")

        out.emit(f"{perform}:")
        synchronises = self.plan.follows_fences and access.kind == "atomic"
        if synchronises and access.writes:
            out.emit(write_call("wb_release", ("%d_address", "%d_own", "%d_state")))
        moved = replace(
            instruction, operands=tuple(_ADDRESS if item is address else item for item in instruction.operands)
        )
        out.keep(moved)
        if synchronises and access.acquires:
            out.emit(write_call("wb_acquire", ("%d_address", "%d_state")))
        out.emit(f"{done}:")
        self._add_reporting(moved, access, site, details, (found, outside, avoid, perform, done))

    def _add_reporting(
        self, instruction: Instruction, access: CheckedAccess, site: int, details: list[str], labels: tuple[str, ...]
    ) -> None:
        """Add the code that reports an access's problem, and then makes the access or suppresses it."""
        out, (found, outside, avoid, perform, done) = self.out, labels
        may_repeat = (
            access.kind == "store"
            and not access.is_update
            and any("load" in region.kept_kinds for region in access.regions)
        )
        report = out.new_label()
        out.emit_cold(f"""
        {outside}:
            @%p_erred bra {avoid};
            mov.b64 %d_problem, {Problem.OUTSIDE};
            {"mov.b64 %d_region, 0;" if len(access.regions) > 1 else ""}
            bra {report};
        {found}:
            {self._write_note_of_repeat(perform) if may_repeat else ""}
        {report}:
            setp.{"le" if access.may_steer else "eq"}.or.u64 %p_erred, %d_problem, {Problem.OUTSIDE}, %p_erred;
            {out.write_report(site, "%d_problem", details)}
            setp.ne.u64 %p_bad, %d_problem, {Problem.OUTSIDE};
            @%p_bad bra {perform};
        {avoid}:
        """)
        if not self.suppress:
            out.emit_cold(f"and.b64 %d_address, %d_address, {BAD_POINTER - 1:#x};\nbra {perform};")
            return
        if not self.plan.has_grid_sync:  # which would wait for a block whose threads have left
            # A search that has run off its array may never end, where without the checks it would fault.
            out.emit_cold(f"""
                add.u32 %r_suppressed, %r_suppressed, 1;
                setp.gt.u32 %p_bad, %r_suppressed, {_MOST_SUPPRESSED};
                @%p_bad mov.b32 %r_exit_line, 0;
                @%p_bad bra {EXIT};
            """)
        # An atomic must still work, or a loop that retries it would never end.
        is_plain_load = access.kind != "atomic" and not access.writes
        modifiers = tuple(item for item in instruction.modifiers if item.split("::")[0] not in (*SPACES, "nc"))
        opcode = "ld" if instruction.opcode == "ldu" else instruction.opcode
        out.emit_cold(f"""
            {out.load("%d_address", "reports")}
            add.u64 %d_address, %d_address, {Reports.ZEROS if is_plain_load else Reports.SINK};
            {write_instruction(replace(instruction, opcode=opcode, modifiers=modifiers))}
            bra {done};
        """)

    def _write_note_of_repeat(self, perform: str) -> str:
        """Write the code that remembers that this thread has repeated another's store, and so may load its value."""
        for_block = f"@%p_repeat red.shared.or.b32 [%d_shared+{BlockState.REPEATED}], %r_part;"
        return f"""
            setp.lt.u64 %p_repeat, %d_problem, {Problem.LEAST_RECORD};
            setp.ge.and.u64 %p_repeat, %d_problem, {Problem.REPEAT}, %p_repeat;
            shr.u64 %d_bits, %d_problem, {Problem.REPEAT.bit_length() - 1};
            cvt.u32.u64 %r_part, %d_bits;
            {for_block if self.plan.has_barriers else ""}
            @%p_repeat or.b64 %d_repeated, %d_repeated, %d_bits;
            @%p_repeat bra {perform};
        """

    def _write_range_test(self, instruction: Instruction, access: CheckedAccess, region: CheckedRegion) -> str:
        """Write the code that sets `%d_offset`, and sets `%p_bad` if the access is outside a region or misaligned."""
        width, variable = access.width_bytes, region.variable
        if variable is None:
            text = self.out.load("%d_start", f"start{region.buffer}")
        else:
            text = f"mov.u64 %d_start, {variable.name};"
            if instruction.space is None:
                text += f"cvta.{region.space}.u64 %d_start, %d_start;"
        text += "sub.s64 %d_offset, %d_address, %d_start;"
        if variable and variable.count != 0:
            text += f"setp.ge.u64 %p_bad, %d_offset, {max(variable.size_bytes - width + 1, 0)};"
        else:
            text += f"""
                {self.out.load("%d_size", "dynamic_bytes" if variable else f"size{region.buffer}")}
                sub.s64 %d_size, %d_size, {width - 1};
                max.s64 %d_size, %d_size, 0;
                setp.ge.u64 %p_bad, %d_offset, %d_size;
            """
        if width > 1:
            text += f"and.b64 %d_bits, %d_address, {width - 1};\nsetp.ne.or.b64 %p_bad, %d_bits, 0, %p_bad;"
        return text

    def _write_checks(self, instruction: Instruction, access: CheckedAccess, region: CheckedRegion) -> str:
        """Write the checks of an access that is inside a region. They leave any problem in `%d_problem`."""
        text = ""
        if region.buffer is not None:
            skip = self.out.new_label()
            text = f"""
                {self.out.load("%d_flags", f"written{region.buffer}")}
                setp.eq.b64 %p_all_written, %d_flags, 0;
                @%p_all_written bra {skip};
                {_write_flag_checks(access, "volatile.global")}
            {skip}:
            """
        elif region.space == "local" and region.is_read:
            text = f"mov.u64 %d_flags, {name_written_flags(region)};\n{_write_flag_checks(access, 'local')}"
        if (access.kind and region.kept_kinds) or (access.needs_written and region.space == "shared"):
            checks = self._write_record_checks(instruction, access, region)
            text += self._write_unless_unchanged(instruction, checks) if access.is_relaxation else checks
        return text

    def _write_unless_unchanged(self, store: Instruction, checks: str) -> str:
        """Write the code that skips a store's checks if its element already has the value."""
        bits, skip = 8 * TYPE_BYTES[store.types[-1]], self.out.new_label()
        return f"""
            {self._write_widening("%d_value", store.operands[1])}
            and.b64 %d_value, %d_value, {(1 << bits) - 1:#x};
            ld.volatile{f".{store.space}" if store.space else ""}.u{bits} %d_bits, [%d_address];
            setp.eq.b64 %p_unchanged, %d_bits, %d_value;
            @%p_unchanged bra {skip};
            {checks}
        {skip}:
        """

    def _write_record_checks(self, instruction: Instruction, access: CheckedAccess, region: CheckedRegion) -> str:
        """Write the checks that use the records of each granule that an access covers."""
        text = self.out.load("%d_cell", f"cells{region.number}") + self.out.load("%d_plane", f"plane{region.number}")
        text += f"""
            {"add.u64 %d_cell, %d_cell, %d_slot;" if region.space == "shared" else ""}
            shr.u64 %d_bits, %d_offset, {region.granule_bytes.bit_length() - 1};
            mad.lo.u64 %d_cell, %d_bits, {RECORD_BYTES}, %d_cell;
        """
        if access.kind:
            flags = access.source << SOURCE_SHIFT | (UPDATE if access.is_update else 0)
            text += f"or.b64 %d_record, %d_own, {flags};\n{self.out.load('%d_floor', 'floor')}"
        if access.kind == "store" and not access.is_update:
            text += self._write_value_hash(instruction)
        has_parts = access.width_bytes > region.granule_bytes
        text += "mov.b64 %d_worst_at, 0;" if has_parts else ""
        for granule, start in enumerate(range(0, access.width_bytes, region.granule_bytes)):
            if granule:
                text += f"add.u64 %d_cell, %d_cell, {RECORD_BYTES};"
            if access.dropped_bytes.issuperset(own_bytes := range(start, start + region.granule_bytes)):
                continue
            text += self._write_granule_check(access, region)
            if access.idle_bytes.issuperset(own_bytes):
                text += f"setp.eq.b64 %p_bad, %d_result, {Problem.UNWRITTEN};\n@%p_bad mov.b64 %d_result, 0;"
            if granule and access.kind == "store":  # it may repeat a store in each
                text += f"""
                    or.b64 %d_bits, %d_problem, %d_result;
                    setp.lt.u64 %p_repeat, %d_bits, {Problem.LEAST_RECORD};
                    selp.b64 %d_result, %d_bits, %d_result, %p_repeat;
                """
            if granule:
                text += f"setp.gt.u64 %p_bad, %d_result, %d_problem;\n@%p_bad mov.b64 %d_worst_at, {start};"
            text += "max.u64 %d_problem, %d_problem, %d_result;"
        return text + ("add.u64 %d_offset, %d_offset, %d_worst_at;" if has_parts else "")

    def _write_granule_check(self, access: CheckedAccess, region: CheckedRegion) -> str:
        """Write the check of the records at `%d_cell`, which sets `%d_result`."""
        if not access.kind:
            return write_unwritten_test(region.kept_kinds, self.plan.layout, "%d_own")
        routine = RaceRoutine(access.kind, region.space, region.kept_kinds, access.is_separated)
        if self._is_small:
            return routine.write_in_line(self.plan, self.out.new_label())
        self.routines[routine] = None
        return write_call(routine.name, [f"%d_{name}" for name in routine.list_params(self.plan)], "%d_result")

    def _write_value_hash(self, store: Instruction) -> str:
        """Write the code that puts a hash of a store's value into `%d_record`."""
        mask = (1 << 8 * TYPE_BYTES[store.types[-1]]) - 1
        text = "mov.b64 %d_hash, 0;"
        for value in iter_leaves(store.operands[1]):
            text += f"""
                {self._write_widening("%d_value", value)}
                and.b64 %d_value, %d_value, {mask % 2**64:#x};
                shr.u64 %d_bits, %d_value, 32;
                xor.b64 %d_value, %d_value, %d_bits;
                xor.b64 %d_hash, %d_hash, %d_value;
                mul.lo.u64 %d_hash, %d_hash, {MIXER:#x};
            """
        return text + f"shr.u64 %d_hash, %d_hash, {64 - VALUE_BITS};\nor.b64 %d_record, %d_record, %d_hash;"

    def _write_widening(self, result: str, operand: Operand) -> str:
        """Write the code that copies an operand's bits into a 64-bit register."""
        if isinstance(operand, Immediate):
            return f"mov.b64 {result}, {int(operand.value) % 2**64:#x};"
        text = write_operand(operand)
        if not isinstance(operand, Register):
            return f"mov.u64 {result}, {text};"
        bits = 8 * TYPE_BYTES[self.plan.function.registers[text]]
        if bits == 64:
            return f"mov.b64 {result}, {text};"
        narrow = "%r_narrow" if bits == 32 else "%h_narrow"
        return f"mov.b{bits} {narrow}, {text};\ncvt.u64.u{bits} {result}, {narrow};"


def _write_flag_checks(access: CheckedAccess, modifiers: str) -> str:
    """Write the test and the update of the flags, at `%d_flags`, that say which bytes of a region have been written."""
    width = min(access.width_bytes, 8)
    ones = int.from_bytes(b"\1" * width)
    places = [f"[%d_flags+{offset}]" for offset in range(0, access.width_bytes, width)]
    text = "add.u64 %d_flags, %d_flags, %d_offset;"
    for number, place in enumerate(places) if access.needs_written else ():
        idle = int.from_bytes(bytes(number * width + at in access.idle_bytes for at in range(width)), "little")
        text += f"""
            ld.{modifiers}.u{8 * width} %d_bits, {place};
            {f"or.b64 %d_bits, %d_bits, {idle:#x};" if idle else ""}
            setp.ne.b64 %p_bad, %d_bits, {ones:#x};
            selp.b64 %d_problem, {Problem.UNWRITTEN}, %d_problem, %p_bad;
        """
    if access.needs_written and access.writes and width >= 4 and modifiers != "local":
        # A counter that was never set starts from 0, rather than give every thread a wild index.
        poison = int.from_bytes(POISON_WORD.to_bytes(4) * (width // 4))
        text += f"@%p_bad atom.cas.b{8 * width} {'%r_narrow' if width == 4 else '%d_bits'}, [%d_address], {poison}, 0;"
    if access.writes:
        text += f"mov.b64 %d_bits, {0 if access.marker and access.marker.clears else ones:#x};"
        text += "".join(f"st.{modifiers}.u{8 * width} {place}, %d_bits;" for place in places)
    return text
