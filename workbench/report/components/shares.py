"""How much of the GPU a kernel uses, and for what: its peaks, its waves, its instruction mix and its stalls."""

from collections.abc import Mapping

from rich.cells import cell_len
from rich.text import Text

from workbench.analysis.summary import KernelSummary
from workbench.model.formatting import format_figure, plural
from workbench.model.profile import Figure
from workbench.report.components.grid import align_row
from workbench.report.formatting import bar, format_metric

SMALL_SHARE = 0.01
FEW_WAVES = 0.1
_NUMBER_COLUMNS = 8

# Nsight Compute's states of a warp. One that is not here goes by its own name.
STALL_MEANINGS = {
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


def stall_shares(summary: KernelSummary) -> dict[str, Figure]:
    """Give the shares of warps' cycles, with each state in plain words."""
    return {STALL_MEANINGS.get(state, state.replace("_", " ")): share for state, share in summary.stalls.items()}


def list_shares(shares: Mapping[str, Figure], most: int | None = None) -> str:
    """List the first of these ranked shares in a phrase, without those under 1%."""
    first = list(shares.items())[:most]
    return ", ".join(f"{format_figure(share, 'ratio')} {name}" for name, share in first if share.value >= SMALL_SHARE)


def share_bars(shares: Mapping[str, Figure], width: int) -> list[Text]:
    """Draw a labelled bar for each share, with the largest filling the room."""
    if not shares:
        return []
    label_width = max(min(max(map(cell_len, shares)), width - _NUMBER_COLUMNS), 1)
    largest = max(share.value for share in shares.values())
    return [
        Text.assemble(
            align_row([label], [label_width], "<"),
            (f"{format_figure(share, 'ratio'):>7} ", "bold"),
            (bar(share.value / largest, width - label_width - _NUMBER_COLUMNS), "cyan"),
        )
        for label, share in shares.items()
    ]


def describe_grid(summary: KernelSummary) -> str:
    """Say how many blocks the grid has, and for how many SMs if that is known."""
    shape, sm_count = summary.kernel.shape, summary.device.sm_count
    if shape is None:
        return ""
    blocks = plural(shape.blocks, "block")
    return f"{blocks} on {sm_count} SMs" if sm_count else blocks


def describe_waves(summary: KernelSummary) -> str:
    """Say how many waves the grid makes, or "" if that is not known."""
    waves = summary.kernel.value("waves")
    if not waves:
        return ""
    if waves < FEW_WAVES:
        return f"under {FEW_WAVES} waves"
    return f"{format_metric(summary.kernel, 'waves')} {'wave' if waves == 1 else 'waves'}"


def describe_ipc(summary: KernelSummary, ipc: str) -> str:
    """Set a formatted IPC against the most that an SM can issue, if that is known."""
    return f"IPC {ipc} of {summary.peaks.rates.ipc}" if summary.peaks else f"IPC {ipc}"
