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


def describe_ending(view: View, entry: Entry) -> str:
    """Say how the program ended, in a few words."""
    status = view.status
    run = _ended_run(view, entry)
    if run is None:
        if entry.target != status.current_target:
            return ""
        return "running" if status.executing else "starting"
    if run.exit_status is not None:
        return f"stopped · exit status {run.exit_status}" if run.stopped else f"exit status {run.exit_status}"
    if run.error:
        return "failed"
    if run.stopped:
        return "stopped"
    return "unfinished" if run.unfinished and status.recording else ""


def _ended_run(view: View, entry: Entry) -> Run | None:
    """Return the entry's run, unless that is still going or is about to be replaced."""
    status, run = view.status, entry.run
    if run is None or entry.target != status.current_target or run.id in status.paused:
        return run
    if run.unfinished:
        return None if status.executing else run
    return run if run.params else None  # a study's job makes several runs


def _draw(context: PanelContext) -> Drawing:
    status, entry, width = context.view.status, context.entry, max(context.width, 2)
    printed, run = status.output.get(entry.target, ()), _ended_run(context.view, entry)
    lines = _break_lines(printed, width)
    if not lines:
        lines += wrap("A recording keeps no output." if status.recording else "Nothing has been printed.", width, QUIET)
    traceback_printed = any("Traceback (most recent" in line for line in printed)
    errors = status.failure, status.refusals.get(entry.target), run.error if run else None
    endings = [("✗", error, ERROR) for error in errors if error]
    if run and run.stopped:
        endings.append(("■", run.stopped, WARNING))
    for mark, text, style in endings:
        cause, *frames = text.splitlines()
        lines += wrap(f"{mark} {cause}", width, style)
        if not traceback_printed:
            lines += _break_lines(frames, width)
    for note in run.notes if run else ():
        lines += wrap(note, width, "yellow")
    return Drawing(lines, " · ".join(filter(None, (entry.target, describe_ending(context.view, entry)))))


def _break_lines(lines: Sequence[str], width: int) -> list[PanelLine]:
    return [part for line in lines for part in _break_line(line, width)]


@lru_cache(2 * MOST_LINES)
def _break_line(line: str, width: int) -> list[PanelLine]:
    """Break a line at the panel's edge, as a terminal would."""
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
    inputs=lambda view, entry: (
        view.status.output.get(entry.target),
        describe_ending(view, entry),
        _run_messages(entry.run),
    ),
    tail=True,
)


def _run_messages(run: Run | None) -> object:
    return run and (run.error, run.stopped, run.notes)
