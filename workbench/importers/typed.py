"""A table typed by hand: a column of kernels, and any others."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from workbench.importers.headings import MOST_ALIGNED, Heading, folded, name_and_unit, spaced
from workbench.importers.launches import roles
from workbench.importers.log import Format, Handler, Log
from workbench.importers.naming import own_name
from workbench.importers.numbers import ABSENT
from workbench.importers.records import API_CALL, Launch, Tool
from workbench.importers.source import Unreadable
from workbench.importers.tables import Table
from workbench.importers.typed_checks import check_figures, without_totals
from workbench.importers.units import known_unit
from workbench.importers.wide import TOTALS, Layout, read_calls

TOOL = Tool("a table", "type a heading such as kernel,duration,gld_efficiency and rows such as scale,10ms,88%")

_NAMES = (
    *(f"kernel{rest}" for rest in ("", "name", "s")),
    *("name", "function", "method"),
    *(f"kernel{rest}" for rest in ("id", "#", "no", "no.", "number")),
)
_TIME = r"(?:(?:gpu|cuda|kernel|run|exec|execution|elapsed)?(?:time|duration)|elapsed)"
_MEAN = r"(?:mean|avg|average)"
_MEANINGS = {  # each a pattern for the letters of a title
    "total_time_ns": rf"(?:total)?{_TIME}(?:total)?|total",
    "mean_time_ns": rf"{_MEAN}|{_MEAN}{_TIME}|{_TIME}{_MEAN}|{_MEAN}?{_TIME}(?:per)?(?:call|launch|invocation)",
    **{f"{end}_time_ns": rf"{end}(?:imum)?{_TIME}?" for end in ("min", "max")},
    "calls": r"(?:n|no|num|number)?(?:of)?(?:calls|invocations|instances|launches|executions)|(?:call|launch)?count",
    "gld_transactions": r"(?:load)?transactions|transactioncount",
    "gst_transactions": r"storetransactions",
    "registers_per_thread": r"registers",
}
_MEANING = re.compile("|".join(f"(?P<{meaning}>{pattern})" for meaning, pattern in _MEANINGS.items()))
_TOTAL = re.compile(
    r"\W*(?:(?:grand |sub)?totals?(?: .*)?|overall|whole program|weighted (?:mean|average|avg))\W*", re.IGNORECASE
)
_DESCRIBED = ("grid", "block", "device", "run")
_UNMATCHED = ["?"]  # cells beyond the heading's get a row refused
_WORDS = re.compile(r'"[^"]*"|\S+')


def _recognise(log: Log, line: str, heading: Heading | None) -> Handler | None:
    """Spaces may lie within titles as well as between them, so the reading that knows most columns wins."""
    if heading and heading.delimiter and _known(heading):
        return partial(_read, log, _closed_up(heading) if heading.delimiter == "\t" else heading)
    words = _words(line)[:MOST_ALIGNED]
    options = (Heading(tuple(titles)) for titles in (spaced(line), _phrases(words), words))
    if not _known(titled := max(options, key=_known)):
        return None
    return partial(_read, log, replace(titled, split=lambda lines: [_cells(each, line, titled) for each in lines]))


def _closed_up(heading: Heading) -> Heading:
    """Several tabs in a row may be there only to line the columns up."""
    if not heading.titles[0]:
        return heading
    titles = tuple(filter(None, heading.titles))
    is_spread = heading.titles[: len(titles)] != titles

    def split(lines: list[str]) -> Sequence[Sequence[str]]:
        rows = heading.split(lines)
        return [list(filter(None, row)) if is_spread or any(row[len(titles) :]) else row for row in rows]

    return Heading(titles, split, heading.delimiter)


def _phrases(words: Sequence[str]) -> list[str]:
    titles: list[str] = []
    for word in words:
        both = " ".join([*titles[-1:], word])
        if titles and (
            folded(both) in _NAMES or (folded(titles[-1]) not in _NAMES and (_meaning(both) or own_name(both)))
        ):
            titles[-1] = both
        else:
            titles.append(word)
    return titles


def _meaning(title: str) -> str:
    name, unit = name_and_unit(title)
    match = _MEANING.fullmatch(re.sub(r"[#./()]", "", folded(name)))
    return (match.lastgroup or "") if match and unit != "%" else ""


def _known(heading: Heading) -> int:
    """How many columns of figures are understood, if there is a column of kernels."""
    if heading.place(*_NAMES) is None or any(len(title) > 100 for title in heading.titles):
        return 0
    known = [_meaning(title) or title * own_name(title) for title in heading.titles]
    is_prose = not heading.delimiter and not known[0] and heading.names[0] not in (*_NAMES, "#", "id")
    return 0 if is_prose else len(set(known) - {""})


def _words(line: str) -> list[str]:
    """A unit belongs to the word before it."""
    words: list[str] = []
    for word in _WORDS.findall(line):
        if words and known_unit(word.strip("()[]")) and (words[-1][-1].isdigit() or word[0] in "([%"):
            words[-1] += " " + word
        else:
            words.append(word)
    return [word.strip('"') for word in words]


def _is_figure(word: str) -> bool:
    return bool(re.match(r"[+.]?\d", word) or ABSENT.fullmatch(word))


def _cells(line: str, heading_line: str, heading: Heading) -> Sequence[str]:
    width, name = len(heading.titles), heading.place(*_NAMES) or 0
    if len(cells := spaced(line)) == width:
        return [cell.strip('"') for cell in cells]
    words = _words(line)
    if len(words) == width and (len(cells) == 1 or all(map(_is_figure, words[:name] + words[name + 1 :]))):
        return words
    if not any(word[:1].isdigit() for word in words[1:]) or line.lstrip().startswith("#"):
        return ()
    if len(words) > width:  # the name has spaces, unless a number does
        end = name + len(words) - width + 1
        is_numbered = words[name].lower() == "kernel" and end == name + 2
        if is_numbered or not any(re.fullmatch(r"[\d.,]+ ?\D{0,3}", word) for word in words[name + 1 : end]):
            return [*words[:name], " ".join(words[name:end]), *words[end:]]
        return [*words, *_UNMATCHED * width]
    row = [""] * width  # some cells are blank, so each of the others goes to the one title that it lies under
    titles, reached = [], 0
    for title in heading.titles:
        start = heading_line.find(title.split(" ")[0], reached)
        titles.append((start, reached := start + len(title)))
    for cell in re.finditer(r"\S+(?: \S+)*", line):
        under = [at for at, (start, end) in enumerate(titles) if start < cell.end() and cell.start() < end]
        if len(under) != 1 or row[under[0]]:
            return [*words, *_UNMATCHED * width]
        row[under[0]] = cell[0]
    return row


def _kind(launch: Launch) -> str:
    if launch.name.startswith("# "):
        return "comments"
    return TOTALS if _TOTAL.fullmatch(launch.name) else "API calls" if API_CALL.fullmatch(launch.name) else ""


def _read(log: Log, heading: Heading) -> None:
    run, name = log.unfilled(TOOL), heading.place(*_NAMES) or 0
    described = {place for role, place in roles(heading).items() if role.startswith(_DESCRIBED)}
    figures = {
        place: _meaning(title)
        for place, title in enumerate(heading.titles)
        if place != name and place not in described and title
    }
    titles = [figures[place] or heading.titles[place].lower() for place in figures]
    if twice := next((title for title in titles if titles.count(title) > 1), None):
        same = [heading.titles[place] for place, title in zip(figures, titles, strict=True) if title == twice]
        raise Unreadable(f"it is ambiguous which column is meant: {' or '.join(same)}. Rename one", log.source.number)
    if "calls" in titles and (vague := heading.place("duration", "time")) is not None:
        title = name_and_unit(heading.titles[vague])[0]
        run.notes.append(f"{title} is taken to cover all of a kernel's calls. If it is for one, name it mean {title}.")
    if "mean_time_ns" in titles and "calls" not in titles:
        run.notes.append("There is no column of calls, so each row counts as one call.")
    anchor = next(place for place, title in enumerate(heading.titles) if _meaning(title) or own_name(title))
    table = Table(log, heading, anchor, least=max(name + 1, 2))
    if calls := read_calls(table, Layout(name, figures, "comma", kinds=_kind)):
        run.calls = without_totals(calls)
        check_figures(run.calls)
    table.note_skipped(table.strays)
    if 1 < len(heading.split([log.source.unterminated])[0]) <= max(figures) and not log.source.peek(1):
        run.notes.append("The last row lacks some cells, so the file may be cut off.")


FORMAT = Format(("kernel", "name", "function", "method"), _recognise)
