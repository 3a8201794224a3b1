"""Why one kernel or run is faster than another, in a sentence.

A figure is named only if it points the same way as the time, differs by enough to account for half of the change,
and belongs to the side, memory or math, whose ablation changed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.analysis.compare.differences import NEGLIGIBLE, FigureDifference, FiguresByName
from workbench.analysis.compare.times import Side
from workbench.model.formatting import format_value, plural
from workbench.model.metrics import in_sectors
from workbench.model.profile import WARP_SIZE, Kernel, Variant

UNEXPLAINED = "No figure explains the difference. Tune by measurement."

NOTABLE = 1.25  # a ratio that is worth a remark though it cost no time
ESTIMATE_ERROR = 1.03  # two estimates of instructions can differ by this much for no reason
MATTERS = 0.5  # of the change, and of the slower kernel's time


@dataclass(frozen=True)
class _Candidate:
    """A cost that may explain a difference in time."""

    metrics: tuple[str, ...]
    phrase: str  # with "2.0× as many" or "10% fewer" in place of the braces
    side: Variant | None  # None if it shows in either ablation
    cost: Callable[..., float] = lambda *values: sum(values)
    rare: bool = False  # most kernels have none, so a few count for nothing


# The more specific come first: spills and float64 also raise the instructions, and are the better explanation.
_CANDIDATES = (
    _Candidate(("local_load_requests", "local_store_requests"), "makes {} accesses to local memory", None, rare=True),
    _Candidate(("inst_fp_64",), "runs {} float64 instructions", "math", lambda count: count / WARP_SIZE, rare=True),
    _Candidate(("shared_bank_conflicts",), "has {} bank conflicts", "memory", rare=True),
    _Candidate(("atomic_requests", "shared_atomic_requests"), "makes {} atomic requests", "memory", rare=True),
    _Candidate(("dram_bytes",), "moves {} bytes through DRAM", "memory"),
    _Candidate(("footprint_bytes",), "touches {} bytes", "memory"),
    _Candidate(("gld_transactions", "gst_transactions"), "moves {} sectors", "memory"),
    _Candidate(("gld_transactions",), "loads {} sectors", "memory"),
    _Candidate(("gst_transactions",), "stores {} sectors", "memory"),
    _Candidate(("inst_executed",), "runs {} instructions", None),
    _Candidate(("blocks",), "starts {} blocks", "empty"),
)
_CAPACITIES = {
    "sm_share": "it uses {} of the SMs, against {}",
    "theoretical_occupancy": "its occupancy is {}, against {}",
}


def _needed_ratio(ratio: float) -> float:
    """The ratio by which a figure must differ to explain this ratio of times."""
    return 1 + MATTERS * (max(ratio, 1 / ratio) - 1)


def _find_costs(candidate: _Candidate, one: FiguresByName, two: FiguresByName) -> tuple[float, float] | None:
    """Return both sides' costs, or None if either lacks the metrics or they hardly differ."""
    if not all(name in each for each in (one, two) for name in candidate.metrics):
        return None
    first, second = (candidate.cost(*(each[name].value for name in candidate.metrics)) for each in (one, two))
    instructions = max((each["inst_executed"].value for each in (one, two) if "inst_executed" in each), default=0)
    negligible = 2 * NEGLIGIBLE * instructions if candidate.rare else 0
    return None if abs(first - second) <= negligible else (first, second)


def _describe_change(candidate: _Candidate, before: float, after: float, figures: FiguresByName) -> str:
    """Put a change in a cost into words, such as `moves 2.0× as many sectors`."""
    about = "~" if figures[candidate.metrics[0]].origin == "estimated" else ""
    phrase = candidate.phrase if in_sectors(figures) else candidate.phrase.replace("sectors", "transactions")
    if not before:
        return phrase.replace("{} ", "") + ", which the baseline lacks"
    if not after:
        return phrase.format("no")
    ratio = after / before
    if ratio >= 1.5:
        decimals = 1 if ratio < 10 else 0
        return phrase.format(f"{about}{ratio:,.{decimals}f}× as many")
    if ratio < 0.005:
        return phrase.format("almost no")
    return phrase.format(f"{about}{format_value(abs(ratio - 1), 'ratio')} {'more' if ratio > 1 else 'fewer'}")


def _sides_that_changed(quick: Kernel, slow: Kernel, needed: float) -> set[Variant] | None:
    """Find the ablation variants that slowed down, or None unless both ablations show the difference too."""
    one, two = (kernel.ablation.times_ns if kernel.ablation else {} for kernel in (quick, slow))
    sides: tuple[Variant, ...] = ("memory", "math", "empty")
    if not {"whole", *sides} <= one.keys() & two.keys() or two["whole"] < needed * one["whole"]:
        return None
    change_ns, least_ns = MATTERS * (two["whole"] - one["whole"]), two["whole"] * MATTERS / 2
    return {side for side in sides if two[side] - one[side] >= change_ns and two[side] >= least_ns}


def kernel_cause(baseline: Kernel, other: Kernel, one: FiguresByName, two: FiguresByName, ratio: float) -> str:
    """Explain in a sentence why two kernels' times differ by `ratio`, which is known to be more than noise."""
    slower = ratio > 1
    needed = max(_needed_ratio(ratio), ESTIMATE_ERROR)
    quick_kernel, slow_kernel = (baseline, other) if slower else (other, baseline)
    changed = _sides_that_changed(quick_kernel, slow_kernel, _needed_ratio(ratio))
    causes, against = [], []
    for candidate in _CANDIDATES:
        if costs := _find_costs(candidate, one, two):
            quick, slow = costs if slower else costs[::-1]
            if changed is None:
                fits = candidate.side != "empty"
            else:
                fits = candidate.side in changed or (candidate.side is None and (candidate.rare or "math" in changed))
            if fits and slow >= needed * quick:
                causes.append(f"it {_describe_change(candidate, *costs, two)}")
            elif quick >= NOTABLE * slow and candidate.side != "empty":
                against.append(f", although it {_describe_change(candidate, *costs, two)}")
    for name, phrase in _CAPACITIES.items():
        if name in one and name in two:
            before, after = one[name].value, two[name].value
            quick, slow = (before, after) if slower else (after, before)
            if quick >= needed * slow:
                said = phrase.format(format_value(after, "ratio"), format_value(before, "ratio"))
                causes.insert(0 if name == "sm_share" else len(causes), said)
    if causes:
        return f"Likely cause: {causes[0]}{''.join(against[:1])}."
    if changed and len(sides := changed & {"memory", "math"}) == 1:
        return f"The difference is on the {sides.pop()} side, but no figure explains it. Tune by measurement."
    return UNEXPLAINED


def program_cause(baseline: Side, other: Side, figures: Sequence[FiguresByName], ratio: float) -> str:
    """Explain two runs' ratio by how their kernels were launched, or return "" if the kernels must explain it."""
    sides = baseline, other
    one, two = map(_average_concurrency, sides)

    def explains(before: float, after: float) -> bool:
        return after >= _needed_ratio(ratio) * before if ratio > 1 else before >= _needed_ratio(ratio) * after

    if baseline.run.busy_ns and other.run.busy_ns and max(one, two) >= 1.05 and explains(two, one):
        return f"Likely cause: {two:.1f} of its kernels run at once on average, against {one:.1f}."
    if explains(baseline.calls, other.calls):
        said = f"it makes {plural(other.calls, 'launch')}, against {baseline.calls:,}"
        shares = [each["sm_share"].value for each in reversed(figures) if "sm_share" in each]
        if len(shares) == 2 and explains(*shares):
            said += ", and " + _CAPACITIES["sm_share"].format(*(format_value(share, "ratio") for share in shares))
        return f"Likely cause: {said}."
    return ""


def _average_concurrency(side: Side) -> float:
    """Return how many of a run's kernels ran at once, on average."""
    return sum(kernel.value("total_time_ns") or 0 for kernel in side.kernels) / (side.run.busy_ns or 1)


def describe_harmless_cost(one: FiguresByName, two: FiguresByName) -> str:
    """Name the cost that differs most between two sides whose times are the same, or return "" if none does."""
    found = []
    for candidate in _CANDIDATES:
        costs = _find_costs(candidate, one, two)
        if costs and max(costs) >= NOTABLE * min(costs):
            found.append((max(costs) / (min(costs) or 1), _describe_change(candidate, *costs, two)))
    return f"It {max(found)[1]}, and that makes no difference to the time." if found else ""


def describe_main_counts(one: FiguresByName, two: FiguresByName, found: Sequence[FigureDifference]) -> str:
    """Describe the main counts that differ, for a pair with no verdict on speed."""
    main_counts = ("gld_transactions", "gst_transactions"), ("inst_executed",)
    clauses = []
    for candidate in _CANDIDATES:
        if candidate.rare or candidate.metrics in main_counts:
            costs = _find_costs(candidate, one, two)
            if costs and max(costs) >= ESTIMATE_ERROR * min(costs):
                clauses.append(_describe_change(candidate, *costs, two))
    if clauses:
        return f"It {', and '.join(clauses[:3])}."
    return "" if found else "No count differs."
