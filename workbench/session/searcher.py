"""Drives a search. Several workers compile and check at once, and time one at a time."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from workbench.analysis.compare.tuning import MOST_EXHAUSTIVE, choose_finalists, choose_winner, count_tried
from workbench.model.errors import TargetError, UsageError, WorkbenchError
from workbench.model.formatting import plural
from workbench.model.profile import ResultRef, Search, Trial
from workbench.model.study import format_typed
from workbench.protocol.messages import DigestFiles, Failure, FileDigests, Final, TrialResults, Try
from workbench.session.session import Session
from workbench.system.processes import count_cores

if TYPE_CHECKING:
    from workbench.session.trial_store import SpacePoint, TrialStore

BUDGET_S = 60.0  # for a large space
MOST_JOBS = 8
MOST_PROBLEMS = 64
# A kernel counts as hung after this long and so many times the starting point's time, or else after --timeout.
HUNG_S, HUNG_TIMES = 5.0, 200
STUCK_TIMES = 10  # likewise for the study's own Python, besides twice --timeout
StorageResult = TypeVar("StorageResult")


@dataclass(frozen=True)
class SearchOptions:
    """How long and how widely to search, and where to store the trials."""

    budget_s: float | None = None  # for each problem; by default none for a small space
    jobs: int | None = None
    storage: str | None = None  # a file, or a database's URL
    fresh: bool = False


class Searcher:
    """Searches a study's options for the fastest configuration that gives the right results.

    Searches appear in the session's profile as they grow. Cancelling keeps what there is, and it can resume.
    """

    def __init__(self, session: Session, plan: SearchOptions) -> None:
        self.session, self.plan = session, plan
        self._stopping = False
        self._thread = ThreadPoolExecutor(1, "gpuwb storage")

    def stop(self) -> None:
        """Try nothing new, and go on to the finalists."""
        self._stopping = True

    async def run(
        self,
        target: str,
        overrides: Mapping[str, Sequence[str]] | None = None,
        arguments: Sequence[str] = (),
        label: str | None = None,
    ) -> list[Search]:
        """Search each problem: the default one, or every combination of the values in `overrides`."""
        session, overrides, self._stopping = self.session, overrides or {}, False
        self._target, self._arguments = target, tuple(arguments)
        try:
            planned = await session.plan(target, overrides, arguments, search=True)
            assert session.device
            if not planned.is_study:
                raise UsageError(
                    f"{target} is not a study; name a function marked @workbench.study, as file.py:function"
                )
            chosen = {name: tuple(dict.fromkeys(values)) for name, values in planned.chosen.items()}
            space = {name: chosen.pop(name) for name in planned.options}
            listed = [values if name in overrides else values[:1] for name, values in chosen.items()]
            if math.prod(map(len, listed)) > MOST_PROBLEMS:
                raise UsageError(f"--set asks for over {MOST_PROBLEMS} problems, and each needs a search of its own")
            found = []
            for values in itertools.product(*listed):
                date, problem = datetime.now(UTC).isoformat(timespec="seconds"), dict(zip(chosen, values, strict=True))
                self._search = Search(label or PurePath(target).name, session.device, date, problem, space)
                await self._search_problem(planned.source)
                found.append(self._search)
                if self._stopping:
                    break
            return found
        finally:
            session.announce(None)

    async def _search_problem(self, source: str) -> None:
        """Run or resume the search in `_search`."""
        self._started_s = time.monotonic()
        store = self._store = await self._call_store(_open_store, self._search, source, self.plan)
        present = await self.session.ask(DigestFiles(self._target, self._arguments, store.files), FileDigests)
        if isinstance(present, Failure):
            raise TargetError(f"{self._search.target} could not be loaded: {present.full_error}")
        await self._call_store(store.open, present.digests)
        default_budget_s = BUDGET_S if self._search.size > MOST_EXHAUSTIVE else None
        budget_s = self.plan.budget_s or default_budget_s
        self._change(budget_s=budget_s, trials=await self._call_store(store.trials), cache=store.cache)
        if earlier := count_tried(self._search):
            count = f"{earlier:,} of {plural(self._search.size, 'configuration')}"
            self._change(notes=(f"Resumed an earlier search, which had tried {count}. --fresh starts again.",))
            self.session.announce(f"resuming an earlier search, which had tried {count}")
        else:
            if store.files:
                self._change(notes=("The study's code has changed since it was last tuned, so this is a new search.",))
            self.session.announce("timing the starting point")
        helpers = [Session(self.session.settings, output=lambda _: None) for _ in range(self._count_workers() - 1)]
        self.session.helpers = helpers
        try:
            for helper in helpers:
                await helper.spawn()
            room = await self._time_starting_point()
            while len(helpers) > room and not self.plan.jobs:
                await helpers.pop().close()
            async with asyncio.TaskGroup() as group:
                joining = [group.create_task(self._join(helper)) for helper in helpers]
                await self._work(self.session)
                for task, helper in zip(joining, helpers, strict=True):
                    if helper not in self._working:
                        task.cancel()
            await asyncio.gather(*(helper.close() for helper in helpers))
            if helpers:
                for point in self._retry_alone:
                    await self._try(self.session, await self._call_store(store.take, point))
            await self._finish()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            if self._search.state != "finished":
                self._change(state="stopped")
            await asyncio.gather(*(helper.close() for helper in helpers))

    def _count_workers(self) -> int:
        """Choose how many workers to start: --jobs, or as many as the cores and the remaining trials are worth."""
        if self.plan.jobs:
            return self.plan.jobs
        if self.session.settings.via:
            return 1
        left = self._search.size - count_tried(self._search)
        return min(MOST_JOBS, max(2, count_cores() // 2), left // 3)

    async def _time_starting_point(self) -> int:
        """Time the starting point, whose results the rest must give. Returns the room for more workers."""
        self._working: set[Session] = set()
        self._retry_alone: list[SpacePoint] = []  # those that lacked memory or time, which other workers may have taken
        self._limits_s: tuple[float, float | None] = self.session.settings.timeout_s, None
        point = await self._call_store(self._store.take, self._search.start)
        reply = await self._try(self.session, point)
        took_s = time.monotonic() - self._started_s
        if isinstance(reply, Failure):
            raise TargetError(f"the starting point, each option's first value, failed: {reply.full_error}")
        timeout_s, time_s = self.session.settings.timeout_s, (reply.trials[0].time_ns or 0) / 1e9
        self._limits_s = min(timeout_s, HUNG_S + HUNG_TIMES * time_s), 2 * timeout_s + STUCK_TIMES * took_s
        return reply.room

    async def _join(self, helper: Session) -> None:
        """Put a further worker to work, unless it cannot start or has another model of GPU."""
        try:
            await helper.start()
        except WorkbenchError:
            return
        if helper.device and helper.device.name == self._search.device.name:
            await self._work(helper)

    async def _work(self, session: Session) -> None:
        """Try configurations in one worker, until none is left or the budget is spent."""
        self._working.add(session)
        while not self._stopping and time.monotonic() - self._started_s < (self._search.budget_s or math.inf):
            if (point := await self._call_store(self._store.next)) is None:
                break
            reply = await self._try(session, point)
            if isinstance(reply, Failure) and reply.kind == "resources":
                self._retry_alone.append(point)

    async def _try(self, session: Session, point: "SpacePoint") -> TrialResults | Failure:
        """Check and time one configuration, and store its result."""
        search, (hung_s, stuck_s) = self._search, self._limits_s
        best_ns = math.inf
        if point != search.start:  # the starting point is never dropped
            best_ns = min((trial.time_ns or math.inf for trial in search.trials), default=math.inf)
        request = Try(self._target, self._arguments, replace(search, trials=()), point, best_ns, hung_s)
        reply = await _ask_within(session, request, stuck_s)
        if isinstance(reply, Failure):
            self._print_failure(point, reply)
            results = TrialResults((Trial(point, "failed", reason=reply.cause),))
        else:
            results = reply
        await self._call_store(self._store.add_code, session.code_digests)
        await self._call_store(self._store.settle_cache, results.cache)
        await self._call_store(self._store.tell, results.trials)
        self._change(trials=await self._call_store(self._store.trials), cache=search.cache or self._store.cache)
        count, budget_s = count_tried(self._search), search.budget_s or math.inf
        self.session.announce("searching", min(1, max(count / search.size, self._search.seconds / budget_s)))
        return reply

    def _print_failure(self, point: "SpacePoint", failure: Failure) -> None:
        """Print the exception's own text, which the saved trial lacks."""
        if failure.error_message and point != self._search.start:  # whose failure is raised
            options = " ".join(f"{name}={format_typed(value)}" for name, value in self._search.options(point).items())
            self.session.output(f"{options} failed: {failure.error_message}\n")
        if failure.compiler_output:
            self.session.output(f"{failure.compiler_output}\n")

    async def _time_finalists(self, trials: Sequence[Trial]) -> None:
        """Check the finalists again, and time them interleaved."""
        search, stuck_s = self._search, self._limits_s[1]
        self.session.announce("timing the finalists interleaved")
        final = Final(self._target, self._arguments, replace(search, trials=()), tuple(trials))
        reply = await _ask_within(self.session, final, stuck_s * (len(trials) + 1) if stuck_s else None)
        await self._call_store(self._store.add_code, self.session.code_digests)
        if isinstance(reply, Failure):
            self._change(finalists=(), notes=(*search.notes, f"The finalists could not be timed: {reply.cause}"))
            return
        for trial in reply.trials:
            if not trial.time_ns:  # its results were wrong this time
                await self._call_store(self._store.take, trial.point)
                await self._call_store(self._store.tell, (trial,))
        finalists = tuple(trial for trial in reply.trials if trial.time_ns)
        self._change(finalists=finalists, trials=await self._call_store(self._store.trials))

    async def _finish(self) -> None:
        """Time the finalists, and then profile the starting point and the winner, to show why it wins."""
        self._change(trials=await self._call_store(self._store.trials), state="retiming")
        search, session = self._search, self.session
        if trials := choose_finalists(search):
            await self._time_finalists(trials)
        self._change(state="finished")
        won, runs = choose_winner(self._search), []
        for point in dict.fromkeys([search.start, won.trial.point] if won else ()):
            values = {name: [format_typed(value)] for name, value in (search.problem | search.options(point)).items()}
            runs += await session.run(self._target, values, self._arguments, keep=True, label=search.target)
        if len(runs) == 2 and all(run.id in session.live for run in runs):
            await session.interleave([ResultRef(run.id) for run in runs])

    def _change(self, **fields: Any) -> None:
        """Change fields of the search, and put it in the profile."""
        self._search = replace(self._search, seconds=time.monotonic() - self._started_s, **fields)
        self.session.put_search(self._search)

    async def _call_store(self, function: Callable[..., StorageResult], *arguments: object) -> StorageResult:
        """Call the storage in a thread, since it is slow enough to hold up the screen."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)
        except WorkbenchError:
            raise
        except Exception as error:  # a database's own text may repeat a password
            cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
            raise UsageError(f"the search's storage failed: {cause}") from None


async def _ask_within(session: Session, request: Try | Final, limit_s: float | None) -> TrialResults | Failure:
    await session.start()  # which is not the study's time
    try:
        return await asyncio.wait_for(session.ask(request, TrialResults), limit_s)
    except TimeoutError:
        return Failure("resources", f"it had not finished after {limit_s:.0f} s")


def _open_store(search: Search, source: str, plan: SearchOptions) -> "TrialStore":
    from workbench.session.trial_store import TrialStore  # Optuna takes half a second to import

    return TrialStore(search, source, plan.storage, plan.fresh)
