"""What to do first: host lines, copies and kernels in one list, ranked by their share of the steady running time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.analysis.findings import Finding
from workbench.analysis.findings.host import LEAST_SHARE
from workbench.analysis.program.steady import format_steady_time
from workbench.analysis.program.versions import name_versions
from workbench.analysis.program.weighting import duration_metric
from workbench.analysis.summary.kernel import KernelSummary, source_line
from workbench.model.formatting import format_value
from workbench.model.host import OPERATOR, PYTHON_FUNCTION, Steady
from workbench.model.name_cutting import cut_names
from workbench.model.names import find_namespace
from workbench.model.profile import CLOSED, Kernel, Line, Run, Verdict, is_editable

# What a share is of. Without a steady state, kernels are ranked by the best that the run has.
ShareBasis = Literal["steady time", "running time", "kernel time", "instructions", "calls"]

_NEARLY_ALL = 0.98
_COPY_FINDINGS = ("copies", "pageable-copies", "host-arrays")
_LIMITS: dict[Verdict | None, str] = {
    "launch": "is too short to repay its launch",
    "latency": "is limited by latency",
    "balanced": "is limited by both memory and math",
    "memory": "is limited by memory",
    "math": "is limited by math",
    "atomics": "is limited by atomics",
}
# For a kernel that has a verdict but no finding.
_GENERAL_ADVICE: dict[Verdict | None, str] = {
    "launch": "Give each thread more work, or fuse it with another kernel.",
    "latency": "Give the GPU more warps, or each thread more independent work.",
    "balanced": "Only less work gains much: fewer elements, or fewer visits to each.",
    "memory": "Move fewer bytes: use smaller types, or fuse it with a kernel that reads the same data.",
    "math": "Do less arithmetic: hoist work out of loops, or use cheaper functions.",
    "atomics": "Combine values in each thread or block first, so that fewer atomics are needed.",
}


@dataclass(frozen=True)
class Priority:
    """One place where the time goes, and what to do about it."""

    kind: Literal["host", "copy", "kernel"]
    title: str  # a few words
    share: float  # of `basis`, or 0 if that is unknown
    time_ns: float  # in the whole steady state, or else in the run; 0 if unknown
    line: Line | None = None  # a host line, or the kernel's costliest line, or else the one that launches it
    source: str = ""  # that line's text
    kernel_id: str | None = None  # of the largest of its launch shapes
    evidence: str = ""
    advice: str = ""
    basis: ShareBasis = "steady time"
    is_estimate: bool = False  # whether `share` is one
    finding: Finding | None = None  # that gives the advice


def rank_priorities(run: Run, kernels: Sequence[KernelSummary], findings: Sequence[Finding]) -> list[Priority]:
    """List where a run's time goes, largest first. `findings` are those about the whole program.

    Without a steady state the shares of findings and kernels cannot be compared. Findings that cost time then go first.
    """
    if any(kernel.is_only_checked for kernel in run.kernels):
        return []
    from_findings = [_make_program_item(run, finding) for finding in findings]
    from_kernels = list(_make_kernel_items(run, kernels))
    if run.steady:
        return sorted(from_findings + from_kernels, key=lambda item: -item.share)
    leading = [item for item in from_findings if item.share or item.kind == "copy"]
    return [*leading, *from_kernels, *(item for item in from_findings if item not in leading)]


def _make_program_item(run: Run, finding: Finding) -> Priority:
    """Turn a finding about a host line or the whole program into an item."""
    share = finding.gain or 0
    return Priority(
        kind="copy" if finding.kind in _COPY_FINDINGS else "host",
        title=finding.title,
        share=share,
        time_ns=round(share * run.steady.time_ns) if run.steady else 0,
        line=finding.line,
        source=finding.source,
        evidence=finding.evidence,
        advice=finding.advice,
        basis="steady time" if run.steady else "running time",
        is_estimate=finding.line is not None,
        finding=finding,
    )


def _size_kernels(run: Run) -> tuple[ShareBasis, dict[str, float], float]:
    """Give the best measure of the kernels' sizes that the run has, each one's size by id, and the whole."""
    if run.steady:
        sizes = {kernel.id: float(run.steady.kernels_ns.get(kernel.id, 0)) for kernel in run.kernels}
        return "steady time", sizes, run.steady.time_ns
    metric = duration_metric(run.kernels)
    measures: dict[ShareBasis, dict[str, float]] = {
        "kernel time": {kernel.id: kernel.value(metric) or 0 for kernel in run.kernels},
        "instructions": {kernel.id: (kernel.value("inst_executed") or 0) * kernel.calls for kernel in run.kernels},
        "calls": {kernel.id: kernel.calls for kernel in run.kernels},
    }
    for basis, sizes in measures.items():
        if whole := sum(sizes.values()):
            return basis, sizes, whole
    return "calls", {}, 0  # the run has no kernels


def _make_kernel_items(run: Run, kernels: Sequence[KernelSummary]) -> Iterator[Priority]:
    """Give an item for each kernel that is worth listing, largest first. Its launch shapes are added up."""
    basis, sizes, whole = _size_kernels(run)
    by_name: dict[tuple[str, str], list[KernelSummary]] = {}  # and by the version, if several functions have it
    for summary, version in zip(kernels, _tell_functions_apart([summary.kernel for summary in kernels]), strict=True):
        by_name.setdefault((summary.kernel.name, version), []).append(summary)
    totals = {name: sum(sizes[summary.kernel.id] for summary in shapes) for name, shapes in by_name.items()}
    brief = cut_names(name for name, _ in by_name)
    for name in sorted(totals, key=lambda name: -totals[name]):
        if totals[name] < LEAST_SHARE * whole:
            break
        largest = max(by_name[name], key=lambda summary: sizes[summary.kernel.id])
        finding = next((finding for finding in largest.findings if finding.matters), None)
        line = _find_costliest_line(largest, finding)
        source = source_line(largest.code, line) if line else None
        if line is None and largest.kernel.launched_from:
            line = largest.kernel.launched_from[0]
            source = run.host_source.get(line.file, {}).get(line.number)
        time_ns = totals[name] if basis in ("steady time", "kernel time") else 0
        yield Priority(
            kind="kernel",
            title=_title_kernel(largest, brief[name[0]], version=name[1]),
            share=min(totals[name] / whole, 1),
            time_ns=time_ns,
            line=line,
            source=(source or "").strip(),
            kernel_id=largest.kernel.id,
            evidence=_describe_kernel(largest, by_name[name], time_ns, run.steady),
            advice=_advise(finding, line) if finding else _GENERAL_ADVICE.get(largest.kernel.verdict, ""),
            basis=basis,
            is_estimate=basis == "instructions",
            finding=finding,
        )


def _tell_functions_apart(kernels: Sequence[Kernel]) -> list[str]:
    """Give each kernel its notebook cell or its C++ namespace, if another function has its name, and otherwise ""."""
    signatures: dict[str, set[str]] = {}
    for kernel in kernels:
        signatures.setdefault(kernel.name, set()).add(kernel.signature)
    is_shared = {name: len(own) > 1 and len(set(map(find_namespace, own))) > 1 for name, own in signatures.items()}
    return [
        version or (find_namespace(kernel.signature) if is_shared[kernel.name] else "")
        for kernel, version in zip(kernels, name_versions(kernels), strict=True)
    ]


def _has_editable_costliest_line(summary: KernelSummary) -> bool:
    """Say whether lines were timed, and the user can edit the one with the most time."""
    return bool(summary.timed_lines) and is_editable(summary.timed_lines[0].line)


def _find_costliest_line(summary: KernelSummary, finding: Finding | None) -> Line | None:
    """Find the line with the most measured time, or else the one that the best finding names."""
    if _has_editable_costliest_line(summary):
        return summary.timed_lines[0].line
    return finding.line if finding else None


def _title_kernel(summary: KernelSummary, name: str, version: str) -> str:
    """Name a kernel and its limit."""
    if version:
        name += f" ({version})"
    if limit := _LIMITS.get(summary.kernel.verdict):
        return f"{name} {limit}"
    if summary.kernel.compiler == CLOSED:
        return f"The closed kernel {name}"
    return f"{name} is likely limited by {summary.likely_side}" if summary.likely_side else f"The kernel {name}"


def _describe_kernel(
    summary: KernelSummary, shapes: Sequence[KernelSummary], time_ns: float, steady: Steady | None
) -> str:
    """Give the kernel's time, costliest line's share and callers. Say if it has no verdict, or several shapes."""
    sentences = []
    if time_ns:
        traced_ns = sum(shape.kernel.value("total_time_ns") or 0 for shape in shapes)
        sentences.append(_describe_time(time_ns, traced_ns, steady))
    if _has_editable_costliest_line(summary):
        sentences.append(f"This line is {format_value(summary.timed_lines[0].share, 'ratio')} of their time.")
    sentences += _describe_callers(summary.kernel.texts)
    ablation = summary.kernel.ablation
    if ablation and ablation.verdict == "undecided":
        sentences.append(ablation.sentence)
    if len(shapes) > 1:
        sentences.append(f"It adds up {len(shapes):,} launch shapes or types, and describes the largest.")
    return " ".join(sentences)


def _describe_time(time_ns: float, traced_ns: float, steady: Steady | None) -> str:
    """Say how long a kernel's calls take, and why if only `time_ns` of their `traced_ns` counts towards its share."""
    if steady and steady.steps:
        return f"Its calls take {format_steady_time(time_ns, steady)}."
    counted = format_value(time_ns, "ns")
    if time_ns >= _NEARLY_ALL * traced_ns:
        return f"Its calls take {counted} in all."
    overlapped = "other kernels, compiling or gpuwb's own work" if steady else "other kernels"
    return f"Its calls take {format_value(traced_ns, 'ns')}, or {counted} net of their overlap with {overlapped}."


def _describe_callers(texts: Mapping[str, str]) -> Iterator[str]:
    """Name the operator and the Python function that launch a kernel, if an imported trace gives them."""
    if OPERATOR in texts:
        yield f"Launched by {texts[OPERATOR]}."
    if PYTHON_FUNCTION in texts:
        yield f"Called from {texts[PYTHON_FUNCTION]}."


def _advise(finding: Finding, line: Line | None) -> str:
    """Give a finding's title, advice and measured gain, and its line if that is not the one already shown."""
    place = f" ({finding.line.file}:{finding.line.number})" if finding.line and finding.line != line else ""
    advice = f"{finding.title}{place}. {finding.advice}".rstrip()
    if finding.fix and finding.fix.speedup:
        advice += f" gpuwb fix measured the kernel {format_value(finding.fix.speedup.value, 'number')}× as fast."
    return advice
