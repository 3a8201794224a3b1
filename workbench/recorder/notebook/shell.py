"""IPython's shell, set up to run a notebook's cells as Jupyter's "Run All" does, with nobody watching."""

# mypy: allow-untyped-calls

import asyncio
import contextlib
import os
import re
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from workbench.capture.user_code import register_source
from workbench.model.formatting import plural
from workbench.model.suffixes import NOTEBOOK_SUFFIX
from workbench.recorder.failures import EarlyExit, report_error
from workbench.recorder.notebook.cell_text import (
    PYTHON_CELL_MAGICS,
    LineKeepingTransformer,
    format_as_python,
    split_options,
)
from workbench.recorder.notebook.file import Cell, read_cells
from workbench.recorder.notebook.installs import disable_installs, is_skipped
from workbench.system.guards import TemporaryFolder

_TIMED_CODE = ("<timed ", "<magic-timeit")  # how the file names start that IPython gives to what it times
_SHELLS = {"bash", "sh", "zsh"}
_FRONT_END_MAGICS = ("autosave", "clear", "connect_info", "qtconsole")  # which only a Jupyter kernel has


class _CellCompiler(CachingCompiler):
    """Compiles a cell, and the body of a magic such as %%time in it, under the cell's name."""

    def __init__(self) -> None:
        super().__init__()
        self.path = ""  # of the cell that is running
        self.text: str | None = None  # that cell's source, or its magic's body; None inside any other magic

    @contextlib.contextmanager
    def compiling(self, path: str, text: str | None) -> Iterator[None]:
        """Take `text` for a part of the cell at `path`, inside this context."""
        before = self.path, self.text
        self.path, self.text = path, text
        try:
            yield
        finally:
            self.path, self.text = before

    def cache(self, transformed_code: str, number: int = 0, raw_code: str | None = None) -> str:
        """Return the file name for code that the shell is about to run."""
        if self.text is not None and raw_code == self.text:
            return self.path
        return super().cache(transformed_code, number, raw_code)

    def __call__(self, source: Any, filename: Any, symbol: str, **options: Any) -> CodeType:
        if self.text is not None and filename.startswith(_TIMED_CODE):
            filename = self.path
        return super().__call__(source, filename, symbol, **options)


class NotebookShell(InteractiveShell):
    """Runs cells in this process. It draws no plot, installs no package, and keeps no history."""

    compile: _CellCompiler

    @classmethod
    def start(cls) -> "NotebookShell":
        """Make the process's shell, which reads and writes nothing in the user's own IPython folder."""
        os.environ["MPLBACKEND"] = "agg"  # `plt.show()` would otherwise wait for its window to be closed
        warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive|To exit: use")
        with TemporaryFolder() as folder:
            shell = cls.instance(
                ipython_dir=str(folder),
                config=Config(HistoryManager={"enabled": False}),
                compiler_class=_CellCompiler,
                input_transformer_manager=LineKeepingTransformer(),
                display_page=True,
                colors="nocolor",
            )
        shell.db = {}  # of %cd and %bookmark, which would make the folder again
        for name in _FRONT_END_MAGICS:
            shell.register_magic_function(lambda line: None, magic_name=name)
        return shell

    def run_notebook(self, cells: Sequence[Cell]) -> EarlyExit | None:
        """Run the cells in a running event loop, as Jupyter does. An exception in one is raised here."""
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        ending = loop.run_until_complete(self._run_until_error(cells))
        if isinstance(ending, BaseException):
            raise ending
        return ending

    async def _run_until_error(self, cells: Sequence[Cell]) -> BaseException | EarlyExit | None:
        for count, cell in enumerate(cells, 1):
            left = len(cells) - count
            place = f"cell {cell.number}, before {plural(left, 'more code cell')}"
            try:
                with self._entering(cell):
                    python = self.transform_cell(cell.source)
                    await self.run_cell_async(cell.source, store_history=True, transformed_cell=python)
            except Exception as error:
                if cell.may_raise:
                    report_error(error)
                    continue
                if left:
                    error.add_note(
                        f"gpuwb stopped at {place}. To go on past a cell that fails, tag it raises-exception."
                    )
                return error
            except SystemExit as error:
                return EarlyExit(f"it exited in {place}") if left and not error.code else error
            except BaseException as error:
                return error
        return None

    @contextlib.contextmanager
    def _entering(self, cell: Cell) -> Iterator[None]:
        """Run one cell inside this context, which then raises what the cell raised."""
        try:
            register_source(cell.path, format_as_python(cell.source))
        except SyntaxError as error:  # from the tokenizer, which knows no file name
            register_source(cell.path, "")
            error.filename = cell.path
            raise error.with_traceback(None) from None
        self._error: BaseException | None = None
        with self.compile.compiling(cell.path, cell.source):
            yield
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")  # as Jupyter does once it has shown them
        raised, self._error = self._error, None
        if raised:
            raise raised

    # The rest are IPython's own methods.

    def showtraceback(self, *arguments: object, **options: object) -> None:
        """Keep the exception that is being handled, for `_entering` to raise."""
        self._error = sys.exception()

    showsyntaxerror = showindentationerror = showtraceback

    def safe_execfile_ipy(self, fname: str, shell_futures: bool = False, raise_exceptions: bool = False) -> None:
        """Run the file that %run names. Another notebook's cells get its own name."""
        if not os.fspath(fname).endswith(NOTEBOOK_SUFFIX):
            super().safe_execfile_ipy(fname, shell_futures, raise_exceptions)
            return
        for cell in read_cells(Path(fname).absolute()):
            with contextlib.suppress(*[Exception] if cell.may_raise else []), self._entering(cell):
                self.run_cell(cell.source, silent=True)

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        """Run a line magic. What it runs is charged to the magic's own line."""
        with self.compile.compiling(self.compile.path, None):
            if magic_name == "timeit" and (warm_up := _plan_warm_up(line)):
                super().run_line_magic(magic_name, warm_up, _stack_depth + 1)
                line = f"-n1 {line}"
            return super().run_line_magic(magic_name, line, _stack_depth + 1)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        """Run a cell magic. If its body is Python, that keeps its place in the cell."""
        is_in_cell = magic_name in PYTHON_CELL_MAGICS and self.compile.text is not None
        with self.compile.compiling(self.compile.path, cell if is_in_cell else None):
            if magic_name in _SHELLS or (magic_name == "script" and _SHELLS & {*re.split("[ /]", line)}):
                cell = disable_installs(cell)
            if magic_name == "prun":  # gpuwb samples the host itself, and Python's profiler would slow it
                self.run_cell(cell)
                return None
            if magic_name == "timeit" and (warm_up := _plan_warm_up(line)):
                super().run_cell_magic(magic_name, warm_up, cell)
                line = f"-n1 {line}"
            return super().run_cell_magic(magic_name, line, cell)

    def system(self, cmd: str) -> None:
        """Run a shell command, unless it installs or removes packages. As in Jupyter, it may fail."""
        command, status = self.var_expand(cmd, depth=1), 0
        if not is_skipped(command):
            status = subprocess.call(command, shell=True, executable=shutil.which("bash"), stdin=subprocess.DEVNULL)
        self.user_ns["_exit_code"] = status

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        """Give a shell command's output, for `x = !command`. One that installs or removes packages has none."""
        return super().getoutput(":" if is_skipped(cmd) else cmd, split, depth + 1)

    def enable_gui(self, gui: object = None) -> None:
        """Do nothing, since no window opens."""

    def enable_matplotlib(self, gui: object = None) -> tuple[None, str]:
        """Keep to the backend that shows nothing, whichever %matplotlib names."""
        return None, "agg"

    def init_virtualenv(self) -> None:
        """Do nothing. IPython would add the packages of the shell's environment to those that --python chose."""

    def ask_exit(self) -> None:
        """End the notebook, for `exit()`."""
        sys.exit()


def _plan_warm_up(line: str) -> str | None:
    """Return the arguments with which %timeit runs this line's statement once, or None if the line has its own -n.

    Without -n, IPython chooses the number of loops by the clock. Every run would then make other calls, and every
    statement would take about the same share of the time. So gpuwb warms it up, and runs one loop for each repeat.
    """
    options, statement = split_options(line)
    return None if re.search(r"-[qotc]*n", options) else f"-q -n1 -r1 {statement}"
