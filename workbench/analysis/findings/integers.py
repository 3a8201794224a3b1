"""Findings about integers: division, and the 64 bits that Numba uses for every index and every integer result."""

import re
from collections.abc import Iterator, Mapping

from workbench.analysis.findings.cpp_lines import strip_comments
from workbench.analysis.findings.evidence import KernelEvidence, percent
from workbench.analysis.findings.finding import Finding
from workbench.model.profile import Line

NARROWING_SAVES = 0.5  # of the 64-bit instructions
LEAST_GAIN = 0.15  # nearly every kernel has some, so a small gain is not mentioned
INSTRUCTIONS_PER_DIVISION = 25  # in SASS, with 32 bits

_WRAPAROUND = r"\bshr\.s64 .*, 63;|\bsetp\.lt\.s64 .*, 0;"  # how the PTX tests an index's sign
_DIVISION = r"\b(div|rem)\.[su]64"
_DIVISION_BY_VARIABLE = r"\b(div|rem)\.[su](32|64)\s.*, %\w+;"
_OTHER_WORK = ("mix_memory", "mix_float32", "mix_float64", "mix_transcendental")
_NOT_RESULTS = re.compile(r"int64|^\s*for ")  # asked for by name, or a loop's counter


def wraparound(case: KernelEvidence) -> Iterator[Finding]:
    """Find costly checks for negative indices."""
    lines = case.lines_with(_WRAPAROUND) & {site.line for site in case.kernel.sites}
    yield from _report_lines(
        case,
        "indices",
        "Signed 64-bit indices cost instructions",
        {line: min(cost["int64_share"], cost["address_share"]) for line, cost in case.lines.items() if line in lines},
        "Index arithmetic takes ~{} of the instructions. Numba tests each signed index for being negative.",
        "Where an index is never negative, make it unsigned: a[uint32(i), uint32(j)]. An int32 keeps the check.",
    )


def division(case: KernelEvidence) -> Iterator[Finding]:
    """Find 64-bit division, whether written out or hidden in a range's step."""
    lines = case.lines_with(_DIVISION) & case.lines.keys()
    ranges = {line for line in lines if re.match(r"\s*for .*\brange\(", case.source(line))}
    yield from _report_lines(
        case,
        "division",
        "A range divides by its step",
        dict.fromkeys(ranges, 1),
        "To count its turns, a range whose step is not a constant divides. Its line takes ~{} of the instructions.",
        "Make the step a global constant, or write the loop with while.",
    )
    yield from _report_lines(
        case,
        "division",
        "64-bit integer division is slow",
        {line: 1 - case.lines[line]["mix_memory"] for line in lines - ranges},
        "Lines with // or % on 64-bit integers take ~{} of the instructions.",
        "Divide by a constant, or if both sides fit and are not negative, write uint32(a) // uint32(b).",
    )


def cpp_division(case: KernelEvidence) -> Iterator[Finding]:
    """Find integer division by a variable in C++. 32 bits gain little there, since nvcc uses them if both sides fit."""
    if not case.is_cpp:
        return
    dividing = case.lines_with(_DIVISION_BY_VARIABLE) & case.lines.keys()
    lines = [line for line in dividing if re.search("[/%]", strip_comments(case.source(line)))]
    yield from _report_lines(
        case,
        "division",
        "Integer division by a variable is slow",
        {line: _estimate_dividing(case.lines[line]) for line in lines},
        "Integer / and % by a variable take ~{} of the instructions.",
        "Make the divisor a constexpr or a template parameter, which turns division into multiplication. "
        "For a power of two, use >> and & on unsigned values.",
    )


def _estimate_dividing(cost: Mapping[str, float]) -> float:
    """Estimate the share of a line that divides integers. Each division takes one reciprocal, unless it is hoisted."""
    integer_work = 1 - sum(cost[metric] for metric in _OTHER_WORK)
    return min(integer_work, INSTRUCTIONS_PER_DIVISION * cost["mix_transcendental"])


def wide_values(case: KernelEvidence) -> Iterator[Finding]:
    """Find 64-bit arithmetic on values other than indices."""
    if "int64[" in case.kernel.signature:
        return
    dividing = case.lines_with(_DIVISION)
    yield from _report_lines(
        case,
        "int64",
        "Integer arithmetic is 64-bit",
        {
            line: cost["int64_share"] - cost["address_share"]
            for line, cost in case.lines.items()
            if line not in dividing and not case.draws_random(line) and not _NOT_RESULTS.search(case.source(line))
        },
        "Numba widens integer results to 64 bits, and apart from indices those take ~{} of the instructions.",
        "If the values are never negative and fit 32 bits, wrap each result: n = uint32(3 * n + 1).",
    )


def _report_lines(
    case: KernelEvidence, kind: str, title: str, parts: Mapping[Line, float], evidence: str, advice: str
) -> Iterator[Finding]:
    """Report these lines if narrowing would gain enough. `parts` has the share of each line that is to blame."""
    blamed = sorted(line for line, part in parts.items() if part > 0 and not case.is_in_wrapper(line))
    shares = {line: parts[line] * case.instructions(line) for line in blamed}
    share = sum(shares.values())
    estimate = case.estimate_fewer_instructions(NARROWING_SAVES * share, addressing=0 if kind == "int64" else 1)
    if estimate >= LEAST_GAIN and not case.mentions(r"opt *= *False"):
        line = max(shares, key=shares.__getitem__)
        notable = (line for line, part in shares.items() if part > 0.1 * share)
        evidence = evidence.replace("{}", percent(share))
        yield case.finding(kind, title, evidence, advice, line, estimate, case.same_grid_bounds(), among=notable)
