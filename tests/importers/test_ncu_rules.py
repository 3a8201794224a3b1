import csv
import io
import re
import sys
import textwrap
from types import SimpleNamespace

import pytest

from workbench.analysis.summary import RunSummary
from workbench.importers.join import join
from workbench.model.profile import RuleResult

# Each has just enough of Nsight Compute's words to be recognised.
UNCOALESCED = (
    "It has uncoalesced global accesses: 700 excessive sectors (88% of the total 800 sectors). Check the table."
)
PATTERN = "The memory access pattern for global loads is poor. Only 4.0 of the 32 bytes are used."
STALL = "Each warp spends 9.0 cycles being stalled. Avoid local memory accesses."
METRICS = (("Duration", "us", "50.00"), ("DRAM Throughput", "%", "85.00"))


def as_text(*calls, metrics=METRICS):
    """Each call is a list of a level, a message, and the type and the size of an estimate."""
    ruler, lines = f"    {'-' * 80} {'-' * 11} {'-' * 12}", ["[73] heat@127.0.0.1"]
    for rules in calls:
        lines += [
            "  relax(float *) (4096, 1, 1)x(256, 1, 1), Context 1, Stream 7, Device 0, CC 8.0",
            "    Section: All",
        ]
        rows = [f"    {name:<80} {unit:>11} {value:>12}" for name, unit, value in metrics]
        lines += [ruler, f"    {'Metric Name':<80} Metric Unit Metric Value", ruler, *rows, ruler, ""]
        for level, message, scope, size in rules:
            estimate = [f"Est. {'Local ' if scope == 'local' else ''}Speedup: {size}%"] if size else []
            first, *rest = *estimate, *textwrap.wrap(message, 50)
            lines += [f"    {level}   {first}", *(" " * 10 + line for line in rest), f"    ----- {'-' * 50}"]
    return "\n".join([*lines, ""])


def as_csv(*calls, metrics=METRICS):
    writer = csv.writer(file := io.StringIO(), quoting=csv.QUOTE_ALL)
    titles = "ID,Process ID,Kernel Name,Section Name,Metric Name,Metric Unit,Metric Value,Rule Name,Rule Type,"
    writer.writerow(f"{titles}Rule Description,Estimated Speedup Type,Estimated Speedup".split(","))
    for number, rules in enumerate(calls):
        writer.writerows([number, 73, "relax(float *)", "All", *metric] for metric in metrics)
        writer.writerows([number, 73, "relax(float *)", "All", "", "", "", "All", *rule] for rule in rules)
    return file.getvalue()


def findings(run):
    return RunSummary(run).kernels[0].findings


@pytest.fixture(params=[as_text, as_csv])
def found(request, opened):
    return lambda *calls, **options: findings(opened(request.param(*calls, **options))[0])


@pytest.mark.parametrize("size", ["72.5", "72,5"])
def test_excessive_sectors_become_one_finding_whose_estimate_is_not_its_gain(size, found):
    [finding] = found([("OPT", PATTERN, "global", "80"), ("OPT", UNCOALESCED, "global", size)])
    assert (finding.kind, finding.title) == ("sectors", "Accesses are not coalesced (Nsight Compute)")
    assert finding.evidence == (
        "Nsight Compute says: “It has uncoalesced global accesses: 700 excessive sectors (88% of the total 800 "
        "sectors).” Its own estimate, not measured, is ~72% less time."
    )
    assert (finding.gain, finding.gain_basis, finding.matters) == (None, None, True)


@pytest.mark.parametrize(
    "change",
    [lambda text: text.replace("Est. ", "Estimated "), lambda text: re.sub(r"(?m)^ {1,4}", "", text)],
    ids=["spelt out", "not indented"],
)
def test_advice_is_read_in_older_words_and_as_it_was_pasted(change, opened):
    [run] = opened(change(as_text([("OPT", UNCOALESCED, "global", "72.5"), ("OPT", STALL, "global", "20")])))
    results = [(result.text, result.speedup) for result in run.kernels[0].rule_results]
    assert results == [(UNCOALESCED, 0.725), (STALL, 0.2)]


@pytest.mark.parametrize("message", [UNCOALESCED, "Uncoalesced global access, expected 100 sectors, got 800 (8.00x)"])
def test_a_kernel_that_wastes_the_dram_that_it_fills_is_not_good_even_without_an_estimate(message, found):
    assert [finding.kind for finding in found([])] == ["good"]
    assert [finding.kind for finding in found([("WRN", message, "", "")])] == ["sectors"]


def test_a_finding_that_gpuwb_makes_itself_is_not_repeated(found):
    metrics = (*METRICS, ("smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct", "%", "12.50"))
    [own] = found([], metrics=metrics)
    [both] = found([("OPT", UNCOALESCED, "global", "72.5")], metrics=metrics)
    assert (both.title, both.estimate, both.gain) == (own.title, own.estimate, own.gain)
    assert both.evidence.startswith(own.evidence)
    assert "Nsight Compute says" in both.evidence


def test_causes_come_before_symptoms_and_small_estimates_last(found):
    rules = [
        ("OPT", "It executes 5 fused and 9 non-fused FP32 instructions.", "global", "4"),
        ("OPT", STALL, "global", "95"),
        ("OPT", "Its theoretical occupancy (50.0%) is limited by registers.", "local", "90"),
        ("OPT", "Shared loads cause a 4.0 - way bank conflict.", "global", "30"),
    ]
    banks, occupancy, stalls, fma = found(rules, metrics=METRICS[:1])
    assert [each.kind for each in (banks, occupancy, stalls, fma)] == ["banks", "occupancy", "stalls", "fma"]
    assert "need not save any time" in occupancy.evidence
    assert (stalls.matters, fma.matters) == (True, False)


def test_gpuwbs_bound_overrules_the_estimate(found):
    metrics = METRICS[0], ("DRAM Throughput", "%", "95.00")
    good, banks = found([("OPT", "Shared loads cause a 4.0 - way bank conflict.", "global", "60")], metrics=metrics)
    assert (good.kind, banks.matters, banks.gain_basis) == ("good", False, "bound")


def test_what_is_said_of_a_later_call_is_kept(found):
    calls = [], [("OPT", UNCOALESCED.replace("88", "50"), "global", "40")], [("OPT", UNCOALESCED, "global", "80")], []
    [finding] = found(*calls)
    assert "of 50% of the calls" in finding.evidence
    assert "(88% of" in finding.evidence


def test_warnings_about_profiling_are_notes_and_unknown_rules_are_findings(opened):
    rules = [
        ("WRN", "Sampling interval is too large.", "", ""),
        ("INF", "ALU is the highest-utilized pipeline.", "", ""),
        ("OPT", "Nothing that was sent to the L2 Compression unit was compressed.", "global", "30"),
        ("OPT", "A rule of our own. Use fewer textures.", "", ""),
    ]
    [run] = opened(as_csv(rules, metrics=METRICS[:1]))
    assert run.kernels[0].notes == ("The profiler warns: Sampling interval is too large.",)
    assert [(each.kind, each.evidence) for each in findings(run)] == [
        ("ncu", "Nsight Compute says: “A rule of our own. Use fewer textures.”")
    ]


def test_results_follow_a_kernel_into_a_timing_file(opened):
    [run] = join(
        [*opened("kernel,calls,time\nrelax,900,9ms\n"), *opened(as_text([("OPT", UNCOALESCED, "global", "70")]))]
    )
    assert [(each.kind, each.estimate) for each in findings(run)] == [("sectors", 0.7)]


def test_a_report_gives_its_results_without_their_links(opened, monkeypatch):
    class Action(dict):
        NameBase_DEMANGLED = WorkloadType_KERNEL = 0
        metric_names = dict.keys

        def name(self, _):
            return "relax(float *)"

        def workload_type(self):
            return 0

        def rule_results_as_dicts(self):
            message = {"type": 2, "message": "See @section:Source:Counters@ and the @url:Guide:https://a.test/b@."}
            return [
                {"rule_identifier": name, "rule_message": message, "speedup_estimation": {"type": at, "speedup": 25.0}}
                for at, name in ((1, "Local"), (2, "Global"))
            ]

    action = Action({"gpu__time_duration.sum": SimpleNamespace(unit=lambda: "ns", value=lambda: 5000)})
    monkeypatch.setitem(sys.modules, "ncu_report", SimpleNamespace(load_report=lambda _: [[action]]))
    assert opened(b"NVR\0")[0].kernels[0].rule_results == (
        RuleResult("OPT", "Local", "See Counters and the Guide.", 0.25, is_local=True),
        RuleResult("OPT", "Global", "See Counters and the Guide.", 0.25),
    )


@pytest.mark.parametrize("cause", ["", " Its theoretical occupancy (25.0%) is limited by 128 registers."])
def test_few_theoretical_warps_are_an_occupancy_finding_that_quotes_any_cause(cause, found):
    message = f"The 4.00 theoretical warps per scheduler are below the hardware maximum of 16.{cause}"
    [finding] = [each for each in found([("OPT", message, "global", "40")]) if each.kind != "good"]
    assert finding.kind == "occupancy"
    assert (cause.strip() or "4.00 theoretical warps") in finding.evidence
