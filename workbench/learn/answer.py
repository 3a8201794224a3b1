"""Which of a step's choices its figures bear out, and why."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.analysis.compare.pairs import cut_short
from workbench.learn.lesson import ParameterValues, Step
from workbench.learn.values import Evidence, LessonValue, filled, format_setting
from workbench.model.profile import Profile, Run


@dataclass(frozen=True)
class Answer:
    choice: int | None  # None if the figures do not decide
    explanation: str
    runs: Mapping[str, Run] = field(default_factory=dict)  # by label
    figures: Mapping[str, LessonValue] = field(default_factory=dict)  # those that it rests on

    @property
    def ran(self) -> bool:
        return not any(map(cut_short, self.runs.values()))


def asked(step: Step, values: ParameterValues, text: str) -> str:
    """Text that comes before the experiment."""
    return filled(text, lambda name: format_setting({**step.fixed, **values}[name]))


def answer(step: Step, values: ParameterValues, profile: Profile) -> Answer | None:
    """None unless the profile has all the step's runs."""
    found = {label: step.find(profile, settings) for label, settings in step.settings(values).items()}
    runs = {label: run for label, run in found.items() if run}
    for run in runs.values():
        if run.error or run.stopped:
            cause = (run.error or run.stopped or "").partition("\n")[0]
            return Answer(None, f"{run.name} {cut_short(run)}: {cause}", runs)
    if len(runs) < len(found) or any(run.unfinished for run in runs.values()):
        return None
    evidence = Evidence(profile, runs, step.kernel)
    right = _right(step, evidence)
    said = ["The figures fit none of the choices." * (not evidence.absent)] if right is None else []
    said += [] if right is None else [evidence.text(step.choices[right].then), evidence.text(step.moral)]
    said += (f"{name} is unknown: {reason}." for name, reason in evidence.absent.items())
    said += ["The GPU was shared or throttled, so times may be off."] * any(run.disturbed for run in runs.values())
    return Answer(right, " ".join(filter(None, said)), runs, evidence.used)


def _right(step: Step, evidence: Evidence) -> int | None:
    """An unknown figure must not hand the win to a later choice."""
    for place, choice in enumerate(step.choices):
        verdicts = [evidence.holds(condition) for condition in choice.when]
        if False not in verdicts:
            return place if all(verdicts) else None
    return None
