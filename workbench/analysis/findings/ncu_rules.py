"""Findings from the rules of Nsight Compute, whose results an imported file holds.

Its text format names no rules, and one rule has several messages, so a result is recognised by its words.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from workbench.analysis.findings import counters
from workbench.analysis.findings.evidence import KernelEvidence, percent
from workbench.analysis.findings.finding import WORTHWHILE, Finding
from workbench.model.profile import RuleResult

_MOST_UNKNOWN = 5  # results of rules that are not in `_TOPICS`
_LONGEST_QUOTE = 400

_ABOUT_PROFILING = re.compile(
    r"sampling (?:interval|metrics|buffer)|samples|could not be (?:found|collected)|not (?:found|collected|available)"
    r"|GPU frequenc|clock|\bcollect(?:ion|ing|ed)\b|enable the",
    re.IGNORECASE,
)
# This is said of nearly every kernel on a GPU that can compress, though few programs ask for compressible memory.
_IGNORED = re.compile(r"L2 Compression unit")
_SENTENCE_END = re.compile(r"(?<=[.)])\s+(?=[A-Z])|(?<=[a-z]{2}\.)(?=[A-Z])")
_POINTER = re.compile(r"(?:See|Check|Look at|The CUDA Programming Guide)\b")  # to a page of ncu or its manual


@dataclass(frozen=True)
class _Topic:
    """Something that Nsight Compute reports, and the finding that it becomes."""

    kind: str
    pattern: str  # of the sentence that holds the evidence
    title: str
    advice: str
    # "traffic": mending it moves fewer bytes. "work": it does less work on the same bytes. "waiting": it only fills
    # time in which the SMs issue nothing. "symptom": it has other causes, so it is listed after them.
    effect: Literal["traffic", "work", "waiting", "symptom"]


_NEITHER_BUSY = "Neither memory nor math is near its peak"
_UNEVEN_WORK = "Give blocks, and the warps of a block, about the same amount of work, or use more and smaller blocks."
_LESS_ARITHMETIC = "Do less arithmetic: hoist work out of loops, or use cheaper types and functions."
_MORE_OCCUPANCY = "Use fewer registers or less shared memory in each block, or another block size."

# Of several results with one kind, that of the first topic gives the finding.
_TOPICS = (
    _Topic("sectors", r"uncoalesced global access", "Accesses are not coalesced", counters.COALESCE, "traffic"),
    _Topic("banks", r"uncoalesced shared access", counters.BANKS_TITLE, counters.SPREAD_OVER_BANKS, "work"),
    _Topic("banks", r"way bank conflict", counters.BANKS_TITLE, counters.SPREAD_OVER_BANKS, "work"),
    _Topic(
        "local",
        r"access pattern for local|register spill|local memory (?:access|usage)",
        "It uses local memory",
        "Index small arrays only by constants, or keep fewer values alive, so that they stay in registers.",
        "traffic",
    ),
    _Topic(
        "sectors",
        r"access pattern for (?:global|loads|stores)",
        "Accesses may not be coalesced",
        counters.COALESCE,
        "traffic",
    ),
    _Topic("divergence", r"threads being active per cycle", counters.IDLE_LANES_TITLE, counters.KEEP_PATHS, "work"),
    _Topic(
        "grid",
        r"grid for this launch is configured to execute only|grid is too small to fill",
        counters.SMALL_GRID_TITLE,
        counters.FILL_THE_GRID,
        "waiting",
    ),
    _Topic(
        "block",
        r"configured to execute \d+ threads? per block",
        "The last warp of each block is partly empty",
        "Make the threads in a block a multiple of 32.",
        "work",
    ),
    _Topic(
        "tail",
        r"partial wave of",
        "The last wave of blocks is partly empty",
        "Launch a whole number of waves with a grid-stride loop, or use smaller blocks, so that there are more waves.",
        "waiting",
    ),
    _Topic(
        "occupancy",
        r"theoretical occupancy (?:\([^)]*\) )?is limited by",
        "Occupancy is limited",
        _MORE_OCCUPANCY,
        "waiting",
    ),
    _Topic("occupancy", r"theoretical warps(?!.*is limited by)", "Occupancy is limited", _MORE_OCCUPANCY, "waiting"),
    _Topic("imbalance", r"measured achieved occupancy", "Occupancy is lower than it could be", _UNEVEN_WORK, "waiting"),
    _Topic("imbalance", r"number of active cycles than the average", "The work is uneven", _UNEVEN_WORK, "waiting"),
    _Topic(
        "float64",
        r"and [1-9]\d*% of its fp64 peak|fp64 bound|FP64 is the highest-utilized",
        "It computes in float64",
        "Use float32 where its precision is enough, literals included.",
        "work",
    ),
    _Topic(
        "fma",
        r"non-fused FP\d+ instructions",
        "Multiplies and adds are not fused",
        "Write a * b + c as one expression, and leave the compiler's contraction (-fmad) on.",
        "work",
    ),
    _Topic(
        "stalls",
        r"cycles being stalled|spends [\d.,]+ cycles",
        "Warps stall",
        "Nsight Compute's Source page shows the instructions at which they do.",
        "symptom",
    ),
    _Topic("latency", r"low compute throughput and memory", _NEITHER_BUSY, counters.SEEK_WAITS, "symptom"),
    _Topic("latency", r"pipelines are under-utilized", _NEITHER_BUSY, counters.SEEK_WAITS, "symptom"),
    _Topic("latency", r"only issues an instruction every", "Schedulers often idle", counters.SEEK_WAITS, "symptom"),
    _Topic(
        "compute",
        r"highest-utilized pipeline|over-utilized|Compute is more heavily utilized",
        "Math is the busier side",
        _LESS_ARITHMETIC,
        "symptom",
    ),
    _Topic(
        "memory",
        r"Memory is more heavily utilized",
        "Memory is the busier side",
        "Move fewer bytes: use smaller types, or fuse it with a kernel that reads the same data.",
        "symptom",
    ),
    _Topic(
        "barriers",
        r"at least two blocks per multiprocessor|more than the achieved \d+ blocks? per multiprocessor",
        "A barrier would idle a whole SM",
        "If the kernel has barriers, use smaller blocks, so that each SM holds two or more.",
        "symptom",
    ),
)
_PATTERNS = [(topic, re.compile(topic.pattern, re.IGNORECASE)) for topic in _TOPICS]


def is_about_profiling(result: RuleResult) -> bool:
    """Say whether a result is an error, or a warning about the measurement rather than the kernel."""
    if result.level != "WRN":
        return result.level == "ERR"
    return not _find_topic(result) and bool(_ABOUT_PROFILING.search(result.text))


def add_ncu_findings(found: Sequence[Finding], case: KernelEvidence) -> list[Finding]:
    """Add Nsight Compute's findings to gpuwb's own. One that gpuwb has already only adds to its evidence."""
    merged = list(found)
    for topic, result in _choose_results(case.kernel.rule_results):
        place = next((place for place, own in enumerate(found) if own.kind == topic.kind), None)
        if place is None:
            merged.append(_make_finding(case, topic, result))
        elif found[place].matters:
            # An efficiency cannot tell waste from lanes that share an element, as the excess sectors do.
            words = _quote(topic, result) if topic.kind == "sectors" else "Nsight Compute reports this too."
            evidence = f"{found[place].evidence} {words} {_describe_estimate(result)}".rstrip()
            merged[place] = replace(found[place], evidence=evidence)
    return merged


def _find_topic(result: RuleResult) -> _Topic | None:
    """Find the topic that a result mentions first. Its later advice may mention others."""
    starts = {topic: match.start() for topic, pattern in _PATTERNS if (match := pattern.search(result.text))}
    return min(starts, key=starts.__getitem__, default=None)


def _choose_results(results: Sequence[RuleResult]) -> Iterator[tuple[_Topic, RuleResult]]:
    """Choose one result for each kind of finding, and then those of rules that gpuwb does not know."""
    known: list[tuple[_Topic, RuleResult]] = []
    unknown: list[tuple[_Topic, RuleResult]] = []
    for result in sorted(results, key=lambda result: (result.is_local, -(result.speedup or 0))):
        if result.level not in ("OPT", "WRN") or _IGNORED.search(result.text) or is_about_profiling(result):
            continue
        if topic := _find_topic(result):
            known.append((topic, result))
        else:
            unknown.append((_Topic("ncu", "", result.rule or "Advice", "", "symptom"), result))
    chosen: dict[str, tuple[_Topic, RuleResult]] = {}
    for topic, result in sorted(known, key=lambda pair: _TOPICS.index(pair[0])):
        chosen.setdefault(topic.kind, (topic, result))
    yield from chosen.values()
    yield from unknown[:_MOST_UNKNOWN]


def _make_finding(case: KernelEvidence, topic: _Topic, result: RuleResult) -> Finding:
    """Make a finding of a result. Nsight Compute's estimate ranks it, as a rule's own would, and is never its gain."""
    title = f"{topic.title} (Nsight Compute)"
    evidence = f"{_quote(topic, result)} {_describe_estimate(result)}".rstrip()
    if result.speedup and result.speedup < WORTHWHILE:
        return Finding(topic.kind, title, evidence, topic.advice, matters=False)
    if topic.effect == "symptom":
        return Finding(topic.kind, title, evidence, topic.advice)
    estimate = _estimate_gain(result) * result.call_share
    if topic.effect == "waiting":
        estimate = min(estimate, case.idle_share)
    bounds = () if topic.effect == "traffic" else case.dram_bound()
    return case.finding(topic.kind, title, evidence, topic.advice, None, estimate, bounds)


def _estimate_gain(result: RuleResult) -> float:
    """Take the estimate for the whole kernel, or else the share that is wasted, which older versions give alone."""
    if result.speedup and not result.is_local:
        return result.speedup
    if excess := re.search(r"excessive \w+ \((\d+)% of", result.text):
        return int(excess[1]) / 100
    if (sectors := re.search(r"expected (\d{1,20}) \w+, got (\d{1,20})", result.text)) and int(sectors[2]):
        return 1 - int(sectors[1]) / int(sectors[2])
    return 0


def _quote(topic: _Topic, result: RuleResult) -> str:
    """Quote the sentence that a result was recognised by, and the next if only that has figures."""
    sentences = [each for each in _SENTENCE_END.split(result.text) if not _POINTER.match(each)] or [result.text]
    first = next((at for at, each in enumerate(sentences) if re.search(topic.pattern, each, re.IGNORECASE)), 0)
    count = 1 if re.search(r"(?<![A-Z\d])\d", sentences[first]) else 2
    quote = " ".join(sentences[first : first + count] if topic.pattern else sentences)
    if len(quote) > _LONGEST_QUOTE:
        quote = f"{quote[:_LONGEST_QUOTE]}…"
    which = f", of {percent(result.call_share)} of the calls" if result.call_share < 1 else ""
    return f"Nsight Compute says{which}: “{quote}”"


def _describe_estimate(result: RuleResult) -> str:
    """Give Nsight Compute's estimate as a sentence, or "" if it made none."""
    if not result.speedup:
        return ""
    if result.is_local:
        return f"Its own estimate is ~{percent(result.speedup)} for that part of the GPU, which need not save any time."
    return f"Its own estimate, not measured, is ~{percent(result.speedup)} less time."
