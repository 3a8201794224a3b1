"""Puts back the conditions of loads that the compiler makes in any case.

nvcc turns `if (j < n) sum += s[j]` into a load, an add and a `selp`, if it knows that the address is inside `s`.
The source makes no such read, so it is no bug.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from workbench.ptx import effects
from workbench.ptx.syntax import Function, Instruction, Register, Statement, Symbol

_EXCHANGES = frozenset({"shfl", "vote", "match", "redux", "activemask", "elect", "mma", "movmatrix"})
_MOVABLE = effects.PURE - _EXCHANGES - set(effects.TAKES_CARRY)
_FURTHEST = 128  # statements from a load to the last use of its value


def guard_speculated_loads(function: Function) -> Function:
    """Move each load whose value one predicate may drop to where that is known, and make it only if it is wanted."""
    body = list(function.body or ())
    reads = Counter(name for item in function.instructions for name in effects.list_read(item))
    writes = Counter(name for item in function.instructions for name in effects.list_written(item))
    for position in reversed(range(len(body))):  # a move leaves the earlier statements where they are
        if _is_at_fixed_address(load := body[position]):
            assert isinstance(load, Instruction)
            if moved := _sink_load(load, body[position + 1 : position + _FURTHEST], reads, writes):
                body[position : position + len(moved)] = moved
    return replace(function, body=tuple(body))


def _is_at_fixed_address(statement: Statement) -> bool:
    """Tell whether a statement is a plain load of a variable's element that is known as the kernel is compiled."""
    if not isinstance(statement, Instruction) or statement.opcode != "ld" or statement.guard:
        return False
    is_plain = statement.space in ("shared", "global") and _is_free_to_move(statement)
    return is_plain and isinstance(effects.address_of(statement).base, Symbol)


def _is_free_to_move(instruction: Instruction) -> bool:
    """Tell whether an instruction only sets registers, and orders nothing."""
    is_special = not {"volatile", "relaxed", "acquire", "cc"}.isdisjoint(instruction.modifiers)
    return (instruction.opcode in _MOVABLE or instruction.opcode == "ld") and not is_special


def _sink_load(
    load: Instruction, following: Sequence[Statement], reads: Counter[str], writes: Counter[str]
) -> list[Instruction] | None:
    """Reorder a load and the statements up to its value's first choice, or return None if the value is always used."""
    values = set(effects.list_written(load))  # and all that is computed from them
    unseen = sum(reads[name] for name in values)  # of their reads
    moved, passed, inputs = [load], list[Instruction](), set[str]()
    condition: Register | None = None
    implying = set[Register]()  # the predicates that hold only if the condition does
    for item in following:
        if not unseen:
            break
        if not isinstance(item, Instruction) or not (condition or _is_free_to_move(item)):
            return None
        uses = sum(name in values for name in effects.list_read(item))
        unseen -= uses
        if any(each.name in effects.list_written(item) for each in implying):
            return None
        if uses and (wanted := _find_condition(item, values)) and (not condition or wanted in implying):
            condition = condition or wanted
            implying.add(wanted)
            if item.opcode != "selp":
                implying.add(Register(effects.list_written(item)[0], negated=item.opcode == "or"))
        elif uses:
            if item.opcode not in _MOVABLE or item.guard:
                return None
            values.update(results := effects.list_written(item))
            unseen += sum(reads[name] for name in results)
            if not condition:
                moved.append(item)
                inputs.update(effects.list_read(item))
        elif not condition:
            if not inputs.isdisjoint(effects.list_written(item)):
                return None
            passed.append(item)
    if unseen or not condition or any(writes[name] > 1 for name in values):
        return None
    return [*passed, replace(load, guard=condition), *moved[1:]]


def _find_condition(instruction: Instruction, values: set[str]) -> Register | None:
    """Find the predicate without which an instruction's result would not depend on these registers."""
    if instruction.guard:
        return None
    operands = instruction.operands[1:]
    is_used = [isinstance(item, Register) and item.name in values for item in operands]
    if instruction.opcode == "selp" and is_used in ([True, False, False], [False, True, False]):
        condition, is_wanted_if_false = operands[2], is_used[1]
    elif instruction.opcode in ("and", "or") and "pred" in instruction.modifiers and not all(is_used):
        condition, is_wanted_if_false = operands[is_used.index(False)], instruction.opcode == "or"
    else:
        return None
    if not isinstance(condition, Register):
        return None
    return replace(condition, negated=condition.negated != is_wanted_if_false)
