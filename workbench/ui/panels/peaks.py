"""A kernel's rates against the device's peaks, and its grid against the device's SMs."""

from rich.text import Text

from workbench.analysis.kernel.occupancy import kernel_occupancy
from workbench.analysis.kernel.peaks import peaks
from workbench.model.formatting import format_value
from workbench.model.metrics import METRICS
from workbench.model.profile import Kernel
from workbench.report.facts import BUSY
from workbench.ui.panels.shares import gauges
from workbench.ui.styles import meter, spread, wrap
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel, absent, figure

_ROOMY = 18  # lines
_FEW_WAVES = 0.1


def _draw(subject: PanelContext, kernel: Kernel) -> Drawing:
    view, entry, width, roomy = subject.view, subject.entry, subject.width, subject.height >= _ROOMY
    assert entry.run
    device, shape = entry.run.device, kernel.shape
    peak = peaks(device)

    def shown(name: str) -> str:
        return figure(view, entry, name)

    def gauge(label: str, amount: str, name: str) -> list[Text]:
        share = Text(f"{shown(name):>7}", "bold")
        if roomy:
            return [spread(Text(f"{label:<12}{amount}"), share, width), meter(kernel.value(name) or 0, width), Text()]
        return [Text.assemble(f"{label:<11}", meter(kernel.value(name) or 0, width - 19), " ", share)]

    lines: list[Text] = []
    if entry.imported:
        known = gauges(kernel, (*BUSY, "peak_bandwidth_share", "peak_flop_share", "peak_ipc_share"), width)
        lines += [*(known or absent(subject, kernel, "replay")), Text()]
    elif "time_ns" in kernel.metrics:
        bandwidth = shown("bytes_per_s")
        if device.peak_bytes_per_s:
            bandwidth += f" of {format_value(device.peak_bytes_per_s, 'bytes/s')}"
        lines += gauge("memory", bandwidth, "peak_bandwidth_share")
        lines += gauge("arithmetic", shown("flop_per_s"), "peak_flop_share")
        lines += gauge("issue", f"IPC {shown('ipc')}" + (f" of {peak.rates.ipc}" if peak else ""), "peak_ipc_share")
    else:
        lines += [*absent(subject, kernel, "replay"), Text()]
    if shape and device.sm_count:
        grid = f"{shape.blocks:,} block{'s' * (shape.blocks != 1)} for {device.sm_count} SMs"
        lines += gauge(METRICS["sm_share"].label, grid, "sm_share")
        fit = kernel_occupancy(kernel, device)
        waves = f"{shown('waves')} wave{'s' * (shown('waves') != '1')}"
        if 0 < (kernel.value("waves") or 0) < _FEW_WAVES:
            waves = f"under {_FEW_WAVES} of a wave"
        each = f" of {fit.blocks_per_sm * device.sm_count:,} blocks" if fit else ""
        lines += wrap(f"{'The grid is' if roomy else f'{grid}:'} {waves}{each}.", width)
    if (ratio := kernel.value("inst_per_byte")) and peak:
        side = "above" if ratio > peak.balance else "below"
        balance = f", {side} the device's balance of {format_value(peak.balance, 'number')}."
        lines += [Text()] * roomy + wrap(f"{shown('inst_per_byte')} instructions a byte{balance}", width)
    rates = f"{shown('bytes_per_s')} · IPC {shown('ipc')}" if "time_ns" in kernel.metrics and not roomy else ""
    return Drawing(lines, "theoretical", rates)


PEAKS = PanelSpec(
    "Peaks",
    about_kernel(_draw),
    "How much of the device the kernel uses. One that reaches 50–80% of any of the first three peaks is doing well, "
    "and only doing less work will make it much faster. If all are low, it is waiting: look at the grid and at the "
    "occupancy.\n\n"
    "A wave is as many blocks as the GPU holds at once. Under one wave, part of the GPU stays empty. The balance is "
    "the number of instructions that the float32 units can execute while DRAM delivers a byte.",
    ("bytes_per_s", "peak_bandwidth_share", "peak_flop_share", "ipc", "sm_share", "waves", "inst_per_byte"),
    inputs=lambda view, entry: entry.kernel,
)
