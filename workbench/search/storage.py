"""A search's trials in an Optuna storage, which chooses the next one and lets a search resume or be shared."""

import contextlib
import hashlib
import itertools
import math
import random
from collections.abc import Iterator
from pathlib import Path

import msgspec
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock

from workbench.analysis.tuning import SMALL
from workbench.model.errors import UsageError
from workbench.model.profile import Cache, Search, Trial
from workbench.model.study import Value
from workbench.worker.state import state_file

Point = tuple[int, ...]

ABANDONED_LOCK_S = 5
_JOURNAL_OPENING = b'{"op_code"'


class Ledger:
    """`source` is a digest of the study's code, so that an edit starts a new search. So does another model of GPU."""

    def __init__(self, search: Search, source: str, storage: str | None, fresh: bool = False) -> None:
        identity = repr([search.device.name, search.device.emulated, search.problem, search.space, source])
        key = hashlib.sha256(identity.encode()).hexdigest()[:16]
        name = f"{search.target} on {search.device.name} {key}"
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        opened = _open(storage or _own_file(key, fresh))
        if fresh:
            with contextlib.suppress(KeyError):
                optuna.delete_study(study_name=name, storage=opened)
        sampler = optuna.samplers.TPESampler(multivariate=True, constant_liar=True)
        self._study = optuna.create_study(storage=opened, sampler=sampler, study_name=name, load_if_exists=True)
        self._axes = {option: _axis(values) for option, values in search.space.items()}
        self._sizes, self._size = [*map(len, search.space.values())], search.size
        self._mine: dict[Point, optuna.Trial] = {}
        self._found: dict[int, tuple[Trial, ...]] = {}
        self._claimed: set[Point] = set()

    @property
    def cache(self) -> Cache | None:
        """The state in which every searcher times. The first to know it decides."""
        return self._study.user_attrs.get("cache")

    def settle_cache(self, cache: Cache | None) -> None:
        if cache and not self.cache:
            self._study.set_user_attr("cache", cache)

    def trials(self) -> tuple[Trial, ...]:
        """Everyone's. A configuration that was tried twice has its later result."""
        for item in self._study.get_trials(deepcopy=False):
            if item.number not in self._found and "trials" in item.user_attrs:
                self._found[item.number] = msgspec.convert(item.user_attrs["trials"], tuple[Trial, ...])
            if len(item.params) == len(self._axes):
                self._claimed.add(self._point(item.params))
        latest = {found[0].point: found for _, found in sorted(self._found.items())}
        return tuple(itertools.chain.from_iterable(latest.values()))

    def next(self) -> Point | None:
        """A point that nobody has taken, or else one that another searcher has not finished, since it may be gone."""
        done = {trial.point for trial in self.trials()}
        if self._size > SMALL and len(self._claimed) < self._size:
            asked = self._study.ask(self._axes)
            if (point := self._point(asked.params)) not in self._claimed:
                self._mine[point] = asked
                return point
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
            return self.take(next(near for near in self._wander(point) if near not in self._claimed))
        unfinished = [point for point in itertools.product(*map(range, self._sizes)) if point not in done]
        free = [point for point in unfinished if point not in self._claimed] or [*set(unfinished) - set(self._mine)]
        return self.take(random.choice(free)) if free else None

    def take(self, point: Point) -> Point:
        sampler = self._study.sampler
        self._study.sampler = _Chosen(dict(zip(self._axes, point, strict=True)))
        try:
            self._mine[point] = self._study.ask(self._axes)
        finally:
            self._study.sampler = sampler
        return point

    def tell(self, trials: tuple[Trial, ...]) -> None:
        """One configuration's result, and its results with caps. One that cannot win counts as endless."""
        asked = self._mine.pop(trials[0].point)
        asked.set_user_attr("trials", msgspec.to_builtins(trials))
        self._study.tell(asked, min(trial.time_ns or math.inf for trial in trials))

    def _point(self, params: dict[str, int]) -> Point:
        return tuple(params[name] for name in self._axes)

    def _wander(self, point: Point) -> Iterator[Point]:
        """Points that differ from this one in one option, and gradually in more."""
        for attempt in itertools.count():
            axes = random.choices(range(len(point)), k=1 + attempt // (4 * len(point)) % (4 * len(point)))
            yield tuple(random.randrange(size) if at in axes else point[at] for at, size in enumerate(self._sizes))


class _Chosen(optuna.samplers.RandomSampler):
    """Optuna's own queue would hand the point to whichever searcher asked next."""

    def __init__(self, params: dict[str, int]) -> None:
        super().__init__()
        self._params = params

    def sample_independent(self, study: object, trial: object, param_name: str, param_distribution: object) -> int:
        return self._params[param_name]


def _axis(values: tuple[Value, ...]) -> BaseDistribution:
    """Of positions. Numbers are usually listed in order after the default, so neighbours are taken to be alike."""
    if all(type(value) in (int, float) for value in values):
        return IntDistribution(0, len(values) - 1)
    return CategoricalDistribution(range(len(values)))


def _own_file(key: str, fresh: bool) -> str:
    path = state_file("search", f"{key}.log", "Name a file with --storage")
    path.write_bytes(b"") if fresh else path.touch()  # a damaged journal could not be opened to be cleared
    return str(path)


def _open(storage: str) -> BaseStorage:
    if "://" in storage:
        try:
            return RDBStorage(storage)
        except Exception as error:  # its text may repeat a password
            raise UsageError(f"cannot open the --storage database: {type(error.__cause__ or error).__name__}") from None
    path = Path(storage).expanduser().absolute()
    try:
        with path.open("a+b") as file:
            file.seek(0)
            if file.read(len(_JOURNAL_OPENING)) not in (b"", _JOURNAL_OPENING):
                raise UsageError(
                    f"{storage} exists and is not an Optuna journal. For SQLite, write sqlite:///{storage}"
                )
        return JournalStorage(JournalFileBackend(str(path), JournalFileSymlinkLock(str(path), ABANDONED_LOCK_S)))
    except OSError as error:
        raise UsageError(f"cannot use {storage} as the storage: {error.strerror}") from error
    except ValueError as error:
        raise UsageError(f"the journal {storage} is damaged; delete it to start again") from error
