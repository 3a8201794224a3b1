"""Run scripts under Python and under gpuwb, and keep what they print."""

import contextlib
import json
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
MD = HERE.parents[1] / "tests" / "programs" / "md" / "md.py"
GPUWB = [sys.executable, "-m", "workbench"]
TIMEOUT_S = 150


@dataclass
class Output:
    """What a command printed, and how it ended."""

    status: int
    stdout: str
    stderr: str
    seconds: float

    def read_number(self, label):
        """Read the number that the script printed after `label`. gpuwb passes it on to standard error."""
        found = re.search(rf"^{label} ([\d.e+-]+)", self.stderr + "\n" + self.stdout, re.MULTILINE)
        if not found:
            raise RuntimeError(f"no {label} line, exit status {self.status}: {self.stderr[-600:]}")
        return float(found[1])


@dataclass
class Bench:
    """Runs commands, and keeps their output in `folder`."""

    folder: Path
    tiny: bool
    jobs: int = 1  # the commands that may run side by side

    @property
    def script_arguments(self):
        return ["--tiny"] if self.tiny else []

    @property
    def md_arguments(self):
        return ["--steps", "2", "--side", "5"] if self.tiny else ["--steps", "40"]

    def execute(self, name, command):
        """Run a command, with its output in NAME.out and NAME.err."""
        out, err = self.folder / f"{name}.out", self.folder / f"{name}.err"
        started = time.perf_counter()
        with out.open("w") as stdout, err.open("w") as stderr:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, timeout=TIMEOUT_S)
        return Output(done.returncode, out.read_text(), err.read_text(), time.perf_counter() - started)

    def profile(self, name, script, arguments):
        """Profile a script into NAME.gpuwb. Return its run's JSON, and the command's output."""
        saved = self.folder / f"{name}.gpuwb"
        saved.unlink(missing_ok=True)
        output = self.execute(name, [*GPUWB, "run", script, "--format", "json", "-o", saved, "--", *arguments])
        if not output.stdout:
            raise RuntimeError(f"no JSON, exit status {output.status}: {output.stderr[-600:]}")
        run = json.loads(output.stdout)["runs"][0]
        if run["error"]:
            print(f"{name} ended with an error: {run['error'][-400:]}")
        return run, output


@contextlib.contextmanager
def carrying_on(name):
    """Print a failure, and go on."""
    try:
        yield
    except Exception as error:
        print(f"FAILED {name}: {type(error).__name__}: {error}")


def marked_lines(script, mark):
    """List the numbers of the lines that end with the comment `mark`."""
    lines = script.read_text().splitlines()
    return [number for number, text in enumerate(lines, 1) if text.endswith(f"# {mark}")]


def is_in(place, script):
    """Tell whether a JSON object's `file` is the script."""
    return Path(place.get("file") or "").name == script.name


def kernel_metric(kernel, name):
    """Give a kernel's metric, or 0 if it is unknown."""
    return kernel["metrics"].get(name, {}).get("value", 0)
