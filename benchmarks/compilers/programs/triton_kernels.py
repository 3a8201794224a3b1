"""Six Triton kernels, each checked against PyTorch on the CPU. Arguments name the ones to run."""

import sys

import torch
import triton
import triton.language as tl

LAUNCHES = 3


@triton.jit
def row_softmax(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < columns
    x = tl.load(x_ptr + offsets, mask=inside, other=-float("inf"))
    weights = tl.exp(x - tl.max(x, 0))
    tl.store(out_ptr + offsets, weights / tl.sum(weights, 0), mask=inside)


@triton.jit
def rms_norm(x_ptr, scale_ptr, out_ptr, COLUMNS: tl.constexpr):
    columns = tl.arange(0, COLUMNS)
    offsets = tl.program_id(0) * COLUMNS + columns
    x = tl.load(x_ptr + offsets).to(tl.float32)
    x *= tl.rsqrt(tl.sum(x * x, 0) / COLUMNS + 1e-6)
    tl.store(out_ptr + offsets, (x * tl.load(scale_ptr + columns)).to(tl.float16))


@triton.jit
def embed_tokens(table_ptr, tokens_ptr, out_ptr, WIDTH: tl.constexpr):
    position = tl.program_id(0)
    columns = tl.arange(0, WIDTH)
    token = tl.load(tokens_ptr + position)
    tl.store(out_ptr + position * WIDTH + columns, tl.load(table_ptr + token * WIDTH + columns))


@triton.jit
def column_sums(x_ptr, out_ptr, columns, ROWS: tl.constexpr):
    column = tl.program_id(0)
    x = tl.load(x_ptr + tl.arange(0, ROWS) * columns + column)
    tl.store(out_ptr + column, tl.sum(x, 0))


@triton.jit
def matrix_product(a_ptr, b_ptr, out_ptr, n, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inner = tl.arange(0, DEPTH)
    a_ptrs = a_ptr + rows[:, None] * n + inner[None, :]
    b_ptrs = b_ptr + inner[:, None] * n + columns[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(0, n, DEPTH):
        total = tl.dot(tl.load(a_ptrs), tl.load(b_ptrs), total)
        a_ptrs += DEPTH
        b_ptrs += DEPTH * n
    tl.store(out_ptr + rows[:, None] * n + columns[None, :], total.to(tl.float16))


@triton.jit
def flash_attention(
    q_ptr, k_ptr, v_ptr, out_ptr, length, scale, QUERIES: tl.constexpr, KEYS: tl.constexpr, WIDTH: tl.constexpr
):
    features = tl.program_id(1) * length * WIDTH + tl.arange(0, WIDTH)
    queries = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    q = tl.load(q_ptr + queries[:, None] * WIDTH + features[None, :])
    peak = tl.full((QUERIES,), -float("inf"), tl.float32)
    weight_sum = tl.zeros((QUERIES,), tl.float32)
    total = tl.zeros((QUERIES, WIDTH), tl.float32)
    for start in range(0, length, KEYS):
        offsets = (start + tl.arange(0, KEYS))[:, None] * WIDTH + features[None, :]
        scores = tl.dot(q, tl.trans(tl.load(k_ptr + offsets))) * scale
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        decay = tl.exp(peak - new_peak)
        weight_sum = weight_sum * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(tl.float16), tl.load(v_ptr + offsets), total * decay[:, None])
        peak = new_peak
    tl.store(out_ptr + queries[:, None] * WIDTH + features[None, :], (total / weight_sum[:, None]).to(tl.float16))


def check(kernel, grid, inputs, expected, *scalars, **options):
    tensors = [tensor.cuda() for tensor in inputs]
    out = torch.empty(expected.shape, dtype=inputs[0].dtype, device="cuda")
    for _ in range(LAUNCHES):
        kernel[grid](*tensors, out, *scalars, **options)
    assert torch.dist(out.cpu().float(), expected) < 0.005 * expected.norm()


def check_row_softmax():
    x = torch.randn(8192, 1000)
    check(row_softmax, (8192,), [x], x.softmax(1), 1000, BLOCK=1024)


def check_rms_norm():
    x, scale = torch.randn(4096, 4096).half(), torch.rand(4096)
    expected = torch.nn.functional.rms_norm(x.float(), (4096,), scale, 1e-6)
    check(rms_norm, (4096,), [x, scale], expected, COLUMNS=4096, num_warps=8)


def check_embed_tokens():
    table, tokens = torch.randn(16384, 512), torch.randint(16384, (24576,))
    check(embed_tokens, (24576,), [table, tokens], table[tokens], WIDTH=512)


def check_column_sums():
    x = torch.rand(2048, 4096)
    check(column_sums, (4096,), [x], x.sum(0), 4096, ROWS=2048)


def check_matrix_product():
    a, b = torch.randn(2048, 2048).half(), torch.randn(2048, 2048).half()
    check(matrix_product, (16, 16), [a, b], a.float() @ b.float(), 2048, TILE=128, DEPTH=64, num_warps=8, num_stages=3)


def check_flash_attention():
    inputs = [torch.randn(2, 16, 1024, 64).half() for _ in "qkv"]
    expected = torch.nn.functional.scaled_dot_product_attention(*(tensor.float() for tensor in inputs))
    check(flash_attention, (8, 32), inputs, expected, 1024, 64**-0.5, QUERIES=128, KEYS=64, WIDTH=64, num_warps=8)


if __name__ == "__main__":
    torch.manual_seed(0)
    cases = [
        check_row_softmax,
        check_rms_norm,
        check_embed_tokens,
        check_column_sums,
        check_matrix_product,
        check_flash_attention,
    ]
    chosen = [case for case in cases if case.__name__.removeprefix("check_") in sys.argv] or cases
    for case in chosen:
        case()
    print("CHECKED", len(chosen))
