"""A kernel's figures in the text report, grouped by subject. What is absent, or zero and dull, is left out."""

from collections.abc import Iterator, Mapping

from workbench.analysis.kernel.occupancy import kernel_occupancy
from workbench.analysis.kernel.peaks import peaks
from workbench.analysis.kernel.what_if import described, outcome, time_ratio
from workbench.model.formatting import format_figure, format_value, plural
from workbench.model.metrics import METRICS, MIX, in_sectors, metrics_with
from workbench.model.profile import DeviceInfo, Kernel, Resources, Timing, WhatIf

Fact = tuple[str, str]

SMALL_SHARE = 0.01
MOST_STALLS = 4
MOST_FOREIGN = 8
BUSY = ("memory_busy", "dram_busy", "compute_busy")

# Nsight Compute's states of a warp. One that is not here goes by its own name.
STALLS = {
    "selected": "issuing",
    "not_selected": "ready but not picked",
    "long_scoreboard": "waiting for global or local memory",
    "short_scoreboard": "waiting for shared memory or a math function",
    "wait": "waiting for an arithmetic result",
    "math_pipe_throttle": "queued for an arithmetic unit",
    "lg_throttle": "queued for global or local memory",
    "mio_throttle": "queued for shared memory or a math function",
    "tex_throttle": "queued for the texture unit",
    "barrier": "at a barrier",
    "membar": "at a memory fence",
    "branch_resolving": "resolving a branch",
    "no_instruction": "fetching an instruction",
    "imc_miss": "fetching a constant",
    "dispatch_stall": "held by the dispatcher",
    "drain": "finishing its stores",
    "sleeping": "asleep",
}


def shown(kernel: Kernel, metric: str) -> str:
    return format_figure(kernel.metrics.get(metric), METRICS[metric].unit)


def facts(kernel: Kernel, device: DeviceInfo) -> Iterator[Fact]:
    groups = _times(kernel, device), _launch(kernel, device), _memory(kernel, device), _instructions(kernel, device)
    yield from (
        (label, content)
        for group in (*groups, _experiments(kernel), _imported(kernel))
        for label, content in group
        if content
    )


def device_facts(device: DeviceInfo) -> Iterator[Fact]:
    """What the shares of a peak are shares of."""

    def rates(bytes_per_s: float, float32_flop_per_s: float, float64_flop_per_s: float) -> str:
        single, double = (format_value(rate, "flop/s") for rate in (float32_flop_per_s, float64_flop_per_s))
        return f"DRAM {format_value(bytes_per_s, 'bytes/s')}, float32 {single}, float64 {double}"

    if peak := peaks(device):
        yield "peak", rates(peak.bytes_per_s, peak.float32_flop_per_s, peak.float64_flop_per_s)
    if most := device.ceilings:
        yield "ceiling", rates(most.bytes_per_s, most.float32_flop_per_s, most.float64_flop_per_s)


def what_if_result(what_if: WhatIf, unchanged: Resources | None) -> str:
    """The time against the unchanged kernel's, and what the compiler did differently."""
    if what_if.refusal:
        return f"not tried, as {what_if.refusal}"
    ratio = time_ratio(what_if)
    parts = [] if ratio is None else [outcome(ratio)]
    if what_if.resources and what_if.change.max_registers:
        same = unchanged and unchanged.registers == what_if.resources.registers
        parts.append(f"{'still ' * bool(same)}{_uses(what_if.resources)}")
        if what_if.occupancy is not None:
            parts.append(f"occupancy {format_value(what_if.occupancy, 'ratio')}")
    return ", ".join(parts) or "not timed"


def _phrases(kernel: Kernel, **phrases: str) -> str:
    """Each metric's phrase, with its figure in place of `{}`."""
    return ", ".join(phrase.format(shown(kernel, name)) for name, phrase in phrases.items() if kernel.value(name))


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def replayed(kernel: Kernel, device: DeviceInfo) -> str:
    """Which call gave the figures that are not traced. Empty if there was no choice."""
    if not (sampled := kernel.sampled) or kernel.calls == 1:
        return ""
    which = f"call {sampled.call:,} of {kernel.calls:,}"
    if sampled.calls >= kernel.calls:
        return f"{which}, which is like the rest"
    share = f"{format_value(sampled.time_share, 'ratio')} of the {'instructions' if device.emulated else 'time'}"
    return f"{which}, which stands for {sampled.calls:,} of them and {share}"


def _times(kernel: Kernel, device: DeviceInfo) -> Iterator[Fact]:
    traced = _phrases(kernel, total_time_ns=f"{{}} in {plural(kernel.calls, 'call')}")
    if kernel.calls > 1:
        least_ns, most_ns = kernel.value("min_time_ns"), kernel.value("max_time_ns")
        spread = _range(least_ns, most_ns) if least_ns and most_ns else ""
        traced = _joined(traced, _phrases(kernel, mean_time_ns="mean {}"), spread)
    yield "traced time", traced
    yield "replayed", replayed(kernel, device)
    for cache, timing in kernel.timings.items():
        yield f"{cache} cache", _timing(timing) + " ◂" * (cache == kernel.cache)


def _range(least_ns: float, most_ns: float) -> str:
    least, most = format_value(least_ns, "ns"), format_value(most_ns, "ns")
    return f"range {least.split()[0] if least.split()[1] == most.split()[1] else least}–{most}"


def _timing(timing: Timing) -> str:
    median = f"{format_value(timing.median_ns, 'ns')} ±{format_value(timing.spread, 'ratio')}"
    unsettled = "" if timing.settled else "unsettled"
    return _joined(median, _range(timing.min_ns, timing.max_ns), f"{timing.count:,} samples", unsettled)


def _launch(kernel: Kernel, device: DeviceInfo) -> Iterator[Fact]:
    if shape := kernel.shape:
        blocks = plural(shape.blocks, "block") + f" on {device.sm_count} SMs" * bool(device.sm_count)
        waves = kernel.value("waves") or 1
        phrase = "{} wave" + "s" * (waves != 1)
        yield "grid", _joined(blocks, _phrases(kernel, waves=phrase) if waves >= 0.1 else "under 0.1 waves")
    if fit := kernel_occupancy(kernel, device):
        theoretical = f"{format_value(fit.theoretical_occupancy, 'ratio')}, limited by {fit.limiter}"
    else:
        theoretical = _phrases(kernel, theoretical_occupancy="{}")
    yield "occupancy", "; ".join(filter(None, (theoretical, _phrases(kernel, achieved_occupancy="{} achieved"))))
    yield "uses", _uses(kernel.resources) if kernel.resources else _phrases(kernel, registers_per_thread="{} registers")


def _uses(resources: Resources) -> str:
    sizes = {"shared": resources.static_shared_bytes, "local": resources.local_bytes, "spilled": resources.spill_bytes}
    uses = [f"{format_value(size, 'bytes')} {name}" for name, size in sizes.items() if size]
    return _joined(f"{resources.registers} registers", *uses)


def _memory(kernel: Kernel, device: DeviceInfo) -> Iterator[Fact]:
    noun = "sectors" if in_sectors(kernel.metrics) else "transactions"
    for label, kind in ("loads", "gld"), ("stores", "gst"):
        words = {"efficiency": "efficient", "transactions": noun, "excess_sectors": "excess"}
        moved = f"{size:,.0f} bytes moved" if (size := kernel.value(f"{kind}_bytes")) else ""
        yield (
            label,
            _joined(_phrases(kernel, **{f"{kind}_{name}": f"{{}} {word}" for name, word in words.items()}), moved),
        )
    if (kernel.value("gld_reuse") or 0) >= 1.5:
        yield "reuse", _phrases(kernel, gld_reuse="a block loads each byte {} times")
    atomics = {"atomic_requests": "{} global requests", "atomic_transactions": "{} sectors"}
    yield "atomics", _phrases(kernel, **atomics, shared_atomic_requests="{} shared requests")
    shared = {"shared_load_requests": "{} loads", "shared_store_requests": "{} stores"}
    if accesses := _phrases(kernel, **shared):
        yield "shared", _joined(accesses, _phrases(kernel, shared_bank_conflicts="{} bank conflicts"))
    local = {"local_load_requests": "{} loads", "local_store_requests": "{} stores", "local_requested_bytes": "{}"}
    yield "local", _phrases(kernel, **local)
    moved = _phrases(kernel, footprint_bytes="{}", bytes_per_s="{}", peak_bandwidth_share="{} of peak")
    if (rate := kernel.value("bytes_per_s")) and device.ceilings:
        moved += f", {format_value(rate / device.ceilings.bytes_per_s, 'ratio')} of ceiling"
    if rate and kernel.cache == "warm" and (kernel.value("footprint_bytes") or 0) <= device.l2_bytes:
        moved += "; it fits in L2"
    yield "footprint", moved


def _instructions(kernel: Kernel, device: DeviceInfo) -> Iterator[Fact]:
    peak = peaks(device)
    per_byte = f"{{}} per byte (balance {format_value(peak.balance, 'number')})" if peak else "{} per byte"
    yield "instructions", _phrases(kernel, inst_per_warp="{} per warp", inst_per_byte=per_byte)
    yield "mix", largest({kind: kernel.value(f"mix_{kind}") or 0 for kind in MIX}, len(MIX), "~")
    yield "of which", _phrases(kernel, address_share="{} accesses and addressing", int64_share="{} 64-bit integer")
    if (kernel.value("warp_execution_efficiency") or 1) < 1 - SMALL_SHARE:
        split = f"{{}} of {shown(kernel, 'branches')} branches diverge"
        yield "lanes", _phrases(kernel, warp_execution_efficiency="{} active", divergent_branches=split)
    yield "issue", _phrases(kernel, ipc=f"IPC {{}} of {peak.rates.ipc}" if peak else "IPC {}")
    if (kernel.value("peak_flop_share") or 0) >= SMALL_SHARE:
        arithmetic = _phrases(kernel, flop_per_s="{}", peak_flop_share="{} of peak")
        if (most := device.ceilings) and (time_ns := kernel.value("time_ns")):
            single, double = (kernel.value(name) or 0 for name in ("flop_count_sp", "flop_count_dp"))
            share = (single / most.float32_flop_per_s + double / most.float64_flop_per_s) * 1e9 / time_ns
            arithmetic += f", ~{format_value(share, 'ratio')} of ceiling"
        yield "arithmetic", arithmetic


def largest(shares: Mapping[str, float], most: int, mark: str = "") -> str:
    ranked = sorted(shares.items(), key=lambda item: -item[1])[:most]
    return _joined(*(f"{mark}{format_value(share, 'ratio')} {name}" for name, share in ranked if share >= SMALL_SHARE))


def _imported(kernel: Kernel) -> Iterator[Fact]:
    """Figures under the other profiler's names are listed only if they are few."""
    busy = (f"{METRICS[name].label.split()[0]} {shown(kernel, name)}" for name in BUSY if name in kernel.metrics)
    yield "busy", _joined(*busy)
    table, names = metrics_with([kernel.units]), kernel.units if len(kernel.units) <= MOST_FOREIGN else {}
    others = [f"{table[name].label} {format_figure(kernel.metrics.get(name), table[name].unit)}" for name in names]
    more = len(kernel.units) + len(kernel.texts) - len(others)
    yield "others", _joined(*others, f"{more:,} more in --format csv or json" * bool(more))


def _experiments(kernel: Kernel) -> Iterator[Fact]:
    rates = [
        f"{name.upper()} hits {shown(kernel, key)}"
        for name in ("l1", "l2")
        if (key := f"{name}_hit_rate") in kernel.metrics
    ]
    traffic = "{} of DRAM traffic" + " when cold" * (not kernel.imported)
    yield "hardware", _joined(_phrases(kernel, dram_bytes=traffic, dram_bytes_per_s="DRAM at {}"), *rates)
    states = {STALLS.get(name, name.replace("_", " ")): share for name, share in kernel.stalls.items()}
    yield "warps are", largest(states, MOST_STALLS)
    for index, what_if in enumerate(kernel.what_ifs):
        yield "what if" * (index == 0), f"{described(what_if.change)}: {what_if_result(what_if, kernel.resources)}"
