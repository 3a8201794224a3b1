"""Basic blocks, post-dominators, control dependence and loops."""

import itertools
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from workbench.model.errors import Unsupported
from workbench.ptx import effects
from workbench.ptx.syntax import Function, Instruction, Label, Statement, Symbol


@dataclass(frozen=True)
class Block:
    """A basic block: statements that are entered only at the first, and left only at the last."""

    label: str
    statements: tuple[Statement, ...]  # without the label; only the last may jump

    @cached_property
    def instructions(self) -> list[Instruction]:
        """The block's instructions, without its directives."""
        return [statement for statement in self.statements if isinstance(statement, Instruction)]

    @property
    def jump(self) -> Instruction | None:
        """The `bra`, `ret`, `exit` or `trap` that ends the block, if there is one."""
        if self.instructions and self.instructions[-1].opcode in effects.JUMPS:
            return self.instructions[-1]
        return None

    @property
    def branch(self) -> Instruction | None:
        """The conditional jump that ends the block."""
        return self.jump if self.jump and self.jump.guard else None


class Flow:
    """A function's control-flow graph. Blocks are numbered in text order, and `end` stands for leaving."""

    def __init__(self, function: Function) -> None:
        self.blocks = _split_into_blocks(function.body or ())
        self.end = len(self.blocks)
        numbers = {block.label: number for number, block in enumerate(self.blocks)}
        self.successors: list[list[int]] = []  # the jump's target first
        self.predecessors: list[list[int]] = [[] for _ in range(self.end + 1)]
        for number, block in enumerate(self.blocks):
            following = []
            if block.jump:
                target = block.jump.operands[0] if block.jump.opcode == "bra" else None
                following.append(numbers[target.name] if isinstance(target, Symbol) else self.end)
            if not block.jump or block.branch:
                following.append(number + 1)
            self.successors.append(following)
            for successor in following:
                self.predecessors[successor].append(number)

    @cached_property
    def post_dominator(self) -> dict[int, int]:
        """The first block that every path from a block must reach. Blocks that never end have none."""
        return _find_dominators(self.end, self.predecessors, self.successors)

    @cached_property
    def controllers(self) -> list[list[int]]:
        """For each block, the blocks whose branch decides whether it runs."""
        if any(number not in self.post_dominator for number in range(self.end)):
            raise Unsupported("it has a loop with no way out")
        controllers: list[list[int]] = [[] for _ in self.blocks]
        for number, successors in enumerate(self.successors):
            for block in successors:
                while block != self.post_dominator[number]:
                    controllers[block].append(number)
                    block = self.post_dominator[block]
        return controllers

    @cached_property
    def loops(self) -> list[set[int]]:
        """The blocks of each loop, inner loops included."""
        successors = [*self.successors, []]
        rank = {number: position for position, number in enumerate(postorder(0, successors))}
        loops = []
        for head in rank:
            # An edge to a block that finishes later in a depth-first search closes a cycle.
            tails = [tail for tail in self.predecessors[head] if tail in rank and rank[tail] <= rank[head]]
            members = {head} if tails else set()
            while tails:
                block = tails.pop()
                if block not in members:
                    members.add(block)
                    tails += self.predecessors[block]
            if members:
                loops.append(members)
        return loops

    @property
    def loop_exits(self) -> set[int]:
        """The blocks that can leave a loop."""
        return {block for loop in self.loops for block in loop if not loop.issuperset(self.successors[block])}


def _split_into_blocks(body: Sequence[Statement]) -> list[Block]:
    """Split a body at its labels and after its jumps. A block that has no label is given one."""
    blocks: list[Block] = []
    label: str | None = None
    statements: list[Statement] = []
    taken = {statement.name for statement in body if isinstance(statement, Label)}
    candidates = (f"$wb_block{number}" for number in itertools.count())
    unused = (name for name in candidates if name not in taken)

    def end_block() -> None:
        nonlocal label
        if label or statements:
            blocks.append(Block(label or next(unused), tuple(statements)))
        label = None
        statements.clear()

    for statement in body:
        if isinstance(statement, Label):
            end_block()
            label = statement.name
        else:
            statements.append(statement)
            if isinstance(statement, Instruction) and statement.opcode in effects.JUMPS:
                end_block()
    end_block()
    return blocks


def postorder(root: int, edges: Sequence[Sequence[int]], within: Set[int] | None = None) -> list[int]:
    """List the nodes that `root` leads to, in the order in which a depth-first search finishes them."""
    order, stack = [], [(root, iter(edges[root]))]
    unseen = set(range(len(edges)) if within is None else within) - {root}
    while stack:
        node, remaining = stack[-1]
        following = next((other for other in remaining if other in unseen), None)
        if following is None:
            order.append(node)
            stack.pop()
        else:
            unseen.remove(following)
            stack.append((following, iter(edges[following])))
    return order


def _find_dominators(root: int, forward: Sequence[Sequence[int]], backward: Sequence[Sequence[int]]) -> dict[int, int]:
    """Find each node's immediate dominator, by intersecting the paths to the root until nothing changes."""
    order = postorder(root, forward)
    rank = {node: position for position, node in enumerate(order)}
    parent = {root: root}
    changed = True
    while changed:
        changed = False
        for node in reversed(order[:-1]):
            common, *others = (other for other in backward[node] if other in parent)
            for other in others:
                while common != other:
                    if rank[common] < rank[other]:
                        common = parent[common]
                    else:
                        other = parent[other]
            changed |= parent.get(node) != common
            parent[node] = common
    return parent
