"""A kernel that does some of its work twice, so that the added time shows what that work costs.

The copies change no value that the kernel uses. So this can measure work that cannot be removed, such as the
arithmetic that picks an index or the loads that decide a branch.

- A load or store is repeated on a shadow of its buffer, so that the copy misses the caches as the original did.
- An atomic is repeated at its own address with an operand that changes nothing, so that it meets the same contention.
- Arithmetic is repeated on inputs that ptxas cannot tell from other values, and its results are kept alive.
- A matrix product is repeated with zeros for its first factor, into the same sums, so that it needs no more registers.

Hiding inputs and keeping results alive takes instructions too. `placebo` builds a kernel with only those.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace

from workbench.ptx import effects, tensor_cores
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.rewrite import Rewrite
from workbench.ptx.syntax import (
    TYPE_BYTES,
    Address,
    Group,
    Immediate,
    Instruction,
    Label,
    Operand,
    Register,
    rename_in_statement,
)
from workbench.ptx.writer import write_operand

LONGEST_GROUP = 48  # instructions that are copied together: more would hold too many registers
_NOT_COPIED = frozenset({*effects.TAKES_CARRY, "cvta", "isspacep", "activemask", "elect", "createpolicy", "mapa"})
_COPIED = effects.PURE - _NOT_COPIED
_IDEMPOTENT_ATOMICS = frozenset({"min", "max", "and", "or"})
_ALIGNMENT_BITS = 4  # of an address, which ptxas must still know in order to merge neighbouring accesses


def find_arithmetic(kernel: FlatKernel) -> set[Instruction]:
    """The arithmetic that can be doubled. Loop counters are left out, since ptxas unrolls most of their work away."""
    definitions = _find_definitions(kernel)
    return {
        instruction
        for instruction in kernel.function.instructions
        if (instruction.opcode in _COPIED or tensor_cores.is_product(instruction))
        and instruction.guard is None
        and "cc" not in instruction.modifiers
        and not {"xor", "popc"} <= set(instruction.modifiers)  # a product of bits, to which even zeros add
        and not _is_counter_step(instruction, definitions)
        and all(
            _is_plain(kernel, name) for name in (*effects.list_read(instruction), *effects.list_written(instruction))
        )
    }


def shadowed_buffer(kernel: FlatKernel, instruction: Instruction) -> int | None:
    """The buffer whose shadow an access is repeated on, if it is a load or store of one known buffer."""
    access = kernel.accesses[instruction]
    buffers = access.buffers(len(kernel.buffers))
    is_known = access.regions is not None and len(access.regions) == len(buffers) == 1
    if access.store and is_known and buffers[0] in kernel.buffers_touched("store", "atomic"):
        return None  # the repeated copy lands on the first, so it must bring the same bytes
    return buffers[0] if is_known and access.kind != "atomic" else None


def double(
    kernel: FlatKernel, chosen: Set[Instruction], serial: bool, placebo: bool = False, interleaved: bool = False
) -> FlatKernel:
    """Repeat the chosen accesses and arithmetic.

    The kernel takes more parameters: zero, and then each buffer's distance to its shadow. With `serial`, the kernel
    waits for each copy as it does for the original, which matters where few warps hide one another's latency.

    A group of arithmetic is copied after its last instruction, so its inputs stay in registers until then. With
    `interleaved`, each copy follows its own original, which needs fewer registers.
    """
    kernel.require_fixed_registers()
    out = _Doubling(kernel, serial, placebo)
    chasing = _find_pointer_chasing(kernel, chosen)
    products = set() if placebo else set(filter(tensor_cores.is_product, chosen))
    arithmetic = {item for item in chosen if item not in kernel.accesses and not tensor_cores.is_product(item)}
    for block in kernel.flow.blocks:
        out.keep([Label(block.label)])
        groups = _group_arithmetic(block.instructions, arithmetic)
        copies = {item: found for found in map(_Copies, map(out.drop_unused, groups)) for item in found.group}
        for statement in block.statements:
            if isinstance(statement, Instruction) and statement.opcode in ("ret", "exit"):
                out.use_results(statement)
            if isinstance(statement, Instruction) and statement in chosen and statement in kernel.accesses:
                out.double_access(statement, serial or statement in chasing)
            else:
                out.keep([statement])
            if isinstance(statement, Instruction) and statement in products:
                out.double_product(statement)
            if isinstance(statement, Instruction) and statement in copies:
                out.double_arithmetic(copies[statement], statement, interleaved)
    return kernel.changed(out.finish())


def _group_arithmetic(instructions: Sequence[Instruction], chosen: Set[Instruction]) -> Iterator[list[Instruction]]:
    """Group a block's chosen arithmetic. No group spans a `wgmma`, whose registers must not be read while it runs."""
    group: list[Instruction] = []
    for instruction in instructions:
        if instruction.opcode == "wgmma" or len(group) == LONGEST_GROUP:
            yield group
            group = []
        if instruction in chosen:
            group.append(instruction)
    yield group


@dataclass
class _Copies:
    """A group of arithmetic, and the registers of its copies so far."""

    group: Sequence[Instruction]
    renamed: dict[str, str] = field(default_factory=dict)  # by original register: a copy's result, or a hidden input
    hidden: list[str] = field(default_factory=list)
    unused: dict[str, None] = field(default_factory=dict)  # the results that no later copy reads, in order


class _Doubling(Rewrite):
    def __init__(self, kernel: FlatKernel, serial: bool, placebo: bool) -> None:
        super().__init__(kernel.function)
        self.kernel, self.serial, self.placebo = kernel, serial, placebo
        self.wide_zero = self.parameter("zero")
        self.distances = [self.parameter(f"shadow{number}") for number in range(len(kernel.buffers))]
        self.zero, self.results = self.register("b32", "zero32"), self.register("b32", "results")
        self.emit(f"cvt.u32.u64 {self.zero}, {self.wide_zero}; mov.b32 {self.results}, {self.zero};")
        self.zero_factor = Group("{", (Register(self.zero),) * 4)
        if kernel.has_wgmma:  # which needs four in a row
            self.zero_factor = Group("{", tuple(Register(self.register("b32")) for _ in range(4)))
            for step, item in enumerate(self.zero_factor.items, 1):
                self.emit(f"mul.lo.u32 {write_operand(item)}, {self.zero}, {step};")

    def use_results(self, leaving: Instruction) -> None:
        """Before a thread ends, store the copies' results under a test that is never true."""
        masked, never = self.register("b32"), self.register("pred")
        self.emit(f"and.b32 {masked}, {self.results}, {self.zero}; setp.ne.b32 {never}, {masked}, 0;")
        if guard := leaving.guard:
            self.emit(f"and.pred {never}, {never}, {'!' if guard.negated else ''}{guard.name};")
        self.emit(f"@{never} st.global.b32 [{self.wide_zero}], {self.results};")

    def drop_unused(self, group: Sequence[Instruction]) -> list[Instruction]:
        """Leave out the moves and comparisons whose results no other copy would use."""
        kept: list[Instruction] = []
        needed: set[str] = set()
        for instruction in reversed(group):
            results = effects.list_written(instruction)
            is_plumbing = instruction.opcode == "mov" or any(self.registers[name] == "pred" for name in results)
            if results and (not is_plumbing or needed.intersection(results)):
                kept.append(instruction)
                needed.update(effects.list_read(instruction))
        return kept[::-1]

    def double_arithmetic(self, copies: _Copies, latest: Instruction, interleaved: bool) -> None:
        """Emit the copies that are due once `latest`, an instruction of their group, has run."""
        is_last = latest is copies.group[-1]
        if not (interleaved or is_last):
            return
        result = effects.list_written(latest)[0]
        salt = self._zero_after(result) if self.serial and self.registers[result] != "pred" else self.zero
        for instruction in [latest] if interleaved else copies.group:
            self._copy_arithmetic(instruction, copies, salt)
        if is_last:
            self._keep_alive(copies.hidden if self.placebo else copies.unused, result if self.serial else None)

    def _copy_arithmetic(self, instruction: Instruction, copies: _Copies, salt: str) -> None:
        read, written = effects.list_read(instruction), effects.list_written(instruction)
        inputs = [name for name in read if self.registers.get(name, "pred") != "pred"]
        if inputs and copies.renamed.keys().isdisjoint(read):
            copies.renamed[inputs[0]] = self._mix(inputs[0], salt)
            copies.hidden.append(copies.renamed[inputs[0]])
        if self.placebo:
            copies.renamed |= {name: name for name in written}
            return
        for name in read:
            copies.unused.pop(copies.renamed.get(name, name), None)
        results = {name: self.register(self.registers[name]) for name in written}
        reading, writing = rename_in_statement(instruction, copies.renamed), rename_in_statement(instruction, results)
        assert isinstance(reading, Instruction) and isinstance(writing, Instruction)
        self.keep([replace(reading, operands=(writing.operands[0], *reading.operands[1:]))])
        copies.renamed |= results
        copies.unused |= dict.fromkeys(name for name in results.values() if self.registers[name] != "pred")

    def double_product(self, product: Instruction) -> None:
        """Emit a matrix product that adds nothing to the sums of one that has just been issued."""
        sums, left, right, *rest = product.operands
        if product.opcode == "wgmma":
            if not isinstance(left, Group) and tensor_cores.list_element_types(product.modifiers)[1] in ("f16", "bf16"):
                del rest[-2]  # a factor in registers cannot be transposed
            keeps_sums = 2 if tensor_cores.is_sparse(product) else 0  # the position of that flag
            rest[keeps_sums] = Immediate("1")
            zeros = self.zero_factor
        else:
            assert isinstance(left, Group)
            rest[0] = sums
            zero = self.wide_zero if "f64" in product.modifiers else self.zero
            zeros = Group("{", (Register(zero),) * len(left.items))
        self.keep([replace(product, operands=(sums, zeros, right, *rest))])

    def double_access(self, instruction: Instruction, serial: bool) -> None:
        """Emit an access, and then its copy."""
        if self.placebo or instruction.guard or instruction.types[-1:] == ["b128"]:
            self.keep([instruction])
            return
        access, address = self.kernel.accesses[instruction], effects.address_of(instruction)
        self.location = instruction.location
        moved = self._move_base(instruction, address)  # first, since a load may overwrite its own address
        self.keep([instruction])
        results = [name for name in effects.list_written(instruction) if _is_plain(self.kernel, name)]
        waits = serial and bool(results) and (access.kind == "load" or self._is_used(results[0]))
        if waits:
            moved = self._mix(moved, self._zero_after(results[0]))
        operands = tuple(
            Address(Register(moved), item.offset) if item is address else item for item in instruction.operands
        )
        copy = replace(instruction, operands=operands)
        if access.kind == "atomic":
            copy = self._make_harmless(copy)
        if not effects.list_written(copy):
            self.keep([copy])
            return
        new = {name: self.register(self.registers[name]) for name in effects.list_written(copy)}
        writing = rename_in_statement(copy, new)
        assert isinstance(writing, Instruction)
        self.keep([replace(copy, operands=(writing.operands[0], *copy.operands[1:]))])
        # Waiting for an atomic's unused result would turn a reduction into a round trip.
        used = [new[name] for name in results if access.kind == "load" or self._is_used(name)]
        self._keep_alive(used, results[0] if waits else None)

    def _is_used(self, name: str) -> bool:
        return any(name in effects.list_read(instruction) for instruction in self.function.instructions)

    def _move_base(self, instruction: Instruction, address: Address) -> str:
        """A register with the access's base address in the shadow, or else with the same address, hidden."""
        buffer, base = shadowed_buffer(self.kernel, instruction), address.base
        is_narrow = isinstance(base, Register) and self.bits(base.name) == 32
        bits, zero = (32, self.zero) if is_narrow else (64, self.wide_zero)
        start = base.name if isinstance(base, Register) else self.widened(base)
        distance, moved = self.register(f"b{bits}"), self.register(f"b{bits}")
        self.emit(f"""
            and.b{bits} {distance}, {zero if buffer is None else self.distances[buffer]}, {-(1 << _ALIGNMENT_BITS)};
            add.u{bits} {moved}, {start}, {distance};""")
        return moved

    def _make_harmless(self, atomic: Instruction) -> Instruction:
        """The same atomic if repeating it changes nothing, and otherwise one that adds zero."""
        if _IDEMPOTENT_ATOMICS.intersection(atomic.modifiers):
            return atomic
        atomic = effects.drop_cache_hint(atomic)
        kind, value = atomic.types[-1], effects.list_stored(atomic)[-1]
        bits = 8 * TYPE_BYTES[kind]
        if "add" not in atomic.modifiers:
            kind = f"u{max(bits, 32)}"
            spaces = (atomic.space,) if atomic.space else ()
            atomic = replace(atomic, modifiers=(*spaces, "add", kind))
        return effects.replace_stored(atomic, (self._zero_like(value, bits),))

    def _zero_like(self, value: Operand, bits: int) -> Operand:
        """A zero that depends on a value. One that differs between lanes stops ptxas from combining their atomics."""
        if isinstance(value, Group):
            return replace(value, items=tuple(self._zero_like(item, bits) for item in value.items))
        zero = self.register(f"b{bits}")
        if isinstance(value, Immediate):
            self.assign(zero, self.wide_zero)
        else:
            masked = self.register("b64")
            self.emit(f"and.b64 {masked}, {self.widened(value)}, {self.wide_zero};")
            self.assign(zero, masked)
        return Register(zero)

    def _words(self, name: str) -> list[str]:
        """32-bit registers that hold a register's bits."""
        words = [self.register("b32") for _ in range(2 if self.bits(name) == 64 else 1)]
        if len(words) == 2:
            self.emit(f"mov.b64 {{{words[0]}, {words[1]}}}, {name};")
        else:
            self.emit(f"cvt.u32.u64 {words[0]}, {self.widened(Register(name))};")
        return words

    def _zero_after(self, name: str) -> str:
        """A zero that is ready only when this register is."""
        zero = self.register("b32")
        self.emit(f"and.b32 {zero}, {self._words(name)[0]}, {self.zero};")
        return zero

    def _mix(self, name: str, zero: str) -> str:
        """A new register with the same value, which for all that ptxas knows depends on `zero`."""
        words, mixed, wide = self._words(name), self.register(self.registers[name]), self.register("b64")
        self.emit(f"xor.b32 {words[0]}, {words[0]}, {zero}; mov.b64 {wide}, {{{words[0]}, {words[-1]}}};")
        self.assign(mixed, wide)
        return mixed

    def _keep_alive(self, names: Iterable[str], waiting: str | None) -> None:
        """Keep ptxas from deleting what computed these registers. The `waiting` register then waits for them."""
        total = self.results
        if waiting:
            total = self.register("b32")
            self.emit(f"mov.b32 {total}, 0;")
        for word in (word for name in names for word in self._words(name)):
            self.emit(f"add.u32 {total}, {total}, {word};")
        if waiting:
            self.emit(f"and.b32 {total}, {total}, {self.zero};")
            self.emit(f"mov.b{self.bits(waiting)} {waiting}, {self._mix(waiting, total)};")


def _is_plain(kernel: FlatKernel, name: str) -> bool:
    """Whether a register is a predicate, or a number that the copies can handle, and not a clock."""
    if name not in kernel.function.registers:
        return not name.startswith(effects.CLOCKS)
    kind = kernel.function.registers[name]
    return kind == "pred" or TYPE_BYTES[kind] in (2, 4, 8)


def _find_definitions(kernel: FlatKernel) -> dict[str, list[Instruction]]:
    definitions = defaultdict(list)
    for instruction in kernel.function.instructions:
        for name in effects.list_written(instruction):
            definitions[name].append(instruction)
    return definitions


def _is_counter_step(instruction: Instruction, definitions: dict[str, list[Instruction]]) -> bool:
    """Whether it adds a constant to a register that a loop carries."""
    if instruction.opcode not in ("add", "sub") or instruction.types[-1].startswith(("f", "bf")):
        return False
    _, counter, step = instruction.operands
    return isinstance(step, Immediate) and isinstance(counter, Register) and len(definitions[counter.name]) > 1


def _find_pointer_chasing(kernel: FlatKernel, chosen: Set[Instruction]) -> set[Instruction]:
    """The chosen accesses in a loop whose address depends on their own last result, so that latency is their cost."""
    definitions, in_loops = _find_definitions(kernel), set().union(*kernel.flow.loops)

    def feeds_own_address(access: Instruction) -> bool:
        base = effects.address_of(access).base
        pending, seen = [base.name] if isinstance(base, Register) else [], set()
        while pending:
            for instruction in definitions[pending.pop()]:
                if instruction is access:
                    return True
                if instruction not in seen and kernel.block_of[instruction] in in_loops:
                    seen.add(instruction)
                    pending += effects.list_read(instruction)
        return False

    looped = (item for item in chosen if item in kernel.accesses and kernel.block_of[item] in in_loops)
    return {item for item in looped if effects.list_written(item) and feeds_own_address(item)}
