"""Runs a program on the GPU, alone or under gpuwb, with the compilers' caches in a folder of its own."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest

from workbench.model.file import load

PROGRAMS = Path(__file__).with_name("programs")
ROOT = Path(__file__).parents[3]
ON_GPU = [pytest.mark.gpu, pytest.mark.slow]

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
needs_cupy = pytest.mark.skipif(not find_spec("cupy"), reason="needs CuPy")
needs_triton = pytest.mark.skipif(not (find_spec("torch") and find_spec("triton")), reason="needs PyTorch and Triton")


@dataclass
class Finished:
    """A command that has ended, and the folder in which it ran."""

    done: subprocess.CompletedProcess
    folder: Path

    @property
    def results(self):
        """What the program printed as `RESULT name value`, by name. gpuwb passes it on to standard error."""
        lines = (self.done.stdout + self.done.stderr).splitlines()
        return dict(line.split(maxsplit=2)[1:] for line in lines if line.startswith("RESULT "))

    @property
    def document(self):
        assert self.done.stdout, self.done.stderr
        return json.loads(self.done.stdout)

    @property
    def run(self):
        return self.document["runs"][0]

    def find_kernels(self, name):
        return [kernel for kernel in self.run["kernels"] if kernel["name"] == name]

    def find_kernel(self, name):
        [kernel] = self.find_kernels(name)
        return kernel

    def find_compiler(self, kernel):
        """Read a kernel's compiler from the saved profile."""
        [saved] = (item for item in load(self.folder / "saved.gpuwb").runs[0].kernels if item.id == kernel["id"])
        return saved.compiler

    def list_cache(self, library):
        """List the files in a library's cache, with each cubin's size. The others hold the folder's own path."""
        cache = self.folder / library
        files = (path for path in cache.rglob("*") if path.is_file())
        return {path.relative_to(cache): path.stat().st_size if path.suffix == ".cubin" else None for path in files}


def execute(folder, *command):
    variables = {"CUPY_CACHE_DIR": "cupy", "TRITON_CACHE_DIR": "triton", "XDG_STATE_HOME": "state"}
    variables["TORCHINDUCTOR_CACHE_DIR"] = "inductor"
    environment = os.environ | {name: str(folder / part) for name, part in variables.items()}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    return Finished(done, folder)


def run_alone(folder, program):
    finished = execute(folder, sys.executable, "-P", PROGRAMS / program)
    assert finished.done.returncode == 0, finished.done.stderr
    return finished


def gpuwb(folder, command, *words):
    options = "--device", "0", "--format", "json", "-o", "saved.gpuwb"
    return execute(folder, sys.executable, "-P", "-m", "workbench", command, *options, *words)


def metric(kernel, name):
    assert name in kernel["metrics"], kernel["missing"]
    return kernel["metrics"][name]["value"]


def count_sectors(kernel):
    """Give a kernel's global load and store sectors."""
    return metric(kernel, "gld_transactions"), metric(kernel, "gst_transactions")


def assert_replayed(kernel):
    """Assert that its cold and warm times are near those of the program's own launches."""
    assert {"cold", "warm"} <= kernel.get("timings", {}).keys(), kernel["missing"]
    low_ns, high_ns = 0.7 * metric(kernel, "min_time_ns") - 3000, 1.5 * metric(kernel, "max_time_ns") + 3000
    for cache, timing in kernel["timings"].items():
        assert low_ns < timing["median_ns"] < high_ns, (kernel["name"], cache)
