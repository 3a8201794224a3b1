// Launches that are hard to capture. Each kernel reads and writes N floats, unless it says otherwise.
#include <cooperative_groups.h>
#include <cstdio>
#include <thread>
#include <vector>

constexpr int N = 1 << 20, BLOCK = 256, THREADS = 4, LAUNCHES = 5;

struct Arrays {
    int count;
    const float* in;
    char flag;
    float* out;
};

__constant__ int rows;

__global__ void through_struct(Arrays arrays) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < arrays.count) arrays.out[i] = arrays.in[i] + arrays.flag;
}

__global__ void sum_rows(const float* in, float* out) {  // reads `rows` times N floats
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float total = 0;
    for (int row = 0; row < rows; row++) total += in[row * N + i];
    out[i] = total;
}

__global__ void through_table(float** table) { table[1][blockIdx.x * blockDim.x + threadIdx.x] += 1; }

__global__ void from_threads(float* values) { values[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

__global__ void only_in_graph(float* values) { values[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

__global__ void in_updated_graph(float* values) { values[blockIdx.x * blockDim.x + threadIdx.x] += 2; }

__global__ void first_of_cluster(float* values) {  // in clusters of two blocks, it touches half of them
#if __CUDA_ARCH__ >= 900
    if (cooperative_groups::this_cluster().block_rank() == 0) values[blockIdx.x * blockDim.x + threadIdx.x] += 1;
#endif
}

float* upload(int count, float value) {
    float* array;
    cudaMalloc(&array, count * sizeof(float));
    cudaMemcpy(array, std::vector<float>(count, value).data(), count * sizeof(float), cudaMemcpyHostToDevice);
    return array;
}

void print_mean(const char* name, const float* array) {
    std::vector<float> values(N);
    cudaDeviceSynchronize();
    cudaMemcpy(values.data(), array, N * sizeof(float), cudaMemcpyDeviceToHost);
    double total = 0;
    for (float value : values) total += value;
    printf("RESULT %s %.9g\n", name, total / N);
}

void launch_from_threads() {
    std::vector<std::thread> threads;
    float* arrays[THREADS];
    for (float*& array : arrays) array = upload(N, 0);
    cudaDeviceSynchronize();
    for (float* array : arrays) {
        threads.emplace_back([array] {
            cudaStream_t stream;
            cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
            for (int k = 0; k < LAUNCHES; k++) from_threads<<<N / BLOCK, BLOCK, 0, stream>>>(array);
            cudaStreamSynchronize(stream);
        });
    }
    for (std::thread& thread : threads) thread.join();
    const char* names[THREADS] = {"thread0", "thread1", "thread2", "thread3"};
    for (int k = 0; k < THREADS; k++) print_mean(names[k], arrays[k]);
}

void launch_in_graph() {
    float* values = upload(N, 0);
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t built;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    only_in_graph<<<N / BLOCK, BLOCK, 0, stream>>>(values);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiateWithFlags(&built, graph, 0);
    for (int k = 0; k < LAUNCHES; k++) cudaGraphLaunch(built, stream);
    print_mean("graph", values);
}

void launch_in_updated_graph() {
    float* arrays[] = {upload(N, 0), upload(N, 0)};
    cudaStream_t stream;
    cudaGraph_t graphs[2];
    cudaGraphExec_t built;
    cudaGraphExecUpdateResultInfo result;
    cudaStreamCreate(&stream);
    for (int k = 0; k < 2; k++) {
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        in_updated_graph<<<N / BLOCK, BLOCK, 0, stream>>>(arrays[k]);
        cudaStreamEndCapture(stream, &graphs[k]);
    }
    cudaGraphInstantiateWithFlags(&built, graphs[0], 0);
    cudaGraphExecUpdate(built, graphs[1], &result);
    for (int k = 0; k < LAUNCHES; k++) cudaGraphLaunch(built, stream);
    print_mean("updated", arrays[1]);
}

void launch_in_clusters() {
    int has_clusters = 0;
    cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, 0);
    if (!has_clusters) return;
    float* values = upload(N, 0);
    cudaLaunchAttribute cluster = {};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim.x = 2;
    cluster.val.clusterDim.y = cluster.val.clusterDim.z = 1;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(N / BLOCK);
    config.blockDim = dim3(BLOCK);
    config.attrs = &cluster;
    config.numAttrs = 1;
    for (int k = 0; k < LAUNCHES; k++) cudaLaunchKernelEx(&config, first_of_cluster, values);
    print_mean("cluster", values);
}

int main() {
    const int row_count = 3;
    float *in = upload(row_count * N, 2), *out = upload(N, 0);
    for (int k = 0; k < LAUNCHES; k++) through_struct<<<N / BLOCK, BLOCK>>>(Arrays{N, in, 1, out});
    print_mean("struct", out);

    cudaMemcpyToSymbol(rows, &row_count, sizeof(int));
    for (int k = 0; k < LAUNCHES; k++) sum_rows<<<N / BLOCK, BLOCK>>>(in, out);
    print_mean("constant", out);

    float *pointers[] = {nullptr, upload(N, 0)}, **table;
    cudaMalloc(&table, sizeof(pointers));
    cudaMemcpy(table, pointers, sizeof(pointers), cudaMemcpyHostToDevice);
    for (int k = 0; k < LAUNCHES; k++) through_table<<<N / BLOCK, BLOCK>>>(table);
    print_mean("table", pointers[1]);

    launch_from_threads();
    launch_in_graph();
    launch_in_updated_graph();
    launch_in_clusters();
    return cudaGetLastError();
}
