"""Reads which instruction a thread's Python is on, without waiting for the GIL.

Python gives the GIL up only at a call or at the end of a loop, and can run several slow lines before either. So a
thread of native code reads the interpreter's frames whenever a sample is due. Linux does the copying, so a frame that
has just been freed gives nothing instead of a crash.
"""

import ctypes
import functools
import sys
from collections.abc import Iterator
from ctypes import c_int, c_size_t, c_uint64, c_void_p
from types import CodeType
from typing import NamedTuple

MOST_FRAMES = 48  # the innermost
MOST_READINGS = 512  # that wait to be taken. Past half of that, those of one instruction are merged
_FRAME_WORDS, _STATE_WORDS = 8, 32  # that are read of a _PyInterpreterFrame and of a PyThreadState
_NEXT_STATE, _INSTRUCTION = 1, 7  # words of those two
_TAG_BITS = 7  # of a reference

Position = tuple[int, int]  # the `id` of a frame's code, which may have gone since, and an offset in its bytecode


class _Layout(NamedTuple):
    """The positions, in words, that differ between versions of CPython. With wrong ones, no frame matches any code."""

    path: tuple[int, ...]  # the pointers that lead from a thread's state to its innermost frame
    code: int
    caller: int


_LAYOUT = {11: _Layout((7, 1), 4, 6), 12: _Layout((7, 0), 0, 1)}.get(sys.version_info.minor, _Layout((9,), 0, 1))


class Reading(ctypes.Structure):
    """A thread's frames at one moment on the monotonic clock."""

    _fields_ = (
        ("time", c_uint64 * 2),  # a timespec
        ("state", c_uint64),  # the address of the thread's PyThreadState
        ("depth", c_uint64),
        ("frames", c_uint64 * 2 * MOST_FRAMES),  # each one's code and instruction
    )

    @property
    def time_ns(self) -> int:
        """When it was read."""
        return int(self.time[0] * 10**9 + self.time[1])

    def list_positions(self) -> Iterator[Position]:
        """Yield where the frames were, from the innermost."""
        for at in range(self.depth):
            code, instruction = self.frames[at]
            yield code, instruction - code - CodeType.__basicsize__


class _Shared(ctypes.Structure):
    _fields_ = (
        ("period_us", c_uint64),
        ("batch", c_uint64),  # the readings that `wait` waits for
        ("is_stopped", c_uint64),
        ("state", c_uint64),
        ("made", c_uint64),  # the readings so far
        ("taken", c_uint64),
        ("is_ready", c_uint64 * 8),  # a sem_t
        ("readings", Reading * MOST_READINGS),
    )


_CODE = """
%Reading = type {{[2 x i64], ptr, i64, [{most_frames} x [2 x i64]]}}
declare i32 @usleep(i32)
declare i32 @clock_gettime(i32, ptr)
declare i32 @sem_trywait(ptr)
declare i32 @sem_post(ptr)
declare i32 @getpid()
declare i64 @process_vm_readv(i32, ptr, i64, ptr, i64, i64)

define i32 @copy_words(ptr %to, ptr %from, i64 %count) {{
  %bytes = mul i64 %count, 8
  %sized = insertvalue {{ptr, i64}} undef, i64 %bytes, 1
  %local = insertvalue {{ptr, i64}} %sized, ptr %to, 0
  %remote = insertvalue {{ptr, i64}} %sized, ptr %from, 0
  %local_at = alloca {{ptr, i64}}
  %remote_at = alloca {{ptr, i64}}
  store {{ptr, i64}} %local, ptr %local_at
  store {{ptr, i64}} %remote, ptr %remote_at
  %process = call i32 @getpid()
  %copied = call i64 @process_vm_readv(i32 %process, ptr %local_at, i64 1, ptr %remote_at, i64 1, i64 0)
  %is_whole = icmp eq i64 %copied, %bytes
  %result = zext i1 %is_whole to i32
  ret i32 %result
}}

define private ptr @follow(ptr %from, i64 %word) {{
  %pointer_at = alloca ptr
  store ptr null, ptr %pointer_at
  %at = getelementptr i64, ptr %from, i64 %word
  call i32 @copy_words(ptr %pointer_at, ptr %at, i64 1)
  %pointer = load ptr, ptr %pointer_at
  ret ptr %pointer
}}

define private void @read(ptr %reading, ptr %step0) {{
start:
  %words = alloca [{frame_words} x i64]
  %state_at = getelementptr %Reading, ptr %reading, i64 0, i32 1
  store ptr %step0, ptr %state_at
  call i32 @clock_gettime(i32 1, ptr %reading)
  {steps}
  br label %copy
copy:
  %count = phi i64 [0, %start], [%next, %copied]
  %frame = phi ptr [%step{last_step}, %start], [%caller, %copied]
  %result = call i32 @copy_words(ptr %words, ptr %frame, i64 {frame_words})
  %is_whole = trunc i32 %result to i1
  br i1 %is_whole, label %copied, label %done
copied:
  %reference_at = getelementptr i64, ptr %words, i64 {code}
  %reference = load i64, ptr %reference_at
  %code = and i64 %reference, {code_mask}
  %instruction_at = getelementptr i64, ptr %words, i64 {instruction}
  %instruction = load i64, ptr %instruction_at
  %code_to = getelementptr %Reading, ptr %reading, i64 0, i32 3, i64 %count, i64 0
  %instruction_to = getelementptr i64, ptr %code_to, i64 1
  store i64 %code, ptr %code_to
  store i64 %instruction, ptr %instruction_to
  %caller_at = getelementptr i64, ptr %words, i64 {caller}
  %caller = load ptr, ptr %caller_at
  %next = add i64 %count, 1
  %has_room = icmp ult i64 %next, {most_frames}
  br i1 %has_room, label %copy, label %done
done:
  %depth = phi i64 [%count, %copy], [%next, %copied]
  %depth_at = getelementptr %Reading, ptr %reading, i64 0, i32 2
  store i64 %depth, ptr %depth_at
  ret void
}}

; Reads into the next slot. If many wait and the instruction is the last one's, that only gets a later time.
; Returns how many were waiting before.
define private i64 @add_reading(ptr %shared) {{
  %state_at = getelementptr i8, ptr %shared, i64 {state}
  %made_at = getelementptr i8, ptr %shared, i64 {made}
  %taken_at = getelementptr i8, ptr %shared, i64 {taken}
  %readings = getelementptr i8, ptr %shared, i64 {readings}
  %state = load volatile ptr, ptr %state_at
  %made = load i64, ptr %made_at
  %taken = load atomic i64, ptr %taken_at acquire, align 8
  %slot = urem i64 %made, {most_readings}
  %reading = getelementptr %Reading, ptr %readings, i64 %slot
  call void @read(ptr %reading, ptr %state)
  %waiting = sub i64 %made, %taken
  %next = add i64 %made, 1
  %are_many = icmp uge i64 %waiting, {many_readings}
  br i1 %are_many, label %compare, label %keep
compare:
  %before = sub i64 %made, 1
  %last_slot = urem i64 %before, {most_readings}
  %last = getelementptr %Reading, ptr %readings, i64 %last_slot
  %own_at = getelementptr %Reading, ptr %reading, i64 0, i32 3, i64 0, i64 1
  %other_at = getelementptr %Reading, ptr %last, i64 0, i32 3, i64 0, i64 1
  %own = load i64, ptr %own_at
  %other = load i64, ptr %other_at
  %is_same = icmp eq i64 %own, %other
  %used = add i64 %waiting, 1
  %is_full = icmp uge i64 %used, {most_readings}
  %merges = or i1 %is_same, %is_full
  br i1 %merges, label %merge, label %keep
merge:
  call i32 @clock_gettime(i32 1, ptr %last)
  ret i64 %waiting
keep:
  store atomic i64 %next, ptr %made_at release, align 8
  ret i64 %waiting
}}

; Sleeps from a half to one and a half periods each time. A fixed period could keep step with the program's loop.
define void @read_until_stopped(ptr %shared) {{
start:
  %is_ready = getelementptr i8, ptr %shared, i64 {is_ready}
  %period_at = getelementptr i8, ptr %shared, i64 {period_us}
  %batch_at = getelementptr i8, ptr %shared, i64 {batch}
  %stop_at = getelementptr i8, ptr %shared, i64 {is_stopped}
  br label %check
check:
  %seed = phi i64 [0, %start], [%random, %sleep], [%random, %wake]
  %period = load volatile i64, ptr %period_at
  %stop = load volatile i64, ptr %stop_at
  %is_stopped = icmp ne i64 %stop, 0
  br i1 %is_stopped, label %done, label %sleep
sleep:
  %product = mul i64 %seed, 6364136223846793005
  %random = add i64 %product, 1442695040888963407
  %fraction = lshr i64 %random, 54
  %share = add i64 %fraction, 512
  %scaled = mul i64 %period, %share
  %wide = lshr i64 %scaled, 10
  %microseconds = trunc i64 %wide to i32
  call i32 @usleep(i32 %microseconds)
  %waiting = call i64 @add_reading(ptr %shared)
  %count = add i64 %waiting, 1
  %batch = load volatile i64, ptr %batch_at
  %is_due = icmp uge i64 %count, %batch
  br i1 %is_due, label %wake, label %check
wake:
  call i32 @sem_trywait(ptr %is_ready)
  call i32 @sem_post(ptr %is_ready)
  br label %check
done:
  call i32 @sem_post(ptr %is_ready)
  ret void
}}
"""


class _NativeCode:
    """The compiled functions, and those of libc and CPython that go with them."""

    def __init__(self) -> None:
        from workbench.system.machine_code import compile_ir

        steps = [f"%step{at + 1} = call ptr @follow(ptr %step{at}, i64 {word})" for at, word in enumerate(_LAYOUT.path)]
        text = _CODE.format(
            **{name: getattr(_Shared, name).offset for name, *_ in _Shared._fields_},
            **_LAYOUT._asdict(),
            steps="\n  ".join(steps),
            last_step=len(steps),
            instruction=_INSTRUCTION,
            code_mask=~_TAG_BITS,
            frame_words=_FRAME_WORDS,
            most_frames=MOST_FRAMES,
            most_readings=MOST_READINGS,
            many_readings=MOST_READINGS // 2,
        )
        find = compile_ir(text)
        self.libc = ctypes.CDLL(None)
        self.copy_words = ctypes.PYFUNCTYPE(c_int, c_void_p, c_size_t, c_size_t)(find("copy_words"))
        self.read_until_stopped = ctypes.CFUNCTYPE(None, c_void_p)(find("read_until_stopped"))
        self.get_interpreter = ctypes.PYFUNCTYPE(c_size_t)(("PyInterpreterState_Get", ctypes.pythonapi))
        self.get_newest_state = ctypes.PYFUNCTYPE(c_size_t, c_size_t)(
            ("PyInterpreterState_ThreadHead", ctypes.pythonapi)
        )


_compile_once = functools.cache(_NativeCode)


class FrameReader:
    """Reads one thread's frames at uneven intervals.

    Make it before the program runs. If that forked while LLVM's lock was held, its child could compile nothing.
    """

    def __init__(self, period_s: float) -> None:
        self._native, self._shared = _compile_once(), _Shared(int(period_s * 1e6))
        self._native.libc.sem_init(self._shared.is_ready, 0, 0)

    def find_state(self, thread: int) -> int:
        """Return the address of a thread's PyThreadState, or 0.

        It is the oldest that holds the thread's identifier, since one that has not started holds its creator's.
        """
        native, words = self._native, (c_uint64 * _STATE_WORDS)()
        state, found, seen = native.get_newest_state(native.get_interpreter()), 0, set()
        while state not in seen and native.copy_words(words, state, _STATE_WORDS):
            seen.add(state)  # a thread that ends meanwhile can leave any pointer behind
            found = state if thread in words[:] else found
            state = words[_NEXT_STATE]
        return found

    def follow(self, state: int) -> None:
        """Read the frames of the thread that has this state, from now on."""
        self._shared.state = state

    def set_pace(self, period_s: float, batch: int) -> None:
        """Set the mean time between readings, and how many of them `wait` waits for."""
        self._shared.period_us, self._shared.batch = int(period_s * 1e6), batch

    def stop(self) -> None:
        """Have `run` return after the next reading."""
        self._shared.is_stopped = True

    @property
    def is_stopped(self) -> bool:
        """Whether `stop` has been called."""
        return bool(self._shared.is_stopped)

    def run(self) -> None:
        """Make readings until stopped. This takes a thread of its own, which does not need the GIL meanwhile."""
        self._native.read_until_stopped(ctypes.byref(self._shared))

    def wait(self) -> None:
        """Wait until there may be a batch of readings, or `run` has returned."""
        self._native.libc.sem_wait(self._shared.is_ready)

    def take(self) -> Iterator[Reading]:
        """Yield the readings that are waiting. Each is valid until the next is asked for."""
        shared = self._shared
        for number in range(shared.taken, shared.made):
            yield shared.readings[number % MOST_READINGS]
            shared.taken = number + 1
