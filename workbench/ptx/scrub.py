"""What a profile keeps of a kernel's code: no array data, no absolute path and no string from a host line."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from pathlib import Path, PurePath

from msgspec.structs import replace

from workbench.model.profile import Code, Line, ListedInstruction
from workbench.ptx.source_text import compiled_source
from workbench.ptx.syntax import Instruction, Label, Location, Module, is_users_file, with_callers
from workbench.ptx.writer import write_instruction

_NUMBER = re.compile(r"(?<=[ {(])-?\d[\w.]*(?:[+-]\d+)?")  # an operand, but not an offset within brackets


class Sources:
    """The files that were compiled into a module, each named by as few folders as tell it apart."""

    def __init__(self, module: Module) -> None:
        self.module = module
        instructions = (item for function in module.functions.values() for item in function.instructions)
        self.locations = {
            step for location in {item.location for item in instructions} for step in with_callers(location)
        }
        self.names = _short_names({location.file for location in self.locations})
        self._own = set(filter(is_users_file, self.names))

    def line(self, location: Location | None) -> Line | None:
        """The innermost line that is the user's own."""
        return next(self.lines(location), None)

    def lines(self, location: Location | None) -> Iterator[Line]:
        """The user's own lines, from the innermost to that in the kernel itself."""
        return (Line(self.names[step.file], step.line) for step in with_callers(location) if step.file in self._own)

    def named(self, file: str) -> list[str]:
        """The user's files whose paths end as `file` does, or that it resolves to."""
        typed, whole = PurePath(file).parts, Path(file).resolve()
        paths = [path for path in sorted(self._own) if Path(path).resolve() == whole]
        return [
            self.names[path] for path in paths or self._own if paths or PurePath(path).parts[-len(typed) :] == typed
        ]

    def code(self) -> Code:
        """Variables are left out: Numba compiles a global NumPy array into one, byte for byte."""
        sources = {
            name: compiled_source(path, {location.line for location in self.locations if location.file == path})
            for path, name in sorted(self.names.items())
            if path in self._own
        }
        return Code(tuple(self._listing()), sources)

    def _listing(self) -> Iterator[ListedInstruction]:
        for function in self.module.functions.values():
            for statement in function.body or ():
                if isinstance(statement, Instruction):
                    yield ListedInstruction(write_instruction(statement), self.line(statement.location))
                elif isinstance(statement, Label):
                    yield ListedInstruction(f"{statement.name}:")


def without_numbers(listing: Iterable[ListedInstruction]) -> tuple[ListedInstruction, ...]:
    """The compiler turns elements of a global array into operands, which nothing tells apart from other numbers."""
    return tuple(replace(item, text=_NUMBER.sub("#", item.text)) for item in listing)


def _short_names(paths: Set[str]) -> dict[str, str]:
    parts = {path: PurePath(path.lstrip("/")).parts for path in paths}
    names: dict[str, str] = {}
    for depth in range(1, 1 + max(map(len, parts.values()), default=0)):
        tails = Counter(steps[-depth:] for steps in parts.values())
        names = {path: "/".join(steps[-depth:]) for path, steps in parts.items() if tails[steps[-depth:]] == 1} | names
    return {path: names.get(path, PurePath(path).name) for path in paths}
