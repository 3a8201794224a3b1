"""A search's trials in an Optuna storage, which chooses the next one and lets a search resume or be shared."""

import contextlib
import hashlib
import itertools
import math
import os
import random
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock

from workbench.analysis.compare.tuning import MOST_EXHAUSTIVE
from workbench.model.errors import UsageError
from workbench.model.profile import Cache, Search, Trial
from workbench.model.study import Value
from workbench.system.state_folder import state_file

SpacePoint = tuple[int, ...]

ABANDONED_LOCK_S = 5
OPENING_ATTEMPTS = 8
_JOURNAL_OPENING = b'{"op_code"'


class TrialStore:
    """The stored trials of one search. Call `open` before the rest.

    `source` is a digest of the study's file and arguments. What other code the study runs is known only as it runs, so
    the storage has an Optuna study for each version of that code, which lists the files and their digests.
    """

    def __init__(self, search: Search, source: str, storage: str | None, fresh: bool = False) -> None:
        key = _digest([search.device.name, search.device.emulated, search.space, source])
        problem_key = _digest(search.problem)
        self._name = f"{search.target} on {search.device.name} {key} {problem_key} version "
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._storage = _open(storage or _make_default_journal(f"{key}.{problem_key}", fresh))
        self._versions = {
            study.study_name: _code_of(study.user_attrs)
            for study in self._storage.get_all_studies()
            if study.study_name.startswith(self._name)
        }
        while fresh and self._versions:
            with contextlib.suppress(KeyError):
                optuna.delete_study(study_name=self._versions.popitem()[0], storage=self._storage)
        self._axes = {option: _make_distribution(values) for option, values in search.space.items()}
        self._sizes, self._size = [*map(len, search.space.values())], search.size
        self._mine: dict[SpacePoint, optuna.Trial] = {}
        self._found: dict[int, tuple[Trial, ...]] = {}
        self._claimed: set[SpacePoint] = set()
        self._retried: set[int] = set()  # the numbers of the trials that had failed before this searcher began

    @property
    def files(self) -> tuple[str, ...]:
        """The files of code that earlier searches ran."""
        return tuple(sorted({file for code in self._versions.values() for file, _ in code}))

    def open(self, digests: Mapping[str, str]) -> None:
        """Resume the search whose code is unchanged, given the present digests of `files`, or else start a new one.

        Failures are not resumed: one may have come from a missing module, or have ended its worker before that could
        say what code it ran.
        """
        unchanged = (name for name, code in self._versions.items() if code <= digests.items())
        name = next(unchanged, f"{self._name}{len(self._versions) + 1}")
        sampler = optuna.samplers.TPESampler(multivariate=True, constant_liar=True)
        self._study = optuna.create_study(storage=self._storage, sampler=sampler, study_name=name, load_if_exists=True)
        self._code = _code_of(self._study.user_attrs)
        failed = {trial.point for trial in self.trials() if trial.outcome == "failed"}
        self._retried = {
            item.number
            for item in self._study.get_trials(deepcopy=False)
            if len(item.params) == len(self._axes) and self._point(item.params) in failed
        }
        self._found, self._claimed = {}, set()

    def add_code(self, digests: Mapping[str, str]) -> None:
        """Store which code a trial ran. Each file has an attribute of its own, so searchers never overwrite any."""
        for entry in digests.items() - self._code:
            self._study.set_user_attr(f"code {_digest(entry)}", entry)
            self._code.add(entry)

    @property
    def cache(self) -> Cache | None:
        """The state in which every searcher times. The first to know it decides."""
        return self._study.user_attrs.get("cache")

    def settle_cache(self, cache: Cache | None) -> None:
        """Store the cache state in which to time, unless one is stored."""
        if cache and not self.cache:
            self._study.set_user_attr("cache", cache)

    def trials(self) -> tuple[Trial, ...]:
        """Return every searcher's trials. A configuration that was tried twice has its later result."""
        for item in self._study.get_trials(deepcopy=False):
            if item.number in self._retried:
                continue
            if item.number not in self._found and "trials" in item.user_attrs:
                self._found[item.number] = msgspec.convert(item.user_attrs["trials"], tuple[Trial, ...])
            if len(item.params) == len(self._axes):
                self._claimed.add(self._point(item.params))
        latest = {found[0].point: found for _, found in sorted(self._found.items())}
        return tuple(itertools.chain.from_iterable(latest.values()))

    def next(self) -> SpacePoint | None:
        """Take a point that nobody has, or else one that another searcher has not finished, since it may be gone."""
        done = {trial.point for trial in self.trials()}
        if self._size > MOST_EXHAUSTIVE and len(self._claimed) < self._size:
            asked = self._study.ask(self._axes)
            if (point := self._point(asked.params)) not in self._claimed:
                self._mine[point] = asked
                return point
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
            return self.take(next(near for near in self._list_neighbours(point) if near not in self._claimed))
        unfinished = [point for point in itertools.product(*map(range, self._sizes)) if point not in done]
        free = [point for point in unfinished if point not in self._claimed]
        if not free:
            free = [point for point in unfinished if point not in self._mine]
        return self.take(random.choice(free)) if free else None

    def take(self, point: SpacePoint) -> SpacePoint:
        """Claim a point for this searcher."""
        sampler = self._study.sampler
        self._study.sampler = _FixedSampler(dict(zip(self._axes, point, strict=True)))
        try:
            self._mine[point] = self._study.ask(self._axes)
        finally:
            self._study.sampler = sampler
        return point

    def tell(self, trials: tuple[Trial, ...]) -> None:
        """Store a configuration's results, with and without register caps. One with no time counts as endless."""
        asked = self._mine.pop(trials[0].point)
        asked.set_user_attr("trials", msgspec.to_builtins(trials))
        self._study.tell(asked, min(trial.time_ns or math.inf for trial in trials))

    def _point(self, params: dict[str, int]) -> SpacePoint:
        return tuple(params[name] for name in self._axes)

    def _list_neighbours(self, point: SpacePoint) -> Iterator[SpacePoint]:
        """Points that differ from this one in one option, and gradually in more."""
        for attempt in itertools.count():
            axes = random.choices(range(len(point)), k=1 + attempt // (4 * len(point)) % (4 * len(point)))
            yield tuple(random.randrange(size) if at in axes else point[at] for at, size in enumerate(self._sizes))


class _FixedSampler(optuna.samplers.RandomSampler):
    """Samples one given point. Optuna's own queue would hand it to whichever searcher asked next."""

    def __init__(self, params: dict[str, int]) -> None:
        super().__init__()
        self._params = params

    def sample_independent(self, study: object, trial: object, param_name: str, param_distribution: object) -> int:
        """Return the given point's position for one option."""
        return self._params[param_name]


def _make_distribution(values: tuple[Value, ...]) -> BaseDistribution:
    """Describe an option by its values' positions. Numbers are taken to be in order, with neighbours alike."""
    if all(type(value) in (int, float) for value in values):
        return IntDistribution(0, len(values) - 1)
    return CategoricalDistribution(range(len(values)))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _code_of(attributes: Mapping[str, Any]) -> set[tuple[str, str]]:
    """The files that a study ran, with their digests. One that was edited during the search has two."""
    return {(value[0], value[1]) for key, value in attributes.items() if key.startswith("code ")}


def _make_default_journal(key: str, fresh: bool) -> str:
    path = state_file("search", f"{key}.log", "Name a file with --storage")
    if fresh:
        path.write_bytes(b"")  # a damaged journal could not be opened to be cleared
    else:
        path.touch()
    return str(path)


def _open(storage: str) -> BaseStorage:
    return _open_database(storage) if "://" in storage else _open_journal(storage)


def _open_database(url: str) -> BaseStorage:
    """Open a database.

    Searchers that start together on a new database all try to make its tables, so those that fail try again.
    """
    for attempt in range(1, OPENING_ATTEMPTS + 1):
        try:
            return RDBStorage(url)
        except Exception as error:
            cause = type(error.__cause__ or error).__name__  # its text may repeat a password
            time.sleep(random.uniform(0, 0.1 * attempt))
    raise UsageError(f"cannot open the --storage database: {cause}")


def _open_journal(file: str) -> BaseStorage:
    path = Path(file).expanduser().absolute()
    try:
        with path.open("a+b") as journal:
            journal.seek(0)
            if not _JOURNAL_OPENING.startswith(journal.read(len(_JOURNAL_OPENING))):
                raise UsageError(f"{file} exists and is not an Optuna journal. For SQLite, write sqlite:///{file}")
        return JournalStorage(JournalFileBackend(str(path), _MendingLock(path)))
    except OSError as error:
        raise UsageError(f"cannot use {file} as the storage: {error.strerror}") from error
    except ValueError as error:
        raise UsageError(f"the journal {file} is damaged; delete it to start again") from error


class _MendingLock(JournalFileSymlinkLock):
    """The lock for appending to a journal, which first removes a last line that a full disk or a crash cut short.

    Optuna ignores such a line while it is the last, but would append the next record to it.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), ABANDONED_LOCK_S)
        self._path = path

    def acquire(self) -> bool:
        """Take the lock, and cut off any unfinished last line."""
        super().acquire()
        try:
            with self._path.open("r+b") as journal:
                journal.seek(max(0, journal.seek(0, os.SEEK_END) - 1))
                if journal.read(1) not in (b"", b"\n"):
                    journal.seek(0)
                    journal.truncate(journal.read().rfind(b"\n") + 1)
        except OSError:
            self.release()
            raise
        return True
