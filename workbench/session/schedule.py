"""The order in which the screen makes and analyses the samples' runs.

The steps of different runs are interleaved, so that ptxas builds one's kernels while the worker rewrites the next's.
"""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from workbench.model.profile import Profile
from workbench.model.recordings import RECORDED
from workbench.protocol.messages import PlanRuns
from workbench.session.jobs import AnalyseJob, Job, RunJob


def start_with_defaults(jobs: Sequence[Job]) -> list[Job]:
    """Cut each job to its first run, if the jobs only profile several samples. `list_variants` gives the rest.

    Samples share the worker, so interleaving them costs nothing. A user's targets might each need a new one.
    """
    samples = [job for job in jobs if isinstance(job, RunJob) and job.target in RECORDED]
    if len(samples) < 2 or len(samples) < len(jobs):
        return list(jobs)
    return [replace(job, run_index=0) for job in samples]


def list_samples(jobs: Sequence[Job]) -> tuple[PlanRuns, ...]:
    """List the samples among the jobs of `start_with_defaults`, for the worker to compile ahead."""
    return tuple(
        PlanRuns(job.target, {name: tuple(values) for name, values in job.overrides.items()}, ())
        for job in jobs
        if isinstance(job, RunJob) and job.run_index == 0
    )


def list_variants(job: Job, run_count: int) -> list[Job]:
    """List a job for each further run of a sample whose first has just been made. Any other job has none."""
    if not (isinstance(job, RunJob) and job.run_index == 0):
        return []
    return [replace(job, run_index=index) for index in range(1, run_count)]


def list_next_steps(profile: Profile, steps_made: Mapping[str, int]) -> list[AnalyseJob]:
    """List a job for the next step of each run whose analysis is paused."""
    jobs, targets = [], set()
    for run in profile.runs:
        if run.id in steps_made:
            awaits_verdict = any(kernel.status("ablation") == "pending" for kernel in run.kernels)
            jobs.append(AnalyseJob(run.id, run.target, steps_made[run.id], run.target in targets, awaits_verdict))
        targets.add(run.target)
    return jobs


def is_variant(job: Job) -> bool:
    """Say whether a job comes from `list_variants`."""
    return isinstance(job, RunJob) and bool(job.run_index)


def rank_job(job: Job, targets: Sequence[str], chosen_runs: Collection[str]) -> tuple[int, ...]:
    """Rank a waiting job, the most urgent lowest. All jobs but this module's rank alike, and before them.

    First come the defaults' verdicts, then all the figures of the selected and marked runs, then the variants'
    verdicts, and then the rest. In each of these, the samples go in the order of `targets`.

    Odd steps start builds, and the next step waits for them. So a variant's builds start at once, and are waited for
    only when every other variant's have started.
    """
    if isinstance(job, AnalyseJob):
        step, is_default, awaits_verdict = job.step, not job.is_variant, job.awaits_verdict
    elif isinstance(job, RunJob) and job.run_index is not None:
        step, is_default, awaits_verdict = 0, not job.run_index, True
    else:
        return ()
    sample = targets.index(job.name)
    if is_default and awaits_verdict:
        return 0, max(1, step), sample  # a sample's first builds start before the next one runs
    if isinstance(job, AnalyseJob) and job.run_id in chosen_runs:
        return 1, step, sample
    if awaits_verdict:
        return 2, step // 2, -step, sample
    return 3, sample, step
