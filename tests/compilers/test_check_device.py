"""The device on which `gpuwb check` runs CUDA C++."""

import pytest
import typer

from tests.compilers.conftest import PROGRAMS
from workbench.cli import commands


def test_a_cpp_program_is_checked_on_the_emulator_by_default(monkeypatch):
    workloads = []
    monkeypatch.setattr(commands, "present", lambda workload, _: workloads.append(workload) or 0)
    with pytest.raises(typer.Exit):
        commands.check(str(PROGRAMS / "row_sums.cu"))
    assert workloads[0].settings.device == "emulator"
