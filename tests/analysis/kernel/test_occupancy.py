import csv
import itertools
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests import profiles
from workbench.analysis.kernel.architectures import ARCHITECTURES
from workbench.analysis.kernel.occupancy import (
    curves,
    explain_register_refusal,
    kernel_occupancy,
    largest_block,
    occupancy,
    register_limit,
    shared_for_blocks,
)
from workbench.model.errors import WorkbenchError
from workbench.model.profile import Shape

HOPPER = (9, 0)
HEADERS = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include")

# Answers launches on stdin with NVIDIA's calculator, which has its own allocation units and block limits.
ORACLE = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
    cudaOccDeviceProp gpu;
    cudaOccFuncAttributes kernel;
    cudaOccDeviceState state;
    int threads;
    size_t shared;
    gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
    gpu.warpSize = 32;
    gpu.numSms = 1;
    gpu.sharedMemPerBlock = 48 * 1024;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    while (scanf("%d %d %d %d %d %zu %zu %zu %d %d %zu", &gpu.computeMajor, &gpu.computeMinor,
                 &gpu.maxThreadsPerMultiprocessor, &gpu.regsPerMultiprocessor, &gpu.regsPerBlock,
                 &gpu.sharedMemPerMultiprocessor, &gpu.sharedMemPerBlockOptin, &gpu.reservedSharedMemPerBlock,
                 &threads, &kernel.numRegs, &shared) == 11) {
        cudaOccResult result;
        kernel.maxDynamicSharedSizeBytes = shared;
        int failed = cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared);
        printf("%d\\n", failed ? -1 : result.activeBlocksPerMultiprocessor);
    }
}
"""

# Prints the limits that NVIDIA's C++ library gives for each compute capability on stdin.
TRAITS = """
#include <cstdio>
#include <cuda/devices>
const char* cudaGetErrorString(cudaError_t) { return "unknown"; }  // saves linking the runtime
int main() {
    int cc;
    while (scanf("%d", &cc) == 1) {
        auto sm = cuda::arch_traits_for(cuda::compute_capability{cc});
        printf("%d %d %zu %zu %zu %d %d %d\\n", sm.max_warps_per_multiprocessor, sm.max_blocks_per_multiprocessor,
               sm.max_shared_memory_per_multiprocessor, sm.max_shared_memory_per_block_optin,
               sm.reserved_shared_memory_per_block, sm.max_registers_per_multiprocessor,
               sm.max_registers_per_block, sm.max_registers_per_thread);
    }
}
"""

needs_headers = pytest.mark.skipif(
    not (shutil.which("g++") and HEADERS.is_dir()), reason="needs g++ and CUDA 13's headers"
)


def ask(source, questions, folder):
    program = folder / "oracle"
    command = ["g++", "-xc++", "-std=c++17", f"-I{HEADERS}", f"-I{HEADERS}/cccl", "-o", program, "-"]
    subprocess.run(command, input=source, text=True, check=True)
    answers = subprocess.run(program, input="\n".join(questions), text=True, capture_output=True, check=True)
    return answers.stdout.splitlines()


def test_monte_carlo_kernel_on_fermi_is_half_occupied_and_limited_by_registers():
    fit = occupancy((2, 0), 256, 38)
    assert (fit.theoretical_occupancy, fit.blocks_per_sm, fit.warps_per_sm) == (0.5, 3, 24)
    assert (fit.limiter, fit.registers_per_sm) == ("registers", 30_720)
    assert fit.limits == {"warps": 6, "blocks": 8, "registers": 3}
    assert register_limit((2, 0), 256, 4) == 32


def test_reference_kernels_have_nsight_computes_occupancy():
    with (Path(__file__).parents[2] / "reference/counts.csv").open() as file:
        rows = list(csv.DictReader(file))
    ours = [occupancy(HOPPER, 256, int(row["registers_per_thread"])).theoretical_occupancy for row in rows]
    assert ours == [float(row["theoretical_occupancy"]) for row in rows]


@needs_headers
def test_limits_agree_with_nvidias_library(tmp_path):
    ours = {
        f"{major}{minor}": f"{sm.max_warps_per_sm} {sm.max_blocks_per_sm} {sm.shared_bytes_per_sm} "
        f"{sm.max_shared_bytes_per_block} {sm.reserved_shared_bytes} {sm.registers_per_sm} "
        f"{sm.max_registers_per_block} {sm.max_registers_per_thread}"
        for (major, minor), sm in ARCHITECTURES.items()
        if major >= 5 and (major, minor) not in [(7, 2), (10, 1)]  # the library lists no others
    }
    assert dict(zip(ours, ask(TRAITS, ours, tmp_path), strict=True)) == ours


@needs_headers
def test_blocks_per_sm_agree_with_nvidias_calculator(tmp_path):
    launches, questions = [], []
    for cc, sm in ARCHITECTURES.items():
        if cc < (3, 0):  # the header has dropped Fermi
            continue
        gpu = *cc, sm.max_warps_per_sm * 32, sm.registers_per_sm, sm.max_registers_per_block, sm.shared_bytes_per_sm
        gpu += sm.max_shared_bytes_per_block, sm.reserved_shared_bytes
        for launch in itertools.product(
            (1, 33, 64, 96, 160, 256, 288, 416, 672, 800, 1024, 1025),
            [count for count in (0, 16, 32, 33, 41, 63, 72, 81, 130, 200, 255) if count <= sm.max_registers_per_thread],
            (0, 1, 2049, 7169, 20_000, sm.max_shared_bytes_per_block, sm.max_shared_bytes_per_block + 1),
        ):
            launches.append((cc, *launch))
            questions.append(" ".join(map(str, gpu + launch)))
    theirs = dict(zip(launches, map(int, ask(ORACLE, questions, tmp_path)), strict=True))
    assert [launch for launch, blocks in theirs.items() if occupancy(*launch).blocks_per_sm != blocks] == []


@pytest.mark.parametrize(
    ("launch", "limiter", "blocks"),
    [
        ((256, 32, 0), "warps", 8),  # registers allow 8 too, but fewer would gain nothing
        ((32, 16, 0), "blocks", 32),
        ((256, 33, 0), "registers", 6),
        ((128, 16, 48 * 1024), "shared", 4),
        ((1024, 65, 0), "registers", 0),
        ((2048, 16, 0), "warps", 0),
        ((32, 16, 228 * 1024), "shared", 0),
    ],
)
def test_the_limiter_is_what_allows_fewest_blocks(launch, limiter, blocks):
    fit = occupancy(HOPPER, *launch)
    assert (fit.limiter, fit.blocks_per_sm) == (limiter, blocks)


@pytest.mark.parametrize("cc", ARCHITECTURES)
def test_shared_for_blocks_is_the_least_that_holds_blocks_down(cc):
    sm = ARCHITECTURES[cc]
    for blocks in range(1, sm.max_blocks_per_sm):
        size = shared_for_blocks(cc, blocks)
        if size is None:
            assert occupancy(cc, 32, 0, sm.max_shared_bytes_per_block).blocks_per_sm > blocks
        else:
            assert 0 < occupancy(cc, 32, 0, size).blocks_per_sm <= blocks < occupancy(cc, 32, 0, size - 1).blocks_per_sm
    assert shared_for_blocks(cc, sm.max_blocks_per_sm) == 0


def test_register_limit_is_none_when_no_count_would_do():
    assert [register_limit(HOPPER, 256, blocks) for blocks in (1, 6, 8, 9)] == [255, 40, 32, None]


def test_each_curve_passes_through_the_launch():
    lines, here = curves(HOPPER, 256, 40, 8192), occupancy(HOPPER, 256, 40, 8192).theoretical_occupancy
    assert dict(lines.threads)[256] == dict(lines.registers)[40] == dict(lines.shared_bytes)[8192] == here
    assert dict(lines.registers)[32] == 1


def test_a_kernels_dynamic_shared_memory_counts():
    kernel = profiles.kernel(shape=Shape((1, 1, 1), (16, 16, 1), 100_000))
    assert kernel_occupancy(kernel, profiles.DEVICE).blocks_per_sm == 2
    assert kernel_occupancy(kernel, replace(profiles.DEVICE, compute_capability=(99, 0))) is None


@pytest.mark.parametrize(
    ("launch", "cause"),
    [(((4, 0), 32, 8), "4.0 is unknown"), ((HOPPER, 0, 8), "at least 1 thread"), ((HOPPER, 32, -1), "negative")],
)
def test_nonsense_is_refused(launch, cause):
    with pytest.raises(WorkbenchError, match=cause):
        occupancy(*launch)


@pytest.mark.parametrize(("registers", "threads"), [(64, 1024), (65, 896), (104, 512), (168, 384), (255, 256)])
def test_a_refusal_for_registers_names_the_largest_block_that_fits(registers, threads):
    assert largest_block(HOPPER, registers) == threads
    assert explain_register_refusal(HOPPER, threads, registers) is None
    if threads < 1024:
        assert f"fits has {threads} threads" in explain_register_refusal(HOPPER, threads + 1, registers)
