from workbench.cli.headless import _ProgressDisplay
from workbench.protocol.messages import Progress


def test_a_message_never_splits_a_line_of_the_programs_output(capsys):
    display = _ProgressDisplay()
    display.write_output("loss")
    display.write_line("Timing step")
    display.write_output(" 0.25\nlast")
    display.write_line("Saving")
    display.finish()
    assert capsys.readouterr().err == "loss 0.25\nTiming step\nlast\nSaving\n"


def test_a_log_gets_a_line_for_a_long_step_each_time_that_its_age_has_doubled(capsys, monkeypatch):
    display = _ProgressDisplay()
    for now_s in range(100, 150):
        monkeypatch.setattr("time.monotonic", lambda now_s=now_s: now_s)
        display.update(None, Progress("emulating blur", (now_s - 100) / 50), "")
    later = [f"emulating blur: {2 * age_s}% after {age_s} s" for age_s in (10, 20, 40)]
    assert capsys.readouterr().err.splitlines() == ["emulating blur", *later]


def test_a_step_goes_on_through_its_launches_and_a_log_names_each_kernel_once(capsys, monkeypatch):
    display = _ProgressDisplay()
    for now_s in range(25):
        monkeypatch.setattr("time.monotonic", lambda now_s=now_s: now_s)
        progress = Progress("emulating blur", 0.5, is_launch=True) if now_s % 2 else Progress("running a.py")
        display.update(None, progress, "")
    later = [f"running a.py: still going after {age_s} s" for age_s in (10, 20)]
    assert capsys.readouterr().err.splitlines() == ["running a.py", "emulating blur", *later]


def test_a_terminal_shows_the_step_and_its_age_again_after_a_launch(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    display, step = _ProgressDisplay(), Progress("running a.py")
    for now_s, progress in (0, step), (20, Progress("emulating blur", 0.5, is_launch=True)), (30, step):
        monkeypatch.setattr("time.monotonic", lambda now_s=now_s: now_s)
        display.update(None, progress, "")
    assert capsys.readouterr().err.split("\r\x1b[K") == [
        "",
        "running a.py",
        " 50% emulating blur",
        "running a.py (30 s)",
    ]
