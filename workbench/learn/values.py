"""The figures that a lesson's text and conditions can name, such as `soa.gld_efficiency` or `a.ipc / b.ipc`."""

import difflib
import operator
import re
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from workbench.analysis.compare.pairs import Pair
from workbench.analysis.compare.ratio import RatioOutcome
from workbench.analysis.compare.times import Side
from workbench.analysis.findings import findings
from workbench.analysis.kernel.occupancy import Limiter, kernel_occupancy
from workbench.analysis.kernel.verdict import gains
from workbench.analysis.program.weighting import Weight, largest_first, summarise, time_shares
from workbench.analysis.summary.regions import region_quantiles
from workbench.model.formatting import ABSENT, format_value
from workbench.model.metrics import METRICS, Unit
from workbench.model.profile import Figure, Kernel, Profile, Run, Verdict
from workbench.model.study import Value, typed

Shown = Unit | Literal["times", "text"]

_PLACE = re.compile(r"\{([^{}]*)\}")
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?%?"
_CONDITION = re.compile(rf"(.+?)\s*(?:(<=|>=|<|>)\s*({_NUMBER})|\s(is not|is)\s+(\S.*))")
_OR = re.compile(r"\s+or\s+")
_WORDS = {"outcome": get_args(RatioOutcome), "verdict": get_args(Verdict), "limiter": get_args(Limiter)}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_WEIGHTS: dict[str, Weight] = {"by_time": "duration", "by_sectors": "transactions", "by_calls": "calls"}


class Unknown(Exception):
    """Why a figure is absent."""


@dataclass(frozen=True)
class LessonValue:
    value: Any  # a number, or else text
    unit: Shown
    estimated: bool = False

    def __str__(self) -> str:
        if self.unit == "text":
            return format_setting(self.value)
        shown = (
            format_value(self.value, "number") + "×" if self.unit == "times" else format_value(self.value, self.unit)
        )
        return "~" * self.estimated + shown


@dataclass(frozen=True)
class _About:
    pair: Pair  # the run, against the step's first
    run: Run
    kernel: Kernel

    @property
    def finding(self) -> str:
        found = findings(self.kernel, self.run.device, self.pair.profile.code.get(self.kernel.code or ""))
        return found[0].kind if found and found[0].matters else "none"

    def cycles(self, moment: str) -> float | None:
        if not (timed := [region for region in self.kernel.regions if not region.refusal]):
            return None
        return round(region_quantiles(timed[0])[f"{moment}_cycles{'_per_turn' * bool(timed[0].turns)}"]["median"])


# Those that the metric table lacks.
FIGURES: dict[str, tuple[Shown, Callable[[_About], object]]] = {
    "run_ns": ("ns", lambda it: it.pair.times_ns[1]),
    "speedup": ("times", lambda it: it.pair.speed and 1 / it.pair.speed.ratio.value),
    "slowdown": ("times", lambda it: it.pair.speed and it.pair.speed.ratio.value),
    "outcome": ("text", lambda it: it.pair.speed and it.pair.speed.ratio.outcome),
    "cause": ("text", lambda it: it.pair.cause),
    "gpu": ("text", lambda it: it.run.device.name.removeprefix("NVIDIA ")),
    "sm_count": ("count", lambda it: it.run.device.sm_count),
    "l2_bytes": ("bytes", lambda it: it.run.device.l2_bytes),
    "kernel": ("text", lambda it: it.kernel.name),
    "calls": ("count", lambda it: it.kernel.calls),
    "blocks": ("count", lambda it: it.kernel.shape and it.kernel.shape.blocks),
    "share": ("ratio", lambda it: time_shares(it.run.kernels)[it.run.kernels.index(it.kernel)]),
    "limiter": ("text", lambda it: (found := kernel_occupancy(it.kernel, it.run.device)) and found.limiter),
    "verdict": ("text", lambda it: it.kernel.verdict),
    "sentence": ("text", lambda it: it.kernel.ablation and it.kernel.ablation.sentence),
    "whole_ns": ("ns", lambda it: it.kernel.ablation and it.kernel.ablation.times_ns.get("whole")),
    "memory_gain": ("ratio", lambda it: it.kernel.ablation and gains(it.kernel.ablation).get("memory")),
    "math_gain": ("ratio", lambda it: it.kernel.ablation and gains(it.kernel.ablation).get("math")),
    "finding": ("text", lambda it: it.finding),
    "issue_cycles": ("count", lambda it: it.cycles("issue")),
    "ready_cycles": ("count", lambda it: it.cycles("ready")),
}


def format_setting(value: Value) -> str:
    return f"{value:,}" if type(value) is int else typed(value)


def filled(text: str, read: Callable[[str], str]) -> str:
    """With its figures, and without the file's line breaks, except between paragraphs."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text.strip()))
    return _PLACE.sub(lambda place: read(place[1].strip()), "\n\n".join(paragraphs))


def chosen_kernel(run: Run, name: str) -> Kernel | None:
    """The largest, of those of this name if one is given."""
    kernels = (run.kernels[place] for place in largest_first(run.kernels))
    return next((kernel for kernel in kernels if name in ("", kernel.name)), None)


class Evidence:
    """What a step's runs showed. It notes the figures that it is asked for, and why any are absent."""

    def __init__(self, profile: Profile, runs: Mapping[str, Run], kernel: str) -> None:
        self._profile, self._runs, self._kernel = profile, runs, kernel
        self.used: dict[str, LessonValue] = {}
        self.absent: dict[str, str] = {}

    def text(self, template: str) -> str:
        return filled(template, lambda expression: str(self._noted(expression) or ABSENT))

    def holds(self, condition: str) -> bool | None:
        match = _CONDITION.fullmatch(condition.strip())
        assert match
        expression, order, number, verb, words = match.groups()
        if not (reading := self._noted(expression)):
            return None
        if verb:
            return (typed(reading.value) in _OR.split(words)) == (verb == "is")
        if isinstance(reading.value, int | float):
            return bool(_ORDERS[order](reading.value, float(number.rstrip("%")) / (100 if "%" in number else 1)))
        self.absent[expression] = "it is not a number"
        return None

    def _noted(self, expression: str) -> LessonValue | None:
        try:
            paths = [path.strip() for path in expression.split("/")]
            first, *divisors = map(self._read, paths)
            unit: Shown = "times" if len({path.rpartition(".")[2] for path in paths}) == 1 else "number"
            for divisor in divisors:
                if not (all(isinstance(each.value, int | float) for each in (first, divisor)) and divisor.value):
                    raise Unknown("it divides by zero, or by text")
                first = LessonValue(first.value / divisor.value, unit, first.estimated or divisor.estimated)
        except Unknown as reason:
            self.absent[expression] = str(reason)
            return None
        self.used[expression] = first
        return first

    def _read(self, path: str) -> LessonValue:
        """`[RUN.][KERNEL. or WEIGHT.]NAME`"""
        *scopes, name = path.split(".")
        first = next(iter(self._runs.values()))
        run = self._runs[scopes.pop(0)] if scopes and scopes[0] in self._runs else first
        scope = ".".join(scopes)
        if name in run.params and not scope:
            return LessonValue(run.params[name], "text")
        if name in METRICS and scope in (*_WEIGHTS, "mean"):
            figure = _combined(run, scope, name)
            return _reading(figure, name, "no kernel has it")
        if not run.kernels:
            raise Unknown(f"{run.name} launched no kernel")
        if not (kernel := chosen_kernel(run, scope or self._kernel)):
            raise Unknown(f"there is no run or kernel {scope or self._kernel}")
        if name in METRICS:
            reason = kernel.missing.get(METRICS[name].experiment, "it was not measured")
            return _reading(kernel.metrics.get(name), name, reason)
        pair = Pair(self._profile, Side(first), Side(run))
        if name not in FIGURES or (value := FIGURES[name][1](_About(pair, run, kernel))) is None:
            raise Unknown(pair.unranked or "it was not measured")
        return LessonValue(value, FIGURES[name][0])


def _combined(run: Run, how: str, name: str) -> Figure | None:
    if how in _WEIGHTS:
        found = summarise(run.kernels, _WEIGHTS[how]).figures.get(name)
        return found.figure if found else None
    own = [kernel.metrics[name] for kernel in run.kernels if name in kernel.metrics]
    estimated = any(figure.origin == "estimated" for figure in own)
    return (
        Figure(statistics.fmean(each.value for each in own), "estimated" if estimated else "derived") if own else None
    )


def _reading(figure: Figure | None, metric: str, reason: str) -> LessonValue:
    if figure is None:
        raise Unknown(reason)
    return LessonValue(figure.value, METRICS[metric].unit, figure.origin == "estimated")


def check_text(text: str, parameters: Collection[str], figures: bool) -> Iterator[str]:
    """Its faults. Text that comes before the experiment can name only parameters."""
    if re.search("[{}]", _PLACE.sub("", text)):
        yield f"a brace has no partner in {text.strip()!r}"
    for expression in map(str.strip, _PLACE.findall(text)):
        if figures:
            yield from _check_names(expression, parameters)
        elif expression not in parameters:
            yield f"{{{expression}}} comes before the run, so it must be a parameter in set or vary"


def check_condition(condition: str, parameters: Collection[str]) -> Iterator[str]:
    """Its faults. One that could never hold would silently hand the answer to a later choice."""
    if re.search(r"\sand\s|[\"']", condition) or not (match := _CONDITION.fullmatch(condition.strip())):
        yield f"cannot read the condition {condition!r}; each is one of FIGURE < 2, FIGURE >= 50%, FIGURE is WORD"
        return
    expression, _, number, _, words = match.groups()
    yield from _check_names(expression, parameters)
    if (name := expression.rpartition(".")[2]) in parameters or name not in (*METRICS, *FIGURES):
        return
    unit = "number" if "/" in expression else METRICS[name].unit if name in METRICS else FIGURES[name][0]
    if number and unit == "ratio" and "%" not in number and float(number) > 1:
        yield f"{name} is a share, so write {number}% in {condition!r}"
    for word in _OR.split(words) if words else ():
        if name in _WORDS and word not in _WORDS[name]:
            yield f"{name} is never {word!r}; it is {' or '.join(_WORDS[name])}"
        elif unit != "text" and not word.isdigit():
            yield f"{expression} is a number, so compare it with < or > in {condition!r}"


def _check_names(expression: str, parameters: Collection[str]) -> Iterator[str]:
    known = [*parameters, *FIGURES, *METRICS]
    for name in (path.strip().rpartition(".")[2] for path in expression.split("/")):
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            yield f"there is no figure {name!r}" + "".join(f"; is it {each}?" for each in near)
