"""What a profile keeps of a kernel's code: no array data and no absolute path."""

import ast
import functools
import linecache
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from pathlib import Path, PurePath

from msgspec.structs import replace

from workbench.model.profile import Code, Line, Listed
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
            name: _functions_at(path, {location.line for location in self.locations if location.file == path})
            for path, name in sorted(self.names.items())
            if path in self._own
        }
        return Code(tuple(self._listing()), sources)

    def _listing(self) -> Iterator[Listed]:
        for function in self.module.functions.values():
            for statement in function.body or ():
                if isinstance(statement, Instruction):
                    yield Listed(write_instruction(statement), self.line(statement.location))
                elif isinstance(statement, Label):
                    yield Listed(f"{statement.name}:")


def without_numbers(listing: Iterable[Listed]) -> tuple[Listed, ...]:
    """The compiler turns elements of a global array into operands, which nothing tells apart from other numbers."""
    return tuple(replace(item, text=_NUMBER.sub("#", item.text)) for item in listing)


def _short_names(paths: Set[str]) -> dict[str, str]:
    parts = {path: PurePath(path.lstrip("/")).parts for path in paths}
    names: dict[str, str] = {}
    for depth in range(1, 1 + max(map(len, parts.values()), default=0)):
        tails = Counter(steps[-depth:] for steps in parts.values())
        names = {path: "/".join(steps[-depth:]) for path, steps in parts.items() if tails[steps[-depth:]] == 1} | names
    return {path: names.get(path, PurePath(path).name) for path in paths}


def _functions_at(path: str, numbers: Set[int]) -> dict[int, str]:
    """The text of the innermost function round each of these lines. The rest of the file may hold secrets or data."""
    lines = linecache.getlines(path)
    if (spans := _function_spans(tuple(lines))) is None:
        return {}
    wanted = {min((span for span in spans if at in span), key=len, default=range(at, at + 1)) for at in numbers}
    return {at: lines[at - 1].rstrip("\n") for at in sorted(set().union(*wanted)) if at <= len(lines)}


@functools.lru_cache(16)  # one file may hold hundreds of kernels
def _function_spans(lines: tuple[str, ...]) -> list[range] | None:
    try:
        tree = ast.parse("".join(lines))
    except SyntaxError:  # not Python, or changed since it was compiled
        return None
    return [
        range(min([node.lineno, *(part.lineno for part in node.decorator_list)]), _end(node, lines) + 1)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    ]


def _end(function: ast.FunctionDef, lines: Sequence[str]) -> int:
    """Its last line, with the comments that follow at the depth of its body, since one may end a region."""
    end = function.end_lineno or function.lineno
    for number, line in enumerate(lines[end:], end + 1):
        if line.lstrip().startswith("#") and line.index("#") > function.col_offset:
            end = number
        elif line.strip():
            break
    return end
