"""Notes when the auto-tuners of Triton and torch.compile time a kernel. Their loops look like a program's own."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, NamedTuple

from workbench.system.imports import call_when_imported
from workbench.system.stacks import read_own_stack

# Each function's module, class and name. None takes a tensor, so torch.compile will not try to compile its wrapper.
_TIMING_FUNCTIONS = (
    ("triton.testing", None, "do_bench"),
    ("triton.testing", None, "do_bench_cudagraph"),
    ("torch._inductor.runtime.benchmarking", "InductorBenchmarker", "benchmark_gpu"),
)


class TuningLog(NamedTuple):
    """A clock, and by that the start and end of each loop in which an auto-tuner timed a kernel."""

    now_ns: Callable[[], int]
    spans_ns: list[tuple[int, int]]


_logs: list[TuningLog] = []  # the last is in use


@contextlib.contextmanager
def log_tuning(log: TuningLog) -> Iterator[None]:
    """Add the auto-tuners' loops to a log, inside this context."""
    _patch_when_imported()
    _logs.append(log)
    try:
        yield
    finally:
        _logs.pop()


@functools.cache
def _patch_when_imported() -> None:
    for module, class_name, name in _TIMING_FUNCTIONS:
        call_when_imported(module, functools.partial(_patch, module, class_name, name))


def _patch(module: str, class_name: str | None, name: str) -> None:
    owner = getattr(sys.modules[module], class_name, None) if class_name else sys.modules[module]
    if original := getattr(owner, name, None):

        @functools.wraps(original)
        def time_and_log(*arguments: Any, **options: Any) -> Any:
            if not (_logs and any(_is_tuner(code) for code, _ in read_own_stack())):  # a program may call it too
                return original(*arguments, **options)
            now_ns, spans_ns = _logs[-1]
            start_ns = now_ns()
            try:
                return original(*arguments, **options)
            finally:
                spans_ns.append((start_ns, now_ns()))

        setattr(owner, name, time_and_log)


def _is_tuner(code: CodeType) -> bool:
    file = code.co_filename
    if "/torch/_inductor/" in file:
        return not file.endswith("/benchmarking.py")
    return "/triton/" in file and code.co_name == "_bench"
