// Kernels whose PTX reads more than their source does. Those named `bad_*` have one bug each.
#include <thrust/device_vector.h>
#include <thrust/extrema.h>

#define STAGE __shared__ __align__(16) float s[16]; int t = threadIdx.x; if (t < n) s[t] = x[t]; __syncthreads();

__global__ void guarded_sum(const float *x, float *out, int n) {
    STAGE
    float sum = 0;
    for (int j = 0; j < 16; j++) if (j < n) sum += s[j] * s[j];
    out[t] = sum;
}

__global__ void guarded_max(const float *x, float *out, int n) {
    STAGE
    float most = -t;
    for (int j = 0; j < 16; j++) if (j < n && s[j] > most) most = s[j];
    out[t] = most;
}

__global__ void guarded_choice(const float *x, float *out, int n) {
    STAGE
    out[t] = n <= 15 ? x[t] : s[15] + s[14];
}

__global__ void guarded_twice(const float *x, float *out, int n) {
    STAGE
    float sum = t;
    for (int j = 0; j < 16; j++) if (j < n) sum += t & 1 ? s[j] : t;
    out[t] = sum;
}

__global__ void read_by_its_writer(const float *x, float *out, int n) {
    __shared__ float s[32];
    s[threadIdx.x] = x[threadIdx.x];
    out[threadIdx.x] = n == threadIdx.x + 6 ? s[5] : 1;
}

__global__ void bad_guard(const float *x, float *out, int n) {
    STAGE
    float sum = 0;
    for (int j = 0; j < 16; j++) if (j <= n) sum += s[j];
    out[t] = sum;
}

__global__ void spare_field(float4 *p) {
    int j = (threadIdx.x + 1) % 32;
    p[threadIdx.x].w = p[j].x + p[j].y + p[j].z;
}

__global__ void bad_field(float4 *p) {
    int j = (threadIdx.x + 1) % 2;
    p[threadIdx.x].z = p[j].x + p[j].y + p[j].z;
}

struct __align__(8) Hit { float distance; bool found; };
__global__ void make_hits(Hit *hits) { hits[threadIdx.x].distance = 1; hits[threadIdx.x].found = true; }
__global__ void use_hits(const Hit *hits, float *out) {
    Hit hit = hits[threadIdx.x];
    out[threadIdx.x] = hit.found ? hit.distance : 0;
}

struct Keyed { short before; int key; short after; };
__global__ void make_keyed(Keyed *all) { all[threadIdx.x].before = all[threadIdx.x].after = all[threadIdx.x].key = 5; }
__global__ void filter(const Keyed *all, Keyed *kept) {
    if (all[threadIdx.x].key > 3) kept[threadIdx.x] = all[threadIdx.x];
}

struct Bits { unsigned low : 8, middle : 8, unused : 16; };
__global__ void bit_fields(float *out) {
    __shared__ Bits s[32];
    s[threadIdx.x].low = s[threadIdx.x].middle = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = s[31 - threadIdx.x].low + s[31 - threadIdx.x].middle;
}

__global__ void bad_transpose(const float *x, float *out) {
    __shared__ float tile[32][33];
    for (int j = 0; j < 24; j += 8) tile[threadIdx.y + j][threadIdx.x] = x[(threadIdx.y + j) * 32 + threadIdx.x];
    __syncthreads();
    for (int j = 0; j < 32; j += 8) out[(threadIdx.y + j) * 32 + threadIdx.x] = tile[threadIdx.x][threadIdx.y + j];
}

int main() {
    thrust::device_vector<int> numbers(5000, 1);
    thrust::max_element(numbers.begin(), numbers.end());
    float *x, *out;
    Hit *hits;
    cudaMalloc(&x, 4096), cudaMalloc(&out, 4096), cudaMalloc(&hits, 256), cudaMemset(x, 0, 4096);
    for (auto kernel : {guarded_sum, guarded_max, guarded_choice, guarded_twice, read_by_its_writer, bad_guard})
        kernel<<<1, 32>>>(x, out, 11);
    spare_field<<<1, 32>>>(reinterpret_cast<float4 *>(x));
    bad_field<<<1, 2>>>(reinterpret_cast<float4 *>(x));
    make_hits<<<1, 32>>>(hits);
    use_hits<<<1, 32>>>(hits, out);
    Keyed *keyed;
    cudaMalloc(&keyed, 64 * sizeof(Keyed));
    make_keyed<<<1, 32>>>(keyed);
    filter<<<1, 32>>>(keyed, keyed + 32);
    bit_fields<<<1, 32>>>(out);
    bad_transpose<<<1, dim3(32, 8)>>>(x, out);
}
