"""CUDA C++ programs, built with nvcc and run on the emulator."""

import gzip
import shutil
import sys

import pytest

from workbench.capture.cuda_cpp.build import build_library, choose_flags
from workbench.model.errors import UsageError
from workbench.model.target import parse_target
from workbench.ptx.cpp_source import name_parameters, read_cpp_source, runs_to_its_end

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs g++")


@needs_compiler
@pytest.mark.slow
def test_a_program_is_counted_by_line_and_ends_as_it_would_alone(gpuwb, tmp_path):
    done, run = gpuwb("run", "row_sums.cu", "-o", "saved.gpuwb", "--", "7", "last")
    assert "hunter2 4096 32 3" in done.stderr and (tmp_path / "log.txt").read_text() == "last"
    assert (done.returncode, run["exit_status"], run["bugs"]) == (1, 7, [])
    rows, total = run["kernels"]
    # The pointer is inside a struct, and the loop's length is in constant memory.
    assert rows["metrics"]["gld_transactions"]["value"] == 256 * 16
    [finding] = (item for item in rows["findings"] if item["kind"] == "sectors")
    assert (finding["file"], finding["line"]) == ("row_sums.cu", 17) and "load from m " in finding["evidence"]
    assert {site["array"] for site in total["sites"] if site["space"] == "global"} == {"in", "out"}
    saved = gzip.decompress((tmp_path / "saved.gpuwb").read_bytes())
    assert b"sums[i] = total;" in saved and b"hunter2" not in saved and b"cudaMalloc" not in saved


@needs_compiler
@pytest.mark.slow
def test_a_race_is_named_and_cured_in_cpp(gpuwb):
    done, run = gpuwb("check", "row_sums.cu", "--nvcc", "-DRACE -O2")
    [bug] = run["bugs"]
    assert (done.returncode, bug["kind"], bug["array"], bug["kernel"]) == (5, "race", "tile", "total")
    assert {bug["line"], bug["other"]["line"]} <= {23, 28} and "Put __syncthreads() between" in bug["advice"]


@needs_compiler
@pytest.mark.slow
def test_volatile_orders_nothing_and_parts_of_a_pool_keep_their_names(gpuwb):
    _, run = gpuwb("check", "pools.cu")
    bugs = {bug["kernel"]: bug for bug in run["bugs"]}
    assert len(run["bugs"]) == 3 and set(bugs) == {"warp_sum", "tally", "shift"}
    assert bugs["warp_sum"]["scope"] == "warp" and "__syncwarp()" in bugs["warp_sum"]["advice"]
    assert (bugs["tally"]["array"], bugs["tally"]["offset_bytes"]) == ("bins", 4)
    assert bugs["shift"]["array"] == "in/out" and "share their memory" in bugs["shift"]["advice"]


@needs_compiler
@pytest.mark.slow
def test_thrust_struct_copies_and_swap_loops_raise_no_alarm(gpuwb):
    done, run = gpuwb("check", "unusual.cu", "--", "correct")
    assert "2016 63\n" in done.stderr and "1 cudaSuccess\n" in done.stderr
    assert "would refuse to launch stage" in done.stderr
    assert (done.returncode, run["bugs"]) == (0, [])
    assert {"make_hits", "reverse", "largest"} <= {kernel["name"] for kernel in run["kernels"]} - {
        *run.get("unchecked", ())
    }


@needs_compiler
@pytest.mark.slow
def test_reads_that_only_the_compiler_makes_raise_no_alarm(gpuwb):
    _, run = gpuwb("check", "optimised.cu")
    assert not run.get("unchecked")
    assert [(bug["kernel"], bug["kind"], bug["offset_bytes"]) for bug in run["bugs"]] == [
        ("bad_field", "race", 8),
        ("bad_guard", "uninitialized", 11 * 4),
        ("bad_transpose", "uninitialized", 24 * 33 * 4),
    ]


@needs_compiler
@pytest.mark.slow
def test_only_a_bad_address_is_reported_in_a_librarys_kernel(gpuwb, tmp_path):
    (tmp_path / "main.cu").write_text("""
        #include <thrust/device_vector.h>
        #include <thrust/find.h>
        int main() {
            thrust::device_vector<int> values(3001);
            thrust::find(values.begin(), values.end(), 77);
            thrust::fill(values.begin(), values.end() + 1, 0);
        }""")
    [bug] = gpuwb("check", "main.cu")[1]["bugs"]
    assert (bug["kind"], bug["offset_bytes"]) == ("bounds", 3001 * 4)


@needs_compiler
@pytest.mark.slow
def test_an_overrun_of_dynamic_shared_memory_faults_with_checks_as_it_does_without(gpuwb):
    checked, unchecked = (gpuwb("run", "unusual.cu", *words, "--", "short")[1] for words in ([], ["--no-check"]))
    assert checked["error"] == unchecked["error"] and "thread (16, 0, 0)" in checked["error"]


@needs_compiler
@pytest.mark.slow
def test_further_files_and_a_function_that_the_emulator_lacks(gpuwb, tmp_path):
    (tmp_path / "main.cu").write_text(
        "void fill(int *);\nint main() { int *a; cudaMalloc(&a, 64); fill(a); cudaGraphCreate(0, 0); }"
    )
    (tmp_path / "my fill.cu").write_text(
        "__global__ void set(int *a) { a[threadIdx.x] = 1; }\nvoid fill(int *a) { set<<<1, 32>>>(a); }"
    )
    done, run = gpuwb("check", "main.cu")
    assert done.returncode == 1 and "uses fill(int*), which nothing defines" in run["error"]
    done, run = gpuwb("check", "main.cu", "--nvcc", "'my fill.cu'")
    assert [(bug["kind"], bug["file"], bug["array"]) for bug in run["bugs"]] == [("bounds", "my fill.cu", "a")]
    assert "does not support the function cudaGraphCreate, which is called at main.cu:2" in run["error"]


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    ("declared", "flags", "cause"),
    [
        ("__device__ void inner();", "-O2", "it calls inner(), at main.cu:2, which nothing that is linked defines"),
        ("__global__ void leaf() {}\n#define inner leaf<<<1, 1>>>", "-rdc=true", "has no dynamic parallelism"),
    ],
)
def test_a_call_that_the_emulator_cannot_make_is_explained(gpuwb, tmp_path, declared, flags, cause):
    main = "__global__ void outer() { inner(); }\nint main() { outer<<<1, 1>>>(); }"
    (tmp_path / "main.cu").write_text(f"{declared}\n{main}")
    done, run = gpuwb("check", "main.cu", f"--nvcc={flags}")
    assert done.returncode == 1 and cause in run["error"]


@needs_compiler
@pytest.mark.slow
def test_wide_division_agrees_with_the_hosts_and_a_local_array_is_read_within_its_bounds(gpuwb, tmp_path):
    (tmp_path / "main.cu").write_text(
        """#include <cstdio>
        __host__ __device__ long reduce(__int128 a, long m) { return a * a % m + a * a / m + (unsigned __int128)a % m; }
        __global__ void table(long *out, int count) {
            long powers[8];
            for (int k = 0; k < 8; k++) powers[k] = reduce(out[k], out[8]);
            out[9 + threadIdx.x] = powers[threadIdx.x % count];
        }
        int main() {
            long *a, wrong = 0; cudaMallocManaged(&a, 512);
            for (int k = 0; k < 9; k++) a[k] = 1234567890123457L * (k - 3) + 7;
            table<<<1, 32>>>(a, 9); cudaDeviceSynchronize();
            for (int k = 0; k < 8; k++) wrong += a[9 + k] != reduce(a[k], a[8]);
            printf("%ld wrong\\n", wrong);
        }"""
    )
    done, run = gpuwb("check", "main.cu")
    assert "0 wrong" in done.stderr and run["error"] is None
    assert [(bug["kind"], bug["line"], bug["space"]) for bug in run["bugs"]] == [("bounds", 6, "local")]


@needs_compiler
@pytest.mark.slow
def test_a_shared_scalar_that_every_thread_writes_is_not_cured_by_a_barrier(gpuwb, tmp_path):
    (tmp_path / "main.cu").write_text(
        """__global__ void square(float *a) {
            __shared__ float scratch;
            scratch = threadIdx.x;
            a[threadIdx.x] = scratch * scratch;
        }
        int main() { float *a; cudaMalloc(&a, 256); square<<<1, 64>>>(a); }"""
    )
    [bug] = gpuwb("check", "main.cu", "--nvcc=-G")[1]["bugs"]
    assert bug["advice"].startswith("Give each thread an element of its own")


@needs_compiler
@pytest.mark.slow
def test_a_debug_builds_copies_of_empty_structs_and_a_ticket_lock_are_right(gpuwb, tmp_path):
    (tmp_path / "main.cu").write_text(
        """#include <cooperative_groups/reduce.h>
        #include <cuda/atomic>
        namespace cg = cooperative_groups;
        __global__ void add(int *a) {
            a[3 + threadIdx.x] = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), 1.f, cg::plus<float>());
        }
        __global__ void queue(int *a) {
            cuda::atomic_ref<int, cuda::thread_scope_device> next(a[1]), serving(a[2]);
            for (int mine = next++; serving.load() != mine;);
            a[0] += 1;
            serving++;
        }
        int main() {
            int *a; cudaMallocManaged(&a, 256); cudaMemset(a, 0, 256);
            KERNEL<<<1, 32>>>(a); cudaDeviceSynchronize();
            return a[0] + a[3] != 32;
        }"""
    )
    for flags in ("-DKERNEL=add -G", "-DKERNEL=queue"):
        done, run = gpuwb("check", "main.cu", "--nvcc", flags)
        assert (done.returncode, run["bugs"], run.get("unchecked")) == (0, [], None)


@needs_compiler
@pytest.mark.slow
def test_nvccs_errors_are_shown_as_they_are(gpuwb, tmp_path):
    (tmp_path / "typo.cu").write_text("int main() { return missing; }")
    done, _ = gpuwb("run", "typo.cu")
    assert done.returncode == 1 and 'typo.cu(1): error: identifier "missing" is undefined' in done.stderr
    assert "Traceback" not in done.stderr


@needs_compiler
@pytest.mark.slow
def test_threads_graphs_managed_variables_and_linked_device_code_work(gpuwb, tmp_path):
    (tmp_path / "step.cu").write_text("__device__ int step = 3;")
    flags = "step.cu -rdc=true -arch=sm_60 -o program -lcudart --default-stream per-thread"
    done, run = gpuwb("run", "runtime.cu", "--nvcc", flags)
    assert f"9 {1000 + 64 * (3 + 6 + 9)} 2 0 3.5\n" in done.stderr
    assert (done.returncode, run["bugs"]) == (0, [])
    assert {kernel["name"]: kernel["calls"] for kernel in run["kernels"]} == {"add": 3, "place": 1, "measure": 1}
    assert len(run["kernels"]) == 3
    kernels = {kernel["name"]: kernel for kernel in run["kernels"]}
    assert kernels["add"]["metrics"]["gst_transactions"]["value"] == 8  # it is given a pointer to its array's end
    assert any("Write 1.5f" in finding["advice"] for finding in kernels["measure"]["findings"])


@needs_compiler
@pytest.mark.slow
def test_a_crash_in_host_code_keeps_the_bugs_and_the_failed_calls(gpuwb):
    done, run = gpuwb("check", "mistakes.cu", "--", "crash")
    assert {(bug["kind"], bug.get("array") or None) for bug in run["bugs"]} == {
        ("barrier", None),
        ("race", "hits"),
        ("race", "an array reached through table"),
        ("uninitialized", "values"),
    }
    assert run["exit_status"] == 139 and "host code crashed at mistakes.cu:25" in run["error"]
    assert "cudaMemcpy failed at mistakes.cu:19 with cudaErrorInvalidValue: its source is the host's" in done.stderr
    assert "cudaMemcpy failed at mistakes.cu:19 with cudaErrorInvalidValue." in run["notes"]
    assert "invalid argument\n" in done.stderr and "A launch failed at mistakes.cu:24" in done.stderr


@needs_compiler
@pytest.mark.slow
def test_a_host_pointer_is_named_and_endless_host_code_can_be_stopped(gpuwb):
    _, run = gpuwb("check", "mistakes.cu", "--", "host")
    assert "Its argument values is the host's memory" in run["error"]
    done, run = gpuwb("check", "mistakes.cu", "--duration", "4", "--", "loop")
    assert "--duration" in run["stopped"] and "Traceback" not in done.stderr


def test_the_flags_of_a_whole_nvcc_command_are_fitted_to_the_device():
    given = ["-O3", "-o", "out", "-gencode", "arch=compute_70,code=sm_70", "-arch=sm_80", "-lcublas", "-lm"]
    assert choose_flags(given, None) == ["-lineinfo", "-O3", *given[3:]]
    assert choose_flags(["-G", "archive.cu"], None) == ["-arch=native", "-G", "archive.cu"]
    assert [flag for flag in choose_flags(given, (9, 0)) if flag in given] == ["-O3", "-lm"]
    with pytest.raises(UsageError, match="cannot have -c"):
        choose_flags(["-c"], None)


def test_comments_in_any_encoding_leave_the_source_readable(tmp_path):
    path = tmp_path / "old.cu"
    path.write_bytes(b"// Gr\xf6\xdfe\r\n__global__ void fill(float *out) {\r\n    out[0] = 1;\r\n}\r\n")
    assert read_cpp_source(str(path), {3})[3] == "    out[0] = 1;" and name_parameters(str(path), 3) == ["out"]


def test_a_kernel_may_be_left_early_by_a_return_or_a_macro(tmp_path):
    bodies = "a[0] = N; /* return */", "if (*a) return;", "GUARD(a);", "leave_if(*a);"
    kernels = [f"__global__ void k{at}(int *a) {{ {body} }}" for at, body in enumerate(bodies)]
    (path := tmp_path / "exits.cu").write_text("\n".join([*kernels, "#define leave_if(x) \\", "if (x) return"]))
    assert [runs_to_its_end(str(path), number) for number in (1, 2, 3, 4)] == [True, False, False, False]


def test_a_built_program_is_sent_to_nsys():
    with pytest.raises(UsageError, match=r"nsys profile .* 1 'a b' && gpuwb open report\.sqlite"):
        parse_target(sys.executable, ("1", "a b"))


@needs_compiler
@pytest.mark.slow
def test_a_launch_that_fails_unnoticed_fails_the_run_and_tables_are_not_reused_data(gpuwb, tmp_path):
    (tmp_path / "quiet.cu").write_text(
        "__global__ void waves(double *a) { double s = 0; for (int k = 0; k < 64; k++) s += sin(k + threadIdx.x * 0.1);"
        " a[threadIdx.x] = s; }\nint main() { double *a; cudaMalloc(&a, 2048); waves<<<1, 256>>>(a);\n"
        "waves<<<1, 2048>>>(a); }"
    )
    done, run = gpuwb("run", "quiet.cu", "--nvcc", "-Xcompiler -fvisibility=hidden")
    assert done.returncode == 1 and "A launch failed at quiet.cu:3" in run["error"]
    [kernel] = run["kernels"]
    assert kernel["metrics"]["gld_requests"]["value"] > 64 * 8
    assert "reuse" not in {finding["kind"] for finding in kernel["findings"]}


@pytest.mark.parametrize("name", ["p$HOME", "p`date`", "p$(date)", "back\\slash"])
@pytest.mark.parametrize("place", ["source", "further file", "folder"])
def test_a_path_that_nvccs_shell_would_change_is_refused(tmp_path, monkeypatch, name, place):
    folder = tmp_path / name if place == "folder" else tmp_path
    folder.mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    source, further = (f"{name}.cu" if place == this else "plain.cu" for this in ("source", "further file"))
    for file in (source, further):
        (folder / file).write_text("")
    with pytest.raises(UsageError, match="since its path has"):
        build_library(source, [further], (9, 0), tmp_path / "program.so")


@needs_compiler
@pytest.mark.slow
def test_tiles_of_several_warps_run_beside_all_the_static_shared_memory(gpuwb):
    done, run = gpuwb("run", "wide_tiles.cu")
    assert f"{sum(range(64, 128))} {sum(range(64))}\n" in done.stderr, done.stderr
    assert (done.returncode, run["bugs"], run.get("unchecked")) == (0, [], None)
    assert run["kernels"][0]["metrics"]["gst_transactions"]["value"] == 2 * 128 * 4 // 32


@needs_compiler
@pytest.mark.slow
def test_an_extern_c_kernel_has_its_types_and_the_findings_that_need_them(gpuwb, tmp_path):
    (tmp_path / "plain.cu").write_text(
        'typedef float real;\nextern "C" __global__ void damp(real *__restrict__ x, int turns) {\n'
        "for (int k = 0; k < turns; k++) x[threadIdx.x] = x[threadIdx.x] * 0.3 + 0.1;\n}\n"
        "int main() { float *x; cudaMallocManaged(&x, 128); damp<<<1, 32>>>(x, 64); }"
    )
    [kernel] = gpuwb("run", "plain.cu")[1]["kernels"]
    assert kernel["signature"] == "float*, int"
    assert [finding["line"] for finding in kernel["findings"] if finding["kind"] == "float64"] == [3]


@needs_compiler
@pytest.mark.slow
def test_a_double_literal_is_found_in_a_kernel_that_takes_only_halves(gpuwb, tmp_path):
    (tmp_path / "halves.cu").write_text(
        "#include <cuda_fp16.h>\n__global__ void damp(__half *x, int turns) {\n"
        "for (int k = 0; k < turns; k++) x[threadIdx.x] = __float2half(__half2float(x[threadIdx.x]) * 0.3 + 0.1);\n}\n"
        "int main() { __half *x; cudaMallocManaged(&x, 64); damp<<<1, 32>>>(x, 64); }"
    )
    [kernel] = gpuwb("run", "halves.cu")[1]["kernels"]
    assert [finding["line"] for finding in kernel["findings"] if finding["kind"] == "float64"] == [3]
