"""Cleans up after a process that ends without doing so itself: by `os._exit`, a crash or SIGKILL."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

# A tool that outlives the process can add a file while `rm` runs, but not once the folder has gone.
_REMOVE_FOLDER = 'for attempt in 1 2 3 4 5; do command -p rm -rf -- "$1" && break; done'


class Guard:
    """A shell in a session of its own, which runs a command if this process ends before it calls `release`."""

    def __init__(self, command: str, argument: str) -> None:
        """The command gets the argument as `$1`."""
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"read released || {command}", "gpuwb-guard", argument],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def release(self) -> None:
        """End the shell without running the command."""
        self._shell.communicate(b"\n")


def guard_process_group(group: int) -> Guard:
    """Have a process group killed if this process ends first."""
    return Guard('kill -s KILL -- -"$1"', str(group))


class TemporaryFolder:
    """A private folder, removed at the end of its `with` block, or else just after this process ends.

    Its guard is a child of this process, so end the block before the user's program runs, which may wait for children.
    """

    def __init__(self) -> None:
        self.path = Path(tempfile.gettempdir(), f"gpuwb-{os.urandom(8).hex()}")
        self._guard = Guard(_REMOVE_FOLDER, str(self.path))  # first, so that the folder is never without one
        self.path.mkdir(mode=0o700)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._guard.release()
