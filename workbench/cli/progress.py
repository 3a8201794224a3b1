"""Shows progress on stderr, among the target's own output."""

import shutil
import sys
import time

from workbench.cli.messages import write
from workbench.protocol.messages import Progress
from workbench.report.formatting import printable

_ERASE_LINE = "\r\x1b[K"
_LONG_STEP_S = 10  # after which a step shows its age, and a log gets a line for it each time that has doubled


class _Activity:
    """A step, or an emulated launch within one, and how long it has lasted."""

    def __init__(self, text: str) -> None:
        self.text, self._started_s = text, time.monotonic()
        self.next_line_s: float = _LONG_STEP_S  # the age at which a log gets another line

    @property
    def age_s(self) -> float:
        """The time since it started."""
        return time.monotonic() - self._started_s


class ProgressDisplay:
    """Shows progress as one line that rewrites itself on a terminal, and as a line for each step in a log."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._notice: str | None = None
        self._step = _Activity("")
        self._launch: _Activity | None = None
        self._logged: set[str] = set()  # in this step, which may launch the same kernels many times
        self._progress_drawn = False
        self._mid_line = False  # the target's last output had no line break
        self._waiting: list[str] = []  # messages that came in the middle of one of its lines

    def write_output(self, text: str) -> None:
        """Write the target's output, in place of the progress line."""
        if not text:
            return
        if self._waiting and "\n" in text:
            text = text.replace("\n", "\n" + "".join(self._waiting), 1)
            self._waiting.clear()
        write(_ERASE_LINE + text if self._progress_drawn else text)
        self._progress_drawn, self._mid_line = False, not text.endswith("\n")

    def write_line(self, text: str) -> None:
        """Write a message on a line of its own. If the target is writing a line, the message waits for its end."""
        line = printable(text, lines=True) + "\n"
        if self._mid_line:
            self._waiting.append(line)
        else:
            self.write_output(line)

    def update(self, notice: str | None, progress: Progress | None, detail: str) -> None:
        """Show a new notice and the progress. `detail` changes too often for a log, so only a terminal gets it."""
        if notice and notice != self._notice:
            self._notice = notice
            self.write_line(notice)
        text = ""
        if progress:
            activity = self._follow(progress)
            if not self._on_terminal:
                self._log(activity, progress.fraction)
            text = printable(progress.text + detail)
            if progress.fraction is not None:
                text = f"{progress.fraction:4.0%} {text}"
            if activity.age_s >= _LONG_STEP_S:
                text += f" ({activity.age_s:.0f} s)"
        if self._on_terminal and not self._mid_line:
            write(_ERASE_LINE + text[: shutil.get_terminal_size().columns - 1])
            self._progress_drawn = bool(text)

    def _follow(self, progress: Progress) -> _Activity:
        """Return the step or the launch that a report is of. A step goes on through its launches."""
        if progress.is_launch:
            if not self._launch or self._launch.text != progress.text:
                self._launch = _Activity(progress.text)
            return self._launch
        self._launch = None
        if progress.text != self._step.text:
            self._step, self._logged = _Activity(progress.text), set()
        return self._step

    def _log(self, activity: _Activity, fraction: float | None) -> None:
        """Write a line for an activity that is new, or whose age has doubled."""
        if activity.text not in self._logged:
            self._logged.add(activity.text)
            self.write_line(activity.text)
        elif (age_s := activity.age_s) >= activity.next_line_s:
            activity.next_line_s = 2 * age_s
            state = "still going" if fraction is None else f"{fraction:.0%}"
            self.write_line(f"{activity.text}: {state} after {age_s:.0f} s")

    def finish(self) -> None:
        """Leave the cursor at the start of an empty line."""
        if self._mid_line:
            self.write_output("\n")
        elif self._progress_drawn:
            write(_ERASE_LINE)
