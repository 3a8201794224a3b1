"""Works out what has to be checked in a kernel: its regions of memory, its accesses and its ways of synchronising."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from workbench.model.errors import Unsupported
from workbench.model.profile import AccessKind, Line, is_editable
from workbench.ptx import effects
from workbench.ptx.accesses import Access, AddressRange, find_accesses
from workbench.ptx.async_copies import lower_async_copies
from workbench.ptx.flat_kernel import branch_round_guarded_accesses
from workbench.ptx.inlining import inline_calls
from workbench.ptx.jump_tables import lower_jump_tables
from workbench.ptx.matrix_moves import lower_matrix_moves
from workbench.ptx.passes.checking import markers
from workbench.ptx.passes.checking.arguments import ArgumentPointer, find_argument_loads
from workbench.ptx.passes.checking.idioms import Idioms, has_strong_form, is_fence
from workbench.ptx.passes.checking.layout import MOST_INDICES, RECORD_BYTES, RECORDS_KEPT, RecordLayout
from workbench.ptx.passes.checking.markers import ElementMarker, MarkedPointer
from workbench.ptx.passes.checking.phases import find_phases
from workbench.ptx.passes.checking.speculated_loads import guard_speculated_loads
from workbench.ptx.scrub import Sources
from workbench.ptx.syntax import Address, Immediate, Instruction, Module, Register, Symbol, Variable, iter_leaves
from workbench.ptx.unmodelled import find_unmodelled
from workbench.ptx.wmma import lower_wmma

GRID_SYNC = "cudaCGSynchronize"
WARP_EXCHANGES = ("shfl", "vote", "match", "redux")
_BETWEEN_HALVES = (effects.PURE - set(WARP_EXCHANGES)) | {
    "ld",
    "st",
}  # what may come between an update's load and store


@dataclass(eq=False)
class CheckedRegion:
    """A buffer or a variable that the kernel may access."""

    number: int
    space: str
    buffer: int | None = None  # its position in the launch
    variable: Variable | None = None
    may_race: bool = False  # it is a buffer, or a `__device__` variable. Numba's variables are the compiler's own
    kinds: set[AccessKind] = field(default_factory=set)  # of the accesses that could race
    is_read: bool = False
    is_written: bool = False
    granule_bytes: int = 8  # each granule has its own records: no access is narrower

    @property
    def is_dynamic(self) -> bool:
        """Whether it is the dynamic shared memory."""
        return self.variable is not None and self.variable.count == 0

    @property
    def kept_kinds(self) -> tuple[AccessKind, ...]:
        """The kinds of access whose records are kept. In shared memory they also say what has been written."""
        if self.space == "shared":
            return tuple(kind for kind in RECORDS_KEPT if kind in self.kinds or kind == "store")
        if self.may_race and ("store" in self.kinds or len(self.kinds) > 1):
            return tuple(kind for kind in RECORDS_KEPT if kind in self.kinds)
        return ()

    @property
    def planes(self) -> int:
        """The number of records that each granule has."""
        return sum(RECORDS_KEPT[kind] for kind in self.kept_kinds)

    def count_plane_bytes(self, size: int) -> int:
        """Return the size of one plane of records, for so many bytes of the region."""
        return -(-size // self.granule_bytes) * RECORD_BYTES


class AccessSource(NamedTuple):
    """What a record says about the code that made an access."""

    line: Line | None
    is_update: bool  # it is one half of a load and a store of the same element, as in `a[i] += 1`
    is_locked: bool  # its thread may hold a lock
    arguments: frozenset[ArgumentPointer]  # those that its address comes from, in a buffer that several point into
    dynamic_name: str  # the source's name for the dynamic shared memory, if it reaches that


@dataclass(frozen=True)
class CheckedAccess:
    """A load, store or atomic, and what is checked of it."""

    kind: AccessKind | None  # which it counts as in a race; None if it needs no record
    width_bytes: int
    regions: tuple[CheckedRegion, ...]  # that it may reach
    may_leave_regions: bool  # its pointer could not be followed, so it may rightly reach other memory
    needs_written: bool
    idle_bytes: frozenset[int]  # which need not have been written even so
    dropped_bytes: frozenset[int]  # which nothing uses, so that they cannot race
    may_steer: bool  # what it reads may decide a branch or an address
    writes: bool
    is_update: bool  # a store whose record also stands for the load before it
    is_relaxation: bool  # a store that needs no record when it leaves the value as it is
    is_separated: bool  # a barrier comes between it and any access of another kind
    acquires: bool  # the thread acts on what another thread's atomic has left
    marker: ElementMarker | None
    has_indices: bool  # the marker names the array, and its indices are those of this access
    field: str  # the name of the record's field that it reaches, if that is known
    source: int  # a position in `CheckPlan.sources`


class CheckPlan:
    """A kernel with its calls inlined, and all that is known of it before it is instrumented."""

    def __init__(
        self, module: Module, entry: str, params: Sequence[bytes], buffers: Sequence[range], block_bits: int
    ) -> None:
        self.module = inline_calls(module, entry)
        self.lines = Sources(self.module)
        function, self.markers = markers.take_element_markers(self.module.functions[entry])
        function = lower_matrix_moves(lower_wmma(lower_jump_tables(function), module.architecture))
        if not self.markers:  # which would be trusted to say where the padding is, and a copy has none
            function = guard_speculated_loads(lower_async_copies(function))  # markers also keep a load in its place
        body = (
            effects.drop_cache_hint(item) if isinstance(item, Instruction) else item for item in function.body or ()
        )
        self.function = branch_round_guarded_accesses(replace(function, body=tuple(body)))
        instructions = self.function.instructions
        _refuse_unknown(self.module, instructions)

        self.regions: list[CheckedRegion] = []
        self._regions_by_name = dict(self._list_regions(len(buffers)))
        self.sources: list[AccessSource] = []
        accesses = find_accesses(self.module, self.function, params, buffers)
        marked = markers.follow_markers(self.function, self.markers)
        self._pointers = {item: _find_marked_pointer(item, marked) for item in accesses}
        self._places = {item: _name_place(item, self._pointers[item]) for item in accesses}
        self._idioms = Idioms(self.function, accesses, self._places)
        self.accesses = self._plan_accesses(accesses, find_argument_loads(self.function, params, buffers))
        self.layout = RecordLayout(max(len(self.sources) - 1, 0).bit_length(), block_bits)

        recorded = [region for region in self.regions if (region.kinds or region.is_read) and region.kept_kinds]
        self.shared_regions = [region for region in recorded if region.space == "shared"]
        self.has_grid_sync = any(map(is_grid_sync, instructions))
        self.has_barriers = self.has_grid_sync or any(map(is_barrier, instructions))
        self.follows_fences = bool(recorded) and any(map(is_fence, instructions))
        self.follows_syncwarp = bool(recorded) and any(map(is_syncwarp, instructions))
        has_exchanges = any(item.opcode in WARP_EXCHANGES for item in instructions)
        self.follows_exchanges = has_exchanges and any("load" in region.kinds for region in recorded)

    @property
    def has_own_clocks(self) -> bool:
        """Whether anything but the block's barriers orders accesses, so that threads' clocks can differ."""
        return self.has_grid_sync or self.follows_fences or self.follows_syncwarp or self.follows_exchanges

    @property
    def has_block_state(self) -> bool:
        """Whether the checks need shared memory."""
        return self.has_barriers or self.follows_fences or bool(self.shared_regions)

    @property
    def writes_elsewhere(self) -> bool:
        """Whether it may write global memory that is in none of the launch's buffers."""
        return any(access.writes and access.may_leave_regions for access in self.accesses.values())

    def find_line(self, instruction: Instruction) -> Line | None:
        """Find the user's line for an instruction. Generated code, such as a ufunc's wrapper, has none."""
        return next(filter(is_editable, self.lines.lines(instruction.location)), None)

    def name_barrier(self, instruction: Instruction) -> tuple[Line, ...]:
        """Return a barrier's line and its callers', which tell it from others though the compiler may copy it."""
        return tuple(self.lines.lines(instruction.location))

    def list_deciding_loads(self, barrier: Instruction) -> list[CheckedAccess]:
        """List the loads that alone decide who reaches a barrier. All threads agree, unless one of these races."""
        return [self.accesses[item] for item in self._idioms.flow.list_deciding_loads(barrier) if item in self.accesses]

    def _list_regions(self, buffer_count: int) -> Iterator[tuple[AddressRange, CheckedRegion]]:
        """Add a region for each buffer and each variable in use, and yield it with its name in `find_accesses`."""
        for buffer in range(buffer_count):
            self.regions.append(CheckedRegion(len(self.regions), "global", buffer=buffer, may_race=True))
            yield AddressRange("global", buffer), self.regions[-1]
        operands = (operand for instruction in self.function.instructions for operand in instruction.operands)
        used = {leaf.name for operand in operands for leaf in iter_leaves(operand) if isinstance(leaf, Symbol)}
        variables = {
            AddressRange(item.space, "dynamic" if item.count == 0 else item.name): item
            for item in self.module.variables + self.function.variables
            if item.name in used and item.space != "param"
        }
        for name, variable in variables.items():
            may_race = variable.space == "global" and self.lines.is_cpp
            self.regions.append(CheckedRegion(len(self.regions), variable.space, variable=variable, may_race=may_race))
            yield name, self.regions[-1]

    def _plan_accesses(
        self, accesses: dict[Instruction, Access], argument_loads: dict[Instruction, ArgumentPointer]
    ) -> dict[Instruction, CheckedAccess]:
        """Decide how each access is checked, and note it in the regions that it may reach."""
        idioms, flow = self._idioms, self._idioms.flow
        atomics = set(filter(idioms.is_strong, accesses)) | idioms.find_signalling_stores()
        relaxations, locked = idioms.find_relaxations(), idioms.find_locked()
        read_and_written = idioms.find_halves_of_updates()

        updates = self._find_updates(accesses, atomics | relaxations)
        separated = self._find_separated(accesses, atomics)
        unrecorded = (
            idioms.find_loads_of_marks() | set(updates.values()) | {item for item in separated if item.opcode != "st"}
        )
        unrecorded |= idioms.find_tests_before_atomics() | idioms.find_tests_before_swap_loops()
        unrecorded |= idioms.find_first_guesses() | idioms.find_tests_before_claims()
        unrecorded |= idioms.find_tests_of_levels() | idioms.find_tests_before_stores()
        copies = set() if self.markers else idioms.find_struct_copies()  # markers say where the padding is

        planned = {}
        for instruction, access in accesses.items():
            pointer = self._pointers[instruction]
            # Such a load may be of the compiler's own stack. In C++ it may be of the user's array, and so has bounds.
            is_unmarked_local_load = not pointer and access.space == "local" and access.kind == "load"
            if access.is_constant_table or (is_unmarked_local_load and (self.markers or not self.lines.is_cpp)):
                continue
            kind: AccessKind | None = access.kind
            if instruction in atomics:
                kind = "atomic"
            elif instruction in unrecorded:
                kind = None
            only_writes = "exch" in instruction.modifiers and not flow.is_result_used(instruction)
            reads = access.kind != "store" and not (only_writes or is_unmarked_local_load or instruction in copies)
            origins = flow.trace(effects.address_of(instruction).base) if argument_loads else ()
            arguments = frozenset(argument_loads[item] for item in origins if item in argument_loads)
            line = self.find_line(instruction)
            regions = self._find_regions(access)
            dynamic_name = pointer.marker.array if pointer and [item.is_dynamic for item in regions] == [True] else ""
            source = AccessSource(line, instruction in read_and_written, instruction in locked, arguments, dynamic_name)
            if source not in self.sources:
                self.sources.append(source)
            idle_bytes = dropped_bytes = frozenset[int]()
            if not self.markers:
                dropped_bytes = flow.find_dropped_bytes(instruction, access.width_bytes)
                idle_bytes = dropped_bytes | idioms.find_idle_bytes(instruction, access.width_bytes)
            planned[instruction] = CheckedAccess(
                kind=kind,
                width_bytes=access.width_bytes,
                regions=regions,
                may_leave_regions=access.regions is None and access.space in ("global", None),
                needs_written=reads and not _may_be_padding(pointer, access.width_bytes),
                idle_bytes=idle_bytes,
                dropped_bytes=dropped_bytes,
                may_steer=flow.may_steer(instruction),
                writes=access.kind != "load",
                is_update=instruction in updates,
                is_relaxation=instruction in relaxations,
                is_separated=instruction in separated,
                acquires=kind == "atomic" and flow.is_result_used(instruction),
                marker=pointer.marker if pointer else None,
                has_indices=_has_indices(pointer),
                field=_name_field(pointer, access.width_bytes),
                source=self.sources.index(source),
            )
            _note_in_regions(planned[instruction], follows_locals=bool(self.markers) or not self.lines.is_cpp)
        return planned

    def _find_updates(
        self, accesses: dict[Instruction, Access], left_out: set[Instruction]
    ) -> dict[Instruction, Instruction]:
        """Find each store that is sure to follow a load of its element on the same line, and give that load."""
        updates = {}
        loads: dict[tuple[Address, Line | None, int], Instruction] = {}
        for statement in self.function.body or ():
            if (
                not isinstance(statement, Instruction)
                or statement.opcode not in _BETWEEN_HALVES
                or has_strong_form(statement)
            ):
                loads.clear()
            elif statement in accesses and statement not in left_out:
                key = self._places[statement], self.find_line(statement), accesses[statement].width_bytes
                if statement.opcode != "st":
                    loads[key] = statement
                elif key in loads:
                    updates[statement] = loads.pop(key)
            if isinstance(statement, Instruction):
                changed = set(map(Register, effects.list_written(statement)))
                loads = {key: load for key, load in loads.items() if key[0].base not in changed}
        return updates

    def _find_separated(self, accesses: dict[Instruction, Access], atomics: set[Instruction]) -> set[Instruction]:
        """Find the plain accesses to shared memory that a barrier separates from every access of another kind."""
        kinds = {item: "atomic" if item in atomics else accesses[item].kind for item in accesses}
        plain = [item for item, access in accesses.items() if access.space == "shared" and kinds[item] != "atomic"]
        if not plain:
            return set()
        phases = find_phases(self.function, lambda item: self.name_barrier(item) if is_barrier(item) else None)

        def may_race(first: Instruction, second: Instruction) -> bool:
            is_concurrent = not phases[first].isdisjoint(phases[second])
            return is_concurrent and kinds[first] != kinds[second] and accesses[first].may_alias(accesses[second])

        return {item for item in plain if not any(may_race(item, other) for other in accesses)}

    def _find_regions(self, access: Access) -> tuple[CheckedRegion, ...]:
        """Find the regions that an access may reach."""
        named = self._regions_by_name.items()
        regions = (region for name, region in named if access.regions is None or name in access.regions)
        return tuple(region for region in regions if access.space in (region.space, None))


def is_barrier(instruction: Instruction) -> bool:
    """Tell whether an instruction is a barrier of the block."""
    return instruction.opcode in ("bar", "barrier") and "warp" not in instruction.modifiers


def is_syncwarp(instruction: Instruction) -> bool:
    """Tell whether an instruction is a barrier of some lanes of a warp."""
    return instruction.opcode == "bar" and "warp" in instruction.modifiers


def is_grid_sync(instruction: Instruction) -> bool:
    """Tell whether an instruction is a barrier of the whole grid."""
    return instruction.opcode == "call" and Symbol(GRID_SYNC) in instruction.operands


def _refuse_unknown(module: Module, instructions: Sequence[Instruction]) -> None:
    """Raise `Unsupported` if the kernel accesses memory or synchronises in a way that the checks do not follow."""
    if module.architecture < 70:
        raise Unsupported("checking needs compute capability 7.0")
    for instruction in instructions:
        has_address = any(isinstance(operand, Address) for operand in instruction.operands)
        if instruction.opcode in effects.MEMORY:
            is_unknown = find_unmodelled(instruction) is not None
        elif instruction.opcode in ("wgmma", "tcgen05", "mapa", "setmaxnreg"):
            is_unknown = True
        else:
            is_unknown = has_address and instruction.opcode not in effects.PURE | effects.PREFETCHES
        if is_unknown or (is_barrier(instruction) and not _is_plain(instruction)):
            name = ".".join((instruction.opcode, *instruction.modifiers[:2]))
            raise Unsupported(f"it uses the PTX instruction {name} in a way that the checks do not model")


def _is_plain(barrier: Instruction) -> bool:
    """Tell whether a barrier is the first one, and waits for all of the block."""
    if "red" in barrier.modifiers:
        return barrier.operands[1:-1] == (Immediate("0"),)
    return "sync" in barrier.modifiers and barrier.operands == (Immediate("0"),)


def _find_marked_pointer(instruction: Instruction, marked: dict[str, MarkedPointer]) -> MarkedPointer | None:
    """Find the marker from which an access's address comes."""
    address = effects.address_of(instruction)
    pointer = marked.get(address.base.name) if isinstance(address.base, Register) else None
    if pointer and pointer.offset is not None:
        return pointer._replace(offset=pointer.offset + address.offset)
    return pointer


def _name_place(instruction: Instruction, pointer: MarkedPointer | None) -> Address:
    """Return something that two accesses have in common if they are sure to have the same address."""
    address = effects.address_of(instruction)
    if pointer and pointer.offset is not None and isinstance(pointer.marker.pointer, Register):
        return replace(address, base=pointer.marker.pointer, offset=pointer.offset)
    return address


def _has_indices(pointer: MarkedPointer | None) -> bool:
    """Tell whether a report can name the element that a pointer is to, as the source does."""
    if not pointer or pointer.offset is None:
        return False
    return bool(pointer.marker.array) and 0 < len(pointer.marker.indices) <= MOST_INDICES


def _name_field(pointer: MarkedPointer | None, width_bytes: int) -> str:
    """Name the field of a record that holds all of an access, or return ""."""
    if not pointer or (start := pointer.offset) is None:
        return ""
    fields = pointer.marker.fields
    return next((name for name, offset, size in fields if offset <= start <= offset + size - width_bytes), "")


def _may_be_padding(pointer: MarkedPointer | None, width_bytes: int) -> bool:
    """Tell whether a load may read a record's padding, as copying the whole record does."""
    if not pointer or not pointer.marker.padding:
        return False
    if pointer.offset is None or pointer.offset < 0:
        return True
    return bool(pointer.marker.padding >> pointer.offset & (1 << width_bytes) - 1)


def _note_in_regions(access: CheckedAccess, follows_locals: bool) -> None:
    """Tell the regions that an access may reach about it. C++ copies unwritten locals, such as empty structs."""
    for region in access.regions:
        if access.kind:
            region.kinds.add(access.kind)
        region.is_read |= access.needs_written and (follows_locals or region.space != "local")
        region.is_written |= access.writes
        region.granule_bytes = min(region.granule_bytes, access.width_bytes)
