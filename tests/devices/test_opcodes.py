"""Each opcode on its edge values and on seeded random ones: the emulator against the manual, and against a GPU."""

import functools
import itertools
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.devices import exact
from tests.devices.harness import CompilingEmulator, launch, module, shape_of
from tests.devices.opcode_cases import all_cases
from workbench.devices.emulator import Emulator
from workbench.devices.emulator.instructions import floats, integers, packed_integers

THREADS = 1280
OPERANDS = "abce"
CASES = list(all_cases())
CHUNKS = [CASES[start : start + 50] for start in range(0, len(CASES), 50)]


@functools.cache
def operands_for(kinds):
    """Every pair of edge values, then random ones. Where a third is a float, many nearly cancel the product."""
    rng = np.random.default_rng(zlib.crc32(repr(kinds).encode()))
    columns = np.zeros((len(OPERANDS), THREADS), np.uint64)
    columns[: len(kinds)] = [exact.samples(kind, THREADS, rng) for kind in kinds]
    if not kinds[0].endswith("x2"):
        pairs = np.array(list(itertools.product(*map(exact.edges, kinds[:2])))).T
        count = pairs.shape[1]
        columns[: len(kinds), :count] = [*pairs, *(rng.choice(exact.edges(kind), count) for kind in kinds[2:])]
    if len(kinds) == 3 and kinds[0] in exact.FORMATS:
        with np.errstate(all="ignore"):
            a, b = exact.decode(columns[:2, -200:], kinds[0])
            columns[2, -200:] = exact.encode(-a * b, kinds[0])
    if kinds in (("f32",) * 3, ("f64",) * 3):  # halfway cases, which rounding twice gets wrong
        epsilon = np.finfo(f"f{exact.width(kinds[0]) // 8}").eps.item()
        for column, values in enumerate(([1 + epsilon] * 2, [(1 - epsilon) * epsilon / 2] * 2, [1, 1 + epsilon])):
            columns[column, -202:-200] = exact.encode(values, kinds[0])
    return columns


def register(kind, number):
    return f"%p{number}" if kind == "pred" else {16: "%h", 32: "%r", 64: "%d"}[exact.width(kind)] + str(number)


def kernel_text(device, cases, uniform=""):
    """The operands named in `uniform` are read from the last thread's place by every thread."""
    lines = [f"mad.wide.u32 %d8, %i, 8, %a0; mad.wide.u32 %d9, %i, 8, %a1; add.u64 %d10, %a1, {8 * THREADS - 8};"]
    for number, case in enumerate(cases):
        names = {"d": register(case.result, 0)}
        for position, kind in enumerate(case.inputs):
            name = names[OPERANDS[position]] = register(kind, position + 1)
            place = f"[{'%d10' if OPERANDS[position] in uniform else '%d9'}+{(4 * number + position) * 8 * THREADS}]"
            if kind == "pred":
                lines.append(f"ld.global.b32 %r9, {place}; setp.ne.u32 {name}, %r9, 0;")
            else:
                lines.append(f"ld.global.b{exact.width(kind)} {name}, {place};")
        lines.append(case.text.format(**names) if ";" in case.text else f"{case.text} {', '.join(names.values())};")
        if case.result == "pred":
            lines.append("selp.b32 %r0, 1, 0, %p0;")
        bits = exact.width(case.result)
        lines.append(f"st.global.b{bits} [%d8+{number * 8 * THREADS}], {register(f'b{bits}', 0)};")
    return module(device, "\n".join(lines))


def inputs_of(cases):
    return np.array([operands_for(case.inputs) for case in cases])


def results(device, kernel, inputs):
    empty = np.zeros((len(inputs), THREADS), np.uint64)
    return launch(device, kernel, shape_of(THREADS // 128, 128), empty, inputs)[0]


def emulated(cases, inputs, uniform=""):
    emulator = Emulator()
    return results(emulator, emulator.load(kernel_text(emulator, cases, uniform), "test"), inputs)


@functools.cache
def rows(kinds):
    columns = (exact.decode(column, kind).tolist() for column, kind in zip(operands_for(kinds), kinds, strict=False))
    return list(zip(*columns, strict=True))


def agree(case, ours, theirs):
    """Bit for bit, except that NaNs are all alike and that approximate instructions may be out by their error."""
    kind = case.result.removesuffix("x2")
    if kind not in exact.FORMATS:
        return ours == theirs
    same = np.ones(THREADS, bool)
    for shift in (0, 16) if kind != case.result else (0,):
        a, b = (exact.decode(words >> np.uint64(shift), kind).astype(np.float64) for words in (ours, theirs))
        close = np.isnan(a) & np.isnan(b) | (a.view(np.uint64) == b.view(np.uint64))
        if case.relative or case.absolute:
            last_place = 2.0 ** (1 - exact.FORMATS[kind][0])  # each side has also been rounded
            close |= np.isclose(a, b, case.relative + last_place, case.absolute)
        same &= close
    return same


def mismatches(case, ours, theirs, whose):
    lanes = np.flatnonzero(~agree(case, ours, theirs))
    lanes = [lane for lane in lanes if not case.defined or case.defined(*rows(case.inputs)[lane])]
    examples = (
        f"\n  {rows(case.inputs)[lane]}: emulator {ours[lane]:#x}, {whose} {theirs[lane]:#x}"
        for lane in lanes[:: 1 + len(lanes) // 6]
    )
    return [f"{case.text} ({len(lanes)} wrong){''.join(examples)}"] if lanes else []


def fail_on(problems):
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.fixture(autouse=True)
def no_float_warnings():
    with np.errstate(all="ignore"):
        yield


def check_against_the_manual(cases):
    problems = []
    for case, ours in zip(cases, emulated(cases, inputs_of(cases)), strict=True):
        expected = exact.encode([case.reference(*row) for row in rows(case.inputs)], case.result)
        problems += mismatches(case, ours, expected, "manual")
    fail_on(problems)


@pytest.mark.parametrize("cases", CHUNKS, ids=lambda cases: cases[0].text.split()[0])
def test_the_emulator_computes_what_the_manual_says(cases):
    check_against_the_manual(cases)


@pytest.mark.parametrize("step", [37, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("block", "uniform"), [(1, ""), (128, ""), (128, "b")])
def test_compiled_blocks_give_what_handlers_do(block, uniform, step):
    """A block of one thread runs the code for a single lane."""
    problems, emulator = [], CompilingEmulator(warps=block > 1, lanes=block == 1)
    for cases in (CASES[::step][start : start + 10] for start in range(0, len(CASES[::step]), 10)):
        inputs, empty = inputs_of(cases), np.zeros((len(cases), THREADS), np.uint64)
        kernel = emulator.load(kernel_text(emulator, cases, uniform), "test")
        compiled = launch(emulator, kernel, shape_of(THREADS // block, block), empty, inputs)[0]
        for case, ours, theirs in zip(cases, compiled, emulated(cases, inputs, uniform), strict=True):
            if not agree(case, ours, theirs).all():
                problems.append(case.text)
    fail_on(problems)


def test_every_opcode_in_the_tables_has_a_case():
    tested = {text.split(".")[0].strip() for case in CASES for text in case.text.split(";")}
    assert {*floats.OPCODES, *integers.OPCODES, *packed_integers.OPCODES} <= tested


def test_ptxas_accepts_the_cases(emulator):
    assert all(emulator.load(kernel_text(emulator, cases), "test").resources.registers for cases in CHUNKS)


@pytest.mark.gpu
def test_the_gpu_agrees_with_the_emulator(gpu):
    chunks = [[case for case in cases if case.needs <= gpu.info.compute_capability] for cases in CHUNKS]
    with ThreadPoolExecutor() as pool:
        kernels = list(pool.map(lambda cases: gpu.load(kernel_text(gpu, cases), "test"), chunks))
    problems = []
    for cases, kernel in zip(chunks, kernels, strict=True):
        inputs = inputs_of(cases)
        for case, ours, theirs in zip(cases, emulated(cases, inputs), results(gpu, kernel, inputs), strict=True):
            problems += mismatches(case, ours, theirs, "GPU")
    fail_on(problems)
