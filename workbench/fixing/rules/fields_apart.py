"""Measure an array of records as one array for each field. The host's side is left to the user."""

import ast
import dataclasses
from collections.abc import Iterator

from workbench.fixing.code import FunctionCode
from workbench.fixing.editor import CannotEdit, Editor
from workbench.fixing.rule import Edit, FixRule, RuleInput, place_of
from workbench.fixing.source import dotted_name, read_names


def _propose(given: RuleInput) -> Iterator[Edit]:
    code, main = given.code, given.code.main
    for name, kind in code.kernel.arguments.items():
        if not kind.fields or kind.ndim != 1 or name in main.stores:
            continue
        editor = Editor()
        try:
            for use in main.list_loads(name):
                _rewrite(editor, main, use, kind.fields[0].name)
            version = code.version.edited(editor)
        except CannotEdit:
            continue
        version = dataclasses.replace(version, rearranged=version.rearranged | {(code.position, name)})
        obstacle = f"By hand, make one device array for each field, and pass a namedtuple of them as {name}."
        yield Edit(version, f"Keep the fields of {name} apart", place_of(main, main.node), obstacle=obstacle)


def _read_field(node: ast.AST) -> str:
    """Give `x`, for `record.x` or `record["x"]`."""
    match node:
        case ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
    return ""


def _rewrite(editor: Editor, main: FunctionCode, use: ast.Name, first_field: str) -> None:
    """Write `atoms.x[i]` for `atoms[i].x`, also where `atom = atoms[i]` comes between."""
    file, parent = main.file, main.file.parents[use]
    if _read_field(parent) in ("size", "shape") or dotted_name(getattr(parent, "func", parent)) == "len":
        editor.replace(file, use, f"{use.id}.{first_field}")
    elif isinstance(parent, ast.expr) and (field := _read_field(parent)):
        editor.replace(file, parent, f"{use.id}.{field}")
    elif isinstance(parent, ast.Subscript) and use.id not in read_names(parent.slice):
        users = [file.parents[parent]]
        if isinstance(users[0], ast.Assign) and (alias := dotted_name(users[0].targets[0])) in main.single_values:
            editor.replace_statement(file, users[0], [])
            users = [file.parents[node] for node in main.list_loads(alias)]
        for user in users:
            if not (isinstance(user, ast.expr) and (field := _read_field(user))):
                raise CannotEdit
            editor.replace(file, user, f"{use.id}.{field}[{file.text_of(parent.slice)}]")
    else:
        raise CannotEdit


RULE = FixRule(
    "fields-apart",
    "A load brings in whole sectors, so with records a warp also moves the fields that it does not use.",
    _propose,
    is_late=True,
    least_gain=1.1,
)
