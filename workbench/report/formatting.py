"""How launch shapes, parameters, devices, bars and users' text are shown, on the screen and in reports."""

import re
from collections.abc import Mapping, Sequence

from workbench.analysis.compare.matching import gpu_model
from workbench.model.formatting import ABSENT, format_figure
from workbench.model.metrics import METRICS
from workbench.model.profile import Dim3, Kernel, Run, Shape
from workbench.model.study import Value, format_typed

LEVELS = " ▁▂▃▄▅▆▇█"  # a column, by its height in eighths
_EIGHTHS = " ▏▎▍▌▋▊▉"

# Control characters drive the terminal, direction marks reorder what follows, and surrogates cannot be written.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def format_shape(shape: Shape | None) -> str:
    """Format a launch as Numba spells it: `[4096, 256]`, `[(64, 64), (16, 16)]`, or `[8, 128] + 512 B shared`."""
    if shape is None:
        return ABSENT
    shared = f" + {shape.dynamic_shared_bytes:,} B shared" if shape.dynamic_shared_bytes else ""
    return f"[{_dimensions(shape.grid)}, {_dimensions(shape.block)}]{shared}"


def access_name(space: str, kind: str, array: str) -> str:
    """Name an access, as in `global load of a`."""
    return f"{space} {kind} of {array}" if array else f"{space} {kind}"


def format_metric(kernel: Kernel, metric: str) -> str:
    """Format a kernel's figure for a metric, or a dash if it has none."""
    return format_figure(kernel.metrics.get(metric), METRICS[metric].unit)


def join_present(*parts: str, separator: str = ", ") -> str:
    """Join the parts that are not empty."""
    return separator.join(filter(None, parts))


def used_dimensions(sizes: Dim3) -> tuple[int, ...]:
    """Drop the trailing dimensions of size 1, but keep x."""
    if sizes[2] > 1:
        return sizes
    return sizes[:2] if sizes[1] > 1 else sizes[:1]


def _dimensions(sizes: Dim3) -> str:
    used = used_dimensions(sizes)
    return str(used if len(used) > 1 else used[0])


def format_param(value: Value) -> str:
    """Format a parameter's value as `--set` takes it."""
    return printable(format_typed(value))


def format_params(params: Mapping[str, Value]) -> str:
    """Format parameters as `name=value`, separated by spaces."""
    return " ".join(f"{printable(name)}={format_param(value)}" for name, value in params.items())


def device_label(run: Run, recording: bool) -> str:
    """Say where a run's figures come from. `recording` is true of any run that was read from a file."""
    device, name = run.device, gpu_model(run.device)
    if run.imported_from:
        major, minor = device.compute_capability
        if major and not name:
            name = f"sm_{major}{minor}"
        parts = [f"imported from {' and '.join(run.imported_from)}", name, run.date[:10]]
    elif recording:
        parts = [name, f"recorded {run.date[:10]}"]
    else:
        parts = [name] if device.emulated else [name, f"{device.clock_mhz} MHz"]
    return printable(" · ".join(filter(None, parts)))


def title_run(run: Run, recording: bool) -> str:
    """Name a run's target and where its figures come from. Runs with the same title are reported together."""
    return f"{run.target} · {device_label(run, recording)}"


def title_group(runs: Sequence[Run], recording: bool) -> str:
    """Give the heading of the runs that are reported together. That of a lone child names its process."""
    first = runs[0]
    if len(runs) == 1 and first.process:
        return f"{first.target} {first.process} · {device_label(first, recording)}"
    return title_run(first, recording)


def bar(fraction: float, width: int) -> str:
    """Draw a bar in eighths of a cell, padded to `width`. Anything above zero shows."""
    eighths = max(round(min(fraction, 1) * width * 8), 1) if fraction > 0 and width > 0 else 0
    return ("█" * (eighths // 8) + _EIGHTHS[eighths % 8].strip()).ljust(width)


def printable(text: str, *, lines: bool = False) -> str:
    """Spell out control characters, as `\\x1b`. With `lines`, line breaks are kept and tabs become spaces."""
    text = text.replace("\r\n", "\n").expandtabs(4) if lines else text.replace("\n", "\\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
