"""The workbench with a lesson in front of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from textual.actions import SkipAction

from workbench.learn.answer import Answer, answer
from workbench.learn.lesson import Lesson, ParameterValues
from workbench.model.profile import DeviceInfo, Run
from workbench.ui.lesson.panels import pointed
from workbench.ui.pages.lesson import RUNNING, LessonPage, LessonPosition
from workbench.ui.sources import LiveSource, ProfileSource, QueuedJob
from workbench.ui.view import View
from workbench.ui.widgets.bars import TitleBar
from workbench.ui.workbench import Workbench


class OnDemand(LiveSource):
    """Runs only what it is asked to, and then leaves the figures still, so that the explanation can be read."""

    async def keep_timing(self) -> None:
        pass


class _TitleBar(TitleBar):
    progress = ""

    def _tabs(self) -> dict[str, str]:
        return {"lesson": self.progress} if self.page == "lesson" else super()._tabs()


class LessonApp(Workbench):
    PAUSES = False  # nothing is being timed

    def __init__(self, lessons: Sequence[Lesson], feed: ProfileSource, given: Mapping[str, str]) -> None:
        """`given` are values, as typed, for the steps that vary these parameters."""
        super().__init__([feed])
        self._lessons, self._given = lessons, given
        self._page = self._lesson = LessonPage(lessons)
        self._pages = {"lesson": self._lesson}
        self._title_bar = self._progress_bar = _TitleBar()
        self._right: dict[int, bool] = {}  # whether each step's first prediction was
        self._refusal: str | None = None
        self._judged: tuple[object, ...] = ()

    @property
    def place(self) -> LessonPosition:
        return self._lesson.place

    def on_mount(self) -> None:
        if len(self._lessons) == 1:
            self.call_next(self._start, self._lessons[0], 0)

    def hints(self, view: View) -> Mapping[str, str]:
        if self._page is self._lesson:
            return self._lesson.hints(view)
        return {"esc": "lesson"} | {key: action for key, action in super().hints(view).items() if key != "esc"}

    def show(self, view: View) -> None:
        place, feed = self.place, self.feed
        # Earlier runs must not pass for the result of an experiment that could not be made.
        obstacle = RUNNING if isinstance(feed, LiveSource) and feed.busy else feed.failure or self._refusal
        state = place.lesson, place.number, place.values, obstacle, id(feed.profile)
        if place.number is None:  # an answer belongs to one step, and the list of lessons has none
            self._lesson.answer, self._judged = "", ()
        elif self._judged[:-1] != state:
            self._judged = (*state, feed.profile)  # held, so that its id is not used again
            found = None if obstacle else answer(place.step, place.values, feed.profile)
            self._lesson.answer = found or obstacle or self._lack()
            if found and self._page is self._lesson:
                view = pointed(View(view.listing), place.step, found)
        found_answer = self._lesson.answer
        if place.guess is not None and isinstance(found_answer, Answer) and found_answer.choice is not None:
            self._right.setdefault(place.number or 0, place.guess == found_answer.choice)
        steps = len(place.lesson.steps)
        self._progress_bar.progress = " Learn " if place.number is None else f" Step {place.number + 1} of {steps} "
        super().show(view)

    def _lack(self) -> str:
        if isinstance(self.feed, LiveSource):
            return "The experiment was not finished. r runs it."
        return self.place.step.unrecorded(self.place.lesson, self.place.values)

    def _finished(self, feed: LiveSource, job: QueuedJob, runs: list[Run], refusal: str | None) -> None:
        if job.is_lesson_step:
            self._refusal = refusal
            self.show(self.view)
        else:
            super()._finished(feed, job, runs, refusal)

    def _go(self, place: LessonPosition, again: bool = False) -> None:
        if isinstance(self.feed, LiveSource) and place.number is not None:
            self.feed.run_lesson_step(place.lesson.make_job(place.step, place.values, again))
        self._stand(place)

    def _stand(self, place: LessonPosition) -> None:
        self._lesson.place = place
        self.show(self.view)

    def _start(self, lesson: Lesson, number: int) -> None:
        """The experiment starts at once, so that it is ready when the class has made up its mind."""
        self._go(LessonPosition(lesson, number, lesson.steps[number].values(self._given)))

    async def action_page(self, name: str) -> None:
        await super().action_page(name)
        if name == "lesson":
            self._lesson.refocus()

    async def action_back(self) -> None:
        await self.action_page("lesson")

    def action_open_lesson(self, index: int) -> None:
        if self.place.number is not None:
            raise SkipAction  # to the workbench's pages
        if index < len(self._lessons):
            self._right.clear()
            self._start(self._lessons[index], 0)

    def action_browse(self, step: int) -> None:
        if self.place.number is None:
            at = self._lessons.index(self.place.lesson) + step
            self._stand(LessonPosition(self._lessons[min(max(at, 0), len(self._lessons) - 1)]))

    def action_list_lessons(self) -> None:
        if len(self._lessons) > 1:
            self._stand(LessonPosition(self.place.lesson))

    def action_predict(self, choice: int) -> None:
        if self.place.number is not None and not self.place.revealed and choice < len(self.place.step.choices):
            self._stand(replace(self.place, revealed=True, guess=choice))

    def action_go_on(self) -> None:
        if self.place.number is None:
            self.action_open_lesson(self._lessons.index(self.place.lesson))
        elif not self.place.revealed:
            self._stand(replace(self.place, revealed=True))
        elif self._lesson.answer != RUNNING:  # an impatient key must not skip the result
            self.action_turn_to(1)

    def action_turn_to(self, step: int) -> None:
        place = self.place
        if place.number is None:
            return
        if (number := max(place.number + step, 0)) < len(place.lesson.steps):
            self._start(place.lesson, number)
            return
        score = f" You predicted {sum(self._right.values())} of {len(self._right)}." * bool(self._right)
        self.action_list_lessons()
        self.action_browse(1)
        self.say(f"That was the lesson's last step.{score}")

    def action_other_panels(self) -> None:
        self._stand(replace(self.place, turn=self.place.turn + 1))

    def _try_values(self, values: ParameterValues) -> None:
        if values != self.place.values:
            self._go(replace(self.place, values=values, guess=None))

    def action_vary(self, step: int) -> None:
        grid, values = self.place.step.grid, self.place.values
        if self.place.number is not None:
            self._try_values(grid[(grid.index(dict(values)) + step) % len(grid) if values in grid else 0])

    def action_repeat(self) -> None:
        if isinstance(self.feed, LiveSource):
            self._go(self.place, again=True)
        else:
            self.say("This is a recording. On a GPU, r runs the experiment again.")

    async def action_type_values(self) -> None:
        from workbench.ui.widgets.dialogs import EditDialog

        step, values = self.place.step, self.place.values

        def typed(texts: dict[str, list[str]] | None) -> None:
            if texts and self.place.step is step:  # keys typed before the dialog opened may have left the step
                self._try_values(step.values({name: text for name, [text] in texts.items()}))

        if self.place.number is not None and step.vary:
            run = Run("", PurePath(step.target).name, "", DeviceInfo(), params=dict(values), choices=dict(step.vary))
            await self.push_screen(EditDialog(run), typed)
