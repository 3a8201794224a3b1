"""The functions that the driver gives every kernel."""

import re
import sys
from collections.abc import Callable

import numpy as np

from workbench.devices.emulator.access import regions_for
from workbench.devices.emulator.state import Batch
from workbench.devices.emulator.values import Fault

_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d*)?)(hh|h|ll|l|z)?([diuoxXcpeEfFgGs%])")


def _bytes_from(batch: Batch, lane: int, address: int) -> memoryview:
    """Return what a lane sees from an address to the end of its region."""
    region = regions_for(batch, address).containing(address)
    if region is None:
        raise Fault(f"out-of-bounds read at {address:#x}, which is in no allocation", lane)
    row = {"local": lane, "shared": batch.layout["block"][lane]}.get(region.space, 0) * region.row_bytes
    return region.data[row + address - region.base : row + region.size].data


def _text(batch: Batch, lane: int, address: int) -> str:
    return re.split(b"\0", _bytes_from(batch, lane, address), maxsplit=1)[0].decode(errors="replace")


def _print(batch: Batch, lane: int, template: int, arguments: int) -> int:
    """Run `vprintf` for one lane, and return the number of arguments. Each is aligned to its own size."""
    offset = count = 0

    def convert(match: re.Match[str]) -> str:
        nonlocal offset, count
        options, length, letter = match.groups()
        if letter == "%":
            return "%"
        size = 8 if letter in "eEfFgGsp" or length in ("l", "ll", "z") else 4
        offset, count = -(-offset // size) * size + size, count + 1
        if letter in "eEfFgG":
            code = "f"
        elif letter in "di":
            code = "i"
        else:
            code = "u"
        value = np.frombuffer(_bytes_from(batch, lane, arguments + offset - size), f"{code}{size}", 1).item()
        if letter == "p":
            return hex(value)
        return str(f"%{options}{letter}" % (_text(batch, lane, value) if letter == "s" else value))

    sys.stdout.write(_CONVERSION.sub(convert, _text(batch, lane, template)))
    return count


def _assertion_failed(batch: Batch, lane: int, message: int, *_: int) -> int:
    raise Fault(f"the assertion `{_text(batch, lane, message)}` failed", lane)


def _allocate(batch: Batch, lane: int, size: int) -> int:
    return batch.launch.memory.allocate(size) if size <= batch.launch.memory.free_bytes else 0


def _free(batch: Batch, lane: int, address: int) -> int:
    if address:
        batch.launch.memory.free(address)
    return 0


# Each is called once for each lane, in order, with that lane's arguments.
FUNCTIONS: dict[str, Callable[..., int]] = {
    "vprintf": _print,
    "__assertfail": _assertion_failed,
    "malloc": _allocate,
    "free": _free,
}
