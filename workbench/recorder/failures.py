"""Says why a target failed: in full for the terminal, and without any value from the run for the profile."""

import contextlib
import itertools
import linecache
import re
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType

from workbench.model.errors import COLOURS, DeviceError, UsageError, WorkbenchError, without_folders
from workbench.protocol.messages import Failure

_OWN_FOLDER = str(Path(__file__).parent.parent) + "/"
_NOTEBOOK_FOLDER = f"{_OWN_FOLDER}recorder/notebook/"
_NOTEBOOK_RUNNER = re.compile(r"/IPython/|/asyncio/|/(timeit|contextlib|selectors)\.py$|^<timed |^<magic-timeit")
_NVIDIA_MODULES = ("cuda.", "numba.cuda.cudadrv.")  # their errors are the driver's and the linker's own words
_MAY_HOLD_TEXT = re.compile(r"""["'{#]""")
_LITERAL_TYPE = re.compile(r"(Literal\w*\[\w+\])\(.*\)")  # Numba names a constant's type by its value
# From the first opening quote to the last closing one, since the text may hold quotes itself. Or to the line's end.
_QUOTED = re.compile(r"""(?<!\w)[bru]?["'`](?:.*["'`](?!\w)|.*)""")
_RECORD_FIELDS = re.compile(r"(?<=Record\().*(?=\))|(?<=Record\().*")  # which may have been named from data
_CUDA_ERROR_OUT_OF_MEMORY = 2


@dataclass(frozen=True)
class EarlyExit:
    """What a notebook returns if it exits without an error before its last cell."""

    reason: str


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
    """List a traceback's frames, without gpuwb's and those of the libraries through which it runs a notebook."""
    frames = [frame for frame in traceback.extract_tb(trace) if not frame.filename.startswith("<frozen ")]
    if any(frame.filename.startswith(_NOTEBOOK_FOLDER) for frame in frames):
        headers = [frame for frame, called in itertools.pairwise(frames) if called.name == "run_cell_magic"]
        frames = [frame for frame in frames if not _NOTEBOOK_RUNNER.search(frame.filename)]
        frames = [frame for frame in frames if frame.line or frame not in headers]  # the line of a %%time
    # A `with` in gpuwb's own code passes an exception on through a frame of contextlib's.
    passing = [
        called
        for caller, called in itertools.pairwise(frames)
        if caller.filename.startswith(_OWN_FOLDER) and called.filename == contextlib.__file__
    ]
    return [frame for frame in frames if not frame.filename.startswith(_OWN_FOLDER) and frame not in passing]


def lacked_memory(error: BaseException) -> bool:
    """Whether an error means that the host or the device ran out of memory."""
    kind = type(error)
    if isinstance(error, MemoryError) or kind.__name__ == "OutOfMemoryError":  # the second is PyTorch's
        return True
    if kind.__name__ == "CudaAPIError":  # Numba's, which has the driver's code
        return getattr(error, "code", None) == _CUDA_ERROR_OUT_OF_MEMORY
    if isinstance(error, DeviceError) or kind.__module__.startswith(_NVIDIA_MODULES):  # these only name the code
        return "CUDA_ERROR_OUT_OF_MEMORY" in str(error)
    return False


def describe_failure(error: BaseException) -> Failure:
    """Describe an exception twice: without values from the run, for the profile, and in full, for the terminal."""
    saved = without_folders("\n".join([_format_saved_cause(error), *format_frames(error)]))
    return Failure(
        "resources" if lacked_memory(error) else "target",
        _encodable(saved),
        _encodable(_format_cause(error)[:2000]),
        "\n".join(_lines(error)) if _is_compile_error(error) else "",
    )


def format_frames(error: BaseException) -> list[str]:
    """Format the traceback's last frames. A line of source is left out if it may hold a string or a comment."""
    frames = [frame for frame in _user_frames(error.__traceback__) if "/numba_cuda" not in frame.filename]
    lines = []
    for frame in frames[-12:]:
        lines.append(f'  File "{Path(frame.filename).name}", line {frame.lineno}, in {frame.name}')
        if frame.line and not _MAY_HOLD_TEXT.search(frame.line):
            lines.append(f"    {frame.line}")
    if isinstance(error, SyntaxError) and error.lineno and error.filename in linecache.cache:  # which has no frame
        lines.append(f'  File "{Path(str(error.filename)).name}", line {error.lineno}')
    return lines


def report_error(error: BaseException) -> Failure:
    """Print an exception as Python would, and return the reply to the request that raised it."""
    if isinstance(error, UsageError):
        return Failure("usage", str(error))
    if not isinstance(error, SystemExit):
        print_traceback(type(error), error, error.__traceback__)
    elif not isinstance(error.code, int | None):
        print(error.code, file=sys.stderr)
    return describe_failure(error)


def report_start_failure(error: ImportError | WorkbenchError) -> Failure:
    """Return the last reply of a process that cannot run kernels here."""
    if isinstance(error, WorkbenchError):
        return Failure("usage", str(error))
    if (error.name or "").startswith("workbench"):
        raise error
    advice = 'On Linux, in the gpuwb folder, run: pip install ".[cu13]" (or ".[cu12]" for a CUDA 12 driver)'
    return Failure("usage", f"running kernels needs the CUDA libraries: {error}. {advice}")


def _format_cause(error: BaseException) -> str:
    """Give the cause in one line, with the exception's own text."""
    if isinstance(error, SystemExit):
        status = error.code if isinstance(error.code, int | None) else 1
        return f"the program exited with status {status or 0}"
    if isinstance(error, WorkbenchError):
        return str(error)
    if _is_compile_error(error):
        lines = (line for line in _lines(error) if not line.startswith("Failed in "))
        cause = next(lines, type(error).__name__)
        if cause.endswith("signature:"):  # which is on the next line
            cause += " " + next(lines, "").strip().removeprefix(">>> ")
        return f"a kernel failed to compile: {cause}"
    return ": ".join([type(error).__name__, *_lines(error)[:1]])


def _format_saved_cause(error: BaseException) -> str:
    """Give the cause in one line, without any text that may have come from the run."""
    if isinstance(error, SystemExit | WorkbenchError):
        return _format_cause(error)
    if _is_compile_error(error) or type(error).__module__.startswith(_NVIDIA_MODULES):
        cause = _LITERAL_TYPE.sub(r"\1", _format_cause(error))
        return _QUOTED.sub("'...'", _RECORD_FIELDS.sub("...", cause))
    return type(error).__name__


def _encodable(text: str) -> str:
    """Escape the lone surrogates that stand for a file name's undecodable bytes, which a message cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def _is_compile_error(error: BaseException) -> bool:
    return any(kind.__name__ == "NumbaError" for kind in type(error).__mro__)


def _lines(error: BaseException) -> list[str]:
    try:
        return [line for line in COLOURS.sub("", _encodable(str(error))).splitlines() if line.strip()]
    except Exception:  # its `__str__` is the user's code
        return []
