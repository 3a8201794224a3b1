// Several threads work in their own parts of one allocation.
#include <cstdio>
#include <thread>
#include <vector>

constexpr int N = 1 << 16, THREADS = 4, LAUNCHES = 20;

__global__ void add_one(int* values) { values[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

int main() {
    int* all;
    cudaMalloc(&all, THREADS * N * sizeof(int));
    cudaMemset(all, 0, THREADS * N * sizeof(int));
    std::vector<std::thread> threads;
    for (int part = 0; part < THREADS; part++) {
        threads.emplace_back([=] {
            for (int k = 0; k < LAUNCHES; k++) add_one<<<N / 256, 256>>>(all + part * N);
        });
    }
    for (std::thread& thread : threads) thread.join();
    std::vector<int> values(THREADS * N);
    cudaMemcpy(values.data(), all, values.size() * sizeof(int), cudaMemcpyDeviceToHost);
    int wrong = 0;
    for (int value : values) wrong += value != LAUNCHES;
    printf("RESULT wrong %d\n", wrong);
}
