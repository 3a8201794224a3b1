"""CUPTI's buffers are read rightly, whatever mix of records they hold. The test plays CUPTI."""

import ctypes
from unittest import mock

import numpy as np
import pytest

from workbench.devices.gpu import cupti

NAMES = [ctypes.create_string_buffer(name) for name in (b"scale", b"add")]
# Each record's kind, layout and size, by a letter.
RECORDS = {
    "k": (cupti.CONCURRENT_KERNEL, cupti.KERNEL, 216),
    "c": (cupti.MEMCPY, cupti.COPY, 88),
    "s": (cupti.MEMSET, cupti.COPY, 88),
    "d": (cupti.DRIVER, cupti.CALL, 40),
}


def make_record(letter, number):
    kind, layout, size = RECORDS[letter]
    record = np.zeros(1, layout)
    record["start"], record["end"], record["correlationId"] = 100 * number + 1, 100 * number + 50, number
    if letter == "k":
        record["name"] = ctypes.addressof(NAMES[number % 2])
    return bytes([kind]) + record.tobytes()[1:].ljust(size - 1, b"\0")


@pytest.fixture
def tracer(monkeypatch):
    monkeypatch.setattr(cupti.pathfinder, "load_nvidia_dynamic_lib", mock.Mock())
    monkeypatch.setattr(cupti.ctypes, "CDLL", mock.Mock())
    monkeypatch.setattr(cupti.os, "register_at_fork", mock.Mock())
    monkeypatch.setattr(cupti.Tracer, "_call", mock.Mock())
    tracer = cupti.Tracer()
    for kind, _, size in RECORDS.values():
        tracer._record_bytes[kind] = size
    return tracer


def fill_buffer(tracer, records):
    """Borrow a buffer, and return it with these records. Gives its size."""
    data = b"".join(records)
    address, size, most = (ctypes.c_void_p * 1)(), (ctypes.c_size_t * 1)(), (ctypes.c_size_t * 1)()
    tracer._lend(address, size, most)
    ctypes.memmove(address[0], data, len(data))
    tracer._collect(0, 0, address[0], size[0], len(data))
    return size[0]


@pytest.mark.parametrize("letters", ["", "k", "kkkkk", "k" * 18, "ccs", "scsc", "d", "dkdckskkd", "k" * 17 + "ccccd"])
def test_each_record_is_read_once_with_its_own_fields(tracer, letters):
    fill_buffer(tracer, (make_record(letter, number) for number, letter in enumerate(letters)))
    kernels, copies = tracer.take()
    calls, _ = tracer.take_host_records()
    for records, wanted in (kernels, "k"), (copies, "cs"), (calls, "d"):
        numbers = [number for number, letter in enumerate(letters) if letter in wanted]
        assert records[["correlationId", "end"]].tolist() == [(number, 100 * number + 50) for number in numbers]
    assert [tracer.names[at] for at in kernels["name"]] == [("scale", "add")[at % 2] for at in kernels["correlationId"]]


def test_the_buffers_of_two_threads_are_joined_in_launch_order(tracer):
    for numbers in (1, 3, 5), (0, 2, 4):
        fill_buffer(tracer, (make_record("k", number) for number in numbers))
    kernels, _ = tracer.take()
    assert kernels["correlationId"].tolist() == [0, 1, 2, 3, 4, 5]
    assert [tracer.names[at] for at in kernels["name"]] == ["scale", "add"] * 3


def test_a_fill_is_not_read_as_a_copy_of_some_kind(tracer):
    fill = make_record("s", 0)
    fill_buffer(tracer, [fill[:4] + bytes([1, 1, 1, 1]) + fill[8:]])  # the value that it fills with
    assert tracer.take()[1][["copyKind", "srcKind", "dstKind"]].tolist() == [(0, 0, 0)]


@pytest.mark.parametrize(("is_sparing", "fill_s"), [(False, cupti.FILL_S), (True, cupti.SPARING_FILL_S)])
def test_buffers_grow_to_hold_a_set_time_of_records(tracer, monkeypatch, is_sparing, fill_s):
    bytes_per_s, now_s, tracer.is_sparing = 4e6, 100.0, is_sparing
    monkeypatch.setattr(cupti, "time", mock.Mock(monotonic=lambda: now_s))
    for _ in range(12):
        size = fill_buffer(tracer, [])
        now_s += size / bytes_per_s
    assert size == pytest.approx(bytes_per_s * fill_s, rel=0.01)
