"""Why the kernel is slow and what to try, ranked."""

from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType

from workbench.analysis.findings import Finding
from workbench.model.formatting import format_figure
from workbench.model.profile import Code, Figure, Kernel
from workbench.report.components.source import highlighted
from workbench.report.formatting import printable
from workbench.report.lines import source_line
from workbench.ui.styles import ACCENT, QUIET, spread, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, Panel, PanelContext, PanelSpec, about_kernel, absent

_INDENT = 4


def _gain(finding: Finding) -> Text:
    if not finding.matters:
        return Text(" no gain", QUIET)
    if not finding.gain:
        return Text()
    return Text.assemble((" up to ", QUIET), (format_figure(Figure(finding.gain, "estimated"), "ratio"), "bold"))


def headline(finding: Finding) -> Text:
    return Text.assemble(("Advice: ", QUIET), printable(finding.title))


def _title(finding: Finding, width: int, style: str = "") -> Text:
    return spread(
        Text(printable(finding.title), style or ("bold" if finding.matters else QUIET)), _gain(finding), width
    )


def _body(finding: Finding, code: Code | None, width: int) -> list[Text]:
    """With `code`, the finding's line is quoted."""
    lines = wrap(finding.evidence, width)
    if code and (line := finding.line):
        source = highlighted(printable((source_line(code, line) or "").strip()))
        lines.append(Text.assemble((printable(f"{line.file}:{line.number}  "), QUIET), source))
    if finding.advice:
        lines += wrap(Text.assemble(("→ ", f"bold {ACCENT}"), (printable(finding.advice), ACCENT)), width)
    return lines


def described(finding: Finding, width: int) -> list[Text]:
    whole = _title(finding, len(finding.title) + len(_gain(finding)))
    return [*(wrap(whole, width) if whole.cell_len > width else [_title(finding, width)]), *_body(finding, None, width)]


def _nothing(subject: PanelContext, kernel: Kernel) -> Drawing:
    if subject.entry.imported and all(name.endswith("_ns") for name in kernel.metrics):
        return Drawing(wrap("Times alone cannot say why it is slow. Open a metrics file too.", subject.width, QUIET))
    if "inst_executed" in kernel.metrics or subject.entry.imported:
        return Drawing(wrap("Nothing stands out in this kernel's figures.", subject.width, QUIET))
    return Drawing(absent(subject, kernel, "disassembly"))


def _draw(subject: PanelContext, kernel: Kernel) -> Drawing:
    """The chosen finding is given in full, and as many of the others as fit."""
    view, width = subject.view, subject.width - _INDENT
    if not view.finding:
        return _nothing(subject, kernel)
    chosen = view.findings.index(view.finding)
    bodies = [[*_body(finding, subject.entry.code, width), Text()] for finding in view.findings]
    room = subject.height - len(bodies) - len(bodies[chosen]) + 1
    lines: list[Text] = []
    items: list[int | None] = []
    for index, (finding, body) in enumerate(zip(view.findings, bodies, strict=True)):
        here = index == chosen
        title = _title(finding, width, "bold reverse" * here)
        lines.append(Text.assemble(f"{'▸' if here else ' '}{index + 1:<{_INDENT - 1}}", title))
        room -= 0 if here else len(body)
        lines += [Text(" " * _INDENT) + line for line in body] if here or room >= 0 else []
        items += [index] * (len(lines) - len(items))
    if not lines[-1].plain.strip():
        del lines[-1], items[-1]
    caption = "gains are shares of the kernel's time" * any(finding.gain for finding in view.findings)
    caption = "more may follow" if view.arriving(subject.entry, "disassembly") else caption

    def choose(current: View, item: int) -> View:
        return replace(current, finding_cursor=(view.selected.key, item))

    return Drawing(lines, str(len(bodies)), caption, items=items, chosen=chosen, choose=choose)


def _draw_top(subject: PanelContext, kernel: Kernel) -> Drawing:
    findings = subject.view.findings
    if not findings:
        return _nothing(subject, kernel)
    top, more = findings[0], len(findings) - 1
    where = f"{top.line.file}:{top.line.number}" if top.line else ""
    caption = " · ".join(
        filter(None, (where, _gain(top).plain.strip(), f"{more} more on the Advice page" * bool(more)))
    )
    return Drawing(_body(top, None, subject.width), top.title, caption)


_EXPLANATION = (
    "What gpuwb's figures say about this kernel, with the most promising first. Each finding gives its evidence, the "
    "Python line if it has one, and after the arrow something to try. On the Advice page, enter shows that line.\n\n"
    "up to: an estimate of the largest share of the kernel's time that the change could save. Gains do not add up.\n"
    "no gain: the pattern is there, but the measurements show that it costs no time.\n\n"
    "The emulator has no times, so its findings have no gains."
)

TOP_FINDING = PanelSpec(
    "Top finding",
    about_kernel(_draw_top),
    _EXPLANATION,
    inputs=lambda view, entry: entry.kernel,
)
FINDINGS = PanelSpec(
    "Findings",
    about_kernel(_draw),
    _EXPLANATION,
    inputs=lambda view, entry: (entry.kernel, view.finding),
)


class FindingsPanel(Panel):
    BINDINGS: ClassVar[list[BindingType]] = [("enter", "app.finding_line")]

    def __init__(self) -> None:
        super().__init__(FINDINGS)
