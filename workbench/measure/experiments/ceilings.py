"""Measures the bandwidth and arithmetic that a GPU really reaches, once, and keeps the answer."""

import contextlib
import hashlib

import msgspec
import platformdirs

from workbench.capture.launch import Allocation
from workbench.measure.replay import encode_words
from workbench.measure.timing import Start, Timer
from workbench.model.profile import Ceilings, Shape

READ_L2S = 20  # so that what L2 still holds, and the launch itself, are a small part of the read
CHAINS, UNROLLED, ITERATIONS = 8, 32, 64


def measure_ceilings(timer: Timer) -> Ceilings | None:
    """Return the GPU's peak rates, or None if it is shared, throttled or too full to be measured now."""
    gpu = timer.gpu
    key = hashlib.sha256(gpu.uuid.encode() + msgspec.json.encode(gpu.info)).hexdigest()[:16]
    path = platformdirs.user_cache_path("gpuwb") / f"ceilings-{key}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Ceilings)
    if timer.monitor.other_processes() or timer.monitor.throttled():
        return None
    if READ_L2S * gpu.info.l2_bytes > gpu.free_bytes() // 2:
        return None
    bytes_per_s = _measure_rate(timer, *timer.reader(READ_L2S))
    measured = Ceilings(bytes_per_s, _measure_flops(timer, "f32"), _measure_flops(timer, "f64"))
    with contextlib.suppress(OSError):  # a read-only home only means measuring again
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode(measured))
    return measured


def _measure_flops(timer: Timer, kind: str) -> float:
    """Measure the FLOP/s of a kernel that does nothing but independent FMAs of one type."""
    gpu, chains = timer.gpu, range(CHAINS)
    ptx = f""".visible .entry gpuwb_fma(.param .u64 out) {{
    .reg .b64 address; .reg .b32 turn; .reg .{kind} seed, x<{CHAINS}>; .reg .pred more;
    mov.u32 turn, %tid.x; cvt.rn.{kind}.u32 seed, turn; mov.u32 turn, 0;
    {"".join(f"add.{kind} x{n}, seed, {n}.0;" for n in chains)}
again:
    {"".join(f"fma.rn.{kind} x{n}, x{n}, 0.5, seed;" for n in chains) * UNROLLED}
    add.u32 turn, turn, 1; setp.lt.u32 more, turn, {ITERATIONS}; @more bra again;
    {"".join(f"add.{kind} seed, seed, x{n};" for n in chains)}
    ld.param.u64 address, [out]; st.global.{kind} [address], seed; ret;
}}"""
    out, shape = Allocation(gpu, 8), Shape((8 * gpu.info.sm_count, 1, 1), (256, 1, 1))
    start = gpu.prepare(timer.load(ptx, "gpuwb_fma"), shape, encode_words(out.address))
    return _measure_rate(timer, start, 2 * CHAINS * UNROLLED * ITERATIONS * shape.blocks * shape.threads_per_block)


def _measure_rate(timer: Timer, start: Start, amount: int) -> float:
    """Return the amount done in a second, at the best of five launches."""
    return amount * 1e9 / min(timer.durations_ns(lambda: [start] * 5))
