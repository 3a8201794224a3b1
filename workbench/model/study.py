"""Studies: functions that launch kernels at a choice of parameters."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.model.errors import UsageError, WorkbenchError

Value = bool | int | float | str | tuple[int, ...] | None
Params = dict[str, Value]
Choices = Mapping[str, Sequence[Value]]

MODULE_PREFIX = "-m "  # of a target that is run as a module


@dataclass(frozen=True)
class Study:
    """A function with the values that each of its parameters may take. Calling it runs it at its defaults."""

    function: Callable[..., Any]
    problem: Choices
    options: Choices
    emulated: Choices
    tolerance: float | None = None

    def __call__(self, **params: Value) -> Any:
        defaults = {name: values[0] for name, values in {**self.problem, **self.options}.items()}
        return self.function(**{**defaults, **params})

    def choices(self, emulated: bool) -> dict[str, Sequence[Value]]:
        """Return the values that the study lists for each parameter, on a GPU or on the emulator."""
        return {**self.problem, **self.options, **(self.emulated if emulated else {})}

    def choose(self, overrides: Mapping[str, Sequence[str]], emulated: bool) -> Choices:
        """Each parameter's values, with those that the user typed in place of the study's own."""
        listed = self.choices(emulated)
        chosen = dict(listed)
        for name, texts in overrides.items():
            if name not in listed:
                known = f"its parameters are {', '.join(listed)}" if listed else "it has no parameters"
                raise UsageError(f"the target has no parameter {name}; {known}")
            values = [*listed[name], *self.choices(emulated=False)[name]]
            chosen[name] = [read_value(name, text, values) for text in texts]
        return chosen

    def plan(self, choices: Choices) -> list[Params]:
        """The runs to make: for each problem, the default options and then each option varied alone."""
        problems = _one_at_a_time({name: choices[name] for name in self.problem})
        options = list(_one_at_a_time({name: choices[name] for name in self.options}))
        return [problem | option for problem in problems for option in options]


def _one_at_a_time(choices: Choices) -> Iterator[Params]:
    """List the defaults, and then each parameter's other values with the rest at their defaults."""
    defaults = {name: values[0] for name, values in choices.items()}
    yield defaults
    for name, values in choices.items():
        for value in dict.fromkeys(values):
            if value != values[0]:
                yield defaults | {name: value}


def study(
    *,
    problem: Choices | None = None,
    options: Choices | None = None,
    emulated: Choices | None = None,
    tolerance: float | None = None,
) -> Callable[[Callable[..., Any]], Study]:
    """Mark a function as a study. The first value of each parameter is its default.

    `problem` parameters change what is computed, such as its size. `options` change only how, so their runs
    can be ranked. `emulated` replaces a parameter's values on the emulator, usually with smaller sizes.
    `tolerance` is the relative difference up to which two runs' floating-point results agree.
    """
    problem, options, emulated = problem or {}, options or {}, emulated or {}
    for name, values in [*problem.items(), *options.items(), *emulated.items()]:
        if not isinstance(values, list | tuple | range) or not values:
            raise WorkbenchError(f"study parameter {name} needs a list of values, such as [{values!r}]")
        for value in values:
            if not _is_plain(value):
                raise WorkbenchError(
                    f"study parameter {name} has the value {value!r}; "
                    "use Python numbers, text, True, False, None or tuples of integers"
                )
    if both := problem.keys() & options.keys():
        raise WorkbenchError(f"study parameter {min(both)} is in both problem and options")
    if unknown := emulated.keys() - problem.keys() - options.keys():
        raise WorkbenchError(f"emulated parameter {min(unknown)} is in neither problem nor options")
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise WorkbenchError(f"a study's tolerance is a number such as 1e-3, not {tolerance!r}")
    return lambda function: Study(function, problem, options, emulated, tolerance)


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(type(item) is int for item in value)
    return value is None or type(value) in (bool, int, float, str)


def format_typed(value: Value) -> str:
    """Write a value as the user would type it, so that `read_value` reads it back."""
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return str(value)


def read_value(name: str, text: str, listed: Sequence[Value]) -> Value:
    """Parse a typed value. It must be of the same kind as a listed one, and if it is text, one of them."""
    text = text.strip()
    for matches in (str.__eq__, lambda one, other: one.casefold() == other.casefold()):
        for value in listed:
            if matches(format_typed(value), text):
                return value
    kinds = {type(value) for value in listed}
    if bool in kinds and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if tuple in kinds and re.fullmatch(r"[0-9]{1,9}([x×][0-9]{1,9})*", text.lower()):
        return tuple(map(int, re.split("[x×]", text.lower())))
    if (number := _number(text)) is not None:
        if int in kinds and number == int(number) and -(2**63) <= number < 2**64:  # the worker's messages hold no more
            return int(number)
        if float in kinds:
            return float(number)
        if int in kinds and number == int(number):
            raise UsageError(f"{name} cannot be {text!r}: it does not fit in 64 bits")
    names = {int: "a whole number", float: "a number", tuple: "whole numbers such as 16x16", bool: "True or False"}
    allowed = [name for kind, name in names.items() if kind in kinds]
    allowed += [format_typed(value) for value in listed if type(value) not in names]
    raise UsageError(f"{name} cannot be {text!r}: it takes {' or '.join(allowed)}")


def _number(text: str) -> int | float | None:
    """Parse a number such as 1_000_000, 1e6, 2**20 or 2^20, or return None."""
    if power := re.fullmatch(r"([0-9]{1,4}) *(?:\*\*|\^) *([0-9]{1,2})", text):
        text = str(int(power[1]) ** int(power[2]))
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            number = kind(text)
            return number if abs(number) < 1e300 else None
    return None
