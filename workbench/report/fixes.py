"""The report of `gpuwb fix`: each edit with its measured gain and its reason, the patch, and the patched run."""

import shlex
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from workbench.analysis.compare.ratio import NEARLY_ALL
from workbench.model.fixes import KernelTrials, OtherKernel, Patch, Speedup
from workbench.model.formatting import format_value, join_names, plural
from workbench.model.profile import Run
from workbench.report.components.fixes import describe_gain, describe_results, explain_no_gain, format_speedup
from workbench.report.components.grid import columns, heading, indent, labelled_rows, rule, text
from workbench.report.components.markup import Conclusion, end_section, mark, only_shared
from workbench.report.csv import TidyTable
from workbench.report.formatting import device_label, join_present, printable
from workbench.report.tables import Document, fix_row, known_fields
from workbench.session.patch_files import format_patch

_DIFF_STYLES = {"+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}
_SPANS = {"step": "one step", "steady": "after start-up", "run": "whole run, with start-up"}
_HIDDEN = "These lines are shown without their strings and comments. gpuwb fix --patch FILE saves the patch itself."
_SPEEDUP_COLUMNS = ("speedup", "speedup_low", "speedup_high")
_COLUMNS = (
    "kernel",
    "kind",
    "file",
    "line",
    "title",
    "in_patch",
    *_SPEEDUP_COLUMNS,
    "results",
    "error",
    "assumes",
    "left_out",
)


def format_diff(diff: str) -> list[Text]:
    """Colour the lines of a diff."""
    lines = diff.removesuffix("\n").split("\n") if diff else []
    styles = (next((style for start, style in _DIFF_STYLES.items() if line.startswith(start)), "") for line in lines)
    shown = (printable(line.rstrip("\r").expandtabs(4)) for line in lines)
    return [mark(Text(line, style), "diff") for line, style in zip(shown, styles, strict=True)]


def _list_segments(patch: Patch) -> Iterator[Segment]:
    """Yield the patch's lines so that they are never wrapped."""
    for line in format_diff(patch_text(patch)):
        yield from (Segment(line.plain, Style.parse(str(line.style) or "none")), Segment.line())


def patch_text(patch: Patch) -> str:
    """Give a patch as a unified diff. It is empty for a saved profile, which holds only each edit's own lines."""
    return format_patch(patch.files).decode(errors="replace")


def fix_report(run: Run, width: int, recording: bool = False) -> RenderableType:
    """Lay out what was found for a run."""
    patch = run.patch or Patch()
    parts: list[RenderableType] = [heading(f"{run.name} on {device_label(run, recording)}", level=1)]
    for kernel in patch.kernels:
        parts += [Text(), rule(_head_kernel(kernel, run), width), *_describe_kernel(kernel, patch)]
    if patch.others:
        parts += _describe_others(run, patch, width)
    if patch.files:
        parts += [Text(), rule("Patch", width), Segments(_list_segments(patch))]
    if patch.fixes:
        parts += [only_shared(end_section(level=2), text(_HIDDEN, "dim"))]
    return Group(*parts, _conclude(patch, width))


def _conclude(patch: Patch, width: int) -> Conclusion:
    """Say how the patched program ran, or why there is none."""
    parts: list[RenderableType] = []
    if rows := list(list_run_rows(patch)):
        parts += [
            Text(),
            rule("The patched program", width),
            indent(columns(("", "before", "after", ""), rows, "lrrl")),
        ]
    elif patch.patched_run:
        parts += [Text(), text("The patched program ran without an error. The emulator measures no time.")]
    if not any(fix.in_patch for fix in patch.fixes):
        parts += [Text(), text("There is no patch.", "bold")]
    if patch.state != "finished":
        parts.append(text("This was cut short, so the patched program has not been run."))
    return Conclusion(None, [*parts, *map(text, patch.notes)])


def _format_share(share: float, run: Run) -> str:
    return f"{format_value(share, 'ratio')} of the kernels' {'work' if run.device.emulated else 'time'}"


def _head_kernel(kernel: KernelTrials, run: Run) -> str:
    share = _format_share(kernel.share, run)
    gain = f"{format_speedup(kernel.speedup.value)} faster" if kernel.speedup else ""
    return join_present(printable(kernel.name), share, gain, separator=" · ")


def _describe_kernel(kernel: KernelTrials, patch: Patch) -> Iterator[RenderableType]:
    fixes = [fix for fix in patch.fixes if fix.kernel == kernel.name]
    rows: list[tuple[str, Text]] = []
    for number, fix in enumerate(fixes, 1):
        place = mark(text(f"{fix.file}:{fix.line}", "cyan"), "code")
        rows.append((f"{number}" if fix.in_patch else "–", Text.assemble(text(fix.title, "bold"), "  ", place)))
        gain = Text.assemble(
            (describe_gain(fix), "bold green" if fix.in_patch else "bold"), _format_interval(fix.speedup)
        )
        rows += [("", gain + Text(f", {describe_results(fix)}")), ("", text(fix.reason, "dim"))]
        if fix.assumes:
            rows.append(("", text(f"It assumes that {fix.assumes}, as in every call of this run.")))
        if fix.left_out:
            rows.append(("", text(f"Not in the patch. {fix.left_out}", "yellow")))
        if not (fix.in_patch and patch.files):
            rows += [("", line) for line in format_diff(fix.diff)]
    if rows:
        yield indent(labelled_rows(rows, "list"))
    if kernel.refusal:
        yield indent(text(f"Nothing was tried: {kernel.refusal}."))
    elif idle := [kind for kind in kernel.tried if all(fix.kind != kind for fix in fixes)]:
        yield indent(
            text(f"Tried, with no gain, other results or a new bug: {join_names(idle, most=len(idle))}.", "dim")
        )
    elif not fixes:
        yield indent(text("None of gpuwb's edits applies to it."))
    if fixes:
        yield indent(text(f"Each edit was verified on {plural(kernel.verified_calls, 'call')}.", "dim"))


def _describe_others(run: Run, patch: Patch, width: int) -> Iterator[RenderableType]:
    """Give a section to each kernel that an option makes faster, and a line to each of the rest."""
    for kernel in patch.others:
        if kernel.gains:
            title = f"{printable(kernel.name)} · {_format_share(kernel.share, run)}"
            yield from (Text(), rule(title, width), *_describe_options(kernel))
    if idle := [kernel for kernel in patch.others if not kernel.gains]:
        yield from (Text(), rule("Kernels with nothing to offer", width))
        for kernel in idle:
            share = format_value(kernel.share, "ratio")
            yield indent(text(kernel.name, "bold") + text(f" ({share}): {explain_no_gain(kernel)}."))
    advice = f"gpuwb fix edits only Numba's kernels. For advice on the others: gpuwb run {shlex.quote(run.target)}"
    yield from (end_section(level=2), Text(), text(advice, "dim"))


def _describe_options(kernel: OtherKernel) -> Iterator[RenderableType]:
    rows: list[tuple[str, Text]] = []
    for gain in kernel.gains:
        speedup = f"{format_speedup(gain.speedup.value)} faster"
        rows += [
            ("–", text(gain.title, "bold")),
            ("", Text.assemble((speedup, "bold"), _format_interval(gain.speedup))),
            ("", text(f"Not in the patch. {gain.how}", "yellow")),
        ]
    yield indent(labelled_rows(rows, "list"))
    if len(kernel.gains) > 1:
        yield indent(text("Each was timed alone.", "dim"))
    if kernel.timed_share < NEARLY_ALL:
        share = format_value(kernel.timed_share, "ratio")
        yield indent(text(f"It has several launch shapes or builds. The one timed takes {share} of its time.", "dim"))


def _format_interval(speedup: Speedup | None) -> str:
    return f" ({format_speedup(speedup.low)[:-1]}–{format_speedup(speedup.high)[:-1]})" if speedup else ""


def list_run_rows(patch: Patch) -> Iterator[list[str]]:
    """Yield a name, the times before and after, and their ratio, for each edited kernel and for the program."""
    if not (found := patch.patched_run):
        return

    def make_row(name: str, times_ns: tuple[float, float], change: str = "") -> list[str]:
        ratio = times_ns[0] / times_ns[1]
        change = change or (f"{format_speedup(ratio)} faster" if ratio >= 1 else f"{format_speedup(1 / ratio)} slower")
        return [name, *(format_value(time_ns, "ns") for time_ns in times_ns), change]

    edited = {fix.kernel for fix in patch.fixes if fix.in_patch}
    yield from (make_row(name, times_ns) for name, times_ns in found.kernels_ns.items() if name in edited)
    if len(found.kernels_ns) > 1:
        before_ns, after_ns = map(sum, zip(*found.kernels_ns.values(), strict=True))
        yield make_row("all kernels", (before_ns, after_ns))
    if found.running_ns:
        is_clear = found.running is not None and not found.running.low <= 1 <= found.running.high
        change = "" if is_clear else "within the noise" if found.running else "too short to judge"
        yield make_row(_SPANS[found.span], found.running_ns, change)


def fix_rows(patch: Patch) -> list[Document]:
    """Give each edit as plain data."""
    return [fix_row(fix) for fix in patch.fixes]


def _speedup_document(speedup: Speedup | None) -> Document | None:
    return {"value": speedup.value, "low": speedup.low, "high": speedup.high} if speedup else None


def _other_document(kernel: OtherKernel) -> Document:
    gains = [
        {"kind": gain.kind, "title": gain.title, "how": gain.how, "speedup": _speedup_document(gain.speedup)}
        for gain in kernel.gains
    ]
    return known_fields(
        kernel=kernel.name,
        compiler=kernel.compiler or None,
        share=kernel.share,
        tried=kernel.tried,
        gains=gains,
        timed_share=kernel.timed_share if kernel.tried else None,
        refusal=kernel.refusal or None,
    )


def patch_document(patch: Patch) -> Document:
    """Give the fields that a patch adds to a profile's JSON."""
    kernels = [
        known_fields(
            kernel=item.name,
            share=item.share,
            speedup=_speedup_document(item.speedup),
            tried=item.tried,
            verified_calls=item.verified_calls,
            refusal=item.refusal or None,
            seconds=item.seconds,
        )
        for item in patch.kernels
    ]
    patched_run = None
    if found := patch.patched_run:
        before_ns, after_ns = found.running_ns or (None, None)
        patched_run = known_fields(
            kernels=[
                {"kernel": name, "before_ns": old, "after_ns": new} for name, (old, new) in found.kernels_ns.items()
            ],
            span=found.span if found.running_ns else None,
            before_ns=before_ns,
            after_ns=after_ns,
            speedup=_speedup_document(found.running),
        )
    return known_fields(
        patch=patch_text(patch),
        fixes=fix_rows(patch),
        tolerance=patch.tolerance,
        fixed_kernels=kernels,
        other_kernels=[_other_document(kernel) for kernel in patch.others] or None,
        patched_run=patched_run,
        fix_notes=patch.notes or None,
    )


def fix_table(patch: Patch) -> TidyTable:
    """Give a row of CSV for each edit, and for each option that gains."""
    options = [
        {"kernel": kernel.name, "in_patch": False, "left_out": gain["how"], **gain}
        for kernel in patch.others
        for gain in _other_document(kernel)["gains"]
    ]
    rows = []
    for row in (*fix_rows(patch), *options):
        speedup = row.get("speedup", {})
        row |= {"speedup": speedup.get("value"), "speedup_low": speedup.get("low"), "speedup_high": speedup.get("high")}
        rows.append({name: row.get(name) for name in _COLUMNS})
    return TidyTable(_COLUMNS, rows)
