"""Finds the user's line in a stack, and the kind of library call that it is in."""

import functools
from collections.abc import Iterable
from types import CodeType, FrameType

from workbench.capture.user_code import is_user_file
from workbench.measure.host_time import HostSite
from workbench.model.host import HostCall
from workbench.recorder.frame_reader import Position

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

NOWHERE = HostSite("", 0, "", "python")  # no thread was in the user's code


class SiteFinder:
    """Finds sites. It keeps each code object that it has seen, so that the object's `id` cannot pass to another."""

    def __init__(self) -> None:
        self._codes: dict[int, tuple[CodeType, int | None]] = {}  # by id, each with its rank
        self._lines: dict[Position, int | None] = {}
        self._is_user_file = functools.cache(is_user_file)  # whose system calls would give the GIL back

    def find_site(self, frame: FrameType | None) -> HostSite:
        """The innermost line of the user's code in a stack."""
        frame, rank = self._leave_libraries(frame)
        return self._make_site(frame.f_code, frame.f_lineno or 0, rank, frame) if frame else NOWHERE

    def find_earlier_site(self, positions: Iterable[Position], frame: FrameType | None) -> HostSite | None:
        """The innermost line of the user's code among a thread's earlier positions. `frame` is its stack now."""
        best = _NOT_A_CALL
        for position in positions:
            code, rank = self._codes.get(position[0], (None, _NOT_A_CALL))
            if rank is not None:
                best = min(best, rank)
            elif code and (line := self._find_line(code, position)):
                return self._make_site(code, line, best, self._leave_libraries(frame)[0])
        return None

    def _leave_libraries(self, frame: FrameType | None) -> tuple[FrameType | None, int]:
        """The innermost frame of the user's code, and the best rank of those under it."""
        best = _NOT_A_CALL
        while frame and (rank := self._rank(frame.f_code)) is not None:
            frame, best = frame.f_back, min(best, rank)
        return frame, best

    def _make_site(self, code: CodeType, line: int, best: int, frame: FrameType | None) -> HostSite:
        """Make a line's site. A compiler or a data loader further out, which has called back, counts as its call.

        An import does not, since a program may do all its work while one of its modules is imported.
        """
        while frame:
            if (rank := self._rank(frame.f_code)) in _CALLING_BACK:
                best = min(best, rank)
            frame = frame.f_back
        return HostSite(code.co_filename, line, code.co_name, _CALLS[best][0] if best < _NOT_A_CALL else "python")

    def _find_line(self, code: CodeType, position: Position) -> int | None:
        if position not in self._lines:
            lines = (line for start, end, line in code.co_lines() if start <= position[1] < end)
            self._lines[position] = next(lines, None)
        return self._lines[position]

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
