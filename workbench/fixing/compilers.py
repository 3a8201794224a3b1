"""A pool of processes that compile edited kernels side by side."""

import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import msgspec

from workbench.capture.adapters import has_numba_cuda
from workbench.capture.editable import CompiledSource, CompileRequest
from workbench.model.profile import NUMBA, NUMBA_MLIR
from workbench.system.fork_server import ForkServer
from workbench.system.processes import count_cores

Result = TypeVar("Result")

MOST_PROCESSES = 12


def _start_server(compiler: str, capability: tuple[int, int]) -> ForkServer:
    return ForkServer("workbench.capture.source_compiler", [compiler, *map(str, capability)])


def _decode_answer(answer: bytes | None) -> CompiledSource:
    if answer is None:
        return CompiledSource(error="the compiler's process ended or took too long")
    return msgspec.msgpack.decode(answer, type=CompiledSource)


class CompilerPool:
    """Compiles for one compute capability. Its processes end when this one does."""

    def __init__(self, capability: tuple[int, int]) -> None:
        self._get_server = functools.cache(lambda compiler: _start_server(compiler, capability))
        self._get_server(NUMBA if has_numba_cuda() else NUMBA_MLIR)  # the likelier one gets ready meanwhile
        self._threads = ThreadPoolExecutor(min(MOST_PROCESSES, count_cores()), "compiler")
        self._compiled: dict[bytes, CompiledSource] = {}

    def submit(self, request: CompileRequest, then: Callable[[CompiledSource], Result]) -> Future[Result]:
        """Compile in the background, and pass the answer to `then` there. An answer is remembered."""
        message, server = msgspec.msgpack.encode(request), self._get_server(request.compiler)

        def compile_and_finish() -> Result:
            if message not in self._compiled:
                self._compiled[message] = _decode_answer(server.ask(message))
            return then(self._compiled[message])

        return self._threads.submit(compile_and_finish)
