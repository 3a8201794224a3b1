import csv
import io
import json
from typing import get_args

import pytest
from msgspec.structs import replace

from tests.profiles import detailed_run, kernel, profile, run
from tests.report.test_reports import as_rows, words
from tests.reports import csv_report, json_report
from workbench.analysis.summary import KernelSummary, ProfileSummary, RunSummary
from workbench.api import Results, load
from workbench.cli.options import OutputFormat
from workbench.cli.output_formats import FORMATS
from workbench.model.metrics import METRICS, Metric
from workbench.model.profile import Figure
from workbench.model.recordings import recording
from workbench.report.components.grid import table


@pytest.mark.parametrize(
    ("unit", "combine", "value", "own", "whole"),
    [("count", "per_call", 7, "7", "84 over all calls"), ("ratio", "weighted", 0.25, "25%", "25% 25%")],
)
def test_a_metric_added_to_the_table_is_in_every_output(monkeypatch, unit, combine, value, own, whole):
    metric = Metric("barriers", "barrier waits", unit, "lower", combine, "counting", "Waits at a barrier.")
    monkeypatch.setitem(METRICS, metric.name, metric)
    first = replace(kernel(), metrics=kernel().metrics | {"barriers": Figure(value, "counted")})
    measured = profile(run(first, replace(first, id="9", name="second")))

    report = words(measured)
    assert f"others barrier waits {own}" in report
    assert f"barrier waits {whole}" in report
    assert "barrier waits Waits at a barrier." in report
    [document] = json.loads(json_report(measured))["runs"]
    assert document["kernels"][0]["metrics"]["barriers"] == {"value": value, "origin": "counted"}
    assert "barriers" in document["program"]
    scopes = {row["scope"] for row in as_rows(measured) if row["metric"] == "barriers"}
    assert scopes == {"kernel", "contribution", "program"}
    assert list(Results(measured).kernels["barriers"]) == [value, value]


def test_csv_has_the_access_sites_and_ablated_times_that_json_has():
    recorded = recording("aos-soa")
    kernels = [each for document in json.loads(json_report(recorded))["runs"] for each in document["kernels"]]
    rows = list(csv.DictReader(io.StringIO(csv_report(recorded))))

    def values(scope, metric):
        return [float(row["value"]) for row in rows if (row["scope"], row["metric"]) == (scope, metric)]

    transactions = [site["transactions"] for each in kernels for site in each["sites"]]
    skeletons_ns = [each["ablation"]["times_ns"]["skeleton"] for each in kernels]
    assert transactions
    assert values("site", "transactions") == transactions
    assert values("ablation", "skeleton_ns") == skeletons_ns


def test_sites_and_ablated_times_are_not_imported_as_a_kernels_own_figures(tmp_path):
    path = tmp_path / "own.csv"
    path.write_text(csv_report(profile(detailed_run())))
    original, imported = Results(profile(detailed_run())).kernels, load(path).kernels
    assert list(imported["time_ns"]) == list(original["time_ns"])
    assert not {"transactions", "whole_ns"} & set(imported)


def test_a_missing_figure_has_its_reason():
    without_counts = replace(kernel(), metrics={}, missing={"counting": "it has inline PTX"})
    summary = KernelSummary(without_counts, run().device)
    assert {(each.metric.experiment, each.figure, each.missing) for each in summary.figures} == {
        ("counting", None, "it has inline PTX")
    }
    assert summary.remarks[-1] == "No counts: it has inline PTX"


def test_a_summary_computes_only_what_is_asked_for():
    [summary] = ProfileSummary(profile()).runs
    assert summary.kernels[0].ablation_gains == pytest.approx({"memory": 0.1, "math": 0.2})
    assert not {"findings", "best_gains", "program"} & {*vars(summary), *vars(summary.kernels[0])}


@pytest.mark.parametrize(
    ("changes", "word"),
    [({}, ""), ({"error": ""}, "failed"), ({"stopped": "by Ctrl-C"}, "stopped"), ({"unfinished": True}, "unfinished")],
)
def test_a_run_that_ended_early_says_why(changes, word):
    assert RunSummary(run(**changes)).early_end == word


def test_every_format_that_can_be_asked_for_has_a_writer():
    assert tuple(FORMATS) == get_args(OutputFormat)


def test_a_table_for_the_screen_cuts_long_cells_and_drops_empty_columns():
    lines = table(("kernel", "absent", "calls"), [("a_long_kernel_name", "–", "12")], "~>>", 15)
    assert [line.plain for line in lines] == ["kernel    calls", "a_long_…     12"]


def test_kernels_that_lack_the_same_figures_share_a_sentence_in_whatever_order_they_lost_them():
    missing = dict.fromkeys(("trace", "replay", "ablation"), "the emulator has no clock")
    kernels = kernel(missing=missing), kernel("reduce", missing=dict(reversed(missing.items())))
    text = words(profile(run(*kernels)), detail=False)
    assert text.count("the emulator has no clock") == 1
    assert "No traced time, timing or ablation" in text
