"""Times launches by replaying them, with the GPU's own timestamps."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from workbench.analysis.statistics import summarise
from workbench.capture.launch import Allocation
from workbench.devices.gpu.cupti import Tracer, is_timed
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import LoadedKernel
from workbench.measure.replay import Replay, encode_words
from workbench.measure.sampling import SETTLING, sample_until
from workbench.model.errors import DeviceError
from workbench.model.profile import Cache, Shape, Timing
from workbench.ptx.ptxas import module_header

if TYPE_CHECKING:
    from workbench.devices.gpu.nvml import GpuMonitor

LaunchKey = TypeVar("LaunchKey", bound=Hashable)
Start = Callable[[], None]  # makes one launch

BATCH_NS = 4e6  # about the most GPU time that one batch spends on each kernel
REPLAY_NS = 50e3  # roughly what a flush and a restore add to a launch
CACHE_MATTERS_NS = 5e6  # filling L2 takes microseconds, so a longer kernel needs no warming
IDLE_S = 1.0
ATTEMPTS = 4  # at a batch of launches of which CUPTI loses a record

# Reading leaves L2 full of clean lines. Writing would leave dirty ones, for the timed kernel to write back.
_READ = """.visible .entry gpuwb_read(.param .u64 data) {
    .reg .b64 base, address; .reg .b32 block, thread, a, b, c, d, sum; .reg .pred never;
    ld.param.u64 base, [data]; mov.u32 block, %ctaid.x; mov.u32 thread, %tid.x;
    mad.lo.u32 thread, block, 1024, thread; mad.wide.u32 address, thread, 16, base;
    ld.global.cg.v4.u32 {a, b, c, d}, [address]; or.b32 sum, a, d;
    ld.global.cg.v4.u32 {a, b, c, d}, [address+4096]; lop3.b32 sum, sum, a, d, 0xfe;
    ld.global.cg.v4.u32 {a, b, c, d}, [address+8192]; lop3.b32 sum, sum, a, d, 0xfe;
    ld.global.cg.v4.u32 {a, b, c, d}, [address+12288]; lop3.b32 sum, sum, a, d, 0xfe;
    setp.ne.u32 never, sum, 0; @never st.global.u32 [base], sum;
    ret;
}"""
_READ_BLOCK_BYTES = 16384


class TimedLaunch(NamedTuple):
    """A launch to be timed: the replay whose buffers it uses, how to start it, and roughly how long it takes."""

    replay: Replay
    start: Start
    about_ns: float


def rounds_per_batch(about_ns: float) -> int:
    """Return the most rounds that one batch should hold, for a kernel that takes about this long."""
    return max(1, int(BATCH_NS / (about_ns + REPLAY_NS)))


class Timer:
    """Times launches on one GPU, from CUPTI's records."""

    has_real_clock = True  # so that the GPU's peak rates are worth measuring

    def __init__(self, gpu: Gpu, tracer: Tracer | None = None) -> None:
        self.gpu, self.tracer = gpu, tracer or Tracer()
        self._last_used_s = -IDLE_S

    @cached_property
    def monitor(self) -> "GpuMonitor":
        """Reads the GPU's clock, throttling and other users."""
        from workbench.devices.gpu.nvml import GpuMonitor

        return GpuMonitor(self.gpu.uuid)

    @cached_property
    def device_id(self) -> int:
        """The number by which the tracer's records name the GPU."""
        return self.tracer.device_id(int(self.gpu.context))

    def is_tracing(self) -> bool:
        """Whether a small fill gives a record, as it does until another profiler takes CUPTI over. Others are lost."""
        try:
            byte = Allocation(self.gpu, 1)
        except DeviceError:  # the GPU is full or has faulted
            return True
        self.gpu.fill(byte.address, 0, 1)
        self.gpu.synchronize()
        return any(map(len, self.tracer.take()))

    def load(self, function: str, entry: str) -> LoadedKernel:
        """Load one of gpuwb's own kernels."""
        return self.gpu.load(module_header(self.gpu.info.compute_capability) + function, entry)

    def reader(self, l2_sizes: float) -> tuple[Start, int]:
        """Prepare a launch that reads a buffer so many times the size of L2. Returns it and the buffer's size."""
        blocks = int(l2_sizes * self.gpu.info.l2_bytes) // _READ_BLOCK_BYTES + 1
        buffer = Allocation(self.gpu, blocks * _READ_BLOCK_BYTES)
        self.gpu.fill(buffer.address, 0, buffer.size)
        shape = Shape((blocks, 1, 1), (256, 1, 1))
        start = self.gpu.prepare(self.load(_READ, "gpuwb_read"), shape, encode_words(buffer.address))
        return (lambda kept=buffer: start()), buffer.size  # the default argument keeps the buffer allocated

    @cached_property
    def _flush(self) -> Start:
        """A launch that evicts everything else from L2."""
        return self.reader(2.25)[0]

    def prepare(
        self, replay: Replay, kernel: LoadedKernel, extra: Sequence[bytes] = (), shape: Shape | None = None
    ) -> Start:
        """Prepare a replay's launch with one of its binaries, and any parameters that a pass has added."""
        start = self.gpu.prepare(kernel, shape or replay.captured.shape, (*replay.launch.params, *extra))
        return replay.keeping_variables(kernel, start)

    def original(self, replay: Replay) -> Start:
        """Prepare a replay's launch with the binary that the program itself used."""
        return self.prepare(replay, replay.launch.original)

    def settle(
        self, replay: Replay, starts: Mapping[LaunchKey, Start], cache: Cache, about_ns: float
    ) -> dict[LaunchKey, Timing]:
        """Time variants of one launch, interleaved, until every median has settled or a cap is reached."""

        def sample(rounds: int) -> list[list[int]]:
            return list(self.sample(replay, starts, cache, min(rounds, rounds_per_batch(about_ns)), about_ns).values())

        samples_ns = sample_until(sample, SETTLING)
        return {key: summarise(times_ns) for key, times_ns in zip(starts, samples_ns, strict=True)}

    def sample(
        self, replay: Replay, starts: Mapping[LaunchKey, Start], cache: Cache, rounds: int, about_ns: float
    ) -> dict[LaunchKey, list[int]]:
        """Time variants of one launch, interleaved, for a fixed number of rounds."""
        launches = {key: TimedLaunch(replay, start, about_ns) for key, start in starts.items()}
        return self.sample_interleaved(launches, cache, rounds)

    def sample_interleaved(
        self, launches: Mapping[LaunchKey, TimedLaunch], cache: Cache, rounds: int
    ) -> dict[LaunchKey, list[int]]:
        """Time each launch once a round, for so many rounds. Interleaving them means that drift favours none."""
        timed: list[LaunchKey | None] = []  # the key of each launch made, or None for one that only sets up the cache
        replays = {id(launch.replay): launch.replay for launch in launches.values()}.values()
        carried = {id(replay): replay.carried for replay in replays}  # before the batch, since that may take launches

        def make_batch() -> Iterator[Start]:
            timed.clear()
            for replay in replays:
                replay.launch.restore()
            for round_number in range(rounds):
                for key, (replay, start, about_ns) in launches.items():
                    follows_itself = len(launches) == 1 and round_number > 0
                    if cache == "warm" and about_ns < CACHE_MATTERS_NS and not follows_itself:
                        replay.launch.restore(carried[id(replay)])
                        timed.append(None)
                        yield start
                    replay.launch.restore(carried[id(replay)])
                    if cache == "cold":
                        timed.append(None)
                        yield self._flush
                    timed.append(key)
                    yield start

        samples: dict[LaunchKey, list[int]] = {key: [] for key in launches}
        for duration_ns, key in zip(self.durations_ns(make_batch), timed, strict=True):
            if key is not None:
                samples[key].append(duration_ns)
        return samples

    def durations_ns(self, launches: Callable[[], Iterable[Start]]) -> list[int]:
        """Make a batch of launches and time each. The batch is made again if any of its records is lost."""
        for _ in range(ATTEMPTS):
            self._wake()
            launched = 0
            for start in launches():
                start()
                launched += 1
            self.gpu.synchronize()
            self._last_used_s = time.monotonic()
            records, _ = self.tracer.take()
            if len(records) == launched and is_timed(records).all():
                return list((records["end"] - records["start"]).tolist())
        raise DeviceError(f"CUPTI timed {is_timed(records).sum()} kernels where gpuwb launched {launched}")

    def _wake(self) -> None:
        """Bring an idle GPU's clock back up, and discard the records of earlier work."""
        if time.monotonic() - self._last_used_s > IDLE_S:
            for _ in range(20):
                if (self.monitor.clock_mhz() or 0) >= 0.9 * self.gpu.info.clock_mhz:
                    break
                for _ in range(64):
                    self._flush()
                self.gpu.synchronize()
        self.gpu.synchronize()
        self.tracer.take()
