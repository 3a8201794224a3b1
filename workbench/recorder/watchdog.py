"""Notices a kernel that never ends. Only leaving the process can stop it."""

import threading
import time
from collections.abc import Callable, Hashable

from workbench.system.threads import start_hidden_thread

_POLL_S = 0.5


class Watchdog:
    """Calls `on_hang` once the GPU has been busy for `limit_s` with no change in `progress`."""

    def __init__(
        self,
        is_busy: Callable[[], bool],
        progress: Callable[[], Hashable],
        limit_s: Callable[[], float],
        on_hang: Callable[[], None],
    ) -> None:
        closing = self._closing = threading.Event()

        def watch() -> None:
            seen, since_s = progress(), time.monotonic()
            while not closing.wait(_POLL_S):
                if progress() != seen or not is_busy():
                    seen, since_s = progress(), time.monotonic()
                elif time.monotonic() - since_s > limit_s():
                    on_hang()

        self._ended = start_hidden_thread(watch)

    def close(self) -> None:
        """Stop watching."""
        self._closing.set()
        self._ended.wait()


def describe_hang(limit_s: float, suspect: str, is_default_limit: bool = True) -> str:
    """Word the error for a GPU that stayed busy."""
    cause = f"the GPU was still busy {limit_s:g} s {suspect}, so gpuwb stopped it as hung"
    return f"{cause}. If it needs longer, raise --timeout" if is_default_limit else cause
