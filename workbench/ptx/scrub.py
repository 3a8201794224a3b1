"""What a profile keeps of a kernel's code: no array data, no absolute path and no string from a host line."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from pathlib import Path, PurePath

from msgspec.structs import replace

from workbench.model.profile import Code, Line, ListedInstruction
from workbench.ptx.cpp_source import find_written_file, is_system_header, is_users_cpp_file
from workbench.ptx.source_text import read_compiled_source
from workbench.ptx.syntax import Instruction, Label, Location, Module, is_users_file, with_callers
from workbench.ptx.writer import write_instruction

_NUMBER = re.compile(r"(?<=[ {(])-?\d[\w.]*(?:[+-]\d+)?")  # an operand, but not an offset within brackets


class Sources:
    """The files that were compiled into a module, each named by as few folders as tell it apart."""

    def __init__(self, module: Module) -> None:
        self.module = module
        instructions = (item for function in module.functions.values() for item in function.instructions)
        self.locations: set[Location] = set()
        for location in {item.location for item in instructions}:
            self.locations.update(with_callers(location))
        written = {location.file: find_written_file(location.file) for location in self.locations}
        short_names = shorten_paths(set(written.values()))
        self.names = {path: short_names[file] for path, file in written.items()}
        # C++ that is linked to a Python kernel is charged to the line that calls it.
        python_files = {path for path in self.names if is_users_file(path) and not is_system_header(path)}
        self._users_files = python_files or set(filter(is_users_cpp_file, self.names))
        self.is_cpp = bool(self._users_files and not python_files)

    def line(self, location: Location | None) -> Line | None:
        """Find the innermost line of a location that is the user's own."""
        return next(self.lines(location), None)

    def lines(self, location: Location | None) -> Iterator[Line]:
        """Yield the user's own lines of a location, from the innermost to that in the kernel itself."""
        return (
            Line(self.names[step.file], step.line) for step in with_callers(location) if step.file in self._users_files
        )

    def named(self, file: str) -> list[str]:
        """List the short names of the user's files that `file` resolves to, or else whose paths end as it does."""
        resolved = Path(file).resolve()
        written = {path: Path(find_written_file(path)) for path in sorted(self._users_files)}
        paths = [path for path in written if written[path].resolve() == resolved]
        if not paths:
            ending = PurePath(file).parts
            paths = [path for path in written if written[path].parts[-len(ending) :] == ending]
        return [self.names[path] for path in paths]

    def code(self) -> Code:
        """Gather the PTX listing and the source text that a profile keeps.

        Variables are left out: Numba compiles a global NumPy array into one, byte for byte.
        """
        sources = {}
        for path in sorted(self._users_files):
            numbers = {location.line for location in self.locations if location.file == path}
            sources[self.names[path]] = read_compiled_source(path, numbers)
        return Code(tuple(self._list_instructions()), sources)

    def read_around(self, lines: Set[Line]) -> dict[str, dict[int, str]]:
        """Return the text of the functions that hold those of these lines which were compiled into the module."""
        held = [place for place in self.locations if Line(self.names[place.file], place.line) in lines]
        return {
            self.names[path]: read_compiled_source(path, {place.line for place in held if place.file == path})
            for path in {place.file for place in held}
        }

    def _list_instructions(self) -> Iterator[ListedInstruction]:
        for function in self.module.functions.values():
            for statement in function.body or ():
                if isinstance(statement, Instruction):
                    yield ListedInstruction(write_instruction(statement), self.line(statement.location))
                elif isinstance(statement, Label):
                    yield ListedInstruction(f"{statement.name}:")


def hide_numbers(listing: Iterable[ListedInstruction]) -> tuple[ListedInstruction, ...]:
    """Replace each literal number in a PTX listing with "#".

    The compiler turns elements of a global array into operands, which nothing tells apart from other numbers.
    """
    return tuple(replace(item, text=_NUMBER.sub("#", item.text)) for item in listing)


def shorten_paths(paths: Set[str]) -> dict[str, str]:
    """Name each path by the shortest ending that no other path has."""
    parts = {path: PurePath(path.lstrip("/")).parts for path in paths}
    names: dict[str, str] = {}
    for depth in range(1, 1 + max(map(len, parts.values()), default=0)):
        tails = Counter(steps[-depth:] for steps in parts.values())
        for path, steps in parts.items():
            if path not in names and tails[steps[-depth:]] == 1:
                names[path] = "/".join(steps[-depth:])
    return {path: names.get(path, PurePath(path).name) for path in paths}
