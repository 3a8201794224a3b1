"""Keep arithmetic in float32 where a literal, a global, a scalar argument or an integer makes it float64."""

import ast
from collections.abc import Iterator, Sequence

from workbench.fixing.code import FunctionCode, KernelCode
from workbench.fixing.editor import Editor
from workbench.fixing.rule import Edit, FixRule, RuleInput
from workbench.fixing.source import dotted_name, find_all, list_assignments, read_names
from workbench.fixing.value_types import (
    STRAY_FLOAT64,
    WIDE_INTEGERS,
    KernelTypes,
    divides_integers,
    find_cast,
    is_integer,
    is_math_function,
)

_TOO_WIDE = (STRAY_FLOAT64, *WIDE_INTEGERS)


def _propose(given: RuleInput) -> Iterator[Edit]:
    code = given.code
    has_random = any(
        function.cuda_name(call).endswith("float32")
        for function in code.functions
        for call in find_all(function.body, ast.Call)
    )
    arguments = code.kernel.arguments.values()
    dtypes = {kind.dtype for kind in arguments} | {field.dtype for kind in arguments for field in kind.fields}
    if not has_random and "float32" not in dtypes:
        return
    everywhere = code.functions
    yield from _narrow(code, "Keep the arithmetic in float32", everywhere)
    yield from _narrow(code, "Do all the arithmetic in float32", everywhere, thorough=True)
    yield from _narrow(
        code, "Keep the arithmetic in float32, and only the sums in float64", everywhere, keeps_sums=True
    )
    if len(own := code.own_functions) < len(everywhere):
        yield from _narrow(code, "Keep the arithmetic in float32, but not in functions that other kernels call", own)
    if len(everywhere) > 1:
        for function in everywhere:
            title = f"Do the arithmetic of {function.node.name} in float32"
            yield from _narrow(code, title, [function], thorough=True)


def _narrow(
    code: KernelCode, title: str, functions: Sequence[FunctionCode], thorough: bool = False, keeps_sums: bool = False
) -> Iterator[Edit]:
    types, editor, places = KernelTypes(code, set(functions), thorough), Editor(), []
    for function in functions:
        found = _Conversions(types, function, keeps_sums)
        if not (found.nodes or found.parameters):
            continue
        cast = editor.spell(function.file, "numba.float32")
        if found.parameters:
            editor.insert_before(
                function.file, function.body[0], [f"{name} = {cast}({name})" for name in found.parameters]
            )
        for node in found.nodes:
            editor.wrap(function.file, node, cast)
        places.append((function.file.path, (found.nodes or function.body)[0].lineno))
    if editor:
        yield Edit(code.version.edited(editor), title, places[0])


class _Conversions:
    """Finds the expressions and parameters of a function that must be converted, for its types to be those wanted."""

    def __init__(self, types: KernelTypes, function: FunctionCode, keeps_sums: bool) -> None:
        self.types, self.function = types, function
        loops = [node for node in find_all(function.body, ast.stmt) if isinstance(node, ast.For | ast.While)]
        self.sums = {dotted_name(node.target) for node in find_all(loops, ast.AugAssign)} if keeps_sums else set()
        wanted = [node for parent in find_all(function.body, ast.AST) for node in self._list_needing_float32(parent)]
        nodes = [
            node
            for node in wanted
            if types.of(function, node) in _TOO_WIDE and not divides_integers(types, function, node)
        ]
        arguments, used = types.arguments[function], read_names(function.body)
        self.parameters = [
            name
            for name in function.parameters
            if arguments.get(name) == STRAY_FLOAT64 and name in used
            if types.variables[function][name] == "float32" or sum(dotted_name(node) == name for node in nodes) > 1
        ]
        self.nodes = [node for node in nodes if dotted_name(node) not in self.parameters]

    def _is_float32(self, *nodes: ast.expr) -> bool:
        return self.types.join(self.function, (self.types.of(self.function, node) for node in nodes)) == "float32"

    def _list_needing_float32(self, node: ast.AST) -> Iterator[ast.expr]:
        """Yield the operands of a node that would make it float64, unless they are float32."""
        types, function = self.types, self.function
        for target, value in list_assignments(node):
            is_first = target not in getattr(node, "targets", ())[1:]  # `a = b = 0` has one value to convert
            if isinstance(target, ast.Name) and is_first and target.id not in self.sums and self._is_float32(target):
                yield value
        match node:
            case ast.BinOp(left, op, right) if self._is_float32(node):
                yield left
                if not (isinstance(op, ast.Pow) and is_integer(types.of(function, right))):
                    yield right
            case ast.AugAssign(target, op, value) if self._is_float32(target) and not isinstance(op, ast.Pow):
                yield value
            case ast.Compare(left, _, others) if self._is_float32(left, *others):
                yield from (side for side in (left, *others) if not self._is_exact_constant(side))
            case ast.IfExp(_, body, orelse) if self._is_float32(node):
                yield from (body, orelse)
            case ast.Return(result) if result and types.results[function] == "float32":
                yield result
            case ast.Call(callee, arguments) if not find_cast(function, callee):
                name = function.file.qualify(callee)
                if called := types.code.callee(function, node):
                    pairs = zip(called.parameters, arguments, strict=False)
                    yield from (argument for name, argument in pairs if types.arguments[called].get(name) == "float32")
                elif (is_math_function(name) or name in ("min", "max", "float")) and self._is_float32(node):
                    yield from arguments

    def _is_exact_constant(self, node: ast.expr) -> bool:
        """Whether float32 holds a constant exactly. The compiler then compares with it in float32."""
        value = self.function.constant(node)
        return value is not None and abs(value) < 2**12 and value * 2**12 % 1 == 0


RULE = FixRule(
    "float32",
    "A Python float or an integer turns float32 arithmetic into float64, which is slower and needs conversions.",
    _propose,
    rounds=True,
)
