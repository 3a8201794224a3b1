"""A captured launch as plain data, so that another process can replay it. Nothing here depends on its compiler."""

import linecache
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from workbench.capture.launch import (
    Allocation,
    CapturedKernel,
    Snapshot,
    allocate_like,
    relocate_address,
    relocate_params,
    without_ptx,
    write_variables,
)
from workbench.devices.interface import Binary, Device
from workbench.model.errors import Unsupported, without_folders
from workbench.model.profile import NUMBA, Resources, Shape
from workbench.ptx.parser import list_source_files

_CHUNK_BYTES = 1 << 26
_ADDRESS = re.compile(r"(?<![\w.])[1-9]\d{9,}\b")


class PackedLaunch(Struct, frozen=True):
    """A launch without the contents of its buffers, which travel after it."""

    entry: str
    name: str
    signature: str
    shape: Shape
    resources: Resources
    max_registers: int | None
    ptx: str
    binary: Binary | None
    has_tables: bool
    sources: dict[str, list[str]]  # as they were compiled: a file may be edited or deleted by the time it is read
    params: tuple[bytes, ...]
    buffers: tuple[tuple[int, int], ...]  # each one's address and size where it was captured
    names: tuple[str, ...]
    compiled_in: tuple[int, ...]  # the positions of the buffers whose addresses are in the code
    dtypes: dict[int, str]
    variables: dict[str, bytes]
    no_ptx: str = ""  # why it has none
    compiler: str = NUMBA
    is_from_graph: bool = False

    @property
    def sizes(self) -> list[int]:
        """The bytes in each buffer."""
        return [size for _, size in self.buffers]


def pack_launch(captured: CapturedKernel, snapshot: Snapshot) -> PackedLaunch:
    """Turn a captured launch into plain data."""
    try:
        ptx, no_ptx = captured.ptx(), ""
    except Unsupported as error:
        if not captured.binary:
            raise
        ptx, no_ptx = "", without_folders(str(error))
    return PackedLaunch(
        entry=captured.entry,
        name=captured.name,
        signature=captured.signature,
        shape=captured.shape,
        resources=captured.resources,
        max_registers=captured.max_registers,
        ptx=ptx,
        binary=captured.binary,
        has_tables=captured.has_tables,
        sources={path: linecache.getlines(path) for path in list_source_files(ptx)},
        params=snapshot.params,
        buffers=tuple((buffer.start, len(buffer)) for buffer in snapshot.buffers),
        names=snapshot.names,
        compiled_in=tuple(at for at, buffer in enumerate(snapshot.buffers) if buffer in snapshot.compiled_in),
        dtypes=dict(snapshot.dtypes),
        variables=dict(snapshot.variables),
        no_ptx=no_ptx,
        compiler=captured.compiler,
        is_from_graph=captured.is_from_graph,
    )


def read_contents(snapshot: Snapshot) -> Iterator[memoryview]:
    """Yield the bytes of a snapshot's buffers in order. Those on the device are fetched a piece at a time."""
    for copy in snapshot.copies:
        if isinstance(copy, Allocation):
            for at in range(0, copy.size, _CHUNK_BYTES):
                yield snapshot.device.read(copy.address + at, min(_CHUNK_BYTES, copy.size - at)).data
        else:
            yield copy.data


def unpack_launch(
    packed: PackedLaunch, contents: Sequence[NDArray[np.uint8]], device: Device
) -> tuple[CapturedKernel, Snapshot]:
    """Load the kernel on this process's device.

    An array whose address is compiled in gets new memory here, so that kernel is assembled again with the new address.
    """
    buffers = [range(start, start + size) for start, size in packed.buffers]
    places = {buffers[at]: allocate_like(device, buffers[at]) for at in packed.compiled_in}
    moved = {old: new for old, (_, new) in places.items()}
    ptx = _relocate_code(packed.ptx, moved) if moved else packed.ptx
    for path, lines in packed.sources.items():
        if lines:
            linecache.cache[path] = 0, None, lines, path
    original = device.load(ptx, packed.entry, packed.max_registers, packed.name, None if moved else packed.binary)
    write_variables(device, original, packed.variables)
    captured = CapturedKernel(
        packed.entry,
        packed.name,
        packed.signature,
        packed.shape,
        packed.resources,
        packed.max_registers,
        ptx=without_ptx(packed.no_ptx) if packed.no_ptx else lambda: ptx,
        binary=packed.binary,
        has_tables=packed.has_tables,
        compiler=packed.compiler,
        is_from_graph=packed.is_from_graph,
        keeps_alive=places,
    )
    snapshot = Snapshot(
        device,
        original,
        relocate_params(packed.params, moved),
        tuple(moved.get(buffer, buffer) for buffer in buffers),
        packed.names,
        tuple(contents),
        frozenset(moved.values()),
        packed.dtypes,
        packed.variables,
    )
    return captured, snapshot


def _relocate_code(ptx: str, moved: Mapping[range, range]) -> str:
    return _ADDRESS.sub(lambda match: str(relocate_address(int(match[0]), moved)), ptx)
