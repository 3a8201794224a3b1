"""Follows a device array through the host's code."""

import ast
from collections.abc import Sequence

from workbench.fixing.code import KernelCode, ProgramVersion
from workbench.fixing.launch_sites import find_sites
from workbench.fixing.source import (
    SourceFile,
    dotted_name,
    find_all,
    has_variable,
    is_local,
    list_assignments,
    parameter_names,
)

_HARMLESS = ("shape", "size", "dtype", "ndim", "nbytes")


class Untraceable(Exception):
    """What becomes of an array cannot be followed. The message says why, as a clause."""


class ArrayTracer:
    """Follows the variables that hold some device arrays, to where they are made and to every kernel that gets them."""

    def __init__(self, version: ProgramVersion) -> None:
        self.version = version
        self.makers: list[tuple[SourceFile, ast.Call]] = []
        self.arguments: set[tuple[int, str]] = set()
        self.is_copied_back = False
        self._seen: set[ast.AST] = set()
        self._launches: dict[ast.AST, list[int]] = {}
        for position, kernel in enumerate(version.program.kernels):
            for site in find_sites(KernelCode(version, position)) if kernel.functions else ():
                if call := site.call(version):
                    self._launches.setdefault(call, []).append(position)

    def follow(self, file: SourceFile, node: ast.expr) -> None:
        """Follow a variable, through every assignment and use of it."""
        if isinstance(node, ast.Call) and _is_maker(file, node):
            if (file, node) not in self.makers:
                self.makers.append((file, node))
            return
        if node in self._seen:
            return
        if not isinstance(node, ast.Name | ast.Attribute):
            raise Untraceable(f"the argument {ast.unparse(node)[:40]} is not a plain variable")
        nodes, scope = self._list_occurrences(file, node), file.scope_of(node)
        self._seen.update(nodes)
        if isinstance(scope, ast.FunctionDef) and dotted_name(node) in parameter_names(scope):
            self._follow_parameter(file, scope, dotted_name(node))
        elif not any(isinstance(item.ctx, ast.Store) for item in nodes):
            raise Untraceable(f"{ast.unparse(node)} is made elsewhere")
        for item in nodes:
            if isinstance(item.ctx, ast.Store):
                self._follow_assignment(file, item)
            elif isinstance(item.ctx, ast.Load):
                self._follow_use(file, item)

    def _list_occurrences(self, file: SourceFile, node: ast.Name | ast.Attribute) -> Sequence[ast.Name | ast.Attribute]:
        """List the uses and assignments of a variable. For `self.grid`, they are those of any object's `grid`."""
        if isinstance(node, ast.Name) and is_local(file, node.id, node):
            scope = next(item for item in file.ancestors(node) if has_variable(item, node.id))
            if scope is not file.scope_of(node):
                raise Untraceable(f"{node.id} is made in another function")
            return [item for item in file.names[node.id] if file.is_inside(item, scope)]
        name = node.id if isinstance(node, ast.Name) else node.attr
        if self.version.is_imported(file, name):
            raise Untraceable(f"another file may use {name}")
        if isinstance(node, ast.Name):
            return [item for item in file.names[name] if not is_local(file, name, item)]
        return [item for item in find_all(file.tree, ast.Attribute) if item.attr == name]

    def _follow_parameter(self, file: SourceFile, function: ast.FunctionDef, name: str) -> None:
        """Follow what each call of a function passes for a parameter."""
        names, why = [item.arg for item in function.args.args], f"{name} is made in another function"
        if _find_plain_function(file, function.name) is not function or name not in names:
            raise Untraceable(why)
        if self.version.is_imported(file, function.name) or function.name not in file.names:
            raise Untraceable(why)
        for use in file.names[function.name]:
            call = file.parents[use]
            if not (isinstance(call, ast.Call) and call.func is use) or find_all(call, ast.Starred):
                raise Untraceable(why)
            passed = dict(zip(names, call.args, strict=False)) | {item.arg: item.value for item in call.keywords}
            if name not in passed:
                raise Untraceable(why)
            self.follow(file, passed[name])

    def _follow_into(self, file: SourceFile, function: ast.FunctionDef, position: int) -> None:
        """Follow an array that is passed to a function of the same file."""
        if position >= len(function.args.args):
            raise Untraceable(f"gpuwb cannot tell what {function.name} does with its arguments")
        for node in file.names.get(function.args.args[position].arg, ()):
            if file.is_inside(node, function):
                self.follow(file, node)

    def _follow_assignment(self, file: SourceFile, target: ast.expr) -> None:
        value = next((value for name, value in list_assignments(file.statement_of(target)) if name is target), None)
        if isinstance(value, ast.Name | ast.Attribute) or (isinstance(value, ast.Call) and _is_maker(file, value)):
            self.follow(file, value)
        else:
            raise Untraceable(f"gpuwb cannot tell how {ast.unparse(target)} is made on line {target.lineno}")

    def _follow_use(self, file: SourceFile, use: ast.expr) -> None:
        parent = file.parents[use]
        grandparent = file.parents[parent]
        if isinstance(parent, ast.Call) and parent in self._launches and use in parent.args:
            for position in self._launches[parent]:
                self._add_argument(position, parent, use)
        elif (
            isinstance(parent, ast.Call)
            and use in parent.args
            and (callee := _find_plain_function(file, dotted_name(parent.func)))
        ):
            self._follow_into(file, callee, parent.args.index(use))
        elif _copies_to_new_array(grandparent):
            self.is_copied_back = True
        elif targets := [name for name, value in list_assignments(file.statement_of(use)) if value is use]:
            for target in targets:
                self.follow(file, target)
        elif isinstance(parent, ast.Call) and file.qualify(parent.func) == "numba.cuda.device_array_like":
            if not (targets := [name for name, value in list_assignments(grandparent) if value is parent]):
                raise Untraceable(f"line {use.lineno} makes another array like {ast.unparse(use)}")
            self.follow(file, targets[0])  # it has the same order
        elif getattr(parent, "attr", "") not in _HARMLESS and dotted_name(getattr(parent, "func", parent)) != "len":
            raise Untraceable(f"line {use.lineno} uses {ast.unparse(use)} in a way that may depend on its order")

    def _add_argument(self, position: int, call: ast.Call, use: ast.expr) -> None:
        code = KernelCode(self.version, position)
        has_signature = bool(getattr(code.main.decorator, "args", ()))
        if has_signature or any(isinstance(item, ast.Starred) for item in call.args) or not code.kernel.arguments:
            raise Untraceable(f"{code.kernel.name} may need {ast.unparse(use)} in row order")
        name = list(code.kernel.arguments)[call.args.index(use)]
        if (position, name) in self.arguments:
            return
        self.arguments.add((position, name))
        for site in find_sites(code):  # a replay has one layout for all the calls of a kernel
            if not (other := site.call(self.version)) or len(other.args) != len(call.args):
                raise Untraceable(f"gpuwb cannot tell which arrays are passed at {site.place}")
            self.follow(site.file(self.version), other.args[call.args.index(use)])

    def holds(self, node: ast.AST) -> bool:
        """Whether a node is one of the variables that were followed."""
        return node in self._seen


def _is_maker(file: SourceFile, call: ast.Call) -> bool:
    """Whether a call makes a new device array."""
    name = file.qualify(call.func).removeprefix("numba.cuda.")
    return name in ("to_device", "device_array", "device_array_like") and bool(call.args)


def _find_plain_function(file: SourceFile, name: str) -> ast.FunctionDef | None:
    """Find the file's only function of a name, if it is at the top level and has no decorator."""
    match file.list_functions(name):
        case [function] if function in file.tree.body and not (function.decorator_list or function.args.posonlyargs):
            return function
    return None


def _copies_to_new_array(node: ast.AST) -> bool:
    """Whether a node is `array.copy_to_host()`, with no host array of its own order to copy into."""
    match node:
        case ast.Call(ast.Attribute(_, "copy_to_host"), [], keywords):
            return all(item.arg == "stream" for item in keywords)
    return False
