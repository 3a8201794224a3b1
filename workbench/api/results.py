"""A profile's tables as pandas DataFrames, and its reports. pandas is imported when the first is asked for."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.analysis.program.weighting import WEIGHTS, Weight
from workbench.analysis.summary import KernelSummary, ProfileSummary
from workbench.api.arguments import read_path
from workbench.model.errors import UsageError
from workbench.model.fixes import Patch
from workbench.model.profile import Profile, Run
from workbench.model.replacing import explain_not_replaced, save_without_loss
from workbench.model.suffixes import REPORT_SUFFIXES, SharedFormat
from workbench.report import sharing, tables
from workbench.report.components.grid import render_to_string
from workbench.report.files import describe_saved_report, save_report
from workbench.report.fixes import fix_report, fix_table, patch_text
from workbench.report.tables import Document, tidy_data
from workbench.report.text import profile_text
from workbench.session.options import read_profiles
from workbench.session.patch_files import apply_patch

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = 100  # of the text
_NAMES = ("run", "kernel", "id")
_FACTS = ("signature", "compiler", "calls", "share", "verdict")


def load(path: str | os.PathLike[str], *more: str | os.PathLike[str], weight: Weight | None = None) -> "Results":
    """Open profiles or other profilers' files, as `gpuwb open` does. `"FILE:NAME"` picks a run or a kernel."""
    check_weight(weight)
    names = [read_path(each, "load") for each in (path, *more)]
    return Results(read_profiles(list(map(os.path.expanduser, names))), weight, recorded=True)


def check_weight(weight: str | None) -> None:
    """Raise UsageError unless this names a weight, or is None."""
    if weight not in (None, *WEIGHTS):
        raise UsageError(f"weight is one of {', '.join(WEIGHTS)}, not {weight!r}")


class Results:
    """A profile's results, as DataFrames. Jupyter shows them as the HTML report.

    Counts are per call, times in ns and ratios from 0 to 1. An unknown figure is NaN.
    """

    def __init__(self, profile: Profile, weight: Weight | None = None, recorded: bool = False) -> None:
        self._profile = profile
        self._summary = ProfileSummary(profile, weight, recorded)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Save the profile, or a report if the name ends in .html, .md or .pftrace. Return the path that was written.

        An incomplete one goes beside a better one, rather than over it.
        """
        asked = Path(read_path(path, "save")).expanduser()
        if format := REPORT_SUFFIXES.get(asked.suffix.lower()):
            written = save_report(self._share(format), asked, format, self._profile)
            if written != asked:
                print(describe_saved_report(asked, written), file=sys.stderr)
            return written
        written = save_without_loss(self._profile, asked)
        if written != asked:
            print(f"{explain_not_replaced(asked)} It is saved as {written}", file=sys.stderr)
        return written

    def to_html(self) -> str:
        """Give the report as one page that loads nothing."""
        return self._share("html")

    def to_markdown(self) -> str:
        """Give the short report as Markdown."""
        return self._share("markdown")

    def to_perfetto(self) -> str:
        """Give the timelines as a trace that Perfetto opens. Raise if there are none, as on the emulator."""
        return self._share("perfetto")

    def _share(self, format: SharedFormat) -> str:
        return (sharing.share_fixes if self._fixed_run else sharing.share_profile)(self._summary, format)

    def _repr_html_(self) -> str:
        from workbench.report.html.page import frame_for_notebook

        return frame_for_notebook(self.to_html())

    def __repr__(self) -> str:
        if self._fixed_run:
            return render_to_string(fix_report(self._fixed_run, _COLUMNS), _COLUMNS)
        return render_to_string(profile_text(self._summary, _COLUMNS), _COLUMNS)

    @property
    def _fixed_run(self) -> Run | None:
        return next((run for run in reversed(self._profile.runs) if run.patch), None)

    @property
    def _patch(self) -> Patch:
        return (self._fixed_run and self._fixed_run.patch) or Patch()

    @property
    def fixes(self) -> "DataFrame":
        """A row for each edit that `fix` measured."""
        table = fix_table(self._patch)
        return _make_frame(map(dict, table.rows), list(table.columns))

    @property
    def patch(self) -> str:
        """The patch that `fix` made, as a unified diff. It is empty if there is none, or if the profile was loaded."""
        return patch_text(self._patch)

    def apply(self) -> None:
        """Make the patch's edits in the files, unless any has been edited since."""
        if not self._patch.files or self._patch.state != "finished":
            raise UsageError("there is no patch to apply. A saved profile holds none")
        apply_patch(self._patch.files)

    @property
    def runs(self) -> "DataFrame":
        """A row for each run."""
        rows = ({"run": run.run.name} | _flatten(tables.run_row(run), "name") for run in self._summary.runs)
        return _make_frame(rows, ["run"])

    @property
    def kernels(self) -> "DataFrame":
        """A row for each kernel, and a column for each metric. An estimate's column ends in `_estimate`."""
        rows = []
        for run in self._summary.runs:
            for _, kernel in tables.kernel_rows(run):
                row = {"run": run.run.name, "kernel": kernel["name"], "id": kernel["id"]}
                row |= {name: tidy_data(kernel.get(name)) for name in _FACTS}
                if shape := kernel.get("shape"):
                    row |= {"grid": tuple(shape["grid"]), "block": tuple(shape["block"])}
                for name, figure in kernel["metrics"].items():
                    row[_column_name(name, figure["origin"])] = tidy_data(figure["value"])
                rows.append(row)
        return _make_frame(rows, [*_NAMES, *_FACTS])

    @property
    def figures(self) -> "DataFrame":
        """A row for each figure of each kernel, with its origin, or else the reason that it is missing."""
        rows = (names | figure for names, kernel in self._named_kernels() for figure in tables.figure_rows(kernel))
        return _make_frame(rows, [*_NAMES, "metric", "value", "unit", "origin", "missing"])

    @property
    def program(self) -> "DataFrame":
        """A row for each whole-program figure of each run."""
        rows = (
            {"run": run.run.name, "metric": name} | _flatten(figure, "contributions")
            for run in self._summary.runs
            for name, figure in tables.program_rows(run).items()
        )
        return _make_frame(rows, ["run", "metric", "value", "origin", "weight", "coverage"])

    @property
    def lines(self) -> "DataFrame":
        """A row for each Python line of each kernel. Columns are marked as in `kernels`."""
        rows = []
        for names, kernel in self._named_kernels():
            for line in tables.line_rows(kernel):
                figures = {_column_name(name, line["origins"][name]): value for name, value in line["metrics"].items()}
                rows.append(names | _flatten(line, "metrics", "origins") | tidy_data(figures))
        return _make_frame(rows, [*_NAMES, "file", "line", "source"])

    @property
    def findings(self) -> "DataFrame":
        """A row for each finding. Those about the whole program come first, and name no kernel."""
        rows: list[Document] = []
        for run in self._summary.runs:
            rows += ({"run": run.run.name} | _flatten(finding) for finding in tables.finding_rows(run.findings))
        rows += self._kernel_table("findings")
        return _make_frame(rows, [*_NAMES, "kind", "title", "evidence", "advice"])

    @property
    def bugs(self) -> "DataFrame":
        """A row for each bug that the checks found. `runs.checked` says which runs were checked."""
        return _make_frame(self._run_table("bugs"), ["run", "kind", "kernel", "file", "line", "title", "advice"])

    @property
    def priorities(self) -> "DataFrame":
        """A row for each place where a run's time goes, largest first."""
        return _make_frame(self._run_table("priorities"), ["run", "kind", "title", "share", "file", "line", "kernel"])

    @property
    def host_lines(self) -> "DataFrame":
        """A row for each of the user's lines on the host. Its times come from samples."""
        return _make_frame(self._run_table("host_lines"), ["run", "file", "line", "source", "time_ns", "idle_ns"])

    @property
    def ranges(self) -> "DataFrame":
        """A row for each NVTX range."""
        return _make_frame(self._run_table("ranges"), ["run", "path", "name", "count", "time_ns"])

    @property
    def regions(self) -> "DataFrame":
        """A row for each region that was clocked."""
        return _make_frame(self._kernel_table("regions"), _NAMES)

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

    def _named_kernels(self) -> Iterator[tuple[Document, KernelSummary]]:
        """Give every kernel, with the columns that name it."""
        for run in self._summary.runs:
            for summary in run.kernels:
                yield {"run": run.run.name, "kernel": summary.kernel.name, "id": summary.kernel.id}, summary

    def _run_table(self, table: str) -> Iterator[Document]:
        """Give the flattened rows of one of `RUN_TABLES`, for every run."""
        for run in self._summary.runs:
            for row in tables.RUN_TABLES[table](run):
                yield {"run": run.run.name} | _flatten(row)

    def _kernel_table(self, table: str) -> Iterator[Document]:
        """Give the flattened rows of one of `KERNEL_TABLES`, for every kernel."""
        for names, kernel in self._named_kernels():
            for row in tables.KERNEL_TABLES[table](kernel):
                yield names | _flatten(row)


def _column_name(metric: str, origin: str) -> str:
    """Name a metric's column. An imported figure may have the name of one of the table's own columns."""
    if origin == "estimated":
        return f"{metric}_estimate"
    return f"{metric}_imported" if metric in (*_NAMES, *_FACTS, "grid", "block") else metric


def _flatten(row: Mapping[str, Any], *without: str) -> Document:
    """Name nested fields `outer.inner`. Lists of records are left to their own tables."""
    flat: Document = {}
    for key, value in tidy_data({key: value for key, value in row.items() if key not in without}).items():
        if key == "params":
            flat |= {f"params.{name}": setting for name, setting in value.items()}
        elif isinstance(value, dict):
            flat |= {f"{key}.{inner}": item for inner, item in _flatten(value).items()}
        elif not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
            flat[key] = value
    return flat


def _make_frame(rows: Iterable[Document], first: Iterable[str]) -> "DataFrame":
    """Make a DataFrame. The `first` columns are there even if the table is empty."""
    import pandas as pd

    table = pd.DataFrame(list(rows))
    return table.reindex(columns=list(dict.fromkeys([*first, *table])))
