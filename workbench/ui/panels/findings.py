"""Why the kernel is slow and what to try, ranked."""

from dataclasses import replace

from rich.text import Text

from workbench.analysis.findings import Finding
from workbench.model.fixes import Fix
from workbench.model.profile import Code, Kernel
from workbench.report.components.findings import (
    finding_advice,
    finding_bound,
    finding_gain,
    finding_source,
    finding_title,
)
from workbench.report.components.fixes import fix_diff, fix_facts
from workbench.report.formatting import printable
from workbench.ui.pages.advice_state import current_patch, explain_no_fixing, list_ticked_keys
from workbench.ui.styles import PROSE_WIDTH, QUIET, spread, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel, explain_absence

_INDENT, _TICK_INDENT = 4, 6


def list_top_findings(view: View) -> list[Finding]:
    """List the selected kernel's bugs, any copying of host arrays in its run, and its findings, as reports do."""
    found = [*view.listing.host_array_findings(view.selected.run), *view.findings]
    return sorted(found, key=lambda finding: finding.kind != "bug")


def draw_headline(context: PanelContext, rows: int) -> list[Text]:
    """Draw the title of the first of the top findings, for a panel that has so many rows to spare."""
    if not (findings := list_top_findings(context.view)):
        return []
    finding = findings[0]
    title = finding_title(finding)
    if finding.kind not in ("bug", "good"):
        title = Text.assemble(("Advice: ", QUIET), printable(finding.title))
    wrapped = wrap(title, context.width)
    return wrapped if len(wrapped) <= rows else [title]


def title_line(finding: Finding, width: int, chosen: bool = False) -> Text:
    """Put a finding's title and its gain at the ends of one line."""
    title, gain = finding_title(finding), finding_gain(finding)
    if chosen:
        title.style = "bold reverse"
    return spread(title, Text.assemble(" ", gain) if gain else gain, width)


def format_tick(view: View, fix: Fix) -> Text:
    """Draw an edit's box: ticked, empty, or barred if gpuwb cannot write the edit."""
    if not fix.is_writable:
        return Text("[-]", QUIET)
    return Text("[x]", "bold green") if fix.key in list_ticked_keys(view) else Text("[ ]")


def _body(finding: Finding, code: Code | None, width: int) -> list[Text]:
    """Give a finding's evidence and advice. With `code`, its source lines or else its fix's diff are quoted too."""
    fix = finding.fix
    lines = wrap(finding.evidence, width) if finding.evidence else []
    if code and not (fix and fix.diff):
        lines += finding_source(finding, code)
    if finding.advice:
        lines += wrap(finding_advice(finding), width)
    if code and (bound := finding_bound(finding)):
        lines += wrap(bound, width)
    if fix:
        lines += [line for fact in fix_facts(fix) for line in wrap(fact, width)]
    if code and fix:
        lines += fix_diff(fix, width)
    return lines


def draw_finding(finding: Finding, width: int) -> list[Text]:
    """Draw a whole finding without its source line. A long title wraps."""
    heading = Text(" ").join(filter(None, (finding_title(finding), finding_gain(finding))))
    title = wrap(heading, width) if heading.cell_len > width else [title_line(finding, width)]
    return [*title, *_body(finding, None, width)]


def _draw_no_findings(context: PanelContext, kernel: Kernel) -> Drawing:
    if context.entry.imported and all(name.endswith("_ns") for name in kernel.metrics):
        return Drawing(wrap("Times alone cannot say why it is slow. Open a metrics file too.", context.width, QUIET))
    if kernel.is_only_checked and context.entry.run:
        reason = context.entry.run.unchecked.get(kernel.name)
        return Drawing(wrap(f"It was not checked: {reason}." if reason else "No bug was found in it.", context.width))
    if kernel.status("disassembly") == "done" or context.entry.imported:
        return Drawing(wrap("Nothing stands out in this kernel's figures.", context.width, QUIET))
    return Drawing(explain_absence(context, kernel, "disassembly"))


def _draw(context: PanelContext, kernel: Kernel) -> Drawing:
    """Draw the chosen finding in full, and as many of the others as fit."""
    view = context.view
    indent = _TICK_INDENT if any(finding.fix for finding in view.findings) else _INDENT
    width = context.width - indent
    if not view.finding:
        return _draw_no_findings(context, kernel)
    chosen = view.findings.index(view.finding)
    bodies = [[*_body(finding, context.entry.code, width), Text()] for finding in view.findings]
    if view.finding.fix and view.finding.advice and len(bodies) + len(bodies[chosen]) - 1 > context.height:
        # The edit and the other findings matter more. The Source page's Line panel still has the evidence.
        bodies[chosen] = _body(replace(view.finding, evidence=""), context.entry.code, width)
    room = context.height - len(bodies) - len(bodies[chosen]) + 1
    lines: list[Text] = []
    items: list[int | None] = []
    for index, (finding, body) in enumerate(zip(view.findings, bodies, strict=True)):
        here = index == chosen
        title = title_line(finding, width, here)
        label = format_tick(view, finding.fix) if finding.fix else Text(str(index + 1))
        margin = Text.assemble("▸" if here else " ", " " * (indent - _INDENT - 1), label)
        lines.append(spread(margin, Text(), indent) + title)
        if not here:
            room -= len(body)
        if here or room >= 0:
            lines += [Text(" " * indent) + line for line in body]
        items += [index] * (len(lines) - len(items))
    if not lines[-1].plain.strip():
        del lines[-1], items[-1]
    caption = ""
    if view.is_pending(context.entry, "disassembly"):
        caption = "more may follow"
    elif any(finding.fix for finding in view.findings):
        caption = "each edit was tried on top of the patch's earlier ones"
    elif not (current_patch(view) or view.status.fixing or explain_no_fixing(view)):
        caption = "f measures what changes really gain"
    elif any(finding.gain_basis == "bound" for finding in view.findings):
        caption = "bounds are shares of the kernel's time"

    def choose(current: View, item: int) -> View:
        return replace(current, finding_cursor=(view.selected.key, item))

    return Drawing(lines, str(len(bodies)), caption, items=items, chosen=chosen, choose=choose)


def _draw_top(context: PanelContext, kernel: Kernel) -> Drawing:
    """Draw the first finding, and as many more that matter as fit whole. Bugs have a panel of their own."""
    findings = [finding for finding in list_top_findings(context.view) if finding.kind != "bug"]
    if not findings:
        return _draw_no_findings(context, kernel)
    width, count = min(context.width, PROSE_WIDTH), 0
    lines: list[Text] = []
    for finding in findings:
        whole = [title_line(finding, width), *_body(replace(finding, fix=None), context.entry.code, width)]
        if lines and (not finding.matters or len(lines) + 1 + len(whole) > context.height):
            break
        lines += [Text(), *whole] if lines else whole
        count += 1
    more = len(findings) - count
    return Drawing(lines, kernel.name, f"{more} more on the Advice page" if more else "")


_EXPLANATION = (
    "What gpuwb's figures say about this kernel, with the most promising first. Each finding gives its evidence, the "
    "source line if it has one, and after the arrow something to try. On the Advice page, enter shows that line.\n\n"
    "No gain is guessed. A finding without one has not been measured, and f tries edits to find out.\n"
    "measured: the change was made and timed. 2.00× faster means that the kernel took half as long.\n"
    "at most: a bound on the share of the kernel's time that the change could save as the kernel stands, from what "
    "must remain, such as moving its bytes. The real gain may be far less.\n"
    "little gain: the pattern is there, but a trial or a bound shows that mending it saves little.\n\n"
    "Once fixes have been tried, a finding shows the edit that answers it, how its results compare, and its diff. "
    "Edits that no finding predicted are listed too. [x] is in the patch, [ ] is not, and [-] has to be made by hand. "
    "space ticks an edit, w writes the patch to a file and a applies it.\n\n"
    "The emulator has no times, so its findings have no gains."
)

TOP_FINDING = PanelSpec(
    "Top findings",
    about_kernel(_draw_top),
    _EXPLANATION,
    inputs=lambda view, entry: (entry.kernel, list_top_findings(view), current_patch(view)),
)
FINDINGS = PanelSpec(
    "Findings",
    about_kernel(_draw),
    _EXPLANATION,
    inputs=lambda view, entry: (
        entry.kernel,
        entry.findings,
        view.finding,
        current_patch(view),
        list_ticked_keys(view),
    ),
)
