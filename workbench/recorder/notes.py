"""The notes that tell the user what a run's trace lacks, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.model.formatting import plural
from workbench.model.profile import MOST_EVENTS, Run
from workbench.model.suffixes import CUDA_SUFFIX

NO_KERNELS = (
    "It launched no kernel. A kernel runs only when called as kernel[blocks, threads](...). A child process is seen "
    "only if it is this Python, without -I, -E or -S. To run a study, name it: file.py:function."
)
ALL_SKIPPED = "It ended before --skip had passed."
_MOST_NAMES = 12


@dataclass(frozen=True)
class RecordingFacts:
    """What the recorder knows of a run, beyond the fields of `Run`."""

    traced_s: float  # from the start of the run to the end of its last record
    wall_s: float
    is_full: bool  # recording ended at `MOST_EVENTS`
    only_timed_gpu: str | None  # its name, if the process used others too
    has_kernels: bool
    last_launched: str | None  # a kernel's name
    failed: bool
    skipped_all: bool  # it launched kernels, but none after --skip
    used_profile_start: bool
    used_profile_stop: bool


def write_notes(run: Run, facts: RecordingFacts) -> Iterator[str]:
    """Yield a note for each gap in the trace."""
    if run.trace_lost:
        yield (
            "Another profiler, such as torch.profiler, took CUPTI over. The kernels and copies from "
            f"{facts.traced_s:.2f} s to the end of the run, at {facts.wall_s:.2f} s, are missing."
        )
    if run.lost_records:
        yield f"CUPTI lost the times of {plural(run.lost_records, 'record')}, so calls and totals are too low."
    if facts.is_full:
        yield f"Recording ended after {MOST_EVENTS:,} kernels and copies, and the program went on."
    if facts.only_timed_gpu:
        yield f"Work on other GPUs is not timed: of those that this process used, only {facts.only_timed_gpu} is."
    if facts.has_kernels:
        yield from _describe_window(run, facts)
    if run.left_out:
        more = " and more" if len(run.left_out) > _MOST_NAMES else ""
        yield f"--kernel left out {', '.join(run.left_out[:_MOST_NAMES])}{more}."
    elif not facts.has_kernels and (note := _explain_no_kernels(run, facts)):
        yield note


def _describe_window(run: Run, facts: RecordingFacts) -> Iterator[str]:
    """Say which part of the run --skip and the program's own profiler calls left out."""
    if run.skipped_launches:
        launches = "launch" if run.skipped_launches == 1 else f"{run.skipped_launches:,} launches"
        yield f"--skip left out the first {launches}."
    if run.skipped_s:
        yield f"--skip left out the first {run.skipped_s:g} s."
    if facts.used_profile_start or facts.used_profile_stop:
        yield "The program turns the profiler on or off, and what ran while it was off is left out."


def _explain_no_kernels(run: Run, facts: RecordingFacts) -> str | None:
    if facts.last_launched:
        return f"Its launch of {facts.last_launched} did not finish."
    if facts.failed or run.trace_lost or run.unchecked:  # which the user is told already
        return None
    if facts.skipped_all:
        return ALL_SKIPPED
    if facts.used_profile_start or facts.used_profile_stop:
        return "It launched no kernel while it had the profiler on."
    return "It launched no kernel." if run.target.endswith(CUDA_SUFFIX) else NO_KERNELS
