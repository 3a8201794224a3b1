"""Lets one user's workers share a GPU: many may run studies at once, but one that is timing has it alone."""

import contextlib
import fcntl
from collections.abc import Iterator

import platformdirs

from workbench.model.errors import WorkbenchError


class GpuLock:
    """A lock on one GPU, between processes, that is either shared or exclusive.

    It is made of file locks, which end with their process. `_lock_file` is the lock itself. A process holds
    `_queue_file` while it waits for that, so that no newcomer overtakes it.
    """

    def __init__(self, card: str) -> None:
        try:
            folder = platformdirs.user_cache_path("gpuwb", ensure_exists=True)
            self._queue_file = (folder / f"{card}-gate.lock").open("a+b")
            self._lock_file = (folder / f"{card}-room.lock").open("a+b")
        except OSError as error:
            raise WorkbenchError(f"cannot make a lock in the cache folder: {error.strerror}") from error
        self.sharing = self._alone = False

    def share(self, on: bool) -> None:
        """Take or release the shared lock. While the exclusive lock is held, this does nothing."""
        if on == self.sharing or self._alone:
            return
        if on:
            self._acquire(fcntl.LOCK_SH)
        else:
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)
        self.sharing = on

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Hold the exclusive lock for a while. The shared lock is released first, and is not taken again."""
        self.share(False)
        self._acquire(fcntl.LOCK_EX)
        self._alone = True
        try:
            yield
        finally:
            self._alone = False
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    def _acquire(self, mode: int) -> None:
        """Wait for the lock, behind any process that is already waiting."""
        fcntl.flock(self._queue_file, fcntl.LOCK_EX)
        try:
            fcntl.flock(self._lock_file, mode)
        finally:
            fcntl.flock(self._queue_file, fcntl.LOCK_UN)


@contextlib.contextmanager
def sharing_gpu(lock: GpuLock | None) -> Iterator[None]:
    """Use the GPU for a moment, while no other worker is timing on it."""
    if lock is None or lock.sharing:
        yield
        return
    lock.share(True)
    try:
        yield
    finally:
        lock.share(False)
