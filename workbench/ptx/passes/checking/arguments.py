"""Tells apart the arguments that point into one buffer, such as two columns of a table or two parts of a pool."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.ptx import effects
from workbench.ptx.accesses import POINTER_BYTES, find_pointers_in
from workbench.ptx.syntax import TYPE_BYTES, Function, Instruction, Symbol


class ArgumentPointer(NamedTuple):
    """A word of a kernel's parameters that points into a buffer."""

    param: int  # its position
    offset: int  # in the parameter
    buffer: int

    def read(self, params: Sequence[bytes]) -> int:
        """Return the address that it has in a launch."""
        return int.from_bytes(params[self.param][self.offset : self.offset + POINTER_BYTES], "little")


def list_pointers_into(buffer: int, params: Sequence[bytes], buffers: Sequence[range]) -> list[ArgumentPointer]:
    """List the pointers into one of the buffers, in the order of the parameters."""
    return [
        ArgumentPointer(position, offset, buffer)
        for position, param in enumerate(params)
        for offset in find_pointers_in(param, [buffers[buffer]])
    ]


def find_argument_loads(
    function: Function, params: Sequence[bytes], buffers: Sequence[range]
) -> dict[Instruction, ArgumentPointer]:
    """Find the instructions that read a pointer from the parameters, if another points into the same buffer."""
    groups = (list_pointers_into(buffer, params, buffers) for buffer in range(len(buffers)))
    sharing = {
        (Symbol(function.params[pointer.param].name), pointer.offset): pointer
        for group in groups
        for pointer in group
        if len(group) > 1
    }
    found = {}
    for load in (item for item in function.instructions if item.opcode == "ld" and item.space == "param"):
        address = effects.address_of(load)
        is_one_word = len(effects.list_written(load)) == 1 and TYPE_BYTES[load.types[-1]] == POINTER_BYTES
        if (
            is_one_word
            and isinstance(address.base, Symbol)
            and (pointer := sharing.get((address.base, address.offset)))
        ):
            found[load] = pointer
    return found
