"""The exit status, and how Ctrl-C ends a run."""

import signal
import subprocess
import sys

import pytest

from tests.processes import running
from tests.profiles import run
from workbench.model.errors import TargetError, UsageError
from workbench.model.file import load
from workbench.session.exit_status import decide_exit_status

FAILED = run(error="it broke\nTraceback")
STUBBORN = """
import time
from numba import cuda

@cuda.jit
def fill(out):
    out[0] = 1

fill[1, 1](cuda.device_array(1))
while True:
    try:
        print("waiting", flush=True)
        time.sleep(600)
    except KeyboardInterrupt:
        print("ignored", flush=True)
"""
# Each waits for the program for longer than a test may take, so only a second Ctrl-C can end it.
PATIENT = "import workbench.session.session as s; s.EXIT_S = 600\n"
COMMAND = "from workbench.cli import main; main('run stubborn.py --device emulator -o out.gpuwb'.split())"
API = "import workbench; workbench.profile('stubborn.py', device='emulator')"


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ({}, (0, [])),
        ({"gate": "regression"}, (3, [])),
        ({"gate": "undecided"}, (4, [])),
        ({"gate": "regression", "failed_runs": [FAILED]}, (1, ["heat.py failed: it broke"])),
        ({"errors": [TargetError("it would not load")]}, (1, ["it would not load"])),
        ({"errors": [UsageError("no n")], "failed_runs": [FAILED]}, (2, ["no n", "heat.py failed: it broke"])),
        ({"errors": [UsageError("no n")], "signal": signal.SIGTERM}, (143, ["no n"])),
    ],
)
def test_the_gravest_cause_decides_the_status(ending, expected):
    assert decide_exit_status(**ending) == expected


@pytest.mark.parametrize(("program", "status"), [(COMMAND, 130), (API, -signal.SIGINT)], ids=["command", "api"])
def test_a_second_ctrl_c_ends_the_wait_for_a_program(tmp_path, program, status):
    (tmp_path / "stubborn.py").write_text(STUBBORN)
    with running(
        [sys.executable, "-c", PATIENT + program],
        cwd=tmp_path,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        for word in "waiting", "ignored":
            assert any(word in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
        said = process.stderr.read()
        assert process.wait() == status, said
    if program == COMMAND:
        assert load(tmp_path / "out.gpuwb").runs[0].name == "stubborn.py"
