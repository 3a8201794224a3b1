"""The host's side of a trace: the operator, the range and the Python function in which each kernel was launched."""

import functools
import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from workbench.importers.pytorch.events import Event
from workbench.importers.records import Callers, Labels
from workbench.importers.table.numbers import Places, Values
from workbench.model.host import MOST_RANGES, OPERATOR, PYTHON_FUNCTION, NvtxRange, generalise_range_name
from workbench.model.timeline import EVENT

_NONE = -1
_BACKWARD = re.compile(r"autograd::engine::|\w+Backward\d*$")
_FRAME = re.compile(r"(?P<path>[^<].*\.py|<ipython-input-[\w-]+>)\((?P<line>\d+)\): (?P<function>[\w.<>]+)")
# Some versions leave a path's backslashes unescaped, so that JSON reads them with the next letter.
_FROM_WINDOWS = str.maketrans({"\\": "/", "\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t"})
_LIBRARY_PATH = re.compile(r"(?:site|dist)-packages/|/lib/python\d|torchinductor_", re.IGNORECASE)
# A trace's paths are cut at `sys.path`. The three that are left out are far more often the user's files or folders.
_LIBRARIES = (sys.stdlib_module_names - {"code", "profile", "trace"}) | {"torch", "triton", "typing_extensions"}


class _Spans:
    """Events of one kind, in compact columns."""

    def __init__(self) -> None:
        self.names: dict[str, int] = {}
        self._values = array("d")

    def add(self, name: str, thread: int, event: Event, identity: int | None = None) -> None:
        """Add an event. `identity` is the number by which the GPU's work refers to it."""
        number = self.names.setdefault(name, len(self.names))
        known = identity if identity and 0 < identity < 2**53 else _NONE
        self._values.fromlist([number, thread, event.start_us or 0, event.duration_us or 0, known])

    @property
    def rows(self) -> np.ndarray:
        """A record for each event."""
        columns = [(name, float) for name in ("name", "thread", "start_us", "duration_us", "identity")]
        return np.frombuffer(self._values, columns)

    def find(self, identities: Values) -> Places:
        """Find the row that has each of these identities, or -1."""
        known = self.rows["identity"]
        if not known.size:
            return np.full(len(identities), _NONE)
        order = np.argsort(known, kind="stable")
        places = order[np.searchsorted(known, identities, sorter=order).clip(max=len(known) - 1)]
        return np.where((known[places] == identities) & (identities > 0), places, _NONE)


class HostEvents:
    """Gathers the host's events, and then says where each piece of the GPU's work came from."""

    def __init__(self) -> None:
        self._threads: dict[tuple[object, object], int] = {}  # by process and thread, as the file spells them
        self._thread_numbers: dict[tuple[str, str], int] = {}
        self._calls, self._operators, self._ranges, self._functions = _Spans(), _Spans(), _Spans(), _Spans()
        self.handlers: dict[str, Callable[[Event], None]] = {  # by category, new and old
            **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), self._add_call),
            **dict.fromkeys(("cpu_op", "Operator"), self._add_operator),
            "user_annotation": self._add_range,
            "python_function": self._add_function,
        }

    @property
    def has_calls(self) -> bool:
        """Whether the trace has calls of CUDA's API."""
        return bool(self._calls.names)

    @property
    def is_merged(self) -> bool:
        """Whether several processes made API calls. Each numbers its own, so the numbers then identify nothing."""
        calling = set(np.unique(self._calls.rows["thread"]).tolist())
        return len({process for (process, _), number in self._thread_numbers.items() if number in calling}) > 1

    def _thread(self, event: Event) -> int:
        key = event.pid, event.tid
        if key not in self._threads:
            spelled = str(event.pid), str(event.tid)
            self._threads[key] = self._thread_numbers.setdefault(spelled, len(self._thread_numbers))
        return self._threads[key]

    def _add_call(self, event: Event) -> None:
        self._calls.add("", self._thread(event), event, event.args.correlation if event.args else None)

    def _add_operator(self, event: Event) -> None:
        if "#" in event.name:  # a step, which is listed as an operator before PyTorch 1.12
            self._add_range(event)
        else:
            self._operators.add(event.name, self._thread(event), event, event.args.operator if event.args else None)

    def _add_range(self, event: Event) -> None:
        self._ranges.add(generalise_range_name(event.name), self._thread(event), event)

    def _add_function(self, event: Event) -> None:
        if name := _describe_function(event.name):
            self._functions.add(name, self._thread(event), event)

    def find_callers(self, correlations: Values, operator_ids: Values, origin_us: float) -> Callers:
        """Find the callers of the work that has these numbers. The ranges' times will count from `origin_us`."""
        operators = self._operators.find(operator_ids)
        calls = self._calls.find(correlations)
        # Some launch calls are not traced, such as Triton's in older versions. The operator's middle stands in.
        middles_us = (
            _pick(self._operators, "start_us", operators) + _pick(self._operators, "duration_us", operators) / 2
        )
        times_us = np.where(calls >= 0, _pick(self._calls, "start_us", calls), middles_us)
        threads = np.where(calls >= 0, _pick(self._calls, "thread", calls), _pick(self._operators, "thread", operators))

        backward = [number for name, number in self._operators.names.items() if _BACKWARD.match(name)]
        backward_threads = np.unique(self._operators.rows["thread"][np.isin(self._operators.rows["name"], backward)])
        functions = _Nesting(self._functions).find_innermost(threads, times_us, backward_threads)
        labels = {
            OPERATOR: Labels(list(self._operators.names), _pick(self._operators, "name", operators).astype(int)),
            PYTHON_FUNCTION: Labels(list(self._functions.names), _pick(self._functions, "name", functions).astype(int)),
        }

        nesting = _Nesting(self._ranges)
        ranges, numbers, track = _group_ranges(self._ranges, nesting, origin_us)
        return Callers(labels, ranges, numbers[nesting.find_innermost(threads, times_us, backward_threads)], track)


def _pick(spans: _Spans, column: str, places: Places) -> Values:
    """Take a column's values at these places, and -1 where the place is -1."""
    values: Values = np.append(spans.rows[column], _NONE)[places]
    return values


@functools.lru_cache(2**14)
def _describe_function(frame: str) -> str:
    """Turn `model.py(12): forward` into `forward (model.py:12)`, or into "" if it is PyTorch's or Python's own."""
    match = _FRAME.fullmatch(frame.translate(_FROM_WINDOWS))
    if not match or _LIBRARY_PATH.search(match["path"]) or re.split(r"[/.]", match["path"])[0] in _LIBRARIES:
        return ""
    file = match["path"].rpartition("/")[2]
    if match["function"] == "<module>":  # whose line is only where profiling began
        return f"the top level of {file}"
    return f"{match['function']} ({file}:{match['line']})"


class _Nesting:
    """How spans lie inside one another on each thread."""

    def __init__(self, spans: _Spans) -> None:
        rows = spans.rows
        self.order: list[int] = np.lexsort((-rows["duration_us"], rows["start_us"], rows["thread"])).tolist()
        self.parents = [_NONE] * len(rows)
        self._changes: dict[int, list[tuple[float, int]]] = defaultdict(list)  # by thread: its new innermost span
        threads, starts = rows["thread"].astype(int).tolist(), rows["start_us"].tolist()
        ends = (rows["start_us"] + rows["duration_us"]).tolist()
        stacks: dict[int, list[int]] = defaultdict(list)

        def close_spans(thread: int, time_us: float) -> None:
            stack, changes = stacks[thread], self._changes[thread]
            while stack and ends[stack[-1]] <= time_us:
                end_us = max(ends[stack.pop()], changes[-1][0])  # a span can end before one that began in it
                changes.append((end_us, stack[-1] if stack else _NONE))

        for span in self.order:
            thread = threads[span]
            close_spans(thread, starts[span])
            if stacks[thread]:
                self.parents[span] = stacks[thread][-1]
            stacks[thread].append(span)
            self._changes[thread].append((starts[span], span))
        for thread in stacks:
            close_spans(thread, np.inf)

    def find_innermost(self, threads: Values, times_us: Values, backward_threads: Values) -> Places:
        """Find the innermost span of each thread at each time, or -1.

        PyTorch runs the backward pass on threads of its own. Outside their own spans they take the main thread's.
        """
        found = np.full(len(threads), _NONE)
        for thread in self._changes:
            own = threads == thread
            found[own] = self._look_up(thread, times_us[own])
        others = [thread for thread in self._changes if thread not in backward_threads]
        if others:
            main = max(others, key=lambda thread: len(self._changes[thread]))
            borrowing = (found == _NONE) & np.isin(threads, backward_threads)
            found[borrowing] = self._look_up(main, times_us[borrowing])
        return found

    def _look_up(self, thread: int, times_us: Values) -> Places:
        changes_us, spans = np.array([(-np.inf, _NONE), *self._changes[thread]]).T
        found: Places = spans[np.searchsorted(changes_us, times_us, side="right") - 1].astype(int)
        return found


def _group_ranges(spans: _Spans, nesting: _Nesting, origin_us: float) -> tuple[list[NvtxRange], Places, np.ndarray]:
    """Gather the spans of one name inside one parent into a range.

    Returns the ranges, each span's range followed by a -1 for no span, and an event for each span.
    """
    rows, names = spans.rows, list(spans.names)
    span_names = rows["name"].astype(int).tolist()
    ranges: dict[tuple[int, int], int] = {}  # by parent and name
    depths = {_NONE: -1}
    numbers = [_NONE] * (len(rows) + 1)
    kept = []
    for span in nesting.order:
        parent = numbers[nesting.parents[span]]
        key = parent, span_names[span]
        if key in ranges or len(ranges) < MOST_RANGES:
            numbers[span] = ranges.setdefault(key, len(ranges))
            depths[numbers[span]] = depths[parent] + 1
            kept.append(span)
        else:
            numbers[span] = parent
    track = np.empty(len(kept), EVENT)
    track["start_ns"] = ((rows["start_us"][kept] - origin_us) * 1000).clip(-(2**53), 2**53).round()
    track["duration_ns"] = (rows["duration_us"][kept] * 1000).clip(0, 2**53).round()
    track["what"] = [numbers[span] for span in kept]
    track["stream"] = [depths[numbers[span]] for span in kept]
    counts, times_ns = np.bincount(track["what"]), np.bincount(track["what"], track["duration_ns"])
    found = [
        NvtxRange(names[name], None if parent == _NONE else parent, int(counts[number]), int(times_ns[number]))
        for (parent, name), number in ranges.items()
    ]
    return found, np.array(numbers), track
