// Read by cupy_kernels.py.

extern "C" __global__ void shift(float values[]) {
    values[threadIdx.x] += 1.0f;
}
