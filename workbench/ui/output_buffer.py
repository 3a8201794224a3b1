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
    """Colours and other escape sequences are dropped. A progress bar takes one line."""

    def __init__(self) -> None:
        self._lines = deque([""], MOST_LINES)
        self._count = 1  # of all the lines, kept or not
        self._returned = False  # the next text replaces the last line
        self._held = ""  # an escape sequence that has not all arrived
        self._shown: tuple[str, ...] | None = ()

    def write(self, text: str) -> None:
        text, self._shown = self._held + text, None
        unfinished = _UNFINISHED.search(text, max(len(text) - _LONGEST_SEQUENCE, 0))
        text, self._held = (text[: unfinished.start()], unfinished[0]) if unfinished else (text, "")
        for index, part in enumerate(_UP.split(text)):
            if index % 2:
                self._go_up(int(part or 1))
            else:
                self._add(_SEQUENCE.sub("", part))

    @property
    def lines(self) -> tuple[str, ...]:
        """The first says how many were dropped, if any were."""
        if self._shown is None:
            kept, room = [], MOST_CHARACTERS
            for line in reversed(self._lines):
                if (room := room - len(line)) < 0:
                    break
                kept.append(line)
            if dropped := self._count - len(kept):
                kept.append(f"… {dropped:,} earlier lines were not kept")
            self._shown = tuple(reversed(kept if kept[0] else kept[1:]))
        return self._shown

    def _add(self, text: str) -> None:
        first, *rest = text.split("\n")
        self._continue(first)
        self._count += len(rest)
        if len(rest) > 1 and "\r" not in text and "\b" not in text and max(map(len, rest)) <= LONGEST_LINE:
            self._lines.extend(rest[:-1])  # a flood of plain lines needs no more
            del rest[:-1]
        for line in rest[-MOST_LINES:]:
            self._lines.append("")
            self._returned = False
            self._continue(line)

    def _continue(self, text: str) -> None:
        _, returned, last = text.rstrip("\r").rpartition("\r")
        if last:
            line = last if returned or self._returned else self._lines[-1] + last
            self._lines[-1] = _backspaced(line) if "\b" in last else line
            if len(self._lines[-1]) > LONGEST_LINE:
                self._lines[-1] = self._lines[-1][:LONGEST_LINE] + "…"
        self._returned = text.endswith("\r") if text else self._returned

    def _go_up(self, rows: int) -> None:
        """What is below the cursor is about to be written again."""
        for _ in range(min(rows, len(self._lines) - 1)):
            self._lines.pop()
            self._count -= 1
        self._returned = True


def _backspaced(line: str) -> str:
    kept: list[str] = []
    for character in line:
        if character == "\b":
            del kept[-1:]
        else:
            kept.append(character)
    return "".join(kept)
