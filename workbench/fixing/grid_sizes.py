"""Reads and writes the ways in which programs divide a count of items by a block's size."""

import ast
from collections.abc import Iterator
from typing import Literal, NamedTuple

from workbench.fixing.launch_sites import HostArithmetic, HostFormula, find_formula
from workbench.fixing.source import as_operand, dotted_name


class DivisionStyle(NamedTuple):
    """How a grid is written. `math.ceil(n / b)` has the template `math.ceil({})` and the operator `/`."""

    template: str = "{}"
    # "up" stands for `(n + b - 1) // b`, and "," for the arguments of a function such as `ceil_div(n, b)`.
    operator: Literal["/", "//", ",", "up"] = "up"

    def write(self, items: str, divisor: str) -> str:
        """Write the number of blocks for some items."""
        if self.operator == ",":
            return self.template.format(f"{items}, {divisor}")
        if self.operator != "up":
            return self.template.format(f"{as_operand(items)} {self.operator} {as_operand(divisor)}")
        if items.isdigit() and divisor.isdigit():
            return self.template.format(-(-int(items) // int(divisor)))
        node = ast.parse(items, mode="eval").body
        binds_tightly = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.FloorDiv)
        rest = str(int(divisor) - 1) if divisor.isdigit() else f"{as_operand(divisor)} - 1"
        term = items if binds_tightly else as_operand(items)
        return self.template.format(f"({term} + {rest}) // {as_operand(divisor)}")


class GridDivision(NamedTuple):
    """A count of items divided by a block's size."""

    items: ast.expr
    divisor: ast.expr
    style: DivisionStyle = DivisionStyle()
    rounds_down: bool = False  # as `n // b` does, which covers the items only while `b` divides them


def read_division(host: HostArithmetic, node: ast.expr) -> GridDivision | None:
    """Recognise the usual ways of working out a grid."""
    match node:
        case ast.Call(ast.Name("max"), [ast.Constant(1), inner] | [inner, ast.Constant(1)]):
            found = read_division(host, inner)
            return found and found._replace(style=found.style._replace(template=f"max(1, {found.style.template})"))
        case ast.Call(ast.Name("int"), [inner]):
            found = read_division(host, inner)
            if found and found.style.operator != "up":
                return found._replace(style=found.style._replace(template=f"int({found.style.template})"))
            return found
        case ast.Call(function, [ast.BinOp(items, ast.Div(), divisor)]) if dotted_name(function).endswith("ceil"):
            return GridDivision(items, divisor, DivisionStyle(dotted_name(function) + "({})", "/"))
        case ast.Call(ast.Name(name), [items, divisor], []) if formula := find_formula(host.file, name):
            if _rounds_up(host.enter(formula, [items, divisor]), formula):
                return GridDivision(items, divisor, DivisionStyle(name + "({})", ","))
        case ast.UnaryOp(ast.USub(), ast.BinOp(ast.UnaryOp(ast.USub(), items), ast.FloorDiv(), divisor)):
            return GridDivision(items, divisor)
        # These cover one more than `items`, on which a kernel that tests `i <= n` relies.
        case ast.BinOp(ast.BinOp(items, ast.FloorDiv(), divisor), ast.Add(), ast.Constant(1)):
            return GridDivision(items, divisor, DivisionStyle("{} + 1", "//"))
        case ast.BinOp(ast.Call(ast.Name("int"), [ast.BinOp(items, ast.Div(), divisor)]), ast.Add(), ast.Constant(1)):
            return GridDivision(items, divisor, DivisionStyle("int({}) + 1", "/"))
        case ast.BinOp(top, ast.FloorDiv() | ast.Div(), divisor):
            total, size = host.evaluate(top), host.evaluate(divisor)
            for items in _list_left_terms(top):
                if total - host.evaluate(items) == size - 1:
                    return GridDivision(items, divisor)
            return GridDivision(top, divisor, rounds_down=True)
    return None


def _rounds_up(host: HostArithmetic, formula: HostFormula) -> bool:
    """Whether a function of the user's divides its first argument by its second, rounding up."""
    found = read_division(host, formula.result)
    if not found or found.rounds_down:
        return False
    return [dotted_name(found.items), dotted_name(found.divisor)] == formula.parameters


def _list_left_terms(node: ast.expr) -> Iterator[ast.expr]:
    """Yield `n + b` and then `n`, for `n + b - 1`."""
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        node = node.left
        yield node


def write_sizes(texts: list[str]) -> str:
    """Write a grid or a block: a number for one axis, and otherwise a tuple."""
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
