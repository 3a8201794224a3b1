"""A correct softmax, whose reductions go through shared memory."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < columns
    x = tl.load(x_ptr + offsets, mask=inside, other=-float("inf"))
    weights = tl.exp(x - tl.max(x, 0))
    tl.store(out_ptr + offsets, weights / tl.sum(weights, 0), mask=inside)


x, out = torch.randn(64, 1000), torch.empty(64, 1000, device="cuda")
softmax[(64,)](x.cuda(), out, 1000, BLOCK=1024)
print("RESULT right", torch.allclose(out.cpu(), x.softmax(1), atol=1e-6))
