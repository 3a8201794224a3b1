"""The functions that the driver gives every kernel. They run in Python, for one lane after another."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from workbench.devices.emulator.decode.steps import DecodedFunction
from workbench.devices.emulator.errors import KernelFault
from workbench.devices.emulator.faults import ILLEGAL_ADDRESS, make_fault
from workbench.devices.emulator.printing import PrintArguments, format_output, write_output
from workbench.devices.emulator.runner import BlockRunner
from workbench.model.errors import DeviceError
from workbench.model.profile import WARP_SIZE

_TEXT = re.compile(rb"[^\0]*")


@dataclass
class _Caller:
    """The thread that calls one of the functions."""

    runner: BlockRunner
    function: DecodedFunction
    thread: int

    def make_fault(self, problem: str, code: str) -> KernelFault:
        """Make the error that ends the launch."""
        return make_fault(self.runner, self.thread, self.function, None, problem, code)

    def read_bytes(self, address: int, count: int = 1) -> memoryview:
        """Return the bytes from an address to the end of its region, of which there must be at least `count`."""
        data = self.runner.view_from(address, self.thread)
        if data is None or len(data) < count:
            raise self.make_fault(f"out-of-bounds read at {address:#x}, which is in no allocation", ILLEGAL_ADDRESS)
        return data.data

    def read_string(self, address: int) -> bytes:
        """Read a C string."""
        return next(_TEXT.finditer(self.read_bytes(address)))[0]


def run_system_call(runner: BlockRunner) -> None:
    """Run the function at which a runner has stopped, for each lane that calls it."""
    state = runner.state
    function = runner.launch.program.decoded.symbols.sites[state.site].function
    arguments = [runner.view_register(name, state.turn).tolist() for name in function.parameters]
    results = [runner.view_register(name, state.turn) for name in function.results]
    for lane in range(WARP_SIZE):
        if state.lanes >> lane & 1:
            caller = _Caller(runner, function, state.turn * WARP_SIZE + lane)
            value = _FUNCTIONS[function.name](caller, *(values[lane] for values in arguments))
            for result in results:
                result[lane] = value


def _print(caller: _Caller, template: int, values: int) -> int:
    """Run `vprintf`, and return the number of arguments."""
    arguments = PrintArguments(values, caller.read_bytes)
    write_output(format_output(caller.read_string(template), arguments, caller.read_string))
    return arguments.count


def _fail_assertion(caller: _Caller, message: int, *_: int) -> int:
    """Run `__assertfail`."""
    condition = caller.read_string(message).decode(errors="replace")
    raise caller.make_fault(f"the assertion `{condition}` failed", "CUDA_ERROR_ASSERT")


def _allocate(caller: _Caller, size: int) -> int:
    """Run `malloc`, which returns a null pointer if it cannot allocate."""
    try:
        return caller.runner.launch.memory.allocate_in_heap(size)
    except DeviceError:
        return 0


def _allocate_aligned(caller: _Caller, size: int, alignment: int) -> int:
    """Run `__nv_aligned_device_malloc`. Every allocation's address is a multiple of more than a heap can hold."""
    return _allocate(caller, size)


def _free(caller: _Caller, address: int) -> int:
    """Run `free`."""
    try:
        if address:
            caller.runner.launch.memory.free(address)
    except DeviceError as error:
        raise caller.make_fault(str(error), ILLEGAL_ADDRESS) from None
    return 0


_FUNCTIONS: dict[str, Callable[..., int]] = {
    "vprintf": _print,
    "__assertfail": _fail_assertion,
    "malloc": _allocate,
    "__cuda_syscall_aligned_malloc": _allocate_aligned,
    "free": _free,
}
