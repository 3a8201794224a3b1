"""Units, as profilers and people spell them."""

import functools
import re
from fractions import Fraction

Scale = tuple[str, Fraction]  # a base unit, and how many of it

_TIMES_NS = {
    **dict.fromkeys(("ns", "nsec", "nsecond", "nanosecond"), 1),
    **dict.fromkeys(("us", "μs", "usec", "μsec", "usecond", "microsecond"), 10**3),  # µ folds to μ
    **dict.fromkeys(("ms", "msec", "msecond", "millisecond"), 10**6),
    **dict.fromkeys(("s", "sec", "second"), 10**9),
}
_PREFIXES = ("", "k", "m", "g", "t")


@functools.lru_cache(2**10)
def find_unit(text: str, binary: bool = False) -> Scale | None:
    """Find a unit's base and scale, or return None if it is unknown. With `binary`, a KB is 1,024 bytes."""
    word = text.strip().casefold()
    if word in ("%", "pct", "percent"):
        return "ratio", Fraction(1, 100)
    if time_ns := _TIMES_NS.get(word) or _TIMES_NS.get(re.sub(r"(?<=sec)s$|(?<=second)s$", "", word)):
        return "ns", Fraction(time_ns)
    if match := re.fullmatch(r"([kmgt]?)hz", word):
        return "Hz", Fraction(1000 ** _PREFIXES.index(match[1]))
    if match := re.fullmatch(r"([kmgt]?)(i?)(?:b|bytes?)(ps)?", word):
        size = (1024 if binary or match[2] else 1000) ** _PREFIXES.index(match[1])
        return "bytes/s" if match[3] else "bytes", Fraction(size)
    if word.count("/") == 1:
        top, bottom = (find_unit(part, binary) for part in word.split("/"))
        what, per = word.split("/")
        if bottom and bottom[0] == "ns":
            base, factor = top or (what, Fraction(1))
            return f"{base}/s", factor * 10**9 / bottom[1]
        if top and top[0] == "bytes":
            return f"bytes/{per}", top[1]
    return None


def parse_unit(text: str, binary: bool = False) -> Scale:
    """Find a unit's base and scale. One that is not known, such as `cycle`, is its own base."""
    return find_unit(text, binary) or (text.strip().casefold(), Fraction(1))
