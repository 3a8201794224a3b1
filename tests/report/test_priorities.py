"""The ranked list, the host findings behind it, and the short report that shows it."""

import csv
import io
import json

import pytest
from msgspec.structs import replace
from pytest import approx

from tests.profiles import DEVICE, detailed_run, emulated_run, kernel, launches, profile, run, traced_run
from tests.reports import csv_report, json_report, text_report
from workbench.analysis.findings import findings
from workbench.analysis.summary import RunSummary
from workbench.api.results import Results
from workbench.model.host import HostLine, LineCopies, NvtxRange, Steady
from workbench.model.profile import Ablation, Line, LineTime, Shape, Site
from workbench.model.selection import select_kernels
from workbench.model.timeline import HOST, pack
from workbench.model.validation import find_problems
from workbench.report.components.grid import render_to_string
from workbench.report.components.priorities import steady_sentences

MS = 10**6
HERE = Line("main.py", 5)
TIMED = (LineTime(Line("heat.py", 8), 0.7), LineTime(Line("heat.py", 7), 0.25))


def host_line(idle_ns=600 * MS, **changes):
    return HostLine(
        **{"file": "main.py", "line": 5, "function": "main", "time_ns": idle_ns, "idle_ns": idle_ns, "samples": 120}
        | changes
    )


def steady_run(host=None, source="p = atoms.sum(axis=0)", kernels=None, **changes):
    """Make a run of 100 steps of 10 ms after 7 s of start-up. Kernels get the time that the host line leaves."""
    host = host or host_line()
    kernels = kernels or (kernel(id="0", line_times=TIMED), kernel("reduce", id="1"))
    busy_ns = 1000 * MS - host.cost_ns
    kernels_ns = {"0": busy_ns * 3 // 4, "1": busy_ns // 4}
    steady = Steady(7000 * MS, 8000 * MS, 1000 * MS, kernels_ns, host.copy_ns, host.idle_ns, 100)
    traced = traced_run(launches(2, MS, 2 * MS), wall_ns=8010 * MS)
    fields = {"kernels": kernels, "steady": steady, "host_lines": (host,), "host_source": {"main.py": {5: source}}}
    return replace(traced, **fields | changes)


def as_text(*runs, **options):
    return render_to_string(text_report(profile(*runs), 80, **options), 80)


def words(*runs, **options):
    return " ".join(as_text(*runs, **options).split())


def copying(direction, size_bytes, pageable=True, **changes):
    copies = LineCopies(100, 100 * size_bytes, 500 * MS, 100 * size_bytes if pageable else 0)
    return host_line(100 * MS, copy_ns=500 * MS, copies={direction: copies}, **changes)


def test_host_lines_and_kernels_are_ranked_together_by_steady_time():
    host, first, second = RunSummary(steady_run(), profile().code).priorities
    assert [(item.kind, item.share) for item in (host, first, second)] == [
        ("host", 0.6),
        ("kernel", 0.3),
        ("kernel", 0.1),
    ]
    assert (host.line, host.evidence) == (HERE, "The GPU waits ~6.00 ms a step for this line.")
    assert (first.title, first.source) == ("relax is limited by both memory and math", "out[i] = exp(value)")


@pytest.mark.parametrize(
    ("host", "source", "kind", "advice"),
    [
        (host_line(), "time.sleep(0.003)", "host-work", "Remove the sleep"),
        (host_line(), "np.savetxt(log, readings)", "host-work", "Write less often"),
        (host_line(), "batch = ready.get()", "host-work", "waits for another thread"),
        (host_line(), "asyncio.run(main())", "host-work", "create_task"),
        (host_line(), "parts = load_balance(cells)", "host-work", "Compute it on the GPU"),
        (host_line(allocation_ns=500 * MS), "w = cuda.device_array(n)", "allocation", "cuda.device_array once"),
        (host_line(allocation_ns=500 * MS), "w = cp.empty(n)", "allocation", "cp.empty once"),
        (host_line(launch_ns=500 * MS), "y = torch.sin(x)", "launches", "torch.compile"),
        (host_line(loader_ns=590 * MS), "for x, y in loader:", "loader", "num_workers"),
        (host_line(waiting_ns=9 * MS), "total += loss.item()", "synchronising-read", "Keep the value on the device"),
        (copying("to_host", 4), "done = flag[0]", "synchronising-read", "Keep the value on the device"),
        (copying("to_device", 2**26), "d.copy_to_device(a)", "pageable-copies", "cuda.pinned_array"),
        (copying("to_device", 2**26, launch_ns=50 * MS), "model(x.cuda())", "pageable-copies", "pin_memory()"),
        (copying("to_device", 2**26, pageable=False), "d.copy_to_device(a)", "copies", "another stream"),
        (copying("to_device", 2**26, launch_ns=50 * MS), "c = add(a, b)", "host-arrays", "cuda.to_device once"),
    ],
)
def test_a_host_finding_names_its_line_its_cost_and_a_remedy(host, source, kind, advice):
    [finding] = RunSummary(steady_run(host, source)).findings
    assert (finding.kind, finding.line, finding.gain) == (kind, HERE, 0.6)
    assert "~6.00 ms a step" in finding.evidence
    assert advice in finding.advice


def test_a_line_with_too_few_samples_is_not_claimed():
    [finding] = RunSummary(steady_run(host_line(samples=3))).findings
    assert (finding.kind, finding.line, finding.gain) == ("idle", None, 0.6)


@pytest.mark.parametrize("host", [host_line(10 * MS), host_line(50 * MS, waiting_ns=900 * MS)])
def test_a_trivial_line_or_one_that_waits_for_a_busy_gpu_is_no_fault(host):
    assert RunSummary(steady_run(host, "cuda.synchronize()")).findings == []


def test_a_kernels_launch_shapes_add_up():
    shapes = kernel(id="0"), kernel(id="1", shape=Shape((4096, 1, 1), (256, 1, 1)))
    _, item = RunSummary(steady_run(kernels=shapes)).priorities
    assert (item.share, item.kernel_id) == (0.4, "0")


def test_start_up_does_not_shrink_a_kernels_gain():
    traced = traced_run(launches(100, 4 * MS, 10 * MS, start_ns=7000 * MS), wall_ns=8010 * MS)
    steady = Steady(7000 * MS, 8000 * MS, 1000 * MS, {"0": 400 * MS}, 0, 600 * MS, 100)
    assert RunSummary(replace(traced, steady=steady)).best_gains["0"].share == approx(0.4)


def test_without_a_steady_state_kernels_are_ranked_by_what_there_is():
    first, second = RunSummary(run()).priorities
    assert (first.basis, first.share, second.share) == ("kernel time", approx(2 / 3), approx(1 / 3))
    assert {item.basis for item in RunSummary(emulated_run()).priorities} <= {"instructions", "calls"}


def test_on_the_emulator_a_small_grid_does_not_hide_the_real_finding():
    small = replace(detailed_run().kernels[0], shape=Shape((1, 1, 1), (256, 1, 1)))
    [on_gpu] = RunSummary(run(small)).priorities
    [emulated] = RunSummary(run(small, device=replace(DEVICE, emulated=True))).priorities
    assert on_gpu.finding.kind == "grid" != emulated.finding.kind
    [summary] = RunSummary(run(small, device=replace(DEVICE, emulated=True))).kernels
    assert summary.findings[0] == emulated.finding  # the kernel's own list agrees


def test_the_default_report_is_the_list_and_the_table_in_one_screen():
    shown = steady_run(host_line(outside_ns=6000 * MS), notes=("Records were lost.",))
    lines = as_text(shown).splitlines()
    assert len(lines) <= 32
    assert lines[-1].startswith("More: --kernel NAME")
    for expected in (
        "Records were lost. A step takes 10.0 ms (100 steps): kernels 40%, GPU idle 60%.",
        "Start-up took 7.00 s and the ending 10.0 ms. "
        "The largest line outside the steady state is main.py:5, at ~6.00 s.",
        "~60% Host work while the GPU waits main.py:5 p = atoms.sum(axis=0)",
        "relax 6 134 µs 30% 2.50 TB/s balanced line 8, 70%",
    ):
        assert expected in words(shown)


def test_a_picked_kernel_is_shown_in_detail_with_its_line_times_first():
    picked = select_kernels(profile(steady_run()), "relax".__eq__)
    assert not list(find_problems(picked))
    shown = words(*picked.runs)
    assert shown.index("70% heat.py:8 out[i] = exp(value)") < shown.index("memory only")
    assert "reduce" not in shown


def test_a_study_says_once_what_its_runs_share():
    runs = [replace(steady_run(), id=str(n), name=f"heat.py n={n}", notes=("Shared GPU.",)) for n in range(12)]
    assert len(as_text(*runs).splitlines()) <= 30
    assert words(*runs).count("main.py:5") == words(*runs).count("Shared GPU.") == 1


RANGES = NvtxRange("step #", None, 100, MS), NvtxRange("forward", 0, 100, MS, {"0": 402_000}, {"0": 3})


def test_nvtx_ranges_group_the_kernel_table():
    shown = words(steady_run(ranges=RANGES))
    assert "step # / forward 100 15% relax 3 134 µs 15%" in shown
    assert "in no range 25% relax 3" in shown


def test_json_csv_and_dataframes_give_the_same_new_tables():
    shown = profile(steady_run(ranges=RANGES, kernels=(kernel(id="0", line_times=TIMED, launched_from=(HERE,)),)))
    [document] = json.loads(json_report(shown))["runs"]
    assert (document["steady"]["step_ns"], document["steady"]["ending_ns"]) == (10 * MS, 10 * MS)
    assert (document["host_lines"][0]["idle_ns"], document["ranges"][1]["path"]) == (600 * MS, "step # / forward")
    assert [(item["line"], item.get("kernel")) for item in document["priorities"]] == [(5, None), (8, "relax")]
    assert document["kernels"][0]["launched_from"][0]["line"] == 5
    rows = {(row["scope"], row["metric"], row["line"]): row for row in csv.DictReader(io.StringIO(csv_report(shown)))}
    assert (rows["line", "time_share", "8"]["value"], rows["line", "time_share", "8"]["origin"]) == ("0.7", "measured")
    assert rows["priority", "host", "5"]["value"] == "0.6"
    assert rows["host-line", "idle_ns", "5"]["origin"] == "estimated"
    results = Results(shown)
    assert list(results.priorities["share"]) == [0.6, 0.3]
    assert (list(results.host_lines["line"]), list(results.ranges["name"])) == ([5], ["step #", "forward"])
    assert results.lines["time_share"].max() == 0.7


def with_host_track(what):
    events = launches(1, MS, MS, what=what)
    events["stream"] = HOST
    return {"timeline": replace(steady_run().timeline, host_chunks=(pack(events),))}


@pytest.mark.parametrize(
    "damage",
    [
        {"steady": Steady(0, 1, 0, {}, 0, 0)},
        {"steady": Steady(0, 9, 9, {"0": 10}, 0, 0)},
        {"host_source": {}},
        {"host_lines": (host_line(), host_line())},
        {"host_lines": (host_line(-1),)},
        {"host_lines": (copying("sideways", 4),)},
        {"ranges": (NvtxRange("loop", 0, 1, 1),)},
        {"ranges": (NvtxRange("a", None, 1, 1, {}, {"0": 1}),)},
        {"kernels": (kernel(id="0", line_times=(LineTime(HERE, 2),)),)},
        with_host_track(1),
    ],
)
def test_damage_to_the_host_figures_is_refused(damage):
    assert not list(find_problems(profile(steady_run(**with_host_track(0)))))
    assert list(find_problems(profile(steady_run(**damage))))


def test_the_verdict_atomics_gives_a_finding_on_the_measured_line():
    sites = tuple(
        Site(Line("heat.py", number), "atomic", "shared", "bins", 4, 9, transactions, 9, tuple(range(0, 128, 4)), 1)
        for number, transactions in ((7, 90), (8, 9))
    )
    ablation = Ablation("atomics", "Atomics are the limit.", doubled={"atomics": 0.6, "math": 0.01})
    limited = kernel(ablation=ablation, sites=sites, line_times=TIMED, metrics={"time_ns": kernel().metrics["time_ns"]})
    [finding] = [finding for finding in findings(limited, DEVICE, None) if finding.kind == "atomics"]
    assert (finding.line.number, finding.estimate, finding.gain) == (8, 0.6, None)
    assert "done twice atomics +60%, math +1.0%" in words(run(limited))


def test_a_lines_time_between_steps_is_not_cut_to_fit_start_up():
    shown = steady_run(host_line(outside_ns=9000 * MS))
    assert "outside the steady state is main.py:5, at ~9.00 s" in [*steady_sentences(RunSummary(shown, {}))][1].plain


def test_a_finding_is_ranked_by_what_other_lines_leave():
    detailed = detailed_run().kernels[0]
    elsewhere = replace(detailed, line_times=(LineTime(Line("heat.py", 99), 0.99),))
    [finding] = [finding for finding in findings(elsewhere, DEVICE, None) if finding.kind == "sectors"]
    assert (finding.matters, finding.estimate) == (True, approx(0.01))


def test_a_kernels_time_in_all_is_its_traced_time_even_if_less_counts_towards_its_share():
    one = kernel(id="0", time_ns=MS)  # six calls
    for counted_ns, said in (6 * MS, "take 6.00 ms in all."), (4 * MS, "take 6.00 ms, or 4.00 ms net of their overlap"):
        steady = Steady(0, 6 * MS, counted_ns, {"0": counted_ns}, 0, 0)
        assert said in RunSummary(run(one, steady=steady)).priorities[0].evidence


@pytest.mark.parametrize(
    ("changes", "file", "offered"),
    [
        ({}, "heat.py", True),
        ({"target": "heat.ipynb"}, "heat.py", False),
        ({"target": "step"}, "In[3]", False),
        ({"process": "rank 0"}, "heat.py", False),
    ],
)
def test_fix_is_suggested_only_where_it_can_run(changes, file, offered):
    slow = detailed_run().kernels[0]
    slow = replace(slow, lines=(replace(slow.lines[0], line=Line(file, 7)),))
    assert ("gpuwb fix tries" in words(run(slow, **changes))) == offered
