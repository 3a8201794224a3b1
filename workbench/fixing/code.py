"""A version of the user's program, and one kernel's functions in it. Rules read these, and make new versions."""

import ast
import contextlib
import dataclasses
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from workbench.capture.editable import EditableKernel, EditableProgram, FunctionText, ShapeFacts, UserFunction
from workbench.fixing.editor import Editor
from workbench.fixing.source import (
    SourceFile,
    assigned_names,
    dotted_name,
    find_all,
    is_local,
    list_assignments,
    read_names,
)

if TYPE_CHECKING:
    from workbench.fixing.launch_sites import LaunchSite

_LIBRARIES = ("numba", "numba_cuda_mlir", "numpy", "math", "cmath")
_OPERATORS: dict[type[ast.operator], Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
_TEXTS: WeakKeyDictionary[ast.FunctionDef, FunctionText] = WeakKeyDictionary()


@dataclass(frozen=True)
class ProgramVersion:
    """The user's files with some edits made."""

    program: EditableProgram
    original: Mapping[str, SourceFile]
    files: Mapping[str, SourceFile]
    rearranged: frozenset[tuple[int, str]] = frozenset()  # kernels' positions and arguments, whose layout has changed
    sites: dict[int, "list[LaunchSite]"] = dataclasses.field(default_factory=dict)  # by kernel; all versions share them

    @classmethod
    def unedited(cls, program: EditableProgram) -> "ProgramVersion":
        """Make the version that was run."""
        files = {path: SourceFile.decode(path, data) for path, data in program.sources.items()}
        return cls(program, files, files)

    def edited(self, editor: Editor) -> "ProgramVersion":
        """Return the version with an editor's changes."""
        return dataclasses.replace(self, files={**self.files, **editor.finish()})

    def is_imported(self, file: SourceFile, name: str) -> bool:
        """Whether another file may use one of a file's globals."""
        for other in self.files.values():
            if other.path != file.path and (file.module in other.text or "__main__ import" in other.text):
                is_named = any(item.name in (name, "*") for item in find_all(other.tree, ast.alias))
                if is_named or any(item.attr == name for item in find_all(other.tree, ast.Attribute)):
                    return True
        return False

    def list_additions(self, path: str) -> dict[str, ast.stmt]:
        """The functions and constants that edits have added to a file, by name."""
        if self.files[path] is self.original[path]:
            return {}
        old = _list_definitions(self.original[path])
        return {name: node for name, node in _list_definitions(self.files[path]).items() if name not in old}


def _list_definitions(file: SourceFile) -> dict[str, ast.stmt]:
    definitions: dict[str, ast.stmt] = {}
    for statement in file.tree.body:
        if isinstance(statement, ast.FunctionDef):
            definitions[statement.name] = statement
        elif isinstance(statement, ast.Assign):
            definitions |= dict.fromkeys(assigned_names(statement), statement)
    return definitions


class FunctionCode:
    """A kernel or a device function, in one version of the program."""

    def __init__(self, version: ProgramVersion, described: UserFunction) -> None:
        self.version, self.described, self.file = version, described, version.files[described.file]
        self.node = self.file.list_functions(described.name)[described.ordinal]
        self.parameters = [item.arg for item in (*self.node.args.posonlyargs, *self.node.args.args)]

    @cached_property
    def body(self) -> list[ast.stmt]:
        """Its statements, without the docstring."""
        return self.node.body[1:] if ast.get_docstring(self.node) is not None else self.node.body

    @cached_property
    def stores(self) -> dict[str, list[ast.Name]]:
        """The places where each local variable is assigned."""
        found = defaultdict(list)
        for node in find_all(self.body, ast.Name):
            if isinstance(node.ctx, ast.Store):
                found[node.id].append(node)
        return dict(found)

    @cached_property
    def single_values(self) -> dict[str, ast.expr]:
        """The value of each variable that is assigned just once. `h, w = a.shape` gives `a.shape[0]` for `h`."""
        values: dict[str, ast.expr] = {}
        for target, value in (pair for node in find_all(self.body, ast.stmt) for pair in list_assignments(node)):
            if isinstance(target, ast.Name):
                values[target.id] = value
            elif isinstance(target, ast.Tuple):
                for position, item in enumerate(target.elts):
                    values[dotted_name(item)] = ast.Subscript(value, ast.Constant(position), ast.Load())
        once = (name for name, nodes in self.stores.items() if len(nodes) == 1 and name not in self.parameters)
        return {name: values[name] for name in once if name in values and name not in read_names(values[name])}

    def list_loads(self, name: str) -> list[ast.Name]:
        """List the places in its body that read a name."""
        return [node for node in find_all(self.body, ast.Name) if node.id == name and isinstance(node.ctx, ast.Load)]

    def is_local(self, name: str) -> bool:
        """Whether a name is one of its parameters or variables."""
        return name in self.stores or name in self.parameters

    def resolve(self, node: ast.expr) -> ast.expr:
        """Follow a variable that is assigned just once to its value."""
        for _ in self.single_values:
            if not (isinstance(node, ast.Name) and node.id in self.single_values):
                break
            node = self.single_values[node.id]
        return node

    def cuda_name(self, node: ast.AST) -> str:
        """Give `atomic.add` for `cuda.atomic.add` or a call of it, however it is imported, and otherwise ""."""
        name = self.file.qualify(node.func if isinstance(node, ast.Call) else node)
        return name.removeprefix("numba.cuda.") if name.startswith("numba.cuda.") else ""

    def constant(self, node: ast.expr) -> int | float | None:
        """Give the value of a literal, a global number or arithmetic on those, and otherwise None."""
        node = self.resolve(node)
        value: object = None
        match node:
            case ast.Constant():
                value = node.value
            case ast.Name() | ast.Attribute() if not self.is_local(dotted_name(node).partition(".")[0]):
                value = self.described.constants.get(dotted_name(node))
                if (added := self.version.list_additions(self.file.path).get(dotted_name(node))) and not value:
                    value = self.constant(added.value) if isinstance(added, ast.Assign) else None
            case ast.UnaryOp(ast.USub(), operand) if (inner := self.constant(operand)) is not None:
                value = -inner
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                operands = self.constant(left), self.constant(right)
                if None not in operands:
                    with contextlib.suppress(ZeroDivisionError):
                        value = _OPERATORS[type(op)](*operands)
        return value if isinstance(value, int | float) and not isinstance(value, bool) else None

    def list_globals(self, node: ast.expr) -> list[str]:
        """List the globals and closure variables that an expression reads, also through its own variables."""
        if (name := dotted_name(node := self.resolve(node))) and not self.is_local(name.partition(".")[0]):
            return [name]
        parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
        return [name for part in parts for name in self.list_globals(part)]

    def is_literal_global(self, name: str) -> bool:
        """Whether a global is set just once, to plain numbers, so that it is the same in every run."""
        file, stores = self.file, self.file.list_stores(name)
        if len(stores) != 1 or is_local(file, name, self.node):
            return False
        return file.parents[stores[0]] in file.tree.body and not read_names(file.statement_of(stores[0]))

    def as_run(self) -> "FunctionCode":
        """Return the same function without any edit."""
        return FunctionCode(dataclasses.replace(self.version, files=self.version.original), self.described)

    def new_name(self, wanted: str, also_taken: Sequence[str] = ()) -> str:
        """Give a name for a new variable: `wanted`, with a number if the function already uses that."""
        taken = {node.id for node in find_all(self.node, ast.Name)} | {*self.parameters, *also_taken}
        names = itertools.chain([wanted], (f"{wanted}{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in taken)

    @property
    def decorator(self) -> ast.expr | None:
        """Its `cuda.jit` decorator."""
        return next((node for node in self.node.decorator_list if self.cuda_name(node) == "jit"), None)

    @property
    def options(self) -> dict[str | None, ast.expr]:
        """The keywords of its decorator."""
        return {item.arg: item.value for item in getattr(self.decorator, "keywords", ())}

    def is_added_call(self, statement: ast.stmt) -> bool:
        """Whether a statement calls a device function that an edit added. Those work with blocks of whole warps."""
        call = statement.value if isinstance(statement, ast.Expr) else None
        return isinstance(call, ast.Call) and dotted_name(call.func) in self.version.list_additions(self.file.path)

    def as_text(self) -> FunctionText:
        """Write it for the compiler. Equal texts compile alike, since comments and line numbers are left out."""
        if self.node not in _TEXTS:
            _TEXTS[self.node] = self._write_text()
        return _TEXTS[self.node]

    def _write_text(self) -> FunctionText:
        original = self.as_run()
        options = ((name, value) for name, value in self.options.items() if name and name not in original.options)
        used = read_names(self.body)
        additions = [node for name, node in self.version.list_additions(self.file.path).items() if name in used]
        parameters = list(self.parameters)
        if vararg := self.node.args.vararg:
            parameters.append(f"*{vararg.arg}")
        # Under an `if` whose own line is then dropped, the body comes out indented.
        body = ast.unparse(ast.If(ast.Constant(True), self.node.body, [])).partition("\n")[2]
        return FunctionText(
            imports="\n".join(self._list_imports(used | read_names(additions))),
            additions="\n".join(map(ast.unparse, additions)),
            definition=f"def {self.node.name}({', '.join(parameters)}):\n{body}",
            options=tuple((name, ast.literal_eval(value)) for name, value in options),
        )

    def _list_imports(self, needed: set[str]) -> Iterator[str]:
        for name, full_name in sorted(self.file.imports.items()):
            if name in needed and full_name.partition(".")[0] in _LIBRARIES:
                module, _, last = full_name.rpartition(".")
                yield f"from {module} import {last} as {name}" if module else f"import {full_name} as {name}"


class KernelCode:
    """A kernel and its device functions in one version of the program, with what is known of its calls."""

    def __init__(self, version: ProgramVersion, position: int, registers: int = 0) -> None:
        self.version, self.position, self.registers = version, position, registers
        self.kernel = version.program.kernels[position]
        self.functions = [FunctionCode(version, described) for described in self.kernel.functions]
        self.main = self.functions[0]

    def edited(self, editor: Editor) -> "KernelCode":
        """Return the same kernel, with an editor's changes made."""
        return self.in_version(self.version.edited(editor))

    def in_version(self, version: ProgramVersion) -> "KernelCode":
        """Return the same kernel in another version of the program."""
        return KernelCode(version, self.position, self.registers)

    def callee(self, function: FunctionCode, call: ast.Call) -> FunctionCode | None:
        """Find the user's device function that a call is to."""
        position = function.described.callees.get(dotted_name(call.func))
        return None if position is None else self.functions[position]

    def is_same_source(self, kernel: EditableKernel) -> bool:
        """Whether a kernel of the run was compiled from the same function as this one."""
        return bool(kernel.functions) and _identify(kernel.functions[0]) == _identify(self.main.described)

    @cached_property
    def specialisations(self) -> list[EditableKernel]:
        """All the kernels that were compiled from its source, itself included."""
        return [kernel for kernel in self.version.program.kernels if self.is_same_source(kernel)]

    @cached_property
    def other_kernels(self) -> list[EditableKernel]:
        """The run's kernels that are not among its specialisations."""
        return [kernel for kernel in self.version.program.kernels if not self.is_same_source(kernel)]

    @cached_property
    def shape_facts(self) -> list[ShapeFacts]:
        """What held in the calls with each launch shape, in all its specialisations."""
        return [facts for kernel in self.specialisations for facts in kernel.shapes]

    @cached_property
    def own_functions(self) -> list[FunctionCode]:
        """Its functions that no other kernel uses, so that what held in its calls held in all of theirs."""
        shared = {_identify(function) for kernel in self.other_kernels for function in kernel.functions}
        return [function for function in self.functions if _identify(function.described) not in shared]

    @cached_property
    def ranges(self) -> dict[str, tuple[int, int]]:
        """The least and the most of each integer argument, size and length, over all the calls."""
        facts = [item.ranges for item in self.shape_facts]
        names = (name for name in facts[0] if all(name in ranges for ranges in facts))
        return {name: (min(item[name][0] for item in facts), max(item[name][1] for item in facts)) for name in names}

    def ever_overlapped(self, one: str, other: str) -> bool:
        """Whether two arguments shared memory in any call."""
        return any((min(one, other), max(one, other)) in item.overlaps for item in self.specialisations)


def _identify(function: UserFunction) -> tuple[str, str, int]:
    """Give what tells a function's source from any other's, whichever specialisation it is a part of."""
    return function.file, function.name, function.ordinal
