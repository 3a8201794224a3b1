"""A profile's tables, as pandas DataFrames. pandas is imported when the first is asked for."""

import functools
import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.analysis.program.weighting import WEIGHTS, Weight
from workbench.importers import join_imports
from workbench.model.errors import UsageError
from workbench.model.file import merge
from workbench.model.metrics import metrics_with
from workbench.model.profile import Profile
from workbench.model.replacing import explain_not_replaced, save_without_loss
from workbench.report.components.grid import rendered
from workbench.report.json import Document, dumps, run_document
from workbench.report.text import text_report
from workbench.session.options import read_profile

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = 100  # of the text
_NAMES = ("run", "kernel", "id")
_FACTS = ("signature", "calls", "share", "verdict")


def load(path: str | os.PathLike[str], *more: str | os.PathLike[str], weight: Weight | None = None) -> "Results":
    """Open profiles or other profilers' files, as `gpuwb open` does. `"FILE:NAME"` picks a run or a kernel."""
    check_weight(weight)
    profiles = map(read_profile, map(os.path.expanduser, (path, *more)))
    return Results(join_imports(merge(profiles)), weight, recorded=True)


def check_weight(weight: str | None) -> None:
    if weight not in (None, *WEIGHTS):
        raise UsageError(f"weight is one of {', '.join(WEIGHTS)}, not {weight!r}")


class Results:
    """Counts are per call, times in ns and ratios from 0 to 1. An unknown figure is NaN."""

    def __init__(self, profile: Profile, weight: Weight | None = None, recorded: bool = False) -> None:
        self._profile, self._weight, self._recorded = profile, weight, recorded

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Save the profile, and return its path. An incomplete one goes beside a better one, rather than over it."""
        asked = Path(path).expanduser()
        written = save_without_loss(self._profile, asked)
        if written != asked:
            print(f"{explain_not_replaced(asked)} It is saved as {written}", file=sys.stderr)
        return written

    def __repr__(self) -> str:
        return rendered(text_report(self._profile, _COLUMNS, self._weight, recording=self._recorded), _COLUMNS)

    @property
    def runs(self) -> "DataFrame":
        """A row for each run."""
        return _frame(({"run": run["name"]} | _plain(run, "name", "program") for run in self._runs), ["run"])

    @property
    def kernels(self) -> "DataFrame":
        """A row for each kernel, and a column for each metric. An estimate's column ends in `_estimate`."""
        rows = (
            names
            | {key: kernel.get(key) for key in _FACTS}
            | {key: tuple(size) for key, size in kernel.get("shape", {}).items() if isinstance(size, list)}
            | {_marked(name, figure["origin"]): figure["value"] for name, figure in kernel["metrics"].items()}
            for names, kernel in self._kernels
        )
        return _frame(rows, [*_NAMES, *_FACTS])

    @property
    def figures(self) -> "DataFrame":
        """A row for each figure of each kernel, with its origin, or else the reason that it is missing."""
        rows = (
            {"run": run.name, "kernel": kernel.name, "id": kernel.id, "metric": name}
            | {"unit": kernel.units.get(name, metric.unit)}
            | ({"value": figure.value, "origin": figure.origin} if figure else {"missing": reason})
            for run in self._profile.runs
            for kernel in run.kernels
            for name, metric in metrics_with([kernel.units]).items()
            if (figure := kernel.metrics.get(name)) or (reason := kernel.missing.get(metric.experiment))
        )
        return _frame(rows, [*_NAMES, "metric", "value", "unit", "origin", "missing"])

    @property
    def program(self) -> "DataFrame":
        """A row for each whole-program figure of each run."""
        rows = (
            {"run": run["name"], "metric": name} | _plain(figure)
            for run in self._runs
            for name, figure in run["program"].items()
        )
        return _frame(rows, ["run", "metric", "value", "origin", "weight", "coverage"])

    @property
    def lines(self) -> "DataFrame":
        """A row for each Python line of each kernel. Columns are marked as in `kernels`."""
        rows = (
            names
            | _plain(line, "metrics")
            | {
                _marked(name, kernel["metrics"].get(name, {}).get("origin", "estimated")): value
                for name, value in line["metrics"].items()
            }
            for names, kernel in self._kernels
            for line in kernel.get("lines", ())
        )
        return _frame(rows, [*_NAMES, "file", "line", "source"])

    @property
    def findings(self) -> "DataFrame":
        """A row for each finding. Those about the whole program come first, and name no kernel."""
        rows = [{"run": run["name"]} | _plain(item) for run in self._runs for item in run.get("findings", ())]
        rows += [names | _plain(item) for names, kernel in self._kernels for item in kernel.get("findings", ())]
        return _frame(rows, [*_NAMES, "kind", "title", "evidence", "advice"])

    @property
    def regions(self) -> "DataFrame":
        """A row for each region that was clocked."""
        rows = (names | _plain(item) for names, kernel in self._kernels for item in kernel.get("regions", ()))
        return _frame(rows, _NAMES)

    @property
    def timeline(self) -> "DataFrame":
        """A row for each kernel call and copy, and for each spell of compiling, whose stream is -1."""
        import numpy as np
        import pandas as pd

        from workbench.model.timeline import Activity, unpack

        labels: list[tuple[str, str, str | None, str | None]] = []
        parts, places = [unpack(())], [np.empty(0, int)]
        for run in self._profile.runs:
            events = unpack(run.timeline.chunks if run.timeline else ())
            parts.append(events[np.argsort(events["start_ns"], kind="stable")])
            codes, which = np.unique(parts[-1]["what"], return_inverse=True)
            places.append(which + len(labels))
            names = {kernel.id: kernel.name for kernel in run.kernels}
            labels += (
                (run.name, "kernel", names.get(str(code)), str(code))
                if code >= 0
                else (run.name, Activity(code).name.lower(), None, None)
                for code in codes.tolist()
            )
        named = pd.DataFrame(labels, columns=["run", "what", "kernel", "id"]).take(np.concatenate(places))
        return named.reset_index(drop=True).join(pd.DataFrame(np.concatenate(parts)).drop(columns="what"))

    @functools.cached_property
    def _runs(self) -> list[Document]:
        runs = [run_document(run, self._profile, self._weight, self._recorded, False) for run in self._profile.runs]
        return list(json.loads(dumps({"runs": runs}))["runs"])

    @property
    def _kernels(self) -> Iterable[tuple[Document, Document]]:
        for run in self._runs:
            for kernel in run["kernels"]:
                yield {"run": run["name"], "kernel": kernel["name"], "id": kernel["id"]}, kernel


def _marked(metric: str, origin: str) -> str:
    """An imported figure may have the name of one of the table's own columns."""
    if origin == "estimated":
        return f"{metric}_estimate"
    return f"{metric}_imported" if metric in (*_NAMES, *_FACTS, "grid", "block") else metric


def _plain(document: Mapping[str, Any], *without: str) -> Document:
    """Nested fields become `outer.inner`, and lists of records are left to their own tables."""
    flat: Document = {}
    for key, value in document.items():
        if isinstance(value, dict) and key not in without:
            flat |= {f"{key}.{inner}": item for inner, item in _plain(value).items()}
        elif key not in without and not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
            flat[key] = value
    return flat


def _frame(rows: Iterable[Document], first: Iterable[str]) -> "DataFrame":
    """The `first` columns are there even if the table is empty."""
    import pandas as pd

    table = pd.DataFrame(list(rows))
    return table.reindex(columns=list(dict.fromkeys([*first, *table])))
