"""Turns what an importer found into runs: one for each process and device, with a row for each kernel."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.importers.log import is_error
from workbench.importers.records import COPIES_AND_FILLS, CUT_NAMES, NO_NAME, CallTable, ImportedFile, LaunchColumns
from workbench.importers.table.metric_columns import FigureColumn, named
from workbench.importers.table.numbers import ABSENT, Places, Values
from workbench.importers.table.units import unit
from workbench.importers.text_file import Unreadable
from workbench.importers.timeline import copy_activity, with_timeline
from workbench.model.errors import without_folders
from workbench.model.formatting import format_value, listed
from workbench.model.metrics import METRICS, foreign_metric
from workbench.model.names import name_and_signature
from workbench.model.profile import DeviceInfo, Figure, Kernel, Resources, Run

MOST_WARNINGS = 8
MOST_RUNS = 1000  # in a table

_TIMES = ("total_time_ns", "mean_time_ns", "min_time_ns", "max_time_ns")
_LONGEST_TEXT = 2000


def runs_of(recorded: ImportedFile) -> Iterator[Run]:
    """Without ids, and without names unless the file gives them. There are none without kernels or traced copies."""
    if not (calls := recorded.calls):
        yield from recorded.runs if any(run.kernels for run in recorded.runs) else ()
        return
    figures = named(calls.columns, len(calls.which))
    _check_whole_ns(calls, figures)
    totals_ns, zeros, others = _totals_ns(calls, figures), list(_drop_zeros(figures)), left_out(recorded)
    places: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, launch in enumerate(calls.launches):
        if not _kind(launch):
            places[launch.gpu].append(place)
    if not places and calls.starts_ns is not None:  # a trace of copies alone still has a timeline and rates
        places = {launch.gpu: [] for launch in calls.launches if copy_activity(launch.name)}
    if len(places) > MOST_RUNS:
        raise Unreadable(f"its table has over {MOST_RUNS:,} runs, processes and devices, which is the limit")
    same: dict[LaunchColumns, int] = {}
    alike = np.array([same.setdefault(each._replace(stream=""), len(same)) for each in calls.launches])
    firsts = {launch.gpu: launch for launch in reversed(calls.launches)}
    for gpu, kernels in places.items():
        rows = np.flatnonzero(np.isin(calls.which, kernels))
        groups = _Groups(calls, rows, totals_ns, alike)
        notes = [*heard(recorded), *recorded.notes, *calls.notes, *zeros]
        notes += (*_absent_values(figures, rows), *_cut_names(calls, groups))
        if len(places) > 1:
            notes.insert(0, f"These are the kernels of {_whose(*gpu)}.")
        if not kernels:
            notes.append("The trace holds copies, but no kernels.")
        elif others:
            notes.append(f"Left out, as not kernels: {others}.")
        run = Run(
            "",
            "",
            "",
            _device(recorded, firsts[gpu]),
            recorded.date,
            kernels=groups.kernels(figures, recorded.remarks),
            notes=(*notes, f"Command: {recorded.command}") if recorded.command else tuple(notes),
            imported_from=(recorded.tool.name,),
        )
        if calls.starts_ns is not None:
            ids = np.full(len(calls.which), -1)
            ids[rows] = groups.which
            run = with_timeline(run, calls, totals_ns, ids, gpu)
        if run.kernels or run.timeline:
            yield replace(run, notes=tuple(without_folders(note[:_LONGEST_TEXT]) for note in run.notes))


def _check_whole_ns(calls: CallTable, figures: Mapping[str, FigureColumn]) -> None:
    """No kernel is so short, and no profiler so exact: this is 11,200 ns, read by a spreadsheet as 11.2."""
    for column in figures["mean_time_ns"].columns if calls.counts is None and "mean_time_ns" in figures else ():
        if unit(column.cells.unit)[1] == 1 and (odd := (column.values < 1000) & (column.values % 1 > 0)).any():
            raise column.cells.fault(odd, "which is ambiguous: the mark may have been one of thousands")


def _drop_zeros(figures: Mapping[str, FigureColumn]) -> Iterator[str]:
    """Profilers give 0% for a kernel with no loads, which would pull the whole program's figure down. Gives notes."""
    for name, what in ("gld_efficiency", "loads"), ("gst_efficiency", "stores"):
        if name in figures and (zero := figures[name].values == 0).any():
            figures[name].values[zero] = np.nan
            yield f"A {METRICS[name].label} of 0% means that a kernel made no global {what}, so it is left out."


def heard(recorded: ImportedFile) -> list[str]:
    """The profiler's own errors, and then its warnings."""
    texts = sorted(recorded.warnings, key=lambda text: not is_error(text))
    said = [f"From {recorded.tool.name}: {text}" for text in texts]
    more = len(said) - MOST_WARNINGS
    return said[:MOST_WARNINGS] + [f"The file holds {more:,} more warnings."] * (more > 0)


def left_out(recorded: ImportedFile) -> str:
    found, calls = {}, recorded.calls
    if calls:
        times = [each for each in calls.columns if each.cells.name in _TIMES[:2] and each.cells.rows is None]
        totals_ns = _totals_ns(calls, named(times, len(calls.which)))
        counts = np.bincount(calls.which, calls.counts, len(calls.launches))
        times_ns = np.bincount(calls.which, np.nan_to_num(totals_ns), len(calls.launches))
        sums: dict[str, Values] = defaultdict(lambda: np.zeros(2))
        for launch, count, time_ns in zip(calls.launches, counts, times_ns, strict=True):
            if kind := _kind(launch):
                sums[kind] += count, time_ns
        for kind, (count, time_ns) in sums.items():
            taking = f", taking {format_value(time_ns, 'ns')}" * bool(time_ns)
            found[kind] = f"{kind} ({count:,.0f}{taking})"
    return ", ".join([*found.values(), *(what for what in recorded.left_out if what not in found)])


def _kind(launch: LaunchColumns) -> str:
    """What a row is, in the plural, or "" if it may be a kernel."""
    if launch.kind or launch.shape:
        return launch.kind
    if copy_activity(launch.name):
        return COPIES_AND_FILLS
    if re.match(r"\[(?:CUDA )?Unified Memory ", launch.name, re.IGNORECASE):
        return "Unified Memory events"
    return ""


def _totals_ns(calls: CallTable, figures: Mapping[str, FigureColumn]) -> Values:
    totals_ns, means_ns = (
        figures[name].values if name in figures else np.full(len(calls.which), np.nan) for name in _TIMES[:2]
    )
    return np.where(np.isnan(totals_ns), means_ns * (1 if calls.counts is None else calls.counts), totals_ns)


def _whose(process: str, device: str) -> str:
    return " on ".join(filter(None, (process, device and f"device {device}"))) or "no device"


def _device(recorded: ImportedFile, launch: LaunchColumns) -> DeviceInfo:
    name = "" if launch.device.isdigit() else re.sub(r" \(\d+\)$", "", launch.device)
    device = recorded.devices.get(launch.gpu) or DeviceInfo(name)
    if match := re.fullmatch(r"([0-9]{1,2})(?:[.,]([0-9]))?0*", launch.capability):  # a spreadsheet turns 8.0 into 8
        return replace(device, compute_capability=(int(match[1]), int(match[2] or 0)))
    return device


def _words(figures: FigureColumn, rows: Places) -> Iterator[tuple[int, str]]:
    """The cells among these rows that hold something other than a number."""
    for column in figures.columns:
        if (places := np.flatnonzero(np.isnan(column.values))).size and column.cells.text.strip():
            own = places if column.cells.rows is None else column.cells.rows[places]
            kept = np.isin(own, rows)
            for row, place in zip(own[kept].tolist(), places[kept].tolist(), strict=True):
                if (word := column.cells.words[place]).strip("-"):
                    yield row, word


def _absent_values(figures: Mapping[str, FigureColumn], rows: Places) -> Iterator[str]:
    found = Counter((name, word) for name, each in figures.items() for _, word in _words(each, rows))
    if absent := [key for key in found if ABSENT.fullmatch(key[1])]:
        count, names = sum(map(found.__getitem__, absent)), dict.fromkeys(name for name, _ in absent)
        labels = listed(METRICS[name].label if name in METRICS else name for name in names)
        yield f"The file has {absent[0][1]} or the like in place of {count:,} of its figures: {labels}."


def _cut_names(calls: CallTable, groups: "_Groups") -> Iterator[str]:
    if calls.counts is None and any(launch.name.endswith(("…", "...")) for launch in groups.launches):
        yield CUT_NAMES


class _Groups:
    """Rows of a table, gathered into kernels. Calls without a duration stay apart from those with one."""

    def __init__(self, calls: CallTable, rows: Places, totals_ns: Values, alike: Places) -> None:
        """`alike` numbers the launches, giving one number to those that differ only in their stream."""
        self.rows, self.totals_ns = rows, totals_ns[rows]
        self.counts = np.ones(len(rows)) if calls.counts is None else calls.counts[rows]
        keys = 2 * alike[calls.which[rows]] + np.isnan(self.totals_ns) if calls.counts is None else rows
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        self.which: Places = np.argsort(np.argsort(firsts))[which]
        self.launches = [calls.launches[place] for place in calls.which[rows[np.sort(firsts)]]]
        self.calls = self._sums(self.counts)

    def _sums(self, values: Values | NDArray[np.bool_]) -> Values:
        return np.asarray(np.bincount(self.which, values, len(self.launches)), float)

    def _times(self, figures: Mapping[str, FigureColumn]) -> dict[str, Values]:
        totals_ns = self._sums(self.totals_ns)
        times = {"total_time_ns": totals_ns, "mean_time_ns": totals_ns / self.calls}
        single_ns = np.where(self.counts == 1, self.totals_ns, np.nan)
        for name, extreme, start in ("min_time_ns", np.minimum, np.inf), ("max_time_ns", np.maximum, 0):
            times[name] = np.full(len(self.launches), start, float)
            extreme.at(times[name], self.which, figures[name].values[self.rows] if name in figures else single_ns)
        return times

    def _means(self, each: FigureColumn, figures: Mapping[str, FigureColumn]) -> tuple[Values, Values]:
        """With the calls that have the figure. Ratios are weighted by duration, else transactions, else calls."""
        metric, values = METRICS.get(each.name) or foreign_metric(each.name, each.unit), each.values[self.rows]
        has = ~np.isnan(values)
        weights = self.counts * has
        moved = [figures[name].values[self.rows] for name in metric.transactions if name in figures]
        for better in (*[sum(moved) * self.counts] * bool(moved), self.totals_ns) * (metric.combine == "weighted"):
            better = np.where(has, better, 0)
            weights = np.where((self._sums(better) > 0)[self.which], better, weights)
        # Differences from one of a kernel's values are averaged, so that equal values stay exact.
        some = np.full(len(self.launches), np.nan)
        some[self.which[has]] = values[has]
        means = some + self._sums(np.where(has, values - some[self.which], 0) * weights) / self._sums(weights)
        return means.clip(0), self._sums(self.counts * has)

    def kernels(
        self, figures: Mapping[str, FigureColumn], remarks: Mapping[LaunchColumns, Mapping[str, str]]
    ) -> tuple[Kernel, ...]:
        with np.errstate(all="ignore"):
            found = {name: (values, self.calls) for name, values in self._times(figures).items()}
            found |= {name: self._means(each, figures) for name, each in figures.items() if name not in _TIMES}
        texts: list[dict[str, str]] = [dict(launch.texts, **remarks.get(launch, {})) for launch in self.launches]
        for name, each in figures.items():
            for row, word in _words(each, self.rows):
                texts[self.which[np.searchsorted(self.rows, row)]].setdefault(name, word)
        listed_values = {name: (values.tolist(), held.tolist()) for name, (values, held) in found.items()}
        units = {name: each.unit for name, each in figures.items() if name not in METRICS}
        return tuple(
            _kernel(
                Kernel(str(place), "", int(self.calls[place]), shape=launch.shape),
                launch,
                {name: (values[place], held[place]) for name, (values, held) in listed_values.items()},
                units,
                texts[place],
            )
            for place, launch in enumerate(self.launches)
        )


def _kernel(
    kernel: Kernel,
    launch: LaunchColumns,
    found: Mapping[str, tuple[float, float]],
    units: Mapping[str, str],
    texts: Mapping[str, str],
) -> Kernel:
    """`found` holds each figure with the calls that it comes from. A mean of only some of them is an estimate."""
    metrics = {
        name: Figure(value, "imported" if calls == kernel.calls else "estimated")
        for name, (value, calls) in found.items()
        if value == value
    }
    resources = None
    if launch.registers is not None:
        metrics.setdefault("registers_per_thread", Figure(launch.registers, "imported"))
        if launch.static_shared_bytes is not None:
            resources = Resources(launch.registers, launch.static_shared_bytes)
    partial = [name for name, figure in metrics.items() if figure.origin == "estimated"]
    texts = {name: without_folders(text[:_LONGEST_TEXT]) for name, text in texts.items() if name not in metrics}
    notes = [f"Only some of its calls give {listed(partial)}."] * bool(partial)
    notes += (f"The profiler warns: {text}" for name, text in texts.items() if name.startswith(("WRN ", "ERR ")))
    name, signature = name_and_signature(launch.name or NO_NAME)
    return replace(
        kernel,
        name=name,
        signature=signature,
        resources=resources,
        metrics=metrics,
        notes=tuple(notes),
        units={name: unit for name, unit in units.items() if name in metrics},
        texts=texts,
    )


def no_kernels(recorded: Sequence[ImportedFile]) -> str:
    others = "; ".join(dict.fromkeys(filter(None, map(left_out, recorded))))
    warnings = dict.fromkeys(text for each in recorded for text in (*heard(each), *each.notes))
    rest = f", only {others}" if others else ": none was recorded, or the file is cut off before the first"
    return "\n".join([f"it holds no kernels{rest}.", *warnings])
