import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from numba import cuda, float32

from tests.reference.kernels import cases
from workbench.measure.counter import Counter
from workbench.measure.experiments import ablation_checks
from workbench.measure.replay import Replay
from workbench.model.errors import Unsupported

PROGRAMS = sorted((Path(__file__).parents[1] / "programs").glob("*.py"))
ORDER_DEPENDENT = {
    "atomic_statistics",
    "breadth_first_search",
    "nearest_centres",
    "global_tables",
    "spin_lock",
    "warp_reduction",
}
REFUSED = {"hello_threads": "prints", "recursion": "recursive"}


def contents(replay):
    return [replay.launch.device.read(buffer.start, len(buffer)).tobytes() for buffer in replay.launch.buffers]


def replayed(replay, kernel):
    replay.launch.restore()
    replay.launch.device.launch(kernel, replay.captured.shape, replay.launch.params)
    return contents(replay)


def derive(replay):
    """The original's counts, and those of the two checked variants."""
    counts = Counter(replay, replay.program).run()
    first = ablation_checks.start_math(replay, counts)
    memory = ablation_checks.start_memory(replay, first.plan)
    ablation_checks.check_memory(counts, first.plan, memory)
    checked = ablation_checks.check_math(replay, counts, first)
    return counts, memory.run(ablation_checks.ZERO), Counter(replay, checked.program).run(ablation_checks.ZERO)


def floating_point(counts):
    """Floating-point arithmetic executed, in threads."""
    return sum(
        counts.of(block.label, "threads")
        for block in counts.program.flow.blocks
        for item in block.instructions
        if item.opcode in ("add", "sub", "mul", "fma", "div", "sqrt") and item.types[-1] in ("f32", "f64")
    )


@pytest.mark.parametrize("name", cases(1024))
def test_memory_only_keeps_the_sectors_and_math_only_keeps_the_arithmetic(replay_of, name):
    whole, memory, math_only = derive(replay_of(*cases(4096)[name]))
    for kind in ("load", "store", "atomic"):
        assert memory.total(kind, "sectors") == whole.total(kind, "sectors")
    assert memory.footprint_sectors == whole.footprint_sectors
    assert floating_point(memory) == 0
    assert floating_point(math_only) == pytest.approx(floating_point(whole), rel=0.02)
    feeds_an_address_or_exit = name in ("gather", "collatz")
    assert math_only.total("load", "sectors") == (4096 * 4 // 32 if feeds_an_address_or_exit else 0)
    assert math_only.total("store", "sectors") == math_only.total("atomic", "sectors") == 0


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
@pytest.mark.slow_except(
    "atomic_statistics",
    "bitonic_sort",
    "csr_spmv",
    "hello_threads",
    "histogram",
    "recursion",
    "tiled_matmul",
    "warp_reduction",
)
def test_rewritten_kernels_compute_what_the_original_does_and_their_variants_pass(capture, program):
    for captured in capture(lambda: runpy.run_path(str(program), run_name="__main__"))[:3]:
        replay = Replay(captured, captured.snapshots[0].open())
        if program.stem in REFUSED:
            with pytest.raises(Unsupported, match=REFUSED[program.stem]):
                derive(replay)
            continue
        expected = replayed(replay, replay.launch.original)
        rebuilt = replayed(replay, replay.build(replay.program).result())
        Counter(replay, replay.program).run()
        if program.stem not in ORDER_DEPENDENT:
            assert rebuilt == expected
            assert contents(replay) == expected
            derive(replay)


def test_loads_behind_a_cut_off_stay_real_and_the_others_do_not(replay_of):
    @cuda.jit
    def cut_off(out, distance, charge):
        i = cuda.grid(1)
        energy, q = float32(0), charge[i]
        if distance[i] < float32(0.5):
            energy = math.exp(q) * math.log(q) / math.sqrt(q)
        out[i] = energy

    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0.1, 1, 1024).astype(np.float32) for _ in range(3)]
    whole, _, math_only = derive(replay_of(cut_off, 4, 256, arrays))
    assert math_only.total("load", "sectors") == 1024 * 4 // 32
    assert floating_point(math_only) == pytest.approx(floating_point(whole), rel=0.02)


def test_a_store_that_feeds_an_address_keeps_its_value(replay_of):
    @cuda.jit
    def through_shared(out, values):
        index, t = cuda.shared.array(64, np.int32), cuda.threadIdx.x
        index[t] = t * 37 % 64 * 16
        cuda.syncthreads()
        out[t] = values[index[63 - t]]

    whole, memory, _ = derive(replay_of(through_shared, 1, 64, (np.zeros(64, np.float32), np.ones(1024, np.float32))))
    assert memory.total("load", "sectors") == whole.total("load", "sectors") == 64


def test_an_atomic_whose_result_is_an_address_stays_real(replay_of):
    @cuda.jit
    def append(out, cursor, values):
        i = cuda.grid(1)
        out[cuda.atomic.add(cursor, 0, 1)] = values[i] * values[i]

    arguments = np.zeros(256, np.float32), np.zeros(1, np.int32), np.ones(256, np.float32)
    whole, memory, math_only = derive(replay_of(append, 1, 256, arguments))
    assert memory.footprint_sectors == whole.footprint_sectors
    assert math_only.total("atomic", "requests") == 8
    assert math_only.total("load", "requests") == 0
