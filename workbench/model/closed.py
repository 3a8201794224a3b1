"""What is said of closed kernels: those, such as cuBLAS's and PyTorch's own, that come without PTX."""

from collections.abc import Sequence

from workbench.model.profile import CLOSED, Kernel

LEAST_CLOSED_SHARE = 0.01  # of the kernels' time, for one to be replayed
TOO_SMALL_TO_REPLAY = f"it has no PTX, and takes under {LEAST_CLOSED_SHARE:.0%} of the kernels' time"

_WITHOUT_PTX = ("trace", "replay", "hardware")  # the experiments that need none


def lacks_ptx_for(kernel: Kernel, experiment: str) -> bool:
    """Say whether a kernel has no figures from an experiment only because it is closed."""
    if kernel.compiler != CLOSED:
        return False
    return experiment not in _WITHOUT_PTX or kernel.missing.get(experiment) == TOO_SMALL_TO_REPLAY


def describe_closed(kernels: Sequence[Kernel]) -> str:
    """Say which figures the closed ones of these kernels have, or return "" if there are none."""
    closed = [kernel for kernel in kernels if kernel.compiler == CLOSED]
    if not closed:
        return ""
    replayed = [kernel for kernel in closed if kernel.status("replay") != "missing"]
    if len(closed) > 1:
        opening, whose = f"{len(closed):,} closed kernels come without PTX, so they have", "their"
    else:
        opening, whose = "A closed kernel comes without PTX, so it has", "its"
    if not replayed:
        sentence = f"{opening} traced times only."
        if all(lacks_ptx_for(kernel, "replay") for kernel in closed):
            sentence += f" Below {LEAST_CLOSED_SHARE:.0%} of the kernels' time, such a kernel is not replayed."
        return sentence
    if any(kernel.stalls or "hardware" in kernel.missing for kernel in closed):  # --hardware was given
        return f"{opening} no counts, ablation or line times."
    times = "replayed times only" if len(replayed) == len(closed) else f"times only, replayed for {len(replayed):,}"
    return f"{opening} {times}. --hardware gives {whose} counters."
