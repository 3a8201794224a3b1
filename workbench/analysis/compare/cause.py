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
class _Suspect:
    metrics: tuple[str, ...]
    phrase: str  # with "2.0× as many" or "10% fewer" in place of the braces
    side: Variant | None  # None if it shows in either ablation
    cost: Callable[..., float] = lambda *values: sum(values)
    rare: bool = False  # most kernels have none, so a few count for nothing


# The more specific come first: spills and float64 also raise the instructions, and are the better explanation.
_SUSPECTS = (
    _Suspect(("local_load_requests", "local_store_requests"), "makes {} accesses to local memory", None, rare=True),
    _Suspect(("inst_fp_64",), "runs {} float64 instructions", "math", lambda count: count / WARP_SIZE, rare=True),
    _Suspect(("shared_bank_conflicts",), "has {} bank conflicts", "memory", rare=True),
    _Suspect(("atomic_requests", "shared_atomic_requests"), "makes {} atomic requests", "memory", rare=True),
    _Suspect(("dram_bytes",), "moves {} bytes through DRAM", "memory"),
    _Suspect(("footprint_bytes",), "touches {} bytes", "memory"),
    _Suspect(("gld_transactions", "gst_transactions"), "moves {} sectors", "memory"),
    _Suspect(("gld_transactions",), "loads {} sectors", "memory"),
    _Suspect(("gst_transactions",), "stores {} sectors", "memory"),
    _Suspect(("inst_executed",), "runs {} instructions", None),
    _Suspect(("blocks",), "starts {} blocks", "empty"),
)
_CAPACITIES = {
    "sm_share": "it uses {} of the SMs, against {}",
    "theoretical_occupancy": "its occupancy is {}, against {}",
}


def _needed(ratio: float) -> float:
    """The ratio by which a figure must differ to explain this ratio of times."""
    return 1 + MATTERS * (max(ratio, 1 / ratio) - 1)


def _costs(suspect: _Suspect, one: FiguresByName, two: FiguresByName) -> tuple[float, float] | None:
    if not all(name in each for each in (one, two) for name in suspect.metrics):
        return None
    first, second = (suspect.cost(*(each[name].value for name in suspect.metrics)) for each in (one, two))
    instructions = max((each["inst_executed"].value for each in (one, two) if "inst_executed" in each), default=0)
    return None if abs(first - second) <= suspect.rare * 2 * NEGLIGIBLE * instructions else (first, second)


def _said(suspect: _Suspect, before: float, after: float, figures: FiguresByName) -> str:
    about = "~" * (figures[suspect.metrics[0]].origin == "estimated")
    phrase = suspect.phrase if in_sectors(figures) else suspect.phrase.replace("sectors", "transactions")
    if not before or not after:
        return phrase.format("no") if before else phrase.replace("{} ", "") + ", which the baseline lacks"
    ratio = after / before
    if ratio >= 1.5:
        return phrase.format(f"{about}{ratio:,.{int(ratio < 10)}f}× as many")
    if ratio < 0.005:
        return phrase.format("almost no")
    return phrase.format(f"{about}{format_value(abs(ratio - 1), 'ratio')} {'more' if ratio > 1 else 'fewer'}")


def _sides_that_changed(quick: Kernel, slow: Kernel, needed: float) -> set[Variant] | None:
    """None unless both ablations are there, and show the difference too."""
    one, two = (kernel.ablation.times_ns if kernel.ablation else {} for kernel in (quick, slow))
    sides: tuple[Variant, ...] = ("memory", "math", "empty")
    if not {"whole", *sides} <= one.keys() & two.keys() or two["whole"] < needed * one["whole"]:
        return None
    change_ns, least_ns = MATTERS * (two["whole"] - one["whole"]), two["whole"] * MATTERS / 2
    return {side for side in sides if two[side] - one[side] >= change_ns and two[side] >= least_ns}


def kernel_cause(baseline: Kernel, other: Kernel, one: FiguresByName, two: FiguresByName, ratio: float) -> str:
    """For kernels whose times surely differ, by `ratio`."""
    slower = ratio > 1
    needed = max(_needed(ratio), ESTIMATE_ERROR)
    changed = _sides_that_changed(*((baseline, other) if slower else (other, baseline)), _needed(ratio))
    causes, against = [], []
    for suspect in _SUSPECTS:
        if costs := _costs(suspect, one, two):
            quick, slow = costs if slower else costs[::-1]
            if changed is None:
                fits = suspect.side != "empty"
            else:
                fits = suspect.side in changed or (suspect.side is None and (suspect.rare or "math" in changed))
            if fits and slow >= needed * quick:
                causes.append(f"it {_said(suspect, *costs, two)}")
            elif quick >= NOTABLE * slow and suspect.side != "empty":
                against.append(f", although it {_said(suspect, *costs, two)}")
    for name, phrase in _CAPACITIES.items():
        if name in one and name in two:
            before, after = one[name].value, two[name].value
            if (before >= needed * after) if slower else (after >= needed * before):
                said = phrase.format(format_value(after, "ratio"), format_value(before, "ratio"))
                causes.insert(0 if name == "sm_share" else len(causes), said)
    if causes:
        return f"Likely cause: {causes[0]}{''.join(against[:1])}."
    if changed and len(sides := changed & {"memory", "math"}) == 1:
        return f"The difference is on the {sides.pop()} side, but no figure explains it. Tune by measurement."
    return UNEXPLAINED


def program_cause(baseline: Side, other: Side, figures: Sequence[FiguresByName], ratio: float) -> str:
    """What lies in how the kernels were launched. Empty if the kernels themselves must explain it."""
    sides = baseline, other
    one, two = (sum(k.value("total_time_ns") or 0 for k in side.kernels) / (side.run.busy_ns or 1) for side in sides)

    def explains(before: float, after: float) -> bool:
        return after >= _needed(ratio) * before if ratio > 1 else before >= _needed(ratio) * after

    if baseline.run.busy_ns and other.run.busy_ns and max(one, two) >= 1.05 and explains(two, one):
        return f"Likely cause: {two:.1f} of its kernels run at once on average, against {one:.1f}."
    if explains(baseline.calls, other.calls):
        said = f"it makes {plural(other.calls, 'launch')}, against {baseline.calls:,}"
        shares = [each["sm_share"].value for each in reversed(figures) if "sm_share" in each]
        if len(shares) == 2 and explains(*shares):
            said += ", and " + _CAPACITIES["sm_share"].format(*(format_value(share, "ratio") for share in shares))
        return f"Likely cause: {said}."
    return ""


def without_effect(one: FiguresByName, two: FiguresByName) -> str:
    """For times that are the same, the cost that differs most. It may be empty."""
    found = [
        (max(costs) / (min(costs) or 1), _said(suspect, *costs, two))
        for suspect in _SUSPECTS
        if (costs := _costs(suspect, one, two)) and max(costs) >= NOTABLE * min(costs)
    ]
    return f"It {max(found)[1]}, and that makes no difference to the time." if found else ""


def largest_count(one: FiguresByName, two: FiguresByName, found: Sequence[FigureDifference]) -> str:
    """Where there is no verdict on speed."""
    said = [
        _said(suspect, *costs, two)
        for suspect in _SUSPECTS
        if suspect.metrics in (("gld_transactions", "gst_transactions"), ("inst_executed",)) or suspect.rare
        if (costs := _costs(suspect, one, two)) and max(costs) >= ESTIMATE_ERROR * min(costs)
    ]
    return f"It {', and '.join(said[:3])}." if said else "" if found else "No count differs."
