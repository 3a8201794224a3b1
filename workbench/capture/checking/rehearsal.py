"""A rehearsal is a checked launch that the program's own follows. It runs on copies, so the program sees none of it."""

import dataclasses

from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.launch import Allocation, allocate_together, relocate_params
from workbench.devices.interface import Device
from workbench.model.errors import Unsupported
from workbench.ptx.loaded_pointers import uses_loaded_pointers
from workbench.ptx.passes.checking.plan import CheckPlan
from workbench.ptx.syntax import Symbol

_HEAP_FUNCTIONS = Symbol("malloc"), Symbol("free")


def require_rehearsable(plan: CheckPlan) -> None:
    """Raise `Unsupported` if a kernel might change memory other than its arrays and variables."""
    if plan.writes_elsewhere and uses_loaded_pointers(plan.function):
        raise Unsupported("it may write through pointers that are stored in memory")
    calls = (item for item in plan.function.instructions if item.opcode == "call")
    if any(operand in _HEAP_FUNCTIONS for call in calls for operand in call.operands):
        raise Unsupported("it allocates or frees memory, which could not be undone")


def move_to_copies(device: Device, launch: LaunchToCheck) -> tuple[LaunchToCheck, list[Allocation]]:
    """Return the same launch on copies of its buffers, and the memory that holds them."""
    places = allocate_together(device, launch.buffers)
    moved = {buffer: places[buffer][1] for buffer in launch.buffers}
    for buffer, copy in moved.items():
        device.copy(copy.start, buffer.start, len(buffer))
    on_copies = dataclasses.replace(launch, params=relocate_params(launch.params, moved), buffers=[*moved.values()])
    return on_copies, [memory for memory, _ in places.values()]
