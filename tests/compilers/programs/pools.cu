// Three kernels with a race each, and a correct one. All their arrays are parts of one allocation.

__global__ void warp_sum(int *a) {
    __shared__ volatile int s[32];
    int t = threadIdx.x;
    s[t] = a[t];
    __syncwarp();
    for (int k = 16; k > 0; k /= 2)
        if (t < k) s[t] += s[t + k];
    if (t == 0) a[0] = s[0];
}

__global__ void mailbox(int *a) {
    __shared__ volatile int ready, value;
    if (threadIdx.x == 0) ready = 0;
    __syncthreads();
    if (threadIdx.x == 0) {
        value = 5;
        __threadfence_block();
        ready = 1;
    } else if (threadIdx.x == 32) {
        while (!ready) {}
        __threadfence_block();
        a[0] = value;
    }
}

__global__ void tally(const int *values, int *bins) { bins[1] += values[threadIdx.x]; }

__global__ void shift(const int *in, int *out) { out[threadIdx.x] = in[threadIdx.x] + 1; }

int main() {
    int *pool;
    cudaMalloc(&pool, 256);
    cudaMemset(pool, 0, 256);
    warp_sum<<<1, 32>>>(pool);
    mailbox<<<1, 64>>>(pool);
    tally<<<1, 32>>>(pool, pool + 32);
    shift<<<1, 32>>>(pool, pool + 1);
}
