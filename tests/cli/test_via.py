"""--via, through a real sshd on a loopback port, and through a mock of srun."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.cli.test_tune import STUDIES, until
from tests.sshd import is_alive
from workbench.cli import commands
from workbench.protocol.messages import Settings
from workbench.ui.app import choose_sources

ONE_RUN = "--set", "n=512", "--set", "a=0", "--set", "b=0"
ENDLESS = "import os, time\nprint('worker', os.getpid(), flush=True)\ntime.sleep(600)"


@pytest.fixture
def ssh(login):
    return lambda key="known": shlex.join(login(key))


def test_a_script_runs_over_ssh_in_the_same_folder_and_its_arguments_stay_text(call, ssh):
    Path("my heat.py").write_text(
        f"{STUDIES.read_text()}\nimport sys\nprint(sys.argv[1], 'SSH_CONNECTION' in os.environ)\nsilent()"
    )
    status, out, err = call(
        "run", "my heat.py", "--via", ssh(), "--device", "emulator", "--format", "json", "--", "$HOME; x"
    )
    assert (status, "$HOME; x True" in err) == (0, True), err
    assert json.loads(out)["runs"][0]["kernels"][0]["name"] == "double"


@pytest.mark.slow
def test_a_comparison_and_a_search_run_over_ssh_with_the_python_that_is_there(call, ssh, clockwork):
    options = f"{STUDIES}:silent", "--via", ssh(), "--python", clockwork, "--format", "json"
    comparisons = json.loads(call("compare", *options)[1])["comparisons"]
    assert [(each["verdict"], each["ratio"]["basis"]) for each in comparisons] == [("faster", "in turn")] * 2
    assert json.loads(call("tune", *options, "--fresh")[1])["searches"][0]["winner"]["params"] == {"flaw": "none"}


@pytest.mark.parametrize("killed", ["the connection", "gpuwb"])
def test_a_dropped_connection_leaves_no_worker(start, ssh, tmp_path, killed):
    (tmp_path / "endless.py").write_text(ENDLESS)
    process = start("run", "endless.py", "--via", ssh(), "--device", "emulator")
    worker = int(next(line for line in process.stderr if line.startswith("worker ")).split()[1])
    [client] = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    assert (is_alive(worker), worker == int(client)) == (True, False)
    os.kill(process.pid if killed == "gpuwb" else int(client), signal.SIGKILL)
    until(lambda: not is_alive(worker) and not is_alive(client))
    if killed != "gpuwb":
        assert ("endless.py failed: ssh, which ran it," in process.stderr.read(), process.wait()) == (True, 1)


@pytest.mark.parametrize(
    ("key", "target", "python", "cause"),
    [
        ("stranger", "aos-soa", sys.executable, "Permission denied"),
        ("known", "aos-soa", "/no/such/python", "/no/such/python: No such file"),
        ("known", "absent.py", sys.executable, "absent.py is neither a file nor a sample"),
    ],
)
def test_a_refused_login_or_something_missing_there_is_bad_usage(call, ssh, key, target, python, cause):
    status, out, err = call("run", target, "--via", ssh(key), "--python", python, "--device", "emulator")
    assert (status, out, cause in err.splitlines()[-1]) == (2, "", True), err


def test_srun_is_asked_for_one_unbuffered_task(call):
    Path("srun").write_text('#!/bin/sh\necho "$@" > asked\necho "srun: job 7 queued" >&2\nshift 3\nexec "$@"\n')
    Path("srun").chmod(0o755)
    status, _, err = call("run", f"{STUDIES}:small", *ONE_RUN, "--via", "./srun --gres=gpu:1", "--device", "emulator")
    assert (status, "job 7 queued" in err) == (0, True)
    assert Path("asked").read_text().startswith(f"--unbuffered --ntasks=1 --gres=gpu:1 {sys.executable} ")


def test_the_samples_run_there_though_this_machine_has_no_driver(call, monkeypatch):
    workloads = []
    monkeypatch.setattr(commands, "driver_present", lambda: False)
    monkeypatch.setattr(commands, "present", lambda workload, _: workloads.append(workload) or 0)
    assert call("--via", "env A=1", "--python", "far/python")[0] == 0
    [workload] = workloads
    assert (workload.recording, workload.settings) == (None, Settings(python="far/python", via=("env", "A=1")))
    assert choose_sources(workload)[0].name == "GPU"


@pytest.mark.parametrize(
    ("via", "cause"), [("", "takes a command"), ("'", "no closing"), ("gpuwb-absent x", "no program")]
)
def test_a_command_that_cannot_be_run_is_refused(call, via, cause):
    status, _, err = call("run", "aos-soa", "--via", via)
    assert (status, cause in err) == (2, True)
