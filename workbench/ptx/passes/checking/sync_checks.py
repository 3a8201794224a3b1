"""Writes the code at a kernel's start and end, and round its barriers, warp collectives and fences.

A barrier's tag has its count in the high half, and in the low half its number and the thread's. So has the tag of a
thread that leaves, but with a line in place of the number: that of the statement in which it returned. A thread that
returns in or before a barrier's statement has left early, which is allowed. One that leaves later has gone round it.
"""

from dataclasses import replace

from workbench.model.profile import Line
from workbench.ptx.cpp_source import runs_to_its_end
from workbench.ptx.passes.checking.access_checks import name_written_flags
from workbench.ptx.passes.checking.calls import write_call
from workbench.ptx.passes.checking.layout import END_OF_KERNEL, THREAD_BITS, BlockState, Releases, ThreadState
from workbench.ptx.passes.checking.output import EXIT, CheckedBody, ReportSite
from workbench.ptx.passes.checking.sync_routines import (
    AT_ANOTHER_BARRIER,
    LEFT_WITHOUT_IT,
    WRITE_BLOCK_NUMBER,
    WRITE_SHARING_OF_ACQUIRED,
    WRITE_THREAD_NUMBER,
)
from workbench.ptx.source_text import find_returning_statement
from workbench.ptx.syntax import Instruction, Variable, with_callers
from workbench.ptx.writer import write_operand

_THREAD_MASK = (1 << THREAD_BITS) - 1


class SyncChecks:
    """Adds to a kernel the code that keeps each thread's clock and checks its barriers."""

    def __init__(self, out: CheckedBody, state: Variable) -> None:
        self.out, self.plan, self.layout = out, out.plan, out.plan.layout
        self._state = state  # the block's state, or the dynamic shared memory at whose end that is
        self.barriers: dict[tuple[Line, ...], int] = {}  # their numbers, by their line and those of its callers

    def start_thread(self) -> None:
        """Add the code that makes the thread's record and sets up its state."""
        out, layout = self.out, self.layout
        out.emit(f"""
            {WRITE_THREAD_NUMBER}
            {WRITE_BLOCK_NUMBER}
            {out.load("%d_floor", "floor")}
            shl.b64 %d_epoch, %d_number, {layout.block_shift};
            add.u64 %d_epoch, %d_epoch, %d_floor;
            mad.wide.u32 %d_own, %r_thread, {1 << layout.thread_shift}, %d_epoch;
            mov.b32 %r_clock, 0;
            mov.b32 %r_count, 1;
            mov.b32 %r_grid_count, 0;
            mov.b32 %r_exit_line, {END_OF_KERNEL if self._has_no_return() else 0};
            mov.pred %p_erred, 0;
            mov.b32 %r_suppressed, 0;
            mov.b64 %d_repeated, 0;
        """)
        if self.plan.has_own_clocks:
            out.variables.append(Variable("local", "b8", "wb_thread", 8, ThreadState.SIZE))
            out.emit("mov.u64 %d_state, wb_thread;")
            out.emit("".join(f"st.local.b64 [%d_state+{at}], 0;" for at in range(0, ThreadState.RELEASES, 8)))
        if self.plan.follows_fences:
            out.emit(f"""
                {out.load("%d_bits", "releases")}
                st.local.b64 [%d_state+{ThreadState.RELEASES}], %d_bits;
                {out.load("%d_bits", "row_bytes")}
                st.local.u32 [%d_state+{ThreadState.ROW_BYTES}], %d_bits;
                {out.load("%d_bits", "row_mask")}
                st.local.u32 [%d_state+{ThreadState.ROW_MASK}], %d_bits;
            """)
        self._clear_local_flags()
        if self.plan.has_block_state:
            self._start_block()

    def _has_no_return(self) -> bool:
        """Tell whether this is a C++ kernel that no thread can leave early. nvcc does not mark where one returns."""
        first = next((item.location for item in self.plan.function.instructions if item.location), None)
        places = list(with_callers(first))
        return self.plan.lines.is_cpp and bool(places) and runs_to_its_end(places[-1].file, places[-1].line)

    def _clear_local_flags(self) -> None:
        """Add the code that marks the thread's local arrays as not yet written."""
        for region in self.plan.regions:
            if region.space == "local" and region.is_read and region.variable:
                name, size = name_written_flags(region), -(-region.variable.size_bytes // 8) * 8
                self.out.variables.append(Variable("local", "b8", name, 8, size))
                again = self.out.new_label()
                self.out.emit(f"""
                    mov.u64 %d_flags, {name};
                    add.u64 %d_bits, %d_flags, {size};
                {again}:
                    .pragma "nounroll";
                    st.local.b64 [%d_flags], 0;
                    add.u64 %d_flags, %d_flags, 8;
                    setp.lt.u64 %p_more, %d_flags, %d_bits;
                    @%p_more bra {again};
                """)

    def _start_block(self) -> None:
        """Add the code in which the first thread sets up the block's state, while the others wait."""
        out, ready = self.out, self.out.new_label()
        out.emit(f"""
            {self._write_block_state("%d_shared")}
            {f"st.local.b64 [%d_state+{ThreadState.BLOCK}], %d_shared;" if self.plan.follows_fences else ""}
            setp.ne.b32 %p_other, %r_thread, 0;
            @%p_other bra {ready};
            {"".join(f"st.shared.b64 [%d_shared+{at}], 0;" for at in range(0, BlockState.FIRST_BAD_BARRIER, 8))}
            st.shared.b32 [%d_shared+{BlockState.FIRST_BAD_BARRIER}], 0xFFFFFFFF;
        """)
        if self.plan.shared_regions:
            out.emit(f"""
                {out.load("%d_bits", "first_slots")}
                rem.u64 %d_start, %d_number, %d_bits;
                {out.load("%d_flags", "slot_flags")}
                {out.load("%d_size", "slots")}
                {write_call("wb_take_slot", ("%d_flags", "%d_size", "%d_start"), "%d_bits")}
                st.shared.u32 [%d_shared+{BlockState.SLOT}], %d_bits;
            """)
        out.emit(f"{ready}:\nbarrier.sync 0;")
        if self.plan.shared_regions:
            out.emit(f"""
                ld.shared.u32 %d_slot, [%d_shared+{BlockState.SLOT}];
                {out.load("%d_size", "slot_bytes")}
                mul.lo.u64 %d_slot, %d_slot, %d_size;
            """)

    def _write_block_state(self, register: str) -> str:
        """Write the address of the block's state. Where it is computed afresh, it is known to be one for all lanes."""
        text = f"mov.u64 {register}, {self._state.name};\n"
        if self._state.count:
            return text
        return f"{text}{self.out.load('%d_bits', 'block_state_at')}\nadd.u64 {register}, {register}, %d_bits;"

    def note_return(self, marker: Instruction) -> None:
        """Add the code that remembers where the thread is leaving the kernel. A device function's end is ignored."""
        place = marker.location
        if self.plan.has_barriers and place and not place.caller:
            line = find_returning_statement(place.file, int(marker.modifiers[0]))
            self.out.emit(f"mov.b32 %r_exit_line, {END_OF_KERNEL if line is None else line};")

    def end_thread(self) -> None:
        """Add the code at `EXIT`. It tells the block that the thread has gone, and the last one frees the slot."""
        out = self.out
        out.emit(f"{EXIT}:")
        if self.plan.has_barriers:
            out.emit(f"""
                {self._write_publishing_of_clock()}
                shl.b32 %r_part, %r_exit_line, {THREAD_BITS};
                {self._write_tag("%r_part")}
                {_write_place_for_count(8)}
                ld.volatile.shared.b64 %d_bits, [%d_place+{BlockState.EXITS}];
                or.b64 %d_bits, %d_bits, {_THREAD_MASK};
                setp.gt.u64 %p_later, %d_tag, %d_bits;
                @%p_later red.shared.max.u64 [%d_place+{BlockState.EXITS}], %d_tag;
            """)
        if self.plan.has_barriers or self.plan.shared_regions:
            out.emit(f"atom.shared.add.u32 %r_part, [%d_shared+{BlockState.EXITED}], 1;\nfence.sc.cta;")
        if self.plan.shared_regions:
            out.emit(f"""
                cvt.u64.u32 %d_bits, %r_part;
                {out.load("%d_size", "last_thread")}
                setp.ne.b64 %p_other, %d_bits, %d_size;
                @%p_other ret;
                fence.sc.gpu;
                ld.shared.u32 %d_bits, [%d_shared+{BlockState.SLOT}];
                {out.load("%d_flags", "slot_flags")}
                mad.lo.u64 %d_flags, %d_bits, 4, %d_flags;
                st.volatile.global.b32 [%d_flags], 0;
            """)
        out.emit("ret;")

    def check_barrier(self, instruction: Instruction) -> None:
        """Add a barrier with its checks. It is not the aligned kind, so threads that are out of step still meet."""
        out = self.out
        number = self.barriers.setdefault(self.plan.name_barrier(instruction), len(self.barriers))
        site = out.add_site(ReportSite("barrier", self.plan.find_line(instruction), barrier=instruction))
        first, arrived, skipped, checked = (out.new_label() for _ in range(4))
        places = list(with_callers(instruction.location))
        kernel_line = places[-1].line if places else END_OF_KERNEL

        def write_report(problem: int) -> str:
            out.detail_counts.add(1)
            arguments = ("%d_entries", "%d_own", problem, "%d_shared", "%d_other")
            return out.write_entries(site) + write_call("wb_bad_barrier", arguments)

        out.emit(f"""
            {self._write_publishing_of_clock()}
            {self._write_block_state("%d_place")}
            ld.volatile.shared.b64 %d_bits, [%d_place+{BlockState.ARRIVAL}];
            xor.b64 %d_bits, %d_bits, {number << THREAD_BITS};
            shr.u64 %d_bits, %d_bits, {THREAD_BITS};
            mul.wide.u32 %d_tag, %r_count, {1 << 32 - THREAD_BITS};
            setp.ne.b64 %p_bad, %d_bits, %d_tag;
            @%p_bad bra {first};
        {arrived}:
            barrier.sync 0;
            {self._write_block_state("%d_place")}
            ld.volatile.shared.b32 %r_part, [%d_place+{BlockState.EXITED}];
            setp.ne.b32 %p_bad, %r_part, 0;
            @%p_bad bra {skipped};
        {checked}:
        """)
        out.emit_cold(f"""
        {first}:
            {self._write_tag(str(number << THREAD_BITS))}
            {write_call("wb_arrive", ("%d_shared", "%d_tag"), "%d_other")}
            setp.eq.b64 %p_alike, %d_other, 0;
            @%p_alike bra {arrived};
            {write_report(AT_ANOTHER_BARRIER)}
            bra {arrived};
        {skipped}:
            {_write_place_for_count(8)}
            ld.volatile.shared.b64 %d_other, [%d_place+{BlockState.EXITS}];
            mov.b32 %r_part, {kernel_line << THREAD_BITS | _THREAD_MASK};
            mov.b64 %d_bits, {{%r_part, %r_count}};
            setp.le.u64 %p_early, %d_other, %d_bits;
            @%p_early bra {checked};
            {write_report(LEFT_WITHOUT_IT)}
            bra {checked};
        """)
        if "red" in instruction.modifiers:
            self._keep_reduction(instruction)
        self._pass_barrier()

    def _keep_reduction(self, instruction: Instruction) -> None:
        """Keep a barrier that counts or combines predicates. Out of step it could hang, so then each has its own."""
        out = self.out
        result, predicate = (write_operand(instruction.operands[at]) for at in (0, -1))
        done, alone = out.new_label(), out.new_label()
        out.emit(f"""
            ld.volatile.shared.b32 %r_part, [%d_shared+{BlockState.FIRST_BAD_BARRIER}];
            setp.le.u32 %p_bad, %r_part, %r_count;
            @%p_bad bra {alone};
        """)
        modifiers = tuple(item for item in instruction.modifiers if item != "aligned")
        out.keep(replace(instruction, opcode="barrier", modifiers=modifiers))
        out.emit(f"{done}:")
        copy = f"setp.ne.and.b32 %p_alone, %r_count, 0, {predicate};"
        own = f"selp.b32 {result}, 1, 0, %p_alone;" if "popc" in modifiers else f"mov.pred {result}, %p_alone;"
        out.emit_cold(f"{alone}:\n{copy}\n{own}\nbra {done};")

    def _pass_barrier(self) -> None:
        """Add the code that moves the thread's clock and count on, after a barrier."""
        text = "mov.b32 %r_clock, %r_count;"
        if self.plan.has_own_clocks:
            text = f"""
                {_write_place_for_count(4)}
                ld.volatile.shared.b32 %r_clock, [%d_place+{BlockState.CLOCKS}];
                add.u32 %r_clock, %r_clock, 1;
                st.local.b32 [%d_state+{ThreadState.BLOCK_CLOCK}], %r_clock;
                st.local.b32 [%d_state+{ThreadState.LANES}], 0;
                {WRITE_SHARING_OF_ACQUIRED if self.plan.follows_fences else ""}
            """
        self.out.emit(f"{text}\nadd.u32 %r_count, %r_count, 1;\n{self._write_new_epoch()}")

    def enter_grid_sync(self, call: Instruction) -> None:
        """Add the code before a barrier of the grid, which is also one of the block."""
        self.check_barrier(call)
        self.out.emit(f"{self._write_place_for_grid()}\nred.global.max.u32 [%d_place], %r_clock;\nfence.sc.gpu;")

    def leave_grid_sync(self) -> None:
        """Add the code after a barrier of the grid."""
        self.out.emit(f"""
            {self._write_place_for_grid()}
            ld.volatile.global.b32 %r_clock, [%d_place];
            add.u32 %r_clock, %r_clock, 1;
            xor.b32 %r_grid_count, %r_grid_count, 1;
            st.local.b32 [%d_state+{ThreadState.GRID_CLOCK}], %r_clock;
            st.local.b32 [%d_state+{ThreadState.BLOCK_CLOCK}], %r_clock;
            {self._write_new_epoch()}
        """)

    def meet_lanes(self, instruction: Instruction, is_barrier: bool) -> None:
        """Add the code after a `syncwarp`, a shuffle or a vote, whose last operand is its mask."""
        self.out.emit(f"""
            mov.b32 %r_part, {write_operand(instruction.operands[-1])};
            cvt.u64.u32 %d_mask, %r_part;
            cvt.u64.u32 %d_bits, %r_clock;
            {write_call("wb_meet_lanes", ("%d_mask", "%d_bits", int(is_barrier), "%d_state"), "%d_bits")}
            cvt.u32.u64 %r_clock, %d_bits;
            {self._write_new_record()}
        """)

    def note_fence(self, instruction: Instruction) -> None:
        """Add the code before a fence."""
        for_grid = "cta" not in instruction.modifiers
        self.out.emit(f"""
            add.u32 %r_clock, %r_clock, 1;
            cvt.u64.u32 %d_bits, %r_clock;
            {write_call("wb_fence", ("%d_own", "%d_bits", int(for_grid), "%d_state"))}
            {self._write_new_record()}
        """)

    def _write_tag(self, site: str) -> str:
        """Write the code that makes `%d_tag`, given its barrier's number or its line, already shifted."""
        return f"""
            shr.u64 %d_bits, %d_own, {self.layout.thread_shift};
            cvt.u32.u64 %r_thread, %d_bits;
            and.b32 %r_thread, %r_thread, {_THREAD_MASK};
            or.b32 %r_thread, %r_thread, {site};
            mov.b64 %d_tag, {{%r_thread, %r_count}};
        """

    def _write_publishing_of_clock(self) -> str:
        """Write the code that offers the thread's clock to the block's next barrier."""
        if not self.plan.has_own_clocks:
            return ""
        return f"{_write_place_for_count(4)}\nred.shared.max.u32 [%d_place+{BlockState.CLOCKS}], %r_clock;"

    def _write_place_for_grid(self) -> str:
        """Write the address of the highest clock at this barrier of the grid."""
        return f"""
            {self.out.load("%d_place", "releases")}
            mad.wide.u32 %d_place, %r_grid_count, 4, %d_place;
            add.u64 %d_place, %d_place, {Releases.GRID_CLOCKS};
        """

    def _write_new_record(self) -> str:
        """Write the code that puts the clock into the thread's record."""
        layout = self.layout
        return f"""
            min.u32 %r_part, %r_clock, {layout.last_clock};
            cvt.u64.u32 %d_bits, %r_part;
            and.b64 %d_own, %d_own, {layout.thread_mask:#x};
            mad.lo.u64 %d_own, %d_bits, {1 << layout.clock_shift}, %d_own;
        """

    def _write_new_epoch(self) -> str:
        """Write the code that makes all of the block's records so far count as ordered."""
        layout = self.layout
        return f"""
            {self._write_new_record()}
            min.u32 %r_part, %r_clock, {layout.last_clock + 1};
            cvt.u64.u32 %d_bits, %r_part;
            and.b64 %d_epoch, %d_own, {layout.block_mask:#x};
            mad.lo.u64 %d_epoch, %d_bits, {1 << layout.clock_shift}, %d_epoch;
        """


def _write_place_for_count(size: int) -> str:
    """Write the choice between two fields of the block's state, since a thread may be one barrier ahead of another."""
    return f"and.b32 %r_parity, %r_count, 1;\nmad.wide.u32 %d_place, %r_parity, {size}, %d_shared;"
