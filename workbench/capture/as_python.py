"""Starts and ends a program as `python` would, in a process that has to outlive it."""

import atexit
import concurrent.futures.thread
import contextlib
import functools
import gc
import io
import os
import runpy
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from workbench.model.errors import UsageError

_IDLE = concurrent.futures.thread._worker.__code__


class _AbruptExit(SystemExit):
    """`os._exit` would take the records with it."""


@contextlib.contextmanager
def started_at(path: Path | None, arguments: Sequence[str]) -> Iterator[None]:
    """`sys.argv` and sibling imports. They are put back afterwards, and so is the working folder."""
    saved, pid = (sys.argv, sys.path[:]), os.getpid()
    if path:
        sys.argv = [str(path), *arguments]
        sys.path[:0] = map(str, import_roots(path.resolve().parent))
    try:
        with contextlib.chdir("."):
            yield
    finally:
        if os.getpid() != pid:
            _end_child(sys.exception())
        sys.argv, sys.path[:] = saved


def import_roots(folder: Path) -> list[Path]:
    """The folder, and if it is a package, the folder that holds the outermost package round it."""
    outside = next((above for above in (folder, *folder.parents) if not (above / "__init__.py").is_file()), folder)
    return list(dict.fromkeys([folder, outside]))


def _end_child(error: BaseException | None) -> NoReturn:
    """A child that the program forked must not go on to answer for the worker."""
    code = error.code if isinstance(error, SystemExit) else error and "".join(traceback.format_exception(error))
    if not isinstance(code, int | None):
        print(code, file=sys.stderr)
    flush_files()
    os._exit(code or 0 if isinstance(code, int | None) else 1)


def flush_files() -> None:
    """Text is flushed before what lies under it. A compressed file is whole only once it is closed."""
    files = [item for item in gc.get_objects() if issubclass(type(item), io.IOBase)]
    for file in sorted(files, key=lambda file: (not isinstance(file, io.TextIOBase), not _is_packed(file))):
        with contextlib.suppress(Exception):
            file.close() if _is_packed(file) else file.flush()


def _is_packed(file: io.IOBase) -> bool:
    return type(file).__module__ in ("gzip", "bz2", "lzma")


def run_script(file: str, arguments: Sequence[str]) -> None:
    path = Path(file).absolute()
    sys.argv = [file, *arguments]
    sys.path.insert(0, str(path.resolve().parent))
    with _as_main() as main:
        main.update(__file__=str(path), __loader__=SourceFileLoader("__main__", str(path)), __cached__=None)
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), main)


def run_module(name: str, arguments: Sequence[str]) -> None:
    sys.argv = ["-m", *arguments]
    sys.path.insert(0, str(Path.cwd()))
    with _as_main():
        try:
            runpy._run_module_as_main(name)  # type: ignore[attr-defined]
        except SystemExit as error:
            if type(error.__context__).__module__ == "runpy":
                raise UsageError(f"cannot run -m {name}: {error.__context__}") from None
            raise


@contextlib.contextmanager
def _as_main() -> Iterator[dict[str, Any]]:
    """On leaving, wait for the program's threads, and call its exit handlers."""
    main, threads, pid, leave = types.ModuleType("__main__"), set(threading.enumerate()), os.getpid(), os._exit
    handlers: list[functools.partial[object]] = []

    def register(function: Callable[..., object], /, *arguments: object, **options: object) -> object:
        handlers.append(functools.partial(function, *arguments, **options))
        return function

    def unregister(function: object) -> None:
        handlers[:] = [handler for handler in handlers if handler.func != function]

    def exit_now(status: int) -> None:
        if os.getpid() == pid and threading.current_thread() is threading.main_thread():
            raise _AbruptExit(status)
        leave(status)

    with (
        mock.patch.multiple(atexit, register=register, unregister=unregister),
        mock.patch.object(os, "_exit", exit_now),
    ):
        sys.modules["__main__"] = main
        try:
            yield vars(main)
        finally:
            if not isinstance(sys.exception(), _AbruptExit):
                while not isinstance(sys.exception(), KeyboardInterrupt) and _working(threads):
                    time.sleep(0.01)
                while handlers:
                    try:
                        handlers.pop()()
                    except Exception:
                        traceback.print_exc()


def _working(earlier: set[threading.Thread]) -> bool:
    """Whether Python would still wait. It tells a thread pool's idle workers to end."""
    frames = sys._current_frames()
    return any(
        not type(thread).__module__.startswith("concurrent.") and frames[thread.ident].f_code is not _IDLE
        for thread in set(threading.enumerate()) - earlier
        if not thread.daemon and thread.ident in frames
    )
