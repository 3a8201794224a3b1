"""Each compiler's program, and the ways to run one: alone, under Nsight Compute, side by side, or line by line."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.peers.harness import NCU_COMMAND, read_ncu_log
from benchmarks.where.harness import TIMEOUT_S, Bench, Output, carrying_on

FOLDER = Path(__file__).with_name("programs")
PROGRAMS = {
    "mlir": FOLDER / "mlir_kernels.py",
    "cupy-raw": FOLDER / "cupy_raw.py",
    "cupy-generated": FOLDER / "cupy_generated.py",
    "triton": FOLDER / "triton_kernels.py",
    "torch-compile": FOLDER / "torch_compile.py",
    "cu": FOLDER / "cuda_cpp.cu",
}


@dataclass
class CompilerBench(Bench):
    """A `Bench` for the chosen compilers. `prepared` holds the results of the untimed runs, which come first."""

    jobs: int = 1
    compilers: tuple[str, ...] = tuple(PROGRAMS)
    prepared: dict = field(default_factory=dict)

    def side_by_side(self, tasks):
        """Call each of these named functions, `jobs` at a time. Give the results of those that succeed, by name."""
        results = {}

        def call(name):
            with carrying_on(name):
                results[name] = tasks[name]()

        with ThreadPoolExecutor(self.jobs) as pool:
            list(pool.map(call, tasks))
        return results

    def plain_command(self, compiler):
        """Give the command that runs a compiler's program without gpuwb. A .cu file is built the first time."""
        source, built = PROGRAMS[compiler], self.folder / compiler
        if source.suffix != ".cu":
            return [sys.executable, source]
        if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
            require_success(self.execute(f"{compiler}-nvcc", ["nvcc", "-arch=native", source, "-o", built]))
        return [built]

    def under_ncu(self, name, options, command):
        """Run a command under Nsight Compute. Give each launch's columns, and the command's output."""
        log = self.folder / f"{name}.csv"
        log.unlink(missing_ok=True)
        ncu = [*NCU_COMMAND, "--target-processes=application-only", f"--log-file={log}", *options]
        output = self.execute(name, [*ncu, *command])
        if not log.exists() or not (launches := read_ncu_log(log)):
            said = log.read_text()[-300:] if log.exists() else ""
            raise RuntimeError(f"ncu measured nothing: {said} {output.stderr[-400:]}")
        return launches, output

    def watch(self, name, command, until=None):
        """Run a command, and end it after any line that starts with `until`.

        Give its output, and each line of its standard error with the seconds at which that came.
        """
        out, err, lines = self.folder / f"{name}.out", self.folder / f"{name}.err", []
        started_s = time.perf_counter()
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE, text=True, errors="replace"
            )
            watchdog = threading.Timer(TIMEOUT_S, process.kill)
            watchdog.daemon = True
            watchdog.start()
            for line in process.stderr:
                lines.append((time.perf_counter() - started_s, line))
                stderr.write(line)
                if until and line.startswith(until):
                    process.terminate()
            process.wait()
            watchdog.cancel()
        return Output(process.returncode, out.read_text(), err.read_text(), time.perf_counter() - started_s), lines


def require_success(output):
    """Give a command's output, or raise with the end of its errors if it failed."""
    if output.status:
        raise RuntimeError(f"exit status {output.status}: {output.stderr[-600:]}")
    return output


def say_met(is_met):
    return "met" if is_met else "MISSED"
