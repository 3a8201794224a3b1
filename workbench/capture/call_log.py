"""Logs every call of every kernel for `gpuwb fix`, and copies the first calls and any that is unlike them."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from msgspec.structs import replace

from workbench.capture.call import Call
from workbench.capture.copier import Copier
from workbench.capture.editable import CopiedCall, EditableKernel, EditableProgram, HostSample, HostValue, ShapeFacts
from workbench.capture.hooks import WatchedKernel
from workbench.capture.launch import CapturedKernel, Snapshot
from workbench.capture.packing import pack_launch
from workbench.capture.specialisation import Specialisation, name_integers
from workbench.capture.user_code import imported_files, is_user_file, list_frames
from workbench.capture.user_functions import as_host_value
from workbench.devices.interface import Device
from workbench.model.errors import Unsupported

FIRST_CALLS = 3  # are all copied. So is the latest of the 4th, 8th and so on
MOST_COPIES = 8  # of one kernel
MOST_KERNELS = 32  # whose copies are handed over
MOST_SETTINGS = 64  # in a dictionary whose numbers are read
MOST_REMEMBERED = 4096  # sets of arrays whose overlaps are known

# Given a kernel at one shape, with some snapshots: the work of all its calls, and its most typical snapshot with that
# call's work.
WeighCalls = Callable[[CapturedKernel], tuple[float, int | None, float]]


class _Copy(NamedTuple):
    captured: CapturedKernel
    call: int  # among those at its shape
    sample: HostSample
    snapshot: Snapshot


@dataclass
class _Logged:
    """All the calls of one specialisation."""

    specialisation: Specialisation
    described: EditableKernel
    call_count: int = 0
    ranges: dict[CapturedKernel, tuple[list[int], list[int]]] = field(default_factory=dict)  # of its integers, by shape
    overlaps: set[tuple[str, str]] = field(default_factory=set)
    seen_arrays: set[Hashable] = field(default_factory=set)
    samples: dict[tuple[str, int], HostSample] = field(default_factory=dict)
    copies: dict[Hashable, _Copy] = field(default_factory=dict)  # by the reason for which each was made
    most_warps: int = 0
    largest_integer: int = 0
    refusal: str = "none of its calls was copied"


class CallLog:
    """Gathers an `EditableProgram`. Without `copying`, it does the work of each call but copies nothing."""

    def __init__(self, device: Device, copying: Callable[[], contextlib.AbstractContextManager[None]] | None) -> None:
        self.saw_every_call = True
        self._copier, self._copying = Copier(device), copying
        self._logged: dict[Hashable, _Logged] = {}  # by the key that its adapter gave
        self._sources: dict[str, bytes] = {}

    def forget(self) -> None:
        """Drop the calls so far."""
        self.saw_every_call &= not self._logged
        self._logged.clear()

    def note(
        self, key: Hashable, describe: Callable[[], Specialisation], watched: WatchedKernel, params: Any, stream: Any
    ) -> None:
        """Log the call that is starting. `key` stands for its specialisation, which is described at its first call."""
        if key not in self._logged:
            with self._copying() if self._copying else contextlib.nullcontext():
                specialisation = describe()
                self._logged[key] = _Logged(specialisation, specialisation.describe(params, self._sources))
        logged, captured, frame = self._logged[key], watched.captured, _find_users_frame()
        logged.call_count += 1
        logged.ranges.setdefault(captured, ([], []))
        if logged.described.refusal:
            return
        place = (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
        reasons = list(_update_facts(logged, watched, params, stream))
        if place not in logged.samples:
            reasons.append(place)
        if not reasons:
            return
        sample = HostSample(os.path.realpath(place[0]), place[1], captured.shape, _read_variables(frame))
        logged.samples.setdefault(place, sample)
        if self._copying and (reasons[0] in logged.copies or len(logged.copies) < MOST_COPIES):
            try:
                with self._copying():
                    call = watched.describe(params, stream)
                    snapshot = self._copier.snapshot(captured.entry, watched.original, call, watched.read_variables)
                logged.copies[reasons[0]] = _Copy(captured, captured.calls, sample, snapshot)
            except Unsupported as error:
                logged.refusal = str(error)

    def finish(self, weigh: WeighCalls) -> tuple[EditableProgram, list[Snapshot]]:
        """Return the program, and the snapshots of its kernels' calls in the same order."""
        weighed = sorted((_weigh(logged, weigh) for logged in self._logged.values()), key=lambda pair: -pair[0].total)
        kernels, snapshots = [], []
        for rank, (kernel, copies) in enumerate(weighed):
            if rank >= MOST_KERNELS:
                kernel = replace(kernel, refusal=f"only a run's {MOST_KERNELS} largest kernels are replayed")
            elif copies:
                calls = (CopiedCall(copy.sample, pack_launch(copy.captured, copy.snapshot)) for copy in copies)
                kernel = replace(kernel, calls=tuple(calls))
                snapshots += [copy.snapshot for copy in copies]
            kernels.append(kernel)
        launching = {sample.file for kernel in kernels for sample in kernel.samples}
        for file in {os.path.realpath(path) for path in imported_files()} | launching:
            if file.endswith(".py") and file not in self._sources:
                with contextlib.suppress(OSError):
                    self._sources[file] = Path(file).read_bytes()
        return EditableProgram(tuple(kernels), self._sources, self.saw_every_call), snapshots


def _update_facts(logged: _Logged, watched: WatchedKernel, params: Any, stream: Any) -> Iterator[Hashable]:
    """Add a call to what is known of its kernel, and yield each reason for which it is worth copying."""
    count, captured = logged.call_count, watched.captured
    if count <= FIRST_CALLS:
        yield count
    arrays = logged.specialisation.place_arrays(params)
    if arrays not in logged.seen_arrays:
        if len(logged.seen_arrays) < MOST_REMEMBERED:
            logged.seen_arrays.add(arrays)
        if new := set(_list_overlaps(watched.describe(params, stream))) - logged.overlaps:
            logged.overlaps |= new
            yield frozenset(new)
    values = logged.specialisation.read_integers(params)
    least, most = logged.ranges[captured]
    if values != most or values != least:
        logged.ranges[captured] = list(map(min, least or values, values)), list(map(max, most or values, values))
        if (largest := max(map(abs, values))) > 16 * logged.largest_integer:
            logged.largest_integer = largest
            yield "largest integer"
    if not captured.calls and captured.shape.warps > 2 * logged.most_warps:
        logged.most_warps = captured.shape.warps
        yield "largest grid"
    if count.bit_count() == 1:
        yield "latest"


def _list_overlaps(call: Call) -> Iterator[tuple[str, str]]:
    for (name, one, _), (other_name, other, _) in itertools.combinations(call.arguments, 2):
        if one.start < other.stop and other.start < one.stop:
            yield min(name, other_name), max(name, other_name)


def _weigh(logged: _Logged, weigh: WeighCalls) -> tuple[EditableKernel, list[_Copy]]:
    """Return a kernel with all that is known of it, and its copies with the most typical first."""
    copies, total, best = list(logged.copies.values()), 0.0, (-1.0, 0.0)
    shapes = []
    for captured, (least, most) in logged.ranges.items():
        own = {copy.call: copy for copy in copies if copy.captured is captured}
        work, call, typical = weigh(dataclasses.replace(captured, snapshots={at: own[at].snapshot for at in own}))
        total += work
        if call is not None and work > best[0]:
            best = work, typical
            copies.sort(key=lambda copy: copy is not own[call])
        ranges = dict(zip(name_integers(logged.described.arguments), zip(least, most, strict=True), strict=False))
        shapes.append(ShapeFacts(captured.shape, ranges))
    kernel = replace(
        logged.described,
        call_count=logged.call_count,
        shapes=tuple(shapes),
        overlaps=frozenset(logged.overlaps),
        samples=(*logged.samples.values(), *(copy.sample for copy in copies)),
        total=total,
        typical=best[1],
    )
    if not best[1]:
        return replace(kernel, refusal=kernel.refusal or logged.refusal), []
    return kernel, copies


_USERS_FILES: dict[str, bool] = {}


def _find_users_frame() -> FrameType | None:
    for frame in list_frames():
        file = frame.f_code.co_filename
        if _USERS_FILES[file] if file in _USERS_FILES else _USERS_FILES.setdefault(file, is_user_file(file)):
            return frame
    return None


def _read_variables(frame: FrameType | None) -> dict[str, HostValue]:
    """Read the numbers and the arrays' shapes that a frame can see, and those in the attributes that its code names."""
    if frame is None:
        return {}
    found: dict[str, HostValue] = {}
    attributes = set(frame.f_code.co_names)
    waiting = [item for item in {**frame.f_globals, **frame.f_locals}.items() if isinstance(item[0], str)]
    for name, value in waiting:  # which grows
        kind = type(value)
        if (number := as_host_value(value)) is not None:
            found[name] = number
        elif hasattr(kind, "__array_interface__") or hasattr(kind, "__cuda_array_interface__"):
            if (shape := as_host_value(tuple(getattr(value, "shape", ())))) is not None:
                found[f"{name}.shape"] = shape
        elif kind is dict and "[" not in name and len(value) <= MOST_SETTINGS:
            waiting += [(f"{name}[{key!r}]", item) for key, item in value.items() if type(key) is str]
        elif name.count(".") < 2 and kind.__dictoffset__:
            with contextlib.suppress(AttributeError):
                for inner in (*map(vars, reversed(kind.__mro__)), object.__getattribute__(value, "__dict__")):
                    waiting += [(f"{name}.{attribute}", inner[attribute]) for attribute in attributes & inner.keys()]
    return found
