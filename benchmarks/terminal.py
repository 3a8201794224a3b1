"""A pseudo-terminal round the real command, which presses its keys and reads its screen."""

import codecs
import fcntl
import os
import re
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Sequence

SIZES = (80, 24), (160, 48)
GPUWB = sys.executable, "-m", "workbench"

_TOKEN = re.compile(r"\x1b\[(\d+);(\d+)H|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\].*?(?:\x07|\x1b\\)|([^\x1b]+)", re.DOTALL)
# An installed program has its bytecode cached.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def _take_terminal() -> None:
    """Make a new process hear of its terminal's resizes and hang-ups, even if this one runs under nohup."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


class Terminal:
    """Runs gpuwb, and keeps the text on its screen. Textual needs only cursor positioning and line breaks."""

    def __init__(
        self,
        arguments: Sequence[str],
        size: tuple[int, int] = SIZES[0],
        ssh: Sequence[str] = (),
        program: Sequence[str] = GPUWB,
    ) -> None:
        self.fd, child = os.openpty()
        self.received = 0  # bytes
        self._decoder, self._pending = codecs.getincrementaldecoder("utf-8")("replace"), ""
        self._x = self._y = 0
        self.resize(size)
        self.started_s = time.monotonic()
        self.process = subprocess.Popen(
            [*ssh, shlex.join([*program, *arguments])] if ssh else [*program, *arguments],
            stdin=child,
            stdout=child,
            stderr=child,
            env={name: value for name, value in ENVIRONMENT.items() if name not in ("COLUMNS", "LINES")}
            | {"TERM": "xterm-256color"},
            start_new_session=True,
            preexec_fn=_take_terminal,
        )
        os.close(child)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self.hang_up()
        try:
            self.process.wait(10)
        finally:
            self.process.kill()

    def hang_up(self) -> None:
        if self.fd >= 0:
            os.close(self.fd)
            self.fd = -1

    def resize(self, size: tuple[int, int]) -> None:
        columns, rows = size
        self._cells = [[" "] * columns for _ in range(rows)]
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    @property
    def text(self) -> str:
        return "\n".join("".join(row).rstrip() for row in self._cells)

    def press(self, keys: str) -> None:
        os.write(self.fd, keys.encode())

    def read(self, timeout_s: float) -> bool:
        """Take in what has been sent, and say whether anything was. Raises EOFError once the command has ended."""
        if not select.select([self.fd], [], [], timeout_s)[0]:
            return False
        try:
            data = os.read(self.fd, 1 << 20)
        except OSError:
            data = b""
        if not data:
            raise EOFError(f"gpuwb ended, leaving:\n{self.text}")
        self.received += len(data)
        stream, end = self._pending + self._decoder.decode(data), 0
        for token in _TOKEN.finditer(stream):
            if token.start() != end and "\x1b" not in stream[end + 1 :]:
                break  # an escape sequence that has not all arrived
            end = token.end()
            if token[1]:
                self._y, self._x = int(token[1]) - 1, int(token[2]) - 1
            self._write(token[3] or "")
        self._pending = stream[end:]
        return True

    def _write(self, text: str) -> None:
        for character in text:
            if character in "\r\n":
                self._x, self._y = 0, self._y + (character == "\n")
            elif self._y < len(self._cells) and self._x < len(self._cells[0]):
                self._cells[self._y][self._x] = character
                self._x += 1

    def wait_for(self, pattern: str, timeout_s: float = 120) -> float:
        """Seconds from the start of the command until the screen shows this."""
        deadline_s = time.monotonic() + timeout_s
        while not re.search(pattern, self.text):
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"the screen never showed {pattern!r}:\n{self.text}")
            self.read(0.1)
        return time.monotonic() - self.started_s

    def watch(self, duration_s: float) -> float:
        """Gives the bytes a second that were sent."""
        until_s, before = time.monotonic() + duration_s, self.received
        while (left_s := until_s - time.monotonic()) > 0:
            self.read(left_s)
        return (self.received - before) / duration_s

    def settle(self, quiet_s: float = 0.3) -> None:
        while self.read(quiet_s):
            pass
