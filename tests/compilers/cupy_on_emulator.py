"""Runs a script with real CuPy and NVRTC, but no GPU, and prints what the adapter tells of each kernel, as JSON.

CuPy's modules reach the CUDA runtime and driver through Cython's tables of C functions. The few that it needs are
replaced before it is imported. Each launch runs on the emulator, from the adapter's PTX.
"""

import ctypes
import json
import os
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int, c_size_t, c_ssize_t, c_uint, py_object

from cupy_backends.cuda.api import driver, runtime

from workbench.capture.cupy.patches import adapt_cupy_when_imported
from workbench.capture.cupy.pool import find_block
from workbench.capture.kernel_sources import find_kernel_source
from workbench.capture.launch import list_words
from workbench.devices.emulator import Emulator
from workbench.model.profile import Shape
from workbench.ptx.cubin import read_code
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.parser import parse
from workbench.ptx.passes.ablation import plan_ablation
from workbench.ptx.passes.checking.instrument import add_checks
from workbench.ptx.passes.checking.plan import CheckPlan
from workbench.ptx.passes.counting import instrument
from workbench.ptx.passes.doubling import double, find_arithmetic
from workbench.ptx.passes.math_only import math_only
from workbench.ptx.passes.memory_only import memory_only
from workbench.ptx.ptxas import assemble
from workbench.ptx.scrub import Sources

ATTRIBUTES = {75: 9, 76: 0}  # the compute capability

device = Emulator()
cubins, functions, launches, callbacks = [None], [None], {}, []


def replace_function(module, name, result, arguments, function):
    api = ctypes.pythonapi
    callbacks.append(ctypes.PYFUNCTYPE(result, *arguments)(function))
    api.PyCapsule_SetPointer(py_object(module.__pyx_capi__[name]), ctypes.cast(callbacks[-1], ctypes.c_void_p))


def add(items, item):
    items.append(item)
    return len(items) - 1


def launch(handle, *arguments):
    *sizes, shared_bytes, _, pointers, _ = arguments
    cubin, entry = functions[handle]
    source = find_kernel_source(cubin + b"\0", entry)
    ptx = source.read_ptx()
    declared = parse(ptx).functions[entry].params
    addresses = (c_size_t * len(declared)).from_address(pointers)
    params = [ctypes.string_at(address, param.size_bytes) for address, param in zip(addresses, declared, strict=True)]
    blocks = (find_block(word) for param in params for word in list_words(param))
    launches.setdefault(handle, (params, list(dict.fromkeys(filter(None, blocks)))))
    device.launch(device.load(ptx, entry), Shape(tuple(sizes[:3]), tuple(sizes[3:]), shared_bytes), params)


def read(array):
    return device.read(array.data.ptr, array.nbytes).view(array.dtype).reshape(array.shape)


def describe(handle):
    (cubin, entry), (params, buffers) = functions[handle], launches[handle]
    source = find_kernel_source(cubin, entry)
    ptx = source.read_ptx()
    module = parse(ptx)
    kernel, sources = FlatKernel.of(module, entry, params, buffers), Sources(module)
    plan = plan_ablation(kernel, set(range(len(kernel.flow.blocks))))
    variants = [instrument(kernel).program, memory_only(plan, plan.accesses), math_only(plan, {})]
    variants.append(double(kernel, find_arithmetic(kernel) | kernel.accesses.keys(), serial=True))
    for variant in variants:
        assemble(variant.text(), entry)
    assemble(add_checks(CheckPlan(module, entry, params, buffers, 10), False, True).text, entry)
    accesses = [(item, access) for item, access in kernel.accesses.items() if access.space in ("global", None)]
    return {
        "entry": entry,
        **{name: getattr(source, name) for name in ("compiler", "max_registers", "params", "dtypes", "signature")},
        "has_same_code": read_code(assemble(ptx, entry, source.max_registers).cubin, entry) == read_code(cubin, entry),
        "follows_pointers": all(access.regions for _, access in accesses),
        "sizes": list(map(len, buffers)),
        "accesses": sorted(
            {f"{line.file}:{line.number}" for item, _ in accesses if (line := sources.line(item.location))}
        ),
        "sources": sources.code().sources,
        "is_cpp": sources.is_cpp,
    }


for module, name, result, arguments, function in [
    (runtime, "getDevice", c_int, [], lambda: 0),
    (runtime, "getDeviceCount", c_int, [], lambda: 1),
    (runtime, "setDevice", py_object, [c_int], lambda _: None),
    (runtime, "deviceGetAttribute", c_int, [c_int], lambda number: ATTRIBUTES.get(number, 1024)),
    (runtime, "_ensure_context", py_object, [], lambda: None),
    (runtime, "streamIsCapturing", c_int, [], lambda: 0),
    (runtime, "malloc", c_ssize_t, [c_size_t], device.allocate),
    (runtime, "free", py_object, [c_ssize_t], device.free),
    (driver, "moduleLoadData", c_ssize_t, [py_object], lambda cubin: add(cubins, cubin)),
    (
        driver,
        "moduleGetFunction",
        c_ssize_t,
        [c_ssize_t, py_object],
        lambda at, name: add(functions, (cubins[at], name)),
    ),
    (driver, "funcGetAttribute", c_int, [], lambda: 1024),
    (driver, "launchKernel", py_object, [c_ssize_t, *[c_uint] * 7, *[c_ssize_t] * 3], launch),
]:
    replace_function(module, name, result, arguments, function)

if __name__ == "__main__":
    adapt_cupy_when_imported()
    kept = runpy.run_path(sys.argv[1], {"read": read})
    with ThreadPoolExecutor(2) as pool:
        print(json.dumps(list(pool.map(describe, launches))), flush=True)
    os._exit(0)  # CuPy would unload its modules, with the real driver
