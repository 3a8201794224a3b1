"""Runs a `FixJob`: profiles the target, has the worker search for edits, and runs the patched program."""

import contextlib
import os
import stat
from collections.abc import Sequence

from msgspec.structs import replace

from workbench.analysis.compare.patched import compare_patched_run, find_fault_of_patch
from workbench.model.errors import TargetError, UsageError, WorkbenchError
from workbench.model.fixable import check_fixable, explain_unfixable_run
from workbench.model.fixes import Fix, Patch
from workbench.model.profile import Run
from workbench.model.target import parse_target
from workbench.protocol import messages
from workbench.protocol.messages import Failure, Scope
from workbench.session.jobs import FIXING, FixJob, as_overrides
from workbench.session.options import check_kernel_patterns
from workbench.session.session import Session
from workbench.session.updates import find_child_runs, find_run, with_run

_PIPED_INPUT_ADVICE = (
    "If the program reads its standard input, give that from a file with <: a pipe cannot be read twice."
)


class FixRunner:
    """Does the fix jobs of one session, and remembers the run whose calls its worker holds."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._held: Run | None = None
        self._input_start = _find_input_position()

    async def run(self, job: FixJob) -> list[Run]:
        """Do a job, and return its run. That has no patch if the program failed."""
        session = self.session
        check_fixable(job.target)
        if not session.settings.via and parse_target(job.target, job.arguments).kind == "sample":
            raise UsageError(f"gpuwb fix edits your own files, and {job.target} is a sample")
        try:
            held = None if job.chosen is None else self._find_held_run(job)
            run = held or await self._record(job)
            if _ran_to_end(run):
                if not held:
                    await self._search(run, job, None)
                if job.chosen is not None:
                    await self._search(run, job, job.chosen)
                await self._confirm(run, job)
            return [find_run(session.profile, run.id) or run]
        finally:
            session.announce(None)

    def _find_held_run(self, job: FixJob) -> Run | None:
        """Find the target's run, if it has been searched and the worker still holds its calls."""
        held = self._held
        if not (held and held.target == job.name and held.id in self.session.live):
            return None
        now = find_run(self.session.profile, held.id)
        return held if now and now.patch else None

    async def _record(self, job: FixJob) -> Run:
        """Run the target with every call logged. A study runs once, with the first value of each parameter."""
        session, settings = self.session, self.session.settings
        if not settings.scope.copies_calls:
            await session.close()  # the recorder learns what to log when its worker starts
        session.settings = replace(settings, scope=FIXING)
        self._rewind_input()
        try:
            overrides = job.overrides
            if ":" in job.name:
                planned = await session.plan(job.target, overrides, job.arguments)
                overrides = as_overrides(planned.runs[0])
            [self._held] = await session.run(job.target, overrides, job.arguments, keep=True, label=job.name)
        finally:
            session.settings = settings
        run = self._held
        if _ran_to_end(run):
            check_kernel_patterns(Scope(kernels=tuple(job.kernels)), [run, *find_child_runs(session.profile, run.id)])
            if reason := explain_unfixable_run(run):
                raise UsageError(reason)
            if not run.kernels:
                raise TargetError(f"{run.name} launched no kernel, so there is nothing to fix")
        return run

    async def _search(self, run: Run, job: FixJob, chosen: Sequence[str] | None) -> None:
        """Have the worker make the patch. If an edit makes the GPU fault, the patch so far stands."""
        keys = None if chosen is None else tuple(chosen)
        request = messages.TryFixes(run.id, job.tolerance, job.budget_s, tuple(job.kernels), keys)
        reply = await self.session.ask(request, messages.FixesTried)
        if isinstance(reply, Failure):
            if reply.kind != "device":
                raise WorkbenchError(f"the search for fixes failed: {reply.full_error}")
            patch = self._get_patch(run)
            self._put_patch(run, replace(patch, notes=(*patch.notes, f"The search ended early: {reply.cause}")))

    async def _confirm(self, run: Run, job: FixJob) -> None:
        """Run the patched program. If it fails or is slower, try once more without the edits that may be why."""
        notes: list[str] = []
        dropped: set[str] = set()
        for may_retry in True, False:
            patch = self._get_patch(run)
            if not patch.files:
                break
            self._put_patch(run, replace(patch, state="running"))
            patched = await self._run_patched(run, job, patch)
            fault, suspects = find_fault_of_patch(run, patched, patch)
            if not fault:
                self._put_patch(run, replace(patch, patched_run=compare_patched_run(run, patched)))
                break
            kept = [fix.key for fix in patch.fixes if fix.in_patch and fix.key not in suspects]
            if kept and may_retry and run.id in self.session.live:
                await self._search(run, job, kept)
            else:
                suspects = {fix.key for fix in patch.fixes if fix.in_patch}
                self._put_patch(run, _without_files(patch))
            notes.append(_explain_removal([fix for fix in patch.fixes if fix.key in suspects], fault))
            if patched.error is not None and _is_input_piped() and _PIPED_INPUT_ADVICE not in notes:
                notes.append(_PIPED_INPUT_ADVICE)
            dropped |= suspects
        patch = self._get_patch(run)
        fixes = tuple(fix for fix in patch.fixes if fix.key not in dropped)
        self._put_patch(run, replace(patch, fixes=fixes, state="finished", notes=(*patch.notes, *notes)))

    async def _run_patched(self, run: Run, job: FixJob, patch: Patch) -> Run:
        """Trace the target with the patch's text in place of its files. Calls are logged, as they were before."""
        session = self.session
        session.notice = f"Running {run.name} again, with the patch. Your files are not changed."
        session.announce(f"running {run.name} with the patch")
        files = {file.path: file.after for file in patch.files}
        settings = replace(session.settings, scope=Scope(keeps_arrays=False, logs_calls=True), patched=files)
        overrides = as_overrides(run.params)
        self._rewind_input()
        try:
            async with session.open_helper(settings) as tracer:
                [patched] = await tracer.run(job.target, overrides, job.arguments, keep=True, label=job.name)
        finally:
            session.notice = None
        return patched

    def _rewind_input(self) -> None:
        """Have each run read the same standard input, if that is a file."""
        if self._input_start is not None:
            os.lseek(0, self._input_start, os.SEEK_SET)

    def _get_patch(self, run: Run) -> Patch:
        return (find_run(self.session.profile, run.id) or run).patch or Patch()

    def _put_patch(self, run: Run, patch: Patch) -> None:
        now = find_run(self.session.profile, run.id) or run
        self.session.profile = with_run(self.session.profile, replace(now, patch=patch))
        self.session.changed()


def _ran_to_end(run: Run) -> bool:
    return run.error is None and not run.stopped


def _without_files(patch: Patch) -> Patch:
    """Return a patch that changes no file, and so claims no speed-up."""
    return replace(patch, files=(), kernels=tuple(replace(kernel, speedup=None) for kernel in patch.kernels))


def _find_input_position() -> int | None:
    """The position in standard input, if that is a file."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            return os.lseek(0, 0, os.SEEK_CUR)
    return None


def _is_input_piped() -> bool:
    with contextlib.suppress(OSError):
        return stat.S_ISFIFO(os.fstat(0).st_mode)
    return False


def _explain_removal(fixes: Sequence[Fix], fault: str) -> str:
    """Say which edits were taken out of the patch, and why."""
    titles = " and ".join(f'"{fix.title}"' for fix in fixes)
    verb = "was" if len(fixes) == 1 else "were"
    return f"{titles} {verb} taken out: with the patch, {fault}."
