"""Finds the places in the program that name a kernel or a device function."""

import ast
from collections.abc import Iterator, Set
from pathlib import PurePath

from workbench.fixing.code import FunctionCode, ProgramVersion
from workbench.fixing.source import SourceFile, dotted_name, find_all, is_local

_QUERIES = ("inspect_", "get_", "signatures", "__name__")  # attributes of a kernel that do not run it


def find_reference_outside(function: FunctionCode, known: Set[ast.AST]) -> str:
    """Give `file:line` for a place that may run a function and is inside none of the known nodes, or else ""."""
    for file, node in _list_references(function):
        if known.isdisjoint(file.ancestors(node)):
            return f"{PurePath(file.path).name}:{node.lineno}"
    return ""


def _list_references(function: FunctionCode) -> Iterator[tuple[SourceFile, ast.expr]]:
    """Yield each place that may run a function, also by the name that `other = cuda.jit(function)` gives it."""
    names = [function.node.name]
    for name in names:  # which grows
        for file, node in _list_mentions(function, name):
            parent = file.parents[node]
            if file is function.file and (other := _find_jitted_name(function, parent)):
                if other not in names:
                    names.append(other)
            elif not (isinstance(parent, ast.Attribute) and parent.attr.startswith(_QUERIES)):
                yield file, node


def _find_jitted_name(function: FunctionCode, call: ast.AST) -> str:
    """Give the variable to which `cuda.jit(...)` or `cuda.jit(...)(...)` is assigned beside a function, or else ""."""
    file = function.file
    if not (isinstance(call, ast.Call) and "jit" in (function.cuda_name(call), function.cuda_name(call.func))):
        return ""
    match file.parents[call]:
        case ast.Assign([ast.Name(name)]) if file.scope_of(call) is file.scope_of(function.node):
            return name
    return ""


def _list_mentions(function: FunctionCode, name: str) -> Iterator[tuple[SourceFile, ast.expr]]:
    """Yield the uses of a name of a function's scope. `np.matmul` is no use of a kernel that is called `matmul`."""
    version, scope = function.version, function.file.scope_of(function.node)
    for file in version.files.values():
        if name not in file.text:
            continue
        for node in find_all(file.tree, ast.Attribute):
            if node.attr == name and (isinstance(scope, ast.ClassDef) or _is_users_module(version, file, node.value)):
                yield file, node
        spellings = {alias.asname or name for alias in _list_imports(function, file, name)}
        if file is function.file:
            spellings.add(name)
        for use in (use for spelling in sorted(spellings) for use in file.names.get(spelling, ())):
            is_visible = (
                file.is_inside(use, scope) if isinstance(scope, ast.FunctionDef) else not is_local(file, use.id, use)
            )
            if is_visible and isinstance(use.ctx, ast.Load):
                yield file, use


def _list_imports(function: FunctionCode, file: SourceFile, name: str) -> Iterator[ast.alias]:
    """Yield a file's imports that may give a name of a function's file, also by way of another of the user's files."""
    version = function.version
    for statement in find_all(file.tree, ast.ImportFrom):
        module = (statement.module or "").rpartition(".")[2]
        origins = [other for other in version.files.values() if other.module == module]
        if origins and all(other is not function.file and _defines(other, name) for other in origins):
            continue
        if statement.level or _names_users_module(version, module):
            yield from (alias for alias in statement.names if alias.name in (name, "*"))


def _defines(file: SourceFile, name: str) -> bool:
    """Whether a file has a function of its own with this name, and imports no other."""
    is_imported = any(
        name == (alias.asname or alias.name) or alias.name == "*" for alias in find_all(file.tree, ast.alias)
    )
    return not is_imported and any(isinstance(node, ast.FunctionDef) and node.name == name for node in file.tree.body)


def _is_users_module(version: ProgramVersion, file: SourceFile, node: ast.expr) -> bool:
    return dotted_name(node).partition(".")[0] in file.imports and _names_users_module(version, file.qualify(node))


def _names_users_module(version: ProgramVersion, full_name: str) -> bool:
    return full_name.rpartition(".")[2] in {"__main__", *(file.module for file in version.files.values())}
