"""Real ptxas and nvdisasm, for GPUs other than the one at hand. Those that this ptxas lacks are skipped."""

import functools
import subprocess

import pytest

from workbench.analysis.kernel.architectures import ARCHITECTURES
from workbench.measure.timing import _READ
from workbench.model.errors import Unsupported
from workbench.ptx import nvdisasm
from workbench.ptx import sass as machine
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.parser import parse
from workbench.ptx.passes.counting import instrument
from workbench.ptx.ptxas import assemble, find_tool, module_header

KERNEL = """.visible .entry k(.param .u64 data) {
    .reg .b64 address, wide; .reg .b32 thread, slot; .reg .f32 x, y; .reg .b32 halves;
    .shared .align 8 .b8 cells[256];
    ld.param.u64 address, [data]; mov.u32 thread, %tid.x; mad.wide.u32 address, thread, 8, address;
    BODY
    ret;
}"""
THROUGH_SHARED = """
    ld.global.u64 wide, [address]; mov.u32 slot, cells; mad.lo.u32 slot, thread, 8, slot;
    st.shared.u64 [slot], wide; bar.sync 0; ld.shared.u64 wide, [cells]; st.global.u64 [address], wide;"""


@functools.cache
def ptxas_help():
    return subprocess.run([find_tool("ptxas"), "--help"], capture_output=True, text=True, check=True).stdout


def ptx_for(cc, body):
    if "'sm_{}{}'".format(*cc) not in ptxas_help():
        pytest.skip("this ptxas does not know the GPU")
    return module_header(cc) + KERNEL.replace("BODY", body)


def sass_for(cc, body):
    return [item for block in machine.disassemble(ptx_for(cc, body), "k", None).blocks for item in block.instructions]


@pytest.mark.parametrize("cc", [cc for cc in ARCHITECTURES if cc >= (5, 0)], ids=str)
def test_the_cache_flush_and_the_counting_pass_assemble_for_every_gpu(cc):
    module = parse(ptx_for(cc, THROUGH_SHARED))
    program = FlatKernel.of(module, "k", [(4096).to_bytes(8, "little")], [range(4096, 8192)])
    assert assemble(instrument(program).program.text(), "k").resources.static_shared_bytes >= 256
    assert assemble(module_header(cc) + _READ, "gpuwb_read").resources.registers > 0


@pytest.mark.parametrize("cc", [(8, 0), (9, 0), (12, 0)], ids=str)
def test_a_constant_that_is_moved_through_the_half_unit_is_not_arithmetic(cc):
    stores = "".join(f"mov.f32 x, {n}.7; st.volatile.global.f32 [address+{4 * n}], x;" for n in range(8))
    sass = sass_for(cc, stores)
    assert "HFMA2" in {item.opcode for item in sass}
    assert "float32" not in {item.kind for item in sass}


@pytest.mark.parametrize("cc", [(8, 0), (9, 0), (12, 0)], ids=str)
def test_a_real_half_precision_multiply_add_is_arithmetic(cc):
    squares = "fma.rn.f16x2 halves, halves, halves, halves;" * 4
    sass = sass_for(cc, f"ld.global.b32 halves, [address]; {squares} st.global.b32 [address], halves;")
    assert [item.kind for item in sass].count("float32") == 4


def test_volatile_local_accesses_from_a_newer_compiler_assemble():
    body = ".local .b32 cell; st.volatile.local.b32 [cell], thread;"
    assert assemble(ptx_for((7, 5), body), "k").cubin


def test_paired_instructions_and_jumps_are_read_in_pascals_sass():
    code = machine._parse_listing("""
        /*0008*/         {         FADD R2, R3, R4 ;
        /*0010*/                   SSY `(.L_x_0)         }
        /*0018*/         {    @!P0 LDG.E R3, [R4] ;
        /*0028*/               @P1 SYNC (*"BRANCH_TARGETS .L_x_0"*)        }
        /*0030*/                   CAL `($slow) ;
        /*0038*/                   SYNC (*"BRANCH_TARGETS .L_x_0"*);
.L_x_0:
        /*0048*/                   EXIT ;""")
    kinds = [[item.kind for item in block.instructions] for block in code.blocks]
    assert kinds == [["float32", "control", "memory", "control"], ["control", "control"], ["control"]]
    assert [code.successors(number) for number in range(3)] == [[1, 2], [2], []]
    assert code.blocks[1].instructions[0].is_call


@pytest.fixture
def refusing_nvdisasm(tmp_path, monkeypatch):
    tool = tmp_path / "nvdisasm"
    tool.write_text("#!/bin/sh\necho 'nvdisasm fatal   : CUDA architecture \"SM70\" is deprecated.' >&2; exit 1\n")
    tool.chmod(0o755)
    monkeypatch.setattr(nvdisasm, "find_tool", lambda _: str(tool))
    return str(tool)


@pytest.mark.parametrize("variable", ["PATH", "CUDA_HOME", "CONDA_PREFIX"])
def test_a_toolkits_nvdisasm_is_used_where_the_first_refuses(refusing_nvdisasm, tmp_path, monkeypatch, variable):
    folder = tmp_path / "toolkit/bin"
    folder.mkdir(parents=True)
    (folder / "nvdisasm").symlink_to(find_tool("nvdisasm"))
    cubin = assemble(ptx_for((7, 5), ""), "k").cubin
    monkeypatch.setenv(variable, str(folder if variable == "PATH" else folder.parent))
    assert str(folder / "nvdisasm") in nvdisasm.find_disassemblers()[1:]
    assert "EXIT" in nvdisasm.read_sass(cubin)


def test_a_refusal_by_every_nvdisasm_gives_its_reason(refusing_nvdisasm, monkeypatch):
    monkeypatch.setattr(nvdisasm, "find_disassemblers", lambda: [refusing_nvdisasm])
    with pytest.raises(Unsupported, match=r'"SM70" is deprecated\. gpuwb doctor gives the fix'):
        nvdisasm.read_sass(b"")
