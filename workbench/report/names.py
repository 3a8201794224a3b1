"""Tells apart the kernels of a run that have one name, in full or in little room."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest

from workbench.analysis.program.versions import name_versions
from workbench.model.name_cutting import cut_name, cut_names_to
from workbench.model.profile import Kernel, Shape
from workbench.report.formatting import format_shape, printable, used_dimensions

_WORD = re.compile(r"[\w.]+|\[[:, 1]*\]")
_LONGEST_BRIEF_TAG = 14
_shape = lru_cache(2**15)(format_shape)


def name_suffixes(kernels: Sequence[Kernel]) -> list[str]:
    """Give each kernel a suffix for its name: the cell, types and launch shape that set it apart, or a number."""
    versions = [f" ({version})" if version else "" for version in name_versions(kernels)]
    pairs = zip(kernels, versions, strict=True)
    tags = _make_tags(tuple([(kernel.name + version, kernel.signature, kernel.shape) for kernel, version in pairs]))
    return [version + tag for version, tag in zip(versions, tags, strict=True)]


def fit_names(kernels: Sequence[Kernel], longest: int) -> list[tuple[str, str]]:
    """Give each kernel a name and a suffix that together fit in `longest` characters, and are like no other's."""
    pairs = zip(kernels, name_suffixes(kernels), strict=True)
    return _fit_names(tuple([(kernel.name, tag, kernel.shape) for kernel, tag in pairs]), longest)


@lru_cache(64)
def _fit_names(rows: tuple[tuple[str, str, Shape | None], ...], longest: int) -> list[tuple[str, str]]:
    namesakes: dict[str, list[int]] = {}
    for index, (name, _, _) in enumerate(rows):
        namesakes.setdefault(printable(name), []).append(index)
    tags: dict[int, str] = {}
    rooms = {}
    for name, indices in namesakes.items():
        own = _choose_tags([rows[index][1:] for index in indices], longest - len(name), longest // 2)
        tags.update(zip(indices, own, strict=True))
        rooms[name] = longest - max(map(len, own))
    cut = cut_names_to(rooms)
    labels = [(cut[printable(name)], tags[index]) for index, (name, _, _) in enumerate(rows)]
    alike, seen = Counter(labels), Counter[object]()
    for index, label in enumerate(labels):
        if alike[label] > 1:
            seen[label] += 1
            tag = f"{label[1]} #{seen[label]}"
            labels[index] = cut_name(label[0], longest - len(tag)), tag
    return labels


def _choose_tags(namesakes: Sequence[tuple[str, Shape | None]], spare: int, most: int) -> list[str]:
    """Keep the suffixes of one name if they fit, or are brief types. Otherwise give only the grids, or else numbers."""
    whole = [printable(tag) for tag, _ in namesakes]
    grids = [f" [{'×'.join(map(str, used_dimensions(shape.grid)))}]" if shape else "" for _, shape in namesakes]
    room = max(spare, min(most, _LONGEST_BRIEF_TAG))
    has_shapes = any(_shape(shape) in tag for tag, shape in namesakes)
    for tags, longest in (whole, max(spare, 0) if has_shapes else room), (grids, room):
        if len(set(tags)) == len(tags) and max(map(len, tags)) <= longest:
            return tags
    return [f" #{number}" for number in range(1, len(namesakes) + 1)]


@lru_cache(64)  # live timing changes the kernels several times a second, but not what they are
def _make_tags(rows: tuple[tuple[str, str, Shape | None], ...]) -> list[str]:
    shapes: dict[str, dict[str, set[Shape | None]]] = {}
    for name, signature, shape in rows:
        shapes.setdefault(name, {}).setdefault(signature, set()).add(shape)
    types = {name: _distinguishing_types(tuple(signatures)) for name, signatures in shapes.items()}
    alike = Counter(rows)
    seen = Counter[object]()
    found = []
    for row in rows:
        name, signature, shape = row
        tag = types[name][signature] + (f" {_shape(shape)}" if len(shapes[name][signature]) > 1 else "")
        if alike[row] > 1:
            seen[row] += 1
            tag += f" #{seen[row]}"
        found.append(tag)
    return found


def _distinguishing_types(signatures: Sequence[str]) -> dict[str, str]:
    """Pick the fewest words of each signature that no other has in the same places."""
    words = [_WORD.findall(signature) for signature in signatures]
    chosen: list[tuple[str, ...]] = [()] * len(signatures)
    for column in zip_longest(*words, fillvalue=""):
        longer = [(*so_far, word) for so_far, word in zip(chosen, column, strict=True)]
        if len(set(longer)) > len(set(chosen)):
            chosen = longer
    if len(set(chosen)) < len(signatures):
        chosen = [(signature,) for signature in signatures]
    joined = (", ".join(filter(None, each)) for each in chosen)
    return {signature: f" ({text})" if text else "" for signature, text in zip(signatures, joined, strict=True)}
