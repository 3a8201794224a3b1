"""Launches a kernel with checks: builds it, gives the checks their memory, and reads their reports."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.analysis.bugs import merge_bugs
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.rehearsal import copy_written_buffers, require_rehearsable
from workbench.capture.checking.reports import ReportReader
from workbench.capture.checking.written import WrittenMemory, allocate_zeros
from workbench.capture.launch import Allocation, list_words
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Device, LoadedKernel
from workbench.model.errors import DeviceError, Unsupported
from workbench.model.profile import Bug, Shape
from workbench.ptx.parser import parse
from workbench.ptx.passes.checking.instrument import add_checks
from workbench.ptx.passes.checking.layout import LEAST_BLOCK_BITS, BlockState, Releases
from workbench.ptx.passes.checking.output import CheckedPtx
from workbench.ptx.passes.checking.plan import CheckPlan
from workbench.ptx.passes.silencing import silence_printf

# With so many registers, a block of 1,024 threads fits. With the fewer, so does any grid of a cooperative launch.
MOST_REGISTERS, MOST_COOPERATIVE_REGISTERS = 64, 32
MOST_RELEASE_BYTES = 2**26  # beyond which blocks share rows of the table of releases

parse_cached = functools.lru_cache(maxsize=16)(parse)


@dataclass(eq=False)
class _CheckedKernel:
    """A kernel with checks, loaded for one way in which its arguments share buffers."""

    ptx: CheckedPtx
    loaded: LoadedKernel
    reports: Allocation
    reader: ReportReader


class LaunchChecker:
    """Makes launches with checks, and gathers their bugs. With `suppress`, no access is made at a bad index."""

    def __init__(self, device: Device, suppress: bool = True) -> None:
        self.device, self.suppress = device, suppress
        self.written = WrittenMemory(device)
        self._kernels: dict[tuple[object, ...], _CheckedKernel] = {}
        self._refusals: dict[tuple[object, ...], str] = {}  # why the others cannot be built
        self._records: Allocation | None = None
        self._floor = 0  # above every record in `_records`

    @property
    def bugs(self) -> list[Bug]:
        """Each bug that has been found, once."""
        return merge_bugs(bug for kernel in list(self._kernels.values()) for bug in kernel.reader.bugs)

    @property
    def plans(self) -> list[CheckPlan]:
        """What was checked in each kernel."""
        return [kernel.ptx.plan for kernel in list(self._kernels.values())]

    def launch(self, launch: LaunchToCheck) -> None:
        """Make a launch, and wait for it. If it cannot be checked, raise `Unsupported` before anything is changed."""
        launch = _order_buffers(launch)
        kernel, device = self._get_kernel(launch), self.device
        plan = kernel.ptx.plan
        device.synchronize()
        try:
            values, held = self._prepare_memory(launch, plan)
        except DeviceError as error:
            device.synchronize()  # raises again if the GPU has faulted
            raise Unsupported(f"its checks need more memory than is free: {error}") from error
        values["reports"] = kernel.reports.address
        params = [*launch.params, *(values[name].to_bytes(8, "little") for name in kernel.ptx.params)]
        shape = launch.shape
        if "block_state_at" in kernel.ptx.params:
            shape = Shape(shape.grid, shape.block, values["block_state_at"] + BlockState.SIZE)

        variables = {
            place: kernel.loaded.global_address(variable.name)
            for variable in (region.variable for region in plan.regions if region.variable)
            if len(place := launch.variables.get(variable.name, range(0))) == variable.size_bytes > 0
        }
        for place, address in variables.items():
            device.copy(address, place.start, len(place))
        try:
            self._start(kernel, shape, params)
            if not launch.is_rehearsal:
                for place, address in variables.items():
                    device.copy(place.start, address, len(place))
        finally:  # on the emulator, a kernel that faults or is stopped has reported what led up to that
            self._read_reports(kernel, launch, values["floor"])
        if plan.writes_elsewhere:
            self.written.note_write_anywhere()
        del held

    def _start(self, kernel: _CheckedKernel, shape: Shape, params: Sequence[bytes]) -> None:
        """Start the checked kernel."""
        device = self.device
        try:
            if isinstance(device, Gpu):
                device.prepare(kernel.loaded, shape, params, cooperative=kernel.ptx.plan.has_grid_sync)()
            else:
                device.launch(kernel.loaded, shape, params)
        except DeviceError as error:
            from workbench.devices.emulator import LaunchRefused

            if not isinstance(device, Gpu) and not isinstance(error, LaunchRefused):  # a GPU's faults come later
                raise
            raise Unsupported(f"its launch with checks was refused: {error}") from error

    def _read_reports(self, kernel: _CheckedKernel, launch: LaunchToCheck, floor: int) -> None:
        """Wait for a launch, and read any reports that it has added."""
        reports = self.device.read(kernel.reports.address, kernel.reports.size)
        kernel.reader.read(reports, launch, floor)

    def _get_kernel(self, launch: LaunchToCheck) -> _CheckedKernel:
        """Return the checked kernel for a launch. It is built if this is its first."""
        block_bits = max(LEAST_BLOCK_BITS, (launch.shape.blocks + 2).bit_length())
        buffers = len(launch.buffers), _find_buffers(launch.params, launch.buffers)
        key = launch.ptx, launch.entry, launch.is_rehearsal, block_bits, buffers
        if key not in self._kernels and key not in self._refusals:
            try:
                self._kernels[key] = self._build_kernel(launch, block_bits)
            except (Unsupported, DeviceError) as error:
                self._refusals[key] = str(error)
        if key in self._refusals:
            raise Unsupported(self._refusals[key])
        return self._kernels[key]

    def _build_kernel(self, launch: LaunchToCheck, block_bits: int) -> _CheckedKernel:
        """Add the checks to a kernel, and load it."""
        module = parse_cached(launch.ptx)
        if launch.is_rehearsal:  # the program's own launch will print
            module = silence_printf(module)
        plan = CheckPlan(module, launch.entry, launch.params, launch.buffers, block_bits)
        if launch.is_rehearsal:
            require_rehearsable(plan)
        is_on_gpu = isinstance(self.device, Gpu)
        checked = add_checks(plan, self.suppress, define_grid_sync=is_on_gpu, on_copies=launch.is_rehearsal)
        registers = MOST_COOPERATIVE_REGISTERS if plan.has_grid_sync else MOST_REGISTERS
        loaded = self.device.load(checked.text, launch.entry, registers, name=launch.kernel or None)
        reports = allocate_zeros(self.device, checked.report_bytes)
        return _CheckedKernel(checked, loaded, reports, ReportReader(checked, launch.kernel or launch.entry))

    def _prepare_memory(self, launch: LaunchToCheck, plan: CheckPlan) -> tuple[dict[str, int], list[Allocation]]:
        """Give the checks their memory. Return the added parameters' values, and what must last for the launch."""
        shape = launch.shape
        values, held = copy_written_buffers(self.device, plan, launch.buffers) if launch.is_rehearsal else ({}, [])
        values |= {
            "dynamic_bytes": shape.dynamic_shared_bytes,
            "block_state_at": -(-shape.dynamic_shared_bytes // 8) * 8,
            "last_thread": shape.threads_per_block - 1,
        }
        offsets, size = {}, 0  # in the memory for records
        for region in plan.regions:
            if region.buffer is not None:
                at, buffer = region.buffer, launch.buffers[region.buffer]
                is_used = region.is_read or region.is_written
                flags = self.written.get_flags(buffer, plan.module) if is_used else 0
                values |= {f"start{at}": buffer.start, f"size{at}": len(buffer), f"written{at}": flags}
            if region.may_race:
                region_bytes = region.variable.size_bytes if region.variable else values[f"size{region.buffer}"]
                offsets[f"cells{region.number}"] = size
                values[f"plane{region.number}"] = region.count_plane_bytes(region_bytes)
                size += region.planes * region.count_plane_bytes(region_bytes)
        if plan.shared_regions:
            slot_bytes = shared_bytes = 0
            for region in plan.shared_regions:
                assert region.variable
                region_bytes = region.variable.size_bytes or shape.dynamic_shared_bytes
                offsets[f"cells{region.number}"] = size + slot_bytes
                values[f"plane{region.number}"] = region.count_plane_bytes(region_bytes)
                slot_bytes += region.planes * region.count_plane_bytes(region_bytes)
                shared_bytes += region_bytes
            slots = self._count_resident_blocks(shape, shared_bytes)
            held.append(allocate_zeros(self.device, 4 * slots))
            # The emulator runs few blocks at once, which should share the few slots that are in the CPU's caches.
            first_slots = 1 if self.device.info.emulated else slots
            values |= {"slots": slots, "first_slots": first_slots, "slot_bytes": slot_bytes}
            values["slot_flags"] = held[-1].address
            size += slots * slot_bytes
        if plan.follows_fences or plan.has_grid_sync:
            row_bytes = Releases.THREAD_ENTRIES + 8 * shape.threads_per_block
            rows = 1 << min((shape.blocks - 1).bit_length(), (MOST_RELEASE_BYTES // row_bytes).bit_length() - 1)
            held.append(allocate_zeros(self.device, Releases.HEADER_BYTES + rows * row_bytes))
            values |= {"releases": held[-1].address, "row_bytes": row_bytes, "row_mask": rows - 1}
        address, values["floor"] = self._reserve_records(size, shape.blocks, 1 << plan.layout.block_shift)
        return values | {name: address + offset for name, offset in offsets.items()}, held

    def _reserve_records(self, size: int, blocks: int, block_step: int) -> tuple[int, int]:
        """Return the address of memory for a launch's records, and a floor that is above all those already in it."""
        floor = (self._floor // block_step + 1) * block_step
        if not self._records or self._records.size < size or floor + (blocks + 1) * block_step >= 2**64:
            self._records = None
            self._records, floor = allocate_zeros(self.device, max(size, 1)), block_step
        self._floor = floor + blocks * block_step
        return self._records.address, floor

    def _count_resident_blocks(self, shape: Shape, shared_bytes: int) -> int:
        """Return the most blocks that can be running at once."""
        info = self.device.info
        per_sm = 32
        if limits := info.sm_limits:
            by_warps = limits.max_warps_per_sm * shape.blocks // shape.warps
            per_sm = min(limits.max_blocks_per_sm, by_warps, limits.shared_bytes_per_sm // max(shared_bytes, 1))
        return min(shape.blocks, info.sm_count * max(per_sm, 1))


def check_launch(
    device: Device,
    ptx: str,
    entry: str,
    shape: Shape,
    params: Sequence[bytes],
    buffers: Sequence[range],
    names: Sequence[str] = (),
    kernel: str = "",
) -> list[Bug]:
    """Launch a kernel once with checks, in its own buffers, and return its bugs. The buffers count as written.

    No access is made at a bad index. Raises `Unsupported` if the kernel cannot be checked.
    """
    checker = LaunchChecker(device)
    checker.launch(LaunchToCheck(ptx, entry, shape, params, buffers, names, kernel))
    return checker.bugs


def _find_buffers(params: Sequence[bytes], buffers: Sequence[range]) -> tuple[int | None, ...]:
    """Find the buffer, if any, that each word of the parameters points into."""
    lowest = min((buffer.start for buffer in buffers), default=0)
    values = (word for param in params for word in list_words(param))
    return tuple(
        None if value < lowest else next((at for at, buffer in enumerate(buffers) if value in buffer), None)
        for value in values
    )


def _order_buffers(launch: LaunchToCheck) -> LaunchToCheck:
    """Put the buffers in the order of the parameters, so that a kernel need not be built again when two swap places."""
    pointed_at = [at for at in _find_buffers(launch.params, launch.buffers) if at is not None]
    order = list(dict.fromkeys([*pointed_at, *range(len(launch.buffers))]))
    names = [launch.names[at] if launch.names else "" for at in order]
    return dataclasses.replace(launch, buffers=[launch.buffers[at] for at in order], names=names)
