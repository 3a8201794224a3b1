"""Reads which instruction a thread's Python is on, without waiting for the GIL.

Python hands the GIL over only at a call or at the end of a loop. By then a thread has left the line of a slow operator,
such as `x in a_list`. So native code reads the interpreter's frames at the moment that a sample is due. The kernel
does the copying, so a frame that has just been freed gives nothing instead of a crash.
"""

import ctypes
import functools
import sys
from ctypes import c_int, c_size_t, c_uint64, c_void_p
from types import CodeType
from typing import NamedTuple

MOST_FRAMES = 12  # the innermost
_FRAME_WORDS, _STATE_WORDS = 8, 32  # that are read of a _PyInterpreterFrame and of a PyThreadState
_NEXT_STATE, _INSTRUCTION = 1, 7  # words of those two
_TAG_BITS = 7  # of a reference

Position = tuple[int, int]  # the `id` of a frame's code, which may have gone since, and an offset in its bytecode


class _Layout(NamedTuple):
    """The positions, in words, that differ between versions of CPython."""

    path: tuple[int, ...]  # the pointers that lead from a thread's state to its innermost frame
    code: int
    caller: int


_LAYOUT = {11: _Layout((7, 1), 4, 6), 12: _Layout((7, 0), 0, 1)}.get(sys.version_info.minor, _Layout((9,), 0, 1))

_CODE = """
declare i32 @usleep(i32)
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

define i64 @sleep_and_copy_frames(i32 %microseconds, ptr %step0, ptr %frames) {{
start:
  call i32 @usleep(i32 %microseconds)
  {steps}
  br label %copy
copy:
  %count = phi i64 [0, %start], [%next, %copied]
  %frame = phi ptr [%step{last_step}, %start], [%caller, %copied]
  %to = getelementptr [{frame_words} x i64], ptr %frames, i64 %count
  %result = call i32 @copy_words(ptr %to, ptr %frame, i64 {frame_words})
  %is_whole = trunc i32 %result to i1
  br i1 %is_whole, label %copied, label %done
copied:
  %caller_at = getelementptr i64, ptr %to, i64 {caller}
  %caller = load ptr, ptr %caller_at
  %next = add i64 %count, 1
  %has_room = icmp ult i64 %next, {most_frames}
  br i1 %has_room, label %copy, label %done
done:
  %total = phi i64 [%count, %copy], [%next, %copied]
  ret i64 %total
}}
"""


class FrameReader:
    """The native code, and CPython's list of threads."""

    def __init__(self) -> None:
        from workbench.system.machine_code import compile_ir

        steps = [f"%step{at + 1} = call ptr @follow(ptr %step{at}, i64 {word})" for at, word in enumerate(_LAYOUT.path)]
        sizes = {"frame_words": _FRAME_WORDS, "most_frames": MOST_FRAMES, "caller": _LAYOUT.caller}
        find = compile_ir(_CODE.format(steps="\n  ".join(steps), last_step=len(steps), **sizes))
        self._copy_words = ctypes.PYFUNCTYPE(c_int, c_void_p, c_size_t, c_size_t)(find("copy_words"))
        self._copy_frames = ctypes.CFUNCTYPE(c_size_t, c_int, c_size_t, c_void_p)(find("sleep_and_copy_frames"))
        interpreter = ctypes.PYFUNCTYPE(c_size_t)(("PyInterpreterState_Get", ctypes.pythonapi))()
        find_first = ctypes.PYFUNCTYPE(c_size_t, c_size_t)(("PyInterpreterState_ThreadHead", ctypes.pythonapi))
        self._find_first_state = functools.partial(find_first, interpreter)

    def find_state(self, thread: int) -> int:
        """Return the address of the PyThreadState that holds a thread's identifier, or 0."""
        state, words, seen = self._find_first_state(), (c_uint64 * _STATE_WORDS)(), set()
        while state not in seen and self._copy_words(words, state, _STATE_WORDS):
            if thread in words[:]:
                return int(state)
            seen.add(state)  # a thread that ends meanwhile can leave any pointer behind
            state = words[_NEXT_STATE]
        return 0

    def sleep_and_read(self, sleep_ns: int, state: int) -> list[Position]:
        """Sleep, and return where a thread's frames were on waking, from the innermost."""
        words = (c_uint64 * (MOST_FRAMES * _FRAME_WORDS))()
        end = self._copy_frames(max(sleep_ns, 0) // 1000, state, words) * _FRAME_WORDS
        codes = [word & ~_TAG_BITS for word in words[_LAYOUT.code : end : _FRAME_WORDS]]
        instructions = words[_INSTRUCTION:end:_FRAME_WORDS]
        return [(code, at - code - CodeType.__basicsize__) for code, at in zip(codes, instructions, strict=True)]


@functools.cache
def get_frame_reader() -> FrameReader:
    """Return this process's reader. If CPython's layout is another, what it reads matches no code."""
    return FrameReader()
