"""Finds in Numba's IR what a marker says of an array: its name in the source, and its elements' fields and padding.

Each Numba has its own copy of the IR's classes and types, so they are told apart by name.
"""

import re
from collections.abc import Callable
from typing import Any

from workbench.ptx.passes.checking.markers import MarkedField
from workbench.ptx.syntax import is_users_file

_OPERATIONS_ON_ARRAYS = ("getitem", "static_getitem", "getattr", "getiter", "iternext", "exhaust_iter")


def is_instance(value: object, *class_names: str) -> bool:
    """Tell whether a value is of a class, or a subclass, that has one of these names."""
    return any(base.__name__ in class_names for base in type(value).__mro__)


def name_indexed_array(function: Any, statement: Any) -> str:
    """Name the array that a statement of Numba's IR indexes, as the user's source does. Return "" if it cannot."""
    if not is_users_file(statement.loc.filename):
        return ""
    if not is_instance(statement, "Assign"):
        return _name_value(function, getattr(statement, "target", None))
    expression = statement.value
    if not is_instance(expression, "Expr"):
        return ""
    if expression.op == "call":  # such as an atomic
        return _name_value(function, expression.args[0]) if expression.args else ""
    return _name_value(function, expression.value) if expression.op in _OPERATIONS_ON_ARRAYS else ""


def _name_value(function: Any, value: Any) -> str:
    """Name a variable, or else the expression that a temporary one holds."""
    if is_instance(value, "Var"):
        if not value.is_temp:
            return re.sub(r"^.+_v\d+_", "", str(value.unversioned_name))  # Numba's inliner adds the function's name
        definitions = function._definitions.get(value.name, ())
        return _name_value(function, definitions[0]) if len(definitions) == 1 else ""
    if is_instance(value, "Global", "FreeVar"):
        return str(value.name)
    if not is_instance(value, "Expr") or value.op not in _OPERATIONS_ON_ARRAYS:
        return ""
    owner = _name_value(function, value.value)
    if owner and value.op == "getattr":
        return f"{owner}.{value.attr}"
    return f"{owner}[…]" if owner and value.op.endswith("getitem") else owner


def list_fields(element_type: Any, as_dtype: Callable[[Any], Any]) -> list[MarkedField]:
    """List a record's fields. Any other type has none."""
    fields = element_type.fields if is_instance(element_type, "Record") else {}
    return [MarkedField(name, int(field.offset), as_dtype(field.type).itemsize) for name, field in fields.items()]


def find_padding(element_type: Any, as_dtype: Callable[[Any], Any]) -> int:
    """Return a mask of the bytes of a record that belong to no field. `as_dtype` gives the NumPy type of Numba's."""
    if not is_instance(element_type, "Record"):
        return 0
    padding = (1 << element_type.size) - 1
    for field in element_type.fields.values():
        used = (1 << as_dtype(field.type).itemsize) - 1 & ~find_padding(field.type, as_dtype)
        padding &= ~(used << field.offset)
    return int(padding)
