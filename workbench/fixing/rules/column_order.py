"""Make a device array in column order, so that the elements of one field lie together."""

import ast
import dataclasses
import re
from collections.abc import Iterator, Sequence

from workbench.fixing.array_tracer import ArrayTracer, Untraceable
from workbench.fixing.code import KernelCode, ProgramVersion
from workbench.fixing.editor import CannotEdit, Editor
from workbench.fixing.launch_sites import find_definition, find_sites
from workbench.fixing.rule import Edit, FixRule, RuleInput, list_each_and_all, place_of
from workbench.fixing.source import SourceFile, dotted_name, is_local
from workbench.model.formatting import join_names

_NUMPY_MAKERS = ("numpy.zeros", "numpy.ones", "numpy.empty", "numpy.full")
# Code that can tell one order from the other, or that writes the order to a file.
_SEES_ORDER = re.compile(
    r"""order\s*=|['"][AK]['"]\s*\)|\.(strides|ctypes|data|base|flags|view|resize)\b|memoryview|frombuffer|as_strided"""
    r"|__array_interface__|\b(save\w*|dumps?|from_numpy)\("
)


def _propose(given: RuleInput) -> Iterator[Edit]:
    code = given.code
    arguments = code.kernel.arguments
    names = [name for name, kind in arguments.items() if (kind.ndim or 0) >= 2 and kind.dtype]
    names = [name for name in names if (code.position, name) not in code.version.rearranged]
    names = [name for name in names if not any(code.ever_overlapped(name, other) for other in arguments)]
    for group in list_each_and_all(names):
        title = f"Store {join_names(group)} in column order"
        try:
            yield _reorder(code, group, title)
        except (Untraceable, CannotEdit) as error:
            reordered = code.version.rearranged | {(code.position, name) for name in group}
            version = dataclasses.replace(code.version, rearranged=reordered)
            why = str(error) or "gpuwb cannot edit the line that makes it"
            obstacle = f'By hand, make it with order="F" or np.asfortranarray: {why}.'
            yield Edit(version, title, place_of(code.main, code.main.node), obstacle=obstacle)


def _reorder(code: KernelCode, group: Sequence[str], title: str) -> Edit:
    tracer = ArrayTracer(code.version)
    for site in find_sites(code):
        call = site.call(code.version)
        if not call or any(isinstance(item, ast.Starred) for item in call.args):
            raise Untraceable(f"gpuwb cannot tell which arrays are passed at {site.place}")
        for name in group:
            tracer.follow(site.file(code.version), call.args[list(code.kernel.arguments).index(name)])
    editor = Editor()
    for file, maker in tracer.makers:
        _make_in_column_order(editor, file, maker, tracer)
    assumes = ""
    if tracer.is_copied_back:
        files = _list_linked_files(code.version, {file.path for file, _ in tracer.makers})
        if any(_SEES_ORDER.search(ast.unparse(file.tree)) for file in files):
            raise Untraceable("the program copies it back, and has code that may depend on its order in memory")
        assumes = "the host's code takes a copy in column order, which holds the same values"
    version = dataclasses.replace(code.version.edited(editor), rearranged=code.version.rearranged | tracer.arguments)
    file, maker = tracer.makers[0]
    return Edit(version, title, (file.path, maker.lineno), assumes)


def _list_linked_files(version: ProgramVersion, paths: set[str]) -> list[SourceFile]:
    """List some of the user's files as they were, and all that import them or that they import, directly or not."""

    def imports(file: SourceFile, other: SourceFile) -> bool:
        return any(other.module in name.split(".") for name in file.imports.values())

    found = [version.original[path] for path in paths]
    for file in found:  # which grows
        others = (other for other in version.original.values() if other not in found)
        found += [other for other in others if imports(file, other) or imports(other, file)]
    return found


def _make_in_column_order(editor: Editor, file: SourceFile, maker: ast.Call, tracer: ArrayTracer) -> None:
    kind, source = dotted_name(maker.func).rpartition(".")[2], maker.args[0]
    if any(item.arg in ("order", "strides", "to", None) for item in maker.keywords) or len(maker.args) > 2:
        raise CannotEdit
    if kind == "device_array":
        editor.add_keyword(file, maker, 'order="F"')
    elif kind == "device_array_like":
        if not tracer.holds(source):
            if not dotted_name(source) or maker.keywords or len(maker.args) > 1:
                raise CannotEdit
            array = editor.spell(file, "numba.cuda.device_array")
            editor.replace(file, maker, f'{array}({dotted_name(source)}.shape, {dotted_name(source)}.dtype, order="F")')
    elif fresh := _find_fresh_array(file, source):
        editor.add_keyword(file, fresh, 'order="F"')
    elif any(isinstance(node, ast.For | ast.While) for node in file.ancestors(maker)):
        raise Untraceable(f"converting it in the loop on line {maker.lineno} would cost the host more than it saves")
    elif numpy := next((name for name, full in file.imports.items() if full == "numpy"), None):
        editor.wrap(file, source, f"{numpy}.asfortranarray")
    else:
        raise CannotEdit


def _find_fresh_array(file: SourceFile, node: ast.expr) -> ast.Call | None:
    """Find the `np.zeros` or the like that makes a host array, if the host does nothing with it but index it."""
    if isinstance(node, ast.Name):
        uses = [file.parents[use] for use in file.names[node.id] if use is not node and isinstance(use.ctx, ast.Load)]
        uses = [use for use in uses if file.scope_of(use) is file.scope_of(node) or not is_local(file, node.id, use)]
        is_only_filled = all(isinstance(use, ast.Subscript) and isinstance(use.ctx, ast.Store) for use in uses)
        node = (is_only_filled and find_definition(file, node.id, node)) or node
    if isinstance(node, ast.Call) and file.qualify(node.func) in _NUMPY_MAKERS:
        return None if any(item.arg == "order" for item in node.keywords) else node
    return None


RULE = FixRule(
    "column-order",
    "Neighbouring threads take neighbouring rows, so in column order their loads are of neighbouring addresses.",
    _propose,
    is_late=True,
    least_gain=1.1,
    keeps_meaning=True,
)
