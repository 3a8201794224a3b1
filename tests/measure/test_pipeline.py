from concurrent.futures import Future

import numpy as np
import pytest
from msgspec.structs import replace
from numba import cuda

from tests.profiles import DEVICE
from workbench.analysis.statistics import summarise
from workbench.measure.experiments.what_if import CHANGES_RESULTS
from workbench.measure.pipeline import EXPERIMENTS, run_experiments
from workbench.measure.profiler import NO_TIMER, ExperimentInputs, ExperimentSpec, KernelProfiler
from workbench.measure.variants import Rebuild
from workbench.model.errors import Unsupported
from workbench.model.profile import Change, Kernel


@cuda.jit
def triple(out, values):
    out[cuda.grid(1)] = 3 * values[cuda.grid(1)]


@cuda.jit
def add_triple(out, values):
    cuda.atomic.add(out, 0, 3 * values[cuda.grid(1)])


def launch(kernel=triple):
    kernel[1, 32](np.zeros(32), np.arange(32.0))


def test_each_experiment_comes_after_those_that_it_needs():
    names = [spec.name for spec in EXPERIMENTS]
    assert len(set(names)) == len(names)
    for position, spec in enumerate(EXPERIMENTS):
        assert set(spec.needs) <= set(names[:position])


def test_an_experiment_is_pending_until_it_has_run(profiler_of):
    profiler = profiler_of(launch)
    for name, statuses in [("counting", ["done", "pending"]), ("disassembly", ["done", "done"])]:
        run_experiments(profiler, ExperimentInputs(), name)
        assert [profiler.kernel.status(each) for each in ("counting", "disassembly")] == statuses
        [code] = profiler.code().values()
        assert bool(code.machine) == (name == "disassembly")


def test_an_experiment_that_lacks_what_it_needs_says_why_and_the_others_go_on(profiler_of):
    def fail(*_):
        raise Unsupported("it prints")

    def add_note(profiler, *_):
        profiler.update(notes=(*profiler.kernel.notes, "ran"))

    specs = [
        ExperimentSpec("fails", "", fail),
        ExperimentSpec("child", "", add_note, needs=("fails",)),
        ExperimentSpec("grandchild", "", add_note, needs=("child",)),
        ExperimentSpec("timed", "", add_note, needs_timer=True),
        ExperimentSpec("unprepared", "", add_note, prepare=fail),
        ExperimentSpec("free", "", add_note),
    ]
    names = tuple(spec.name for spec in specs)
    profiler = KernelProfiler(Kernel("0", "k", 1, pending=names), DEVICE, specs)
    profiler.replay = profiler_of(launch).replay
    run_experiments(profiler, ExperimentInputs(), *names)
    failed = dict.fromkeys(("fails", "child", "grandchild", "unprepared"), "it prints")
    assert profiler.kernel.missing == failed | {"timed": NO_TIMER}
    assert (profiler.kernel.pending, profiler.kernel.notes) == ((), ("ran",))


class SteadyTimer:
    """Takes the place of a `Timer`, and says that every launch takes a microsecond."""

    def prepare(self, *_):
        return None

    def sample_interleaved(self, launches, cache, rounds):
        return {key: [1000] * rounds for key in launches}


@pytest.mark.parametrize(("kernel", "refusal"), [(triple, CHANGES_RESULTS), (add_triple, None)])
def test_a_what_if_that_changes_the_results_is_not_timed_unless_atomics_may_explain_it(
    profiler_of, monkeypatch, kernel, refusal
):
    def build_wrongly_at_32(replay, kernel, change):
        ptx = replay.program.text()
        if change.max_registers == 32:
            ptx = ptx.replace("0d4008000000000000", "0d4010000000000000")  # 3 becomes 4
        binary = Future()
        binary.set_result(replay.launch.device.load(ptx, replay.captured.entry))
        return Rebuild(replay, kernel, binary)

    monkeypatch.setattr(Rebuild, "with_change", build_wrongly_at_32)
    profiler = profiler_of(lambda: launch(kernel))
    profiler.kernel = replace(profiler.kernel, cache="cold", timings={"cold": summarise([1000])})
    changes = Change(max_registers=32), Change(max_registers=64)
    run_experiments(profiler, ExperimentInputs(SteadyTimer(), changes), "what-if")
    wrong, right = profiler.kernel.what_ifs
    assert (wrong.refusal, wrong.after is None) == (refusal, refusal is not None)
    assert (right.refusal, right.before.count, right.after.count) == (None, 12, 12)
