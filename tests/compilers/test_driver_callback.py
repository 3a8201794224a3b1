"""The native callback and the reading of launches, given the structs that CUPTI would give."""

import ctypes
import itertools
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import addressof, c_size_t, c_uint32, c_void_p, create_string_buffer

import pytest

from workbench.capture.gpu_driver.callback import NEVER, Action, NativeCallback
from workbench.capture.gpu_driver.launches import PER_THREAD_STREAM, CallbackData, read_launch
from workbench.model.profile import Shape

LAUNCH, LAUNCH_EX, LOAD = 307, 652, 19
FUNCTION, CONTEXT = 0x7F00_1234_5670, 0x5500_0000_1000


class Cupti:
    def __init__(self):
        self.callback, self.reported, self.kept = NativeCallback(), [], []
        self.callback.receiver = lambda *call: self.reported.append(call)
        self.correlations, actions = itertools.count(7), self.callback.actions
        actions[LAUNCH], actions[LAUNCH_EX] = Action.COUNT_LAUNCH, Action.COUNT_LAUNCH_EX
        actions[LOAD] = Action.REPORT_EXIT_IF_ELF
        self.invoke = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)(self.callback.address)

    def keep(self, data):
        self.kept.append(create_string_buffer(data, len(data)))
        return addressof(self.kept[-1])

    def call(self, callback_id, name, arguments, status=0):
        data = CallbackData(
            0, name, ctypes.cast(self.keep(arguments), ctypes.POINTER(c_size_t)), correlation=next(self.correlations)
        )
        data.status, data.context = self.keep(struct.pack("I", status)), CONTEXT
        for data.site in 0, 1:
            self.invoke(None, 1, callback_id, addressof(data))
        return data

    def launch(self, blocks=4, name=b"cuLaunchKernel", params=0, extra=0, function=FUNCTION):
        return self.call(LAUNCH, name, struct.pack("Q7IQQQ", function, blocks, 1, 1, 32, 2, 1, 96, 0, params, extra))

    def launch_ex(self, attributes=()):
        table = b"".join(struct.pack("II3I52x", key, 0, *value) for key, value in attributes)
        config = struct.pack("7IQQI", 4, 1, 1, 32, 2, 1, 96, 5, self.keep(table), len(attributes))
        return self.call(LAUNCH_EX, b"cuLaunchKernelEx", struct.pack("4Q", self.keep(config), FUNCTION, 0, 0))


@pytest.fixture
def cupti():
    return Cupti()


def test_a_shape_with_a_slot_is_counted_and_reported_only_when_wanted(cupti):
    cupti.launch()
    [(_, _, tag)] = cupti.reported
    slot = cupti.callback.add_slot(tag, next_reported=3)
    counts = []
    for launch in cupti.launch, cupti.launch_ex, cupti.launch:
        launch()
        counts.append(len(cupti.reported))
    assert (counts, slot.launches) == ([1, 1, 2], 4)
    cupti.launch(blocks=5)
    assert cupti.reported[-1][2] != tag


def test_a_functions_own_slot_takes_its_other_shapes_until_it_is_deleted(cupti):
    cupti.callback.add_slot(FUNCTION + 1)  # which it must look past
    slot = cupti.callback.add_slot(FUNCTION, NEVER)
    cupti.callback.delete_slot(FUNCTION + 1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cupti.launch, range(1000)))
    assert (cupti.reported, slot.launches) == ([], 1001)
    cupti.callback.delete_slot(FUNCTION)
    cupti.launch()
    assert len(cupti.reported) == 1


def test_launches_in_another_context_are_passed_over(cupti):
    for context, reports in (CONTEXT + 8, 0), (CONTEXT, 1), (0, 2):
        cupti.callback.keep_to_context(context)
        cupti.launch()
        assert len(cupti.reported) == reports


@pytest.mark.parametrize(("image", "status", "reports"), [(b"\x7fELF", 0, 1), (b"\x7fELF", 2, 0), (b"//ptx", 0, 0)])
def test_only_a_cubin_that_has_loaded_is_reported(cupti, image, status, reports):
    cupti.call(LOAD, b"cuModuleLoadData", struct.pack("QQ", 0, cupti.keep(image)), status)
    assert len(cupti.reported) == reports


def test_loaded_cubins_are_copied_and_taken_once(cupti):
    for cubin in b"first", b"second":
        module = cupti.keep(struct.pack("IQQ", 1, len(cubin), cupti.keep(cubin)))
        cupti.invoke(None, 3, 6, cupti.keep(struct.pack("3Q", 0, 0, module)))
    for buffer in cupti.kept:
        ctypes.memset(buffer, 0, len(buffer))
    assert list(cupti.callback.take_cubins()) == [b"second", b"first"]
    assert not list(cupti.callback.take_cubins())


def test_ctrl_c_inside_the_callback_reaches_the_program(cupti):
    def interrupt(*_):
        raise KeyboardInterrupt

    cupti.callback.receiver = interrupt
    with pytest.raises(KeyboardInterrupt):
        cupti.launch()
        time.sleep(0.1)


def test_parameters_are_read_from_their_pointers_or_from_extra(cupti):
    layout, params = [range(4), range(8, 16)], (b"abcd", b"12345678")
    pointers = cupti.keep(struct.pack("2Q", *map(cupti.keep, params)))
    extra = cupti.keep(struct.pack("5Q", 2, cupti.keep(struct.pack("Q", 16)), 1, cupti.keep(b"abcd....12345678"), 0))
    for given in {"params": pointers}, {"extra": extra}:
        assert read_launch(cupti.launch(**given)).read_params(layout) == params


def test_a_launch_has_its_shape_stream_and_attributes(cupti):
    plain = read_launch(cupti.launch(name=b"cuLaunchKernel_ptsz"))
    assert (plain.handle, plain.shape, plain.correlation) == (FUNCTION, Shape((4, 1, 1), (32, 2, 1), 96), 7)
    assert (plain.stream, plain.cluster, plain.is_cooperative) == (PER_THREAD_STREAM, (), False)
    other = read_launch(cupti.launch_ex([(4, (2, 1, 1)), (2, (1, 0, 0))]))
    assert (other.handle, other.shape, other.stream) == (FUNCTION, plain.shape, 5)
    assert (other.cluster, other.is_cooperative) == ((2, 1, 1), True)
    assert read_launch(cupti.launch_ex([(4, (1, 1, 1))])).cluster == read_launch(cupti.launch_ex()).cluster == ()
