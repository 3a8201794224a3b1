"""Findings from figures: made-up ones, and the samples' recordings."""

import pytest
from msgspec.structs import replace
from pytest import approx

from tests.profiles import DEVICE, kernel, timing
from tests.profiles import run as run_of
from workbench.analysis.findings import findings
from workbench.analysis.findings.program import program_findings
from workbench.analysis.kernel.derived import derive_metrics
from workbench.analysis.kernel.what_if import time_ratio
from workbench.model.profile import Ablation, Change, DeviceInfo, Figure, Kernel, Resources, Shape, WhatIf
from workbench.model.recordings import recordings
from workbench.report.components.findings import finding_gain

C2070 = DeviceInfo("Tesla C2070", (2, 0), 14, 1147, 6 * 2**30, 768 * 2**10, 143.42e9)
RECORDED = recordings()


def by_kind(profiled, device=DEVICE, code=None):
    profiled = replace(profiled, metrics=profiled.metrics | derive_metrics(profiled, device))
    return {finding.kind: finding for finding in findings(profiled, device, code)}


def recorded(name):
    run = next(run for run in RECORDED.runs if run.name == name)
    return by_kind(run.kernels[0], run.device, RECORDED.code[run.kernels[0].code])


def capped(cap, after_ns):
    return WhatIf(Change(max_registers=cap), Resources(cap), 0.5, timing(134_000), timing(after_ns))


def heavy(*what_ifs):
    metrics = {"time_ns": Figure(134_000, "measured")}
    return kernel(resources=Resources(72), metrics=metrics, what_ifs=what_ifs)


def test_a_fermi_monte_carlo_profile_yields_its_known_conclusions_with_the_small_grid_first():
    given = {"inst_per_byte": 39.88, "bytes_per_s": 1.30e9, "ipc": 0.81, "achieved_occupancy": 0.16}
    metrics = {name: Figure(value, "imported") for name, value in (given | {"total_time_ns": 409_600 * 8010}).items()}
    shape = Shape((4, 1, 1), (256, 1, 1))
    profiled = Kernel("k", "k", 409_600, shape=shape, resources=Resources(38), metrics=metrics)
    found = by_kind(profiled, C2070) | {finding.kind: finding for finding in program_findings(run_of(profiled))}
    expected = {
        "grid": ("4 blocks cannot fill 14 SMs", "16%", "occupancy will not help", "Batch", "Streams"),
        "compute": ("Compute-bound", "39.9 instructions per byte", "balances at 3.58", "1.30 GB/s is not the problem"),
        "occupancy": ("limited by registers", "3 of at most 8 blocks", "768 of 1,536 threads", "24 of 48 warps (50%)"),
        "calls": ("409,600 calls", "8.01 µs", "Launches cost as much as the kernels"),
    }
    expected["compute"] += ("IPC is 0.810 of 2", "float64 and transcendental")
    expected["occupancy"] += ("30,720 of 32,768 registers", "32 registers would allow 4 blocks")
    assert list(found) == list(expected)
    for kind, phrases in expected.items():
        for phrase in phrases:
            assert phrase in f"{found[kind].title} {found[kind].evidence} {found[kind].advice}"
    assert not found["occupancy"].matters


@pytest.mark.parametrize(
    ("run", "first"),
    [
        ("monte-carlo", "grid"),
        ("monte-carlo precision=mixed", "grid"),
        ("black-scholes", "good"),
        ("black-scholes arithmetic=accidental-float64", "float64"),
        ("aos-soa", "good"),
        ("aos-soa fields=32", "sectors"),
        ("aos-soa read=one", "sectors"),
    ],
)
def test_each_samples_lesson_comes_first(run, first):
    assert next(iter(recorded(run))) == first


def test_wasted_sectors_that_the_cache_absorbs_are_said_not_to_matter():
    finding = recorded("aos-soa")["sectors"]
    assert not finding.matters
    assert finding.advice.startswith("Little to gain")


def test_advice_that_was_taken_is_not_given_again():
    assert recorded("black-scholes")["transcendental"].matters
    assert list(recorded("black-scholes arithmetic=fast-math")) == ["good"]
    assert recorded("monte-carlo")["reuse"].matters
    assert "reuse" not in recorded("monte-carlo positions=shared")
    assert "float64" not in recorded("monte-carlo precision=mixed")


def test_a_math_finding_gains_no_more_than_free_math_did():
    run = next(run for run in RECORDED.runs if run.name.endswith("accidental-float64"))
    times_ns = {"whole": 100_000, "memory": 97_000, "math": 50_000}
    bound = replace(run.kernels[0], ablation=Ablation("memory", "", times_ns))
    finding = by_kind(bound, run.device, RECORDED.code[bound.code])["float64"]
    assert (finding.gain, finding.matters) == (approx(0.03), False)
    assert "memory alone takes 97%" in finding.advice


def test_spills_gain_what_lifting_the_cap_was_timed_to_gain():
    found = recorded("monte-carlo max_registers=32")
    run = next(run for run in RECORDED.runs if run.name == "monte-carlo max_registers=32")
    assert found["spills"].gain == approx(1 - time_ratio(run.kernels[0].what_ifs[0]))
    assert "what-if" not in found


def test_a_register_cap_is_suggested_until_it_is_timed():
    assert "--what-if registers=64" in by_kind(heavy())["occupancy"].advice
    slower, faster = (by_kind(heavy(capped(64, after_ns))) for after_ns in (150_000, 67_000))
    assert (slower["occupancy"].matters, slower["occupancy"].advice) == (False, "Leave it: that cap was slower.")
    assert [(each.gain, each.advice) for each in faster.values()] == [(0.5, "Use cuda.jit(max_registers=64).")]


def test_a_faster_preference_is_advised_and_one_within_the_noise_is_not():
    def preferring(after_ns):
        return kernel(what_ifs=(WhatIf(Change(prefer="l1"), before=timing(134_000), after=timing(after_ns)),))

    assert 'shared_memory_carveout="MaxL1"' in by_kind(preferring(100_000))["what-if"].advice
    assert "what-if" not in by_kind(preferring(133_600))


@pytest.mark.parametrize(
    ("threads", "resources", "cause"),
    [(128, Resources(16, 48_000), "shared memory"), (32, Resources(16), "small blocks")],
)
def test_low_occupancy_names_its_cause(threads, resources, cause):
    profiled = replace(heavy(), shape=Shape((65536, 1, 1), (threads, 1, 1)), resources=resources)
    assert by_kind(profiled)["occupancy"].title.endswith(cause)


def test_no_cap_is_suggested_if_shared_memory_allows_no_more_blocks_either():
    profiled = replace(heavy(), shape=Shape((65536, 1, 1), (384, 1, 1), 200_000), resources=Resources(106))
    found = by_kind(profiled)["occupancy"]
    assert found.title.endswith("registers and shared memory")
    assert "would allow" not in found.evidence and "--what-if" not in found.advice


def test_a_launch_bound_kernel_is_told_to_start_fewer_blocks():
    metrics = {"time_ns": Figure(44_000, "measured"), "empty_launch_ns": Figure(40_000, "measured")}
    found = by_kind(kernel(metrics=metrics, ablation=Ablation("launch", "")))
    assert found["launch"].advice.startswith("Start fewer blocks")
    assert (found["launch"].estimate, found["launch"].gain) == (approx(40 / 44), None)


def test_a_small_footprint_served_by_l2_is_not_credited_to_dram():
    metrics = {"time_ns": 10_000, "footprint_bytes": 30e6, "read_footprint_bytes": 30e6}
    cold = kernel(metrics={name: Figure(value, "counted") for name, value in metrics.items()})
    assert "good" in by_kind(cold)
    assert "good" not in by_kind(replace(cold, cache="warm"))


def test_a_librarys_kernel_gets_no_advice_about_its_code():
    assert not by_kind(replace(heavy(), signature="fill<float>(float*)", compiler=""))


def test_only_the_rules_marked_for_numba_are_skipped_for_another_compiler():
    kinds = {"numba": set(), "nvcc": set()}
    for run in RECORDED.runs:
        for compiler, found in kinds.items():
            first = replace(run.kernels[0], compiler=compiler)
            found.update(by_kind(first, run.device, RECORDED.code[first.code]))
    assert "float64" in kinds["numba"] - kinds["nvcc"]
    assert "sectors" in kinds["nvcc"]


def test_a_kernel_with_pending_experiments_gets_no_finding_that_later_figures_could_overturn():
    assert by_kind(heavy())["occupancy"].estimate
    waiting = replace(heavy(), pending=("disassembly", "lifetimes"))
    assert not findings(waiting, DEVICE, None)
    [small] = findings(replace(waiting, shape=Shape((4, 1, 1), (256, 1, 1))), DEVICE, None)
    assert (small.kind, small.gain) == ("grid", None)
    assert "occupancy" in by_kind(replace(waiting, missing={"disassembly": "nvdisasm was not found"}))
    analysed = RECORDED.runs[0].kernels[0]
    assert findings(analysed, DEVICE, None, unfinished=True) == findings(analysed, DEVICE, None)


def traced_grid(blocks, threads, resources):
    metrics = {"total_time_ns": Figure(375_000, "measured")}
    shape = Shape((blocks, 1, 1), (threads, 1, 1))
    return by_kind(Kernel("k", "k", 1, shape=shape, resources=resources, metrics=metrics))


@pytest.mark.parametrize(
    ("blocks", "threads", "resources"),
    [(128, 256, Resources(202, 49_152)), (120, 128, Resources(32)), (128, 64, Resources(32, 200_000))],
)
def test_a_grid_on_nearly_every_sm_is_not_too_small(blocks, threads, resources):
    assert "grid" not in traced_grid(blocks, threads, resources)


@pytest.mark.parametrize(("blocks", "threads", "idle"), [(66, 256, 0.5), (33, 128, 0.75), (132, 32, 0.75)])
def test_a_larger_grid_is_ranked_by_the_idle_share(blocks, threads, idle):
    assert traced_grid(blocks, threads, Resources(202))["grid"].estimate == approx(idle)


def test_a_gain_is_shown_only_if_it_was_measured_or_is_a_bound():
    assert finding_gain(by_kind(replace(heavy(), ablation=None))["occupancy"]).plain == ""
    assert finding_gain(by_kind(heavy(capped(64, 67_000)))["occupancy"]).plain == "measured 2.00× faster"
    assert finding_gain(traced_grid(66, 256, Resources(32))["grid"]).plain == ""
    assert finding_gain(recorded("aos-soa fields=32")["sectors"]).plain == "at most 67%"


def test_only_a_change_that_was_timed_is_to_be_left():
    for run in RECORDED.runs:
        for finding in recorded(run.name).values():
            assert not finding.advice.startswith("Leave it") or "Timed with" in finding.evidence
            assert not finding.advice.startswith("Little to gain") or finding.bound_reason
