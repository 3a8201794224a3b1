"""A text file's lines, read a block at a time so that a long trace is never in memory whole."""

import codecs
import re
from collections.abc import Iterator
from typing import TextIO

from workbench.model.errors import COLOURS

LONGEST_LINE = 2**17  # characters; the csv module allows no longer cell
COMMENT = re.compile(r"""^[ \t]*+(?:(?:#++|//++|>++)(?![^\s="-])|\*(?= ))""", re.MULTILINE)  # or a quotation
_BLOCK = 2**20
_ONE_CELL = re.compile(r'^"([^"\n]*+(?:""[^"\n]*+)*+)";*$', re.MULTILINE)


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    """Decode bytes that are not valid Unicode as Windows-1252."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


AS_WINDOWS = "gpuwb-cp1252"  # for bytes that are not Unicode, as in Excel's plain CSV
codecs.register_error(AS_WINDOWS, _as_windows)


class Unreadable(Exception):
    """Why a file cannot be imported. The file's name, and the command for a better file, are added later."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(f"line {line:,}: {cause}" if line else cause)


class Source(Iterator[str]):
    """A text file's lines, with look-ahead and line numbers."""

    def __init__(self, file: TextIO, uncomment: bool = False) -> None:
        """Read from `file`. With `uncomment`, the marks that begin comments become spaces."""
        self._uncomment = uncomment
        self.number = 0  # of the last line taken
        self.unterminated = ""  # the file's last line, once it has been seen, if it has no line end
        self._file, self._at = file, 0
        self._lines: list[str] = []
        self._in_one_column: bool | None = None  # as a spreadsheet that expects semicolons opens and saves CSV

    def peek(self, count: int) -> list[str]:
        """Return the next `count` lines, or as many as are left, without taking them."""
        while len(self._lines) - self._at < count and (text := self._file.read(_BLOCK)):
            text = (text + self._file.readline(LONGEST_LINE + 1)).replace("\N{NO-BREAK SPACE}", " ").replace("\0", " ")
            if self._in_one_column is None:
                self._in_one_column = any('"",""' in line[1] for line in _ONE_CELL.finditer(text))
            if self._in_one_column:
                text = _ONE_CELL.sub(lambda line: line[1].replace('""', '"'), text)
            if self._uncomment:
                text = COMMENT.sub(lambda mark: " " * len(mark[0]), text)
            lines = (COLOURS.sub("", text) if "\x1b" in text else text).split("\n")
            self._lines, self._at = self._lines[self._at :], 0
            longest = max(lines, key=len)
            if len(longest) > LONGEST_LINE:
                number = self.number + len(self._lines) + lines.index(longest) + 1
                raise Unreadable(f"it is longer than the limit of {LONGEST_LINE:,} characters", number)
            self.unterminated = lines[-1]
            self._lines += lines if lines[-1] else lines[:-1]
        return self._lines[self._at : self._at + count]

    def skip(self, count: int) -> None:
        """Take lines that `peek` has returned."""
        self._at += count
        self.number += count

    def __next__(self) -> str:
        if not (lines := self.peek(1)):
            raise StopIteration
        self.skip(1)
        return lines[0]

    def damaged(self) -> Unreadable:
        """Make the error for the last line taken, which should have been a row of a table."""
        if self.peek(1) or not self.unterminated:
            return Unreadable(
                "it is not a row of its table; the file is damaged, or other output broke into it", self.number
            )
        return Unreadable("the file is cut off in a row of its table", self.number)
