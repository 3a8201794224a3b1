"""The `.gpuwb` file: gzipped JSON that names its format and version. Loading one executes nothing."""

import contextlib
import gzip
import math
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from workbench.model.errors import WorkbenchError, without_folders
from workbench.model.migration import migrate
from workbench.model.profile import Code, InterleavedTiming, Kernel, Line, Profile, ResultRef, Run, Search
from workbench.model.sharing import make_shareable
from workbench.model.study import Value
from workbench.model.suffixes import OTHER_SUFFIXES
from workbench.model.validation import find_problems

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


def write_whole(path: Path, data: bytes) -> None:
    """Write a file, whole or not at all."""
    destination = path.resolve()  # write through a link, rather than replace it
    try:
        with write_beside(destination, data) as new:
            new.replace(destination)
    except OSError as error:
        raise WorkbenchError(f"cannot save {path}: {error.strerror}") from error


@contextlib.contextmanager
def write_beside(destination: Path, data: bytes) -> Iterator[Path]:
    """Write a temporary file to replace another, with its permissions. It is deleted unless it has been moved."""
    temporary = destination.with_name(f".gpuwb-{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if destination.exists():
                shutil.copymode(destination, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield temporary
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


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


def find_refusal(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> str | None:
    """Say why a kind of file cannot be written to this path, or return None if it can. It may replace only its kind."""
    try:
        return _inspect_destination(Path(os.path.realpath(path)), kind, is_of_kind)
    except OSError as error:
        return error.strerror


def _inspect_destination(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> str | None:
    if not path.parent.is_dir():
        return f"there is no folder {path.parent}"
    if path.is_dir():
        return "it is a folder"
    if os.path.lexists(path):
        if not path.is_file() or (path.stat().st_size and not is_of_kind(path)):
            return f"it exists and is not a gpuwb {kind}, so it will not be replaced"
        if not os.access(path, os.W_OK):
            return "it is read-only"
    return None if os.access(path.parent, os.W_OK | os.X_OK) else f"the folder {path.parent} is not writable"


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


def merge(profiles: Iterable[Profile]) -> Profile:
    """Join profiles into one, in order. A run id or code key that is already taken gets a suffix."""
    runs: dict[str, Run] = {}
    code: dict[str, Code] = {}
    interleaved: list[InterleavedTiming] = []
    searches: list[Search] = []
    trimmed = False
    for profile in profiles:
        ids: dict[str, str] = {}
        keys: dict[str | None, str] = {}
        for key, compiled in profile.code.items():
            keys[key] = key if code.get(key) == compiled else _unused_name(key, code)
            code[keys[key]] = compiled
        for run in profile.runs:
            kernels = tuple(replace(kernel, code=keys.get(kernel.code)) for kernel in run.kernels)
            run_id = ids[run.id] = _unused_name(run.id, runs)
            runs[run_id] = replace(run, id=run_id, kernels=kernels)
        for timing in profile.interleaved:
            refs = tuple(replace(ref, run=ids[ref.run]) for ref in timing.refs)
            interleaved.append(replace(timing, refs=refs))
        searches += profile.searches
        trimmed |= profile.trimmed
    return Profile(tuple(runs.values()), code, tuple(interleaved), tuple(searches), trimmed=trimmed)


def _unused_name(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate


def select(profile: Profile, name: str) -> Profile:
    """Pick out the runs of this name, or else the kernels of this name in every run.

    Their interleaved timings and searches stay.
    """
    searches = tuple(search for search in profile.searches if search.target == name)
    runs = [run for run in profile.runs if run.name == name]
    if not runs:
        runs = _pick_kernels(profile, name.__eq__)
    if not runs and not searches:
        run_names = dict.fromkeys(repr(run.name) for run in profile.runs)
        kernel_names = dict.fromkeys(kernel.name for run in profile.runs for kernel in run.kernels)
        raise WorkbenchError(
            f"no run or kernel is named {name!r}; "
            f"runs: {', '.join(run_names) or 'none'}; kernels: {', '.join(kernel_names) or 'none'}"
        )
    return _keep_runs(profile, runs, searches, name)


def select_kernels(profile: Profile, keeps: Callable[[str], bool]) -> Profile:
    """Pick out, in every run, the kernels whose names `keeps` accepts."""
    return _keep_runs(profile, _pick_kernels(profile, keeps), ())


def _pick_kernels(profile: Profile, keeps: Callable[[str], bool]) -> list[Run]:
    """List the runs that have such kernels, with only those."""
    runs = []
    for run in profile.runs:
        if kernels := tuple(kernel for kernel in run.kernels if keeps(kernel.name)):
            # The run's busy time, span and timeline describe all its kernels.
            if kernels != run.kernels:
                run = replace(keep_kernels(run, kernels), busy_ns=None, span_ns=None)
            runs.append(run)
    return runs


def _keep_runs(profile: Profile, runs: list[Run], searches: tuple[Search, ...], whole_name: str = "") -> Profile:
    """Make a profile of these runs and searches. Runs named `whole_name` keep their timings as a whole."""
    used = {kernel.code for run in runs for kernel in run.kernels}
    kept = {ResultRef(run.id, kernel.id) for run in runs for kernel in run.kernels}
    kept |= {ResultRef(run.id) for run in runs if run.name == whole_name}
    interleaved = tuple(timing for timing in profile.interleaved if kept.issuperset(timing.refs))
    code = {key: code for key, code in profile.code.items() if key in used}
    trimmed = profile.trimmed or (tuple(runs), searches) != (profile.runs, profile.searches)
    return Profile(tuple(runs), code, interleaved, searches, trimmed=trimmed)


def keep_kernels(run: Run, kernels: tuple[Kernel, ...]) -> Run:
    """Return the run with only these of its kernels, and with a record of the others' names and calls."""
    dropped = {kernel.name for kernel in run.kernels} - {kernel.name for kernel in kernels}
    if not dropped:
        return run
    bugs = tuple(bug for bug in run.bugs if bug.kernel not in dropped)
    unchecked = {name: reason for name, reason in run.unchecked.items() if name not in dropped}
    calls = Counter[Line]()
    for kernel in run.kernels:
        if kernel.name in dropped:
            calls.update(dict.fromkeys(kernel.launched_from, kernel.calls))
    host_lines = tuple(
        replace(host, left_out_calls=host.left_out_calls + calls[Line(host.file, host.line)]) for host in run.host_lines
    )
    left_out = tuple(sorted(dropped.union(run.left_out)))
    return replace(
        run, kernels=kernels, timeline=None, left_out=left_out, bugs=bugs, unchecked=unchecked, host_lines=host_lines
    )
