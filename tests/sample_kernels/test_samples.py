"""The samples' real kernels: on the GPU where there is one, and otherwise on the emulator."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sample_kernels
from sample_kernels import SAMPLES, black_scholes, monte_carlo
from workbench.model.target import parse_target
from workbench.recorder.loading import load_function
from workbench.system.driver import driver_present

STUDIES = {"monte-carlo": "monte_carlo", "black-scholes": "price_options", "aos-soa": "aos_soa"}
MISTAKES = [
    ("aos-soa", "total += cells[i, field]", "total += cells[i, 0]", {"layout": "aos"}),
    ("aos-soa", "total += cells[field, i]", "total = cells[field, i]", {"layout": "soa"}),
    ("black-scholes", "f32(1.330274429)", "f32(1.331274429)", {"arithmetic": "fast-math"}),
    ("black-scholes", "paid * (1.0 - n2)", "x * (1.0 - n2)", {"arithmetic": "accidental-float64"}),
    ("monte-carlo", "rx + dx, ry + dy, rz + dz", "rx + dx, ry + dy, rz - dz", {"precision": "mixed"}),
    ("monte-carlo", "for axis in range(3)", "for axis in range(2)", {}),
]


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.slow_except("aos-soa")
def test_every_planned_run_passes_its_checks_on_the_device_chosen_automatically(sample):
    command = [sys.executable, "-m", "workbench", "run", sample, "--format", "json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    runs, emulated = json.loads(result.stdout)["runs"], not driver_present()
    assert ("No NVIDIA driver" in result.stderr) == emulated
    study = load_function(parse_target(sample, ()))
    assert [run["params"] for run in runs] == study.plan(study.choices(emulated))
    for run in runs:
        assert run["error"] is None
        assert {kernel["metrics"]["gld_efficiency"]["origin"] for kernel in run["kernels"]} == {"counted"}
        assert {"time_ns" not in kernel["metrics"] for kernel in run["kernels"]} == {emulated}


@pytest.mark.parametrize(("sample", "right", "wrong", "options"), MISTAKES)
def test_a_samples_check_fails_when_its_kernel_is_wrong(device, tmp_path, sample, right, wrong, options):
    source = Path(sample_kernels.__file__).with_name(f"{SAMPLES[sample]}.py").read_text()
    assert source.count(right) == 1
    (tmp_path / "mistaken.py").write_text(source.replace(right, wrong))
    study = runpy.run_path(tmp_path / "mistaken.py")[STUDIES[sample]]
    with pytest.raises(AssertionError, match="Mismatched elements"):
        study(**study.plan(study.choices(emulated=True))[0] | options)


@pytest.mark.parametrize("arithmetic", black_scholes.ARITHMETIC)
def test_black_scholes_gives_the_textbook_prices(device, arithmetic):
    call, put = np.zeros((2, 1), np.float32)
    spot, strike, years = np.array([[100], [100], [1]], np.float32)
    black_scholes.make_kernel(arithmetic, 1)[1, 32](call, put, spot, strike, years)
    assert (call[0], put[0]) == pytest.approx((10.4506, 5.5735), abs=1e-4)


def test_monte_carlo_accepts_the_moves_that_metropolis_does(device):
    """The sample's own check compares energies, so it would pass even if every move were rejected."""
    n, moves = 64, 10
    start, shifts, allowances = monte_carlo.draw_inputs(n, moves)
    expected, accepted = np.array([start] * monte_carlo.SYSTEMS), []
    for system, move in np.ndindex(allowances.shape):
        trial = expected[system].copy()
        np.split(trial, monte_carlo.MOLECULES)[move % monte_carlo.MOLECULES][:, :3] += shifts[system, move]
        change = monte_carlo.total_energy(trial) - monte_carlo.total_energy(expected[system])
        accepted.append(change < allowances[system, move])
        if accepted[-1]:
            expected[system] = trial
    assert set(accepted) == {True, False}
    _, final = monte_carlo.monte_carlo(n=n, moves=moves, schedule="batched")
    np.testing.assert_array_equal(final, expected)
