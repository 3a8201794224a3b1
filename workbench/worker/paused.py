"""The runs whose analysis the session takes one step at a time, so that it can choose whose figures come first."""

from collections.abc import Iterable, Iterator


class PausedAnalyses:
    """Holds each such run's remaining steps, which keep its launches alive."""

    def __init__(self) -> None:
        self._remaining: dict[str, Iterator[None]] = {}
        self.steps_made: dict[str, int] = {}  # by run id

    def start(self, run_id: str, steps: Iterator[None]) -> None:
        """Make a run's first step, which may be its only one."""
        self._remaining[run_id], self.steps_made[run_id] = steps, 0
        self.advance(run_id)

    def advance(self, run_id: str) -> None:
        """Make a run's next step, if it has one. The run is forgotten after its last, or after one that raises."""
        if run_id not in self._remaining:
            return
        steps, made = self._remaining.pop(run_id), self.steps_made.pop(run_id)
        try:
            next(steps)
        except StopIteration:
            return
        self._remaining[run_id], self.steps_made[run_id] = steps, made + 1

    def finish(self, run_ids: Iterable[str]) -> None:
        """Make all the steps that these runs have left."""
        for run_id in list(run_ids):
            while run_id in self._remaining:
                self.advance(run_id)

    def drop(self, run_id: str) -> None:
        """Give up a run's remaining steps."""
        self._remaining.pop(run_id, None)
        self.steps_made.pop(run_id, None)
