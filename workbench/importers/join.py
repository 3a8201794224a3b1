"""Joins runs that say different things about the same kernels, such as their times and their metrics."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from workbench.analysis.kernel.derived import derived
from workbench.analysis.kernel.occupancy import kernel_occupancy
from workbench.analysis.program.weighting import Weight, default_weight, summarise
from workbench.importers.ncu import common
from workbench.model.metrics import METRICS, metrics_with
from workbench.model.names import name_parts
from workbench.model.profile import DeviceInfo, Figure, Kernel, Run

NO_DURATION = "the file gives it no duration"

_UNTIMED = "There are no durations"
_TIMES = {name for name, metric in METRICS.items() if metric.experiment == "trace"}
_OF_LAUNCH = {name for name, metric in METRICS.items() if metric.experiment == "occupancy"}
_MOST_RUNS_TRIED = 16
_NAMESPACE_OR_CAST = re.compile(r"\b\w++::|\((?:[a-z]++ ?)++\)|\b(?:[a-z]++ ?){1,3}=|\bconst\b|\s|(?<=\d)[ul]+\b")


def join(runs: Iterable[Run]) -> list[Run]:
    """Each imported run goes into the first before it that it adds to. Runs that give the same figures stay apart."""
    joined: list[Run] = []
    for run in runs:
        for place in range(max(0, len(joined) - _MOST_RUNS_TRIED), len(joined)):
            if both := _joined(joined[place], run):
                joined[place] = both
                break
        else:
            joined.append(run)
    return joined


def completed(run: Run) -> Run:
    """With the figures that follow from the imported ones, and what follows from having no durations."""
    notes, weight = [note for note in run.notes if not note.startswith(_UNTIMED)], default_weight(run.kernels)
    if weight != "duration" and run.kernels and not run.device.emulated:
        is_plain = weight == "calls" and len({kernel.calls for kernel in run.kernels}) == 1
        plain = ", which here gives a plain mean" * is_plain
        notes.append(
            f"{_UNTIMED}, so ratios are weighted by {weight}{plain}. Open a timing file with this one to add them."
        )
    return replace(run, kernels=tuple(_completed(kernel, run.device) for kernel in run.kernels), notes=tuple(notes))


def _completed(kernel: Kernel, device: DeviceInfo) -> Kernel:
    fit, given = kernel_occupancy(kernel, device), kernel.value("theoretical_occupancy")
    if fit and (not fit.blocks_per_sm or (given is not None and abs(given - fit.theoretical_occupancy) > 0.005)):
        kernel = replace(kernel, resources=None)  # something that the file does not show limits it, such as a carve-out
    missing = {name: reason for name, reason in kernel.missing.items() if reason != NO_DURATION}
    if "total_time_ns" not in kernel.metrics:
        missing.setdefault("trace", NO_DURATION)
    return replace(kernel, metrics=kernel.metrics | derived(kernel, device) | kernel.metrics, missing=missing)


def _given(run: Run) -> set[str]:
    names = {name for kernel in run.kernels for name, figure in kernel.metrics.items() if figure.origin != "derived"}
    return {name for name in names - _OF_LAUNCH if not name.startswith(("launch__", "profiler__", "cputime"))}


def _joined(first: Run, second: Run) -> Run | None:
    if not (first.imported_from and second.imported_from) or not (device := _device(first.device, second.device)):
        return None
    mine, theirs = _given(first), _given(second)
    same_tool = not set(first.imported_from).isdisjoint(second.imported_from)
    # Nsight Compute's times are of replays, so those of the program's own run take their place.
    replaces = not same_tool and any(
        run.imported_from == (common.TOOL.name,) and other <= _TIMES and not own <= _TIMES
        for run, own, other in ((first, mine, theirs), (second, theirs, mine))
    )
    if (mine & theirs) - (_TIMES if replaces else set()):
        return None
    base, extra = (second, first) if theirs & _TIMES and (theirs <= _TIMES or not mine & _TIMES) else (first, second)
    ours, others = _by_function(base.kernels), _by_function(extra.kernels)
    pairs = _pairs(list(ours), list(others), same_tool)
    if 2 * len(pairs) < min(len(ours), len(others)) or not pairs:
        return None
    changed = {row.id: row for key, other in pairs.items() for row in _with_figures(ours[key], others[other])}
    partners = {other: ours[key] for key, other in pairs.items()}
    unmatched = [row for key, rows in others.items() for row in rows if not _alike(row, partners.get(key, ()))]
    kernels = [changed.get(kernel.id, kernel) for kernel in base.kernels]
    free = max((int(kernel.id) for kernel in kernels if kernel.id.isdecimal()), default=0) + 1
    kernels += (
        replace(_timeless(row) if _given(base) & _TIMES else row, id=str(free + at)) for at, row in enumerate(unmatched)
    )
    note = f"Joined by kernel with {'another table of the file' if first.target == second.target else second.name}"
    if alone := len(ours) + len(others) - 2 * len(pairs):
        note += f"; {alone:,} of {len(ours) + len(others) - len(pairs):,} kernels are in only one of them"
    if mine & theirs:
        note += f". The times are those of {base.name}"
    return completed(
        replace(
            base,
            id=first.id,
            target=first.target,
            name=first.name,
            device=device,
            date=base.date or extra.date,
            kernels=tuple(kernels),
            notes=tuple(dict.fromkeys((*first.notes, f"{note}.", *second.notes))),
            imported_from=tuple(dict.fromkeys((*first.imported_from, *second.imported_from))),
        )
    )


def _device(first: DeviceInfo, second: DeviceInfo) -> DeviceInfo | None:
    """All that either knows, unless they are different models. nvprof's text cuts a name short."""
    short, long = sorted((first.name.removeprefix("NVIDIA "), second.name.removeprefix("NVIDIA ")), key=len)
    capabilities = {first.compute_capability, second.compute_capability} - {DeviceInfo().compute_capability}
    if not long.startswith(short) or len(capabilities) > 1:
        return None
    known = msgspec.to_builtins(second) | msgspec.to_builtins(first)
    return replace(msgspec.convert(known, DeviceInfo), name=max(first.name, second.name, key=len))


def _by_function(kernels: Sequence[Kernel]) -> dict[str, list[Kernel]]:
    rows = defaultdict(list)
    for kernel in kernels:
        rows[kernel.signature or kernel.name].append(kernel)
    return rows


def _pairs(ours: Sequence[str], others: Sequence[str], same_tool: bool) -> dict[str, str]:
    """Tools spell a function differently, so less and less of a name is compared, while it stays unique."""
    parts = {full: name_parts(full) or (full, "", "") for full in (*ours, *others)}
    plain = {
        full: (name, *(_NAMESPACE_OR_CAST.sub("", each) for each in rest)) for full, (name, *rest) in parts.items()
    }

    def is_bare(full: str) -> bool:
        return not any(plain[full][1:]) or full.endswith(("…", "..."))

    steps: list[tuple[Callable[[str], object], Callable[[str, str], bool]]] = [
        (str, lambda *_: True),
        (plain.__getitem__, lambda *_: True),
        (lambda full: plain[full][:2], lambda *_: not same_tool),
        (lambda full: plain[full][0], lambda one, other: is_bare(one) or is_bare(other)),
    ]
    pairs: dict[str, str] = {}
    for key, allowed in steps:
        sides: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, names in enumerate((ours, others)):
            for full in names:
                sides[key(full)][side].append(full)
        pairs |= {a[0]: b[0] for a, b in sides.values() if len(a) == len(b) == 1 and allowed(a[0], b[0])}
    return pairs


def _timeless(kernel: Kernel) -> Kernel:
    return replace(kernel, metrics={name: each for name, each in kernel.metrics.items() if name not in _TIMES})


def _alike(row: Kernel, among: Sequence[Kernel]) -> list[Kernel]:
    return [each for each in among if not (row.shape and each.shape) or _size(row) == _size(each)]


def _with_figures(rows: Sequence[Kernel], others: Sequence[Kernel]) -> Iterable[Kernel]:
    """The rows of one function, with the figures of the other run's rows of the same launch shape, or of none."""
    for row in rows:
        if not (found := _alike(row, others)):
            yield replace(row, notes=(*row.notes, "The other file has this kernel only at other launch shapes."))
            continue
        calls, shared = sum(each.calls for each in found), len(_alike(found[0], rows)) > 1
        table, first = metrics_with(each.units for each in found), found[0]
        figures = {
            name: Figure(each.value, "estimated")
            if shared or (calls != row.calls and table[name].combine == "per_call")
            else each
            for name, each in _pooled(found).items()
            if name not in _TIMES
        }
        notes = [*row.notes, *first.notes]
        if shared:
            notes.append("The other file averages its figures over several rows of this kernel, so they are estimates.")
        elif calls != row.calls:
            notes.append(f"The other file's figures come from {calls:,} of its calls, and this one has {row.calls:,}.")
        launched = first if len(found) == 1 and not shared and not row.resources and first.resources else row
        yield replace(
            row,
            shape=launched.shape or row.shape or (first.shape if len(found) == 1 else None),
            resources=launched.resources,
            metrics=figures
            | {name: each for name, each in row.metrics.items() if each.origin != "derived" or name in _TIMES},
            notes=tuple(dict.fromkeys(notes)),
            units={name: unit for each in (*found, row) for name, unit in each.units.items()},
            texts=first.texts | row.texts,
        )


def _size(kernel: Kernel) -> tuple[int, int] | None:
    return (kernel.shape.blocks, kernel.shape.threads_per_block) if kernel.shape else None


def _pooled(rows: Sequence[Kernel]) -> dict[str, Figure]:
    """As if they were one row."""
    if len(rows) == 1:
        return {name: each for name, each in rows[0].metrics.items() if each.origin != "derived"}
    pooled = {
        name: each
        for name, each in rows[0].metrics.items()
        if each.origin != "derived" and all(row.metrics.get(name) == each for row in rows)
    }
    weights: tuple[Weight, ...] = "calls", default_weight(rows)  # the second is better, where the rows have it
    for weight in weights:
        for name, figure in summarise(rows, weight).figures.items():
            calls = sum(row.calls for row, part in zip(rows, figure.contributions, strict=True) if part)
            is_exact = figure.origin != "estimated" and all(figure.contributions)
            pooled[name] = Figure(
                figure.value / (1 if figure.weight else calls), "imported" if is_exact else "estimated"
            )
    return pooled
