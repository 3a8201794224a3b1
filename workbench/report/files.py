"""Saves a shared report to a file whose name says its format. It replaces only an earlier report of that format."""

import os
from pathlib import Path

from workbench.model.errors import WorkbenchError
from workbench.model.profile import Profile
from workbench.model.replacing import Completeness, completeness, explain_not_replaced, lacks_launches
from workbench.model.suffixes import SharedFormat
from workbench.model.writing import find_refusal, write_whole

# How each format ends, by which a file is known as a report that nobody has added to.
ENDINGS: dict[SharedFormat, str] = {
    "html": "<footer>Made by gpuwb</footer>\n</body>\n</html>\n",
    "markdown": "\n\n<sub>Made by gpuwb</sub>\n",
    "perfetto": '\n],"otherData":{"generator":"gpuwb"}}\n',
}
# How the saved report of an incomplete profile ends, since a file cannot be graded as a profile is.
INCOMPLETE_ENDINGS: dict[SharedFormat, str] = {
    format: ending.replace("gpuwb", "gpuwb, from an incomplete profile") for format, ending in ENDINGS.items()
}


def explain_no_trace(reason: str) -> str:
    """Say that there is nothing to write, given why there is no timeline."""
    return f"there is no timeline for a Perfetto trace: {reason}. HTML and Markdown need none"


def check_report_path(path: Path, format: SharedFormat) -> None:
    """Raise if `save_report` would refuse this path, so that the user hears of it before a long run."""
    endings, kind = (ENDINGS[format], INCOMPLETE_ENDINGS[format]), "report, or has been added to"
    if reason := find_refusal(path, kind, lambda file: any(_ends_with(file, ending) for ending in endings)):
        raise WorkbenchError(f"cannot save {path}: {reason}")


def _ends_with(path: Path, ending: str) -> bool:
    expected = ending.encode()
    with path.open("rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - len(expected), 0))
        return file.read() == expected


def save_report(report: str, path: Path, format: SharedFormat, profile: Profile, work_left: bool = False) -> Path:
    """Save a report of a profile, whole or not at all, and return the path that was written.

    That of a broken profile goes beside any earlier report, and that of a partial one beside a whole report.
    """
    grade = _grade_report(profile, work_left)
    check_report_path(path, format)
    if grade != Completeness.WHOLE:
        report = report.removesuffix(ENDINGS[format]) + INCOMPLETE_ENDINGS[format]
        has_earlier = path.exists() and path.stat().st_size
        if has_earlier and (grade == Completeness.BROKEN or _ends_with(path, ENDINGS[format])):
            path = path.with_name(f"{path.stem}.partial{path.suffix}")
            check_report_path(path, format)
    write_whole(path, report.encode())
    return path


def _grade_report(profile: Profile, work_left: bool) -> Completeness:
    """Grade a report as its profile, but excuse a failure if there are bugs: they may explain it, and are the news."""
    if any(run.bugs for run in profile.runs) and not work_left:
        return Completeness.PARTIAL if lacks_launches(profile) else Completeness.WHOLE
    return completeness(profile, work_left)


def describe_saved_report(asked: Path, written: Path) -> str:
    """Say where a report went, and why if that is not where it was asked for."""
    saved = f"Saved the report as {written}"
    return saved if written == asked else f"{explain_not_replaced(asked)} {saved}"
