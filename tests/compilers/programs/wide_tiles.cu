#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cstdio>

namespace cg = cooperative_groups;

// A tile of two warps keeps its barrier in the shared memory that the GPU reserves.
__global__ void sum_halves(int* sums) {
    __shared__ int values[48 * 256];
    cg::thread_block block = cg::this_thread_block();
    values[threadIdx.x] = threadIdx.x;
    block.sync();
    auto tile = cg::tiled_partition<64>(block);
    sums[blockIdx.x * 128 + threadIdx.x] = cg::reduce(tile, values[127 - threadIdx.x], cg::plus<int>());
}

int main() {
    int* sums;
    cudaMallocManaged(&sums, 256 * sizeof(int));
    sum_halves<<<2, 128>>>(sums);
    cudaDeviceSynchronize();
    printf("%d %d\n", sums[0], sums[255]);
}
