"""`gpuwb check` and the gate work on a GPU for kernels that Numba did not compile."""

from tests.compilers.gpu.harness import ON_GPU, PROGRAMS, gpuwb, needs_cupy, needs_nvcc, needs_triton

pytestmark = ON_GPU

GATHER = '''
import cupy as cp

gather = cp.RawKernel(r"""
extern "C" __global__ void gather(const float* in, float* out, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[(i * STRIDE) & (n - 1)];
}""", "gather")
n = 2**24
values, out = cp.zeros(n, cp.float32), cp.zeros(n, cp.float32)
for _ in range(20):
    gather((n // 256,), (256,), (values, out, cp.uint32(n)))
cp.cuda.Device().synchronize()
'''


@needs_cupy
def test_a_shared_memory_race_in_a_raw_kernel_is_found(tmp_path):
    checked = gpuwb(tmp_path, "check", PROGRAMS / "cupy_race.py")
    [bug] = checked.run["bugs"]
    assert (checked.done.returncode, bug["kind"], bug["kernel"], bug["space"]) == (5, "race", "reverse", "shared")
    assert {bug["line"], bug["other"]["line"]} == {9, 10}
    assert "__syncthreads()" in bug["advice"]


@needs_nvcc
def test_a_shared_memory_race_in_a_cu_file_is_found(tmp_path):
    checked = gpuwb(tmp_path, "check", PROGRAMS.parents[1] / "programs" / "row_sums.cu", "--nvcc", "-DRACE")
    [bug] = checked.run["bugs"]
    assert not checked.run["device"]["emulated"]
    assert (checked.done.returncode, bug["kind"], bug["kernel"], bug["array"]) == (5, "race", "total", "tile")
    assert {bug["line"], bug["other"]["line"]} <= {23, 28}


@needs_nvcc
def test_checking_loses_no_write_of_another_thread_to_the_same_allocation(tmp_path):
    checked = gpuwb(tmp_path, "check", PROGRAMS / "one_allocation.cu")
    assert (checked.run["bugs"], checked.run.get("unchecked"), checked.results) == ([], None, {"wrong": "0"})


@needs_triton
def test_a_correct_triton_softmax_is_checked_and_raises_no_alarm(tmp_path):
    checked = gpuwb(tmp_path, "check", PROGRAMS / "triton_softmax.py")
    assert (checked.run["bugs"], checked.run.get("unchecked")) == ([], None)
    assert (checked.done.returncode, checked.run["checked"]) == (0, True)
    assert checked.results == {"right": "True"}


@needs_cupy
def test_the_gate_fails_a_cupy_script_whose_kernel_became_strided(tmp_path):
    for name, stride in ("before", "1"), ("after", "33"):
        (tmp_path / f"{name}.py").write_text(GATHER.replace("STRIDE", stride))
    compared = gpuwb(tmp_path, "compare", "before.py", "after.py", "--fail-slower", "20%")
    gate = compared.document["gate"]
    assert (compared.done.returncode, gate["result"]) == (3, "regression"), gate
    assert any("gather" in str(check) and check["result"] == "regression" for check in gate["checks"]), gate


@needs_nvcc
def test_reads_that_only_the_compiler_makes_raise_no_alarm(tmp_path):
    checked = gpuwb(tmp_path, "check", PROGRAMS.parents[1] / "programs" / "optimised.cu")
    assert [bug["kernel"] for bug in checked.run["bugs"]] == ["bad_field", "bad_guard", "bad_transpose"]
    assert not {"guarded_sum", "spare_field"} & {*checked.run.get("unchecked", ())}
