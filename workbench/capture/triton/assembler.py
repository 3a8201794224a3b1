"""Finds the ptxas, and the options, with which Triton assembled a cubin."""

import functools
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_RELEASE = r"release [\d.]+, V(\d+)[\d.]+"
_FIRST_TO_SIGN = 13  # from this version, ptxas writes its release into every cubin


def list_ptxas_options(metadata: Mapping[str, Any]) -> list[str]:
    """List the options that Triton gave ptxas and that change the SASS. `maxnreg` is in the PTX itself."""
    options = [] if metadata.get("enable_fp_fusion", True) else ["--fmad=false"]
    if metadata.get("DISABLE_PTXAS_OPT") in ("1", "true"):
        options.append("-O0")
    return options + str(metadata.get("ptx_options") or "").split()


def find_ptxas(cubin: bytes) -> str | None:
    """Return the path of the ptxas that made a cubin, or None if it is not here.

    Triton has two. Inductor's compiling processes use PyTorch's, and a cached cubin may have come from any of them.
    """
    signed = re.search(_RELEASE.encode(), cubin)
    for path in _list_candidates():
        release = _read_release(path)
        if release and (release[0] == signed[0].decode() if signed else int(release[1]) < _FIRST_TO_SIGN):
            return path
    return None


def _list_candidates() -> list[str]:
    paths = [os.environ.get(name, "") for name in ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")]
    for package, folder in ("triton", "backends/nvidia/bin"), ("torch", "bin"):
        if file := getattr(sys.modules.get(package), "__file__", None):
            paths += sorted(map(str, Path(file).parent.glob(f"{folder}/ptxas*")))
    return list(filter(None, paths))


@functools.cache
def _read_release(path: str) -> re.Match[str] | None:
    try:
        result = subprocess.run([path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError:
        return None
    return re.search(_RELEASE, result.stdout.decode(errors="replace"))
