"""Finds the user's code in this process: the modules that it has imported, and the other source files that it read."""

import functools
import hashlib
import linecache
import os
import re
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

_LIBRARY_FOLDERS = tuple(
    f"{folder}/"
    for folder in (
        Path(os.__file__).parent,
        *site.getsitepackages(),
        site.getusersitepackages(),
        Path(__file__).parents[1],
    )
)
_CUDA_SOURCES = (".cu", ".cuh", ".h", ".hpp")
_CODE_SUFFIXES = (".py", *_CUDA_SOURCES, ".ptx", ".cubin", ".fatbin", ".ltoir", ".o", ".a")
INDUCTORS_FILE = re.compile(r"/(\w\w)/c\1[a-z2-7]{49}\.py$")  # which torch.compile writes into its cache
_INCLUDE = re.compile(rb'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)


def is_user_file(file: str) -> bool:
    """Whether a file belongs neither to Python, nor to an installed package or its cache, nor to gpuwb."""
    if file.startswith((*_LIBRARY_FOLDERS, "<")) or "/site-packages/" in file or INDUCTORS_FILE.search(file):
        return False
    script_folder = str(Path(sys.argv[0]).absolute().parent) if sys.argv else ""
    roots = (root for root in sys.path if root != script_folder and file.startswith(f"{root}/"))
    return not any(map(_holds_installed_packages, roots))


@functools.cache
def _holds_installed_packages(folder: str) -> bool:
    """Whether pip has installed into a folder of the import path, as it does with --target."""
    return any(Path(folder).glob("*.dist-info"))


def list_frames() -> Iterator[FrameType]:
    """Yield this thread's frames, from the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def register_source(path: str, text: str) -> None:
    """Have tracebacks, Numba and the profile read this text for a path, which need not be that of a file."""
    linecache.cache[path] = len(text), None, [f"{line}\n" for line in text.removesuffix("\n").split("\n")], path


def user_modules() -> list[ModuleType]:
    """The user's modules that this process has imported."""
    found = []
    for module in list(sys.modules.values()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(file, str) and is_user_file(file):
            found.append(module)
    return found


def imported_files() -> set[Path]:
    """The files of the user's modules that this process has imported."""
    return {Path(vars(module)["__file__"]).absolute() for module in user_modules()}


def digest_file(path: Path) -> str:
    """A digest of a file's contents, or "" if it cannot be read."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    except OSError:
        return ""


def digest_study(file: Path, arguments: Sequence[str]) -> str:
    """A digest of what is known before a study runs: its file, its arguments and where its imports are looked for."""
    return hashlib.sha256(repr([digest_file(file), arguments, os.environ.get("PYTHONPATH")]).encode()).hexdigest()


def digest_files(names: Iterable[str], folder: Path) -> dict[str, str]:
    """The present digests of files that are named relative to `folder`."""
    return {name: digest_file(folder / name) for name in names}


class CodeLog:
    """Logs each file of the user's code that this process runs or reads after `start`, with its digest at that time.

    That takes in lazy imports, linked CUDA C and PTX files, and the headers that those include. The log lasts as long
    as the process does, since an audit hook cannot be removed.
    """

    def __init__(self) -> None:
        self._digests: dict[Path, str] = {}
        self._started = False

    def start(self) -> None:
        """Start logging, unless that has begun."""
        if not self._started:
            self._started = True
            sys.addaudithook(self._handle_event)

    def digests(self, folder: Path) -> dict[str, str]:
        """The digests of the files so far, named relative to `folder` so that a project can be moved or copied."""
        for path in imported_files():  # compiled extensions raise neither event
            self._add(path)
        return {os.path.relpath(path, folder): digest for path, digest in self._lasting_files()}

    def has_edits(self) -> bool:
        """Whether any of the files has changed since this process read it."""
        return any(digest_file(path) != digest for path, digest in self._lasting_files())

    def _lasting_files(self) -> list[tuple[Path, str]]:
        """List the logged files and their digests, without the temporary ones that the logged code generated."""
        return [(path, digest) for path, digest in list(self._digests.items()) if path.exists()]

    def _handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            file = getattr(arguments[0], "co_filename", "")
        elif event == "open" and not isinstance(arguments[0], int) and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
            file = os.fsdecode(arguments[0])
        else:
            return
        if not file.endswith(_CODE_SUFFIXES) or not is_user_file(file):
            return
        if event == "exec" or _calling_package(sys._getframe().f_back) != "workbench":  # which reads its own binaries
            self._add(Path(file))

    def _add(self, path: Path) -> None:
        path = Path(os.path.normpath(path.absolute()))
        if path in self._digests:
            return
        self._digests[path] = digest_file(path)
        if self._digests[path] and path.suffix in _CUDA_SOURCES:
            for header in _INCLUDE.findall(path.read_bytes()):
                self._add(path.parent / os.fsdecode(header))


def _calling_package(frame: FrameType | None) -> str:
    """The package of the code that is opening a file, directly or through pathlib."""
    while frame:
        if (package := frame.f_globals.get("__name__", "").partition(".")[0]) != "pathlib":
            return str(package)
        frame = frame.f_back
    return ""
