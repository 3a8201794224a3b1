"""CuPy launches that are hard to capture. Each kernel reads and writes N floats, unless it says otherwise."""

import cupy as cp
import numpy as np

N, LAUNCHES = 2**20, 5
SOURCE = r"""
__constant__ int rows;

extern "C" __global__ void sum_rows(const float* in, float* out, int n) {  // reads `rows` times N floats
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float total = 0;
    for (int row = 0; row < rows; row++) total += in[row * n + i];
    out[i] = total;
}

extern "C" __global__ void double_in_place(float* values) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    values[i] = 2 * values[i] + 1;
}

extern "C" __global__ void through_table(float** table) {
    table[0][blockIdx.x * blockDim.x + threadIdx.x] += 1;
}
"""
module = cp.RawModule(code=SOURCE)
# CuPy passes each array to a generated kernel as a struct.
add_in_place = cp.ElementwiseKernel("float32 step", "float32 value", "value += step", "add_in_place")


def launch(name, *arguments):
    for _ in range(LAUNCHES):
        module.get_function(name)((N // 256,), (256,), arguments)


def fill(count, value):
    return cp.asarray(np.full(count, value, np.float32))


out = fill(N, 0)
cp.ndarray(1, np.int32, module.get_global("rows")).set(np.array([3], np.int32))
launch("sum_rows", fill(3 * N, 2), out, np.int32(N))
print("RESULT constant", out.get().mean(dtype=float))

values = fill(N, 0)
launch("double_in_place", values)
print("RESULT in-place", values.get().mean(dtype=float))

counts = fill(N, 0)
launch("through_table", cp.asarray(np.array([counts.data.ptr], np.uint64)))
print("RESULT table", counts.get().mean(dtype=float))

totals = fill(N, 0)
for _ in range(LAUNCHES):
    add_in_place(np.float32(2), totals)
print("RESULT generated", totals.get().mean(dtype=float))
