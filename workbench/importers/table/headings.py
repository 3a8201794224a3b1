"""A table's heading: its columns' names and units, and how its rows are split into cells."""

import csv
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from workbench.importers.table.units import find_unit

Split = Callable[[list[str]], Sequence[Sequence[str]]]  # a line that is no row gives no cells

MOST_ALIGNED = 256  # columns

_DELIMITERS = ",;\t|"
_MANY = 16  # lines, which is more than one row spans
_RULER = re.compile(r"\s*-{2,}(?: +-+)+\s*")
_BRACKETED = re.compile(r"(.*)[(\[（](?:in )?([^()\[\]]+)[)\]）]")
_RATE = re.compile(r"(?!.*(?:time|duration|elapsed)).*(?:/|per[ _])\s*s(?:ec(?:ond)?)?", re.IGNORECASE)
_SUFFIXED = re.compile(r"(.*?[^\W_])(?:[ _/,]+(?:in[ _])?|(?=%))([^\s_]+)")


def fold_name(name: str) -> str:
    """Remove what differs between spellings of one name: case, spaces, underscores, hyphens and Markdown marks."""
    return re.sub(r"[\s_*`-]", "", name.casefold())


def name_and_unit(title: str) -> tuple[str, str]:
    """Split a title into a name and a unit. `Time (ms)`, `time_ms` and `time/ms` give `ms`; `GFLOP/s` is not a time."""
    if len(title) >= 100:
        return title, ""
    for pattern in _BRACKETED, _SUFFIXED:
        match = pattern.fullmatch(title)
        if not match or not match[1].strip():
            continue
        if scale := find_unit(match[2]):
            is_rate = scale[0] == "ns" and _RATE.fullmatch(title)
            return (title, "") if is_rate else (match[1].strip(), match[2])
    return title, ""


@dataclass(frozen=True)
class Heading:
    """A table's titles, and the function that splits its lines into cells."""

    titles: tuple[str, ...]
    split: Split = lambda _: ()
    delimiter: str = ""
    ruled: bool = False

    @functools.cached_property
    def names(self) -> list[str]:
        """The titles, folded and without units. `Time (%)` becomes "share", to tell it from the time."""
        pairs = ((fold_name(name), unit) for name, unit in map(name_and_unit, self.titles))
        return ["share" if (name, unit) == ("time", "%") else name for name, unit in pairs]

    def place(self, *names: str) -> int | None:
        """Find the column of the first of these names that the heading has."""
        return next((self.names.index(name) for name in names if name in self.names), None)

    def has(self, *names: str) -> bool:
        """Tell whether the heading has all of these names."""
        return all(name in self.names for name in names)

    def matched(self, pattern: str) -> "Heading":
        """Return a copy that splits rows by this pattern, which has a group for each column."""

        def split(lines: list[str]) -> Sequence[Sequence[str]]:
            return [row.groups("") if row else () for row in map(re.compile(pattern, re.DOTALL).fullmatch, lines)]

        return replace(self, split=split)

    def repeating(self, lead: int, unnumbered: Callable[[str], str] | None = None) -> "Heading":
        """Return a copy that splits a trace's rows faster.

        The rows mostly repeat after their first `lead` cells, once `unnumbered` has removed any serial number. So each
        distinct remainder is split only once.
        """
        mark, split = self.delimiter or None, self.split
        leading_cells = f"0{self.delimiter or ' '}" * lead

        @functools.lru_cache(2**12)
        def split_rest(text: str) -> Sequence[str]:
            if text.count('"') % 2:  # the row goes on in the next line
                return []
            return split([leading_cells + text])[0][lead:]

        def split_rests(lines: list[str]) -> Sequence[Sequence[str]]:
            lines = list(map(unnumbered, lines)) if unnumbered else lines
            rows = [line.split(mark, lead) or [""] for line in lines]
            if len(lines) < _MANY or '"' in "".join(["".join(row[:lead]) for row in rows]):
                return split(lines)
            for row in rows:
                row += split_rest(row.pop())
            return rows

        return self if self.ruled else replace(self, split=split_rests)


def read_heading(line: str, following: str) -> Heading | None:
    """Read a line as a heading, if it can be one. Columns lie over a ruler, between delimiters, or two spaces apart."""
    if _RULER.fullmatch(following):
        return read_ruled_heading(following, line)
    options = [(cells, mark) for mark in _DELIMITERS if mark in line for cells in make_splitter(mark)([line])]
    cells, mark = max(options, key=lambda option: sum(map(bool, option[0])), default=((), ""))
    if sum(map(bool, cells)) > 1:
        return Heading(tuple(cell.strip() for cell in cells), make_splitter(mark), mark)
    cells = split_at_gaps(line)
    if len(cells) > 1:
        return Heading(tuple(cells), lambda lines: list(map(split_at_gaps, lines)))
    return None


def split_at_gaps(line: str) -> list[str]:
    """Split a line wherever it has two spaces or more."""
    return re.split(r"\s{2,}", line.strip())


def make_splitter(mark: str) -> Split:
    """Make a function that splits lines as CSV with this delimiter."""
    return lambda lines: list(csv.reader(lines, delimiter=mark, skipinitialspace=True))


def find_spans(ruler: str) -> list[tuple[int, int]]:
    """Find where each run of dashes in a ruler starts and ends."""
    return [match.span() for match in re.finditer("-+", ruler)]


def read_ruled_heading(ruler: str, line: str) -> Heading:
    """Read a heading that has a ruler under it.

    Cells may be empty, so they are found by position. The gaps must be blank, or the row is out of line.
    """
    columns, pattern, reached = find_spans(ruler)[:MOST_ALIGNED], "", 0
    for start, end in columns:
        pattern += " " * (start - reached) + (f"(.{{{end - start}}})" if end < columns[-1][1] else "(.*)")
        reached = end
    titles = tuple(line[start : end if end < reached else None].strip() for start, end in columns)
    return Heading(titles, ruled=True).matched(pattern)
