"""Readable names for C++ and Numba kernels, and for files."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import PurePath

from pycxxfilt import itanium_demangle

_LONGEST_MANGLED = 8192  # the demangler recurses, and must not run out of stack

# The part of a template's arguments that says what the kernel does, as in PyTorch's and Thrust's generic kernels.
_TELLING = re.compile(r"Functor|_functor|_kernel_cuda|_kernel_impl|Ops|_op")
_PLUMBING = re.compile(r"gpu_kernel_impl\w*|\w*(?:UnaryFunctor|BinaryFunctor|Wrapper)")
_LAMBDAS_OWNER = re.compile(r"(\w+)\(at::TensorIterator")  # the function of PyTorch in which a kernel's lambda stands
_CUTLASS = re.compile(r"(?:void )?cutlass::(?:Kernel2?|device_kernel)<(?:\w+::)*(\w+)(>)?")
_NOISE = re.compile(r"\(anonymous namespace\)::|<unnamed>::|\[(?:abi:|v\d+,)[^\]]*+\]?|\$\d+")
_FUNCTION = re.compile(r"(?:void |[\w:]+<>(?:::\w+)? )?([^\W\d][\w:]*+)(<>)?(?:\(\)(\w*)|…|\.\.\.)?")
_CLOSERS = {"<": ">", "(": ")"}

_STATIC_PREFIX = re.compile(r"__nv_static_(\d{1,4})_")  # then so many characters that stand for the file, and "_"

_EARLY_NUMBA = "cudaPy_"
_ESCAPE = re.compile(r"_([2-7][0-9A-F])_")
_EARLY_FUNCTION = re.compile(r"(?P<function>[\w.<>]+?)(?:\$\d+(?:\.|$)|\.(?=array\(|u?int\d|float\d)|$)(?P<types>.*)")
_EARLY_ARRAY = re.compile(r"array\((?P<item>\w+), (?P<dimensions>\d\d?)d, (?P<layout>[CFA])[\w, ]*\)")
_ARRAY = re.compile(
    r"Array<(?P<item>[\w ]+), (?:int=|\(int\))?(?P<dimensions>\d\d?), (?P<layout>[CFA]), (?:mutable|readonly), \w+>"
)
_NUMBA_TYPES = {
    **{"double": "float64", "float": "float32", "signed char": "int8", "unsigned char": "uint8", "char": "int8"},
    **{"short": "int16", "int": "int32", "long long": "int64", "__int64": "int64"},
    **{"unsigned short": "uint16", "unsigned int": "uint32", "unsigned long long": "uint64"},
    "unsigned __int64": "uint64",
}
_C_TYPE = re.compile(rf"\b(?:{'|'.join(_NUMBA_TYPES)})\b(?!=)")


@functools.cache
def demangle(name: str) -> str:
    """Decode a C++ symbol, or one of early Numba. The legacy profiler can drop the leading underscore."""
    if name.startswith(_EARLY_NUMBA):
        return _decode_early_numba(name)
    if prefix := _STATIC_PREFIX.match(name):  # as -rdc=true renames what is static
        name = name[prefix.end() + int(prefix[1]) + 1 :] or name
    if re.match(r"_?Z[\dNL]|_Z[SZ]", name) and len(name) <= _LONGEST_MANGLED:
        try:
            return (itanium_demangle("_" + name.removeprefix("_")) or name).removeprefix("void ")
        except ValueError:
            pass
    return name


def _decode_early_numba(symbol: str) -> str:
    """Decode an early Numba symbol: `module.function$1.type.type`, with each sign as its code between underscores."""
    text = _ESCAPE.sub(lambda code: chr(int(code[1], 16)), symbol.removeprefix(_EARLY_NUMBA))
    if not (match := _EARLY_FUNCTION.fullmatch(text)):
        return symbol
    function = match["function"].replace(".<locals>.", "::_3clocals_3e::").replace(".", "::")
    types = _EARLY_ARRAY.sub(_format_array, match["types"] or "").replace(".", ", ")
    return f"cudapy::{function}({types})"


def _format_array(array: re.Match[str]) -> str:
    """Write an array type as in a Numba signature: `float32[:, ::1]`."""
    axes = [":"] * int(array["dimensions"])
    if axes and array["layout"] != "A":
        axes[-1 if array["layout"] == "C" else 0] = "::1"
    prefix = "readonly " if "readonly" in array[0] else ""
    return f"{prefix}{array['item']}[{', '.join(axes)}]"


def _with_numba_types(full: str) -> str:
    """Give a Numba kernel's types their Python names, and drop its serial number, which changes from run to run."""
    if not full.endswith(")") or not (full.startswith("cudapy::") or _ARRAY.search(full)):
        return full
    function, _, types = _NOISE.sub("", full).partition("(")
    types = _C_TYPE.sub(lambda name: _NUMBA_TYPES[name[0]], _ARRAY.sub(_format_array, types))
    return f"{function}({types}"


def name_parts(full: str) -> tuple[str, str, str] | None:
    """Split a C++ function into its own name, template arguments and parameters. Return None for any other text."""
    outline, contents = _empty_brackets(_NOISE.sub("", full))
    match = _FUNCTION.fullmatch(outline)
    if not match:
        return None
    qualified_name, template, suffix = match.groups()
    name = qualified_name.replace("::_3clocals_3e::", ".").rpartition("::")[2] + (suffix or "")
    if not name:
        return None
    return name, contents["<"] if template else "", contents["("]


def find_namespace(full: str) -> str:
    """Return the namespaces and classes round a C++ function, such as `at::native`, or "" for any other text."""
    match = _FUNCTION.fullmatch(_empty_brackets(_NOISE.sub("", full))[0])
    return match[1].rpartition("::")[0] if match else ""


def _empty_brackets(text: str) -> tuple[str, dict[str, str]]:
    """Return the text with its outermost brackets emptied, and what the last pair of each kind held."""
    outline, start = "", 0
    contents = {"<": "", "(": ""}
    closers: list[str] = []
    for mark in re.finditer(r"[<>()]", text):
        if mark[0] in _CLOSERS:
            if not closers:
                outline += text[start : mark.end()]
                start = mark.end()
            closers.append(_CLOSERS[mark[0]])
        elif closers and mark[0] == closers[-1]:
            closers.pop()
            if not closers:
                contents[outline[-1]] = text[start : mark.start()]
                start = mark.start()
    if closers:  # the name was cut short
        contents[outline[-1]] = text[start:]
        return outline + closers[0], contents
    return outline + text[start:], contents


def short_name(full: str) -> str:
    """Shorten a C++ function to its name and its most telling template argument.

    `void at::native::elementwise_kernel<4, at::AddFunctor<float>>(int)` gives `elementwise_kernel<AddFunctor>`.
    CUTLASS's `Kernel2<T>` only runs `T`, which is then the name.
    """
    if not (parts := name_parts(full)):
        return full
    if wrapped := _CUTLASS.match(full):
        return wrapped[1] if wrapped[2] else f"{parts[0]}<{wrapped[1]}>"
    telling = [*filter(_TELLING.search, re.findall(r"\w+", parts[1])), *_LAMBDAS_OWNER.findall(parts[1])]
    best = next((word for word in telling if not _PLUMBING.fullmatch(word)), None)
    return f"{parts[0]}<{best}>" if best else parts[0]


def name_and_signature(symbol: str) -> tuple[str, str]:
    """Return a symbol's short name, and its whole name as a signature where that says more."""
    full = _with_numba_types(demangle(symbol))
    name = short_name(full)
    return name, "" if full == name else full


def decode_path(path: str) -> str:
    """Return a path as valid Unicode.

    Bytes that are not UTF-8 become escapes, since neither a profile nor JSON can hold them.
    """
    return os.fsencode(path).decode(errors="backslashreplace")


def name_paths_apart(paths: Sequence[str]) -> list[str]:
    """Name each path with as few of its folders as tell it from the others. Equal paths also get a number."""
    all_parts = [_split_path(path) for path in paths]
    names = []
    for number, parts in enumerate(all_parts, 1):
        others = [other for other in all_parts if other != parts]
        depth = 1
        while depth < len(parts) and any(other[-depth:] == parts[-depth:] for other in others):
            depth += 1
        name = "/".join(parts[-depth:])
        names.append(f"#{number} {name}" if all_parts.count(parts) > 1 else name)
    return names


def _split_path(text: str) -> tuple[str, ...]:
    """Split a path into its folders and its name, without the root."""
    path = PurePath(decode_path(text))
    return path.parts[1:] if path.is_absolute() else path.parts
