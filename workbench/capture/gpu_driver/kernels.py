"""A kernel that a GPU's driver launches, as `LaunchHooks` sees it."""

import functools
import re
from collections.abc import Sequence

from msgspec.structs import replace

from workbench.capture.call import Call
from workbench.capture.call_details import CallDetails, call_details, find_arguments, note_details
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.stored_pointers import loads_pointers
from workbench.capture.copier import CHEAP_BYTES, ReadMemory
from workbench.capture.embedded_ptx import find_embedded_source
from workbench.capture.gpu_driver.functions import DriverFunction, LoadedCubins
from workbench.capture.gpu_driver.launches import DriverLaunch
from workbench.capture.gpu_driver.memory import MemoryMap, any_holds_pointers, holds_pointers
from workbench.capture.hooks import WatchedKernel
from workbench.capture.kernel_sources import KernelSource, find_kernel_source
from workbench.capture.launch import CapturedKernel, locate_variables, without_ptx
from workbench.devices.gpu.driver import Gpu
from workbench.model.errors import Unsupported
from workbench.model.names import name_and_signature
from workbench.model.profile import CLOSED
from workbench.ptx.cubin import list_variables
from workbench.ptx.linking import keep_kernel, list_plain_variables
from workbench.ptx.parser import parse

NO_PTX = "its library comes without PTX, which counts, ablation, line times and checks need"
STORED_POINTERS = "it may follow pointers that are stored in memory"

_NCCL_KERNEL = re.compile(r"(_Z\d+)?nccl")

_keep_kernel = functools.lru_cache(maxsize=16)(keep_kernel)
_list_variables = functools.lru_cache(maxsize=16)(list_variables)


class KernelCode:
    """The cubin and the source of a function, which all its launch shapes share."""

    def __init__(self, function: DriverFunction, cubins: LoadedCubins) -> None:
        self.function, self.cubin, self.refusal = function, b"", ""
        try:
            self.cubin = cubins.find(function)
        except Unsupported as error:
            self.refusal = str(error)
        if _NCCL_KERNEL.match(function.entry):
            self.refusal = "it waits for other GPUs"
        given = self.cubin, function.entry
        found = (find_kernel_source(*given) or find_embedded_source(*given)) if self.cubin else None
        self.source = found or KernelSource(CLOSED, without_ptx(self.refusal or NO_PTX))
        self.read_ptx = functools.cache(self.source.read_ptx)

    @functools.cached_property
    def variables(self) -> dict[str, range]:
        """The addresses of its module's variables, which the host and other kernels may set."""
        return locate_variables(self.function.loaded, _list_variables(self.cubin))


class DriverKernel(WatchedKernel):
    """A function at one shape. A call's `params` are the bytes of its parameters, or a `Call` that was made of them."""

    def __init__(self, gpu: Gpu, code: KernelCode, launch: DriverLaunch) -> None:
        self.code, self._gpu, self._launch = code, gpu, launch
        function, source = code.function, code.source
        name, signature = name_and_signature(function.entry)
        self._plain_details = CallDetails(
            name, source.signature or signature, source.params, source.dtypes, has_tables=False
        )
        details = self.read_details()
        captured = CapturedKernel(
            entry=function.entry,
            name=details.name,
            signature=details.signature,
            shape=launch.shape,
            resources=function.loaded.resources,
            max_registers=source.max_registers,
            ptx=code.read_ptx,
            binary=None,
            has_tables=details.has_tables,
            compiler=source.compiler,
        )
        super().__init__(captured, function.loaded)

    def read_details(self) -> CallDetails:
        """Return what its compiler's adapter knows of the launch that this thread is making."""
        describe = call_details.get()
        return describe() if describe else self._plain_details

    def describe(self, params: Sequence[bytes] | Call, stream: int) -> Call:
        if isinstance(params, Call):
            return params
        details = self.read_details()
        note_details(self.captured, details)
        refusal = self.code.refusal or ("it is a cooperative launch" if self._launch.is_cooperative else None)
        arguments = (
            ()
            if self.code.refusal
            else find_arguments(params, details, MemoryMap(not self.captured.is_from_graph).find)
        )
        return Call(params, arguments, stream=stream, refusal=refusal)

    def require_no_stored_pointers(self, call: Call) -> None:
        """Raise `Unsupported` if a closed kernel's arrays hold pointers. With PTX, counting finds where they lead."""
        if (
            self.captured.compiler == CLOSED
            and not call.refusal
            and any_holds_pointers(self._gpu, call.buffers, call.stream)
        ):
            raise Unsupported(STORED_POINTERS)

    def export(self) -> None:
        self.captured.binary = replace(self._gpu.export(self.original, self.code.cubin), cluster=self._launch.cluster)

    def locate_variables(self) -> dict[str, range]:
        places = self.code.variables  # of the whole cubin
        if self.captured.compiler == CLOSED or sum(map(len, places.values())) <= CHEAP_BYTES:
            return places
        return {name: places[name] for name in self.list_used_variables() & places.keys()}

    def read_variables(self, call: Call, read: ReadMemory) -> dict[str, bytes]:
        values = super().read_variables(call, read)
        if not any(map(holds_pointers, values.values())):
            return values
        if self.captured.compiler == CLOSED:
            raise Unsupported(STORED_POINTERS)
        # The driver sets the others itself. Counting finds where the pointers that the host has set lead.
        plain = {variable.name for variable in list_plain_variables(parse(self.code.read_ptx()))}
        return {name: data for name, data in values.items() if name in plain}

    def prepare_check(self, call: Call) -> LaunchToCheck:
        captured, ptx = self.captured, self.code.read_ptx()
        if self._launch.cluster:
            raise Unsupported("it is launched in clusters")
        if loads_pointers(ptx) and any_holds_pointers(
            self._gpu, [*call.buffers, *self.code.variables.values()], call.stream
        ):
            raise Unsupported(STORED_POINTERS)
        if marked := self.code.source.read_marked_ptx and self.code.source.read_marked_ptx():
            ptx = _keep_kernel(marked, captured.entry)
        parts = captured.entry, captured.shape, call.params, call.buffers, call.names, captured.name
        return LaunchToCheck(ptx, *parts, self.code.variables, is_rehearsal=True, compiler=captured.compiler)
