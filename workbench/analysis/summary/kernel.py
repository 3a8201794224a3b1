"""What is reported about one kernel."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from workbench.analysis.findings import Finding, Surroundings, findings
from workbench.analysis.findings.trials import REMEDIES
from workbench.analysis.kernel.derived import likely_side
from workbench.analysis.kernel.occupancy import Occupancy, kernel_occupancy
from workbench.analysis.kernel.peaks import Peaks, peaks
from workbench.analysis.kernel.verdict import gains
from workbench.analysis.kernel.what_if import time_ratio
from workbench.model.closed import describe_closed, lacks_ptx_for
from workbench.model.fixable import explain_unfixable_run
from workbench.model.fixes import Patch
from workbench.model.metrics import METRICS, MIX, Metric, explain_missing, metrics_with
from workbench.model.profile import (
    CUPY,
    NUMBAS,
    TORCH_COMPILE,
    Code,
    DeviceInfo,
    Figure,
    Kernel,
    Line,
    LineFate,
    LineTime,
    Origin,
    Site,
    Variant,
    WhatIf,
)
from workbench.model.suffixes import CUDA_SUFFIX

VARIANT_ORDER: tuple[Variant, ...] = ("whole", "memory", "global", "math", "skeleton", "empty")
LEAST_EXPLAINED = 0.2  # of a kernel's time: if all its lines add up to less, none is called the costliest
LEAST_LINE_SHARE = 0.02
TIME_SHARE = "time_share"  # the one metric that only lines have
BOUND_METRICS: dict[Variant, str] = {"memory": "memory_bound_ns", "math": "math_bound_ns"}

# The text report words these metrics itself, or leaves them to JSON and CSV. It lists every other metric under its
# label, so a new metric needs no entry here.
_PLACED_METRICS = {
    *("total_time_ns", "busy_time_ns", "min_time_ns", "mean_time_ns", "max_time_ns", "time_ns"),
    *("memory_only_ns", "math_only_ns", "empty_launch_ns", *BOUND_METRICS.values()),
    *("bytes_per_s", "peak_bandwidth_share", "footprint_bytes", "read_footprint_bytes", "gld_reuse"),
    *("gld_requests", "gld_transactions", "gld_requested_bytes", "gld_efficiency", "gld_excess_sectors", "gld_bytes"),
    *("gst_requests", "gst_transactions", "gst_requested_bytes", "gst_efficiency", "gst_excess_sectors", "gst_bytes"),
    *("atomic_requests", "atomic_transactions", "shared_atomic_requests", "shared_bank_conflicts"),
    *("shared_load_requests", "shared_load_transactions", "shared_store_requests", "shared_store_transactions"),
    *("local_load_requests", "local_store_requests", "local_requested_bytes", "spill_bytes"),
    *("branches", "divergent_branches", "warp_execution_efficiency", "inst_executed", "inst_per_warp", "inst_per_byte"),
    *("inst_fp_32", "inst_fp_64", "widenings", "flop_count_sp", "flop_count_dp", "int64_share", "address_share"),
    *(f"mix_{kind}" for kind in MIX),
    *("ipc", "peak_ipc_share", "flop_per_s", "peak_flop_share"),
    *("registers_per_thread", "theoretical_occupancy", "achieved_occupancy", "sm_share", "waves"),
    *("dram_bytes", "dram_bytes_per_s", "l1_hit_rate", "l2_hit_rate", "dram_busy", "memory_busy", "compute_busy"),
}

# What is absent when an experiment could not be made.
_EXPERIMENT_RESULTS = {
    "trace": "traced time",
    "replay": "timing",
    "ablation": "ablation",
    "counting": "counts",
    "disassembly": "instruction counts",
    "lifetimes": "achieved occupancy",
    "hardware": "hardware counters",
    "what-if": "what-ifs",
    "regions": "clocks",
    "line-times": "line times",
}


class ReportedFigure(NamedTuple):
    """A kernel's figure for one metric, or the reason that it is missing."""

    metric: Metric
    unit: str  # for another profiler's metric, as its file gave it
    figure: Figure | None
    missing: str | None


class LineFigures(NamedTuple):
    """One source line's figures, by metric."""

    line: Line
    figures: dict[str, Figure]


class WhatIfResult(NamedTuple):
    """A what-if, and the kernel's time with the change over its time without."""

    what_if: WhatIf
    time_ratio: float | None


def source_line(code: Code | None, line: Line) -> str | None:
    """Give the text of a source line, if the profile holds it."""
    return code.sources.get(line.file, {}).get(line.number) if code else None


def is_generated(kernel: Kernel, file: str) -> bool:
    """Say whether a file of a kernel's source was written by CuPy or by torch.compile, rather than by the user."""
    if kernel.compiler == CUPY:
        return file == kernel.name.partition("<")[0] + CUDA_SUFFIX
    return kernel.compiler == TORCH_COMPILE


def site_origin(site: Site, kernel: Kernel) -> Origin:
    """Give the origin of an access site's counts. Shared ones are estimates where the assembler merged accesses."""
    total = kernel.metrics.get("gld_transactions" if site.space == "global" else "shared_bank_conflicts")
    return total.origin if total else "counted"


def other_metrics(present: Mapping[str, object]) -> list[str]:
    """List those of these metrics that are in the metric table but have no place of their own in the text report."""
    return [name for name in present if name in METRICS and name not in _PLACED_METRICS]


def instruction_mix(values: Mapping[str, float]) -> dict[str, Figure]:
    """Give each kind's share of a kernel's or a line's instructions, largest first."""
    return _rank_shares({kind: Figure(values.get(f"mix_{kind}", 0), "estimated") for kind in MIX})


def _rank_shares(shares: Mapping[str, Figure]) -> dict[str, Figure]:
    ranked = sorted(shares.items(), key=lambda item: -item[1].value)
    return {name: share for name, share in ranked if share.value}


def _join_with_or(names: list[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} or {last}" if first else last


@dataclass(frozen=True, eq=False)
class KernelSummary:
    """One kernel's figures, ablation, findings and lines, as they are reported."""

    kernel: Kernel
    device: DeviceInfo
    code: Code | None = None
    unfinished: bool = False  # its run is still going
    patch: Patch | None = None  # its run's
    surroundings: Surroundings | None = None

    @cached_property
    def figures(self) -> list[ReportedFigure]:
        """Each metric that has a figure or a reason for lacking one, in the order of the metric table."""
        kernel = self.kernel
        reported = []
        for name, metric in metrics_with([kernel.units]).items():
            figure = kernel.metrics.get(name)
            reason = None if figure else explain_missing(name, kernel.missing)
            if figure or reason:
                reported.append(ReportedFigure(metric, kernel.units.get(name, metric.unit), figure, reason))
        return reported

    @cached_property
    def remarks(self) -> list[str]:
        """The ablation's notes, or what a closed kernel lacks, and then the warnings."""
        notes = self.kernel.ablation.notes if self.kernel.ablation else ()
        return list(filter(None, (*notes, describe_closed([self.kernel]), *self.warnings)))

    @cached_property
    def warnings(self) -> list[str]:
        """The kernel's notes, then a sentence for each reason that figures are missing, other than being closed."""
        kernel = self.kernel
        absent_by_reason: dict[str, list[str]] = {}
        for experiment in _EXPERIMENT_RESULTS | kernel.missing:  # in one order, so that kernels can share a sentence
            if (reason := kernel.missing.get(experiment)) is None:
                continue
            if experiment == "lifetimes" and "achieved_occupancy" in kernel.metrics:  # hardware counters gave it
                continue
            if lacks_ptx_for(kernel, experiment):
                continue
            absent_by_reason.setdefault(reason, []).append(_EXPERIMENT_RESULTS.get(experiment, experiment))
        reasons = [f"No {_join_with_or(absent)}: {reason}" for reason, absent in absent_by_reason.items()]
        return [*kernel.notes, *reasons]

    @cached_property
    def timed_lines(self) -> list[LineTime]:
        """The lines that take a notable share of the measured time, largest first, without generated ones."""
        if sum(timed.share for timed in self.kernel.line_times) < LEAST_EXPLAINED:
            return []
        editable = (timed for timed in self.kernel.line_times if not timed.line.file.startswith("<"))
        notable = (timed for timed in editable if timed.share >= LEAST_LINE_SHARE)
        return sorted(notable, key=lambda timed: -timed.share)

    @cached_property
    def ablation_times(self) -> dict[Variant, Figure]:
        """The time of each ablated variant, in the order of the bars."""
        times_ns = self.kernel.ablation.times_ns if self.kernel.ablation else {}
        return {variant: Figure(times_ns[variant], "measured") for variant in VARIANT_ORDER if variant in times_ns}

    @cached_property
    def ablation_gains(self) -> dict[str, float]:
        """The share of the time that would go if memory, or math, cost nothing."""
        return gains(self.kernel.ablation) if self.kernel.ablation else {}

    @cached_property
    def kept_lines(self) -> dict[str, list[LineFate]]:
        """What the ablated variants kept of each source line, by file and in order."""
        fates = self.kernel.ablation.lines if self.kernel.ablation else ()
        by_file: dict[str, list[LineFate]] = {fate.line.file: [] for fate in fates}
        for fate in sorted(fates, key=lambda fate: fate.line):
            by_file[fate.line.file].append(fate)
        return by_file

    @cached_property
    def lower_bounds(self) -> dict[Variant, Figure]:
        """The least time that memory and math each need. Empty unless both are known."""
        metrics = self.kernel.metrics
        if not all(name in metrics for name in BOUND_METRICS.values()):
            return {}
        return {side: metrics[name] for side, name in BOUND_METRICS.items()}

    @cached_property
    def likely_side(self) -> str | None:
        """The limit that the lower bounds point to. None if they are close, or if an ablation gives the answer."""
        return None if self.kernel.ablation else likely_side(self.kernel)

    @cached_property
    def findings(self) -> list[Finding]:
        """Why the kernel is slow and what to try, most promising first."""
        return findings(self.kernel, self.device, self.code, self.unfinished, self.patch, self.surroundings)

    @property
    def has_untried_fixes(self) -> bool:
        """Whether `gpuwb fix` has an edit for one of the findings, can edit this program, and has not been run."""
        if self.patch or self.kernel.compiler not in NUMBAS:
            return False
        if self.surroundings and explain_unfixable_run(self.surroundings.run):
            return False
        return any(finding.matters and finding.kind in REMEDIES for finding in self.findings)

    @cached_property
    def lines(self) -> list[LineFigures]:
        """Each source line's figures: its measured share of the time, and counts with the origins of the kernel's."""
        origins = {name: figure.origin for name, figure in self.kernel.metrics.items()}
        by_line = {
            cost.line: {name: Figure(value, origins.get(name, "estimated")) for name, value in cost.metrics.items()}
            for cost in self.kernel.lines
        }
        for timed in self.kernel.line_times:
            by_line[timed.line] = {TIME_SHARE: Figure(timed.share, "measured"), **by_line.get(timed.line, {})}
        return [LineFigures(line, figures) for line, figures in by_line.items()]

    @cached_property
    def what_ifs(self) -> list[WhatIfResult]:
        """Each change that was tried, with its effect on the time."""
        return [WhatIfResult(what_if, time_ratio(what_if)) for what_if in self.kernel.what_ifs]

    @cached_property
    def occupancy(self) -> Occupancy | None:
        """The theoretical occupancy and what limits it, if the launch and the GPU are known."""
        return kernel_occupancy(self.kernel, self.device)

    @cached_property
    def peaks(self) -> Peaks | None:
        """The device's theoretical rates."""
        return peaks(self.device)

    @property
    def bandwidth_ceiling_share(self) -> float | None:
        """The throughput over the most that was measured on this GPU."""
        rate, ceilings = self.kernel.value("bytes_per_s"), self.device.ceilings
        return rate / ceilings.bytes_per_s if rate and ceilings else None

    @property
    def flop_ceiling_share(self) -> float | None:
        """The time that the arithmetic needs at the highest rates measured on this GPU, over the kernel's time."""
        time_ns, ceilings = self.kernel.value("time_ns"), self.device.ceilings
        if not (time_ns and ceilings):
            return None
        float32_s = (self.kernel.value("flop_count_sp") or 0) / ceilings.float32_flop_per_s
        float64_s = (self.kernel.value("flop_count_dp") or 0) / ceilings.float64_flop_per_s
        return (float32_s + float64_s) * 1e9 / time_ns

    @cached_property
    def mix(self) -> dict[str, Figure]:
        """Each kind's share of the instructions, largest first."""
        return instruction_mix({name: figure.value for name, figure in self.kernel.metrics.items()})

    @cached_property
    def stalls(self) -> dict[str, Figure]:
        """The share of warps' cycles in each of Nsight Compute's states, largest first."""
        return _rank_shares({state: Figure(share, "hardware") for state, share in self.kernel.stalls.items()})
