"""Writes results to stdout."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace

from rich.console import Group, RenderableType

from workbench.analysis.compare.comparison import of_operands
from workbench.analysis.compare.gate import GateResult, gate
from workbench.analysis.compare.inputs import CompareInputs
from workbench.analysis.program.weighting import Weight
from workbench.cli.messages import say
from workbench.cli.options import OutputFormat
from workbench.doctor.diagnosis import diagnose
from workbench.doctor.facts import MachineFacts
from workbench.doctor.report import doctor_json, doctor_text
from workbench.model.errors import UsageError, WorkbenchError
from workbench.model.profile import Profile, Search
from workbench.report.compare import documents
from workbench.report.compare.search import conclusion, search_name, searches_report
from workbench.report.compare.text import NOTHING_TO_COMPARE, comparison_report, gate_summary
from workbench.report.components.grid import rendered, text
from workbench.report.csv import csv_report, table
from workbench.report.json import dumps, json_report
from workbench.report.occupancy import Question, occupancy_csv, occupancy_json, occupancy_text
from workbench.report.text import text_report

MIN_COLUMNS, MAX_COLUMNS = 80, 140


def print_profile(
    profile: Profile, format: OutputFormat, weight: Weight | None, recording: bool, *, lines: bool
) -> None:
    if format == "text":
        write(render(text_report(profile, columns(), weight, recording=recording, lines=lines)))
    else:
        write((json_report if format == "json" else csv_report)(profile, weight, recording=recording, lines=lines))


def print_comparison(
    profile: Profile, compare_inputs: CompareInputs, notes: Sequence[str], format: OutputFormat, limit: float | None
) -> GateResult:
    """Gives the gate's result. Without a limit, that is a pass."""
    comparison = replace(of_operands(profile, compare_inputs.operands), notes=notes)
    if not (comparison.pairs or comparison.alone or comparison.sweeps):
        raise UsageError(NOTHING_TO_COMPARE)
    judged = gate(comparison, limit) if limit else None
    if format == "text":
        write(render(comparison_report(comparison, columns(), judged, recording=not compare_inputs.operands[0].target)))
    elif format == "json":
        write(dumps(documents.comparison_document(comparison, judged)))
    else:
        write(table(documents.COMPARISON_COLUMNS, documents.comparison_rows(comparison, judged)))
    if judged and format != "text":
        say(gate_summary(judged))
    return judged.result if judged else "pass"


def print_searches(profile: Profile, format: OutputFormat, recording: bool) -> None:
    if format == "text":
        write(render(searches_report(profile, columns())))
    elif format == "json":
        write(dumps({"searches": [documents.search_document(each, recording) for each in profile.searches]}))
    else:
        write(
            table(documents.SEARCH_COLUMNS, (row for each in profile.searches for row in documents.search_rows(each)))
        )


def print_conclusions(searches: Sequence[Search]) -> None:
    write(render(Group(*(line for each in searches for line in (text(search_name(each), "bold"), *conclusion(each))))))


def print_occupancy(question: Question, format: OutputFormat) -> None:
    if format == "text":
        write(render(occupancy_text(question, columns())))
    else:
        write((occupancy_json if format == "json" else occupancy_csv)(question))


def print_doctor(findings: MachineFacts, format: OutputFormat) -> None:
    diagnosis = diagnose(findings)
    write(render(doctor_text(diagnosis, columns())) if format == "text" else doctor_json(diagnosis, findings))


def columns() -> int:
    return min(max(shutil.get_terminal_size().columns, MIN_COLUMNS), MAX_COLUMNS)


def render(report: RenderableType) -> str:
    return rendered(report, columns(), sys.stdout.isatty() or None)


def write(output: str) -> None:
    try:
        sys.stdout.buffer.write(output.encode(sys.stdout.encoding, "replace"))
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python flushes stdout again as it exits, which would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` may stop when it has enough
            raise WorkbenchError(f"cannot write the results: {error.strerror}") from error
