import asyncio
import importlib
import re
import signal
import subprocess
import sys

import pytest

import workbench
from tests.importers.examples import FILES
from tests.processes import running

PROGRAM = """\
import sys, time
import numpy as np
from numba import cuda
import workbench

@cuda.jit
def double(values):
    values[cuda.grid(1)] *= 2

@workbench.study(problem={"n": [64]})
def doubling(n):
    double[n // 32, 32](cuda.to_device(np.ones(n, np.float32)))

if __name__ == "__main__":
    for _ in range(int(sys.argv[1])):
        doubling()
    exec(sys.argv[2])
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "doubled.py").write_text(PROGRAM)
    return tmp_path / "doubled.py"


def test_a_script_is_profiled_inside_a_running_event_loop_as_in_a_notebook(program):
    async def cell():
        return workbench.profile(program, [3, "pass"])

    results = asyncio.run(cell())
    assert results.kernels[["kernel", "calls", "grid", "gld_transactions"]].values.tolist() == [
        ["double", 3, (2, 1, 1), 8]
    ]
    assert results.lines.set_index("line").gld_transactions.dropna().to_dict() == {8: 8}
    assert results.runs.exit_status.tolist() == [0]
    assert "double" in repr(results)


@pytest.mark.slow
def test_a_study_is_given_as_itself_with_its_parameters(program, monkeypatch):
    monkeypatch.syspath_prepend(program.parent)
    results = workbench.profile(importlib.import_module("doubled").doubling, params={"n": [32, 128]}, device="emulator")
    assert results.kernels.gld_transactions.tolist() == [4, 16]
    assert results.runs["params.n"].tolist() == [32, 128]
    times = results.figures.query("metric == 'time_ns'")
    assert times.value.isna().all()
    assert times.missing.str.contains("emulator").all()
    assert results.timeline.empty


def test_a_failed_program_raises_and_keeps_what_was_recorded_beside_a_good_profile(program, tmp_path):
    with pytest.raises(workbench.TargetFailed, match="ZeroDivisionError") as failure:
        workbench.profile(program, [2, "1 / 0"])
    assert failure.value.results.kernels.calls.tolist() == [2]
    good = workbench.profile("aos-soa", device="recording").save(tmp_path / "good.gpuwb")
    before = good.read_bytes()
    assert workbench.load(failure.value.results.save(good)).kernels.calls.tolist() == [2]
    assert workbench.load(f"{good}:aos-soa").save(good) == tmp_path / "good.partial-2.gpuwb"
    assert good.read_bytes() == before


@pytest.mark.slow
def test_a_file_that_profiles_itself_does_not_do_so_for_ever(program):
    program.write_text(PROGRAM + "workbench.profile(doubling)")
    with pytest.raises(workbench.WorkbenchError, match="if __name__ =="):
        workbench.profile(f"{program}:doubling")


def test_an_interrupted_run_is_saved(program):
    waiting = "print('waiting', flush=True); time.sleep(600)"
    code = f"import workbench; workbench.profile({str(program)!r}, [2, {waiting!r}])"
    with running([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "waiting" in line)
        process.send_signal(signal.SIGINT)
        path = re.search(r"workbench.load\('(.*)'\)", process.stderr.read())[1]
    assert workbench.load(path).kernels.calls.tolist() == [2]


def test_the_tables_of_a_recording_agree_with_one_another():
    results = workbench.profile("monte-carlo", device="recording")
    traced = results.timeline.groupby(["run", "id"], observed=True).duration_ns.agg(["size", "sum"])
    kernels = results.kernels.set_index(["run", "id"]).loc[traced.index]
    assert len(kernels) == len(results.kernels)
    assert traced.values.tolist() == kernels[["calls", "total_time_ns"]].values.tolist()
    assert set(results.program.query("metric == 'gld_efficiency'").weight) == {"duration"}
    assert "inst_executed_estimate" in kernels
    assert "inst_executed" not in kernels


def test_a_recorded_region_is_a_row():
    regions = workbench.profile("black-scholes", device="recording").regions
    assert len(regions)
    assert (regions.slowdown > 0).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: workbench.profile(lambda size: None), "needs arguments"),
        (lambda: workbench.fix(lambda: None), "edits .py files"),
        (lambda: workbench.profile("aos-soa", "--n 3"), "takes a list"),
        (lambda: workbench.profile("aos-soa", 64), "args takes a list"),
        (lambda: workbench.profile("aos-soa", timeout="30s"), "timeout takes a number"),
        (lambda: workbench.check("aos-soa", timeout=None), "timeout takes a number"),
        (lambda: workbench.fix("aos-soa", tolerance="1e-5"), "tolerance takes a number"),
        (lambda: workbench.profile("aos-soa", kernel=3), "kernel takes a string"),
        (lambda: workbench.profile("aos-soa", region=[12]), "region takes a string"),
        (lambda: workbench.profile("aos-soa", params="n=3"), "params takes a dict"),
        (lambda: workbench.profile(3), "target takes"),
        (lambda: workbench.check(None), "target takes"),
        (lambda: workbench.load(["a.gpuwb"]), "load takes a file's name"),
        (lambda: workbench.profile("aos-soa", device="recording").save(None), "save takes a file's name"),
        (lambda: workbench.profile("aos-soa", params={"n": []}), "gives n no value"),
        (lambda: workbench.profile("aos-soa", weight="time"), "weight is one of"),
        (lambda: workbench.profile("absent.py"), "neither a file nor a sample"),
        (lambda: workbench.load("absent.gpuwb"), "no such file"),
    ],
)
def test_bad_input_is_refused_by_name(call, cause):
    with pytest.raises(workbench.WorkbenchError, match=cause):
        call()


def test_several_files_are_joined_and_other_tools_metrics_are_in_the_tables():
    results = workbench.load(FILES / "nsys_summary.csv", str(FILES / "nvprof_metrics.csv"))
    assert results.kernels[["kernel", "total_time_ns", "dram_utilization"]].values.tolist()[0] == ["relax", 3e6, 2]
    figures = results.figures.query("metric == 'dram_utilization'")
    assert figures[["kernel", "value", "unit", "origin"]].values.tolist() == [["relax", 2, "of 10", "imported"]]
    assert set(results.program.query("metric == 'gld_efficiency'").weight) == {"duration"}


def test_an_imported_column_does_not_replace_one_of_the_tables_own(tmp_path):
    (path := tmp_path / "mine").write_text("id,kernel,time,share\n7,f,1ms,10%\n")
    kernels = workbench.load(path).kernels
    assert kernels[["id", "share", "id_imported", "share_imported"]].values.tolist() == [["0", 1, 7, 0.1]]
