"""What limits a kernel, judged from the times of its ablated variants."""

from collections.abc import Mapping, Set

from msgspec.structs import replace

from workbench.model.formatting import plural
from workbench.model.profile import Ablation, DeviceInfo, Shape, Variant, Verdict

Times = Mapping[Variant, float]

CLOSE = 1.25  # times within this ratio count as the same
NEARLY_ALL_SMS = 0.9
WARPS_TO_FILL_SM = 4  # one for each scheduler
NO_OVERLAP = 0.75  # the share of the smaller part that the larger fails to hide
NOISE_NS = 300
LEAST_ADDED = 0.25  # of the time: work whose doubling adds less is not the limit
LEAST_ADDED_ALONE = 0.1  # likewise, if the other side clearly adds less
BUSY_IPC = 1.5  # of PTX instructions. Above it, index arithmetic may be the real limit of a "memory" kernel
CLEARLY = 3  # times as much: doubling then overrules the ablation's `balanced`
MOST_ADDED = 2  # of the time: arithmetic whose copy adds more did not cost as much as that copy

_WORK = {"memory": "its memory accesses", "math": "its arithmetic"}


def gains(ablation: Ablation) -> dict[str, float]:
    """The share of the time that would go if a side cost nothing: all that is left then is the other side.

    There is none where the sides could not be told apart.
    """
    overruled = bool(ablation.doubled) and ablation.verdict != "atomics"
    unclear = ablation.verdict == "undecided" or overruled or _mostly_skeleton(ablation.times_ns)
    return {} if unclear else _gains(ablation.times_ns)


def _mostly_skeleton(times_ns: Times) -> bool:
    """Whether what both sides need, net of the launch, is over half of the larger side."""
    if not {"memory", "math", "skeleton", "empty"} <= times_ns.keys():
        return False
    empty = times_ns["empty"]
    return times_ns["skeleton"] - empty > max(NOISE_NS, (max(times_ns["memory"], times_ns["math"]) - empty) / 2)


def _gains(times_ns: Times) -> dict[str, float]:
    without: dict[str, Variant] = {"memory": "math", "math": "memory"}
    return {
        side: max(0.0, 1 - times_ns[rest] / times_ns["whole"])
        for side, rest in without.items()
        if rest in times_ns and "whole" in times_ns
    }


def fills_device(shape: Shape, device: DeviceInfo) -> bool:
    """Say whether a grid gives nearly every SM a block, and nearly every warp scheduler a warp."""
    return min(shape.blocks, shape.warps / WARPS_TO_FILL_SM) >= NEARLY_ALL_SMS * device.sm_count


def judge(times_ns: Times, shape: Shape, device: DeviceInfo, obstacle: str | None = None) -> tuple[Verdict, str]:
    """Return the first verdict that fits the variants' times, and a sentence that explains it.

    `obstacle` says why memory and math could not be separated. With one, only `whole` and `empty` need be present.
    """
    whole, empty = times_ns["whole"], times_ns["empty"]
    if whole <= CLOSE * empty:
        return "launch", (
            f"An empty kernel on this grid takes {min(1, empty / whole):.0%} as long: "
            "give each thread more work, or fuse kernels."
        )
    if not fills_device(shape, device):
        work = plural(shape.blocks, "block") if shape.blocks < device.sm_count else f"{shape.warps:,} warps"
        side = "" if obstacle else _larger_side(times_ns)
        return "latency", f"{work} cannot fill {device.sm_count} SMs, so most of the GPU waits.{side}"
    if obstacle:
        return "undecided", f"No verdict: {obstacle}."

    memory, math, gain = times_ns["memory"], times_ns["math"], _gains(times_ns)
    smaller, larger = sorted((memory, math))
    common = max(empty, times_ns["skeleton"])
    if _mostly_skeleton(times_ns):
        return "undecided", "No verdict: most of the time goes on deciding which accesses to make, and where."
    hideable = smaller - common
    if hideable > max(NOISE_NS, 0.15 * whole) and whole - larger >= NO_OVERLAP * hideable:
        return "latency", f"Memory and math barely overlap: warps wait for one, then the other.{_larger_side(times_ns)}"
    if whole > 2 * larger:
        return "undecided", "No verdict: neither side alone takes even half the time, so the cost lies in their mix."
    if larger <= CLOSE * smaller:
        return (
            "balanced",
            f"Memory and math take about as long: speeding up one gains at most {max(gain.values()):.0%}.",
        )
    if math > memory:
        return "math", f"Math is the limit: even free memory would gain {_describe_small_gain(gain['memory'])}."
    shared = memory > CLOSE * times_ns.get("global", memory)
    where = f" Shared accesses take {1 - times_ns['global'] / memory:.0%} of its time." if shared else ""
    return "memory", f"Memory is the limit: even free math would gain {_describe_small_gain(gain['math'])}.{where}"


def wants_doubling(ablation: Ablation, shape: Shape, device: DeviceInfo, has_atomics: bool, ipc: float) -> bool:
    """Whether doing work twice could improve on the ablation's verdict.

    Arithmetic that picks an index stays in both variants, so it can make a kernel look balanced or memory-bound.
    """
    if ablation.verdict in ("launch", "math") or not fills_device(shape, device):
        return False
    is_busy = ablation.verdict == "memory" and ipc >= BUSY_IPC
    return has_atomics or is_busy or ablation.verdict in ("undecided", "balanced")


def judge_doubled(ablation: Ablation, added: dict[str, float], spilling: Set[str] = frozenset()) -> Ablation:
    """Return the ablation with the verdict that doubling gives, if it gives a better one.

    `added` holds the share of the time that doing "memory", "atomics" and "math" twice added. The copies of the kinds
    in `spilling` spilled registers. Such a side's figure is not reported, and counts for no more than the time that
    the other side leaves.
    """
    atomics = added.get("atomics", 0)
    sides = {"memory": added.get("memory", 0) + atomics, "math": added.get("math", 0)}
    inflated = {"math" if kind == "math" else "memory" for kind in spilling}
    if sides["math"] > MOST_ADDED:
        inflated.add("math")
    accesses = "its memory accesses and atomics" if atomics else "its memory accesses"
    both = f"doing {accesses} twice adds {sides['memory']:.0%} to the time"
    both += f", and its arithmetic twice adds {sides['math']:.0%}"
    if inflated:
        timed, untimed = sorted(sides, key=lambda side: (side in inflated, sides[side]))
        if timed in inflated and sides[timed] > LEAST_ADDED:  # a small upper bound would still say enough
            return ablation
        sides[untimed] = min(sides[untimed], max(0, 1 - sides[timed]))
        left_out = {"math"} if untimed == "math" else spilling - {"math"}
        added = {kind: share for kind, share in added.items() if kind not in left_out}
        bound = "at most " if timed in inflated else ""
        both = f"doing {_WORK[timed]} twice adds {bound}{sides[timed]:.0%} to the time"
        both += f", and {_WORK[untimed]} could not be timed that way"
    memory, math = sides["memory"], sides["math"]
    smaller, larger = sorted((memory, math))
    verdict: Verdict
    if "atomics" not in spilling and atomics >= max(LEAST_ADDED, memory - atomics, math):
        verdict, sentence = "atomics", f"Atomics are the limit: doing each twice adds {atomics:.0%} to the time."
    elif not _overrules(ablation, memory, math, CLEARLY if inflated else CLOSE):
        return ablation
    elif larger < (LEAST_ADDED_ALONE if larger >= CLEARLY * smaller else LEAST_ADDED):
        verdict, sentence = "latency", f"Warps mostly wait, since more work costs little: {both}."
    elif larger <= CLOSE * smaller:
        verdict, sentence = "balanced", f"Memory and math both limit it: {both}."
    elif math > memory:
        verdict, sentence = "math", f"Math is the limit: {both}."
    else:
        verdict, sentence = "memory", f"Memory is the limit: {both}."
    return replace(ablation, verdict=verdict, sentence=sentence, doubled=added)


def _overrules(ablation: Ablation, memory: float, math: float, margin: float) -> bool:
    """Whether the shares that doubling memory and math added say more than the ablation's verdict does.

    To overrule `memory`, math must add `margin` times as much, and alone take longer than an empty kernel.
    """
    smaller, larger = sorted((memory, math))
    if ablation.verdict == "balanced":
        return larger >= max(LEAST_ADDED, CLEARLY * smaller)
    if ablation.verdict == "memory":
        has_slow_math = ablation.times_ns["math"] > CLOSE * ablation.times_ns["empty"]
        return has_slow_math and math >= max(LEAST_ADDED, margin * memory)
    return ablation.verdict == "undecided"


def _describe_small_gain(share: float) -> str:
    return f"only {share:.0%}" if share > 0.005 else "nothing"


def _larger_side(times_ns: Times) -> str:
    """Return a sentence that says whether memory or math takes longer, or "" if that is unknown."""
    if "memory" not in times_ns or "math" not in times_ns or _mostly_skeleton(times_ns):
        return ""
    return f" {'Memory' if times_ns['memory'] > times_ns['math'] else 'Math'} is the larger part."
