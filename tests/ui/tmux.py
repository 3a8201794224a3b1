"""The real command in a private tmux server, and a script for it to run."""

import os
import re
import shlex
import subprocess
import time

from benchmarks.terminal import GPUWB
from workbench.model.file import load

SCALE = """\
import os, sys, time
import numpy as np
from numba import cuda

@cuda.jit
def scale(out, values):
    i = cuda.grid(1)
    # gpuwb: begin load
    value = values[4 * i]
    # gpuwb: end
    out[i] = 2 * value

out, values = cuda.device_array(128, "f4"), cuda.to_device(np.ones(512, "f4"))
for count in 1, 2, 3:
    scale[2, 64](out, values)
    print(f"\\rlaunched {count}", end="")
print()
time.sleep(0 if os.path.exists("hurry") else float(sys.argv[1]))
"""


class Tmux:
    """Its pane outlasts the command, and then shows the exit status."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments):
        server = ["tmux", "-u", "-S", self.folder / "tmux", "-f", os.devnull]
        return subprocess.check_output([*server, *arguments], text=True, cwd=self.folder)

    def start(self, *arguments):
        self.open([*GPUWB, "run", "--device", "emulator", *arguments])

    def open(self, command):
        """The file `pid` gets the command's process id, and `sent` all that it sends."""
        shell = f"sh -c {shlex.quote(f'echo $$ > pid; exec {shlex.join(command)}')}; echo status $?; cat"
        session = "new-session", "-d", "-x", "80", "-y", "24", "-e", f"XDG_STATE_HOME={self.folder}", "sh", "-c", shell
        self(*session, ";", "pipe-pane", f"cat > {shlex.quote(str(self.folder / 'sent'))}")

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())

    def press(self, *keys):
        self("send-keys", *keys)

    def sees(self, pattern, options="-pJ"):
        return wait(
            lambda: re.search(pattern, self("capture-pane", options), re.DOTALL), lambda: self("capture-pane", "-p")
        )

    def saved(self):
        return list(self.folder.glob("gpuwb/*.gpuwb"))

    def list_ended_runs(self):
        """List the saved runs that were interrupted. An earlier save holds one that is still going."""
        return [run for path in self.saved() for run in load(path).runs if run.error]


def wait(condition, evidence=str):
    deadline_s = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline_s, f"waited in vain:\n{evidence()}"
        time.sleep(0.05)
    return found
