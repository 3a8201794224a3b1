"""Nsight Compute's `.ncu-rep` files, through NVIDIA's ncu-report package."""

from pathlib import Path
from typing import Any

from workbench.importers.ncu.common import TOOL, finish_run
from workbench.importers.records import ImportedFile, LaunchColumns
from workbench.importers.table.long import Pivot
from workbench.importers.text_file import Unreadable

_COMMAND = "ncu --import REPORT.ncu-rep --csv --page raw > kernels.csv"
_RANGES = "Some rows are whole ranges or graphs, which ncu measured as one."
_REMARKS = {2: "OPT", 3: "WRN", 4: "ERR"}  # by the type of a rule's message


def read(path: Path, runs: list[ImportedFile]) -> None:
    """Read a report, and append it to `runs`."""
    runs.append(run := ImportedFile(TOOL._replace(command=_COMMAND)))
    try:
        import ncu_report
    except ImportError as error:
        raise Unreadable("a .ncu-rep file needs NVIDIA's reader: pip install ncu-report") from error
    pivot = Pivot()
    try:
        for action in (action for launches in ncu_report.load_report(path) for action in launches):
            _add_launch(run, pivot, action)
            if action.workload_type() != action.WorkloadType_KERNEL and _RANGES not in run.notes:
                run.notes.append(_RANGES)
    except (RuntimeError, OSError, LookupError, ValueError, TypeError, SystemError) as error:
        raise Unreadable(f"it is cut off or damaged, or newer than the ncu-report package: {error}") from error
    finish_run(run, pivot.calls("point"))


def _format_cell(value: object) -> str:
    """Write a metric's value as a table's cell. An exponent keeps a float from being read as thousands."""
    if value is None:
        return ""
    return f"{value:.15e}" if isinstance(value, float) else str(value)


def _add_launch(run: ImportedFile, pivot: Pivot, action: Any) -> None:
    """Add the metrics of one launch, which the report calls an action, and the advice on its kernel."""
    metrics = {name: action[name] for name in action.metric_names() if not name.startswith(("breakdown:", "group:"))}
    device = f"{metrics['launch__device_id'].value():.0f}" if "launch__device_id" in metrics else ""
    launch = LaunchColumns(action.name(action.NameBase_DEMANGLED), device=device)
    if not launch.name and action.workload_type() == action.WorkloadType_KERNEL:
        raise ValueError("a kernel has no name")
    row = pivot.row(launch, len(pivot.launches), 0)
    for name, metric in metrics.items():
        pivot.add(row, name, metric.unit() or "", _format_cell(metric.value()), 0)
    if launch in run.remarks:
        return
    for rule in action.rule_results_as_dicts():
        if message := rule.get("rule_message"):
            title = f"{_REMARKS.get(int(message['type']), 'INF')} {rule['rule_identifier']}"
            run.remarks.setdefault(launch, {})[title] = str(message.get("message", ""))
