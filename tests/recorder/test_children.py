"""Each Python child that launches a kernel becomes a run, and the run says what could not be seen."""

import asyncio
import io
import re
import signal
import subprocess
import sys
import textwrap

import pytest
from rich.console import Console

from tests.recorder.test_endings import IMPORTS, KERNEL
from workbench.analysis.compare.matching import match_runs
from workbench.analysis.compare.pairs import describe_damage
from workbench.model.file import load, save
from workbench.model.replacing import Completeness, completeness
from workbench.protocol.messages import Scope, Settings
from workbench.recorder.exits import putting_off_handler
from workbench.report.bugs import check_report
from workbench.session.exit_status import decide_exit_status
from workbench.session.session import Session
from workbench.worker.children import MOST_REPLAYED_CHILDREN


@pytest.fixture
def run_program(tmp_path, monkeypatch):
    """Runs a program that can call `k.go()`, and gives the profile and what was printed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.py").write_text(KERNEL)

    def run(source, target="program.py", times=1, **settings):
        (tmp_path / "program.py").write_text(IMPORTS + "import multiprocessing as mp\n" + textwrap.dedent(source))
        printed = []

        async def make():
            session = Session(Settings(**settings), output=printed.append)
            try:
                for _ in range(times):
                    await session.run(target)
            finally:
                await session.close()
            return session.profile

        return asyncio.run(make()), "".join(printed)

    return run


def count_analysed(profile):
    return {
        run.name: sum(kernel.calls for kernel in run.kernels if kernel.value("gst_requests")) for run in profile.runs
    }


POOL = """
    def work(_): return k.go()
    if __name__ == "__main__":
        with mp.get_context("%s").Pool(1) as pool: print(pool.map(work, range(3)))
        k.go()
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.slow
def test_a_pools_worker_is_analysed(run_program, method):
    profile, printed = run_program(POOL % method)
    assert (count_analysed(profile), printed) == ({"program.py": 1, "program.py process 1": 3}, "[32, 32, 32]\n")
    assert completeness(profile) == Completeness.WHOLE


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_is_timed_on_a_gpu(run_program, method):
    profile, _ = run_program(POOL % method)
    assert [(run.process, run.kernels[0].calls, run.busy_ns > 0) for run in profile.runs] == [
        ("", 1, True),
        ("process 1", 3, True),
    ]


@pytest.mark.gpu
def test_forked_helpers_that_leave_the_gpu_alone_end_and_are_left_out(run_program):
    profile, printed = run_program("""
        for _ in "before CUDA starts", "after":
            with mp.get_context("fork").Pool(2) as pool: print(pool.map(abs, [-1]))
            if not os.fork(): os._exit(0)
            os.wait(); k.go()
    """)
    assert (count_analysed(profile), printed, profile.runs[0].notes) == ({"program.py": 2}, "[1]\n[1]\n", ())


@pytest.mark.slow
def test_ranks_are_timed_saved_and_paired_and_their_launcher_is_left_out(run_program, clockwork, tmp_path):
    (tmp_path / "statistics.py").write_text("OWN = 1")
    profile, printed = run_program(
        """
        for rank in "10":
            source = f"import k, statistics; statistics.OWN; k.go(); {rank} and k.go()"
            subprocess.run([sys.executable, "-c", source], env=os.environ | {"RANK": rank}, check=True)
        subprocess.run([sys.executable, "-c", "import sys; print('numba' in sys.modules, 'workbench' in sys.modules)"])
        """,
        python=clockwork,
    )
    assert (count_analysed(profile), printed) == ({"program.py rank 1": 2, "program.py rank 0": 1}, "False False\n")
    assert all(run.busy_ns and not run.notes for run in profile.runs)
    save(profile, tmp_path / "saved.gpuwb")
    pairs = match_runs(profile.runs, load(tmp_path / "saved.gpuwb").runs[::-1])
    assert [pairs[run.id].process for run in profile.runs] == ["rank 1", "rank 0"]


@pytest.mark.slow
def test_a_terminated_child_hands_over_and_a_killed_or_lasting_one_is_damage(run_program, tmp_path, request):
    request.addfinalizer((tmp_path / "released").touch)
    profile, printed = run_program("""
        def work(launched): k.go(); launched.set(); time.sleep(600)
        for end in ("terminate", "kill"):
            launched = mp.Event()
            child = mp.get_context("fork").Process(target=work, args=[launched])
            child.start(); launched.wait(); getattr(child, end)(); child.join(); print(child.exitcode)
        reading, writing = os.pipe()
        if not os.fork():
            k.go(); os.write(writing, b"x")
            while os.path.exists("k.py") and not os.path.exists("released"): time.sleep(0.05)
            os._exit(0)
        os.read(reading, 1)
    """)
    terminated, killed, lasting = profile.runs
    assert (printed, count_analysed(profile)[terminated.name], describe_damage(terminated)) == ("-15\n-9\n", 1, "")
    assert "killed before it could hand over" in killed.notes[0]
    assert "still running" in lasting.notes[0]
    assert describe_damage(killed) and describe_damage(lasting)
    assert completeness(profile) == Completeness.BROKEN


@pytest.mark.slow
def test_grandchildren_are_seen_and_only_the_first_children_are_replayed(run_program):
    profile, _ = run_program(
        f"""
        k.increment.compile("void(float32[::1])")
        for _ in range({MOST_REPLAYED_CHILDREN + 1}):
            if os.fork(): os.wait(); break
            is_child = True
        if "is_child" in dir(): k.go()
    """,
        device="emulator",
    )
    assert list(count_analysed(profile).values()) == [1] * MOST_REPLAYED_CHILDREN + [0]
    assert "child processes are replayed" in str(profile.runs[-1].kernels[0].missing)


def test_a_child_that_only_imports_numba_does_not_load_its_implementations(run_program):
    """Which numba-cuda's own `test_no_impl_import` requires."""
    _, printed = run_program("""
        names = "workbench.recorder.child_recorder", "numba.cuda.np.arraymath"
        code = f"import sys; from numba import cuda; print([name in sys.modules for name in {names}])"
        subprocess.run([sys.executable, "-c", code])
    """)
    assert printed == "[True, False]\n"


def test_a_program_is_followed_through_exec(run_program):
    profile, _ = run_program("""
        k.go()
        if sys.argv[1:]: k.go()
        else: os.execv(sys.executable, [sys.executable, sys.argv[0], "again"])
    """)
    assert count_analysed(profile) == {"program.py": 1, "program.py after exec": 2}
    assert completeness(profile) == Completeness.WHOLE


@pytest.mark.slow
def test_running_a_function_again_replaces_its_childrens_runs(run_program):
    profile, _ = run_program(
        """
        from concurrent.futures import ProcessPoolExecutor
        def main():
            for _ in range(1 if os.path.exists("ran") else 2):
                with ProcessPoolExecutor(1, mp.get_context("fork")) as pool: pool.submit(k.go).result()
            open("ran", "w").close()
        """,
        "program.py:main",
        times=2,
    )
    assert count_analysed(profile) == {"program.py:main process 1": 1}


@pytest.mark.slow
def test_a_child_that_failed_before_the_program_was_stopped_has_still_failed(run_program):
    profile, _ = run_program(
        """
        import numpy as np
        k.go()
        if not os.fork(): k.go(); os._exit(np.int64(2))
        os.wait()
        while True: k.go(); time.sleep(0.1)
        """,
        device="emulator",
        scope=Scope(duration_s=10),
    )
    program, child = profile.runs
    assert (program.error, bool(program.stopped)) == (None, True)
    assert (child.cause, child.unfinished) == ("the process exited with status 2", False)


@pytest.mark.slow
def test_duration_stops_a_child_and_analyses_it(run_program):
    profile, _ = run_program(
        """
        def work():
            while True: k.go(); time.sleep(0.1)
        child = mp.get_context("fork").Process(target=work); child.start(); child.join()
        """,
        scope=Scope(duration_s=5),
    )
    [run] = profile.runs
    assert (run.error, run.stopped, run.unfinished) == (None, "it was stopped after --duration 5 s", False)
    assert count_analysed(profile)[run.name]


@pytest.mark.slow
def test_a_child_is_seen_whatever_its_environment_and_first_import(run_program, tmp_path):
    (tmp_path / "warp.py").write_text("import k; k.go()")
    profile, printed = run_program("""
        own_path = {"PYTHONPATH": os.pathsep.join(sys.path[1:]), "NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS": "0"}
        environment = {name: value for name, value in os.environ.items() if "GPUWB" not in name} | own_path
        in_thread = "import threading; t = threading.Thread(target=lambda: __import__('k').go()); t.start(); t.join()"
        for source in "import warp", "import cuda.core, k; k.go()", in_thread:
            subprocess.run([sys.executable, "-c", source], env=environment, check=True)
    """)
    assert (list(count_analysed(profile).values()), printed) == ([1, 1, 1], "")


@pytest.mark.slow
def test_another_environment_is_left_alone_and_noted(run_program, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "other"], check=True)
    (tmp_path / "cupy.py").write_text("print('own cupy')")
    profile, printed = run_program("k.go(); subprocess.run(['other/bin/python', '-c', 'import cupy'], check=True)")
    [run] = profile.runs
    assert (printed, run.error) == ("own cupy\n", None)
    assert "could not record 1 of its child processes" in run.notes[0]
    assert run.may_lack_kernels


FAILING = """
    def work(launches, ending):
        for _ in range(launches): k.go()
        exec(ending)
    if __name__ == "__main__":
        k.go()
        for launches, ending in %r:
            child = mp.get_context(%r).Process(target=work, args=[launches, ending])
            child.start(); child.join(); print("status", child.exitcode)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.slow
def test_a_child_that_raises_or_exits_with_a_status_has_failed(run_program, method):
    endings = ["1 / 0", "sys.exit(3)", "os._exit(4)", "sys.exit(0)", "try: sys.exit(5)\nexcept SystemExit: pass"]
    profile, printed = run_program(FAILING % ([(1, ending) for ending in endings], method), device="emulator")
    assert re.findall(r"status (\d)", printed) == ["1", "3", "4", "0", "0"]
    assert [run.exit_status for run in profile.runs] == [0, 1, 3, 4, None, None]
    assert [run.cause for run in profile.runs if run.error] == [f"the process exited with status {n}" for n in "134"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_that_is_terminated_has_not_failed_whatever_it_caught_or_handles(run_program, method):
    source = f"""
        import signal
        def serve(ready, handles):
            if handles: signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            try: sys.exit(2)
            except SystemExit: k.go()
            ready.set(); time.sleep(600)
        if __name__ == "__main__":
            for handles in False, True:
                context = mp.get_context({method!r})
                ready = context.Event()
                context.Process(target=serve, args=[ready, handles], daemon=True).start(); ready.wait()
    """
    profile, _ = run_program(source, device="emulator", checking="only")
    assert [(run.error, run.notes, run.unfinished) for run in profile.runs] == [(None, (), False)] * 2


def test_a_signals_handler_is_put_off_until_the_context_ends():
    events = []
    before = signal.signal(signal.SIGUSR1, lambda *_: events.append("handled"))
    with putting_off_handler(signal.SIGUSR1):
        signal.raise_signal(signal.SIGUSR1)
        events.append("handed over")
    signal.signal(signal.SIGUSR1, before)
    assert events == ["handed over", "handled"]


@pytest.mark.slow
def test_children_that_fail_before_any_launch_are_counted_and_leave_a_check_undecided(run_program):
    source = FAILING % ([(0, "1 / 0"), (0, "sys.exit(3)"), (0, "")], "fork")
    source += """        subprocess.run([sys.executable, "-c", "import k; {}['secret']"])"""
    profile, _ = run_program(source, device="emulator", checking="only")
    [run] = profile.runs
    causes = "exit status 1, exit status 3, KeyError"
    assert run.notes == (f"3 of its child processes failed before any launch was recorded: {causes}.",)
    assert decide_exit_status(checked_runs=profile.runs).code == 4


@pytest.mark.slow
def test_a_check_does_not_pass_if_a_child_was_killed(run_program):
    profile, _ = run_program(FAILING % ([(1, "os.kill(os.getpid(), 9)")], "fork"), device="emulator", checking="only")
    console = Console(width=200, file=io.StringIO())
    console.print(check_report(profile, 200))
    assert "but a child process was not checked to its end" in console.file.getvalue()
    assert decide_exit_status(checked_runs=profile.runs).code == 4


@pytest.mark.slow
def test_a_child_keeps_its_number_if_skip_leaves_out_those_before_it(run_program):
    source = FAILING % ([(2, ""), (0, ""), (1, ""), (4, "")], "fork")
    profile, _ = run_program(source, device="emulator", scope=Scope(skip_launches=3))
    assert count_analysed(profile) == {"program.py process 3": 1}
    assert profile.runs[0].notes == (
        "--skip left out the first 3 launches.",
        "2 of its child processes ended before --skip had passed.",
    )
