"""Writes results to stdout or to a report's file, in each output format."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from rich.console import Group, RenderableType

from workbench.analysis.compare.comparison import compare_named_inputs
from workbench.analysis.compare.gate import GateResult, gate
from workbench.analysis.compare.inputs import CompareInputs
from workbench.analysis.program.weighting import Weight
from workbench.analysis.summary import ProfileSummary
from workbench.cli.destinations import Destinations
from workbench.cli.messages import say
from workbench.cli.options import OutputFormat
from workbench.doctor.diagnosis import diagnose
from workbench.doctor.facts import MachineFacts
from workbench.doctor.report import doctor_json, doctor_text
from workbench.model.errors import UsageError, WorkbenchError
from workbench.model.fixes import Patch
from workbench.model.profile import Profile, Run, Search
from workbench.model.suffixes import REPORT_SUFFIXES, SharedFormat
from workbench.report import sharing
from workbench.report.bugs import check_report
from workbench.report.compare import documents
from workbench.report.compare.search import conclusion, search_name, searches_report
from workbench.report.compare.text import NOTHING_TO_COMPARE, comparison_report, gate_summary
from workbench.report.components.grid import render_to_string, text
from workbench.report.csv import TidyTable, profile_table, write_csv
from workbench.report.files import describe_saved_report, save_report
from workbench.report.fixes import fix_report, fix_table
from workbench.report.json import dumps, profile_document
from workbench.report.occupancy import OccupancyQuery, occupancy_document, occupancy_table, occupancy_text
from workbench.report.tables import Document
from workbench.report.text import profile_text

MIN_COLUMNS, MAX_COLUMNS = 80, 140


@dataclass(frozen=True)
class Printable:
    """A command's results in the forms that formats are written from. Only the one that is needed is made."""

    text: Callable[[int], RenderableType]  # for a width
    document: Callable[[], Document]
    table: Callable[[], TidyTable]
    shared: Callable[[SharedFormat], str]


# How each value of `OutputFormat` is written.
FORMATS: dict[OutputFormat, Callable[[Printable], str]] = {
    "text": lambda results: render(results.text(columns())),
    "json": lambda results: dumps(results.document()),
    "csv": lambda results: write_csv(results.table()),
    "html": lambda results: results.shared("html"),
    "markdown": lambda results: results.shared("markdown"),
    "perfetto": lambda results: results.shared("perfetto"),
}


def save_and_print(results: Printable, profile: Profile, to: Destinations) -> None:
    """Save any report of the profile, and then print, which can block on a pager. It prints even if the save fails."""
    try:
        if to.report:
            path, format = to.report
            written = save_report(results.shared(format), path, format, profile, to.work_left)
            say(describe_saved_report(path, written))
    finally:
        if to.printed:
            write_stdout(FORMATS[to.printed](results), "utf-8" if to.printed in REPORT_SUFFIXES.values() else None)


def print_profile(
    profile: Profile, to: Destinations, weight: Weight | None, recording: bool, *, lines: bool, detail: bool = False
) -> None:
    """Print a profile's report."""
    summary = ProfileSummary(profile, weight, recording)
    results = Printable(
        text=lambda width: profile_text(summary, width, lines, detail),
        document=lambda: profile_document(summary, lines),
        table=lambda: profile_table(summary, lines),
        shared=lambda format: sharing.share_profile(summary, format, detail or lines),
    )
    save_and_print(results, profile, to)


def print_check(profile: Profile, to: Destinations) -> None:
    """Print the bugs of runs that were only checked."""
    summary = ProfileSummary(profile)
    results = Printable(
        text=lambda width: check_report(profile, width),
        document=lambda: profile_document(summary, with_events=False),
        table=lambda: profile_table(summary, with_events=False),
        shared=lambda format: sharing.share_check(profile, format),
    )
    save_and_print(results, profile, to)


def print_comparison(
    profile: Profile, compare_inputs: CompareInputs, notes: Sequence[str], to: Destinations, limit: float | None
) -> GateResult:
    """Print a comparison, and return its gate's result. Without a limit, that is a pass."""
    comparison = replace(compare_named_inputs(profile, compare_inputs.operands), notes=notes)
    if not (comparison.pairs or comparison.alone or comparison.sweeps):
        raise UsageError(NOTHING_TO_COMPARE)
    judged = gate(comparison, limit) if limit else None
    recording = not compare_inputs.operands[0].target
    summary = ProfileSummary(profile, None, recording)
    results = Printable(
        text=lambda width: comparison_report(comparison, width, judged, recording=recording),
        document=lambda: documents.comparison_document(comparison, judged),
        table=lambda: TidyTable(documents.COMPARISON_COLUMNS, documents.comparison_rows(comparison, judged)),
        shared=lambda format: sharing.share_comparison(summary, compare_inputs, limit, format),
    )
    save_and_print(results, profile, to)
    if to.printed is None or to.printed in REPORT_SUFFIXES.values():
        for note in notes:  # they may quote an exception, so a shared report leaves them out
            say(note)
    if judged and to.printed != "text":
        say(gate_summary(judged))
    return judged.result if judged else "pass"


def print_searches(profile: Profile, to: Destinations, recording: bool) -> None:
    """Print a profile's searches, with all their trials."""
    results = Printable(
        text=lambda width: searches_report(profile, width),
        document=lambda: {"searches": [documents.search_document(search, recording) for search in profile.searches]},
        table=lambda: TidyTable(documents.SEARCH_COLUMNS, chain(*map(documents.search_rows, profile.searches))),
        shared=lambda format: sharing.share_searches(ProfileSummary(profile, None, recording), format),
    )
    save_and_print(results, profile, to)


def print_fixes(profile: Profile, run: Run, to: Destinations, recording: bool = False) -> None:
    """Print the fixes that were tried on a run."""
    summary = ProfileSummary(profile, None, recording)
    results = Printable(
        text=lambda width: fix_report(run, width, recording),
        document=lambda: profile_document(summary, with_events=False),
        table=lambda: fix_table(run.patch or Patch()),
        shared=lambda format: sharing.share_fixes(summary, format),
    )
    save_and_print(results, profile, to)


def print_conclusions(searches: Sequence[Search]) -> None:
    """Print each search's name and conclusion."""
    lines: list[RenderableType] = []
    for search in searches:
        lines += [text(search_name(search), "bold"), *conclusion(search)]
    write_stdout(render(Group(*lines)))


def print_occupancy(query: OccupancyQuery, format: OutputFormat) -> None:
    """Print the occupancy calculator's answer."""

    def refuse(format: SharedFormat) -> str:
        raise UsageError(f"occupancy takes --format text, json or csv, not {format}")

    results = Printable(
        text=lambda width: occupancy_text(query, width),
        document=lambda: occupancy_document(query),
        table=lambda: occupancy_table(query),
        shared=refuse,
    )
    write_stdout(FORMATS[format](results))


def print_doctor(facts: MachineFacts, format: OutputFormat) -> None:
    """Print the doctor's report, which has only text and JSON."""
    diagnosis = diagnose(facts)
    write_stdout(render(doctor_text(diagnosis, columns())) if format == "text" else doctor_json(diagnosis, facts))


def columns() -> int:
    """Give the width of a text report: the terminal's, within limits."""
    return min(max(shutil.get_terminal_size().columns, MIN_COLUMNS), MAX_COLUMNS)


def render(report: RenderableType) -> str:
    """Render a report to a string, in colour if stdout is a terminal."""
    return render_to_string(report, columns(), sys.stdout.isatty() or None)


def write_stdout(output: str, encoding: str | None = None) -> None:
    """Write to stdout, by default in its own encoding. A reader that has stopped reading is no error."""
    try:
        sys.stdout.buffer.write(output.encode(encoding or sys.stdout.encoding, "replace"))
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python flushes stdout again as it exits, which would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` may stop when it has enough
            raise WorkbenchError(f"cannot write the results: {error.strerror}") from error
