"""A run's NVTX ranges, as groups of kernels."""

from workbench.model.profile import Run


def range_path(run: Run, position: int) -> str:
    """Name a range together with those round it, as in `step # / forward`."""
    names = []
    current: int | None = position
    while current is not None:
        names.append(run.ranges[current].name)
        current = run.ranges[current].parent
    return " / ".join(reversed(names))
