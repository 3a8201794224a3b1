"""No temporary file outlasts gpuwb, however its processes end."""

import os
import shutil
import signal
import stat
import subprocess
import sys

import pytest

from tests.notebooks import write_notebook
from tests.waiting import wait_until
from workbench.system.guards import TemporaryFolder

GPUWB = [sys.executable, "-m", "workbench", "run", "--device", "emulator", "--format", "json"]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder in which child processes make their temporary files."""
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def wait_until_empty(folder):
    wait_until(lambda: not any(folder.iterdir()), 20)


def kill_when(command, condition):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            wait_until(condition)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_a_folder_is_private_and_goes_with_its_block():
    with TemporaryFolder() as folder:
        (folder / "file").touch()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not folder.exists()


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.killpg(0, 9)", "os.execv('/bin/sh', ['sh', '-c', ':'])"])
def test_a_folder_goes_with_its_process_whatever_its_path(tmp_path, ending):
    parent = tmp_path / 'it\'s "$(a)" *'
    (parent / "kept").mkdir(parents=True)
    program = f"""if True:
        import os
        from workbench.system.guards import TemporaryFolder
        with TemporaryFolder() as folder:
            (folder / "file").touch()
            print(folder.parent, flush=True)
            {ending}
    """
    environment = os.environ | {"TMPDIR": str(parent), "PATH": ""}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, start_new_session=True)
    assert done.stdout == f"{parent}\n"
    wait_until(lambda: list(parent.iterdir()) == [parent / "kept"], 20)


def test_a_killed_assembly_leaves_no_files(tmp_path, temporary):
    ptxas = tmp_path / "ptxas"
    ptxas.write_text(f"#!/bin/sh\ntouch '{tmp_path}/started'\nsleep 60\n")
    ptxas.chmod(0o755)
    program = f"from workbench.ptx.ptxas import *; assemble(with_options('.target sm_80', [], {str(ptxas)!r}), 'k')"
    kill_when([sys.executable, "-c", program], (tmp_path / "started").exists)
    wait_until_empty(temporary)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_killed_build_leaves_none_of_nvccs_files(tmp_path, temporary):
    (tmp_path / "program.cu").write_text("int main() { for (;;); }")
    kill_when(
        [*GPUWB, tmp_path / "program.cu"], lambda: any("tmpxft" in "".join(files) for *_, files in os.walk(temporary))
    )
    wait_until_empty(temporary)


@pytest.mark.slow
def test_a_killed_notebook_leaves_no_files(tmp_path, temporary):
    cell = f"open({str(tmp_path / 'started')!r}, 'w').close()\nimport time\ntime.sleep(60)"
    kill_when([*GPUWB, write_notebook(tmp_path / "lesson.ipynb", cell)], (tmp_path / "started").exists)
    wait_until_empty(temporary)
