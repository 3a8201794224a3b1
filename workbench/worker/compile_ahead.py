"""Has spare cores compile the kernels of the samples' coming runs, while the worker makes the earlier ones."""

import contextlib
import os
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import zip_longest

import msgspec

from sample_kernels.compilations import Compilation, list_compilations
from workbench.model.errors import UsageError, WorkbenchError
from workbench.model.profile import Run
from workbench.protocol.messages import Open, PlanRuns
from workbench.system import processes
from workbench.system.fork_server import ForkServer

MOST_PROCESSES, LEAST_PROCESSES = 6, 2
KEPT_CORES = 2  # for the screen and the worker


class SampleCompilers:
    """Compiles each kernel of some samples once. Whatever fails here, the worker compiles for itself."""

    def __init__(self, samples: Sequence[PlanRuns], process_count: int) -> None:
        self._samples, self._server = samples, ForkServer("workbench.worker.sample_compiler", [str(os.getpid())])
        self._threads = ThreadPoolExecutor(process_count, "sample compiler")
        self._packed: dict[Compilation, Future[bytes | None]] = {}

    def begin(self, capability: tuple[int, int]) -> None:
        """Start compiling, unless that has been done. The worker must have its compilers attached."""
        samples, self._samples = self._samples, ()
        if not samples:
            return
        try:
            for compilation in _list_in_order(samples):
                self._packed[compilation] = self._threads.submit(self._compile, compilation, capability)
        finally:
            threading.Thread(target=self.close, daemon=True).start()

    def collect(self, sample: str, run: Run) -> list[bytes]:
        """Wait for a run's kernels, and hand each over once. One that is still queued is left to the worker."""
        futures = [self._packed.pop(each) for each in list_compilations(sample, run.params) if each in self._packed]
        return [packed for future in futures if not future.cancel() and (packed := future.result())]

    def close(self) -> None:
        """Wait for the kernels that are queued, and end the processes."""
        self._threads.shutdown()
        self._server.close()

    def _compile(self, compilation: Compilation, capability: tuple[int, int]) -> bytes | None:
        try:
            return self._server.ask(msgspec.msgpack.encode((compilation, capability)))
        except WorkbenchError:
            return None


def start_sample_compilers(request: Open) -> SampleCompilers | None:
    """Have a process start importing Numba, if the samples are to be timed and there are cores to spare."""
    process_count = min(MOST_PROCESSES, processes.count_cores() - KEPT_CORES)
    if request.settings.device == "emulator" or process_count < LEAST_PROCESSES:
        return None
    try:
        return SampleCompilers(request.samples, process_count)
    except OSError:
        return None


def _list_in_order(samples: Sequence[PlanRuns]) -> Iterable[Compilation]:
    """List the samples' distinct kernels: those of each one's first run, then of each one's second, and so on."""
    from workbench.recorder.loading import load_sample

    by_sample = []
    for sample in samples:
        study = load_sample(sample.target)
        with contextlib.suppress(UsageError):  # its own plan will report it
            runs = study.plan(study.choose(sample.overrides, emulated=False))
            by_sample.append([list_compilations(sample.target, params) for params in runs])
    return dict.fromkeys(each for runs in zip_longest(*by_sample, fillvalue=()) for run in runs for each in run)
