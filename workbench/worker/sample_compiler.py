"""The process that compiles the samples' kernels for `compile_ahead.py`. It needs no GPU."""

import gc
import os
import sys
from importlib import import_module
from types import SimpleNamespace

import msgspec

from sample_kernels.compilations import Compilation
from workbench.system.blas import import_numpy_without_spinning
from workbench.system.fork_server import serve_forks
from workbench.system.processes import die_with_parent

_WARM_UP_CAPABILITY = 8, 0  # the GPU's own comes with each request


def main(descriptor: int, worker_pid: int) -> None:
    """Import Numba, and answer each request with a packed kernel. One that fails ends its child."""
    die_with_parent()
    if os.getppid() != worker_pid:  # it has ended already
        return
    gc.disable()  # it lives for a few seconds
    import_numpy_without_spinning()
    from workbench.capture.numba import compiled, precompiled, source_compiler

    device = SimpleNamespace(compute_capability=_WARM_UP_CAPABILITY, id=0)

    def answer(message: bytes) -> bytes:
        compilation, device.compute_capability = msgspec.msgpack.decode(
            message, type=tuple[Compilation, tuple[int, int]]
        )
        make_kernel = getattr(import_module(compilation.module), compilation.function)
        return precompiled.pack_kernel(make_kernel(*compilation.arguments), compilation.signature)

    compiled.adapt_numba()
    source_compiler.prepare(SimpleNamespace(device=device))
    with precompiled.without_loading():
        serve_forks(descriptor, answer)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
