"""Add a column to a shared array, so that the elements of a column lie in different banks."""

import ast
from collections.abc import Iterator

from workbench.fixing.code import FunctionCode
from workbench.fixing.editor import Editor
from workbench.fixing.loops import ArrayUses
from workbench.fixing.rule import Edit, FixRule, RuleInput, list_each_and_all, place_of
from workbench.fixing.source import dotted_name, is_local
from workbench.fixing.value_types import KernelTypes, list_array_arguments


def _propose(given: RuleInput) -> Iterator[Edit]:
    code, main = given.code, given.code.main
    uses = ArrayUses(KernelTypes(code), main).within(main.body)
    widths = {}
    for name, value in main.single_values.items():
        if not (isinstance(value, ast.Call) and main.cuda_name(value) == "shared.array"):
            continue
        shape = list_array_arguments(value).get("shape")
        element_uses = [use for use in uses if use.name == name and use.indices is not None]
        is_only_indexed = len(main.list_loads(name)) == len(element_uses)
        if shape and is_only_indexed and (width := _find_even_width(main, shape)):
            widths[name] = width
    for names in list_each_and_all(widths):
        editor = Editor()
        added: set[str] = set()
        for name in names:
            editor.replace(main.file, widths[name], _write_wider(editor, main, widths[name], added))
        title, obstacle = f"Pad {' and '.join(names)} by one column", ""
        if not all(_can_name_wider(main, widths[name]) or not main.list_globals(widths[name]) for name in names):
            obstacle = "By hand, make its last length one more: gpuwb cannot name that where the length is set."
        yield Edit(code.version.edited(editor), title, place_of(main, widths[names[0]]), obstacle=obstacle)


def _find_even_width(main: FunctionCode, shape: ast.expr) -> ast.expr | None:
    """Find what sets the last of several lengths, if that is even: its own expression, or a global tuple."""
    if isinstance(shape, ast.Tuple):
        width = main.constant(shape.elts[-1]) if len(shape.elts) > 1 else None
        return shape.elts[-1] if width and width % 2 == 0 else None
    lengths = _get_global_shape(main, shape)
    return shape if len(lengths) > 1 and lengths[-1] % 2 == 0 else None


def _get_global_shape(main: FunctionCode, node: ast.expr) -> tuple[int, ...]:
    """Return the value of a global tuple, or () for anything else."""
    name = dotted_name(main.resolve(node))
    value = None if main.is_local(name.partition(".")[0]) else main.described.constants.get(name)
    return value if isinstance(value, tuple) else ()


def _can_name_wider(main: FunctionCode, width: ast.expr) -> bool:
    """Whether a width is a global, beside which another can be set."""
    name = dotted_name(main.resolve(width))
    return bool(name) and not is_local(main.file, name.partition(".")[0], main.node.body[0])


def _write_wider(editor: Editor, main: FunctionCode, width: ast.expr, added: set[str]) -> str:
    """Write a width or a shape with one more column. Numba takes no arithmetic there, so a name gets a new global."""
    name, file = dotted_name(main.resolve(width)), main.file
    lengths = _get_global_shape(main, width)
    if not _can_name_wider(main, width):
        return str((*lengths[:-1], lengths[-1] + 1) if lengths else int(main.constant(width) or 0) + 1)
    wider = f"({', '.join(f'{name}[{axis}]' for axis in range(len(lengths)))} + 1)" if lengths else f"{name} + 1"
    padded = main.new_name(
        f"{name.rpartition('.')[2]}_PADDED", list(file.names.keys() - main.version.list_additions(file.path).keys())
    )
    if padded not in added and padded not in file.names:
        added.add(padded)
        stores = [file.statement_of(node) for node in file.list_stores(name)]
        if len(stores) == 1 and stores[0] in file.tree.body:
            editor.insert_after(file, stores[0], [f"{padded} = {wider}"])
        else:
            editor.insert_before(file, file.top_statement_of(main.node), [f"{padded} = {wider}", "", ""])
    return padded


RULE = FixRule(
    "pad-shared",
    "Shared memory has 32 banks, so with an even width the threads that read a column queue at a few of them.",
    _propose,
)
