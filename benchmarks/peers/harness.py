"""Each tool gets a process of its own, since CUPTI cannot be shared."""

import csv
import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

_CHILD = "import json, sys; from {} import {} as f; json.dump(f(*json.loads(sys.argv[2])), open(sys.argv[1], 'w'))"
_QUIET = {"NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS": "0"}
NCU_COMMAND = ["ncu", "--csv", "--page=raw", "--print-units=base", "--clock-control=none"]


def in_child(function, *arguments, under=()):
    """What a function returns in a new process, which `under` may wrap in a profiler."""
    with tempfile.NamedTemporaryFile("r") as result:
        code = _CHILD.format(sys.modules[function.__module__].__spec__.name, function.__name__)
        command = [*under, sys.executable, "-c", code, result.name, json.dumps(arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | _QUIET)
        return json.load(result)


def under_ncu(options, function, *arguments):
    """The function's result, and Nsight Compute's metrics for each launch made within `cuda.profiling()`."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "ncu.csv")
        ncu = [*NCU_COMMAND, "--profile-from-start=off", f"--log-file={log}", *options]
        return in_child(function, *arguments, under=ncu), read_ncu_log(log)


def read_ncu_log(log):
    """Each launch's columns, from the log file of `NCU_COMMAND`."""
    lines = [line for line in log.read_text().splitlines() if line.startswith('"')]
    rows = list(csv.DictReader(lines))[1:]  # the first holds units
    return [{name: _number(text) for name, text in row.items()} for row in rows]


def _number(text):
    try:
        return float(text.replace(",", ""))
    except ValueError:
        return text


def on_device(case):
    """A function that launches a case of (kernel, grid, block, arguments), with its arrays already on the GPU."""
    from numba import cuda

    kernel, grid, block, arguments = case
    arguments = [cuda.to_device(item) if isinstance(item, np.ndarray) else item for item in arguments]
    return lambda stream=0: kernel[grid, block, stream](*arguments)


@functools.cache
def gpu():
    from workbench.capture.numba.compiled import adapt_numba
    from workbench.devices.gpu.driver import Gpu

    adapt_numba()
    return Gpu(0)


def profiler_of(case, timer):
    """A case as the worker would have it once its run had ended."""
    from workbench.measure.call_choice import choose_calls, open_profilers
    from workbench.model.profile import Run
    from workbench.protocol.messages import Scope
    from workbench.recorder.run_recorder import RunRecorder

    device, launch = gpu(), on_device(case)
    execution = RunRecorder(device, timer, Scope(), Run("", "", "", device.info, ""), lambda _: None)
    with execution.watching():
        for _ in range(3):
            launch()
    finished, joined = execution.finish()
    [profiler] = open_profilers(choose_calls(joined, finished), device.info)
    return profiler


def replay_of(case):
    """A case ready for the experiments, without CUPTI, which `ncu` needs for itself."""
    from workbench.capture.hooks import LaunchHooks
    from workbench.measure.replay import Replay

    recorder, launch = LaunchHooks(gpu()), on_device(case)
    with recorder.recording():
        launch()
    [captured] = recorder.captured
    return Replay(captured, captured.snapshots[0].open())


def show(title, columns, rows):
    table = Table(*columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=200, markup=False).print(title, table)
