"""Kernels whose regions take a known time."""

import inspect

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import types
from numba.cuda.extending import intrinsic

from workbench.model.profile import Lines


@intrinsic
def clock(context):
    def emit(target, builder, signature, arguments):
        return builder.asm(ir.FunctionType(ir.IntType(64), []), "mov.u64 $0, %clock64;", "=l,~{memory}", [], True)

    return types.int64(), emit


@cuda.jit
def spin(out, cycles):
    """It gives its own whole length, which is more than `cycles` by the loop's entry, last turn and exit."""
    before = clock()
    # gpuwb: begin spin
    start = now = clock()
    while now - start < cycles:
        now = clock()
    # gpuwb: end
    length = clock() - before
    out[cuda.grid(1)] = length


def chain(links):
    """A kernel with so many multiply-adds in a row, each needing the one before."""

    @intrinsic
    def linked(context, value):
        def emit(target, builder, signature, arguments):
            [result], kind = arguments, ir.FunctionType(ir.FloatType(), [ir.FloatType()])
            for _ in range(links):
                result = builder.asm(kind, "fma.rn.f32 $0, $1, $1, $1;", "=f,f", [result], False)
            return result

        return types.float32(value), emit

    @cuda.jit
    def chained(values):
        x = values[cuda.grid(1)]
        # gpuwb: begin chain
        y = linked(x)
        # gpuwb: end
        values[cuda.grid(1)] = y

    return chained


@cuda.jit
def chase(out, following, warming, steps):
    at = np.uint32(0)
    for _ in range(warming):
        at = following[at]
    for _ in range(steps):
        # gpuwb: begin load
        at = following[at]
        # gpuwb: end
    out[0] = at


def ring(cells, stride):
    """Each cell holds the position of the one `stride` after it."""
    return ((np.arange(cells) + stride) % cells).astype(np.uint32)


def lines_of(kernel, first_text, last_text=None):
    source, start = inspect.getsourcelines(kernel.py_func)
    first, last = (
        next(start + n for n, line in enumerate(source) if text in line)
        for text in (first_text, last_text or first_text)
    )
    return Lines(inspect.getsourcefile(kernel.py_func), first, last)
