"""The parser and the writer."""

import struct

import pytest

from tests.ptx.others import NAMES, read_ptx
from tests.ptx.small import HEADER, count_up, make_ptx
from workbench.model.errors import Unsupported
from workbench.ptx.parser import parse, parse_instructions
from workbench.ptx.ptxas import assemble
from workbench.ptx.syntax import Immediate, Location, Register, Symbol
from workbench.ptx.writer import write, write_instruction

DECLARATIONS = """
.extern .func (.param .b32 status) vprintf(.param .b64 format, .param .b64 values);
.extern .shared .align 16 .b8 dynamic[];
.visible .global .align 4 .u32 table[3] = {1, 2, 3};
.const .f32 half = 0f3F000000;"""


def parse_last(body, before=""):
    """Parse a kernel, and return the instruction before its `ret`."""
    return parse(make_ptx(body, before)).functions["k"].instructions[-2]


@pytest.mark.parametrize(
    "text",
    [
        "@!%p1 st.global.v2.f32 [%yt+8], {%f1, %f2};",
        "setp.lt.and.s32 %p1|%p2, %r1, -1, !%p3;",
        "ld.shared::cta.u32 %r1, [dynamic+-4];",
        "mov.u64 %d1, table+8;",
        "mov.b64 {%r1, _}, %d1;",
        "fma.rn.f32 %f1, %f2, 0f3F800000, 1.5e-3;",
        "call.uni (status), vprintf, (format, values);",
        "membar.gl;",
        "tex.2d.v4.f32.f32 {%f1, %f2, %f3, %f4}|%p1, [%d1, {%f5, %f6}];",
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d1, {%r1, %r2}], [%r3];",
        "vmad.s32.s32.u32.sat %r1, %r2.h0, %r3.b1, -%r4;",
        "ld.global.u32 %r1, table[%r2+1];",
    ],
)
def test_an_instruction_is_written_as_it_was_read(text):
    assert write_instruction(parse_last(text, DECLARATIONS)) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [("10", 10), ("-010", -8), ("0x1F", 31), ("0b101U", 5), ("0f3F800000", 0x3F800000), ("2.5e1", 25.0), ("0", 0)],
)
def test_a_literal_has_its_value(text, value):
    assert Immediate(text).value == value


def test_declarations_survive_the_round_trip_and_ptxas_accepts_the_result():
    ptx = make_ptx('.local .align 8 .b8 scratch[16]; .pragma "nounroll";', DECLARATIONS)
    ptx = ptx.replace(".u64 y)", ".u64 .ptr .global .align 4 y) .maxntid 256, 1, 1")
    module = parse(ptx)
    again = parse(write(module))
    assert [(item.name, item.size_bytes) for item in module.variables] == [("dynamic", 0), ("table", 12), ("half", 4)]
    assert again.variables == module.variables
    assert again.functions["vprintf"] == module.functions["vprintf"]
    kernel = again.functions["k"]
    assert (kernel.params[1].attributes, kernel.params[1].align) == (".ptr .global .align 4", None)
    assert (kernel.directives, kernel.variables[0].align) == ((".maxntid 256, 1, 1",), 8)
    assert '.pragma "nounroll";' in write(again)
    assert assemble(write(again), "k").resources.registers > 0


@pytest.mark.parametrize(
    ("text", "folded"),
    [
        ("mov.b32 %r1, (1 << 4) | 3 * 2;", "mov.b32 %r1, 22;"),
        ("mov.b32 %r1, ~010;", "mov.b32 %r1, -9;"),
        ("mov.b32 %r1, -7 / 2;", "mov.b32 %r1, -7/2;"),
        ("ld.u32 %r1, [ %x + 32 - 4 * 4 ];", "ld.u32 %r1, [%x+16];"),
        ("mov.u64 %d1, table + 2 * 4;", "mov.u64 %d1, table+8;"),
    ],
)
def test_an_expression_is_worked_out_unless_its_type_decides_its_value(text, folded):
    assert write_instruction(parse_last(text, DECLARATIONS)) == folded


def test_arrays_of_several_dimensions_and_vectors_keep_their_values():
    before = ".const .u32 grid[][3] = {{1}, {4, 5, 6}}; .global .v2 .u32 pair = {10, 20}, other = {30, 40};"
    body = """.reg .v2 .b32 v; ld.global.v2.u32 v, [other]; rem.u32 %r1, %t, 6; mov.u64 %d1, grid;
        mad.wide.u32 %d1, %r1, 4, %d1; ld.const.u32 v.x, [%d1]; add.u32 %r1, v.x, v.y; st.u32 [%yt], %r1;"""
    assert count_up().run(write(parse(make_ptx(body, before))))[:6] == [41, 40, 40, 44, 45, 46]


RARE = """.version 8.3
.target sm_90, texmode_independent
.address_size 64
.pragma "nounroll";
.global .texref image;
.global .samplerref sampler = { addr_mode_0 = clamp_to_border, filter_mode = nearest };
.global .surfref surface;
.global .attribute(.managed) .u32 one = 1, some[4] = {2, 3};
.global .u64 places[] = { generic(some)+4, one };
.func (.reg .b32 twice) double(.reg .b32 once) { add.s32 twice, once, once; ret; }
.func poke(.param .b64 at) { .reg .b64 d; ld.param.b64 d, [at]; st.u32 [d], 1; ret; }
.func nudge(.param .b64 at);
.alias nudge, poke;
.visible .entry k(.param .u64 x) .maxntid 64 .pragma "nounroll"; {
    .reg .b64 d<3>; .reg .b32 r<4>; .reg .v4 .f32 v; .reg .f32 f; .reg .pred p; .local .u32 slot0;
    ld.param.u64 d0, [x]; ld.global.u32 r1, some[1]; setp.gt.s32 p, r1, 2 > 1 ? 3 : -7 / 2;
    cvt.rn.f32.s32 f, r1; mul.f32 f, f, 1.0 / 4.0;
    tex.1d.v4.f32.f32 v|p, [image, sampler, {f}]; suq.width.b32 r2, [surface];
    call (r3), double, (r2);
    { .param .b64 at; st.param.b64 [at], d0; call nudge, (at); }
    @ !p st.global.v4.f32 [d0 + 16], v;
    st.local.u32 [slot0], r3; ld.local.u32 r3, [slot0]; st .global .u32 [d0], r3;
    ret;
}"""


@pytest.mark.parametrize("name", ["rare", *NAMES])
def test_ptx_that_is_written_back_gives_the_same_machine_code(name):
    ptx = RARE if name == "rare" else read_ptx(name)
    original, written = (read_code(assemble(text, "").cubin) for text in (ptx, write(parse(ptx))))
    assert original
    assert written == original


def read_code(cubin):
    """Give the bytes of each function in a cubin, by the name of its section."""
    [table], (count, names_at) = struct.unpack_from("<Q", cubin, 0x28), struct.unpack_from("<HH", cubin, 0x3C)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + 64 * number) for number in range(count)]
    names = cubin[headers[names_at][1] :]
    sections = {names[name:].partition(b"\0")[0]: cubin[start : start + size] for name, start, size in headers}
    return {name: code for name, code in sections.items() if name.startswith(b".text")}


def test_nested_scopes_keep_their_own_registers_and_labels():
    scope = """{ .reg .b32 %r1; mov.u32 %r1, 0;
        again: add.u32 %r1, %r1, 1; add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r1, 3; @%p1 bra again; }"""
    ptx = make_ptx(f"mov.u32 %r1, 100; mov.u32 %r2, 0; {scope} {scope} add.u32 %r1, %r1, %r2; st.u32 [%yt], %r1;")
    assert count_up().run(write(parse(ptx))) == [106] * 32


def test_a_location_has_its_caller_and_line_zero_stays_with_the_line_before():
    files = '.file 1 "/work/kernel.py"\n.file 2 "/work//helper.py"'
    body = "\n.loc 1 7 1\n.loc 2 3 1, function_name $name, inlined_at 1 7 1\n.loc 1 0 0\nmembar.gl;"
    assert parse_last(body, files).location == Location("/work//helper.py", 3, Location("/work/kernel.py", 7))


def test_a_path_outside_ascii_survives_the_round_trip():
    module = parse(make_ptx("\n.loc 1 7 1\nmembar.gl;", r'.file 1 "/caf\303\251/a\"b.py"'))
    assert parse(write(module)).functions["k"].instructions[-2].location == Location('/café/a"b.py', 7)


def test_joined_modules_each_number_their_own_files():
    first, second = (f'{HEADER}.func {name}() {{\n.loc 1 5 0\nret; }}\n.file 1 "{name}.py"\n' for name in "fg")
    functions = parse(first + second).functions
    assert [functions[name].instructions[0].location.file for name in "fg"] == ["f.py", "g.py"]


@pytest.mark.parametrize(
    ("ptx", "cause"),
    [
        (HEADER + "/* two\nlines */ .entry k() {\nadd.u32 a b; }", "line 6 of the PTX: add.u32 a b"),
        (HEADER + ".entry k() { ld.u32 a, [b; }", "ld.u32 a"),
        (HEADER + ".entry k() { ret", "ends in the middle"),
        (HEADER + ".global .b7 image;", "b7"),
        (".entry k() { ret; }", "no .version"),
    ],
)
def test_what_cannot_be_parsed_is_named(ptx, cause):
    with pytest.raises(Unsupported, match=cause):
        parse(ptx)


def test_a_snippet_that_is_parsed_again_gives_new_instructions_with_their_own_registers_and_location():
    text, place = "mov.u64 %rd1, table;", Location("a.py", 3)
    [first], [again] = (parse_instructions(text, {"%rd1": "b64"}, location) for location in (None, place))
    [shadowed] = parse_instructions(text, {"%rd1": "b64", "table": "b64"}, None)
    assert first is not again and (first.location, again.location) == (None, place)
    assert (again.operands[1], shadowed.operands[1]) == (Symbol("table"), Register("table"))
