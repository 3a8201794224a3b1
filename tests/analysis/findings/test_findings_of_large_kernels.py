"""The work that findings take grows in step with the kernel."""

import sys

import pytest

from tests.profiles import DEVICE, kernel
from workbench.analysis.findings import findings
from workbench.model.profile import Code, Figure, Line, LineCost, ListedInstruction


def branches(count):
    return ["def k(a):", "    s = a[0] * 0.5", *(f"    if s > {n}: s = s * a[{n}] - 1" for n in range(count))]


def chain(count):
    return ["def k(a):", "    s0 = a[0] * 0.5", *(f"    s{n + 1} = s{n} * a[{n}]" for n in range(count))]


def calls(count):
    callee = ["def f(x):", "    y = x * 0.5", "    return y"]
    return [*callee, "def k(a):", "    s = a[0]", *(f"    s += f(s * a[{n}])" for n in range(count))]


def functions(count):
    callers = (line for n in range(count) for line in (f"def f{n + 1}(x):", f"    return f{n}(x) + x"))
    return ["def f0(x):", "    return x * 0.5", *callers]


def one_statement(count):
    return [
        "def k(a):",
        "    s = a[0] * 0.5",
        "    a[0] = max(",
        *(f"        s * a[{n}]," for n in range(count)),
        "    )",
    ]


def count_steps(source):
    """Return the findings, and how many lines of Python ran to make them."""
    lines = [Line("k.py", number) for number in range(2, len(source) + 1)]
    costs = tuple(LineCost(line, {"inst_executed": 10, "mix_float64": 0.5, "widenings": 1}) for line in lines)
    large = kernel(signature="float32[:]", lines=costs)
    large.metrics.update(mix_float64=Figure(0.5, "estimated"), inst_executed=Figure(10 * len(lines), "estimated"))
    code = Code(
        tuple(ListedInstruction("mul.f64 %fd1, %fd2, %fd3;", line) for line in lines),
        {"k.py": dict(enumerate(source, 1))},
    )
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1
        return count

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        found = findings(large, DEVICE, code)
    finally:
        sys.settrace(previous)
    return found, steps


@pytest.mark.parametrize("shape", [branches, chain, calls, functions, one_statement])
def test_four_times_the_lines_take_four_times_the_work(shape):
    _, few_steps = count_steps(shape(25))
    found, many_steps = count_steps(shape(100))
    assert many_steps < 4.2 * few_steps
    [float64] = (finding for finding in found if finding.kind == "float64")
    assert float64.line == Line("k.py", 2) and "The bare 0.5 is" in float64.evidence
