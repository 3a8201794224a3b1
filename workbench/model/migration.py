"""Brings profiles of earlier formats up to the present one."""

from msgspec.structs import replace

from workbench.model.profile import REPLAY_EXPERIMENTS, Kernel, Profile, Run


def migrate(profile: Profile, version: int) -> Profile:
    """Fill in what a file of this format version left implicit."""
    if version < 2:
        runs = (replace(run, kernels=tuple(_add_state(kernel, run) for kernel in run.kernels)) for run in profile.runs)
        profile = replace(profile, runs=tuple(runs))
    return profile


def _add_state(kernel: Kernel, run: Run) -> Kernel:
    """Infer a kernel's compiler and pending experiments, for which format 1 had no fields."""
    if run.imported_from or kernel.missing.get("counting") == "Numba did not launch it":
        return kernel
    was_analysed = "inst_executed" in kernel.metrics or "disassembly" in kernel.missing
    if run.unfinished and not was_analysed:
        kernel = replace(kernel, pending=tuple(name for name in REPLAY_EXPERIMENTS if name not in kernel.missing))
    return replace(kernel, compiler="numba")
