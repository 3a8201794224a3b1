"""Puts back the conditions of loads that the compiler makes in any case.

nvcc turns `if (j < n) sum += s[j]` into a load, an add and a `selp`, if it knows that the address is inside `s`.
The source makes no such read, so it is no bug.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from workbench.ptx import effects
from workbench.ptx.passes.checking.idioms import has_strong_form
from workbench.ptx.syntax import TYPE_BYTES, Function, Instruction, Label, Register, Statement, Symbol, iter_leaves

_EXCHANGES = frozenset({"shfl", "vote", "match", "redux", "activemask", "elect", "mma", "movmatrix"})
_MOVABLE = effects.PURE - _EXCHANGES - set(effects.TAKES_CARRY)
_FURTHEST = 128  # statements from a load to the last use of its value


def guard_speculated_loads(function: Function) -> Function:
    """Move each load whose value a predicate may drop to where that is known, and make it only if it is wanted."""
    sinker = _LoadSinker(function)
    for position in reversed(range(len(sinker.body))):  # a move leaves the earlier statements where they are
        if isinstance(load := sinker.body[position], Instruction) and _is_load_at_fixed_address(load):
            sinker.sink_parts(load, position)
    return replace(function, body=tuple(sinker.list_statements()))


class _LoadSinker:
    """Reorders a kernel's `body`, and keeps the conditions of the loads that it has moved."""

    def __init__(self, function: Function) -> None:
        self.body = list(function.body or ())
        self._conditions: dict[Statement, list[Register]] = {}
        self._reads = Counter(name for item in function.instructions for name in effects.list_read(item))
        self._writes = Counter(name for item in function.instructions for name in effects.list_written(item))

    def list_statements(self) -> Iterator[Statement]:
        """Yield the body, with a branch round a load for each of its conditions."""
        for position, statement in enumerate(self.body):
            conditions, skip = self._conditions.get(statement, []), f"$wb_unwanted{position}"
            for condition in conditions:
                yield Instruction("bra", (), (Symbol(skip),), replace(condition, negated=not condition.negated))
            yield from (statement, Label(skip)) if conditions else (statement,)

    def sink_parts(self, load: Instruction, position: int) -> None:
        """Move each element of a load past all the choices that may drop it. If none has any, it is left whole."""
        parts = [part for part in _split_vector(load) if self._reads[effects.list_written(part)[0]]]
        self.body[position : position + 1] = parts
        for part in reversed(parts):
            while self._sink(part, self.body.index(part, position)):
                pass
        if not any(part in self._conditions for part in parts):
            self.body[position : position + len(parts)] = [load]

    def _list_read(self, instruction: Instruction) -> list[str]:
        return [*effects.list_read(instruction), *(each.name for each in self._conditions.get(instruction, ()))]

    def _sink(self, load: Instruction, position: int) -> bool:
        """Move a load, and what is computed from it, to the next choice that may drop it all, if there is one."""
        known = self._conditions.get(load, [])
        values = set(effects.list_written(load))  # and all that is computed from them
        unseen = sum(self._reads[name] for name in values)  # of their reads
        moved, passed, inputs = [load], list[Instruction](), set(self._list_read(load))
        condition: Register | None = None
        implying = set[Register]()  # the predicates that hold only if the condition does
        for item in self.body[position + 1 : position + _FURTHEST]:
            if not unseen:
                break
            if not isinstance(item, Instruction) or not (condition or _is_free_to_move(item)):
                return False
            results, uses = effects.list_written(item), sum(name in values for name in self._list_read(item))
            unseen -= uses
            if any(each.name in results for each in implying):
                return False
            wanted = _find_condition(item, values) if uses else None
            if wanted and wanted not in known and (not condition or wanted in implying):
                condition = condition or wanted
                implying.add(wanted)
                if item.opcode != "selp":
                    implying.add(Register(results[0], negated=item.opcode == "or"))
            elif uses:
                if item.opcode not in _MOVABLE or item.guard:
                    return False
                values.update(results)
                unseen += sum(self._reads[name] for name in results)
                if not condition:
                    moved.append(item)
                    inputs.update(effects.list_read(item))
            elif not condition:
                if not inputs.isdisjoint(results):
                    return False
                passed.append(item)
        if unseen or not condition or any(self._writes[name] > 1 for name in values):
            return False
        self.body[position : position + len(passed) + len(moved)] = *passed, *moved
        self._conditions[load] = [*known, condition]
        self._reads[condition.name] += 1
        return True


def _is_load_at_fixed_address(instruction: Instruction) -> bool:
    """Tell whether an instruction is a plain load of a variable's element that is known as the kernel is compiled."""
    if instruction.opcode != "ld" or instruction.guard or instruction.space not in ("shared", "global"):
        return False
    return _is_free_to_move(instruction) and isinstance(effects.address_of(instruction).base, Symbol)


def _is_free_to_move(instruction: Instruction) -> bool:
    """Tell whether an instruction only sets registers, and orders nothing."""
    is_special = has_strong_form(instruction) or "cc" in instruction.modifiers
    return (instruction.opcode in _MOVABLE or instruction.opcode == "ld") and not is_special


def _split_vector(load: Instruction) -> Iterator[Instruction]:
    """Yield a load for each register that a load sets."""
    modifiers = tuple(item for item in load.modifiers if item not in ("v2", "v4", "v8"))
    address, size = effects.address_of(load), TYPE_BYTES[load.types[-1]]
    for number, element in enumerate(iter_leaves(load.operands[0])):
        if isinstance(element, Register):
            operands = element, replace(address, offset=address.offset + number * size)
            yield replace(load, modifiers=modifiers, operands=operands)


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
