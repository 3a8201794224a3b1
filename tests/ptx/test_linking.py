"""Modules of PTX are joined by the rules of a linker."""

import pytest

from workbench.ptx.linking import link
from workbench.ptx.parser import parse
from workbench.ptx.writer import write_instruction


def module(text, version="8.0", target="sm_75"):
    return f".version {version}\n.target {target}\n.address_size 64\n{text}\n"


def list_instructions(linked, function):
    return [write_instruction(instruction) for instruction in linked.functions[function].instructions]


def test_the_first_module_gives_the_target_and_the_newest_the_version():
    linked = parse(link([module("", "8.8", "sm_90a"), module("", "10.1"), module("", "9.0")]))
    assert (linked.version, linked.target) == ("10.1", "sm_90a")


def test_private_symbols_of_one_name_are_kept_apart():
    text = """
        .global .u32 count = %d;
        .global .u64 pointer = generic(count);
        .func add() { .reg .b32 %%r<2>; ld.global.u32 %%r1, [count]; add.s32 %%r1, %%r1, 1; ret; }
        .visible .func %s() { call add; ret; }
    """
    linked = parse(link([module(text % (1, "first")), module(text % (2, "second"))]))
    assert {variable.name: variable.initializer for variable in linked.variables} == {
        "count$0": "1",
        "pointer$0": "generic(count$0)",
        "count$1": "2",
        "pointer$1": "generic(count$1)",
    }
    assert list_instructions(linked, "second") == ["call add$1;", "ret;"]
    assert list_instructions(linked, "add$1")[:2] == ["ld.global.u32 %r1, [count$1];", "add.s32 %r1, %r1, 1;"]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_a_definition_beats_a_weak_one_and_a_declaration(order):
    texts = [
        ".extern .global .u32 count; .extern .func step();",
        ".weak .global .u32 count = 1; .weak .func step() { trap; }",
        ".visible .global .u32 count = 2; .visible .func step() { ret; }",
    ]
    linked = parse(link([module(texts[number]) for number in order]))
    assert [variable.initializer for variable in linked.variables] == ["2"]
    assert list_instructions(linked, "step") == ["ret;"]


def test_a_private_function_does_not_satisfy_another_modules_declaration():
    linked = parse(link([module(".extern .func step();"), module(".func step() { ret; }")]))
    assert linked.functions["step"].body is None
