"""The real command, with a real worker on the emulator."""

import contextlib
import gzip
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import running
from tests.waiting import wait_until
from workbench.model.file import load

SCRIPT = """
import sys
import time

import numpy as np
from numba import cuda

import workbench


@cuda.jit
def every_other(out, values):
    i = cuda.grid(1)
    out[i] = values[2 * i]


@workbench.study(problem={"then": ["end", "wait"]})
def strided(then):
    every_other[2, 128](cuda.device_array(256, np.float32), cuda.to_device(np.ones(512, np.float32)))
    print("about to", then, flush=True)
    if then == "wait":
        time.sleep(600)


if __name__ == "__main__":
    strided()
    raise ValueError(sys.argv[1])
"""
GPUWB = [sys.executable, "-m", "workbench"]
OPTIONS = ["--device", "emulator", "--format", "json", "-o", "out.gpuwb"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "strided.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)


def test_a_script_that_fails_keeps_its_kernels_and_its_profile_opens():
    ran = subprocess.run([*GPUWB, "run", "strided.py", *OPTIONS, "--", "--bad"], capture_output=True, text=True)
    assert ran.returncode == 1
    assert "about to end" in ran.stderr
    assert "strided.py failed: ValueError: --bad" in ran.stderr
    [run] = json.loads(ran.stdout)["runs"]
    assert run["kernels"][0]["metrics"]["gld_efficiency"] == {"value": 0.5, "origin": "counted"}
    opened = subprocess.run([*GPUWB, "open", "out.gpuwb", "--format", "json"], capture_output=True, check=True)
    assert json.loads(opened.stdout)["runs"] == [run | {"recording": True}]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
@pytest.mark.slow_except("2")
def test_a_signal_to_the_whole_job_keeps_the_runs_that_had_ended(tmp_path, number):
    with running(
        [*GPUWB, "run", "strided.py:strided", *OPTIONS],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        assert any("about to wait" in line for line in process.stderr)
        os.killpg(process.pid, number)
        out, err = process.communicate()
    assert (process.returncode, "time.sleep(600)" in err, "workbench" in err) == (128 + number, True, False)
    ended, stopped = load(tmp_path / "out.gpuwb").runs
    assert (ended.error, ended.kernels[0].value("gld_efficiency")) == (None, 0.5)
    assert (stopped.error is not None, stopped.kernels[0].calls) == (True, 1)
    assert len(json.loads(out)["runs"]) == 2


@pytest.mark.slow
def test_a_stopped_program_is_saved_without_being_asked_and_the_path_is_printed():
    command = [*GPUWB, "run", "strided.py:strided", "--set", "then=wait", *OPTIONS[:-2]]
    with running(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        said = ""  # the two lines come in either order
        while not ((saving := re.search(r"(?m)^Saving as it goes to (.+)", said)) and "about to wait" in said):
            said += next(process.stderr)
        path = Path(saving[1])
        assert load(path).runs[0].unfinished
        process.terminate()
        assert f"gpuwb open {path}" in process.stderr.read()
    assert "time.sleep(600)" in load(path).runs[0].stopped


@pytest.mark.slow
def test_a_typo_does_not_replace_an_earlier_profile(tmp_path):
    subprocess.run(
        [*GPUWB, "run", "strided.py:strided", "--set", "then=end", *OPTIONS], capture_output=True, check=True
    )
    (tmp_path / "strided.py").write_text("def (")
    assert subprocess.run([*GPUWB, "run", "strided.py", *OPTIONS], capture_output=True).returncode == 1
    assert load(tmp_path / "out.gpuwb").runs[0].kernels


def test_a_profile_holds_no_value_from_the_run_and_the_terminal_shows_the_whole_error(tmp_path):
    (tmp_path / "leak.py").write_text(
        "import os, subprocess, sys, strided\n"
        "strided.strided()\n"
        "print('printed' + '-value')\n"
        "subprocess.run(['false', 'literal-value', os.environ['API_TOKEN'], sys.argv[1]], check=True)\n"
    )
    command = [*GPUWB, "run", "leak.py", *OPTIONS, "--", "argument-value"]
    ran = subprocess.run(command, env=os.environ | {"API_TOKEN": "token-value"}, capture_output=True, text=True)
    saved = gzip.decompress((tmp_path / "out.gpuwb").read_bytes()).decode()
    for value in ("printed-value", "literal-value", "token-value", "argument-value"):
        assert (value in ran.stderr, value in saved, value in ran.stdout) == (True, False, False)
    assert load(tmp_path / "out.gpuwb").runs[0].error.startswith('CalledProcessError\n  File "leak.py", line 4')


@pytest.mark.parametrize("function", ["", ":main"])
@pytest.mark.slow
def test_two_checkouts_each_run_their_own_modules(tmp_path, clockwork, function):
    for checkout, repeats in (("old", 2), ("new", 40)):
        for folder in ("src", "scripts"):
            (tmp_path / checkout / folder).mkdir(parents=True)
        (tmp_path / checkout / "src/kernels.py").write_text(
            "from numba import cuda\n@cuda.jit\ndef work(a):\n    i = cuda.grid(1)\n"
            f"    for _ in range({repeats}): a[i] = a[(i + 1) % a.size] * 0.5 + 1\n"
        )
        (tmp_path / checkout / "scripts/bench.py").write_text(
            "import sys, pathlib, numpy\nsys.path.insert(0, str(pathlib.Path(__file__).parents[1] / 'src'))\n"
            "import kernels\ndef main(): kernels.work[8, 128](kernels.cuda.to_device(numpy.ones(1024)))\n"
            "if __name__ == '__main__': main()"
        )
    targets = [f"{checkout}/scripts/bench.py{function}" for checkout in ("old", "new")]
    command = [*GPUWB, "compare", *targets, "--python", clockwork, "--fail-slower", "5%", "-o", "out.gpuwb"]
    assert subprocess.run(command, capture_output=True).returncode == 3
    assert load(tmp_path / "out.gpuwb").interleaved[0].samples_ns


def is_running(pid):
    with contextlib.suppress(OSError):
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_running_program_and_its_children_end_with_gpuwb(tmp_path, number):
    (tmp_path / "parent.py").write_text(
        "import os, subprocess, time\n"
        "print('pids', os.getpid(), subprocess.Popen(['sleep', '600']).pid)\ntime.sleep(600)"
    )
    with running(
        [*GPUWB, "run", "parent.py", *OPTIONS],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        pids = next(line for line in process.stderr if line.startswith("pids")).split()[1:]
        process.send_signal(number)
        wait_until(lambda: not any(map(is_running, pids)))
        process.communicate()
    assert process.returncode in (-number, 128 + number)


def test_a_child_left_running_can_still_print(tmp_path):
    wait = "while [ ! -e go ]; do sleep 0.05; done"
    (tmp_path / "parent.py").write_text(f"import subprocess\nsubprocess.Popen('{wait}; echo late', shell=True)")
    with running([*GPUWB, "run", "parent.py", *OPTIONS], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        process.wait()
        (tmp_path / "go").touch()
        assert process.stderr.read().endswith(b"late\n")


@pytest.mark.slow
def test_an_interrupted_program_is_left_to_save_its_work(tmp_path):
    (tmp_path / "saving.py").write_text(
        "import time\ntry: time.sleep(600)\nexcept KeyboardInterrupt: pass\ntime.sleep(2.6)\nopen('saved', 'w')"
    )
    subprocess.run([*GPUWB, "run", "saving.py", "--duration", "0.2s", *OPTIONS], capture_output=True, check=True)
    assert (tmp_path / "saved").exists()


@pytest.mark.slow
def test_a_via_command_that_stalls_is_given_up_after_the_timeout():
    command = [*GPUWB, "run", "strided.py", "--via", "sh -c 'exec sleep 600'", "--timeout", "2", *OPTIONS]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ran.returncode, "gave no answer for 2 s" in ran.stderr) == (2, True)


def test_a_module_gets_its_arguments_and_standard_input(tmp_path):
    (tmp_path / "echo.py").write_text("import sys\nprint(input().upper(), sys.argv[1:])")
    command = [*GPUWB, "run", "-m", "echo", *OPTIONS, "--", "one", "--two"]
    ran = subprocess.run(command, input="hello\n", capture_output=True, text=True, check=True)
    assert "HELLO ['one', '--two']" in ran.stderr
