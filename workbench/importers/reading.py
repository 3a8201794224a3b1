"""Recognises a file by its content, and reads it."""

import csv
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from workbench.importers import legacy, ncu, ncu_csv, ncu_report, ncu_text, nsys, nsys_sqlite, nvprof, own_csv, typed
from workbench.importers.assembly import heard, no_kernels, runs_of
from workbench.importers.join import completed, join
from workbench.importers.log import Log
from workbench.importers.records import Recorded
from workbench.importers.source import AS_WINDOWS, Source, Unreadable
from workbench.model.consistency import problems
from workbench.model.errors import WorkbenchError
from workbench.model.names import decoded_path
from workbench.model.numbers import listed
from workbench.model.profile import Profile, Run

MAX_BYTES = 2**30

_PROFILERS = (own_csv.FORMAT, legacy.FORMAT, nvprof.FORMAT, ncu_csv.FORMAT, ncu_text.FORMAT, nsys.FORMAT)
_MOST_NULS = 8  # a program may print a few
_BINARIES = {b"SQLite format 3\0": nsys_sqlite.read, b"NVR\0": ncu_report.read}
_UNKNOWN = (
    "is not a gpuwb profile, another profiler's output or a table of kernels. These write files that gpuwb opens:\n"
    f"  {nsys.TOOL.command}\n  {ncu.TOOL.command}\n  {nvprof.TOOL.command}\nOr {typed.TOOL.command}"
)


def import_file(path: Path) -> Profile:
    recorded: list[Recorded] = []
    try:
        with path.open("rb") as file:
            _read(path, file, recorded)
        if not recorded:
            raise WorkbenchError(f"{path} {_UNKNOWN}")
        profile = Profile(tuple(_runs(recorded, decoded_path(path.name))))
        if problem := next(problems(profile), None):
            raise Unreadable(f"its figures cannot be right: {problem}")
    except OSError as error:
        raise WorkbenchError(f"cannot read {path}: {error.strerror}") from error
    except (Unreadable, csv.Error) as error:
        advice = f"\nFor a usable file: {recorded[-1].tool.command}" if recorded else ""
        raise WorkbenchError(f"{path}: {error}{advice}") from error
    return profile


def _read(path: Path, file: BinaryIO, recorded: list[Recorded]) -> None:
    if os.fstat(file.fileno()).st_size > MAX_BYTES:
        raise Unreadable(f"it is over the limit of {MAX_BYTES // 2**30} GiB. Profile less of the program, or a summary")
    head = file.read(4096)
    if read := next((read for magic, read in _BINARIES.items() if head.startswith(magic)), None):
        return read(path, recorded)
    if head.startswith(b"NVIDIA Tegra Profiler Report"):
        recorded.append(Recorded(nsys_sqlite.TOOL))
        raise Unreadable("only Nsight Systems can read its own reports")
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise Unreadable("it is a workbook or an archive. Save the sheet as CSV, or unpack the archive")
    with io.TextIOWrapper(file, json.detect_encoding(head), AS_WINDOWS) as text:
        text.seek(0)
        if text.read(len(head)).count("\0") > _MOST_NULS:
            return None
        # A program's own output may hold a table, so a typed one is sought only where there is no profiler's.
        for formats in _PROFILERS, (typed.FORMAT,):
            if not recorded:
                text.seek(0)
                Log(Source(text), formats, recorded).walk()
    return None


def _runs(recorded: list[Recorded], target: str) -> Iterator[Run]:
    found = [[completed(replace(run, target=run.target or target)) for run in runs_of(each)] for each in recorded]
    if not (runs := join(run for some in found for run in some)):
        raise Unreadable(no_kernels(recorded))
    if empty := [place for place, some in enumerate(found) if not some]:
        which = listed(str(place + 1) for place in empty)
        notes = [f"Of the file's {len(found):,} runs, these hold no kernels and are left out: {which}."]
        notes += dict.fromkeys(text for place in empty for text in heard(recorded[place]))
        runs[0] = replace(runs[0], notes=(*notes, *runs[0].notes))
    for number, run in enumerate(runs, 1):
        yield replace(run, id=str(number), name=run.name or target + f" #{number}" * (len(runs) > 1))
