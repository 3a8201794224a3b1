"""CuPy's adapter, with CuPy's own code and compilers. The emulator stands in for the GPU."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SCRIPT = HERE / "programs/cupy_kernels.py"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy")]


def run(script, cache):
    command = [sys.executable, str(HERE / "cupy_on_emulator.py"), str(script)]
    environment = {**os.environ, "CUPY_CACHE_DIR": str(cache)}
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {kernel["entry"]: kernel for kernel in json.loads(done.stdout)}


def run_text(folder, text):
    (folder / "script.py").write_text(f"import cupy as cp\n{text}")
    return run(folder / "script.py", folder / "cache")


def find_line(word):
    return next(f"{SCRIPT.name}:{at}" for at, line in enumerate(SCRIPT.read_text().split("\n"), 1) if word in line)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_every_kind_of_kernel_is_rebuilt_with_its_lines_whether_or_not_it_was_cached(tmp_path):
    kernels = run(SCRIPT, tmp_path)
    assert len(kernels) == 10 == len(cached := {path: path.read_bytes() for path in tmp_path.iterdir()})
    for entry, kernel in kernels.items():
        assert kernel["has_same_code"] and kernel["follows_pointers"] and kernel["is_cpp"], entry
        assert kernel["compiler"] == "cupy" and "float32" in kernel["dtypes"], entry
    row_norm = kernels["row_norm"]
    assert row_norm["accesses"] == [find_line("pow("), find_line("sqrt(s")]
    assert (row_norm["params"], row_norm["max_registers"]) == (["x", "y", "rows", "cols"], 24)
    assert kernels["_Z5scaleIfEvPT_"]["accesses"] == [find_line("*= {FACTOR}")]
    assert kernels["shift"]["accesses"] == ["cupy_shift.cu:4"]
    assert kernels["squared_difference"]["accesses"] == [find_line("T d ="), find_line("c = d * d")]
    assert (list(kernels["l2norm"]["sources"]), kernels["l2norm"]["sizes"]) == (["l2norm.cu"], [256, 32])
    assert "hunter2" not in json.dumps(kernels)
    assert run(SCRIPT, tmp_path) == kernels
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == cached


def test_headers_assertions_and_line_directives_keep_their_lines(tmp_path):
    (tmp_path / "put.cuh").write_text("__device__ void put(float* x) {\n  x[1] = 2;\n}\n")
    script = f'''import os
os.chdir({str(tmp_path)!r})
kernel = cp.RawKernel("""#include <put.cuh>
#line 100
extern "C" __global__ void k(float* x) {{
  x[0] = 1;
  put(x);
  assert(x);
}}""", "k", options=("-I.", "--use_fast_math"))
kernel.compile()
os.chdir("/")
kernel((1,), (1,), (cp.empty(2, "f4"),))
'''
    assert run_text(tmp_path, script)["k"]["accesses"] == ["put.cuh:2", "script.py:7"]


def test_only_live_blocks_of_the_default_pool_are_found(tmp_path):
    script = """from workbench.capture.cupy.pool import find_block
pool = cp.get_default_memory_pool()
assert cp.cuda.get_allocator().__self__ is pool and cp.empty(0).size == 0
start = cp.empty(4096, "u1").data.ptr
assert find_block(start) is None
first, second = cp.empty(100, "u1"), cp.empty(1000, "u1")
assert find_block(start + 99) == range(start, start + 100) and find_block(start + 100) is None
assert find_block(start + 600) == range(start + 512, start + 1512)
del first, second
with cp.cuda.using_allocator(pool.malloc):
    unseen = cp.empty(4096, "u1")
assert unseen.data.ptr == start and find_block(start) is None and find_block(start + 600) is None
"""
    assert run_text(tmp_path, script) == {}
