"""The SQLite export of Nsight Systems."""

import contextlib
import sqlite3
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from workbench.importers.records import API_CALLS, NVTX_RANGES, CallTable, ImportedFile, LaunchColumns, Tool
from workbench.importers.table.launch_columns import parse_dimensions, shape_of, with_resources
from workbench.importers.table.numbers import Cells, NumberColumn
from workbench.importers.table.rows import BATCH, MOST_ROWS, check_size
from workbench.importers.text_file import Unreadable
from workbench.model.profile import DeviceInfo

SqlRow = dict[str, Any]  # a row of a table, by column

TOOL = Tool("Nsight Systems", "nsys export --type sqlite REPORT.nsys-rep")

_KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
_GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_LAUNCH = (
    "demangledName, gridX, gridY, gridZ, blockX, blockY, blockZ, "
    "registersPerThread, staticSharedMemory, dynamicSharedMemory"
)
# Each table of GPU work, with what tells its rows apart, and their size.
_WORK = {
    _KERNELS: (_LAUNCH, "0"),
    _GRAPHS: ("graphId", "0"),
    "CUPTI_ACTIVITY_KIND_MEMCPY": ("copyKind, {pageable}", "bytes"),
    "CUPTI_ACTIVITY_KIND_MEMSET": ("0, 0", "bytes"),
}
_COPY_KINDS = {1: "HtoD", 3: "HtoD", 11: "HtoD", 2: "DtoH", 4: "DtoH", 12: "DtoH"}  # to arrays, and unified memory too
_PAGEABLE = 0  # a kind of memory
_OTHERS = {"CUPTI_ACTIVITY_KIND_RUNTIME": API_CALLS, "NVTX_EVENTS": NVTX_RANGES}
_WHOLE_GRAPHS = "Each CUDA graph is one row. To see its kernels: nsys profile --cuda-graph-trace=node PROGRAM"
_ID_RANGE = 2**24  # a global id packs the machine, the process and the thread, the last two in 24 bits each
_GPU = "computeMajor computeMinor smCount clockRate totalMemory l2CacheSize memoryBandwidth"
_WARNING, _ERROR = 2, 3  # severities


def read(path: Path, runs: list[ImportedFile]) -> None:
    """Read an export, and append it to `runs`."""
    runs.append(run := ImportedFile(TOOL))
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
            database.text_factory = lambda data: data.decode(errors="backslashreplace")
            _read(database, run)
    except (sqlite3.Error, TypeError, ValueError, OverflowError, KeyError) as error:
        raise Unreadable(f"its database is cut off or damaged: {error}") from error


def _read(database: sqlite3.Connection, run: ImportedFile) -> None:
    """Fill a run with the export's GPU work, devices, date and warnings."""
    # Views are left alone, since one could run for ever.
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if "StringIds" not in tables:
        raise Unreadable("it is an SQLite database, but not an export of Nsight Systems. For nvprof's, use nvprof -i")

    def fetch_rows(table: str) -> list[SqlRow]:
        if table not in tables:
            return []
        cursor = database.execute(f"SELECT * FROM {table} LIMIT 1000")
        return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]

    run.left_out = {what: None for table, what in _OTHERS.items() if table in tables}
    events = fetch_rows("DIAGNOSTIC_EVENT")
    run.warnings = {str(event["text"]): None for event in events if event["severity"] in (_WARNING, _ERROR)}
    for start in fetch_rows("TARGET_INFO_SESSION_START_TIME")[:1]:
        run.date = datetime.fromtimestamp(start["utcEpochNs"] // 10**9, UTC).isoformat()
    run.calls = _read_calls(database, [table for table in _WORK if table in tables])
    if fetch_rows(_GRAPHS):
        run.notes.append(_WHOLE_GRAPHS)
    gpus, numbering = fetch_rows("TARGET_INFO_GPU"), fetch_rows("TARGET_INFO_CUDA_DEVICE")
    if run.calls:
        for process, device in {launch.gpu for launch in run.calls.launches}:
            run.devices[process, device] = _find_device(process, int(device), gpus, numbering)


def _find_device(process: str, number: int, gpus: list[SqlRow], numbering: list[SqlRow]) -> DeviceInfo:
    """Find the GPU that a process knows by this number, which depends on its CUDA_VISIBLE_DEVICES."""
    if numbering:
        own = [each for each in numbering if _process_name(each.get("pid") or 0) == process] or numbering
        ids = {each["gpuId"] for each in own if each["cudaId"] == number}
        candidates = [gpu for gpu in gpus if gpu["id"] in ids]
    else:
        candidates = [gpu for gpu in gpus if gpu.get("cuDevice", gpu["id"]) == number]
    devices = list(map(_describe_gpu, candidates))
    return devices[0] if devices and all(each == devices[0] for each in devices) else DeviceInfo()


def _describe_gpu(gpu: SqlRow) -> DeviceInfo:
    """Describe a GPU from its row of TARGET_INFO_GPU."""
    major, minor, sms, clock_hz, memory, l2, rate = (int(gpu.get(name) or 0) for name in _GPU.split())
    return DeviceInfo(str(gpu["name"] or ""), (major, minor), sms, clock_hz // 10**6, memory, l2, rate)


def _read_calls(database: sqlite3.Connection, tables: list[str]) -> CallTable | None:
    """Read every kernel, graph, copy and fill in these tables."""
    launches: list[LaunchColumns] = []
    parts = []
    for table in tables:
        places: dict[tuple[Any, ...], int] = {}
        what, size = _WORK[table]
        columns = {column[1] for column in database.execute(f"PRAGMA table_info({table})")}
        what = what.format(pageable=f"{_PAGEABLE} IN (srcKind, dstKind)" if columns >= {"srcKind", "dstKind"} else "0")
        # The device goes in the process's unused bits for a thread, since each column fetched costs time.
        gpu = "ifnull(globalPid, 0) + deviceId" if "globalPid" in columns else "deviceId"
        cursor = database.execute(f"SELECT start, end, {size}, {gpu}, streamId, {what} FROM {table}")
        while rows := cursor.fetchmany(BATCH):
            which = [places.setdefault(row[3:], len(launches) + len(places)) for row in rows]
            parts.append(np.array([*([row[column] for row in rows] for column in range(3)), which], np.int64))
            check_size(len(places), 0)
            if len(parts) * BATCH > MOST_ROWS:
                raise Unreadable(f"it has over {MOST_ROWS:,} kernels and copies, which is the limit")
        for packed, stream, *key in places:
            process, device = divmod(packed, _ID_RANGE)
            launch = _describe_work(database, table, key)
            launches.append(launch._replace(process=_process_name(process), device=str(device), stream=str(stream)))
    if not parts:
        return None
    starts, ends, sizes, which = np.concatenate(parts, axis=1)
    if (ends < starts).any() or (sizes < 0).any():
        raise Unreadable("its database is damaged: a kernel or copy ends before it starts, or has a negative size")
    durations = NumberColumn(Cells("mean_time_ns", "ns", b"0", ()), "ns", (ends - starts).astype(float))
    return CallTable(launches, which, [durations], None, (starts - starts.min()).astype(float), sizes.astype(float))


def _process_name(pid: int) -> str:
    """Name a process, or return "" if the export does not identify it."""
    return f"process {pid % _ID_RANGE}" if pid else ""


def _describe_work(database: sqlite3.Connection, table: str, key: list[Any]) -> LaunchColumns:
    """Describe a kernel, graph or copy, given the columns of `_WORK` that tell it from the others."""
    if table == _KERNELS:
        return _describe_kernel(database, key)
    if table == _GRAPHS:
        return LaunchColumns(f"CUDA graph {key[0]}")
    return LaunchColumns(f"[CUDA memcpy {_COPY_KINDS.get(key[0], 'DtoD')}]", pageable=bool(key[1]))


def _describe_kernel(database: sqlite3.Connection, key: list[Any]) -> LaunchColumns:
    """Describe a kernel, given the columns of `_LAUNCH`."""
    [name] = database.execute("SELECT value FROM StringIds WHERE id = ?", key[:1]).fetchone()
    grid, block = (parse_dimensions(str(tuple(sizes))) for sizes in (key[1:4], key[4:7]))
    launch = LaunchColumns(str(name), shape_of(grid, block))
    return with_resources(launch, dict(zip(("registers", "static", "dynamic"), key[7:], strict=True)))
