"""The doctor's probes. As a program, it runs the one that is named, and prints its answer or why it failed.

Each imports what it needs for itself, so that a missing library fails only the probes that use it.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import PurePath
from typing import TYPE_CHECKING

import msgspec

from workbench.doctor.facts import Card
from workbench.model.errors import DeviceError, WorkbenchError

if TYPE_CHECKING:
    from workbench.devices.interface import Device

_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_INTEGRATED_ATTRIBUTE = 18


def _ask(function: str, *arguments: object) -> None:
    """Through ctypes, because the driver and the GPUs decide which extra to install."""
    library, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_char_p()
    if status := getattr(library, function)(*arguments):
        library.cuGetErrorName(status, ctypes.byref(name))
        raise DeviceError(f"{function} gave {(name.value or b'an error').decode()} ({status})")


def _number(function: str, *arguments: object) -> int:
    number = ctypes.c_int()
    _ask(function, ctypes.byref(number), *arguments)
    return number.value


def driver() -> tuple[int, int]:
    version = _number("cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


def gpus() -> list[Card]:
    _ask("cuInit", 0)
    cards, name = [], ctypes.create_string_buffer(256)
    for ordinal in range(_number("cuDeviceGetCount")):
        device = _number("cuDeviceGet", ordinal)
        _ask("cuDeviceGetName", name, len(name), device)
        major, minor = (_number("cuDeviceGetAttribute", attribute, device) for attribute in _CAPABILITY_ATTRIBUTES)
        integrated = bool(_number("cuDeviceGetAttribute", _INTEGRATED_ATTRIBUTE, device))
        cards.append(Card(name.value.decode(), (major, minor), integrated))
    return cards


def _tool(name: str) -> str:
    from workbench.ptx.ptxas import find_tool

    path = find_tool(name)
    said = subprocess.run([path, "--version"], capture_output=True, text=True, check=True).stdout
    if not (release := re.search(r"release (\d+\.\d+)", said)):
        raise WorkbenchError(f"{path} does not give its version")
    return release[1]


def _library(name: str) -> str:
    from cuda import pathfinder

    try:
        return PurePath(pathfinder.load_nvidia_dynamic_lib(name).abs_path or name).name
    except pathfinder.DynamicLibNotFoundError as error:
        raise WorkbenchError(f"lib{name} was not found") from error


def _open(choice: str) -> "Device":
    """As the worker does."""
    from workbench.protocol.messages import Settings
    from workbench.recorder.backend import open_backend

    backend = open_backend(Settings(choice), lambda *_: None)
    backend.attach_numba()
    return backend.device


def _launch(choice: str) -> str:
    from workbench.capture.numba.probe_kernel import launch_probe_kernel

    device = _open(choice)
    launch_probe_kernel()
    return device.info.name


def timing() -> str:
    from workbench.devices.gpu.driver import Gpu
    from workbench.measure.timing import Timer

    timer = Timer(Gpu(0))
    start, _ = timer.reader(0)
    start()
    timer.gpu.synchronize()
    if not len(timer.tracer.take()[0]):
        raise DeviceError("CUPTI gave no record of a test kernel")
    return timer.gpu.info.name


def disassembly() -> str:
    """Assemble an empty kernel for GPU 0, and read its SASS."""
    from workbench.ptx.ptxas import module_header
    from workbench.ptx.sass import disassemble

    card = gpus()[0]
    disassemble(module_header(card.compute_capability) + ".visible .entry empty() { ret; }", "empty", None)
    return card.name


def monitor() -> str:
    """Say which of its readings NVML gives for GPU 0, or fail if it lacks any."""
    from workbench.devices.gpu.driver import Gpu
    from workbench.devices.gpu.nvml import GpuMonitor

    nvml = GpuMonitor(Gpu(0).uuid)
    readings = {"clock": nvml.clock_mhz(), "processes": nvml.other_processes()}
    if missing := [name for name, value in readings.items() if value is None]:
        raise DeviceError(f"NVML does not give the GPU's {' or '.join(missing)}")
    return " and ".join(readings)


def counters() -> str:
    """Only trying is certain: the driver weighs its setting, the process's capabilities, and access to device files."""
    from workbench.capture.numba.hooks import LaunchHooks
    from workbench.capture.numba.probe_kernel import launch_probe_kernel
    from workbench.measure.experiments.ncu import read_counters
    from workbench.measure.replay import Replay

    device = _open("auto")
    recorder = LaunchHooks(device)
    with recorder.recording():
        launch_probe_kernel()
    device.synchronize()
    [captured] = recorder.captured
    [read] = read_counters([Replay(captured, captured.snapshots[0].open())])
    if not read.metrics:
        raise DeviceError("ncu gave none of the counters that gpuwb reads")
    return ", ".join(read.metrics)


PROBES: dict[str, Callable[[], object]] = {
    "driver": driver,
    "gpus": gpus,
    "nvvm": lambda: _library("nvvm"),
    "nvrtc": lambda: _library("nvrtc"),
    "nvJitLink": lambda: _library("nvJitLink"),
    "ptxas": lambda: _tool("ptxas"),
    "nvdisasm": lambda: _tool("nvdisasm"),
    "cupti": lambda: _library("cupti"),
    "emulator": lambda: _launch("emulator"),
    "launch": lambda: _launch("auto"),
    "timing": timing,
    "disassembly": disassembly,
    "monitor": monitor,
    "counters": counters,
}


def main(name: str, limit_s: str) -> None:
    signal.setitimer(signal.ITIMER_REAL, 2 * float(limit_s))  # it ends even if its parent has gone
    output = os.dup(1)
    os.dup2(2, 1)  # libraries print too
    os.environ.pop("NUMBA_ENABLE_CUDASIM", None)  # as the worker does
    answer: tuple[object, str | None]
    try:
        answer = PROBES[name](), None
    except Exception as error:
        cause = str(error) if isinstance(error, WorkbenchError) else f"{type(error).__name__}: {error}"
        answer = None, " ".join(cause.split())[:400]
    os.write(output, b"\n" + msgspec.json.encode(answer))
    os._exit(0)  # Python's own exit would wait for a hung GPU


if __name__ == "__main__":
    main(*sys.argv[1:])
