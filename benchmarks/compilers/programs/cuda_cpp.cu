// Six kernels in CUDA C++, each checked on the host. Arguments name the ones to run, and --tiny suits the emulator.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

constexpr int LAUNCHES = 3, TILE = 32, TAPS = 33, BLOCK = 256;

__constant__ float taps[TAPS];

struct Grid {
    float* cells;
    int side;
    __device__ float& at(int x, int y, int z) const { return cells[(z * side + y) * side + x]; }
};

__global__ void tiled_transpose(const float* in, float* out, int side) {
    __shared__ float tile[TILE][TILE + 1];
    int x = blockIdx.x * TILE, y = blockIdx.y * TILE;
    for (int row = threadIdx.y; row < TILE; row += blockDim.y)
        tile[row][threadIdx.x] = in[(y + row) * side + x + threadIdx.x];
    __syncthreads();
    for (int row = threadIdx.y; row < TILE; row += blockDim.y)
        out[(x + row) * side + y + threadIdx.x] = tile[threadIdx.x][row];
}

__global__ void fir_filter(const float* __restrict__ signal, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float total = 0.0f;
    for (int k = 0; k < TAPS; k++) total += taps[k] * signal[i + k];
    out[i] = total;
}

__global__ void laplacian(Grid in, Grid out) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z;
    if (min(x, min(y, z)) == 0 || max(x, max(y, z)) == in.side - 1) return;
    float around = in.at(x - 1, y, z) + in.at(x + 1, y, z) + in.at(x, y - 1, z) + in.at(x, y + 1, z);
    out.at(x, y, z) = around + in.at(x, y, z - 1) + in.at(x, y, z + 1) - 6.0f * in.at(x, y, z);
}

__global__ void potentials(const float4* bodies, float* out, int n, int sources) {
    __shared__ float4 tile[BLOCK];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float4 own = bodies[i];
    float total = 0.0f;
    for (int start = 0; start < sources; start += BLOCK) {
        tile[threadIdx.x] = bodies[start + threadIdx.x];
        __syncthreads();
        for (int j = 0; j < BLOCK; j++) {
            float dx = tile[j].x - own.x, dy = tile[j].y - own.y, dz = tile[j].z - own.z;
            total += tile[j].w * rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f);
        }
        __syncthreads();
    }
    if (i < n) out[i] = total;
}

template <int THREADS> __global__ void block_scan(const float* in, float* out) {
    __shared__ float sums[THREADS];
    int i = blockIdx.x * THREADS + threadIdx.x;
    sums[threadIdx.x] = in[i];
    for (int step = 1; step < THREADS; step *= 2) {
        __syncthreads();
        float before = threadIdx.x >= step ? sums[threadIdx.x - step] : 0.0f;
        __syncthreads();
        sums[threadIdx.x] += before;
    }
    out[i] = sums[threadIdx.x];
}

__global__ void row_maxima(const float* matrix, float* out, int rows, int columns) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float largest = matrix[row * columns];
    for (int c = 1; c < columns; c++) largest = fmaxf(largest, matrix[row * columns + c]);
    out[row] = largest;
}

int main(int argc, char** argv) {
    bool tiny = argc > 1 && !strcmp(argv[1], "--tiny");
    const int side = tiny ? 192 : 3072, n = side * side, cube = tiny ? 32 : 192;
    std::vector<float> in(n + TAPS), out(n), weights(TAPS);
    unsigned state = 1;
    for (float& value : in) value = ((state = state * 1664525u + 1013904223u) >> 8) / 16777216.0f;
    for (int k = 0; k < TAPS; k++) weights[k] = 1.0f / (k + 1);
    float *d_in, *d_out;
    cudaMalloc(&d_in, in.size() * sizeof(float));
    cudaMalloc(&d_out, n * sizeof(float));
    cudaMemcpy(d_in, in.data(), in.size() * sizeof(float), cudaMemcpyHostToDevice);
    cudaMemcpyToSymbol(taps, weights.data(), sizeof(taps));

    int checked = 0;
    auto check = [&](const char* name, int outputs, auto launch, auto expected) {
        bool chosen = argc == 1 + tiny;
        for (int k = 1; k < argc; k++) chosen |= !strcmp(argv[k], name);
        if (!chosen) return;
        cudaMemset(d_out, 0, n * sizeof(float));
        for (int k = 0; k < LAUNCHES; k++) launch();
        cudaMemcpy(out.data(), d_out, outputs * sizeof(float), cudaMemcpyDeviceToHost);
        for (int i = 0; i < outputs; i += 101) {
            float wanted = expected(i);
            if (!(std::fabs(out[i] - wanted) <= 1e-3f * (1 + std::fabs(wanted)))) {
                const char* error = cudaGetErrorString(cudaGetLastError());
                fprintf(stderr, "%s: element %d is %g, not %g (%s)\n", name, i, out[i], wanted, error);
                exit(1);
            }
        }
        checked++;
    };

    check("tiled_transpose", n,
          [&] { tiled_transpose<<<dim3(side / TILE, side / TILE), dim3(TILE, 8)>>>(d_in, d_out, side); },
          [&](int i) { return in[i % side * side + i / side]; });

    check("fir_filter", n, [&] { fir_filter<<<n / BLOCK, BLOCK>>>(d_in, d_out, n); }, [&](int i) {
        float total = 0;
        for (int k = 0; k < TAPS; k++) total += weights[k] * in[i + k];
        return total;
    });

    check("laplacian", cube * cube * cube,
          [&] { laplacian<<<dim3(cube / 32, cube / 8, cube), dim3(32, 8)>>>(Grid{d_in, cube}, Grid{d_out, cube}); },
          [&](int i) {
              float total = -6 * in[i];
              for (int stride : {1, cube, cube * cube}) {
                  int position = i / stride % cube;
                  if (position == 0 || position == cube - 1) return 0.0f;
                  total += in[i - stride] + in[i + stride];
              }
              return total;
          });

    const int bodies = tiny ? BLOCK : 131072, sources = tiny ? BLOCK : 1024;
    check("potentials", bodies,
          [&] { potentials<<<bodies / BLOCK, BLOCK>>>((const float4*)d_in, d_out, bodies, sources); }, [&](int i) {
              float total = 0;
              for (int j = 0; j < sources; j++) {
                  float dx = in[4 * j] - in[4 * i], dy = in[4 * j + 1] - in[4 * i + 1];
                  float dz = in[4 * j + 2] - in[4 * i + 2];
                  total += in[4 * j + 3] / std::sqrt(dx * dx + dy * dy + dz * dz + 0.01f);
              }
              return total;
          });

    check("block_scan", n, [&] { block_scan<BLOCK><<<n / BLOCK, BLOCK>>>(d_in, d_out); }, [&](int i) {
        float total = 0;
        for (int j = i - i % BLOCK; j <= i; j++) total += in[j];
        return total;
    });

    const int columns = 48, rows = n / columns;
    check("row_maxima", rows, [&] { row_maxima<<<rows / BLOCK, BLOCK>>>(d_in, d_out, rows, columns); }, [&](int i) {
        float largest = 0;
        for (int c = 0; c < columns; c++) largest = std::fmax(largest, in[i * columns + c]);
        return largest;
    });

    printf("CHECKED %d\n", checked);
}
