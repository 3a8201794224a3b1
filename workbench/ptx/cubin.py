"""Reads what a cubin says of itself. One that is cut short, or is no cubin, is read as if it were empty."""

import contextlib
import struct
from collections.abc import Iterator

from workbench.model.errors import Unsupported
from workbench.ptx.linking import link, list_ptx_entries
from workbench.ptx.ptxas_options import PtxasOptions, keep_code_options
from workbench.system.elf import ElfFile

_EM_CUDA, _STO_CUDA_ENTRY = 190, 0x10
_OBJECT_KINDS = 1, 13  # STT_OBJECT, and STT_CUDA_OBJECT
_VARIABLE_SECTIONS = ".nv.global", ".nv.global.init", ".nv.constant3"
_EMBEDDED_PTX = ".nv_debug_ptx_txt"  # a link adds a number to each module's
_NOTE = struct.Struct("<III")  # the sizes of its name and its description, and its type
_TOOL = struct.Struct("<8xI8xI")  # where the tool's name and its options are, among the strings that follow


def read_ptxas_options(cubin: bytes) -> list[str]:
    """List the options of ptxas that changed the code, for `with_options`. Before CUDA 13 only the GPU is known."""
    elf = ElfFile(cubin)
    commands = (options for tool, options in _list_tools(elf.read_section(".note.nv.tkinfo")) if tool == "ptxas")
    words = keep_code_options(next(commands, "").split())
    if elf.machine == _EM_CUDA and not PtxasOptions(tuple(words)).architecture:
        words.append(f"-arch=sm_{(elf.flags >> 8 if elf.abi_version >= 8 else elf.flags) & 0xFF}")
    return words


def read_register_cap(cubin: bytes) -> int | None:
    """Return the cap on registers that ptxas was given, if the cubin records one."""
    return PtxasOptions(tuple(read_ptxas_options(cubin))).max_registers


def _list_tools(notes: bytes) -> Iterator[tuple[str, str]]:
    """Yield the name and the options of each tool that made a cubin."""
    position = 0
    with contextlib.suppress(struct.error):
        while position < len(notes):
            name_bytes, description_bytes, _ = _NOTE.unpack_from(notes, position)
            start = position + _NOTE.size + (name_bytes + 3 & ~3)
            position = start + (description_bytes + 3 & ~3)
            strings = notes[start + _TOOL.size : position].decode("latin-1")
            tool, options = (strings[at:].partition("\0")[0] for at in _TOOL.unpack_from(notes, start))
            yield tool, options


def has_embedded_ptx(cubin: bytes, entry: str) -> bool:
    """Tell whether a cubin holds a kernel's PTX, as one that was built with line information does."""
    return any(entry in list_ptx_entries(text) for text in list_embedded_modules(cubin))


def list_embedded_modules(cubin: bytes) -> list[str]:
    """List the modules of PTX that a cubin holds. They have lost their `.loc` and `.file`."""
    elf = ElfFile(cubin)
    sections = (elf.read_section(name) for name in elf.sections if name.startswith(_EMBEDDED_PTX))
    texts = (data.replace(b"\0", b"\n").decode(errors="replace") for data in sections if b".version" in data)
    return [text.partition(".nv_intermediate_source_section")[0] for text in texts]  # which cuTile adds


def read_embedded_ptx(cubin: bytes) -> str | None:
    """Return the PTX that a cubin holds, as one module."""
    texts = list_embedded_modules(cubin)
    try:
        return link(texts) if texts else None
    except Unsupported:
        return None


def list_entries(cubin: bytes) -> set[str]:
    """List the names of a cubin's kernels."""
    symbols = ElfFile(cubin).list_symbols()
    return {item.name for item in symbols if item.other & _STO_CUDA_ENTRY and item.section.startswith(".text.")}


def read_code(cubin: bytes, entry: str) -> bytes:
    """Return a kernel's machine code, which is empty if the cubin has no such kernel."""
    return ElfFile(cubin).read_section(f".text.{entry}")


def list_variables(cubin: bytes) -> dict[str, int]:
    """List the global and constant variables that a cubin defines, with their sizes in bytes."""
    return {
        item.name: item.size_bytes
        for item in ElfFile(cubin).list_symbols()
        if item.kind in _OBJECT_KINDS and item.section in _VARIABLE_SECTIONS and item.size_bytes
    }
