"""A kernel's figures in the text report, as labelled phrases. What is absent, or zero and dull, is left out."""

from collections.abc import Iterator

from workbench.analysis.kernel.peaks import peaks
from workbench.analysis.kernel.what_if import describe_change, describe_time_ratio, time_ratio
from workbench.analysis.summary import KernelSummary
from workbench.analysis.summary.kernel import other_metrics
from workbench.model.formatting import format_figure, format_value, plural
from workbench.model.metrics import METRICS, in_sectors, metrics_with
from workbench.model.profile import CLOSED, CUPY, TORCH_COMPILE, DeviceInfo, Kernel, Resources, Timing, WhatIf
from workbench.report.components.shares import (
    SMALL_SHARE,
    describe_grid,
    describe_ipc,
    describe_waves,
    list_shares,
    stall_shares,
)
from workbench.report.formatting import format_metric, join_present

Fact = tuple[str, str]

MOST_STALLS = 4
MOST_FOREIGN = 8
BUSY = ("memory_busy", "dram_busy", "compute_busy")


def kernel_facts(summary: KernelSummary) -> Iterator[Fact]:
    """Give a kernel's figures as labelled phrases."""
    for group in _times, _launch, _memory, _instructions, _experiments, _others:
        for label, content in group(summary):
            if content:
                yield label, content


def device_facts(device: DeviceInfo) -> Iterator[Fact]:
    """Give the device's theoretical peaks and measured ceilings."""

    def rates(bytes_per_s: float, float32_flop_per_s: float, float64_flop_per_s: float) -> str:
        single, double = (format_value(rate, "flop/s") for rate in (float32_flop_per_s, float64_flop_per_s))
        return f"DRAM {format_value(bytes_per_s, 'bytes/s')}, float32 {single}, float64 {double}"

    if peak := peaks(device):
        yield "peak", rates(peak.bytes_per_s, peak.float32_flop_per_s, peak.float64_flop_per_s)
    if most := device.ceilings:
        yield "ceiling", rates(most.bytes_per_s, most.float32_flop_per_s, most.float64_flop_per_s)


def what_if_result(what_if: WhatIf, unchanged: Resources | None) -> str:
    """Describe a what-if's time against the unchanged kernel's, and what the compiler did differently."""
    if what_if.refusal:
        return f"not tried, as {what_if.refusal}"
    ratio = time_ratio(what_if)
    parts = [] if ratio is None else [describe_time_ratio(ratio)]
    if what_if.resources and what_if.change.max_registers:
        same = unchanged and unchanged.registers == what_if.resources.registers
        parts.append(("still " if same else "") + _uses(what_if.resources))
        if what_if.occupancy is not None:
            parts.append(f"occupancy {format_value(what_if.occupancy, 'ratio')}")
    return ", ".join(parts) or "not timed"


def _phrases(kernel: Kernel, **phrases: str) -> str:
    """Join the phrases of the metrics that are not zero, with each figure in place of `{}`."""
    return ", ".join(
        phrase.format(format_metric(kernel, name)) for name, phrase in phrases.items() if kernel.value(name)
    )


def describe_replayed_call(kernel: Kernel, device: DeviceInfo) -> str:
    """Say which call gave the figures that are not traced, or "" if there was no choice."""
    if not (sampled := kernel.sampled) or kernel.calls == 1:
        return ""
    which = f"call {sampled.call:,} of {kernel.calls:,}"
    if sampled.calls >= kernel.calls:
        return f"{which}, which is like the rest"
    share = f"{format_value(sampled.time_share, 'ratio')} of the {'instructions' if device.emulated else 'time'}"
    return f"{which}, which stands for {sampled.calls:,} of them and {share}"


def _times(summary: KernelSummary) -> Iterator[Fact]:
    kernel = summary.kernel
    traced = _phrases(kernel, total_time_ns=f"{{}} in {plural(kernel.calls, 'call')}")
    if kernel.calls > 1:
        least_ns, most_ns = kernel.value("min_time_ns"), kernel.value("max_time_ns")
        spread = _range(least_ns, most_ns) if least_ns and most_ns else ""
        traced = join_present(traced, _phrases(kernel, mean_time_ns="mean {}"), spread)
    yield "traced time", traced
    yield "replayed", describe_replayed_call(kernel, summary.device)
    if kernel.compiler in (CLOSED, CUPY, TORCH_COMPILE):  # whose source may not show which line of the user's ran it
        yield "launched by", ", ".join(f"{line.file}:{line.number}" for line in kernel.launched_from)
    for cache, timing in kernel.timings.items():
        yield f"{cache} cache", _timing(timing) + (" ◂" if cache == kernel.cache else "")


def _range(least_ns: float, most_ns: float) -> str:
    least, most = format_value(least_ns, "ns"), format_value(most_ns, "ns")
    unit = most.split()[1]
    return f"range {least.removesuffix(f' {unit}')}–{most}"


def _timing(timing: Timing) -> str:
    median = f"{format_value(timing.median_ns, 'ns')} ±{format_value(timing.spread, 'ratio')}"
    unsettled = "" if timing.settled else "unsettled"
    return join_present(median, _range(timing.min_ns, timing.max_ns), f"{timing.count:,} samples", unsettled)


def _launch(summary: KernelSummary) -> Iterator[Fact]:
    kernel = summary.kernel
    if kernel.shape:
        yield "grid", join_present(describe_grid(summary), describe_waves(summary))
    if fit := summary.occupancy:
        theoretical = f"{format_value(fit.theoretical_occupancy, 'ratio')}, limited by {fit.limiter}"
    else:
        theoretical = _phrases(kernel, theoretical_occupancy="{}")
    yield "occupancy", "; ".join(filter(None, (theoretical, _phrases(kernel, achieved_occupancy="{} achieved"))))
    yield "uses", _uses(kernel.resources) if kernel.resources else _phrases(kernel, registers_per_thread="{} registers")


def _uses(resources: Resources) -> str:
    sizes = {"shared": resources.static_shared_bytes, "local": resources.local_bytes, "spilled": resources.spill_bytes}
    uses = [f"{format_value(size, 'bytes')} {name}" for name, size in sizes.items() if size]
    return join_present(f"{resources.registers} registers", *uses)


def _memory(summary: KernelSummary) -> Iterator[Fact]:
    kernel = summary.kernel
    noun = "sectors" if in_sectors(kernel.metrics) else "transactions"
    for label, kind in ("loads", "gld"), ("stores", "gst"):
        phrases = {
            f"{kind}_efficiency": "{} efficient",
            f"{kind}_transactions": f"{{}} {noun}",
            f"{kind}_excess_sectors": "{} excess",
        }
        size = kernel.value(f"{kind}_bytes")
        yield label, join_present(_phrases(kernel, **phrases), f"{size:,.0f} bytes moved" if size else "")
    if (kernel.value("gld_reuse") or 0) >= 1.5:
        yield "reuse", _phrases(kernel, gld_reuse="a block loads each byte {} times")
    atomics = {"atomic_requests": "{} global requests", "atomic_transactions": "{} sectors"}
    yield "atomics", _phrases(kernel, **atomics, shared_atomic_requests="{} shared requests")
    shared = {"shared_load_requests": "{} loads", "shared_store_requests": "{} stores"}
    if accesses := _phrases(kernel, **shared):
        yield "shared", join_present(accesses, _phrases(kernel, shared_bank_conflicts="{} bank conflicts"))
    local = {"local_load_requests": "{} loads", "local_store_requests": "{} stores", "local_requested_bytes": "{}"}
    yield "local", _phrases(kernel, **local)
    moved = _phrases(kernel, footprint_bytes="{}", bytes_per_s="{}", peak_bandwidth_share="{} of peak")
    if share := summary.bandwidth_ceiling_share:
        moved += f", {format_value(share, 'ratio')} of ceiling"
    fits_l2 = (kernel.value("footprint_bytes") or 0) <= summary.device.l2_bytes
    if kernel.value("bytes_per_s") and kernel.cache == "warm" and fits_l2:
        moved += "; it fits in L2"
    yield "footprint", moved


def _instructions(summary: KernelSummary) -> Iterator[Fact]:
    kernel = summary.kernel
    peak = summary.peaks
    per_byte = f"{{}} per byte (balance {format_value(peak.balance, 'number')})" if peak else "{} per byte"
    yield "instructions", _phrases(kernel, inst_per_warp="{} per warp", inst_per_byte=per_byte)
    yield "mix", list_shares(summary.mix)
    yield "of which", _phrases(kernel, address_share="{} accesses and addressing", int64_share="{} 64-bit integer")
    if (kernel.value("warp_execution_efficiency") or 1) < 1 - SMALL_SHARE:
        split = f"{{}} of {format_metric(kernel, 'branches')} branches diverge"
        yield "lanes", _phrases(kernel, warp_execution_efficiency="{} active", divergent_branches=split)
    yield "issue", _phrases(kernel, ipc=describe_ipc(summary, "{}"))
    if (kernel.value("peak_flop_share") or 0) >= SMALL_SHARE:
        arithmetic = _phrases(kernel, flop_per_s="{}", peak_flop_share="{} of peak")
        if (share := summary.flop_ceiling_share) is not None:
            arithmetic += f", ~{format_value(share, 'ratio')} of ceiling"
        yield "arithmetic", arithmetic


def _experiments(summary: KernelSummary) -> Iterator[Fact]:
    kernel = summary.kernel
    traffic = "{} of DRAM traffic" if kernel.imported else "{} of DRAM traffic when cold"
    parts = [_phrases(kernel, dram_bytes=traffic, dram_bytes_per_s="DRAM at {}")]
    for cache, metric in ("L1", "l1_hit_rate"), ("L2", "l2_hit_rate"):
        if metric in kernel.metrics:
            parts.append(f"{cache} hits {format_metric(kernel, metric)}")
    yield "hardware", join_present(*parts)
    yield "warps are", list_shares(stall_shares(summary), MOST_STALLS)
    for index, what_if in enumerate(kernel.what_ifs):
        label = "" if index else "what if"
        yield label, f"{describe_change(what_if.change)}: {what_if_result(what_if, kernel.resources)}"


def _others(summary: KernelSummary) -> Iterator[Fact]:
    """List the figures that have no phrase. Those under another profiler's names are listed only if they are few."""
    kernel = summary.kernel
    busy = [name for name in BUSY if name in kernel.metrics]
    yield "busy", ", ".join(f"{METRICS[name].label.split()[0]} {format_metric(kernel, name)}" for name in busy)
    table = metrics_with([kernel.units])
    foreign = list(kernel.units) if len(kernel.units) <= MOST_FOREIGN else []
    parts = [
        f"{table[name].label} {format_figure(kernel.metrics.get(name), table[name].unit)}"
        for name in dict.fromkeys((*other_metrics(kernel.metrics), *foreign))
    ]
    if unlisted := len(kernel.units) + len(kernel.texts) - len(foreign):
        parts.append(f"{unlisted:,} more in --format csv or json")
    yield "others", ", ".join(parts)
