"""Groups a kernel's accesses as its Python source has them, each with one real warp's request."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal

from msgspec.structs import replace

from workbench.measure.experiments.counting import Counts
from workbench.measure.replay import Replay
from workbench.model.profile import BANK_BYTES, BANKS, SECTOR_BYTES, Site
from workbench.ptx.passes.counting import ACTIVE

# The slots for requests, transactions and the fewest needed, and the bytes in a transaction.
_SPACES: dict[Literal["global", "shared"], tuple[tuple[str, str, str], int]] = {
    "global": (("requests", "sectors", "needed sectors"), SECTOR_BYTES),
    "shared": (("shared requests", "passes", "needed passes"), BANKS * BANK_BYTES),
}


def sites(subject: Replay, counts: Counts) -> tuple[Site, ...]:
    """The copies that unrolling made of an access become one site again, unless they differ in what they cost."""
    groups: dict[Hashable, Site] = {}
    for site in sorted(_each(subject, counts), key=lambda site: -site.transactions):
        key = site.line, site.kind, site.space, site.array, site.width_bytes, round(site.transactions / site.needed)
        if largest := groups.get(key):
            sums = {
                name: getattr(largest, name) + getattr(site, name) for name in ("requests", "transactions", "needed")
            }
            site = replace(largest, **sums)
        groups[key] = site
    return tuple(sorted(groups.values(), key=lambda site: (site.line, site.kind, site.array)))


def _each(subject: Replay, counts: Counts) -> Iterator[Site]:
    names = subject.launch.names
    for (item, access), (space, (slots, unit_bytes)) in itertools.product(
        counts.program.accesses.items(), _SPACES.items()
    ):
        requests, transactions, needed = (counts.of(item, slot) for slot in slots)
        line = subject.sources.line(item.location)
        if not transactions or not line or access.is_constant_table:
            continue
        examples = {n: row for n, row in enumerate(counts.examples[item, space].tolist(), 1) if any(row)}
        typical = min(examples, key=lambda n: (abs(n - transactions / requests), -n))
        addresses = [word - ACTIVE if word else None for word in examples[typical]]
        array = (
            "/".join(filter(None, (names[buffer] for buffer in access.buffers(len(names))))) if access.regions else ""
        )
        lanes, stride_bytes = _closed_up(addresses, unit_bytes), _stride(addresses)
        yield Site(
            line,
            access.kind,
            space,
            array,
            access.width_bytes,
            requests,
            transactions,
            needed,
            lanes,
            typical,
            stride_bytes,
        )


def _closed_up(addresses: Sequence[int | None], unit_bytes: int) -> tuple[int | None, ...]:
    units = sorted({address // unit_bytes for address in addresses if address is not None})
    steps = (min(2, later - earlier) for earlier, later in itertools.pairwise(units))
    place = dict(zip(units, itertools.accumulate(steps, initial=0), strict=True))
    return tuple(None if at is None else place[at // unit_bytes] * unit_bytes + at % unit_bytes for at in addresses)


def _stride(addresses: Sequence[int | None]) -> int | None:
    active = [(lane, address) for lane, address in enumerate(addresses) if address is not None]
    steps = {(later - earlier) / (lane - before) for (before, earlier), (lane, later) in itertools.pairwise(active)}
    return int(step) if len(active) > 2 and len(steps) == 1 and (step := steps.pop()) >= 0 and step % 1 == 0 else None
