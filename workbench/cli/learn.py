"""`gpuwb learn`: gives lessons on the screen, or prints, records or copies them."""

import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from workbench.cli.messages import say
from workbench.cli.present import SIGNALLED, Job, OutputOptions, on_terminal, say_failures
from workbench.learn.answer import Answer, answer
from workbench.learn.lesson import BUNDLED, Lesson, ParameterValues, Step, read_lesson
from workbench.learn.running import perform
from workbench.model.errors import UsageError
from workbench.model.file import check_destination, load, merge, save
from workbench.model.profile import Profile
from workbench.model.recordings import RECORDED
from workbench.protocol import messages
from workbench.session.autosave import Autosaver
from workbench.session.session import Session

StepSettings = Sequence[tuple[Step, ParameterValues]]


def learn(
    name: str | None,
    settings: messages.Settings | None,
    overrides: Mapping[str, Sequence[str]],
    view: OutputOptions,
    to_record: bool,
    folder: Path | None,
) -> int:
    """Without `settings`, from the recordings. Returns the exit status."""
    lessons = [read_lesson(each) for each in (BUNDLED if name is None else [name])]
    given = _given(lessons, overrides)
    if to_record or folder:
        if name is None or given or view.format or (to_record and folder):
            raise UsageError(f"{'--record' if to_record else '--copy'} takes one lesson, and no option of what to show")
        return _copy(lessons[0], folder) if folder else _record(lessons[0], settings)
    if not view.format and on_terminal():
        return _teach(lessons, settings, given, view.mouse)
    from workbench.cli import lesson_report

    if name is None:
        lesson_report.print_list(lessons, view.format == "json")
        return 0
    experiments = [(step, step.values(given)) for step in lessons[0].steps]
    profile = _performed(lessons[0], experiments, settings) if settings else _recorded(lessons)
    printer = lesson_report.print_json if view.format == "json" else lesson_report.print_text
    printer(lessons[0], [*_worked(lessons[0], experiments, profile)], profile, recording=not settings)
    return say_failures(profile.runs)


def _given(lessons: Sequence[Lesson], overrides: Mapping[str, Sequence[str]]) -> dict[str, str]:
    steps = [step for lesson in lessons for step in lesson.steps]
    varied = dict.fromkeys(name for step in steps for name in step.vary)
    for name, texts in overrides.items():
        if name not in varied:
            raise UsageError(f"no step varies {name}; they vary {', '.join(varied) or 'nothing'}")
        if len(texts) > 1:
            raise UsageError(f"--set takes one value for {name} here; + and - go through the lesson's own")
    given = {name: text for name, [text] in overrides.items()}
    for step in steps:
        step.values(given)
    return given


def _recorded(lessons: Sequence[Lesson]) -> Profile:
    for lesson in lessons:
        if not lesson.recording.exists():
            raise UsageError(
                f"{lesson.path} has no recording, {lesson.recording.name}, so it needs a GPU. There, --record makes one"
            )
    return merge(load(lesson.recording, trusted=lesson.is_bundled) for lesson in lessons)


def _teach(lessons: Sequence[Lesson], settings: messages.Settings | None, given: Mapping[str, str], mouse: bool) -> int:
    from workbench.ui.app import run_app
    from workbench.ui.lesson.app import LessonApp, OnDemand
    from workbench.ui.sources import ProfileSource, RecordedSource

    feed: ProfileSource
    if settings:
        targets = [lesson.target(step) for lesson in lessons for step in lesson.steps]
        feed = OnDemand("GPU", settings, targets, {}, ())
        feed.forget_queue()
    else:
        profile = _recorded(lessons)
        feed = RecordedSource(lambda: profile)
    return run_app(LessonApp(lessons, feed, given), mouse)


def _performed(lesson: Lesson, experiments: StepSettings, settings: messages.Settings) -> Profile:
    from workbench.cli.headless import run_job

    async def task(session: Session) -> None:
        for step, values in experiments:
            await perform(session, lesson, step, values)

    outcome = run_job(Job(None, settings=settings, task=task), Autosaver(None, autosave=False))
    if outcome.signal:
        raise SystemExit(SIGNALLED + outcome.signal)
    for error in outcome.errors:
        raise error
    return outcome.profile


def _worked(
    lesson: Lesson, experiments: StepSettings, profile: Profile
) -> Iterator[tuple[Step, ParameterValues, Answer]]:
    for step, values in experiments:
        if not (found := answer(step, values, profile)):
            raise UsageError(step.unrecorded(lesson, values))
        yield step, values, found


def _record(lesson: Lesson, settings: messages.Settings | None) -> int:
    """An earlier recording stays unless every run succeeds."""
    if lesson.is_bundled:
        raise UsageError("--record would replace the recording that comes with gpuwb. First, use --copy FOLDER")
    if not settings:
        raise UsageError("--record needs a GPU")
    check_destination(lesson.recording)
    profile = _performed(lesson, [(step, values) for step in lesson.steps for values in step.grid], settings)
    if status := say_failures(profile.runs):
        say(f"gpuwb: {lesson.recording} was not written")
        return status
    save(profile, lesson.recording)
    say(f"Recorded {len(profile.runs)} runs in {lesson.recording}.")
    return 0


def _files(lesson: Lesson) -> Iterator[Path]:
    yield from (lesson.path, lesson.recording)
    studies = (lesson.target(step).rpartition(":")[0] for step in lesson.steps if step.target not in RECORDED)
    yield from map(Path, dict.fromkeys(studies))


def _copy(lesson: Lesson, folder: Path) -> int:
    if not lesson.is_bundled:
        raise UsageError(f"--copy is for the lessons that come with gpuwb, and {lesson.path} is a file of your own")
    copies = {file: folder / file.name for file in _files(lesson)}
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
