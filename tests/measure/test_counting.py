import csv
from pathlib import Path

import numpy as np
import pytest
from numba import cuda, float32, float64

from tests.reference.kernels import cases
from workbench.measure.counter import Counter, UncapturedMemory
from workbench.measure.experiments.access_sites import find_sites
from workbench.measure.experiments.instructions import estimate_executions
from workbench.measure.experiments.line_costs import compute_costs

with (Path(__file__).parents[1] / "reference" / "counts.csv").open() as file:
    NSIGHT = {(row["kernel"], int(row["n"])): row for row in csv.DictReader(file)}


def found(replay):
    counts = Counter(replay, replay.program).run()
    return compute_costs(counts, replay.line_of, list(estimate_executions(replay.sass.result(), counts)))


def count(replay):
    return {name: figure.value for name, figure in found(replay).metrics.items()}


def text_of(replay, line):
    return replay.sources.code().sources[line.file][line.number].strip()


@pytest.mark.parametrize("n", [4096, pytest.param(2**20, marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", cases(1024))
def test_counts_equal_nsight_computes(replay_of, name, n):
    counted, expected = count(replay_of(*cases(n)[name])), NSIGHT[name, n]
    for metric in ("gld_requests", "gld_transactions", "gst_requests", "gst_transactions"):
        assert counted[metric] == int(expected[metric]), metric
    assert counted["gld_efficiency"] == pytest.approx(float(expected["gld_efficiency"]), abs=1e-4)
    for metric in (f"shared_{kind}_{what}" for kind in ("load", "store") for what in ("requests", "transactions")):
        assert counted[metric] == pytest.approx(int(expected[metric]), rel=0.03), metric
    for metric in ("inst_executed", "inst_fp_32", "inst_fp_64", "warp_execution_efficiency"):
        assert counted[metric] == pytest.approx(float(expected[metric]), rel=0.15), metric
    assert sum(value for metric, value in counted.items() if metric.startswith("mix_")) == pytest.approx(1)


def test_the_footprint_is_the_distinct_sectors_read_plus_those_written(replay_of):
    @cuda.jit
    def every_sixteenth(out, values):
        i = cuda.grid(1)
        out[i] = values[16 * i] + values[16 * i + 1] + values[0]

    counted = count(replay_of(every_sixteenth, 2, 64, (np.zeros(128, np.float32), np.ones(4096, np.float32))))
    assert counted["footprint_bytes"] == 128 * 32 + 128 * 4


def test_a_pointer_to_memory_that_was_not_captured_is_noticed_and_not_followed(replay_of):
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    @intrinsic
    def as_pointer(context, address):
        kind = types.CPointer(types.int32)
        return kind(address), lambda target, builder, _, values: builder.inttoptr(
            values[0], target.get_value_type(kind)
        )

    @cuda.jit
    def indirect(addresses):
        as_pointer(addresses[0])[0] += 1

    hidden = cuda.to_device(np.zeros(1, np.int32))
    launched = replay_of(indirect, 1, 1, (np.array([hidden.device_ctypes_pointer.value], np.int64),))
    assert launched.follows_stored_pointers
    with pytest.raises(UncapturedMemory):
        count(launched)
    assert hidden[0] == 1


@cuda.jit
def read_at(out, values, index):
    i = cuda.grid(1)
    out[i] = values[index[i]]


@pytest.mark.parametrize(
    ("dtype", "index", "sectors", "excess", "stride_bytes"),
    [
        (np.float32, np.zeros(32, int), 1, 0, 0),  # a broadcast
        (np.float64, np.arange(32), 8, 0, 8),
        (np.float32, np.arange(32) + 1, 5, 1, 4),
        (np.float32, np.arange(32) * 4, 16, 12, 16),
        (np.float32, np.arange(32)[::-1].copy(), 4, 0, None),
    ],
)
def test_excess_sectors_are_those_beyond_what_the_bytes_need(replay_of, dtype, index, sectors, excess, stride_bytes):
    launched = replay_of(read_at, 1, 32, (np.zeros(32, dtype), np.ones(128, dtype), index))
    [site] = (
        site for site in find_sites(launched, Counter(launched, launched.program).run()) if site.array == "values"
    )
    assert (site.transactions, site.transactions - site.needed, site.stride_bytes) == (sectors, excess, stride_bytes)
    assert site.lanes == tuple(index * np.dtype(dtype).itemsize)
    assert count(launched)["gld_excess_sectors"] == excess


def test_a_warps_picture_does_not_give_away_the_indices_that_it_read(replay_of):
    launched = replay_of(read_at, 1, 2, (np.zeros(2, np.float32), np.ones(10**5, np.float32), np.array([98_761, 3])))
    [site] = (
        site for site in find_sites(launched, Counter(launched, launched.program).run()) if site.array == "values"
    )
    assert site.lanes == (64 + 4, 12, *[None] * 30)


def shared_reader(kind):
    @cuda.jit
    def read_shared(out, index):
        cells, t = cuda.shared.array(1024, kind), cuda.threadIdx.x
        cells[t] = t
        cuda.syncthreads()
        out[t] = cells[index[t]]

    return read_shared


@pytest.mark.parametrize(
    ("kind", "index", "passes", "conflicts"),
    [
        (float32, np.arange(32), 1, 0),
        (float32, np.zeros(32, int), 1, 0),
        (float32, np.arange(32) * 2, 2, 1),
        (float32, np.arange(32) * 32, 32, 31),
        (float32, np.arange(32) * 33, 1, 0),
        (float32, np.arange(32) // 8 * 32, 4, 3),
        (float64, np.arange(32), 2, 0),
        (float64, np.zeros(32, int), 1, 0),
        (float64, np.arange(32) * 2, 4, 2),
    ],
)
def test_lanes_that_want_different_words_of_a_bank_take_turns(replay_of, kind, index, passes, conflicts):
    counted = count(replay_of(shared_reader(kind), 1, 32, (np.zeros(32, np.float32), index)))
    assert (counted["shared_load_transactions"], counted["shared_bank_conflicts"]) == (passes, conflicts)


def test_costs_fall_on_their_own_lines_in_device_functions_of_other_files_too(replay_of):
    from tests.reference.kernels import normal_cdf

    @cuda.jit
    def uneven(out, values):
        i = cuda.grid(1)
        if i % 2:
            out[i] = normal_cdf(values[4 * i])

    launched = replay_of(uneven, 2, 64, (np.zeros(128, np.float32), np.ones(512, np.float32)))
    result = found(launched)
    lines = {text_of(launched, cost.line): cost for cost in result.lines}
    assert lines["if i % 2:"].metrics["divergent_branches"] == 4
    access = lines["out[i] = normal_cdf(values[4 * i])"].metrics
    assert (access["gld_transactions"], access["warp_execution_efficiency"]) == (64, pytest.approx(0.5, abs=0.05))
    exponential = lines["* math.exp(F(-0.5) * d * d)"]
    assert exponential.line.file == "kernels.py"
    assert exponential.metrics["mix_transcendental"] > 0
    total = sum(cost.metrics.get("inst_executed", 0) for cost in result.lines)
    assert total == pytest.approx(result.metrics["inst_executed"].value, rel=0.1)


def test_reuse_is_how_often_a_block_loads_each_byte(replay_of):
    reuse = {name: count(replay_of(*cases(1024)[name]))["gld_reuse"] for name in ("aos_sum", "pair_energy")}
    assert reuse == pytest.approx({"aos_sum": 1, "pair_energy": 9}, rel=0.02)


def test_a_local_array_shows_as_local_traffic(replay_of):
    @cuda.jit
    def table(out, index):
        cells, t = cuda.local.array(1024, float32), cuda.threadIdx.x  # too many to keep in registers
        cells[index[t]] = t
        out[t] = cells[index[31 - t]]

    counted = count(replay_of(table, 1, 32, (np.zeros(32, np.float32), np.zeros(32, np.int32))))
    assert counted["local_load_requests"] == 1
    assert counted["local_requested_bytes"] == 32 * 4 * (1024 + 2)  # Numba clears the array first


def test_a_function_that_numba_itself_inlines_keeps_its_own_file_and_lines(replay_of):
    from sample_kernels.black_scholes import normal_cdf

    @cuda.jit
    def outer(values):
        values[0] = normal_cdf(values[1])

    launched = replay_of(outer, 1, 1, (np.ones(2, np.float32),))
    lines = {text_of(launched, cost.line)[:6]: cost.line.file for cost in found(launched).lines}
    assert (lines["tail ="], lines["values"]) == ("black_scholes.py", "test_counting.py")
    callers = {list(launched.sources.lines(item.location))[-1] for item in launched.line_of if item.opcode == "ex2"}
    assert [text_of(launched, line) for line in callers] == ["values[0] = normal_cdf(values[1])"]
