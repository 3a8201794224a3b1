"""The source of Triton's and Inductor's kernels, found from their cubins."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compilers.conftest import PROGRAMS
from tests.compilers.triton_builds import compile_kernel, import_file
from workbench.capture.triton.assembler import find_ptxas
from workbench.capture.triton.sources import TritonSources
from workbench.model.errors import Unsupported
from workbench.model.profile import TORCH_COMPILE, TRITON
from workbench.ptx import cubin
from workbench.ptx.parser import parse
from workbench.ptx.ptxas import assemble, find_tool
from workbench.ptx.scrub import Sources
from workbench.ptx.writer import write

pytestmark = pytest.mark.slow

SOFTMAX = "*fp32 *bf16 i32 i32", {"BLOCK": 256}
GENERATED = """import triton
import triton.language as tl

class triton_heuristics:
    pointwise = user_autotune = lambda **settings: lambda kernel: kernel

@triton_heuristics.{heuristic}(
    size_hints={{'x': 4096}},
    filename=__file__,
)
@triton.jit
def triton_poi_fused_mul_0(in_ptr0, out_ptr0, xnumel, XBLOCK : tl.constexpr):
    xindex = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:]
    tmp0 = tl.load(in_ptr0 + (xindex), None, eviction_policy='evict_last')
    tl.store(out_ptr0 + (xindex), tmp0 * tl.sigmoid(tmp0), None)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def kernels():
    return import_file(PROGRAMS / "triton_kernels.py")


def find(compiled, is_noted=True):
    sources = TritonSources()
    if is_noted:
        sources.note(compiled)
    return sources.find(compiled.kernel, compiled.name)


def read_code(source):
    return Sources(parse(source.read_ptx())).code()


def texts_with(code, opcode):
    lines = {item.line for item in code.ptx if opcode in item.text}
    return {code.sources[line.file][line.number].strip() for line in lines}


def test_a_kernel_has_its_parameters_and_what_it_was_specialised_for(kernels):
    source = find(compile_kernel(kernels.col_softmax, *SOFTMAX, unaligned=(1, 3), num_warps=2))
    assert source.compiler == TRITON
    assert source.params[:4] == ["x_ptr", "y_ptr", "n_rows", "n_cols"]
    assert len(source.params) == len(parse(source.read_ptx()).functions["col_softmax"].params)
    assert source.dtypes[:4] == ["float32", "", "", ""]
    assert source.signature == "float32*, unaligned bfloat16*, int32 (16n), int32, BLOCK=256, num_warps=2, num_stages=3"


def test_tritons_library_is_charged_to_the_line_that_calls_it(kernels):
    code = read_code(find(compile_kernel(kernels.layer_norm, "*fp16 *fp16 *fp16 i32", {"BLOCK": 256})))
    assert list(code.sources) == ["triton_kernels.py"]
    assert texts_with(code, "shfl") == {"return tl.sum(values, 0) / count"}


@pytest.mark.parametrize("options", [{}, {"enable_fp_fusion": False}, {"maxnreg": 24}, {"ptx_options": "-O1"}])
def test_the_rebuilt_sass_is_the_originals(kernels, options):
    compiled = compile_kernel(kernels.layer_norm, "*fp16 *fp16 *fp16 i32", {"BLOCK": 2048}, **options)
    ptx, original = find(compiled).read_ptx(), cubin.read_code(compiled.kernel, "layer_norm")
    assert len(original) > 100
    for text in ptx, write(parse(ptx)):
        assert cubin.read_code(assemble(text, "layer_norm").cubin, "layer_norm") == original


def test_the_ptxas_that_made_the_cubin_is_used_though_triton_has_another(kernels, monkeypatch):
    monkeypatch.setenv("TRITON_PTXAS_PATH", find_tool("ptxas"))
    with_toolkits = compile_kernel(kernels.col_softmax, *SOFTMAX, ptx_version=87, num_warps=1).kernel
    assert find_ptxas(with_toolkits) == find_tool("ptxas")


def test_a_register_cap_holds_for_a_kernel_whose_block_size_is_fixed(kernels):
    ptx = find(compile_kernel(kernels.col_softmax, SOFTMAX[0], {"BLOCK": 4096})).read_ptx()
    assert assemble(ptx, "col_softmax", 48).resources.registers <= 48 < assemble(ptx, "col_softmax").resources.registers


def test_a_copy_of_a_file_that_hits_the_cache_shows_its_own_lines(tmp_path):
    for name in "first.py", "second é.py":
        path = Path(shutil.copy(PROGRAMS / "triton_kernels.py", tmp_path / name))
        compiled = compile_kernel(import_file(path).col_softmax, *SOFTMAX)
    assert "first.py" in compiled.asm["ptx"]
    assert list(read_code(find(compiled)).sources) == ["second é.py"]


@pytest.mark.parametrize(("heuristic", "compiler"), [("pointwise", TORCH_COMPILE), ("user_autotune", TRITON)])
def test_a_kernel_that_another_process_compiled_is_found_in_inductors_cache(tmp_path, monkeypatch, heuristic, compiler):
    path = tmp_path / "inductor" / "ab" / f"cab{'x' * 49}.py"
    path.parent.mkdir(parents=True)
    path.write_text(GENERATED.format(heuristic=heuristic))
    with monkeypatch.context() as worker:
        worker.setenv("TRITON_CACHE_DIR", str(tmp_path / "inductor" / "triton" / "0"))
        compiled = compile_kernel(import_file(path).triton_poi_fused_mul_0, "*fp32 *fp32 i32", {"XBLOCK": 512})
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    source = find(compiled, is_noted=False)
    shutil.rmtree(tmp_path / "inductor")
    assert source.compiler == compiler
    assert "XBLOCK=512" in source.signature
    [(name, lines)] = read_code(source).sources.items()
    assert name == "inductor_kernel.py"
    assert list(lines.values()) == GENERATED.splitlines()[-5:]


def test_a_cubin_that_is_in_no_cache_has_no_source(kernels):
    compiled = compile_kernel(kernels.col_softmax, *SOFTMAX)
    assert TritonSources().find(compiled.kernel[:-1] + b"?", "col_softmax") is None


def test_a_cache_that_lacks_the_ptx_says_so(kernels, monkeypatch):
    monkeypatch.setenv("TRITON_STORE_BINARY_ONLY", "1")
    source = find(compile_kernel(kernels.col_softmax, *SOFTMAX))
    with pytest.raises(Unsupported, match="not its PTX"):
        source.read_ptx()


def test_the_adapter_waits_for_triton_and_sets_no_hook():
    program = f"""
import sys
from workbench.capture.kernel_sources import find_kernel_source
from workbench.capture.triton.patches import adapt_triton_when_imported
adapt_triton_when_imported()
assert "triton" not in sys.modules
from tests.compilers.test_triton import PROGRAMS, compile_kernel, import_file
compiled = compile_kernel(import_file(PROGRAMS / "triton_kernels.py").col_softmax, *{SOFTMAX})
assert not sys.modules["triton"].knobs.runtime.launch_enter_hook.calls
print(find_kernel_source(compiled.kernel, "col_softmax").signature)
"""
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", program], cwd=root, env=os.environ, capture_output=True, text=True)
    assert "BLOCK=256" in done.stdout, done.stderr
