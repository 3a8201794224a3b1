"""A lesson as text or JSON: each step's question, panels and answer."""

from collections.abc import Iterator, Sequence

from rich.console import Group
from rich.text import Text

from workbench.cli.printing import columns, render, write
from workbench.learn.answer import Answer, asked
from workbench.learn.lesson import LETTERS, Lesson, ParameterValues, Step
from workbench.model.profile import Profile
from workbench.report.components.grid import rule, text
from workbench.report.formatting import device_label
from workbench.report.json import dumps
from workbench.ui.lesson import text as lesson_text

Worked = Sequence[tuple[Step, ParameterValues, Answer]]

_PANEL_ROWS = 12


def print_list(lessons: Sequence[Lesson], as_json: bool) -> None:
    if as_json:
        write(dumps({"lessons": [_about(lesson) for lesson in lessons]}))
    else:
        names = (f"{place} {lesson.path.stem}" for place, lesson in enumerate(lessons, 1))
        how = text(f"gpuwb learn LESSON takes a number or a name: {', '.join(names)}.")
        write(render(Group(*lesson_text.menu(lessons, columns()), Text(), how)))


def _about(lesson: Lesson) -> dict[str, str]:
    return {"name": lesson.path.stem, "title": lesson.title, "about": lesson.about}


def print_json(lesson: Lesson, worked: Worked, profile: Profile, recording: bool) -> None:
    steps = [
        {
            "title": step.title,
            "values": dict(values),
            "question": asked(step, values, step.ask),
            "choices": {key: asked(step, values, each.text) for key, each in zip(LETTERS, step.choices, strict=False)},
            "answer": None if answer.choice is None else LETTERS[answer.choice],
            "explanation": answer.explanation,
            "figures": {name: {"value": it.value, "estimated": it.estimated} for name, it in answer.figures.items()},
        }
        for step, values, answer in worked
    ]
    write(dumps({**_about(lesson), "device": device_label(profile.runs[0], recording), "steps": steps}))


def print_text(lesson: Lesson, worked: Worked, profile: Profile, recording: bool) -> None:
    lines = [Text.assemble(text(lesson.title, "bold"), (f" · {device_label(profile.runs[0], recording)}", "dim"))]
    for number, (step, values, answer) in enumerate(worked, 1):
        lines += [Text(), rule(f"{number}. {step.title}", columns()), *lesson_text.question(step, values, columns())]
        lines += _panels(step, answer, profile)
        lines += [Text(), *lesson_text.explained(step, values, answer, None, columns())]
    write(render(Group(*lines)))


def _panels(step: Step, answer: Answer, profile: Profile) -> Iterator[Text]:
    from workbench.ui.lesson.panels import LessonPanels
    from workbench.ui.view import Status, View
    from workbench.ui.widgets.panel import PanelContext

    stage = LessonPanels(profile, step, answer)
    for exhibit in step.show if answer.ran else ():
        view, topic = stage.view(View(status=Status(playhead=0)), exhibit), stage.topic(exhibit)
        drawing = topic.draw(PanelContext(view, view.selected, columns() - 2, _PANEL_ROWS))
        yield from (Text(), Text.assemble(text(topic.title, "bold"), text(drawing.detail and f" · {drawing.detail}")))
        for line in (*[drawing.heading] * bool(drawing.heading), *drawing.lines[: 2 * _PANEL_ROWS]):
            yield Text.assemble("  ", line() if callable(line) else line or "")
