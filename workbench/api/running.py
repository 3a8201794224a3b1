"""Profiles a target from Python. As with the command, it runs in a process of its own."""

import asyncio
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from workbench.analysis.program.weighting import Weight
from workbench.api.results import Results, check_weight
from workbench.cli import options
from workbench.model.errors import UsageError, WorkbenchError
from workbench.model.recordings import recording
from workbench.model.study import Study, Value, typed
from workbench.protocol.channel import ServerChannel
from workbench.session.autosave import Autosaver
from workbench.session.session import Session

Texts = str | Sequence[str]


class TargetFailed(WorkbenchError):
    """The program raised, faulted or exited with an error. `results` holds what was recorded."""

    def __init__(self, message: str, results: Results) -> None:
        super().__init__(message)
        self.results = results


def profile(
    target: str | os.PathLike[str] | Callable[..., object],
    args: Sequence[object] = (),
    *,
    params: Mapping[str, Value | list[Value]] | None = None,
    device: int | str = "auto",
    model: str = options.DEFAULTS.model,
    python: str | os.PathLike[str] | None = None,
    skip: int | str | None = None,
    duration: float | str | None = None,
    kernel: Texts = (),
    region: Texts = (),
    what_if: Texts = (),
    hardware: bool = False,
    timeout: float = options.DEFAULTS.timeout_s,
    weight: Weight | None = None,
) -> Results:
    """Profile a sample, a script, `"-m module"`, `"file.py:function"`, or a function defined at the top of a file.

    `args` go to the script, and `params` give a study's parameters a value or a list of values. The rest are the
    options of `gpuwb run`.
    """
    if ServerChannel.opened:
        raise UsageError('the target itself calls workbench.profile. Put that call under if __name__ == "__main__"')
    check_weight(weight)
    if isinstance(args, str):
        raise UsageError(f"args takes a list, such as {args.split()}")
    name = _name(target)
    settings = replace(
        options.read_settings(str(device), model, timeout, hardware, _list(what_if), _text(python), via=None),
        scope=options.read_scope(_text(skip), _text(duration), _list(kernel)),
        regions=tuple(map(options.read_region, _list(region))),
    )
    overrides = {
        key: [*map(typed, item if isinstance(item, list | range) else [item])] for key, item in (params or {}).items()
    }
    if empty := [key for key, values in overrides.items() if not values]:
        raise UsageError(f"params gives {empty[0]} no value")
    if device == "recording":
        options.check_recording(settings, bool(overrides or args))
        return Results(recording(name), weight, recorded=True)
    session = Session(settings, output=sys.stderr.write)
    _run(session, name, overrides, [*map(str, args)])
    if session.notice:
        print(session.notice, file=sys.stderr)
    results = Results(session.profile, weight)
    if failed := next((run for run in session.profile.runs if run.error is not None), None):
        frames = (failed.error or "").splitlines()[1:]
        raise TargetFailed("\n".join([f"{failed.name} failed: {failed.cause}", *frames]), results)
    options.check_kernel_patterns(settings.scope, session.profile.runs)
    return results


def _run(session: Session, target: str, overrides: Mapping[str, Sequence[str]], arguments: Sequence[str]) -> None:
    """A notebook's own event loop is running, so the session gets a thread. An interrupted run is saved."""
    loop = asyncio.new_event_loop()
    work = loop.create_task(session.run(target, overrides, arguments))
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(loop.run_until_complete, work).result()
        except KeyboardInterrupt as interruption:
            loop.call_soon_threadsafe(work.cancel)
            thread.submit(lambda: None).result()
            (autosaver := Autosaver(None)).finish(session.profile, interrupted=True)
            if autosaver.path:
                interruption.add_note(f"What was recorded is saved: workbench.load({str(autosaver.path)!r})")
            raise
        finally:
            thread.submit(loop.run_until_complete, session.close()).result()
            loop.close()


def _name(target: str | os.PathLike[str] | Callable[..., object]) -> str:
    if not callable(target):
        return os.fspath(target)
    function = target.function if isinstance(target, Study) else target
    file = inspect.getsourcefile(function) if inspect.isfunction(function) else None
    if not file or not Path(file).is_file() or not function.__qualname__.isidentifier():
        raise UsageError(
            "a function runs in a process of its own, so it must be defined at the top level of a .py file, and "
            "launch the kernels itself. In a notebook, save its cell with %%writefile"
        )
    return f"{file}:{function.__name__}"


def _list(texts: Texts) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts


def _text(value: object) -> str | None:
    return None if value is None else str(value)
