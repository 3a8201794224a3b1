"""The columns that describe a launch: its shape, resources, device and stream."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from workbench.importers.records import LaunchColumns
from workbench.importers.table.headings import Heading
from workbench.importers.table.numbers import ABSENT, Cells, NumberReader, join_cells
from workbench.importers.table.rows import TextRow
from workbench.importers.table.units import parse_unit
from workbench.model.profile import Dim3, Shape

# Every tool's folded names for them.
_AXES = {
    "grid": ("grid", "grd", "gridsize", "gridxyz"),
    "block": ("block", "blk", "blocksize", "blockxyz", "threadblocksize"),
}
_ROLES = {
    **{name + axis: role + axis for role, names in _AXES.items() for name in names for axis in ("", "x", "y", "z")},
    **dict.fromkeys(("registersperthread", "regs", "reg/trd", "regperthread"), "registers"),
    **dict.fromkeys(("staticsmem", "ssmem", "stcsmem", "stasmemperblock"), "static"),
    **dict.fromkeys(("dynamicsmem", "dsmem", "dymsmem", "dynsmemperblock"), "dynamic"),
    **dict.fromkeys(("stream", "strm", "streamid"), "stream"),
    **dict.fromkeys(("type", "category"), "kind"),
    **dict.fromkeys(("run", "variant", "version"), "run"),
    **dict.fromkeys(("srcmemtype", "srcmemkd"), "source"),
    **dict.fromkeys(("dstmemtype", "dstmemkd"), "destination"),
    **{"device": "device", "cc": "cc", "processid": "process"},
}
_SHARED = {"static": "static shared memory", "dynamic": "dynamic shared memory"}
_RESOURCES = ("registers", *_SHARED)
NUMBERS = {*_RESOURCES, *(role + axis for role in _AXES for axis in "xyz")}
_SHARED_UNIT_BYTES = 128


def find_roles(heading: Heading) -> dict[str, int]:
    """Find the column for each thing that describes a launch, such as "gridx" or "stream". The leftmost wins."""
    return {_ROLES[name]: place for place, name in reversed(list(enumerate(heading.names))) if name in _ROLES}


def key_cells(keys: Sequence[TextRow], lines: Sequence[int], units: Mapping[str, str]) -> dict[str, Cells]:
    """Turn the rows' keys into a column for each role. `units` holds the roles, in the keys' order."""
    return {
        role: Cells(role, units[role], join_cells([key[at] for key in keys]), lines) for at, role in enumerate(units)
    }


def describe_launches(keys: Sequence[TextRow], cells: Mapping[str, Cells], reader: NumberReader) -> list[LaunchColumns]:
    """Describe the launch that each key stands for."""
    numbers = {role: reader.read(cells[role], whole=True).values.tolist() for role in cells if role in NUMBERS}
    for role in _SHARED.keys() & numbers.keys():
        if parse_unit(cells[role].unit)[1] >= 10**6:  # 0.001 MB is anything from 500 to 1,499 bytes
            numbers[role] = [math.nan] * len(keys)
    launches = []
    for place, key in enumerate(keys):
        own = {role: values[place] for role, values in numbers.items()}
        text = defaultdict(str, zip(cells, map(str.strip, key), strict=True))
        shape = shape_of(*(parse_dimensions(text[role]) or combine_axes(own, role) for role in _AXES))
        vague = [role for role in cells if role.startswith(tuple(_AXES)) and not shape]
        vague += (role for role in _SHARED if role in own and math.isnan(own[role]) and text[role].strip("0.,"))
        launch = LaunchColumns(
            text["name"],
            shape,
            device=text["device"],
            capability=text["cc"],
            process=", ".join(f"{role} {text[role]}" for role in ("process", "run") if text[role]),
            stream=text["stream"],
            kind=text["kind"],
            pageable="pageable" in (text["source"].lower(), text["destination"].lower()),
            texts=tuple(
                (_SHARED.get(role, role), f"{text[role]} {cells[role].unit}".strip())
                for role in vague
                if not ABSENT.fullmatch(text[role])
            ),
        )
        launches.append(with_resources(launch, own))
    return launches


def with_resources(launch: LaunchColumns, numbers: Mapping[str, float]) -> LaunchColumns:
    """Give a launch its registers and shared memory, from numbers by role.

    Sizes are often rounded to three figures, which could tip a block over a unit of shared memory.
    """
    known = {role: round(value) for role, value in numbers.items() if role in _RESOURCES and value < 2**31}
    for role in known.keys() - {"registers"}:
        nearest = round(known[role] / _SHARED_UNIT_BYTES) * _SHARED_UNIT_BYTES
        if known[role] > 1000 and known[role] == round(nearest, -1):
            known[role] = nearest
    if "dynamic" in numbers.keys() - known.keys():  # part of the shared memory would give too high an occupancy
        known.pop("static", None)
    shape = Shape(launch.shape.grid, launch.shape.block, known.get("dynamic", 0)) if launch.shape else None
    return launch._replace(shape=shape, registers=known.get("registers"), static_shared_bytes=known.get("static"))


def combine_axes(numbers: Mapping[str, float], role: str) -> Dim3 | None:
    """Find the size of the "grid" or the "block", from a number for each axis, or else from their product."""
    names = [role + axis for axis in "xyz" if role + axis in numbers] if f"{role}x" in numbers else [role]
    return parse_dimensions(" ".join(f"{numbers.get(name, 0):.0f}" for name in names))


def parse_dimensions(text: str) -> Dim3 | None:
    """Parse a size such as `(64, 2, 1)`, `64 2 1` or `64x2`, or a total such as `4,096`."""
    if re.fullmatch(r"\d{1,3}(?:[,.]\d{3})+", text):
        text = re.sub(r"\D", "", text)
    words = re.findall(r"[0-9]+", text) if re.fullmatch(r"[\d\s(),x×]{1,60}", text) else []
    if not 1 <= len(words) <= 3 or not all(0 < int(word) < 2**32 for word in words):
        return None
    x, y, z, *_ = *map(int, words), 1, 1
    return x, y, z


def shape_of(grid: Dim3 | None, block: Dim3 | None) -> Shape | None:
    """Make a launch shape, if both sizes are known."""
    return Shape(grid, block) if grid and block else None
