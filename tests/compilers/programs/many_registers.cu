#ifndef CAP
#define CAP
#endif

// It keeps so many sums alive that its registers limit how many blocks fit on an SM.
__global__ void CAP mix(const float* x, float* out, int turns) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float sums[72];
#pragma unroll
    for (int k = 0; k < 72; k++) sums[k] = x[k];
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) {
        float value = x[(i + turn) % 72];
#pragma unroll
        for (int k = 0; k < 72; k++) sums[k] = sums[k] * 0.5f + value;
    }
    float total = 0;
#pragma unroll
    for (int k = 0; k < 72; k++) total += sums[k];
    out[i] = total;
}

__global__ void fill(float* x, int turns) {
    float value = threadIdx.x;
#pragma unroll 1
    for (int turn = 0; turn < turns; turn++) value = value * 0.5f + threadIdx.x;
    x[threadIdx.x] = value;
}

int main() {
    float *x, *out;
    cudaMalloc(&x, 72 * sizeof(float));
    cudaMalloc(&out, BLOCKS * 256 * sizeof(float));
    fill<<<1, 72>>>(x, 1000);
    mix<<<BLOCKS, 256>>>(x, out, 8);
    return cudaDeviceSynchronize();
}
