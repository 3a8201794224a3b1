"""Makes 30 steps of a kernel that is auto-tuned, in hundreds of calls, by Triton or by torch.compile."""

import sys

import torch
import triton
import triton.language as tl

N, STEPS = 2**22, 30


@triton.autotune([triton.Config({"BLOCK": block}) for block in (256, 1024)], key=[])
@triton.jit
def double_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, 2 * tl.load(x_ptr + offsets))


def double_with_triton(x):
    out = torch.empty_like(x)
    double_kernel[lambda meta: (N // meta["BLOCK"],)](x, out)
    return out


if sys.argv[1] == "triton":
    double = double_with_triton
else:
    double = torch.compile(lambda x: 2 * x, options={"max_autotune_pointwise": True})
values = torch.ones(N).cuda()
for _ in range(STEPS):
    doubled = double(values)
    torch.cuda.synchronize()
print("RESULT right", bool((doubled.cpu() == 2).all()))
