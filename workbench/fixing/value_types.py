"""Works out the type of each variable and expression in a kernel, nearly as Numba does.

It only guides the rules. A wrong answer costs an edit, since every edit is compiled and verified.
"""

import ast
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace

from workbench.capture.editable import ArgumentType, RecordField
from workbench.fixing.code import FunctionCode, KernelCode
from workbench.fixing.source import dotted_name, find_all, list_assignments

# A float64 that comes only from literals, globals, scalar arguments and integers, so that nobody asked for it.
STRAY_FLOAT64 = "stray float64"
UNKNOWN = "unknown"
NUMBERS = {f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)} | {"float32", "float64"}
FLOATS = ("float32", STRAY_FLOAT64, "float64")
WIDE_INTEGERS = ("int32", "uint32", "int64", "uint64")  # with a float32, these give a float64
_PASSES = 4


@dataclass(frozen=True)
class ArrayValue:
    """An array. Its `owners` are the kernel's arguments that it may be a part of, or a label such as `shared tile`."""

    dtype: str
    ndim: int
    owners: frozenset[str]
    fields: tuple[RecordField, ...] = ()

    @property
    def may_be_local(self) -> bool:
        """Whether it may be a `cuda.local.array`."""
        return any(owner.startswith("local ") for owner in self.owners)


@dataclass(frozen=True)
class RecordValue:
    """One record."""

    fields: tuple[RecordField, ...]


ValueType = str | ArrayValue | RecordValue | tuple["ValueType", ...] | None  # None until it is known


def is_integer(kind: ValueType) -> bool:
    """Whether a type is an integer."""
    return isinstance(kind, str) and kind.startswith(("int", "uint"))


def list_indices(subscript: ast.Subscript) -> list[ast.expr]:
    """The indices between a subscript's brackets."""
    return subscript.slice.elts if isinstance(subscript.slice, ast.Tuple) else [subscript.slice]


class KernelTypes:
    """The types in a kernel's functions.

    In the `narrowed` functions, the types are those wanted: a stray float64 that meets a float32 becomes one. With
    `thorough`, so does every stray float64 there that is not a constant.
    """

    def __init__(self, code: KernelCode, narrowed: Set[FunctionCode] = frozenset(), thorough: bool = False) -> None:
        self.code, self.narrowed, self.thorough = code, narrowed, thorough
        self.variables: dict[FunctionCode, dict[str, ValueType]] = {function: {} for function in code.functions}
        self.arguments: dict[FunctionCode, dict[str, ValueType]] = {function: {} for function in code.functions}
        self.results: dict[FunctionCode, ValueType] = dict.fromkeys(code.functions)
        for name, kind in code.kernel.arguments.items():
            if kind.ndim is None:
                self._pass(code.main, name, _find_scalar_type(kind))
            else:
                self._pass(code.main, name, ArrayValue(kind.dtype, kind.ndim, frozenset([name]), kind.fields))
        for _ in range(_PASSES + len(code.functions)):
            for function in code.functions:
                self._read_function(function)

    def _read_function(self, function: FunctionCode) -> None:
        for statement in find_all(function.body, ast.stmt):
            for target, value in list_assignments(statement):
                self._assign(function, target, self.of(function, value))
            match statement:
                case ast.AugAssign(target, op, value):
                    self._assign(function, target, self.of(function, ast.BinOp(target, op, value)))
                case ast.For(target, iterable):
                    self._assign(function, target, self._find_item(function, iterable))
                case ast.Return(result) if result:
                    self.results[function] = self.join(function, [self.results[function], self.of(function, result)])
        for call in find_all(function.body, ast.Call):
            if callee := self.code.callee(function, call):
                named = [(item.arg or "", item.value) for item in call.keywords]
                for name, argument in [*zip(callee.parameters, call.args, strict=False), *named]:
                    self._pass(callee, name, self.of(function, argument))

    def _pass(self, function: FunctionCode, name: str, kind: ValueType) -> None:
        self.arguments[function][name] = self.join(function, [self.arguments[function].get(name), kind])
        self._assign(function, ast.Name(name), kind)

    def _assign(self, function: FunctionCode, target: ast.expr, kind: ValueType) -> None:
        if isinstance(target, ast.Name):
            variables = self.variables[function]
            if kind == STRAY_FLOAT64 and self.thorough and function in self.narrowed:
                kind = "float32"
            variables[target.id] = self.join(function, [variables.get(target.id), kind])
        elif isinstance(target, ast.Tuple) and kind is not None:
            for position, item in enumerate(target.elts):
                is_known = isinstance(kind, tuple) and position < len(kind)
                self._assign(function, item, kind[position] if isinstance(kind, tuple) and is_known else UNKNOWN)

    def _find_item(self, function: FunctionCode, iterable: ast.expr) -> ValueType:
        if isinstance(iterable, ast.Call) and dotted_name(iterable.func) == "range":
            return "int64"
        kind = self.of(function, iterable)
        if isinstance(kind, tuple):
            return self.join(function, kind)
        return _index_array(kind, 1) if isinstance(kind, ArrayValue) else kind and UNKNOWN

    def join(self, function: FunctionCode, kinds: Iterable[ValueType]) -> ValueType:
        """The type that holds values of all these types, and that arithmetic on them gives."""
        joined = None
        for kind in kinds:
            joined = self._join_two(function, joined, kind)
        return joined

    def _join_two(self, function: FunctionCode, one: ValueType, other: ValueType) -> ValueType:
        if one is None or other is None or one == other:
            return one or other
        if isinstance(one, ArrayValue) and isinstance(other, ArrayValue):
            return replace(one, owners=one.owners | other.owners)
        if isinstance(one, tuple) and isinstance(other, tuple):
            return tuple(self._join_two(function, *pair) for pair in zip(one, other, strict=False))
        pair = {one, other}
        if not pair <= {*NUMBERS, STRAY_FLOAT64, "bool"}:
            return UNKNOWN
        if "float64" in pair:
            return "float64"
        if "float32" in pair:
            return (
                STRAY_FLOAT64 if function not in self.narrowed and pair & {STRAY_FLOAT64, *WIDE_INTEGERS} else "float32"
            )
        return STRAY_FLOAT64 if STRAY_FLOAT64 in pair else "int64"

    def of(self, function: FunctionCode, node: ast.expr) -> ValueType:
        """The type of an expression."""
        kind = self._find(function, node)
        is_narrowed = kind == STRAY_FLOAT64 and self.thorough and function in self.narrowed
        if is_narrowed and not is_constant(function, node) and not divides_integers(self, function, node):
            return "float32"
        return kind

    def _find(self, function: FunctionCode, node: ast.expr) -> ValueType:
        match node:
            case ast.Constant(value):
                return {bool: "bool", int: "int64", float: STRAY_FLOAT64}.get(type(value), UNKNOWN)
            case ast.Name(name) if function.is_local(name):
                return self.variables[function].get(name)
            case ast.Attribute(value, attribute) | ast.Subscript(value, ast.Constant(str(attribute))) if (
                not dotted_name(value) or function.is_local(dotted_name(value).partition(".")[0])
            ):
                array = self.of(function, value)
                if dtype := next((item.dtype for item in getattr(array, "fields", ()) if item.name == attribute), ""):
                    return replace(array, dtype=dtype, fields=()) if isinstance(array, ArrayValue) else dtype
                if attribute == "shape" and isinstance(array, ArrayValue):
                    return ("int64",) * array.ndim
                return array and ("int64" if attribute in ("size", "ndim") else UNKNOWN)
            case ast.Name() | ast.Attribute():
                return _find_global(function, node)
            case ast.Subscript(value):
                return self._find_element(self.of(function, value), list_indices(node))
            case ast.BinOp(left, op, right):
                return self._find_result(function, self.of(function, left), op, self.of(function, right))
            case ast.UnaryOp(op, operand):
                return "bool" if isinstance(op, ast.Not) else self.of(function, operand)
            case ast.Compare() | ast.BoolOp():
                return "bool"
            case ast.IfExp(_, body, orelse):
                return self.join(function, [self.of(function, body), self.of(function, orelse)])
            case ast.Tuple(items):
                return tuple(self.of(function, item) for item in items)
            case ast.Call():
                return self._find_returned(function, node)
        return UNKNOWN

    def _find_element(self, whole: ValueType, indices: Sequence[ast.expr]) -> ValueType:
        if isinstance(whole, ArrayValue):
            return _index_array(whole, sum(not isinstance(index, ast.Slice) for index in indices))
        if isinstance(whole, tuple) and whole:
            position = getattr(indices[0], "value", 0)
            return whole[position] if isinstance(position, int) and position < len(whole) else whole[0]
        return whole and UNKNOWN

    def _find_result(self, function: FunctionCode, left: ValueType, op: ast.operator, right: ValueType) -> ValueType:
        if left is None or right is None:
            return None
        if isinstance(op, ast.Pow) and is_integer(right):
            return left
        kind = self.join(function, [left, right])
        if is_integer(kind) or kind == "bool":
            return STRAY_FLOAT64 if isinstance(op, ast.Div) else "int64"
        return kind

    def _find_returned(self, function: FunctionCode, call: ast.Call) -> ValueType:
        if callee := self.code.callee(function, call):
            return self.results[callee]
        name, cuda_name = function.file.qualify(call.func), function.cuda_name(call)
        arguments = [self.of(function, item) for item in call.args]
        if cast := find_cast(function, call.func):
            return cast
        if cuda_name in ("shared.array", "local.array"):
            return _find_new_array(function, call, cuda_name.partition(".")[0])
        if cuda_name in ("grid", "gridsize") and call.args and (rank := function.constant(call.args[0])):
            return "int64" if rank == 1 else ("int64",) * int(rank)
        if cuda_name.startswith(("atomic.", "const.")) and arguments:
            array = arguments[0]
            return array if cuda_name.startswith("const.") else _index_array(array, getattr(array, "ndim", 0))
        if cuda_name.startswith("shfl") and len(arguments) > 1:
            return arguments[1]
        if cuda_name.startswith("random."):
            return "float32" if name.endswith("32") else "float64"
        if name in ("int", "len", "round"):
            return "int64"
        if None in arguments:
            return None
        if name == "pow" and len(arguments) == 2:
            return self._find_result(function, arguments[0], ast.Pow(), arguments[1])
        kind = self.join(function, arguments)
        if name in ("abs", "min", "max"):
            return kind
        if name == "float" or is_math_function(name):
            return STRAY_FLOAT64 if is_integer(kind) else kind
        return UNKNOWN


def is_math_function(full_name: str) -> bool:
    """Whether a name is one of `math`'s functions that give a float, or NumPy's of the same name."""
    module, _, name = full_name.rpartition(".")
    return (
        module in ("math", "numpy") and not name.startswith("is") and name not in {*NUMBERS, "frexp", "modf", "ldexp"}
    )


def find_cast(function: FunctionCode, node: ast.expr) -> str:
    """Give the number type that `float32` or `np.float32` names, and otherwise ""."""
    module, _, name = function.file.qualify(node).rpartition(".")
    return name if name in NUMBERS and module in ("numba", "numpy", "numba.cuda", "") else ""


def is_constant(function: FunctionCode, node: ast.expr) -> bool:
    """Whether an expression reads no variable and no thread index, so that the compiler works it out."""
    has_geometry = any(function.cuda_name(part) for part in ast.walk(node))
    return not has_geometry and not any(function.is_local(part.id) for part in find_all(node, ast.Name))


def _index_array(array: ValueType, count: int) -> ValueType:
    if not isinstance(array, ArrayValue):
        return array and UNKNOWN
    if count < array.ndim:
        return replace(array, ndim=array.ndim - count)
    return array.dtype or (RecordValue(array.fields) if array.fields else UNKNOWN)


def _find_scalar_type(scalar: ArgumentType) -> str:
    """The type of a scalar argument or global."""
    return STRAY_FLOAT64 if scalar.dtype == "float64" else scalar.dtype or UNKNOWN


def _find_global(function: FunctionCode, node: ast.expr) -> ValueType:
    name, described = dotted_name(node), function.described
    if known := described.global_types.get(name):
        if known.ndim is not None:
            return ArrayValue(known.dtype, known.ndim, frozenset([f"constant {name}"]))
        return _find_scalar_type(known)
    value = described.constants.get(name, function.constant(node))
    if isinstance(value, tuple):
        return ("int64",) * len(value)
    if isinstance(value, float) or function.file.qualify(node).startswith(("math.", "numpy.")):
        return STRAY_FLOAT64
    return "int64" if isinstance(value, int) or function.cuda_name(node) else UNKNOWN


def list_array_arguments(call: ast.Call) -> dict[str | None, ast.expr]:
    """The `shape` and `dtype` of a call that makes an array, whether or not they are given by name."""
    named: dict[str | None, ast.expr] = dict(zip(("shape", "dtype"), call.args, strict=False))
    return named | {item.arg: item.value for item in call.keywords}


def _find_new_array(function: FunctionCode, call: ast.Call, space: str) -> ValueType:
    arguments = list_array_arguments(call)
    if not {"shape", "dtype"} <= arguments.keys():
        return UNKNOWN
    shape = arguments["shape"]
    added = function.version.list_additions(function.file.path).get(dotted_name(shape))
    if isinstance(added, ast.Assign) and isinstance(added.value, ast.Tuple):  # an earlier edit has padded it
        shape = added.value
    lengths = shape.elts if isinstance(shape, ast.Tuple) else function.described.constants.get(dotted_name(shape))
    ndim = len(lengths) if isinstance(lengths, list | tuple) else 1
    # All the arrays of dynamic shared memory start at one address.
    label = "dynamic" if function.constant(shape) == 0 else f"{function.node.name}:{call.lineno}:{call.col_offset}"
    return ArrayValue(find_cast(function, arguments["dtype"]), ndim, frozenset([f"{space} {label}"]))


def _is_truncated(function: FunctionCode, node: ast.expr) -> bool:
    """Whether an expression is inside `int()` or the like, where its last digit may decide a whole number."""
    calls = (item for item in function.file.ancestors(node) if isinstance(item, ast.Call))
    names = (function.file.qualify(call.func).rpartition(".")[2] for call in calls)
    return any(name.startswith(("int", "uint")) or name in ("floor", "ceil", "trunc") for name in names)


def divides_integers(types: KernelTypes, function: FunctionCode, node: ast.AST) -> bool:
    """Whether a node is the `i / n` of `int(i / n)`, which is exact only as a true division of float64."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)):
        return False
    are_integers = all(is_integer(types.of(function, side)) for side in (node.left, node.right))
    return are_integers and _is_truncated(function, node)
