"""The workbench's panels, as a lesson's step shows them."""

from dataclasses import replace

from msgspec import structs
from rich.text import Text

from workbench.learn.answer import Answer
from workbench.learn.lesson import PanelChoice, PanelName, Step
from workbench.learn.values import chosen_kernel
from workbench.model.profile import Profile
from workbench.report.formatting import format_params
from workbench.ui.kernel_list import EntryKey, Listing
from workbench.ui.panels import overlays, pairs
from workbench.ui.panels.ablation import ABLATION
from workbench.ui.panels.clocks import CLOCKS
from workbench.ui.panels.findings import FINDINGS
from workbench.ui.panels.line import LINE
from workbench.ui.panels.occupancy import OCCUPANCY
from workbench.ui.panels.peaks import PEAKS
from workbench.ui.panels.program import PROGRAM
from workbench.ui.panels.roofline import ROOFLINE
from workbench.ui.panels.shares import INSTRUCTION_MIX
from workbench.ui.panels.source import PYTHON
from workbench.ui.panels.traffic import TRAFFIC
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec

_OF_ONE: dict[PanelName, PanelSpec] = {
    "ablation": ABLATION,
    "clocks": CLOCKS,
    "findings": FINDINGS,
    "line": LINE,
    "mix": INSTRUCTION_MIX,
    "occupancy": OCCUPANCY,
    "peaks": PEAKS,
    "program": PROGRAM,
    "roofline": ROOFLINE,
    "source": PYTHON,
    "traffic": TRAFFIC,
}
_OF_ALL: dict[PanelName, PanelSpec] = {
    "ablations": overlays.ABLATIONS,
    "compared": pairs.PAIRS,
    "differences": overlays.DIFFERENCES,
    "times": overlays.TIMES,
    "verdict": pairs.VERDICT,
}
_WITH_KEYS = ("clocks", "compared", "line", "program")  # their captions name keys that a lesson uses otherwise


class LessonPanels:
    """A step's runs alone, each named by what sets it apart from the others."""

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
        interleaved = tuple(race for race in profile.interleaved if all(ref.run in named for ref in race.refs))
        self._listing = Listing(structs.replace(profile, runs=tuple(named.values()), interleaved=interleaved))

    def topic(self, exhibit: PanelChoice) -> PanelSpec:
        topic, names = (_OF_ONE | _OF_ALL)[exhibit.panel], list(self._names.values())

        def draw(subject: PanelContext) -> Drawing:
            drawing = topic.draw(subject)
            lines = (line if isinstance(line, Text) else line() for line in drawing.lines)
            start = next((row for row, line in enumerate(lines) if exhibit.start in line.plain), 0)
            if exhibit.panel in ("ablations", "differences", "times") and len(names) == 2 and all(names):
                drawing = replace(drawing, detail=f"A: {names[0]} · B: {names[1]}")
            caption = drawing.caption * (exhibit.panel not in _WITH_KEYS)
            return replace(drawing, lines=drawing.lines[start:], items=drawing.items[start:], caption=caption)

        name = self._names.get(exhibit.run, names[0]) * (exhibit.panel in _OF_ONE)
        return replace(topic, title=" · ".join(filter(None, (name, topic.title))), draw=draw)

    def view(self, view: View, exhibit: PanelChoice) -> View:
        return replace(pointed(view, self._step, self._answer, exhibit), listing=self._listing)


def pointed(view: View, step: Step, answer: Answer, exhibit: PanelChoice | None = None) -> View:
    """With the cursor on the step's kernel, and its runs marked if they are to be compared."""
    runs = list(answer.runs.values())
    run = answer.runs[exhibit.run] if exhibit and exhibit.run else runs[0]
    kernel = chosen_kernel(run, step.kernel)
    marks: tuple[EntryKey, ...] = ()
    if len(runs) > 1 and not (exhibit and exhibit.panel in _OF_ONE):
        marks = tuple((each.target, each.id, kernel.id) for each in runs for kernel in each.kernels)
    weight = exhibit.weight if exhibit else None
    return replace(view, cursor=(run.target, run.id, kernel.id if kernel else None), marks=marks, chosen_weight=weight)
