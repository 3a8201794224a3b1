"""What findings say of gains: bounds that hold, and the fixes that replace them."""

import csv
import io
import json

import pytest
from msgspec.structs import replace
from pytest import approx

from tests.patches import FAST_MATH, SWAP, fix, patch, patched_run
from tests.profiles import DEVICE, profile
from workbench.analysis.findings import findings
from workbench.analysis.findings.bound_checks import list_bounds
from workbench.analysis.summary import RunSummary
from workbench.cli import main
from workbench.model.file import save
from workbench.model.fixes import KernelTrials
from workbench.model.profile import Ablation, Line, LineTime
from workbench.model.recordings import recordings
from workbench.report.components.findings import finding_gain

RECORDED = recordings()
RUNS = {run.name: run for run in RECORDED.runs}
WIDENED = "black-scholes arithmetic=accidental-float64"


def find(name, made=None, device=None, **changes):
    run = RUNS[name]
    kernel = replace(run.kernels[0], name="relax", **changes)
    found = findings(kernel, device or run.device, RECORDED.code[kernel.code], patch=made)
    return {finding.kind: finding for finding in found}


def tried(*kinds, state="finished"):
    return patch(fixes=(), kernels=(KernelTrials("relax", 1, kinds, kinds),), state=state)


@pytest.mark.parametrize(
    ("before", "kind", "after"),
    [
        ("monte-carlo", "reuse", "monte-carlo positions=shared"),
        ("monte-carlo n=4096", "reuse", "monte-carlo n=4096 positions=shared"),
        ("black-scholes", "transcendental", "black-scholes arithmetic=fast-math"),
        (WIDENED, "float64", "black-scholes"),
        ("black-scholes block=64", "launch", "black-scholes items=4"),
        ("aos-soa", "sectors", "aos-soa layout=soa"),
        ("aos-soa fields=32", "sectors", "aos-soa fields=32 layout=soa"),
        ("aos-soa read=one", "sectors", "aos-soa read=one layout=soa"),
    ],
)
def test_no_bound_is_beaten_by_the_sample_that_takes_the_advice(before, kind, after):
    gain = 1 - RUNS[after].kernels[0].value("time_ns") / RUNS[before].kernels[0].value("time_ns")
    bound = find(before)[kind].gain
    assert bound is None or gain <= bound


def test_a_bound_on_arithmetic_allows_for_what_the_memory_variant_still_computes():
    times_ns = {"whole": 100_000, "memory": 60_000, "math": 90_000, "skeleton": 25_000, "empty": 5_000}
    metrics = {name: RUNS[WIDENED].kernels[0].metrics[name] for name in ("time_ns", "mix_float64", "inst_executed")}
    assert find(WIDENED, ablation=Ablation("math", "", times_ns), metrics=metrics)["float64"].gain == approx(0.6)


def test_doubling_and_line_times_rule_nothing_out():
    ablation = Ablation("latency", "", doubled={"math": 0.02, "memory": 0.01})
    finding = find(WIDENED, ablation=ablation, line_times=(LineTime(Line("other.py", 1), 0.99),))["float64"]
    assert finding.matters and "DRAM" in finding.bound_reason


def test_a_fix_replaces_the_bound_even_where_that_left_little_to_gain():
    assert not find("aos-soa")["sectors"].matters
    found = find("aos-soa", patch(SWAP))
    assert list(found) == ["sectors"]  # and it is no longer called good
    finding = found["sectors"]
    assert (finding.fix, finding.gain, finding.gain_basis) == (SWAP, approx(1 - 1 / 5.2), "measured")
    assert finding.matters and finding.advice.startswith("Swap the x and y axes. A warp's")
    assert finding_gain(finding).plain == "measured 5.20× faster"


def test_every_fix_is_listed_once_and_in_the_order_made():
    fixes = fix("unroll", 1.1), fix("hoist-loads"), fix("shared-tiles", 3), FAST_MATH, fix("powers", kernel="other")
    run = replace(RUNS["monte-carlo"], kernels=(replace(RUNS["monte-carlo"].kernels[0], name="relax"),))
    found = RunSummary(replace(run, patch=patch(*fixes)), RECORDED.code).kernels[0].findings
    assert [finding.kind for finding in found[:5]] == ["fix", "fix", "reuse", "fix", "grid"]  # tiles gain most
    assert tuple(finding.fix for finding in found if finding.fix) == fixes[:4]


def test_a_finding_is_left_only_after_a_finished_and_timed_trial_of_its_whole_advice():
    left = find("black-scholes", tried("fastmath"))["transcendental"]
    assert not left.matters and left.advice.startswith("Leave it: gpuwb fix timed fastmath")
    partly = find("black-scholes", tried("reciprocal"))["transcendental"]
    assert partly.matters and "timed reciprocal" in partly.evidence
    wrong = patch(fixes=(), kernels=(KernelTrials("relax", 1, ("fastmath",)),))  # it gained, but gave other results
    assert find("black-scholes", wrong)["transcendental"].matters
    emulated = replace(DEVICE, emulated=True)
    for made, device in (
        (tried("unroll"), None),
        (tried("fastmath", state="searching"), None),
        (tried("fastmath"), emulated),
    ):
        assert (
            find("black-scholes", made, device)["transcendental"]
            == find("black-scholes", None, device)["transcendental"]
        )


def test_bounds_are_listed_beside_the_gains_of_their_fixes():
    run = RUNS[WIDENED]
    name = run.kernels[0].name
    narrow, other = fix("float32", 1.25, name), fix("block-size", 1.1, name)
    [check] = list_bounds(replace(run, patch=patch(narrow, other)), RECORDED.code)
    assert check == ("float64", find(WIDENED)["float64"].gain, approx(0.2), narrow, True)
    [check] = list_bounds(replace(run, patch=patch(other, narrow)), RECORDED.code)
    assert not check.is_first_edit


def test_json_and_csv_label_each_gain_and_give_no_guess(tmp_path, capsys, monkeypatch):
    def export(saved, format):
        save(saved, tmp_path / f"{len(saved.runs)}.gpuwb")
        monkeypatch.setattr(
            "sys.argv", ["gpuwb", "open", str(tmp_path / f"{len(saved.runs)}.gpuwb"), "--format", format]
        )
        with pytest.raises(SystemExit):
            main()
        return capsys.readouterr().out

    rows = [row for row in csv.DictReader(io.StringIO(export(RECORDED, "csv"))) if row["scope"] == "finding"]
    assert {(bool(row["value"]), row["origin"]) for row in rows} == {(True, "measured"), (True, "bound"), (False, "")}
    assert not any(row["value"] for row in rows if row["metric"] == "reuse")
    first = json.loads(export(profile(patched_run()), "json"))["runs"][0]["kernels"][0]["findings"][0]
    assert (first["kind"], first["gain_basis"], first["fix"]["speedup"]["value"]) == ("sectors", "measured", 5.2)
