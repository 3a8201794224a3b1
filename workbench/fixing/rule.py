"""What a rule is, and the edits that it proposes."""

import ast
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from workbench.fixing.bounds import ValueRanges
from workbench.fixing.code import FunctionCode, KernelCode, ProgramVersion
from workbench.fixing.editor import CannotEdit, Editor
from workbench.fixing.launch_sites import find_sites, list_edited_and_recorded_shapes
from workbench.fixing.relaunch import MOST_BLOCKS, CannotRelaunch, Relaunch, rewrite_launches
from workbench.model.formatting import join_names

MOST_REPEATS = 12


@dataclass(frozen=True)
class Edit:
    """A version of the program with one more change in it."""

    version: ProgramVersion
    title: str  # in the imperative. With the kernel's name and the rule's kind, it is the edit's key
    place: tuple[str, int]  # its main file and line, in the version before it
    assumes: str = ""  # a clause that has held in every call
    obstacle: str = ""  # why it can be measured but not written, and what to change, as a sentence
    relaunch: Relaunch | None = None  # a change to the launch that is not in the text


@dataclass(frozen=True)
class RuleInput:
    """A kernel, and the data of its copied calls."""

    code: KernelCode
    value_ranges: ValueRanges
    copied_every_call: bool


@dataclass(frozen=True)
class FixRule:
    """One kind of edit."""

    kind: str
    reason: str  # why it helps, for a student
    propose: Callable[[RuleInput], Iterable[Edit]]  # the plainest edit first
    rounds: bool = False  # whether it may change rounding, and so needs a tolerance whatever the copied calls give
    is_late: bool = False  # it is tried once the others gain nothing, since it costs more or hides their patterns
    least_gain: float = 1.03  # more for an edit that makes the code harder to read
    waits_below: float = 0  # a smaller gain waits for the late rules, after which it may be lost
    keeps_meaning: bool = False  # whether it is safe even for a kernel whose results cannot be verified


def join_assumptions(*clauses: str) -> str:
    """Join the clauses that are not empty, to follow "It assumes that"."""
    return ", and that ".join(filter(None, clauses))


def describe_launches(code: KernelCode, needs: str) -> str:
    """Say what an edit assumes if it suits only the launches that it rewrites. `needs` is what any other must have."""
    places = join_names(site.place for site in find_sites(code))
    return f"the kernel, which now needs {needs}, is launched only from {places}"


def place_of(function: FunctionCode, node: ast.expr | ast.stmt) -> tuple[str, int]:
    """The file and line of a node."""
    return function.file.path, node.lineno


def place_of_launch(code: KernelCode) -> tuple[str, int]:
    """The file and line of a kernel's first launch."""
    site = find_sites(code)[0]
    call = site.call(code.version)
    return (site.samples[0].file, call.lineno) if call else place_of(code.main, code.main.node)


def propose_relaunch(code: KernelCode, edit: Edit, change: Relaunch, needs_all: bool = False) -> Iterator[Edit]:
    """Yield an edit with a change of launch added, or nothing if a grid would then exceed CUDA's limits.

    If the launch cannot be rewritten, the edit has an obstacle, and can still be measured.
    """
    for shape in list_edited_and_recorded_shapes(code):
        if any(size > most for size, most in zip(change.apply(shape).grid, MOST_BLOCKS, strict=True)):
            return
    try:
        version = rewrite_launches(code.in_version(edit.version), change, needs_all)
    except CannotRelaunch as error:
        yield replace(edit, relaunch=change, obstacle=f"By hand, {change.describe()}: {error}.")
    else:
        yield replace(edit, version=version)


def list_each_and_all(names: Collection[str]) -> list[tuple[str, ...]]:
    """List the groups of arrays to try an edit on: each alone, and then all of them together."""
    groups: list[tuple[str, ...]] = [(name,) for name in names]
    if len(names) > 1:
        groups.append(tuple(names))
    return groups


def edit_repeatedly(code: KernelCode, step: Callable[[KernelCode], Editor | None]) -> KernelCode:
    """Make one change at a time, reading the new text after each, until `step` finds no more."""
    for _ in range(MOST_REPEATS):
        try:
            if not (editor := step(code)):
                break
            code = code.edited(editor)
        except CannotEdit:
            break
    return code
