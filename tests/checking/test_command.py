import csv
import gzip
import io
import json
from pathlib import Path

import pytest

import workbench
from tests.cli.conftest import call, timed  # noqa: F401

# ruff: noqa: F811

SCRIPT = """import sys
import numpy as np
from numba import cuda

@cuda.jit
def histogram(x, bins):
    bins[x[cuda.grid(1)]] += 1

@cuda.jit
def poke(a, at):
    a[at] = 1

bins = cuda.to_device(np.zeros(9000, np.int32))
histogram[1, int(sys.argv[1])](cuda.to_device(np.full(64, 7654)), bins)
poke[1, 1](bins[:8], int(sys.argv[2]))
if sys.argv[3:]:
    cuda.profile_stop()
    histogram[1, 2](cuda.to_device(np.full(2, 5)), bins)
print("beyond the view:", bins[8])
"""
STUDY = """
import numpy as np
from numba import cuda, int32
import workbench

@cuda.jit
def reverse(a, wait):
    tile, t = cuda.shared.array(32, int32), cuda.threadIdx.x
    tile[t] = a[t]
    cuda.syncwarp()
    value = tile[31 - t]
    if wait:
        cuda.syncwarp()
    tile[t] = value
    a[t] = value

@workbench.study(options={"wait": [1, 0]})
def study(wait):
    a = cuda.to_device(np.arange(32, dtype=np.int32))
    reverse[1, 32](a, wait)
    return a
"""


@pytest.fixture
def script(call):
    Path("bins.py").write_text(SCRIPT)
    return "bins.py"


def test_bugs_are_printed_and_saved_without_the_runs_values(call, script):
    status, out, err = call("check", script, "--format", "json", "-o", "bins.gpuwb", "--", 2, 8)
    [run] = json.loads(out)["runs"]
    bounds, race = run["bugs"]
    assert (status, run["checked"], run["priorities"]) == (5, True, [])
    assert "beyond the view: 0" in err
    assert [bounds[name] for name in ("kind", "kernel", "line", "index", "length")] == ["bounds", "poke", 11, [8], 8]
    assert [race[name] for name in ("kind", "file", "line", "array", "index")] == ["race", script, 7, "bins", [7654]]
    assert race["other"]["line"] == 7 and {race["thread"][0], race["other"]["thread"][0]} == {0, 1}

    assert b"7654" not in gzip.decompress(Path("bins.gpuwb").read_bytes())
    status, out, _ = call("open", "bins.gpuwb")
    assert status == 0 and "bins.py:7  bins[x[cuda.grid(1)]] += 1" in out and "cuda.atomic.add" in out
    assert out.endswith("2 bugs found in 2 launches of 2 kernels.\n")
    rows = csv.DictReader(io.StringIO(call("open", "bins.gpuwb:poke", "--format", "csv")[1]))
    assert [(row["metric"], row["line"]) for row in rows if row["scope"] == "bug"] == [("bounds", "11")]


@pytest.mark.slow
def test_only_the_chosen_kernels_are_checked(call, script):
    status, out, _ = call("check", script, "--kernel", "poke", "--", 2, 7)
    assert status == 0 and out.endswith("No bugs found in 1 launch of 1 kernel.\n")


@pytest.mark.slow
def test_launches_outside_the_profilers_range_are_checked(call, script):
    status, out, _ = call("check", script, "--", 1, 0, "stop")
    assert status == 5 and out.endswith("1 bug found in 3 launches of 2 kernels.\n")


@pytest.mark.slow
def test_a_program_that_fails_with_no_bug_exits_with_1(call, script):
    status, out, _ = call("check", script, "--", 1, "x")
    assert status == 1 and "Failed: ValueError" in out
    assert out.endswith("No bugs found in 1 launch of 1 kernel, but the program failed.\n")


@pytest.mark.slow
def test_a_program_that_launches_nothing_does_not_pass(call, tmp_path):
    (tmp_path / "idle.py").write_text("print('no GPU work')")
    status, out, _ = call("check", tmp_path / "idle.py")
    assert status == 4 and out.endswith("No launch was checked.\n")


def test_a_recording_cannot_be_checked(call):
    status, _, err = call("check", "aos-soa", "--device", "recording")
    assert status == 2 and "checking runs the program" in err


@pytest.mark.slow
def test_on_the_emulator_run_puts_bugs_first_and_changes_nothing_else(call, script):
    status, out, err = call("run", script, "--device", "emulator", "--", 2, 8)
    assert status == 0 and "beyond the view: 1" in err
    assert out.index("Bug: Index out of bounds in a") < out.index("Bug: Lost update") < out.index("What to do first")
    status, unchecked, _ = call("run", script, "--device", "emulator", "--no-check", "--", 2, 8)
    assert status == 0 and "Bug" not in unchecked and out.endswith(unchecked.partition("\n")[2])


@pytest.mark.slow
def test_on_the_emulator_a_fault_still_fails_the_run(call, script):
    status, out, _ = call("run", script, "--device", "emulator", "--", 1, 10**6)
    assert (
        status == 1 and "uses index 1000000 on line 11, but axis 0 of a has length 8" in out and "out-of-bounds" in out
    )


@pytest.mark.slow
@pytest.mark.parametrize("has_clock", [False, True])
def test_a_search_refuses_a_configuration_that_adds_a_bug(call, timed, has_clock):
    Path("study.py").write_text(STUDY)
    out = call("tune", "study.py:study", "--format", "json", *(timed if has_clock else ["--device", "emulator"]))[1]
    [search] = json.loads(out)["searches"]
    [wrong] = [trial for trial in search["trials"] if trial["outcome"] == "wrong"]
    assert wrong["reason"] == "It adds a bug. Race within a warp on tile, in reverse, at study.py:14."


@pytest.mark.slow
def test_python_gets_a_table_of_bugs(call, script):
    results = workbench.check(script, [2, 0])
    assert results.bugs[["kind", "kernel", "line", "other.line"]].values.tolist() == [["race", "histogram", 7, 7]]
