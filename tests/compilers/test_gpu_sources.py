"""The PTX that is found for a cubin, as on a GPU, has its lines and gives the same machine code."""

import shutil
import struct
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from workbench.capture.cuda_cpp.build import build_library
from workbench.capture.cuda_cpp.sources import ProgramSources
from workbench.capture.embedded_ptx import find_embedded_source
from workbench.model.names import demangle
from workbench.model.profile import CUDA_CPP, OWN_PTX
from workbench.ptx.cubin import list_entries, read_code
from workbench.ptx.parser import list_source_files, parse
from workbench.ptx.ptxas import assemble
from workbench.system.elf import trim_elf_image

pytestmark = pytest.mark.slow
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

MAIN = """static __global__ void fill(float* first) { first[0] = 1; }
template <class T> __global__ void scale(const T* in, T* out, int n) {
    if (threadIdx.x < n) out[threadIdx.x] = in[threadIdx.x] * in[0] + in[1] / in[2];
    asm volatile("{ .reg .b32 t; /* nothing */ mov.b32 t, 0; } // at all");
}
int main() { fill<<<1, 1>>>(0); scale<float><<<1, 1>>>(0, 0, 1); }
"""
OTHER = """static __global__ void fill(float* second) { second[1] = 2; }
void other() { fill<<<1, 1>>>(0); }
"""


def build(folder, flags, other="other.cu", texts=(MAIN, OTHER)):
    """Gives the program's sources, and the cubins in its library that have kernels."""
    paths = folder / "main.cu", folder / other
    for path, text in zip(paths, texts, strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    flags = [str(paths[1]), "-Xfatbin=-compress=false", *flags.split()]
    code = build_library(str(paths[0]), flags, None, folder / "program.so")
    images = [b"\x7fELF" + part for part in (folder / "program.so").read_bytes().split(b"\x7fELF")[2:]]
    cubins = [trim_elf_image(image) for image in images if image[16:20] == struct.pack("<HH", 2, 190)]
    return ProgramSources(code), [cubin for cubin in cubins if list_entries(cubin)]


@needs_nvcc
@pytest.mark.parametrize(
    ("flags", "kernel_count"),
    [
        ("-arch=sm_90 -maxrregcount 40 --use_fast_math -Xptxas -O1,-Werror -keep-dir nowhere", 3),
        ("-gencode arch=compute_80,code=[sm_80,sm_90] -gencode arch=compute_90a,code=sm_90a -fmad=false", 9),
        ("-arch=sm_90 -rdc=true", 3),
    ],
)
def test_nvccs_ptx_is_found_for_each_kernel(flags, kernel_count, tmp_path):
    sources, cubins = build(tmp_path, flags)
    kernels = [(cubin, entry) for cubin in cubins for entry in list_entries(cubin)]
    assert len(kernels) == kernel_count
    found = set()
    for cubin, entry in kernels:
        for image in (cubin, cubin.replace(b"tkinfo", b"------")):  # as CUDA 12 makes it
            source = sources.find(image, entry)
            assert (source.compiler, source.max_registers) == (CUDA_CPP, 40 if "maxrreg" in flags else None)
            assert read_code(assemble(source.read_ptx(), entry).cubin, entry) == read_code(cubin, entry)
        place = parse(source.read_ptx()).functions[entry].instructions[0].location
        found.add((demangle(entry)[:4], Path(place.file).name, place.line, *source.params, *source.dtypes))
    assert found == {
        ("fill", "main.cu", 1, "first", "float32"),
        ("fill", "other.cu", 1, "second", "float32"),
        ("scal", "main.cu", 2, "in", "out", "n", "float32", "float32", ""),
    }
    assert sources.find(cubins[0], "a_librarys_kernel") is None


@needs_nvcc
def test_a_function_in_another_file_is_linked_in(tmp_path):
    main = "__device__ float twice(float); __global__ void k(float* a) { *a = twice(*a); } int main() {}"
    other = "__device__ float twice(float x) { return 2 * x; }"
    sources, [cubin] = build(tmp_path, "-arch=sm_90 -rdc=true", texts=(main, other))
    for image in cubin, cubin.replace(b"ptx_txt", b"-------"):
        ptx = sources.find(image, "_Z1kPf").read_ptx()
        assert {Path(path).name for path in list_source_files(ptx)} == {"main.cu", "other.cu"}
        assert read_code(assemble(ptx, "_Z1kPf").cubin, "_Z1kPf") == read_code(cubin, "_Z1kPf")


@needs_nvcc
def test_a_cubin_without_ptx_is_known_by_its_kernels(tmp_path):
    sources, cubins = build(tmp_path, "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=sm_90")
    for cubin in cubins:
        bare = cubin.replace(b"ptx_txt", b"-------")
        assert sources.find(bare, "_Z4fillPf").read_ptx() == sources.find(cubin, "_Z4fillPf").read_ptx()
        assert find_embedded_source(bare, "_Z4fillPf") is None


@needs_nvcc
def test_files_of_one_name_are_built_and_give_the_ptx_in_their_cubins(tmp_path):
    sources, cubins = build(tmp_path, "-arch=sm_90 -maxrregcount=32 -fmad=false", other="more/main.cu")
    assert len(cubins) == 2 and find_embedded_source(cubins[0], "other") is None
    for cubin in cubins:
        for entry in list_entries(cubin):
            source = sources.find(cubin, entry) or find_embedded_source(cubin, entry)
            assert (source.compiler, source.max_registers, list_source_files(source.read_ptx())) == (OWN_PTX, 32, [])
            assert read_code(assemble(source.read_ptx(), entry).cubin, entry) == read_code(cubin, entry)


@pytest.mark.skipif(not find_spec("numba_cuda_mlir"), reason="needs numba-cuda-mlir")
def test_numba_cuda_mlirs_ptx_is_found_without_the_fake_driver():
    program = Path(__file__).with_name("programs") / "mlir_sources.py"
    done = subprocess.run([sys.executable, program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lto = "numba_mlir None same code, without lines"  # nor has its own cubin any
    assert done.stdout.splitlines() == [f"numba_mlir {cap} same code, with lines" for cap in (None, 32, None)] + [lto]
