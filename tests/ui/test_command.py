"""The real command and its real worker, on a pseudo-terminal."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from benchmarks.screen import A_TIME
from benchmarks.terminal import Terminal
from tests.profiles import profile
from tests.ui.tmux import SCALE, wait
from workbench.model.file import load, save
from workbench.ui import app

pytest.importorskip("numba")

NARROWED = "--set", "fields=4", "--set", "read=all", "--set", "layout=aos"
ENDLESS = "import os, sys, time\nopen(sys.argv[1], 'w').write(str(os.getpid()))\nprint('begun')\ntime.sleep(600)\n"


def status_of(terminal):
    with contextlib.suppress(EOFError):
        while terminal.fd >= 0 and terminal.read(30):
            pass
    return terminal.process.wait(30)


@pytest.mark.slow
def test_a_paused_screen_sends_nothing(tmp_path):
    save(profile(), tmp_path / "heat.gpuwb")
    with Terminal(["open", str(tmp_path / "heat.gpuwb")]) as terminal:
        terminal.wait_for("µs┤")
        terminal.press("p")
        terminal.wait_for("Time per launch · paused")
        assert wait(lambda: not terminal.read(1), lambda: terminal.text)


@pytest.mark.parametrize(
    ("leave", "status"),
    [
        (lambda terminal: terminal.press("q"), 0),
        (lambda terminal: terminal.press("\x03"), 0),
        (lambda terminal: terminal.process.terminate(), 128 + signal.SIGTERM),
        (Terminal.hang_up, 128 + signal.SIGHUP),
    ],
    ids=["q", "ctrl-c", "SIGTERM", "hang-up"],
)
@pytest.mark.slow_except("q")
def test_leaving_in_mid_run_leaves_no_worker(tmp_path, leave, status):
    script, pid_file = tmp_path / "endless.py", tmp_path / "pid"
    script.write_text(ENDLESS)
    with Terminal(["run", str(script), "--device", "emulator", "--", str(pid_file)]) as terminal:
        terminal.wait_for("» running endless.py")
        terminal.wait_for("begun")
        leave(terminal)
        assert status_of(terminal) == status
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)


def test_writing_to_a_terminal_that_has_gone_is_no_error():
    ours, theirs = os.openpty()
    os.close(ours)
    with app._Terminal(theirs, "w") as terminal:
        assert terminal.write(b"frame") == 5


def test_a_sample_runs_on_the_emulator_is_edited_and_shows_no_time_but_bounds(tmp_path):
    output = tmp_path / "out.gpuwb"
    with Terminal(["run", "aos-soa", "--device", "emulator", *NARROWED, "-o", str(output)]) as terminal:
        terminal.wait_for(r"(?s)aos_sum .*16,384 +25%.*e edit.*emulated · finished")
        terminal.press("e")
        terminal.wait_for("Parameters of aos-soa")
        terminal.press("1024\r")
        terminal.wait_for(r"(?s)▸ +aos_sum .* 512 +25%.*finished")
        assert not re.search(r"\d [nµm]s", re.sub(r"≥ ~\S+", "", terminal.text))
        terminal.press("q")
        assert status_of(terminal) == 0
    assert [run.params["n"] for run in load(output).runs] == [32768, 1024]


def test_a_failed_script_shows_its_cause_and_ends_with_status_1(tmp_path):
    script = tmp_path / "broken.py"
    script.write_text("raise ValueError('no such mesh')\n")
    with Terminal(["run", str(script), "--device", "emulator"]) as terminal:
        terminal.wait_for("✗ ValueError: no such mesh")
        terminal.press("q")
        assert status_of(terminal) == 1


def test_in_tmux_a_student_finds_the_wasteful_line_and_tries_a_register_cap(tmux):
    tmux.start("aos-soa", *NARROWED)
    tmux.sees("≥ ~.*excess sectors.*d device.*finished")
    tmux.press("3")
    tmux.sees(r"▸.*total \+= cells\[i, field\].*16 sectors where 4 would do")
    tmux.press("t")
    tmux.sees("Try a change on aos_sum")
    tmux.press("registers=32", "Enter")
    tmux.sees(r"What if · no times.*32 registers: still \d+ registers")
    tmux.press("5")
    tmux.sees("theoretical roofs.*Instruction mix.*integer")


@pytest.mark.slow
def test_in_tmux_a_script_is_stopped_analysed_edited_and_run_again(tmux):
    tmux.start("scale.py", "--", "600")
    tmux.sees(r"scale +3 .*Output · scale.py · running.*launched 3 .*x stop")
    tmux.press("x")
    tmux.sees(r"finished.*scale +3 +64 +25%.*■ it was stopped on request")
    tmux.press("3")
    tmux.sees("╭ load: not timed, as clocks need a GPU")
    (tmux.folder / "scale.py").write_text(SCALE.replace("4 * i", "i").replace("[2, 64]", "[4, 32]") + "1 / 0\n")
    (tmux.folder / "hurry").touch()
    tmux.press("1", "r")
    tmux.sees(r"finished.*scale .*16 .*▼ 0.40×.*✗ ZeroDivisionError")
    tmux.press("o")
    tmux.sees(r"exit status 1.*launched 3.*Traceback.*line \d+.*✗ ZeroDivisionError")
    tmux.press("q")
    tmux.sees("q quit")
    tmux.press("q")
    tmux.sees("scale.py failed: ZeroDivisionError.*status 1")


@pytest.mark.parametrize("way", ["ctrl-c", "SIGTERM", "hang-up"])
@pytest.mark.slow_except("ctrl-c")
def test_in_tmux_a_run_that_is_cut_short_is_saved(tmux, way):
    tmux.start("scale.py", "--", "600")
    tmux.sees(r"scale +3 .*launched 3")
    if way == "hang-up":
        tmux("kill-server")
    else:
        tmux.press("C-c") if way == "ctrl-c" else os.kill(tmux.pid, signal.SIGTERM)
        printed, status = tmux.sees(r"gpuwb open (\S+)\s+status (\d+)").groups()
        assert ([printed], status) == (list(map(str, tmux.saved())), "0" if way == "ctrl-c" else "143")
    [ended] = wait(tmux.list_ended_runs)
    assert [(kernel.name, kernel.calls) for kernel in ended.kernels] == [("scale", 3)]


@pytest.mark.slow
def test_in_tmux_a_long_run_is_saved_as_it_goes(tmux):
    tmux.start("scale.py", "--", "600")
    tmux.sees("Saving as it goes.*x stop")
    [path] = tmux.saved()
    [going] = load(path).runs
    assert (going.unfinished, going.kernels[0].name) == (True, "scale")


@pytest.mark.gpu
def test_a_sample_is_timed_live():
    with Terminal(["run", "black-scholes"]) as terminal:
        terminal.wait_for(A_TIME)
        terminal.wait_for(r"(?s)Time per launch · live.*Most to gain")


@pytest.mark.slow
def test_the_winner_is_printed_after_the_screen_closes(clockwork):
    options = "--python", clockwork, "--jobs", "1", "--fresh"
    with Terminal(["tune", f"{Path(__file__).parents[1]}/studies/spinning.py:silent", *options]) as terminal:
        terminal.wait_for("(?s)8 Tune.*Winner")
        terminal.resize((80, 60))
        terminal.press("q")
        assert status_of(terminal) == 0
        assert re.search(r"(?m)^  --set flaw=none", terminal.text)


def test_a_search_whose_starting_point_fails_leaves_the_screen_with_status_1(tmp_path):
    (tmp_path / "broken.py").write_text("def study():\n    raise ValueError('no such mesh')\n")
    with Terminal(["tune", f"{tmp_path}/broken.py:study", "--device", "emulator"]) as terminal:
        assert status_of(terminal) == 1
