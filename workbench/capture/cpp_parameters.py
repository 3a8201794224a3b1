"""Reads the names and types of a CUDA C++ kernel's parameters."""

import re
from typing import NamedTuple

from workbench.model.names import demangle, name_parts
from workbench.ptx.cpp_source import list_kernel_declarations, split_parameters

_NUMPY_TYPES = {
    **{"float": "float32", "double": "float64", "__half": "float16", "half": "float16", "float16": "float16"},
    **{"char": "int8", "signed char": "int8", "short": "int16", "int": "int32", "long": "int64", "long long": "int64"},
    **{"unsigned char": "uint8", "unsigned short": "uint16", "unsigned int": "uint32", "uchar": "uint8"},
    **{"unsigned long": "uint64", "unsigned long long": "uint64", "uint": "uint32", "unsigned": "uint32"},
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"bool": "bool", "complex<float>": "complex64", "complex<double>": "complex128"},
}
_QUALIFIER = re.compile(r"\b(const|volatile|(__)?restrict(__)?|__grid_constant__)\b|\b(thrust|std)::")
_POINTER = re.compile(r"(.+?)[234]?\*|CArray<(.+?),.*")  # CuPy passes an array to its own kernels as a CArray
_TYPEDEF = re.compile(r"^[ \t]*typedef\s+([^;{}()]+?)\s+(\w+)\s*;", re.MULTILINE)
_DECLARATOR = re.compile(r"(?P<kind>.*[\s*&>])(?P<name>\w+)\s*(?P<bounds>\[.*)?", re.DOTALL)


class Parameter(NamedTuple):
    """A kernel's parameter."""

    name: str
    kind: str  # its C++ type, without qualifiers
    dtype: str  # the NumPy type of what it points to, or ""


def find_element_type(kind: str) -> str:
    """Return the NumPy type of what a parameter of this C++ type points to, or "" if that is not a number."""
    element = _POINTER.fullmatch(_drop_qualifiers(kind))
    return _NUMPY_TYPES.get(element[1] or element[2], "") if element else ""


def describe_parameters(source: str, entry: str) -> list[Parameter]:
    """Describe a kernel's parameters. The list is empty if macros or overloads leave them in doubt."""
    full = demangle(entry)
    parts = name_parts(full)
    declarations = set(list_kernel_declarations(source, parts[0] if parts else entry))
    declared = [_DECLARATOR.fullmatch(part) for part in _split(declarations.pop())] if len(declarations) == 1 else []
    found = [match for match in declared if match]
    if len(found) != len(declared):
        return []
    if full == entry:
        kinds = [_resolve_typedefs(match["kind"], source) + ("*" if match["bounds"] else "") for match in found]
    else:
        kinds = _split(parts[2]) if parts else split_parameters(full)
    if len(kinds) != len(found):
        return []
    pairs = zip(found, kinds, strict=True)
    return [Parameter(match["name"], _drop_qualifiers(kind), find_element_type(kind)) for match, kind in pairs]


def _split(parameters: str) -> list[str]:
    """Split a list of parameters at the commas outside brackets, and drop their default values."""
    parts, depth = [""], 0
    for character in parameters:
        depth += (character in "<([") - (character in ">)]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.partition("=")[0].strip() for part in parts]


def _resolve_typedefs(kind: str, source: str) -> str:
    """Replace each name that has exactly one typedef."""
    typedefs = set(_TYPEDEF.findall(source))

    def resolve(word: re.Match[str]) -> str:
        meanings = [meaning for meaning, name in typedefs if name == word[0]]
        return str(meanings[0]) if len(meanings) == 1 else word[0]

    return re.sub(r"\w+", resolve, kind)


def _drop_qualifiers(kind: str) -> str:
    return " ".join(_QUALIFIER.sub("", kind).split()).replace(" *", "*")
