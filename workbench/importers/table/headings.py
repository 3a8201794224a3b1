"""A table's heading: its columns' names and units, and how its rows are split into cells."""

import csv
import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from workbench.importers.table.units import known_unit

Split = Callable[[list[str]], Sequence[Sequence[str]]]  # a line that is no row gives no cells

MOST_ALIGNED = 256  # columns

_DELIMITERS = ",;\t|"
_MANY = 16  # lines, which is more than one row spans
_RULER = re.compile(r"\s*-{2,}(?: +-+)+\s*")
_BRACKETED = re.compile(r"(.*)[(\[（](?:in )?([^()\[\]]+)[)\]）]")
_RATE = re.compile(r"(?!.*(?:time|duration|elapsed)).*(?:/|per[ _])\s*s(?:ec(?:ond)?)?", re.IGNORECASE)
_SUFFIXED = re.compile(r"(.*?[^\W_])(?:[ _/,]+(?:in[ _])?|(?=%))([^\s_]+)")


def folded(name: str) -> str:
    """Without what differs between spellings of one name."""
    return re.sub(r"[\s_*`-]", "", name.casefold())


def name_and_unit(title: str) -> tuple[str, str]:
    """`Time (ms)`, `time_ms` and `time/ms` all give a name and `ms`. `GFLOP/s` is not a time."""
    for pattern in _BRACKETED, _SUFFIXED:
        if (
            len(title) < 100
            and (match := pattern.fullmatch(title))
            and match[1].strip()
            and (scale := known_unit(match[2]))
        ):
            return (title, "") if scale[0] == "ns" and _RATE.fullmatch(title) else (match[1].strip(), match[2])
    return title, ""


@dataclass(frozen=True)
class Heading:
    titles: tuple[str, ...]
    split: Split = lambda _: ()
    delimiter: str = ""
    ruled: bool = False

    @functools.cached_property
    def names(self) -> list[str]:
        """Folded, and without units. A share of the time is told from the time."""
        pairs = ((folded(name), unit) for name, unit in map(name_and_unit, self.titles))
        return ["share" if (name, unit) == ("time", "%") else name for name, unit in pairs]

    def place(self, *names: str) -> int | None:
        """Of the first of these names that it has."""
        return next((self.names.index(name) for name in names if name in self.names), None)

    def has(self, *names: str) -> bool:
        return all(name in self.names for name in names)

    def matched(self, pattern: str) -> "Heading":
        """With rows that are split by this pattern, which has a group for each column."""

        def split(lines: list[str]) -> Sequence[Sequence[str]]:
            return [row.groups("") if row else () for row in map(re.compile(pattern, re.DOTALL).fullmatch, lines)]

        return replace(self, split=split)

    def repeating(self, lead: int, unnumbered: Callable[[str], str] | None = None) -> "Heading":
        """For a trace, whose rows mostly repeat after `lead` cells, once `unnumbered`. Each rest is split only once."""
        mark, split, stub = self.delimiter or None, self.split, f"0{self.delimiter or ' '}" * lead
        rest = functools.lru_cache(2**12)(lambda text: [] if text.count('"') % 2 else split([stub + text])[0][lead:])

        def split_rests(lines: list[str]) -> Sequence[Sequence[str]]:
            lines = list(map(unnumbered, lines)) if unnumbered else lines
            rows = [line.split(mark, lead) or [""] for line in lines]
            if len(lines) < _MANY or '"' in "".join(["".join(row[:lead]) for row in rows]):
                return split(lines)
            for row in rows:
                row += rest(row.pop())
            return rows

        return self if self.ruled else replace(self, split=split_rests)


def read_heading(line: str, following: str) -> Heading | None:
    """What the line would be as a heading. Columns lie over a ruler, between delimiters, or two spaces apart."""
    if _RULER.fullmatch(following):
        return ruled(following, line)
    options = [(cells, mark) for mark in _DELIMITERS if mark in line for cells in delimited(mark)([line])]
    cells, mark = max(options, key=lambda option: sum(map(bool, option[0])), default=((), ""))
    if sum(map(bool, cells)) > 1:
        return Heading(tuple(cell.strip() for cell in cells), delimited(mark), mark)
    if len(cells := spaced(line)) > 1:
        return Heading(tuple(cells), lambda lines: list(map(spaced, lines)))
    return None


def spaced(line: str) -> list[str]:
    return re.split(r"\s{2,}", line.strip())


def delimited(mark: str) -> Split:
    return lambda lines: list(csv.reader(lines, delimiter=mark, skipinitialspace=True))


def spans(ruler: str) -> list[tuple[int, int]]:
    return [match.span() for match in re.finditer("-+", ruler)]


def ruled(ruler: str, line: str) -> Heading:
    """Cells may be empty, so they are found by position. The gaps must be blank, or the row is out of line."""
    columns, pattern, reached = spans(ruler)[:MOST_ALIGNED], "", 0
    for start, end in columns:
        pattern += " " * (start - reached) + (f"(.{{{end - start}}})" if end < columns[-1][1] else "(.*)")
        reached = end
    titles = tuple(line[start : end if end < reached else None].strip() for start, end in columns)
    return Heading(titles, ruled=True).matched(pattern)
