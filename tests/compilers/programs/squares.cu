__global__ void sum_squares(const float* x, float* sums, int count) {
    double sum = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        sum += pow((double)x[i], 2.0);
    sums[threadIdx.x] = sum;
}

int main() {
    float *x, *sums;
    cudaMallocManaged(&x, 4096 * sizeof(float));
    cudaMalloc(&sums, 128 * sizeof(float));
    for (int i = 0; i < 4096; i++) x[i] = 1.5f + i;
    sum_squares<<<1, 128>>>(x, sums, 4096);
    return cudaDeviceSynchronize();
}
