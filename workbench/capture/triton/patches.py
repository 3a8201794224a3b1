"""Attaches to Triton once the program imports it.

A kernel's files are found in Triton's cache, since Inductor compiles in other processes and loads cubins by itself. No
launch hook is set: with one, Inductor launches its kernels another way.
"""

import contextlib
import functools
import sys
from typing import Any

from workbench.system.imports import call_when_imported


@functools.cache
def adapt_triton_when_imported() -> None:
    """Give Triton's kernels a source from now on, if the program uses Triton."""
    call_when_imported("triton.compiler.compiler", _adapt)


def _adapt() -> None:
    """Add the finder, and have it told of each kernel that this process compiles or takes from the cache."""
    from workbench.capture.kernel_sources import add_source_finder
    from workbench.capture.triton.sources import TritonSources

    sources = TritonSources()
    add_source_finder(sources.find)
    kernel_class = getattr(sys.modules["triton.compiler.compiler"], "CompiledKernel", None)
    if kernel_class is None:
        return
    initialise = kernel_class.__init__

    @functools.wraps(initialise)
    def initialise_and_note(kernel: Any, *args: Any, **kwargs: Any) -> None:
        initialise(kernel, *args, **kwargs)
        with contextlib.suppress(Exception):  # other internals cost only the constexprs in the signature
            sources.note(kernel)

    kernel_class.__init__ = initialise_and_note
