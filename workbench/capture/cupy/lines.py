"""Points the line information of a CuPy kernel's PTX at the user's files.

The source is compiled unchanged, since `#line` would alter `__LINE__`, and the `.loc` directives are rewritten. A line
that the user did not write stays in the generated source, which is named after the kernel.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from workbench.capture.cupy.literals import Place, find_places
from workbench.capture.user_code import register_source
from workbench.model.names import name_and_signature
from workbench.ptx.cpp_source import CUPY_HEADERS, name_embedded_file
from workbench.ptx.parser import list_source_files
from workbench.ptx.writer import write_file_directive

SOURCE_NAME = "gpuwb_cupy_source.cu"  # what the compiler is told that the source is called

_FILE = re.compile(r"^[ \t]*\.file\s+(\d+)\s.*", re.MULTILINE)
_LOC = re.compile(r"^[ \t]*\.loc\s.*", re.MULTILINE)
_POSITION = re.compile(r"(\.loc\s+|inlined_at\s+)(\d+)\s+(\d+)")


def relocate_lines(ptx: str, source: str, entry: str, callers: Sequence[str]) -> str:
    """Rewrite the PTX's files and lines, and put the text of each new file in `linecache`."""
    numbers = [int(number) for number in _FILE.findall(ptx)]
    files = dict(zip(numbers, list_source_files(ptx), strict=True))
    own = {number for number, path in files.items() if Path(path).name == SOURCE_NAME}
    digest = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12]  # ufuncs of one name differ in source
    name = re.sub(r"<.*", "", name_and_signature(entry)[0])
    generated = f"/cupy/{digest}/{name}.cu"
    register_source(generated, source)
    for number, path in files.items():
        if number in own:
            files[number] = generated
        elif not Path(path).is_file():  # a header that is built into NVRTC or Jitify
            files[number] = CUPY_HEADERS + Path(path).name

    places = find_places(source, callers)
    file_numbers = {}
    for path, text in _gather_texts(source, places).items():
        file_numbers[path] = max(files, default=0) + 1
        files[file_numbers[path]] = name_embedded_file(path, digest)
        register_source(name_embedded_file(path, digest), text)

    def move(position: re.Match[str]) -> str:
        place = places.get(int(position[3])) if int(position[2]) in own else None
        return f"{position[1]}{file_numbers[place.file]} {place.line}" if place else position[0]

    ptx = _LOC.sub(lambda directive: _POSITION.sub(move, directive[0]), ptx)
    directives = iter(["\n".join(write_file_directive(number, path) for number, path in files.items())])
    return _FILE.sub(lambda _: next(directives, ""), ptx)


def _gather_texts(source: str, places: Mapping[int, Place]) -> dict[str, str]:
    """Give each of the user's files a text that has only its lines of the source, at their numbers in that file."""
    source_lines = source.split("\n")
    by_file: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for number, place in sorted(places.items()):
        by_file[place.file][place.line].append(re.sub(";;$", ";", source_lines[number - 1]))  # CuPy adds one
    return {
        path: "\n".join(" ".join(lines.get(number, ())) for number in range(1, max(lines) + 1))
        for path, lines in by_file.items()
    }
