"""Turns a program and its children into one run for each process that used a GPU."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from workbench.model.formatting import join_names
from workbench.model.profile import Run
from workbench.recorder.notes import ALL_SKIPPED, NO_KERNELS
from workbench.worker.children import ChildProcess, Children

if TYPE_CHECKING:
    from workbench.recorder.handover import ReceivedRun

_KILLED = "This process was killed before it could hand over, so its last launches are missing and none is replayed."
_LEFT_RUNNING = "This process was still running when the run ended, so its later launches were not seen."
_EXEC = "It replaced itself with another program (exec), which was not recorded."


class ChildRun(NamedTuple):
    """A child's run, with its launches if it handed them over."""

    run: Run
    received: "ReceivedRun | None"


def split_by_process(program: Run, program_pid: int, children: Children) -> tuple[Run | None, list[ChildRun]]:
    """Return the program's own run and its children's.

    A program that succeeded and left all launches to its children has no run. The first child's takes its id.
    """
    used = list(filter(_has_results, children.processes))
    program = _note_missing_children(_note_exec(program, children.followed_exec), children)
    # A child keeps its number whatever --skip leaves of the others.
    if numbered := [child for child in children.processes if _has_results(child) or _was_skipped(child)]:
        program = replace(program, notes=tuple(note for note in program.notes if note != NO_KERNELS))
    if not used:
        return program, []
    has_own_run = bool(program.kernels or program.error or program.thread_errors or program.replaced_itself)
    cards = {child.received.packed.run.device.card for child in used if child.received}
    if program.kernels:
        cards.add(program.device.card)
    runs = []
    names = zip(numbered, _name_processes(numbered, program_pid, has_own_run), strict=True)
    for number, (child, name) in enumerate(((child, name) for child, name in names if _has_results(child)), 1):
        run = replace(
            _finish_run(child, program),
            id=f"{program.id}.{number}",
            name=f"{program.name} {name}".strip(),
            process=name,
        )
        if len(cards) > 1 and run.device.card:
            note = f"The processes used {len(cards)} GPUs, and this one used card {run.device.card}."
            run = replace(run, notes=(*run.notes, note))
        if number == 1 and not has_own_run:
            run = replace(run, id=program.id, exit_status=run.exit_status or program.exit_status)
            run = _note_missing_children(run, children)
        runs.append(ChildRun(run, child.received))
    return program if has_own_run else None, runs


def _has_results(child: ChildProcess) -> bool:
    """Whether a process launched a kernel that was recorded, or may have."""
    if not child.received:
        return True
    packed, run = child.received.packed, child.received.packed.run
    return bool(packed.kernels or packed.fault or run.left_out or run.lost_records or run.trace_lost)


def _was_skipped(child: ChildProcess) -> bool:
    """Whether --skip left out all of a process's launches."""
    return child.received is not None and ALL_SKIPPED in child.received.packed.run.notes


def _name_processes(children: Sequence[ChildProcess], program_pid: int, has_own_run: bool) -> Iterator[str]:
    """Name each child by its RANK if that is its own, and otherwise by the order in which they were started."""
    ranks, number = Counter(child.rank for child in children), 0
    for position, child in enumerate(children):
        if child.pid == program_pid and all(earlier.pid != program_pid for earlier in children[:position]):
            yield "after exec" if has_own_run else ""
        elif child.rank.isdecimal() and ranks[child.rank] == 1 and child.rank != os.environ.get("RANK"):
            yield f"rank {child.rank}"
        else:
            number += 1
            yield f"process {number}"


def _finish_run(child: ChildProcess, program: Run) -> Run:
    """Return a child's run with what only the worker knows: whose child it is, and how it ended."""
    if child.received:
        packed = child.received.packed
        run = replace(packed.run, kernels=tuple(item.kernel for item in packed.kernels))
        run = _note_exec(run, child.followed_exec)
        if packed.interrupted and child.was_stopped:
            run = replace(run, error=None, error_message=None)
        if child.was_stopped:
            run = replace(run, exit_status=None)
        elif run.exit_status:
            run = replace(run, error=f"the process exited with status {run.exit_status}")
        if packed.fault:
            run = replace(run, error=packed.fault, error_message=None)
    else:
        run = replace(child.latest or Run("", "", "", program.device), unfinished=True)
        if child.failure:
            run = replace(run, error=child.failure.error)
        else:
            run = replace(run, notes=(_LEFT_RUNNING if child.was_left_running else _KILLED,))
    return replace(
        run,
        target=program.target,
        device=run.device if run.device.name else program.device,
        date=program.date,
        params=program.params,
        choices=program.choices,
        options=program.options,
        stopped=run.stopped or (program.stopped and program.stopped.partition("\n")[0]),
    )


def _note_exec(run: Run, was_followed: bool) -> Run:
    """Say that what came after an exec is missing, unless that was recorded."""
    if was_followed or not run.replaced_itself:
        return replace(run, replaced_itself=False)
    return replace(run, notes=(*run.notes, _EXEC))


def _note_missing_children(run: Run, children: Children) -> Run:
    """Say which of the program's children have no run, and why. Unless --skip is why, the run may lack kernels."""
    notes = []
    if children.unrecorded:
        notes.append(
            f"gpuwb could not record {children.unrecorded} of its child processes that had a CUDA library loaded. "
            "A child is recorded only in the same Python environment as the program, and if CUPTI starts there."
        )
    empty = [
        (child, child.received.packed.run) for child in children.processes if child.received and not _has_results(child)
    ]
    failed = [each for child, each in empty if (each.error or each.exit_status) and not child.was_stopped]
    if causes := [each.error or f"exit status {each.exit_status}" for each in failed]:
        listed = join_names(list(dict.fromkeys(cause.partition("\n")[0] for cause in causes)))
        notes.append(f"{len(causes)} of its child processes failed before any launch was recorded: {listed}.")
    may_lack_kernels = run.may_lack_kernels or bool(notes)
    if skipped := sum(ALL_SKIPPED in each.notes and not (each.error or each.exit_status) for _, each in empty):
        notes.append(f"{skipped} of its child processes ended before --skip had passed.")
    return replace(run, notes=(*run.notes, *notes), may_lack_kernels=may_lack_kernels)
