"""The screen through a real sshd, as on somebody else's server. Live times are the clockwork's, which are made up."""

import os
import re
import shlex
import signal
from itertools import pairwise
from pathlib import Path
from statistics import median

import pytest

from benchmarks.screen import ALL_SHOWN, EACH_PAGE, Bench, hour_of_timing
from benchmarks.terminal import GPUWB, SIZES, Terminal
from tests.sshd import is_alive
from tests.ui.tmux import wait
from workbench.ui.workbench import TICK_S

BOLD_DIM_UNDERLINE_REVERSE_DEFAULT = {0, 1, 2, 4, 7, 39, 49}
RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN = range(31, 37)
TOUR = (
    *(("2", "┏ Times.*█"), ("3", "┏ Source.*▸"), ("4", "┏ Findings.*▸"), ("5", "┏ Roofline.*●")),
    *(("6", "┏ Timeline.*▼"), ("7", "┏ Compared.*▸"), ("8", "Heat map.*██"), ("1", "┏ Kernels")),
    *(("Space", "▸● pair_energies"), ("Tab", "╭ Kernels.*┏ Time per launch")),
    *(("?", "explained"), ("q", "q quit"), ("s", "Save as.*gpuwb")),
)
ONE_WARP = """\
import numpy as np
from numba import cuda

@cuda.jit
def clear(a):
    a[cuda.threadIdx.x] = 0

clear[1, 32](cuda.to_device(np.ones(32, "f4")))
"""


@pytest.fixture
def remote(tmux, login):
    def start(environment, *arguments):
        command = ["env", *environment.split(), f"XDG_STATE_HOME={tmux.folder}", *GPUWB, *map(str, arguments)]
        tmux.open([*login("known", "-t"), shlex.join(command)])
        return tmux

    return start


def test_the_frames_fill_each_size_that_the_window_is_given(remote):
    tmux = remote("", "--device", "recording")
    tmux.sees("Kernels.*Time per launch.*Memory or math.*Whole program")
    for columns, rows, shown in (160, 48, "Top finding"), (60, 20, "µs┤"), (40, 12, "Kernels"), (80, 24, "Most to"):
        tmux("resize-window", "-x", str(columns), "-y", str(rows))
        top_frame = rf"[^\n]*\n┏[^\n]{{{columns - 2}}}[┓╮]\n"
        tmux.sees(rf"\A(?=.*{shown})(?={top_frame})([^\n]*\n){{{rows - 1}}}[^\n]*q quit", "-p")


@pytest.mark.parametrize(
    ("environment", "colours"),
    [
        ("TERM=xterm-256color COLORTERM=truecolor", {RED, GREEN, YELLOW, MAGENTA, CYAN}),
        ("TERM=xterm COLORFGBG=0;15 LANG=C", {RED, GREEN, BLUE, MAGENTA}),
        ("NO_COLOR=1 LC_ALL=C PYTHONUTF8=0 PYTHONCOERCECLOCALE=0", set()),
    ],
    ids=["any", "light", "no colour, and ASCII for a locale"],
)
@pytest.mark.slow_except("any")
def test_every_page_is_readable_with_only_the_terminals_own_colours(remote, environment, colours):
    tmux = remote(environment, "--device", "recording")
    tmux.sees("┏ Kernels.*▸ +pair_energies.*╭ Time per launch.*µs┤[^\n]*[▖▗▘▝▀▄]")
    for key, shown in TOUR:
        tmux.press(key)
        tmux.sees(shown)
    wait(lambda: b"Save as" in (tmux.folder / "sent").read_bytes())
    styles = re.findall(rb"\x1b\[([\d;]+)m", (tmux.folder / "sent").read_bytes())
    codes = {int(code) for style in styles for code in style.split(b";")} - BOLD_DIM_UNDERLINE_REVERSE_DEFAULT
    assert (codes <= colours, bool(codes)) == (True, bool(colours)), codes


@pytest.mark.slow
def test_a_dropped_connection_saves_the_run_and_leaves_no_process(remote, tmp_path):
    script = tmp_path / "scale.py"
    script.write_text(f"import os\nprint('processes', os.getppid(), os.getpid())\n{script.read_text()}")
    tmux = remote("", "run", script, "--device", "emulator", "--", "600")
    processes = tmux.sees(r"scale +3 .*processes (\d+) (\d+).*launched 3").groups()
    assert all(map(is_alive, processes))
    assert Path(f"/proc/{tmux.pid}/comm").read_text() == "ssh\n"
    os.kill(tmux.pid, signal.SIGKILL)
    wait(lambda: not any(map(is_alive, processes)))
    [run] = wait(tmux.list_ended_runs)  # the last save follows the worker's end
    assert [(kernel.name, kernel.calls) for kernel in run.kernels] == [("scale", 3)]


@pytest.mark.slow
def test_every_page_sends_under_30_kb_a_second_live_and_nothing_paused(login, clockwork):
    """Each page is opened while paused, since its first drawing is no part of that. No rate is measured twice."""
    firsts = "Kernels", "Times", "Source", "Findings", "Roofline", "Timeline", "Compared", "Search"
    rates, titles = {}, dict(zip("12345678", firsts, strict=True))
    with Terminal(Bench(clockwork=clockwork).live, ssh=login("known", "-t")) as terminal:
        terminal.wait_for(ALL_SHOWN)
        terminal.press("p")
        for size in SIZES:
            terminal.resize(size)
            for page in EACH_PAGE:
                terminal.press(page)
                terminal.wait_for(rf"(?s)(?=.*· paused).*┏ {titles[page]} ")
                terminal.settle()
                terminal.press("p")
                terminal.wait_for(r"(\A|\?.*q quit).*· live")
                terminal.settle(0.02)
                live = terminal.watch(4 * TICK_S)
                if page == "1":  # its plot moves with each round, however long that takes
                    wait(lambda: terminal.read(1), lambda: terminal.text)
                terminal.press("p")
                terminal.wait_for(r"(\A|\?.*q quit).*· paused")
                # A round that began before the pause is still drawn when it ends.
                wait(lambda: not terminal.read(3 * TICK_S), lambda: terminal.text)
                rates[size, page] = live, terminal.watch(1.2 * TICK_S)
    assert {where: (live, paused) for where, (live, paused) in rates.items() if live > 30_000 or paused} == {}


@pytest.mark.slow
def test_an_hour_of_live_timing_does_not_grow_memory(clockwork, tmp_path):
    (tmp_path / "clear.py").write_text(ONE_WARP)
    sizes = hour_of_timing(["run", str(tmp_path / "clear.py"), "--python", clockwork], tmp_path, draw_every=8)
    # A leak shows in every ten minutes. The allocator may take a block of any size, but only now and then.
    for resident in zip(*sizes, strict=True):  # the front end's, and then the worker's
        warm = resident[2:]  # Textual's caches take some 700 drawings to fill
        assert median(after - before for before, after in pairwise(warm)) < 300_000, resident
