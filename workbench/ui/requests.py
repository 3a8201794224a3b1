"""The jobs that keys ask a live source for."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from workbench.model.profile import ResultRef, Run
from workbench.session.session import Session
from workbench.ui.sources import LiveSource, Overrides, QueuedJob

if TYPE_CHECKING:
    from workbench.session.searcher import SearchOptions

SourceJob = QueuedJob


def queue_run(source: LiveSource, target: str, overrides: Overrides) -> None:
    """Run a target next."""
    source.submit(QueuedJob(target, overrides, edited=True))


def queue_search(source: LiveSource, target: str, overrides: Overrides, options: "SearchOptions") -> None:
    """Search a study's options next."""
    source.submit(QueuedJob(target, overrides, edited=True, plan=options))


def queue_comparison(source: LiveSource, timing_groups: Sequence[tuple[ResultRef, ...]] | None) -> None:
    """Time each group interleaved next. None stands for the groups of the command line."""
    source.submit(QueuedJob("", {}, edited=True, timing_groups=timing_groups))


def queue_lesson_step(source: LiveSource, target: str, task: Callable[[Session], Awaitable[list[Run]]]) -> None:
    """Make a lesson's experiment next, in place of any that have not started."""
    source.forget_queue()
    source.submit(QueuedJob(target, {}, edited=True, task=task))


def is_from_key(job: SourceJob) -> bool:
    """Say whether a job was asked for on the screen, rather than on the command line."""
    return job.edited


def is_lesson_step(job: SourceJob) -> bool:
    """Say whether a job is a lesson's experiment."""
    return job.task is not None
