"""The memory-only, math-only and empty variants."""

import numpy as np
import pytest

from tests.ptx.small import GATHER, ROOT, SmallLaunch, count_up, find, flatten, list_opcodes
from workbench.model.errors import DeviceError, Unsupported
from workbench.ptx.passes.ablation import plan_ablation
from workbench.ptx.passes.empty import add_ballast, empty_kernel
from workbench.ptx.passes.math_only import math_only
from workbench.ptx.passes.memory_only import memory_only
from workbench.ptx.ptxas import assemble

# Halve x[t] until it is 0.
HALVING = """ld.global.u32 %r1, [%xt];
    top: shr.u32 %r1, %r1, 1; setp.ne.u32 %p1, %r1, 0; @%p1 bra top;
    st.global.u32 [%yt], %r1;"""


def make_plan(body):
    kernel = flatten(body)
    return plan_ablation(kernel, set(range(kernel.flow.end)))


def make_memory_only(body):
    plan = make_plan(body)
    return memory_only(plan, plan.accesses)


def count_steps(launch, kernel):
    launch.run(kernel, 0)
    return launch.device.last_steps


@pytest.mark.parametrize(("body", "cause"), [("mov.u32 %r1, %clock;", "reads the clock"), ("call vprintf;", "prints")])
def test_a_kernel_cannot_be_ablated_if_it_reads_the_clock_or_prints_in_a_block_that_ran(body, cause):
    kernel = flatten(f"{ROOT} @%p1 ret; {body}", ".extern .func vprintf();")
    assert len(plan_ablation(kernel, {0}).accesses) == 2
    with pytest.raises(Unsupported, match=cause):
        plan_ablation(kernel, {0, 1})


def test_memory_only_drops_the_math_and_stores_what_it_loaded():
    variant = make_memory_only(ROOT)
    assert "sqrt" not in list_opcodes(variant.function.instructions)
    assert count_up().run(variant, 0) == list(range(32))


def test_memory_only_still_goes_where_a_loaded_index_points():
    launch = count_up()
    launch.x[5] = 1000
    with pytest.raises(DeviceError, match=r"thread \(5, 0, 0\).*read of 4 bytes at offset 4,000"):
        launch.run(make_memory_only(GATHER), 0)


def test_memory_only_keeps_a_branch_round_an_access():
    variant = make_memory_only("setp.ge.u32 %p1, %t, 3; @%p1 ret; st.global.u32 [%yt], 7;")
    assert count_up().run(variant, 0) == [7] * 3 + [0] * 29


def test_memory_only_skips_a_loop_of_math_and_keeps_barriers():
    variant = make_memory_only(HALVING + "bar.sync 0;")
    assert {"shr", "bar"} & set(list_opcodes(variant.function.instructions)) == {"bar"}
    assert count_up().run(variant, 0) == list(range(32))


def test_memory_only_keeps_only_the_accesses_asked_for():
    plan = make_plan(ROOT)
    variant = memory_only(plan, {find(plan.program, "ld.global")})
    assert find(variant, "ld.global").operands == find(plan.program, "ld.global").operands
    assert count_up().run(variant, 0) == [0] * 32


@pytest.mark.parametrize("store", ["st.global.f32 [%yt], %f3;", "atom.global.add.f32 %f4, [%yt], %f3;"])
def test_math_only_keeps_the_math_and_touches_no_memory(store):
    variant = math_only(make_plan(ROOT.replace("st.global.f32 [%yt], %f3;", store)), {})
    assert "sqrt" in list_opcodes(variant.function.instructions)
    one_item = SmallLaunch(np.ones(1, np.float32))  # so a real access by any other thread would fault
    assert one_item.run(variant, 0) == [0]


def test_math_only_computes_with_the_values_that_it_is_given():
    plan = make_plan("ld.global.v2.u32 {%r1, %r2}, [%x]; sub.u32 %r3, %r1, %r2; setp.eq.u32 %p1, %r3, 5; @%p1 trap;")
    load = find(plan.program, "ld.global")
    count_up().run(math_only(plan, {load: [2, 7]}), 0)
    with pytest.raises(DeviceError, match="trap"):
        count_up().run(math_only(plan, {load: [7, 2]}), 0)


def test_math_only_really_loads_what_decides_how_long_a_loop_runs():
    variant = math_only(make_plan(HALVING), {})
    short, long = (count_steps(SmallLaunch(np.full(32, value, np.uint32)), variant) for value in (1, 1 << 10))
    assert long - short >= 32 * 10 * 3


def test_the_empty_kernel_takes_a_variants_parameters_and_does_nothing():
    empty = empty_kernel(flatten(ROOT).module, "k")
    assert (len(empty.function.params), empty.accesses) == (3, {})
    assert count_up().run(empty, 0) == [0] * 32


def test_ballast_never_runs_but_takes_the_originals_registers():
    names = [f"%v{number}" for number in range(40)]
    loads = "".join(f"ld.volatile.global.u32 {name}, [%xt];" for name in names)
    stores = "".join(f"st.volatile.global.u32 [%yt], {name};" for name in names)
    plan = make_plan(f".reg .b32 %v<40>; start: {loads} {stores}")
    variant = memory_only(plan, set())
    ballasted = add_ballast(variant, plan.program)
    assert count_up().run(ballasted, 0) == [0] * 32
    light, heavy = (assemble(each.text(), "k").resources.registers for each in (variant, ballasted))
    assert light < 40 <= heavy
