"""A Chrome trace's events, decoded a block at a time so that the file is never in memory whole."""

import contextlib
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TextIO

import msgspec
from msgspec import Meta, Struct, field

from workbench.importers.text_file import Unreadable
from workbench.model.file import GZIP_MAGIC

MAX_BYTES = 4 * 2**30  # unpacked
TOO_LARGE = f"it is over the limit of {MAX_BYTES // 2**30} GiB for a trace. Profile fewer steps, or without with_stack"

_BLOCK = 2**17  # characters
_LONGEST_PART = 2**24  # an event, or what comes before or after the events
_HEAD = 2**16
_OWN = ('{"format":"gpuwb"', '{"displayTimeUnit":"ns","traceEvents"')  # a profile, and gpuwb's timeline for Perfetto
_OBJECT = re.compile(r'\s*\{.*?"(?:traceEvents|deviceProperties|computeProperties)"\s*:', re.DOTALL)
_ARRAY = re.compile(r'\s*\[(?=\s*\{[^\[\]]*?"ph"\s*:)')  # the events alone, as PyTorch 1.8 and autograd write them
_EVENTS = re.compile(r'"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(r'\}\s*,\s*(?=\{\s*")')
_LAST_BETWEEN_EVENTS = re.compile(f".*({_BETWEEN_EVENTS.pattern})", re.DOTALL)
_SEPARATOR = re.compile(r"[\s,]*")
_NOT_A_VALUE = re.compile(r'(?<=":)\s*+(?:-?inf|-?nan|N/A)?(?=\s*+[,}])')
_HOST_CATEGORY = re.compile(r'"cat"\s*:\s*"(?:python_function|cpu_op|user_annotation|Operator)"')
_CUT_OFF = "it is cut off among its events. The program may have ended before the profiler had written them all"

_Microseconds = Annotated[float, Meta(gt=-(2**53), lt=2**53)]


class Arguments(Struct, gc=False):
    """The arguments that gpuwb reads. Those with no type have names that other events use for other things."""

    correlation: int | None = None  # shared by a launch call and the work that it started
    operator: int | None = field(default=None, name="External id")  # shared by an operator and the work that it started
    old_operator: int | None = field(default=None, name="external id")
    device: Any = None
    stream: Any = None
    grid: Any = None
    block: Any = None
    registers: int | None = field(default=None, name="registers per thread")
    shared_bytes: int | None = field(default=None, name="shared memory")
    size_bytes: Any = field(default=None, name="bytes")
    source: Any = field(default=None, name="src kind")
    destination: Any = field(default=None, name="dst kind")


class Event(Struct, gc=False):
    """One event. Its times are in microseconds."""

    phase: str = field(default="", name="ph")
    category: str = field(default="", name="cat")
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    start_us: _Microseconds | None = field(default=None, name="ts")
    duration_us: _Microseconds | None = field(default=None, name="dur")
    args: Arguments | None = None


_DECODER = msgspec.json.Decoder(list[Event], strict=False)
_LENIENT_DECODER = json.JSONDecoder(strict=False)  # Kineto leaves control characters in strings


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a trace as text, whether or not it is gzipped."""
    with path.open("rb") as file:
        opener = gzip.open if file.read(2) == GZIP_MAGIC else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as text:
            yield text
    except EOFError as error:
        raise Unreadable("its gzip data is cut off") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise Unreadable(f"its gzip data is damaged: {error}") from error


def is_trace(path: Path) -> bool:
    """Tell from a file's beginning whether it is a Chrome trace of another tool's."""
    try:
        with open_text(path) as text:
            head = text.read(_HEAD)
    except Unreadable:
        return False
    return not head.startswith(_OWN) and bool(_OBJECT.match(head) or _ARRAY.match(head))


def _convert(fields: object) -> list[Event]:
    """Make an event of what `json` decoded. Encoding it again refuses text that a profile could not hold."""
    return _DECODER.decode(msgspec.json.encode([fields]))


class EventReader:
    """Reads a trace's events in batches, and keeps the text round them, which describes the run."""

    def __init__(self, file: TextIO) -> None:
        self.damaged = 0  # events of the host that were skipped, since they are not valid JSON
        self._file = file
        self._text = ""  # read, and not yet decoded
        self._size = 0
        self._line = 1  # on which `_text` begins
        self._surroundings = ""

    def batches(self) -> Iterator[list[Event]]:
        """Yield every event, in the file's order."""
        self._read_opening()
        has_ended = False
        while not has_ended:
            has_more = self._read_block()
            events = self._decode_block()
            if not events:
                events, has_ended = self._decode_singly(has_more)
            yield events
        while self._read_block():
            pass
        if _EVENTS.search(self._text):
            raise Unreadable("it holds several traces, one after another. Give each a file of its own")
        self._surroundings += self._text

    def member(self, name: str) -> Any:
        """Return one of the trace's members other than its events, or None. Call it after `batches`.

        Each is decoded alone, since a program can add metadata that is not valid JSON.
        """
        if match := re.search(rf'"{name}"\s*:\s*', self._surroundings):
            with contextlib.suppress(ValueError, RecursionError):
                value, _ = _LENIENT_DECODER.raw_decode(self._surroundings, match.end())
                return msgspec.json.decode(msgspec.json.encode(value))
        return None

    def _read_block(self) -> bool:
        """Add a block of the file to the text, and tell whether there was one."""
        if len(self._text) > _LONGEST_PART:
            raise Unreadable(f"no event ends within the limit of {_LONGEST_PART:,} characters", self._line)
        block = self._file.read(max(_BLOCK, len(self._text)))
        self._size += len(block)
        if self._size > MAX_BYTES:
            raise Unreadable(TOO_LARGE)
        self._text += block
        return bool(block)

    def _take(self, length: int) -> None:
        self._line += self._text.count("\n", 0, length)
        self._text = self._text[length:]

    def _read_opening(self) -> None:
        """Read up to the first event."""
        while not (opening := _ARRAY.match(self._text) or _EVENTS.search(self._text)):
            if not self._read_block():
                raise Unreadable("it has no traceEvents; it may be cut off")
        self._surroundings = self._text[: opening.end()]
        self._take(opening.end())

    def _decode_block(self) -> list[Event]:
        """Decode the text up to its last event in one call. Give no events if that is not a valid list of them."""
        if not (last := _LAST_BETWEEN_EVENTS.match(self._text)):
            return []
        try:
            events = _DECODER.decode(f"[{self._text[: last.start(1) + 1]}]")
        except (msgspec.DecodeError, RecursionError):
            return []
        self._take(last.end())
        return events

    def _decode_singly(self, has_more: bool) -> tuple[list[Event], bool]:
        """Decode the text's events one by one, and tell whether their list has ended."""
        text, events, start = self._text, list[Event](), 0
        while True:
            separator = _SEPARATOR.match(text, start)
            assert separator
            start = separator.end()
            if text.startswith("]", start):
                self._take(start + 1)
                return events, True
            try:
                fields, end = _LENIENT_DECODER.raw_decode(text, start)
                events += _convert(fields)
            except (ValueError, RecursionError, msgspec.ValidationError):
                following = _BETWEEN_EVENTS.search(text, start)
                if not following and not has_more:
                    raise Unreadable(_CUT_OFF) from None
                if not following:  # the rest of the event is in the next block
                    self._take(start)
                    return events, False
                end = following.start() + 1
                events += self._mend(start, end)
            start = end

    def _mend(self, start: int, end: int) -> list[Event]:
        """Decode an event that is not valid JSON, or skip it if it is the host's.

        Versions of Kineto write `inf` or nothing for a value, and leave backslashes and quotes in names unescaped.
        """
        text = self._text[start:end]
        try:
            fields = _LENIENT_DECODER.decode(_NOT_A_VALUE.sub("null", text.replace("\\", "/")))
            return _convert(fields)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            if _HOST_CATEGORY.search(text) and text.count('"cat"') == 1:
                self.damaged += 1
                return []
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            line = self._line + self._text.count("\n", 0, start)
            raise Unreadable(f"an event is damaged: {cause}", line) from error
