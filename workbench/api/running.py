"""Profiles or checks a target from Python. As with the command, it runs in a process of its own."""

import asyncio
import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from workbench.analysis.program.weighting import Weight
from workbench.api.arguments import read_number, read_path, read_script_arguments, read_texts
from workbench.api.cells import find_cell, get_shell
from workbench.api.results import Results, check_weight
from workbench.model.errors import UsageError, WorkbenchError
from workbench.model.fixable import NO_FIX_IN_CELLS
from workbench.model.recordings import recording
from workbench.model.study import Study, Value, format_typed
from workbench.model.target import PICKLED_SUFFIX
from workbench.protocol.channel import ServerChannel
from workbench.protocol.messages import Settings
from workbench.session import options
from workbench.session.autosave import Autosaver
from workbench.session.jobs import FIXING, FixJob, Job, RunJob, Workload
from workbench.session.runner import JobRunner
from workbench.session.session import Session
from workbench.system.guards import TemporaryFolder

Texts = str | Sequence[str]
AnyTarget = str | os.PathLike[str] | Callable[..., object]


class TargetFailed(WorkbenchError):
    """The program raised, faulted or exited with an error. `results` holds what was recorded."""

    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results


def profile(
    target: AnyTarget,
    args: Sequence[object] = (),
    *,
    params: Mapping[str, Value | list[Value]] | None = None,
    device: int | str = "auto",
    model: str = options.DEFAULTS.model,
    python: str | os.PathLike[str] | None = None,
    nvcc: Texts = (),
    skip: int | str | None = None,
    duration: float | str | None = None,
    kernel: Texts = (),
    region: Texts = (),
    what_if: Texts = (),
    hardware: bool = False,
    timeout: float = options.DEFAULTS.timeout_s,
    weight: Weight | None = None,
    check: bool = True,
) -> Results:
    """Profile a sample, a script, a notebook, `"-m module"`, `"file.py:function"`, or a function that launches kernels.

    `args` go to the script, and `params` give a study's parameters a value or a list of values. The rest are the
    options of `gpuwb run`, and `check=False` is its `--no-check`.
    """
    _check_caller("profile")
    words = read_script_arguments(args)
    check_weight(weight)
    settings = options.read_settings(
        device=str(device),
        model=str(model),
        timeout_s=_read_timeout(timeout),
        hardware=hardware,
        what_ifs=read_texts(what_if, "what_if"),
        regions=read_texts(region, "region"),
        scope=options.read_scope(
            skip=_as_text(skip), duration=_as_text(duration), kernels=read_texts(kernel, "kernel")
        ),
        python=_as_text(python),
        nvcc=read_texts(nvcc, "nvcc"),
        checking="on emulator" if check else "off",
    )
    overrides = _format_overrides(params or {})
    if device == "recording":
        options.check_recording(settings, has_inputs=bool(overrides or words))
        return Results(recording(_name_target(target)), weight, recorded=True)
    with _open_target(target) as (name, label):
        return _run_job(RunJob(name, overrides, words, label), settings, weight)


def check(
    target: AnyTarget,
    args: Sequence[object] = (),
    *,
    params: Mapping[str, Value | list[Value]] | None = None,
    device: int | str = "auto",
    model: str = options.DEFAULTS.model,
    python: str | os.PathLike[str] | None = None,
    nvcc: Texts = (),
    skip: int | str | None = None,
    duration: float | str | None = None,
    kernel: Texts = (),
    timeout: float = options.DEFAULTS.timeout_s,
) -> Results:
    """Check a target's kernels for races, uninitialised reads, bad indices and bad barriers. They are in `.bugs`.

    It takes the same targets as `profile`, and the options of `gpuwb check`. A target that fails raises `TargetFailed`
    only if no bug was found.
    """
    _check_caller("check")
    words = read_script_arguments(args)
    overrides = _format_overrides(params or {})
    if not callable(target):
        device = options.choose_check_device(str(device), _name_target(target))
    settings = options.read_settings(
        device=str(device),
        model=str(model),
        timeout_s=_read_timeout(timeout),
        scope=options.read_scope(
            skip=_as_text(skip), duration=_as_text(duration), kernels=read_texts(kernel, "kernel")
        ),
        python=_as_text(python),
        nvcc=read_texts(nvcc, "nvcc"),
        checking="only",
    )
    with _open_target(target) as (name, label):
        return _run_job(RunJob(name, overrides, words, label), settings, None)


def fix(
    target: AnyTarget,
    args: Sequence[object] = (),
    *,
    tolerance: float = 0,
    kernel: Texts = (),
    budget: float | str | None = None,
    params: Mapping[str, Value] | None = None,
    device: int | str = "auto",
    model: str = options.DEFAULTS.model,
    python: str | os.PathLike[str] | None = None,
    nvcc: Texts = (),
    timeout: float = options.DEFAULTS.timeout_s,
) -> Results:
    """Try edits on a target's kernels, and run it again with the patch. The keywords are the options of `gpuwb fix`.

    The results have `fixes` and `patch`. No file changes until their `apply` is called.
    """
    _check_caller("fix")
    words = read_script_arguments(args)
    if callable(target) and not _is_in_file(target):
        raise UsageError(NO_FIX_IN_CELLS)
    if device == "recording":
        raise UsageError("there is no recording of this target's fixes")
    settings = options.read_settings(
        device=str(device),
        model=str(model),
        timeout_s=_read_timeout(timeout),
        scope=FIXING,
        python=_as_text(python),
        nvcc=read_texts(nvcc, "nvcc"),
    )
    budget_s = (
        None if budget is None else options.read_seconds(str(budget), option="budget", takes="a time such as 30s")
    )
    job = FixJob(
        _name_target(target),
        _format_overrides(params or {}),
        words,
        tolerance=options.read_tolerance(read_number(tolerance or 0, "tolerance", "a number such as 1e-5")),
        budget_s=budget_s,
        kernels=read_texts(kernel, "kernel"),
    )
    return _run_job(job, settings, None)


def _check_caller(function: str) -> None:
    if ServerChannel.opened:
        cure = "Tag that cell skip-execution" if get_shell() else 'Put that call under if __name__ == "__main__"'
        raise UsageError(f"the target itself calls workbench.{function}. {cure}")


def _run_job(job: Job, settings: Settings, weight: Weight | None) -> Results:
    """Run one job in a session of its own, and raise if it or its target fails."""
    session = Session(settings, output=sys.stderr.write)
    runner = JobRunner(session, Workload([job], settings))
    error = _run_in_thread(runner)
    if session.notice:
        print(session.notice, file=sys.stderr)
    if error:
        raise error
    results = Results(session.profile, weight)
    is_explained = settings.checking == "only" and any(run.bugs for run in session.profile.runs)
    if runner.failed_runs and not is_explained:
        failed = runner.failed_runs[0]
        frames = (failed.error or "").splitlines()[1:]
        raise TargetFailed("\n".join([f"{failed.name} failed: {failed.cause}", *frames]), results)
    return results


def _format_overrides(params: Mapping[str, Value | list[Value]]) -> dict[str, list[str]]:
    """Write each parameter's values as they would be typed after --set."""
    if not isinstance(params, Mapping):
        raise UsageError(f"params takes a dict, such as {{'n': 1024}}, not {params!r}")
    overrides = {}
    for name, given in params.items():
        values = given if isinstance(given, list | range) else [given]
        if not values:
            raise UsageError(f"params gives {name} no value")
        overrides[name] = [format_typed(value) for value in values]
    return overrides


def _run_in_thread(runner: JobRunner) -> WorkbenchError | None:
    """Run the jobs in a thread, since a notebook's own event loop is running in this one. Return their error.

    An interruption cancels the run and saves what there is. A second one ends the wait for the program to exit.
    """

    async def run_and_close() -> WorkbenchError | None:
        try:
            return await runner.run_all()
        finally:
            await runner.close()

    with contextlib.closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(loop.run_until_complete, run_and_close()).result()
        except KeyboardInterrupt as interruption:
            loop.call_soon_threadsafe(runner.cancel)
            autosaver = Autosaver(None)
            # The thread saves once the run has ended, and no interruption reaches it there.
            saving = thread.submit(lambda: autosaver.finish(runner.session.profile, interrupted=True))
            _wait_through_interruptions(saving, lambda: loop.call_soon_threadsafe(runner.kill))
            if autosaver.path:
                interruption.add_note(f"What was recorded is saved: workbench.load({str(autosaver.path)!r})")
            raise


def _wait_through_interruptions(future: Future[None], on_interruption: Callable[[], object]) -> None:
    while True:
        try:
            return future.result()
        except KeyboardInterrupt:
            on_interruption()


@contextlib.contextmanager
def _open_target(target: AnyTarget) -> Iterator[tuple[str, str]]:
    """Give a target as the command line would take it, and its label if it needs one.

    A function that no file can give by name, such as a cell's, is in a temporary file inside this context.
    """
    if not callable(target) or _is_in_file(target):
        yield _name_target(target), ""
        return
    _check_function(target)
    try:
        from workbench.api.pickling import pickle_function
    except ModuleNotFoundError as error:
        raise UsageError(
            f"a function that is not at the top level of a .py file needs {error.name}. "
            'In the gpuwb folder, run: pip install ".[notebook]"'
        ) from None
    with TemporaryFolder() as folder:
        path = folder / f"cells{PICKLED_SUFFIX}"
        pickle_function(target, path)
        yield f"{path}:function", getattr(_unwrap_study(target), "__name__", "function").strip("<>")


def _name_target(target: AnyTarget) -> str:
    """Write a target that is not a function, or is one in a file, as the command line would take it."""
    if not callable(target):
        return read_path(target, "target", "a file's name, a sample's name or a function")
    function = _unwrap_study(target)
    return f"{inspect.getsourcefile(function)}:{function.__name__}"


def _unwrap_study(target: Callable[..., object]) -> Callable[..., object]:
    return target.function if isinstance(target, Study) else target


def _is_in_file(target: Callable[..., object]) -> bool:
    """Whether a function is at the top level of a file. A cell that a debugger wrote to one does not count."""
    function = _unwrap_study(target)
    if not inspect.isfunction(function) or find_cell(function.__code__):
        return False
    file = inspect.getsourcefile(function)
    return bool(file and Path(file).is_file() and function.__qualname__.isidentifier())


def _check_function(target: Callable[..., object]) -> None:
    """Raise unless calling it with no arguments will run it."""
    name = getattr(target, "__name__", "kernel")
    if type(target).__name__ in ("CUDADispatcher", "FakeCUDAKernel", "_LaunchConfiguration"):
        raise UsageError(f"gpuwb takes a function that launches the kernel, as in: lambda: {name}[blocks, threads](x)")
    if inspect.iscoroutinefunction(target):
        raise UsageError(f"{name} must be awaited, so give gpuwb: lambda: asyncio.run({name}())")
    try:
        inspect.signature(target).bind()
    except TypeError:
        raise UsageError(f"{name} needs arguments, so give gpuwb: lambda: {name}(...)") from None
    except ValueError:  # it has no signature to check
        pass


def _read_timeout(timeout: object) -> float:
    return read_number(timeout, "timeout", "a number of seconds")


def _as_text(value: object) -> str | None:
    return None if value is None else str(value)
