"""What only a GPU's trace, or a library that needs a GPU, can show."""

import asyncio
import importlib.util
import os
import re
import sys

import pytest

from workbench.devices.gpu.driver import Gpu
from workbench.model.file import load, save
from workbench.model.profile import ResultRef
from workbench.model.timeline import Activity, unpack
from workbench.protocol.messages import Scope, Settings
from workbench.recorder.backend import open_backend
from workbench.session.session import Session

pytestmark = pytest.mark.gpu


def needs(library):
    return pytest.mark.skipif(not importlib.util.find_spec(library), reason=f"needs {library}")


def test_the_timeline_has_the_programs_copies_and_none_of_gpuwbs(profile, script):
    path = script("""
        streams, host = [cuda.stream() for _ in range(2)], cuda.pinned_array(2**27, np.float32)
        for stream in streams * 2:
            values = cuda.to_device(host, stream)
            double[2**19, 256, stream](values)
        small = launch()
        cuda.synchronize()
    """)
    [run] = profile(path)[0].runs
    copies = {name: (item.count, item.bytes) for name, item in run.timeline.copies.items()}
    assert copies == {"to_device": (5, 4 * 2**29 + 256), "to_host": (1, 256)}
    assert ([kernel.calls for kernel in run.kernels], run.timeline.kernel_streams) == ([4, 1], 3)
    assert run.kernels[0].verdict == "memory"
    assert run.timeline.split_ns["compiling"] > run.timeline.split_ns["kernels"]
    assert sum(run.timeline.split_ns.values()) == run.timeline.wall_ns
    events = unpack(run.timeline.chunks)
    compiled = events[events["what"] == Activity.COMPILING][0]
    assert events[events["what"] == 0][0]["start_ns"] > compiled["start_ns"] + compiled["duration_ns"]


def test_a_program_that_nearly_fills_the_gpu_still_runs(profile, script):
    path = script("""
        launch()
        total = cuda.current_context().get_memory_info().free
        first = cuda.device_array(2**28, np.float32)
        double[2**20, 256](first)
        del first
        cuda.current_context().memory_manager.deallocations.clear()
        everything = cuda.device_array((total - 2**27) // 4, np.float32)
        double[2, 64](everything)
        cuda.synchronize()
    """)
    [run] = profile(path)[0].runs
    assert run.error is None
    assert run.kernels[1].verdict == "memory"
    assert run.kernels[2].value("total_time_ns")
    assert "too much" in run.kernels[2].missing["replay"]


@needs("cupy")
def test_cupy_views_keep_their_aliasing_and_its_kernels_appear(profile, script):
    path = script("""
        import cupy

        @cuda.jit
        def add(out, other):
            out[cuda.grid(1)] += other[cuda.grid(1)]

        whole = cupy.arange(1025, dtype=cupy.float32)
        for _ in range(3):
            add[2, 256](whole[1::2], whole[2::2])
        assert float((whole * 2).sum()) == 2 * (1024 * 1025 / 2 + 3 * 512 * 513)
    """)
    [run] = profile(path)[0].runs
    kernels = {kernel.name: kernel for kernel in run.kernels}
    assert (run.error, kernels["add"].calls, kernels["add"].value("gst_transactions")) == (None, 3, 16 * 8)
    foreign = next(kernel for name, kernel in kernels.items() if "multiply" in name)
    assert foreign.value("total_time_ns")
    assert foreign.value("theoretical_occupancy")


@needs("torch")
def test_pytorch_tensors_replay_and_its_graphs_still_record(profile, script):
    path = script("""
        import torch

        grid = torch.ones(64, 64, device="cuda")
        for _ in range(2):
            double[2, 32](cuda.as_cuda_array(grid[:, 3]))
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            grid += 1
            time.sleep(1.2)
        for _ in range(5):
            graph.replay()
        assert grid.sum().item() == 64 * 64 * 6 + 64 * 3
    """)
    [run] = profile(path)[0].runs
    kernels = {kernel.name: kernel for kernel in run.kernels}
    assert (run.error, kernels["double"].calls, kernels["double"].value("gld_transactions")) == (None, 2, 64)
    assert [kernel.calls for name, kernel in kernels.items() if "add" in name.lower()] == [5]


def test_times_arrive_while_the_gpu_is_never_idle(script):
    async def run():
        seen = []

        def changed():
            seen.extend(
                run.kernels[0].value("total_time_ns") for run in session.profile.runs if run.kernels and not run.stopped
            )

        session = Session(Settings(scope=Scope(duration_s=4.5)), changed, output=lambda _: None)
        body = "values = cuda.device_array(2**24, np.float32)\nwhile True: double[2**16, 256](values)"
        [made] = await session.run(script(body))
        await session.close()
        return made, set(seen) - {None}

    made, totals = asyncio.run(run())
    assert len(totals) >= 2
    assert made.kernels[0].verdict


@needs("torch")
def test_the_stretch_that_torchs_profiler_takes_is_stated_and_its_own_trace_is_whole(profile, script, tmp_path):
    path = script("""
        import torch

        a = torch.randn(2048, 2048, device="cuda")
        launch()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as theirs:
            for _ in range(10):
                a.cos()
            torch.cuda.synchronize()
        assert sum("cos" in event.name for event in theirs.events()) == 10
        a.exp()
    """)
    save(profile(path)[0], tmp_path / "saved.gpuwb")
    [run] = load(tmp_path / "saved.gpuwb").runs
    assert (run.error, run.trace_lost, run.timeline.wall_ns > 0) == (None, True, True)
    assert "took CUPTI over" in run.notes[0]
    assert run.kernels[1].verdict


def test_a_linked_modules_variables_and_numbas_allocator_survive_the_hand_over(profile, script):
    path = script("""
        from cuda.bindings import driver
        from numba.cuda import config

        def set_up(code):
            _, address, _ = driver.cuLibraryGetGlobal(code.handle, b"turns")
            driver.cuMemcpyHtoD(address, np.array([100_000], np.int32), 4)

        source = cuda.CUSource('''
            __device__ int turns;
            extern "C" __device__ int spin(float *result, float x) {
                for (int i = 0; i < turns; i++) x = x * 0.5f + 1;
                *result = x;
                return 0;
            }''', setup_callback=set_up)
        spin = cuda.declare_device("spin", "float32(float32)", link=source)

        @cuda.jit
        def linked(values):
            values[0] = spin(values[0])

        linked[1, 1](cuda.to_device(np.ones(1, np.float32)))
        config.CUDA_ENABLE_NRT = True

        @cuda.jit
        def allocating(values):
            values[0] = values[1:].size

        allocating[1, 1](cuda.to_device(np.ones(8)))
    """)
    [run] = profile(path)[0].runs
    kernels = {kernel.name: kernel for kernel in run.kernels}
    assert run.error is None
    assert kernels["linked"].value("time_ns") == pytest.approx(kernels["linked"].value("mean_time_ns"), rel=0.2)
    assert kernels["allocating"].value("time_ns")


def open_exclusive_backend(settings, progress):
    Gpu.is_exclusive = True
    return open_backend(settings, progress)


def test_in_exclusive_mode_each_program_has_the_gpu_alone_and_they_are_still_interleaved(script, tmp_path):
    body = """
        import pynvml
        launch()
        pynvml.nvmlInit()
        print("contexts", len(pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))))
    """
    backend = "tests.worker.test_on_gpu:open_exclusive_backend"
    start = f"import sys; sys.argv[1:5] = []; from workbench.worker.__main__ import main; main('{backend}')"
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{os.pathsep.join(sys.path)}" exec {sys.executable} -c "{start}" "$@"\n')
    python.chmod(0o755)

    async def compare():
        session = Session(Settings(python=str(python)), output=printed.append)
        try:
            runs = [(await session.run(script(body, name), keep=True))[0] for name in ("old.py", "new.py")]
            return await session.interleave([ResultRef(run.id, "0") for run in runs])
        finally:
            await session.close()

    printed = []
    timing = asyncio.run(compare())
    assert (len(timing.samples_ns), timing.agreements[0].verdict) == (2, "identical")
    assert len(set(re.findall(r"contexts (\d+)", "".join(printed)))) == 1


def test_every_kernel_is_replayed_though_numba_unloads_them_as_python_exits(profile, script):
    path = script("""
        values = cuda.to_device(np.ones(32))
        for step in range(12):  # Numba puts off the first ten unloadings
            def add(values):
                values[cuda.grid(1)] += 1
            add.__name__ = add.__qualname__ = f"add_{step}"
            cuda.jit(add)[1, 32](values)
    """)
    [run] = profile(path)[0].runs
    assert [kernel.status("replay") for kernel in run.kernels] == ["done"] * 12
