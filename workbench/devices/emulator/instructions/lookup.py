"""Finds an instruction's meaning in the tables."""

import functools

from workbench.devices.emulator.instructions import (
    accesses,
    collectives,
    control,
    floats,
    integers,
    moves,
    packed_integers,
    tensor_cores,
)
from workbench.devices.emulator.instructions.table import KINDS, Mnemonic, Operation

_ANY_TYPE = moves.OPCODES | accesses.OPCODES | collectives.OPCODES | control.OPCODES | tensor_cores.OPCODES
_FLOAT_OPCODES, _INTEGER_OPCODES = floats.OPCODES | _ANY_TYPE, integers.OPCODES | packed_integers.OPCODES | _ANY_TYPE


@functools.cache
def find_operation(mnemonic: Mnemonic) -> Operation:
    """Return what an instruction does. Raise `KeyError` for an opcode or a modifier that the tables lack."""
    table = _INTEGER_OPCODES if floats.TYPES.isdisjoint(mnemonic.modifiers) else _FLOAT_OPCODES
    if not packed_integers.PAIRS.isdisjoint(mnemonic.modifiers):
        table = packed_integers.PAIR_OPCODES
    build, understood = table[mnemonic.opcode]
    if unknown := set(mnemonic.modifiers).difference(understood.split(), KINDS):
        raise KeyError(unknown)
    return build(mnemonic)
