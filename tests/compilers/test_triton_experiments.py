"""The experiments and findings on kernels that Triton compiles for sm_90, on the emulator."""

import numpy as np
import pytest
from msgspec.structs import replace

from tests.clockwork import Timer
from tests.compilers.conftest import PROGRAMS
from tests.compilers.triton_builds import compile_kernel, import_file, replay_of
from tests.measure.test_tensor_kernels import count, profile
from tests.ptx.others import FOLDER
from workbench.analysis.findings import findings
from workbench.capture.triton.sources import TritonSources
from workbench.devices.emulator import Emulator
from workbench.measure.counter import Counter
from workbench.measure.experiments.ablation_checks import check_math, start_math

pytestmark = pytest.mark.slow


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))

    def make_replay(name, types, constants, grid, arguments, device=None, folder=PROGRAMS, **options):
        function = getattr(import_file(folder / "triton_kernels.py"), name)
        compiled = compile_kernel(function, types, constants, **options)
        return replay_of(compiled, TritonSources().find(compiled.kernel, name), grid, arguments, device)

    return make_replay


def normal(*shape, dtype="f4"):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


def test_a_strided_load_is_named_by_its_time_and_by_a_finding_in_tritons_words(build):
    timer, arguments = Timer(Emulator()), [normal(512, 16), normal(512, 16), np.int32(512), np.int32(16)]
    replay = build("col_softmax", "*fp32 *fp32 i32 i32", {"BLOCK": 512}, (16,), arguments, timer.gpu.emulator)
    kernel, code = profile(replay, timer).kernel, replay.sources.code()
    found = {finding.kind: finding for finding in findings(kernel, timer.gpu.info, code)}
    assert not kernel.missing
    assert kernel.value("branches") == 0  # its masks are predicates
    assert found["sectors"].line == kernel.line_times[0].line
    assert "x = tl.load(" in code.sources["triton_kernels.py"][found["sectors"].line.number]
    [store] = found["sectors"].more_lines
    assert "tl.store(" in code.sources["triton_kernels.py"][store.number]
    assert "2-D tile" in found["sectors"].advice
    assert "transcendental" not in found  # tl.exp is approximate already

    generated = findings(replace(kernel, compiler="torch_compile"), timer.gpu.info, code)
    assert any(".contiguous()" in finding.advice for finding in generated)


def test_branches_that_ptxas_predicates_leave_no_load_in_math_only(build):
    replay = build("gelu", "*fp32 *fp32", {"BLOCK": 512}, (4,), [2 * normal(2048), normal(2048)])
    counts = Counter(replay, replay.program).run()
    plan = check_math(replay, counts, start_math(replay, counts)).plan
    assert any(block.branch for block in replay.program.flow.blocks)
    assert not plan.accesses & plan.real_in_math


@pytest.mark.parametrize(
    ("name", "types", "arguments"),
    [
        ("scale_rows", "*fp32 *fp32 *fp32", [normal(512), normal(4), normal(512)]),
        ("embed", "*i64 *fp32 *fp32 i32", [np.arange(4), normal(512), normal(512), np.int32(512)]),
    ],
)
def test_a_broadcast_is_counted_once_as_the_sass_loads_it(build, name, types, arguments):
    replay = build(name, types, {"BLOCK": 512}, (1,), arguments)
    loads = sum(item.opcode == "LDG" for block in replay.sass.result().blocks for item in block.instructions)
    counted = count(replay)
    assert (loads, counted["gld_requests"], counted["gld_transactions"]) == (2, 2 * 4, 4 + 512 * 4 // 32)


def test_a_product_whose_wgmma_is_serial_from_the_start_still_gets_line_times(build):
    timer, sizes = Timer(Emulator()), [np.int32(128)] * 3
    arguments = [normal(128, 128, dtype="f2"), normal(128, 128, dtype="f2"), normal(128, 128), *sizes]
    tiles = {"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64}
    types = "*fp16 *fp16 *fp32 i32 i32 i32"
    replay = build("matmul", types, tiles, (1, 1), arguments, timer.gpu.emulator, FOLDER, num_warps=8)
    kernel = profile(replay, timer).kernel
    assert not kernel.missing
    assert kernel.line_times[0].line.number == 16  # tl.dot
