"""Six of CuPy's raw kernels, each checked against NumPy. Arguments name the ones to run."""

import sys

import cupy as cp
import numpy as np

LAUNCHES = 3
rng = np.random.default_rng(0)

SAXPY = r"""
extern "C" __global__ void saxpy4(const float4* x, const float4* y, float a, int n, float4* out) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float4 u = x[i], v = y[i];
        out[i] = make_float4(a * u.x + v.x, a * u.y + v.y, a * u.z + v.z, a * u.w + v.w);
    }
}"""

PARTICLES = r"""
struct Particle { float x, y, z, vx, vy, vz, mass, charge; };

extern "C" __global__ void kinetic_energy(const Particle* particles, int n, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const Particle& p = particles[i];
    out[i] = 0.5f * p.mass * (p.vx * p.vx + p.vy * p.vy + p.vz * p.vz);
}"""

SPARSE = r"""
extern "C" __global__ void csr_product(const int* starts, const int* columns, const float* values,
                                       const float* __restrict__ x, int rows, float* out) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float total = 0.0f;
    for (int k = starts[row]; k < starts[row + 1]; k++) total += values[k] * x[columns[k]];
    out[row] = total;
}"""

HISTOGRAM = r"""
extern "C" __global__ void byte_histogram(const unsigned char* bytes, int n, unsigned* out) {
    __shared__ unsigned bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&bins[bytes[i]], 1u);
    __syncthreads();
    atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}"""

WAVES = r"""
extern "C" __global__ void sum_waves(const float* times, int n, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float t = times[i], height = 0.0f;
    for (int k = 1; k <= HARMONICS; k++) height += sinf(k * t) / k;
    out[i] = height;
}"""

ROWS = r"""
template <typename T> __device__ T warp_sum(T value) {
    for (int offset = 16; offset > 0; offset /= 2) value += __shfl_down_sync(0xffffffff, value, offset);
    return value;
}

template <typename T> __global__ void row_lengths(const T* matrix, int columns, T* out) {
    int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    T total = 0;
    for (int c = lane; c < columns; c += 32) total += matrix[row * columns + c] * matrix[row * columns + c];
    total = warp_sum(total);
    if (lane == 0) out[row] = sqrt(total);
}"""


def check(kernel, blocks, inputs, expected):
    arguments = [cp.asarray(item) if isinstance(item, np.ndarray) else item for item in inputs]
    for _ in range(LAUNCHES):
        out = cp.zeros(expected.shape, expected.dtype)
        kernel((blocks,), (256,), (*arguments, out))
    assert np.allclose(out.get(), expected, rtol=1e-4, atol=1e-4)


def saxpy4():
    x, y = rng.random((2, 2**23), np.float32)
    check(cp.RawKernel(SAXPY, "saxpy4"), 2048, [x, y, np.float32(2), np.int32(x.size // 4)], 2 * x + y)


def kinetic_energy():
    n = 2**21
    particles = rng.random((n, 8), np.float32)
    energy = 0.5 * particles[:, 6] * (particles[:, 3:6] ** 2).sum(1)
    check(cp.RawKernel(PARTICLES, "kinetic_energy"), n // 256, [particles, np.int32(n)], energy)


def csr_product():
    rows = 2**18
    starts = np.concatenate([[0], rng.integers(4, 28, rows).cumsum()]).astype(np.int32)
    columns = rng.integers(0, rows, starts[-1], np.int32)
    values, x = rng.random(columns.size, np.float32), rng.random(rows, np.float32)
    product = np.add.reduceat(values * x[columns], starts[:-1])
    check(cp.RawKernel(SPARSE, "csr_product"), rows // 256, [starts, columns, values, x, np.int32(rows)], product)


def byte_histogram():
    data = rng.integers(0, 256, 2**25, np.uint8)
    counts = np.bincount(data).astype(np.uint32)
    check(cp.RawKernel(HISTOGRAM, "byte_histogram"), 1024, [data, np.int32(data.size)], counts)


def sum_waves():
    times = rng.random(2**20, np.float32)
    heights = sum(np.sin(k * times) / k for k in range(1, 33))
    kernel = cp.RawKernel(WAVES, "sum_waves", options=("-DHARMONICS=32",))
    check(kernel, times.size // 256, [times, np.int32(times.size)], heights)


def row_lengths():
    matrix = rng.random((16384, 500))
    module = cp.RawModule(code=ROWS, name_expressions=["row_lengths<double>"])
    kernel = module.get_function("row_lengths<double>")
    check(kernel, len(matrix) // 8, [matrix, np.int32(500)], np.linalg.norm(matrix, axis=1))


if __name__ == "__main__":
    cases = [saxpy4, kinetic_energy, csr_product, byte_histogram, sum_waves, row_lengths]
    chosen = [case for case in cases if case.__name__ in sys.argv] or cases
    for case in chosen:
        case()
    print("CHECKED", len(chosen))
