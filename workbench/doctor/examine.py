"""Gathers the doctor's findings. It runs where the worker would, and gives each probe a process and a time limit."""

import contextlib
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from workbench.doctor.facts import COMPILER, PACKAGES, VARIABLES, MachineFacts
from workbench.model.errors import UsageError
from workbench.protocol.messages import Settings
from workbench.session.worker_process import through
from workbench.system.driver import driver_present

_MARK = b"gpuwb findings: "  # a login script may print before it
_WITHOUT_GPU = ("emulator", *COMPILER, "cupti")
_DRIVER_SETTINGS = Path("/proc/driver/nvidia/params")


def examine(settings: Settings) -> MachineFacts:
    """Only the probes have a time limit, since `--via` may wait in a queue or for a password."""
    python = settings.python or sys.executable
    command = through(settings.via, [python, "-P", "-m", __name__, str(settings.timeout_s)])
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise UsageError(f"cannot start {command[0]}: {error.strerror}") from error
    try:
        return msgspec.json.decode(result.stdout.partition(_MARK)[2].partition(b"\n")[0], type=MachineFacts)
    except msgspec.DecodeError as error:
        said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise UsageError(
            f"cannot examine {python}: {said or f'{command[0]} gave no answer, and status {result.returncode}'}. "
            "It must be a Python that has this version of gpuwb; choose one with --python"
        ) from error


def _probe(name: str, limit_s: float) -> tuple[Any, str | None]:
    """Its answer, or why it failed. A process that is stuck in the driver cannot be killed, so it is not waited for."""
    command = [sys.executable, "-P", "-m", "workbench.doctor.probes", name, str(limit_s)]
    with tempfile.TemporaryFile() as file:
        process = subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL, start_new_session=True)
        try:
            status = process.wait(limit_s)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return None, f"it gave no answer in {limit_s:g} s (--timeout allows longer)"
        file.seek(0)
        try:
            return msgspec.json.decode(file.read().rpartition(b"\n")[2], type=tuple[Any, str | None])
        except msgspec.DecodeError:
            return None, f"it crashed: {signal.strsignal(-status) if status < 0 else f'status {status}'}"


def _counters_restricted() -> bool | None:
    """WSL and some containers do not show the setting."""
    with contextlib.suppress(OSError):
        if match := re.search(r"^RmProfilingAdminOnly: *(\d+)", _DRIVER_SETTINGS.read_text(), re.MULTILINE):
            return bool(int(match[1]))
    return None


def _packages() -> dict[str, str]:
    versions = {}
    for name in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def gather(limit_s: float) -> MachineFacts:
    found: dict[str, Any] = {}
    failed: dict[str, str] = {}

    def passes(name: str) -> bool:
        answer, error = _probe(name, limit_s)
        found.update({name: answer}) if error is None else failed.update({name: error})
        return error is None

    present = driver_present()
    with ThreadPoolExecutor(3) as pool:
        beside = pool.map(passes, _WITHOUT_GPU)
        # In turn, because a GPU may admit only one process at a time.
        if present and passes("driver") and passes("gpus") and found["gpus"]:
            passes("disassembly")
            if passes("launch"):
                passes("timing")
                passes("monitor")
                passes("counters")
        list(beside)
    findings = {
        "system": sys.platform,
        "python": platform.python_version(),
        "executable": sys.executable,
        "variables": {name: os.environ[name] for name in VARIABLES if name in os.environ},
        "packages": _packages(),
        "driver_present": present,
        "driver_cuda": found.pop("driver", None),
        "gpus": found.pop("gpus", ()),
        "counters_restricted": _counters_restricted(),
        "found": dict(sorted(found.items())),
        "failed": dict(sorted(failed.items())),
    }
    return msgspec.convert(findings, MachineFacts)


if __name__ == "__main__":
    sys.stdout.buffer.write(_MARK + msgspec.json.encode(gather(min(float(sys.argv[1]), 86400))) + b"\n")
