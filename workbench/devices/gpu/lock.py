"""Lets a user's searching processes share a GPU: many may run studies at once, but one that is timing has it alone."""

import contextlib
import fcntl
from collections.abc import Iterator

import platformdirs

from workbench.model.errors import WorkbenchError


class GpuLock:
    """File locks, which end with their process. Those who wait hold the gate, so that no newcomer overtakes them."""

    def __init__(self, card: str) -> None:
        try:
            folder = platformdirs.user_cache_path("gpuwb", ensure_exists=True)
            self._gate, self._room = ((folder / f"{card}-{name}.lock").open("a+b") for name in ("gate", "room"))
        except OSError as error:
            raise WorkbenchError(f"cannot make a lock in the cache folder: {error.strerror}") from error
        self.sharing = self._alone = False

    def share(self, on: bool) -> None:
        if on != self.sharing and not self._alone:
            self._enter(fcntl.LOCK_SH) if on else fcntl.flock(self._room, fcntl.LOCK_UN)
            self.sharing = on

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        self.share(False)
        self._enter(fcntl.LOCK_EX)
        self._alone = True
        try:
            yield
        finally:
            self._alone = False
            fcntl.flock(self._room, fcntl.LOCK_UN)

    def _enter(self, mode: int) -> None:
        fcntl.flock(self._gate, fcntl.LOCK_EX)
        try:
            fcntl.flock(self._room, mode)
        finally:
            fcntl.flock(self._gate, fcntl.LOCK_UN)


@contextlib.contextmanager
def sharing_gpu(turns: GpuLock | None) -> Iterator[None]:
    """Use the GPU for a moment, while no other worker is timing on it."""
    if turns is None or turns.sharing:
        yield
        return
    turns.share(True)
    try:
        yield
    finally:
        turns.share(False)
