"""The native code that copies CPython's frames, and the memory that it shares with `FrameReader`.

Linux does the copying, so a frame that has just been freed gives nothing instead of a crash.
"""

import ctypes
import functools
import sys
from ctypes import c_int, c_size_t, c_uint64, c_void_p
from typing import NamedTuple

MOST_FRAMES = 48  # the innermost
MOST_READINGS = 512  # that wait to be taken. Past half of that, those of one instruction are merged
_FRAME_WORDS, _INSTRUCTION = 8, 7  # the words that are read of a _PyInterpreterFrame, and one of them
_CHUNK_BYTES = 2**14  # of a _PyStackChunk, which holds a thread's innermost frames side by side
_TAG_BITS = 7  # of a reference


class _Layout(NamedTuple):
    """The positions, in words, that differ between versions of CPython. With wrong ones, no frame matches any code."""

    path: tuple[int, ...]  # the pointers that lead from a PyThreadState to its innermost frame
    chunk: int  # in a PyThreadState. The chunk's end is two words later
    code: int  # in a frame
    caller: int


_LAYOUTS = {11: _Layout((7, 1), 37, 4, 6), 12: _Layout((7, 0), 29, 0, 1)}
_LAYOUT = _LAYOUTS.get(sys.version_info.minor, _Layout((9,), 29, 0, 1))


class Stack(ctypes.Structure):
    """A thread's frames, from the innermost."""

    _fields_ = (
        ("state", c_uint64),  # the address of its PyThreadState
        ("depth", c_uint64),
        ("frames", c_uint64 * (2 * MOST_FRAMES)),  # the addresses of each one's code and instruction
    )


class Reading(ctypes.Structure):
    """The frames of the main thread and of one other, at a moment on the monotonic clock."""

    _fields_ = ("timespec", c_uint64 * 2), ("main", Stack), ("other", Stack)


class Shared(ctypes.Structure):
    """What Python tells the native code, and the ring of readings that it gets back."""

    _fields_ = (
        ("period_us", c_uint64),
        ("batch", c_uint64),  # `is_ready` is posted once so many readings wait
        ("is_stopped", c_uint64),
        ("main_state", c_uint64),
        ("other_state", c_uint64),  # or 0
        ("made", c_uint64),  # the readings so far
        ("taken", c_uint64),
        ("is_ready", c_uint64 * 8),  # a sem_t
        ("readings", Reading * MOST_READINGS),
    )


_CODE = """
%Stack = type {{ptr, i64, [{most_frames} x [2 x i64]]}}
%Reading = type {{[2 x i64], %Stack, %Stack}}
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

; The thread runs on meanwhile, and a launch takes microseconds. So its chunk is copied at once, and walked afterwards.
define private void @read_stack(ptr %stack, ptr %step0, ptr %timespec) {{
start:
  %words = alloca [{frame_words} x i64]
  %copy = alloca [{chunk_words} x i64]
  store ptr %step0, ptr %stack
  %chunk = call ptr @follow(ptr %step0, i64 {chunk})
  %end = call ptr @follow(ptr %step0, i64 {chunk_end})
  %chunk_address = ptrtoint ptr %chunk to i64
  %end_address = ptrtoint ptr %end to i64
  %size = sub i64 %end_address, %chunk_address
  %is_usual = icmp eq i64 %size, {chunk_bytes}
  %source = select i1 %is_usual, ptr %chunk, ptr null
  {steps}
  %copy_result = call i32 @copy_words(ptr %copy, ptr %source, i64 {chunk_words})
  call i32 @clock_gettime(i32 1, ptr %timespec)
  %has_copy = trunc i32 %copy_result to i1
  br label %find
find:
  %count = phi i64 [0, %start], [%next, %found]
  %frame = phi ptr [%step{last_step}, %start], [%caller, %found]
  %address = ptrtoint ptr %frame to i64
  %offset = sub i64 %address, %chunk_address
  %in_copy = getelementptr i8, ptr %copy, i64 %offset
  %is_inside = icmp ule i64 %offset, {last_offset}
  %is_copied = and i1 %is_inside, %has_copy
  br i1 %is_copied, label %found, label %outside
outside:
  %result = call i32 @copy_words(ptr %words, ptr %frame, i64 {frame_words})
  %is_whole = trunc i32 %result to i1
  br i1 %is_whole, label %found, label %done
found:
  %fields = phi ptr [%in_copy, %find], [%words, %outside]
  %reference_at = getelementptr i64, ptr %fields, i64 {code}
  %reference = load i64, ptr %reference_at, align 1
  %code = and i64 %reference, {code_mask}
  %instruction_at = getelementptr i64, ptr %fields, i64 {instruction}
  %instruction = load i64, ptr %instruction_at, align 1
  %code_to = getelementptr %Stack, ptr %stack, i64 0, i32 2, i64 %count, i64 0
  %instruction_to = getelementptr i64, ptr %code_to, i64 1
  store i64 %code, ptr %code_to
  store i64 %instruction, ptr %instruction_to
  %caller_at = getelementptr i64, ptr %fields, i64 {caller}
  %caller = load ptr, ptr %caller_at, align 1
  %next = add i64 %count, 1
  %has_room = icmp ult i64 %next, {most_frames}
  br i1 %has_room, label %find, label %done
done:
  %depth = phi i64 [%count, %outside], [%next, %found]
  %depth_at = getelementptr %Stack, ptr %stack, i64 0, i32 1
  store i64 %depth, ptr %depth_at
  ret void
}}

; Combines the innermost instructions of a reading's two threads.
define private i64 @hash(ptr %reading) {{
  %main_at = getelementptr %Reading, ptr %reading, i64 0, i32 1, i32 2, i64 0, i64 1
  %other_at = getelementptr %Reading, ptr %reading, i64 0, i32 2, i32 2, i64 0, i64 1
  %main = load i64, ptr %main_at
  %other = load i64, ptr %other_at
  %hash = sub i64 %main, %other
  ret i64 %hash
}}

; Reads into the next slot, and returns how many were waiting. If many were, a repeat only makes the last one later.
define private i64 @add_reading(ptr %shared) {{
  %main_at = getelementptr i8, ptr %shared, i64 {main_state}
  %other_at = getelementptr i8, ptr %shared, i64 {other_state}
  %made_at = getelementptr i8, ptr %shared, i64 {made}
  %taken_at = getelementptr i8, ptr %shared, i64 {taken}
  %readings = getelementptr i8, ptr %shared, i64 {readings}
  %made = load i64, ptr %made_at
  %taken = load atomic i64, ptr %taken_at acquire, align 8
  %slot = urem i64 %made, {most_readings}
  %reading = getelementptr %Reading, ptr %readings, i64 %slot
  %main = getelementptr %Reading, ptr %reading, i64 0, i32 1
  %other = getelementptr %Reading, ptr %reading, i64 0, i32 2
  %main_state = load volatile ptr, ptr %main_at
  %other_state = load volatile ptr, ptr %other_at
  %has_other = icmp ne ptr %other_state, null
  br i1 %has_other, label %read_other, label %read_main
read_other:
  call void @read_stack(ptr %other, ptr %other_state, ptr %reading)
  br label %read_main
read_main:
  call void @read_stack(ptr %main, ptr %main_state, ptr %reading)
  %waiting = sub i64 %made, %taken
  %next = add i64 %made, 1
  %are_many = icmp uge i64 %waiting, {many_readings}
  br i1 %are_many, label %compare, label %keep
compare:
  %before = sub i64 %made, 1
  %last_slot = urem i64 %before, {most_readings}
  %last = getelementptr %Reading, ptr %readings, i64 %last_slot
  %own_hash = call i64 @hash(ptr %reading)
  %last_hash = call i64 @hash(ptr %last)
  %is_same = icmp eq i64 %own_hash, %last_hash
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


class NativeCode:
    """The compiled functions, and those of libc and CPython that go with them."""

    def __init__(self) -> None:
        from workbench.system.machine_code import compile_ir

        steps = [f"%step{at + 1} = call ptr @follow(ptr %step{at}, i64 {word})" for at, word in enumerate(_LAYOUT.path)]
        text = _CODE.format(
            **{name: getattr(Shared, name).offset for name, *_ in Shared._fields_},
            **_LAYOUT._asdict(),
            steps="\n  ".join(steps),
            last_step=len(steps),
            chunk_end=_LAYOUT.chunk + 2,
            chunk_bytes=_CHUNK_BYTES,
            chunk_words=_CHUNK_BYTES // 8,
            last_offset=_CHUNK_BYTES - 8 * _FRAME_WORDS,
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


get_native_code = functools.cache(NativeCode)
