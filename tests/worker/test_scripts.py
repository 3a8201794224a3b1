"""Programs that have never heard of gpuwb."""

import asyncio
import sys
from pathlib import Path

import pytest

from tests.conftest import has_gpu
from workbench.model.errors import UsageError
from workbench.protocol.messages import Scope, Settings
from workbench.session.session import Session


def calls(run):
    return {kernel.name: kernel.calls for kernel in run.kernels}


@pytest.mark.slow
def test_a_function_in_a_package_is_imported_under_its_own_name(profile, script, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").write_text("SIZE = 32")
    path = script("from . import SIZE\ndef main(): print(__name__, launch(SIZE).size)", "shop/app.py")
    assert "shop.app 32" in profile(f"{path}:main")[1]


@pytest.mark.slow
def test_source_and_a_last_line_marker_are_found_in_a_folder_with_an_accent(profile, script, tmp_path):
    (tmp_path / "josé").mkdir()
    body = """
        @cuda.jit
        def marked(values):
            # gpuwb: begin all
            values[0] += 1
            # gpuwb: end

        marked[1, 1](cuda.to_device(np.ones(1)))
    """
    [kernel] = profile(script(body, "josé/é.py"))[0].runs[0].kernels
    assert [(region.lines.file, region.lines.name) for region in kernel.regions] == [("é.py", "all")]


def test_a_module_runs_from_the_working_folder_with_its_package(profile, script, tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    script("", "tools/kernels.py")
    script("from .kernels import launch\nlaunch()\nprint(__name__, __package__, sys.argv[1:])", "tools/main.py")
    monkeypatch.chdir(tmp_path)
    found, printed = profile("-m tools.main", arguments=["x"])
    assert (calls(found.runs[0]), printed.splitlines()[-1]) == ({"double": 1}, "__main__ tools ['x']")
    with pytest.raises(UsageError, match=r"-m tools\.absent: Python has no such module"):
        profile("-m tools.absent")


@pytest.mark.parametrize("target", ["main.py", "main.py:main"])
@pytest.mark.slow_except("main.py")
def test_running_again_sees_an_edit_to_an_imported_file_and_keeps_the_run_before(script, tmp_path, target):
    script("import work\ndef main(): work.go()\nif __name__ == '__main__': main()", "main.py")

    async def run():
        session = Session(Settings(), output=lambda _: None)
        for body in ("launch()", "launch(); launch()"):
            script(f"def go(): {body}", "work.py")
            await session.run(str(tmp_path / target))
        await session.close()
        return session

    session = asyncio.run(run())
    [latest] = session.profile.runs
    assert (calls(session.previous[latest.id]), calls(latest)) == ({"double": 1}, {"double": 2})


@pytest.mark.slow
def test_launches_from_many_threads_are_all_counted(profile, script):
    path = script("""
        import threading
        launch()
        for _ in range(4):
            threading.Thread(target=lambda: [launch(96) for _ in range(50)]).start()
    """)
    assert [kernel.calls for kernel in profile(path)[0].runs[0].kernels] == [1, 200]


@pytest.mark.slow
def test_replays_leave_a_studys_global_arrays_for_its_next_run(profile, script):
    path = script("""
        given, compiled_in = cuda.to_device(np.zeros(1)), cuda.to_device(np.zeros(1))

        @cuda.jit
        def count(tally):
            tally[0] += 1
            compiled_in[0] += 1

        @workbench.study(problem={"turn": [1, 2]})
        def counting(turn):
            for _ in range(5):
                count[1, 1](given)
            assert given[0] == compiled_in[0] == 5 * turn
    """)
    assert [run.error for run in profile(f"{path}:counting")[0].runs] == [None, None]


@pytest.mark.slow
def test_an_array_whose_address_is_compiled_in_is_replayed_after_the_program_has_gone(profile, script):
    path = script("""
        table = cuda.to_device(np.arange(64, dtype=np.int32) * 8)

        @cuda.jit
        def gather(out, values):
            i = cuda.grid(1)
            out[i] = values[table[i]]

        gather[1, 64](cuda.device_array(64, np.float32), cuda.to_device(np.ones(512, np.float32)))
    """)
    [kernel] = profile(path)[0].runs[0].kernels
    assert kernel.value("gld_transactions") == 8 + 64


WORK = """
    scale = 300 if os.path.exists("/dev/nvidiactl") else 1

    @cuda.jit
    def iterate(values, times, more):
        x = values[cuda.grid(1)]
        for _ in range(times + more[0]):
            x = x * 0.5 + 1
        values[cuda.grid(1)] = x

    def work(times, more=0, blocks=2):
        values = cuda.to_device(np.ones(32 * blocks))
        iterate[blocks, 32](values, times * scale, cuda.to_device(np.array([more * scale])))
"""


def test_the_call_replayed_is_one_that_stands_for_most_of_the_work(profile, script):
    """The heavy call differs by an argument, differs by its data, or is the first. Each grid has a row of its own."""
    body = """
    for times in [10] * 20 + [3000] + [10] * 3: work(times, blocks=1)
    for more in (0, 0, 0, 3000, 3000): work(1, more, blocks=2)
    for times in (3000, 10, 10): work(times, blocks=3)
    """
    kernels = profile(script(WORK + body))[0].runs[0].kernels
    assert [(kernel.sampled.call, kernel.sampled.calls) for kernel in kernels] == [(21, 1), (4, 2), (1, 1)]
    for kernel in kernels:
        assert 0.8 < kernel.sampled.time_share < 1
        assert kernel.value("inst_per_warp") > 3000


@pytest.mark.slow
def test_a_kernel_whose_data_makes_it_heavier_later_is_copied_again(profile, script):
    body = """
    import gc
    from workbench.capture.launch import CapturedKernel

    for _ in range(4):
        work(1)
    work(1, 3000)
    [captured] = [item for item in gc.get_objects() if type(item) is CapturedKernel]
    while captured.next_wanted > captured.calls:  # until the background review asks for another copy
        time.sleep(0.01)
    work(1, 3000)
    """
    [kernel] = profile(script(WORK + body))[0].runs[0].kernels
    assert (kernel.sampled.call, kernel.sampled.calls) == (6, 2)


TWO_KERNELS = """
    @cuda.jit
    def clear(values):
        values[0] = 0

    for turn in range(10):
        if turn in STARTS: cuda.profile_start()
        if turn in STOPS: cuda.profile_stop()
        launch()
        clear[1, 1](cuda.device_array(1))
"""


@pytest.mark.parametrize(
    ("starts", "stops", "scope", "expected", "note"),
    [
        ((), (), Scope(skip_launches=5), {"clear": 8, "double": 7}, "--skip left out the first 5 launches"),
        ((), (), Scope(skip_launches=20), {}, "before --skip had passed"),
        ((), (), Scope(kernels=("cl*",)), {"clear": 10}, "--kernel left out double"),
        ((2, 7), (4,), Scope(), {"double": 5, "clear": 5}, "profiler"),
        ((), (3,), Scope(), {"double": 3, "clear": 3}, "what ran while it was off is left out"),
    ],
)
@pytest.mark.slow_except(
    "starts2-stops2-scope2-expected2---kernel left out double", "starts3-stops3-scope3-expected3-profiler"
)
def test_only_the_part_asked_for_is_recorded(profile, script, starts, stops, scope, expected, note):
    [run] = profile(script(f"\n    STARTS, STOPS = {starts}, {stops}{TWO_KERNELS}"), scope=scope)[0].runs
    assert (run.error, calls(run)) == (None, expected)
    assert note in " ".join(run.notes)


@pytest.mark.parametrize("handler", ["except ValueError", "except BaseException"])
@pytest.mark.slow
def test_a_program_is_stopped_after_its_duration_and_then_analysed(profile, script, handler):
    path = script(f"""
        launch()
        try:
            time.sleep(600)
        {handler}:
            pass
        while True:
            launch()
    """)
    [run] = profile(path, scope=Scope(duration_s=3))[0].runs
    assert (run.error, run.unfinished, calls(run)) == (None, False, {"double": 1})
    assert run.stopped.startswith("it was stopped after --duration 3 s")
    assert "program.py" in run.stopped
    assert run.kernels[0].value("gld_transactions") == 8


@pytest.mark.slow
def test_a_launch_that_the_emulator_did_not_finish_is_reported_with_its_grid(profile, script):
    path = script("""
        @cuda.jit
        def wait(flag):
            while cuda.atomic.add(flag, 0, 0) == 0:
                pass

        def interrupt(*_):
            raise KeyboardInterrupt

        import workbench.devices.emulator.device
        workbench.devices.emulator.device._Watch.tick = interrupt
        try:
            wait[1, 16](cuda.to_device(np.zeros(1, np.int32)))
        except KeyboardInterrupt:
            pass
    """)
    [kernel] = profile(path, device="emulator")[0].runs[0].kernels
    assert (kernel.name, kernel.calls, kernel.shape.blocks) == ("wait", 1, 1)
    assert kernel.missing["counting"] == "its first launch did not finish"


def test_the_table_fills_while_the_program_runs_and_stopping_analyses_it(script):
    async def run():
        def changed():
            if any(run.unfinished and run.kernels and run.kernels[0].calls > 1 for run in session.profile.runs):
                session.stop()

        session = Session(Settings(), changed, output=lambda _: None)
        [made] = await session.run(script("while True: launch()"))
        await session.close()
        return made

    made = asyncio.run(run())
    assert made.stopped.startswith("it was stopped on request")
    assert made.kernels[0].value("gld_transactions") == 8


def test_a_script_with_no_launch_is_told_what_may_be_wrong(profile, script):
    [run] = profile(script("pass"))[0].runs
    assert "kernel[blocks, threads]" in run.notes[0]


@pytest.mark.slow
def test_of_many_shapes_the_largest_are_analysed_and_the_rest_say_why_not(profile, script):
    path = script("""
        values = cuda.to_device(np.ones(700, np.float32))
        for size in range(1, 701):
            double[1, size](values)
    """)
    kernels = profile(path)[0].runs[0].kernels
    assert (len(kernels), sum("gld_requests" in kernel.metrics for kernel in kernels)) == (700, 32)
    if not has_gpu():  # where a kernel's size is its steps, which do not vary
        assert "gld_requests" in kernels[-1].metrics
    assert all("counting" in kernel.missing for kernel in kernels if "gld_requests" not in kernel.metrics)


def test_another_python_must_have_gpuwb(profile, script, tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nexport CHOSEN=yes\nexec {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    assert "yes" in profile(script("print(os.environ['CHOSEN'])"), python=str(wrapper))[1]
    Path(wrapper).write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    with pytest.raises(UsageError, match="could not start gpuwb"):
        profile(script(""), python=str(wrapper))
