"""Traces a float64 value back through the Python source to the bare literal that made it one."""

import ast
import textwrap
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from workbench.model.profile import Line

_KEEP_TYPE = {"abs", "min", "max", "pow", "round"}  # as the functions of `math` do


@dataclass(frozen=True)
class Literal:
    """A bare float or complex constant in the source."""

    line: Line
    text: str


@dataclass(frozen=True)
class _Variable:
    function: ast.FunctionDef
    name: str


@dataclass(frozen=True)
class _Result:
    """What the functions of this name return."""

    function_name: str


_Node = ast.expr | _Variable | _Result


def nearest_literals(sources: Mapping[str, Mapping[int, str]]) -> dict[Line, Literal]:
    """Find, for each line that a bare float or complex literal reaches, the one that is fewest assignments away.

    One search from all the literals at once serves every line, so the time is linear in the size of the source.
    """
    functions = [(file, function) for file, lines in sources.items() for function in _parse_functions(lines)]
    inputs = _trace_values([function for _, function in functions])
    literals: dict[_Node, Literal] = {}
    for file, function in functions:
        for value in _expressions(function):
            if constant := next(filter(_is_bare_literal, _operands(value)), None):
                literals[value] = Literal(Line(file, constant.lineno), repr(constant.value))
    distances = _spread_literals(literals, inputs)

    values_on: dict[Line, list[ast.expr]] = {}
    # Outer functions come first, so that a nested function's own lines replace theirs.
    for file, function in sorted(functions, key=lambda pair: -len(_span(pair[1]))):
        values_on.update({Line(file, number): [] for number in _span(function)})
        for value in filter(literals.__contains__, _values(function)):
            for number in _span(value):
                values_on[Line(file, number)].append(value)
    return {line: literals[min(values, key=distances.__getitem__)] for line, values in values_on.items() if values}


def _trace_values(functions: Sequence[ast.FunctionDef]) -> dict[_Node, list[_Node]]:
    """Map each expression, variable and function result to those that it takes its type from."""
    inputs: dict[_Node, list[_Node]] = defaultdict(list)
    calls: dict[str, list[ast.Call]] = defaultdict(list)
    for function in functions:
        for name, value in _assignments(function):
            inputs[_Variable(function, name)].append(value)
        for node in ast.walk(function):
            if isinstance(node, ast.Call):
                calls[_callee(node)].append(node)
            elif isinstance(node, ast.Return) and node.value:
                inputs[_Result(function.name)].append(node.value)
        for value in _expressions(function):
            for operand in _operands(value):
                if isinstance(operand, ast.Name):
                    inputs[value].append(_Variable(function, operand.id))
                elif isinstance(operand, ast.Call):
                    inputs[value].append(_Result(_callee(operand)))
    for function in functions:
        for call in calls[function.name]:
            for parameter, argument in zip(function.args.args, call.args, strict=False):
                inputs[_Variable(function, parameter.arg)].append(argument)
    return inputs


def _spread_literals(literals: dict[_Node, Literal], inputs: Mapping[_Node, Sequence[_Node]]) -> dict[_Node, int]:
    """Add to `literals` each node that one reaches, and return how many steps each node is from its literal."""
    users: dict[_Node, list[_Node]] = defaultdict(list)
    for node, its_inputs in inputs.items():
        for each in its_inputs:
            users[each].append(node)
    distances = dict.fromkeys(literals, 0)
    pending = deque(literals)
    while pending:
        node = pending.popleft()
        for user in users[node]:
            if user not in distances:
                nearest = next(each for each in inputs[user] if distances.get(each) == distances[node])
                literals[user], distances[user] = literals[nearest], distances[node] + 1
                pending.append(user)
    return distances


def _is_bare_literal(node: ast.AST) -> TypeGuard[ast.Constant]:
    return isinstance(node, ast.Constant) and isinstance(node.value, float | complex)


def _parse_functions(lines: Mapping[int, str]) -> Iterator[ast.FunctionDef]:
    """Parse each function alone, since the lines between functions are not kept."""
    for start, text in lines.items():
        if not text.lstrip().startswith("def "):
            continue
        indent, body = len(text) - len(text.lstrip()), [text]
        while (line := lines.get(start + len(body))) is not None and (
            not line[: indent + 1].strip() or line.lstrip().startswith((")", "#"))
        ):
            body.append(line)
        try:
            tree = ast.parse(textwrap.dedent("\n".join(body)))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        yield from (node for node in ast.increment_lineno(tree, start - 1).body if isinstance(node, ast.FunctionDef))


def _span(node: ast.FunctionDef | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _values(function: ast.FunctionDef) -> Iterator[ast.expr]:
    """Each expression that a statement computes with. `total += x` computes with `total` too."""
    for node in ast.walk(function):
        if isinstance(node, ast.AugAssign):
            yield node.target
        if isinstance(node, ast.stmt) and (value := getattr(node, "value", None) or getattr(node, "test", None)):
            yield value
            # A cast or a call that ends the statement hides nothing from it.
            if isinstance(value, ast.Call):
                yield from (part for part in value.args if any(isinstance(n, ast.Name) for n in ast.walk(part)))


def _expressions(function: ast.FunctionDef) -> list[ast.expr]:
    """List, once each, the expressions that are computed with, assigned to a variable or passed to a function."""
    assigned = (value for _, value in _assignments(function))
    passed = (argument for node in ast.walk(function) if isinstance(node, ast.Call) for argument in node.args)
    return list(dict.fromkeys([*_values(function), *assigned, *passed]))


def _assignments(function: ast.FunctionDef) -> Iterator[tuple[str, ast.expr]]:
    """Each variable's name, with an expression that it is assigned."""
    for node in ast.walk(function):
        if isinstance(node, ast.Assign | ast.AugAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                pairs = [(target, node.value)]
                if isinstance(target, ast.Tuple):
                    values = node.value.elts if isinstance(node.value, ast.Tuple) else [node.value] * len(target.elts)
                    pairs = list(zip(target.elts, values, strict=False))
                yield from ((each.id, value) for each, value in pairs if isinstance(each, ast.Name))


def _operands(value: ast.expr) -> Iterator[ast.AST]:
    """The parts that decide an expression's type: not an array's index, nor what a cast is given."""
    pending: list[ast.AST] = [value]
    for node in pending:
        yield node
        if isinstance(node, ast.Call):
            of_math = isinstance(node.func, ast.Attribute) and getattr(node.func.value, "id", "") == "math"
            pending += node.args if of_math or _callee(node) in _KEEP_TYPE else []
        elif isinstance(node, ast.IfExp):
            pending += [node.body, node.orelse]
        elif not isinstance(node, ast.Subscript):
            pending += ast.iter_child_nodes(node)
