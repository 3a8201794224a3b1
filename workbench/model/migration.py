"""Brings profiles of earlier formats up to the present one."""

from msgspec.structs import replace

from workbench.model.names import name_parts, short_name
from workbench.model.profile import Kernel, Profile, Run


def migrate(profile: Profile, version: int) -> Profile:
    """Fill in what a file of this format version left implicit."""
    if version < 2:
        runs = []
        for run in profile.runs:
            kernels = tuple(_add_state(kernel, run) for kernel in run.kernels)
            runs.append(replace(run, kernels=kernels))
        profile = replace(profile, runs=tuple(runs))
    return replace(profile, runs=tuple(map(_rename_kernels, profile.runs)))


def _rename_kernels(run: Run) -> Run:
    """Give C++ templates the names that they would get today, so that they pair with those of new runs."""
    kernels = tuple(replace(kernel, name=_find_name(kernel)) for kernel in run.kernels)
    names = {old.name: new.name for old, new in zip(run.kernels, kernels, strict=True) if old.name != new.name}
    if not names:
        return run
    bugs = tuple(replace(bug, kernel=names.get(bug.kernel, bug.kernel)) for bug in run.bugs)
    unchecked = {
        new.name: run.unchecked[old.name]
        for old, new in zip(run.kernels, kernels, strict=True)
        if old.name in run.unchecked
    }
    unchecked |= {name: reason for name, reason in run.unchecked.items() if name not in names}
    return replace(run, kernels=kernels, bugs=bugs, unchecked=unchecked)


def _find_name(kernel: Kernel) -> str:
    """Shorten a kernel's signature again, if that is the template from which its name came."""
    parts = name_parts(kernel.signature) if "<" in kernel.signature else None
    is_source = parts and parts[1] and parts[0] == kernel.name.partition("<")[0]
    return short_name(kernel.signature) if is_source else kernel.name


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
