"""Nsight Compute's `.ncu-rep` files, through NVIDIA's ncu-report package."""

from pathlib import Path
from typing import Any

from workbench.importers.ncu.common import TOOL, finish
from workbench.importers.records import ImportedFile, LaunchColumns
from workbench.importers.table.long import Pivot
from workbench.importers.text_file import Unreadable

_COMMAND = "ncu --import REPORT.ncu-rep --csv --page raw > kernels.csv"
_RANGES = "Some rows are whole ranges or graphs, which ncu measured as one."
_REMARKS = {2: "OPT", 3: "WRN", 4: "ERR"}  # by the type of a rule's message


def read(path: Path, runs: list[ImportedFile]) -> None:
    runs.append(run := ImportedFile(TOOL._replace(command=_COMMAND)))
    try:
        import ncu_report
    except ImportError as error:
        raise Unreadable("a .ncu-rep file needs NVIDIA's reader: pip install ncu-report") from error
    pivot = Pivot()
    try:
        for action in (action for launches in ncu_report.load_report(path) for action in launches):
            _add(run, pivot, action)
            if action.workload_type() != action.WorkloadType_KERNEL and _RANGES not in run.notes:
                run.notes.append(_RANGES)
    except (RuntimeError, OSError, LookupError, ValueError, TypeError, SystemError) as error:
        raise Unreadable(f"it is cut off or damaged, or newer than the ncu-report package: {error}") from error
    finish(run, pivot.calls("point"))


def _add(run: ImportedFile, pivot: Pivot, action: Any) -> None:
    metrics = {name: action[name] for name in action.metric_names() if not name.startswith(("breakdown:", "group:"))}
    device = f"{metrics['launch__device_id'].value():.0f}" if "launch__device_id" in metrics else ""
    launch = LaunchColumns(action.name(action.NameBase_DEMANGLED), device=device)
    if not launch.name and action.workload_type() == action.WorkloadType_KERNEL:
        raise ValueError("a kernel has no name")
    row = pivot.row(launch, len(pivot.launches), 0)
    for name, metric in metrics.items():
        value = metric.value()
        text = f"{value:.15e}" if isinstance(value, float) else "" if value is None else str(value)
        pivot.add(row, name, metric.unit() or "", text, 0)
    for rule in () if launch in run.remarks else action.rule_results_as_dicts():
        if message := rule.get("rule_message"):
            title = f"{_REMARKS.get(int(message['type']), 'INF')} {rule['rule_identifier']}"
            run.remarks.setdefault(launch, {})[title] = str(message.get("message", ""))
