"""Keeps the driver's callbacks out of PyTorch's way."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from workbench.devices.gpu.cupti import Tracer
from workbench.system.imports import call_when_imported


@contextlib.contextmanager
def outside_dynamo() -> Iterator[None]:
    """Stop torch.compile from compiling gpuwb's functions, which run between those of the program."""
    set_hook = getattr(sys.modules.get("torch._dynamo.eval_frame"), "set_eval_frame", None)
    hook = set_hook(None) if set_hook else None
    try:
        yield
    finally:
        if set_hook:
            set_hook(hook)


@functools.cache
def yield_to_torch_profiler(tracer: Tracer) -> None:
    """Give up the callbacks when the program starts torch.profiler, which needs them. CUPTI has only one subscriber."""

    def patch() -> None:
        module = vars(sys.modules["torch.autograd.profiler"])
        if prepare := module.get("_prepare_profiler"):

            def unsubscribe_and_prepare(*arguments: Any, **options: Any) -> Any:
                tracer.unsubscribe()
                return prepare(*arguments, **options)

            module["_prepare_profiler"] = unsubscribe_and_prepare

    call_when_imported("torch.autograd.profiler", patch)
