"""The workbench's panels, as a lesson's step shows them."""

from dataclasses import replace

from msgspec import structs
from rich.text import Text

from workbench.learn.answer import Answer
from workbench.learn.lesson import PanelChoice, PanelName, Step
from workbench.learn.values import choose_kernel
from workbench.model.profile import Profile
from workbench.report.formatting import format_params
from workbench.ui.kernel_list import EntryKey, Listing
from workbench.ui.lesson.edit_panel import make_edit_spec
from workbench.ui.pages.compare_state import chosen_pair
from workbench.ui.panels import overlays, pairs
from workbench.ui.panels.ablation import ABLATION
from workbench.ui.panels.clocks import CLOCKS
from workbench.ui.panels.findings import FINDINGS
from workbench.ui.panels.line import LINE
from workbench.ui.panels.occupancy import OCCUPANCY
from workbench.ui.panels.patch import PATCH
from workbench.ui.panels.peaks import PEAKS
from workbench.ui.panels.program import PROGRAM
from workbench.ui.panels.roofline import ROOFLINE
from workbench.ui.panels.shares import INSTRUCTION_MIX
from workbench.ui.panels.source import PYTHON
from workbench.ui.panels.traffic import TRAFFIC
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec

_ABOUT_ONE_RUN: dict[PanelName, PanelSpec] = {
    "ablation": ABLATION,
    "clocks": CLOCKS,
    "findings": FINDINGS,
    "line": LINE,
    "mix": INSTRUCTION_MIX,
    "occupancy": OCCUPANCY,
    "patch": PATCH,
    "peaks": PEAKS,
    "program": PROGRAM,
    "roofline": ROOFLINE,
    "source": PYTHON,
    "traffic": TRAFFIC,
}
_ABOUT_ALL_RUNS: dict[PanelName, PanelSpec] = {
    "ablations": overlays.ABLATIONS,
    "compared": pairs.PAIRS,
    "differences": overlays.DIFFERENCES,
    "times": overlays.TIMES,
    "verdict": pairs.VERDICT,
}
_WITH_KEYS = ("clocks", "compared", "line", "patch", "program")  # their captions name keys that a lesson uses otherwise


class LessonPanels:
    """Makes a step's panels, from its runs alone. Each run is named by what sets it apart from the others."""

    def __init__(self, profile: Profile, step: Step, answer: Answer) -> None:
        self._step, self._answer, runs = step, answer, answer.runs.values()
        first = next(iter(runs))
        differing = [name for name, value in first.params.items() if any(run.params[name] != value for run in runs)]
        self._names = {
            label: format_params({name: run.params[name] for name in differing}) for label, run in answer.runs.items()
        }
        named = {
            run.id: structs.replace(run, name=f"{run.target} {self._names[label]}".strip())
            for label, run in answer.runs.items()
        }
        interleaved = tuple(timing for timing in profile.interleaved if all(ref.run in named for ref in timing.refs))
        self._listing = Listing(structs.replace(profile, runs=tuple(named.values()), interleaved=interleaved))

    def make_spec(self, choice: PanelChoice) -> PanelSpec:
        """Return the spec of one of the step's panels, titled with its run and cut to start where the step asks."""
        names = list(self._names.values())
        if choice.panel == "edit":
            spec = make_edit_spec(self._step.fix.edit if self._step.fix else "")
        else:
            spec = (_ABOUT_ONE_RUN | _ABOUT_ALL_RUNS)[choice.panel]

        def draw(context: PanelContext) -> Drawing:
            drawing = spec.draw(context)
            lines = (line if isinstance(line, Text) else line() for line in drawing.lines)
            start = next((row for row, line in enumerate(lines) if choice.start in line.plain), 0)
            if choice.panel in ("ablations", "differences", "times") and len(names) == 2 and all(names):
                drawing = replace(drawing, detail=f"A: {names[0]} · B: {names[1]}")
            if choice.panel in ("compared", "differences") and (pair := chosen_pair(context.view)):
                parts = dict.fromkeys([overlays.name_scope(pair), drawing.detail])
                drawing = replace(drawing, detail=" · ".join(parts))
            caption = "" if choice.panel in _WITH_KEYS else drawing.caption
            return replace(drawing, lines=drawing.lines[start:], items=drawing.items[start:], caption=caption)

        name = self._names.get(choice.run, names[0]) if choice.panel in _ABOUT_ONE_RUN else ""
        return replace(spec, title=" · ".join(filter(None, (name, spec.title))), draw=draw)

    def view(self, view: View, choice: PanelChoice) -> View:
        """Return the view that one of the step's panels draws from."""
        return replace(select_step_kernel(view, self._step, self._answer, choice), listing=self._listing)


def select_step_kernel(view: View, step: Step, answer: Answer, choice: PanelChoice | None = None) -> View:
    """Put the cursor on the step's kernel, and mark its runs if they are to be compared."""
    runs = list(answer.runs.values())
    run = answer.runs[choice.run] if choice and choice.run else runs[0]
    kernel = choose_kernel(run, step.kernel)
    marks: tuple[EntryKey, ...] = ()
    if len(runs) > 1 and not (choice and choice.panel in _ABOUT_ONE_RUN):
        marks = tuple((each.target, each.id, kernel.id) for each in runs for kernel in each.kernels)
    weight = choice.weight if choice else None
    return replace(view, cursor=(run.target, run.id, kernel.id if kernel else None), marks=marks, chosen_weight=weight)
