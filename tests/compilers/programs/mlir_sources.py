"""Compiles for a GPU that is not there, with the patches that a GPU gets, and builds each kernel again."""

import math
from types import SimpleNamespace

from workbench.capture.kernel_sources import find_kernel_source
from workbench.capture.mlir.patches import adapt_mlir_when_imported
from workbench.ptx.cubin import read_code
from workbench.ptx.parser import list_source_files
from workbench.ptx.ptxas import assemble


def divide(a, b):
    i = cuda.grid(1)
    if i < a.size:
        a[i] = math.sqrt(a[i]) / b[i] + a[i] * b[i]


adapt_mlir_when_imported(is_emulated=False)

from numba_cuda_mlir import cuda  # noqa: E402
from numba_cuda_mlir.numba_cuda import types  # noqa: E402
from numba_cuda_mlir.numba_cuda.cudadrv import devices  # noqa: E402

context = SimpleNamespace(device=SimpleNamespace(compute_capability=(9, 0), id=0))
devices._runtime.get_or_create_context = lambda *_: context
for options in {"cache": True}, {"max_registers": 32}, {"fastmath": True}, {"lto": True}:
    metadata = cuda.jit(**options)(divide).compile((types.float32[::1],) * 2).metadata
    cubin, entry = bytes(metadata["cubin"]), metadata["func_name"]
    source = find_kernel_source(cubin + bytes(8), entry)
    is_same = read_code(assemble(source.read_ptx(), entry).cubin, entry) == read_code(cubin, entry)
    has_lines = __file__ in list_source_files(source.read_ptx())
    print(
        source.compiler,
        source.max_registers,
        "same code," if is_same else "other code,",
        "with lines" if has_lines else "without lines",
    )
