"""The clocks' placing is tested on either device. What they read needs a GPU."""

import itertools
import math
import statistics

import numpy as np
import pytest
from numba import cuda, float32

from tests.clocks import chase, lines_of, ring, spin
from tests.reference import kernels
from workbench.capture.launch import Allocation
from workbench.measure.experiments.regions.checking import check_enclosure
from workbench.measure.experiments.regions.locating import locate_regions, split_instructions
from workbench.measure.experiments.regions.timing import read_table
from workbench.measure.pipeline import run_experiments
from workbench.measure.profiler import ExperimentInputs
from workbench.measure.replay import encode_words
from workbench.model.errors import Unsupported
from workbench.model.profile import Lines
from workbench.ptx.passes.clocks import ROW_WORDS, RegionSides, add_clocks
from workbench.ptx.sass import disassemble, number_instructions


def contents(launch):
    return [launch.device.read(buffer.start, len(buffer)).tobytes() for buffer in launch.buffers]


def probe(replay, asked=None):
    """Each warp's turns, or else passes, whether the region repeats, and the checked SASS with its warnings."""
    [lines] = locate_regions(replay, [asked] if asked else [], marked=not asked)
    sides = split_instructions(replay, lines)
    probed = add_clocks(replay.program, sides)
    launch, shape = replay.launch, replay.captured.shape
    launch.restore()
    launch.device.launch(launch.original, shape, launch.params)
    expected = contents(launch)
    table = Allocation(launch.device, 8 * ROW_WORDS * shape.warps)
    launch.device.fill(table.address, 0, table.size)
    launch.restore()
    launch.device.launch(
        replay.build(probed.program).result(), shape, launch.params + encode_words(0, table.address, 1)
    )
    assert contents(launch) == expected
    code = disassemble(number_instructions(probed.program).text(), replay.captured.entry, None)
    passes = read_table(launch.device, table)[:, 1 if sides.heads else 0].tolist()
    return passes, bool(sides.heads), *check_enclosure(code, probed, sides, replay.sources)


def test_a_region_in_an_unrolled_loop_has_a_pass_for_each_turn(replay_of):
    passes, repeats, machine, warnings = probe(replay_of(chase, 1, 1, (np.zeros(1), ring(64, 1), 3, 41)))
    assert (passes, repeats, warnings) == ([41], True, ())
    order = [item.text.partition("// ")[2] or "load" for item in machine if "//" in item.text or "LDG" in item.text]
    assert order[:4] == ["clock: start", "load", "clock: issued", "clock: values ready"]
    after_loads = [later.text for item, later in itertools.pairwise(machine) if "LDG" in item.text]
    assert all("clock: issued" in text for text in after_loads)  # the next turn's address would wait for the load


def test_a_region_that_holds_a_loop_is_one_visit(replay_of):
    found = replay_of(*kernels.cases(1024)["collatz"])
    passes, repeats, *_ = probe(found, lines_of(kernels.collatz, "while n", "steps += 1"))
    assert (max(passes) < 5, repeats) == (True, False)


def test_a_warp_that_diverges_gives_its_slowest_lane_and_one_that_stays_out_gives_nothing(replay_of):
    @cuda.jit
    def uneven(values, turns):
        i = cuda.grid(1)
        for _ in range(turns[i]):
            values[i] = math.sqrt(values[i] + float32(1))
            turns[i] += 1

    turns = np.concatenate([np.arange(32) % 7, np.zeros(32, int)])
    passes, repeats, *_ = probe(replay_of(uneven, 1, 64, (np.ones(64, np.float32), turns)), lines_of(uneven, "sqrt"))
    assert (passes, repeats) == ([6, 0], True)


def test_a_region_may_be_in_a_device_function_or_hold_a_barrier(replay_of):
    found = replay_of(*kernels.cases(1024)["black_scholes"])
    assert min(probe(found, lines_of(kernels.normal_cdf, "k = F", "return"))[0]) >= 2
    found = replay_of(*kernels.cases(1024)["transpose_tiled"])
    assert min(probe(found, lines_of(kernels.transpose_tiled, "tile[row, tx] =", "syncthreads"))[0]) >= 1


def test_lines_with_no_instruction_and_files_that_are_not_compiled_in_are_told_apart(replay_of):
    found = replay_of(*kernels.cases(1024)["transpose_tiled"])
    with pytest.raises(Unsupported, match="no instruction"):
        probe(found, lines_of(kernels.transpose_tiled, "@cuda.jit"))
    asked = [Lines("other.py", 60, 62), Lines("nels.py", 60, 62), Lines("kernels.py", 1, 2)]
    assert list(locate_regions(found, asked, marked=True)) == []


def test_instructions_that_ptxas_moved_out_of_the_clocks_are_reported(replay_of):
    found = replay_of(chase, 1, 1, (np.zeros(1), ring(64, 1), 3, 4))
    sides = split_instructions(found, *locate_regions(found, [], marked=True))
    probed = add_clocks(found.program, sides)
    code = disassemble(number_instructions(probed.program).text(), found.captured.entry, None)
    _, warnings = check_enclosure(code, probed, RegionSides(sides.outside, sides.inside, set(), set()), found.sources)
    assert ["outside the clocks" in warnings[0], "also enclose" in warnings[1]] == [True, True]


def timed(profiler_of, timer, launch):
    profiler = profiler_of(launch)
    run_experiments(profiler, ExperimentInputs(timer), "replay", "regions")
    return profiler.kernel.regions[0]


@pytest.mark.gpu
def test_a_spin_reads_its_own_length(profiler_of, timer):
    region = timed(profiler_of, timer, lambda: spin[4, 64](np.zeros(256, np.int64), 20_000))
    assert statistics.median(region.ready_cycles) == pytest.approx(20_000, rel=0.02)


@pytest.mark.gpu
def test_a_dependent_load_is_issued_long_before_it_is_ready(profiler_of, timer):
    region = timed(profiler_of, timer, lambda: chase[1, 1](np.zeros(1), ring(2**20, 256), 0, 1000))
    assert region.ready_cycles[0] > 5 * region.issue_cycles[0]
