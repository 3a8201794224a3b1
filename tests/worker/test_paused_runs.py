"""Samples whose kernels are compiled ahead, and whose analysis is made in steps."""

import asyncio
import contextlib
import functools
import os
import signal
from pathlib import Path

import pytest

from tests.conftest import has_gpu
from tests.waiting import wait_until
from workbench.model.profile import ResultRef
from workbench.model.recordings import RECORDED
from workbench.protocol.messages import Open, PlanRuns, Settings
from workbench.session.session import Session
from workbench.system import processes
from workbench.worker.compile_ahead import start_sample_compilers
from workbench.worker.paused import PausedAnalyses

LAYOUTS = {"n": ("256",), "fields": ("4",), "read": ("all",), "layout": ("aos", "soa")}
TINY = {"monte-carlo": {"n": ("64",), "moves": ("1",)}, "black-scholes": {"n": ("256",)}, "aos-soa": {"n": ("256",)}}


@pytest.fixture
def session(clockwork, monkeypatch):
    monkeypatch.setenv("CLOCKWORK_CORES", "4")
    session = Session(Settings(python=None if has_gpu() else clockwork), keep_live=True)
    session.coming_samples = (PlanRuns("aos-soa", LAYOUTS, ()),)
    return session


def closing_session(test):
    """Run an async test, and end its worker in the same event loop."""

    @functools.wraps(test)
    def run(*arguments, session, **fixtures):
        async def run_and_close():
            try:
                await test(*arguments, session, **fixtures)
            finally:
                await session.close()

        asyncio.run(run_and_close())

    return run


def list_compilers(session):
    """The worker's compiling processes, which share its process group."""
    group, found = session._worker._process.pid, []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(ProcessLookupError):  # it may just have ended
            if is_compiler(folder.name) and os.getpgid(int(folder.name)) == group:
                found.append(int(folder.name))
    return found


def is_compiler(pid):
    try:
        return b"sample_compiler" in Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False


def test_an_analysis_is_forgotten_after_its_last_step_or_one_that_raises():
    def steps(error=None):
        yield
        yield
        if error:
            raise error

    paused = PausedAnalyses()
    paused.start("good", steps())
    paused.start("bad", steps(ValueError()))
    paused.advance("good")
    assert paused.steps_made == {"good": 2, "bad": 1}
    with pytest.raises(ValueError):
        paused.finish(["good", "unknown", "bad"])
    assert paused.steps_made == {}


@pytest.mark.parametrize(("cores", "device"), [(2, "auto"), (3, "auto"), (16, "emulator")])
def test_nothing_is_compiled_ahead_without_spare_cores_or_for_the_emulator(cores, device, monkeypatch):
    monkeypatch.setattr(processes, "count_cores", lambda: cores)
    assert start_sample_compilers(Open(Settings(device), "", samples=(PlanRuns("aos-soa", {}, ()),))) is None


@pytest.mark.slow
@closing_session
async def test_a_run_gets_its_time_then_its_verdict_and_then_the_rest(session):
    [run] = await session.run("aos-soa", LAYOUTS, only=0)
    assert run.kernels[0].timing and not run.kernels[0].ablation
    await session.sample([run.id])
    while not session.profile.runs[0].kernels[0].ablation:
        assert not await session.analyse(run.id)
    assert session.profile.runs[0].kernels[0].pending == ("line-times", "disassembly")
    while session.paused:
        finished = await session.analyse(run.id)
    [kernel] = finished[0].kernels
    assert kernel.line_times and not (kernel.pending or finished[0].unfinished)
    assert any(line.line.file.endswith("aos_soa.py") for line in kernel.lines)
    wait_until(lambda: not list_compilers(session))


@pytest.mark.slow
@closing_session
async def test_comparing_paused_runs_finishes_them(session):
    runs = [run for index in (0, 1) for run in await session.run("aos-soa", LAYOUTS, only=index)]
    assert len(session.paused) == 2
    timing = await session.interleave([ResultRef(run.id) for run in runs])
    assert (len(timing.samples_ns), timing.agreements[0].verdict) == (2, "identical")
    assert not session.paused and not any(run.unfinished for run in session.profile.runs)


@pytest.mark.slow
@closing_session
async def test_a_run_that_is_not_kept_is_finished_at_once(session):
    session.keep_live = False
    [run] = await session.run("aos-soa", LAYOUTS, only=0)
    assert run.kernels[0].ablation and not (run.unfinished or session.paused)


@pytest.mark.slow
@pytest.mark.skipif(has_gpu() and processes.count_cores() < 4, reason="nothing is compiled ahead")
class TestCompilingAhead:
    @pytest.mark.parametrize("sample", RECORDED)
    @closing_session
    async def test_the_worker_compiles_none_of_a_samples_kernels(self, session, sample, monkeypatch):
        """Numba prints each kernel's LLVM IR as it compiles it, and the other processes' output is discarded."""
        monkeypatch.setenv("NUMBA_DUMP_LLVM", "1")
        printed = []
        session.output, session.coming_samples = printed.append, (PlanRuns(sample, TINY[sample], ()),)
        runs = await session.run(sample, TINY[sample], only=0)
        wait_until(lambda: not list_compilers(session))
        for index in range(1, session.run_counts[sample]):
            runs += await session.run(sample, TINY[sample], only=index)
        await session.close()
        assert all(run.kernels and not run.error for run in runs)
        assert "LLVM DUMP" not in "".join(printed)

    @closing_session
    async def test_the_worker_compiles_them_if_the_compiler_has_gone(self, session, monkeypatch):
        monkeypatch.setenv("NUMBA_DUMP_LLVM", "1")
        printed = []
        session.output = printed.append
        await session.start()
        [compiler] = list_compilers(session)
        os.kill(compiler, signal.SIGKILL)
        [run] = await session.run("aos-soa", LAYOUTS, only=0)
        await session.close()
        assert run.kernels[0].timing and "LLVM DUMP" in "".join(printed)

    @closing_session
    async def test_the_compiler_ends_with_the_worker(self, session):
        await session.start()
        [compiler] = list_compilers(session)
        await session.close()
        wait_until(lambda: not is_compiler(compiler), limit_s=5)
