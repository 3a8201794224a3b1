"""One real warp's request, in words and as a picture of the sectors or banks that its lanes touched."""

from collections.abc import Iterator, Mapping, Sequence

from rich.text import Text

from workbench.model.formatting import format_figure, plural
from workbench.model.profile import BANK_BYTES, BANKS, SECTOR_BYTES, Figure, Kernel, Site
from workbench.report.formatting import printable

_NUMBERED = 3  # columns for a word that shows its lane
_VERBS = {"load": "load", "store": "store", "atomic": "update"}
_BANK_LABEL = 7  # columns
_LEAST_DEPTH = 3  # rows


def site_name(site: Site) -> str:
    return printable(f"{site.space} {site.kind}{site.array and f' of {site.array}'}")


def sentence(site: Site) -> Text:
    offsets = [offset for offset in site.lanes if offset is not None]
    width, moved = site.width_bytes, site.lane_transactions
    what = f"{plural(width, 'byte')}{' each' * (len(offsets) > 1)}"
    if len(offsets) > 1 and len(set(offsets)) == 1:
        what = f"the same {plural(width, 'byte')}"
    elif site.stride_bytes == width:
        what += ", side by side"
    elif site.stride_bytes:
        what += f", {plural(site.stride_bytes, 'byte')} apart"
    start = f"{plural(len(offsets), 'lane')} {_VERBS[site.kind]}{'s' * (len(offsets) == 1)} {what}: "
    if site.space == "global":
        fewest = -(-len(set(offsets)) * width // SECTOR_BYTES)
        wasteful = moved > fewest
        end = plural(moved, "sector") + (f" where {fewest} would do." if wasteful else ", the fewest possible.")
    else:
        # Wider accesses are served part of a warp at a time, so the fewest passes are known only on average.
        wasteful = moved > (1 if width <= BANK_BYTES else -(-site.needed // max(site.requests, 1)))
        end = plural(moved, "pass") + (", a bank conflict." if wasteful else ", with no conflict.")
    return Text.assemble(start, (end, "bold yellow" if wasteful else "bold green"))


def totals(site: Site, kernel: Kernel) -> Text:
    """Over the whole launch. Counts of shared accesses are estimates where the assembler merged some."""
    noun, metric = ("sectors", "gld_transactions") if site.space == "global" else ("passes", "shared_bank_conflicts")
    origin = kernel.metrics.get(metric, Figure(0, "counted")).origin
    requests, moved, needed = (
        format_figure(Figure(count, origin), "count") for count in (site.requests, site.transactions, site.needed)
    )
    return Text(f"In the launch: requests {requests}, {noun} {moved}, fewest possible {needed}.", "dim")


def picture(site: Site, width: int, height: int) -> list[Text]:
    """With the lanes' numbers if they fit. The last line is the key."""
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
    """An access of several words is labelled on its first."""
    if unit is None or unit not in lanes:
        return Text("·".center(_NUMBERED) if numbered else "·", "dim")
    if not numbered:
        return Text("■", colour)
    here = lanes[unit]
    label = "" if here == lanes.get(unit - 1) else f"{here[0]:>2}" if len(here) == 1 else f"×{len(here)}"
    return Text(label.ljust(_NUMBERED), f"reverse {colour}")


def _mark_key(lanes: Mapping[int, Sequence[int]], numbered: bool) -> str:
    shared = any(len(sharing) > 1 for sharing in lanes.values())
    return "numbers are lanes" + "  ×n is n lanes" * shared if numbered else "■ wanted"


def _sectors(site: Site, width: int, _height: int, numbered: bool) -> Iterator[Text]:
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
    gaps = "  … gap" * any(sector.plain.endswith("…") for sector in drawn)
    yield Text(f"[ ] sector  · {unit_bytes} B unused  {_mark_key(lanes, numbered)}{gaps}", "dim")


def _banks(site: Site, width: int, height: int, numbered: bool) -> Iterator[Text]:
    """A column for each bank, with the different words that are wanted from it."""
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
            yield Text.assemble((f"{'word' * (not row):<4}{row + 1:>2} ", "dim"), *cells)
        if shown < depth:
            yield Text(f"{'':<{_BANK_LABEL}}and so on, to {depth} words", "yellow")
    yield Text(f"{_mark_key(lanes, numbered)}; a bank serves a word a pass", "dim")
