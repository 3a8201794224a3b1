"""What a program does to its own process is left alone, and the run says what the trace lacks."""

import asyncio
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from workbench.protocol.messages import Scope, Settings
from workbench.session import worker_process
from workbench.session.searcher import Searcher, SearchOptions
from workbench.session.session import Session


def test_threads_that_raise_and_an_exec_are_recorded_without_changing_the_status(profile, script):
    path = script("""
        import threading
        def run(function):
            thread = threading.Thread(target=function)
            thread.start(); thread.join()
        run(lambda: 1 / 0); run(sys.exit)
        threading.excepthook = lambda _: print("own hook")
        run(lambda: 1 / 0)
        os.setpgrp()
        os.execv("/bin/true", ["true"])
    """)
    found, printed = profile(path)
    [run] = found.runs
    assert (run.thread_errors, run.replaced_itself, run.exit_status, run.error) == (2, True, 0, None)
    assert "2 threads of the program ended with an exception" in " ".join(run.notes)
    assert (printed.count("ZeroDivisionError"), "own hook" in printed, "workbench" in printed) == (1, True, False)


@pytest.mark.parametrize("target", ["program.py", "-m program", "program.py:main"])
@pytest.mark.slow_except("program.py")
def test_the_users_files_come_before_modules_that_gpuwb_imported(profile, script, tmp_path, monkeypatch, target):
    (tmp_path / "statistics.py").write_text("OWN = 'own statistics'")
    (tmp_path / "msgspec").mkdir()
    (tmp_path / "msgspec/__init__.py").touch()
    (tmp_path / "msgspec/structs.py").write_text("OWN = 'own package'")
    script("""
        import statistics, msgspec.structs
        class Lazy:
            def __array__(self, *_, **__): print("converted")
        def main():
            print(statistics.OWN, msgspec.structs.OWN)
            return launch(), Lazy()
        if __name__ == "__main__": main()
    """)
    monkeypatch.chdir(tmp_path)
    found, printed = profile(target)
    assert (found.runs[0].error, printed) == (None, "own statistics own package\n")
    assert found.runs[0].kernels[0].value("gld_transactions") == 8


@pytest.mark.parametrize(
    "body",
    [
        "signal.signal(signal.SIGTERM, lambda *_: stop.append(1))\nwhile not stop: time.sleep(0.01)",
        "async def main():\n"
        "    event = asyncio.Event(); asyncio.get_running_loop().add_signal_handler(signal.SIGINT, event.set)\n"
        "    await event.wait()\n"
        "asyncio.run(main())",
    ],
    ids=["signal", "asyncio"],
)
@pytest.mark.slow
def test_a_program_with_its_own_handler_writes_its_checkpoint(profile, script, body):
    found, printed = profile(
        script(f"import asyncio, signal\nstop = []\n{body}\nprint('saved')"), scope=Scope(duration_s=3)
    )
    assert (printed, found.runs[0].error, found.runs[0].stopped) == (
        "saved\n",
        None,
        "it was stopped after --duration 3 s",
    )


def test_a_study_whose_process_exits_with_a_status_has_failed(profile, script):
    path = script("import atexit\n@workbench.study()\ndef main(): atexit.register(os._exit, 3)")
    [run] = profile(f"{path}:main")[0].runs
    assert (run.error, run.exit_status) == ("the program exited with status 3", 3)


def test_a_program_can_read_the_terminal(script):
    path = script("print('read', input().upper())")
    terminal, programs_end = pty.openpty()
    os.write(terminal, b"typed\n")
    command = ["setsid", "--wait", "--ctty", sys.executable, "-m", "workbench", "run", path, "--format", "json"]
    ran = subprocess.run(command, stdin=programs_end, capture_output=True, text=True)
    os.close(terminal)
    os.close(programs_end)
    assert "read TYPED" in ran.stderr


WARMED_UP = """
    import threading
    X = cuda.to_device(np.arange(64, dtype=np.float32))
    DEVICE, OTHER, MADE = (cuda.device_array(64, np.float32) for _ in range(3))
    HOST, CLEARED = np.zeros(64, np.float32), cuda.device_array(80, np.float32)

    @cuda.jit
    def twice(x, out): out[cuda.grid(1)] = 2 * x[cuda.grid(1)]
    @cuda.jit
    def reference(x, out): out[cuda.grid(1)] = x[cuda.grid(1)] + x[cuda.grid(1)]
    @cuda.jit
    def clear(out): out[cuda.grid(1)] = 0

    for _ in range(12):
        twice[2, 32](X, DEVICE)
    reference[2, 32](X, OTHER); reference[2, 32](X, HOST); reference[2, 32](X, MADE); clear[1, 80](CLEARED)

    @workbench.study(problem={"out": ["DEVICE", "OTHER", "HOST", "CLEARED"]}, options={"blocks": [2, 1]})
    def warmed(out, blocks):
        twice[blocks, 32](MADE if out == "CLEARED" else X, globals()[out])
        assert MADE[5] == 10 and CLEARED[70] == 0
        return globals()[out]

    threading.Thread(target=time.sleep, args=[600]).start()
"""


@pytest.mark.slow
def test_a_warm_up_at_import_computes_nothing_for_a_search_and_a_killed_thread_is_reported(script, monkeypatch):
    path, printed = script(WARMED_UP), []
    monkeypatch.setattr(worker_process, "EXIT_S", 0.2)

    async def tune():
        session = Session(Settings(), output=printed.append)
        searcher = Searcher(session, SearchOptions(jobs=1, storage=str(Path(path).with_name("log"))))
        try:
            return await searcher.run(f"{path}:warmed", {"out": ["DEVICE", "OTHER", "HOST", "CLEARED"]})
        finally:
            await session.close()

    for search in asyncio.run(tune()):
        rejected = [(trial.point, trial.outcome) for trial in search.trials if trial.reason]
        assert rejected == [((1,), "wrong")], search.problem
    assert "gpuwb killed the program" in "".join(printed)
