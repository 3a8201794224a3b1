"""`gpuwb fix` on kernels that it cannot edit: it times register caps and cache preferences."""

import csv
import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

import workbench
from tests.cli.conftest import call  # noqa: F401
from tests.patches import OTHERS, patch, patched_run
from tests.profiles import profile
from workbench.analysis.languages import explain_change
from workbench.analysis.statistics import summarise
from workbench.fixing.options import OptionSearch
from workbench.measure.experiments.what_if import CHANGES_RESULTS
from workbench.model.file import save
from workbench.model.profile import Change, Figure, Kernel, Resources, Shape, WhatIf
from workbench.protocol.messages import Scope

# ruff: noqa: F811

PROGRAM = Path(__file__).parents[1] / "compilers" / "programs" / "many_registers.cu"
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
NEVER = float("inf")


def traced(name, time_ns, compiler="triton", registers=128):
    kernel = Kernel(
        f"{name} {time_ns}",
        name,
        1,
        shape=Shape((4096, 1, 1), (256, 1, 1)),
        resources=Resources(registers),
        metrics={"total_time_ns": Figure(time_ns, "measured")},
        timings={"warm": summarise([time_ns] * 9)},
        cache="warm",
        compiler=compiler,
    )
    return SimpleNamespace(kernel=kernel, device=patched_run().device, replay=compiler != "closed", traced_ns=time_ns)


def search(profilers, *rounds, kernels=(), deadline_s=NEVER):
    """Each round gives some caps' times, as shares of the time without, or their refusals."""
    waiting = list(rounds)

    def try_changes(profiler, changes):
        shares, what_ifs = waiting.pop(0) if waiting else {}, []
        for change in changes:
            share = shares.get(change.max_registers, 1)
            if isinstance(share, str):
                what_ifs.append(WhatIf(change, refusal=share))
            else:
                what_ifs.append(WhatIf(change, None, None, summarise([10**6] * 9), summarise([int(share * 1e6)] * 9)))
        profiler.kernel = replace(profiler.kernel, what_ifs=tuple(what_ifs))

    return list(OptionSearch(profilers, try_changes).search(Scope(kernels=kernels), deadline_s))


def test_the_best_of_several_caps_is_offered_with_its_second_timing():
    [kernel] = search([traced("k", 3000), traced("k", 1000)], {80: 0.9, 64: 0.5, 48: 2}, {64: 0.8})
    [gain] = kernel.gains
    assert [f"a cap of {cap} registers" for cap in (80, 64, 48, 40)] == list(kernel.tried[:4])
    assert gain.speedup.low < gain.speedup.value == pytest.approx(1.25) and "maxnreg=64" in gain.how
    assert (kernel.share, kernel.timed_share) == (1, 0.75)


@pytest.mark.parametrize("rounds", [({64: 0.98},), ({64: 0.8}, {64: 1})])
def test_a_small_or_lucky_gain_is_not_offered(rounds):
    [kernel] = search([traced("k", 1000)], *rounds)
    assert kernel.tried and not kernel.gains and not kernel.refusal


def test_nothing_is_offered_for_a_kernel_whose_results_change():
    [kernel] = search([traced("k", 1000)], {80: 0.5, 64: CHANGES_RESULTS})
    assert not kernel.gains and "data race" in kernel.refusal


def test_in_a_mixed_program_numbas_and_tiny_kernels_are_passed_over():
    profilers = [traced("own", 500, "numba"), traced("gemm", 390, "closed"), traced("k", 100), traced("tiny", 10)]
    gemm, kernel = search(profilers)
    assert (gemm.name, gemm.share, kernel.name, kernel.share) == ("gemm", 0.39, "k", 0.1) and "closed" in gemm.refusal
    assert [kernel.name for kernel in search(profilers, kernels=("t*",))] == ["tiny"]
    assert search(profilers, deadline_s=0)[1].refusal == "the budget ran out"


@pytest.mark.parametrize(
    ("compiler", "name", "for_cap", "for_cache"),
    [
        ("cuda_cpp", "k", "__maxnreg__(64)", "cudaFuncAttributePreferredSharedMemoryCarveout, 100)"),
        ("cupy", "k", '"--maxrregcount=64"', "preferred_shared_memory_carveout to 100"),
        ("cupy", "cupy_add", "CuPy wrote", "CuPy wrote"),
        ("triton", "k", "maxnreg=64", "CARVEOUT, 100)"),
        ("torch_compile", "k", "TORCH_LOGS", "TORCH_LOGS"),
        ("ptx", "k", ".maxnreg 64", "CARVEOUT, 100)"),
    ],
)
def test_each_compiler_has_its_own_words(compiler, name, for_cap, for_cache):
    kernel = Kernel("0", name, 1, compiler=compiler)
    assert for_cap in explain_change(Change(max_registers=64), kernel)
    assert for_cache in explain_change(Change(prefer="shared"), kernel)


def test_a_saved_fix_shows_its_options_in_every_form(tmp_path):
    save(profile(patched_run(replace(patch(), others=OTHERS))), tmp_path / "a.gpuwb")
    results = workbench.load(tmp_path / "a.gpuwb")
    for report in repr(results), results.to_markdown(), results.to_html():
        words = " ".join(report.split())
        assert all(part in words for part in ("1.25×", "1.22–1.28", "maxnreg=64", "it is closed", "gpuwb run")), words
    row = results.fixes.iloc[-1]
    assert (row.kernel, row.kind, row.in_patch, row.speedup_low) == ("softmax", "register-cap", False, 1.22)


@pytest.mark.slow
@needs_nvcc
def test_a_cu_file_gets_the_cap_that_gains_and_no_patch(call, clockwork, monkeypatch):
    monkeypatch.setenv("CLOCKWORK_FAST_CAP", "64")
    words = "fix", PROGRAM, "--python", clockwork, "--nvcc", "-DBLOCKS=1"
    status, out, err = call(*words, "--format", "json")
    assert status == 0, err
    report = json.loads(out)
    kernels = {kernel["kernel"]: kernel for kernel in report["other_kernels"]}
    [gain] = kernels["mix"]["gains"]
    assert gain["title"] == "Use a cap of 64 registers" and "__maxnreg__(64)" in gain["how"]
    assert 1.8 < gain["speedup"]["low"] < gain["speedup"]["value"] < gain["speedup"]["high"] < 2.2
    assert len(kernels["mix"]["tried"]) > 3 and kernels["fill"]["tried"] and not kernels["fill"]["gains"]
    assert (report["patch"], report["fixes"]) == ("", [])
    [row] = csv.DictReader(io.StringIO(call(*words, "--format", "csv", "--kernel", "mix")[1]))
    assert (row["kernel"], row["kind"], row["left_out"]) == ("mix", "register-cap", gain["how"])


@pytest.mark.slow
@needs_nvcc
def test_the_emulator_says_that_it_cannot_time_options(call):
    status, out, _ = call("fix", PROGRAM, "--device", "emulator", "--nvcc", "-DBLOCKS=1 -DCAP=__maxnreg__(64)")
    assert status == 0 and out.count("the emulator does not measure time") == 2 and "There is no patch" in out
