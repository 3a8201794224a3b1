"""CUPTI's callback, as native code that lets only a few of a kernel's launches through to Python.

A Python callback would slow every launch, and would wait for the GIL while the driver holds the lock for loading a
module. So this one counts launches in a hash table, and keeps the cubins that are loaded in a list.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from ctypes import c_uint64, c_void_p
from enum import IntEnum

from workbench.system.machine_code import compile_ir

NEVER = 2**64 - 1
SLOTS = 2**16
MOST_CUBIN_BYTES = 2**31  # in all. Only eager loading of large libraries comes near it
_EMPTY, _DELETED = 0, 1  # no tag has these values


class Action(IntEnum):
    """What the callback does at a call of a driver function."""

    NONE = 0
    COUNT_LAUNCH = 1  # whose arguments start with the function
    COUNT_LAUNCH_EX = 2  # or with a CUlaunchConfig
    REPORT_EXIT = 3
    REPORT_EXIT_IF_ELF = 4  # that is, if its second argument is a cubin


class Slot(ctypes.Structure):
    """The launches of a function at one shape, or at all the shapes that have no slot of their own."""

    _fields_ = ("tag", c_uint64), ("launches", c_uint64), ("next_reported", c_uint64)


class _State(ctypes.Structure):
    _fields_ = (
        ("slots", Slot * SLOTS),
        ("actions", ctypes.c_uint8 * 1024),  # by callback id
        ("cubins", c_void_p),  # the latest. Each starts with the address of the one before, and then its size
        ("cubin_bytes", c_uint64),
        ("context", c_uint64),  # the only one whose launches count, unless it is 0
    )


# The offsets are those of CUpti_CallbackData, CUpti_ResourceData and CUpti_ModuleResourceData.
_CODE = """
declare ptr @malloc(i64)
declare ptr @memcpy(ptr, ptr, i64)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @Py_DecRef(ptr)
declare i64 @PyThread_get_thread_ident()
declare i32 @PyThreadState_SetAsyncExc(i64, ptr)
@format = private constant [4 x i8] c"IKK\\00"

define void @callback(ptr %user, i32 %domain, i32 %id, ptr %data) {{
  %is_resource = icmp eq i32 %domain, 3
  br i1 %is_resource, label %resource, label %call
resource:
  call void @keep_cubin(ptr %data)
  ret void
call:
  %site = load i32, ptr %data
  %is_exit = icmp eq i32 %site, 1
  %arguments_at = getelementptr i8, ptr %data, i64 16
  %arguments = load ptr, ptr %arguments_at
  %first = load ptr, ptr %arguments
  %second_at = getelementptr i8, ptr %arguments, i64 8
  %action_at = getelementptr i8, ptr inttoptr (i64 {actions} to ptr), i32 %id
  %action = load volatile i8, ptr %action_at
  br i1 %is_exit, label %exit, label %enter
enter:
  %context_at = getelementptr i8, ptr %data, i64 40
  %context = load i64, ptr %context_at
  %wanted_context = load volatile i64, ptr inttoptr (i64 {context} to ptr)
  %takes_any = icmp eq i64 %wanted_context, 0
  %is_wanted = icmp eq i64 %wanted_context, %context
  %counts = or i1 %takes_any, %is_wanted
  %enter_action = select i1 %counts, i8 %action, i8 0
  switch i8 %enter_action, label %done [i8 1, label %launch  i8 2, label %launch_ex]
launch:
  call void @count(i32 %id, ptr %data, ptr %first, ptr %second_at)
  ret void
launch_ex:
  %function = load ptr, ptr %second_at
  %has_config = icmp ne ptr %first, null
  br i1 %has_config, label %count_ex, label %done
count_ex:
  call void @count(i32 %id, ptr %data, ptr %function, ptr %first)
  ret void
exit:
  %status_at = getelementptr i8, ptr %data, i64 24
  %status_pointer = load ptr, ptr %status_at
  %status = load i32, ptr %status_pointer
  %succeeded = icmp eq i32 %status, 0
  %exit_action = select i1 %succeeded, i8 %action, i8 0
  switch i8 %exit_action, label %done [i8 3, label %report  i8 4, label %image]
image:
  %image_at = load ptr, ptr %second_at
  %magic = load i32, ptr %image_at, align 1
  %is_elf = icmp eq i32 %magic, 1179403647
  br i1 %is_elf, label %report, label %done
report:
  call void @report(i32 %id, ptr %data, i64 0)
  ret void
done:
  ret void
}}

; The sizes are the grid's, the block's and that of dynamic shared memory.
define private void @count(i32 %id, ptr %data, ptr %function, ptr %sizes) {{
start:
  %handle = ptrtoint ptr %function to i64
  br label %mix
mix:
  %at = phi i64 [0, %start], [%next, %mix]
  %hash = phi i64 [%handle, %start], [%mixed, %mix]
  %size_at = getelementptr i32, ptr %sizes, i64 %at
  %size = load i32, ptr %size_at
  %wide = zext i32 %size to i64
  %sum = xor i64 %hash, %wide
  %product = mul i64 %sum, -7046029254386353131
  %high = lshr i64 %product, 32
  %mixed = xor i64 %product, %high
  %next = add i64 %at, 1
  %is_mixed = icmp eq i64 %next, 7
  br i1 %is_mixed, label %look_up, label %mix
look_up:
  %tag = or i64 %mixed, -9223372036854775808
  %own = call ptr @find(i64 %tag)
  %has_own = icmp ne ptr %own, null
  br i1 %has_own, label %found, label %by_function
by_function:
  %common = call ptr @find(i64 %handle)
  %has_common = icmp ne ptr %common, null
  br i1 %has_common, label %found, label %report
found:
  %slot = phi ptr [%own, %look_up], [%common, %by_function]
  %launches_at = getelementptr i64, ptr %slot, i64 1
  %launches = atomicrmw add ptr %launches_at, i64 1 monotonic
  %wanted_at = getelementptr i64, ptr %slot, i64 2
  %wanted = load volatile i64, ptr %wanted_at
  %is_wanted = icmp uge i64 %launches, %wanted
  br i1 %is_wanted, label %report, label %done
report:
  call void @report(i32 %id, ptr %data, i64 %tag)
  ret void
done:
  ret void
}}

define private ptr @find(i64 %tag) {{
start:
  %home = lshr i64 %tag, 4
  br label %probe
probe:
  %at = phi i64 [%home, %start], [%next, %other]
  %index = urem i64 %at, {slot_count}
  %slot = getelementptr [3 x i64], ptr inttoptr (i64 {slots} to ptr), i64 %index
  %held = load volatile i64, ptr %slot
  %is_empty = icmp eq i64 %held, 0
  br i1 %is_empty, label %absent, label %other
other:
  %next = add i64 %at, 1
  %is_same = icmp eq i64 %held, %tag
  br i1 %is_same, label %found, label %probe
found:
  ret ptr %slot
absent:
  ret ptr null
}}

; An exception, such as Ctrl-C's, cannot pass through the driver. It is raised again at the thread's next bytecode.
define private void @report(i32 %id, ptr %data, i64 %tag) {{
  %type_at = alloca ptr
  %value_at = alloca ptr
  %traceback_at = alloca ptr
  %gil = call i32 @PyGILState_Ensure()
  %result = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
    ptr inttoptr (i64 {receiver} to ptr), ptr @format, i32 %id, ptr %data, i64 %tag)
  call void @Py_DecRef(ptr %result)
  %has_raised = icmp eq ptr %result, null
  br i1 %has_raised, label %raise, label %done
raise:
  call void @PyErr_Fetch(ptr %type_at, ptr %value_at, ptr %traceback_at)
  %value = load ptr, ptr %value_at
  call void @Py_DecRef(ptr %value)
  %traceback = load ptr, ptr %traceback_at
  call void @Py_DecRef(ptr %traceback)
  %type = load ptr, ptr %type_at
  %thread = call i64 @PyThread_get_thread_ident()
  %threads = call i32 @PyThreadState_SetAsyncExc(i64 %thread, ptr %type)
  call void @Py_DecRef(ptr %type)
  br label %done
done:
  call void @PyGILState_Release(i32 %gil)
  ret void
}}

define private void @keep_cubin(ptr %data) {{
  %module_at = getelementptr i8, ptr %data, i64 16
  %module = load ptr, ptr %module_at
  %size_at = getelementptr i8, ptr %module, i64 8
  %size = load i64, ptr %size_at
  %cubin_at = getelementptr i8, ptr %module, i64 16
  %cubin = load ptr, ptr %cubin_at
  %before = atomicrmw add ptr inttoptr (i64 {cubin_bytes} to ptr), i64 %size monotonic
  %has_room = icmp ult i64 %before, {most_cubin_bytes}
  %has_cubin = icmp ne ptr %cubin, null
  %is_kept = and i1 %has_room, %has_cubin
  br i1 %is_kept, label %allocate, label %done
allocate:
  %node_bytes = add i64 %size, 16
  %node = call ptr @malloc(i64 %node_bytes)
  %has_node = icmp ne ptr %node, null
  br i1 %has_node, label %copy, label %done
copy:
  %kept_size_at = getelementptr i8, ptr %node, i64 8
  store i64 %size, ptr %kept_size_at
  %kept_at = getelementptr i8, ptr %node, i64 16
  %copied = call ptr @memcpy(ptr %kept_at, ptr %cubin, i64 %size)
  br label %push
push:
  %latest = load volatile ptr, ptr inttoptr (i64 {cubins} to ptr)
  store ptr %latest, ptr %node
  %swap = cmpxchg ptr inttoptr (i64 {cubins} to ptr), ptr %latest, ptr %node seq_cst seq_cst
  %is_pushed = extractvalue {{ptr, i1}} %swap, 1
  br i1 %is_pushed, label %done, label %push
done:
  ret void
}}

define ptr @take_cubins() {{
  %latest = atomicrmw xchg ptr inttoptr (i64 {cubins} to ptr), ptr null seq_cst
  ret ptr %latest
}}
"""


class NativeCallback:
    """The callback, with its table. Only one thread at a time may change the table.

    `receiver` is given a callback id, the address of its CUpti_CallbackData, and for a launch its shape's tag. A
    function's own tag is its handle. A launch is reported if it has no slot, or its slot's `next_reported` has come.
    """

    def __init__(self) -> None:
        self.receiver: Callable[[int, int, int], None] | None = None
        self._state, self._receive = _State(), self._pass_on  # the code holds both addresses
        self._slots: dict[int, Slot] = {}
        self._used = 0  # the slots that are not empty
        self.actions = self._state.actions
        places = {name: ctypes.addressof(self._state) + getattr(_State, name).offset for name, *_ in _State._fields_}
        code = _CODE.format(**places, receiver=id(self._receive), slot_count=SLOTS, most_cubin_bytes=MOST_CUBIN_BYTES)
        find_address = compile_ir(code)
        self.address = find_address("callback")
        self._take_cubins = ctypes.CFUNCTYPE(c_void_p)(find_address("take_cubins"))

    def _pass_on(self, callback_id: int, data: int, tag: int) -> None:
        if receiver := self.receiver:
            receiver(callback_id, data, tag)

    def keep_to_context(self, context: int) -> None:
        """Pass over the launches in every other context, or with 0 in none."""
        self._state.context = context

    def get_slot(self, tag: int) -> Slot | None:
        """Return the slot that has a tag."""
        return self._slots.get(tag)

    def add_slot(self, tag: int, next_reported: int = 0) -> Slot | None:
        """Give a tag a slot, which counts the launch that is starting. Returns None if the table is too full."""
        if self._used >= SLOTS // 2:
            return None
        at = tag >> 4
        while (slot := self._state.slots[at % SLOTS]).tag > _DELETED:
            at += 1
        self._used += slot.tag == _EMPTY
        slot.launches, slot.next_reported = 1, next_reported
        slot.tag = tag  # last, since another thread may be looking for it
        added: Slot = self._slots.setdefault(tag, slot)
        return added

    def delete_slot(self, tag: int) -> None:
        """Free a tag's slot, if it has one."""
        if slot := self._slots.pop(tag, None):
            slot.tag = _DELETED

    def clear_slots(self) -> None:
        """Free every slot."""
        if self._used:
            ctypes.memset(self._state.slots, _EMPTY, ctypes.sizeof(self._state.slots))
        self._slots, self._used = {}, 0

    def take_cubins(self) -> Iterator[bytes]:
        """Yield the cubins that have been loaded since the last call, the latest first."""
        node = self._take_cubins()
        while node:
            before, size = (c_uint64 * 2).from_address(node)
            cubin = ctypes.string_at(node + 16, size)
            ctypes.CDLL(None).free(c_void_p(node))
            node = before
            yield cubin


@functools.cache
def get_callback() -> NativeCallback:
    """Return this process's callback. It is never freed, since a thread may be inside it."""
    callback = NativeCallback()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return callback
