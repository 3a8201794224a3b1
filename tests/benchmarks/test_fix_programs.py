"""The programs and twins of benchmarks/fix pass their own checks, and the traps fail theirs once patched."""

import runpy
import sys

import pytest

from benchmarks.fix.twins import list_cases, write_patched

pytestmark = pytest.mark.slow


@pytest.fixture
def run_script(device, monkeypatch, capsys):
    """Give a function that runs a script at a size, and returns the last word that it printed."""

    def run(script, size):
        """Run the script in this process."""
        monkeypatch.setattr(sys, "argv", [str(script), str(size)])
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out.split()[-1]

    return run


@pytest.mark.parametrize("script", list_cases("programs", unseen=True), ids=lambda script: script.stem)
def test_a_program_and_its_twin_pass(script, run_script, tmp_path):
    twin = write_patched(script, tmp_path)
    assert twin.read_text() != script.read_text()
    assert run_script(script, 48) == "ok"
    assert run_script(twin, 48) == "ok"


@pytest.mark.parametrize("script", list_cases("traps", unseen=True), ids=lambda script: script.stem)
def test_a_trap_passes_until_it_is_patched(script, run_script, tmp_path):
    patched = write_patched(script, tmp_path)
    assert run_script(script, 48) == "ok"
    with pytest.raises(AssertionError):
        for size in (48, 75):  # some edits are wrong only at a size that is no multiple of the block
            run_script(patched, size)
