"""Finds the user's line in a stack, and the kind of library call that it is in."""

import functools
from collections.abc import Iterable
from types import CodeType

from workbench.capture.user_code import is_user_file
from workbench.measure.host_time import HostSite
from workbench.model.host import HostCall
from workbench.recorder.frame_reader import Position
from workbench.system.stacks import PythonStack, read_own_stack

# What a line is doing, by a part of the path and the name of a library function under it. No names match any.
# The first that matches anywhere in the stack counts.
_CALLS: tuple[tuple[HostCall, str, tuple[str, ...]], ...] = (
    ("start-up", "<frozen importlib", ()),
    ("start-up", "/numba/", ("compile", "compile_device", "_compile_for_args")),
    ("start-up", "/triton/", ("compile", "_do_compile", "_bench", "_init_handles")),
    ("start-up", "/torch/_dynamo/convert_frame.py", ()),
    ("start-up", "/torch/_inductor/", ("compile_fx", "benchmark_all_configs", "precompile")),
    ("start-up", "/torch/cuda/__init__.py", ("_lazy_init",)),
    ("start-up", "/cupy/cuda/compiler.py", ()),
    ("start-up", "/jax/_src/", ("compile", "backend_compile", "trace_to_jaxpr_dynamic")),
    ("start-up", "/warp/", ("load", "build_cuda")),
    ("loader", "/torch/utils/data/", ()),
    ("launch", "/numba/cuda/dispatcher.py", ()),
    ("launch", "/numba/cuda/deviceufunc.py", ()),
    ("launch", "/triton/runtime/", ()),
    ("launch", "/torch/_inductor/runtime/", ()),
    ("allocation", "/numba/cuda/api.py", ("device_array", "device_array_like", "pinned_array", "managed_array")),
    ("copy", "/numba/cuda/api.py", ("to_device",)),
    ("copy", "/numba/cuda/cudadrv/devicearray.py", ("copy_to_device", "copy_to_host", "__getitem__", "__setitem__")),
)
_NOT_A_CALL = len(_CALLS)
_CALLING_BACK = frozenset(at for at, (call, _, _) in enumerate(_CALLS) if at and call in ("start-up", "loader"))

Place = tuple[str, int, str]  # a site's file, line and function
NOWHERE = HostSite("", 0, "", "python")  # no thread was in the user's code


class SiteFinder:
    """Finds sites. It keeps each code object that it has seen, so that the object's `id` cannot pass to another."""

    def __init__(self) -> None:
        self._codes: dict[int, tuple[CodeType, int | None]] = {}  # by id, each with its rank
        self._lines: dict[tuple[int, int], int | None] = {}  # by a code's id, and an offset in it
        self._is_user_file = functools.cache(is_user_file)  # whose system calls would give the GIL back

    def find_site(self, stack: PythonStack) -> HostSite:
        """The innermost line of the user's code in a stack.

        A compiler or a data loader counts even if it is further out and has called back into the user's code. An import
        does not, since a program may do all its work while one of its modules is imported.
        """
        best, place = _NOT_A_CALL, None
        for code, offset in stack:
            rank = self._rank(code)
            if rank is None:
                place = place or (code.co_filename, self._find_line(code, offset) or 0, code.co_name)
            elif rank < best and (place is None or rank in _CALLING_BACK):
                best = rank
        if place is None:
            return NOWHERE
        return HostSite(*place, _CALLS[best][0] if best < _NOT_A_CALL else "python")

    def find_own_site(self) -> HostSite:
        """The site of the thread that calls this."""
        return self.find_site(read_own_stack())

    def find_place(self, positions: Iterable[Position]) -> Place | None:
        """The innermost line among some positions that is in code that is known to be the user's."""
        for code_id, address in positions:
            code, rank = self._codes.get(code_id, (None, None))
            offset = address - code_id - CodeType.__basicsize__  # the bytecode follows the object's fields
            if code and rank is None and (line := self._find_line(code, offset)):
                return code.co_filename, line, code.co_name
        return None

    def list_codes(self, positions: Iterable[Position]) -> list[CodeType]:
        """List the code of those positions that are in code that has been seen."""
        return [self._codes[code_id][0] for code_id, _ in positions if code_id in self._codes]

    def _find_line(self, code: CodeType, offset: int) -> int | None:
        if (key := (id(code), offset)) not in self._lines:
            self._lines[key] = next((line for start, end, line in code.co_lines() if start <= offset < end), None)
        return self._lines[key]

    def _rank(self, code: CodeType) -> int | None:
        """None for the user's code. For a library's, its first matching row of `_CALLS`, or one past the last."""
        if entry := self._codes.get(id(code)):
            return entry[1]
        rank = None if self._is_user_file(code.co_filename) else _match_call(code)
        self._codes[id(code)] = code, rank
        if rank is None:  # a function in it may always have returned before the GIL is given up
            for constant in code.co_consts:
                if isinstance(constant, CodeType):
                    self._rank(constant)
        return rank


def _match_call(code: CodeType) -> int:
    rows = enumerate(_CALLS)
    matches = (at for at, (_, part, names) in rows if part in code.co_filename and (not names or code.co_name in names))
    return next(matches, _NOT_A_CALL)
