"""Real files, which are other people's and so are not in the repository.

They are sought in $GPUWB_PROFILER_FILES, or else in ../shared/profiler-files. Each total is worked out here too, by a
few lines that know only that file's layout and share nothing with the importers.
"""

import csv
import io
import os
import re
import sqlite3
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from tests.importers.examples import said, whole
from tests.importers.test_properties import read_and_report
from tests.importers.test_typed import RESAVES, figures
from workbench.importers import join_imports, read_file
from workbench.model.errors import WorkbenchError
from workbench.model.selection import merge

FOLDER = Path(os.environ.get("GPUWB_PROFILER_FILES", Path(__file__).parents[3] / "shared/profiler-files"))
PATHS = {path.name: path for path in sorted(FOLDER.glob("*/*"))}
NS = {"ns": 1, "nsecond": 1, "us": 1e3, "usecond": 1e3, "ms": 1e6, "msecond": 1e6, "s": 1e9, "second": 1e9}

pytestmark = pytest.mark.skipif(not PATHS, reason="needs the collection of real profilers' files")


def text(path):
    return path.read_text("utf-8-sig")


def frame(path, **options):
    lines = [line for line in text(path).splitlines() if not line.startswith(("==", "#"))]
    return pd.read_csv(io.StringIO("\n".join(lines)), index_col=False, **options)


def number(cell):
    return float(str(cell).replace(",", ""))


# Each of these gives the calls, and their time in ns or else None.


def legacy_records(path):
    times = re.findall(r"method=\[ (?!memc)\w+ \] gputime=\[ (\S+)", text(path))
    return len(times), sum(map(float, times)) * 1e3


def legacy_csv(path):
    rows = frame(path).query("not method.str.startswith('memcpy')")
    return len(rows), rows.gputime.sum() * 1e3


def ncu_long(path):
    rows = frame(path, dtype=str)
    rows = rows[rows["Metric Name"].isin(["Duration", "gpu__time_duration.sum", "time"])]
    return len(rows), (rows["Metric Value"].map(number) * rows["Metric Unit"].map(NS)).sum()


def ncu_summary(path):
    rows = frame(path, thousands=",")
    calls = rows.groupby("Kernel Name").Invocations.first().sum()
    return calls, (rows.Average * rows.Invocations)[rows["Metric Unit"] == "nsecond"].sum() or None


def ncu_raw(path):
    unit, *times = frame(path)["gpu__time_duration.sum"]
    return len(times), sum(map(number, times)) * NS[unit]


def ncu_text(path):
    times = re.findall(r"^ +Duration +(\w+) .*?([\d.,]+)$", text(path), re.MULTILINE)
    calls = list(map(int, re.findall(r"Invocations (\d+)", text(path)))) or [1] * len(times)
    each_ns = [float(time.replace(",", ".")) * NS[unit] for unit, time in times]
    return sum(calls), sum(count * time_ns for count, time_ns in zip(calls, each_ns, strict=True))


def ncu_binary(path):
    actions = [action for each in pytest.importorskip("ncu_report").load_report(path) for action in each]
    return len(actions), sum(action["gpu__time_duration.sum"].value() for action in actions)


def nsys_csv(path):
    rows = frame(path)
    if "Instances" in rows:
        return rows.Instances.sum(), rows["Total Time (ns)"].sum()
    return len(rows), rows["Duration (ns)"].sum()


def nsys_text(path):
    rows = [line.split() for line in re.search(r"Instances.*\n.*\n((?:.+\n)+)", text(path))[1].splitlines()]
    return sum(int(row[2]) for row in rows), sum(number(row[1]) for row in rows)


def nsys_sqlite(path):
    database = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)
    found = database.execute("SELECT count(*), sum(end - start) FROM CUPTI_ACTIVITY_KIND_KERNEL").fetchone()
    database.close()
    return found


def nvprof_metrics_csv(path):
    return frame(path).groupby("Kernel").Invocations.first().sum(), None


def nvprof_metrics_text(path):
    return sum(map(int, re.findall(r"Kernel: .*\n +(\d+)", text(path)))), None


def nvprof_csv(path):
    rows = frame(path)
    column = "Time" if "Calls" in rows else "Duration"
    kernels = rows[1:].query("not Name.str.startswith('[')")
    return kernels.Calls.sum() if "Calls" in rows else len(kernels), kernels[column].map(float).sum() * NS[
        rows[column][0]
    ]


def nvprof_text(path):
    tables = "".join(re.findall(r"Profiling result:\n(.*?)API calls", text(path), re.DOTALL))
    rows = re.findall(r"% +([\d.]+)([mun]?s) +(\d+) +\S+ +\S+ +\S+ +\w", tables)
    return sum(int(calls) for *_, calls in rows), sum(float(time) * NS[unit] for time, unit, _ in rows)


ROUTES = {
    "legacy_cuda_profile/*csv*": legacy_csv,
    "legacy_cuda_profile/*": legacy_records,
    "ncu_csv_long/giotyp*": ncu_summary,
    "ncu_csv_long/*": ncu_long,
    "ncu_csv_raw/*": ncu_raw,
    "ncu_rep/*": ncu_binary,
    "ncu_text/*": ncu_text,
    "nsys_csv/*": nsys_csv,
    "nsys_sqlite/*": nsys_sqlite,
    "nsys_text/*": nsys_text,
    "nvprof_metrics_csv/*": nvprof_metrics_csv,
    "nvprof_metrics_text/*": nvprof_metrics_text,
    "nvprof_*_csv/*": nvprof_csv,
    "nvprof_summary_text/*": nvprof_text,
}
EMPTY = {
    "stencil_header_only.log": "none was recorded",
    "svm.log": "only copies",
    "resnet18_api_sum_NOT_KERNELS.csv": "only API calls",
    "thrust_warning.csv": "Found 5 invalid records",
    "no_kernels_bfs.txt": "invalid timestamps",
    "bfs_unified_memory.txt": "only Unified Memory events",
}
FULL = [name for name in PATHS if name not in EMPTY]


@pytest.mark.parametrize("name", FULL)
def test_the_calls_and_their_time_agree_with_another_route(name, tmp_path):
    calls, time_ns = next(route for pattern, route in ROUTES.items() if PATHS[name].match(pattern))(PATHS[name])
    kernels = [kernel for run in read_file(PATHS[name]).runs for kernel in run.kernels]
    assert sum(kernel.calls for kernel in kernels) == calls
    assert sum(kernel.value("total_time_ns") or 0 for kernel in kernels) == approx(time_ns or 0, rel=1e-12)
    (copy := tmp_path / name).write_bytes(PATHS[name].read_bytes())
    read_and_report(copy)


@pytest.mark.parametrize("name", EMPTY)
def test_a_file_without_kernels_says_what_it_has(name):
    with pytest.raises(WorkbenchError, match=f"(?s)holds no kernels.*{EMPTY[name]}.*For a usable file"):
        read_file(PATHS[name])


@pytest.mark.parametrize("share", [0.01, 0.3, 0.6, 0.9])
def test_part_of_a_binary_report_is_refused(share, refused):
    pytest.importorskip("ncu_report")
    content = PATHS["CuVectorAddDrv.ncu-rep"].read_bytes()
    assert "cut off" in refused(content[: int(share * len(content))])


def test_the_text_and_the_database_of_one_run_agree():
    found = [read_file(PATHS[f"array_inc_a.{ending}"]).runs[0] for ending in ("txt", "sqlite")]
    assert [whole(run, "total_time_ns").value for run in found] == [883_936] * 2


@pytest.mark.parametrize(
    "names",
    [
        ("giotyp_metrics.csv", "giotyp_timing.csv"),
        ("magus_asianoption_trace.csv", "magus_asianoption_metrics.csv"),
        ("transpose_metrics.csv", "transpose_events.csv", "transpose_timing.csv"),
    ],
)
def test_the_files_of_one_program_join(names):
    [run] = join_imports(merge(read_file(PATHS[name]) for name in names)).runs
    assert all({"total_time_ns", "gld_transactions"} <= kernel.metrics.keys() for kernel in run.kernels)
    assert "only one of them" not in said(run)


def test_a_joined_figure_agrees_with_another_route():
    trace, metrics = (PATHS[f"magus_asianoption_{kind}.csv"] for kind in ("trace", "metrics"))
    times = frame(trace)[1:].set_index("Name").Duration.map(float).rename(lambda name: name.rpartition(" [")[0])
    ratios = frame(metrics).query("`Metric Name` == 'gld_efficiency'").set_index("Kernel").Avg.str[:-1].map(float)
    [run] = join_imports(merge(map(read_file, (trace, metrics)))).runs
    times = times[ratios.index]
    assert whole(run, "gld_efficiency").value == approx((ratios * times).sum() / times.sum() / 100)


@pytest.mark.parametrize("resave", [name for name in RESAVES if "case" not in name and name != "padded"])
@pytest.mark.parametrize("name", [name for name in FULL if "csv" in name])
def test_a_resaved_file_gives_the_same_figures(name, resave, opened):
    rows = list(csv.reader(text(PATHS[name]).splitlines()))
    assert list(map(figures, opened(RESAVES[resave](rows)))) == list(map(figures, read_file(PATHS[name]).runs))
