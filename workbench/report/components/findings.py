"""A finding as text: its title, its gain, its evidence, its source line and its advice. The caller wraps them."""

from rich.text import Text

from workbench.analysis.findings import Finding
from workbench.analysis.summary.kernel import source_line
from workbench.model.formatting import format_figure, format_value
from workbench.model.profile import Code, Figure
from workbench.report.components.fixes import fix_facts, fix_gain, format_speedup
from workbench.report.components.grid import text
from workbench.report.components.markup import mark
from workbench.report.components.priorities import format_advice, format_line
from workbench.report.components.source import highlight_source
from workbench.report.formatting import printable

MOST_QUOTED = 3  # source lines of one finding


def finding_title(finding: Finding) -> Text:
    """Give the title: red for a bug, green for good news, and dim if the finding was measured to cost no time."""
    if finding.kind == "bug":
        return text(finding.title, "bold red")
    if finding.kind == "good":
        return text(finding.title, "bold green")
    return text(finding.title, "bold" if finding.matters else "dim")


def finding_gain(finding: Finding) -> Text:
    """Give the finding's gain, labelled as measured or as a bound. It is empty if neither is known."""
    if finding.fix:
        return Text.assemble(("measured " if finding.is_measured else "", "dim"), fix_gain(finding.fix))
    if not finding.matters and (finding.gain is not None or finding.was_tried):
        return Text("little gain", "dim")
    if not finding.gain:
        return Text()
    if finding.is_measured:
        return Text.assemble(("measured ", "dim"), (f"{format_speedup(1 / (1 - finding.gain))} faster", "bold green"))
    # A kernel's bound comes from timings, and a host line's from samples.
    share = format_figure(Figure(finding.gain, "derived" if finding.bound_reason else "estimated"), "ratio")
    return Text.assemble(("at most ", "dim"), (share, "bold"))


def finding_bound(finding: Finding) -> Text:
    """Say which measurement bounds the gain. It is empty if none does, or if the advice says so already."""
    if not (finding.bound_reason and finding.matters):
        return Text()
    return Text(f"It can save at most {format_value(finding.gain, 'ratio')}, since {finding.bound_reason}.", "dim")


def finding_source(finding: Finding, code: Code | None) -> list[Text]:
    """Quote the finding's main source line and the next few, each after its `file:line`."""
    quoted = []
    for line in finding.lines[:MOST_QUOTED]:
        source = printable((finding.source or source_line(code, line) or "").strip())
        quoted.append(mark(Text.assemble((f"{format_line(line)}  ", "dim"), highlight_source(source)), "code"))
    return quoted


def finding_advice(finding: Finding) -> Text:
    """Give the thing to try, after an arrow. It is empty if there is none."""
    return format_advice(finding.advice) if finding.advice else Text()


def finding_paragraph(finding: Finding, code: Code | None) -> Text:
    """Give a whole finding for a printed report."""
    heading = finding_title(finding)
    if gain := finding_gain(finding):
        heading = Text.assemble(heading, "  ", gain)
    if finding.matters:
        body = [text(finding.evidence), finding_advice(finding), finding_bound(finding)]
        body += fix_facts(finding.fix) if finding.fix else ()
    else:
        body = [text(f"{finding.evidence} {finding.advice}", "dim")]
    return Text("\n").join(filter(None, [heading, *finding_source(finding, code), *body]))
