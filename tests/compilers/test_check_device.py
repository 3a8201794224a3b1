"""The device on which `gpuwb check` and `workbench.check` run CUDA C++."""

import pytest
import typer

import workbench
from tests.compilers.conftest import PROGRAMS
from workbench.api import running
from workbench.cli import commands


def test_a_cpp_program_is_checked_on_the_emulator_by_default(monkeypatch):
    workloads = []
    monkeypatch.setattr(commands, "present", lambda workload, _: workloads.append(workload) or 0)
    with pytest.raises(typer.Exit):
        commands.check(str(PROGRAMS / "row_sums.cu"))
    assert workloads[0].settings.device == "emulator"


@pytest.mark.parametrize(
    ("target", "device", "expected"),
    [("row_sums.cu", "auto", "emulator"), ("row_sums.cu", 0, "0"), ("heat.py", "auto", "auto")],
)
def test_the_python_interface_chooses_the_same_device(monkeypatch, target, device, expected):
    monkeypatch.setattr(running, "_run_job", lambda job, settings, weight: settings)
    assert workbench.check(PROGRAMS / target, device=device).device == expected
