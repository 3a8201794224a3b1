import gzip
import json
import re

import pytest

from tests.importers.examples import runs, said, text, times
from workbench.analysis.summary import RunSummary
from workbench.analysis.summary.ranges import range_path
from workbench.importers import read_file
from workbench.importers.pytorch import events
from workbench.model.file import load, save
from workbench.model.host import MOST_RANGES
from workbench.model.profile import Copies, DeviceInfo, Profile, Resources, Shape
from workbench.model.timeline import unpack

TRACE = text("torch_trace.json")
TIMES = [("relax", 2, 3e6), ("reduce", 1, 1e6)]


def event(category, name, start, duration, thread=(73, 73), **args):
    pid, tid = thread
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": start,
        "dur": duration,
        "args": args,
    }


def with_events(*more):
    trace = json.loads(TRACE)
    trace["traceEvents"] += more
    return json.dumps(trace)


def ranges(run):
    return {range_path(run, at): (each.count, each.kernels_ns) for at, each in enumerate(run.ranges)}


def test_a_trace_gives_kernels_shapes_copies_and_the_gpu(opened):
    [run] = opened(TRACE)
    relax, reduce = run.kernels
    assert times(run) == TIMES
    assert (relax.shape, reduce.resources) == (Shape((64, 2, 1), (128, 1, 1)), Resources(16, 512))
    assert relax.value("theoretical_occupancy") == 0.5
    assert (run.device, run.date) == (
        DeviceInfo("NVIDIA A100", (8, 0), 108, 0, 4 * 10**10),
        "2023-11-14T22:13:20+00:00",
    )
    assert (run.busy_ns, run.timeline.wall_ns, run.timeline.kernel_streams) == (3_500_000, 4_502_125, 2)
    assert run.timeline.copies == {"to_device": Copies(1, 2**20, 500_000), "on_device": Copies(1, 512, 2125)}
    assert list(run.timeline.pageable) == ["to_device"]
    assert "rank 1 of 2" in said(run)


def test_kernels_are_in_the_ranges_that_launched_them_and_the_backward_pass_in_the_main_threads(opened):
    [run] = opened(TRACE)
    assert ranges(run) == {"ProfilerStep#": (2, {"1": 10**6}), "ProfilerStep# / forward": (2, {"0": 3 * 10**6})}
    assert unpack(run.timeline.range_chunks).tolist() == [
        *((0, 1_000_500, 0, 0), (40_000, 800_000, 1, 1), (1_100_000, 3_402_125, 0, 0), (1_200_000, 800_000, 1, 1))
    ]


def test_another_thread_does_not_borrow_the_main_threads_range(opened):
    [run] = opened(TRACE.replace("autograd::engine::evaluate_function: SumBackward0", "serve"))
    assert (ranges(run)["ProfilerStep#"], run.kernels[1].texts) == ((2, {}), {"operator": "aten::sum"})


@pytest.mark.parametrize("path", ["code/model.py", "profile.py"])
def test_a_users_file_may_have_the_name_of_a_standard_module(opened, path):
    [run] = opened(re.sub(r'"[^"]*model\.py', f'"{path}', TRACE))
    assert run.kernels[0].texts["Python function"] == f"forward ({path.rpartition('/')[2]}:12)"


def test_kernels_name_their_operators_and_the_users_functions(opened):
    [run] = opened(TRACE)
    assert [kernel.texts for kernel in run.kernels] == [
        {"operator": "heat::relax_ for 67%, heat::relax for 33%", "Python function": "forward (model.py:12)"},
        {"operator": "aten::sum", "Python function": "the top level of train.py"},
    ]
    assert not any(kernel.launched_from for kernel in run.kernels)  # the trace does not hold the calling line
    [evidence] = [item.evidence for item in RunSummary(run).priorities if item.kernel_id == "1"]
    assert evidence.endswith("Launched by aten::sum. Called from the top level of train.py.")


def test_a_saved_trace_opens_again_without_the_users_folders(opened, tmp_path):
    found = opened(with_events(event("user_annotation", "load /home/someone/batch_17.npy", 100_045, 10)))
    save(Profile(found), path := tmp_path / "saved.gpuwb")
    assert read_file(path).runs == load(path).runs == found
    assert b"someone" not in gzip.decompress(path.read_bytes())


def test_each_gpu_is_a_run_with_its_own_clock_and_ranges(opened):
    launch = event("cuda_runtime", "cudaLaunchKernel", 101_400, 3, correlation=30)
    first, second = opened(with_events(launch, event("kernel", "blur", 101_500, 20, (1, 7), device=1, correlation=30)))
    assert (times(first), times(second), second.device.name) == (TIMES, [("blur", 1, 20_000)], "Tesla T4")
    assert ranges(second)["ProfilerStep# / forward"] == (2, {"0": 20_000})
    assert unpack(second.timeline.range_chunks).tolist() == [(0, 20_000, 0, 0), (0, 20_000, 1, 1)]


def test_the_old_format_gives_the_same_kernels(opened):
    start, host = 1_620_000_000_000_000, (73, "73")
    old = [
        event("Operator", "ProfilerStep#3", start, 90, host, **{"External id": 1}),
        event("Operator", "aten::add", start + 5, 20, host, **{"External id": 2}),
        event("Runtime", "cudaLaunchKernel", start + 9, 5, (73, 73), correlation=5),
        event("Kernel", "add", start + 20, 3, (0, "stream 7"), correlation=5, **{"external id": 2}),
        event("Memcpy", "Memcpy DtoH (Device -> Pinned)", start + 24, 1, (0, "stream 7"), bytes=4),
    ]
    gpus = [{"id": 0, "name": "Tesla V100", "major": 7, "minor": 0, "multiProcessorCount": 80}]
    [run] = opened(json.dumps({"computeProperties": gpus, "traceEvents": old}))
    assert (times(run), run.kernels[0].texts) == ([("add", 1, 3000)], {"operator": "aten::add"})
    assert (run.device, run.date[:10]) == (DeviceInfo("Tesla V100", (7, 0), 80), "2021-05-03")
    assert (ranges(run), run.timeline.wall_ns) == ({"ProfilerStep#": (1, {"0": 3000})}, 5000)
    assert "whole microseconds" in said(run)
    assert times(opened(json.dumps(old))[0]) == times(run)


@pytest.mark.parametrize(
    "saved",
    [
        lambda: gzip.compress(TRACE.encode()),
        lambda: TRACE.replace("\n", "\r\n").encode(),
        lambda: TRACE.encode("utf-8-sig"),
        lambda: json.dumps(json.loads(TRACE), sort_keys=True, indent=4),
        lambda: json.dumps(dict(reversed(json.loads(TRACE).items())), separators=(",", ":")),
        lambda: json.dumps(json.loads(TRACE, parse_int=float)).replace('1.0, "world_size": 2.0', '1, "world_size": 2'),
        lambda: TRACE.replace("1.18", "inf").replace('"Input Dims": [[8, 8], []]', '"Process Group": '),
        lambda: TRACE.replace("/home/someone/nets/", "C:\\Users\\someone\\"),
        lambda: TRACE.replace("torch/nn/", "torch\\"),
        lambda: TRACE.replace("): relax", "): \x01\xff").encode("latin-1"),
        lambda: TRACE.replace('"schemaVersion": 1', '"note": not quoted').replace("108000}", "108000},"),
        lambda: TRACE.replace('"grid(8,)"', '[{"a": "}, {"}, {"ph": 1}]'),
    ],
)
@pytest.mark.parametrize("block", [2**20, 97, 700])
def test_a_trace_is_the_same_however_it_was_saved_and_wherever_a_block_ends(saved, block, opened, monkeypatch):
    expected = opened(TRACE)
    monkeypatch.setattr(events, "_BLOCK", block)
    assert opened(saved()) == expected


def test_a_damaged_event_is_skipped_only_if_it_is_the_hosts(opened, refused):
    [run] = opened(TRACE.replace("): relax", '): Library("a", "b")'))
    assert (times(run), "Skipped as invalid JSON: 1 event" in said(run)) == (TIMES, True)
    assert "line 29: an event is damaged" in refused(TRACE.replace("reduce(float*)", 'red"uce'))
    assert "lacks a start or a duration" in refused(TRACE.replace('"ts": 103500, "dur": 1000,', ""))
    assert "an event is damaged" in refused(TRACE.replace('"ts": 103500', '"ts": 1e308'))
    for size in '"many"', "-1", "1e308":
        assert "not a size" in refused(TRACE.replace('"bytes": 512', f'"bytes": {size}'))


def test_a_trace_that_is_cut_off_anywhere_among_its_events_is_refused(refused):
    for end in range(200, TRACE.index("108000}") + 8, 61):
        assert "cut off" in refused(TRACE[:end])
    assert "cut off" in refused(gzip.compress(TRACE.encode())[:-40])
    assert "several traces" in refused(TRACE + TRACE)


def test_a_trace_without_kernels_says_why(refused):
    operator, launch = event("cpu_op", "aten::add", 0, 5), event("cuda_runtime", "cudaLaunchKernel", 1, 2)
    message = refused(json.dumps({"traceEvents": [operator]}))
    assert "profile of the CPU alone" in message
    assert "ProfilerActivity.CUDA" in message
    assert "CPU alone" in refused('[{"name": "aten::add", "ph": "X", "ts": 1, "dur": 2, "pid": "CPU functions"}]')
    message = refused(json.dumps({"traceEvents": [operator, launch], "ERROR": ["CUPTI is in use"]}))
    assert "CUPTI could not record" in message
    assert "CUPTI is in use" in message


def test_gpuwbs_own_timeline_is_not_taken_for_pytorchs(refused):
    own = {"displayTimeUnit": "ns", "traceEvents": [event("kernel", "relax", 0, 5), event("copy", "to host", 5, 9)]}
    assert "is not a gpuwb profile" in refused(json.dumps(own, separators=(",", ":")))


def test_a_trace_over_the_limit_is_refused_even_if_it_is_packed(refused, monkeypatch):
    monkeypatch.setattr(events, "MAX_BYTES", 2000)
    assert "over the limit" in refused(gzip.compress(TRACE.encode()))


def test_merged_processes_stay_apart_and_get_no_callers(opened):
    launch = event("cuda_runtime", "cudaLaunchKernel", 100_110, 3, (74, 74), correlation=21)
    first, second = opened(with_events(launch, event("kernel", "blur", 101_000, 9, (100, 7), device=0, correlation=21)))
    assert (times(first), times(second)) == (TIMES, [("blur", 1, 9000)])
    assert (first.ranges, first.kernels[0].texts, "merged" in said(first)) == ((), {}, True)


def test_amds_gpus_are_not_judged_by_nvidias_limits(opened):
    [run] = opened(TRACE.replace("NVIDIA A100", "AMD Instinct MI250X").replace('"warpSize": 32', '"warpSize": 64'))
    assert (times(run), run.device, run.kernels[0].shape) == (TIMES, DeviceInfo("AMD Instinct MI250X"), None)


def test_ranges_past_the_limit_count_as_their_parent(opened):
    many = [event("user_annotation", f"layer{number}x", 100_041 + number / 100, 0.005) for number in range(300)]
    [run] = opened(with_events(*many, event("user_annotation", "late", 100_100, 60)))
    assert (len(run.ranges), ranges(run)["ProfilerStep# / forward"]) == (MOST_RANGES, (2, {"0": 3 * 10**6}))


def test_a_trace_joins_ncus_metrics():
    [run] = runs("torch_trace.json", "ncu_long.csv")
    assert (times(run)[:2], run.imported_from) == (TIMES, ("torch.profiler", "Nsight Compute"))
    assert run.kernels[0].value("achieved_occupancy")
    assert ranges(run)["ProfilerStep# / forward"] == (2, {"0": 3 * 10**6})
