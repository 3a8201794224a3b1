"""Finds where the user wrote the C++ that CuPy compiled: in a Python string, or in a file that the program read.

A text counts only if all of it is in the source, apart from indentation and from the fields that were filled in.
"""

import ast
import contextlib
import functools
import linecache
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from workbench.capture.user_code import imported_files, is_user_file
from workbench.model.profile import CPP_SUFFIXES

LEAST_CODE = 30  # characters: a shorter text could be in the source by chance
LINE_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(line[ \t]+)?\d+\b.*", re.MULTILINE)  # the source has lost these

_HOLE = "\0"  # stands for a field of an f-string, or for an operand of + that is not a literal
_FIELD = re.compile(r"(?:\0|\$\{\w+\}|\$\w+|(?<!\{)\{\w*(?::[\w.]*)?\}|%(?:\(\w+\))?[\d.]*[sdifger])+")
_MAY_HAVE_KERNEL = re.compile(r"__global__|__device__|ElementwiseKernel|Raw(Kernel|Module)")
_ON_DEVICE = re.compile(r"__global__|__device__")


class Place(NamedTuple):
    """A line of one of the user's files."""

    file: str
    line: int


@dataclass(frozen=True)
class _Text:
    """C++ as the user wrote it."""

    file: str
    lines: tuple[tuple[int, str], ...]  # each that is not blank, stripped, after its number in the file
    required: str = ""  # a pattern that the source must have: the name of the ElementwiseKernel whose operation it is

    @functools.cached_property
    def fixed_length(self) -> int:
        """How many of its characters are outside fields."""
        return sum(len(_simplify(_FIELD.sub("", line))) for _, line in self.lines)


def find_places(source: str, callers: Sequence[str]) -> dict[int, Place]:
    """Return the place of each line of the source that the user wrote, by its number in the source.

    The longest text that fits a line wins, and then one in a file that led to the compilation. If two are
    still equal, neither does.
    """
    lines = _strip_lines(source)
    texts = (text for text in _list_texts(callers) if re.search(text.required, source))
    matches = [((text.fixed_length, text.file in callers), found) for text in texts if (found := _match(text, lines))]
    rivals = Counter((rank, min(found)) for rank, found in matches)
    places: dict[int, Place] = {}
    taken: set[int] = set()
    for rank, found in sorted(matches, key=lambda match: match[0], reverse=True):
        if taken.isdisjoint(found):
            taken.update(found)
            if rivals[rank, min(found)] == 1:
                places |= found
    return places


def _strip_lines(text: str) -> tuple[tuple[int, str], ...]:
    """Return each line that is not blank, stripped, after its number."""
    return tuple((number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _match(text: _Text, source_lines: Sequence[tuple[int, str]]) -> dict[int, Place]:
    """Return the place of each of the source's lines that comes from a text, or nothing unless all of it is there."""
    return next(filter(None, (_match_from(text, source_lines, start) for start in range(len(source_lines)))), {})


def _match_from(text: _Text, source_lines: Sequence[tuple[int, str]], at: int) -> dict[int, Place]:
    """Match lines one after another. A line that is only a field, and has no pattern, stands for any number of them."""
    found: dict[int, Place] = {}
    may_skip = False
    for number, line in text.lines:
        if LINE_DIRECTIVE.match(line):
            continue
        if not (pattern := _make_pattern(line)):
            may_skip = bool(found)
            continue
        end = len(source_lines) if may_skip else min(at + 1, len(source_lines))
        match = next((step for step in range(at, end) if pattern.fullmatch(source_lines[step][1])), None)
        if match is None:
            return {}
        found[source_lines[match][0]] = Place(text.file, number)
        at, may_skip = match + 1, False
    return found


@functools.lru_cache(4096)
def _make_pattern(line: str) -> re.Pattern[str] | None:
    """Make the pattern of what a line may have become. CuPy adds a semicolon to an operation."""
    pieces = [re.escape(piece) for piece in _FIELD.split(line)]
    if not "".join(pieces).strip(";"):
        return None
    *rest, last = (re.sub(r"(\\\{|\\\}|%)\1", r"\1\1?", piece) for piece in pieces)  # formatting halves these
    start = rest[0] + "".join(f"(?>.*?{piece})" for piece in rest[1:]) + ".*" if rest else ""
    return re.compile(f"{start}{last};?")


def _list_texts(callers: Sequence[str]) -> Iterator[_Text]:
    """Yield the C++ in the user's Python and notebook cells, and in the files that these may have read."""
    known = [*callers, *map(str, imported_files()), *linecache.cache.copy()]
    scripts = {Path(file).resolve(): file for file in known if not file.endswith(CPP_SUFFIXES) and is_user_file(file)}
    folders, names = {Path()}, set(sys.argv)
    for path, file in scripts.items():
        script = "".join(linecache.getlines(file))
        if _MAY_HAVE_KERNEL.search(script):
            folders.add(path.parent)
            names.update(re.findall(r"""["']([^"'\n]+\.\w+)["']""", script))
            yield from _read_literals(file, script)
    for path in _list_cuda_files(folders, {name for name in names if name.endswith(CPP_SUFFIXES)}):
        with contextlib.suppress(OSError):
            text = _Text(str(path), _strip_lines(path.read_text(encoding="utf-8", errors="replace")))
            if _is_device_code(text):
                yield text


def _list_cuda_files(folders: set[Path], names: set[str]) -> set[Path]:
    """List the named files and all .cu files, in these folders and in those directly under them."""
    found: set[Path] = set()
    for folder in folders:
        with contextlib.suppress(OSError):
            near = [*folder.glob("*.cu"), *folder.glob("*/*.cu"), *(folder / name for name in names)]
            found.update(path.resolve() for path in near if path.is_file())
    return found


def _is_device_code(text: _Text) -> bool:
    return text.fixed_length >= LEAST_CODE and any(_ON_DEVICE.search(line) for _, line in text.lines)


@functools.lru_cache(64)
def _read_literals(file: str, script: str) -> list[_Text]:
    """List a Python file's strings that have device functions, or are the operation of an ElementwiseKernel."""
    try:
        tree = ast.parse(script)
    except (SyntaxError, ValueError):
        return []
    script_lines, operations = script.split("\n"), _find_operations(tree)
    texts, pending = [], list[ast.AST]([tree])
    while pending:
        node = pending.pop()
        if isinstance(node, ast.expr) and (value := _join_literals(node)).strip(_HOLE):
            text = _Text(file, tuple(_number_lines(value, node, script_lines)), operations.get(node, ""))
            if text.required or _is_device_code(text):
                texts.append(text)
            if not isinstance(node, ast.BinOp):  # a sum's operands may fit where the whole does not
                continue
        pending += ast.iter_child_nodes(node)
    return list(dict.fromkeys(texts))


def _find_operations(tree: ast.AST) -> dict[ast.expr, str]:
    """Find the operation of each ElementwiseKernel, with a pattern for the kernel's declaration."""
    assigned = {
        target.id: node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    operations = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("ElementwiseKernel"):
            given = dict(zip(("in_params", "out_params", "operation", "name"), node.args, strict=False))
            given |= {keyword.arg or "": keyword.value for keyword in node.keywords}
            operation, name = given.get("operation"), _join_literals(given["name"]) if "name" in given else "kernel"
            if isinstance(operation, ast.Name):
                operation = assigned.get(operation.id)
            if operation and name != _HOLE:
                pattern = r"\w*".join(map(re.escape, name.split(_HOLE)))
                operations[operation] = rf"__global__ void {pattern}\("
    return operations


def _join_literals(node: ast.expr) -> str:
    """Return the value of a string, an f-string or a sum, with a hole for whatever is known only at run time."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_join_literals, node.values))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _join_literals(node.left) + _join_literals(node.right)
    return _HOLE


def _number_lines(value: str, node: ast.expr, script_lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield each line of a string with the number of the file's line on which it starts.

    Escapes and adjacent literals keep the two from advancing together, so each line is looked for after the last.
    """
    first, *others = script_lines[node.lineno - 1 : node.end_lineno]
    written = _simplify("\n".join([first.encode()[node.col_offset :].decode(errors="replace"), *others]))
    position = 0
    for line in filter(None, map(str.strip, value.split("\n"))):
        fixed = _simplify(next(filter(str.strip, line.split(_HOLE)), ""))
        starts = ((written.find(part, position), part) for part in (fixed, *fixed.split()[:1]))
        start, part = next((found for found in starts if found[0] >= 0), (position, ""))
        yield node.lineno + written.count("\n", 0, start), line
        position = start + len(part)
        for piece in _simplify(line).partition(part)[2].split(_HOLE) if part else ():  # pass the rest of the line
            rest_of_line = written[position:].partition("\n")[0]
            if piece in rest_of_line:
                position += rest_of_line.index(piece) + len(piece)


def _simplify(text: str) -> str:
    """Drop what sets a string's spelling apart from its value: backslashes, and the doubling of braces."""
    return text.replace("\\", "").replace("{{", "{").replace("}}", "}")
