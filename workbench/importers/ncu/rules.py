"""The results of Nsight Compute's rules, which its text, CSV and reports all give."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from workbench.model.errors import without_folders
from workbench.model.profile import RuleResult

_LONGEST_TEXT = 2000
# How the text format begins a result. The first versions with estimates spell the word out.
_ESTIMATE = re.compile(r"Est(?:\.|imated) (Local )?Speedup: *(\S+?) ?%\s*", re.IGNORECASE)
_LINK = re.compile(r"@url:([^:@]*):[^@]*@|@(?:section|sass|metric):[^:@]*:([^@]*)@|@source:[^@]*:([^:@]*)@")
_FIGURE = re.compile(r"\d[\d.,]*")
_OPENING = 120  # characters, which tell one of a rule's messages from another


def make_result(level: str, rule: str, text: str, percent: str = "", is_local: bool = False) -> RuleResult:
    """Make a result from a message, and from the estimated speed-up if the file gives that apart."""
    if estimate := _ESTIMATE.match(text):
        text, percent, is_local = text[estimate.end() :], estimate[2], bool(estimate[1])
    text = " ".join(_LINK.sub(r"\1\2\3", text[: 2 * _LONGEST_TEXT]).split())
    speedup = _parse_percent(percent)
    return RuleResult(level.upper(), rule, without_folders(text[:_LONGEST_TEXT]), speedup, is_local and bool(speedup))


def _parse_percent(text: str) -> float | None:
    """Read an estimate as a share. It is at most 100, so a comma in it is a decimal mark."""
    try:
        percent = float(text.replace(",", ".").rstrip("% "))
    except ValueError:
        return None
    return round(percent / 100, 9) if 0 < percent <= 100 else None


def merge_calls(groups: Sequence[tuple[int, Sequence[RuleResult]]]) -> tuple[RuleResult, ...]:
    """Merge the results for groups of a kernel's calls, each given with its number of calls.

    Messages that differ only in their figures become one.
    """
    best: dict[tuple[str, str, str], RuleResult] = {}
    counts: dict[tuple[str, str, str], float] = defaultdict(float)
    for calls, results in groups:
        shares = {}
        for result in results:
            key = result.level, result.rule, _FIGURE.sub("#", result.text)[:_OPENING]
            shares[key] = result.call_share
            if key not in best or (result.speedup or 0) > (best[key].speedup or 0):
                best[key] = result
        for key, share in shares.items():
            counts[key] += share * calls
    all_calls = sum(calls for calls, _ in groups)
    return tuple(replace(result, call_share=counts[key] / all_calls) for key, result in best.items())


def as_texts(results: Iterable[RuleResult]) -> Iterator[tuple[str, str]]:
    """Give each rule's title, and its messages as ncu prints them."""
    messages: dict[str, list[str]] = {}
    for result in results:
        local = "Local " if result.is_local else ""
        estimate = f"Est. {local}Speedup: {100 * result.speedup:.4g}% " if result.speedup else ""
        messages.setdefault(f"{result.level} {result.rule}".strip(), []).append(estimate + result.text)
    return ((title, " ".join(texts)) for title, texts in messages.items())
