"""One real warp's request, in words and as a picture of the sectors or banks that its lanes touched."""

from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from workbench.analysis.summary.kernel import site_origin
from workbench.model.formatting import format_figure, plural
from workbench.model.profile import BANK_BYTES, BANKS, SECTOR_BYTES, Figure, Kernel, Site
from workbench.report.formatting import access_name, printable

_NUMBERED = 3  # columns for a word that shows its lane
_VERBS = {"load": "load", "store": "store", "atomic": "update"}
_BANK_LABEL = 7  # columns
_LEAST_DEPTH = 3  # rows


def site_name(site: Site) -> str:
    """Name an access site, as in `global load of a`."""
    return printable(access_name(site.space, site.kind, site.array))


def sentence(site: Site) -> Text:
    """Describe a site's typical request: its lanes, their spacing, and whether it is wasteful."""
    offsets = [offset for offset in site.lanes if offset is not None]
    width, moved = site.width_bytes, site.lane_transactions
    what = plural(width, "byte") + (" each" if len(offsets) > 1 else "")
    if len(offsets) > 1 and len(set(offsets)) == 1:
        what = f"the same {plural(width, 'byte')}"
    elif site.stride_bytes == width:
        what += ", side by side"
    elif site.stride_bytes:
        what += f", {plural(site.stride_bytes, 'byte')} apart"
    verb = _VERBS[site.kind] + ("s" if len(offsets) == 1 else "")
    start = f"{plural(len(offsets), 'lane')} {verb} {what}: "
    if site.space == "global":
        fewest = -(-len(set(offsets)) * width // SECTOR_BYTES)
        wasteful = moved > fewest
        end = plural(moved, "sector") + (f" where {fewest} would do." if wasteful else ", the fewest possible.")
    else:
        # Wider accesses are served part of a warp at a time, so the fewest wavefronts are known only on average.
        wasteful = moved > (1 if width <= BANK_BYTES else -(-site.needed // max(site.requests, 1)))
        end = plural(moved, "wavefront") + (", a bank conflict." if wasteful else ", with no conflict.")
    return Text.assemble(start, (end, "bold yellow" if wasteful else "bold green"))


def totals(site: Site, kernel: Kernel) -> Text:
    """Give a site's counts over the whole launch."""
    noun = "sectors" if site.space == "global" else "wavefronts"
    origin = site_origin(site, kernel)
    requests, moved, needed = (
        format_figure(Figure(count, origin), "count") for count in (site.requests, site.transactions, site.needed)
    )
    return Text(f"In the launch: requests {requests}, {noun} {moved}, fewest possible {needed}.", "dim")


def picture(site: Site, width: int, height: int) -> list[Text]:
    """Draw the sectors or banks of a site's request, with the lanes' numbers if they fit. The last line is the key."""
    draw = _sectors if site.space == "global" else _banks
    numbered = list(draw(site, width, height, True))
    fits = len(numbered) <= height and all(line.cell_len <= width for line in numbered[:-1])
    return numbered if fits else list(draw(site, width, height, False))


def _lanes_by_unit(site: Site, unit_bytes: int) -> dict[int, list[int]]:
    lanes: dict[int, list[int]] = {}
    for lane, offset in enumerate(site.lanes):
        if offset is not None:
            last = offset + min(site.width_bytes, SECTOR_BYTES) - 1
            for unit in range(offset // unit_bytes, last // unit_bytes + 1):
                lanes.setdefault(unit, []).append(lane)
    return lanes


def _cell(lanes: Mapping[int, Sequence[int]], unit: int | None, numbered: bool, colour: str = "cyan") -> Text:
    """Draw one word of memory. An access of several words is labelled on its first."""
    if unit is None or unit not in lanes:
        return Text("·".center(_NUMBERED) if numbered else "·", "dim")
    if not numbered:
        return Text("■", colour)
    here = lanes[unit]
    label = f"{here[0]:>2}" if len(here) == 1 else f"×{len(here)}"
    if here == lanes.get(unit - 1):
        label = ""
    return Text(label.ljust(_NUMBERED), f"reverse {colour}")


def _mark_key(lanes: Mapping[int, Sequence[int]], numbered: bool) -> str:
    shared = any(len(sharing) > 1 for sharing in lanes.values())
    if not numbered:
        return "■ wanted"
    return "numbers are lanes  ×n is n lanes" if shared else "numbers are lanes"


def _sectors(site: Site, width: int, _height: int, numbered: bool) -> Iterator[Text]:
    """Draw the sectors that a request touched."""
    unit_bytes = min(max(site.width_bytes, 1), BANK_BYTES)
    units, lanes = SECTOR_BYTES // unit_bytes, _lanes_by_unit(site, unit_bytes)
    sectors = sorted({unit // units for unit in lanes})
    drawn = [
        Text.assemble(
            ("[", "dim"),
            *(_cell(lanes, sector * units + unit, numbered) for unit in range(units)),
            ("]" + ("…" if sector + 1 not in sectors and sector != sectors[-1] else " "), "dim"),
        )
        for sector in sectors
    ]
    across = max(width // (units * (_NUMBERED if numbered else 1) + 3), 1)
    for start in range(0, len(drawn), across):
        yield Text().join(drawn[start : start + across])
    gaps = "  … gap" if any(sector.plain.endswith("…") for sector in drawn) else ""
    yield Text(f"[ ] sector  · {unit_bytes} B unused  {_mark_key(lanes, numbered)}{gaps}", "dim")


def _banks(site: Site, width: int, height: int, numbered: bool) -> Iterator[Text]:
    """Draw a column for each bank, with the different words that are wanted from it."""
    lanes = _lanes_by_unit(site, BANK_BYTES)
    stacks = [[word for word in sorted(lanes) if word % BANKS == bank] for bank in range(BANKS)]
    across = BANKS // 2 if numbered and width < _BANK_LABEL + BANKS * _NUMBERED else BANKS
    free = max(site.width_bytes // BANK_BYTES, 1)  # a wide access needs this many words of a bank in any case
    for first in range(0, BANKS, across):
        banks = range(first, first + across)
        ruler = (f"{bank:>2} " for bank in banks) if numbered else (f"{bank:<4}" for bank in banks[::4])
        yield Text("bank".ljust(_BANK_LABEL) + "".join(ruler), "dim")
        depth = max(len(stacks[bank]) for bank in banks)
        shown = depth if numbered or depth <= height - 2 else min(max(height - 3, _LEAST_DEPTH), depth)
        for row in range(shown):
            colour = "cyan" if row < free else "yellow"
            cells = (
                _cell(lanes, stacks[bank][row] if row < len(stacks[bank]) else None, numbered, colour) for bank in banks
            )
            yield Text.assemble((f"{'' if row else 'word':<4}{row + 1:>2} ", "dim"), *cells)
        if shown < depth:
            yield Text(f"{'':<{_BANK_LABEL}}and so on, to {depth} words", "yellow")
    yield Text(f"{_mark_key(lanes, numbered)}; a wavefront for each row", "dim")
