"""gpuwb: a terminal workbench that profiles CUDA kernels."""

from typing import TYPE_CHECKING

from workbench.model.errors import WorkbenchError
from workbench.model.study import study

if TYPE_CHECKING:
    from workbench.api import Results, TargetFailed, check, fix, load, profile

__all__ = ["Results", "TargetFailed", "WorkbenchError", "check", "fix", "load", "profile", "study"]


def __getattr__(name: str) -> object:
    """The commands and the worker start sooner without the Python interface."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from workbench import api

    return getattr(api, name)
