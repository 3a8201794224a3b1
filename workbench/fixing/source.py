"""A Python file as text and as a syntax tree, with the position of each node in the text."""

import ast
import functools
import io
import itertools
import math
import re
import tokenize
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from pathlib import PurePath
from typing import Any, TypeVar, cast

Node = TypeVar("Node", bound=ast.AST)
Scope = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef | ast.Module

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_MLIR_PREFIX = re.compile(r"^numba_cuda_mlir(\.cuda|\.numba_cuda)?\b")
# Other spellings of the same things.
_SAME = {"numba.cuda.types.": "numba.", "numba.types.": "numba.", "numba.core.types.": "numba."}


class SourceFile:
    """One version of a file. Edits are made on its text, so all that they do not touch stays as the user wrote it."""

    def __init__(self, path: str, text: str, encoding: str = "utf-8") -> None:
        self.path, self.text, self.encoding = path, text, encoding

    @classmethod
    def decode(cls, path: str, data: bytes) -> "SourceFile":
        """Read a file's bytes as Python does, but keep its line endings."""
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return cls(path, data.decode(encoding), encoding)

    def encode(self) -> bytes:
        """Return its bytes, in the encoding that it had."""
        return self.text.encode(self.encoding)

    @property
    def module(self) -> str:
        """The last part of the name by which it is imported."""
        return PurePath(self.path.removesuffix("/__init__.py")).stem

    @cached_property
    def tree(self) -> ast.Module:
        """Its syntax tree."""
        return ast.parse(self.text)

    @cached_property
    def lines(self) -> list[str]:
        """Its lines, with their endings."""
        return _LINE.findall(self.text)

    @cached_property
    def line_starts(self) -> list[int]:
        """The position in `text` of each line, and then of the end."""
        return list(itertools.accumulate(map(len, self.lines), initial=0))

    @cached_property
    def newline(self) -> str:
        """The line ending that it uses."""
        return "\r\n" if self.lines and self.lines[0].endswith("\r\n") else "\n"

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """Each node's parent."""
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def names(self) -> dict[str, list[ast.Name]]:
        """Every use and assignment of each name."""
        found = defaultdict(list)
        for node in find_all(self.tree, ast.Name):
            found[node.id].append(node)
        return dict(found)

    @cached_property
    def imports(self) -> dict[str, str]:
        """The full name of each thing that it imports, by the name that it has here."""
        found = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    first = alias.name.partition(".")[0]
                    found[alias.asname or first] = alias.name if alias.asname else first
            elif isinstance(node, ast.ImportFrom):
                found |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
                if node.names[0].name == "*" and node.module in ("math", "numpy"):
                    found |= {name: f"{node.module}.{name}" for name in self._list_starred_math()}
        return found

    def _list_starred_math(self) -> list[str]:
        """List the names such as `sqrt` that it uses and never defines, which come from an `import *`."""
        defined = assigned_names(self.tree) | {node.name for node in find_all(self.tree, ast.FunctionDef)}
        defined |= {node.arg for node in find_all(self.tree, ast.arg)}
        defined |= {node.asname or node.name for node in find_all(self.tree, ast.alias)}
        return [name for name in self.names if name not in defined and name[0] != "_" and hasattr(math, name)]

    def qualify(self, node: ast.AST) -> str:
        """Give the full name of `cuda.grid` or `np.float32`, by the imports. Return "" for what is not a name."""
        first, dot, rest = dotted_name(node).partition(".")
        return spell_as_usual(self.imports.get(first, first) + dot + rest)

    @cached_property
    def uses_mlir(self) -> bool:
        """Whether it imports anything of numba-cuda-mlir's."""
        return any(map(_MLIR_PREFIX.match, self.imports.values()))

    def span(self, node: ast.expr | ast.stmt | ast.keyword | ast.alias) -> tuple[int, int]:
        """Give a node's start and end in `text`."""
        assert node.end_lineno and node.end_col_offset is not None
        return self._position(node.lineno, node.col_offset), self._position(node.end_lineno, node.end_col_offset)

    def _position(self, line: int, utf8_offset: int) -> int:
        return self.line_starts[line - 1] + len(self.lines[line - 1].encode()[:utf8_offset].decode())

    def text_of(self, node: ast.expr | ast.stmt) -> str:
        """Give a node's text. An expression over several lines is put on one."""
        if isinstance(node, ast.expr) and node.lineno != node.end_lineno:
            return ast.unparse(node)
        start, end = self.span(node)
        return self.text[start:end]

    def indent(self, statement: ast.stmt) -> str:
        """Give the white space that starts a statement's first line."""
        line = self.lines[statement.lineno - 1]
        return line[: len(line) - len(line.lstrip())]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield a node's parent, its parent's parent, and so on."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def is_inside(self, node: ast.AST, outer: ast.AST) -> bool:
        """Whether a node is `outer` or a part of it."""
        return node is outer or any(parent is outer for parent in self.ancestors(node))

    def statement_of(self, node: ast.AST) -> ast.stmt:
        """Find the innermost statement that holds a node."""
        return next(item for item in (node, *self.ancestors(node)) if isinstance(item, ast.stmt))

    def scope_of(self, node: ast.AST) -> Scope:
        """Find the function, class or module that a node is in."""
        return next(item for item in self.ancestors(node) if isinstance(item, Scope))

    def top_statement_of(self, node: ast.AST) -> ast.stmt:
        """Find the statement at the top level of the file that is or holds a node."""
        return next(statement for statement in self.tree.body if self.is_inside(node, statement))

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        """Give the list of statements that holds this one."""
        fields = (value for _, value in ast.iter_fields(self.parents[statement]))
        return next(value for value in fields if isinstance(value, list) and statement in value)

    def list_functions(self, name: str) -> list[ast.FunctionDef]:
        """List the functions that have a name, at any depth, in the order written."""
        return [node for node in find_all(self.tree, ast.FunctionDef) if node.name == name]

    def list_stores(self, name: str) -> list[ast.Name]:
        """List the places that assign a name, in any scope."""
        return [node for node in self.names.get(name, ()) if isinstance(node.ctx, ast.Store)]


def spell_as_usual(full_name: str) -> str:
    """Give a name of either Numba's as the rules know it, such as `numba.cuda.grid` or `numba.float32`."""
    name = _MLIR_PREFIX.sub(lambda prefix: "numba.cuda" if prefix[1] else "numba", full_name)
    for spelling, usual in _SAME.items():
        if name.startswith(spelling):
            return usual + name.removeprefix(spelling)
    return name


def find_all(root: ast.AST | Iterable[ast.AST], kind: type[Node]) -> list[Node]:
    """List the nodes of one type in a tree or in several, in the order written, with outer ones first."""
    roots = [root] if isinstance(root, ast.AST) else root
    return [node for item in roots for node in _list_nodes(item, cast(Hashable, kind))]


@functools.lru_cache(maxsize=2**14)  # a tree never changes, and the same parts of it are searched again and again
def _list_nodes(root: ast.AST, kind: type) -> tuple[Any, ...]:
    found, waiting = [], [root]
    while waiting:
        node = waiting.pop()
        if isinstance(node, kind):
            found.append(node)
        waiting += reversed(list(ast.iter_child_nodes(node)))
    return tuple(found)


def dotted_name(node: ast.AST) -> str:
    """Give the text of a name with any attributes, such as `cuda.threadIdx.x`, or "" for anything else."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (base := dotted_name(node.value)):
        return f"{base}.{node.attr}"
    return ""


def is_same(one: ast.AST, other: ast.AST) -> bool:
    """Whether two expressions are written alike, apart from their spacing."""
    return ast.unparse(one) == ast.unparse(other)


def read_names(root: ast.AST | Iterable[ast.AST]) -> set[str]:
    """The names that some code reads."""
    names = {node.id for node in find_all(root, ast.Name) if isinstance(node.ctx, ast.Load)}
    return names | {node.target.id for node in find_all(root, ast.AugAssign) if isinstance(node.target, ast.Name)}


def assigned_names(root: ast.AST | Iterable[ast.AST]) -> set[str]:
    """The names that some code assigns."""
    return {node.id for node in find_all(root, ast.Name) if not isinstance(node.ctx, ast.Load)}


def parameter_names(function: ast.FunctionDef) -> set[str]:
    """The names of a function's parameters, of every kind."""
    return {node.arg for node in find_all(function.args, ast.arg)}


def has_variable(scope: ast.AST, name: str) -> bool:
    """Whether a node is a function that has this parameter, or assigns this name."""
    return isinstance(scope, ast.FunctionDef) and (name in assigned_names(scope) or name in parameter_names(scope))


def is_local(file: SourceFile, name: str, at: ast.AST) -> bool:
    """Whether a name at a node is a variable of some function round it, rather than a global."""
    for scope in file.ancestors(at):
        if isinstance(scope, ast.FunctionDef):
            if any(name in node.names for node in find_all(scope, ast.Global)):
                return False
            if has_variable(scope, name):
                return True
    return False


def list_assignments(statement: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield each target of an assignment with its value. `a, b = 1, 2` gives two pairs."""
    if isinstance(statement, ast.AnnAssign) and statement.value:
        yield statement.target, statement.value
    if isinstance(statement, ast.Assign):
        value = statement.value
        for target in statement.targets:
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
                yield from zip(target.elts, value.elts, strict=True)
            else:
                yield target, value


def list_conditions(test: ast.expr, joined_by: type[ast.boolop] = ast.And) -> list[ast.expr]:
    """Split `a and 0 < i < n` into `a`, `0 < i` and `i < n`. With `ast.Or`, split at `or` instead."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, joined_by):
        return [part for value in test.values for part in list_conditions(value, joined_by)]
    if isinstance(test, ast.Compare) and len(test.ops) > 1 and joined_by is ast.And:
        lefts = [test.left, *test.comparators]
        return [ast.Compare(left, [op], [right]) for left, op, right in zip(lefts, test.ops, lefts[1:], strict=False)]
    return [test]


def as_operand(text: str) -> str:
    """Put an expression in brackets, unless it can be an operand of any operator as it is."""
    node = ast.parse(text, mode="eval").body
    return text if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call | ast.Constant) else f"({text})"
