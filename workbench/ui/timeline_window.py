"""The stretch of a timeline that is on show, with a cursor in it, and the moves that the keys make."""

from dataclasses import dataclass

LEAST_NS = 1000  # a few ticks of the GPU's timer to a column would only draw its steps


@dataclass(frozen=True)
class Window:
    """A span of a run's time, and a cursor in it."""

    left_ns: int
    width_ns: int
    cursor_ns: int

    @classmethod
    def around(cls, first_ns: int, last_ns: int, wall_ns: int) -> "Window":
        """Make the window that shows a span, with a small margin."""
        margin_ns = (last_ns - first_ns) // 50
        return cls(first_ns - margin_ns, last_ns - first_ns + 2 * margin_ns, first_ns).clamp_to(wall_ns)

    @property
    def right_ns(self) -> int:
        """The time at the right edge."""
        return self.left_ns + self.width_ns

    def contains(self, time_ns: int) -> bool:
        """Say whether a time is in sight."""
        return self.left_ns <= time_ns < self.right_ns

    def clamp_to(self, wall_ns: int) -> "Window":
        """Keep the window within a run of this length, and the cursor within the window."""
        wall_ns = max(wall_ns, LEAST_NS)
        width_ns = min(max(self.width_ns, LEAST_NS), wall_ns)
        left_ns = min(max(self.left_ns, 0), wall_ns - width_ns)
        return Window(left_ns, width_ns, min(max(self.cursor_ns, left_ns), left_ns + width_ns - 1))

    def move_cursor(self, cursor_ns: int) -> "Window":
        """Move the cursor, and the window only so far as keeps the cursor clear of its edges."""
        margin_ns = self.width_ns // 8
        left_ns = min(max(self.left_ns, cursor_ns + margin_ns - self.width_ns), cursor_ns - margin_ns)
        return Window(left_ns, self.width_ns, cursor_ns)

    def centre_on(self, cursor_ns: int) -> "Window":
        """Move the cursor to a time, and centre the window on it."""
        return Window(cursor_ns - self.width_ns // 2, self.width_ns, cursor_ns)

    def pan(self, widths: float) -> "Window":
        """Move the window and the cursor by so many widths of the window."""
        step_ns = round(widths * self.width_ns)
        return Window(self.left_ns + step_ns, self.width_ns, self.cursor_ns + step_ns)

    def zoom(self, factor: float) -> "Window":
        """Magnify by a factor, keeping the cursor in its column."""
        width_ns = max(round(self.width_ns / factor), LEAST_NS)
        before_ns = (self.cursor_ns - self.left_ns) * width_ns // self.width_ns
        return Window(self.cursor_ns - before_ns, width_ns, self.cursor_ns)
