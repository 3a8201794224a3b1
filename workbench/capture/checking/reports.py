"""Turns the reports that a checked kernel writes into bugs."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.analysis.bugs import is_between_stores
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.model.names import demangle
from workbench.model.profile import WARP_SIZE, Bug, BugScope, BugThread, Dim3, Line, Shape
from workbench.ptx.passes.checking.arguments import ArgumentPointer, list_pointers_into
from workbench.ptx.passes.checking.layout import (
    ENTRIES_PER_SITE,
    KIND_CODES,
    SOURCE_SHIFT,
    THREAD_BITS,
    UPDATE,
    VALUE_MASK,
    Problem,
    Reports,
)
from workbench.ptx.passes.checking.output import CheckedPtx, ReportSite
from workbench.ptx.passes.checking.plan import CheckedRegion
from workbench.ptx.passes.checking.sync_routines import AT_ANOTHER_BARRIER

_KINDS = {code: kind for kind, code in KIND_CODES.items()}
_THREAD_MASK = (1 << THREAD_BITS) - 1


class _Entry(NamedTuple):
    """One report, with the launch that made it."""

    site: ReportSite
    own: int
    problem: int
    details: list[int]
    region: CheckedRegion | None
    launch: LaunchToCheck
    floor: int


class ReportReader:
    """Reads one checked kernel's reports. An entry stays claimed, so only the first launch with a problem reports."""

    def __init__(self, checked: CheckedPtx, kernel: str) -> None:
        self._checked, self._plan, self._kernel = checked, checked.plan, kernel
        self._found: dict[int, tuple[Bug, CheckedRegion | None]] = {}  # by entry

    @property
    def bugs(self) -> list[Bug]:
        """The bugs, without those that only follow from another.

        Thrust and CUB race and read padding where it does no harm, so in their own code only bad addresses count.
        """
        found = [self._found[number] for number in sorted(self._found)]
        if any("/cub/" in file or "/thrust/" in file for file in self._plan.lines.names):
            found = [(bug, region) for bug, region in found if bug.lines or bug.kind == "bounds"]
        is_out_of_step = any(bug.kind == "barrier" for bug, _ in found)
        causes = self._find_races_behind_barriers()
        # Whether a load that races comes before the store depends on the schedule.
        loaded_early = {region for bug, region in found if bug.kind == "race" and not is_between_stores(bug)}

        def is_symptom(bug: Bug, region: CheckedRegion | None) -> bool:
            if bug.kind == "race":
                return is_out_of_step and bug.scope != "grid" and bug not in causes
            if bug.kind == "uninitialized":
                return region in loaded_early or (is_out_of_step and bug.space == "shared")
            return bug.kind == "barrier" and bool(causes)

        return [bug for bug, region in found if not is_symptom(bug, region)]

    def _find_races_behind_barriers(self) -> list[Bug]:
        """Find the races that have made threads disagree on a condition, if those account for every bad barrier."""
        found, causes = dict(self._found), []
        races = [(bug, bug.other.line, region) for bug, region in found.values() if bug.kind == "race" and bug.other]
        for barrier in filter(None, (self._checked.sites[number // ENTRIES_PER_SITE].barrier for number in found)):
            loads = self._plan.list_deciding_loads(barrier)
            tests = {(self._plan.sources[load.source].line, region) for load in loads for region in load.regions}
            if not (behind := [bug for bug, line, region in races if (line, region) in tests]):
                return []
            causes += behind
        return causes

    def read(self, reports: NDArray[np.uint8], launch: LaunchToCheck, floor: int) -> None:
        """Take the entries that a launch has filled."""
        words = reports[Reports.HEADER_BYTES :].view(np.uint64).reshape(-1, Reports.ENTRY_BYTES // 8)
        for number in map(int, words[:, 0].nonzero()[0]):
            if number not in self._found:
                own, problem = map(int, words[number, 1:3])
                details = words[number, 3:].view(np.int64).tolist()
                site = self._checked.sites[number // ENTRIES_PER_SITE]
                regions = site.access.regions if site.access else ()
                position = details.pop(0) if len(regions) > 1 else 0
                region = regions[position] if regions else None
                entry = _Entry(site, own, problem, details, region, launch, floor)
                bug = replace(self._make_bug(entry), is_cpp=self._plan.lines.is_cpp, compiler=launch.compiler)
                self._found[number] = bug, region

    def _make_bug(self, entry: _Entry) -> Bug:
        """Describe one report."""
        site = entry.site
        thread = self._find_thread(entry, entry.own, site.line)
        if site.kind == "barrier":
            return self._describe_barrier(entry, replace(thread, action="barrier"))
        if site.kind == "shuffle":
            return Bug("uninitialized", self._kernel, replace(thread, action="store"), circumstance="shuffled")
        if site.kind == "index":
            assert site.marker
            axis, index, length = entry.details[:3]
            accesses = (access for access in self._plan.accesses.values() if access.marker is site.marker)
            regions = [access.regions[0] for access in accesses if len(access.regions) == 1]
            is_dynamic = any(region.is_dynamic for region in regions)
            arguments = (entry.launch.names[region.buffer] for region in regions if region.buffer is not None)
            unwrapped = index - length if index < 0 and site.marker.wraps else index
            return Bug(
                "bounds",
                self._kernel,
                thread,
                array=site.marker.array or next(arguments, ""),
                index=(unwrapped,),
                axis=axis,
                length=length,
                circumstance="dynamic" if is_dynamic else None,
            )
        return self._describe_access(entry, thread)

    def _describe_access(self, entry: _Entry, thread: BugThread) -> Bug:
        """Describe a load, store or atomic that races, reads unwritten memory, or leaves its region."""
        access, marker = entry.site.access, entry.site.marker
        assert access
        thread = replace(thread, action=access.kind or "load")
        bug = Bug("bounds", self._kernel, thread, array=marker.array if marker else "")
        if not (region := entry.region):
            return bug
        bug = replace(bug, space=region.space)
        is_located = len(access.regions) == 1 or entry.problem != Problem.OUTSIDE
        own_source = self._plan.sources[access.source]
        if marker and access.has_indices:
            array = f'{marker.array}["{access.field}"]' if access.field else marker.array
            bug = replace(bug, array=array, index=tuple(entry.details[: len(marker.indices)]))
        elif region.buffer is not None and is_located:
            name, start = _locate_argument(entry.launch, region.buffer, own_source.arguments)
            bug = replace(bug, array=name or bug.array, offset_bytes=entry.details[0] - start)
        elif region.variable and self._plan.lines.is_cpp and is_located:
            name = demangle(region.variable.name).rpartition("::")[2]
            bug = replace(bug, array=name if region.space != "local" else "", offset_bytes=entry.details[0])
            if entry.problem == Problem.OUTSIDE and region.is_dynamic:
                return replace(bug, circumstance="dynamic")
        if entry.problem == Problem.OUTSIDE:
            is_misaligned = bug.offset_bytes is not None and entry.details[0] % access.width_bytes
            return replace(bug, circumstance="misaligned" if is_misaligned else None)
        if entry.problem == Problem.UNWRITTEN:
            return replace(bug, kind="uninitialized")
        source = self._plan.sources[entry.problem >> SOURCE_SHIFT & (1 << self._plan.layout.source_bits) - 1]
        other = replace(self._find_thread(entry, entry.problem, source.line), action=_KINDS[entry.problem & VALUE_MASK])
        is_update = source.is_update and own_source.is_update
        if thread.action == other.action == "store":  # an update's store also stands for its load
            if entry.problem & UPDATE:
                other = replace(other, action="load")
            elif access.is_update:
                thread = replace(thread, action="load")
        if thread.action == "load" or (thread.action == "atomic" and other.action == "store"):
            thread, other = other, thread
        scope = _find_scope(thread, other, entry.launch.shape)
        names = "" if region.buffer is None else entry.launch.names[region.buffer]
        if "/" in names and (not source.arguments or source.arguments != own_source.arguments):
            bug = replace(bug, circumstance="aliased", array=names)
            if bug.offset_bytes is not None:
                bug = replace(bug, offset_bytes=entry.details[0])
        elif source.dynamic_name and own_source.dynamic_name not in ("", source.dynamic_name):
            bug = replace(bug, circumstance="dynamic")
        elif source.is_locked or own_source.is_locked:
            bug, is_update = replace(bug, circumstance="locked"), False
        elif scope == "grid" and self._plan.has_grid_sync:
            bug = replace(bug, circumstance="cooperative")
        elif region.space == "shared" and region.variable and region.variable.size_bytes == access.width_bytes:
            bug = replace(bug, circumstance="scalar")
        return replace(bug, kind="race", thread=thread, other=other, scope=scope, is_lost_update=is_update)

    def _describe_barrier(self, entry: _Entry, thread: BugThread) -> Bug:
        """Describe a barrier at which one thread waits while another is at a different one, or has gone round it."""
        tag = entry.details[0]
        other = replace(
            thread, line=None, action="exit", thread=_unflatten(tag & _THREAD_MASK, entry.launch.shape.block)
        )
        if entry.problem == AT_ANOTHER_BARRIER:
            line = self._checked.barrier_lines[tag % 2**32 >> THREAD_BITS]
            other = replace(other, line=line, action="barrier")
            if line and thread.line and line < thread.line:
                thread, other = other, thread
        return Bug("barrier", self._kernel, thread, other)

    def _find_thread(self, entry: _Entry, record: int, line: Line | None) -> BugThread:
        """Find the thread that a record names."""
        layout = self._plan.layout
        block = _unflatten(record - entry.floor >> layout.block_shift, entry.launch.shape.grid)
        return BugThread(
            line, "index", block, _unflatten(record >> layout.thread_shift & _THREAD_MASK, entry.launch.shape.block)
        )


def _locate_argument(launch: LaunchToCheck, buffer: int, pointers: frozenset[ArgumentPointer]) -> tuple[str, int]:
    """Name the argument that an access goes through, and give its offset in its buffer. Failing that, name them all."""
    names, candidates = launch.names[buffer].split("/"), list_pointers_into(buffer, launch.params, launch.buffers)
    used = [pointer for pointer in candidates if pointer in pointers]
    if len(used) != 1 or len(names) != len(candidates):
        return launch.names[buffer], 0
    return names[candidates.index(used[0])], used[0].read(launch.params) - launch.buffers[buffer].start


def _unflatten(number: int, sizes: Dim3) -> Dim3:
    """Turn a thread's or block's number into its x, y and z."""
    return number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1])


def _find_scope(first: BugThread, second: BugThread, shape: Shape) -> BugScope:
    """Find the smallest group that holds both threads."""
    if first.block != second.block:
        return "grid"
    width, height, _ = shape.block
    warps = {(x + width * (y + height * z)) // WARP_SIZE for x, y, z in (first.thread, second.thread)}
    return "warp" if len(warps) == 1 else "block"
