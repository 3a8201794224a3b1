"""Keeps track of the user's modules, to forget them between targets and to notice an edit."""

import gc
import hashlib
import logging
import site
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.capture.as_python import flush_files, import_roots

_INSTALLED = (sys.prefix, sys.base_prefix, site.getusersitepackages(), str(Path(__file__).parents[1]))
_DEFINITIONS = (types.ModuleType, types.FunctionType, type)  # which a destructor may still need


class Imported:
    """The code, other than installed packages, that this process has imported since this was made."""

    def __init__(self) -> None:
        self._earlier = set(sys.modules) - {"__main__"}
        self._modified: dict[Path, float | None] = {}
        self._finished = False

    def note(self) -> None:
        for _, path in self._modules():
            self._modified.setdefault(path, _modified(path))

    def finish(self, folder: Path) -> None:
        """Drop the variables of a script and of the modules beside it, to write open files and free arrays."""
        self._finished = True
        logging.shutdown()
        for module in self.forget(folder):
            for key in reversed(list(variables := vars(module))):
                if not key.startswith("__") and not isinstance(variables[key], _DEFINITIONS):
                    del variables[key]
        gc.collect()
        flush_files()

    def forget(self, folder: Path) -> list[types.ModuleType]:
        """Another target may have modules of the same names as those imported from this folder. The newest is first."""
        found, roots = [], import_roots(folder)
        for name, path in reversed(list(self._modules())):
            top, path = name.partition(".")[0], path.resolve()
            if top == "__main__" or any(
                path == root / f"{top}.py" or path.is_relative_to(root / top) for root in roots
            ):
                found.append(sys.modules[name] if name == "__main__" else sys.modules.pop(name))
        return found

    def digest(self, file: str | None, arguments: Sequence[str]) -> str:
        """Of this file and those noted so far, wherever they lie, and of the arguments."""
        contents = sorted(path.read_bytes() for path in {*self._modified, Path(file or "")} if path.is_file())
        return hashlib.sha256(repr([contents, arguments]).encode()).hexdigest()

    def _modules(self) -> Iterator[tuple[str, Path]]:
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
            if (
                name.partition(".")[0] not in self._earlier
                and isinstance(file, str)
                and not file.startswith(_INSTALLED)
            ):
                yield name, Path(file)

    def is_stale(self, beside: bool) -> bool:
        """A new process is cleaner after a script, unless the next target is to be timed `beside` it."""
        return (self._finished and not beside) or any(
            _modified(path) != before for path, before in self._modified.items()
        )


def _modified(path: Path) -> float | None:
    return path.stat().st_mtime if path.exists() else None
