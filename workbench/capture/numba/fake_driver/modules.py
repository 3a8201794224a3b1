"""numba-cuda's modules on the emulator, which runs their PTX. A binary is linked only to fail where a GPU would."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from cuda.core import ObjectCode
from numba.cuda.cudadrv import devices, driver

from workbench.capture.fake_driver import FakeDriver
from workbench.capture.fake_driver.errors import CallFailed, refuse
from workbench.capture.fake_driver.kernels import FakeKernel
from workbench.capture.fake_driver.modules import FakeObjectCode, PtxCode
from workbench.capture.kernel_sources import KernelSource
from workbench.capture.numba.compiled import list_linked_files, name_linked_file, running_ptx
from workbench.devices.emulator import Emulator
from workbench.model.errors import Unsupported
from workbench.model.profile import OWN_PTX


class _NumbasPtxCode(PtxCode):
    """A module that the program gives to Numba as PTX."""

    def get_kernel(self, name: str) -> FakeKernel:
        """Return one of the module's kernels, or raise Numba's error if it has none of this name."""
        try:
            return super().get_kernel(name)
        except CallFailed as error:
            raise driver.CudaAPIError(error.code, str(error)) from None


class LibraryCode(FakeObjectCode):
    """The module of a kernel that Numba compiled, with all that is linked to it."""

    def __init__(self, device: Emulator, library: Any) -> None:
        super().__init__(device)
        self._library = weakref.ref(library)  # Numba's context keeps every module, but must not keep the program's data
        # On a GPU, the errors and warnings of linked files come now, and not at the first launch.
        if list_linked_files(library, "ptx") or list_linked_files(library, "binary"):
            library.get_cubin()
        if library._linking_files:
            self.ptx = running_ptx(library)

    @functools.cached_property
    def ptx(self) -> str:  # type: ignore[override]
        """The PTX that the emulator runs."""
        return running_ptx(self._library())

    def load_kernel(self, entry: str) -> Any:
        """Load a kernel. If that fails where a GPU's link would fail too, raise the linker's own error."""
        library: Any = self._library()
        name = library.name if entry == library._entry_name else entry
        try:
            kernel = self.device.load(self.ptx, entry, library._max_registers, name=name, variables=self.variables)
            if entry == library._entry_name:
                kernel.resources  # noqa: B018, since ptxas refuses some kernels
        except Unsupported as error:
            library.get_cubin()
            if binaries := ", ".join(map(name_linked_file, list_linked_files(library, "binary"))):
                advice = f"The emulator cannot run the SASS in {binaries}: link CUDA C, PTX or LTO-IR instead"
                raise Unsupported(f"{error}. {advice}") from None
            raise
        return kernel


class PtxLinker(driver._Linker):  # type: ignore[misc]
    """A linker that stops at PTX, for the module in which Numba's runtime keeps its statistics."""

    def complete(self) -> Any:
        """Link what has been added."""
        return ObjectCode.from_ptx(self.get_linked_ptx())


def get_function(device: Emulator, library: Any) -> Any:
    """Return a code library's kernel, as `CUDACodeLibrary.get_cufunc` does."""
    if library._entry_name is None:
        raise RuntimeError("Missing entry_name - are you trying to get the cufunc for a device function?")
    if 0 not in library._cufunc_cache:
        callbacks = library._setup_functions, library._teardown_functions
        module = devices.get_context().create_module_image(LibraryCode(device, library), *callbacks)
        library._cufunc_cache[0] = module.get_function(library._entry_name)
    return library._cufunc_cache[0]


def load_image(fake: FakeDriver, numbas_load: Callable[..., Any], context: Any, code: Any, *callbacks: Any) -> Any:
    """Make Numba's module for some object code, as its `load_module_image` does."""
    if not isinstance(code, FakeObjectCode):
        if code.code_type != "ptx":
            refuse(f"loading a module from {code.code_type}, only from PTX")
        code = _NumbasPtxCode(fake.device, KernelSource(OWN_PTX, bytes(code.code).decode))
    fake.modules.add(code)
    return numbas_load(context, code, *callbacks)
