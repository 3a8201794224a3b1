"""Finds nvcc's own PTX, with its lines, for the cubins of a CUDA C++ program that runs on a GPU.

A program has a module of PTX for each file and each GPU, and static kernels in two files may share a name. So a
cubin's modules are recognised by the copies that it holds, which lack only the lines.
"""

import functools
import re
from collections.abc import Sequence

from workbench.capture.cuda_cpp.build import DeviceCode
from workbench.capture.cuda_cpp.parameters import read_parameters
from workbench.capture.kernel_sources import KernelSource
from workbench.model.profile import CUDA_CPP
from workbench.ptx.cpp_source import is_users_cpp_file
from workbench.ptx.cubin import list_embedded_modules, list_entries, read_ptxas_options
from workbench.ptx.linking import keep_kernel, link, list_ptx_entries
from workbench.ptx.parser import list_source_files
from workbench.ptx.ptxas_options import PtxasOptions, with_options

_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_ESSENTIAL_LINE = re.compile(r"^[ \t]*((?:[a-z@]|\.target|\.entry|\.visible|\.global|\.const).*)", re.MULTILINE)
_TARGET = re.compile(r"^\.target\s+(sm_(\d+)\w*)", re.MULTILINE)


class ProgramSources:
    """The sources of one program's kernels."""

    def __init__(self, code: DeviceCode) -> None:
        self._code = code
        self._entries = {text: set(list_ptx_entries(text)) for text in code.modules}
        self._all_entries = set().union(*self._entries.values())
        self._find_modules = functools.cache(self._match_modules)
        self._link = functools.cache(link)
        for path in {path for text in code.modules for path in list_source_files(text)}:
            is_users_cpp_file(path)  # which keeps its text as it was compiled

    def find(self, cubin: bytes, entry: str) -> KernelSource | None:
        """Return the source of one of the program's kernels, or None if it is a library's."""
        if entry not in self._all_entries:
            return None
        recorded = read_ptxas_options(cubin)
        # A cubin of CUDA 12's, or of the driver's, may record nothing but its GPU.
        options = PtxasOptions((*recorded,) if len(recorded) > 1 else (*self._code.options, *recorded))
        modules = self._find_modules(cubin, options)
        if not (own := next((text for text in modules if entry in list_ptx_entries(text)), None)):
            return None

        @functools.cache
        def read_ptx() -> str:
            return with_options(keep_kernel(self._link(modules), entry), options.words, self._code.ptxas)

        return KernelSource(CUDA_CPP, read_ptx, options.max_registers, *read_parameters(own, entry))

    def _match_modules(self, cubin: bytes, options: PtxasOptions) -> tuple[str, ...]:
        """Find the modules that a cubin was made from. One that link-time optimisation has changed has no lines."""
        if copies := list_embedded_modules(cubin):
            return tuple(self._by_fingerprint.get(_take_fingerprint(copy), copy) for copy in copies)
        entries, modules = list_entries(cubin), _keep_best_target(self._code.modules, options.architecture or "")
        if options.is_relocatable:
            return tuple(modules) if entries <= self._all_entries else ()
        same = [text for text in modules if self._entries[text] == entries]
        return tuple(same) if len(same) == 1 else ()

    @functools.cached_property
    def _by_fingerprint(self) -> dict[int, str]:
        return {_take_fingerprint(text): text for text in self._code.modules}


def _take_fingerprint(ptx: str) -> int:
    """Hash a module's target, variables, kernels and instructions."""
    return hash("".join("".join(_ESSENTIAL_LINE.findall(_COMMENT.sub("", ptx))).split()))


def _keep_best_target(modules: Sequence[str], architecture: str) -> list[str]:
    """Keep the modules that the driver would compile for this GPU: those for the newest that is not newer than it."""
    limit = int(re.sub(r"\D", "", architecture) or 0)
    targets = {text: (int(found[2]), found[1]) for text in modules if (found := _TARGET.search(text))}
    best = max((target for target in targets.values() if target[0] <= limit), default=None)
    return [text for text, target in targets.items() if target == best]
