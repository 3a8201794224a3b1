"""The ranked list of what to do first, and the steady state that its shares are of."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from workbench.analysis.summary import RunSummary
from workbench.analysis.summary.priorities import Priority, ShareBasis
from workbench.model.formatting import format_value, plural
from workbench.model.host import Steady
from workbench.model.profile import Line
from workbench.report.components.grid import Grid, heading, text
from workbench.report.components.markup import kernel_anchor, mark
from workbench.report.components.source import highlight_source
from workbench.report.formatting import printable

FIRST_STEPS = "What to do first"

_MARGIN = 8  # columns for an item's share
_BASES: dict[ShareBasis, str] = {
    "steady time": "by share of the running time",
    "running time": "by share of the running time",
    "kernel time": "kernels by share of their time",
    "instructions": "kernels by share of the counted instructions",
    "calls": "kernels by share of their calls",
}


def format_line(line: Line) -> str:
    """Format a line's place, as `md.py:26`."""
    return printable(f"{line.file}:{line.number}")


def quote_line(line: Line, source: str, width: int) -> Text:
    """Quote a line after its place, cut short to fit one row."""
    quoted = Text.assemble((format_line(line), "yellow"), "  ", highlight_source(printable(source.strip())))
    quoted.truncate(max(width, len(format_line(line))), overflow="ellipsis")
    return mark(quoted, "code")


def format_advice(advice: str, width: int | None = None) -> Text:
    """Give a thing to try, after an arrow. With a `width`, its further rows are indented."""
    advice = printable(advice)
    if width is not None:
        advice = "\n  ".join(textwrap.wrap(advice, max(width - 2, 1), break_on_hyphens=False))
    return mark(Text.assemble(("→ ", "bold cyan"), (advice, "cyan")), "advice")


def split_steady_time(steady: Steady) -> dict[str, float]:
    """Give the shares of the steady time that kernels, copies and an idle GPU take, without those that are 0."""
    parts_ns = {"kernels": sum(steady.kernels_ns.values()), "copies": steady.copies_ns, "GPU idle": steady.idle_ns}
    return {name: time_ns / steady.time_ns for name, time_ns in parts_ns.items() if time_ns}


def steady_sentences(summary: RunSummary) -> Iterator[Text]:
    """Say how long a step takes and where that time goes, then how long start-up and the ending took."""
    if not (steady := summary.run.steady):
        return
    if steady.step_ns:
        opening = "A step takes ", (format_value(steady.step_ns, "ns"), "bold"), f" ({plural(steady.steps, 'step')})"
    else:
        opening = "The GPU's work spans ", (format_value(steady.time_ns, "ns"), "bold"), ""
    shares = [f"{name} {format_value(share, 'ratio')}" for name, share in split_steady_time(steady).items()]
    yield Text.assemble(*opening, f": {', '.join(shares)}.")
    if outside := summary.outside_steady:
        start_up, ending = format_value(outside.start_up_ns, "ns"), format_value(outside.ending_ns, "ns")
        sentence = f"Start-up took {start_up} and the ending {ending}."
        if host := outside.largest_line:
            time = format_value(host.outside_ns, "ns")
            sentence += f" The largest line outside the steady state is {host.file}:{host.line}, at ~{time}."
            if outside.compiling_ns:
                sentence += f" Compiling took {format_value(outside.compiling_ns, 'ns')}."
        yield text(sentence, "dim")


def priorities_list(items: Sequence[Priority], width: int, explained: int, named: int) -> Iterator[RenderableType]:
    """List the first `explained` items in full, and the next `named` in a row each."""
    basis = next((item.basis for item in items if item.kind == "kernel"), items[0].basis)
    yield heading(FIRST_STEPS, _BASES[basis])
    rows: list[tuple[Text, Text]] = []
    for item in items[:explained]:
        rows += [(_format_share(item, basis), explain_priority(item, width - _MARGIN)), (Text(), Text())]
    for item in items[explained : explained + named]:
        place = ("  ", mark(Text(format_line(item.line), "yellow"), "code")) if item.line else ()
        rows.append((_format_share(item, basis), Text.assemble(text(item.title), *place)))
    if rest := items[explained + named :]:
        rows.append((Text(), Text(f"and {len(rest):,} more, which --lines lists", "dim")))
    if not rows[-1][1]:
        rows.pop()
    yield Grid(rows, ">~", "list")


def explain_priority(item: Priority, width: int) -> Text:
    """Give an item's title, its line, its evidence and its advice."""
    title = text(item.title, "bold")
    parts = [title if item.kernel_id is None else mark(title, "link", kernel_anchor(item.kernel_id))]
    if item.line:
        parts.append(quote_line(item.line, item.source, width))
    if item.evidence:
        parts.append(text(item.evidence))
    if item.advice:
        parts.append(format_advice(item.advice, width))
    return Text("\n").join(parts)


def _format_share(item: Priority, basis: ShareBasis) -> Text:
    """Format an item's share. One that is unknown, or is of something else than the heading says, gets a bullet."""
    if not item.share or item.basis != basis:
        return Text("•".rjust(_MARGIN - 2), "bold")
    share = ("~" if item.is_estimate else "") + format_value(item.share, "ratio")
    return mark(Text(share.rjust(_MARGIN - 2), "bold"), "share", item.share)
