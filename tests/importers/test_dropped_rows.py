"""A row that could be a kernel stays one, or is an error. Otherwise the gate would pass it unseen."""

import subprocess
import sys

import pytest

from tests.importers.examples import FAULTS, text, times
from tests.importers.test_formats import EXAMPLE_TIMES

TABLE = "kernel,duration\nstep,20ms\nmove,5ms\n"


def names(run):
    return [kernel.name for kernel in run.kernels]


def test_a_kernel_called_total_fails_the_gate():
    files = [FAULTS / f"total_{side}.csv" for side in ("old", "new")]
    command = [sys.executable, "-m", "workbench", "compare", *files, "--fail-slower", "5%"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 3


@pytest.mark.parametrize("name", ["total", "Total time", "overall", "subtotal", "whole program", "sum", ""])
def test_a_row_is_a_total_only_if_it_is_the_sum(name, opened):
    assert names(opened(f"{TABLE}{name},25ms\n")[0]) == ["step", "move"]
    assert times(opened(f"{TABLE}{name},26ms\n")[0])[2] == (name or "(no name)", 1, 26e6)


@pytest.mark.parametrize(
    ("table", "kernels"),
    [
        ("kernel,time\nTotal,3ms\na,1ms\nb,2ms\n", [["a", "b"]]),
        ("kernel,time\na,1ms\nTotal,1ms\n", [["a"]]),
        ("kernel,time\na,1ms\nsum,1ms\n", [["a", "sum"]]),
        ("kernel,time\ntotal,1ms\n", [["total"]]),
        ("kernel,time\na,1ms\nsum,7ms\nTotal,8ms\n", [["a", "sum"]]),
        ("kernel,time\na,1ms\ntotal,7ms\nGrand total,8ms\n", [["a", "total"]]),
        ("kernel,time\na,1ms\nb,2ms\nsubtotal,3ms\nc,4ms\nsubtotal,4ms\nTotal,7ms\n", [["a", "b", "c"]]),
        ("kernel,time\na,1ms\nb,2ms\ntotal,3ms\nc,4ms\n", [["a", "b", "total", "c"]]),
        ("run,kernel,time\nx,a,1ms\n,b,2ms\n,Total,3ms\ny,a,2ms\n,b,4ms\n,Total,6ms\n", [["a", "b"]] * 2),
        ("kernel,calls,mean time\na,2,1ms\nb,3,2ms\nTotal,5,1.6ms\n", [["a", "b"]]),
        ("kernel,calls,mean time\na,2,1ms\nb,3,2ms\ntotal,5,9ms\n", [["a", "b", "total"]]),
        ("kernel,time\na,1ms\nb,2ms\ntotal,n/a\n", [["a", "b", "total"]]),
        ("kernel,gld_efficiency\na,50%\nb,90%\ntotal,80%\n", [["a", "b", "total"]]),
        ("kernel,gld_efficiency\na,50%\nb,90%\nweighted mean,80%\n", [["a", "b"]]),
    ],
)
def test_totals_of_runs_and_parts_are_told_from_kernels(table, kernels, opened):
    assert list(map(names, opened(table))) == kernels


@pytest.mark.parametrize(
    "name", ["cudaFreeList", "cuStreamCompact", "cudaMemcpyKernel", "memset", "memcpy", "memset32"]
)
def test_a_kernel_may_be_named_like_an_api_call_or_a_copy(name, opened):
    assert names(opened(f"{TABLE}{name},1ms\n")[0]) == ["step", "move", name]
    assert names(opened(text("nvprof_summary.csv").replace("reduce(float*)", name))[0]) == ["relax", name]


@pytest.mark.parametrize(
    "table",
    [
        "kernel,calls,time\na,1,1ms\nlost,,\nb,1,2ms\n",
        "kernel,time\na,1ms\nlost\nb,2ms\n",
        "kernel  time\na       1ms\nlost\nb       2ms\n",
        "kernel time ipc\na 1ms 1\nlost n/a n/a\nb 2ms 1\n",
    ],
)
def test_a_kernel_without_figures_stays_without_a_time(table, opened):
    assert times(opened(table)[0]) == [("a", 1, 1e6), ("lost", 1, None), ("b", 1, 2e6)]


def test_a_traced_kernel_without_a_grid_stays(opened):
    assert times(opened(text("nsys_trace.csv").replace(",4,1,1,", ",,,,"))[0]) == EXAMPLE_TIMES


def test_a_kernel_whose_metrics_are_missing_stays(opened):
    assert names(opened(text("nvprof_metrics.txt") + "    Kernel: lost(int)\n")[0]) == ["relax", "reduce", "lost"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{TABLE}lost;9ms\n", "line 4: its cells are not separated as the heading's are"),
        (f"{TABLE}\nlost 9 ms\n", "line 5: its cells are not separated"),
        ("kernel  time    ipc\na       1ms     1\nlost    failed\n", "line 3: time is 'failed'"),
        (text("nvprof_trace.txt").replace("103.50ms", "step done 103.50ms"), "line 6: it is not a row"),
        (text("nvprof_trace.txt").replace("(4 1 1)", "==1== Warning: slow\n"), "line 6: it is not a row"),
        (text("nsys_summary.txt").replace("     25.0", "\nstep done 25.0"), "it is not a row"),
        (text("ncu.txt").replace("(256, 1, 1), Context 1,", "(256, 1, 1), Context\n1,"), "names this table's kernel"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_row_that_cannot_be_read_is_an_error(content, cause, refused):
    assert cause in refused(content)


@pytest.mark.parametrize("name", ["nvprof_trace.txt", "nvprof_trace.csv", "nsys_summary.txt"])
def test_a_programs_output_after_a_table_is_not_a_row(name, opened):
    [run] = opened(text(name) + "Result: 1 2 3 4 5 6 7 8\nTook 1.5 ms for 100 steps of 4 x 4 cells at 2.5 GB/s\n")
    assert times(run) == EXAMPLE_TIMES
