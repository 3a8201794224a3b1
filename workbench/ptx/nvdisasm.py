"""A cubin to SASS text, with `nvdisasm`.

Each release reads only some GPUs. The one on PyPI is CUDA 13's, which refuses those older than Turing, so any CUDA
toolkits on the machine are tried after it.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from workbench.model.errors import Unsupported, WorkbenchError
from workbench.ptx.ptxas import find_tool

_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
# nvdisasm builds 80 MB of tables at every start, and is a tenth quicker if glibc gives it huge pages for them.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216"}


def find_disassemblers() -> list[str]:
    """List every nvdisasm on this machine, starting with the one that was installed with gpuwb."""
    found: list[str | None] = []
    with contextlib.suppress(WorkbenchError):
        found.append(find_tool("nvdisasm"))
    toolkits = [Path(os.environ[name]) for name in _TOOLKIT_VARIABLES if name in os.environ]
    toolkits += sorted(Path("/usr/local").glob("cuda*"))
    for folder in (*os.get_exec_path(), *(str(toolkit / "bin") for toolkit in toolkits)):
        found.append(shutil.which("nvdisasm", path=folder))
    return list(dict.fromkeys(path for path in found if path))


def read_sass(cubin: bytes) -> str:
    """Give the listing, with line information, from the first nvdisasm that can read the cubin."""
    refusals = []
    with tempfile.TemporaryFile() as file:  # which has no name, since the worker may exit without waiting for this
        file.write(cubin)
        file.flush()
        for tool in find_disassemblers():
            command = [tool, "--print-code", "--print-line-info", "/proc/self/fd/0"]
            environment = _HUGE_PAGES | os.environ
            result = subprocess.run(command, stdin=file, env=environment, capture_output=True, text=True, check=False)
            if result.returncode == 0:
                return result.stdout
            refusals.append(result.stderr.strip().rpartition(": ")[2])
    cause = f"could not read the kernel: {refusals[0].rstrip('.')}" if refusals else "was not found"
    raise Unsupported(f"nvdisasm {cause}. gpuwb doctor gives the fix")
