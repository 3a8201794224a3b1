"""Removes the loads that Triton writes and ptxas drops, so that they are neither counted nor kept in a variant.

Triton loads each of a thread's elements even where it knows them to be the same, as in a broadcast, and then uses only
the first.
"""

import re
from collections import Counter

_REGISTER = re.compile(r"%\w+")
_LOAD = re.compile(r"^[ \t]*(?:@!?%\w+ )?ld\.global(\S*)\s+(\{[^}]*\}|%\w+),[^;\n]*;", re.MULTILINE)
_DEFAULT_VALUE = re.compile(r"^[ \t]*mov\.\w+\s+(%\w+),", re.MULTILINE)  # which a masked load starts from
_ORDERED = re.compile(r"\.(volatile|relaxed|acquire|mmio)\b")


def remove_dead_loads(ptx: str) -> str:
    """Remove each plain global load none of whose results is read."""
    mentions = Counter(_REGISTER.findall(ptx))
    mentions.subtract(_DEFAULT_VALUE.findall(ptx))

    def keep_if_used(load: re.Match[str]) -> str:
        is_used = any(mentions[name] > 1 for name in _REGISTER.findall(load[2]))
        return load[0] if is_used or _ORDERED.search(load[1]) else ""

    return _LOAD.sub(keep_if_used, ptx)
