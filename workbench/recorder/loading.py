"""Loads a sample, a notebook or a function, and lets any target import its own files."""

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path

from sample_kernels import SAMPLES
from workbench.capture.adapters import has_numba_cuda
from workbench.model.errors import UsageError
from workbench.model.study import Study
from workbench.model.target import PICKLED_SUFFIX, Target

_NEVER_FORGOTTEN = {"__main__", "encodings", "sitecustomize", "usercustomize"}  # Python imports them before a program


def forget_shadowed_modules(target: Target) -> None:
    """Drop from `sys.modules` what gpuwb imported under the names of the user's own files, such as `statistics`.

    The program's imports then find its own files, as under Python. gpuwb's modules keep the ones that they have.
    """
    if target.kind in ("sample", "cuda"):
        return
    kept = set(_NEVER_FORGOTTEN)
    if target.kind == "module":
        folders = [Path.cwd()]
    elif target.kind == "function":
        folders = _import_roots(Path(target.name).resolve().parent)
        kept.add(Path(target.name).stem)  # `_module_name` gives the target another name
    else:
        folders = [Path(target.name).resolve().parent]
    top_level = [name for name in list(sys.modules) if "." not in name and name not in kept]
    shadowed = {name for name in top_level if _is_shadowed(name, folders)}
    for name in list(sys.modules):
        if name.partition(".")[0] in shadowed:
            del sys.modules[name]


def _is_shadowed(name: str, folders: list[Path]) -> bool:
    """Whether the folders hold another module of this name. Built-in and frozen modules come before any folder."""
    own = importlib.machinery.PathFinder.find_spec(name, [str(folder) for folder in folders])
    if not own or not own.origin:
        return False
    loaded = getattr(sys.modules[name], "__spec__", None)
    return bool(loaded and loaded.has_location and Path(loaded.origin).resolve() != Path(own.origin).resolve())


def load_sample(name: str) -> Study:
    """Import a sample, and return its study."""
    module = importlib.import_module(f"sample_kernels.{SAMPLES[name]}")
    return next(item for item in vars(module).values() if isinstance(item, Study))


def load_function(target: Target) -> Callable[..., object]:
    """Import the target's file afresh, with the `sys.argv` and import path that it would have as a script."""
    if target.kind == "sample":
        return load_sample(target.name)
    path = Path(target.name)
    if path.suffix == PICKLED_SUFFIX:
        from workbench.recorder.notebook.function import unpickle_function

        return unpickle_function(path, target.arguments)
    sys.argv = [target.name, *target.arguments]
    roots = [str(root) for root in _import_roots(path.resolve().parent)]
    sys.path[:] = [*roots, *(entry for entry in sys.path if entry not in roots)]
    found: object = vars(_import(path, _module_name(path.resolve()))).get(target.function)
    if not callable(found):
        raise UsageError(f"{path.name} has no function {target.function}")
    return found


def load_notebook(target: Target) -> Callable[[], object]:
    """Read a notebook, enter its folder as Jupyter does, and return the function that runs its cells."""
    try:
        from workbench.recorder.notebook.file import read_cells
        from workbench.recorder.notebook.shell import NotebookShell
    except ModuleNotFoundError as error:
        raise UsageError(
            f"running a notebook needs nbformat and IPython, and {sys.executable} has no {error.name}. "
            'In the gpuwb folder, run: pip install ".[notebook]"'
        ) from None
    path = Path(target.name)
    cells, shell = read_cells(path), NotebookShell.start()
    if has_numba_cuda():
        from workbench.capture.numba.cells import allow_caching_in_cells

        allow_caching_in_cells(shell.ipython_dir)
    os.chdir(path.parent)
    sys.argv = [target.name, *target.arguments]
    sys.path[:0] = str(path.parent), ""  # the second follows %cd
    return functools.partial(shell.run_notebook, cells)


def _import_roots(folder: Path) -> list[Path]:
    """The folder, and if it is a package, the folder that holds the outermost package round it."""
    outside = next((above for above in (folder, *folder.parents) if not (above / "__init__.py").is_file()), folder)
    return list(dict.fromkeys([folder, outside]))


def _module_name(path: Path) -> str:
    """The file's own module name, which pickles and relative imports need, unless another module has it."""
    root = _import_roots(path.parent)[-1]
    parts = path.relative_to(root).with_suffix("").parts
    if all(map(str.isidentifier, parts)) and not parts[-1].startswith("__"):
        spec = importlib.util.find_spec(parts[0])
        if spec is None or Path(spec.origin or "").resolve() in (path, root / parts[0] / "__init__.py"):
            return ".".join(parts)
    return f"_gpuwb_{path.stem.replace('.', '_')}"


def _import(path: Path, name: str) -> object:
    if package := name.rpartition(".")[0]:
        importlib.import_module(package)
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path.name} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
