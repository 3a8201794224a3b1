"""A rehearsal is a checked launch that the program's own follows. It runs on copies, so the program sees none of it.

Its pointers keep their values, since one may lie outside its array, as the end of a strided loop does. Each access
is shifted to the copy as it is made. Undoing the launch instead would also undo other threads' writes.
"""

from collections.abc import Sequence

from workbench.capture.launch import Allocation, allocate_like
from workbench.devices.interface import Device
from workbench.model.errors import Unsupported
from workbench.ptx.effects import HEAP_FUNCTIONS
from workbench.ptx.loaded_pointers import uses_loaded_pointers
from workbench.ptx.passes.checking.plan import CheckPlan
from workbench.ptx.syntax import Symbol


def require_rehearsable(plan: CheckPlan) -> None:
    """Raise `Unsupported` if a kernel might change memory other than its arrays and variables."""
    if plan.writes_elsewhere and uses_loaded_pointers(plan.function):
        raise Unsupported("it may write through pointers that are stored in memory")
    calls = (item for item in plan.function.instructions if item.opcode == "call")
    if any(Symbol(name) in call.operands for call in calls for name in HEAP_FUNCTIONS):
        raise Unsupported("it allocates or frees memory, which could not be undone")


def copy_written_buffers(
    device: Device, plan: CheckPlan, buffers: Sequence[range]
) -> tuple[dict[str, int], list[Allocation]]:
    """Copy the buffers that a kernel may write. Return the parameters that lead to the copies, and their memory."""
    shifts, held = {}, []
    for region in plan.regions:
        if region.buffer is not None and region.is_written:
            buffer = buffers[region.buffer]
            memory, copy = allocate_like(device, buffer)
            device.copy(copy.start, buffer.start, len(buffer))
            shifts[f"shift{region.buffer}"] = (copy.start - buffer.start) % 2**64
            held.append(memory)
    return shifts, held
