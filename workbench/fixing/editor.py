"""Collects changes to the text of source files, and adds the imports that they need."""

import ast
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from workbench.fixing.source import SourceFile, assigned_names, find_all, spell_as_usual

TAB = "    "  # one level of indentation in the lines that are given to an `Editor`


class CannotEdit(Exception):
    """The code is laid out in a way that an edit does not handle, such as two statements on a line."""


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


class Editor:
    """Changes to one version of some files. `finish` gives the new versions."""

    def __init__(self) -> None:
        self._splices: dict[SourceFile, list[_Splice]] = defaultdict(list)
        self._needed: dict[SourceFile, dict[str, None]] = defaultdict(dict)  # the full names to import

    def __bool__(self) -> bool:
        return any(self._splices.values())

    def splice(self, file: SourceFile, start: int, end: int, text: str) -> None:
        """Replace the text between two positions. Insertions at one position appear in the order made."""
        self._splices[file].append(_Splice(start, end, text))

    def replace(self, file: SourceFile, node: ast.expr | ast.stmt, text: str) -> None:
        """Replace a node's text."""
        self.splice(file, *file.span(node), text)

    def wrap(self, file: SourceFile, node: ast.expr, function: str) -> None:
        """Pass an expression through a function. Outer expressions must be wrapped before those in them."""
        start, end = file.span(node)
        is_operand = isinstance(file.parents[node], ast.BinOp | ast.Compare)
        if is_operand and file.text[start - 1] == "(" and file.text[end] == ")":
            self.splice(file, start - 1, start - 1, function)
        else:
            self.splice(file, start, start, f"{function}(")
            self.splice(file, end, end, ")")

    def add_keyword(self, file: SourceFile, callee: ast.expr, keyword: str) -> None:
        """Add a keyword argument to a call, or to a decorator that has no brackets yet."""
        if not isinstance(callee, ast.Call):
            end = file.span(callee)[1]
            self.splice(file, end, end, f"({keyword})")
        elif callee.args or callee.keywords:
            end = file.span(callee)[1] - 1
            arguments: list[ast.expr | ast.keyword] = [*callee.args, *callee.keywords]
            last = max(file.span(item)[1] for item in arguments)
            at = last if ")" not in file.text[last:end] else end
            self.splice(file, at, at, f", {keyword}")
        else:
            end = file.span(callee)[1] - 1
            self.splice(file, end, end, keyword)

    def insert_before(self, file: SourceFile, statement: ast.stmt, lines: Sequence[str]) -> None:
        """Insert lines above a statement and any comment on it, indented as it is."""
        _check_own_lines(file, statement)
        line = _first_line(statement)
        while line > 1 and file.lines[line - 2].lstrip().startswith("#"):
            line -= 1
        at = file.line_starts[line - 1]
        self.splice(file, at, at, _join(file, lines, statement))

    def insert_after(self, file: SourceFile, statement: ast.stmt, lines: Sequence[str]) -> None:
        """Insert lines below a statement, indented as it is."""
        _check_own_lines(file, statement)
        at = file.line_starts[statement.end_lineno or 0]
        ending = "" if file.text[at - 1] in "\r\n" else file.newline
        self.splice(file, at, at, ending + _join(file, lines, statement))

    def replace_statement(self, file: SourceFile, statement: ast.stmt, lines: Sequence[str]) -> None:
        """Replace a statement by some lines, or by none. A comment after it stays."""
        _check_own_lines(file, statement)
        start, end = file.span(statement)
        line_end = file.line_starts[statement.end_lineno or 0]
        if lines:
            self.splice(file, start, end, _join(file, lines, statement).strip())
        elif file.text[end:line_end].strip():
            self.splice(file, start, file.text.index("#", end), "")
        else:
            self.splice(file, file.line_starts[statement.lineno - 1], line_end, "")

    def indent(self, file: SourceFile, after: ast.stmt, last: ast.stmt) -> None:
        """Indent the lines that follow one statement, up to the end of another, by a further level."""
        unit = _find_unit(file, last)
        for line in range(after.end_lineno or 0, last.end_lineno or 0):
            if file.lines[line].strip():
                self.splice(file, file.line_starts[line], file.line_starts[line], unit)

    def spell(self, file: SourceFile, full_name: str) -> str:
        """Give the file's way of writing a name such as `numba.float32` or `math.sqrt`, importing it if need be."""
        module, _, name = full_name.rpartition(".")
        taken = assigned_names(file.tree) | {node.arg for node in find_all(file.tree, ast.arg)}
        top_level = {
            alias.asname or alias.name.partition(".")[0]
            for alias in find_all(file.tree, ast.alias)
            if file.scope_of(alias) is file.tree
        }
        imported = ((local, full) for local, full in reversed(file.imports.items()) if local in top_level - taken)
        local_names = {spell_as_usual(full): local for local, full in imported}
        is_type = module == "numba" and name != "cuda"
        if full_name in local_names:
            return local_names[full_name]
        if is_type and f"numpy.{name}" in local_names:
            return local_names[f"numpy.{name}"]
        if module in local_names and not (file.uses_mlir and is_type):  # its package holds no types
            return f"{local_names[module]}.{name}"
        if module == "numba.cuda":
            return f"{self.spell(file, module)}.{name}"
        new_name = module if module == "math" else name
        if new_name in taken or new_name in file.imports:
            raise CannotEdit
        self._needed[file][full_name] = None
        return full_name if module == "math" else name

    def finish(self) -> dict[str, SourceFile]:
        """Return the new version of each file that was changed, by its path."""
        for file, names in self._needed.items():
            self._add_imports(file, list(names))
        changed = {}
        for file, splices in self._splices.items():
            pieces: list[str] = []
            position = 0
            for start, end, text in sorted(splices, key=lambda splice: splice[:2]):
                if start < position:
                    raise CannotEdit
                kept = file.text[position:start]
                follows_keyword = kept[-1:].isalpha() and text[:1].isalpha()  # as a cast does in `return(a + b) / 2`
                pieces += kept, " " if follows_keyword else "", text
                position = end
            new = changed[file.path] = SourceFile(file.path, "".join(pieces) + file.text[position:], file.encoding)
            try:
                new.tree  # noqa: B018  (it parses the text)
            except SyntaxError:
                raise CannotEdit from None
        return changed

    def _add_imports(self, file: SourceFile, full_names: Sequence[str]) -> None:
        imports = _list_top_imports(file)
        if not imports:
            raise CannotEdit
        if any(name.startswith("math.") for name in full_names):
            first = next(item for item in imports if getattr(item, "module", "") != "__future__")
            at = file.line_starts[first.lineno - 1]
            self.splice(file, at, at, f"import math{file.newline}")
        by_module = defaultdict(list)
        for name in (name.removeprefix("numba.") for name in full_names if name.startswith("numba.")):
            mlir_module = "numba_cuda_mlir" if name == "cuda" else "numba_cuda_mlir.types"
            by_module[mlir_module if file.uses_mlir else "numba"].append(name)
        for module, names in by_module.items():
            self._import_from(file, imports, module, ", ".join(names))

    def _import_from(self, file: SourceFile, imports: Sequence[ast.stmt], module: str, names: str) -> None:
        """Add names to the file's import from a module, or add such an import."""
        from_module = (item for item in imports if isinstance(item, ast.ImportFrom) and item.module == module)
        if statement := next((item for item in from_module if item.names[0].name != "*"), None):
            end = file.span(statement.names[-1])[1]
            self.splice(file, end, end, f", {names}")
        else:
            first_code = next(node.lineno for node in find_all(file.tree, ast.FunctionDef))
            before_code = [item for item in imports if item.lineno < first_code] or imports
            self.insert_after(file, before_code[-1], [f"from {module} import {names}"])


def _list_top_imports(file: SourceFile) -> list[ast.Import | ast.ImportFrom]:
    return [item for item in file.tree.body if isinstance(item, ast.Import | ast.ImportFrom)]


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _check_own_lines(file: SourceFile, statement: ast.stmt) -> None:
    """Raise `CannotEdit` if a statement shares a line with another."""
    start, end = file.span(statement)
    before = file.text[file.line_starts[statement.lineno - 1] : start]
    after = file.text[end : file.line_starts[statement.end_lineno or 0]].strip()
    if before.strip() or (after and not after.startswith("#")):
        raise CannotEdit


def _find_unit(file: SourceFile, near: ast.stmt) -> str:
    """Find the white space of one level of indentation, in the function that is or holds a statement."""
    function = next((node for node in (near, *file.ancestors(near)) if isinstance(node, ast.FunctionDef)), None)
    return (file.indent(function.body[0]).removeprefix(file.indent(function)) if function else "") or TAB


def _join(file: SourceFile, lines: Sequence[str], like: ast.stmt) -> str:
    """Write lines at a statement's depth, with the file's own indentation and line ending."""
    unit, text = _find_unit(file, like), ""
    for line in lines:
        depth = (len(line) - len(line.lstrip(" "))) // len(TAB)
        text += (file.indent(like) + unit * depth + line.lstrip(" ") if line else "") + file.newline
    return text
