"""Findings about a kernel's instructions."""

import re
from collections.abc import Iterator

from workbench.analysis.findings.cpp_lines import strip_comments
from workbench.analysis.findings.evidence import KernelEvidence, percent
from workbench.analysis.findings.finding import Finding
from workbench.analysis.findings.launch import FULL_WARPS, lanes_launched
from workbench.analysis.kernel.derived import likely_side
from workbench.model.formatting import format_value
from workbench.model.profile import NUMBAS, TRITON, Line

HEAVY = 0.3  # of the instructions
FAST_MATH_SAVES = 0.5  # of a line's instructions
POWER_SAVES = 0.75
SLOW_ISSUE = 0.5  # of the peak IPC

_FAST_MATH = r"\b(add|sub|mul)\.ftz\.f32|\b(div|sqrt)\.approx"
_SMALL_POWER = re.compile(r"^[^#]*(\bpow\(.*, *[234](\.0*)? *\)|\*\* *[234]\.0*(?![0-9]))")
_SMALL_POWER_IN_CPP = re.compile(r"\bpowf?\(.*, *[234](\.0*f?)? *\)")
# Triton's tl.exp, tl.sqrt and / are approximate already.
_PRECISE_IN_TRITON = re.compile(r"\blibdevice\.(exp|log|sin|cos|tan|pow|sqrt)\(|\.(log|sin|cos|div_rn|sqrt_rn)\(")
_FUNCTIONS = ("exp", "log", "sin", "cos", "tan", "pow", "sqrt")


def divergence(case: KernelEvidence) -> Iterator[Finding]:
    """Find branches that leave many of a warp's lanes idle."""
    shape, efficiency = case.kernel.shape, case["warp_execution_efficiency"]
    if not (shape and efficiency and case.lines) or case["divergent_branches"] < max(2, shape.warps / 2):
        return
    active = efficiency / lanes_launched(shape)
    if active >= FULL_WARPS:
        return
    line = max(case.lines, key=lambda line: case.lines[line]["divergent_branches"])
    if not re.search(r"\b(if|elif|while|for)\b", case.source(line)):  # the branch is a library's
        return
    advice = "Group the data so that a warp's 32 threads take the same path."
    if case.source(line).lstrip().startswith(("for ", "while ")):
        advice = "A warp loops as long as its slowest thread. Sort or group the work so that neighbours have as much."
    yield case.finding(
        "divergence",
        "Threads of a warp take different paths",
        f"{case.shown('warp_execution_efficiency')} of the lanes are active in an average instruction, "
        f"and {case.shown('divergent_branches')} of {case.shown('branches')} branches split a warp.",
        advice,
        line,
        case.estimate_fewer_instructions(1 - active, case["address_share"]),
        case.same_grid_bounds(),
    )


def transcendentals(case: KernelEvidence) -> Iterator[Finding]:
    """Find costly float32 division and math functions that fast math would shorten."""
    precise = case.lines_with(r"\.f32") - case.lines_with(_FAST_MATH)
    if case.kernel.compiler == TRITON:
        precise = {line for line in precise if _PRECISE_IN_TRITON.search(case.source(line))}
    shares = {
        line: case.instructions(line) * (1 - cost["address_share"])
        for line, cost in case.lines.items()
        if line in precise
        and not case.draws_random(line)
        and cost["mix_float32"] > cost["mix_float64"]
        and (cost["mix_transcendental"] or any(f"{name}(" in case.source(line) for name in _FUNCTIONS))
    }
    title = "Precise division and math functions are costly"
    which = "with float32 division, roots, exponentials or the like"
    advice = "Try cuda.jit(fastmath=True), on device functions too, and check the results: it gives up a few bits."
    yield from _costly_lines(case, shares, FAST_MATH_SAVES, "transcendental", title, which, advice)


def powers(case: KernelEvidence) -> Iterator[Finding]:
    """Find small whole powers that call the general routine.

    Numba multiplies out `x ** 2`, but calls the general routine for `math.pow(x, 2)` and `x ** 2.0`. A C++
    compiler may do either, and only the general routine has transcendental instructions.
    """
    if case.is_cpp:
        calling = (line for line, cost in case.lines.items() if cost["mix_transcendental"])
        lines = [line for line in calling if _SMALL_POWER_IN_CPP.search(strip_comments(case.source(line)))]
    elif case.kernel.compiler in NUMBAS:
        lines = [line for line in case.lines if _SMALL_POWER.search(case.source(line))]
    else:
        return
    shares = {line: case.instructions(line) for line in lines}
    title, which = "A small power goes through the general routine", "that raise to a whole power with pow"
    advice = "Multiply it out, as in d * d, or write d ** 2 with an integer."
    yield from _costly_lines(case, shares, POWER_SAVES, "power", title, which, advice)


def _costly_lines(
    case: KernelEvidence, shares: dict[Line, float], saves: float, kind: str, title: str, which: str, advice: str
) -> Iterator[Finding]:
    """Report these lines if they hold much of the instructions, of which the advice `saves` a share."""
    if (share := sum(shares.values())) >= HEAVY:
        line = case.costliest(shares, max(shares, key=shares.__getitem__))
        evidence = f"Lines {which} take ~{percent(share)} of the instructions."
        estimate = min(case.estimate_fewer_instructions(saves * share), case.estimate_lines(shares))
        yield case.finding(kind, title, evidence, advice, line, estimate, case.arithmetic_bounds(), "math", shares)


def compute_bound(case: KernelEvidence) -> Iterator[Finding]:
    """Report a kernel with far more instructions for each byte than the device's balance.

    It is left out where the verdict says as much and the instructions issue well.
    """
    if not case.peaks or case["inst_per_byte"] < 2 * case.peaks.balance or not _math_is_larger(case):
        return
    slow_mix = case["mix_float64"] + case["mix_transcendental"] >= 0.1 or "mix_float64" not in case.kernel.metrics
    slow = 0 < case["peak_ipc_share"] < SLOW_ISSUE and slow_mix
    if case.kernel.ablation and not slow:
        return
    balance = format_value(case.peaks.balance, "number")
    evidence = f"It runs {case.shown('inst_per_byte')} instructions per byte and the device balances at {balance}"
    evidence += f", so {case.shown('bytes_per_s')} is not the problem." if case["bytes_per_s"] else "."
    advice = "Look for arithmetic to remove, such as work that a loop repeats."
    if slow:
        evidence += f" IPC is {case.shown('ipc')} of {case.peaks.rates.ipc}."
        advice = "Look at the mix: float64 and transcendental instructions issue slowly."
        if case["mix_float64"] >= 0.1:
            advice += f" Float64 is {case.shown('mix_float64')} here; use float32 where its precision will do."
    yield Finding("compute", "Compute-bound" if case.time_ns else "Probably compute-bound", evidence, advice)


def _math_is_larger(case: KernelEvidence) -> bool:
    """Say whether the ablation, or else the lower bounds, put math above memory. The balance ignores the caches."""
    if case.kernel.ablation and case.kernel.ablation.doubled:
        return case.kernel.verdict == "math"
    if case.kernel.ablation:
        return case.kernel.verdict in ("math", "latency") and case["math_only_ns"] > case["memory_only_ns"]
    return likely_side(case.kernel) == "math" or not case["math_bound_ns"]
