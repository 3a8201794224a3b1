"""The workbench with a lesson in front of it."""

from collections.abc import Mapping, Sequence

from workbench.learn.lesson import Lesson
from workbench.model.profile import Run
from workbench.ui.pages.lesson import LessonPage
from workbench.ui.sources import LiveSource, ProfileSource, QueuedJob
from workbench.ui.view import View
from workbench.ui.workbench import Workbench


class OnDemandSource(LiveSource):
    """Runs only what it is asked to, and then leaves the figures still, so that the explanation can be read."""

    async def keep_timing(self) -> None:
        """Time nothing."""


class LessonApp(Workbench):
    """The workbench with a lesson as its home page. The other pages show the lesson's current experiment."""

    PAUSES_WHEN_IDLE = False  # nothing is being timed
    HOME_PAGE = "lesson"

    def __init__(self, lessons: Sequence[Lesson], source: ProfileSource, given: Mapping[str, str]) -> None:
        """Teach `lessons`. `given` are values, as typed, for the steps that vary these parameters."""
        self.lesson_page = LessonPage(lessons, given)
        super().__init__([source], page=self.lesson_page)

    def on_mount(self) -> None:
        """Skip the list of lessons if there is only one."""
        if len(self.lesson_page.lessons) == 1:
            self.call_next(self.lesson_page.action_open_lesson, 0)

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the lesson's keys, or on another page its own and the way back."""
        if self.page is self.lesson_page:
            return self.lesson_page.hints(view)
        return {"esc": "lesson"} | {key: action for key, action in super().hints(view).items() if key != "esc"}

    def show(self, view: View) -> None:
        """Bring the step's answer up to date, whichever page is open, and draw."""
        super().show(self.lesson_page.update_answer(view))

    def handle_finished_job(self, source: LiveSource, job: QueuedJob, runs: list[Run], refusal: str | None) -> None:
        """Leave the outcome of a lesson's experiment to the lesson's page."""
        if job.is_lesson_step:
            self.lesson_page.refusal = refusal
            self.show(self.view)
        else:
            super().handle_finished_job(source, job, runs, refusal)
