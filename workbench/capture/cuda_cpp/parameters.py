"""Describes the parameters of a CUDA C++ program's kernel, from its PTX and its source."""

import linecache
import re
from collections.abc import Sequence
from typing import NamedTuple

from workbench.capture.cpp_parameters import describe_parameters, find_element_type
from workbench.model.names import demangle
from workbench.ptx.cpp_source import name_parameters, split_parameters
from workbench.ptx.parser import list_source_files


class Parameters(NamedTuple):
    """A kernel's parameters. A part is empty if it is in doubt."""

    names: Sequence[str] = ()
    dtypes: Sequence[str] = ()  # the NumPy type of what each points to, or ""
    signature: str = ""  # their C++ types, for an `extern "C"` kernel, whose entry does not give them


def read_parameters(ptx: str, entry: str) -> Parameters:
    """Describe a kernel's parameters. The PTX is not parsed, since a program with templates may have megabytes."""
    header = re.search(rf"\.entry\s+{re.escape(entry)}\s*\(([^()]*)\)[^;{{]*\{{", ptx)
    if not header:
        return Parameters()
    count, names, source = header[1].count(".param"), [], ""
    place = re.compile(r"\.loc\s+(\d+)\s+([1-9]\d*)|\n\}").search(ptx, header.end())  # a caller's comes first
    if place and place[1] and (file := re.search(rf"\.file\s+{place[1]}\s.*", ptx)):
        for path in list_source_files(file[0]):
            names = name_parameters(path, int(place[2]))  # which puts the file's text in `linecache`
            source = "".join(linecache.getlines(path))
    declared = describe_parameters(source, entry) if demangle(entry) == entry else []
    kinds = [parameter.kind for parameter in declared] or split_parameters(demangle(entry))
    return Parameters(
        names if len(names) == count else (),
        list(map(find_element_type, kinds)) if len(kinds) == count else (),
        ", ".join(kinds) if len(declared) == count else "",
    )
