"""Which instructions each ablated variant of a kernel keeps.

The skeleton is whatever decides an address or a barrier. It keeps its real values in every variant.
"""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from workbench.model.errors import Unsupported
from workbench.ptx import effects
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.slicing import Slicer
from workbench.ptx.syntax import Instruction


@dataclass(frozen=True)
class AblationPlan:
    """What the memory-only and math-only variants of one launch must keep."""

    program: FlatKernel
    executed: Set[int]  # the blocks that the launch reaches
    accesses: Set[Instruction]  # those in executed blocks
    skeleton: Set[Instruction]
    real_in_math: Set[Instruction]  # the skeleton, and what decides loop exits and the branches asked for


def plan_ablation(program: FlatKernel, executed: Set[int], branches: Iterable[Instruction] = ()) -> AblationPlan:
    """Work out what each variant keeps, given the blocks that ran. Math only also keeps `branches` real."""
    for instruction in _list_executed_instructions(program, executed):
        if instruction.opcode == "call":
            raise Unsupported("it prints, which takes longer than its memory or its math")
        if any(name.startswith(effects.CLOCKS) for name in effects.list_read(instruction)):
            raise Unsupported("it reads the clock, so its work depends on its speed")
    skeleton, accesses = find_skeleton(program, executed)
    exits = (program.flow.blocks[number].branch for number in program.flow.loop_exits & executed)
    deciding = Slicer(program).slice([*filter(None, exits), *branches])
    return AblationPlan(program, executed, accesses, skeleton, skeleton | deciding)


def find_skeleton(program: FlatKernel, executed: Set[int]) -> tuple[set[Instruction], set[Instruction]]:
    """Find the skeleton, and the accesses that it serves."""
    live = _list_executed_instructions(program, executed)
    accesses = {item for item in live if item in program.accesses and not program.accesses[item].is_constant_table}
    barriers = [item for item in live if item.opcode in effects.ORDERING]
    return Slicer(program).slice(barriers, accesses), accesses


def _list_executed_instructions(program: FlatKernel, executed: Set[int]) -> list[Instruction]:
    """List the instructions of the blocks that ran.

    Blocks that never ran are left out, or libdevice's slow paths would put most arithmetic in the skeleton.
    """
    return [instruction for number in sorted(executed) for instruction in program.flow.blocks[number].instructions]
