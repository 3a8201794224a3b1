"""Gathers facts for the doctor. It runs where the worker would, and gives each probe a process and a time limit."""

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

from workbench.doctor.facts import COMPILER, PACKAGES, VARIABLES, FailureCause, MachineFacts, ProbeResult
from workbench.model.errors import UsageError
from workbench.protocol.messages import Settings
from workbench.session.worker_process import wrap_in_via
from workbench.system.driver import driver_present

_MARK = b"gpuwb findings: "  # a login script may print before it
_WITHOUT_GPU = ("emulator", *COMPILER, "cupti")
_DRIVER_SETTINGS = Path("/proc/driver/nvidia/params")


def examine(settings: Settings) -> MachineFacts:
    """Gather the facts in the Python that would run the worker.

    Only the probes have a time limit, since `--via` may wait in a queue or for a password.
    """
    python = settings.python or sys.executable
    command = wrap_in_via(settings.via, [python, "-P", "-m", __name__, str(settings.timeout_s)])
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


def _run_probe_process(name: str, limit_s: float) -> ProbeResult:
    """Run one probe in a process of its own.

    A process that is stuck in the driver cannot be killed, so it is not waited for.
    """
    command = [sys.executable, "-P", "-m", "workbench.doctor.probes", name, str(limit_s)]
    with tempfile.TemporaryFile() as file:
        process = subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL, start_new_session=True)
        try:
            status = process.wait(limit_s)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return ProbeResult(error=f"it gave no answer in {limit_s:g} s (--timeout allows longer)")
        file.seek(0)
        try:
            return msgspec.json.decode(file.read().rpartition(b"\n")[2], type=ProbeResult)
        except msgspec.DecodeError:
            ending = signal.strsignal(-status) if status < 0 else f"status {status}"
            return ProbeResult(error=f"it crashed: {ending}")


def _counters_restricted() -> bool | None:
    """Read whether the driver keeps the counters to administrators. WSL and some containers do not show it."""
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
    """Run every probe that this machine allows, each within the time limit."""
    found: dict[str, Any] = {}
    failed: dict[str, str] = {}
    causes: dict[str, FailureCause] = {}

    def run_probe(name: str) -> bool:
        """Run a probe and keep its result. Return whether it succeeded."""
        result = _run_probe_process(name, limit_s)
        if result.error is None:
            found[name] = result.answer
            return True
        failed[name] = result.error
        if result.cause:
            causes[name] = result.cause
        return False

    present = driver_present()
    with ThreadPoolExecutor(3) as pool:
        beside = pool.map(run_probe, _WITHOUT_GPU)
        # One by one, because a GPU may admit only one process at a time.
        if present and run_probe("driver") and run_probe("gpus") and found["gpus"]:
            run_probe("disassembly")
            if run_probe("launch"):
                run_probe("timing")
                run_probe("monitor")
                run_probe("counters")
        list(beside)
    facts = {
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
        "causes": dict(sorted(causes.items())),
    }
    return msgspec.convert(facts, MachineFacts)


if __name__ == "__main__":
    sys.stdout.buffer.write(_MARK + msgspec.json.encode(gather(min(float(sys.argv[1]), 86400))) + b"\n")
