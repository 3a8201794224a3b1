"""Cuts kernels' long names to fit a column, keeping the words that tell them apart."""

import re
from collections.abc import Iterable, Mapping

BRIEF_NAME = 40  # characters, for a name in a title, a list or a sentence
LONGEST_LABEL = 56  # for a name with its suffix, however much room there is

_BOILERPLATE = re.compile(r"(?<=^triton)_[a-z]{3}_fused_+")
_TEMPLATE = re.compile(r"(\w+)<(\w+)>")
_OPERATION_AFFIX = re.compile(r"^CUDAFunctor(?:On[A-Za-z]+)?_|(?<=.)(?:_?[fF]unctor|(?:CUDA)?KernelImpl|_kernel\w*)$")
_WORD = re.compile(r"\d+(?:x\d+)+|[a-z]{1,2}\d+(?!\d|x\d)|[A-Z]?[a-z]+|[A-Z]+|\d+")
_LEAST_HEAD = 6  # characters of a name's start
_MOST_LOST = 5  # characters that are given up to end on a whole word


def cut_names(names: Iterable[str], longest: int = BRIEF_NAME) -> dict[str, str]:
    """Cut each name to the same length."""
    return cut_names_to(dict.fromkeys(names, longest))


def cut_name(name: str, longest: int = BRIEF_NAME) -> str:
    """Cut a name that stands alone."""
    return cut_names([name], longest)[name]


def cut_names_to(rooms: Mapping[str, int]) -> dict[str, str]:
    """Cut each name to its own length, as in `sm80_xmma_gemm…nn…256x128x8` or `vectorized_elementwise…<Gelu>`."""
    plain = {name: _BOILERPLATE.sub("…", name) if len(name) > room else name for name, room in rooms.items()}
    telling = _find_telling_words(set(plain.values()))
    cut = {}
    for name, text in plain.items():
        room = max(rooms[name], _LEAST_HEAD)
        if len(text) <= room:
            cut[name] = text
        elif template := _TEMPLATE.fullmatch(text):
            cut[name] = _cut_template(template[1], template[2], room)
        else:
            cut[name] = _cut_round_words(text, telling[text], room)
    return cut


def widen_printed_name(pattern: str) -> str:
    """Turn a printed name, which may be cut or have a suffix, into a pattern. Any other pattern stays as it is."""
    pattern = re.sub(r"^([\w:.…]+(?:<.*>)?) [(\[#\d].*", r"\1", pattern)
    if "…" not in pattern:
        return pattern
    return pattern.replace("…", "*").replace("<", "<*").replace(">", "*>") + "*"


def _find_telling_words(names: set[str]) -> dict[str, list[re.Match[str]]]:
    """Find the words at which each name parts from those that start as it does."""
    words = {name: list(_WORD.finditer(name)) for name in names}
    telling: dict[str, list[re.Match[str]]] = {name: [] for name in names}
    groups = [(list(names), 0)]
    while groups:
        group, position = groups.pop()
        by_word: dict[str, list[str]] = {}
        for name in group:
            if position < len(words[name]):
                by_word.setdefault(words[name][position][0], []).append(name)
        for alike in by_word.values():
            if len(alike) < len(group):
                for name in alike:
                    telling[name].append(words[name][position])
            if len(alike) > 1:
                groups.append((alike, position + 1))
    return telling


def _cut_template(function: str, operation: str, room: int) -> str:
    """Cut a generic kernel's name before that of its operation."""
    operation = _cut_end(_OPERATION_AFFIX.sub("", operation), max(room - _LEAST_HEAD - 2, 2))
    return f"{_cut_end(function, max(room - len(operation) - 2, 2))}<{operation}>"


def _cut_round_words(name: str, telling: list[re.Match[str]], room: int) -> str:
    """Keep as much of a name's start as leaves room for those telling words that lie beyond it."""
    for inside in range(len(telling), -1, -1):
        tail = "…".join(word[0] for word in telling[inside:])
        if room - len(tail) < _LEAST_HEAD:
            break
        head = _cut_end(name, room - len(tail))
        if not inside or telling[inside - 1].end() < len(head):
            return head + tail
    return _cut_end(name, room)


def _cut_end(text: str, room: int) -> str:
    """Cut off a text's end, after a whole word if one ends near by."""
    if len(text) <= room:
        return text
    boundary = text.rfind("_", max(room - 1 - _MOST_LOST, _LEAST_HEAD), room)
    return text[: boundary if boundary > 0 else room - 1].rstrip("_…") + "…"
