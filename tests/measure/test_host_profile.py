"""The steady state, host lines, NVTX ranges and profiler windows, on made-up traces whose answers are known."""

import dataclasses

import numpy as np
import pytest

from tests.profiles import run
from workbench.devices.gpu.cupti import CALL, COPY, COPY_KINDS, KERNEL, PAGEABLE
from workbench.devices.gpu.driver_calls import CALLBACK_IDS, DriverCall, Marker
from workbench.measure.host_profile import add_host_profile
from workbench.measure.host_time import HostSamples, HostSite, Sightings
from workbench.measure.spans import Spans
from workbench.measure.trace import Trace
from workbench.model.timeline import Activity, unpack

US, MS = 1000, 1_000_000
THREAD = 7


class Program:
    """Plays a program against a clock: the host goes from line to line, and queues work on one stream."""

    def __init__(self, folder):
        self.file = folder / "program.py"
        self.file.write_text("".join(f"line_{number}('a secret')  # secret\n" for number in range(1, 10)))
        self.now_ns = self.gpu_free_ns = 0
        self.trace, self.names, self.stretches, self.markers = Trace(0), [], [], []
        self.kernels, self.copies, self.calls = [], [], []
        self.first_lines, self.marks, self.tuning = {}, [], Spans.merge([], [])

    def work(self, line, time_ns, call="python"):
        self.now_ns += time_ns
        self.stretches.append((self.now_ns, HostSite(str(self.file), line, "main", call)))

    def call_driver(self, line, kind, time_ns):
        self.calls.append((CALLBACK_IDS[kind][0], self.now_ns, self.now_ns + time_ns, THREAD, len(self.calls) + 1))
        self.work(line, time_ns)

    def queue(self, dtype, time_ns):
        record = np.zeros(1, dtype)
        record["start"] = max(self.now_ns, self.gpu_free_ns)
        record["end"] = self.gpu_free_ns = int(record["start"][0]) + time_ns
        record["correlationId"] = len(self.calls) + 1
        return record

    def launch(self, line, name, time_ns):
        if name not in self.names:
            self.names.append(name)
        self.kernels.append(self.queue(KERNEL, time_ns))
        self.kernels[-1]["name"] = self.names.index(name)
        self.first_lines.setdefault(self.names.index(name), []).append(HostSite(str(self.file), line, "main", "launch"))
        self.call_driver(line, DriverCall.LAUNCH, 10 * US)

    def synchronize(self, line):
        self.call_driver(line, DriverCall.SYNCHRONIZE, max(1, self.gpu_free_ns - self.now_ns))

    def download(self, line, size, time_ns):
        self.copies.append(record := self.queue(COPY, time_ns))
        record["copyKind"], record["dstKind"], record["bytes"] = COPY_KINDS["to_host"][0], PAGEABLE, size
        self.call_driver(line, DriverCall.COPY, self.gpu_free_ns - self.now_ns)

    def copy_for_gpuwb(self, line, time_ns):
        self.trace.note(Activity.CAPTURING, self.now_ns, self.now_ns + time_ns)
        self.work(line, time_ns)

    def mark(self, number, name=None):
        self.markers.append(Marker(self.now_ns, number, THREAD, name))

    def take_samples(self):
        ends_ns, sites = zip(*self.stretches, strict=True)
        times_ns = np.cumsum(np.random.default_rng(0).integers(50 * US, 150 * US, self.now_ns // (50 * US)))
        times_ns = times_ns[times_ns < self.now_ns]
        known = [HostSite("", 0, "", "python"), *dict.fromkeys(sites)]
        numbers = np.array([known.index(site) for site in sites], np.int32)[np.searchsorted(ends_ns, times_ns)]
        threads, exact = np.full(len(times_ns), THREAD), np.ones(len(times_ns), bool)
        lines = [site.line for site in known]
        marks = np.array([(time_ns, lines.index(line)) for time_ns, line in self.marks], int).reshape(-1, 2)
        return HostSamples(times_ns, numbers, threads, known, Sightings(times_ns, numbers, threads), exact, *marks.T)

    def finish(self, hooked=False):
        kernels = np.frombuffer(b"".join(map(bytes, self.kernels)), KERNEL)
        self.trace.add(kernels, np.frombuffer(b"".join(map(bytes, self.copies)), COPY), self.names, self.now_ns)
        self.trace.add_host_records(np.array(self.calls, CALL), self.markers)
        self.trace.keep_profiled_windows()
        self.trace.add(kernels[:0], np.empty(0, COPY), self.names, self.now_ns)
        names = [name for name, _ in self.trace.kernels]
        result, self.launched_from = add_host_profile(
            self.trace.finish(run()),
            self.trace,
            self.take_samples(),
            names,
            self.first_lines if hooked else {},
            self.tuning,
        )
        self.lines = {item.line: item for item in result.host_lines}
        return result


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


def play_step(program, host_ns=3 * MS):
    program.launch(2, "move", MS)
    program.synchronize(3)
    program.work(4, host_ns)


def test_start_up_is_left_out_and_the_step_is_found(program):
    program.work(1, 700 * MS, "start-up")
    program.launch(1, "initialise", 5 * MS)
    for step in range(50):
        play_step(program, 200 * MS if step == 1 else 3 * MS)  # a cache that fills in the second step
    steady = program.finish().steady
    assert steady.start_ns > 900 * MS
    assert (steady.steps, steady.step_ns) == (47, 4 * MS)
    assert (steady.kernels_ns, steady.idle_ns) == ({"1": 47 * MS}, 3 * 47 * MS)


def play_tuning(program):
    program.work(1, 100 * MS, "start-up")
    started_ns = program.now_ns
    for _ in range(500):
        program.launch(2, "fill", 50 * US)
        program.launch(2, "move", 50 * US)
        program.work(2, 200 * US, "start-up")
    program.tuning = Spans.merge([started_ns], [program.now_ns])


def test_an_auto_tuners_loop_is_not_taken_for_the_programs(program):
    play_tuning(program)
    for _ in range(20):
        play_step(program)
    steady = program.finish().steady
    assert (steady.steps, steady.loop_steps, steady.step_ns, steady.kernels_ns) == (18, 20, 4 * MS, {"1": 18 * MS})


def test_a_program_whose_only_loop_is_an_auto_tuners_has_no_step(program):
    play_tuning(program)
    for _ in range(3):
        play_step(program)
    steady = program.finish().steady
    assert (steady.steps, steady.kernels_ns) == (0, {"1": 3 * MS})


def test_time_follows_the_samples_and_a_launchs_line_follows_the_stacks(program, monkeypatch):
    for _ in range(50):
        play_step(program)
    samples = program.take_samples()
    [host, launch] = ([site.line for site in samples.sites].index(line) for line in (4, 2))
    moved = np.where(samples.site_numbers == launch, host, samples.site_numbers)
    monkeypatch.setattr(program, "take_samples", lambda: dataclasses.replace(samples, site_numbers=moved))
    program.finish()
    assert [line.number for line in program.launched_from[0]] == [2]
    assert 2 not in program.lines


def test_the_step_is_the_outer_loop_when_most_kernels_run_in_that(program):
    for _ in range(20):
        for name in ("advect", "project", *["relax"] * 10, "draw"):
            program.launch(2, name, 100 * US)
        program.synchronize(3)
    assert program.finish().steady.step_ns == 13 * 100 * US


def test_a_step_holds_both_launches_of_a_kernel_that_swaps_its_buffers(program):
    program.launch(1, "relax", MS)
    for _ in range(20):
        program.launch(2, "relax", MS)
        program.launch(3, "relax", MS)
        program.synchronize(4)
    assert program.finish(hooked=True).steady.step_ns == 2 * MS


def test_a_second_loop_that_takes_most_of_the_time_is_not_dropped(program):
    for _ in range(60):
        play_step(program, MS)
    for _ in range(10):
        program.launch(5, "analyse", MS)
        program.work(6, 50 * MS)
    first, *_ = program.finish().host_lines
    assert first.line == 6


@pytest.mark.parametrize("lag_ns", [-8 * US, 0, 30 * US])
def test_marks_find_their_copies_though_the_clocks_differ(program, lag_ns):
    for _ in range(40):
        play_step(program)
        program.marks.append((program.now_ns + lag_ns, 5))
        program.download(5, 8, US)
    steps = program.finish().steady.steps
    assert program.lines[5].copies["to_host"].count == steps


@pytest.mark.parametrize(
    ("name", "saved"),
    [("load /home/me/scan.nii", "load …"), ("file=data/a.npy", "…"), ("block/conv 3", "block/conv #")],
)
def test_a_ranges_name_is_saved_without_paths(program, name, saved):
    program.mark(1, name)
    play_step(program)
    assert program.finish().ranges[0].name == saved


def test_steps_that_gpuwb_disturbed_are_left_out(program):
    for step in range(30):
        if step in (10, 20):
            program.copy_for_gpuwb(2, 80 * MS)
        play_step(program)
    steady = program.finish().steady
    assert (steady.steps, steady.step_ns) == (26, 4 * MS)


@pytest.mark.parametrize("copy_ns", [0, 5 * MS], ids=["as in a rerun", "with copies"])
def test_a_rare_costly_step_counts_and_keeps_its_place_though_gpuwb_copied_in_it(program, copy_ns):
    for step in range(66):
        if step in (2, 4, 8, 41):
            program.copy_for_gpuwb(2, copy_ns)
        play_step(program, 203 * MS if step == 41 else 3 * MS)
    assert program.finish().steady.step_samples_ns == (4 * MS,) * 20 + (104 * MS,) + (4 * MS,) * 11


def test_pauses_after_a_warm_up_and_before_a_last_evaluation_are_not_steps(program):
    for step in range(106):
        play_step(program, 1000 * MS if step in (4, 104) else 3 * MS)
    steady = program.finish().steady
    assert (steady.steps, steady.step_ns) == (99, 4 * MS)


@pytest.mark.parametrize(("kernel_ms", "host_ms", "slow_steps"), [(200, 1, 1), (1, 200, 3)])
def test_last_steps_stay_in_if_their_kernels_are_long_or_several_are_slow(program, kernel_ms, host_ms, slow_steps):
    for step in range(24):
        is_slow = step >= 23 - slow_steps
        program.launch(2, "move", kernel_ms * MS if is_slow else MS)
        program.synchronize(3)
        program.work(4, host_ms * MS if is_slow else MS)
    steady = program.finish().steady
    assert (steady.steps, steady.slow_steps) == (22, slow_steps)


def test_a_program_without_a_loop_is_taken_from_its_first_work_to_its_last(program):
    program.work(1, 50 * MS)
    program.launch(2, "first", MS)
    program.work(3, 30 * MS, "start-up")
    program.work(4, 10 * MS)
    program.launch(5, "second", MS)
    program.work(6, 50 * MS)
    steady = program.finish().steady
    assert (steady.steps, steady.time_ns) == (0, pytest.approx(11 * MS, rel=0.03))


def test_idle_time_goes_to_the_line_that_caused_it_and_hidden_host_work_costs_nothing(program):
    for _ in range(100):
        program.launch(2, "move", 4 * MS)
        program.work(3, 3 * MS)  # while the kernel runs
        program.synchronize(4)
        program.work(5, 2 * MS)
        program.call_driver(6, DriverCall.ALLOCATION, MS)
    steps = program.finish().steady.steps
    assert program.lines[3].cost_ns < 0.01 * program.lines[3].time_ns
    assert program.lines[4].waiting_ns / steps == pytest.approx(MS, rel=0.05)
    assert program.lines[5].cost_ns / steps == pytest.approx(2 * MS, rel=0.03)
    assert program.lines[6].allocation_ns / steps == pytest.approx(MS, rel=0.03)


def test_each_copy_and_kernel_is_linked_to_its_line(program):
    for _ in range(200):
        program.launch(2, "move", MS)
        program.download(3, 4096, 2 * MS)
        program.download(4, 8, 20 * US)  # samples see few of these, and the rest are alike
    result = program.finish()
    steps = result.steady.steps
    large, small = (program.lines[number].copies["to_host"] for number in (3, 4))
    assert (large.count, large.pageable_bytes, program.lines[3].copy_ns) == (steps, 4096 * steps, 2 * MS * steps)
    assert (small.count, small.bytes) == (steps, 8 * steps)
    assert [line.number for line in program.launched_from[0]] == [2]


def test_the_saved_host_source_has_no_strings_or_folders(program):
    for _ in range(10):
        play_step(program)
    saved = repr(program.finish().host_source)
    assert "line_4" in saved
    assert "secret" not in saved
    assert str(program.file.parent) not in saved


def test_kernels_belong_to_the_range_that_launched_them_though_they_run_after_its_end(program):
    for step in range(5):
        program.mark(2 * step, f"step {step}")
        program.mark(2 * step + 1, "forward")
        program.launch(2, "layer", MS)
        program.mark(2 * step + 1)
        program.work(3, US)
        program.launch(3, "update", 2 * MS)
        program.mark(2 * step)
        program.synchronize(4)
    outer, inner = program.finish().ranges
    assert (outer.name, outer.parent, outer.count, outer.kernels_ns) == ("step #", None, 5, {"1": 10 * MS})
    assert (inner.name, inner.parent, inner.kernel_calls) == ("forward", 0, {"0": 5})


@pytest.mark.parametrize(
    ("switches", "calls"),
    [
        ({2: DriverCall.PROFILER_START, 5: DriverCall.PROFILER_STOP}, 3),
        ({6: DriverCall.PROFILER_START}, 4),
        ({6: DriverCall.PROFILER_STOP}, 6),
        ({1: DriverCall.PROFILER_START, 2: DriverCall.PROFILER_STOP, 8: DriverCall.PROFILER_START}, 3),
    ],
)
def test_only_launches_between_profiler_start_and_stop_are_kept(program, switches, calls):
    for step in range(10):
        if step in switches:
            program.call_driver(1, switches[step], US)
        program.launch(2, "move", MS)  # the GPU lags behind the host, so times alone could not tell
    events = unpack(program.finish().timeline.chunks)
    [traced] = program.trace.kernels.values()
    assert (traced.calls, traced.total_ns, np.count_nonzero(events["what"] == 0)) == (calls, calls * MS, calls)
