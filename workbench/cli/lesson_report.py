"""A lesson as text or JSON: each step's question, panels and answer."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.cli.output_formats import columns, render, write_stdout
from workbench.learn.answer import Answer, fill_question
from workbench.learn.lesson import LETTERS, Lesson, ParameterValues, Step
from workbench.model.profile import Profile
from workbench.report.components.grid import rule, text
from workbench.report.formatting import device_label
from workbench.report.json import dumps
from workbench.ui.lesson import text as lesson_text

AnsweredSteps = Sequence[tuple[Step, ParameterValues, Answer]]

_PANEL_ROWS = 12


def print_list(lessons: Sequence[Lesson], as_json: bool) -> None:
    """Print the lessons' names and what each is about."""
    if as_json:
        write_stdout(dumps({"lessons": [_describe_lesson(lesson) for lesson in lessons]}))
    else:
        names = (f"{number} {lesson.path.stem}" for number, lesson in enumerate(lessons, 1))
        how = text(f"gpuwb learn LESSON takes a number or a name: {', '.join(names)}.")
        menu = [line for entry in lesson_text.format_menu(lessons, columns()) for line in entry]
        write_stdout(render(Group(*menu[1:], Text(), how)))


def _describe_lesson(lesson: Lesson) -> dict[str, str]:
    return {"name": lesson.path.stem, "title": lesson.title, "about": lesson.about}


def print_json(lesson: Lesson, answered: AnsweredSteps, profile: Profile, recording: bool) -> None:
    """Print a lesson's questions, answers and figures as JSON."""
    steps = [_describe_step(step, values, answer) for step, values, answer in answered]
    write_stdout(
        dumps({**_describe_lesson(lesson), "device": device_label(profile.runs[0], recording), "steps": steps})
    )


def _describe_step(step: Step, values: ParameterValues, answer: Answer) -> dict[str, object]:
    return {
        "title": step.title,
        "values": dict(values),
        "question": fill_question(step, values, step.ask),
        "choices": {
            key: fill_question(step, values, each.text) for key, each in zip(LETTERS, step.choices, strict=False)
        },
        "answer": None if answer.choice is None else LETTERS[answer.choice],
        "explanation": answer.explanation,
        "figures": {name: {"value": each.value, "estimated": each.estimated} for name, each in answer.figures.items()},
    }


def print_text(lesson: Lesson, answered: AnsweredSteps, profile: Profile, recording: bool) -> None:
    """Print each step's question, panels and answer."""
    title = Text.assemble(text(lesson.title, "bold"), (f" · {device_label(profile.runs[0], recording)}", "dim"))
    lines: list[RenderableType] = [title]
    for number, (step, values, answer) in enumerate(answered, 1):
        lines += [
            Text(),
            rule(f"{number}. {step.title}", columns()),
            *lesson_text.format_question(step, values, columns()),
        ]
        lines += _draw_panels(step, answer, profile)
        lines += [Text(), *lesson_text.format_answer(step, values, answer, None, columns())]
    write_stdout(render(Group(*lines)))


def _draw_panels(step: Step, answer: Answer, profile: Profile) -> Iterator[Text]:
    """Draw the panels that a step shows, as lines of text. There are none if a run was cut short."""
    from workbench.ui.lesson.panels import LessonPanels
    from workbench.ui.view import Status, View
    from workbench.ui.widgets.panel import PanelContext

    if not answer.ran:
        return
    panels = LessonPanels(profile, step, answer)
    for choice in step.show:
        view, spec = panels.view(View(status=Status(playhead=0)), choice), panels.make_spec(choice)
        drawing = spec.draw(PanelContext(view, view.selected, columns() - 2, _PANEL_ROWS))
        detail = f" · {drawing.detail}" if drawing.detail else ""
        yield Text()
        yield Text.assemble(text(spec.title, "bold"), text(detail))
        if drawing.heading:
            yield Text.assemble("  ", drawing.heading)
        for line in drawing.lines[: 2 * _PANEL_ROWS]:
            drawn = line() if callable(line) else line
            yield Text.assemble("  ", drawn or "")
