"""Readable names for C++ and Numba kernels."""

import functools
import os
import re

from pycxxfilt import itanium_demangle

_LONGEST_MANGLED = 8192  # the demangler recurses, and must not run out of stack

# The part of a template's arguments that says what the kernel does, as in PyTorch's and Thrust's generic kernels.
_TELLING = re.compile(r"Functor|_functor|_kernel_cuda|_kernel_impl|Ops|_op")
_NOISE = re.compile(r"\(anonymous namespace\)::|<unnamed>::|\[(?:abi:|v\d+,)[^\]]*+\]?|\$\d+")
_FUNCTION = re.compile(r"(?:void |[\w:]+<>(?:::\w+)? )?([^\W\d][\w:]*+)(<>)?(?:\(\)(\w*)|…|\.\.\.)?")
_CLOSERS = {"<": ">", "(": ")"}


@functools.cache
def demangled(name: str) -> str:
    """The legacy profiler can drop the leading underscore."""
    if re.match(r"_?Z[\dNL]|_ZS", name) and len(name) <= _LONGEST_MANGLED:
        try:
            return (itanium_demangle("_" + name.removeprefix("_")) or name).removeprefix("void ")
        except ValueError:
            pass
    return name


def name_parts(full: str) -> tuple[str, str, str] | None:
    """A function's own name, its template's arguments and its parameters. None for any other text."""
    text, outline, inside, start = _NOISE.sub("", full), "", {"<": "", "(": ""}, 0
    closers: list[str] = []
    for mark in re.finditer(r"[<>()]", text):
        if mark[0] in _CLOSERS:
            if not closers:
                outline, start = outline + text[start : mark.end()], mark.end()
            closers.append(_CLOSERS[mark[0]])
        elif closers and mark[0] == closers[-1] and closers.pop() and not closers:
            inside[outline[-1]], start = text[start : mark.start()], mark.start()
    if closers:  # the name was cut short
        inside[outline[-1]] = text[start:]
    if not (match := _FUNCTION.fullmatch(outline + (closers[0] if closers else text[start:]))):
        return None
    name = match[1].replace("::_3clocals_3e::", ".").rpartition("::")[2] + (match[3] or "")
    return (name, inside["<"] if match[2] else "", inside["("]) if name else None


def short_name(full: str) -> str:
    """`void at::native::elementwise_kernel<4, at::AddFunctor<float>>(int)` gives `elementwise_kernel<AddFunctor>`."""
    if not (parts := name_parts(full)):
        return full
    telling = filter(_TELLING.search, re.findall(r"\w+", parts[1]))
    best = next((word for word in telling if not word.endswith(("UnaryFunctor", "BinaryFunctor", "Wrapper"))), None)
    return f"{parts[0]}<{best}>" if best else parts[0]


def name_and_signature(symbol: str) -> tuple[str, str]:
    """The signature is the whole name, where that says more."""
    name = short_name(full := demangled(symbol))
    return name, "" if full == name else full


def decoded_path(path: str) -> str:
    """Bytes that are not UTF-8 become escapes, since neither a profile nor JSON can hold them."""
    return os.fsencode(path).decode(errors="backslashreplace")
