"""The files in files/ are made up. Most show one program: relax takes 1 ms and then 2 ms, and reduce takes 1 ms."""

import sqlite3
from pathlib import Path

from workbench.analysis.program.weighting import combine_metrics, default_weight
from workbench.importers import join_imports, read_file
from workbench.model.selection import merge

FILES = Path(__file__).with_name("files")
FAULTS = Path(__file__).with_name("faults")  # each was once refused or misread


def text(name):
    return (FILES / name).read_text()


def runs(*names):
    return join_imports(merge(read_file(FILES / name) for name in names)).runs


def times(run):
    return [(kernel.name, kernel.calls, kernel.value("total_time_ns")) for kernel in run.kernels]


def whole(run, metric, weight=None):
    return combine_metrics(run.kernels, weight or default_weight(run.kernels)).figures[metric]


def said(run):
    return "\n".join(run.notes)


def write_export(path):
    """As Nsight Systems would, which numbers the GPUs otherwise than CUDA does."""
    database = sqlite3.connect(path)
    database.executescript("""
        CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
        INSERT INTO StringIds VALUES (1, 'relax(float *, int)'), (2, 'reduce(float *)');
        CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, demangledName, gridX, gridY, gridZ,
            blockX, blockY, blockZ, registersPerThread, staticSharedMemory, dynamicSharedMemory);
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (101000000, 102000000, 0, 7, 1, 64, 2, 1, 128, 1, 1, 64, 0, 0),
            (102000000, 104000000, 0, 7, 1, 64, 2, 1, 128, 1, 1, 64, 0, 0),
            (103500000, 104500000, 0, 13, 2, 4, 1, 1, 256, 1, 1, 16, 0, 512);
        CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, streamId, bytes, copyKind);
        INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (100000000, 100500000, 0, 7, 1048576, 1);
        CREATE TABLE TARGET_INFO_GPU (id, cuDevice, name, computeMajor, computeMinor, smCount);
        INSERT INTO TARGET_INFO_GPU VALUES (1, 0, 'NVIDIA A100', 8, 0, 108), (0, 1, 'Tesla T4', 7, 5, 40);
        CREATE TABLE DIAGNOSTIC_EVENT (severity, text);
        INSERT INTO DIAGNOSTIC_EVENT VALUES (1, 'Profiling has started.'), (2, 'Some events were lost.');
    """)
    database.close()
    return path
