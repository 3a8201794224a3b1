"""Counting, ablation and doubling of Triton's and nvcc's kernels, on the emulator."""

import numpy as np
import pytest

from tests.clockwork import Timer
from tests.measure.test_ablation import derive
from tests.ptx.others import HEAD, LENGTH, K, M, N, flatten_other, make_case, make_replay, run_replay
from tests.ptx.small import make_ptx
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.launches import LaunchChecker
from workbench.devices.emulator import Emulator
from workbench.measure.counter import Counter, Counts, UncapturedMemory
from workbench.measure.experiments.access_sites import find_sites
from workbench.measure.experiments.doubled_work import find_work
from workbench.measure.experiments.line_costs import compute_costs
from workbench.measure.experiments.wgmma_overlap import require_overlap
from workbench.measure.pipeline import EXPERIMENTS, PENDING_AT_FIRST, run_experiments
from workbench.measure.profiler import ExperimentInputs, KernelProfiler
from workbench.measure.replay import encode_words
from workbench.model.errors import Unsupported
from workbench.model.profile import Kernel
from workbench.ptx import tensor_cores
from workbench.ptx.passes.counting import STRIPES
from workbench.ptx.passes.doubling import double

TILE = ".shared .align 16 .b8 tile[4096];"
PADDED_M = 128  # two rows of blocks


def count(replay):
    metrics = compute_costs(Counter(replay, replay.program).run(), replay.line_of).metrics
    return {name: figure.value for name, figure in metrics.items()}


def small_replay(body, before=TILE):
    ptx = make_ptx(f"\n.loc 1 1 0\n{body}", f'.file 1 "small.py"\n{before}')
    return make_replay(ptx, "k", (1,), 32, [np.ones(1024, "u4"), np.zeros(1024, "u4")])


@pytest.mark.parametrize("name", ["matmul_fp16_sm80", "matmul_int8_sm80", "matmul_fp16_sm90"])
def test_a_product_is_counted_as_its_tiles_say(name):
    precision = name.split("_")[1]
    size, counted = {"fp16": 2, "int8": 1}[precision], count(make_case(name)[0])
    loaded_bytes = size * (M * K * N // 32 + K * N * PADDED_M // 64)  # rows beyond M are masked, and load nothing
    assert counted[f"tensor_ops_{precision}"] == 2 * PADDED_M * N * K
    assert (counted["gld_requested_bytes"], counted["gld_transactions"]) == (loaded_bytes, loaded_bytes // 32)
    assert counted["gst_transactions"] == 4 * M * N // 32
    assert counted["footprint_bytes"] == size * (M * K + K * N) + 4 * M * N
    assert counted["shared_bank_conflicts"] == 0  # which is what Triton's swizzles are for


@pytest.mark.parametrize("name", ["attention_sm80", "attention_sm90"])
def test_attention_has_two_products(name):
    counted = count(make_case(name)[0])
    assert counted["tensor_ops_fp16"] == 2 * 2 * LENGTH * LENGTH * HEAD
    assert counted["gld_transactions"] == (1 + 2 * LENGTH // 64) * 2 * LENGTH * HEAD // 32


def test_wmma_reads_each_sector_of_a_global_tile_twice():
    counted = count(make_case("wmma_product")[0])
    steps = M // 16 * N // 16 * K // 16
    assert counted["tensor_ops_fp16"] == 2 * M * N * K
    assert (counted["gld_requests"], counted["gld_transactions"]) == (steps * (1 + 4), steps * (16 + 32))


@pytest.mark.parametrize(
    ("matrices", "pitch", "wavefronts"), [(4, 16, 4), (4, 128, 32), (4, 32, 8), (1, 128, 8), (2, 0, 2), (2, 16, 2)]
)
def test_each_matrix_of_an_ldmatrix_takes_a_wavefront_for_each_row_in_one_bank(matrices, pitch, wavefronts):
    results = ", ".join(f"%r{2 + at}" for at in range(matrices))
    replay = small_replay(f"""mov.u32 %r1, tile; mad.lo.u32 %r1, %t, {pitch}, %r1;
        ldmatrix.sync.aligned.m8n8.x{matrices}.shared.b16 {{{results}}}, [%r1];""")
    [site] = find_sites(replay, Counter(replay, replay.program).run())
    assert (site.requests, site.transactions, site.needed) == (1, wavefronts, matrices)
    assert site.lanes.count(None) == 32 - 8 * matrices


@pytest.mark.parametrize(("limit", "asked_bytes", "sectors"), [("", 512, 16), (", %r2", 12 * 4, 2), (", %p1", 64, 2)])
def test_a_copy_is_a_load_of_the_bytes_that_it_reads_and_a_store_of_all(limit, asked_bytes, sectors):
    counted = count(
        small_replay(f"""mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 16, %r1; mad.wide.u32 %d1, %t, 16, %x;
        setp.ge.u32 %p1, %t, 4; selp.u32 %r2, 0, 12, %p1; cp.async.cg.shared.global [%r1], [%d1], 16{limit};""")
    )
    assert (counted["gld_requested_bytes"], counted["gld_transactions"]) == (asked_bytes, sectors)
    assert (counted["shared_store_requests"], counted["shared_store_transactions"]) == (1, 4)


def count_products(counts):
    blocks = counts.program.flow.blocks
    return sum(
        counts.of(block.label, "warps") * sum(map(tensor_cores.is_product, block.instructions)) for block in blocks
    )


@pytest.mark.parametrize(
    "name",
    [
        "matmul_fp16_sm90",
        "matmul_int8_sm80",
        "wmma_product",
        *(pytest.param(f"attention_sm{n}", marks=pytest.mark.slow) for n in (80, 90)),
    ],
)
def test_memory_only_keeps_the_copies_and_math_only_keeps_the_products(name):
    whole, memory, math = derive(make_case(name)[0])
    assert memory.total("load", "sectors") == whole.total("load", "sectors") > 0
    assert count_products(math) == count_products(whole) > count_products(memory) == 0
    assert not any(math.total(kind, what) for kind in ("load", "store") for what in ("sectors", "wavefronts"))


def test_a_copy_that_brings_indices_stays_real_without_memory():
    _, _, math = derive(make_case("staged_gather")[0])
    assert math.total("load", "sectors") == 128 * 4 // 32


@pytest.mark.parametrize("name", ["matmul_fp16_sm80", "attention_sm90"])
def test_doubled_products_and_copies_change_no_result(name):
    replay, _ = make_case(name)
    whole, extra = Counter(replay, replay.program).run(), encode_words(*[0] * (1 + len(replay.launch.buffers)))
    variant = double(replay.program, find_work(replay, whole), serial=False)
    assert (run_replay(replay, replay.build(variant).result(), extra) == run_replay(replay)).all()
    doubled = Counter(replay, variant, "sectors").run(extra)
    assert count_products(doubled) == 2 * count_products(whole)
    assert doubled.total("load", "sectors") == 2 * whole.total("load", "sectors")


@pytest.mark.slow
def test_a_variant_whose_wgmma_is_serialised_is_refused():
    replay, _ = make_case("matmul_fp16_sm90")
    commit = "wgmma.commit_group.sync.aligned;"
    first_sum = replay.captured.ptx().partition("wgmma.mma_async")[2].partition("{")[2].partition(",")[0]
    peeking = replay.captured.ptx().replace(commit, f"{commit} st.shared.b32 [global_smem], {first_sum};")
    require_overlap(replay, [replay.program], None)
    with pytest.raises(Unsupported, match="overlap"):
        require_overlap(replay, [flatten_other("", ptx=peeking)], None)


@pytest.mark.parametrize(("barrier", "kinds"), [("bar.sync 0;", []), ("", ["race"])])
def test_checking_sees_the_rows_that_an_ldmatrix_reads(barrier, kinds):
    """Each warp stores a matrix, and loads the other's."""
    body = f"""\n.loc 1 1 0\nmov.u32 %r1, tile; mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %t; {barrier}
        \n.loc 1 2 0\nand.b32 %r3, %t, 7; mad.lo.u32 %r3, %r3, 16, %r1; not.b32 %r4, %t; and.b32 %r4, %r4, 32;
        mad.lo.u32 %r3, %r4, 4, %r3; ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r5}}, [%r3]; st.u32 [%yt], %r5;"""
    ptx = make_ptx(body, f'.file 1 "small.py"\n{TILE}')
    replay = make_replay(ptx, "k", (1,), 64, [np.zeros(64, "u4")] * 2)
    checker, launch = LaunchChecker(replay.launch.device), replay.launch
    checker.launch(LaunchToCheck(ptx, "k", replay.captured.shape, launch.params, launch.buffers, launch.names))
    assert [bug.kind for bug in checker.bugs if bug.kind != "uninitialized" or barrier] == kinds


def check(replay):
    checker, launch, captured = LaunchChecker(replay.launch.device), replay.launch, replay.captured
    launch.restore()
    checker.launch(LaunchToCheck(captured.ptx(), captured.entry, captured.shape, launch.params, launch.buffers))
    return checker.bugs


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["matmul_fp16_sm80", "matmul_int8_sm80", "matmul_tf32_sm80", "attention_sm80", "staged_gather"]
)
def test_kernels_with_asynchronous_copies_pass_the_checks_and_give_their_results(name):
    replay, expected = make_case(name)
    assert check(replay) == []
    last = replay.launch.buffers[-1]
    results = replay.launch.device.read(last.start, len(last)).view(expected.dtype)
    np.testing.assert_allclose(results, expected.ravel(), atol=2e-3)


@pytest.mark.parametrize(
    ("barrier", "size", "last_size", "found"),
    [
        ("bar.sync 0;", 16, 0, []),
        ("bar.sync 0;", 16, 8, []),
        ("bar.sync 0;", 16, 9, [("bounds", "global")]),
        ("bar.sync 0;", 0, 16, [("bounds", "global")]),
        ("", 16, 0, [("race", "shared")]),
    ],
)
def test_checking_sees_the_bytes_that_a_copy_reads_and_writes(barrier, size, last_size, found):
    """Each thread copies 16 bytes, and reads those of another. The array ends 8 bytes into the last thread's."""
    body = f"""\n.loc 1 1 0\nmov.u32 %r1, tile; mad.lo.u32 %r2, %t, 16, %r1; mad.wide.u32 %d1, %t, 16, %x;
        setp.eq.u32 %p1, %t, 63; selp.u32 %r3, {last_size}, {size}, %p1;
        cp.async.cg.shared.global [%r2], [%d1], 16, %r3; cp.async.wait_all; {barrier}
        \n.loc 1 2 0\nxor.b32 %r4, %t, 32; mad.lo.u32 %r4, %r4, 16, %r1;
        ld.shared.u32 %r5, [%r4]; st.u32 [%yt], %r5;"""
    ptx = make_ptx(body, f'.file 1 "small.py"\n{TILE}')
    bugs = check(make_replay(ptx, "k", (1,), 64, [np.zeros(254, "u4"), np.zeros(64, "u4")]))
    assert [(bug.kind, bug.space) for bug in bugs if bug.kind != "uninitialized" or barrier] == found


def profile(replay, timer=None):
    kernel = Kernel(
        "1",
        replay.captured.name,
        1,
        "",
        replay.captured.shape,
        replay.captured.resources,
        compiler="triton",
        pending=PENDING_AT_FIRST,
    )
    profiler = KernelProfiler(kernel, replay.launch.device.info, EXPERIMENTS)
    profiler.captured, profiler.replay, profiler.traced_ns = replay.captured, replay, 1e5
    run_experiments(profiler, ExperimentInputs(timer), *PENDING_AT_FIRST)
    return profiler


@pytest.mark.slow
def test_every_experiment_runs_on_a_triton_product():
    timer = Timer(Emulator())
    kernel = profile(make_case("matmul_fp16_sm90", timer.gpu.emulator)[0], timer).kernel
    assert not kernel.missing
    assert {"memory", "math", "global", "skeleton"} <= kernel.ablation.times_ns.keys()
    assert kernel.line_times[0].line.number == 16  # tl.dot
    assert kernel.value("mix_tensor") > 0
    assert kernel.value("tensor_ops_per_s") == pytest.approx(2 * PADDED_M * N * K / kernel.value("time_ns") * 1e9)


def test_an_mbarrier_costs_the_instruction_counts_and_the_ablation_but_not_the_sectors():
    replay = small_replay("""setp.eq.u32 %p1, %t, 0; @%p1 mbarrier.init.shared.b64 [tile], 32; bar.sync 0;
        mbarrier.arrive.shared.b64 %d1, [tile]; again: mbarrier.test_wait.shared.b64 %p1, [tile], %d1; @!%p1 bra again;
        ld.global.u32 %r1, [%xt]; st.global.u32 [%yt], %r1;""")
    kernel = profile(replay).kernel
    assert kernel.value("gld_transactions") == 4
    assert not {"branches", "inst_executed", "mix_memory", "math_bound_ns"} & kernel.metrics.keys()
    assert kernel.missing["branch and instruction counts"] == "it uses mbarrier, which gpuwb does not model"
    with pytest.raises(Unsupported, match="mbarrier"):
        derive(replay)


@pytest.mark.parametrize(
    ("name", "absent", "present"),
    [
        ("matmul_tma_sm90", {"gld_transactions", "gst_transactions", "footprint_bytes"}, "tensor_ops_fp16"),
        ("matmul_fp16_sm100", {"tensor_ops_fp16", "branches"}, "gld_transactions"),
    ],
)
def test_counts_that_would_be_too_low_are_left_out(name, absent, present):
    """The emulator cannot run these, so each block is given a count of one."""
    program = flatten_other(name)
    slots = {(block.label, "warps"): at for at, block in enumerate(program.flow.blocks)}
    counts = Counts(program, slots, np.ones((len(slots), STRIPES), np.uint64), {}, 1, 1, 1)
    metrics = compute_costs(counts, dict.fromkeys(program.function.instructions)).metrics
    assert not absent & metrics.keys()
    assert present in metrics


def test_a_stored_pointer_is_not_tried_where_a_thread_that_ends_could_hang_the_others():
    replay = small_replay("""ld.global.u64 %d1, [%x]; ld.global.u32 %r1, [%d1];
        movmatrix.sync.aligned.m8n8.trans.b16 %r2, %r1; st.global.u32 [%yt], %r2;""")
    with pytest.raises(UncapturedMemory, match="cannot be checked safely"):
        Counter(replay, replay.program)
