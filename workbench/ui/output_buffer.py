"""The end of what a program has printed, as lines: in bounded memory, and with nothing that drives a terminal."""

import re
from collections import deque

MOST_LINES, MOST_CHARACTERS = 2000, 200_000
LONGEST_LINE = 2000

_UP = re.compile(r"\x1b\[(\d{0,3})A")
_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0B])")
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|\()?\Z")
_LONGEST_SEQUENCE = 256


class OutputBuffer:
    """Keeps a program's last lines.

    Colours and other escape sequences are dropped, and a progress bar takes one line.
    """

    def __init__(self) -> None:
        self._lines = deque([""], MOST_LINES)
        self._count = 1  # of all the lines, kept or not
        self._returned = False  # the next text replaces the last line
        self._partial_escape = ""  # an escape sequence that has not all arrived
        self._cached_lines: tuple[str, ...] | None = ()

    def write(self, text: str) -> None:
        """Take in more of the output, which may end in the middle of a line or an escape sequence."""
        text, self._cached_lines = self._partial_escape + text, None
        unfinished = _UNFINISHED.search(text, max(len(text) - _LONGEST_SEQUENCE, 0))
        self._partial_escape = unfinished[0] if unfinished else ""
        text = text.removesuffix(self._partial_escape)
        for index, part in enumerate(_UP.split(text)):
            if index % 2:
                self._go_up(int(part or 1))
            else:
                self._add_text(_SEQUENCE.sub("", part))

    @property
    def lines(self) -> tuple[str, ...]:
        """The lines that are kept. The first says how many were dropped, if any were."""
        if self._cached_lines is None:
            kept, room = [], MOST_CHARACTERS
            for line in reversed(self._lines):
                room -= len(line)
                if room < 0:
                    break
                kept.append(line)
            if dropped := self._count - len(kept):
                kept.append(f"… {dropped:,} earlier lines were not kept")
            if not kept[0]:  # nothing has been printed since the last newline
                del kept[0]
            self._cached_lines = tuple(reversed(kept))
        return self._cached_lines

    def _add_text(self, text: str) -> None:
        """Add text that has no escape sequences."""
        first, *rest = text.split("\n")
        self._continue_line(first)
        self._count += len(rest)
        if len(rest) > 1 and "\r" not in text and "\b" not in text and max(map(len, rest)) <= LONGEST_LINE:
            self._lines.extend(rest[:-1])  # a flood of plain lines needs no more
            del rest[:-1]
        for line in rest[-MOST_LINES:]:
            self._lines.append("")
            self._returned = False
            self._continue_line(line)

    def _continue_line(self, text: str) -> None:
        """Add text to the last line. A carriage return starts the line again."""
        _, returned, last = text.rstrip("\r").rpartition("\r")
        if last:
            line = last if returned or self._returned else self._lines[-1] + last
            self._lines[-1] = _apply_backspaces(line) if "\b" in last else line
            if len(self._lines[-1]) > LONGEST_LINE:
                self._lines[-1] = self._lines[-1][:LONGEST_LINE] + "…"
        if text:
            self._returned = text.endswith("\r")

    def _go_up(self, rows: int) -> None:
        """Drop the lines below a cursor that has moved up, since they are about to be written again."""
        for _ in range(min(rows, len(self._lines) - 1)):
            self._lines.pop()
            self._count -= 1
        self._returned = True


def _apply_backspaces(line: str) -> str:
    kept: list[str] = []
    for character in line:
        if character == "\b":
            del kept[-1:]
        else:
            kept.append(character)
    return "".join(kept)
