"""Notes when the auto-tuners of Triton and torch.compile time a kernel. Their loops look like a program's own."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from workbench.system.imports import call_when_imported

Wrapper = Callable[[], contextlib.AbstractContextManager[None]]

# Each function's module, class and name. None takes a tensor, so torch.compile will not try to compile its wrapper.
_TIMING_FUNCTIONS = (
    ("triton.testing", None, "do_bench"),
    ("torch._inductor.runtime.benchmarking", "InductorBenchmarker", "benchmark_gpu"),
)
_wrappers: list[Wrapper] = [contextlib.nullcontext]  # the last is in use


@contextlib.contextmanager
def wrap_timing_loops(wrapper: Wrapper) -> Iterator[None]:
    """Have the functions that auto-tuners time with run inside `wrapper()`. A program may call them too."""
    _patch_when_imported()
    _wrappers.append(wrapper)
    try:
        yield
    finally:
        _wrappers.remove(wrapper)


@functools.cache
def _patch_when_imported() -> None:
    for module, class_name, name in _TIMING_FUNCTIONS:
        call_when_imported(module, functools.partial(_patch, module, class_name, name))


def _patch(module: str, class_name: str | None, name: str) -> None:
    owner = getattr(sys.modules[module], class_name, None) if class_name else sys.modules[module]
    if original := getattr(owner, name, None):

        @functools.wraps(original)
        def time_in_wrapper(*arguments: Any, **options: Any) -> Any:
            with _wrappers[-1]():
                return original(*arguments, **options)

        setattr(owner, name, time_in_wrapper)
