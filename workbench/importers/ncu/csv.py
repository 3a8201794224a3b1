"""Nsight Compute's CSV: a row for each metric of each launch or kernel, or on the raw page a column for each."""

from functools import partial

from workbench.importers.log import LineHandler, Log, LogFormat
from workbench.importers.ncu.common import OTHER_TABLES, TOOL, add_figure, finish, note_date
from workbench.importers.records import LaunchColumns
from workbench.importers.table.headings import Heading
from workbench.importers.table.launch_columns import describe, key_cells, roles
from workbench.importers.table.long import Pivot
from workbench.importers.table.numbers import NumberReader
from workbench.importers.table.rows import TextRow, TextTable
from workbench.importers.table.wide import Layout, read_calls

_NOT_FIGURES = ("", "id", "processname", "hostname", "kernelname", "kerneltime", "context")
_SUMMARY = ("minimum", "maximum", "average")


def _recognise(log: Log, _: str, heading: Heading | None) -> LineHandler | None:
    if not (heading and heading.delimiter and heading.has("kernelname")):
        return None
    if heading.has("metricname", "metricunit") and (heading.has("metricvalue") or heading.has(*_SUMMARY)):
        return partial(_long, log, heading)
    return partial(_raw, log, heading) if heading.has("processid") else None


def _raw(log: Log, heading: Heading) -> None:
    run, described = log.unfilled(TOOL), set(roles(heading).values())
    figures = {
        place: "calls" if name == "invocations" else ""
        for place, name in enumerate(heading.names)
        if place not in described and name not in _NOT_FIGURES
    }
    layout = Layout(heading.names.index("kernelname"), figures, "grouped")
    finish(run, read_calls(TextTable(log, heading, heading.names.index("processid")), layout))


class _DetailsTable(TextTable):
    """The details page, into which --print-details all puts small tables of other things, such as NUMA nodes."""

    def read_odd_row(self) -> TextRow | None:
        source, split = self.log.source, self.heading.split
        titles = self._narrow_row(source.peek(1))
        if len(titles) < 2 or any(title[:1].isdigit() for title in titles):
            return super().read_odd_row()
        source.skip(1)
        while (lines := source.peek(1)) and len(split(lines)[0]) == len(titles):
            source.skip(1)
        self.log.runs[-1].left_out[OTHER_TABLES] = None
        return None

    def _narrow_row(self, lines: list[str]) -> TextRow:
        """The line's cells, if they are quoted as ncu quotes them and are too few for a metric's row."""
        cells = self.heading.split(lines)[0]
        return cells if lines[0].count('"') == 2 * len(cells) and len(cells) < self.least else ()


def _long(log: Log, heading: Heading) -> None:
    """A rule's row has no metric, and more cells than the others."""
    run, pivot, at = log.unfilled(TOOL), Pivot(), heading.names.index
    described = roles(heading) | {"name": at("kernelname")}
    values = [at(name) for name in (("metricvalue",) if heading.has("metricvalue") else _SUMMARY)]
    metric, unit, reader = at("metricname"), at("metricunit"), NumberReader((), "grouped")
    places = {name: place for place, name in enumerate(heading.names)}
    launches: dict[tuple[str, ...], LaunchColumns] = {}

    def cell(cells: TextRow, name: str) -> str:
        return cells[places[name]].strip() if name in places else ""

    least = max(*values, metric, unit, *described.values()) + 1
    for lines, rows in _DetailsTable(log, heading, heading.place("id", "processid") or 0, least).batches():
        for line, cells in zip(lines, rows, strict=True):
            if (key := tuple([cells[place] for place in described.values()])) not in launches:
                [launches[key]] = describe([key], key_cells([key], [line], dict.fromkeys(described, "")), reader)
                note_date(run, cell(cells, "kerneltime"))
            name, section = cells[metric].strip(), cell(cells, "sectionname")
            figure = name and (section, name)
            row = pivot.row(launches[key], cell(cells, "id"), line, cell(cells, "invocations"), figure)
            if name:
                add_figure(pivot, row, name, cells[unit], [cells[place] for place in values], line, section)
            elif text := cell(cells, "ruledescription"):
                title = f"{cell(cells, 'ruletype')} {cell(cells, 'rulename')}".strip()
                run.remarks.setdefault(launches[key], {}).setdefault(title, text)
    finish(run, pivot.calls("grouped"))


FORMAT = LogFormat(("kernel name", "kernel_name", "kernelname"), _recognise)
