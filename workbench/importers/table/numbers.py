"""The one reader of numbers.

Cells are read by their outline, in which every digit is a 9. A column of a million cells has only a few outlines, and
each gives a unit and a power of ten, by which the cells' bare digits are multiplied.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workbench.importers.table.units import Scale, find_unit, parse_unit
from workbench.importers.text_file import Unreadable
from workbench.model.validation import LARGEST

Places = NDArray[np.intp]
Values = NDArray[np.float64]

# What 1.234 and 1,234 mean where nothing else in the table shows its decimal mark:
#   point    as in English, since the tool knows no other way
#   grouped  thousands, since the tool never prints three decimals; but 1.234 ms is ambiguous, as it would write 1.23 s.
#            This is ncu, which follows the locale, except that its raw page prints some cells as C's %f does
#   comma    as in English where that fits the column: 1.234 for a fraction, and 1,234 for a count
#   refuse   both are ambiguous
Tie = Literal["point", "grouped", "comma", "refuse"]

ABSENT = re.compile(r"(?:\(!\) *)?(?:-*|[–—?]|#?n/?a|-?nan|-?inf|none|null|<[\w ]+>|no data)", re.IGNORECASE)
MOST_AS_FRACTION = 1.5  # an efficiency can exceed 1

_NINES = bytes.maketrans(b"012345678", b"999999999")
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789\n"))
_SPACES = " '’_\u2009\u202f"
_NUMBER = re.compile(rf"\+?(?P<number>[9.,{_SPACES}]*9[.,]?)(?P<exponent>[eE][+-]?9{{1,3}})?(?P<unit>[^9]*)")
_PRINTF = re.compile(r"9+\.9{6}")
_LEVEL = re.compile(r"(?:idle|low|mid|high|max) *\(99?\)", re.IGNORECASE)
_READINGS = {
    mark: re.compile(rf"(?:9*|9{{1,3}}(?:[{group}{_SPACES}]99)*(?:[{group}{_SPACES}]999)+)(?:[{mark}](9*))?")
    for mark, group in (".,", ",.")
}
_LONGEST = 60
_UNKNOWN_KILOBYTE = (
    "Sizes and rates in KB, MB or GB are ambiguous, so they are not used: early versions of nvprof mean 1,000 bytes by "
    "a KB, later ones mean 1,024, and nothing shows which wrote this file."
)


@dataclass(frozen=True)
class Cells:
    """A column as it was written."""

    name: str
    unit: str  # of the cells that have none of their own
    text: bytes  # one cell on each line
    lines: Sequence[int]  # where each is in the file
    rows: Places | None = None  # if only some of the table's rows have one
    title: str = ""  # the file's name for it, if that is not `name`

    @property
    def held(self) -> Places | slice:
        """The index of its rows in the table."""
        return slice(None) if self.rows is None else self.rows

    @functools.cached_property
    def outlines(self) -> tuple[list[str], Places]:
        """The column's distinct outlines, and which of them each cell has."""
        every = self.text.translate(_NINES).split(b"\n")
        places: dict[bytes, int] = defaultdict(itertools.count().__next__)
        which = np.fromiter(map(places.__getitem__, every), np.intp, len(every))
        return [each.decode().strip() for each in places], which

    @functools.cached_property
    def words(self) -> list[str]:
        """The text of each cell."""
        return [cell.strip() for cell in self.text.decode().split("\n")]

    def fault(self, places: NDArray[np.bool_], cause: str) -> Unreadable:
        """Make the error for the first of these cells."""
        place = int(places.argmax())
        return Unreadable(f"{self.title or self.name} is {self.words[place][:_LONGEST]!r}, {cause}", self.lines[place])


def join_cells(cells: Sequence[str]) -> bytes:
    """Join cells into one text, with a line for each."""
    text = "\n".join(cells)
    if text.count("\n") >= len(cells):
        text = "\n".join(cell.replace("\n", " ") for cell in cells)
    return text.encode()


@dataclass(frozen=True)
class NumberColumn:
    """A column's numbers in a base unit, with NaN for the cells that are not numbers."""

    cells: Cells
    unit: str
    values: Values

    def named(self, name: str) -> "NumberColumn":
        """Rename the column. Messages still use the file's own name for it."""
        return replace(self, cells=replace(self.cells, name=name, title=self.cells.name))

    def check(self) -> "NumberColumn":
        """Raise unless every cell is a number or says that there is none."""
        if not np.isnan(self.values).any():
            return self
        outlines, which = self.cells.outlines
        if (
            odd := np.array([not (_parse_outline(each, False) or ABSENT.fullmatch(each)) for each in outlines])[which]
        ).any():
            raise self.cells.fault(odd, "which is not a number of 0 or more in a known unit")
        return self


@dataclass(frozen=True)
class _Form:
    """How cells with one outline can be read."""

    decimals: dict[str, int]  # by each decimal mark with which it can be read
    scale: Scale | None
    is_long: bool = False  # its digits are not one 64-bit integer

    @property
    def ambiguous(self) -> bool:
        """Whether the value depends on the decimal mark, as that of 1,234 does."""
        return len(set(self.decimals.values())) > 1


@functools.lru_cache(2**14)
def _parse_outline(outline: str, binary: bool) -> _Form | None:
    """Work out how an outline can be read, or return None if it is not a number. With `binary`, a KB is 1,024 bytes."""
    if _LEVEL.fullmatch(outline):
        return _Form({".": 0, ",": 0}, ("of 10", Fraction(1)))
    if len(outline) > _LONGEST or not (match := _NUMBER.fullmatch(outline)):
        return None
    readings = {mark: pattern.fullmatch(match["number"]) for mark, pattern in _READINGS.items()}
    decimals = {mark: len(reading[1] or "") for mark, reading in readings.items() if reading}
    if match["exponent"]:  # a mantissa is never grouped
        decimals = {mark: count for mark, count in decimals.items() if count == max(decimals.values())}
    scale = find_unit(match["unit"], binary)
    is_long = bool(match["exponent"]) or outline.count("9") > 18
    return _Form(decimals, scale, is_long) if decimals and (scale or not match["unit"]) else None


class NumberReader:
    """Reads the columns of one table, which share a decimal mark. `binary` is None if the size of a KB is unknown."""

    def __init__(self, columns: Iterable[Cells], tie: Tie, binary: bool | None = False) -> None:
        self.tie, self.binary, self._knows_kilobyte = tie, bool(binary), binary is not None
        self.notes: dict[str, None] = {}
        self.marks: set[str] = set()
        self.assumed = False  # a tie was settled by taking the point for the decimal mark
        for cells in columns:
            localised = (outline for outline in cells.outlines[0] if not self._ignores_locale(outline))
            for form in filter(None, (_parse_outline(outline, self.binary) for outline in localised)):
                if len(form.decimals) == 1:
                    self.marks.update(form.decimals)
                elif form.ambiguous:  # thousands never begin with 0
                    self.marks.update(mark for mark in ".," if _begins_with_zero(cells.text, mark, form))

    def _ignores_locale(self, outline: str) -> bool:
        """Tell whether a cell has a decimal point in every locale, and so says nothing about the others."""
        return self.tie == "grouped" and bool(_PRINTF.fullmatch(outline))

    def read(self, cells: Cells, whole: bool = False, unwanted: NDArray[np.bool_] | None = None) -> NumberColumn:
        """Convert a column to numbers in its base unit.

        `whole` says that fractions are not expected. Cells that are `unwanted` become NaN.
        """
        outlines, which = cells.outlines
        forms, given = (
            [_parse_outline(outline, self.binary) for outline in outlines],
            parse_unit(cells.unit, self.binary),
        )
        # For each outline: the fraction by which its digits are multiplied, and its base unit.
        tops, bottoms, bases = np.full(len(forms), np.nan), np.ones(len(forms)), np.full(len(forms), None)
        unsized = np.zeros(len(forms), bool)
        for place, form in enumerate(forms):
            if form:
                bases[place], factor = form.scale or given
                decimals = self._count_decimals(form, whole, is_scaled=factor != 1)
                if decimals is None:
                    raise cells.fault(which == place, _explain_ambiguity(outlines[place], mixed=len(self.marks) > 1))
                unsized[place] = not self._knows_kilobyte and bases[place].startswith("bytes") and factor > 1
                tops[place], bottoms[place] = (factor / 10**decimals).as_integer_ratio()
        digits = (b"\n" + cells.text).translate(None, _NOT_DIGITS).replace(b"\n", b"\n0")
        values = np.fromstring(digits, np.int64, sep="\n").astype(float)
        for place in np.flatnonzero(np.array([bool(form and form.is_long) for form in forms])[which]).tolist():
            values[place] = float("".join(re.findall(r"(?:[eE][+-]?)?[0-9]+", cells.words[place])))
        with np.errstate(all="ignore"):
            values = values * tops[which] / bottoms[which]
        uncertain = unsized[which] & (values > 0)
        if uncertain.any():
            values[uncertain] = np.nan
            self.notes[_UNKNOWN_KILOBYTE] = None
        if unwanted is not None:
            values[unwanted] = np.nan
        wild = (values >= LARGEST**0.7) | ((values > 0) & (values < LARGEST**-0.7))
        if wild.any():
            raise cells.fault(wild, "which is out of range")
        named = list(dict.fromkeys(filter(None, bases)))
        if named[1:]:
            raise cells.fault((bases == named[1])[which], f"but the rest of its column is in {named[0]}")
        if named and (bare := (bases == "")[which] & (values > 0)).any():
            if named != ["ratio"]:
                raise cells.fault(bare, "without the unit that the rest of its column has")
            values = as_ratios(cells, values, bare)
        return NumberColumn(cells, named[0] if named else given[0], values)

    def _count_decimals(self, form: _Form, whole: bool, is_scaled: bool) -> int | None:
        """Decide how many of a form's digits are decimals, or return None if that is ambiguous."""
        mark = max(form.decimals, key=form.decimals.__getitem__)  # the one that it has
        if len(self.marks) > 1:  # a spreadsheet may have taken fractions for thousands, or the reverse
            grouped = len(form.decimals) == 1 and not form.decimals[mark]
            shortened = self.tie != "comma" and mark == "," and form.decimals[mark]  # 11,200 is saved as 11,2
            return None if form.ambiguous or grouped or shortened else form.decimals[mark]
        if not form.ambiguous:
            return form.decimals[mark]
        if len(self.marks) == 1:
            return form.decimals[min(self.marks)]
        if self.tie == "grouped":
            return None if is_scaled and mark == "." else 0
        if self.tie == "point" or (self.tie == "comma" and whole == (mark == ",")):
            self.assumed = True
            return form.decimals["."]
        return None


def _begins_with_zero(text: bytes, mark: str, form: _Form) -> bool:
    """Tell whether some cell begins with 0 and this mark, which shows that the mark is the decimal one."""
    start = b"0" + mark.encode()
    return bool(form.decimals[mark]) and (text.startswith(start) or b"\n" + start in text or b" " + start in text)


def _explain_ambiguity(outline: str, mixed: bool) -> str:
    """Explain why a cell cannot be read. `mixed` says that the table has both decimal marks."""
    if mixed:
        return (
            "which is ambiguous: the table has both decimal points and decimal commas. "
            "If a spreadsheet saved it, that may have changed its numbers, so open the original"
        )
    mark = "point" if "." in outline else "comma"
    return (
        f"which is ambiguous: the {mark} may mark decimals or thousands. "
        "Write the table with one decimal mark and no thousands marks, and this cell with other than three decimals"
    )


def as_ratios(cells: Cells, values: Values, bare: NDArray[np.bool_]) -> Values:
    """Convert the `bare` cells to fractions. Ratios written without % are all fractions, or all percentages."""
    if not (bare & (values > MOST_AS_FRACTION)).any():
        return values
    if (small := bare & (values > 0) & (values <= 1)).any():
        cause = "which is ambiguous: a fraction, or a percentage like others in its column. Write % after each"
        raise cells.fault(small, cause)
    return np.where(bare, values / 100, values)
