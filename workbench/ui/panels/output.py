"""What the program printed, and how it ended."""

from collections.abc import Sequence
from functools import lru_cache, partial

from rich.cells import chop_cells
from rich.text import Text

from workbench.model.profile import Run
from workbench.report.formatting import printable
from workbench.ui.kernel_list import Entry
from workbench.ui.output_buffer import MOST_LINES
from workbench.ui.styles import ERROR, QUIET, WARNING, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec


def ending(view: View, entry: Entry) -> str:
    """How the program ended, in a few words."""
    status = view.status
    if not (run := _ended(view, entry)):
        return ("running" if status.executing else "starting") * (entry.target in status.waiting[:1])
    if run.exit_status is not None:
        return "stopped · " * bool(run.stopped) + f"exit status {run.exit_status}"
    if run.error or run.stopped:
        return "failed" if run.error else "stopped"
    return "unfinished" * (run.unfinished and status.recording)


def _ended(view: View, entry: Entry) -> Run | None:
    """Its run, unless that is still going, or is about to be replaced."""
    status, run = view.status, entry.run
    if run is None or entry.target not in status.waiting[:1]:
        return run
    if run.unfinished:
        return None if status.executing else run
    return run if run.params else None  # a study's job makes several runs


def _draw(subject: PanelContext) -> Drawing:
    status, entry, width = subject.view.status, subject.entry, max(subject.width, 2)
    printed, run = status.output.get(entry.target, ()), _ended(subject.view, entry)
    lines = _verbatim(printed, width)
    if not lines:
        lines += wrap("A recording keeps no output." if status.recording else "Nothing has been printed.", width, QUIET)
    shown = any("Traceback (most recent" in line for line in printed)
    endings = [("✗", text, ERROR) for text in (status.failure, status.refusals.get(entry.target), run and run.error)]
    for mark, text, style in (*endings, ("■", run and run.stopped, WARNING)):
        if text:
            cause, *frames = text.splitlines()
            lines += [*wrap(f"{mark} {cause}", width, style), *_verbatim(() if shown else frames, width)]
    for note in run.notes if run else ():
        lines += wrap(note, width, "yellow")
    return Drawing(lines, " · ".join(filter(None, (entry.target, ending(subject.view, entry)))))


def _verbatim(lines: Sequence[str], width: int) -> list[PanelLine]:
    return [part for line in lines for part in _chopped(line, width)]


@lru_cache(2 * MOST_LINES)
def _chopped(line: str, width: int) -> list[PanelLine]:
    line = printable(line, lines=True)
    parts = [line[at : at + width] for at in range(0, len(line), width)] if line.isascii() else chop_cells(line, width)
    return [partial(Text, part) for part in parts or [""]]


OUTPUT = PanelSpec(
    "Output",
    _draw,
    "What the program printed in its latest run, to standard output and standard error, and then how it ended. It "
    f"follows the newest line until you scroll up. The last {MOST_LINES:,} lines are kept, and none is saved in the "
    "profile. Colours are dropped, and a progress bar takes one line. The program cannot read the keyboard.\n\n"
    "✗: why it failed. What it had launched is kept.\n"
    "■: why it was stopped. x stops a program, and what it had launched is then analysed.\n\n"
    "o shows this on the whole screen, from any page.",
    inputs=lambda view, entry: (view.status.output.get(entry.target), ending(view, entry), _told(entry.run)),
    tail=True,
)


def _told(run: Run | None) -> object:
    return run and (run.error, run.stopped, run.notes)
