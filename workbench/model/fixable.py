"""Says why `gpuwb fix` cannot edit a target or a run, so that nothing offers it there."""

from workbench.model.errors import UsageError
from workbench.model.profile import Run
from workbench.model.suffixes import NOTEBOOK_SUFFIX
from workbench.model.target import find_cell_number

NO_FIX_IN_CELLS = (
    "gpuwb fix edits .py files, and never a notebook. Copy the kernels, and the code that launches them, into one cell "
    "that starts with %%writefile kernels.py. Run that cell, and then: gpuwb fix kernels.py"
)


def explain_unfixable_target(target: str) -> str:
    """Give the reason if the target is a notebook, and otherwise ""."""
    return NO_FIX_IN_CELLS if target.endswith(NOTEBOOK_SUFFIX) else ""


def check_fixable(target: str) -> None:
    """Raise if the target is a notebook."""
    if reason := explain_unfixable_target(target):
        raise UsageError(reason)


def explain_unfixable_run(run: Run) -> str:
    """Give the reason if the run's kernels cannot be edited, and otherwise ""."""
    if reason := explain_unfixable_target(run.target):
        return reason
    if run.process:
        return "gpuwb fix cannot follow the source of kernels that are launched by child processes"
    if any(find_cell_number(kernel.lines[0].line.file) for kernel in run.kernels if kernel.lines):
        return NO_FIX_IN_CELLS
    return ""
