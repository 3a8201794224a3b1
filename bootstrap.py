#!/usr/bin/env python3
"""Run a command from the project's own environment, setting that up first if need be.

    python3 bootstrap.py gpuwb [ARGS]
    python3 bootstrap.py pytest [ARGS]

GPUWB_CUDA=cu12 or cu13 overrides the choice of CUDA libraries, for installing on one machine to run on another.
"""

import ctypes
import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STAMP = VENV / "bootstrap.json"

OLDEST_PYTHON = (3, 11)
CUDA_13 = 13000  # as the driver reports it
TURING = (7, 5)  # the oldest GPU that CUDA 13 compiles for
CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


class SetUpError(Exception):
    pass


def driver_version() -> "int | None":
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    return version.value if driver.cuDriverGetVersion(ctypes.byref(version)) == 0 else None


def compute_capabilities() -> "list[tuple[int, int]]":
    driver = ctypes.CDLL("libcuda.so.1")
    count, device, major, minor = (ctypes.c_int() for _ in range(4))
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    capabilities = []
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_ATTRIBUTES[0], device)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_ATTRIBUTES[1], device)
        capabilities.append((major.value, minor.value))
    return capabilities


def choose_cuda(version: "int | None") -> str:
    chosen = os.environ.get("GPUWB_CUDA")
    if chosen in ("cu12", "cu13"):
        return chosen
    if chosen:
        raise SetUpError(f"GPUWB_CUDA must be cu12 or cu13, not {chosen!r}")
    if version is None:
        return "cu13"
    return "cu12" if version < CUDA_13 or any(cc < TURING for cc in compute_capabilities()) else "cu13"


def step(*command: "str | Path", failure: str) -> None:
    """stdout and stdin belong to the command that follows the set-up."""
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, cwd=ROOT).returncode:
        raise SetUpError(failure)


def create_environment() -> None:
    package = f"python{sys.version_info[0]}.{sys.version_info[1]}-venv"
    advice = f"If Python's venv or ensurepip module is missing, install it; on Debian or Ubuntu: apt install {package}"
    step(sys.executable, "-m", "venv", VENV, failure=f"could not create {VENV}. {advice}")


def remove_cuda() -> None:
    """CUDA 12's and 13's packages have different names, so installing one set would leave the other to be found."""
    names = [path.name.partition("-")[0] for path in VENV.glob("lib/*/site-packages/*.dist-info")]
    stale = [name for name in names if name.startswith(("nvidia_", "cuda_"))]
    if stale:
        step(PYTHON, "-m", "pip", "uninstall", "--quiet", "--yes", *stale, failure="pip could not remove the old CUDA")


def set_up(develop: bool) -> None:
    usable = PYTHON.exists() and (VENV / "bin" / "pip").exists()
    try:
        before = json.loads(STAMP.read_text()) if usable else {}
    except (OSError, ValueError):
        before = {}
    # Asking a GPU for its compute capability can take seconds, so ask again only when the machine is different.
    version = driver_version()
    machine = [version, os.uname().nodename, os.environ.get("CUDA_VISIBLE_DEVICES"), os.environ.get("GPUWB_CUDA")]
    cuda = before["cuda"] if before.get("machine") == machine else choose_cuda(version)
    develop = develop or before.get("develop", False)
    wanted = {
        "project": [str(ROOT), zlib.crc32((ROOT / "pyproject.toml").read_bytes())],
        "cuda": cuda,
        "develop": develop,
    }
    if any(before.get(key) != value for key, value in wanted.items()):
        extras = f"{cuda},dev" if develop else cuda
        print(f"Installing gpuwb[{extras}] in {VENV}. This is done once, and can take minutes.", file=sys.stderr)
        if not usable:
            create_environment()
        else:
            STAMP.write_text(json.dumps({"cuda": before.get("cuda")}))  # an interrupted install is not a finished one
        if before.get("cuda") not in (None, cuda):
            remove_cuda()
        options = "--disable-pip-version-check", "--quiet", "--editable"
        step(PYTHON, "-m", "pip", "install", *options, f".[{extras}]", failure="pip failed; its reason is above")
    if before != {**wanted, "machine": machine}:
        STAMP.write_text(json.dumps({**wanted, "machine": machine}))


def main(arguments: "list[str]") -> int:
    if not arguments or arguments[0].startswith("-"):
        print(__doc__, file=sys.stderr)
        return 2
    try:
        if sys.version_info < OLDEST_PYTHON:
            raise SetUpError(f"gpuwb needs Python 3.11 or later, and this is {sys.version.split()[0]}")
        if os.name != "posix":
            raise SetUpError("on Windows, run gpuwb inside WSL")
        set_up(develop=arguments[0] != "gpuwb")
        os.environ["PATH"] = str(PYTHON.parent) + os.pathsep + os.environ.get("PATH", os.defpath)
        program = PYTHON.parent / arguments[0]
        if not program.is_file():
            raise SetUpError(f"there is no command {arguments[0]} in {PYTHON.parent}")
        os.execv(program, [str(program), *arguments[1:]])
    except (SetUpError, OSError) as error:
        print(f"bootstrap: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
