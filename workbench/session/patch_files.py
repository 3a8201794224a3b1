"""Writes a patch as a unified diff, and applies it to the user's files."""

import contextlib
import difflib
import io
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from workbench.model.errors import WorkbenchError
from workbench.model.fixes import EditedFile
from workbench.model.writing import write_beside, write_whole

_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_PATCH_STARTS = b"--- ", b"diff -"  # the second as in `diff --git` and `diff -ru`


def find_patch_folder(files: Sequence[EditedFile]) -> Path:
    """Give the folder from which a patch's paths start: the working folder, or else the nearest that holds the files.

    `git apply` refuses a path with `..` in it.
    """
    folders = [Path(file.path).absolute().parent for file in files]
    if all(folder.is_relative_to(Path.cwd()) for folder in folders):
        return Path.cwd()
    return Path(os.path.commonpath(folders))


def format_apply_command(files: Sequence[EditedFile], patch_path: Path) -> str:
    """Write the command that applies a saved patch, for a shell in the working folder."""
    folder = find_patch_folder(files)
    if folder == Path.cwd():
        return shlex.join(["git", "apply", str(patch_path)])
    return shlex.join(["git", "-C", os.path.relpath(folder), "apply", os.path.relpath(patch_path.resolve(), folder)])


def format_patch(files: Sequence[EditedFile]) -> bytes:
    """Write a unified diff that `git apply` takes from the folder that `find_patch_folder` gives."""
    folder = find_patch_folder(files)
    lines: list[bytes] = []
    for file in files:
        path = os.fsencode(os.path.relpath(file.path, folder))
        before, after = (io.BytesIO(data).readlines() for data in (file.before, file.after))
        end = b"\t" if b" " in path else b""
        lines += difflib.diff_bytes(difflib.unified_diff, before, after, b"a/" + path + end, b"b/" + path + end)
    return b"".join(line if line.endswith(b"\n") else line + _NO_NEWLINE for line in lines)


def check_patch_path(path: Path) -> None:
    """Raise unless a patch can be saved here. It may replace another patch, but no other kind of file."""
    try:
        if not path.absolute().parent.is_dir():
            raise WorkbenchError(f"cannot save {path}: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise WorkbenchError(f"cannot save {path}: it is not a file")
        if path.exists() and not _is_empty_or_patch(path):
            raise WorkbenchError(f"cannot save {path}: it would replace a file that is not a patch")
    except OSError as error:
        raise WorkbenchError(f"cannot save {path}: {error.strerror}") from error


def _is_empty_or_patch(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(max(map(len, _PATCH_STARTS)))
    return not start or start.startswith(_PATCH_STARTS)


def save_patch(files: Sequence[EditedFile], path: Path) -> None:
    """Write the patch to a file, whole or not at all."""
    check_patch_path(path)
    write_whole(path, format_patch(files))


def apply_patch(files: Sequence[EditedFile]) -> None:
    """Replace the files by their patched text: all of them, or none if any has changed since the program read it."""
    replaced: list[EditedFile] = []
    try:
        with contextlib.ExitStack() as stack:
            written = [stack.enter_context(write_beside(Path(file.path), file.after)) for file in files]
            for file in files:
                if Path(file.path).read_bytes() != file.before:
                    raise WorkbenchError(f"nothing was changed, since {os.path.relpath(file.path)} has been edited")
                if not os.access(file.path, os.W_OK):
                    raise WorkbenchError(f"nothing was changed, since {os.path.relpath(file.path)} is read-only")
            for file, temporary in zip(files, written, strict=True):
                temporary.replace(file.path)
                replaced.append(file)
    except OSError as error:
        for file in replaced:
            Path(file.path).write_bytes(file.before)
        raise WorkbenchError(f"nothing was changed, since a file could not be replaced: {error.strerror}") from error
