"""The CUDA C++ source of the functions that were compiled, without the host code round them, which may hold secrets."""

import contextlib
import functools
import linecache
import re
from collections.abc import Set
from dataclasses import dataclass
from pathlib import Path

from workbench.model.profile import CPP_SUFFIXES

CUPY_HEADERS = "/cupy/_core/include/"

_EMBEDDED = re.compile(r"#[0-9a-f]+\.cu$")
_SYSTEM_HEADER = re.compile(
    r"^/usr/include/|^/usr/lib/gcc/|/include/(c\+\+|cccl|crt|cuda|cub|thrust|nv)/"
    r"|/targets/[\w-]+/include/|/cu(da)?[\d.-]*/(bin/+\.\./+)?include/"
    f"|{CUPY_HEADERS}"
)
_COMMENT = r"//(?:\\\n|.)*|/\*(?s:.*?)\*/"
_STRING = r"""R"(?P<mark>[^\s()\\]*)\((?s:.*?)\)(?P=mark)"|"(?:\\(?s:.)|[^"\\\n])*"|(?<![\w'])'(?:\\.|[^'\\\n])+'"""
_COMMENT_OR_STRING = re.compile(f"(?P<comment>{_COMMENT})|{_STRING}")
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|.)*", re.MULTILINE)
_MAY_RETURN = re.compile(r"\b(return|asm)\b|[;{})]\s*[A-Z][A-Z\d_]+\s*[(;]")  # the last is a macro as a statement
_RETURNING_MACRO = re.compile(r"#\s*define\s+(\w+)(?:\\\n|.)*\breturn\b")
_ON_DEVICE = re.compile(r"\b__(global|device)__\b")


@dataclass(frozen=True)
class _Function:
    """A `__global__` or `__device__` function or lambda."""

    header: str  # all before its body, without comments
    body: str  # likewise
    lines: range


def is_system_header(path: str) -> bool:
    """Tell whether a file belongs to CUDA's headers or the system's. Some, such as `<cmath>`, have no suffix."""
    return bool(_SYSTEM_HEADER.search(path))


def is_users_cpp_file(path: str) -> bool:
    """Tell whether a file is C++ that can be read, and is neither a system header nor part of a Python package."""
    is_library = is_system_header(path) or "-packages/" in path
    return path.endswith(CPP_SUFFIXES) and not is_library and bool(_read_text(path))


def name_embedded_file(path: str, digest: str) -> str:
    """Make up a path for C++ that is written in a Python file's strings, or was read from a file as a string.

    Its text in `linecache` has only that C++, at the file's own line numbers. It is shown under the file's name.
    """
    return f"{path}#{digest}.cu"


def find_written_file(path: str) -> str:
    """Return the file that a path from `name_embedded_file` stands for, or any other path as it is."""
    return _EMBEDDED.sub("", path)


def list_kernel_declarations(text: str, name: str) -> list[str]:
    """List what stands between the brackets of each `__global__` function of this name. Directives make it ""."""
    pattern = re.compile(rf"__global__\b.*\b{re.escape(name)}\s*\((.*)\)\s*$", re.DOTALL)
    declarations = []
    for function in _list_functions(text):
        if found := pattern.search(function.header):
            lines = text.split("\n")[function.lines.start - 1 :][: function.header.strip().count("\n") + 1]
            declarations.append("" if _DIRECTIVE.search("\n".join(lines)) else found[1])
    return declarations


def read_cpp_source(path: str, numbers: Set[int]) -> dict[int, str]:
    """Return the text of the innermost device function round each of these lines, by line number.

    A line that seems to be in none, as when a macro stands for `__device__`, is kept alone. Strings become "…".
    """
    text = _read_text(path)
    wanted: set[int] = set()
    for number in numbers:
        function = _find_innermost(text, number)
        wanted.update(function.lines if function else [number])
    lines = _COMMENT_OR_STRING.sub(_hide_string, text).split("\n")
    return {number: lines[number - 1] for number in sorted(wanted) if 0 < number <= len(lines)}


def name_parameters(path: str, number: int) -> list[str]:
    """Name the parameters of the kernel that holds a line. The list is empty if they cannot be found."""
    function = _find_innermost(_read_text(path), number)
    parts = split_parameters(function.header) if function else []
    return [words[-1] for part in parts if len(words := re.findall(r"\w+", part)) > 1]


def split_parameters(declaration: str) -> list[str]:
    """List the parameters that end a declaration, without their template arguments, bounds and default values."""
    text = declaration
    while (plainer := re.sub(r"<[^<>]*>|\[[^\[\]]*\]", "", text)) != text:
        text = plainer
    declared = re.search(r"\(([^()]*)\)\s*$", text)
    return [part.partition("=")[0] for part in declared[1].split(",")] if declared else []


def is_in_kernel(path: str, number: int) -> bool:
    """Tell whether a line is in a `__global__` function."""
    function = _find_innermost(_read_text(path), number)
    return function is not None and "__global__" in function.header


def runs_to_its_end(path: str, number: int) -> bool:
    """Tell whether a line is in a kernel that has no `return`, nor a macro that may hide one."""
    if not (is_in_kernel(path, number) and (function := _find_innermost(_read_text(path), number))):
        return False
    macros = (found[1] for found in _RETURNING_MACRO.finditer(_read_text(path)))
    return not _MAY_RETURN.search(function.body) and set(re.findall(r"\w+", function.body)).isdisjoint(macros)


def _read_text(path: str) -> str:
    """Return a file's text as it was compiled, or "". Unlike Python's, its comments may be in any encoding."""
    if path not in linecache.cache:
        with contextlib.suppress(OSError), Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            linecache.cache[path] = 0, None, file.readlines(), path
    return "".join(linecache.getlines(path))


def _hide_string(match: re.Match[str]) -> str:
    if match["comment"] or match[0].startswith("'") or match[0] == '"C"':  # as in extern "C"
        return match[0]
    return '"…"' + "\n" * match[0].count("\n")


def _find_innermost(text: str, number: int) -> _Function | None:
    around = (function for function in _list_functions(text) if number in function.lines)
    return min(around, key=lambda function: len(function.lines), default=None)


@functools.lru_cache(16)
def _list_functions(text: str) -> list[_Function]:
    """Find a file's device functions, by matching its braces."""

    def blank(match: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", match[0])

    code = _DIRECTIVE.sub(blank, _COMMENT_OR_STRING.sub(blank, text))
    functions, open_blocks = [], []
    header_at, header_line = 0, 1
    for mark in re.finditer(r"[{};]", code):
        header = code[header_at : mark.start()]
        line = header_line + header.count("\n")
        if mark[0] == "{":
            open_blocks.append((header, mark.start(), line - header.lstrip().count("\n")))
        elif mark[0] == "}" and open_blocks:
            opening, body_at, first = open_blocks.pop()
            if _ON_DEVICE.search(opening):
                functions.append(_Function(opening, code[body_at : mark.end()], range(first, line + 1)))
        header_at, header_line = mark.end(), line
    return functions
