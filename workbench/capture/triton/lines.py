"""Mends the line information in Triton's PTX."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path, PurePath

from workbench.ptx.parser import list_source_files
from workbench.ptx.writer import write_file_directive

_FILE = re.compile(r'^[ \t]*\.file\s+(\d+)\s+".*"', re.MULTILINE)
_KERNELS_FILE = re.compile(r"\.entry\s.*?\.loc\s+(\d+)", re.DOTALL)
# As in `.loc 2 170 27 // standard.py:170:27 @[ standard.py:191:40 @[ train.py:9:29 ] ]`
_LOC_WITH_CALLERS = re.compile(r"^[ \t]*\.loc\s+(\d+\s+\d+\s+\d+)[ \t]*//[^\n]*?( @\[ .*)", re.MULTILINE)
_CALLER = re.compile(r"@\[ (.+?):(\d+)(?::(\d+))?(?= @\[| \])")
_INLINED = "$wb_triton_inlined"


def find_kernels_file(ptx: str) -> str:
    """Return the path of the file that holds the kernel itself, or "" if the PTX has no lines."""
    number = _KERNELS_FILE.search(ptx)
    return _number_files(ptx).get(number[1], "") if number else ""


def add_callers(ptx: str) -> str:
    """Give each inlined line its `inlined_at`. Triton 3.6 names the callers only in a comment."""
    files = _number_files(ptx)
    names = Counter(PurePath(path).name for path in files.values())
    numbers = {PurePath(path).name: number for number, path in files.items() if names[PurePath(path).name] == 1}
    own_number = _KERNELS_FILE.search(ptx)

    def write_chain(match: re.Match[str]) -> str:
        if not (own_number and (callers := _CALLER.findall(match[2]))):
            return match[0]
        *between, outermost = callers
        # A comment has no folders. Of two files with one name, only the outermost caller's is still known.
        steps = [(numbers.get(PurePath(outermost[0]).name, own_number[1]), *outermost[1:])]
        steps += [(numbers[name], line, column) for name, line, column in reversed(between) if name in numbers]
        places = [*(f"{number} {line} {column or 0}" for number, line, column in steps), match[1]]
        inlined = [
            f"\t.loc {place}, function_name {_INLINED}, inlined_at {caller}"
            for caller, place in itertools.pairwise(places)
        ]
        return "\n".join([f"\t.loc {places[0]}", *inlined])

    mended = _LOC_WITH_CALLERS.sub(write_chain, ptx)
    return ptx if mended == ptx else f"{mended}\n.section .debug_str\n{{\n{_INLINED}:\n.b8 0\n}}\n"


def follow_moved_files(ptx: str, path_now: str) -> str:
    """Name the files that the program runs, given the path that the kernel's own has now.

    Triton's cache does not tell copies of a file apart, so the PTX names whichever was compiled first.
    """
    path_then = find_kernels_file(ptx)
    if not path_then or path_then == path_now:
        return ptx
    folder_then, folder_now = Path(path_then).parent, Path(path_now).parent
    beside = (path for path in list_source_files(ptx) if Path(path).is_relative_to(folder_then))
    moved = {path: folder_now / Path(path).relative_to(folder_then) for path in beside}
    return _rename_files(ptx, {old: str(new) for old, new in moved.items() if new.exists()} | {path_then: path_now})


def _rename_files(ptx: str, paths: Mapping[str, str]) -> str:
    """Give these source files new paths."""
    files = _number_files(ptx)

    def rename(match: re.Match[str]) -> str:
        path = paths.get(files.get(match[1], ""))
        return write_file_directive(int(match[1]), path) if path else match[0]

    return _FILE.sub(rename, ptx)


def _number_files(ptx: str) -> dict[str, str]:
    return {match[1]: path for match in _FILE.finditer(ptx) for path in list_source_files(match[0])}
