"""Names the parameters of a CUDA C++ program's kernel, from its PTX and its source."""

import re

from workbench.capture.cpp_parameters import find_element_type
from workbench.model.names import demangle
from workbench.ptx.cpp_source import name_parameters, split_parameters
from workbench.ptx.parser import list_source_files


def read_parameters(ptx: str, entry: str) -> tuple[list[str], list[str]]:
    """Return each parameter's name, and the NumPy type of what it points to. A list is empty if it is in doubt.

    The PTX is not parsed, since a program with templates may have megabytes of it.
    """
    header = re.search(rf"\.entry\s+{re.escape(entry)}\s*\(([^()]*)\)[^;{{]*\{{", ptx)
    if not header:
        return [], []
    count, names = header[1].count(".param"), []
    place = re.compile(r"\.loc\s+(\d+)\s+([1-9]\d*)|\n\}").search(ptx, header.end())  # a caller's comes first
    if place and place[1] and (file := re.search(rf"\.file\s+{place[1]}\s.*", ptx)):
        names = [name for path in list_source_files(file[0]) for name in name_parameters(path, int(place[2]))]
    dtypes = list(map(find_element_type, split_parameters(demangle(entry))))
    return names if len(names) == count else [], dtypes if len(dtypes) == count else []
