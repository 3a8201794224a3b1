"""Reads the markers that a compiler may leave in PTX, to say what the PTX itself no longer shows.

    wb_element.name_HEX.padding_HEX[.fields_HEX][.as_given] out, in, axis, index, length, ...;
    wb_clear out, in;
    wb_return.LINE;

The first copies a pointer that was made by indexing an array. It gives the array's name in the source, a mask of the
bytes of an element that are padding, and each index with the length of its axis. A record may have its fields, as
JSON. A negative index has been wrapped round, unless the marker has `.as_given`. The second copies the pointer through
which the compiler clears a new local array, which the language does not promise. The third comes before a function's
end, which is on that line.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from workbench.ptx import effects
from workbench.ptx.syntax import Function, Immediate, Instruction, Operand, Register, Statement

ELEMENT, CLEAR, RETURN = "wb_element", "wb_clear", "wb_return"
_AS_GIVEN = "as_given"


class MarkedField(NamedTuple):
    """A field of an array's elements."""

    name: str
    offset_bytes: int
    size_bytes: int


class MarkedIndex(NamedTuple):
    """An index as it is used, and the length of its axis."""

    axis: int
    value: Operand
    length: Operand


@dataclass(frozen=True, eq=False)
class ElementMarker:
    """A place where the source indexes an array."""

    array: str
    padding: int  # a bit for each byte of the element
    indices: tuple[MarkedIndex, ...]
    pointer: Operand  # the same for two markers if the compiler found that they name the same element
    clears: bool = False  # stores through it leave the memory unwritten
    wraps: bool = True  # a negative index has had its axis's length added
    fields: tuple[MarkedField, ...] = ()


class MarkedPointer(NamedTuple):
    """A pointer that comes from a marker."""

    marker: ElementMarker
    offset: int | None  # from the start of the element; None if it is not a constant


def write_element_opcode(array: str, padding: int, wraps: bool = True, fields: Sequence[MarkedField] = ()) -> str:
    """Write the opcode and modifiers of an element's marker."""
    opcode = f"{ELEMENT}.name_{array.encode().hex()}.padding_{padding:x}"
    if fields:
        opcode += f".fields_{json.dumps(fields).encode().hex()}"
    return opcode if wraps else f"{opcode}.{_AS_GIVEN}"


def write_element_assembly(opcode: str, axes: Sequence[int]) -> tuple[str, str]:
    """Write an element's marker as LLVM's inline assembly and its constraints.

    Its arguments are the pointer, and then an index and a length for each of these axes.
    """
    operands = "".join(f", {axis}, ${2 * at + 2}, ${2 * at + 3}" for at, axis in enumerate(axes))
    return f"{opcode} $0, $1{operands};", "=l,l" + ",l,l" * len(axes)


def take_element_markers(function: Function) -> tuple[Function, dict[Instruction, ElementMarker]]:
    """Replace each element's marker with a `mov`, and return the function and what each such `mov` stands for."""
    body: list[Statement] = []
    markers = {}
    for statement in function.body or ():
        if isinstance(statement, Instruction) and statement.opcode in (ELEMENT, CLEAR):
            marker = _read_element(statement)
            statement = replace(statement, opcode="mov", modifiers=("b64",), operands=statement.operands[:2])
            markers[statement] = marker
        body.append(statement)
    return replace(function, body=tuple(body)), markers


def _read_element(instruction: Instruction) -> ElementMarker:
    """Read one marker's modifiers and operands."""
    if instruction.opcode == CLEAR:
        return ElementMarker("", 0, (), instruction.operands[1], clears=True)
    given = dict(modifier.split("_") for modifier in instruction.modifiers)
    name, padding = bytes.fromhex(given["name"]).decode(), int(given["padding"], 16)
    fields = tuple(MarkedField(*item) for item in json.loads(bytes.fromhex(given.get("fields", "")) or "[]"))
    _, pointer, *rest = instruction.operands
    indices = []
    for axis, index, length in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        assert isinstance(axis, Immediate)
        indices.append(MarkedIndex(int(axis.value), index, length))
    wraps = _AS_GIVEN not in instruction.modifiers
    return ElementMarker(name, padding, tuple(indices), pointer, wraps=wraps, fields=fields)


def follow_markers(function: Function, markers: dict[Instruction, ElementMarker]) -> dict[str, MarkedPointer]:
    """Find the registers that hold a pointer from a marker, or one that was computed from such a pointer."""
    readers, definitions = defaultdict(list), defaultdict[str, int](int)
    for instruction in function.instructions:
        for name in effects.list_written(instruction):
            definitions[name] += 1
        if instruction.opcode in ("mov", "cvta", "add", "selp") and instruction not in markers:
            for name in effects.list_read(instruction):
                readers[name].append(instruction)

    found: dict[str, MarkedPointer] = {}
    waiting = [(instruction, MarkedPointer(marker, 0)) for instruction, marker in markers.items()]
    while waiting:
        instruction, pointer = waiting.pop()
        result = instruction.operands[0]
        if not isinstance(result, Register) or result.name in found:
            continue
        if definitions[result.name] > 1:
            pointer = pointer._replace(offset=None)
        found[result.name] = pointer
        waiting += [(reader, _move_pointer(pointer, reader)) for reader in readers[result.name]]
    return found


def _move_pointer(pointer: MarkedPointer, instruction: Instruction) -> MarkedPointer:
    """Return what a pointer becomes as it passes through an instruction."""
    if instruction.opcode in ("mov", "cvta"):
        return pointer
    step = instruction.operands[-1]
    if instruction.opcode == "add" and isinstance(step, Immediate) and pointer.offset is not None:
        return pointer._replace(offset=pointer.offset + int(step.value))
    return pointer._replace(offset=None)
