"""A program is stopped as Ctrl-C would stop it."""

import signal
import threading
from types import SimpleNamespace

import pytest

from workbench.recorder import interruption
from workbench.recorder.interruption import HANDLER_S, HUNG_S, Interrupter, Stopped


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=100.0)
    monkeypatch.setattr(interruption, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    return clock


@pytest.fixture(autouse=True)
def default_handlers():
    before = signal.signal(signal.SIGINT, signal.default_int_handler), signal.signal(signal.SIGTERM, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGINT, before[0])
    signal.signal(signal.SIGTERM, before[1])


def request_stop(is_gpu_busy=False):
    interrupter = Interrupter(lambda: is_gpu_busy)
    interrupter.install()
    interrupter.is_running = True
    interrupter.request("on request", or_exit=True)
    return interrupter


def test_a_program_without_a_handler_gets_an_exception_at_once():
    with pytest.raises(Stopped):
        request_stop().interrupt()


@pytest.mark.parametrize("handled", [[signal.SIGINT], [signal.SIGTERM], [signal.SIGINT, signal.SIGTERM]])
def test_a_programs_own_handler_is_called_once_and_it_is_interrupted_only_if_it_goes_on_launching(clock, handled):
    calls = []
    for number in handled:
        signal.signal(number, lambda number, _: calls.append(number))
    interrupter = request_stop()
    interrupter.interrupt()
    interrupter.interrupt()
    interrupter.poll(kernels_traced=5)
    clock.now_s += 10 * HANDLER_S
    interrupter.poll(kernels_traced=5)
    assert calls == handled[:1]
    with pytest.raises(Stopped):
        interrupter.poll(kernels_traced=6)


def test_another_thread_may_launch_until_the_handler_has_had_its_turn(clock):
    signal.signal(signal.SIGINT, lambda *_: None)
    interrupter, launched = request_stop(), []
    thread = threading.Thread(target=lambda: launched.append(interrupter.interrupt() is None))
    thread.start()
    thread.join()
    assert launched == [True]


@pytest.mark.parametrize(("is_gpu_busy", "statuses"), [(False, []), (True, [130])])
def test_a_program_in_a_long_c_call_is_ended_early_only_if_the_gpu_is_busy(clock, monkeypatch, is_gpu_busy, statuses):
    left = []
    monkeypatch.setattr(interruption, "leave", left.append)
    monkeypatch.setattr(signal, "pthread_kill", lambda *_: None)  # C code does not notice it
    interrupter = request_stop(is_gpu_busy)
    clock.now_s += 2 * HUNG_S
    interrupter.poll(kernels_traced=0)
    assert left == statuses
