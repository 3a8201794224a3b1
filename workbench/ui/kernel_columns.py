"""The columns of the list of kernels, and which of them there is room for."""

from collections.abc import Callable
from dataclasses import dataclass

from workbench.model.formatting import ABSENT, format_value
from workbench.model.profile import Kernel
from workbench.model.recordings import RECORDED
from workbench.ui.kernel_list import Entry
from workbench.ui.rerun import Quantity
from workbench.ui.styles import ACCENT, QUIET, VERDICT_STYLES, sparkline
from workbench.ui.view import View
from workbench.ui.widgets.panel import PENDING, figure

_LEAST_NAME_WIDTH, _LEAST_TAGGED_WIDTH = 16, 26
_RECENT = 7


@dataclass(frozen=True)
class KernelColumn:
    heading: str
    width: int
    cell: Callable[[View, Entry, Kernel], tuple[str, str]]  # text and style
    align: str = ">"
    metric: str = ""  # the one that it shows


def _metric(heading: str, width: int, name: str, style: str = "") -> KernelColumn:
    return KernelColumn(heading, width, lambda view, entry, kernel: (figure(view, entry, name), style), metric=name)


def _change(heading: str, quantity: Quantity) -> KernelColumn:
    def cell(view: View, entry: Entry, kernel: Kernel) -> tuple[str, str]:
        if not (rerun := view.rerun(entry)):
            return "", ""
        return (PENDING, "") if view.arriving(entry, "counting") else rerun.brief(kernel, quantity)

    return KernelColumn(heading, 9, cell)


def _ratio(value: float | None) -> str:
    return ABSENT if value is None else format_value(value, "ratio")


def _recent(view: View, entry: Entry, kernel: Kernel) -> tuple[str, str]:
    return sparkline(view.recent_ns(kernel, _RECENT), kernel.timing.median_ns) if kernel.timing else "", ACCENT


def _gigabytes(view: View, entry: Entry, kernel: Kernel) -> tuple[str, str]:
    if (speed := kernel.metrics.get("bytes_per_s")) is None:
        return ABSENT, ""
    gigabytes = speed.value / 1e9
    digits = f"{gigabytes:.0f}" if gigabytes >= 9.95 else f"{gigabytes:.1f}" if gigabytes >= 0.05 else "<0.1"
    return "~" * (speed.origin == "estimated") + (digits if gigabytes else "0"), ""


def _limit(view: View, entry: Entry, kernel: Kernel) -> tuple[str, str]:
    return f" {kernel.verdict or ABSENT}", VERDICT_STYLES[kernel.verdict or "undecided"]


# In the order shown.
_COLUMNS = {
    "calls": KernelColumn("calls", 7, lambda view, entry, kernel: (format_value(kernel.calls, "count"), "")),
    "total": _metric("in all", 8, "total_time_ns"),
    "traced": _metric("traced", 8, "mean_time_ns"),
    "time": _metric("time", 8, "time_ns", "bold"),
    "replay": _metric("replay", 8, "time_ns", "bold"),
    "Δtime": _change("change", "time"),
    "±": KernelColumn(
        "±", 6, lambda view, entry, kernel: (_ratio(kernel.timing.spread if kernel.timing else None), QUIET)
    ),
    "recent": KernelColumn("recent", _RECENT + 1, _recent),
    "share": KernelColumn("share", 6, lambda view, entry, kernel: (_ratio(entry.share), "")),
    "GB/s": KernelColumn("GB/s", 5, _gigabytes),
    "peak": _metric("of peak", 7, "peak_bandwidth_share"),
    "loads": _metric("load sectors", 13, "gld_transactions", "bold"),
    "ld": _metric("load transac.", 13, "gld_transactions"),  # another profiler's may not be sectors
    "load%": _metric("load eff.", 10, "gld_efficiency"),
    "stores": _metric("store sectors", 14, "gst_transactions"),
    "st": _metric("store transac.", 14, "gst_transactions"),
    "store%": _metric("store eff.", 11, "gst_efficiency"),
    "Δsectors": _change("Δ sectors", "sectors"),
    "Δinstr": _change("Δ instr", "instructions"),
    "regs": _metric("regs", 5, "registers_per_thread"),
    "occupancy": _metric("occupancy", 10, "theoretical_occupancy"),
    "achieved": _metric("achieved", 8, "achieved_occupancy"),
    "memory": _metric("memory", 6, "memory_busy"),
    "compute": _metric("compute", 7, "compute_busy"),
    "IPC": _metric("IPC", 5, "ipc"),
    "limit": KernelColumn(" limit", 10, _limit, "<"),
}

# The most wanted first. Those after the bar appear only once the names have all the room that they want.
_STUDY = "time Δtime limit share peak GB/s ± recent | calls load% occupancy traced"
_PROGRAM = "replay Δtime traced share limit calls peak GB/s | ± total recent load% occupancy"
_TRACING = "calls total traced share |"
_COUNTED = "loads Δsectors Δinstr load% occupancy calls store% regs | stores"
_IMPORTED = "traced share calls limit load% memory compute achieved ld | total occupancy store% st IPC regs"


def _is_known(column: str, view: View) -> bool:
    metric = {"share": "total_time_ns", "limit": "memory_only_ns"}.get(column, _COLUMNS[column].metric)
    return not metric or metric in view.listing.metrics


def chosen_columns(view: View, width: int) -> tuple[list[KernelColumn], int]:
    """Those that fit, and the width that they leave for the names."""
    firsts = [group[0] for group in view.listed]
    traced = any(entry.kernel and "mean_time_ns" in entry.kernel.metrics for entry in firsts)
    own = traced and any(entry.target not in RECORDED for entry in firsts)
    order = (
        _COUNTED if view.emulated else _STUDY if not own else _TRACING if all(map(view.running, firsts)) else _PROGRAM
    )
    if firsts and all(entry.imported for entry in firsts):
        order = " ".join(name for name in _IMPORTED.split() if name == "|" or _is_known(name, view))
    wanted = max([8, *(view.listing.name_widths[entry.key[1]] for entry in firsts)])
    tagged = any(entry.tag for group in view.listed for entry in group)
    least, kept = min(wanted, _LEAST_TAGGED_WIDTH if tagged or view.selected.imported else _LEAST_NAME_WIDTH), set()
    for name in order.split():
        if name == "|":
            least = wanted
        elif not name.startswith("Δ") or any(map(view.rerun, firsts)):
            if width - _COLUMNS[name].width - 1 < least:
                break
            width -= _COLUMNS[name].width + 1
            kept.add(name)
    return [column for name, column in _COLUMNS.items() if name in kept], width
