"""A program of three kernels, whose loads are perfect, nearly so, and wasteful."""

import numpy as np
from numba import cuda
from numba import float32 as f32

import workbench

BLOCK, COLUMNS = 256, 8


@cuda.jit
def relax(values, rounds):
    i = cuda.grid(1)
    if i < values.size:
        value = values[i]
        for _ in range(rounds):
            value = f32(0.5) * value + f32(1.0)
        values[i] = value


@cuda.jit
def blur(out, values):
    i = cuda.grid(1)
    if 0 < i < values.size - 1:
        out[i] = values[i - 1] + values[i] + values[i + 1]


@cuda.jit
def pick(out, column):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = column[i]


@workbench.study(
    problem={"n": [2**24], "rounds": [30], "picks": [1]},
    options={"table": ["rows", "columns"]},
    emulated={"n": [2**12]},
)
def program(n, rounds, picks, table):
    """`pick` reads one column of a table, which is stored by rows or by columns."""
    rows = n // COLUMNS
    values, blurred = cuda.to_device(np.zeros(n, np.float32)), cuda.to_device(np.zeros(n, np.float32))
    cells = cuda.to_device(np.ones(n, np.float32))
    column = cells[::COLUMNS] if table == "rows" else cells[:rows]
    picked = cuda.device_array(rows, np.float32)

    relax[-(-n // BLOCK), BLOCK](values, rounds)
    blur[-(-n // BLOCK), BLOCK](blurred, values)
    for _ in range(picks):
        pick[-(-rows // BLOCK), BLOCK](picked, column)

    results = blurred.copy_to_host()[1:-1:101], picked.copy_to_host()
    np.testing.assert_allclose(results[0], 6 * (1 - 0.5**rounds), rtol=1e-5)
    np.testing.assert_array_equal(results[1], 1)
    return results
