"""What is read from a cubin, and that its PTX is built again into the same machine code."""

import random

import pytest
from cuda.core import Linker, LinkerOptions, ObjectCode

from workbench.model.errors import Unsupported
from workbench.ptx import cubin as cubins
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.linking import link
from workbench.ptx.parser import parse
from workbench.ptx.ptxas import assemble, find_tool, with_options
from workbench.ptx.ptxas_options import split_options
from workbench.ptx.sass import disassemble, number_instructions
from workbench.ptx.scrub import Sources

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"
LOADS = "\n".join(f"ld.volatile.global.f32 %f{n}, [%rd0+{4 * n}];" for n in range(48))
STORES = "\n".join(f"st.volatile.global.f32 [%rd0+{4 * n}], %f{47 - n};" for n in range(48))
PTX = f"""{HEADER}
.visible .global .align 4 .u32 counter;
.global .align 4 .f32 scale = 2.0;
.const .align 4 .f32 table[3] = {{1.0, 2.0, 3.0}};
.visible .shared .align 4 .f32 tile[32];
.visible .entry k(.param .u64 out)
{{
.reg .f32 %f<50>; .reg .b64 %rd<1>;
.loc 1 3 0
ld.param.u64 %rd0, [out];
{LOADS}
ld.global.f32 %f48, [scale]; ld.const.f32 %f49, [table+4];
mul.f32 %f0, %f0, %f48; add.f32 %f0, %f0, %f49; div.rn.f32 %f1, %f1, %f2;
st.volatile.shared.f32 [tile], %f1; red.global.add.u32 [counter], 1;
{STORES}
ret;
}}
.file 1 "k.py"
"""


def flatten(ptx):
    return FlatKernel.of(parse(ptx), "k", [bytes(8)], [])


def build(*options, cap=None):
    return assemble(with_options(PTX, options), "k", cap)


def test_a_cubin_lists_its_kernels_and_variables():
    for cubin in (build().cubin, build("-c").cubin, build("-arch=sm_100").cubin):
        assert cubins.list_entries(cubin) == {"k"}
        assert cubins.list_variables(cubin) == {"counter": 4, "scale": 4, "table": 12}
        assert cubins.read_code(cubin, "k") and not cubins.read_code(cubin, "other")


@pytest.mark.parametrize(
    "options",
    ["-fmad false", "-O 1", "--maxrregcount=32", "-dlcm=cg -warn-spills", "-c", "--gpu-name sm_90", "-g -ret-end"],
)
def test_a_cubins_ptx_and_options_give_its_code_again(options):
    original = build(*options.split()).cubin
    assert cubins.read_code(original, "k") != cubins.read_code(build().cubin, "k")
    found = cubins.read_ptxas_options(original)
    assert not {"-v", "-lineinfo", "-warn-spills"} & set(found)
    again = assemble(with_options(cubins.read_embedded_ptx(original), found), "k").cubin
    assert cubins.read_code(again, "k") == cubins.read_code(original, "k")


def test_a_cubin_without_a_note_still_names_its_gpu():
    assert cubins.read_ptxas_options(build("-arch=sm_90").cubin.replace(b"tkinfo", b"------")) == ["-arch=sm_90"]
    assert assemble(with_options(PTX.replace("sm_80", "sm_90a"), ["-arch=sm_90"]), "k").cubin


def test_a_given_cap_wins_over_the_originals():
    capped = build("-maxrregcount", "32")
    assert capped.resources.registers == cubins.read_register_cap(capped.cubin) == 32
    assert build("-maxrregcount=32", cap=40).resources.registers == 40
    assert build("-maxrregcount=32", cap=255).resources.registers > 48


def test_options_pass_through_linking_and_flattening_but_not_into_a_profile(tmp_path):
    ptxas = tmp_path / 'odd "name"; é' / "ptxas"
    ptxas.parent.mkdir()
    ptxas.write_text(f'#!/bin/sh\nexec {find_tool("ptxas")} -maxrregcount=32 "$@"\n')
    ptxas.chmod(0o755)
    ptx = with_options(with_options(PTX, ["-O0"]), ["-fmad=false"], str(ptxas))
    text = flatten(link([ptx, HEADER + ".global .u32 other;"])).text()
    assert split_options(text)[1].words == ("-fmad=false",)
    assert assemble(text, "k").resources.registers == 32
    assert "ptxas" not in repr(Sources(parse(text)).code())
    ptxas.unlink()
    assert assemble(text, "k", 255).resources.registers > 48


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a", "sm_100", "sm_120"])
@pytest.mark.parametrize("has_nvlink", [True, False])
def test_relocatable_code_is_linked_as_nvjitlink_links_it(architecture, has_nvlink, tmp_path):
    ptx = PTX.replace("sm_80", architecture).replace("8.0", "8.8")
    options = LinkerOptions(arch=architecture, lineinfo=True)
    original = bytes(Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code)
    (tmp_path / "ptxas").symlink_to(find_tool("ptxas"))
    built = assemble(with_options(ptx, ["-c"], None if has_nvlink else str(tmp_path / "ptxas")), "k")
    assert built.cubin[16] == 2  # ET_EXEC
    assert cubins.read_code(built.cubin, "k") == cubins.read_code(original, "k")
    assert built.resources.static_shared_bytes == 128


def test_a_linkers_refusal_names_no_folder():
    with pytest.raises(Unsupported, match="counter") as refusal:
        assemble(with_options(PTX.replace(".visible .global", ".extern .global"), ["-c"]), "k")
    assert "/" not in str(refusal.value)


def test_linked_code_is_disassembled_apart_from_its_subroutines():
    code = disassemble(number_instructions(flatten(with_options(PTX, ["-c"]))).text(), "k", None)
    instructions = [item for block in code.blocks for item in block.instructions]
    assert sum(item.opcode == "STG" for item in instructions) == 48
    [call] = [item for item in instructions if item.is_call]
    assert code.subroutines[call.target]
    assert not any(item.opcode == "RET" for item in instructions)


def test_damaged_cubins_are_read_without_raising():
    whole, numbers = build("-c").cubin, random.Random(0)
    damaged = [b"", b"\x7fELF", PTX.encode(), *(whole[:size] for size in range(0, len(whole), 997))]
    for _ in range(200):
        damaged.append(bytes(numbers.choice([0, 255]) if numbers.random() < 0.01 else byte for byte in whole))
    for cubin in damaged:
        assert isinstance(cubins.list_entries(cubin), set) and isinstance(cubins.list_variables(cubin), dict)
        assert isinstance(cubins.read_code(cubin, "k"), bytes) and isinstance(cubins.read_ptxas_options(cubin), list)
        assert isinstance(cubins.read_embedded_ptx(cubin), str | None)
