"""Bugs as text: each one in full, the section that leads a profile's report, and the report of `gpuwb check`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.analysis.bugs import describe_bug, merge_bugs, name_bug, suggest_cure
from workbench.model.formatting import plural
from workbench.model.profile import CLOSED, CUDA_CPP, NUMBA, NUMBA_MLIR, Bug, Profile, Run, has_unchecked_process
from workbench.report.components.grid import heading, indent, text
from workbench.report.components.markup import Conclusion, Heading, end_section
from workbench.report.components.priorities import format_advice, quote_line
from workbench.report.formatting import title_group, title_run
from workbench.report.run import run_notices, short_run_name

BugSource = Mapping[str, Mapping[int, str]]
FEWER_CHECKS = (
    "Outside Numba, three things are not found: an index that leaves its row but stays in its array, or among the "
    "thread's local arrays; a read of an unwritten local array; and threads that skip a barrier and never come to "
    "another, unless it is in a C++ kernel that has no return."
)
OPTIMISED_AWAY = "A bug whose accesses nvcc has optimised away is found only if --nvcc has -G."


def bug_title(bug: Bug) -> Text:
    """Give a bug's headline, with its kernel."""
    return Text.assemble(text(name_bug(bug), "bold red"), ("  in ", "dim"), text(bug.kernel, "bold"))


def explain_bug(bug: Bug, source: BugSource, width: int) -> Text:
    """Give a bug's lines, what happened on them, and the usual cure."""
    quoted = [quote_line(line, source.get(line.file, {}).get(line.number, ""), width) for line in sorted(bug.lines)]
    return Text("\n").join([*quoted, text(describe_bug(bug)), format_advice(suggest_cure(bug), width)])


def bugs_section(runs: Sequence[Run], width: int) -> Iterator[RenderableType]:
    """Give the bugs of one target's runs, each once and after a blank line, and what could not be checked."""
    source: dict[str, dict[int, str]] = {}
    for run in runs:
        source |= {file: source.get(file, {}) | lines for file, lines in run.bug_source.items()}
    for bug in merge_bugs(bug for run in runs for bug in run.bugs):
        title = Text.assemble(("Bug: ", "bold red"), bug_title(bug))
        affected = [run for run in runs if any(_is_part_of(own, bug) for own in run.bugs)]
        if len(affected) < len(runs):
            word = "in" if any(run.process for run in runs) else "with"
            title += text(f"  {word} {', '.join(short_run_name(run, runs) for run in affected)}", "dim")
        yield from (Text(), Heading(title), indent(explain_bug(bug, source, width - 2)))
    yield end_section()
    for sentence in _describe_unchecked(runs):
        yield from (Text(), text(sentence, "yellow"))


def _describe_unchecked(runs: Sequence[Run]) -> Iterator[str]:
    """Give a sentence for each kernel that ran without checks, and one for all the closed ones."""
    reasons = {name: reason for run in runs for name, reason in run.unchecked.items()}
    closed = reasons.keys() & {kernel.name for run in runs for kernel in run.kernels if kernel.compiler == CLOSED}
    yield from (f"{name} was not checked for bugs: {reasons[name]}." for name in reasons if name not in closed)
    if closed:
        verb = "was" if len(closed) == 1 else "were"
        yield f"{plural(len(closed), 'library kernel')} without PTX {verb} not checked for bugs."


def _is_part_of(own: Bug, merged: Bug) -> bool:
    """Tell whether one run's bug is among those that were merged into another."""
    return own.kind == merged.kind and set(own.lines) <= set(merged.lines)


def check_report(profile: Profile, width: int) -> Group:
    """Give the report of `gpuwb check`: the bugs, how each run ended, and a count."""
    parts: list[RenderableType] = []
    for _, group in itertools.groupby(profile.runs, key=lambda run: title_run(run, False)):
        runs = list(group)
        parts += [heading(title_group(runs, False), level=1), *checked_section(runs, width)]
    return Group(*parts)


def checked_section(runs: Sequence[Run], width: int) -> Iterator[RenderableType]:
    """Give all that there is to say of one target's runs that were only checked."""
    yield from (*bugs_section(runs, width), Text())
    for run in runs:
        name = text(f"{short_run_name(run, runs)}: " if len(runs) > 1 else "", "bold")
        yield from (name + notice for notice in run_notices(run, alone=False))
    if any(kernel.compiler not in ("", NUMBA, NUMBA_MLIR) for run in runs for kernel in run.checked_kernels):
        is_built_here = any(kernel.compiler == CUDA_CPP for run in runs for kernel in run.checked_kernels)
        yield text(f"{FEWER_CHECKS} {OPTIMISED_AWAY}" if is_built_here else FEWER_CHECKS, "dim")
    yield Conclusion(_count_bugs(runs))


def _count_bugs(runs: Sequence[Run]) -> Text:
    """Say how many bugs were found, and in how much work."""
    count = len(merge_bugs(bug for run in runs for bug in run.bugs))
    kernels = [kernel for run in runs for kernel in run.checked_kernels]
    launches, names = sum(kernel.calls for kernel in kernels), {kernel.name for kernel in kernels}
    if not launches and not count:
        return Text("No launch was checked.", "bold yellow")
    work = f" in {launches:,} {'launch' if launches == 1 else 'launches'} of {plural(len(names), 'kernel')}"
    if count:
        return Text(f"{plural(count, 'bug')} found{work if launches else ''}.", "bold red")
    if failed := [run for run in runs if run.error is not None]:
        culprit = "a child process" if all(run.process for run in failed) else "the program"
        return Text(f"No bugs found{work}, but {culprit} failed.", "bold yellow")
    if has_unchecked_process(runs):
        return Text(f"No bugs found{work}, but a child process was not checked to its end.", "bold yellow")
    if any(run.stopped or run.unfinished for run in runs):
        return Text(f"No bugs found{work}, but the program did not run to its end.", "bold yellow")
    return Text(f"No bugs found{work}.", "bold green")
