"""Six functions that `torch.compile` makes a kernel of, each checked against PyTorch on the CPU."""

import torch
from torch.nn import functional

LAUNCHES = 3
NO_AUTOTUNING = {"triton.autotune_pointwise": False, "dynamic_scale_rblock": False}  # every run has the same kernels


def bias_gelu(x, bias):
    return functional.gelu(x + bias)


def residual_norm(x, residual, scale):
    return functional.layer_norm(x + residual, scale.shape, scale)


def swiglu(x):
    gate, value = x.chunk(2, dim=1)
    return functional.silu(gate) * value


def token_losses(logits, labels):
    return functional.cross_entropy(logits, labels, reduction="none")


def add_transposed(x, y):
    return x + y.t()


def pooled_relu(images):
    return functional.avg_pool2d(images.relu(), 2)


def check(function, *inputs):
    compiled = torch.compile(function, options=NO_AUTOTUNING)
    tensors = [tensor.cuda() for tensor in inputs]
    for _ in range(LAUNCHES):
        out = compiled(*tensors)
    expected = function(*inputs).float()
    assert torch.dist(out.cpu().float(), expected) < 0.01 * expected.norm()


if __name__ == "__main__":
    torch.manual_seed(0)
    x, y, row = torch.randn(8192, 1024), torch.randn(8192, 1024), torch.rand(1024)
    wide = torch.randn(4096, 4096)
    check(bias_gelu, x, row)
    check(residual_norm, x, y, row)
    check(swiglu, torch.cat([wide, wide.flip(0)]).bfloat16())
    check(token_losses, wide, torch.randint(4096, (4096,)))
    check(add_transposed, x, y.view(1024, 8192))
    check(pooled_relu, wide.view(16, 64, 128, 128))
    print("CHECKED 6")
