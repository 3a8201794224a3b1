"""Says what each bug is and how it is usually cured, and merges the reports that have one cause."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from workbench.analysis.languages import put_in_cpp
from workbench.model.profile import CUDA_CPP, CUPY, TORCH_COMPILE, TRITON, Bug, BugThread, Dim3, Line

_KIND_ORDER = ("barrier", "bounds", "race", "uninitialized")  # a bug of an earlier kind often causes a later one
_SCOPE_ORDER = ("grid", "block", "warp", None)
_SCOPES = {"warp": "within a warp", "block": "between warps", "grid": "between blocks"}
_VERBS = {"load": "reads", "store": "writes", "atomic": "atomically updates", "index": "indexes"}
_IN_NUMBAS_KERNEL = (
    "If this is Numba's own code, as for a ufunc, a reduction or a transpose, the name is Numba's too, and may be of "
    "a slice of your array."
)
_TWICE_IN_A_LOOP = "A loop needs two: one after the writes, and one after the reads."


def merge_bugs(reports: Iterable[Bug]) -> list[Bug]:
    """Return one bug for each cause, with the lines of its other reports, in the order in which to mend them."""
    groups: list[list[Bug]] = []
    for report in reports:
        related = [group for group in groups if any(_have_one_cause(report, member) for member in group)]
        groups = [group for group in groups if group not in related]
        groups.append([member for group in related for member in group] + [report])
    merged = []
    for group in groups:
        best = min(group, key=_rank_report)
        more_lines = {line for member in group for line in member.lines} - set(replace(best, more_lines=()).lines)
        merged.append(replace(best, more_lines=tuple(sorted(more_lines))))
    return sorted(merged, key=lambda bug: (_KIND_ORDER.index(bug.kind), bug.kernel, bug.lines))


def _have_one_cause(first: Bug, second: Bug) -> bool:
    """Tell whether two reports are probably of the same mistake."""
    if first.kind != second.kind:
        return False
    is_one_array = (_strip_field(first.array), first.space) == (_strip_field(second.array), second.space)
    is_other_race = first.kind == "race" and not is_one_array
    if is_other_race and (first.space, first.is_lost_update) != (second.space, second.is_lost_update):
        return False  # it has another cure
    if not set(first.lines).isdisjoint(second.lines):  # also in two kernels that call one device function
        return True
    if first.kernel != second.kernel:
        return False
    if first.circumstance == second.circumstance and first.circumstance in ("dynamic", "locked"):
        return True
    if first.kind == "uninitialized":
        return is_one_array
    if first.kind == "race" and _are_written_together(first, second):
        return is_one_array or not (first.is_lost_update or is_between_stores(first))
    return not first.lines and not second.lines


def _strip_field(array: str) -> str:
    """Return an array's name without any field of its records."""
    return array.partition('["')[0]


def _are_written_together(first: Bug, second: Bug) -> bool:
    """Tell whether two races have one cure, and their writes are on neighbouring lines, as for x, y and z."""
    one, other = first.thread.line, second.thread.line
    if not one or not other or one.file != other.file or abs(one.number - other.number) != 1:
        return False
    return suggest_cure(first) == suggest_cure(second)


def is_between_stores(bug: Bug) -> bool:
    """Tell whether a bug is a race in which neither thread reads."""
    return bug.other is not None and bug.other.action == "store"


def _is_on_one_line(bug: Bug) -> bool:
    """Tell whether both of a bug's threads are on the same line."""
    return bug.other is not None and bug.thread.line is not None and bug.thread.line == bug.other.line


def _rank_report(bug: Bug) -> tuple[object, ...]:
    """Give the key by which the most telling of a bug's reports comes first."""
    # Where a warp's lanes store to one element of an array together, no ordering of its readers would help.
    # In a shared array, such stores are more often those of two steps that lack a barrier.
    is_in_step = (bug.scope, bug.space) == ("warp", "global") or bug.circumstance == "scalar"
    collides = is_between_stores(bug) and _is_on_one_line(bug) and is_in_step
    scope = _SCOPE_ORDER.index(bug.scope)
    return not bug.is_lost_update, not collides, scope, is_between_stores(bug), not bug.lines, bug.lines


def find_added_bugs(before: Sequence[Bug], after: Sequence[Bug]) -> list[Bug]:
    """Return the bugs that a change has added. They are compared by kind and array, since lines may have moved."""
    known = Counter((bug.kind, _strip_field(bug.array)) for bug in before)
    added = []
    for bug in after:
        key = bug.kind, _strip_field(bug.array)
        known[key] -= 1
        if known[key] < 0:
            added.append(bug)
    return added


def name_bug(bug: Bug) -> str:
    """Give a bug's headline, such as "Race between warps on tile"."""
    array = bug.array or (f"{bug.space} memory" if bug.space else "an array")
    if bug.kind == "race":
        return f"{'Lost update' if bug.is_lost_update else 'Race'} {_SCOPES[bug.scope or 'grid']} on {array}"
    if bug.circumstance == "shuffled":
        return "Shuffle from a lane that takes no part"
    if bug.kind == "uninitialized":
        return f"Uninitialised read of {array}"
    if bug.circumstance == "misaligned":
        return f"Misaligned access to {array}"
    if bug.kind == "bounds":
        return f"Index out of bounds in {array}" if bug.axis is not None else f"Access outside {array}"
    if bug.other and bug.other.action == "barrier":
        return "Threads wait at different barriers"
    return "Only part of the block reaches a barrier"


def summarise_bug(bug: Bug) -> str:
    """Give a bug's headline and its place as a sentence. It has no value from the run, so it may be saved."""
    place = f", at {bug.lines[0].file}:{bug.lines[0].number}" if bug.lines else ""
    return f"{name_bug(bug)}, in {bug.kernel}{place}."


def describe_bug(bug: Bug) -> str:
    """Say what happened, with the threads, the lines and the element."""
    if bug.lines or bug.compiler or bug.is_cpp:
        return _describe_event(bug)
    return f"{_describe_event(bug)} {_IN_NUMBAS_KERNEL}"


def _describe_event(bug: Bug) -> str:
    thread, other = bug.thread, bug.other
    who, element, verb = _name_thread(thread, bug).capitalize(), _name_element(bug), _VERBS.get(thread.action)
    where = _name_line(thread.line, None)
    if bug.kind == "barrier" and other:
        elsewhere = f"waits at the one{_name_line(other.line, thread.line)}"
        if other.action == "exit":
            elsewhere = "goes round it and ends"
        elif other.line == thread.line:
            elsewhere = "has come to it through another call"
        return f"{who} waits at the barrier{where}, but {_name_thread(other, bug)} {elsewhere}."
    if other:
        action = "also writes" if other.action == "store" else _VERBS.get(other.action)
        second = f"{_name_thread(other, bug)} {action} it{_name_line(other.line, thread.line)}"
        return f"{who} {verb} {element}{where}, and {second}, with nothing to order the two."
    if bug.circumstance == "shuffled":
        return (
            f"{who} stores a result that is undefined, because the shuffle{where} read a lane that has left, is not in "
            "the mask, or is past the end of the block."
        )
    if bug.kind == "uninitialized":
        return f"{who} {verb} {element}{where}, but nothing has written that {bug.space} memory."
    if bug.axis is not None:
        axis = f"axis {bug.axis} of {bug.array or 'an array'}"
        if not bug.index:
            return f"{who} uses an index that is outside {axis}{where}."
        return f"{who} uses index {bug.index[0]}{where}, but {axis} has length {bug.length}."
    fault = "is not aligned for its type" if bug.circumstance == "misaligned" else "is outside the array"
    return f"{who} {verb} {element}{where}, but that {fault}."


def suggest_cure(bug: Bug) -> str:
    """Give the usual cure for a bug, in the language of its lines."""
    if bug.compiler in (TRITON, TORCH_COMPILE):
        return _suggest_cure_in_triton(bug)
    cure = _suggest_cure_in_numba(bug)
    is_cpp = bug.is_cpp or bug.compiler in (CUDA_CPP, CUPY) or any(line.is_cpp for line in bug.lines)
    return put_in_cpp(cure) if is_cpp else cure


def _suggest_cure_in_triton(bug: Bug) -> str:
    """Give the cure for a program that works on blocks of elements. Its threads and shared memory are Triton's."""
    if bug.compiler == TORCH_COMPILE:
        return (
            "torch.compile wrote this kernel. Look at its line for indices that repeat or are out of range, or for "
            "tensors that share memory, and compare the results with those of eager mode."
        )
    if bug.kind == "barrier":
        return (
            "Move any tl.debug_barrier() out of the branch or loop, so that all the program's threads reach it. Use "
            "mask= or tl.where for what differs between elements."
        )
    if bug.space in ("shared", "local") or bug.circumstance == "shuffled":
        return (
            "Triton arranges shared memory, local memory and shuffles itself. Check any tl.inline_asm_elementwise, "
            "and see whether the results change with num_warps or num_stages."
        )
    if bug.circumstance == "misaligned":
        return "Check what tl.multiple_of and tl.max_contiguous promise, and where the tensor's view starts."
    if bug.kind == "bounds":
        return (
            "Give the tl.load, tl.store or atomic a mask= that tests each axis, such as mask=offsets < n, since the "
            "last block reaches past the end. Check the strides too."
        )
    if bug.kind == "uninitialized":
        return (
            "torch.empty does not clear its memory. Start from torch.zeros, or leave out the unwritten elements with "
            "mask= and other=."
        )
    return _suggest_cure_for_race_in_triton(bug)


def _suggest_cure_for_race_in_triton(bug: Bug) -> str:
    if bug.is_lost_update:
        return (
            "Give each program offsets of its own. If elements must be shared, update them with tl.atomic_add, "
            "tl.atomic_min, tl.atomic_max or tl.atomic_cas, in place of tl.load and tl.store."
        )
    if bug.circumstance == "locked":
        return (
            "Take the lock with tl.atomic_cas, call tl.debug_barrier() before tl.atomic_xchg releases it, and hold "
            "the same lock for every access to the element."
        )
    if bug.circumstance == "aliased":
        return _suggest_cure_for_race(bug)
    if bug.other and "atomic" in (bug.thread.action, bug.other.action):
        between = "in another launch" if bug.scope == "grid" else "beyond a tl.debug_barrier()"
        return (
            "If both are updates, use tl.atomic_add or its like for both. Clearing the element, or reading the "
            f"result, belongs {between}."
        )
    if is_between_stores(bug):
        return (
            "Make the offsets of tl.store differ, within a program and between programs. Leave out the repeats with "
            "mask=, or combine them with tl.atomic_add."
        )
    if bug.scope == "grid":
        return (
            "Programs run in any order, and tl.debug_barrier() orders only one. Split the work into two launches, or "
            "store to a second tensor."
        )
    return (
        "A program's elements are spread over its threads. Put tl.debug_barrier() between the tl.store and the "
        "tl.load, and in a loop also before the element is stored again."
    )


def _suggest_cure_in_numba(bug: Bug) -> str:
    if bug.kind == "race":
        return " ".join(filter(None, (_suggest_cause_of_race(bug), _suggest_cure_for_race(bug))))
    if bug.circumstance == "shuffled":
        return (
            "Make the block a multiple of 32 threads, and let all of them reach the shuffle: give those past the end "
            "of the data a neutral value, such as 0 for a sum. Or use a shuffled value only if its lane takes part."
        )
    if bug.circumstance == "misaligned":
        return "Start the view or the field at a multiple of its element's size."
    if bug.circumstance == "dynamic":
        return (
            "Check the index, and the size of the dynamic shared memory: the launch's fourth number is in bytes, as in "
            "kernel[blocks, threads, 0, count * itemsize]."
        )
    if bug.kind == "bounds":
        return (
            "Test the index against that axis's length before using it. A grid that is rounded up has spare threads, "
            "a neighbour at the edge lies outside, and rows and columns are easily swapped."
        )
    if bug.kind == "barrier":
        return (
            "Move cuda.syncthreads() out of the branch or loop, so that every thread of the block reaches the same "
            "call equally often. Keep only the work under the condition."
        )
    if bug.space == "shared":
        return (
            "Shared memory starts with leftovers. Write each element that is read, then call cuda.syncthreads(). "
            "Threads that are past the end of the data must write theirs too, and not return before that."
        )
    if bug.space == "local":
        return "Nothing promises that a local array starts cleared. Write each element before reading it."
    if bug.kernel.startswith("__gufunc_"):
        return (
            "A gufunc's output is not cleared, and neither is cuda.device_array. Write each element before reading it."
        )
    return (
        "cuda.device_array does not clear its memory. Start from cuda.to_device(np.zeros(...)), or make sure that an "
        "earlier kernel or copy writes every element that is read."
    )


def _suggest_cause_of_race(bug: Bug) -> str:
    """Name the mistake that may have given two threads one element, or return "" if nothing points to one."""
    if bug.circumstance == "dynamic":
        return (
            "All dynamic shared arrays start at the same address. If these two are meant to be separate, slice the "
            "second so that it starts where the first ends."
        )
    thread, other = bug.thread, bug.other
    if other and _is_on_one_line(bug) and (bug.is_lost_update or is_between_stores(bug)) and bug.space == "global":
        is_one_column = (thread.thread[0], thread.block[0]) == (other.thread[0], other.block[0])
        if is_one_column and not bug.circumstance:
            return "These threads have the same x, so check that the index uses every axis of the launch."
    return ""


def _suggest_cure_for_race(bug: Bug) -> str:
    """Give the usual cure for a race."""
    if bug.is_lost_update:
        return (
            "If the threads are meant to share the element, update it with cuda.atomic.add, min, max or cas. If not, "
            "as with a random state, give each thread its own."
        )
    if bug.circumstance == "locked":
        return (
            "Call cuda.threadfence() after taking the lock and before releasing it, and hold the same lock for every "
            "access to the element."
        )
    if bug.circumstance == "aliased":
        return (
            f"The arguments {bug.array.replace('/', ' and ')} share their memory in this launch. Pass separate arrays."
        )
    if bug.other and "atomic" in (bug.thread.action, bug.other.action):
        between = "in another launch" if bug.scope == "grid" else "beyond a cuda.syncthreads()"
        if bug.circumstance == "cooperative":
            between = "beyond a grid.sync()"
        cure = f"If both are updates, make both atomic. Clearing the element, or reading the result, belongs {between}."
        if bug.other.action == "load":
            return (
                f"{cure} To take a slot from a counter, use the value that the atomic returns. If an older value does "
                "no harm, read it with cuda.atomic.add(array, index, 0)."
            )
        return cure
    if is_between_stores(bug):
        return (
            "Give each thread an element of its own, or let only one thread write it, or use an atomic. A thread's "
            "scratch values belong in a local array, and a result is cleared before the launch that sets it."
        )
    if bug.circumstance == "cooperative":
        return f"Put grid.sync() between the two accesses. {_TWICE_IN_A_LOOP}"
    if bug.scope == "grid":
        return (
            "cuda.syncthreads() orders only one block. Split the work into two launches, or write to a second array. "
            "A lock or a flag needs cuda.threadfence() before the atomic that releases it."
        )
    cure = f"Put cuda.syncthreads() between the two accesses. {_TWICE_IN_A_LOOP}"
    if _is_on_one_line(bug):
        cure = (
            "Put cuda.syncthreads() between the steps that run this line, outside any branch. If threads read what "
            "others write in the same step, read into a variable, call cuda.syncthreads(), and then write."
        )
    if bug.scope == "warp":
        return f"{cure} A warp's lanes need not run in step; among them, cuda.syncwarp() is enough."
    return cure


def _name_element(bug: Bug) -> str:
    """Name the element as the source does, if that is known."""
    array = bug.array or f"{bug.space} memory".strip()
    if bug.index:
        return f"{array}[{', '.join(map(str, bug.index))}]"
    if bug.offset_bytes is not None:
        return f"byte {bug.offset_bytes} of {array}"
    return f"an element of {array}"


def _name_thread(thread: BugThread, bug: Bug) -> str:
    """Name one of a bug's threads, and its block."""
    both = bug.thread, bug.other or bug.thread
    position = _format_position(thread.thread, [each.thread for each in both])
    return f"thread {position} of block {_format_position(thread.block, [each.block for each in both])}"


def _format_position(position: Dim3, beside: Sequence[Dim3]) -> str:
    """Write a thread's or block's index, without the last dimensions if they are 0 in all those beside it."""
    count = max((axis + 1 for each in beside for axis in range(3) if each[axis]), default=1)
    return str(position[0]) if count == 1 else str(position[:count])


def _name_line(line: Line | None, beside: Line | None) -> str:
    """Say " on line N", with the file if it differs from that of a line already named."""
    if not line:
        return ""
    return f" on line {line.number}" + (f" of {line.file}" if beside and beside.file != line.file else "")
