"""Nsight Compute's counters for captured launches.

`ncu` cannot share a process with CUPTI, and running the target again would repeat its side effects. So the launches
are written to a nameless file, and a second process replays them under `ncu`.
"""

import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.measure.experiments.ncu_replay import write_launches
from workbench.measure.profiler import KernelProfiler
from workbench.measure.replay import Replay
from workbench.model.errors import Unsupported, without_folders
from workbench.model.profile import Figure

# Each metric's counter, and the factor that gives gpuwb's unit.
_COUNTERS = {
    "dram_bytes": ("dram__bytes.sum", 1),  # not every chip has dram__bytes_read and dram__bytes_write
    "l1_hit_rate": ("l1tex__t_sector_hit_rate.pct", 0.01),
    "l2_hit_rate": ("lts__t_sector_hit_rate.pct", 0.01),
    "achieved_occupancy": ("sm__warps_active.avg.pct_of_peak_sustained_active", 0.01),
}
_STALL = r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio"
_OPTIONS = ("--csv", "--page=raw", "--print-units=base", "--clock-control=none", "--section=WarpStateStats")


@dataclass(frozen=True)
class HardwareCounters:
    """One launch's hardware metrics, and the share of its warps' cycles in each stall reason."""

    metrics: dict[str, Figure]
    stalls: dict[str, float]


def add_hardware_counters(profilers: Sequence[KernelProfiler]) -> None:
    """Add Nsight Compute's counters to a run's kernels. One `ncu` serves them all, since starting it takes seconds."""
    replays = {each: each.replay for each in profilers if each.replay and not each.replay.follows_stored_pointers}
    found: dict[KernelProfiler, HardwareCounters] = {}
    reason = "it cannot be replayed in another process"
    if any(profiler.device.emulated for profiler in profilers):
        reason = "the emulator has no hardware counters"
    elif replays:
        try:
            found = dict(zip(replays, read_counters(list(replays.values())), strict=True))
        except Unsupported as error:
            reason = str(error)
    for profiler in profilers:
        if counters := found.get(profiler):
            profiler.update(stalls=counters.stalls)
            profiler.add_metrics(counters.metrics)
        else:
            profiler.mark_missing(reason, "hardware")


def read_counters(replays: Sequence[Replay]) -> list[HardwareCounters]:
    """Make each launch once under `ncu`, and return its counters."""
    ncu = shutil.which("ncu") or shutil.which("ncu", path="/usr/local/cuda/bin")
    if not ncu:
        raise Unsupported("Nsight Compute's ncu is not on PATH")
    names = ",".join(counter for counter, _ in _COUNTERS.values())
    environment = os.environ | {"LC_ALL": "C"}  # ncu writes numbers as the locale does
    try:
        with tempfile.TemporaryFile() as file:
            write_launches(replays, file)
            file.seek(0)
            command = [
                ncu,
                *_OPTIONS,
                f"--metrics={names}",
                sys.executable,
                "-m",
                "workbench.measure.experiments.ncu_replay",
            ]
            result = subprocess.run(command, stdin=file, env=environment, capture_output=True, text=True, check=False)
    except OSError as error:
        raise Unsupported(f"the launches could not be handed to ncu: {error.strerror}") from error
    table = [line for line in result.stdout.splitlines() if line.startswith('"')]
    rows = list(csv.DictReader(table))[1:]  # the first holds units
    if result.returncode or len(rows) != len(replays):
        raise Unsupported(_explain_failure(result.stdout + result.stderr))
    return [_parse_counters(row) for row in rows]


def _parse_counters(row: Mapping[str, str]) -> HardwareCounters:
    """Read one launch's row. A counter that this GPU lacks reads `n/a`, and is left out."""
    numbers = {name: float(text.replace(",", "")) for name, text in row.items() if re.fullmatch(r"[\d,]+\.?\d*", text)}
    metrics = {
        metric: Figure(factor * numbers[counter], "hardware")
        for metric, (counter, factor) in _COUNTERS.items()
        if counter in numbers
    }
    cycles = {}
    for name, value in numbers.items():
        if value and (match := re.fullmatch(_STALL, name)):
            cycles[match[1]] = value
    ranked = sorted(cycles, key=cycles.__getitem__, reverse=True)
    return HardwareCounters(metrics, {reason: cycles[reason] / sum(cycles.values()) for reason in ranked})


def _explain_failure(output: str) -> str:
    """Say why `ncu` failed, from what it printed."""
    if "ERR_NVGPUCTRPERM" in output:
        return (
            "the driver keeps its counters for administrators (ERR_NVGPUCTRPERM); "
            "one can open them with the module option NVreg_RestrictProfilingToAdminUsers=0"
        )
    said = re.findall(r"^==ERROR== (.*)", output, re.MULTILINE) or output.strip().splitlines()[-1:] or ["no reason"]
    return f"ncu failed: {without_folders(said[0])}"
