"""Inlining of device calls."""

import numpy as np
import pytest

from tests.ptx.small import count_up, find, flatten, list_opcodes, make_ptx
from workbench.model.errors import Unsupported
from workbench.ptx.syntax import Location


def define(name, body):
    """Write a device function from `%v` to `%v`."""
    return f""".func (.param .b32 result) {name}(.param .b32 value) {{
        .reg .b32 %v; .reg .pred %q; ld.param.u32 %v, [value]; {body} st.param.b32 [result], %v; ret; }}"""


def call(name, register):
    return f"""{{ .param .b32 in; .param .b32 out; st.param.b32 [in], {register};
        call.uni (out), {name}, (in); ld.param.b32 {register}, [out]; }}"""


def apply(*names):
    """Write a kernel's body that puts `x` through these functions."""
    return "ld.global.u32 %r1, [%xt];" + "".join(call(name, "%r1") for name in names) + "st.global.u32 [%yt], %r1;"


def test_nested_and_repeated_calls_with_early_returns_compute_the_same():
    halve_large = "setp.gt.u32 %q, %v, 9; @%q bra large; st.param.b32 [result], %v; ret; large: shr.u32 %v, %v, 1;"
    functions = define("shrink", halve_large) + define("outer", call("shrink", "%v") + "add.u32 %v, %v, 3;")
    body = apply("outer", "shrink")

    def shrink(value):
        return value // 2 if value > 9 else value

    kernel = flatten(body, functions)
    expected = [shrink(shrink(value) + 3) for value in range(32)]
    assert count_up().run(kernel) == count_up().run(make_ptx(body, functions)) == expected
    assert list(kernel.module.functions) == ["k"]
    assert ("call" in list_opcodes(kernel.function.instructions), kernel.function.variables) == (False, ())


@pytest.mark.parametrize(("kind", "expected"), [("s8", -1), ("u8", 255), ("s16", 511)])
def test_a_narrow_argument_is_extended_as_its_load_says(kind, expected):
    kernel = flatten(
        "mov.u32 %r1, 511;" + call("f", "%r1") + "st.u32 [%yt], %r1;", define("f", f"ld.param.{kind} %v, [value];")
    )
    assert count_up(dtype=np.int32).run(kernel) == [expected] * 32


def test_copies_share_a_functions_shared_memory_but_not_its_local_memory():
    kernel = flatten(apply("f", "f"), define("f", ".shared .b32 tile[32]; .local .b32 own[2];"))
    assert sorted(variable.space for variable in kernel.function.variables) == ["local", "local", "shared"]


def test_a_pointer_is_followed_through_a_call():
    function = ".func f(.param .b64 to) { .reg .b64 %a; ld.param.u64 %a, [to]; st.u32 [%a], 1; ret; }"
    [access] = flatten("{ .param .b64 in; st.param.b64 [in], %yt; call f, (in); }", function).accesses.values()
    assert (access.space, access.buffers(2)) == ("global", [1])


def test_an_inlined_line_remembers_the_line_that_called_it():
    before = '.file 1 "a.py"\n' + define("f", "\n.loc 1 2 0\nnot.b32 %v, %v;")
    kernel = flatten("\n.loc 1 9 0\n" + apply("f"), before)
    assert find(kernel, "not.b32").location == Location("a.py", 2, Location("a.py", 9))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (define("f", call("f", "%v")), "recursive"),
        (define("f", "ld.param.u16 %v, [value+2];"), "in other pieces"),
        (define("f", "mov.u32 %v, value;"), "takes the address"),
        (define("f", "call %v, (value), prototype;"), "through a pointer"),
        (".extern .func (.param .b32 result) f(.param .b32 value);", "calls f, which has no PTX"),
    ],
)
def test_a_call_that_cannot_be_inlined_is_named(function, cause):
    with pytest.raises(Unsupported, match=cause):
        flatten(apply("f"), function)
