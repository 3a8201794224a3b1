"""Writes a file whole or not at all, and replaces only a file of the same kind."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from workbench.model.errors import WorkbenchError


def write_whole(path: Path, data: bytes) -> None:
    """Write a file, whole or not at all."""
    destination = path.resolve()  # write through a link, rather than replace it
    try:
        with write_beside(destination, data) as new:
            new.replace(destination)
    except OSError as error:
        raise WorkbenchError(f"cannot save {path}: {error.strerror}") from error


@contextlib.contextmanager
def write_beside(destination: Path, data: bytes) -> Iterator[Path]:
    """Write a temporary file to replace another, with its permissions. It is deleted unless it has been moved."""
    temporary = destination.with_name(f".gpuwb-{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if destination.exists():
                shutil.copymode(destination, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield temporary
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def find_refusal(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> str | None:
    """Say why a kind of file cannot be written to this path, or return None if it can. It may replace only its kind."""
    try:
        return _inspect_destination(Path(os.path.realpath(path)), kind, is_of_kind)
    except OSError as error:
        return error.strerror


def _inspect_destination(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> str | None:
    if not path.parent.is_dir():
        return f"there is no folder {path.parent}"
    if path.is_dir():
        return "it is a folder"
    if os.path.lexists(path):
        if not path.is_file() or (path.stat().st_size and not is_of_kind(path)):
            return f"it exists and is not a gpuwb {kind}, so it will not be replaced"
        if not os.access(path, os.W_OK):
            return "it is read-only"
    return None if os.access(path.parent, os.W_OK | os.X_OK) else f"the folder {path.parent} is not writable"
