"""A machine that lacks one thing loses only the figures that need it."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from msgspec.structs import replace
from numba import cuda, float64

from tests.clocks import chase, ring
from tests.reference.kernels import cases
from workbench.analysis.statistics import summarise
from workbench.measure.counter import Counter
from workbench.measure.experiments.ncu import read_counters
from workbench.measure.pipeline import run_experiments
from workbench.measure.profiler import ExperimentInputs
from workbench.ptx import nvdisasm, sass
from workbench.ptx.passes import counting

SCRIPT = """import numpy as np
from msgspec.structs import replace
from numba import cuda

@cuda.jit
def double(values):
    i = cuda.grid(1)
    values[i] *= 2

double[2, 64](cuda.to_device(np.ones(128, np.float32)))
"""
# Each is run in the worker before it starts.
NO_NVDISASM = """
from workbench.ptx import nvdisasm
nvdisasm.find_disassemblers = lambda: []
"""
UNKNOWN_GPU = """
import msgspec
from workbench.analysis.kernel import architectures, peaks
from workbench.capture.fake_driver import attributes
from workbench.devices.emulator.models import MODELS
from workbench.devices.gpu.attributes import read_sm_limits
limits = read_sm_limits(attributes.list_attributes(MODELS["H100"]).__getitem__)
MODELS["H100"] = msgspec.structs.replace(MODELS["H100"], compute_capability=(8, 9), sm_limits=limits)
attributes.architecture = lambda _: architectures.architecture(MODELS["H100"])
del architectures.ARCHITECTURES[8, 9], peaks.RATES[8, 9]
"""


def run_with(change, clockwork, folder):
    """Profile the script with made-up times, and give its kernel's JSON."""
    (folder / "script.py").write_text(SCRIPT)
    (folder / "site").mkdir()
    (folder / "site/sitecustomize.py").write_text(change)
    path = os.pathsep.join([str(folder / "site"), *sys.path])
    command = [sys.executable, "-m", "workbench", "run", "script.py", "--python", clockwork, "--format", "json"]
    result = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    kernel = json.loads(result.stdout)["runs"][0]["kernels"][0]
    if "ended too soon" in kernel["missing"].get("lifetimes", ""):  # by the emulator's clock
        del kernel["missing"]["lifetimes"]
    return kernel


def test_without_nvdisasm_only_the_instruction_figures_are_lost(clockwork, tmp_path):
    kernel = run_with(NO_NVDISASM, clockwork, tmp_path)
    assert kernel["missing"].keys() == {"disassembly"}
    assert {"time_ns", "gld_transactions", "spill_bytes"} <= kernel["metrics"].keys()


class PlainTimer:
    """Stands for a `Timer` on any device. It makes each launch once, and calls it a nanosecond."""

    def __init__(self, device):
        self.info, self.device, self.gpu, self.monitor = device.info, device, self, self

    def __getattr__(self, name):
        return getattr(self.device, name)

    def prepare(self, replay, kernel, extra=(), shape=None):
        return lambda: self.device.launch(kernel, shape or replay.captured.shape, (*replay.launch.params, *extra))

    def original(self, replay):
        return self.prepare(replay, replay.launch.original)

    def sample(self, replay, starts, *_):
        for start in starts.values():
            start()
        return {name: [1] for name in starts}

    def settle(self, replay, starts, *_):
        return {name: summarise(times) for name, times in self.sample(replay, starts).items()}

    def clock_mhz(self):
        return self.info.clock_mhz


def test_without_nvdisasm_clocks_are_read_but_not_checked(device, profiler_of, monkeypatch):
    profiler = profiler_of(lambda: chase[1, 1](np.zeros(1), ring(64, 1), 3, 4))
    profiler.kernel = replace(profiler.kernel, cache="cold", timings={"cold": summarise([1000])})
    sass.disassemble.cache_clear()
    monkeypatch.setattr(nvdisasm, "find_disassemblers", list)
    run_experiments(profiler, ExperimentInputs(PlainTimer(device)), "regions")
    [region] = profiler.kernel.regions
    assert (region.refusal, len(region.ready_cycles), region.machine) == (None, 1, ())
    assert "SASS was not checked, because nvdisasm was not found" in region.warnings[0]


def test_a_gpu_whose_limits_are_not_known_at_all_keeps_its_counts_and_ablation(device, profiler_of, monkeypatch):
    kernel, grid, block, arguments = cases(1024)["gather"]
    profiler = profiler_of(lambda: kernel[grid, block](*arguments))
    profiler.device = replace(device.info, compute_capability=(14, 0), sm_limits=None, emulated=False)
    profiler.kernel = replace(profiler.kernel, cache="cold", timings={"cold": summarise([1000])}, missing={})
    monkeypatch.setattr("workbench.devices.emulator.kernel.EmulatedKernel.check_launch", lambda *_: None)
    monkeypatch.setattr(device, "info", profiler.device)
    profiler.update(pending=("counting", "ablation", "lifetimes"))
    run_experiments(profiler, ExperimentInputs(PlainTimer(device)), "counting", "ablation", "lifetimes")
    assert profiler.kernel.missing.keys() == {"lifetimes"}
    assert profiler.kernel.value("gst_transactions") == 128
    assert {"memory", "math"} <= profiler.kernel.ablation.times_ns.keys()


@pytest.mark.slow
def test_an_unknown_gpu_loses_only_what_needs_its_arithmetic_rates(clockwork, tmp_path):
    kernel = run_with(UNKNOWN_GPU, clockwork, tmp_path)
    assert kernel["missing"] == {}
    assert kernel["metrics"]["theoretical_occupancy"]["value"] == 1
    assert kernel["metrics"]["gld_transactions"]["value"] == 16
    assert {"memory", "math"} <= kernel["ablation"]["times_ns"].keys()
    assert "math_bound_ns" not in kernel["metrics"]


@cuda.jit
def scattered(out, values, index):
    cells, t = cuda.shared.array(64, float64), cuda.threadIdx.x
    cells[t] = values[index[t]]
    cuda.syncthreads()
    if t % 3:
        out[t] = cells[index[t] % 64]


@pytest.mark.parametrize("name", ["gather", "transpose_tiled", "block_sum", "scattered"])
def test_counts_are_the_same_without_the_match_instruction(replay_of, monkeypatch, name):
    index = np.random.default_rng(0).integers(0, 200, 50)
    all_cases = cases(1024) | {"scattered": (scattered, 1, 50, (np.zeros(50), np.ones(200), index))}
    launched = replay_of(*all_cases[name])

    def count():
        counter = Counter(launched, launched.program)
        counts = counter.run()
        totals = {slot: counts.of(*slot) for slot in counts.slots if not slot[1].startswith("value")}
        return totals, counts.footprint_sectors, "match.any" in counter.instrumented.program.text()

    totals, footprint, _ = count()
    monkeypatch.setattr(counting, "OLDEST_WITH_MATCH", 10_000)
    assert count() == (totals, footprint, False)


# Like the real one, it writes numbers as the locale does, and gives n/a for a counter that the chip lacks.
NCU = r"""#!/bin/sh
case "${LC_ALL:-$LC_NUMERIC}" in de_DE*) rate=63,66 bytes=1.048.576 ;; *) rate=63.66 bytes=1,048,576 ;; esac
case "$*" in *dram__bytes.sum*) ;; *) bytes=n/a ;; esac
echo '"ID","dram__bytes.sum","l1tex__t_sector_hit_rate.pct","lts__t_sector_hit_rate.pct"'
echo '"","byte","%","%"'
echo "\"0\",\"$bytes\",\"$rate\",\"n/a\""
"""


@pytest.mark.parametrize("variable", ["LC_ALL", "LC_NUMERIC"])
def test_ncus_counters_are_right_in_any_locale(replay_of, tmp_path, monkeypatch, variable):
    launched = replay_of(*cases(1024)["gather"])
    (tmp_path / "ncu").write_text(NCU)
    (tmp_path / "ncu").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv(variable, "de_DE.UTF-8")
    [counters] = read_counters([launched])
    values = {name: figure.value for name, figure in counters.metrics.items()}
    assert values == pytest.approx({"dram_bytes": 2**20, "l1_hit_rate": 0.6366})
