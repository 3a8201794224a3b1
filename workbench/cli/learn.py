"""`gpuwb learn`: gives lessons on the screen, or prints, records or copies them."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from workbench.cli.messages import say, say_causes
from workbench.cli.present import OutputOptions, on_terminal
from workbench.learn.answer import Answer, find_answer
from workbench.learn.lesson import BUNDLED, Lesson, ParameterValues, Step, read_lesson
from workbench.model.errors import UsageError
from workbench.model.file import check_destination, load, save
from workbench.model.profile import Profile
from workbench.model.recordings import RECORDED
from workbench.model.selection import merge
from workbench.protocol.messages import Settings
from workbench.session.autosave import Autosaver
from workbench.session.jobs import Overrides, Workload

StepsWithValues = Sequence[tuple[Step, ParameterValues]]


def learn(
    name: str | None,
    *,
    settings: Settings | None,
    overrides: Overrides,
    options: OutputOptions,
    record: bool,
    copy_to: Path | None,
) -> int:
    """Show, print, record or copy lessons, and return the exit status. Without `settings`, use their recordings."""
    names = BUNDLED if name is None else [name]
    lessons = [read_lesson(each) for each in names]
    if settings and settings.device == "emulator" and not all(step.check for each in lessons for step in each.steps):
        raise UsageError("a lesson needs a GPU or --device recording, since the emulator has no clock")
    given = _read_given_values(lessons, overrides)
    if record or copy_to:
        if name is None or given or options.format or (record and copy_to):
            raise UsageError(f"{'--record' if record else '--copy'} takes one lesson, and no option of what to show")
        return _copy_lesson(lessons[0], copy_to) if copy_to else _record_lesson(lessons[0], settings)
    if not options.format and on_terminal():
        return _open_screen(lessons, settings, given, options.mouse)
    from workbench.cli import lesson_report

    as_json = options.format == "json"
    if name is None:
        lesson_report.print_list(lessons, as_json)
        return 0
    [lesson] = lessons
    steps = [(step, step.values(given)) for step in lesson.steps]
    profile = _run_steps(lesson, steps, settings) if settings else _load_recordings(lessons)
    print_lesson = lesson_report.print_json if as_json else lesson_report.print_text
    print_lesson(lesson, _answer_steps(lesson, steps, profile), profile, recording=not settings)
    return _report_failed_runs(profile)


def _read_given_values(lessons: Sequence[Lesson], overrides: Overrides) -> dict[str, str]:
    """Check each --set against the steps that vary its parameter, and return its one value as text."""
    steps = [step for lesson in lessons for step in lesson.steps]
    varied = dict.fromkeys(name for step in steps for name in step.vary)
    for name, texts in overrides.items():
        if name not in varied:
            raise UsageError(f"no step varies {name}; they vary {', '.join(varied) or 'nothing'}")
        if len(texts) > 1:
            raise UsageError(f"--set takes one value for {name} here; + and - go through the lesson's own")
    given = {name: text for name, [text] in overrides.items()}
    for step in steps:
        step.values(given)  # raises for a value of the wrong type
    return given


def _load_recordings(lessons: Sequence[Lesson]) -> Profile:
    for lesson in lessons:
        if not lesson.recording.exists():
            raise UsageError(
                f"{lesson.path} has no recording, {lesson.recording.name}, so it needs a GPU. There, --record makes one"
            )
    return merge(load(lesson.recording, trusted=lesson.is_bundled) for lesson in lessons)


def _open_screen(lessons: Sequence[Lesson], settings: Settings | None, given: Mapping[str, str], mouse: bool) -> int:
    from workbench.ui.app import run_app
    from workbench.ui.lesson.app import LessonApp, OnDemandSource
    from workbench.ui.sources import ProfileSource, RecordedSource

    source: ProfileSource
    if settings:
        jobs = [lesson.make_job(step, step.values(given)) for lesson in lessons for step in lesson.steps]
        source = OnDemandSource("GPU", Workload(jobs, settings))
        source.forget_queue()  # each step runs when the user reaches it
    else:
        profile = _load_recordings(lessons)
        source = RecordedSource(lambda: profile)
    status = run_app(LessonApp(lessons, source, given), mouse)
    say_causes(status.causes)
    return status.code


def _run_steps(lesson: Lesson, steps: StepsWithValues, settings: Settings) -> Profile:
    """Make the runs of these steps without the screen. Exit if that is interrupted, or a step cannot be run."""
    from workbench.cli.headless import run_headless
    from workbench.session.exit_status import decide_exit_status

    jobs = [lesson.make_job(step, values) for step, values in steps]
    outcome = run_headless(Workload(jobs, settings), Autosaver(None, autosave=False))
    status = decide_exit_status(errors=outcome.errors, signal=outcome.signal)
    if status.code:
        say_causes(status.causes)
        raise SystemExit(status.code)
    return outcome.profile


def _answer_steps(
    lesson: Lesson, steps: StepsWithValues, profile: Profile
) -> list[tuple[Step, ParameterValues, Answer]]:
    """Answer each step's question. Raise if the profile lacks a step's runs."""
    answered = []
    for step, values in steps:
        found = find_answer(step, values, profile)
        if not found:
            raise UsageError(step.explain_unrecorded(lesson, values))
        answered.append((step, values, found))
    return answered


def _report_failed_runs(profile: Profile) -> int:
    """Say why each failed run failed, and return the exit status."""
    from workbench.session.exit_status import decide_exit_status

    status = decide_exit_status(failed_runs=[run for run in profile.runs if run.error is not None])
    say_causes(status.causes)
    return status.code


def _record_lesson(lesson: Lesson, settings: Settings | None) -> int:
    """Run every step at all its values, and save that. An earlier recording stays unless every run succeeds."""
    if lesson.is_bundled:
        raise UsageError("--record would replace the recording that comes with gpuwb. First, use --copy FOLDER")
    if not settings:
        raise UsageError("--record needs a GPU")
    check_destination(lesson.recording)
    profile = _run_steps(lesson, [(step, values) for step in lesson.steps for values in step.grid], settings)
    if status := _report_failed_runs(profile):
        say(f"gpuwb: {lesson.recording} was not written")
        return status
    save(profile, lesson.recording)
    say(f"Recorded {len(profile.runs)} runs in {lesson.recording}.")
    return 0


def _list_files(lesson: Lesson) -> list[Path]:
    """List a lesson's own file, its recording and the files of its studies and scripts."""
    names = [step.target.partition(":")[0] for step in lesson.steps if step.target not in RECORDED]
    return [lesson.path, lesson.recording, *(lesson.path.with_name(name) for name in dict.fromkeys(names))]


def _copy_lesson(lesson: Lesson, folder: Path) -> int:
    """Copy a bundled lesson's files into a folder, replacing none."""
    if not lesson.is_bundled:
        raise UsageError(f"--copy is for the lessons that come with gpuwb, and {lesson.path} is a file of your own")
    copies = {file: folder / file.name for file in _list_files(lesson)}
    if taken := [path for path in copies.values() if path.exists()]:
        raise UsageError(f"{taken[0]} exists, and will not be replaced")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, path in copies.items():
            shutil.copyfile(file, path)
    except OSError as error:
        raise UsageError(f"cannot copy the lesson to {folder}: {error.strerror}") from error
    say(f"Copied. Edit it, and then: gpuwb learn {shlex.quote(str(copies[lesson.path]))}")
    return 0
