"""A kernel made ready for the passes: flat, with its control flow and accesses worked out for one launch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.model.errors import Unsupported
from workbench.model.metrics import GLOBAL_LOADS, GLOBAL_STORES
from workbench.ptx import effects, tensor_cores
from workbench.ptx.accesses import LIBDEVICE_TABLE, Access, Pointers, find_pointers_in
from workbench.ptx.cfg import Flow
from workbench.ptx.inlining import inline_calls
from workbench.ptx.jump_tables import lower_jump_tables
from workbench.ptx.syntax import Address, Function, Instruction, Label, Module, Statement, Symbol, iter_leaves
from workbench.ptx.unmodelled import TEXTURES, UnmodelledFeature, find_unmodelled
from workbench.ptx.wmma import lower_wmma
from workbench.ptx.writer import write

_SKIP = "$wb_skip"  # starts the label after an access that was predicated
_CALLABLE = ("vprintf", "__assertfail")  # the driver's functions that touch none of the kernel's memory
_ACCESSES = effects.MEMORY | effects.MATRIX_ACCESSES


@dataclass(frozen=True)
class FlatKernel:
    """A kernel with its calls inlined, and the parameters and buffers of one launch."""

    module: Module
    function: Function
    params: Sequence[bytes]
    buffers: Sequence[range]  # of device addresses

    @classmethod
    def of(cls, module: Module, entry: str, params: Sequence[bytes], buffers: Sequence[range]) -> "FlatKernel":
        """Flatten a module's kernel. Raise `Unsupported` if it has an instruction or a call that is not known."""
        module = inline_calls(module, entry)
        function = lower_wmma(lower_jump_tables(module.functions[entry]), module.architecture)
        for instruction in function.instructions:
            find_unmodelled(instruction)
            if instruction.opcode == "call":
                callee = next(operand.name for operand in instruction.operands if isinstance(operand, Symbol))
                if callee not in _CALLABLE:
                    raise Unsupported(f"it calls {callee}, which has no PTX")
        return cls(module, branch_round_guarded_accesses(function), params, buffers)

    @cached_property
    def flow(self) -> Flow:
        """The control-flow graph."""
        return Flow(self.function)

    @cached_property
    def accesses(self) -> dict[Instruction, Access]:
        """What each load, store and atomic does."""
        return self._pointers.find_accesses()

    @cached_property
    def _pointers(self) -> Pointers:
        return Pointers(self.module, self.function, self.params, self.buffers)

    @cached_property
    def unmodelled(self) -> dict[Instruction, UnmodelledFeature]:
        """The instructions whose effects the passes do not know in full."""
        return {item: feature for item in self.function.instructions if (feature := find_unmodelled(item))}

    def require_modelled(self, instructions: Iterable[Instruction]) -> None:
        """Raise `Unsupported` if any of these instructions is not modelled, naming one that spoils most counts."""
        features = [self.unmodelled[item] for item in instructions if item in self.unmodelled]
        if features:
            moves_data = (feature for feature in features if {GLOBAL_LOADS, GLOBAL_STORES} & set(feature.spoils))
            raise Unsupported(next(moves_data, features[0]).reason)

    def require_fixed_registers(self) -> None:
        """Raise `Unsupported` if its warps hand registers to one another, which hangs a build that has fewer."""
        self.require_modelled(item for item in self.unmodelled if item.opcode == "setmaxnreg")

    @cached_property
    def collectives(self) -> list[Instruction]:
        """The instructions that may hang or fault if some thread has ended, or has gone another way."""
        return [item for item in self.function.instructions if _is_collective(item)]

    @property
    def has_wgmma(self) -> bool:
        """Whether it has asynchronous matrix products."""
        return any(item.opcode == "wgmma" for item in self.collectives)

    @cached_property
    def unfollowed(self) -> list[Instruction]:
        """The accesses that may reach global memory through a pointer that cannot be traced to an argument."""
        accesses = self.accesses.items()
        return [item for item, access in accesses if access.regions is None and access.space in ("global", None)]

    @cached_property
    def replay_obstacle(self) -> str | None:
        """Why the kernel may reach memory beyond the launch's buffers in a way that counting cannot check."""
        for item in self.unmodelled:
            if item.opcode in TEXTURES:
                return "it uses a texture or a surface, whose memory is not among its arguments"
            if item.opcode == "multimem":
                return "it uses multimem addresses, whose memory is on other GPUs"
            if not self._stays_in_buffers(item):
                return f"it uses {self.unmodelled[item].name} on memory that cannot be traced to its arguments"
        if self.unfollowed and self.collectives:
            return "it follows a stored pointer, which cannot be checked safely where warps work in step"
        return None

    def _stays_in_buffers(self, instruction: Instruction) -> bool:
        """Tell whether the global memory of an instruction that is not modelled is known to be the launch's own."""
        if {GLOBAL_LOADS, GLOBAL_STORES}.isdisjoint(self.unmodelled[instruction].spoils):
            return True
        addresses = [item for item in instruction.operands if isinstance(item, Address)]
        if instruction.opcode == "cp":
            addresses = [addresses[0 if instruction.space == "global" else 1]]
        return bool(addresses) and all(map(self._is_own_memory, addresses))

    def _is_own_memory(self, address: Address) -> bool:
        """Tell whether an address is in a buffer, or is that of a tensor map that describes one.

        A map that is not a parameter is taken to be one that the kernel builds, if it builds any.
        """
        regions = self._pointers.follow(address)
        if not address.coordinates:
            return bool(regions)
        if regions and all(region.space == "param" for region in regions):
            return all(find_pointers_in(self._pointers.params[str(name)], self.buffers) for _, name in regions)
        tensors = [item.operands[-1] for item in self.unmodelled if "global_address" in item.modifiers]
        return bool(tensors) and all(map(self._pointers.is_followed, tensors))

    @cached_property
    def block_of(self) -> dict[Instruction, int]:
        """The number of the basic block that holds each instruction."""
        return {item: number for number, block in enumerate(self.flow.blocks) for item in block.instructions}

    def list_instructions(self, blocks: Iterable[int]) -> list[Instruction]:
        """List the instructions of these basic blocks, in order."""
        return [item for number in sorted(blocks) for item in self.flow.blocks[number].instructions]

    def buffers_touched(self, *kinds: str) -> set[int]:
        """Find the buffers that accesses of these kinds may reach."""
        spoiled = {group for feature in self.unmodelled.values() for group in feature.spoils}
        if any((GLOBAL_LOADS if kind == "load" else GLOBAL_STORES) in spoiled for kind in kinds):
            return set(range(len(self.buffers)))
        if "load" in kinds and any("reduce" in item.modifiers for item in self.unmodelled):
            return set(range(len(self.buffers)))
        accesses = (access for access in self.accesses.values() if access.kind in kinds)
        return {buffer for access in accesses for buffer in access.buffers(len(self.buffers))}

    def variables_touched(self, *kinds: str) -> dict[str, int]:
        """Give the size of each global variable that accesses of these kinds may reach, except libdevice's tables."""
        operands = (leaf for item in self.function.instructions for part in item.operands for leaf in iter_leaves(part))
        names = {
            leaf.name for leaf in operands if isinstance(leaf, Symbol) and not leaf.name.startswith(LIBDEVICE_TABLE)
        }
        if not any(self.accesses[item].kind in kinds for item in self.unfollowed):
            accesses = (access for access in self.accesses.values() if access.kind in kinds)
            names &= {region.name for access in accesses for region in access.regions or ()}
        variables = self.module.variables
        return {item.name: item.size_bytes for item in variables if item.space == "global" and item.name in names}

    def changed(self, function: Function) -> "FlatKernel":
        """Return the same launch with a rewritten function."""
        return replace(self, function=function)

    def text(self) -> str:
        """Write the kernel as a PTX module."""
        return write(replace(self.module, functions=self.module.functions | {self.function.name: self.function}))


def _is_collective(instruction: Instruction) -> bool:
    if instruction.opcode in ("bar", "barrier"):  # one with a count waits even for threads that have ended
        return len(instruction.operands) == (4 if "red" in instruction.modifiers else 2)
    return instruction.opcode in ("mma", "wmma", "wgmma", "tcgen05", "mbarrier", "movmatrix", *effects.MATRIX_ACCESSES)


def _needs_own_block(instruction: Instruction) -> bool:
    return instruction.opcode in _ACCESSES or effects.is_async_copy(instruction) or tensor_cores.is_product(instruction)


def stands_for_guard(branch: Instruction) -> bool:
    """Tell whether a branch only takes the place of an access's predicate, and so is none of the kernel's own."""
    return any(isinstance(target, Symbol) and target.name.startswith(_SKIP) for target in branch.operands)


def branch_round_guarded_accesses(function: Function) -> Function:
    """Give each predicated access or matrix product a block of its own, so that the passes need not treat it apart."""
    body: list[Statement] = []
    for statement in function.body or ():
        if isinstance(statement, Instruction) and statement.guard and _needs_own_block(statement):
            label = f"{_SKIP}{len(body)}"
            unless = replace(statement.guard, negated=not statement.guard.negated)
            skip = Instruction("bra", (), (Symbol(label),), unless, statement.location)
            body += [skip, replace(statement, guard=None), Label(label)]
        else:
            body.append(statement)
    return replace(function, body=tuple(body))
