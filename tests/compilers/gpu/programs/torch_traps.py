"""Closed kernels, and two specialisations of a Triton kernel that works in place."""

import torch
import triton
import triton.language as tl

N, LAUNCHES = 2**20, 5


@triton.jit
def add_rows(total_ptr, rows_ptr, n, ROWS: tl.constexpr):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    total = tl.load(total_ptr + offsets)
    for row in tl.static_range(ROWS):
        total += tl.load(rows_ptr + row * n + offsets)
    tl.store(total_ptr + offsets, total)


torch.manual_seed(0)
matrix, wide = torch.randn(2048, 2048).cuda(), torch.randn(4096, 4096).bfloat16().cuda()
images, filters = torch.randn(32, 64, 64, 64).cuda(), torch.randn(64, 64, 3, 3).cuda()
outputs = {}
for _ in range(LAUNCHES):
    outputs["float32"] = matrix @ matrix
    outputs["bfloat16"] = wide @ wide
    outputs["convolution"] = torch.nn.functional.conv2d(images, filters, padding=1)
    outputs["sigmoid"] = images.sigmoid()
for name, output in outputs.items():
    print("RESULT", name, f"{output.cpu().double().abs().mean():.6g}")

total, rows = torch.zeros(N).cuda(), torch.ones(3 * N).cuda()
for _ in range(LAUNCHES):
    add_rows[(N // 1024,)](total, rows, N, ROWS=1)
    add_rows[(N // 1024,)](total, rows, N, ROWS=3)
print("RESULT in-place", total.cpu().double().mean().item())
