"""Launches a kernel on 4 MB in the middle of a pool's segment, which is too large for the GPU to hold twice."""

import sys

N, SHARE = 2**20, 0.55


def use_torch():
    import torch

    size = int(SHARE * torch.cuda.mem_get_info()[0])
    start = torch.empty(size, dtype=torch.uint8, device="cuda").data_ptr()  # freed at once, into the pool
    before = torch.empty(size // 2, dtype=torch.uint8, device="cuda")
    values = torch.ones(N).cuda()
    assert start == before.data_ptr() < values.data_ptr() < start + size
    for _ in range(3):
        values.mul_(2)
    return values.cpu().numpy()


def use_cupy():
    import cupy as cp
    import numpy as np

    size = int(SHARE * cp.cuda.Device().mem_info[0])
    start = cp.empty(size, np.uint8).data.ptr  # freed at once, into the pool
    before = cp.empty(size // 2, np.uint8)
    values = cp.asarray(np.ones(N, np.float32))
    assert start <= values.data.ptr < start + size, (start, size, before.data.ptr, values.data.ptr)
    for _ in range(3):
        values *= 2
    return values.get()


print("RESULT mean", {"torch": use_torch, "cupy": use_cupy}[sys.argv[1]]().mean())
