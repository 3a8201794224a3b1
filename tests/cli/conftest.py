import contextlib
import subprocess
import sys

import pytest

from tests.conftest import has_gpu
from tests.processes import running
from workbench.cli import main

GPUWB = [sys.executable, "-m", "workbench"]


@pytest.fixture
def call(capsys, tmp_path, monkeypatch):
    """Runs the command in this process and an empty folder. Gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "140")

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([*map(str, arguments)])
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def timed(clockwork, monkeypatch):
    """The options that give times: none on a GPU, and otherwise those for made-up ones."""
    if has_gpu():
        monkeypatch.setenv("TURNS", "4000")
    return [] if has_gpu() else ["--python", clockwork]


@pytest.fixture
def start(tmp_path):
    """Starts the real command. Whatever is still running at the end is killed."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with contextlib.ExitStack() as processes:

        def run(*arguments, **options):
            command = [*GPUWB, *map(str, arguments)]
            return processes.enter_context(running(command, cwd=tmp_path, text=True, **pipes, **options))

        yield run
