"""The lines that launch a kernel, and the shape that each gives in a version of the program.

A shape is worked out from the edited text and the variables that the host had, so what is replayed is what the patch
would launch.
"""

import ast
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from workbench.capture.editable import HostSample, HostValue
from workbench.fixing.code import KernelCode, ProgramVersion
from workbench.fixing.references import find_reference_outside
from workbench.fixing.source import SourceFile, assigned_names, dotted_name, find_all, is_local, list_assignments
from workbench.model.profile import Dim3, Shape

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.USub: operator.neg,
}
HOST_FUNCTIONS: dict[str, Callable[..., Any]] = {"int": int, "float": float, "min": min, "max": max}
HOST_FUNCTIONS |= {"math.ceil": math.ceil, "numpy.ceil": math.ceil, "math.floor": math.floor}


class NotArithmetic(Exception):
    """An expression is not arithmetic on numbers that are known."""


@functools.lru_cache(maxsize=64)
def list_launches(file: SourceFile) -> list[ast.Call]:
    """List the calls of the form `kernel[grid, block](...)` or `kernel.forall(n)(...)`."""

    def is_launch(callee: ast.expr) -> bool:
        if isinstance(callee, ast.Subscript):
            return isinstance(callee.slice, ast.Tuple) and len(callee.slice.elts) >= 2
        return isinstance(callee, ast.Call) and isinstance(callee.func, ast.Attribute) and callee.func.attr == "forall"

    return [call for call in find_all(file.tree, ast.Call) if is_launch(call.func)]


@functools.lru_cache(maxsize=4096)
def find_definition(file: SourceFile, name: str, at: ast.AST) -> ast.expr | None:
    """Find the value that a host variable has at a node, if a single plain assignment gives it."""
    statement = file.statement_of(at)
    scope = file.scope_of(statement)
    for inner in (statement, *file.ancestors(statement)):
        if inner is scope:
            break
        if (
            isinstance(inner, ast.For | ast.While | ast.With)
            and inner is not statement
            and name in assigned_names(inner)
        ):
            return None
        if isinstance(inner, ast.stmt):
            block = file.block_of(inner)
            for earlier in reversed(block[: block.index(inner)]):
                if name in assigned_names(earlier) and not isinstance(earlier, ast.FunctionDef | ast.ClassDef):
                    return _find_value(earlier, name)
    if is_local(file, name, at):
        return None
    stores = [node for node in file.list_stores(name) if not is_local(file, name, node)]
    if len(stores) == 1 and (only := file.statement_of(stores[0])) in file.tree.body and scope is not file.tree:
        return _find_value(only, name)
    return None


def _find_value(statement: ast.stmt, name: str) -> ast.expr | None:
    return next((value for target, value in list_assignments(statement) if dotted_name(target) == name), None)


class HostFormula(NamedTuple):
    """A function such as `def ceil_div(a, b)`, which only returns an expression."""

    parameters: list[str]
    result: ast.expr


def find_formula(file: SourceFile, name: str) -> HostFormula | None:
    """Find the file's only function of a name, if it is a formula."""
    match file.list_functions(name):
        case [
            ast.FunctionDef(_, arguments, [ast.Return(result)] | [ast.Expr(ast.Constant()), ast.Return(result)], [])
        ] if result:
            return HostFormula([item.arg for item in arguments.args], result)
    return None


class HostArithmetic:
    """Evaluates the host's expressions from the values that its variables had at a launch.

    With `uses_definitions`, a variable that one assignment defines is worked out from that assignment instead.
    """

    def __init__(self, file: SourceFile, variables: Mapping[str, HostValue], uses_definitions: bool) -> None:
        self.file, self.variables, self.uses_definitions = file, variables, uses_definitions

    def evaluate(self, node: ast.expr) -> Any:
        """Give an expression's value, or raise `NotArithmetic`."""
        try:
            return self._evaluate(node)
        except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError):
            raise NotArithmetic from None

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(value) | float(value)):
                return value
            case ast.Name() | ast.Attribute():
                return self._look_up(node)
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self._evaluate(left), self._evaluate(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self._evaluate(operand))
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self._evaluate, items))
            case ast.Subscript(_, ast.Constant(str())):
                return self.variables[ast.unparse(node)]
            case ast.Subscript(value, index):
                return self._evaluate(value)[self._evaluate(index)]
            case ast.Call(ast.Name("len"), [array]):
                return self._evaluate(ast.Attribute(array, "shape"))[0]
            case ast.Call(ast.Name(name), arguments, []) if formula := find_formula(self.file, name):
                return self.enter(formula, arguments).evaluate(formula.result)
            case ast.Call(function, arguments, []):
                return HOST_FUNCTIONS[self.file.qualify(function)](*map(self._evaluate, arguments))
        raise NotArithmetic

    def enter(self, formula: HostFormula, arguments: Sequence[ast.expr]) -> "HostArithmetic":
        """Return the arithmetic inside a call of a formula."""
        if len(arguments) != len(formula.parameters):
            raise NotArithmetic
        passed = dict(zip(formula.parameters, map(self.evaluate, arguments), strict=True))
        return HostArithmetic(self.file, {**self.variables, **passed}, uses_definitions=False)

    def _look_up(self, node: ast.Name | ast.Attribute) -> Any:
        name = dotted_name(node)
        if (
            self.uses_definitions
            and isinstance(node, ast.Name)
            and (definition := find_definition(self.file, name, node))
        ):
            try:
                return self.evaluate(definition)
            except NotArithmetic:
                pass
        array, _, attribute = name.rpartition(".")
        if attribute == "size" and isinstance(shape := self.variables.get(f"{array}.shape"), tuple):
            return math.prod(shape)
        return self.variables[name]


def as_dim3(value: Any) -> Dim3:
    """Fill out a grid or a block to three axes, or raise `NotArithmetic` if Numba would not take it."""
    sizes = value if isinstance(value, tuple) else (value,)
    if not (0 < len(sizes) <= 3 and all(isinstance(size, int) for size in sizes)):
        raise NotArithmetic
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


@dataclass(frozen=True, eq=False)
class LaunchSite:
    """A line that launched a kernel, and the host's variables at some of its launches."""

    original: SourceFile | None
    line: int
    samples: tuple[HostSample, ...]

    @property
    def place(self) -> str:
        """Its file and line, as messages give them."""
        return f"{self.samples[0].file.rpartition('/')[2]}:{self.line}"

    @cached_property
    def _ordinal(self) -> int | None:
        """Its position among its file's launches, which edits neither add nor remove."""
        launches = list_launches(self.original) if self.original else []
        here = [at for at, call in enumerate(launches) if call.lineno <= self.line <= (call.end_lineno or 0)]
        return here[0] if len(here) == 1 else None

    def file(self, version: ProgramVersion) -> SourceFile:
        """Its file in a version of the program."""
        return version.files[self.samples[0].file]

    def call(self, version: ProgramVersion) -> ast.Call | None:
        """Its call in a version of the program, unless the kernel is configured in one place and called in another."""
        return None if self._ordinal is None else list_launches(self.file(version))[self._ordinal]

    @cached_property
    def uses_definitions(self) -> bool | None:
        """The setting of `HostArithmetic` that gives its recorded shapes, or None if neither does."""
        if self.original is None or self._ordinal is None:
            return None
        for uses_definitions in True, False:
            try:
                if all(
                    self._evaluate(self.original, sample, uses_definitions) == sample.shape for sample in self.samples
                ):
                    return uses_definitions
            except NotArithmetic:
                pass
        return None

    def shape(self, version: ProgramVersion, sample: HostSample) -> Shape:
        """The shape that one of its launches has in a version of the program. Raises `NotArithmetic`."""
        if sample.file not in version.files or self.file(version) is self.original or self.uses_definitions is None:
            return sample.shape
        return self._evaluate(self.file(version), sample, self.uses_definitions)

    def _evaluate(self, file: SourceFile, sample: HostSample, uses_definitions: bool) -> Shape:
        assert self._ordinal is not None
        call, host = list_launches(file)[self._ordinal], HostArithmetic(file, sample.variables, uses_definitions)
        if isinstance(forall := call.func, ast.Call) and forall.args:
            given = read_forall_block(forall)
            size = (given and host.evaluate(given)) or sample.shape.block[0]
            blocks = math.ceil(host.evaluate(forall.args[0]) / size)
            return Shape((blocks, 1, 1), as_dim3(size), sample.shape.dynamic_shared_bytes)
        grid, block = read_configuration(call)
        return Shape(as_dim3(host.evaluate(grid)), as_dim3(host.evaluate(block)), sample.shape.dynamic_shared_bytes)


def read_forall_block(forall: ast.Call) -> ast.expr | None:
    """Give the block size in `kernel.forall(n, 256)`. Without one, Numba chooses it."""
    if len(forall.args) > 1:
        return forall.args[1]
    return next((item.value for item in forall.keywords if item.arg == "tpb"), None)


def read_configuration(call: ast.Call | None) -> tuple[ast.expr, ast.expr]:
    """Give the grid and the block between a launch's brackets, or raise `NotArithmetic` if it has none."""
    if not (call and isinstance(call.func, ast.Subscript) and isinstance(call.func.slice, ast.Tuple)):
        raise NotArithmetic
    grid, block, *_ = call.func.slice.elts
    return grid, block


def find_sites(code: KernelCode) -> list[LaunchSite]:
    """List the lines that launched any specialisation of a kernel."""
    known = code.version.sites
    if code.position not in known:
        known[code.position] = _list_sites(code)
    return known[code.position]


def _list_sites(code: KernelCode) -> list[LaunchSite]:
    samples = [sample for kernel in code.specialisations for sample in kernel.samples]
    places = dict.fromkeys((sample.file, sample.line) for sample in samples)
    return [
        LaunchSite(code.version.original.get(file), line, tuple(s for s in samples if (s.file, s.line) == (file, line)))
        for file, line in places
    ]


def find_shape(code: KernelCode, sample: HostSample) -> Shape:
    """The shape that a launch of a kernel has in its version of the program."""
    site = next(site for site in find_sites(code) if any(sample is own for own in site.samples))
    return site.shape(code.version, sample)


def list_shapes(code: KernelCode) -> Iterator[Shape]:
    """Yield the shape of each sampled launch of a kernel, in its version of the program."""
    for site in find_sites(code):
        yield from (site.shape(code.version, sample) for sample in site.samples)


def list_edited_and_recorded_shapes(code: KernelCode) -> list[Shape]:
    """List the shapes of a kernel's sampled launches as edited so far, and those of all its launches as recorded."""
    return [*list_shapes(code), *(facts.shape for facts in code.shape_facts)]


def find_other_reference(code: KernelCode) -> str:
    """Give a place that names a kernel but did not launch it in this run, or "" if there is none."""
    launched = {call.func for site in find_sites(code) if (call := site.call(code.version))}
    return find_reference_outside(code.main, launched)


def has_fixed_blocks(code: KernelCode) -> bool:
    """Whether the source gives the block of each of a kernel's launches in plain numbers, so that no run has others."""
    try:
        for site in find_sites(code):
            _, block = read_configuration(site.call(code.version))
            if not site.uses_definitions or read_fixed_value(site.file(code.version), block) is None:
                return False
    except NotArithmetic:
        return False
    return not find_other_reference(code)


def read_fixed_value(file: SourceFile, node: ast.expr) -> Any:
    """Give the value of a host's expression if the source gives it in plain numbers, and otherwise None."""
    try:
        return HostArithmetic(file, {}, uses_definitions=True).evaluate(node)
    except NotArithmetic:
        return None


def list_configurations(code: KernelCode) -> Iterator[tuple[LaunchSite, ast.expr, ast.expr]]:
    """Yield each of a kernel's launches that has brackets, with the grid and the block between them."""
    for site in find_sites(code):
        if (call := site.call(code.version)) and isinstance(call.func, ast.Subscript):
            yield site, *read_configuration(call)


def count_written_axes(code: KernelCode) -> int:
    """Count the axes along which the text of a kernel's launches may have several threads, in this run or another."""
    counts = [1]
    for site, grid, block in list_configurations(code):
        host = HostArithmetic(site.file(code.version), site.samples[0].variables, uses_definitions=False)
        counts += _count_axes_of(host, grid), _count_axes_of(host, block)
    return max(counts)


def _count_axes_of(host: HostArithmetic, node: ast.expr) -> int:
    """Count the axes of a grid or a block, without those at its end that are always 1."""
    match node:
        case ast.Tuple(sizes) | ast.List(sizes):
            used = (count for count, size in enumerate(sizes, 1) if read_fixed_value(host.file, size) != 1)
            return max(used, default=1)
        case ast.IfExp(_, one, other):
            return max(_count_axes_of(host, one), _count_axes_of(host, other))
        case ast.Name(name) if definition := find_definition(host.file, name, node):
            return _count_axes_of(host, definition)
    try:
        value = host.evaluate(node)
    except NotArithmetic:
        return 1
    return len(value) if isinstance(value, tuple) else 1
