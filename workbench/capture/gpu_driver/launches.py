"""Reads a launch from the arguments of the driver call that makes it."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass

from workbench.model.profile import Shape

PER_THREAD_STREAM = 2
_COOPERATIVE, _CLUSTER_DIMENSION = 2, 4  # of CUlaunchAttributeID
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2  # the keys in `extra`


class CallbackData(ctypes.Structure):
    """CUpti_CallbackData. `arguments` is a struct of the call's own."""

    _fields_ = (
        ("site", c_uint32),
        ("function_name", ctypes.c_char_p),
        ("arguments", POINTER(c_size_t)),
        ("status", c_void_p),
        ("symbol_name", c_void_p),
        ("context", c_void_p),
        ("context_id", c_uint32),
        ("correlation_data", c_void_p),
        ("correlation", c_uint32),
    )


class _Attribute(ctypes.Structure):
    """CUlaunchAttribute."""

    _fields_ = ("id", c_uint32), ("padding", c_uint32), ("value", c_uint32 * 16)


class _Config(ctypes.Structure):
    """CUlaunchConfig. cuLaunchKernel's arguments are the same, from the grid to the stream."""

    _fields_ = (
        ("sizes", c_uint32 * 7),
        ("stream", c_size_t),
        ("attributes", POINTER(_Attribute)),
        ("attribute_count", c_uint32),
    )


@dataclass(frozen=True)
class DriverLaunch:
    """A launch as the driver is given it. Its addresses last only until the call returns."""

    handle: int  # a CUfunction or a CUkernel
    shape: Shape
    stream: int
    correlation: int  # which its record in the trace will have
    params_at: int  # the address of `kernelParams`
    extra_at: int = 0
    is_cooperative: bool = False
    cluster: tuple[int, ...] = ()  # the blocks along each axis of a cluster, if it asks for clusters

    def read_params(self, layout: Sequence[range]) -> tuple[bytes, ...]:
        """Copy the parameters, given where each would be in a buffer that held them all."""
        if self.params_at:
            pointers = ctypes.cast(self.params_at, POINTER(c_void_p))
            return tuple(ctypes.string_at(pointers[at], len(place)) for at, place in enumerate(layout))
        buffer = _read_extra_buffer(self.extra_at) if self.extra_at else b""
        return tuple(buffer[place.start : place.stop].ljust(len(place), b"\0") for place in layout)


def _read_extra_buffer(extra_at: int) -> bytes:
    """Copy the parameters from `extra`, which lists keys and values until a key of 0."""
    words, values, at = ctypes.cast(extra_at, POINTER(c_size_t)), {}, 0
    while words[at]:
        values[words[at]], at = words[at + 1], at + 2
    if not (values.get(_BUFFER_POINTER) and values.get(_BUFFER_SIZE)):
        return b""
    return ctypes.string_at(values[_BUFFER_POINTER], c_size_t.from_address(values[_BUFFER_SIZE]).value)


def read_launch(data: CallbackData) -> DriverLaunch:
    """Read a call of cuLaunchKernel, cuLaunchKernelEx or cuLaunchCooperativeKernel."""
    arguments, name = data.arguments, data.function_name
    attributes = {}
    if b"KernelEx" in name:
        config = _Config.from_address(arguments[0])
        handle, params_at, extra_at = arguments[1:4]
        attributes = {item.id: item.value for item in config.attributes[: config.attribute_count]}
    else:
        config, handle = _Config.from_address(ctypes.addressof(arguments.contents) + 8), arguments[0]
        params_at, extra_at = arguments[6], 0 if b"Cooperative" in name else arguments[7]
    cluster = tuple(attributes[_CLUSTER_DIMENSION][:3]) if _CLUSTER_DIMENSION in attributes else ()
    return DriverLaunch(
        handle,
        Shape(tuple(config.sizes[:3]), tuple(config.sizes[3:6]), config.sizes[6]),
        choose_stream(data, config.stream),
        data.correlation,
        params_at,
        extra_at,
        is_cooperative=b"Cooperative" in name or bool(_COOPERATIVE in attributes and attributes[_COOPERATIVE][0]),
        cluster=cluster if math.prod(cluster) > 1 else (),
    )


def choose_stream(data: CallbackData, given: int) -> int:
    """Return the stream that a call uses. For a function whose name ends in _ptsz, 0 is the thread's own."""
    return given or (PER_THREAD_STREAM if data.function_name.endswith(b"_ptsz") else 0)
