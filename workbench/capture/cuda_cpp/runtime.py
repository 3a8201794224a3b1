"""The CUDA runtime for a C++ program on the emulator: the table of its functions, over the fake driver.

NVIDIA's own runtime cannot serve, since it needs parts of the driver that are not documented.
"""

import ctypes
import functools
import re
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_uint8
from typing import Any

from cuda.bindings import driver as binding

from workbench.capture.cuda_cpp.host_lines import HostLines
from workbench.capture.cuda_cpp.launches import Dim3, RuntimeLaunches
from workbench.capture.cuda_cpp.memory import RuntimeMemory
from workbench.capture.cuda_cpp.registry import ProgramModules
from workbench.capture.cuda_cpp.statuses import Statuses, explain_status, name_status
from workbench.capture.cuda_cpp.streams import Streams
from workbench.capture.fake_driver import FakeDriver
from workbench.capture.fake_driver.c_interface import (
    ADDRESS,
    HANDLE,
    As,
    Out,
    export,
    find_no_op,
    keep_callback,
    keep_text,
)
from workbench.capture.fake_driver.errors import refuse
from workbench.system.elf import load_symbols

# Each function, under one or more names, with its C parameters. Those past the last that is listed are not read.
Functions = dict[str, tuple[Callable[..., Any], Sequence[Any]]]

# No work is ever pending, a handle holds nothing, and hints change no result.
_NO_OPS = """
    __cudaRegisterFatBinaryEnd __cudaUnregisterFatBinary cudaSetDeviceFlags cudaInitDevice cudaThreadExit
    cudaDeviceSynchronize cudaThreadSynchronize cudaStreamSynchronize cudaStreamQuery cudaStreamDestroy
    cudaEventSynchronize cudaEventQuery cudaGraphDestroy cudaGraphExecDestroy cudaGraphUpload
    cudaDeviceSetCacheConfig cudaFuncSetCacheConfig cudaDeviceSetSharedMemConfig cudaFuncSetSharedMemConfig
    cudaMemPrefetchAsync cudaMemAdvise cudaStreamAttachMemAsync cudaStreamSetAttribute cudaCtxResetPersistingL2Cache
    cudaMemPoolSetAttribute cudaMemPoolTrimTo
"""
# What may follow a function's name: a version, the mark of --default-stream per-thread, or a file's name.
_VARIANT = re.compile(r"(_v2)?(_ptsz|_ptds)?$|(?<=__cudaRegisterLinkedBinary)\w+")
_HostFunction = ctypes.CFUNCTYPE(None, ADDRESS)


def load_fake_runtime(fake: FakeDriver, lines: HostLines, statuses: Statuses) -> Callable[[str], None]:
    """Define the runtime's functions for the libraries that are loaded from now on.

    Returns a function that defines one more: a variant of one of these, or else one that says that it is missing.
    """
    modules, streams = ProgramModules(fake), Streams()
    memory = RuntimeMemory(fake, modules)
    functions = (
        _list_device_functions(fake)
        | _list_memory_functions(fake, modules, memory, streams)
        | _list_stream_functions(fake, streams)
        | _list_kernel_functions(fake, modules, RuntimeLaunches(fake, modules, memory, streams))
    )
    symbols = dict.fromkeys(_NO_OPS.split(), find_no_op())
    for names, (function, kinds) in functions.items():
        for name in names.split():
            symbols[name] = export(function, kinds, functools.partial(statuses.note_failure, name))
    not_statuses = {
        "__cudaRegisterFatBinary": ctypes.CFUNCTYPE(HANDLE, ADDRESS)(lambda wrapper: wrapper),
        "cudaGetLastError": ctypes.CFUNCTYPE(c_int)(statuses.take_last_error),
        "cudaPeekAtLastError": ctypes.CFUNCTYPE(c_int)(statuses.peek_last_error),
        "cudaGetErrorName": ctypes.CFUNCTYPE(ADDRESS, c_int)(lambda status: keep_text(name_status(status))),
        "cudaGetErrorString": ctypes.CFUNCTYPE(ADDRESS, c_int)(lambda status: keep_text(explain_status(status))),
    }
    symbols |= {name: keep_callback(callback) for name, callback in not_statuses.items()}
    load_symbols("gpuwb-runtime", symbols, ctypes.RTLD_GLOBAL)

    def define(name: str) -> None:
        plain = _VARIANT.sub("", name)
        refusal = functools.partial(_refuse_call, plain, lines)
        address = symbols.get(plain) or export(refusal, [], functools.partial(statuses.note_failure, plain))
        load_symbols(f"gpuwb-{name}", {name: address}, ctypes.RTLD_GLOBAL)

    return define


def _refuse_call(name: str, lines: HostLines) -> None:
    refuse(f"the function {name}, which is called{lines.describe_caller() or ' by the program'}")


def _list_device_functions(fake: FakeDriver) -> Functions:
    driver = fake.functions
    return {
        "cudaDriverGetVersion cudaRuntimeGetVersion": (driver["cuDriverGetVersion"], [Out(c_int)]),
        "cudaGetDeviceCount": (driver["cuDeviceGetCount"], [Out(c_int)]),
        "cudaGetDevice cudaChooseDevice": (driver["cuCtxGetDevice"], [Out(c_int)]),
        "cudaSetDevice": (driver["cuDeviceGet"], [c_int]),
        "cudaDeviceGetAttribute": (
            driver["cuDeviceGetAttribute"],
            [Out(c_int), As(c_int, binding.CUdevice_attribute), c_int],
        ),
        "cudaDeviceCanAccessPeer cudaGetDeviceFlags": (lambda: 0, [Out(c_int)]),
        "cudaDeviceSetLimit": (driver["cuCtxSetLimit"], [c_int, c_size_t]),
        "cudaDeviceGetLimit": (driver["cuCtxGetLimit"], [Out(c_size_t), c_int]),
        "cudaProfilerStart": (driver["cuProfilerStart"], []),
        "cudaProfilerStop": (driver["cuProfilerStop"], []),
        "gpuwbGetDeviceName": (lambda: keep_text(f"{fake.device.info.name} (emulated)"), [Out(ADDRESS)]),
    }


def _list_memory_functions(
    fake: FakeDriver, modules: ProgramModules, memory: RuntimeMemory, streams: Streams
) -> Functions:
    driver, copy = fake.functions, [ADDRESS, ADDRESS, c_size_t]
    with_async_form: Functions = {
        "cudaMemset": (driver["cuMemsetD8"], [ADDRESS, c_uint8, c_size_t]),
        "cudaMemset2D": (memory.fill_rows, [ADDRESS, c_size_t, c_uint8, c_size_t, c_size_t]),
        "cudaMemcpy": (memory.copy, [*copy, c_int]),
        "cudaMemcpy2D": (memory.copy_rows, [ADDRESS, c_size_t, ADDRESS, *[c_size_t] * 3, c_int]),
        "cudaMemcpyToSymbol": (memory.copy_to_symbol, [*copy, c_size_t, c_int]),
        "cudaMemcpyFromSymbol": (memory.copy_from_symbol, [*copy, c_size_t, c_int]),
    }

    def free_in_stream(address: int, stream: int) -> None:
        if not streams.is_capturing(stream):  # a graph needs its memory at every launch
            memory.free(address)

    return {
        **with_async_form,
        **{f"{name}Async": (streams.in_stream(f), [*kinds, HANDLE]) for name, (f, kinds) in with_async_form.items()},
        "cudaMemGetInfo": (driver["cuMemGetInfo"], [Out(c_size_t), Out(c_size_t)]),
        "cudaMalloc cudaMallocAsync": (driver["cuMemAlloc"], [Out(ADDRESS), c_size_t]),
        "cudaMallocManaged": (memory.allocate_managed, [Out(ADDRESS), c_size_t]),
        "cudaMallocHost cudaHostAlloc": (memory.allocate_pinned, [Out(ADDRESS), c_size_t]),
        "cudaMallocPitch": (memory.allocate_pitched, [Out(ADDRESS), Out(c_size_t), c_size_t, c_size_t]),
        "cudaFree cudaFreeHost": (memory.free, [ADDRESS]),
        "cudaFreeAsync": (free_in_stream, [ADDRESS, HANDLE]),
        "cudaDeviceGetDefaultMemPool cudaDeviceGetMemPool": (lambda: 1, [Out(HANDLE)]),
        "cudaHostGetDevicePointer": (driver["cuMemHostGetDevicePointer"], [Out(ADDRESS), ADDRESS, c_uint]),
        "cudaHostRegister": (memory.register, [ADDRESS, c_size_t]),
        "cudaHostUnregister": (driver["cuMemHostUnregister"], [ADDRESS]),
        "__cudaRegisterVar": (modules.add_variable, [HANDLE, ADDRESS, c_char_p]),
        "__cudaRegisterManagedVar": (memory.add_managed_variable, [HANDLE, ADDRESS, c_char_p]),
        "gpuwbShareManagedVariables": (memory.share_managed_variables, []),
        "cudaGetSymbolAddress": (lambda symbol: modules.find_variable(symbol)[0], [Out(ADDRESS), ADDRESS]),
        "cudaGetSymbolSize": (lambda symbol: modules.find_variable(symbol)[1], [Out(c_size_t), ADDRESS]),
        "gpuwbGetMemoryType": (memory.find_type, [Out(c_int), ADDRESS]),
    }


def _list_stream_functions(fake: FakeDriver, streams: Streams) -> Functions:
    driver = fake.functions

    def record_event(event: int, stream: int) -> None:
        streams.note_event(event, stream)
        streams.submit(stream, functools.partial(driver["cuEventRecord"], event, stream))

    def call_host_function(stream: int, function: int, data: int) -> None:
        streams.submit(stream, functools.partial(_HostFunction(function), data))

    return {
        "cudaStreamCreate cudaStreamCreateWithFlags cudaStreamCreateWithPriority": (
            lambda: driver["cuStreamCreate"](0),
            [Out(HANDLE)],
        ),
        "cudaDeviceGetStreamPriorityRange": (lambda: (0, 0), [Out(c_int), Out(c_int)]),
        "cudaStreamWaitEvent": (streams.wait_for_event, [HANDLE, HANDLE]),
        "cudaStreamAddCallback": (driver["cuStreamAddCallback"], [HANDLE, ADDRESS, ADDRESS, c_uint]),
        "cudaLaunchHostFunc": (call_host_function, [HANDLE, ADDRESS, ADDRESS]),
        "cudaEventCreate": (lambda: driver["cuEventCreate"](0), [Out(HANDLE)]),
        "cudaEventCreateWithFlags": (driver["cuEventCreate"], [Out(HANDLE), c_uint]),
        "cudaEventRecord cudaEventRecordWithFlags": (record_event, [HANDLE, HANDLE]),
        "cudaEventElapsedTime": (driver["cuEventElapsedTime"], [Out(c_float), HANDLE, HANDLE]),
        "cudaEventDestroy": (driver["cuEventDestroy"], [HANDLE]),
        "cudaStreamBeginCapture": (streams.begin_capture, [HANDLE]),
        "cudaStreamIsCapturing": (streams.is_capturing, [HANDLE, Out(c_int)]),
        "cudaStreamEndCapture": (streams.end_capture, [HANDLE, Out(HANDLE)]),
        "cudaGraphInstantiate cudaGraphInstantiateWithFlags": (lambda graph: graph, [Out(HANDLE), HANDLE]),
        "cudaGraphLaunch": (streams.launch_graph, [HANDLE, HANDLE]),
    }


def _list_kernel_functions(fake: FakeDriver, modules: ProgramModules, launches: RuntimeLaunches) -> Functions:
    driver, kernel = fake.functions, As(ADDRESS, modules.find_kernel)
    launch, occupancy = (
        [ADDRESS, Dim3, Dim3, ADDRESS, c_size_t, HANDLE],
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    )

    def get_attribute(name: bytes, function: Any) -> Any:
        attribute = getattr(binding.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name.decode()}")
        return driver["cuFuncGetAttribute"](attribute, function)

    return {
        "__cudaRegisterLinkedBinary": (modules.add_linked_file, [ADDRESS, ADDRESS]),
        "__cudaRegisterFunction": (modules.add_kernel, [HANDLE, ADDRESS, c_char_p]),
        "__cudaPushCallConfiguration": (launches.push_configuration, [Dim3, Dim3, c_size_t, HANDLE]),
        "__cudaPopCallConfiguration": (launches.pop_configuration, [ADDRESS, ADDRESS, Out(c_size_t), Out(HANDLE)]),
        "__cudaGetKernel": (lambda stub: stub, [Out(HANDLE), ADDRESS]),
        "__cudaLaunchKernel cudaLaunchKernel": (launches.launch, launch),
        "cudaLaunchCooperativeKernel": (functools.partial(launches.launch, is_cooperative=True), launch),
        "cudaFuncSetAttribute": (
            driver["cuFuncSetAttribute"],
            [kernel, As(c_int, binding.CUfunction_attribute), c_int],
        ),
        f"{occupancy} {occupancy}WithFlags": (
            driver["cuOccupancyMaxActiveBlocksPerMultiprocessor"],
            [Out(c_int), kernel, c_int, c_size_t],
        ),
        "gpuwbGetKernelAttribute": (get_attribute, [Out(c_int), c_char_p, kernel]),
        "gpuwbRefuse": (refuse, [As(c_char_p, bytes.decode)]),
    }
