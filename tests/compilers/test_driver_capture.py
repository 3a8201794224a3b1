"""The parts of capturing at the driver that need no compiler."""

import ast
import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

import workbench.analysis
from workbench.analysis.languages import _IN_CPP, put_in_cpp
from workbench.capture.launch import Snapshot, relocate_params
from workbench.devices.emulator import Emulator
from workbench.measure.replay import encode_words
from workbench.ptx.cpp_source import is_users_cpp_file, name_parameters, read_cpp_source
from workbench.ptx.linking import extract_kernel
from workbench.ptx.parser import parse
from workbench.ptx.ptxas import assemble
from workbench.ptx.syntax import with_callers
from workbench.ptx.writer import write
from workbench.system.elf import load_symbols

SOURCE = """\
#define HD __host__ __device__
const char *token = "secret {";
template <class T, int N = 2>
__global__ void __launch_bounds__(256) scale(Pair<T, int> pair, float values[4], const int *__restrict__ n = 0) {
    if (*n) { printf("}%d", '}'); }  /* { */
}
HD float twice(float x) {
    return 2 * x;
}
int main() {
    login("secret");
    each([=] __device__ (int i) {
        out[i] = 1;
    }, R"(secret)");
}
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a.cu").write_text(SOURCE, newline="\r\n")
    return str(tmp_path / "a.cu")


@pytest.mark.parametrize(("line", "kept"), [(5, [3, 4, 5, 6]), (8, [8]), (13, [12, 13, 14])])
def test_only_device_code_is_kept_of_a_cpp_file(source, line, kept):
    texts = read_cpp_source(source, {line})
    assert list(texts) == kept and not any("secret" in text for text in texts.values())


def test_parameters_are_named_as_in_the_source(source):
    assert name_parameters(source, 5) == ["pair", "values", "n"]


def test_headers_of_cuda_are_not_the_users(tmp_path):
    for name, is_users in ("include/mine.cuh", True), ("cuda-13.0/bin/../targets/x86_64-linux/include/x.h", False):
        (tmp_path / "cuda-13.0/bin").mkdir(parents=True, exist_ok=True)
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("int x;")
        assert is_users_cpp_file(str(tmp_path / name)) == is_users


def test_pointers_are_moved_inside_a_struct():
    def words(*values):
        return b"".join(value.to_bytes(8, "little") for value in values)

    moved = {range(0x7000, 0x7100): range(0x9000, 0x9100)}
    params = words(5, 0x7010, 0x7100, 0x7101) + b"tail", (0x7000).to_bytes(4, "little")
    assert relocate_params(params, moved) == (words(5, 0x9010, 0x9100, 0x7101) + b"tail", params[1])


def test_a_pointer_to_an_arrays_end_stays_so_though_another_array_starts_there():
    buffers = range(0x7000, 0x7200), range(0x7200, 0x7400), range(0x8000, 0x8200)
    copies = tuple(np.full(0x200, value, np.uint8) for value in (1, 2, 3))
    device, params = Emulator(), encode_words(*(buffer.start for buffer in buffers))
    launch = Snapshot(device, None, params, buffers, ("first", "last", "out"), copies).open()
    launch.restore()
    first, last, out = (int.from_bytes(param, "little") for param in launch.params)
    assert last - first == 0x200 and set(device.read(first, 0x200)) == {1}
    assert (set(device.read(last, 0x200)), set(device.read(out, 0x200))) == ({2}, {3})


def test_a_library_of_addresses_is_found_by_its_name():
    add, negate = (ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(f) for f in (lambda x: x + 1, lambda x: -x))
    addresses = {name: ctypes.cast(f, ctypes.c_void_p).value for name, f in (("add", add), ("negate", negate))}
    load_symbols("libgpuwb-test.so.1", addresses)
    library = ctypes.CDLL("libgpuwb-test.so.1")
    assert (library.add(1), library.negate(3), hasattr(library, "other")) == (2, -3, False)


def test_advice_for_any_compiler_has_words_for_cpp():
    folder = Path(workbench.analysis.__file__).parent
    only_numbas = re.compile(r"gufunc|local\.array|give each thread a column|record|Numba")
    texts = [
        node.value
        for name in ("bugs", "findings/memory", "findings/resources", "findings/arithmetic", "findings/launch")
        for node in ast.walk(ast.parse((folder / f"{name}.py").read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and not only_numbas.search(node.value)
    ]
    left = [text for text in texts if re.search(r"\bcuda\.\w", put_in_cpp(text))]
    assert left == ['cuda.jit(shared_memory_carveout="']  # the start of an f-string
    assert [phrase for phrase in _IN_CPP if "carveout" not in phrase and not any(phrase in t for t in texts)] == []


INLINED = """
.version 8.0
.target sm_90
.address_size 64
.global .u32 used, unused;
.visible .entry other() { st.global.u32 [unused], 1; ret; }
.visible .entry twice() {
    .loc 1 10 5
    .loc 2 3 1, function_name $name, inlined_at 1 10 5
    st.global.u32 [used], 1;
    .loc 1 11 5
    .loc 2 3 1, function_name $name, inlined_at 1 11 5
    st.global.u32 [used], 2;
    ret;
}
.file 1 "mine.cu"
.file 2 "header.h"
"""


def test_a_kernel_taken_from_its_module_keeps_its_callers_lines():
    text = write(extract_kernel(parse(INLINED), "twice"), with_callers=True)
    module = parse(text)
    assert (list(module.functions), [variable.name for variable in module.variables]) == (["twice"], ["used"])
    stores = module.functions["twice"].instructions[:2]
    assert [[step.line for step in with_callers(item.location)] for item in stores] == [[3, 10], [3, 11]]
    assert assemble(text, "twice").cubin
