"""Removes the loads that Triton writes and ptxas drops, so that they are neither counted nor kept in a variant.

Triton loads each of a thread's elements even where they are the same, as in a broadcast. Its PTX has one statement on
each line.
"""

import contextlib
import re
from collections import Counter

from workbench.model.errors import Unsupported
from workbench.ptx.cubin import read_code
from workbench.ptx.nvdisasm import read_sass
from workbench.ptx.ptxas import assemble

_REGISTER = re.compile(r"%\w+")
_LOAD = re.compile(
    r"^[ \t]*(?P<guard>@!?%\w+ )?ld\.global(?P<modifiers>\S*)\.[a-z](?P<bits>\d+)\s+(?P<results>\{[^}]*\}|%\w+),"
    r"\s*(?P<address>\[[^\]]*\])[^;\n]*;",
    re.MULTILINE,
)
_DEFAULT_VALUE = re.compile(r"^[ \t]*mov\.\w+\s+(%\w+),", re.MULTILINE)  # which a masked load starts from
_ORDERED = re.compile(r"\.(volatile|relaxed|acquire|mmio)\b")
_ENDS_RUN = re.compile(r"^\s*\$L__BB|^[^/]*\b(bra|call|bar|barrier|membar|fence|atom|red|st\.global)\b")
_FIRST_OPERAND = re.compile(r"\s*(?:@\S+ )?[a-z]\S*\s+(\{[^}]*\}|%\w+)")


def remove_redundant_loads(ptx: str, entry: str, original: bytes) -> str:
    """Remove the dead loads, and merge the repeated ones if the SASS then loads as often as the original cubin's."""
    ptx = _remove_dead_loads(ptx)
    merged = _merge_repeated_loads(ptx)
    with contextlib.suppress(Unsupported):
        if merged != ptx and _loads_alike(assemble(merged, entry).cubin, original, entry):
            return merged
    return ptx


def _loads_alike(cubin: bytes, original: bytes, entry: str) -> bool:
    if read_code(cubin, entry) == read_code(original, entry):
        return True
    return read_sass(cubin).count(" LDG.") == read_sass(original).count(" LDG.")


def _remove_dead_loads(ptx: str) -> str:
    """Remove each plain global load none of whose results is read."""
    mentions = Counter(_REGISTER.findall(ptx))
    mentions.subtract(_DEFAULT_VALUE.findall(ptx))

    def keep_if_used(load: re.Match[str]) -> str:
        is_used = any(mentions[name] > 1 for name in _REGISTER.findall(load["results"]))
        return load[0] if is_used or _ORDERED.search(load["modifiers"]) else ""

    return _LOAD.sub(keep_if_used, ptx)


def _merge_repeated_loads(ptx: str) -> str:
    """Turn an unmasked load into moves if the same one has just been made. ptxas keeps the repeats of a masked one."""
    loaded: dict[tuple[str, ...], list[str]] = {}  # the registers of each load whose value still holds
    lines = []
    for line in ptx.split("\n"):
        if _ENDS_RUN.match(line):
            loaded = {}
        elif loaded and (written := _FIRST_OPERAND.match(line)):
            names = set(_REGISTER.findall(written[1]))
            loaded = {key: held for key, held in loaded.items() if names.isdisjoint(held + _REGISTER.findall(key[0]))}
        load = _LOAD.match(line)
        if not load or load["guard"] or _ORDERED.search(load["modifiers"]):
            lines.append(line)
            continue
        results = _REGISTER.findall(load["results"])
        first = loaded.setdefault(load.group("address", "modifiers", "bits"), results)
        move = f"mov.b{max(16, int(load['bits']))}"
        moves = (f"\t{move} {result}, {source};" for result, source in zip(results, first, strict=True))
        lines.append(line if first is results else "".join(moves))
    return "\n".join(lines)
