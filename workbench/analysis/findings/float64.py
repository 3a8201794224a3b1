"""Finds float64 arithmetic in a kernel whose arrays are all 32-bit or less."""

import math
import re
from collections.abc import Iterable, Iterator

from workbench.analysis.findings.evidence import KernelEvidence
from workbench.analysis.findings.finding import Finding
from workbench.analysis.findings.literals import nearest_literals
from workbench.model.profile import WARP_SIZE, Line

FLOAT32_SAVES = 0.5  # of the instructions on a line with float64

_NARROW_ARRAY = re.compile(r"(float32|float16|complex64)\[|record\(")
_NARROW_CPP_TYPE = re.compile(r"float|\b(__)?half2?\b")  # which takes in __nv_bfloat16
_WIDE_ARRAY = re.compile(r"(float64|complex128)\[")
_DOUBLE_LITERAL = re.compile(r"(?<![\w.])(?>(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?!\w)")
_MEANT = r"\b(float64|f64|double)\b"


def accidental_float64(case: KernelEvidence) -> Iterator[Finding]:
    """Find the literal or conversion that widens float32 arithmetic to float64."""
    signature = case.kernel.signature
    if not (case.code and case["mix_float64"] and _NARROW_ARRAY.search(signature)) or _WIDE_ARRAY.search(signature):
        return
    wide = [line for line, cost in case.lines.items() if cost["mix_float64"]]
    widening = [line for line, cost in case.lines.items() if cost["widenings"]]
    nearest = nearest_literals(case.code.sources)
    literals = {line: nearest.get(line) for line in (*widening, *wide)}
    literals = {line: found for line, found in literals.items() if found or not case.draws_random(line)}
    widened = not literals.keys().isdisjoint(widening)
    if "record(" in signature:  # its fields may be float64
        accidental = any(literals.get(line) for line in widening)
    else:
        accidental = any(literals.values()) or (widened and not case.mentions(_MEANT))
    if not accidental:
        return

    evidence = f"{case.shown('mix_float64')} of the instructions are float64, though no array is."
    if literal := next(filter(None, literals.values()), None):
        line, text = literal.line, literal.text
        own, wanted = ("complex128", "complex64") if text.endswith("j") else ("float64", "float32")
        evidence += f" The bare {text} is a {own}, and widens whatever it touches."
        advice = f"Write {wanted}({text}), and likewise for every other constant, unless the precision is needed."
    else:
        line = next(line for line in widening if line in literals)
        evidence += " Here a float32 meets a float64 or an integer, which widens it."
        advice = "Wrap global constants and integers in float32()."
    if "float64" in signature.split(", "):
        advice += " Pass scalar arguments as np.float32: a Python float is a float64."
    yield _make_finding(case, evidence, advice, line, [found.line for found in literals.values() if found])


def double_literals(case: KernelEvidence) -> Iterator[Finding]:
    """Find the literal that widens float arithmetic in a C++ kernel which names no double."""
    signature = case.kernel.signature
    if not case.is_cpp or not case["mix_float64"] or not _NARROW_CPP_TYPE.search(signature):
        return
    if "double" in signature or case.mentions(_MEANT):
        return
    literals = {
        line: found[0]
        for line, cost in case.lines.items()
        if cost["mix_float64"] and (found := _DOUBLE_LITERAL.search(case.source(line).partition("//")[0]))
    }
    if literals:
        line = max(literals, key=case.instructions)
        evidence = (
            f"{case.shown('mix_float64')} of the instructions are float64, though no array is. The bare "
            f"{literals[line]} is a double, and widens whatever it touches."
        )
        advice = f"Write {literals[line]}f, and likewise for every other constant, unless the precision is needed."
        yield _make_finding(case, evidence, advice, line, literals)


def _make_finding(case: KernelEvidence, evidence: str, advice: str, line: Line, among: Iterable[Line]) -> Finding:
    """Make the finding, with what float32 might gain."""
    wide = [line for line, cost in case.lines.items() if cost["mix_float64"] or cost["widenings"]]
    share = FLOAT32_SAVES * math.fsum(case.instructions(line) for line in wide)
    if case.peaks:  # where the float64 units are few, they and not the instruction count set the time
        rates = case.peaks.rates
        share = max(share, 1 - rates.float64 / (rates.ipc * WARP_SIZE * case["mix_float64"]))
    title, estimate = "Float64 has crept into float32 code", case.estimate_fewer_instructions(share)
    return case.finding("float64", title, evidence, advice, line, estimate, case.arithmetic_bounds(), "math", among)
