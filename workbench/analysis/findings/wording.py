"""Fits a finding, which the rules write for Numba, to what the user of another compiler can change."""

from dataclasses import replace

from workbench.analysis.findings.evidence import KernelEvidence
from workbench.analysis.findings.finding import Finding
from workbench.analysis.languages import put_in_language
from workbench.model.profile import CLOSED, CUPY, TORCH_COMPILE, TRITON

# Triton's user writes a program for a block of elements, and the compiler decides what each thread does. So the advice
# is not the same in other words. A kind that is not listed, nor in `_ALIKE_IN_TRITON`, is not the user's to change.
_FOR_TRITON = {
    "grid": (
        "Make more programs: use smaller BLOCK sizes, split a long loop among programs, or batch independent "
        "problems into one launch."
    ),
    "sectors": (
        "Make the offsets of each tl.load and tl.store contiguous along one axis: give each program a 2-D tile whose "
        "last axis has stride 1, or store the tensor transposed. If the offsets are loaded indices, sort them."
    ),
    "banks": (
        "Triton lays out shared memory itself, for tl.dot, reductions and transposes. Try other BLOCK sizes and "
        "num_warps, as triton.autotune does."
    ),
    "reuse": (
        "Move a tl.load that does not change out of the loop, or give each program a 2-D tile, so that one load "
        "serves several results."
    ),
    "atomics": (
        "Combine values in the program first, with tl.sum or tl.histogram, and update each element once. "
        'Pass sem="relaxed" unless the atomic orders other accesses.'
    ),
    "transcendental": (
        "Use tl.exp, tl.sqrt and /, which are approximate, or libdevice's fast_logf, fast_sinf and the like, and "
        "check the results: they give up a few bits."
    ),
}
_ALIKE_IN_TRITON = frozenset({"launch", "compute", "occupancy", "spills", "what-if"})

# Where a library wrote the kernel, only its call can be changed. Other kinds are left out.
_FOR_CALLER = {
    "grid": "Give the call more to do: batch independent problems into one array.",
    "launch": "Give the call more to do, or fuse it with the operation before or after it{fusing}.",
    "sectors": (
        "Look at the calling line for a transposed, sliced or indexed array. If it is used several times, copy it "
        "once with {contiguous}, or keep it in the order in which it is read."
    ),
    "atomics": "Look at the calling line for a scatter or a histogram. Fewer repeated indices make it faster.",
}
_FLOAT64_FOR_CALLER = "Look at the calling line for a float64 array or scalar. Use float32 where its precision will do."
_CALLERS_WORDS = {
    TORCH_COMPILE: {"fusing": ": remove the graph break between them", "contiguous": ".contiguous()"},
    CUPY: {"fusing": ", with cupy.fuse or an ElementwiseKernel", "contiguous": "cupy.ascontiguousarray"},
}
_ARITHMETIC = frozenset({"float64", "power", "division"})  # which the user may have written, in an ElementwiseKernel
_FLOAT64_SHARE = 0.1


def fit_to_compiler(finding: Finding, case: KernelEvidence) -> Finding | None:
    """Reword a finding for the kernel's compiler. Return None if that compiler's user could do nothing about it."""
    compiler = case.kernel.compiler
    if compiler == CLOSED:
        return _with_advice(finding, _FOR_CALLER["grid"]) if finding.kind == "grid" else None
    if _is_generated(case) and not (finding.kind in _ARITHMETIC and finding.line and not finding.line.is_cpp):
        return _advise_caller(finding, case)
    if compiler == TRITON and finding.kind in _FOR_TRITON:
        return _with_advice(finding, _FOR_TRITON[finding.kind])
    if compiler == TRITON and (finding.kind not in _ALIKE_IN_TRITON or "shared_memory_carveout" in finding.advice):
        return None
    return replace(
        finding, title=put_in_language(finding.title, compiler), advice=put_in_language(finding.advice, compiler)
    )


def _is_generated(case: KernelEvidence) -> bool:
    """Say whether a library wrote the kernel, or at least its indexing."""
    if case.kernel.compiler == CUPY:
        return case.kernel.name.startswith("cupy_") or case.mentions(r"\b(CIndexer|CUPY_FOR)\b")
    return case.kernel.compiler == TORCH_COMPILE


def _advise_caller(finding: Finding, case: KernelEvidence) -> Finding | None:
    if finding.kind == "compute" and case["mix_float64"] >= _FLOAT64_SHARE:
        return _with_advice(finding, _FLOAT64_FOR_CALLER)
    if advice := _FOR_CALLER.get(finding.kind):
        return _with_advice(finding, advice.format_map(_CALLERS_WORDS[case.kernel.compiler]))
    return None


def _with_advice(finding: Finding, advice: str) -> Finding:
    """Replace a finding's advice, unless that says why there is little to gain."""
    return replace(finding, advice=advice) if finding.matters else finding
