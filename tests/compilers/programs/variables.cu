// Kernels whose work depends on their module's variables.
#include <initializer_list>

__constant__ int rows;
__device__ int next_row;

__global__ void sum_rows(const float *in, float *out) {
    float sum = 0;
    for (int row = 0; row < rows; row++) sum += in[row * 32 + threadIdx.x];
    out[threadIdx.x] = sum;
}

__global__ void copy_queued_rows(const float *in, float *out) {
    for (;;) {
        int row = __shfl_sync(~0u, threadIdx.x ? 0 : atomicAdd(&next_row, 1), 0);
        if (row >= 1000) return;
        out[row * 32 + threadIdx.x] = in[row * 32 + threadIdx.x];
    }
}

int main() {
    float *in, *out;
    cudaMalloc(&in, 1000 * 128);
    cudaMalloc(&out, 1000 * 128);
    cudaMemset(in, 0, 1000 * 128);
    for (int count : {1000, 10, 10, 10}) {
        cudaMemcpyToSymbol(rows, &count, sizeof count);
        sum_rows<<<1, 32>>>(in, out);
    }
    copy_queued_rows<<<1, 32>>>(in, out);
    return cudaDeviceSynchronize();
}
