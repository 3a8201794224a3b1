"""Features of CUDA C++ that need the emulator's help, in whole programs."""

import shutil

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs g++")]


@pytest.mark.parametrize("command", ["check", "run"])
def test_thrust_transforms_with_bulk_copies(gpuwb, tmp_path, command):
    (tmp_path / "transform.cu").write_text("""
        #include <cstdio>
        #include <thrust/device_vector.h>
        #include <thrust/transform.h>
        int main() {
            const int n = 20011;
            std::vector<int> host(n);
            for (int i = 0; i < n; i++) host[i] = i;
            thrust::device_vector<int> in(host), out(n - 1);
            thrust::transform(in.begin() + 1, in.end(), in.begin(), out.begin(), cuda::std::plus<int>());
            thrust::copy(out.begin(), out.end(), host.begin());
            int wrong = 0;
            for (int i = 0; i < n - 1; i++) wrong += host[i] != 2 * i + 1;
            printf("%d wrong\\n", wrong);
        }""")
    done, run = gpuwb(command, "transform.cu")
    assert "\n0 wrong\n" in f"\n{done.stderr}" and not run["bugs"] and not run["exit_status"]


@pytest.mark.parametrize(("words", "expected"), [([], "8 MiB: null"), (["--", "raise"], "128 MiB: allocated")])
def test_malloc_keeps_to_the_heap_limit(gpuwb, tmp_path, words, expected):
    (tmp_path / "heap.cu").write_text("""
        #include <cstdio>
        __global__ void take(void **out) { *out = malloc(64 << 20); }
        int main(int count, char **) {
            if (count > 1) cudaDeviceSetLimit(cudaLimitMallocHeapSize, 128 << 20);
            size_t limit; cudaDeviceGetLimit(&limit, cudaLimitMallocHeapSize);
            void **out; cudaMallocManaged(&out, 8);
            take<<<1, 1>>>(out); cudaDeviceSynchronize();
            printf("%zu MiB: %s\\n", limit >> 20, *out ? "allocated" : "null");
        }""")
    done, _ = gpuwb("run", "heap.cu", *words)
    assert expected in done.stderr and done.returncode == 0


def test_a_kernel_can_allocate_aligned_memory(gpuwb, tmp_path):
    (tmp_path / "aligned.cu").write_text("""
        #include <cstdio>
        __global__ void take() {
            volatile int *items = (int *)__nv_aligned_device_malloc(64, 4096);
            items[15] = 7;
            printf("holds %d at offset %d\\n", items[15], int((size_t)items % 4096));
            free((void *)items);
        }
        int main() { take<<<1, 1>>>(); cudaDeviceSynchronize(); }""")
    done, run = gpuwb("run", "aligned.cu")
    assert "holds 7 at offset 0" in done.stderr and (done.returncode, run["bugs"]) == (0, [])


def list_sectors(run, metric):
    return [(kernel["name"], kernel["calls"], kernel["metrics"][metric]["value"]) for kernel in run["kernels"]]


def test_a_replay_has_the_constants_that_its_own_call_had(gpuwb):
    _, run = gpuwb("run", "variables.cu")
    assert sorted(list_sectors(run, "gld_transactions")) == [("copy_queued_rows", 1, 4000), ("sum_rows", 4, 4000)]


def test_static_kernels_of_one_name_and_shape_are_kept_apart(gpuwb, tmp_path):
    (tmp_path / "main.cu").write_text("""
        void fill_densely(float *out);
        static __global__ void fill(float *out) { out[threadIdx.x * 8] = 1; }
        int main() {
            float *out; cudaMalloc(&out, 2048);
            for (int call = 0; call < 5; call++) fill<<<1, 64>>>(out);
            fill_densely(out);
        }""")
    (tmp_path / "dense.cu").write_text("""
        static __global__ void fill(float *out) { out[threadIdx.x] = 2; }
        void fill_densely(float *out) { fill<<<1, 64>>>(out); }""")
    _, run = gpuwb("run", "main.cu", "--nvcc", "dense.cu")
    assert list_sectors(run, "gst_transactions") == [("fill", 5, 64), ("fill", 1, 8)]


def run_source(gpuwb, folder, source, *words):
    (folder / "program.cu").write_text("#include <initializer_list>\n" + source)
    done, run = gpuwb("run", "program.cu", *words)
    assert done.returncode == 0, done.stderr
    return {kernel["name"]: kernel for kernel in run["kernels"]}


def test_large_variables_are_copied_and_count_in_the_footprint(gpuwb, tmp_path):
    source = """
        const int n = 1 << 22;
        __device__ float in[n], out[n];
        __global__ void fill() { in[blockIdx.x * 256 + threadIdx.x] = 1; }
        __global__ void copy() { int i = blockIdx.x * 256 + threadIdx.x; if (in[i] == 1) out[i] = 2; }
        int main() { fill<<<n / 256, 256>>>(); copy<<<n / 256, 256>>>(); }"""
    metrics = run_source(gpuwb, tmp_path, source)["copy"]["metrics"]
    assert [metrics[name]["value"] for name in ("read_footprint_bytes", "footprint_bytes")] == [2**24, 2**25]


def test_a_replay_is_refused_if_it_could_not_have_the_variables(gpuwb, tmp_path):
    source = """
        __device__ char huge[65 << 20];
        __device__ int count;
        __global__ void use_huge() { huge[threadIdx.x] = 1; }
        __global__ void use_twice(int *same, int *out) { *same = 5; __syncthreads(); *out = count; }
        __global__ void use_as_argument(int *same) { *same = 6; }
        int main() {
            int *same, *out; cudaGetSymbolAddress((void **)&same, count); cudaMalloc(&out, 4);
            use_huge<<<1, 1>>>(); use_twice<<<1, 1>>>(same, out); use_as_argument<<<1, 1>>>(same);
        }"""
    kernels = run_source(gpuwb, tmp_path, source)
    assert "65 MiB of variables" in kernels["use_huge"]["missing"]["counting"]
    assert "both by name and through an argument" in kernels["use_twice"]["missing"]["counting"]
    assert "counting" not in kernels["use_as_argument"]["missing"]


def test_only_a_kernel_that_frees_what_it_allocates_is_timed(gpuwb, tmp_path, clockwork):
    source = """
        __global__ void take(int **slot) { *slot = (int *)malloc(64); }
        __global__ void give_back(int **slot) { free(*slot); }
        __global__ void borrow() { volatile int *own = (int *)malloc(64); *own = 1; free((void *)own); }
        int main() {
            int **slot; cudaMalloc(&slot, 8);
            take<<<1, 1>>>(slot); give_back<<<1, 1>>>(slot); borrow<<<1, 1>>>();
        }"""
    kernels = run_source(gpuwb, tmp_path, source, "--python", clockwork)
    assert "fill the device's heap" in kernels["take"]["missing"]["replay"]
    assert "another launch allocated" in kernels["give_back"]["missing"]["replay"]
    assert kernels["borrow"]["timings"]


def test_a_late_call_with_a_much_larger_number_is_replayed_and_told_to_hoist_its_load(gpuwb, tmp_path):
    source = """
        __global__ void fill(int *out, const int *value, int rows) {
            for (int row = 0; row < rows; row++) out[row * 32 + threadIdx.x] = *value;
        }
        int main() {
            int *out, *value; cudaMalloc(&out, 128000); cudaMalloc(&value, 4); cudaMemset(value, 0, 4);
            for (int rows : {1, 1, 1000, 1, 1}) fill<<<1, 32>>>(out, value, rows);
        }"""
    kernel = run_source(gpuwb, tmp_path, source)["fill"]
    assert kernel["metrics"]["gst_transactions"]["value"] == 4000
    assert any("before the loop" in finding["advice"] for finding in kernel["findings"])


def test_a_call_through_a_pointer_is_not_taken_for_another_kernels_malloc(gpuwb, tmp_path, clockwork):
    source = """
        __device__ int twice(int x) { return 2 * x; }
        __device__ int thrice(int x) { return 3 * x; }
        __device__ int (*operations[])(int) = {twice, thrice};
        __global__ void take(void **slot) { *slot = malloc(64); }
        __global__ void apply(int *out) { out[threadIdx.x] = operations[threadIdx.x % 2](5); }
        int main() { int *out; cudaMalloc(&out, 128); apply<<<1, 32>>>(out); }"""
    assert run_source(gpuwb, tmp_path, source, "--python", clockwork)["apply"]["timings"]


def test_a_pointer_variable_that_may_have_moved_is_not_followed(gpuwb, tmp_path):
    source = """
        __device__ int few[1] = {1}, many[1] = {1000};
        __device__ int *bounds = few;
        __global__ void repoint() { bounds = many; }
        __global__ void fill(int *out) { for (int row = 0; row < *bounds; row++) out[row] = few[0]; }
        int main() { int *out; cudaMalloc(&out, 4000); repoint<<<1, 1>>>(); fill<<<1, 1>>>(out); }"""
    assert "follows a pointer" in run_source(gpuwb, tmp_path, source)["fill"]["missing"]["counting"]
