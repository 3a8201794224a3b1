"""Says why a target failed: in full for the terminal, and without any value from the run for the profile."""

import re
import sys
import traceback
from pathlib import Path
from types import TracebackType

from workbench.model.errors import COLOURS, UsageError, WorkbenchError, without_folders
from workbench.protocol.messages import Done

_OWN_FOLDER = str(Path(__file__).parent.parent) + "/"
_NVIDIA_MODULES = ("cuda.", "numba.cuda.cudadrv.")  # their errors are the driver's and the linker's own words
_MAY_HOLD_TEXT = re.compile(r"""["'{#]""")
_LITERAL_TYPE = re.compile(r"(Literal\w*\[\w+\])\(.*\)")  # Numba names a constant's type by its value


def print_traceback(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Print an exception as Python would, without gpuwb's frames. It can serve as `sys.excepthook`."""
    if isinstance(error, WorkbenchError):  # its description is complete
        return
    if not any(frame.filename.startswith(_OWN_FOLDER) for frame in traceback.extract_tb(trace)):
        sys.__excepthook__(kind, error, trace)
        return
    shown = KeyboardInterrupt() if isinstance(error, KeyboardInterrupt) else error  # which is how gpuwb stops a program
    summary = traceback.TracebackException(type(shown), shown, None)
    summary.stack[:] = _user_frames(trace)
    sys.stderr.writelines(summary.format())


def _user_frames(trace: TracebackType | None) -> list[traceback.FrameSummary]:
    return [frame for frame in traceback.extract_tb(trace) if not frame.filename.startswith((_OWN_FOLDER, "<frozen "))]


def lacked_memory(error: BaseException) -> bool:
    """The driver's errors have one type, and say which they are by the name of their code. PyTorch has its own."""
    kind = type(error).__name__
    return isinstance(error, MemoryError) or kind == "OutOfMemoryError" or "CUDA_ERROR_OUT_OF_MEMORY" in str(error)


def describe(error: BaseException) -> str:
    """The cause on the first line, and then where it happened. It is fit to be saved."""
    return without_folders("\n".join([_cause(error), *format_frames(error)]))


def full_message(error: BaseException) -> str:
    """The cause in one line, with the exception's own text. It is only for the terminal."""
    if isinstance(error, WorkbenchError | SystemExit) or _is_compile_error(error):
        return _cause(error)
    return ": ".join([type(error).__name__, *_lines(error)[:1]])[:2000]


def format_frames(error: BaseException) -> list[str]:
    """The traceback's last frames. A line of source is left out if it may hold a string or a comment."""
    lines = []
    for frame in [frame for frame in _user_frames(error.__traceback__) if "/numba_cuda/" not in frame.filename][-12:]:
        lines.append(f'  File "{Path(frame.filename).name}", line {frame.lineno}, in {frame.name}')
        if frame.line and not _MAY_HOLD_TEXT.search(frame.line):
            lines.append(f"    {frame.line}")
    return lines


def report_error(error: BaseException) -> Done:
    """The answer to a request that raised. The traceback is printed."""
    if isinstance(error, UsageError):
        return Done(str(error), usage=True)
    if isinstance(error, SystemExit) and not isinstance(error.code, int | None):
        print(error.code, file=sys.stderr)
    elif not isinstance(error, SystemExit):
        print_traceback(type(error), error, error.__traceback__)
    return Done(describe(error), full_message(error))


def report_start_failure(error: ImportError | WorkbenchError) -> Done:
    """The last answer of a process that cannot run kernels here."""
    if isinstance(error, WorkbenchError):
        return Done(str(error), usage=True, fatal=True)
    if (error.name or "").startswith("workbench"):
        raise error
    advice = 'On Linux, in the gpuwb folder, run: pip install ".[cu13]" (or ".[cu12]" for a CUDA 12 driver)'
    return Done(f"running kernels needs the CUDA libraries: {error}. {advice}", usage=True, fatal=True)


def _cause(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"the program exited with status {error.code or 0 if isinstance(error.code, int | None) else 1}"
    if isinstance(error, WorkbenchError):
        return str(error)
    if _is_compile_error(error):
        told = next((line for line in _lines(error) if not line.startswith("Failed in ")), type(error).__name__)
        return "a kernel failed to compile: " + _LITERAL_TYPE.sub(r"\1", told)
    if type(error).__module__.startswith(_NVIDIA_MODULES):
        return ": ".join([type(error).__name__, *_lines(error)[:1]])
    return type(error).__name__


def _is_compile_error(error: BaseException) -> bool:
    return any(kind.__name__ == "NumbaError" for kind in type(error).__mro__)


def _lines(error: BaseException) -> list[str]:
    try:
        return [line for line in COLOURS.sub("", str(error)).splitlines() if line.strip()]
    except Exception:  # its `__str__` is the user's code
        return []
