"""How quickly the screen answers, what it sends and what it holds, on a pseudo-terminal round the real command.

With a GPU it measures the live screen; without one, the recordings.
"""

import argparse
import contextlib
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from benchmarks.terminal import ENVIRONMENT, GPUWB, SIZES, Terminal
from sample_kernels import SAMPLES
from workbench.model.file import load
from workbench.model.profile import Verdict
from workbench.session.session import LIVE_PERIOD_S
from workbench.system.driver import driver_present
from workbench.ui.pages import PAGES
from workbench.ui.workbench import TICK_S

STARTS = 5
UP, DOWN = "\x1b[A", "\x1b[B"
# Every one of these changes the screen. They end where they began.
KEYS = (DOWN, " ", DOWN, "w", "u", UP, UP, "2", "\t", "1", "?", "q", "w", "w") * 3
PAGE_KEYS = ("3", DOWN, "a", UP, "4", "5", "2", "1") * 3
EACH_PAGE = (*(str(number) for number in range(len(PAGES), 0, -1)),)
LONG_KERNEL_LINES = 150
HOUR_ROUNDS = round(3600 / LIVE_PERIOD_S)  # of live timing
ALL_SHOWN = r"(?s)^(?!.*x (?:stop|cancel))(?=.*· (?:live|playback|recorded)).*\d [nµm]s.*q quit"
# Under each sample's title, a row with a time and a verdict. Then, how many runs each has, with none to come.
DEFAULTS_SHOWN = "(?s)(?=.*· live)" + "".join(
    rf"(?=.*┃ {name} [^\n]*\n[^\n]*\d [nµm]s[^\n]* (?:{'|'.join(get_args(Verdict))}) )" for name in SAMPLES
)
ALL_FINISHED = "(?s)^(?!.*x (?:stop|cancel))" + "".join(rf"(?=.*┃ {name} [^\n]* \d+ runs)" for name in SAMPLES)
MILESTONES = "compiling", "running", "traced", "timed", "counted", "verdict", "finished"
A_TIME = r"▸.*\d [nµm]s"  # in the selected row

_STUDY_ALONE = """import time, workbench.model.study as s, sample_kernels.{} as m
next(item for item in vars(m).values() if isinstance(item, s.Study))()
print(time.monotonic())"""
# gpuwb with no rest between rounds of live timing. It adds a byte to a file for each, and draws every so many.
_HURRIED = """import asyncio, sys, textual.app, workbench.cli, workbench.ui.workbench, workbench.session.session as s
s.LIVE_PERIOD_S, s.LIVE_DUTY, s.CROWDED_DUTY, workbench.ui.workbench.IDLE_S = 0, 1, 1, 1e9
log, every, sample = open(sys.argv[1], "ab", 0), int(sys.argv[2]), s.Session.sample
async def counted(session, runs):
    await sample(session, runs)
    log.write(b".")
    if not log.tell() % every:
        app, drawn = textual.app.active_app.get(), asyncio.Event()
        app._tick()
        app.call_after_refresh(drawn.set)
        await drawn.wait()
s.Session.sample = counted
workbench.cli.main(sys.argv[3:])"""
# The bare command, on problems that are small enough for the tests' made-up clock.
_TINY_SAMPLES = """import sys
from workbench.model.recordings import RECORDED
from workbench.protocol.messages import Settings
from workbench.session.autosave import Autosaver
from workbench.session.jobs import RunJob, Workload
from workbench.ui.app import run_workbench
sizes = {"monte-carlo": {"n": ["64"], "moves": ["1"]}}
jobs = [RunJob(name, sizes.get(name, {"n": ["4096"]})) for name in RECORDED]
run_workbench(Workload(jobs, Settings("0", python=sys.argv[1])), Autosaver(None, False), weight=None, mouse=False)"""
# Put before a program, this logs when the front end first hears that a run has reached each of `MILESTONES`.
_LOG_MILESTONES = """import sys, time, workbench.session.session as s
log, logged, handle = open(sys.argv.pop(1), "w", 1), set(), s.Session._handle_event
def note(name, milestone, is_reached=True):
    if is_reached and (name, milestone) not in logged:
        logged.add((name, milestone))
        print(name, milestone, time.monotonic(), sep="\\t", file=log)
def handle_and_note(session, event):
    handle(session, event)
    verb, _, name = getattr(event, "text", "").partition(" ")
    note(name, verb, verb in ("compiling", "running"))
    for run in session.profile.runs:
        if run.kernels and (run.name, "finished") not in logged:
            note(run.name, "traced", run.busy_ns)
            note(run.name, "timed", all(kernel.timing for kernel in run.kernels))
            note(run.name, "counted", all(kernel.lines for kernel in run.kernels))
            note(run.name, "verdict", all(kernel.ablation for kernel in run.kernels))
            note(run.name, "finished", not run.unfinished)
s.Session._handle_event = handle_and_note
"""
_BARE_COMMAND = "import workbench.cli; workbench.cli.main([])"
_FLOOD = """import itertools, numpy as np
from numba import cuda
@cuda.jit
def double(a):
    a[cuda.grid(1)] *= 2
double[2, 64](cuda.to_device(np.ones(128, "f4")))
for step in itertools.count():
    print("step", step, "residual", 1 / (step + 1))"""


@dataclass(frozen=True)
class Bench:
    quick: bool = False
    dump: bool = False
    ssh: Sequence[str] = ()  # the words that log in
    clockwork: str = ""  # a Python whose worker has made-up times

    @property
    def live(self) -> list[str]:
        """A small live run."""
        small = ["run", "aos-soa", "--set", "n=4096", "--set", "fields=4", "--set", "read=all"]
        return [*small, "--python", self.clockwork] if self.clockwork else ["run", "black-scholes"]


def first_frame(bench: Bench) -> None:
    times_s = []
    for _ in range(4 if bench.quick else STARTS + 1):
        with Terminal([], ssh=bench.ssh) as terminal:
            times_s.append(terminal.wait_for(r"(?s)Kernels.*q quit"))
    report("first frame", times_s[1:], " (target 600 ms)")  # the first start compiles the bytecode


def key_times_s(terminal: Terminal, keys: Sequence[str]) -> tuple[list[float], list[float]]:
    """On a paused screen, the time from each key until the screen changes, and until its plots have followed."""
    first_s, last_s = [], []
    for key in keys:
        terminal.settle(0 if first_s else 0.3)
        before, pressed_s, changes_s = terminal.text, time.monotonic(), []
        terminal.press(key)
        while terminal.read(0.3 if changes_s else 5):
            arrived_s = time.monotonic() - pressed_s
            if changes_s or terminal.text != before:
                changes_s.append(arrived_s)
        first_s.append(changes_s[0])
        last_s.append(changes_s[-1])
    return first_s, last_s


def busy_key_times_s(terminal: Terminal, keys: Sequence[str], mark: str) -> list[float]:
    """While the screen keeps updating, the time from each key until the pattern `mark` has moved or changed."""

    def place() -> object:
        return (found := re.search(mark, terminal.text)) and (found.start(), found[0])

    times_s = []
    for key in keys:
        terminal.watch(0.11)  # out of step with the screen's own updates
        before, pressed_s = place(), time.monotonic()
        terminal.press(key)
        while place() in (before, None):
            if time.monotonic() > pressed_s + 10:
                raise TimeoutError(f"{key!r} was not answered:\n{terminal.text}")
            terminal.read(0.1)
        times_s.append(time.monotonic() - pressed_s)
    return times_s


def page_rates(terminal: Terminal, duration_s: float) -> dict[str, float]:
    """The bytes a second that each page sends once it has been drawn."""
    rates = {}
    for key, name in zip(EACH_PAGE, reversed(PAGES), strict=True):
        terminal.press(key)
        terminal.watch(0.25)
        rates[name] = terminal.watch(duration_s)
    return rates


def first_timing(bench: Bench) -> None:
    if not driver_present():
        print("first live timing: not measured, since there is no NVIDIA driver")
        return
    for sample in ["black-scholes"] if bench.quick else SAMPLES:
        started_s = time.monotonic()
        study = _STUDY_ALONE.format(SAMPLES[sample])
        alone_s = float(subprocess.check_output([sys.executable, "-c", study], env=ENVIRONMENT).split()[-1]) - started_s
        with Terminal(["run", sample], ssh=bench.ssh) as terminal:
            shown_s = terminal.wait_for(A_TIME)
        print(
            f"first live timing, {sample}: {shown_s:.2f} s, {shown_s - alone_s:+.2f} s on the study alone (target +1)"
        )


def samples(bench: Bench, folder: Path) -> None:
    """From the bare command until the samples' defaults have live times and verdicts, and until all their runs have."""
    if not (bench.clockwork or driver_present()):
        print("samples: not measured, since there is no NVIDIA driver. --clockwork tries it on tiny problems")
        return
    log, command = folder / "milestones", _TINY_SAMPLES if bench.clockwork else _BARE_COMMAND
    program = [sys.executable, "-c", _LOG_MILESTONES + command, str(log), bench.clockwork]
    defaults_s, variants_s, finished_s = [], [], []
    for _ in range(1 if bench.quick else 3):
        with Terminal([], ssh=bench.ssh, program=program) as terminal:
            defaults_s.append(terminal.wait_for(DEFAULTS_SHOWN))
            finished_s.append(terminal.wait_for(ALL_FINISHED, timeout_s=400))
        runs = read_milestones(log, terminal.started_s)
        # The variants' rows are folded. Unfolded, they would show a verdict at the screen's next tick.
        variants_s.append(max(times_s.get("verdict", math.inf) for times_s in runs.values()) + TICK_S)
    print(f"{'seconds from the last start':<56}", *(f"{milestone:>9}" for milestone in MILESTONES))
    for name, times_s in runs.items():
        print(f"{name:<56}", *(f"{times_s[each]:9.2f}" if each in times_s else f"{'-':>9}" for each in MILESTONES))
    for name, each_s, target in (
        ("defaults have verdicts", defaults_s, " (target 5)"),
        ("variants have verdicts", variants_s, " (target 20)"),
        ("runs have line times and SASS too", finished_s, ""),
    ):
        each = ", ".join(f"{time_s:.1f}" for time_s in each_s)
        print(f"all the samples' {name}, at each start: {each} s{target}", flush=True)


def read_milestones(log: Path, started_s: float) -> dict[str, dict[str, float]]:
    """For each run, the seconds from the start until each milestone that it reached."""
    runs: dict[str, dict[str, float]] = {}
    for line in log.read_text().splitlines():
        name, milestone, time_s = line.split("\t")
        runs.setdefault(name, {})[milestone] = float(time_s) - started_s
    return runs


def report(name: str, times_s: Sequence[float], target: str = "") -> None:
    median_ms, worst_ms = 1000 * statistics.median(times_s), 1000 * max(times_s)
    print(f"{name}: median {median_ms:.0f} ms, worst {worst_ms:.0f} ms of {len(times_s)}{target}", flush=True)


def report_keys(terminal: Terminal, keys: Sequence[str], label: str) -> None:
    first_s, last_s = key_times_s(terminal, keys)
    report(f"key to repaint {label}", first_s, " (target 50 ms)")
    report(f"key to finished plots {label}", last_s)


def long_kernel(bench: Bench, folder: Path) -> None:
    """Every line makes an access of its own. It is counted on the emulator."""
    script, output = folder / "long.py", folder / "long.gpuwb"
    body = "".join(f"    x += math.sqrt(a[(i * {n + 3}) % a.size] + x)\n" for n in range(LONG_KERNEL_LINES))
    script.write_text(
        "import math\nimport numpy as np\nfrom numba import cuda\n@cuda.jit\ndef long(out, a):\n"
        f"    i, x = cuda.grid(1), np.float32(0)\n{body}    out[i] = x\n"
        "long[4, 64](cuda.device_array(256, 'f4'), cuda.to_device(np.ones(4096, 'f4')))\n"
    )
    arguments = ["run", str(script), "--device", "emulator", "--format", "json", "-o", str(output)]
    subprocess.run([*GPUWB, *arguments], check=True, capture_output=True)
    (code,) = load(output).code.values()
    for size in SIZES:
        with Terminal(["open", str(output)], size, bench.ssh) as terminal:
            terminal.wait_for("q quit")
            report_keys(terminal, PAGE_KEYS, f"for {len(code.machine):,} instructions, {size[0]}x{size[1]}")


def pages(bench: Bench) -> None:
    small = bench.clockwork
    with Terminal(bench.live if small else [], ssh=bench.ssh) as terminal:
        print(f"all runs shown: {terminal.wait_for(ALL_SHOWN, timeout_s=40 if small else 400):.1f} s")
        for size in SIZES:
            label = f"{size[0]}x{size[1]}"
            terminal.resize(size)
            terminal.watch(0.5 if bench.quick else 3)
            if bench.dump:
                print(terminal.text)
            arrows_s = busy_key_times_s(terminal, (DOWN, UP) * (5 if bench.quick else 20), "▸")
            report(f"arrow to repaint while updating, {label}", arrows_s, " (target 50 ms)")
            rates = page_rates(terminal, 0.7 if bench.quick else 3)
            each = ", ".join(f"{name} {rates[name] / 1000:.1f}" for name in PAGES)
            print(f"kB/s while updating, {label}: {each} (target 30)")
            terminal.press("p")
            terminal.wait_for("paused")
            report_keys(terminal, EACH_PAGE + (PAGE_KEYS + KEYS) * (not (bench.quick or small)), f"paused, {label}")
            most = max(page_rates(terminal, 0.3 if bench.quick else 1).values())
            print(f"bytes/s while paused, {label}: at most {most:.0f} on any page (target 0)")
            terminal.press("p")


def flood(bench: Bench, folder: Path) -> None:
    """The program prints as fast as it can."""
    (script := folder / "flood.py").write_text(_FLOOD)
    for size in SIZES:
        label = f"in a flood of output, {size[0]}x{size[1]}"
        with Terminal(["run", str(script), "-o", str(folder / "flood.gpuwb")], size, bench.ssh) as terminal:
            terminal.wait_for(r"(?s)double.*step \d+")
            terminal.watch(1)
            print(f"kB/s {label}: {terminal.watch(2) / 1000:.1f}")
            times_s = busy_key_times_s(terminal, EACH_PAGE * 4, r"┏ \w+")
            report(f"page key to repaint {label}", times_s, " (target 50 ms)")


def resident_bytes(pid: int | str) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def hour_of_timing(arguments: Sequence[str], folder: Path, draw_every: int) -> Iterator[tuple[int, int]]:
    """The resident bytes of the front end and of the worker, after each ten minutes' rounds."""
    (log := folder / "rounds").write_bytes(b"")
    with Terminal(arguments, program=[sys.executable, "-c", _HURRIED, str(log), str(draw_every)]) as terminal:
        terminal.wait_for(ALL_SHOWN)
        if "v kernels" in terminal.text:  # the list of what to do first has no live figures
            terminal.press("v")
        pid, first = terminal.process.pid, log.stat().st_size
        [worker] = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for sixth in range(1, 7):
            while log.stat().st_size - first < HOUR_ROUNDS * sixth // 6:
                if not terminal.read(30):
                    raise TimeoutError(f"live timing stopped:\n{terminal.text}")
            yield resident_bytes(pid), resident_bytes(worker)


def memory(bench: Bench, folder: Path) -> None:
    if not (bench.clockwork or driver_present()):
        print("memory: not measured, since there is no NVIDIA driver. --clockwork needs none")
        return
    one = ["run", "aos-soa", "--set", "fields=4", "--set", "read=all", "--set", "layout=aos"]
    arguments = one if bench.quick and not bench.clockwork else bench.live
    sizes = zip(*hour_of_timing(arguments, folder, draw_every=50 if bench.quick else 1), strict=True)
    for name, resident in zip(("front end", "worker"), sizes, strict=True):
        megabytes = ", ".join(f"{size / 1e6:.1f}" for size in resident)
        print(f"MB in the {name}, after each sixth of {HOUR_ROUNDS:,} rounds of live timing: {megabytes}")


PARTS = {
    "first-frame": lambda bench, _: first_frame(bench),
    "first-timing": lambda bench, _: first_timing(bench),
    "samples": samples,
    "pages": lambda bench, _: pages(bench),
    "flood": flood,
    "long-kernel": long_kernel,
    "memory": memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="the parts to measure")
    parser.add_argument("--quick", action="store_true", help="the first four parts, with fewer repeats")
    parser.add_argument("--ssh", action="store_true", help="go through an sshd on loopback")
    parser.add_argument("--clockwork", action="store_true", help="be live without a GPU, on the tests' made-up times")
    parser.add_argument("--dump", action="store_true", help="also print the screen at each size")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder, ssh, clockwork = Path(stack.enter_context(tempfile.TemporaryDirectory())), [], ""
        sys.path.append(str(Path(__file__).parents[1]))
        if options.ssh:
            from tests.sshd import sshd

            ssh = stack.enter_context(sshd(folder))("known", "-t")
        if options.clockwork:
            from tests.conftest import clockwork_in

            clockwork = clockwork_in(folder)
            print("The worker's times are made up.")
        for name in options.only or list(PARTS)[: 4 if options.quick else None]:
            PARTS[name](Bench(options.quick, options.dump, ssh, clockwork), folder)


if __name__ == "__main__":
    main()
