"""Puts advice, which is written for Numba, into the words of CUDA C++, CuPy or Triton, and says how to set options."""

import re

from workbench.model.profile import CUDA_CPP, CUPY, OWN_PTX, TORCH_COMPILE, TRITON, Change, Kernel

_IN_CPP = {
    "swap the indices, as in column, row = cuda.grid(2) and then array[row, column]": (
        "take the column from x and the row from y, and then use array[row * width + column]"
    ),
    "Try cuda.jit(fastmath=True), on device functions too,": "Try --use_fast_math, or intrinsics such as __expf,",
    "Remove max_registers or launch_bounds from cuda.jit, or set max_registers=255": (
        "Remove __launch_bounds__ and -maxrregcount"
    ),
    "Raise or remove max_registers or launch_bounds": "Raise or remove __launch_bounds__ or -maxrregcount",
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
    ", or write d ** 2 with an integer": "",
    "such as (32, 33)": "such as tile[32][33]",
    "cuda.atomic.add, min, max or cas": "atomicAdd, atomicMin, atomicMax or atomicCAS",
    "cuda.atomic.add(array, index, 0)": "atomicAdd(&array[index], 0)",
    "a cuda.shared.array": "a __shared__ array",
    "cuda.shared.array": "a __shared__ array",
    "cuda.syncthreads()": "__syncthreads()",
    "cuda.syncwarp()": "__syncwarp()",
    "cuda.threadfence()": "__threadfence()",
}
_IN_CUPY = _IN_CPP | {
    "Try cuda.jit(fastmath=True), on device functions too,": (
        'Try options=("--use_fast_math",), or intrinsics such as __expf,'
    ),
    'cuda.jit(shared_memory_carveout="MaxL1")': "kernel.preferred_shared_memory_carveout = 0",
    'cuda.jit(shared_memory_carveout="MaxShared")': "kernel.preferred_shared_memory_carveout = 100",
}
_IN_TRITON = {
    "make them larger, or let each thread handle several elements": "raise the BLOCK size",
    "Use larger blocks, such as 128 or 256 threads": "Raise num_warps, and the BLOCK size with it",
    "Use smaller shared arrays, or more threads in a block for the same ones": (
        "Lower num_stages or the BLOCK sizes, or raise num_warps"
    ),
    "Use smaller blocks, or keep fewer values alive at once": "Lower num_warps and the BLOCK sizes",
    "Time a cap with": "Lower the BLOCK sizes or raise num_warps, so that a thread holds less. Or time a cap with",
    "use float32, shorter unrolled loops, or two kernels": "lower the BLOCK sizes, or raise num_warps",
    "Raise or remove max_registers or launch_bounds": "Lower the BLOCK sizes, or raise or remove maxnreg",
    "Remove max_registers or launch_bounds from cuda.jit, or set max_registers=255": "Launch it with maxnreg=255",
    "An option of cuda.jit": "An option",
    "cuda.jit(max_registers=": "kernel[grid](..., maxnreg=",
}
_PHRASES = {CUDA_CPP: _IN_CPP, CUPY: _IN_CUPY, TRITON: _IN_TRITON}

_SET_ATTRIBUTE = "cuFuncSetAttribute({function}, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, {{percent}})"
# For each compiler: how to cap the registers, and how to set shared memory's share of the cache.
_OPTIONS = {
    CUDA_CPP: (
        "Put __maxnreg__({cap}) before the kernel's name, in place of any __launch_bounds__.",
        "Call cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, {percent}) before the "
        "launch.",
    ),
    CUPY: (
        'Give the kernel options=("--maxrregcount={cap}",), and remove any __launch_bounds__.',
        "Set the RawKernel's preferred_shared_memory_carveout to {percent}.",
    ),
    TRITON: (
        "Launch it as kernel[grid](..., maxnreg={cap}), or put maxnreg={cap} in its triton.Config.",
        "Triton has no option for it. Take compiled = kernel[grid](...), and call the driver's "
        f"{_SET_ATTRIBUTE.format(function='compiled.function')}.",
    ),
    OWN_PTX: (
        "Put .maxnreg {cap} after the parameters of its .entry, in place of any .maxntid and .minnctapersm.",
        f"Call {_SET_ATTRIBUTE.format(function='kernel')} before the launch.",
    ),
}


def explain_change(change: Change, kernel: Kernel) -> str:
    """Say how to set a register cap or a cache preference on a kernel that no Numba compiled."""
    compiler, first = kernel.compiler, ""
    if compiler == TORCH_COMPILE:
        compiler = TRITON
        first = "torch.compile wrote this kernel, so first copy it from what TORCH_LOGS=output_code prints. "
    elif compiler == CUPY and kernel.name.startswith("cupy_"):
        first = "CuPy wrote this kernel, so first write it as a RawKernel. "
    for_cap, for_cache = _OPTIONS.get(compiler, _OPTIONS[CUDA_CPP])
    if change.max_registers:
        return first + for_cap.format(cap=change.max_registers)
    return first + for_cache.format(percent=0 if change.prefer == "l1" else 100)


def put_in_language(advice: str, compiler: str) -> str:
    """Reword advice for a compiler's language. Where two phrases fit, the longer is replaced."""
    if not (phrases := _PHRASES.get(compiler)):
        return advice
    pattern = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    return re.sub(pattern, lambda phrase: phrases[phrase[0]], advice)


def put_in_cpp(advice: str) -> str:
    """Reword advice for CUDA C++."""
    return put_in_language(advice, CUDA_CPP)
