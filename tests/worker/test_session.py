"""The worker end to end: on the GPU where there is one, and otherwise on the emulator."""

import asyncio
import itertools
import os
import re

import numpy as np
import pytest

from workbench.model.errors import WorkbenchError
from workbench.model.file import load, save
from workbench.protocol.messages import Settings
from workbench.session.session import Session


def test_a_study_runs_its_defaults_and_each_option_varied_alone(profile, script):
    path = script("""
        @workbench.study(problem={"n": [64]}, options={"calls": [1, 3], "tile": [(8, 8), (4, 2)]})
        def demo(n, calls, tile):
            for _ in range(calls):
                assert (launch(n) == 2).all()
    """)
    found, _ = profile(f"{path}:demo", overrides={"n": ["2**7"]})
    names = ["program.py:demo n=128", "program.py:demo n=128 calls=3", "program.py:demo n=128 tile=4x2"]
    assert [run.name for run in found.runs] == names
    assert [(run.error, run.kernels[0].calls) for run in found.runs] == [(None, 1), (None, 3), (None, 1)]
    assert found.runs[0].kernels[0].value("gld_transactions") == 128 * 4 // 32


def test_a_script_gets_its_arguments_and_its_kernels_print_once(profile, script):
    path = script("""
        @cuda.jit
        def greet():
            print("from the kernel", 7)
        print(__name__, sys.argv[1:])
        greet[1, 1]()
        cuda.synchronize()
    """)
    _, printed = profile(path, arguments=["--size", "3"])
    assert "__main__ ['--size', '3']" in printed
    assert printed.count("from the kernel") == 1


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("cuda.jit(lambda a: divmod(a, None))[1, 1](np.ones(1))", "signature: divmod"),
        ("cuda.jit(lambda a: a.no_such_method())[1, 1](np.ones(1))", "failed to compile: Unknown attribute"),
        ("cuda.device_array(2**42, np.uint8)", "OUT_OF_MEMORY"),
        ("sys.exit(3)", "exited with status 3"),
        ("raise ValueError('bad size')", "ValueError: bad size"),
    ],
)
@pytest.mark.slow_except("raise ValueError('bad size')-ValueError: bad size")
def test_a_failure_names_its_cause_and_keeps_the_kernels_so_far(profile, script, body, cause):
    [run] = profile(script(f"launch()\n{body}"))[0].runs
    assert cause in run.cause
    assert run.kernels[0].value("gld_transactions") == 8


FAULT = """
    @cuda.jit
    def wild(values):
        values[2**40] = 1
    launch()
    wild[1, 1](cuda.device_array(1))
    cuda.synchronize()
"""
HANG = """
    @cuda.jit
    def endless(flag):
        while cuda.atomic.add(flag, 0, 0) == 0:
            pass
    launch()
    endless[1, 1, cuda.stream()](cuda.to_device(np.zeros(1, np.int32)))
    cuda.synchronize()
"""


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (FAULT, "wild"),
        ("os.kill(os.getpid(), 11)", "Segmentation fault"),
        pytest.param(HANG, "after endless was launched, so gpuwb stopped it as hung", marks=pytest.mark.gpu),
    ],
    ids=["fault", "crash", "hang"],
)
@pytest.mark.slow_except("fault")
def test_the_runs_before_and_after_a_fatal_one_are_whole(profile, script, body, cause):
    targets = script("launch()", "before.py"), script(body), script("launch()", "after.py")
    before, failed, after = profile(*targets, timeout_s=2)[0].runs
    assert cause in failed.error.splitlines()[0]
    for run in before, after:
        assert run.error is None
        assert run.kernels[0].value("gst_transactions") == 8


@pytest.mark.parametrize(
    ("target", "overrides", "message"),
    [
        ("no-such-sample", {}, "neither a file nor a sample"),
        ("aos-soa", {"size": ["1"]}, "no parameter size; its parameters are n, "),
        ("aos-soa", {"layout": ["aso"]}, "layout cannot be 'aso': it takes aos or soa"),
    ],
)
def test_bad_usage_is_refused_with_its_cause(profile, target, overrides, message):
    with pytest.raises(WorkbenchError, match=message):
        profile(target, overrides=overrides)


def test_cancelling_ends_the_worker_and_marks_the_run_as_stopped(script):
    async def run():
        printed = asyncio.Queue()
        session = Session(Settings(), output=printed.put_nowait)
        task = asyncio.create_task(session.run(script("print(os.getpid())\ntime.sleep(600)")))
        worker = int(await printed.get())
        task.cancel()
        await asyncio.wait([task])
        return worker, session.profile.runs[0]

    worker, stopped = asyncio.run(run())
    assert "stopped" in stopped.stopped
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_a_saved_profile_holds_the_kernels_source_but_no_array_data_and_no_absolute_path(profile, script, tmp_path):
    path = script("""
        PASSWORD = "hunter2"
        TABLE = np.arange(8191, 8191 + 64, dtype=np.int32) * 7919

        @cuda.jit
        def look_up(out, secret):
            out[cuda.grid(1)] = TABLE[cuda.grid(1)] + secret[cuda.grid(1)] * TABLE[0]

        secret, out = np.full(64, 31337 * 3), np.zeros(64, np.int64)
        look_up[1, 64](out, secret)
        assert (secret == out).all(), f"/home/Alice Smith/run 1/in.txt {secret} {__file__}"
    """)
    save(profile(path)[0], tmp_path / "saved.gpuwb")
    saved = load(tmp_path / "saved.gpuwb")
    text = repr(saved)
    assert "def look_up(out, secret):" in text
    assert "AssertionError" in saved.runs[0].error
    table_bytes = ", ".join(map(str, np.int32(8191 * 7919).tobytes()))
    for private in (
        table_bytes,
        str(8191 * 7919),
        hex(8191 * 7919),
        str(31337 * 3),
        "hunter2",
        "Alice",
        str(tmp_path.parent),
    ):
        assert private not in text
    assert not re.search(r"(?<![\w.])/\w+/\w+", text)


@pytest.mark.gpu
def test_live_timing_adds_samples(script):
    async def run():
        session = Session(Settings(), keep_live=True)
        [before] = await session.run(script("launch()"))
        await session.sample(session.live)
        await session.close()
        return before.kernels[0], session.profile.runs[0].kernels[0]

    before, after = asyncio.run(run())
    assert after.timing.count > before.timing.count
    assert after.verdict == before.verdict in ("launch", "latency")  # two warps are near the edge between these


def test_a_scripts_progress_has_no_fraction_and_comes_back_when_a_launch_has_ended(script):
    target = script("""
        from workbench.devices.emulator import device
        device._PROGRESS_INTERVAL_S = 0
        launch()
    """)
    seen = []

    async def run():
        session = Session(Settings("emulator"), lambda: seen.append(session.progress))
        try:
            await session.run(target)
        finally:
            await session.close()

    asyncio.run(run())
    changes = [key for key, _ in itertools.groupby((item.text, item.fraction is None) for item in seen if item)]
    running = "running program.py", True
    assert changes[:4] == [("loading program.py", True), running, ("emulating double", False), running]
