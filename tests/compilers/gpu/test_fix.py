"""`gpuwb fix` works on a GPU for kernels that numba-cuda did not compile."""

import shutil
from importlib.util import find_spec

import pytest

from tests.compilers.gpu.harness import ON_GPU, PROGRAMS, gpuwb, needs_nvcc

pytestmark = ON_GPU

SHARED_PROGRAMS = PROGRAMS.parents[1] / "programs"


@needs_nvcc
def test_a_cu_file_that_spills_is_told_to_lift_its_cap(tmp_path):
    flags = "-DBLOCKS=8192 -DCAP=__maxnreg__(32)"
    fixed = gpuwb(tmp_path, "fix", SHARED_PROGRAMS / "many_registers.cu", "--nvcc", flags)
    assert (fixed.done.returncode, fixed.document["patch"]) == (0, ""), fixed.done.stderr
    [kernel] = (item for item in fixed.document["other_kernels"] if item["kernel"] == "mix")
    caps = [gain for gain in kernel["gains"] if gain["kind"] == "register-cap"]
    assert caps and "__maxnreg__(255)" in caps[0]["how"] and caps[0]["speedup"]["low"] > 1.1, kernel


@pytest.mark.skipif(not find_spec("numba_cuda_mlir"), reason="needs numba-cuda-mlir")
def test_a_kernel_of_numba_cuda_mlir_is_patched(tmp_path):
    shutil.copy(SHARED_PROGRAMS / "mlir_naive.py", tmp_path / "naive.py")
    fixed = gpuwb(tmp_path, "fix", "naive.py", "--", "400000")
    assert fixed.done.returncode == 0, fixed.done.stderr
    [kernel] = fixed.document["fixed_kernels"]
    assert "refusal" not in kernel and kernel["speedup"]["low"] > 1, kernel
    assert fixed.document["patch"] and fixed.document["patched_run"]["kernels"], fixed.document.get("fix_notes")
