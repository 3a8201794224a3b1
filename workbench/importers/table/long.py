"""Tables with a row for each figure of each call or kernel."""

from collections import defaultdict

import numpy as np

from workbench.importers.records import CallTable, LaunchColumns
from workbench.importers.table.numbers import Cells, NumberColumn, NumberReader, Tie, join_cells
from workbench.importers.table.rows import check_size
from workbench.importers.table.wide import check_counts

_CALLS = "\ninvocations"  # no metric has such a name


class Pivot:
    """Gathers each call's figures into one row."""

    def __init__(self) -> None:
        self.launches: list[LaunchColumns] = []  # of each row
        self._rows: dict[tuple[object, ...], int] = {}
        self._first_figures: dict[int, object] = {}
        self._cells: dict[tuple[str, str], dict[int, tuple[str, int]]] = defaultdict(dict)

    def row(self, launch: LaunchColumns, identity: object, line: int, calls: str = "", figure: object = None) -> int:
        """Find or add the row of a call, and return its number.

        A summary gives `calls`. If a row's first `figure` comes again, it is that of another row just like it.
        """
        row = self._rows.get((launch, identity, calls))
        if row is None or (figure and figure == self._first_figures[row]):
            row = self._rows[launch, identity, calls] = len(self.launches)
            self._first_figures[row] = figure
            self.launches.append(launch)
            if calls:
                self._cells[_CALLS, ""][row] = calls, line
        return row

    def add(self, row: int, name: str, unit: str, text: str, line: int, section: str = "") -> None:
        """Add a figure to a row. A name that comes again with another value is told apart by its section or line."""
        for own in name, f"{name} ({section or f'line {line}'})", f"{name} (line {line})":
            if self._cells[own, unit].setdefault(row, (text, line))[0] == text:
                return

    def calls(self, tie: Tie, binary: bool | None = False) -> CallTable | None:
        """Read the numbers that have been gathered, and return them as a table. None if there are no rows."""
        if not self.launches:
            return None
        check_size(len(set(self.launches)), len(self.launches) * len(self._cells))
        columns = []
        for (name, unit), held in self._cells.items():
            texts = [text for text, _ in held.values()]
            lines = [line for _, line in held.values()]
            columns.append(Cells(name, unit, join_cells(texts), lines, np.fromiter(held, np.intp)))
        reader, counts = NumberReader(columns, tie, binary), None
        read: list[NumberColumn] = []
        for cells in columns:
            if cells.name == _CALLS:
                counts = np.ones(len(self.launches))
                counts[cells.rows] = check_counts(reader.read(Cells("Invocations", "", cells.text, cells.lines), True))
            else:
                read.append(reader.read(cells))
        return CallTable(self.launches, np.arange(len(self.launches)), read, counts, notes=tuple(reader.notes))
