"""One table of Nsight Compute's text, in any of its layouts.

details page      older versions    raw page          a rule's details
------------      ------------      titles            ------------
titles            rows              ------------      titles
------------      ------------      rows              ------------
rows                                (blank line)      rows
------------                                          (blank line)
"""

import itertools
import re
from collections.abc import Callable

from workbench.importers.log import Log
from workbench.importers.ncu.common import OTHER_TABLES
from workbench.importers.table.headings import find_spans
from workbench.importers.table.numbers import ABSENT
from workbench.importers.text_file import Source, Unreadable

RULER = re.compile(r"\s*-{3,}(?: -{3,})+\s*")

Edges = list[int | None]  # where a line is cut into cells


def read_table(log: Log, ruler: str, above: str, starts_launch: Callable[[str], bool]) -> list[tuple[int, list[str]]]:
    """Read the table whose first ruler was just taken. Gives its metrics' cells, with their lines' numbers."""
    source, edges = log.source, [0, *(end for _, end in find_spans(ruler)[:-1]), None]
    is_raw = above.lstrip().startswith("Metric Name ")
    titles = _split(above, edges) if is_raw else _take_titles(source, edges)
    has_metrics = len(edges) - 1 in (3, 5) and titles[1:2] in ([], ["Metric Unit"])
    needs_ruler = has_metrics and not is_raw
    rows: list[tuple[int, list[str]]] = []
    while True:
        line = next(iter(source.peek(1)), None)
        if not needs_ruler and (line is None or not line.strip() or starts_launch(line)):
            break
        if line is None:
            raise Unreadable("the file is cut off in a table", source.number)
        source.skip(1)
        if RULER.fullmatch(line):
            break
        if not has_metrics or not line.strip() or log.take_warning(line):
            continue
        cells = _split(line, edges)
        is_cut = line == source.unterminated and len(line) < len(ruler.rstrip()) and not source.peek(1)
        if starts_launch(line) or (is_raw and is_cut):
            raise source.damaged()
        if rows and _continues_row(cells, has_titles=bool(titles)):
            rows[-1] = rows[-1][0], [a + b for a, b in zip(rows[-1][1], cells, strict=True)]
        elif any(line[edge : edge + 1].strip() for edge in edges[1:] if edge):
            raise source.damaged()
        else:
            rows.append((source.number, cells))
    if not has_metrics:
        log.runs[-1].left_out[OTHER_TABLES] = None
    return rows


def _split(line: str, edges: Edges) -> list[str]:
    """Cut a line into cells at the ruler's edges."""
    return [line[start:end].strip() for start, end in itertools.pairwise(edges)]


def _take_titles(source: Source, edges: Edges) -> list[str]:
    """Take a line of titles and the ruler under it. An older table of one metric looks alike, but has a value."""
    lines = source.peek(3)
    if len(lines) < 2 or not RULER.fullmatch(lines[1]):
        return []
    cells = _split(lines[0], edges)
    has_value = cells[-1][:1].isdigit() or ABSENT.fullmatch(cells[-1])
    if cells[0] != "Metric Name" and (has_value or not "".join(lines[2:]).strip()):
        return []
    source.skip(2)
    return cells


def _continues_row(cells: list[str], has_titles: bool) -> bool:
    """Tell whether a line holds the rest of a wrapped cell. Newer versions wrap only values, which may be blank."""
    return not cells[0] or not (has_titles or cells[-1])
