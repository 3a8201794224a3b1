"""Carries launches to a process that runs under `ncu`. As a program, it makes each launch on its stdin once."""

import sys
from collections.abc import Sequence
from typing import IO

import msgspec
import numpy as np

from workbench.capture.packing import PackedLaunch, pack_launch, read_contents, unpack_launch
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Device
from workbench.measure.replay import Replay


def write_launches(replays: Sequence[Replay], file: IO[bytes]) -> None:
    """Write each launch as a line of JSON, and then its buffers."""
    for replay in replays:
        snapshot = replay.launch.as_snapshot()
        file.write(msgspec.json.encode(pack_launch(replay.captured, snapshot)) + b"\n")
        file.writelines(read_contents(snapshot))


def launch_all(device: Device, file: IO[bytes]) -> None:
    """Read each launch that `write_launches` wrote, and make it once."""
    while line := file.readline():
        packed = msgspec.json.decode(line, type=PackedLaunch)
        contents = [np.frombuffer(file.read(size), np.uint8) for size in packed.sizes]
        captured, snapshot = unpack_launch(packed, contents, device)
        launch = snapshot.open()
        launch.restore()
        device.launch(launch.original, captured.shape, launch.params)
        device.synchronize()


if __name__ == "__main__":
    launch_all(Gpu(0), sys.stdin.buffer)
