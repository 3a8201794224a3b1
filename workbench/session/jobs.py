"""The jobs that the command line, the screen and the Python interface ask for. `runner.py` runs them.

A job is plain data. To add a kind, define it here, add it to `Job`, and give it a case in `JobRunner._dispatch`.
"""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

from msgspec import Struct

from workbench.analysis.compare.inputs import CompareInputs
from workbench.model.errors import UsageError
from workbench.model.profile import Profile, ResultRef, Run
from workbench.model.study import Value, format_typed, read_value
from workbench.protocol.messages import Scope, Settings

if TYPE_CHECKING:
    from workbench.session.searcher import SearchOptions

Overrides = Mapping[str, Sequence[str]]  # the values of a study's parameters, as the user typed them
FIXING = Scope(logs_calls=True, copies_calls=True)  # a session with this scope need not restart for a `FixJob`


class TargetJob(Struct, frozen=True):
    """What every job that runs a sample, script, module or study has."""

    target: str  # as the user typed it
    overrides: Overrides = {}
    arguments: Sequence[str] = ()  # the target's sys.argv
    label: str = ""  # tells it from another target with the same file name

    @property
    def name(self) -> str:
        """The target's name in the profile, as in `Run.target`."""
        return self.label or PurePath(self.target).name


class RunJob(TargetJob, frozen=True, kw_only=True):
    """Profile a target, once for each combination of its parameters' values."""

    keep_launches: bool = False  # so that a later job can time them
    run_index: int | None = None  # make only this one of the runs, and leave most of its analysis to `AnalyseJob`s


class TuneJob(TargetJob, frozen=True, kw_only=True):
    """Search a study's options for the fastest configuration."""

    options: "SearchOptions"


class FixJob(TargetJob, frozen=True, kw_only=True):
    """Profile a target, try edits on its kernels, and run it once more with the patch. That goes in `Run.patch`."""

    tolerance: float = 0  # the relative error up to which edits that change rounding join the patch
    budget_s: float | None = None
    kernels: Sequence[str] = ()  # patterns for the names of those to edit
    # With these `Fix.key`s, the patch is made of just those edits, and verified and run again. The target is profiled
    # again only if the worker no longer holds its calls.
    chosen: tuple[str, ...] | None = None


class LessonJob(TargetJob, frozen=True, kw_only=True):
    """Make the runs of one step of a lesson, and time them interleaved."""

    parameter_sets: Sequence[Mapping[str, Value]]  # one for each run; other parameters take the study's defaults
    again: bool = False  # whether to repeat runs that an earlier step has made
    only_bugs: bool = False  # whether to check the runs for bugs instead of measuring them
    fix_tolerance: float | None = None  # with one, the target is a script, and fixes are tried on it


class CompareJob(Struct, frozen=True):
    """Time the operands of `gpuwb compare` interleaved. It follows the `RunJob` of each operand that is a target."""

    inputs: CompareInputs
    arguments: Sequence[str] = ()  # the targets' sys.argv
    gate_limit: float | None = None  # with one, scripts are run again if one trace cannot decide their running time


class InterleaveJob(Struct, frozen=True):
    """Time each group of runs or kernels interleaved, such as those that are marked on the screen."""

    groups: Sequence[tuple[ResultRef, ...]]


class AnalyseJob(Struct, frozen=True):
    """Make the next step in the analysis of a sample's run. The fields after `run_id` are for `schedule.py`."""

    run_id: str
    name: str  # the sample's
    step: int  # how many have been made
    is_variant: bool
    awaits_verdict: bool


Job = RunJob | TuneJob | FixJob | LessonJob | CompareJob | InterleaveJob | AnalyseJob


class Workload(Struct, frozen=True):
    """All that one command asks for: its jobs, in order, and the settings of the session that runs them."""

    jobs: Sequence[Job] = ()
    settings: Settings = Settings()
    recording: Profile | None = None  # to show instead of running the jobs

    @property
    def target_jobs(self) -> list[TargetJob]:
        """The jobs that run a target."""
        return [job for job in self.jobs if isinstance(job, TargetJob)]

    @property
    def targets(self) -> list[str]:
        """The targets, as the user typed them."""
        return [job.target for job in self.target_jobs]

    @property
    def compare_inputs(self) -> CompareInputs | None:
        """The operands, if this is a comparison."""
        return next((job.inputs for job in self.jobs if isinstance(job, CompareJob)), None)

    @property
    def search_options(self) -> "SearchOptions | None":
        """The search's options, if this is a search."""
        return next((job.options for job in self.jobs if isinstance(job, TuneJob)), None)


def list_compare_jobs(
    inputs: CompareInputs, overrides: Overrides, arguments: Sequence[str], gate_limit: float | None = None
) -> list[Job]:
    """List the jobs of a comparison: run each operand that is a target, then time them interleaved."""
    runs = [RunJob(target, overrides, arguments, label, keep_launches=True) for label, target in inputs.targets.items()]
    return [*runs, CompareJob(inputs, arguments, gate_limit)]


def as_overrides(params: Mapping[str, Value]) -> Overrides:
    """Give the overrides with which a study makes just the run that has these values."""
    return {name: [format_typed(value)] for name, value in params.items()}


def find_run_with(profile: Profile, target: str, values: Mapping[str, Value]) -> Run | None:
    """Find the target's run that has these values, and the study's defaults for its other parameters."""
    for run in profile.runs:
        if run.target != PurePath(target).name or not values.keys() <= run.params.keys():
            continue
        defaults = {name: choices[0] for name, choices in run.choices.items()}
        with contextlib.suppress(UsageError):  # a value of the wrong type matches no run
            wanted = {name: read_value(name, format_typed(value), run.choices[name]) for name, value in values.items()}
            if run.params == defaults | wanted:
                return run
    return None
