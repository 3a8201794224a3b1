"""Puts advice, which is written for Numba, into the words of CUDA C++."""

import re

# Longer phrases come first.
_IN_CPP = {
    "swap the indices, as in column, row = cuda.grid(2) and then array[row, column]": (
        "take the column from x and the row from y, and then use array[row * width + column]"
    ),
    "Try cuda.jit(fastmath=True), on device functions too,": "Try --use_fast_math, or intrinsics such as __expf,",
    "Remove max_registers or launch_bounds from cuda.jit, or set max_registers=255": (
        "Remove __launch_bounds__ and -maxrregcount"
    ),
    "An option of cuda.jit": "An option",
    'cuda.jit(shared_memory_carveout="MaxL1")': "cudaFuncSetCacheConfig(kernel, cudaFuncCachePreferL1)",
    'cuda.jit(shared_memory_carveout="MaxShared")': "cudaFuncSetCacheConfig(kernel, cudaFuncCachePreferShared)",
    "cuda.jit(max_registers=": "__maxnreg__(",
    "cuda.device_array does not clear its memory. Start from cuda.to_device(np.zeros(...))": (
        "cudaMalloc does not clear its memory. Call cudaMemset"
    ),
    "the launch's fourth number is in bytes, as in kernel[blocks, threads, 0, count * itemsize]": (
        "the launch's third number is in bytes, as in kernel<<<blocks, threads, count * sizeof(float)>>>"
    ),
    "that axis's length": "the array's length",
    "the view or the field": "the pointer",
    "such as (32, 33)": "such as tile[32][33]",
    "cuda.atomic.add, min, max or cas": "atomicAdd, atomicMin, atomicMax or atomicCAS",
    "cuda.atomic.add(array, index, 0)": "atomicAdd(&array[index], 0)",
    "a cuda.shared.array": "a __shared__ array",
    "cuda.shared.array": "a __shared__ array",
    "cuda.syncthreads()": "__syncthreads()",
    "cuda.syncwarp()": "__syncwarp()",
    "cuda.threadfence()": "__threadfence()",
}
_PHRASE = re.compile("|".join(map(re.escape, _IN_CPP)))


def put_in_cpp(advice: str) -> str:
    """Reword advice for CUDA C++."""
    return _PHRASE.sub(lambda phrase: _IN_CPP[phrase[0]], advice)
