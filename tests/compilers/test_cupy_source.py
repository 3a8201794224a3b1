"""Where the C++ of CuPy's kernels was written, and what its parameters are. None of this needs CuPy."""

import types

import pytest

from workbench.analysis.bugs import suggest_cure
from workbench.capture.cpp_parameters import describe_parameters
from workbench.capture.cupy import pool
from workbench.capture.cupy.lines import SOURCE_NAME, relocate_lines
from workbench.capture.cupy.literals import find_places
from workbench.model.profile import Bug, BugThread, Line
from workbench.ptx.parser import parse
from workbench.ptx.scrub import Sources

HEAD = 'extern "C" __global__ void k(float* x) {'


def run_script(folder, script):
    """Run a script that sets `code`, and return that and the script's path."""
    path = folder / "script.py"
    path.write_text(script)
    exec(script, names := {"__file__": str(path)})
    return names["code"], str(path)


def place(folder, script, word):
    """Return the file and line that the source's line with this word is given."""
    code, path = run_script(folder, script)
    source = f"#include <cupy/carray.cuh>\n{code}"
    number = next(at for at, line in enumerate(source.split("\n"), 1) if word in line)
    found = find_places(source, [path]).get(number)
    return found and (found.file.rpartition("/")[2], found.line)


@pytest.mark.parametrize(
    "script",
    [
        f"code = r'''\n{HEAD}\n  x[0] = 1;\n\n  x[1] = 7;\n}}'''",
        f"code = '''\\\n{HEAD}\n  printf(\"%d\\\\n\", 1);\n  x[1] = 7;\n}}'''",
        f"code = ('{HEAD}\\n'\n  # a comment\n  'x[0] = 1;\\nx[0] = 1;\\n'\n  'x[1] = 7;\\n}}')",
        f"code = f'''\n{HEAD}{{\n  x[0] = {{2 + 3}};\n  x[{{0 + 1}}] = 7;\n}}}}'''",
        f"code = '''\n{HEAD}{{\n  x[0] = {{n}};\n  x[1] = 7;\n}}}}'''.format(n=4)",
        f"code = '''\n{HEAD}\n  x[0] = 5 %% %(n)d;\n  x[1] = 7;\n}}''' % dict(n=4)",
        f"import string\ncode = string.Template('''{HEAD}\n  $body\n  x[1] = 7;\n}}''').substitute(body='a;\\nb;')",
        f"code = '''{HEAD}\n  x[0] = ''' + str(3) + ''';\n  x[1] = 7;\n}}'''",
        f"import textwrap\ncode = textwrap.dedent('''\n    {HEAD}\n      x[1] = 7;\n    }}''')",
        f"other = '''{HEAD}\n  x[1] = 8;\n}}'''\ncode = '''{HEAD}\n  x[1] = 7;\n}}'''",
        f"n = '8'\nother = f'''{HEAD}{{\n  x[1] = {{n}};\n}}}}'''\ncode = '''{HEAD}\n  x[1] = 7;\n}}'''",
    ],
)
def test_a_line_is_found_however_its_string_was_written(tmp_path, script):
    expected = next(at for at, line in enumerate(script.split("\n"), 1) if "= 7" in line)
    assert place(tmp_path, script, "= 7") == ("script.py", expected)


@pytest.mark.parametrize(
    "script",
    [
        f"other = '''{HEAD}\n  x[1] = 7;\n}}'''\ncode = '''{HEAD}\n  x[1] = 7;\n}}'''",
        f"code = '''{HEAD}\n  x[1] = SEVEN;\n}}'''.replace('SEVEN', '7')",
        f"code = f'''{HEAD}{{\n  {{\"x[1] = \" + str(7)}};\n}}}}'''",
    ],
)
def test_a_line_in_doubt_is_given_no_place(tmp_path, script):
    assert place(tmp_path, script, "= 7") is None


def test_text_that_was_read_from_a_file_has_that_files_lines(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/k.cu").write_text(f"// first\n\n{HEAD}\n  x[1] = 7;\n}}\n")
    script = "import pathlib\ncode = (pathlib.Path(__file__).parent / 'kernels' / 'k.cu').read_text()  # RawKernel"
    assert place(tmp_path, script, "= 7") == ("k.cu", 4)


def test_a_profile_keeps_only_the_device_code_of_a_script(tmp_path):
    script = f"def make(key='hunter2'):\n  return '''{HEAD}\n  printf(\"secret\");\n}}''', 'hunter3'\ncode = make()[0]"
    code, path = run_script(tmp_path, script)
    ptx = f""".version 8.0\n.target sm_90\n.address_size 64\n.entry k() {{
        .loc 1 2 3
        .loc 2 9 1, function_name $L, inlined_at 1 2 3
        ret;\n}}\n.file 1 "/tmp/{SOURCE_NAME}"\n.file 2 "cuda/std/limits"\n"""
    sources = Sources(parse(relocate_lines(ptx, code, "k", [path])))
    assert sources.is_cpp
    assert sources.code().sources == {"script.py": {2: HEAD, 3: '  printf("…");', 4: "}"}}
    assert sources.code().ptx[0].line == Line("script.py", 3)
    assert sources.named(path) == sources.named("script.py") == ["script.py"]
    assert sources.read_around({Line("script.py", 3)}) == sources.code().sources
    assert sources.read_around({Line("script.py", 5)}) == {}


def test_a_bug_in_a_string_of_cpp_has_its_cure_in_cpp():
    thread = BugThread(Line("script.py", 3), "barrier", (0, 0, 0), (0, 0, 0))
    assert "__syncthreads()" in suggest_cure(Bug("barrier", "k", thread, thread, is_cpp=True))


@pytest.mark.parametrize(
    ("source", "entry", "expected"),
    [
        ("__global__ void __launch_bounds__(64) k(const float *__restrict__ x, int n) {}", "k", "x:float32 n:"),
        ("typedef double T;\n__global__ void k(T x[], /* a, b */ uint8_t* y) {}", "k", "x:float64 y:uint8"),
        ("__global__ void k(const CArray<thrust::complex<float>, 2, 0, 1> x) {}", "k", "x:complex64"),
        ("template <class T> __global__ void scale(T* v) {}", "_Z5scaleIdEvPT_", "v:float64"),
        ("__global__ void k(PARAMETERS, int n) {}", "k", ""),
        ("__global__ void k(\n#ifdef A\nfloat* a,\n#endif\nint n) {}", "k", ""),
        ("__global__ void k(float* a) {}\n__global__ void k(int* b) {}", "_Z1kPf", ""),
        ("__global__ void k() {}", "k", ""),
    ],
)
def test_parameters_are_described_unless_they_are_in_doubt(source, entry, expected):
    assert " ".join(f"{item.name}:{item.dtype}" for item in describe_parameters(source, entry)) == expected


def test_the_record_of_blocks_stays_small(monkeypatch):
    monkeypatch.setattr(pool, "_blocks", {})
    addresses, installed = iter(range(512, 1 << 40, 512)), []

    def malloc(size):
        return types.SimpleNamespace(ptr=next(addresses), mem=types.SimpleNamespace())

    cuda = types.SimpleNamespace(get_allocator=lambda: malloc, set_allocator=installed.append)
    default = types.SimpleNamespace(malloc=malloc)
    pool.watch_allocations(types.SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: default))
    kept = installed[0](100)
    for _ in range(20_000):
        installed[0](100)
    assert len(pool._blocks) < 5000
    assert pool.find_block(kept.ptr + 99) == range(512, 612)
