"""Reads a 64-bit ELF image, and makes a shared library whose symbols are given addresses."""

import contextlib
import ctypes
import itertools
import struct
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

ELF_MAGIC = b"\x7fELF"

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_TAG = struct.Struct("<QQ")
_ET_DYN, _PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK, _READ_WRITE = 3, 1, 2, 0x6474E551, 6
_DT_NULL, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_SONAME = 0, 4, 5, 6, 10, 11, 14
_GLOBAL_FUNCTION, _SHN_ABS, _PAGE_BYTES = 0x12, 0xFFF1, 2**16
_SHN_LORESERVE, _SHN_XINDEX = 0xFF00, 0xFFFF


class ElfSymbol(NamedTuple):
    """A symbol, and the name of the section that defines it, or ""."""

    name: str
    kind: int  # STT_*
    other: int
    section: str
    size_bytes: int


class ElfFile:
    """The sections and symbols of an image. One whose header cannot be read has none."""

    def __init__(self, image: bytes) -> None:
        self._image = image
        self.machine = self.flags = self.abi_version = 0
        self.sections: dict[str, slice] = {}  # where each is in the image
        self._section_names: list[str] = []
        if image.startswith(ELF_MAGIC + b"\2\1"):  # 64 bits, little-endian
            with contextlib.suppress(struct.error, IndexError, OverflowError):
                self._read_headers()

    def _read_headers(self) -> None:
        identity, _, machine, _, _, _, start, flags, *_, count, names_index = _HEADER.unpack_from(self._image)
        first = _SECTION.unpack_from(self._image, start)  # which holds the numbers that are too large for the header
        table = list(_SECTION.iter_unpack(self._image[start : start + (count or first[5]) * _SECTION.size]))
        places = [slice(fields[4], fields[4] + fields[5]) for fields in table]
        names = self._image[places[first[6] if names_index == _SHN_XINDEX else names_index]]
        self._section_names = [_read_name(names, fields[0]) for fields in table]
        self.sections = dict(zip(self._section_names, places, strict=True))
        self.machine, self.flags, self.abi_version = machine, flags, identity[8]

    def read_section(self, name: str) -> bytes:
        """Return a section's bytes, which are empty if there is no such section."""
        return self._image[self.sections.get(name, slice(0))]

    def list_symbols(self) -> Iterator[ElfSymbol]:
        """Yield the symbols, as far as they can be read."""
        names, large_indices = self.read_section(".strtab"), self.read_section(".symtab_shndx")
        with contextlib.suppress(struct.error, IndexError):
            for number, fields in enumerate(_SYMBOL.iter_unpack(self.read_section(".symtab"))):
                name_at, info, other, index, _, size_bytes = fields
                if index == _SHN_XINDEX:
                    [index] = struct.unpack_from("<I", large_indices, 4 * number)
                elif index >= _SHN_LORESERVE:
                    index = 0
                yield ElfSymbol(_read_name(names, name_at), info & 0xF, other, self._section_names[index], size_bytes)


def _read_name(strings: bytes, start: int) -> str:
    return strings[start : strings.find(b"\0", start)].decode(errors="replace")


def read_elf_image(address: int) -> bytes:
    """Copy the image at an address."""
    return ctypes.string_at(address, _find_end(ctypes.string_at(address, _HEADER.size)))


def trim_elf_image(image: bytes) -> bytes:
    """Cut off any padding, so that an image is as `read_elf_image` gives it."""
    return image[: _find_end(image)] if len(image) >= _HEADER.size else image


def _find_end(header: bytes) -> int:
    """An image ends with the later of its tables of segments and of sections."""
    fields = _HEADER.unpack_from(header)
    segments_at, sections_at = fields[5:7]
    segment_bytes, segments, section_bytes, sections = fields[9:13]
    return int(max(segments_at + segments * segment_bytes, sections_at + sections * section_bytes))


def load_symbols(soname: str, symbols: Mapping[str, int], mode: int = ctypes.DEFAULT_MODE) -> ctypes.CDLL:
    """Load a library that has no code, only these functions' addresses. `dlopen(soname)` then finds it."""
    with tempfile.NamedTemporaryFile(prefix="gpuwb-", suffix=f"-{soname}") as file:
        file.write(_write_library(soname, symbols))
        file.flush()
        return ctypes.CDLL(file.name, mode)


def _write_library(soname: str, symbols: Mapping[str, int]) -> bytes:
    """Lay out a shared library: its headers, then its dynamic section, symbols, hash table and names."""
    names = [b"", soname.encode(), *(name.encode() for name in symbols)]
    strings = b"\0".join(names) + b"\0"
    _, soname_at, *names_at = itertools.accumulate((len(name) + 1 for name in names[:-1]), initial=0)
    table = bytes(_SYMBOL.size) + b"".join(
        _SYMBOL.pack(at, _GLOBAL_FUNCTION, 0, _SHN_ABS, address, 0)
        for at, address in zip(names_at, symbols.values(), strict=True)
    )
    # One bucket, whose chain goes from the last symbol to the first.
    count = len(symbols) + 1
    hashes = struct.pack(f"<{count + 3}I", 1, count, count - 1, 0, *range(count - 1))

    dynamic_at, dynamic_bytes = _HEADER.size + 3 * _SEGMENT.size, 7 * _TAG.size
    table_at = dynamic_at + dynamic_bytes
    hashes_at = table_at + len(table)
    strings_at = hashes_at + len(hashes)
    size = strings_at + len(strings)
    tags = {_DT_HASH: hashes_at, _DT_STRTAB: strings_at, _DT_SYMTAB: table_at, _DT_STRSZ: len(strings)}
    tags |= {_DT_SYMENT: _SYMBOL.size, _DT_SONAME: soname_at, _DT_NULL: 0}

    with Path("/proc/self/exe").open("rb") as python:  # whose processor this process has
        identity, _, machine, version, _, _, _, flags, *_ = _HEADER.unpack(python.read(_HEADER.size))
    layout = _HEADER.size, _SEGMENT.size, 3, 0, 0, 0
    parts = [
        _HEADER.pack(identity, _ET_DYN, machine, version, 0, _HEADER.size, 0, flags, *layout),
        _SEGMENT.pack(_PT_LOAD, _READ_WRITE, 0, 0, 0, size, size, _PAGE_BYTES),
        _SEGMENT.pack(_PT_DYNAMIC, _READ_WRITE, dynamic_at, dynamic_at, dynamic_at, dynamic_bytes, dynamic_bytes, 8),
        _SEGMENT.pack(_PT_GNU_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),
        *itertools.starmap(_TAG.pack, tags.items()),
    ]
    return b"".join([*parts, table, hashes, strings])
