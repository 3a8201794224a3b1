"""Split a flat thread index the other way round, so that the other coordinate changes fastest."""

import ast
from collections.abc import Iterator, Sequence

from workbench.fixing.code import FunctionCode, KernelCode
from workbench.fixing.editor import Editor
from workbench.fixing.guards import describe_coverage, list_partial_shapes
from workbench.fixing.rule import Edit, FixRule, RuleInput, join_assumptions, place_of
from workbench.fixing.source import as_operand, dotted_name, find_all, is_same
from workbench.fixing.threads import find_coverage, find_index_names, is_early_return, list_upper_bounds


def _propose(given: RuleInput) -> Iterator[Edit]:
    code = _use_remainders(given.code)
    main, file = code.main, code.main.file
    if (coverage := find_coverage(code)) not in ("guarded", "strided"):
        return
    # A grid that stops short reaches other items after the edit, and only a copied call can show that.
    copied = {call.sample.shape for kernel in code.specialisations for call in kernel.calls}
    if list_partial_shapes(code) - copied:
        return
    bounds = [
        (value, bound)
        for statement in find_all(main.body, ast.If)
        for value, bound, is_strict in list_upper_bounds(statement.test, is_early_return(statement))
        if is_strict
    ]
    totals: dict[str, ast.expr | None] = dict.fromkeys(find_index_names(main))
    totals |= {dotted_name(value): bound for value, bound in bounds if dotted_name(value) in totals}
    for loop in find_all(main.body, ast.For):
        if isinstance(loop.iter, ast.Call) and len(loop.iter.args) == 3 and loop in main.body:
            totals[dotted_name(loop.target)] = loop.iter.args[1]
    for name, total in totals.items():
        uses = main.list_loads(name)
        splits = [file.parents[use] for use in uses if not any(use is value for value, _ in bounds)]
        divisors = [_read_divisor(split, name) for split in splits]
        if not (divisors and (divisor := divisors[0]) and all(item and is_same(item, divisor) for item in divisors)):
            continue
        other = (
            _find_other_length(code, total, divisor) if total else _find_tested_length(main, bounds, splits, divisor)
        )
        if not other:
            continue
        editor = Editor()
        for split in splits:
            assert isinstance(split, ast.expr)
            if isinstance(split, ast.BinOp):
                editor.replace(file, split, f"{name} {'//' if isinstance(split.op, ast.Mod) else '%'} {other}")
            else:
                editor.replace(file, split, f"{name} % {other}, {name} // {other}")
        divides = f"{ast.unparse(total)} is a multiple of {ast.unparse(divisor)}" if total and "//" in other else ""
        assumes = join_assumptions(divides, describe_coverage(code) if coverage == "guarded" else "")
        yield Edit(code.version.edited(editor), f"Split {name} the other way round", place_of(main, uses[-1]), assumes)


def _use_remainders(code: KernelCode) -> KernelCode:
    """Write `p % n` for `p - q * n`, where `q` is `p // n`."""
    main, editor = code.main, Editor()
    for node in find_all(main.body, ast.BinOp):
        match node:
            case ast.BinOp(ast.Name(name), ast.Sub(), ast.BinOp(left, ast.Mult(), right)):
                for quotient, length in (main.resolve(left), right), (main.resolve(right), left):
                    is_quotient = isinstance(quotient, ast.BinOp) and isinstance(quotient.op, ast.FloorDiv)
                    divisor = _read_divisor(quotient, name)
                    if is_quotient and divisor and is_same(divisor, length) and len(main.stores.get(name, ())) == 1:
                        editor.replace(main.file, node, f"{name} % {as_operand(main.file.text_of(length))}")
    return code.edited(editor) if editor else code


def _find_tested_length(
    main: FunctionCode, bounds: Sequence[tuple[ast.expr, ast.expr]], splits: Sequence[ast.AST], divisor: ast.expr
) -> str:
    """Give the quotient's bound, if the quotient and the remainder are both tested, or else ""."""
    tested = {
        type(value.op): bound
        for name, bound in bounds
        if isinstance(value := main.resolve(name), ast.BinOp) and value in splits
    }
    is_whole = ast.Mod in tested and is_same(main.resolve(tested[ast.Mod]), main.resolve(divisor))
    return as_operand(main.file.text_of(tested[ast.FloorDiv])) if is_whole and ast.FloorDiv in tested else ""


def _read_divisor(node: ast.AST, name: str) -> ast.expr | None:
    """Give `n`, for `name // n`, `name % n` or `divmod(name, n)`."""
    match node:
        case ast.BinOp(left, ast.FloorDiv() | ast.Mod(), divisor) | ast.Call(ast.Name("divmod"), [left, divisor]):
            return divisor if dotted_name(left) == name else None
    return None


def _find_other_length(code: KernelCode, total: ast.expr, length: ast.expr) -> str:
    """Give the text of the factor by which `length` makes `total`, or "" if the code does not show it."""
    main = code.main
    quotient = f"({as_operand(main.file.text_of(total))} // {as_operand(main.file.text_of(length))})"
    total, length = main.resolve(total), main.resolve(length)
    if isinstance(total, ast.BinOp) and isinstance(total.op, ast.Mult):
        for one, other in (total.left, total.right), (total.right, total.left):
            if is_same(main.resolve(one), length):
                return as_operand(main.file.text_of(other))
    if (
        isinstance(total, ast.Attribute)
        and total.attr == "size"
        and f"{dotted_name(total.value)}.shape[2]" not in code.ranges
    ):
        array = dotted_name(total.value)
        lengths = [f"{array}.shape[0]", f"{array}.shape[1]"]
        if ast.unparse(length) in lengths:
            lengths.remove(ast.unparse(length))
            return lengths[0]
    # Both are the same in every call, so it can be seen that one divides the other.
    known = [code.ranges.get(ast.unparse(node), (main.constant(node),) * 2) for node in (total, length)]
    whole, part = (least if least == most else None for least, most in known)
    return quotient if whole and part and whole % part == 0 else ""


RULE = FixRule(
    "split-order",
    "The remainder changes from one thread to the next, so it should be the index of neighbouring elements.",
    _propose,
)
