"""Tries a register cap, or a preference for L1 or shared memory, on a captured launch."""

import dataclasses
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

from msgspec.structs import replace

from workbench.analysis.kernel.occupancy import kernel_occupancy, register_limit
from workbench.devices.interface import Loaded
from workbench.measure.replay import Replay
from workbench.measure.timing import Start, Timer
from workbench.model.changes import LEAST_REGISTERS, MOST_REGISTERS, SUGGESTED
from workbench.model.errors import Unsupported
from workbench.model.profile import Change, DeviceInfo, Kernel, WhatIf


def try_changes(subject: Replay, kernel: Kernel, changes: Iterable[Change], timer: Timer | None) -> list[WhatIf]:
    """All are timed in turn with the kernel rebuilt unchanged, so that neither the tools nor drift decide."""
    device = subject.launch.device.info
    wanted = (each for change in changes for each in (suggested(kernel, device) if change == SUGGESTED else [change]))
    builds = {change: build_with(subject, change) for change in dict.fromkeys(wanted)}
    results = {change: built(kernel, device, change, build) for change, build in builds.items()}
    runnable = [change for change, result in results.items() if not result.refusal]
    if timer and runnable and kernel.cache and kernel.timing:
        shape, params = subject.captured.shape, subject.launch.params
        starts: dict[Change, Start] = {SUGGESTED: timer.gpu.prepare(subject.rebuilt.result(), shape, params)}
        for change in runnable:
            if change.prefer:
                timer.gpu.prefer_shared(builds[change].result(), 0 if change.prefer == "l1" else 100)
            starts[change] = timer.gpu.prepare(builds[change].result(), shape, params)
        timings = timer.settle(subject, starts, kernel.cache, kernel.timing.median_ns)
        for change in runnable:
            results[change] = replace(results[change], before=timings[SUGGESTED], after=timings[change])
    return list(results.values())


def suggested(kernel: Kernel, device: DeviceInfo) -> Iterator[Change]:
    """The cap that lets one more block fit, no cap where registers spill, and both preferences."""
    fit = kernel_occupancy(kernel, device)
    if fit and fit.limiter == "registers" and kernel.shape:
        cap = register_limit(device, kernel.shape.threads_per_block, fit.blocks_per_sm + 1)
        if cap and cap >= LEAST_REGISTERS:
            yield Change(max_registers=cap)
    if kernel.resources and kernel.resources.spill_bytes:
        yield Change(max_registers=MOST_REGISTERS)
    if not device.emulated:
        yield from (Change(prefer="l1"), Change(prefer="shared"))


def build_with(subject: Replay, change: Change) -> Future[Loaded]:
    if change.max_registers is None:
        return subject.build(subject.program, subject.captured.max_registers)
    function = subject.program.function
    others = (text for text in function.directives if not text.startswith((".maxnreg", ".minnctapersm", ".maxntid")))
    uncapped = subject.program.changed(dataclasses.replace(function, directives=tuple(others)))
    return subject.build(uncapped, change.max_registers)


def built(kernel: Kernel, device: DeviceInfo, change: Change, build: Future[Loaded]) -> WhatIf:
    if change.prefer and device.emulated:
        return WhatIf(change, refusal="the emulator has no caches")
    try:
        resources = build.result().resources
    except Unsupported as error:
        return WhatIf(change, refusal=str(error))
    fit = kernel_occupancy(replace(kernel, resources=resources), device)
    if fit and not fit.blocks_per_sm:
        return WhatIf(change, resources, refusal=f"with {resources.registers} registers a block no longer fits an SM")
    return WhatIf(change, resources, fit.theoretical_occupancy if fit and change.prefer != "l1" else None)
