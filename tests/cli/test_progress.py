import asyncio

from workbench.cli.headless import run_headless
from workbench.cli.progress import ProgressDisplay
from workbench.protocol.messages import Progress
from workbench.session.autosave import Autosaver
from workbench.session.jobs import Workload
from workbench.session.runner import JobRunner


def test_a_message_never_splits_a_line_of_the_programs_output(capsys):
    display = ProgressDisplay()
    display.write_output("loss")
    display.write_line("Timing step")
    display.write_output(" 0.25\nlast")
    display.write_line("Saving")
    display.finish()
    assert capsys.readouterr().err == "loss 0.25\nTiming step\nlast\nSaving\n"


def test_a_log_gets_a_line_for_a_long_step_each_time_that_its_age_has_doubled(capsys, monkeypatch):
    display = ProgressDisplay()
    for now_s in range(100, 150):
        monkeypatch.setattr("time.monotonic", lambda now_s=now_s: now_s)
        display.update(None, Progress("emulating blur", (now_s - 100) / 50), "")
    later = [f"emulating blur: {2 * age_s}% after {age_s} s" for age_s in (10, 20, 40)]
    assert capsys.readouterr().err.splitlines() == ["emulating blur", *later]


def test_a_step_goes_on_through_its_launches_and_a_log_names_each_kernel_once(capsys, monkeypatch):
    display = ProgressDisplay()
    for now_s in range(25):
        monkeypatch.setattr("time.monotonic", lambda now_s=now_s: now_s)
        progress = Progress("emulating blur", 0.5, is_launch=True) if now_s % 2 else Progress("running a.py")
        display.update(None, progress, "")
    later = [f"running a.py: still going after {age_s} s" for age_s in (10, 20)]
    assert capsys.readouterr().err.splitlines() == ["running a.py", "emulating blur", *later]


def test_a_terminal_shows_the_step_and_its_age_again_after_a_launch(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    display, step = ProgressDisplay(), Progress("running a.py")
    for now_s, progress in (0, step), (20, Progress("emulating blur", 0.5, is_launch=True)), (30, step):
        monkeypatch.setattr("time.monotonic", lambda now_s=now_s: now_s)
        display.update(None, progress, "")
    assert capsys.readouterr().err.split("\r\x1b[K") == [
        "",
        "running a.py",
        " 50% emulating blur",
        "running a.py (30 s)",
    ]


def test_a_step_in_which_the_worker_is_silent_still_gets_its_lines(capsys, monkeypatch):
    logged = []

    async def wait_for_a_line(runner):
        runner.session.announce("trying 6 edits of blur")
        async with asyncio.timeout(20):
            while "still going" not in "".join(logged):
                await asyncio.sleep(0.01)
                logged.append(capsys.readouterr().err)

    monkeypatch.setattr(JobRunner, "run_all", wait_for_a_line)
    monkeypatch.setattr("workbench.cli.progress._LONG_STEP_S", 0.05)
    monkeypatch.setattr("workbench.cli.headless._TICK_S", 0.01)
    run_headless(Workload(), Autosaver(None))
    assert "".join(logged).startswith("trying 6 edits of blur\ntrying 6 edits of blur: still going after ")
