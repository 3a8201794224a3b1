"""The `.gpuwb` file: gzipped JSON that names its format and version. Loading one executes nothing."""

import gzip
import math
import os
import zlib
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from workbench.model.errors import WorkbenchError, without_folders
from workbench.model.migration import migrate
from workbench.model.profile import Profile, Run, Search
from workbench.model.sharing import make_shareable
from workbench.model.study import Value
from workbench.model.suffixes import OTHER_SUFFIXES
from workbench.model.validation import find_problems
from workbench.model.writing import find_refusal, write_whole

VERSION = 2
MAX_BYTES = 256 * 2**20  # both on disk and unpacked

GZIP_MAGIC = b"\x1f\x8b"
_OPENING = b'{"format":"gpuwb"'
_LIMIT = f"the limit of {MAX_BYTES // 2**20} MiB for a profile"


class _Envelope(msgspec.Struct):
    format: str
    version: int
    profile: msgspec.Raw = msgspec.Raw(b"null")  # decoded only once the version is known


def save(profile: Profile, path: Path) -> None:
    """Write a profile, whole or not at all. It may replace another profile, but no other kind of file."""
    check_destination(path)
    if problem := next(find_problems(profile), None):
        raise WorkbenchError(f"cannot save {path}: {problem}")
    text = msgspec.json.encode(_Envelope("gpuwb", VERSION, msgspec.Raw(msgspec.json.encode(as_saved(profile)))))
    if len(text) > MAX_BYTES:
        raise WorkbenchError(f"cannot save {path}: it would be over {_LIMIT}")
    write_whole(path, gzip.compress(text, compresslevel=6 if len(text) < 2**23 else 1, mtime=0))


def as_saved(profile: Profile) -> Profile:
    """Return a profile as a file holds it: without the run's data, and with no folders in its parameters."""
    profile = make_shareable(profile)
    return replace(
        profile,
        runs=tuple(_with_params(run, _make_savable) for run in profile.runs),
        searches=tuple(_search_with(search, _make_savable) for search in profile.searches),
    )


def check_destination(path: Path) -> None:
    """Raise if `save` would refuse this path, so that the user hears of it before a long run."""
    if reason := find_refusal(path, "profile", _is_profile):
        raise WorkbenchError(f"cannot save {path}: {reason}")
    if path.suffix.lower() in OTHER_SUFFIXES:
        format = path.suffix[1:] if path.suffix in (".json", ".csv") else "text"
        raise WorkbenchError(
            f"cannot save {path}: it would hold a profile, whose name should end in .gpuwb. "
            "A report's name ends in .html, .md or .pftrace. "
            f"For text, JSON or CSV, use --format and redirect the output: --format {format} > FILE"
        )


def _is_profile(path: Path) -> bool:
    try:
        with gzip.open(path) as file:
            return file.read(len(_OPENING)) == _OPENING
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False


def json_value(value: Value) -> Value:
    """Make a parameter's value fit for JSON: infinity and NaN become the text that `--set` takes for them."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def with_json_params(run: Run) -> Run:
    """Return the run with `json_value` applied to its parameters."""
    return _with_params(run, json_value)


def _make_savable(value: Value) -> Value:
    return without_folders(value) if isinstance(value, str) else json_value(value)


def _search_with(search: Search, change: Callable[[Value], Value]) -> Search:
    space = {name: tuple(map(change, values)) for name, values in search.space.items()}
    return replace(search, space=space, problem={name: change(value) for name, value in search.problem.items()})


def _with_params(run: Run, change: Callable[[Value], Value]) -> Run:
    """Apply a function to each parameter value in a run, including those in its name."""
    name = run.name
    for value in run.params.values():
        name = name.replace(f"={value}", f"={change(value)}")
    params = {key: change(value) for key, value in run.params.items()}
    return replace(
        run, name=name, params=params, choices={key: tuple(map(change, values)) for key, values in run.choices.items()}
    )


def load(path: Path, *, trusted: bool = False) -> Profile:
    """Read a profile. One that is damaged, foreign, newer, too large or inconsistent is refused by name.

    The check for consistency takes longer than the rest, and is left out for a file that is `trusted`.
    """
    text = _read_gzipped(path)
    try:
        envelope = msgspec.json.decode(text, type=_Envelope)
        if envelope.format != "gpuwb" or envelope.version < 1:
            raise WorkbenchError(f"{path} is not a gpuwb profile")
        if envelope.version > VERSION:
            raise WorkbenchError(
                f"{path} is in format {envelope.version}, newer than this gpuwb's {VERSION}; upgrade gpuwb to open it"
            )
        profile = msgspec.json.decode(envelope.profile, type=Profile)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        fault = f"is damaged: {error}" if text.startswith(_OPENING) else "is not a gpuwb profile"
        raise WorkbenchError(f"{path} {fault}") from error
    if not trusted and (problem := next(find_problems(profile), None)):
        raise WorkbenchError(f"{path} is damaged: {problem}")
    return migrate(profile, envelope.version)


def _read_gzipped(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if not file.peek().startswith(GZIP_MAGIC):
                raise WorkbenchError(f"{path} is {'not a gpuwb profile' if file.peek() else 'empty'}")
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise WorkbenchError(f"{path} is over {_LIMIT}")
            text = gzip.GzipFile(fileobj=file).read(MAX_BYTES + 1)
    except EOFError as error:
        raise WorkbenchError(f"{path} is damaged: it is cut off") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise WorkbenchError(f"{path} is damaged: {error}") from error
    except OSError as error:
        raise WorkbenchError(f"cannot read {path}: {error.strerror}") from error
    if len(text) > MAX_BYTES:
        raise WorkbenchError(f"{path} unpacks to over {_LIMIT}")
    return text
