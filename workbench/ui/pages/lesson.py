"""A lesson's step: first its question, and then the experiment's panels above the answer. Or the list of lessons."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal

from workbench.learn.answer import Answer
from workbench.learn.lesson import LETTERS, MOST_EXHIBITS, Lesson, PanelChoice, ParameterValues, Step
from workbench.ui.lesson import text
from workbench.ui.lesson.panels import LessonPanels
from workbench.ui.pages.page import Page
from workbench.ui.styles import wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, Panel, PanelContext, PanelSpec

RUNNING = "Running the experiment…"
_ABOUT = (
    "Each step asks for a prediction, and then shows a real experiment. The right answer and its explanation are "
    "worked out from that experiment's figures, so another GPU or parameter can change them."
)
_KEYS = (
    "\n\nA lesson has keys of its own. Those that are listed last are for the workbench's pages.\n"
    "a to d: predict. enter shows the result without a prediction, and then goes on.\n"
    "arrows: ← and → go to the previous or next step.\n"
    "plus, minus: another value of the step's parameter. On a GPU, e takes any value and r runs it again.\n"
    "v: on a small screen, the step's other panels.\n"
    "1 to 8: the whole workbench, on this experiment. esc comes back."
)


@dataclass(frozen=True)
class LessonPosition:
    """Where the class has got to."""

    lesson: Lesson
    number: int | None = None  # of the step, from 0. None in the list of lessons
    values: ParameterValues = field(default_factory=dict)
    revealed: bool = False
    guess: int | None = None
    turn: int = 0  # among the panels that a small screen shows one at a time

    @property
    def step(self) -> Step:
        return self.lesson.steps[self.number or 0]


class _Slot(Panel):
    """A panel whose topic changes."""

    BINDINGS: ClassVar[list[BindingType]] = [("enter", "app.go_on")]

    def __init__(self, id: str | None = None) -> None:
        self.held = PanelSpec("", lambda _: Drawing(()))
        super().__init__(self.held, id=id)

    @property
    def topic(self) -> PanelSpec:
        return self.held


class LessonPage(Page):
    DEFAULT_CSS = "#exhibits { height: 1fr; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        *((letter, f"app.predict({place})") for place, letter in enumerate(LETTERS)),
        *((str(number), f"app.open_lesson({number - 1})") for number in range(1, 10)),
        ("space", "app.go_on"),
        ("right,l,n", "app.turn_to(1)"),
        ("left,h", "app.turn_to(-1)"),
        ("down,j", "app.browse(1)"),
        ("up,k", "app.browse(-1)"),
        ("plus,equals_sign", "app.vary(1)"),
        ("minus", "app.vary(-1)"),
        ("e", "app.type_values"),
        ("r", "app.repeat"),
        ("v", "app.other_panels"),
        ("escape", "app.list_lessons"),
    ]

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        super().__init__(id="lesson")
        self._lessons = lessons
        self._question, self._compared, self._answer = _Slot("question"), _Slot("compared"), _Slot("answer")
        self._row = Horizontal(*(_Slot() for _ in range(MOST_EXHIBITS)), id="exhibits")
        self._arranged: object = None
        self._exhibits: dict[_Slot, PanelChoice] = {}
        self._stage: LessonPanels | None = None
        self.place = LessonPosition(lessons[0])
        self.answer: Answer | str = ""  # or why there is none yet

    def compose(self) -> ComposeResult:
        yield from (self._question, self._compared, self._row, self._answer)

    def show(self, view: View) -> None:
        if self._arranged != (state := (self.place, self.answer, view.roomy, self.app.size)):
            self._arranged = state
            self._arrange(view)
        for slot in self._question, self._answer:
            slot.show(view)
        for slot, exhibit in self._exhibits.items():
            assert self._stage
            slot.show(self._stage.view(view, exhibit))

    def _groups(self, view: View) -> list[list[PanelChoice]]:
        """What is on show together. A small screen has room for one panel, or for the same panel of two runs."""
        groups: list[list[PanelChoice]] = []
        for exhibit in (each for each in self.place.step.show if each.panel != "compared"):
            last = groups[-1] if groups else []
            twin = len(last) == 1 and last[0].panel == exhibit.panel and last[0].run != exhibit.run
            if last and (view.roomy or twin):
                last.append(exhibit)
            else:
                groups.append([exhibit])
        return groups or [[]]

    def _arrange(self, view: View) -> None:
        place, answer, (width, height) = self.place, self.answer, self.app.size
        step, values = place.step, place.values
        slots, groups, self._exhibits = list(self._row.query(_Slot)), self._groups(view), {}
        if place.revealed and isinstance(answer, Answer) and answer.ran:
            self._exhibits |= ((self._compared, exhibit) for exhibit in step.show if exhibit.panel == "compared")
            self._exhibits |= zip(slots, groups[place.turn % len(groups)], strict=False)
            self._stage = LessonPanels(view.listing.profile, step, answer)
            for slot, exhibit in self._exhibits.items():
                topic = self._stage.topic(exhibit)
                slot.held = replace(topic, explanation=topic.explanation + _KEYS)
            rows = len(answer.runs) + max(len(run.kernels) * (len(run.kernels) > 1) for run in answer.runs.values())
            self._compared.styles.height = min(rows + 3, height // 3) if groups[0] else "1fr"
        for slot in self._compared, *slots:
            slot.display = slot in self._exhibits
            if not slot.display:  # or the next step would show these figures for a frame
                slot.paint(())

        def words(title: str, lines: Callable[[int], list[Text]], detail: str = "", caption: str = "") -> PanelSpec:
            def draw(subject: PanelContext) -> Drawing:
                return Drawing(lines(subject.width), detail, caption)

            return PanelSpec(title, draw, _ABOUT + _KEYS, follows=lambda _: place)

        def said(room: int) -> list[Text]:
            if isinstance(answer, str):
                return wrap(answer, room)
            return text.explained(step, values, answer, place.guess, room)

        def asking(room: int) -> list[Text]:
            if place.number is None:
                return [Text(), *text.menu(self._lessons, room, self._lessons.index(place.lesson))]
            return [Text(), *text.question(step, values, room), Text()]

        caption = text.parameters(values) if place.number is not None else ""
        titles = ("Lessons", "") if place.number is None else (place.lesson.title, step.title)
        self._question.held = words(titles[0], asking, titles[1], caption)
        self._answer.held = words(step.title, said, caption=caption)
        self._question.display = not self._exhibits or view.roomy
        no_result = answer != RUNNING and not (isinstance(answer, Answer) and answer.ran)  # said before any prediction
        self._row.display = slots[0].display
        self._answer.display = place.revealed or (no_result and place.number is not None)
        self._question.styles.height = min(len(asking(width - 4)) + 2, height // 2) if self._exhibits else "1fr"
        self._answer.styles.height = min(len(said(width - 4)) + 2, height // 2)
        if self.display:
            self.refocus()

    def refocus(self) -> None:
        slots = self._row.query(_Slot).first(), self._compared
        self.screen.set_focus(next((slot for slot in slots if slot in self._exhibits), self._question))

    def hints(self, view: View) -> Mapping[str, str]:
        place, last = self.place, {"?": "explain", "q": "quit"}
        if place.number is None:
            return {"↑↓": "choose", "enter": "start", **last}
        varied = {"+-": ", ".join(place.step.vary), "e": "edit"} if place.step.vary else {}
        if view.status.progress:
            varied = {"x": "stop" if view.status.stoppable else "cancel", **varied}
        if not place.revealed:
            letters = f"a-{LETTERS[len(place.step.choices) - 1]}"
            return {letters: "predict", "enter": "just show", **varied, "←→": "step", **last}
        if self.answer == RUNNING:
            return {**varied, "←→": "step", **last}
        more = {"v": "more"} if self._exhibits and len(self._groups(view)) > 1 else {}
        again = {} if view.status.recording else {"r": "again"}
        return {"enter": "next", **more, **varied, "1-8": "workbench", **again, "←→": "step", **last}
