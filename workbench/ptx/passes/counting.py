"""The counting pass: a kernel that computes what the original does, and counts what each warp did.

The first active lane of a warp adds to a table of 64-bit counters. The table has `STRIPES` copies, chosen by
warp, so that the atomics do not queue. A map with two bytes for each sector of each buffer and global
variable, read and written, gives the footprint.
"""

from collections.abc import Callable, Hashable, Set
from dataclasses import dataclass
from typing import Literal

from workbench.model.profile import BANK_BYTES, BANKS, WARP_SIZE
from workbench.ptx import effects
from workbench.ptx.accesses import MATRIX_ROWS, Access, count_matrices
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.rewrite import Rewrite
from workbench.ptx.syntax import TYPE_BYTES, Address, Instruction, Label, Register
from workbench.ptx.writer import write_operand

FIRST_BLOCK_STRIPES, STRIPES = 32, 160  # the first block has stripes of its own
SEEN_BITS = 18  # a byte for each hash of a sector that the first block loads
# For each number of transactions, a site keeps the first request that took so many: a word for each lane, and a flag.
EXAMPLE_WORDS = WARP_SIZE + 1
ACTIVE = 1 << 63  # set in the address of each lane that took part

OLDEST_WITH_MATCH = 70  # as in sm_70

Slot = tuple[Hashable, str]  # a block's label or an access, and what is counted
Depth = Literal["blocks", "sectors", "all"]


@dataclass(frozen=True)
class InstrumentedKernel:
    """A kernel with counters added, and where each counter lies in the table.

    After the original's, it takes these parameters: the table's address, the bytes in one stripe, the addresses of the
    examples and of the first block's sectors, then for each buffer and each of `variables` its first sector, its number
    of sectors and its map's address.
    """

    program: FlatKernel
    slots: dict[Slot, int]
    examples: dict[Slot, int]  # each access and space's position among the examples
    variables: dict[str, int]  # the sizes of the module's global variables that it may touch


def instrument(program: FlatKernel, depth: Depth = "all", forbidden: Set[str] = frozenset()) -> InstrumentedKernel:
    """Rewrite a kernel to count its blocks, or also its global sectors, or everything.

    A thread that enters a `forbidden` block is counted and ends there, since it might fault or never return.
    """
    out = _Counting(program, depth == "all")
    for block in program.flow.blocks:
        out.keep([Label(block.label)])
        out.count_block(block.label)
        if block.label in forbidden:
            out.emit("ret;")
        for statement in block.statements:
            if isinstance(statement, Instruction) and statement.opcode == "setmaxnreg":
                continue  # the probes need registers of their own, and it would wait for ever for ones that they hold
            if depth != "blocks" and isinstance(statement, Instruction) and statement in program.accesses:
                out.count_access(statement, program.accesses[statement])
                continue
            if depth == "all" and statement is block.branch:
                out.count_divergence(block.branch)
            out.keep([statement])
    return InstrumentedKernel(program.changed(out.finish()), out.slots, out.examples, out.mapped_variables)


class _Counting(Rewrite):
    """Emits the counting code.

    The probes share scratch registers: `%wb_active` holds the active lanes and `%wb_lead` marks the first.
    """

    def __init__(self, program: FlatKernel, detailed: bool) -> None:
        super().__init__(program.function)
        self.slots: dict[Slot, int] = {}
        self.examples: dict[Slot, int] = {}
        self.buffer_count, self.detailed = len(program.buffers), detailed
        self.mapped_variables = program.variables_touched("load", "store", "atomic")
        self.has_match = program.module.architecture >= OLDEST_WITH_MATCH
        scratch = {
            "b32": "active before lane firsts a b key phase",
            "b64": "row wide sector index",
            "pred": "lead first inside found block0",
        }
        for kind, names in scratch.items():
            for name in names.split():
                self.register(kind, name)
        table, stride, *_ = map(self.parameter, ("table", "stride", "examples", "seen"))
        for buffer in range(self.buffer_count + len(self.mapped_variables)):
            for name in ("start", "sectors", "map"):
                self.parameter(f"{name}{buffer}")
        self.emit("""
            mov.u32 %wb_before, %lanemask_lt; mov.u32 %wb_lane, %laneid; mov.u32 %wb_key, 0;
            mov.u32 %wb_a, %tid.x; shr.u32 %wb_a, %wb_a, 5; mov.u32 %wb_b, %tid.y; add.u32 %wb_a, %wb_a, %wb_b;""")
        for special, factor in (("%ctaid.x", 33), ("%ctaid.y", 7), ("%ctaid.z", 3)):
            self.emit(f"""
                mov.u32 %wb_b, {special}; mad.lo.u32 %wb_a, %wb_b, {factor}, %wb_a; or.b32 %wb_key, %wb_key, %wb_b;""")
        self.emit(f"""
            setp.eq.b32 %wb_block0, %wb_key, 0; and.b32 %wb_b, %wb_a, {FIRST_BLOCK_STRIPES - 1};
            and.b32 %wb_a, %wb_a, {STRIPES - FIRST_BLOCK_STRIPES - 1}; add.u32 %wb_a, %wb_a, {FIRST_BLOCK_STRIPES};
            selp.b32 %wb_a, %wb_b, %wb_a, %wb_block0; cvt.u64.u32 %wb_row, %wb_a;
            mad.lo.u64 %wb_row, %wb_row, {stride}, {table};""")

    def locate_counter(self, owner: Hashable, name: str) -> str:
        """Return a counter's memory operand in this warp's stripe, giving it a slot if it is new."""
        slot = self.slots.setdefault((owner, name), len(self.slots))
        return f"[%wb_row+{8 * slot}]"

    def count_warp(self, owner: Hashable, name: str) -> None:
        """Find the active lanes, and count one for the warp."""
        self.emit(f"""
            activemask.b32 %wb_active; and.b32 %wb_a, %wb_active, %wb_before; setp.eq.b32 %wb_lead, %wb_a, 0;
            @%wb_lead red.global.add.u64 {self.locate_counter(owner, name)}, 1;""")

    def add_count(self, owner: Hashable, name: str) -> None:
        """Add the first lane's `%wb_a` to a counter."""
        counter = self.locate_counter(owner, name)
        self.emit(f"cvt.u64.u32 %wb_wide, %wb_a; @%wb_lead red.global.add.u64 {counter}, %wb_wide;")

    def match_lanes(self, result: str, key: str) -> None:
        """Set `result` to the mask of the active lanes whose `key` equals this lane's."""
        if self.has_match:
            self.emit(f"match.any.sync.{self.registers[key]} {result}, {key}, %wb_active;")
            return
        for name in ("low", "high", "unmatched", "source", "theirs", "group"):
            self.register("b32", name)
        self.register("pred", "same")
        self.emit(f"mov.b64 {{%wb_low, %wb_high}}, {self.widened(Register(key))}; mov.b32 %wb_unmatched, %wb_active;")
        # Each iteration broadcasts the key of one unmatched lane, and takes out all the lanes that share it.
        loop = f"$wb_match{len(self.body)}"
        self.keep([Label(loop)])
        self.emit(f"""
            bfind.u32 %wb_source, %wb_unmatched;
            shfl.sync.idx.b32 %wb_theirs, %wb_low, %wb_source, 31, %wb_active;
            setp.eq.b32 %wb_same, %wb_theirs, %wb_low;
            shfl.sync.idx.b32 %wb_theirs, %wb_high, %wb_source, 31, %wb_active;
            setp.eq.and.b32 %wb_same, %wb_theirs, %wb_high, %wb_same;
            vote.sync.ballot.b32 %wb_group, %wb_same, %wb_active; @%wb_same mov.b32 {result}, %wb_group;
            xor.b32 %wb_unmatched, %wb_unmatched, %wb_group;
            setp.ne.b32 %wb_same, %wb_unmatched, 0; @%wb_same bra.uni {loop};""")

    def count_distinct(self, key: str) -> None:
        """Mark the first lane with each value of `key` in `%wb_first` and `%wb_firsts`, and count them in `%wb_a`."""
        self.match_lanes("%wb_a", key)
        self.emit("""
            and.b32 %wb_a, %wb_a, %wb_before; setp.eq.b32 %wb_first, %wb_a, 0;
            vote.sync.ballot.b32 %wb_firsts, %wb_first, %wb_active; popc.b32 %wb_a, %wb_firsts;""")

    def count_block(self, label: str) -> None:
        """Count the warps and the threads that enter a basic block."""
        self.count_warp(label, "warps")
        self.emit("popc.b32 %wb_a, %wb_active;")
        self.add_count(label, "threads")

    def count_divergence(self, branch: Instruction) -> None:
        """Count the warps whose active lanes do not all take a branch the same way."""
        assert branch.guard
        self.emit(f"""
            activemask.b32 %wb_active; vote.sync.uni.pred %wb_first, {write_operand(branch.guard)}, %wb_active;
            and.b32 %wb_a, %wb_active, %wb_before; setp.eq.and.b32 %wb_lead, %wb_a, 0, !%wb_first;
            @%wb_lead red.global.add.u64 {self.locate_counter(branch, "divergent")}, 1;""")

    def count_access(self, instruction: Instruction, access: Access) -> None:
        """Keep an access, count it in the space that it reaches, and record a value that it loads."""
        self.location = instruction.location
        if access.store:
            self.count_copy(instruction, access, access.store)
            return
        probes: dict[str, Callable[[Instruction, Access, str], None]] = {"global": self.count_sectors}
        if self.detailed:
            probes["shared"] = self.count_wavefronts
        for space, probe in probes.items():
            if access.space not in (space, None):
                continue
            skip = f"$wb_counted{len(self.body)}"
            address = self.address(effects.address_of(instruction))
            if guard := instruction.guard:
                unless = Register(guard.name, negated=not guard.negated)
                self.emit(f"@{write_operand(unless)} bra {skip};")
            if access.space is None:
                self.emit(f"isspacep.{space} %wb_inside, {address}; @!%wb_inside bra {skip};")
            probe(instruction, access, address)
            self.keep([Label(skip)])
        self.keep([instruction])
        if self.detailed:
            self.record_loaded_values(instruction)

    def count_copy(self, copy: Instruction, load: Access, store: Access) -> None:
        """Keep a `cp.async`, and count it as a load and a store. A lane that only fills with zeros loads nothing."""
        target, limit = copy.operands[0], effects.find_source_size(copy)
        assert isinstance(target, Address)
        reads, size = None, None
        if isinstance(limit, Register) and self.registers[limit.name] == "pred":
            reads = Register(limit.name, negated=not limit.negated)
        elif limit:
            reads, size = Register(self.register("pred")), write_operand(limit)
            self.emit(f"setp.ne.u32 {reads.name}, {size}, 0;")
        with self.only_if(copy.guard):
            with self.only_if(reads):
                self.count_sectors(copy, load, self.address(effects.address_of(copy)), size)
            if self.detailed:
                self.count_wavefronts(copy, store, self.address(target))
        self.keep([copy])

    def record_loaded_values(self, instruction: Instruction) -> None:
        """Store what the first lane loaded, for the math-only variant to use in place of the load."""
        for position, name in enumerate(effects.list_written(instruction)):
            if TYPE_BYTES[self.registers[name]] not in (2, 4, 8):
                continue
            value = self.widened(Register(name))
            self.emit(f"""
                activemask.b32 %wb_a; and.b32 %wb_a, %wb_a, %wb_before; setp.eq.b32 %wb_lead, %wb_a, 0;
                @%wb_lead st.global.b64 {self.locate_counter(instruction, f"value{position}")}, {value};""")

    def count_sectors(self, site: Instruction, access: Access, address: str, size: str | None = None) -> None:
        """Count a global access's requests, bytes and sectors. A thread that strays from every buffer ends.

        `size` holds each lane's bytes, if they may be fewer than the access's width.
        """
        self.count_warp(site, "requests")
        if self.detailed:
            self.count_distinct(address)
            if size:
                self.emit(f"selp.b32 %wb_a, {size}, 0, %wb_first; redux.sync.add.u32 %wb_a, %wb_a, %wb_active;")
            else:
                self.emit(f"mul.lo.u32 %wb_a, %wb_a, {access.width_bytes};")
            self.add_count(site, "bytes")
            self.emit("add.u32 %wb_a, %wb_a, 31; shr.u32 %wb_a, %wb_a, 5;")
            self.add_count(site, "needed sectors")
        self.emit(f"shr.u64 %wb_sector, {address}, 5;")
        self.count_distinct("%wb_sector")
        self.add_count(site, "sectors")
        self.mark_footprint(access)
        if self.detailed and access.kind == "load":
            self.emit(f"""
                mul.lo.u64 %wb_index, %wb_sector, 0x9E3779B97F4A7C15; shr.u64 %wb_index, %wb_index, {64 - SEEN_BITS};
                add.u64 %wb_index, %wb_index, %wb_seen; @%wb_block0 st.global.u8 [%wb_index], 1;""")
        if self.detailed:
            self.keep_example((site, "global"), address)
        if access.regions is None:
            self.emit(f"@!%wb_found st.global.b64 {self.locate_counter(site, 'stray')}, 1; @!%wb_found ret;")

    def mark_footprint(self, access: Access) -> None:
        """Mark `%wb_sector` as read or written in its buffer's or variable's map, and set `%wb_found` if it has one."""
        self.emit("mov.pred %wb_found, 0;")
        # A stored pointer may lead to a variable only because the replay has the pointer's first value.
        reached = {region.name for region in access.regions or ()}
        variables = (at for at, name in enumerate(self.mapped_variables, self.buffer_count) if name in reached)
        for buffer in (*access.buffers(self.buffer_count), *variables):
            self.emit(f"""
                sub.u64 %wb_index, %wb_sector, %wb_start{buffer};
                setp.lt.u64 %wb_inside, %wb_index, %wb_sectors{buffer};
                or.pred %wb_found, %wb_found, %wb_inside; and.pred %wb_inside, %wb_inside, %wb_first;
                mad.lo.u64 %wb_index, %wb_index, 2, %wb_map{buffer};""")
            for mark in {"load": (0,), "store": (1,), "atomic": (0, 1)}[access.kind]:
                self.emit(f"@%wb_inside st.global.u8 [%wb_index+{mark}], 1;")

    def count_wavefronts(self, site: Instruction, access: Access, address: str) -> None:
        """Count a shared access's requests and wavefronts.

        The distinct words wanted from each bank are ranked. A phase takes one wavefront for each rank that occurs in
        it.
        """
        self.count_warp(site, "shared requests")
        if access.kind == "atomic":
            return
        unit_bytes = max(BANK_BYTES, access.width_bytes)
        units = BANKS * BANK_BYTES // unit_bytes
        self.emit(f"cvt.u32.u64 %wb_key, {address}; shr.u32 %wb_key, %wb_key, {unit_bytes.bit_length() - 1};")
        if site.opcode in effects.MATRIX_ACCESSES:
            self.find_matrix_phase(site)
        else:
            self.find_phase(site, units)
        self.emit("mad.lo.u32 %wb_b, %wb_key, 8, %wb_phase;")
        self.count_distinct("%wb_b")
        self.emit(f"and.b32 %wb_key, %wb_key, {units - 1}; mad.lo.u32 %wb_key, %wb_key, 8, %wb_phase;")
        self.match_lanes("%wb_b", "%wb_key")
        self.emit("""
            and.b32 %wb_b, %wb_b, %wb_firsts;
            and.b32 %wb_b, %wb_b, %wb_before; popc.b32 %wb_b, %wb_b; selp.b32 %wb_b, %wb_b, 0, %wb_first;
            mad.lo.u32 %wb_b, %wb_b, 8, %wb_phase;""")
        self.count_distinct("%wb_b")
        self.add_count(site, "wavefronts")
        self.keep_example((site, "shared"), address)

    def find_matrix_phase(self, site: Instruction) -> None:
        """Give each matrix of an `ldmatrix` or `stmatrix` a phase. Lanes whose address is unused repeat another's."""
        matrices = count_matrices(site)
        self.emit(f"""
            and.b32 %wb_phase, %wb_lane, {matrices * MATRIX_ROWS - 1};
            shfl.sync.idx.b32 %wb_key, %wb_key, %wb_phase, 31, %wb_active;
            div.u32 %wb_phase, %wb_phase, {MATRIX_ROWS}; mov.u32 %wb_a, {matrices};""")
        self.add_count(site, "ideal wavefronts")

    def find_phase(self, site: Instruction, lanes: int) -> None:
        """Put each lane's phase in `%wb_phase`, and count the phases, which are the fewest wavefronts possible.

        Wide accesses are served `lanes` at a time, or twice that where every lane pairs up with a neighbour.
        """
        if lanes == WARP_SIZE:
            self.emit("mov.u32 %wb_phase, 0; mov.u32 %wb_a, 1;")
        else:
            self.match_lanes("%wb_b", "%wb_key")
            self.emit("not.b32 %wb_a, %wb_active; or.b32 %wb_b, %wb_b, %wb_a; mov.pred %wb_found, 0;")
            for neighbour in (1, 2):
                self.emit(f"""
                    xor.b32 %wb_a, %wb_lane, {neighbour}; shr.u32 %wb_a, %wb_b, %wb_a; and.b32 %wb_a, %wb_a, 1;
                    setp.ne.b32 %wb_first, %wb_a, 0; vote.sync.all.pred %wb_first, %wb_first, %wb_active;
                    or.pred %wb_found, %wb_found, %wb_first;""")
            shift = lanes.bit_length() - 1
            self.emit(f"selp.b32 %wb_a, {shift + 1}, {shift}, %wb_found; shr.u32 %wb_phase, %wb_lane, %wb_a;")
            self.count_distinct("%wb_phase")
        self.add_count(site, "ideal wavefronts")

    def keep_example(self, owner: Slot, address: str) -> None:
        """Store the lanes' addresses if this is the site's first request to take `%wb_a` transactions."""
        position = self.examples.setdefault(owner, len(self.examples))
        self.emit(f"""
            add.u32 %wb_a, %wb_a, {position * WARP_SIZE - 1};
            mad.wide.u32 %wb_index, %wb_a, {8 * EXAMPLE_WORDS}, %wb_examples;
            mov.b32 %wb_b, 1; @%wb_lead ld.global.b32 %wb_b, [%wb_index+{8 * WARP_SIZE}];
            setp.eq.b32 %wb_first, %wb_b, 0; @%wb_first atom.global.exch.b32 %wb_b, [%wb_index+{8 * WARP_SIZE}], 1;
            setp.eq.b32 %wb_first, %wb_b, 0; vote.sync.any.pred %wb_first, %wb_first, %wb_active;
            mad.wide.u32 %wb_index, %wb_lane, 8, %wb_index; or.b64 %wb_wide, {address}, {ACTIVE:#x};
            @%wb_first st.global.b64 [%wb_index], %wb_wide;""")
