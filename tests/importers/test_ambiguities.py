"""Files that could be read wrongly without anyone noticing."""

import pytest

from tests.importers.examples import runs, said, text, times
from tests.importers.test_formats import EXAMPLE_TIMES
from workbench.model.profile import Resources

TRACE = "Start Duration Grid Size Block Size Regs* SSMem* DSMem* Size Throughput Device Context Stream Name\n"
COPY = "1.0000ms 100.00us - - - - - {} {} {} 1 2 [CUDA memcpy HtoD]\n"
KERNEL = "2.0000ms 1.0000ms (4 1 1) (32 1 1) 29 {0} {0} - - {1} 1 2 f(int) [94]\n"
NCU = "ID;Process ID;Kernel Name;Metric Name;Metric Unit;Metric Value\n"


@pytest.mark.parametrize(
    ("size", "rate", "shared"), [("409.60KB", "4.0960GB/s", "8.1920KB"), ("400.00KB", "3.8147GB/s", "8.0000KB")]
)
def test_a_copys_throughput_shows_which_kilobyte_nvprof_means(size, rate, shared, opened):
    [run] = opened(TRACE + COPY.format(size, rate, "Tesla K20") + KERNEL.format(shared, "Tesla K20"))
    assert (run.timeline.copies["to_device"].bytes, run.kernels[0].resources) == (409_600, Resources(29, 8192))
    assert (run.kernels[0].shape.dynamic_shared_bytes, "ambiguous" in said(run)) == (8192, False)


@pytest.mark.parametrize("device", ["Tesla V100-SXM2", "GeForce GTX 108", "Quadro RTX 4000", "Tesla T4 (0)"])
def test_a_recent_gpu_shows_it_too(device, opened):
    assert opened(TRACE + KERNEL.format("8.0000KB", device))[0].kernels[0].resources == Resources(29, 8192)


@pytest.mark.parametrize("device", ["GeForce GTX 980", "Quadro RTX 4000", "GeForce GT 730 (0)"])
def test_a_number_in_a_gpus_name_is_not_taken_for_the_context(device, opened):
    [run] = opened(text("nvprof_trace.txt").replace("Tesla K80 (0)", device))
    assert (times(run), run.device.name, len(run.timeline.copies)) == (EXAMPLE_TIMES, device.removesuffix(" (0)"), 1)
    [run] = opened(f"Device Context Stream Kernel ipc\n{device} 1 7 f(int) 1.5\n")
    assert times(run) == [("f", 1, None)]


def test_a_kernel_launched_by_another_is_a_call_like_any_other(opened):
    heading = TRACE.replace("Name", "ID Parent ID Parent Block Name")
    rows = (KERNEL.format("0B", "Tesla K20").replace("f(int)", f"{ids} f(int)") for ids in ("2 - -", "-5 2 (0 0 0)"))
    assert times(opened(heading + "".join(rows))[0]) == [("f", 2, 2e6)]


def test_names_that_are_cut_without_a_mark_are_pointed_out(opened):
    [run] = opened("Device Context Stream Kernel ipc\nTesla K20 1 7 void at::native::vec 1.5\n")
    assert "cuts long names short" in said(run)


def test_where_nothing_shows_it_kilobytes_are_not_used(opened):
    [run] = opened(TRACE + COPY.format("1.0000KB", "10000KB/s", "GeForce GTX 980") + KERNEL.format("8.0000KB", "0"))
    [kernel], [metrics] = run.kernels, runs("nvprof_metrics.csv")
    assert (times(run), kernel.resources, kernel.texts["static shared memory"]) == ([("f", 1, 1e6)], None, "8.0000KB")
    assert (metrics.kernels[0].value("l2_read_throughput"), metrics.kernels[0].value("gld_efficiency")) == (None, 0.25)
    assert metrics.kernels[0].texts["l2_read_throughput"] == "2.000000GB/s"
    assert all("KB, MB or GB are ambiguous" in said(each) for each in (run, metrics))


def test_copies_that_are_too_small_for_their_rounding_have_no_size(opened):
    [run] = opened(text("nsys_trace.csv").replace("1.049", "0.001"))
    assert run.timeline.copies["to_device"].bytes == 0


@pytest.mark.parametrize("name", ["nvprof_trace.txt", "nvprof_trace.csv"])
def test_a_long_nvprof_trace_adds_up_and_a_bad_row_in_it_is_found(name, opened, refused):
    before, row, after = text(name).partition(next(line for line in text(name).splitlines(True) if "[110]" in line))
    rows = [row.replace("110", str(at)) for at in range(500)]
    assert times(opened(before + "".join(rows) + after)[0]) == [("relax", 501, 502e6), EXAMPLE_TIMES[1]]
    rows[300] = row[:40] + "\n"
    assert "not a row of its table" in refused(before + "".join(rows) + after)


def test_the_first_nvprof_gives_shares_without_a_sign(opened):
    [run] = opened("Time(%) Time Calls Avg Min Max Name\n100.00 3.00ms 2 1.50ms 1.00ms 2.00ms relax(int)\n")
    assert times(run) == EXAMPLE_TIMES[:1]


def test_api_calls_are_known_without_their_title(opened):
    table = "Time(%) Time Calls Avg Min Max Name\n100.00% 1.00ms 1 1.00ms 1.00ms 1.00ms {}\n"
    [run] = opened(table.format("cudaScale") + table.format("cudaMalloc"))
    assert (times(run), "API calls" in said(run)) == ([("cudaScale", 1, 1e6)], True)


def test_an_nsys_summary_may_have_its_spaces_closed_up(opened):
    [run] = opened("".join(" ".join(line.split()) + "\n" for line in text("nsys_summary.txt").splitlines()))
    assert run.kernels == runs("nsys_summary.txt")[0].kernels


@pytest.mark.parametrize("name", ["ncu_long.csv", "ncu_summary.csv", "nvprof_metrics.csv"])
def test_rows_that_come_again_are_more_calls(name, opened):
    again = "".join(line for line in text(name).splitlines(True) if "relax" in line)
    assert sum(kernel.calls for kernel in opened(text(name) + again)[0].kernels) == 5


def test_a_launch_without_figures_is_named(opened):
    assert "no figures follow the kernel on line 29" in said(opened(text("ncu.txt").rpartition("Section")[0])[0])


def test_numbered_lines_of_a_legacy_log_keep_their_counters(opened):
    [run] = opened("".join(f"{at} {line}" for at, line in enumerate(text("legacy.log").splitlines(True))))
    assert run.kernels == runs("legacy.log")[0].kernels


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{NCU}0;1;f;Duration;ns;11,2\n0;1;f;Achieved Occupancy;%;55.57\n", "both decimal points and decimal commas"),
        (f"{NCU}0;1;f;Duration;ns;11,2\n", "'11,2', which is ambiguous: the mark may have been one of thousands"),
        (f"{NCU}0;1;f;Duration;ms;1.234\n", "'1.234', which is ambiguous"),
        ("Time(%);Time;Calls;Name\n%;ms;;\n100.000.000;2.670.947;1;f\n", "which is over 100%"),
        ("method=[ f ] gputime=[ 2.5 ] method=[ g ] gputime=[ 7.5 ]\n", "Begin each record on a line of its own"),
        ("method=[ f ] gputime=[ 2.5 ]\ng ] gputime=[ 7.5 ]\n", "the record is cut off or damaged"),
        ("".join(f"0: {line}" for line in text("nvprof_summary.txt").splitlines(True)), "its lines begin with '0:'"),
        ("".join(f"0: {line}" for line in text("ncu.txt").splitlines(True)), "no table follows the kernel"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_a_spreadsheet_or_pasting_changed_is_refused(content, cause, refused):
    assert cause in refused(content)
