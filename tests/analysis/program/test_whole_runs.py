"""Gains and findings for a program."""

import pytest
from msgspec.structs import replace
from pytest import approx

from tests.profiles import emulated_run, kernel, launches, run, traced_run
from workbench.analysis.findings.program import program_findings
from workbench.analysis.program.wall_time import best_gains
from workbench.model.profile import Figure
from workbench.model.recordings import recordings
from workbench.model.timeline import HOST, Activity

RECORDED = {each.name: each for each in recordings().runs}


def by_kind(profiled):
    return {finding.kind: finding for finding in program_findings(profiled)}


def test_a_gain_counts_a_kernels_overlapping_calls_once_and_all_its_time_beside_others():
    gains = best_gains(traced_run([(0, 400, 0, 0), (100, 400, 0, 1), (200, 300, 1, 2)], wall_ns=1000))
    assert {key: (gain.time_ns, gain.share) for key, gain in gains.items()} == {"0": (500, 0.5), "1": (300, 0.3)}


def test_a_gain_is_a_share_of_the_time_that_is_the_programs_own():
    host = [(0, 5000, Activity.UNRECORDED, HOST), (5000, 3000, Activity.COMPILING, HOST)]
    profiled = traced_run([*host, (8000, 1000, Activity.CAPTURING, HOST), (9000, 250, 0, 0)], wall_ns=10_000)
    assert best_gains(profiled)["0"].share == 0.25


def test_there_is_no_gain_without_a_whole_timeline():
    assert best_gains(run()) == best_gains(traced_run(launches(9, 5, 10), ended=False)) == {}


def test_short_kernels_with_waits_between_them_are_bound_by_launches():
    finding = by_kind(traced_run(launches(101, 5000, 30_000)))["launches"]
    assert "before 100 of 101 launches, and waited 25.0 µs each time" in finding.evidence
    assert finding.gain == approx(2500 / 3005)


@pytest.mark.parametrize(
    "events",
    [launches(100, 17_500, 18_500), launches(100, 5000, 10**6), launches(10, 5000, 30_000)],
    ids=["queued", "the host does other work", "few"],
)
def test_short_kernels_alone_are_not_blamed_on_launches(events):
    assert not by_kind(traced_run(events))


def test_a_wait_while_gpuwb_captures_is_not_the_programs():
    captures = launches(100, 24_000, 30_000, start_ns=5000, what=Activity.CAPTURING)
    captures["stream"] = HOST
    assert not by_kind(traced_run(launches(100, 5000, 30_000), captures))


@pytest.mark.parametrize(("mean_ns", "kinds"), [(8000, ["calls"]), (17_500, [])])
def test_without_a_timeline_only_very_short_kernels_are_blamed_on_launches(mean_ns, kinds):
    profiled = kernel(calls=100, metrics={"total_time_ns": Figure(100 * mean_ns, "imported")})
    assert list(by_kind(run(profiled))) == kinds


@pytest.mark.parametrize(
    ("duration_ns", "waves", "cause"),
    [(5000, 0.1, "end before the host"), (10**6, 4, "fill"), (10**6, 0.1, "wait for")],
)
def test_streams_that_never_overlap_get_their_likely_cause(duration_ns, waves, cause):
    profiled = traced_run(launches(40, duration_ns, duration_ns + 20_000, streams=4))
    [only] = profiled.kernels
    only = replace(only, metrics=only.metrics | {"waves": Figure(waves, "derived")})
    finding = by_kind(replace(profiled, kernels=(only,)))["streams"]
    assert finding.title == "Streams never overlap"
    assert "4 streams" in finding.evidence
    assert cause in finding.evidence


@pytest.mark.parametrize(
    "more",
    [[(500, 10**6, 0, 1)], [(10**7, 10**6, 0, 1), (0, 10**6, Activity.TO_DEVICE, 1)], [(10**7, 1000, 1, 1)]],
    ids=["kernels overlap", "a copy overlaps", "the second stream is hardly used"],
)
def test_streams_that_do_their_job_are_left_alone(more):
    assert not by_kind(traced_run([(0, 10**6, 0, 0), *more]))


def test_host_arrays_are_found_without_a_timeline_and_over_all_a_kernels_shapes():
    rows = [kernel(id=str(size), calls=1, host_calls=1, host_arrays={"a": size}) for size in (4000, 8000)]
    finding = by_kind(replace(emulated_run(), kernels=(*rows, kernel("once", host_calls=1))))["host-arrays"]
    assert finding.title == "Host arrays are copied on every call"
    assert finding.evidence.startswith("relax was given NumPy arrays in 2 of its 2 calls: a (8.00 kB). Numba")


def test_a_running_program_is_told_only_what_is_already_certain():
    profiled = traced_run(launches(100, 5000, 30_000, streams=2), ended=False)
    assert not by_kind(profiled)
    found = by_kind(replace(profiled, kernels=(replace(profiled.kernels[0], host_calls=120),)))
    assert list(found) == ["host-arrays"]
    assert "120 calls so far" in found["host-arrays"].evidence


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("monte-carlo", ["launches"]),
        ("monte-carlo schedule=four-streams", ["launches", "streams"]),
        ("monte-carlo n=4096 schedule=four-streams", []),
        ("black-scholes", []),
    ],
)
def test_the_recordings_have_the_findings_that_their_samples_teach(name, kinds):
    assert list(by_kind(RECORDED[name])) == kinds
