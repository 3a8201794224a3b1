import csv
import io
import json
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.profiles import CODE, profile
from tests.variants import interleaved_profile, kernel, run, stepping_run
from workbench.cli.compare_inputs import read_compare_inputs
from workbench.model import recordings
from workbench.model.file import load, save
from workbench.model.host import LineCopies
from workbench.protocol.messages import Scope

STUDIES = Path(__file__).parents[1] / "studies/spinning.py"
IMPORTS = Path(__file__).parents[1] / "importers/files"
SCRIPT = "import sys, kernels\nkernels.doubled(512, kernels.turns({a}, 1) * int(sys.argv[1]))"


@pytest.fixture
def saved(call):
    edited = replace(CODE, sources={"heat.py": {7: "    value = a[i]", 8: "    out[i] = [bold]log(value)"}})
    save(profile(run()), Path("old.gpuwb"))
    save(replace(profile(run(kernel(time_ns=200_000))), code={"c": edited}), Path("new.gpuwb"))
    save(profile(run(kernel(), kernel("reduce"))), Path("more.gpuwb"))
    save(interleaved_profile(), Path("interleaved.gpuwb"))


def test_two_profiles_are_compared_in_every_format(call, saved):
    status, out, _ = call("compare", "old.gpuwb", "new.gpuwb")
    assert status == 0
    for expected in (
        r"new.gpuwb:heat.py +1.20 ms +1.49× +1.46–1.52 +▲ slower",
        "No figure explains",
        "Timed apart, on one card, cold cache",
        "A─+B",
        r"memory █.* 107 µs █.* 160 µs",
        r"A- +8 out\[i\] = exp\(value\)\n +B\+ +8 out\[i\] = \[bold\]log",
    ):
        assert re.search(expected, out), out
    [found] = json.loads(call("compare", "old.gpuwb", "new.gpuwb", "--format", "json")[1])["comparisons"]
    assert (found["verdict"], found["ratio"]["basis"]) == ("slower", "same card")
    assert [line["change"] for line in found["kernels"][0]["source"]] == [" ", "-", "+"]
    row = next(csv.DictReader(io.StringIO(call("compare", "old.gpuwb", "new.gpuwb", "--format", "csv")[1])))
    assert (row["baseline"], row["verdict"], float(row["ratio"])) == (
        "old.gpuwb:heat.py",
        "slower",
        found["ratio"]["value"],
    )


@pytest.mark.parametrize(
    ("operands", "status", "result", "said"),
    [
        ("new.gpuwb old.gpuwb", 0, "pass", "passed: 2 passed"),
        ("old.gpuwb old.gpuwb", 0, "pass", "passed: 2 passed"),
        ("old.gpuwb new.gpuwb", 3, "regression", "regression +relax in new.gpuwb:heat.py +it takes 49% more time"),
        ("more.gpuwb old.gpuwb", 4, "undecided", "undecided +reduce in .* it is only in more.gpuwb:heat.py"),
        ("more.gpuwb:relax old.gpuwb", 0, "pass", "passed: 1 passed"),
        ("more.gpuwb more.gpuwb --kernel red*", 0, "pass", "passed: 2 passed"),
        ("more.gpuwb:reduce old.gpuwb", 4, "undecided", "reduce in more.gpuwb:heat.py"),
        ("more.gpuwb:reduce new.gpuwb:relax", 3, "regression", "failed: 1 slower"),
    ],
)
def test_the_gate_sets_the_exit_status_and_names_what_did_not_pass(call, saved, operands, status, result, said):
    found, out, _ = call("compare", *operands.split(), "--fail-slower", "5%")
    assert (found, bool(re.search(said, out))) == (status, True), out
    found, out, err = call("compare", *operands.split(), "--fail-slower", "5%", "--format", "json")
    assert (found, json.loads(out)["gate"]["result"], "The gate of 5.0%" in err) == (status, result, True)


def test_the_running_time_leads_and_names_the_host_line_in_every_format(call):
    copying = (9, "a = d[i].copy_to_host()", 20, {"to_host": LineCopies(64, 64_000_000, 0)})
    save(profile(stepping_run(10)), Path("old.gpuwb"))
    save(profile(stepping_run(30, lines=[copying])), Path("new.gpuwb"))
    gated = "compare", "old.gpuwb", "new.gpuwb", "--fail-slower", "5%"
    status, out, _ = call(*gated)
    assert status == 3
    assert re.match(r"(?s)[^\n]*running time\n.*30.0 ms a step +3.00×.*kernels alone", out), out
    assert re.search(r"heat.py:9 +20.0 ms +\+20.0 ms +0 B → 1.00 MB +a = d\[i\].copy_to_host", out), out
    found = json.loads(call(*gated, "--format", "json")[1])["comparisons"][0]["running_time"]
    assert (found["verdict"], found["host_lines"][0]["other"]["copied_bytes"]) == ("slower", 1e6)
    rows = csv.DictReader(io.StringIO(call(*gated, "--format", "csv")[1]))
    added = [(row["metric"], float(row["value"])) for row in rows if row["scope"] in ("running_time", "host_line")]
    assert added == [("step_ns", 30e6), ("cost_ns", 20e6), ("copied_bytes", 1e6)]
    assert "heat.py:9 of A changed most" in call("compare", "new.gpuwb", "old.gpuwb")[1]


STEPPING = """\
import time
from numba import cuda
@cuda.jit
def work(a):
    a[0] = 1
print("ran")
a = cuda.device_array(1)
for step in range(14):
    work[1, 1](a)
    {pause}
"""


@pytest.mark.slow
def test_a_sleep_in_the_step_fails_the_gate_and_more_runs_are_announced_and_saved(call, clockwork, monkeypatch):
    Path("old.py").write_text(STEPPING.format(pause="time.sleep(0.002)"))
    Path("new.py").write_text(STEPPING.format(pause="time.sleep(0.1)"))
    # Whether the runs are needed depends on the noise, so here they are until each script has made three.
    monkeypatch.setattr("workbench.session.reruns.needs_more_runs", lambda pair, _: len(pair.other.run.reruns) < 2)
    options = "--python", clockwork, "--fail-slower", "5%", "--format", "json", "-o", "both.gpuwb"
    status, out, err = call("compare", "old.py", "new.py", *options)
    found = json.loads(out)["comparisons"][0]["running_time"]
    assert (status, found["verdict"], found["host_lines"][0]["text"]) == (3, "slower", "time.sleep(0.1)")
    before, after = err.split("Running old.py, new.py again")
    assert (before.count("ran\n"), after.count("ran\n"), found["other"]["runs"]) == (2, 4, 3)
    assert re.findall(r"running (\w+).py again", after) == ["new", "old", "old", "new"]
    assert json.loads(call("open", "both.gpuwb", "--format", "json")[1])["comparisons"][0]["running_time"] == found


@pytest.mark.slow
@pytest.mark.parametrize(
    "limits", [{"MOST_ROUNDS": 2}, {"ROUNDS_OF_LONG_SCRIPTS": 2, "LONG_S": 0}], ids=["runs", "time"]
)
def test_the_gate_says_if_its_reruns_ended_before_they_settled(call, clockwork, monkeypatch, limits):
    for name in ("old.py", "new.py"):
        Path(name).write_text(STEPPING.format(pause="time.sleep(0.01)"))
    for name, value in (limits | {"needs_more_runs": lambda *_: True}).items():
        monkeypatch.setattr(f"workbench.session.reruns.{name}", value)
    _, out, _ = call("compare", "old.py", "new.py", "--python", clockwork, "--fail-slower", "5%", "--format", "json")
    assert "After 3 runs, the running time of old.py, new.py could still go either way" in json.loads(out)["notes"][-1]


@pytest.mark.slow
def test_each_process_of_a_program_gets_its_own_reruns(call, clockwork, monkeypatch):
    Path("rank.py").write_text("import sys\n" + STEPPING.format(pause="time.sleep(float(sys.argv[1]))"))
    for name in ("old.py", "new.py"):
        Path(name).write_text(
            "import subprocess, sys\nfor pause in '0.01', '0.1': subprocess.run([sys.executable, 'rank.py', pause])"
        )
    monkeypatch.setattr("workbench.session.reruns.needs_more_runs", lambda pair, _: len(pair.other.run.reruns) < 2)
    call("compare", "old.py", "new.py", "--python", clockwork, "--fail-slower", "5%", "-o", "both.gpuwb")
    runs = load(Path("both.gpuwb")).runs
    assert [(run.process, len(run.reruns)) for run in runs] == [("process 1", 2), ("process 2", 2)] * 2
    assert all(min(steady.step_samples_ns) > 9e7 for run in runs[1::2] for steady in run.reruns)


def test_two_runs_of_one_file_keep_their_interleaved_timing(call, saved):
    out = call("compare", "interleaved.gpuwb:heat.py", "interleaved.gpuwb:heat.py tile=16")[1]
    assert ("Interleaved timing, 9 rounds" in out, "The results are identical." in out) == (True, True)


def test_one_profile_has_its_variants_compared_and_plotted_against_size(call, saved):
    out = call("compare", "interleaved.gpuwb")[1]
    assert re.search(
        r"(?s)tile=16 .*▼ faster.*n=4000 tile=16 .*▲ slower.*turns from faster to slower.*throughput against n", out
    )


def test_open_shows_interleaved_timings_in_every_format(call, saved):
    assert re.search(r"(?s)Interleaved timing.*tile=16 .*▼ faster +identical", call("open", "interleaved.gpuwb")[1])
    assert [
        each["verdict"] for each in json.loads(call("open", "interleaved.gpuwb", "--format", "json")[1])["comparisons"]
    ] == ["faster"]
    rows = csv.DictReader(io.StringIO(call("open", "interleaved.gpuwb", "--format", "csv")[1]))
    row = next(row for row in rows if row["scope"] == "comparison")
    assert (row["baseline"], row["run"], row["verdict"]) == ("heat.py", "heat.py tile=16", "faster")


def test_a_samples_recording_is_compared_without_a_device(call, monkeypatch, tmp_path):
    monkeypatch.setattr(recordings, "FOLDER", tmp_path)
    save(interleaved_profile(), Path("aos-soa.gpuwb"))
    status, out, _ = call("compare", "aos-soa", "--device", "recording")
    assert (status, "recorded 2026-03-04" in out, "Interleaved timing" in out) == (0, True, True)


@pytest.mark.parametrize(("after_us", "status"), [(101, 0), (107, 4), (150, 3)])
def test_imported_times_are_gated_with_a_wide_allowance(call, after_us, status):
    for name, time_us in ("a.csv", 100), ("b.csv", after_us):
        Path(name).write_text(f"kernel,duration (us),gld_efficiency\nrelax,{time_us},50%\n")
    found, out, _ = call("compare", "a.csv", "b.csv", "--fail-slower", "5%")
    assert (found, "From imported times" in out, "do not name their GPU" in out) == (status, True, True)


@pytest.mark.parametrize("file", sorted(path.name for path in IMPORTS.iterdir()))
def test_any_imported_file_can_be_compared_with_a_profile(call, saved, file):
    for format in "text", "json", "csv":
        assert (
            call("compare", "old.gpuwb", IMPORTS / file, IMPORTS / file, "--fail-slower", "5%", "--format", format)[0]
            == 4
        )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("old.gpuwb", "nothing to compare"),
        ("old.gpuwb absent.gpuwb", "no such file"),
        ("old.gpuwb:absent new.gpuwb", "no run or kernel is named"),
        ("interleaved.gpuwb --fail-slower 5%", "needs a baseline"),
        ("old.gpuwb new.gpuwb --fail-slower 0.05", "such as 5%"),
        ("old.gpuwb more.gpuwb --kernel relaxx --fail-slower 5%", "'relaxx'; the kernels are reduce, relax"),
        ("old.gpuwb more.gpuwb --kernel relax --kernel x*", "matches --kernel 'x*'; the kernels are reduce, relax"),
        ("old.gpuwb new.gpuwb --set n=1", "cannot take --set"),
        ("old.gpuwb new.gpuwb -o ./old.gpuwb", "it is being compared"),
        ("heat.py --device recording", "no recording of heat.py"),
        ("a.py b.py -o b.py", "the program to be profiled"),
    ],
)
def test_bad_usage_is_explained(call, saved, command, cause):
    status, out, err = call("compare", *command.split())
    assert (status, out, cause in err) == (2, "", True), err


def test_two_versions_of_a_script_are_named_apart_interleaved_and_saved(call, timed):
    for name, a in ("old", 2), ("new", 0):
        Path(name).mkdir()
        Path(name, "kernels.py").write_text(STUDIES.read_text())
        Path(name, "heat.py").write_text(SCRIPT.format(a=a))
    options = *timed, "--fail-slower", "5%", "--format", "json"
    status, out, _ = call("compare", "old/heat.py", "new/heat.py", *options, "-o", "both.gpuwb", "--", "3")
    [found] = json.loads(out)["comparisons"]
    assert (status, found["baseline"]["run"], found["other"]["run"]) == (3, "old/heat.py", "new/heat.py")
    assert {found["ratio"]["basis"], found["kernels"][0]["ratio"]["basis"]} == {"in turn"}
    assert found["results"]["verdict"] == "identical"
    assert json.loads(call("compare", "both.gpuwb", "--format", "json")[1])["comparisons"] == [found]

    status, out, _ = call("compare", "both.gpuwb:new/heat.py", "new/heat.py", *options, "--", "3")
    assert (status, json.loads(out)["comparisons"][0]["ratio"]["basis"]) == (0, "same card")
    status, _, err = call("compare", "both.gpuwb:new/heat.py", "new/heat.py", *options, "--", "three")
    assert (status, "heat.py failed: ValueError" in err) == (1, True)


def test_a_study_interleaves_its_runs_and_their_kernels_within_each_problem(call, timed):
    assert call("compare", f"{STUDIES}:small", "--set", "a=0,2", "--set", "b=1", *timed, "-o", "out.gpuwb")[0] == 0
    interleaved = load(Path("out.gpuwb")).interleaved
    assert [[(each.run, each.kernel) for each in timing.refs] for timing in interleaved if timing.samples_ns] == [
        [(first, kernel), (second, kernel)] for first, second in ("01", "23") for kernel in (None, "0")
    ]


@pytest.mark.slow
def test_runs_that_cannot_be_interleaved_keep_their_own_timings_and_say_so(call, timed):
    Path("a.py").write_text(STUDIES.read_text())
    # Editing the first program's file makes the worker start afresh before the third.
    Path("b.py").write_text(f"{STUDIES.read_text()}\nos.utime('a.py', (0, 0))")
    status, out, _ = call("compare", "a.py:small", "b.py:small", "a.py:small", "--set", "a=0", "--set", "b=0", *timed)
    assert (status, "could not be interleaved" in out, "Timed apart" in out) == (0, True, True)
    assert "#3 a.py:small" in out


def test_the_emulator_compares_counts_and_results_but_gives_no_verdict(call):
    status, out, _ = call("compare", f"{STUDIES}:silent", "--device", "emulator")
    assert (status, "faster" in out, "slower" in out) == (0, False, False)
    assert re.search(r"flaw=wrong .*× +differ", out)
    assert re.search(r"(?s)flaw=none against.*the emulator has no clock.*fewer instructions", out)


@pytest.mark.slow
def test_two_studies_of_other_names_are_compared_by_what_their_kernels_write(call):
    Path("two.py").write_text(
        f"{STUDIES.read_text()}\none = lambda: doubled(512, 1)\ndef other(): return doubled(512, 2), 7"
    )
    assert "The results are identical." in call("compare", "two.py:one", "two.py:other", "--device", "emulator")[1]


@pytest.mark.slow
def test_kernels_that_are_left_out_of_a_program_are_left_out_of_its_saved_baseline(call, timed):
    Path("kernels.py").write_text(STUDIES.read_text())
    tiny = "@kernels.cuda.jit\ndef tiny(a): a[0] = 1\ntiny[1, 1](kernels.cuda.device_array(1))"
    Path("two.py").write_text(f"{SCRIPT.format(a=0)}\n{tiny}")
    assert call("run", "two.py", *timed, "-o", "base.gpuwb", "--", "4")[0] == 0
    gated = "--kernel", "double", "--fail-slower", "50%", "-o", "both.gpuwb"
    status, out, _ = call("compare", "base.gpuwb", "two.py", *timed, *gated, "--", "4")
    assert status == 0, out
    assert [[each.name for each in one.kernels] for one in load(Path("both.gpuwb")).runs] == [["double"]] * 2


SIZED = """\
import sys, numpy as np
from numba import cuda
@cuda.jit
def work(a):
    for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
        a[i] += 1
for n in sys.argv[1:]:
    work[1, 32](cuda.to_device(np.ones(int(n), np.float32)))
"""


@pytest.mark.slow
def test_the_gate_passes_neither_smaller_arrays_nor_a_pattern_that_matches_nothing(call, timed):
    Path("sized.py").write_text(SIZED)
    assert call("run", "sized.py", *timed, "-o", "base.gpuwb", "--", 400, 400, 512, 400)[0] == 0
    gated = "compare", "base.gpuwb", "sized.py", *timed, "--fail-slower", "5%"
    status, out, _ = call(*gated, "--", 64)
    assert (status, "a in work has 64 elements against 512" in out, "faster" in out) == (4, True, False)
    status, out, err = call(*gated, "--kernel", "w*", "--kernel", "wrok", "--", 512)
    assert (status, "passed" in out, "--kernel 'wrok'; the kernels are work" in err) == (2, False, True)


def test_a_run_whose_pattern_matches_nothing_is_bad_usage_and_replaces_no_profile(call, saved):
    Path("sized.py").write_text(SIZED)
    status, _, err = call("run", "sized.py", "--device", "emulator", "--kernel", "wrok", "-o", "old.gpuwb", "--", 64)
    assert (status, "the kernels are work" in err, load(Path("old.gpuwb"))) == (2, True, profile(run()))


def test_a_pattern_is_checked_against_imported_files(call):
    Path("a.csv").write_text("kernel,duration (us)\nrelax,100\nreduce,5\n")
    Path("b.csv").write_text("kernel,duration (us)\nrelax,100\nreduce,500\n")
    gated = "compare", "a.csv", "b.csv", "--fail-slower", "5%", "--kernel"
    assert [call(*gated, pattern)[0] for pattern in ("relax", "reduce", "relaxx")] == [0, 3, 2]


def test_a_pattern_must_match_in_the_runs_that_were_picked(call, saved):
    save(profile(run(), run(kernel("reduce"), id="s", name="other")), Path("two.gpuwb"))
    status, _, err = call("compare", "two.gpuwb:heat.py", "old.gpuwb", "--kernel", "relax", "--kernel", "reduce")
    assert (status, "--kernel 'reduce'; the kernels are relax" in err) == (2, True)


def test_a_program_is_not_mistaken_for_the_saved_run_that_has_its_label(call):
    save(profile(run(target="new/heat.py", name="new/heat.py")), Path("both.gpuwb"))
    compare_inputs = read_compare_inputs(["both.gpuwb", "old/heat.py", "new/heat.py"], False, None, Scope())
    assert [len(operand.runs(compare_inputs.saved)) for operand in compare_inputs.operands] == [1, 0, 0]


def test_a_file_whose_name_is_not_utf8_is_named_in_json(call):
    for name in "a\udcff.gpuwb", "b.gpuwb":
        save(profile(run()), Path(name))
    printed = json.loads(call("compare", "a\udcff.gpuwb", "b.gpuwb", "--format", "json")[1])
    assert printed["comparisons"][0]["baseline"]["run"] == "a\\xff.gpuwb:heat.py"


TORCH_TABLE = """\
      Name  Self CPU %  Self CPU  Self CUDA  # of Calls
  aten::mm     100.00%   1.000ms    3.000ms          10
     sgemm       0.00%   0.000us    3.000ms          10
     scale       0.00%   0.000us    1.000ms          10
Self CUDA time total: 4.000ms
"""
NVPROF_TABLE = """\
==7== Profiling result:
            Type  Time(%)      Time     Calls       Avg       Min       Max  Name
 GPU activities:   75.00%  3.0000ms        10  300.00us  300.00us  300.00us  sgemm
                   25.00%  1.0000ms        10  100.00us  100.00us  100.00us  scale
"""


@pytest.mark.parametrize(
    ("whole", "incomplete"),
    [
        (TORCH_TABLE, TORCH_TABLE.replace("total: 4.", "total: 40.")),
        (TORCH_TABLE, TORCH_TABLE.partition("Self CUDA time")[0]),
        (NVPROF_TABLE, NVPROF_TABLE.replace("75.00%", " 7.50%").replace("25.00%", " 2.50%")),
        (NVPROF_TABLE, NVPROF_TABLE + "======== Error: Application returned non-zero code 1\n"),
        (NVPROF_TABLE, "==7== Warning: 90 records have invalid timestamps due to insufficient space.\n" + NVPROF_TABLE),
    ],
    ids=["row_limit", "no total", "head", "error", "lost records"],
)
def test_the_gate_does_not_pass_a_file_that_may_lack_kernels(call, whole, incomplete):
    for name, table in ("old.txt", whole), ("same.txt", whole), ("new.txt", incomplete):
        Path(name).write_text(table)
    call("open", "new.txt", "-o", "new.gpuwb")
    assert call("compare", "old.txt", "same.txt", "--fail-slower", "5%")[0] == 0
    for name in "new.txt", "new.gpuwb":
        status, out, _ = call("compare", "old.txt", name, "--fail-slower", "5%")
        assert (status, "may not list every kernel" in out) == (4, True)
    assert call("compare", "old.txt", "new.txt", "--fail-slower", "5%", "--kernel", "sgemm")[0] == 0


def test_the_gate_does_not_pass_a_program_whose_child_was_not_recorded(call):
    save(profile(replace(run(), may_lack_kernels=True)), Path("a.gpuwb"))
    save(profile(run()), Path("b.gpuwb"))
    status, out, _ = call("compare", "a.gpuwb", "b.gpuwb", "--fail-slower", "5%")
    assert (status, "a child process" in out) == (4, True)
