"""A walk through a text file, in which profilers' tables and messages are mixed with other output."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from workbench.importers.records import CallTable, ImportedFile, Tool
from workbench.importers.table.headings import Heading, read_heading
from workbench.importers.text_file import COMMENT, Source

LineHandler = Callable[[], object]  # reads on from the line that it was chosen for

_WARNING = re.compile(
    r"==(?:\d+== |={6} )((?:warning|error)\b.*)|==(warning|error)== (.*)|^[\s\"]*(nv_warning\b.*)", re.IGNORECASE
)
_NUMBER = re.compile(r"\b\d+")
_MOST_WARNINGS = _MOST_REMEMBERED = 1000
_BATCH = 1024


class LogFormat(NamedTuple):
    """A kind of text that can be imported, and the function that picks a reader for a line of it."""

    words: tuple[str, ...]  # of which any line that it wants has one, in lower case
    recognise: Callable[["Log", str, Heading | None], LineHandler | None]
    has_comments: bool = False  # the tool itself begins some lines with #


def is_error(warning: str) -> bool:
    """Tell whether a profiler's message is an error rather than a warning."""
    return warning.lower().startswith("error")


def strip_padding(line: str) -> str:
    """Strip the delimiters and quotes that a spreadsheet adds when it makes a row of a message."""
    return line.rstrip(',;\t "').lstrip(',;\t "')


class Log:
    """Offers each line of a text file to some formats, whose readers append what they find to `runs`."""

    def __init__(self, source: Source, formats: Sequence[LogFormat], runs: list[ImportedFile]) -> None:
        self.source, self.runs = source, runs
        self.section = ""  # the tool's last title, where the same table can mean different things
        self.early: dict[str, None] = {}  # warnings that came before any run
        self._formats = formats
        self._unwanted: set[str] = set()
        self._words = re.compile("|".join(["==", "nv_", *(re.escape(word) for each in formats for word in each.words)]))

    def walk(self) -> None:
        """Read the whole file. Lines that hold none of the formats' words are skipped in batches."""
        source, size = self.source, 1
        while lines := source.peek(size):
            text = "\n".join(lines).lower()
            found = self._words.search(text)
            if not found:
                source.skip(len(lines))
                size = min(2 * size, _BATCH)
                continue
            source.skip(text.count("\n", 0, found.start()))
            line, size = next(source), 1
            if not self.take_warning(line) and (handler := self.find_handler(line, source.peek(1))):
                handler()

    def find_handler(self, line: str, following: Sequence[str]) -> LineHandler | None:
        """Find the reader for a line that begins a table or is a profiler's message."""
        if not self._words.search(line.lower()):
            return None
        if COMMENT.match(line) and all(COMMENT.match(each) or not each.strip() for each in following):
            return self._recognise([each for each in self._formats if each.has_comments], line, None)
        # A program may print one line again and again, with other numbers. It is judged once.
        outline = _NUMBER.sub("9", line)
        if outline in self._unwanted:
            return None
        heading = read_heading(line, following[0] if following else "")
        found = self._recognise(self._formats, line, heading)
        if not found and outline != line and len(self._unwanted) < _MOST_REMEMBERED:
            self._unwanted.add(outline)
        return found

    def _recognise(self, formats: Sequence[LogFormat], line: str, heading: Heading | None) -> LineHandler | None:
        """Return the reader from the first of these formats that wants the line."""
        return next(filter(None, (each.recognise(self, line, heading) for each in formats)), None)

    def take_warning(self, line: str) -> bool:
        """Record a line if it is a profiler's warning or error, and tell whether it was."""
        if ("==" in line or "NV_" in line) and (match := _WARNING.search(line)):
            self.warn(strip_padding(match[1] or match[4] or f"{match[2].capitalize()}: {match[3]}"))
            return True
        return False

    def warn(self, text: str) -> None:
        """Record a warning for the latest run, or for the first if none has begun."""
        warnings = self.runs[-1].warnings if self.runs else self.early
        if len(warnings) < _MOST_WARNINGS:
            warnings[text] = None

    def begin(self, tool: Tool) -> ImportedFile:
        """Begin a new run of a tool."""
        self.runs.append(ImportedFile(tool, warnings=self.early))
        self.early, self.section = {}, ""
        return self.runs[-1]

    def current_run(self, tool: Tool) -> ImportedFile:
        """Return the latest run if it is this tool's, and otherwise begin one."""
        return self.runs[-1] if self.runs and self.runs[-1].tool == tool else self.begin(tool)

    def run_for_table(self, tool: Tool) -> ImportedFile:
        """Return the run to which a new table of kernels belongs. Each run has only one."""
        return self.begin(tool) if self.current_run(tool).calls else self.runs[-1]

    def fill(self, tool: Tool, read: Callable[[], CallTable | None]) -> None:
        """Read a table of kernels into the run to which it belongs."""
        run = self.run_for_table(tool)
        run.calls = read()
