"""Joins profiles, and picks runs or kernels out of one."""

from collections import Counter
from collections.abc import Callable, Container, Iterable

from msgspec.structs import replace

from workbench.model.errors import WorkbenchError
from workbench.model.profile import Code, InterleavedTiming, Kernel, Line, Profile, ResultRef, Run, Search


def merge(profiles: Iterable[Profile]) -> Profile:
    """Join profiles into one, in order. A run id or code key that is already taken gets a suffix."""
    runs: dict[str, Run] = {}
    code: dict[str, Code] = {}
    interleaved: list[InterleavedTiming] = []
    searches: list[Search] = []
    trimmed = False
    for profile in profiles:
        ids: dict[str, str] = {}
        keys: dict[str | None, str] = {}
        for key, compiled in profile.code.items():
            keys[key] = key if code.get(key) == compiled else _unused_name(key, code)
            code[keys[key]] = compiled
        for run in profile.runs:
            kernels = tuple(replace(kernel, code=keys.get(kernel.code)) for kernel in run.kernels)
            run_id = ids[run.id] = _unused_name(run.id, runs)
            runs[run_id] = replace(run, id=run_id, kernels=kernels)
        for timing in profile.interleaved:
            refs = tuple(replace(ref, run=ids[ref.run]) for ref in timing.refs)
            interleaved.append(replace(timing, refs=refs))
        searches += profile.searches
        trimmed |= profile.trimmed
    return Profile(tuple(runs.values()), code, tuple(interleaved), tuple(searches), trimmed=trimmed)


def _unused_name(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate


def select(profile: Profile, name: str) -> Profile:
    """Pick out the runs of this name, or else the kernels of this name in every run.

    Their interleaved timings and searches stay.
    """
    searches = tuple(search for search in profile.searches if search.target == name)
    runs = [run for run in profile.runs if run.name == name]
    if not runs:
        runs = _pick_kernels(profile, name.__eq__)
    if not runs and not searches:
        run_names = dict.fromkeys(repr(run.name) for run in profile.runs)
        kernel_names = dict.fromkeys(kernel.name for run in profile.runs for kernel in run.kernels)
        raise WorkbenchError(
            f"no run or kernel is named {name!r}; "
            f"runs: {', '.join(run_names) or 'none'}; kernels: {', '.join(kernel_names) or 'none'}"
        )
    return _keep_runs(profile, runs, searches, name)


def select_kernels(profile: Profile, keeps: Callable[[str], bool]) -> Profile:
    """Pick out, in every run, the kernels whose names `keeps` accepts."""
    return _keep_runs(profile, _pick_kernels(profile, keeps), ())


def _pick_kernels(profile: Profile, keeps: Callable[[str], bool]) -> list[Run]:
    """List the runs that have such kernels, with only those."""
    runs = []
    for run in profile.runs:
        if kernels := tuple(kernel for kernel in run.kernels if keeps(kernel.name)):
            # The run's busy time, span and timeline describe all its kernels.
            if kernels != run.kernels:
                run = replace(keep_kernels(run, kernels), busy_ns=None, span_ns=None)
            runs.append(run)
    return runs


def _keep_runs(profile: Profile, runs: list[Run], searches: tuple[Search, ...], whole_name: str = "") -> Profile:
    """Make a profile of these runs and searches. Runs named `whole_name` keep their timings as a whole."""
    used = {kernel.code for run in runs for kernel in run.kernels}
    kept = {ResultRef(run.id, kernel.id) for run in runs for kernel in run.kernels}
    kept |= {ResultRef(run.id) for run in runs if run.name == whole_name}
    interleaved = tuple(timing for timing in profile.interleaved if kept.issuperset(timing.refs))
    code = {key: code for key, code in profile.code.items() if key in used}
    trimmed = profile.trimmed or (tuple(runs), searches) != (profile.runs, profile.searches)
    return Profile(tuple(runs), code, interleaved, searches, trimmed=trimmed)


def keep_kernels(run: Run, kernels: tuple[Kernel, ...]) -> Run:
    """Return the run with only these of its kernels, and with a record of the others' names and calls."""
    dropped = {kernel.name for kernel in run.kernels} - {kernel.name for kernel in kernels}
    if not dropped:
        return run
    bugs = tuple(bug for bug in run.bugs if bug.kernel not in dropped)
    unchecked = {name: reason for name, reason in run.unchecked.items() if name not in dropped}
    calls = Counter[Line]()
    for kernel in run.kernels:
        if kernel.name in dropped:
            calls.update(dict.fromkeys(kernel.launched_from, kernel.calls))
    host_lines = tuple(
        replace(host, left_out_calls=host.left_out_calls + calls[Line(host.file, host.line)]) for host in run.host_lines
    )
    left_out = tuple(sorted(dropped.union(run.left_out)))
    return replace(
        run, kernels=kernels, timeline=None, left_out=left_out, bugs=bugs, unchecked=unchecked, host_lines=host_lines
    )
