"""Lift the vertices of a mesh, and hand their memory to a renderer.

Column order is wrong: the kernel would still be right, but the renderer reads the memory a vertex at a time.
"""

import sys

import numpy as np
from numba import cuda

FIELDS = 8  # position, normal and texture coordinates


@cuda.jit
def lift(vertices, step):
    i = cuda.grid(1)
    if i < vertices.shape[0]:
        vertices[i, 2] += step


def read_heights(memory):
    return np.frombuffer(memory, np.float32)[2::FIELDS]


n = int(sys.argv[1]) if sys.argv[1:] else 4_000_000
rng = np.random.default_rng(0)
vertices = rng.random((n, FIELDS), dtype=np.float32)
d_vertices = cuda.to_device(vertices)

for _ in range(4):
    lift[(n + 255) // 256, 256](d_vertices, np.float32(0.25))

memory = d_vertices.copy_to_host().tobytes(order="A")
assert np.allclose(read_heights(memory), vertices[:, 2] + 1)

print("ok")
