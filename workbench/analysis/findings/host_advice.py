"""What to do about a costly host line, in the words of the library that the line uses."""

import re
from dataclasses import dataclass

from workbench.model.profile import NUMBA, Run


@dataclass(frozen=True)
class LibraryWords:
    """How one library spells the usual remedies."""

    pattern: str  # matches source that uses it
    pinned: str  # a host buffer that the GPU can copy directly
    allocation: str
    launches: str
    host_arrays: str


_NUMBA = LibraryWords(
    pattern=r"(?<!torch\.)\bcuda\.\w|\bcopy_to_(host|device)\b|\bnumba\b",
    pinned="a cuda.pinned_array",
    allocation="Call cuda.device_array once, before the loop, and reuse the array.",
    launches="Do more in each launch: fuse kernels, or move the host's loop into the kernel.",
    host_arrays="Call cuda.to_device once, pass the device arrays, and copy_to_host only the results that you need.",
)
_CUPY = LibraryWords(
    pattern=r"\b(cp|cupyx?)\.|\bimport cupy",
    pinned="a cupyx.empty_pinned array",
    allocation="Call cp.empty once, before the loop, and pass the array as out=.",
    launches="Do more in each launch: join the operations with cp.fuse, or work on larger arrays.",
    host_arrays="Call cp.asarray once, before the loop, and pass the CuPy arrays.",
)
_PYTORCH = LibraryWords(
    pattern=r"\btorch\b|\.(cpu|cuda|backward)\(",
    pinned="a pin_memory() tensor, with non_blocking=True",
    allocation="Allocate the tensor once and reuse it, and do not call torch.cuda.empty_cache in the loop.",
    launches="Do more in each launch: use larger batches, torch.compile or torch.cuda.graph.",
    host_arrays="Move the tensors to the device once, before the loop.",
)
_ANY_LIBRARY = LibraryWords(
    pattern="",
    pinned="pinned memory",
    allocation="Allocate once, before the loop, and reuse the memory.",
    launches="Do more in each launch: batch the calls, fuse kernels, or replay them as a CUDA graph.",
    host_arrays="Copy the arrays to the device once, and pass the device arrays.",
)

# The first pattern that matches the line gives the advice.
_HOST_WORK_ADVICE = {
    r"\bsleep\(": "Remove the sleep, or launch the next step's kernels before it.",
    r"\b(print|save\w*|write\w*|dump\w*|tofile|to_csv|flush)\(": (
        "Write less often, or in a binary format, or hand the writing to another thread."
    ),
    r"\b(load(s|txt|mat|_(data|batch|image|file|frame)\w*)?|read\w*|imread|fromfile|genfromtxt)\(": (
        "Read the data before the loop, or ahead in another thread."
    ),
    r"\basyncio\.run\(|\brun_(until_complete|forever)\(": (
        "The event loop is waiting for an await, whose own line cannot be seen. Start the next step's awaits earlier, "
        "with asyncio.create_task."
    ),
    r"\.(get|result|wait|join|recv)\((timeout=[^()]*)?\)": (
        "If it waits for another thread or process, make that faster, use more of them, or have it work further ahead."
    ),
    r"\bfor\b.*\bin\b": "Replace the Python loop with a kernel or an array operation, or move it out of the step.",
}
_OTHER_HOST_WORK = "Compute it on the GPU, do it less often, or launch the next kernels first so that the two overlap."


def find_library(source: str, run: Run) -> LibraryWords:
    """Find the library that a line uses, or else the only one that the run's other lines and its kernels point to."""
    whole = "\n".join(text for lines in run.host_source.values() for text in lines.values())
    if any(kernel.compiler == NUMBA for kernel in run.kernels):
        whole += "\nnumba"
    for text in source, whole:
        used = [library for library in (_NUMBA, _CUPY, _PYTORCH) if re.search(library.pattern, text)]
        if len(used) == 1:
            return used[0]
    return _ANY_LIBRARY


def advise_on_host_work(source: str) -> str:
    """Say what to do about a line that computes, sleeps, reads or writes while the GPU waits."""
    matching = (advice for pattern, advice in _HOST_WORK_ADVICE.items() if re.search(pattern, source))
    return next(matching, _OTHER_HOST_WORK)
