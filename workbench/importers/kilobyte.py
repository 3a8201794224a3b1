"""Whether a KB of nvprof's is 1,024 bytes, as it is by CUDA 8, or 1,000, as at first. No file names its version."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from workbench.importers.table.numbers import Cells, NumberReader

# Pascal and later GPUs need CUDA 8. nvprof's text cuts a name short after 15 letters.
_RECENT_GPU = re.compile(
    r"\b(?:RTX|G?[PVT]\d|GTX? 10\d|GTX 16\d|MX\d{3}|TITAN (?:V|Xp)|Pascal|Tegra X2|Xavier|NVIDIA GeForce)",
    re.IGNORECASE,
)
_OF_A_COPY = ("size", "mean_time_ns", "rate")
_ROWS_TRIED = 4096
_ROUNDING = 0.005  # the two readings differ by 2.4% or more


def is_binary(devices: Iterable[str], figures: Mapping[str, Cells] | None = None) -> bool | None:
    """None if nothing shows which. A copy does, by its throughput, unless that has the same prefix as its size."""
    if any(map(_RECENT_GPU.search, set(devices))):
        return True
    if not figures or not figures.keys() >= set(_OF_A_COPY):
        return None
    some = [figures[name] for name in _OF_A_COPY]
    some = [replace(each, text=b"\n".join(each.text.split(b"\n", _ROWS_TRIED)[:_ROWS_TRIED])) for each in some]
    fits = []
    for binary in False, True:
        sizes, times_ns, rates = (column.values for column in map(NumberReader(some, "point", binary).read, some))
        fits.append(np.isclose(rates * times_ns / 1e9, sizes, rtol=_ROUNDING).sum())
    return None if fits[0] == fits[1] else bool(fits[1] > fits[0])
