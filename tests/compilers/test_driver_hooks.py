"""Which launches `DriverHooks` sees and copies. The test plays CUPTI, and the driver's answers are given."""

import contextlib
import struct
from unittest import mock

import numpy as np
import pytest

from tests.compilers.test_driver_callback import FUNCTION, Cupti
from workbench.capture.gpu_driver import hooks as driver_hooks
from workbench.capture.gpu_driver import memory
from workbench.capture.gpu_driver.callback import Action
from workbench.capture.gpu_driver.functions import DriverFunction, LoadedCubins
from workbench.capture.gpu_driver.kernels import DriverKernel
from workbench.capture.gpu_driver.launches import DriverLaunch
from workbench.capture.hooks import FIRST_CALLS, LaunchHooks
from workbench.devices.emulator import Emulator
from workbench.model.profile import CLOSED, Resources, Shape


@pytest.fixture
def watched(monkeypatch):
    """The stand-in for CUPTI, the hooks, and a mock that counts the launches which Python looks at."""
    cupti, hooks = Cupti(), LaunchHooks(Emulator("H100"))
    gpu = mock.Mock(sparing_graphs=contextlib.nullcontext, **{"is_building_graph.return_value": False})
    loaded = mock.Mock(resources=Resources(16))
    monkeypatch.setattr(driver_hooks, "describe_function", lambda handle: DriverFunction("scale", loaded, (handle,)))
    monkeypatch.setattr(DriverFunction, "layout", [])
    monkeypatch.setattr(LoadedCubins, "find", lambda _, function: b"cubin %d" % function.owners)
    monkeypatch.setattr(DriverKernel, "export", lambda _: None)
    monkeypatch.setattr(DriverKernel, "locate_variables", lambda _: {})
    cupti.callback.receiver = driver_hooks.DriverHooks(hooks, gpu, cupti.callback).receive
    return cupti, hooks, gpu.is_building_graph


def test_a_kernel_is_seen_at_its_first_calls_and_then_only_when_asked_for(watched):
    cupti, hooks, seen = watched
    for _ in range(100):
        cupti.launch()
    [captured] = hooks.captured
    assert (captured.compiler, seen.call_count, list(captured.unplaced)) == (CLOSED, FIRST_CALLS, [7])
    captured.want_next_call()
    for _ in range(100):
        cupti.launch()
    assert (seen.call_count, list(captured.unplaced)) == (FIRST_CALLS + 1, [7, 107])


def test_every_launch_of_other_code_with_the_same_name_and_shape_is_named(watched):
    cupti, hooks, seen = watched
    for _ in range(50):
        cupti.launch()
        cupti.launch(function=FUNCTION + 16)
    first, second = hooks.captured
    assert (first.alias, hooks.aliases) == ("", dict.fromkeys(range(8, 107, 2), "scale 2"))
    second.want_next_call()
    cupti.launch(function=FUNCTION + 16)
    assert (seen.call_count, list(second.unplaced)) == (2 * FIRST_CALLS + 1, [8, 107])


def test_a_function_with_ever_new_shapes_is_seen_ever_more_rarely(watched):
    cupti, _, seen = watched
    for blocks in range(1, 5000):
        cupti.launch(blocks)
    assert driver_hooks.MOST_SHAPES < seen.call_count < 2 * driver_hooks.MOST_SHAPES


@pytest.mark.parametrize("is_updated", [False, True])
def test_a_graphs_kernel_is_copied_unless_its_parameters_were_updated(watched, monkeypatch, is_updated):
    cupti, hooks, _ = watched
    instantiate, set_params, launch, graph = 643, 692, 514, struct.pack("3Q", 0x1000, 0, 0)
    node = DriverLaunch(FUNCTION, Shape((4, 1, 1), (32, 1, 1)), 0, 0, 0)
    monkeypatch.setattr(driver_hooks, "list_graph_launches", lambda _: [node])
    cupti.callback.actions[instantiate] = Action.REPORT_EXIT
    cupti.call(instantiate, b"cuGraphInstantiateWithFlags", struct.pack("3Q", cupti.keep(graph), 0x2000, 0))
    if is_updated:
        cupti.call(set_params, b"cuGraphExecKernelNodeSetParams_v2", graph)
    cupti.call(launch, b"cuGraphLaunch", graph)
    [captured] = hooks.captured
    assert (len(captured.unplaced), "updated" in captured.refusal) == (not is_updated, is_updated)


def test_a_pointer_is_found_among_many_larger_numbers(monkeypatch):
    array = range(FUNCTION, FUNCTION + 256)
    monkeypatch.setattr(memory, "find_allocation", lambda address: array if address in array else None)
    pairs_of_ints = (np.arange(1000, dtype=np.uint64) + 100_000) << 32
    assert not memory.holds_pointers(pairs_of_ints.tobytes())
    assert memory.holds_pointers(pairs_of_ints.tobytes() + struct.pack("Q", array.start))
