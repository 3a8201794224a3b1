"""Says why a target failed, in words that are fit to be saved: no absolute path and no array data."""

import re
import traceback
from pathlib import Path

from workbench.model.errors import WorkbenchError, without_folders

_OWN = (str(Path(__file__).parent.parent) + "/", "<frozen ")


_NUMBER = r"(?:[-+]?\d[\w.+-]*|nan|-?inf|True|False|\.\.\.)"
_ARRAY = re.compile(rf"\[[\[\s]*{_NUMBER}[,\s]+{_NUMBER}(?:[,\s\[\]]+{_NUMBER})*[,\s]*\]*")


def user_traceback(error: BaseException) -> traceback.TracebackException:
    """As Python would have printed it, without gpuwb's frames."""
    summary = traceback.TracebackException.from_exception(error)
    if isinstance(error, KeyboardInterrupt):  # which is how gpuwb stops a program
        summary = traceback.TracebackException(KeyboardInterrupt, KeyboardInterrupt(), error.__traceback__)
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(_OWN)]
    return summary


def lacked_memory(error: BaseException) -> bool:
    """The driver's errors have one type, and say which they are by the name of their code. PyTorch has its own."""
    kind = type(error).__name__
    return isinstance(error, MemoryError) or kind == "OutOfMemoryError" or "CUDA_ERROR_OUT_OF_MEMORY" in str(error)


def describe(error: BaseException) -> str:
    """The cause on the first line. Later lines of a message are kept only from the compiler: NumPy's hold data."""
    message = str(error.code if isinstance(error, SystemExit) else error)
    lines = [line for line in without_folders(message).splitlines() if line.strip()]
    first = [_ARRAY.sub("[…]", line[:2000])[:300] for line in lines[:1]]
    if isinstance(error, SystemExit):
        return f"the program exited with {'status ' * isinstance(error.code, int)}{''.join(first)}"
    if isinstance(error, WorkbenchError):
        cause = str(error)
    elif any(kind.__name__ == "NumbaError" for kind in type(error).__mro__):
        told = [line for line in lines if not line.startswith("Failed in ")]
        cause = "\n".join([f"a kernel failed to compile: {told[0] if told else type(error).__name__}", *told[1:]])
    else:
        cause = ": ".join([type(error).__name__, *first])
    frames = [frame for frame in user_traceback(error).stack if "/numba_cuda/" not in frame.filename]
    return without_folders("\n".join([cause, *(text.rstrip() for text in traceback.format_list(frames[-12:]))]))
