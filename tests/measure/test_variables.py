"""A replay leaves its module's variables as it found them, so that the next does the same work."""

import numpy as np
import pytest

from tests.clockwork import Timer
from workbench.capture.launch import CapturedKernel, Snapshot, without_ptx
from workbench.devices.emulator import Emulator
from workbench.measure.counter import Counter
from workbench.measure.replay import Replay
from workbench.model.profile import Shape

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
QUEUE = """
.global .align 4 .u32 next = 40;
.global .align 4 .u32 last = 1000;
.global .align 4 .u32 taken;
.visible .entry drain(.param .u64 out) {
    .reg .b64 place; .reg .b32 item, end; .reg .pred done;
    ld.param.u64 place, [out];
again:
    atom.global.add.u32 item, [next], 1; ld.global.u32 end, [last];
    setp.ge.u32 done, item, end; @done ret;
    st.global.u32 [place], item; st.global.u32 [taken], item;
    bra again;
}"""
ITEMS, SHAPE, BUFFER = 960, Shape((1, 1, 1), (1, 1, 1)), range(2**40, 2**40 + 4)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("workbench.measure.changed_memory.module_header", lambda _: HEADER)
    return Timer(Emulator("H100"))


def open_replay(device, ptx=lambda: HEADER + QUEUE):
    loaded = device.load(HEADER + QUEUE, "drain")
    values = {"next": (40).to_bytes(4, "little"), "last": (1000).to_bytes(4, "little")}
    captured = CapturedKernel("drain", "drain", "", SHAPE, loaded.resources, None, ptx, None, False)
    params = (BUFFER.start.to_bytes(8, "little"),)
    snapshot = Snapshot(device, loaded, params, (BUFFER,), ("out",), (np.zeros(4, np.uint8),), variables=values)
    return Replay(captured, snapshot.open())


@pytest.mark.parametrize(
    "ptx",
    [lambda: HEADER + QUEUE, lambda: HEADER + ".unheard_of x;" + QUEUE, without_ptx("no PTX")],
    ids=["with PTX", "with PTX that cannot be read", "closed"],
)
def test_every_timed_replay_finds_the_queue_full(clock, ptx):
    replay = open_replay(clock.gpu.emulator, ptx)
    for _ in range(3):
        [time_ns] = clock.sample(replay, {"whole": clock.original(replay)}, "cold", 1, 1000)["whole"]
        assert time_ns > 7 * ITEMS
    assert replay.carried_variables == {"next": 4}


def test_a_counted_copy_can_be_launched_again(clock):
    replay = open_replay(clock.gpu.emulator)
    counter = Counter(replay, replay.program)
    assert [counter.run().total("store", "sectors") for _ in range(2)] == [2 * ITEMS] * 2
