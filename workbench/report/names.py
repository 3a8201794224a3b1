"""Tells apart the kernels of a run that have one name."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest

from workbench.model.profile import Kernel, Shape
from workbench.report.formatting import format_shape

_WORD = re.compile(r"[\w.]+|\[[:, 1]*\]")
_shape = lru_cache(2**15)(format_shape)


def tags(kernels: Sequence[Kernel]) -> list[str]:
    """For each, the types and the launch shape that set it apart, or else its number among its like."""
    return _tags(tuple([(kernel.name, kernel.signature, kernel.shape) for kernel in kernels]))


@lru_cache(64)  # live timing changes the kernels several times a second, but not what they are
def _tags(rows: tuple[tuple[str, str, Shape | None], ...]) -> list[str]:
    shapes: dict[str, dict[str, set[Shape | None]]] = {}
    for name, signature, shape in rows:
        shapes.setdefault(name, {}).setdefault(signature, set()).add(shape)
    types = {name: _telling(tuple(signatures)) for name, signatures in shapes.items()}
    alike, seen, found = Counter(rows), Counter[object](), []
    for row in rows:
        name, signature, shape = row
        tag = types[name][signature] + (f" {_shape(shape)}" if len(shapes[name][signature]) > 1 else "")
        if alike[row] > 1:
            seen[row] += 1
            tag += f" #{seen[row]}"
        found.append(tag)
    return found


def _telling(signatures: Sequence[str]) -> dict[str, str]:
    """The fewest words of each signature that no other has in the same places."""
    words = [_WORD.findall(signature) for signature in signatures]
    chosen: list[tuple[str, ...]] = [()] * len(signatures)
    for column in zip_longest(*words, fillvalue=""):
        longer = [(*so_far, word) for so_far, word in zip(chosen, column, strict=True)]
        chosen = longer if len(set(longer)) > len(set(chosen)) else chosen
    if len(set(chosen)) < len(signatures):
        chosen = [(signature,) for signature in signatures]
    said = (", ".join(filter(None, each)) for each in chosen)
    return {signature: text and f" ({text})" for signature, text in zip(signatures, said, strict=True)}
