"""Decides how gpuwb exits, whether it printed its results or showed them on the screen."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from workbench.model.errors import TargetError, WorkbenchError
from workbench.model.profile import Run, has_unchecked_process

if TYPE_CHECKING:
    from workbench.analysis.compare.gate import GateResult

TARGET_FAILED = 1
BAD_USAGE = 2
GATE_CODES = {"pass": 0, "regression": 3, "undecided": 4}
BUGS_FOUND = 5
SIGNALLED = 128  # plus the signal's number, as shells report it


class ExitStatus(NamedTuple):
    """The process's exit status, and a message for each thing that went wrong."""

    code: int
    causes: list[str]


def decide_exit_status(
    *,
    errors: Sequence[WorkbenchError] = (),
    failed_runs: Sequence[Run] = (),
    signal: int | None = None,
    gate: "GateResult" = "pass",
    checked_runs: Sequence[Run] = (),
) -> ExitStatus:
    """Decide the exit status. The order of rank is a signal, bad usage, bugs, a failed target and the gate.

    `checked_runs` are those of `gpuwb check` alone. A bug is often why its program failed.
    """
    if signal:
        code = SIGNALLED + signal
    elif any(not isinstance(error, TargetError) for error in errors):
        code = BAD_USAGE
    elif any(run.bugs for run in checked_runs):
        code = BUGS_FOUND
    elif errors or failed_runs:
        code = TARGET_FAILED
    elif checked_runs and (has_unchecked_process(checked_runs) or not any(run.checked_kernels for run in checked_runs)):
        code = GATE_CODES["undecided"]
    else:
        code = GATE_CODES[gate]
    causes = [str(error) for error in errors] + [f"{run.name} failed: {run.cause}" for run in failed_runs]
    return ExitStatus(code, list(dict.fromkeys(causes)))
