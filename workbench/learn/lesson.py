"""A lesson's file, and the runs that each of its steps needs."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Literal, cast, get_args

import msgspec
from msgspec import Meta, Struct, field

from workbench.analysis.program.weighting import Weight
from workbench.learn.values import check_condition, check_text
from workbench.model.errors import UsageError
from workbench.model.profile import Profile, Run
from workbench.model.recordings import RECORDED, bundled
from workbench.model.study import read_value, typed

BUNDLED = ("whole-program", "monte-carlo", "memory-or-math", "load-time", "coalescing")
FOLDER = bundled("lessons")
MAX_BYTES, MOST_VALUES, MOST_EXHIBITS = 2**20, 64, 3
LETTERS = "abcd"

LessonText = Annotated[str, Meta(max_length=10_000)]
Phrase = Annotated[str, Meta(max_length=500)]  # a title, a name or a condition
Setting = bool | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | float | Phrase
ParameterValues = Mapping[str, Setting]
Comparing = Literal["ablations", "compared", "differences", "times", "verdict"]
PanelName = Literal[
    "ablation", "clocks", "findings", "line", "mix", "occupancy", "peaks", "program", "roofline", "source", "traffic",
    Comparing,
]  # fmt: skip


class _Table(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class PanelChoice(_Table, frozen=True, kw_only=True):
    panel: PanelName
    run: Phrase = ""  # the first, unless it is named
    start: Phrase = ""  # the panel begins at the first line that has this text
    weight: Weight | None = None


class Choice(_Table, frozen=True, kw_only=True):
    text: LessonText
    when: tuple[Phrase, ...] = ()  # the first choice whose conditions all hold is the right one
    then: LessonText


class Step(_Table, frozen=True, kw_only=True):
    title: Phrase
    target: Phrase
    say: LessonText
    code: LessonText = ""
    ask: LessonText
    fixed: dict[Phrase, Setting] = field(default_factory=dict, name="set")
    vary: dict[Phrase, Annotated[tuple[Setting, ...], Meta(min_length=1)]] = {}
    runs: Annotated[dict[Phrase, dict[Phrase, Setting]], Meta(min_length=1, max_length=4)] = field(
        default_factory=lambda: {"run": {}}
    )
    kernel: Phrase = ""  # each run's largest, unless it is named
    show: Annotated[tuple[PanelChoice, ...], Meta(min_length=1, max_length=MOST_EXHIBITS)]
    choices: Annotated[tuple[Choice, ...], Meta(min_length=2, max_length=len(LETTERS))] = field(name="choice")
    moral: LessonText = ""

    @property
    def grid(self) -> list[dict[str, Setting]]:
        """Every combination of the values that a recording holds. The first is where the step starts."""
        return [dict(zip(self.vary, values, strict=True)) for values in itertools.product(*self.vary.values())]

    def values(self, given: Mapping[str, str]) -> ParameterValues:
        """The first of the grid, but for those that are given, as typed."""
        chosen = {name: read_value(name, given[name], self.vary[name]) for name in self.vary if name in given}
        return self.grid[0] | cast(dict[str, Setting], chosen)

    def unrecorded(self, lesson: "Lesson", values: ParameterValues) -> str:
        if values in self.grid:
            return f"{lesson.recording.name} lacks the runs of “{self.title}”. On a GPU, --record makes them."
        listed = "; ".join(f"{name} = {', '.join(map(typed, each))}" for name, each in self.vary.items())
        return f"Other values need a GPU. The recording of “{self.title}” has {listed}."

    def settings(self, values: ParameterValues) -> dict[str, ParameterValues]:
        """Each run's, by its label."""
        return {label: {**self.fixed, **values, **own} for label, own in self.runs.items()}

    def find(self, profile: Profile, settings: ParameterValues) -> Run | None:
        """The run with these settings, and the study's defaults for the rest."""
        for run in profile.runs:
            if run.target == PurePath(self.target).name and settings.keys() <= run.params.keys():
                with contextlib.suppress(UsageError):
                    wanted = {name: read_value(name, typed(settings[name]), run.choices[name]) for name in settings}
                    if run.params == {name: values[0] for name, values in run.choices.items()} | wanted:
                        return run
        return None


class _File(_Table, frozen=True, kw_only=True):
    title: Phrase
    about: LessonText = ""
    steps: Annotated[tuple[Step, ...], Meta(min_length=1)] = field(name="step")


@dataclass(frozen=True)
class Lesson:
    path: Path
    title: str
    about: str
    steps: tuple[Step, ...]

    @property
    def recording(self) -> Path:
        return self.path.with_suffix(".gpuwb")

    @property
    def is_bundled(self) -> bool:
        return self.path.parent == FOLDER

    def target(self, step: Step) -> str:
        """A study's file is found from the lesson's."""
        return step.target if step.target in RECORDED else str(self.path.absolute().parent / step.target)


def read_lesson(name: str) -> Lesson:
    """A bundled one by its name or number, or else a file."""
    name = dict(zip("123456789", BUNDLED, strict=False)).get(name, name)
    path = FOLDER / f"{name}.toml" if name in BUNDLED else Path(name)
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises for a name that is too long)
        raise UsageError(f"{name} is neither a file nor a lesson; the lessons are {', '.join(BUNDLED)}")
    if path.suffix != ".toml":
        raise UsageError(f"{name} is not a lesson, which is a .toml file")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB for a lesson")
        file = msgspec.toml.decode(path.read_text("utf-8-sig"), type=_File)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"cannot read {path}: it is not UTF-8 text") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {_counted_from_one(str(error))}") from error
    except ValueError as error:  # tomllib lets Python's limit on digits through
        raise UsageError(f"cannot read {path}: it has a whole number of thousands of digits") from error
    for number, step in enumerate(file.steps, 1):
        if fault := next(_faults(step), None):
            raise UsageError(f"{path}, step {number}: {fault}")
    return Lesson(path, file.title, file.about, file.steps)


def _counted_from_one(error: str) -> str:
    """`$.step[0].choice[1].when` becomes `step 1, choice 2, when`, as on the screen."""
    cause, _, place = error.partition(" - at `$.")
    place = re.sub(r"\[([0-9]+)\]", lambda index: f" {int(index[1]) + 1}", place.replace("[...]", ""))
    return f"{cause}, in {place.rstrip('`').replace('.', ', ')}" if place else cause


def _faults(step: Step) -> Iterator[str]:
    if math.prod(map(len, step.vary.values())) > MOST_VALUES:
        yield f"vary gives over {MOST_VALUES} combinations"
    if step.target not in RECORDED and ".py:" not in step.target:
        yield f"target is {step.target}, but must be file.py:function or a sample: {', '.join(RECORDED)}"
    if "\0" in step.target:
        yield "target has a null character, which no file's name can have"
    for name in step.fixed.keys() & step.vary.keys():
        yield f"{name} is in both set and vary"
    for name, values in step.vary.items():
        if len(set(values)) < len(values):
            yield f"vary lists a value of {name} twice"
    for exhibit in step.show:
        if exhibit.panel in get_args(Comparing) and len(step.runs) < 2:
            yield f"the panel {exhibit.panel} compares runs, so the step needs two or more"
        if exhibit.run and exhibit.run not in step.runs:
            yield f"there is no run {exhibit.run}; the runs are {', '.join(step.runs)}"
    if not all(choice.when for choice in step.choices[:-1]):
        yield "only the last choice may leave out when"
    known = {*step.fixed, *step.vary}
    every = known.union(*step.runs.values())
    for text in step.say, step.ask, *(choice.text for choice in step.choices):
        yield from check_text(text, known, figures=False)
    for text in step.moral, *(choice.then for choice in step.choices):
        yield from check_text(text, every, figures=True)
    for choice in step.choices:
        for condition in choice.when:
            yield from check_condition(condition, every)
