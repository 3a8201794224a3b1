"""The source of a kernel whose compiler has no adapter, but whose cubin was built with line information.

Such a cubin holds its PTX, without the source lines. Its line tables give them only for SASS, from which a third of
the PTX instructions would get a wrong one, so they get none.
"""

import functools

from workbench.capture.kernel_sources import KernelSource
from workbench.model.errors import Unsupported
from workbench.model.profile import OWN_PTX
from workbench.ptx.cubin import has_embedded_ptx, read_embedded_ptx, read_ptxas_options, read_register_cap
from workbench.ptx.linking import keep_kernel
from workbench.ptx.ptxas import with_options


def find_embedded_source(cubin: bytes, entry: str) -> KernelSource | None:
    """Return a kernel's source, or None if its cubin does not hold its PTX."""
    if not has_embedded_ptx(cubin, entry):
        return None
    return KernelSource(OWN_PTX, functools.cache(functools.partial(_read_ptx, cubin, entry)), read_register_cap(cubin))


def _read_ptx(cubin: bytes, entry: str) -> str:
    if not (ptx := read_embedded_ptx(cubin)):
        raise Unsupported("the PTX in its cubin could not be read")
    return with_options(keep_kernel(ptx, entry), read_ptxas_options(cubin))
