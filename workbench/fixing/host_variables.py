"""The host's variables behind a launch: which of them may be changed, and which are left unused."""

import ast
from collections.abc import Sequence

from workbench.fixing.code import ProgramVersion
from workbench.fixing.editor import CannotEdit, Editor
from workbench.fixing.launch_sites import (
    HOST_FUNCTIONS,
    HostArithmetic,
    LaunchSite,
    NotArithmetic,
    find_definition,
    read_configuration,
)
from workbench.fixing.source import SourceFile, dotted_name, find_all, is_local, is_same, read_names

_MOST_DEPTH = 4  # of variables that are worked out from one another


class LaunchVariables:
    """The expressions and variables that give one site's grid and block. `sites` are all that change with it."""

    def __init__(self, site: LaunchSite, sites: Sequence[LaunchSite], version: ProgramVersion) -> None:
        self.site, self.sites, self.version, self.file = site, sites, version, site.file(version)
        self.grid, self.block = read_configuration(site.call(version))
        self.host = HostArithmetic(self.file, site.samples[0].variables, bool(site.uses_definitions))

    def follow(self, node: ast.expr, any_variable: bool = False) -> list[ast.expr]:
        """List an expression, the value of the variable that it is, and so on, while only these launches use each."""
        chain = [node]
        while self.site.uses_definitions and isinstance(name := chain[-1], ast.Name):
            value = find_definition(self.file, name.id, name)
            if (
                value is None
                or not self._is_arithmetic(value)
                or not (any_variable or self._is_only_for_launches(name.id, value))
            ):
                break
            chain.append(value)
        return chain

    def list_axes(self, node: ast.expr, any_variable: bool = False) -> list[ast.expr] | None:
        """The expression for each axis of a grid or a block, or None if it is a tuple that is made elsewhere."""
        last = self.follow(node, any_variable)[-1]
        if isinstance(last, ast.Tuple | ast.List):
            return last.elts
        return None if isinstance(self.host.evaluate(node), tuple) else [node]

    def write_axis(self, part: ast.expr, axis: int) -> str:
        """Write one axis of the grid or the block, in words that hold at the launch."""
        sizes = self.host.evaluate(part)
        if axis >= (len(sizes) if isinstance(sizes, tuple) else 1):
            return "1"
        if not isinstance(sizes, tuple):
            return self.file.text_of(part)
        last = self.follow(part, any_variable=True)[-1]
        if isinstance(last, ast.Tuple | ast.List) and self.has_value_at_launch(last.elts[axis]):
            return self.file.text_of(last.elts[axis])
        return f"{self.file.text_of(part)}[{axis}]"

    def is_grid_made_from_block(self) -> bool:
        """Whether the grid is worked out from a variable that the block uses too."""
        return bool(self._list_inputs(self.grid) & self._list_inputs(self.block))

    def _list_inputs(self, node: ast.expr) -> set[str]:
        names = self._read_variables(node)
        for use in find_all(node, ast.Name):
            if (value := find_definition(self.file, use.id, use)) and self._is_arithmetic(value):
                names |= self._list_inputs(value)
        return names

    def _read_variables(self, node: ast.AST) -> set[str]:
        libraries = {name for name, full in self.file.imports.items() if full.startswith(("math", "numpy"))}
        return read_names(node) - libraries - {*HOST_FUNCTIONS, "len"}

    def _is_arithmetic(self, node: ast.expr) -> bool:
        try:
            self.host.evaluate(node)
        except NotArithmetic:
            return False
        return True

    def _is_only_for_launches(self, name: str, value: ast.expr, depth: int = 0) -> bool:
        """Whether a variable's value is used only by launches of this kernel that are configured alike."""
        file, statement = self.file, self.file.statement_of(value)
        if depth > _MOST_DEPTH or (isinstance(statement, ast.Assign) and len(statement.targets) > 1):
            return False
        if file.scope_of(statement) is file.tree and self.version.is_imported(file, name):
            return False
        for use in self._list_other_uses(name, value):
            user = file.statement_of(use)
            if not (isinstance(user, ast.Assign) and isinstance(target := user.targets[0], ast.Name)):
                return False
            if not (self._is_arithmetic(user.value) and self._is_only_for_launches(target.id, user.value, depth + 1)):
                return False
        return True

    def _list_other_uses(self, name: str, value: ast.expr) -> list[ast.Name]:
        """List the places that may read a variable's value, apart from the launches that are configured as this is."""
        file, scope = self.file, self.file.scope_of(value)
        calls = (site.call(self.version) for site in self.sites if site.original is self.site.original)
        configurations = [call.func.slice for call in calls if call and isinstance(call.func, ast.Subscript)]
        alike = [item for item in configurations if is_same(item, file.parents[self.grid])]
        is_global = not is_local(file, name, value)
        return [
            use
            for use in file.names[name]
            if isinstance(use.ctx, ast.Load) and find_definition(file, name, use) in (value, None)
            if (not is_local(file, name, use) if is_global else file.is_inside(use, scope))
            if not any(file.is_inside(use, item) for item in alike)
        ]

    def has_value_at_launch(self, node: ast.expr) -> bool:
        """Whether an expression's text would give the same value at the launch as it does where it stands."""
        return all(self._is_same_at_launch(name, node) for name in self._read_variables(node))

    def find_place(self, chain: Sequence[ast.expr], text: str) -> ast.expr:
        """Choose the deepest of some expressions at which the variables in a text are those of the launch."""
        names = self._read_variables(ast.parse(text))
        for node in reversed(chain):
            if all(self._is_same_at_launch(name, node) for name in names):
                return node
        raise NotArithmetic

    def _is_same_at_launch(self, name: str, node: ast.expr) -> bool:
        """Whether a variable has the same value at a node as at the launch."""
        file, statement = self.file, self.file.statement_of(node)
        is_same_scope = file.scope_of(node) is file.scope_of(self.grid)
        if not is_same_scope and is_local(file, name, self.grid):
            return False
        stores = [item for item in file.list_stores(name) if file.scope_of(item) is file.scope_of(node)]
        if not is_same_scope:
            return not any(statement.lineno <= item.lineno for item in stores)
        loops = [item for item in file.ancestors(self.grid) if isinstance(item, ast.For | ast.While)]
        later_loops = [loop for loop in loops if not file.is_inside(node, loop)]
        if any(file.is_inside(item, loop) for item in stores for loop in later_loops):
            return False
        return not any(statement.lineno <= item.lineno < self.grid.lineno for item in stores)


def remove_unused_variables(old: ProgramVersion, new: ProgramVersion) -> ProgramVersion:
    """Delete the assignments of variables that only the old launches read."""
    editor = Editor()
    for path, file in new.files.items():
        if file is old.files[path]:
            continue
        unused = read_names(old.files[path].tree) - read_names(file.tree)
        for statement in find_all(file.tree, ast.Assign):
            name = dotted_name(statement.targets[0])
            if name in unused and not new.is_imported(file, name) and _is_removable(file, statement):
                editor.replace_statement(file, statement, [])
    try:
        return remove_unused_variables(new, new.edited(editor)) if editor else new
    except CannotEdit:
        return new


def _is_removable(file: SourceFile, statement: ast.Assign) -> bool:
    """Whether an assignment has a line to itself and only does arithmetic. That of a class is read as an attribute."""
    if len(statement.targets) > 1 or isinstance(file.scope_of(statement), ast.ClassDef):
        return False
    line = file.lines[statement.lineno - 1]
    is_alone = line.strip().startswith(file.text_of(statement)) and ";" not in line
    return is_alone and all(
        file.qualify(call.func) in {*HOST_FUNCTIONS, "len"} for call in find_all(statement, ast.Call)
    )
