"""A kernel's `printf`. As with a GPU, the host's C library formats each conversion."""

import ctypes
import re
import sys
from collections.abc import Callable
from typing import Any

# It leaves out `%n`, which would make the C library write through a kernel's pointer.
_CONVERSION = re.compile(rb"(%[-+ #0]*(?:\*|\d*)(?:\.(?:\*|\d*))?)(hh|h|ll|[ljztL]|)([diuoxXcpaAeEfFgGs%])")
_LONG_LENGTHS = (b"l", b"ll", b"j", b"z", b"t", b"L")
_MAX_CONVERSION_BYTES = 2**20  # a width that is garbage must not fill the host's memory

_snprintf = ctypes.CDLL(None)["snprintf"]
_snprintf.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p]


class PrintArguments:
    """The arguments of one call, in a thread's memory. Each is aligned to its own size."""

    def __init__(self, address: int, read_bytes: Callable[[int, int], memoryview]) -> None:
        self._address, self._read_bytes = address, read_bytes
        self._offset = 0
        self.count = 0  # of those that have been taken

    def take(self, kind: type[Any]) -> Any:
        """Read the next argument, as a value of a ctypes type."""
        size = ctypes.sizeof(kind)
        start = self._offset + -self._offset % size
        self._offset = start + size
        self.count += 1
        return kind.from_buffer_copy(self._read_bytes(self._address + start, size))


def format_output(template: bytes, arguments: PrintArguments, read_string: Callable[[int], bytes]) -> bytes:
    """Return what `printf` writes. `read_string` copies the C string at a device address."""

    def convert(match: re.Match[bytes]) -> bytes:
        options, length, letter = match.groups()
        if letter == b"%":
            return b"%"
        stars = [arguments.take(ctypes.c_int) for _ in range(options.count(b"*"))]
        if letter == b"s":
            address = arguments.take(ctypes.c_uint64).value
            return _format(options + letter, *stars, read_string(address) if address else b"(null)")
        if letter == b"p":
            return _format(options + letter, *stars, arguments.take(ctypes.c_void_p))
        if letter == b"c":
            return _format(options + letter, *stars, arguments.take(ctypes.c_int))
        if letter in b"aAeEfFgG":
            return _format(options + letter, *stars, arguments.take(ctypes.c_double))
        if length in _LONG_LENGTHS:
            return _format(options + b"ll" + letter, *stars, arguments.take(ctypes.c_longlong))
        return _format(options + length + letter, *stars, arguments.take(ctypes.c_int))

    return _CONVERSION.sub(convert, template)


def _format(conversion: bytes, *values: object) -> bytes:
    """Format one conversion with the C library."""
    size = min(max(_snprintf(None, 0, conversion, *values), 0), _MAX_CONVERSION_BYTES)
    text = ctypes.create_string_buffer(size + 1)
    _snprintf(text, size + 1, conversion, *values)
    return text.raw[:size]


def write_output(output: bytes) -> None:
    """Write to standard output. Bytes that are not UTF-8, such as a part of a character, go as they are if they can."""
    try:
        sys.stdout.write(output.decode())
    except UnicodeError:
        if hasattr(sys.stdout, "buffer"):
            sys.stdout.flush()
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
        else:
            sys.stdout.write(output.decode(errors="replace"))
