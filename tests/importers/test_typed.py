import csv
import io
import re

import pytest
from pytest import approx

from tests.importers.examples import FILES, said, text, times, whole

CASE = [("1", 1, 1e7), ("2", 1, 2e7), ("3", 1, 3e7)]


@pytest.mark.parametrize(
    "table",
    [
        text("typed.csv"),
        "Kernel  Duration  gld_efficiency\n1       10ms      88%\n2       20ms      76%\n3       30ms      50%",
        "kernel duration gld_efficiency\n1 10 ms 88 %\n2 20 ms 76 %\n3 30 ms 50 %\n",
        "kernel  duration (ms)  load efficiency (%)\n------  -------------  ---\n1  10  88\n2  20  76\n3  30  50\n",
        "| kernel | time [s] | gld_efficiency |\n|---|---|---|\n|1|0.01|0.88|\n|2|2e-2|.76|\n|3|0.03|0.5|\n",
        "My kernels, by time\n\nKERNEL;DURATION_MS;GLD EFFICIENCY\n;;\n1;10,0;0,88\n2;20,0;0,76\n3;30,0;0,50\n",
        "gld_efficiency\tduration\tname\n88\t10 000 µs\t1\n76\t0.02 seconds\t2\n50\t30,000,000ns\t3\n",
        "kernel,duration,gld_efficiency\n,ms,-\n1,10,0.88\n2,20,76%\n3,30,0.5\nTotal,60,2.14\n",
        "Kernel Number Duration (ms) Load Efficiency\n1 10 88%\n2 20 76%\n3 30 50%\n",
        "kernel\tduration\tgld_efficiency\n1\t\t10ms\t\t88%\n2\t20ms\t76%\n3\t\t30ms\t50%\n",
        "kernel;duration (µs);gld_efficiency\r\n1;10\xa0000;88\xa0%\r\n2;20000;76%\r\n3;30000;50%\r\n".encode("cp1252"),
        text("typed.csv") + "Sum,60ms,\nAverage,20ms,71%\n**Total time**,60ms,\n# 4,5ms,1%\n",
        text("typed.csv") + "Mittelwert,,65%\nMemcpy HtoD [sync],1ms,\ncudaMemcpy (H2D),1ms,\n",
        text("typed.csv").replace("\n", "\r").encode("utf-16"),
    ],
)
def test_three_kernels_score_65_percent_however_they_are_typed(table, opened):
    [run] = opened(table)
    figure = whole(run, "gld_efficiency")
    assert times(run) == CASE
    assert (figure.value, figure.weight, figure.coverage) == (approx(0.65), "duration", 1)


@pytest.mark.parametrize(("counts", "score"), [((1000, 2000, 3000), 0.65), (('"3,000"', 2000, 1000), 0.777)])
def test_transactions_weight_a_table_without_durations(counts, score, opened):
    [run] = opened("kernel,transactions,gld_efficiency\n1,{},88%\n2,{},76%\n3,{},50%\n".format(*counts))
    figure = whole(run, "gld_efficiency")
    assert (figure.value, figure.weight) == (approx(score, abs=5e-4), "transactions")


def test_a_blank_cell_leaves_a_kernel_out_of_that_metric(opened):
    rows = "kernel     duration  ipc  gld_efficiency", "first one      10ms  1.5", "second         30ms             50%"
    [run] = opened("\n".join(rows))
    assert times(run) == [("first one", 1, 1e7), ("second", 1, 3e7)]
    assert [whole(run, name).coverage for name in ("ipc", "gld_efficiency")] == [0.25, 0.75]


@pytest.mark.parametrize(("title", "total_ns"), [("duration", 2e6), ("total time", 2e6), ("mean duration", 8e6)])
def test_a_duration_covers_all_calls_unless_it_is_a_mean(title, total_ns, opened):
    [run] = opened(f"kernel,calls,{title}\nf,4,2ms\n")
    assert times(run) == [("f", 4, total_ns)]
    assert ("taken to cover all" in said(run)) == (title == "duration")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *(("32,746,880", 32_746_880), ("12 837 852,30", 12_837_852.3), ("13.490.336", 13_490_336), ("1'200", 1200)),
        *(("1,23,456", 123_456), ("0,125", 0.125), ("1,5", 1.5), ("1.234,5", 1234.5), ("1.5E+06", 1.5e6), ("+7.", 7)),
        *(("0.1234567890123456789012", approx(0.1234567890123456789)), ("Low (1)", 1), ("2.5 GB/s", 2.5e9)),
        *((word, None) for word in ("n/a", "nan", "<INVALID>", "-", "", "-4", "1.2.3", "4x4")),
    ],
)
def test_numbers_are_read_as_they_are_written(cell, value, opened):
    [run] = opened(f"kernel;duration;mine\nf;1ms;{cell}\n")
    assert run.kernels[0].value("mine") == value
    assert run.kernels[0].texts == ({"mine": cell} if value is None and cell.strip("-") else {})


@pytest.mark.parametrize(("other", "time_ns"), [("2,5", 1_234), ("2.5", 1_234_000), ("0,250", 1_234)])
def test_the_rest_of_the_table_settles_a_doubtful_mark(other, time_ns, opened):
    [run] = opened(f"kernel;duration (us);ipc\nf;1,234;{other}\n")
    assert times(run) == [("f", 1, time_ns)]


def test_taking_a_point_for_the_decimal_mark_is_said(opened):
    [run] = opened("kernel duration\nf 1.234ms\n")
    assert (times(run), "taken to be the point" in said(run)) == ([("f", 1, 1_234_000)], True)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("kernel;duration\nf;1.234ms\n", "line 2: duration is '1.234ms', which is ambiguous"),
        ('kernel,duration\nf,"1,234ms"\n', "ambiguous: the comma may mark decimals or thousands"),
        ("kernel,transactions\nf,1.200\n", "ambiguous: the point"),
        ("kernel;time (ms)\nf;2.670.947\ng;0.026445\n", "line 2: time is '2.670.947', which is ambiguous"),
        ("kernel,time,gld_efficiency\nf,1ms,0.5\ng,1ms,76\n", "line 2: gld_efficiency is '0.5', which is ambiguous"),
        ("kernel,duration\nf,10\n", "needs a unit of time"),
        ("kernel,duration\nf,10ms\ng,20\n", "line 3: duration is '20', without the unit"),
        ("kernel,duration\nf,10 fortnights\n", "not a number"),
        ("kernel,duration\nf,-1ms\n", "not a number of 0 or more"),
        ("kernel,duration\nf,1e99s\n", "out of range"),
        ("kernel,duration,gld_efficiency\nf,1ms,4ms\n", "gld_efficiency is '4ms', which is not a ratio"),
        ("kernel,duration,ipc\nf,1,5ms,2\n", "line 2: it has 4 cells, but the heading has 3"),
        ("kernel duration ipc\nf 1 500us 2\n", "line 2: its cells cannot be matched"),
        ("kernel,calls,time\nf,1.5,1ms\n", "not a whole number of calls"),
        ("kernel,total time,avg time\nf,100ms,1ms\n", "avg time is '1ms', which is not its total over its calls. Add"),
        ("kernel,calls,time,mean time\nf,10,1ms,1ms\n", "not its total over its calls. Correct"),
        ("kernel,time,gld_efficiency (%)\nf,1ms,0.88\n", "'0.88', which is ambiguous: a fraction, or a percentage"),
        (b"PK\3\4" + bytes(20), "Save the sheet as CSV"),
        ("kernel,time,duration\nf,1ms,2ms\n", "which column is meant: time or duration"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(table, cause, refused):
    assert cause in refused(table)


def test_a_last_row_that_is_short_may_be_cut_off(opened):
    assert "may be cut off" in said(opened(text("typed.csv")[:-5])[0])


def test_rows_that_are_not_kernels_are_accounted_for(opened):
    [run] = opened("kernel,time\nf,1ms\nsecond half\n[CUDA memcpy DtoH],2ms\ncudaMalloc,3ms\nTotal,6ms\nthe end\n")
    assert times(run) == [("f", 1, 1e6)]
    assert all(words in said(run) for words in ("line 3", "line 7", "copies", "API calls", "totals"))


def test_a_kernel_may_be_called_sum_or_mean(opened):
    [run] = opened(text("typed.csv") + "sum,7ms,10%\nmean,8ms,10%\n")
    assert times(run) == [*CASE, ("sum", 1, 7e6), ("mean", 1, 8e6)]


@pytest.mark.parametrize(
    "titles",
    ["count,avg time (us)", "# of Calls,Avg. Duration [us]", "number of calls,time/call (us)", "n_calls,time_avg_us"],
)
def test_calls_and_the_time_of_one_are_known_by_many_titles(titles, opened):
    assert times(opened(f"kernel,{titles}\nf,100,10\n")[0]) == [("f", 100, 1e6)]


def test_a_mean_without_calls_is_said_to_count_once(opened):
    assert "each row counts as one call" in said(opened("kernel,repeats,mean time\nf,100,1ms\n")[0])


def test_a_rate_is_not_taken_for_a_time(opened):
    [[kernel]] = (run.kernels for run in opened("kernel,time/s,GFLOP/s,dram_bytes_per_s\nf,2,20,300\n"))
    assert [kernel.value(name) for name in ("total_time_ns", "GFLOP/s", "dram_bytes_per_s")] == [2e9, 20, 300]


def test_rows_of_other_runs_or_block_sizes_are_not_added_up(opened, refused):
    before, after = opened("version,kernel,time\nbefore,f,2ms\nafter,f,1ms\n")
    assert (times(before), times(after), "run after" in said(after)) == ([("f", 1, 2e6)], [("f", 1, 1e6)], True)
    [run] = opened("kernel,block,time\nf,128,2ms\nf,256,1ms\n")
    assert [kernel.texts for kernel in run.kernels] == [{"block": "128"}, {"block": "256"}]
    assert "over 1,000 runs" in refused("run,kernel,time\n" + "".join(f"{n},f,1s\n" for n in range(1001)))


def test_a_kernel_without_loads_does_not_lower_the_programs_load_efficiency(opened):
    [run] = opened(text("typed.csv") + "fill,60ms,0.00%\n")
    figure = whole(run, "gld_efficiency")
    assert (figure.value, figure.coverage, "made no global loads" in said(run)) == (approx(0.65), 0.5, True)


def with_decimal_comma(cell):
    is_number = re.fullmatch(r"[\d,]*\d(\.\d+)?(%|ms|[KMG]?B/s)?", cell)
    return cell.translate(str.maketrans(".,", ",.")) if is_number else cell


def saved(rows, delimiter=",", end="\n"):
    csv.writer(file := io.StringIO(), delimiter=delimiter, lineterminator=end).writerows(rows)
    return file.getvalue()


def in_one_cell(row):
    """A spreadsheet that expects semicolons takes a line of a tool's quoted CSV for one cell."""
    return saved([[",".join('"' + cell.replace('"', '""') + '"' for cell in row)]], ";")


RESAVES = {
    "semicolons": lambda rows: saved(rows, ";"),
    "tabs": lambda rows: saved(rows, "\t"),
    "decimal comma": lambda rows: saved([list(map(with_decimal_comma, row)) for row in rows], ";"),
    "upper case": lambda rows: saved(rows).upper(),
    "lower case": lambda rows: saved(rows).lower(),
    "empty rows": lambda rows: saved([each for row in rows for each in (row, [""] * len(row), [])]),
    "title": lambda rows: saved([["Kernel times, second try"], [], *rows]),
    "padded": lambda rows: saved([row + [""] * (30 - len(row)) for row in rows]),
    "windows": lambda rows: "\ufeff" + saved(rows, end="\r\n").rstrip(),
    "in one column": lambda rows: "".join(map(in_one_cell, rows)),
    "old mac": lambda rows: saved(rows, end="\r"),
    "powershell": lambda rows: saved(rows, end="\r\n").encode("utf-16"),
}


def figures(run):
    return [
        (kernel.name.lower(), kernel.calls, kernel.shape, {name.lower(): each for name, each in kernel.metrics.items()})
        for kernel in run.kernels
    ]


@pytest.mark.parametrize("resave", RESAVES)
@pytest.mark.parametrize("name", sorted(path.name for path in FILES.glob("*.csv")))
def test_a_resaved_file_gives_the_same_figures(name, resave, opened):
    [original], [resaved] = opened(text(name)), opened(RESAVES[resave](list(csv.reader(text(name).splitlines()))))
    if name == "legacy.csv" and "case" in resave:  # a mangled name does not survive that
        assert [row[1:] for row in figures(resaved)] == [row[1:] for row in figures(original)]
    else:
        assert figures(resaved) == figures(original)
