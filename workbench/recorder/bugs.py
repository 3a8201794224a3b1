"""Adds what the checks have found to a run."""

from msgspec.structs import replace

from workbench.capture.checking.program import ProgramChecker
from workbench.model.profile import Run


def with_bugs(run: Run, checker: ProgramChecker | None) -> Run:
    """Return a run with its bugs so far, and the source of the functions that hold them."""
    if not checker:
        return run
    bugs = tuple(checker.launches.bugs)
    wanted = {line for bug in bugs for line in bug.lines}
    source: dict[str, dict[int, str]] = {line.file: {} for line in wanted}
    for sources in (plan.lines for plan in checker.launches.plans):  # one file may hold Python and C++ kernels
        for name, texts in sources.read_around(wanted).items():
            source[name] |= texts
    run = replace(run, notes=(*run.notes, *checker.notes))
    return replace(run, is_checked=True, bugs=bugs, bug_source=source, unchecked=dict(checker.unchecked))
