"""The one reader of tables' rows. A line that is not a row is accounted for, or else refused."""

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from workbench.importers.log import Log
from workbench.importers.records import MOST_KERNELS
from workbench.importers.table.headings import Heading, name_and_unit
from workbench.importers.table.numbers import Cells, Places, Tie, join_cells
from workbench.importers.text_file import Unreadable
from workbench.model.formatting import join_names

TextRow = Sequence[str]

MOST_ROWS = 10_000_000
MOST_CELLS = 50_000_000
BATCH = 512  # rows; more would fall out of the processor's cache

_LINES_IN_A_CELL = 8
_DECORATION = re.compile(r"[\s,;|\"+:=─━-]*")
_NUMBER = re.compile(r"(?<![\w.:/-])\d[\d.]*")
_NUMBERS_THEN_NAME = re.compile(r"(?:(?<!\S)\(?\d\S*+\s++){4}.*[^\W\d]")
_TIME = re.compile(r"\d[mun]?s\b")
_LONGEST_FIGURES = 400  # characters, in a row before its name
_DIGITS = frozenset("0123456789")
_first = itemgetter(slice(1))


@dataclass(frozen=True)
class TextRows:
    """A table's rows as text. Each row has one of the `keys`, given by `which`, and a cell in each other column."""

    keys: list[TextRow]  # the distinct combinations of the key columns
    which: Places
    lines: Sequence[int]
    cells: dict[int, Cells]  # by column

    @property
    def key_lines(self) -> list[int]:
        """Where each key is first seen."""
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(self.which), prepend=-1))
        return [self.lines[row] for row in firsts.tolist()]


class TextTable:
    """The rows under a heading that has just been taken from the log.

    `anchor` is a column that is nearly always a number. Rows have at least `least` cells, or else all.
    """

    def __init__(self, log: Log, heading: Heading, anchor: int, least: int | None = None) -> None:
        self.log, self.heading, self.anchor = log, heading, anchor
        self.width = len(heading.titles)
        self.least = least or max(place for place, title in enumerate(heading.titles) if title) + 1
        self.units = [name_and_unit(title)[1] for title in heading.titles]
        self.strays: list[int] = []  # lines of other text since the last row
        self._skipped: list[int] = []
        self._last_row = log.source.number + heading.ruled

    @property
    def follows_row(self) -> bool:
        """Whether the next line comes straight after a row, or the heading."""
        return self.log.source.number == self._last_row

    def tie(self, usual: Tie) -> Tie:
        """Choose how numbers such as 1,234 are read.

        Semicolons come from a spreadsheet that may use a decimal comma.
        """
        return "refuse" if self.heading.delimiter == ";" and usual != "grouped" else usual

    def take_units(self, name: int) -> None:
        """Take the columns' units from a row below the heading that has no name and no numbers, if there is one."""
        source = self.log.source
        while (lines := source.peek(1)) and _DECORATION.fullmatch(lines[0]):
            source.skip(1)
            self._last_row = source.number
        if not self.heading.delimiter:
            return
        for row in self.heading.split(lines):
            units = [cell.strip(" -()[]") for cell in self._padded(row)]
            if units[name].lower() in ("", "unit", "units") and _DIGITS.isdisjoint(map(_first, units)):
                self.units = [below or own for own, below in zip(self.units, units, strict=True)]
                source.skip(1)
                self._last_row = source.number

    def batches(self) -> Iterator[tuple[range, Sequence[TextRow]]]:
        """Yield the table's rows in batches, with their lines' numbers, until another table or a message begins."""
        source, size, count = self.log.source, 1, 0
        while lines := source.peek(size):
            first, rows = source.number + 1, self._plain_rows(lines)
            size = min(2 * len(rows) + 1, BATCH)
            if rows:
                source.skip(len(rows))
            elif not _DECORATION.fullmatch(lines[0]) and self.log.find_handler(lines[0], source.peek(2)[1:]):
                break
            elif row := self.read_odd_row():
                rows = [row]
            else:
                continue
            self._skipped += self.strays
            self.strays, self._last_row = [], source.number
            count += len(rows)
            if count > MOST_ROWS:
                raise Unreadable(f"its table has over {MOST_ROWS:,} rows, which is the limit")
            yield range(first, first + len(rows)), rows
        self.note_skipped(self._skipped)

    def note_skipped(self, lines: Sequence[int]) -> None:
        """Add a note that these lines were not read."""
        if lines:
            noun = "lines" if len(lines) > 1 else "line"
            what = f"{noun} {join_names(map(str, lines))}"
            self.log.runs[-1].notes.append(f"Skipped, as text that is not a row of the table: {what}.")

    def _plain_rows(self, lines: list[str]) -> Sequence[TextRow]:
        """Split the first lines, for as long as each is a whole row with a number where one is expected."""
        rows = self.heading.split(lines)
        if len(rows) < len(lines):  # a quote was left open
            return self._plain_rows(lines[: len(lines) // 2])
        if self.heading.delimiter and lines[-1].count('"') % 2:
            rows = rows[:-1]
        widths = set(map(len, rows))
        if widths != {self.width}:
            fitting = set(range(self.least, self.width + 1))
            if not widths <= fitting:
                rows = list(itertools.takewhile(lambda row: len(row) in fitting, rows))
            rows = [row if len(row) == self.width else self._padded(row) for row in rows]
        starts = list(map(_first, map(str.lstrip, map(itemgetter(self.anchor), rows))))
        return rows[: min(map(starts.index, set(starts) - _DIGITS), default=None)]

    def _padded(self, row: TextRow) -> TextRow:
        """Cut or pad a row to the heading's width."""
        return [*row[: self.width], *[""] * (self.width - len(row))]

    def read_odd_row(self) -> TextRow | None:
        """Take a line that is not plainly a row. Gives its cells if it is one after all, and None if it is text."""
        source = self.log.source
        delimiter, follows = self.heading.delimiter, self.follows_row
        line = next(source)
        lines = [line]
        if _DECORATION.fullmatch(line):
            return None
        if self.log.take_warning(line):
            if len(_NUMBER.findall(line.partition("==")[0])) > 1:  # the message broke into a row
                raise source.damaged()
            if follows:
                self._last_row += 1
            return None
        is_open = bool(delimiter) and self._is_open(lines)
        if is_open:
            more = source.peek(_LINES_IN_A_CELL)
            spans = ([f"{each}\n" for each in (line, *more[:count])] for count in range(1, len(more) + 1))
            if closed := next((span for span in spans if not self._is_open(span)), None):
                lines, is_open = [*closed[:-1], closed[-1][:-1]], len(self.heading.split(closed)) > 1
        row = self.heading.split(lines)[0]
        filled = [place for place, cell in enumerate(row) if cell.strip()]
        is_text = len(filled) < 2 or line.lstrip('"').startswith("==")
        fits = not is_open and not is_text and self.least <= len(row) and filled[-1] < self.width
        if fits and (follows or not self.heading.ruled):
            source.skip(len(lines) - 1)
            return self._padded(row)
        if not is_open and not is_text and filled[-1] >= self.width:
            if not delimiter:
                raise Unreadable("its cells cannot be matched to the heading's. Put commas between them", source.number)
            cause = f"it has {filled[-1] + 1} cells, but the heading has {self.width}"
            raise Unreadable(f"{cause}. Put quotes round any cell that holds {delimiter!r}", source.number)
        at_end = follows and source.unterminated and not source.peek(1)
        begins_like_one = bool(re.match(r'\s*(?:[\d"]|GPU act|API calls)', line))
        if (at_end and (begins_like_one or not is_text)) or self._resembles_row(line, row, follows):
            raise source.damaged()
        if follows and "==" not in line and len(re.findall(r"\d\S*", line)) > 1:
            self._skipped.append(source.number)  # it may have been a row, so it is noted even after the last one
        else:
            self.strays.append(source.number)
        return None

    def _is_open(self, lines: list[str]) -> bool:
        """Tell whether these lines end inside a quoted cell."""
        return self.heading.split([*lines, ""])[-1] != []

    def _resembles_row(self, line: str, row: TextRow, follows: bool) -> bool:
        """Tell whether a line that does not fit the heading looks like a damaged row.

        Text that follows a table may begin with a number, but seldom with two, or with a row's worth of them.
        """
        has_times = self.heading.ruled or _TIME.search(line)  # under a ruler, the units are in the heading
        if has_times and _NUMBERS_THEN_NAME.search(line[:_LONGEST_FIGURES]) and len(line.split()) >= self.width:
            return True
        if self.heading.delimiter:
            return sum(bool(cell.strip()) for cell in row) > 1 and any(cell[:1] in _DIGITS for cell in row)
        return follows and bool(re.match(r"\s*(?:[\w ]{1,20}: +)?\d[\d.,]*+[%a-z]{0,2}\s+[\d-]", line))

    def read(
        self,
        keys: Sequence[int],
        values: Sequence[int],
        tidy: Callable[[Sequence[TextRow]], Sequence[TextRow]] | None = None,
    ) -> TextRows | None:
        """Read the whole table, keeping these key and value columns. None if there are no rows."""
        gatherer = Gatherer(keys, values)
        for lines, rows in self.batches():
            gatherer.add(np.arange(lines.start, lines.stop, dtype=np.int64), tidy(rows) if tidy else rows)
        names = [name_and_unit(title)[0] for title in self.heading.titles]
        return gatherer.rows(names, self.units) if gatherer.lines else None


class Gatherer:
    """Collects batches of rows compactly. Key columns repeat, and are kept once. Value columns are kept as text."""

    def __init__(self, keys: Sequence[int], values: Sequence[int]) -> None:
        self.lines, self._which = array("q"), list[int]()
        self._key = itemgetter(*keys, keys[0])  # of one column alone, it would give no tuple
        self._places: dict[TextRow, int] = defaultdict(itertools.count().__next__)
        self._texts: dict[int, list[bytes]] = {column: [] for column in values}

    def add(self, lines: "array[int] | NDArray[np.int64]", rows: Sequence[TextRow]) -> None:
        """Add a batch of rows, with their lines' numbers."""
        self.lines.frombytes(lines.tobytes())
        self._which += map(self._places.__getitem__, map(self._key, rows))
        for column, parts in self._texts.items():
            parts.append(join_cells(list(map(itemgetter(column), rows))))
        check_size(len(self._places), len(self.lines) * len(self._texts))

    def rows(self, names: Sequence[str], units: Sequence[str]) -> TextRows:
        """Return all that has been added, given each column's name and unit."""
        cells = {at: Cells(names[at], units[at], b"\n".join(parts), self.lines) for at, parts in self._texts.items()}
        return TextRows([each[:-1] for each in self._places], np.array(self._which, np.intp), self.lines, cells)


def check_size(kernels: int, cells: int) -> None:
    """Refuse a table with too many kernels or cells."""
    if kernels > MOST_KERNELS:
        raise Unreadable(f"it has over {MOST_KERNELS:,} different kernels and launch shapes, which is the limit")
    if cells > MOST_CELLS:
        raise Unreadable(f"it has over {MOST_CELLS:,} figures, which is the limit")
