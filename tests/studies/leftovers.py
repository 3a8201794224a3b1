"""Studies that keep arrays in many ways. With `blocks=1` each leaves half of its results uncomputed."""

import functools
import types

import numba
import numpy as np
from numba import cuda

import workbench

N, BLOCK = 64, 32
VALUES = np.arange(1, N + 1, dtype=np.float32)
X, ZEROS = cuda.to_device(VALUES), cuda.to_device(np.zeros_like(VALUES))
FORMS = {}


def form(function):
    FORMS[function.__name__] = function
    return function


@cuda.jit
def double(x, out):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = 2 * x[i]


@cuda.jit
def count_up(out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = 0
        for _ in range(i + 1):
            out[i] += out[i] * 0 + 1


def doubled(blocks, out, x=X):
    double[blocks, BLOCK](x, out)
    return out


def new(size=N):
    return cuda.device_array(size, np.float32)


def keeping(name, out, x=X):
    FORMS[name] = lambda blocks: doubled(blocks, out, x)


keeping("device_output", new())
keeping("zeroed_output", cuda.to_device(np.zeros_like(VALUES)))
keeping("host_output", np.zeros_like(VALUES))
keeping("managed_output", cuda.managed_array(N, np.float32))
keeping("kept_zero_answers", new(), ZEROS)
keeping("partly_unwritten", new(N + 8))
FORMS["zero_answers"] = lambda blocks: doubled(blocks, new(), ZEROS)
FORMS["mapped_zero_answers"] = lambda blocks: doubled(blocks, cuda.mapped_array(N, np.float32), ZEROS)
FORMS["pinned_zero_answers"] = lambda blocks: doubled(blocks, cuda.pinned_array(N, np.float32), ZEROS)
FORMS["out_hint"] = lambda blocks: doubled(blocks, cuda.Out(np.zeros_like(VALUES)), ZEROS).value
FORMS["new_host_output"] = lambda blocks: doubled(blocks, np.empty(N + 8, np.float32))
FORMS["input_returned"] = lambda blocks: (X, VALUES, doubled(blocks, new()))

KEPT = types.SimpleNamespace(
    scratch=new(),
    skipped=new(),
    silent=new(),
    joined=np.zeros(N),
    in_place=cuda.to_device(VALUES),
    made=None,
    last=None,
)


@functools.cache
def cached(name):
    return np.zeros_like(VALUES) if "host" in name else cuda.to_device(np.zeros_like(VALUES))


@functools.lru_cache(maxsize=1)
def made_by_kernel():
    return doubled(2, new())


@form
def cached_output(blocks):
    count_up[blocks, BLOCK](cached("device"))
    return cached("device").copy_to_host()


@form
def cached_host_output(blocks):
    out = doubled(2, new())
    out[: blocks * BLOCK].copy_to_host(cached("host")[: blocks * BLOCK])
    return cached("host")


@form
def assigned_on_host(blocks):
    KEPT.joined[: blocks * BLOCK] = doubled(2, new()).copy_to_host()[: blocks * BLOCK]
    return KEPT.joined.sum()


@form
def put_away_afterwards(blocks):
    KEPT.last = doubled(blocks, new() if KEPT.last is None else KEPT.last)
    return KEPT.last


@form
def scratch(blocks):
    return doubled(2, new(), doubled(blocks, KEPT.scratch))


@form
def skipped_launch(blocks):
    if blocks > 1:
        doubled(blocks, KEPT.skipped)
    return doubled(2, new(), KEPT.skipped)


@form
def in_place(blocks):
    return doubled(blocks, KEPT.in_place, KEPT.in_place)


@form
def cached_input(blocks):
    return doubled(blocks, new(), made_by_kernel())


@form
def global_input_made_once(blocks):
    if KEPT.made is None:
        KEPT.made = new()
        count_up[2, BLOCK](KEPT.made)
    return KEPT.made, doubled(blocks, new(), KEPT.made)


@numba.njit
def ones():
    values = np.empty(N, np.float32)
    values[:] = 1
    return values


@form
def input_compiled_for_the_cpu(blocks):
    return doubled(blocks, new(), cuda.to_device(ones()))


@form
def silent_zero_answers(blocks):
    doubled(blocks, new(N + 8), ZEROS)


@form
def silent_scratch(blocks):
    doubled(blocks, KEPT.silent)
    double[4, BLOCK // 2](KEPT.silent, new())


@form
def silent_zeroed_output(blocks):
    """`blocks=3` may skip the zeros, since its output starts as zeros."""
    values = cuda.to_device(np.where(VALUES <= 48, VALUES, 0))
    double[blocks, 16 if blocks == 3 else BLOCK](values, cuda.to_device(np.zeros_like(VALUES)))


@workbench.study(problem={"name": list(FORMS)}, options={"blocks": [2, 1, 3]})
def study(name, blocks):
    return FORMS[name](blocks)
