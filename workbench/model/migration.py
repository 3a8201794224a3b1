"""Brings profiles of earlier formats up to the present one."""

from msgspec.structs import replace

from workbench.model.profile import Kernel, Profile, Run


def migrate(profile: Profile, version: int) -> Profile:
    """Fill in what a file of this format version left implicit."""
    if version < 2:
        runs = []
        for run in profile.runs:
            kernels = tuple(_add_state(kernel, run) for kernel in run.kernels)
            runs.append(replace(run, kernels=kernels))
        profile = replace(profile, runs=tuple(runs))
    return profile


def _add_state(kernel: Kernel, run: Run) -> Kernel:
    """Infer a kernel's compiler and pending experiments, for which format 1 had no fields."""
    if run.imported_from or kernel.missing.get("counting") == "Numba did not launch it":
        return kernel
    pending = _find_pending(kernel) if run.unfinished else ()
    return replace(kernel, compiler="numba", pending=pending)


def _find_pending(kernel: Kernel) -> tuple[str, ...]:
    """List the experiments that left neither figures nor a reason for their absence."""
    has_figures = {
        "replay": bool(kernel.timings),
        "counting": "gld_requests" in kernel.metrics,
        "ablation": kernel.ablation is not None,
        "disassembly": "inst_executed" in kernel.metrics,
        "lifetimes": "achieved_occupancy" in kernel.metrics,
    }
    return tuple(name for name, is_done in has_figures.items() if not is_done and name not in kernel.missing)
