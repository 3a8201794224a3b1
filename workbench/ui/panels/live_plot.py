"""The selected kernel's newest times."""

from collections.abc import Sequence

from workbench.model.formatting import format_value
from workbench.model.profile import Kernel
from workbench.report.components.plot import Series, line_plot, strip_frame
from workbench.ui.styles import time_limits_ns
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel, explain_absence


def recent_times_ns(view: View, kernel: Kernel, count: int) -> Sequence[int]:
    """Return a kernel's newest times. A recording's go round in a loop."""
    samples_ns = kernel.timing.samples_ns if kernel.timing else ()
    if not samples_ns:
        return ()
    start = (view.status.playhead or 0) % len(samples_ns)
    return (samples_ns[start:] + samples_ns[:start])[-count:]


def _draw(context: PanelContext, kernel: Kernel) -> Drawing:
    view, timing = context.view, kernel.timing
    if timing is None or not timing.samples_ns:
        return Drawing(explain_absence(context, kernel, "replay"))
    samples_ns = recent_times_ns(view, kernel, context.width)
    plot = line_plot(
        [Series(samples_ns)],
        context.width + 1,
        context.height + 2,
        x_format=None,
        y_format=lambda time_ns: format_value(time_ns, "ns"),
        y_limits=time_limits_ns(samples_ns, timing.median_ns),
    )
    if view.status.recording:
        state, caption = "playback", f"{len(timing.samples_ns)} recorded launches, in a loop"
    elif context.entry.key[1] in view.status.live:
        state, caption = "live", f"last {len(samples_ns)} launches, {kernel.cache} cache"
    else:
        state, caption = "not live", "" if view.status.progress else "r times it afresh"
    return Drawing(strip_frame(plot)[:-1], "paused" if view.pause else state, caption)


LIVE_PLOT = PanelSpec(
    "Time per launch",
    about_kernel(_draw),
    "The selected kernel is launched again and again on the same input, and timed by the GPU's own clock. The newest "
    "time is on the right. The axis does not start at zero, so a steady kernel still wobbles; steps and spikes usually "
    "mean that the clock changed or that another process used the GPU.\n\n"
    "Live timing uses at most about a fifth of the GPU's time. It stops on p, or after five minutes without a key. A "
    "playback measures nothing: it loops through the times in a recording.",
    ("time_ns",),
    inputs=lambda view, entry: (entry.kernel, view.status.playhead, view.status.live, view.pause),
    plots=True,
)
