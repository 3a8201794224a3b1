"""Gives the source of a kernel that Triton compiled, for the user or for torch.compile."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.capture.kernel_sources import KernelSource
from workbench.capture.triton import assembler, lines, signature
from workbench.capture.triton.cache import CachedKernel, CubinIndex
from workbench.capture.triton.dead_loads import remove_dead_loads
from workbench.capture.triton.inductor import GeneratedFile
from workbench.model.errors import Unsupported
from workbench.model.profile import TORCH_COMPILE, TRITON
from workbench.ptx.ptxas import with_options


@dataclass(frozen=True)
class _Function:
    """What the cache does not keep of a `triton.jit` function's specialisation."""

    path: str = ""
    constants: Mapping[str, str] = field(default_factory=dict)


class TritonSources:
    """Finds the sources of the cubins that are in Triton's caches."""

    def __init__(self) -> None:
        self._index = CubinIndex()
        self._functions: dict[bytes, _Function] = {}  # by cubin

    def note(self, kernel: Any) -> None:
        """Remember where a `CompiledKernel` is cached, and what it was compiled from."""
        for path in map(Path, kernel.metadata_group.values()):
            if path.suffix == ".cubin":
                self._index.add(path)
        function, constants = kernel.src.fn, {}
        for (position, *within), value in sorted(kernel.src.constants.items()):
            name = function.arg_names[position] + "".join(f"[{index}]" for index in within)
            constants[name] = signature.format_constant(value)
        self._functions[kernel.kernel] = _Function(function.fn.__code__.co_filename, constants)

    def find(self, cubin: bytes, entry: str) -> KernelSource | None:
        """Return the source of a cubin's kernel, or None if it is not Triton's."""
        if entry.startswith("_Z") or not (path := self._index.find(cubin)):  # a mangled name is C++'s or Numba's
            return None
        cached, function = CachedKernel.read(path), self._functions.get(cubin, _Function())
        source_path = function.path or lines.find_kernels_file(cached.ptx)
        generated = GeneratedFile.read(source_path)
        is_inductors = not generated.is_users_kernel if generated else not source_path and entry.startswith("triton_")
        constants = function.constants
        if generated and not constants:
            constants = signature.infer_block_sizes(generated.text, cached.first_ir)
        arguments = signature.read_parameters(cached.gpu_ir)
        parameters = signature.add_scratch_pointers(arguments, cached.ptx)
        return KernelSource(
            TORCH_COMPILE if is_inductors else TRITON,
            functools.cache(lambda: _read_ptx(cubin, cached, generated.publish() if generated else source_path)),
            params=[parameter.name for parameter in parameters],
            dtypes=[parameter.dtype for parameter in parameters],
            signature=signature.format_signature(arguments, constants, cached.metadata),
        )


def _read_ptx(cubin: bytes, cached: CachedKernel, source_path: str) -> str:
    """Return a kernel's PTX, with its own lines in `source_path`, and with what ptxas needs to make the same SASS."""
    if not cached.ptx:
        raise Unsupported("Triton's cache has its cubin but not its PTX, as with TRITON_STORE_BINARY_ONLY")
    ptx = lines.follow_moved_files(lines.add_callers(remove_dead_loads(cached.ptx)), source_path)
    return with_options(ptx, assembler.list_ptxas_options(cached.metadata), assembler.find_ptxas(cubin))
