"""The Source page's state while it shows the program's host files."""

from dataclasses import dataclass
from functools import cached_property

from workbench.model.host import HostLine
from workbench.model.profile import CLOSED, Kernel, Line
from workbench.ui.view import View


@dataclass(frozen=True)
class HostState:
    """The host line that the user has gone to, or None while the page shows the selected kernel."""

    line: Line | None = None


class HostCursor:
    """The selected run's host lines, with their costs and kernels, and the one under the cursor."""

    def __init__(self, view: View) -> None:
        self._state, self._run, self._kernel = view.page_state(HostState), view.selected.run, view.selected.kernel

    @cached_property
    def costs(self) -> dict[Line, HostLine]:
        """The lines that were sampled, starting with the one that kept the GPU waiting longest."""
        hosts = self._run.host_lines if self._run else ()
        ranked = sorted(hosts, key=lambda host: (-host.cost_ns, -host.time_ns))
        return {Line(host.file, host.line): host for host in ranked}

    @cached_property
    def launches(self) -> dict[Line, list[Kernel]]:
        """The kernels that each line launches, largest first."""
        kernels = self._run.kernels if self._run else ()
        launches: dict[Line, list[Kernel]] = {}
        for kernel in sorted(kernels, key=lambda kernel: -(kernel.value("total_time_ns") or 0)):
            for line in kernel.launched_from:
                launches.setdefault(line, []).append(kernel)
        return launches

    @cached_property
    def lines(self) -> list[Line]:
        """Every line that there is text, a cost or a launch for. The costliest line's file comes first."""
        numbers: dict[str, set[int]] = {}
        for line in (*self.costs, *self.launches):
            numbers.setdefault(line.file, set()).add(line.number)
        for file, texts in self._run.host_source.items() if self._run else ():
            numbers.setdefault(file, set()).update(texts)
        return [Line(file, number) for file, in_file in numbers.items() for number in sorted(in_file)]

    @cached_property
    def line(self) -> Line | None:
        """The current line, or None if the page shows the kernel. A library's kernel shows its launching line."""
        if self._state.line and self._state.line in self.lines:
            return self._state.line
        if self._kernel and self._kernel.launched_from and not has_source(self._kernel):
            return self._kernel.launched_from[0]
        return None

    @property
    def launching_line(self) -> Line | None:
        """The line that launches the selected kernel, or if none is known the costliest."""
        if self._kernel and self._kernel.launched_from:
            return self._kernel.launched_from[0]
        return next(iter(self.costs), None)

    @property
    def launched_kernel(self) -> Kernel | None:
        """The current line's largest kernel, unless it launches the selected one or none: then the selected one."""
        kernels = self.launches.get(self.line, []) if self.line else []
        return kernels[0] if kernels and self._kernel not in kernels else self._kernel

    def find_next_costliest(self) -> Line | None:
        """Find the next line in order of cost, and after the last the first."""
        return self._find_next([line for line, host in self.costs.items() if host.time_ns or host.cost_ns])

    def find_next_launch(self) -> Line | None:
        """Find the next line that launches a kernel, and after the last the first."""
        return self._find_next([line for line in self.lines if line in self.launches or line == self.line])

    def _find_next(self, lines: list[Line]) -> Line | None:
        """Find the line that follows the current one among these, or else the first of them."""
        if self.line in lines:
            return lines[(lines.index(self.line) + 1) % len(lines)]
        return lines[0] if lines else self.line


def has_source(kernel: Kernel) -> bool:
    """Say whether a kernel has source of its own, or will have once it is analysed."""
    return bool(kernel.compiler not in ("", CLOSED) or kernel.lines or kernel.code)


def host_cursor(view: View) -> HostCursor:
    """Return the host lines and their cursor in this view."""
    return view.derive(HostCursor)


def with_host_line(view: View, line: Line | None) -> View:
    """Have the Source page show a host line, or with None the selected kernel."""
    return view.with_page_state(HostState(line))
