"""The selected run's patch: its real effect on the program, and what each kernel gained."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from workbench.model.fixes import Fix, KernelTrials, OtherKernel, Patch
from workbench.model.formatting import format_value, plural
from workbench.report.components.fixes import explain_no_gain, fix_gain, format_speedup
from workbench.report.components.grid import table
from workbench.report.fixes import list_run_rows
from workbench.report.formatting import join_present, printable
from workbench.ui.pages.advice_state import (
    current_patch,
    is_applied,
    is_being_fixed,
    list_ticked_keys,
    needs_rebuild,
)
from workbench.ui.panels.findings import format_tick
from workbench.ui.styles import QUIET, WARNING, elide_middle, spread, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec

_LONGEST_NAME, _TABLE_WIDTH = 24, 64
_INVITATION = "f tries edits on your kernels, checks and times each, and offers a patch."


def _draw(context: PanelContext) -> Drawing:
    """Draw how the patch stands, then each kernel. If there is room, a kernel's edits are listed under it."""
    view, width = context.view, context.width
    patch = current_patch(view)
    if patch is None:
        text = "Running the program, to capture its calls…" if is_being_fixed(view) else _INVITATION
        return Drawing(wrap(text, width, QUIET))
    state = [line for sentence in _describe_state(view, patch) for line in wrap(sentence, width)]
    notes = [line for note in patch.notes for line in wrap(note, width, "yellow")]
    brief = [line for trials in patch.kernels for line in _draw_kernel(view, patch, trials, width)]
    full = [
        line
        for trials in patch.kernels
        for line in (Text(), *_draw_kernel(view, patch, trials, width), *_draw_edits(view, patch, trials, width))
    ]
    gaining_first = sorted(patch.others, key=lambda kernel: not kernel.gains)
    others = [line for kernel in gaining_first for line in _draw_other(kernel, width)]
    kernels = full if view.roomy or len(state) + len(notes) + len(full) + len(others) <= context.height else brief
    count = _count_ticks(view, patch.fixes) if patch.fixes else ""
    tolerance = f"tolerance {patch.tolerance:g}" if patch.tolerance else ""
    detail = join_present(count, tolerance, separator=" · ")
    return Drawing([*state, *notes, *kernels, *others], detail, _format_caption(view, patch))


def _count_ticks(view: View, fixes: Sequence[Fix]) -> str:
    """Count edits, such as `3 edits` if all are ticked, or else `2 of 3 edits`."""
    ticked, edits = sum(fix.key in list_ticked_keys(view) for fix in fixes), plural(len(fixes), "edit")
    return edits if ticked == len(fixes) else f"{ticked} of {edits}"


def _describe_state(view: View, patch: Patch) -> Iterator[Text]:
    """Say what is being done, or else what the patched program gained and what is left to do."""
    if is_being_fixed(view):
        yield Text("Running the patched program…" if patch.state == "running" else "Trying edits…", QUIET)
    elif patch.state != "finished":
        yield Text("It was stopped before the patched program had run.", WARNING)
    elif patch.others and not patch.kernels:
        yield Text("Only Numba's kernels are edited, so there is no patch.")
    elif not patch.fixes:
        yield Text("No edit was found that is worth making.")
    elif needs_rebuild(view):
        yield Text("The ticks have changed. w or a first verifies and runs them.", WARNING)
    elif not list_ticked_keys(view):
        yield Text("The patch is empty. Each edit says why it was left out.")
    else:
        if is_applied(view):
            yield Text("Applied. r runs the program as it is now.", "bold green")
        yield from _describe_patched_run(view, patch)


def _describe_patched_run(view: View, patch: Patch) -> Iterator[Text]:
    """Give the patched program's traced times. A small screen has just the kernels' and the running time."""
    rows = list(list_run_rows(patch))
    if not rows:
        yield Text("The patched program ran without an error.")
    elif view.roomy:
        yield from table(("The patched program", "before", "after", ""), rows, "~>><", _TABLE_WIDTH)
    else:
        has_running_time = bool(patch.patched_run and patch.patched_run.running_ns)
        label = "Patched run  "
        for name, before, after, change in rows[-2 if has_running_time else -1 :]:
            style = "bold green" if change.endswith("faster") else QUIET
            yield Text.assemble((label, "bold"), printable(f"{name}: {before} → {after}, "), (change, style))
            label = " " * len(label)


def _draw_kernel(view: View, patch: Patch, trials: KernelTrials, width: int) -> list[Text]:
    """Draw a kernel's name and share, and its gain with the whole patch or the reason that it has none."""
    is_selected = view.selected.kernel is not None and view.selected.kernel.name == trials.name
    names = {each.name: elide_middle(printable(each.name), _LONGEST_NAME) for each in patch.kernels}
    name = names[trials.name].ljust(max(map(len, names.values())))
    left = Text.assemble(
        "▸ " if is_selected else "  ", (name, "bold"), (f" {format_value(trials.share, 'ratio'):>5}", QUIET)
    )
    if trials.refusal:
        return [left, *(Text("    ") + line for line in wrap(f"Not tried: {trials.refusal}.", width - 4, QUIET))]
    fixes = [fix for fix in patch.fixes if fix.kernel == trials.name]
    if fixes:
        left.append(f"  {_count_ticks(view, fixes)}")
    elif patch.state != "searching":
        left.append(f"  tried in vain: {', '.join(trials.tried)}" if trials.tried else "  no edit suits it", QUIET)
    gain = Text()
    if trials.speedup and any(fix.in_patch for fix in fixes):
        gain = Text(f" {format_speedup(trials.speedup.value)} faster", QUIET if needs_rebuild(view) else "bold green")
    return [spread(left, gain, width)]


def _draw_edits(view: View, patch: Patch, trials: KernelTrials, width: int) -> Iterator[Text]:
    """Draw a line for each of a kernel's edits."""
    for fix in patch.fixes:
        if fix.kernel == trials.name:
            title = Text.assemble("  ", format_tick(view, fix), " ", printable(fix.title))
            yield spread(title, Text.assemble(" ", fix_gain(fix)), width)


def _draw_other(kernel: OtherKernel, width: int) -> Iterator[Text]:
    """Draw a kernel that is not edited, with the options that make it faster or the reason that it has none."""
    name = elide_middle(printable(kernel.name), _LONGEST_NAME)
    head = Text.assemble((name, "bold"), (f" {format_value(kernel.share, 'ratio'):>5}", QUIET))
    if not kernel.gains:
        head.append(f"  {printable(explain_no_gain(kernel))}", QUIET)
    yield from (Text("  ") + line for line in wrap(head, width - 2))
    for gain in kernel.gains:
        yield spread(Text(f"    {gain.title}"), Text(f" {format_speedup(gain.speedup.value)} faster", "bold"), width)
        yield from (Text("    ") + line for line in wrap(printable(gain.how), width - 4, QUIET))


def _format_caption(view: View, patch: Patch) -> str:
    """List the keys that act on the patch, or say why none does."""
    if view.status.recording:
        return "as recorded: gpuwb fix makes a patch to apply"
    if is_being_fixed(view):
        return "x cancels"
    if is_applied(view) or not patch.fixes:
        return "f tries again"
    return "space ticks · n next edit · w writes a file · a applies"


PATCH = PanelSpec(
    "Patch",
    _draw,
    "f edits copies of your kernels, replays each edit on captured calls, checks its results and times it. It keeps "
    "the best and looks again, since one limit hides the next. Last, it runs the patched program, whose real change "
    "is at the top of this panel. Each kernel has its share of the kernels' time, and its replayed speed-up "
    "with all its edits.\n\n"
    "The patch holds the edits whose results are identical, or differ only in the order of atomic sums. One that "
    "changes rounding joins it if its error is within the tolerance, or if you tick it.\n\n"
    "Only Numba's kernels are edited. On the others, f times register caps and cache preferences, and says how to "
    "set one that gains. Those are never in the patch.\n\n"
    "space: tick or untick the selected finding's edit.\n"
    "n: go to the next edit, on whichever kernel it is.\n"
    "w: write the patch to a file, for git apply.\n"
    "a: apply it to your files, after asking. Nothing changes if one was edited meanwhile.\n\n"
    "If you have changed the ticks, w and a first verify those edits together and run the program with them.\n\n"
    "The emulator verifies edits and counts their work, but has no times. A saved profile shows its patch, but does "
    "not hold your files, so it cannot apply it.",
    inputs=lambda view, entry: (current_patch(view), list_ticked_keys(view), is_applied(view), is_being_fixed(view)),
)
