"""The occupancy calculator's answer, as text, JSON and CSV."""

from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.analysis.kernel.architectures import architecture
from workbench.analysis.kernel.occupancy import Limiter, Occupancy, curves, occupancy, register_limit, shared_for_blocks
from workbench.model.formatting import format_value, plural
from workbench.model.profile import WARP_SIZE
from workbench.report.components.grid import columns
from workbench.report.components.occupancy import LIMITER_NAMES, occupancy_plots
from workbench.report.csv import TidyTable
from workbench.report.formatting import bar
from workbench.report.tables import Document

_PLOT_HEIGHT = 12


@dataclass(frozen=True)
class OccupancyQuery:
    """A launch whose occupancy is asked for."""

    cc: tuple[int, int]
    threads: int
    registers: int
    shared_bytes: int

    @property
    def answer(self) -> Occupancy:
        """The launch's occupancy."""
        return occupancy(self.cc, self.threads, self.registers, self.shared_bytes)

    @property
    def fields(self) -> dict[str, str | int]:
        """The launch, as fields of JSON and CSV."""
        return asdict(self) | {"cc": f"{self.cc[0]}.{self.cc[1]}"}


def occupancy_document(question: OccupancyQuery) -> Document:
    """Give the answer, the SM's limits and the curves, for JSON."""
    sm = architecture(question.cc)
    return {
        **question.fields,
        **asdict(question.answer),
        "threads_per_sm": question.answer.blocks_per_sm * question.threads,
        "max_warps_per_sm": sm.max_warps_per_sm,
        "max_blocks_per_sm": sm.max_blocks_per_sm,
        "max_registers_per_sm": sm.registers_per_sm,
        "max_shared_bytes_per_sm": sm.shared_bytes_per_sm,
        "advice": _advice(question),
        "curves": asdict(curves(*astuple(question))),
    }


def occupancy_table(question: OccupancyQuery) -> TidyTable:
    """Give the answer as one row of CSV."""
    row = question.fields | asdict(question.answer)
    del row["limits"]
    row |= {f"blocks_allowed_by_{limiter}": question.answer.limits.get(limiter) for limiter in LIMITER_NAMES}
    return TidyTable(list(row), [row])


def occupancy_text(question: OccupancyQuery, width: int) -> Group:
    """Give the answer as a table of the SM's resources, with advice and plots."""
    fit, sm = question.answer, architecture(question.cc)
    headline = f"Occupancy {_percent(fit.theoretical_occupancy)}" if fit.blocks_per_sm else "The block does not fit"
    usage: tuple[tuple[str, int, int, Limiter | None], ...] = (
        ("blocks", fit.blocks_per_sm, sm.max_blocks_per_sm, "blocks"),
        ("warps", fit.warps_per_sm, sm.max_warps_per_sm, "warps"),
        ("threads", fit.blocks_per_sm * question.threads, sm.max_warps_per_sm * WARP_SIZE, None),
        ("registers", fit.registers_per_sm, sm.registers_per_sm, "registers"),
        ("shared bytes", fit.shared_bytes_per_sm, sm.shared_bytes_per_sm, "shared"),
    )
    rows = [
        (
            label,
            f"{used:,}",
            f"{most:,}",
            Text(bar(used / most, 20), "cyan"),
            _percent(used / most),
            str(fit.limits.get(limiter, "")) if limiter else "",
            "◂ limit" if limiter == fit.limiter else "",
        )
        for label, used, most, limiter in usage
    ]
    advice = _advice(question)
    return Group(
        Text(f"{headline}, limited by {LIMITER_NAMES[fit.limiter]}", "bold"),
        Text(
            f"Compute capability {question.fields['cc']} ({sm.name}) · {question.threads} threads · "
            f"{question.registers} registers · {question.shared_bytes:,} B shared",
            "dim",
        ),
        Text(),
        columns(("per SM", "used", "of", "", "", "blocks allowed", ""), rows, "<>><>><"),
        *([Text(), Text(advice)] if advice else []),
        *_plots(question, min(width, 120)),
    )


def _advice(question: OccupancyQuery) -> str | None:
    """Describe the least change that makes room for another block, if changing one thing does."""
    cc, threads, fit = question.cc, question.threads, question.answer
    if fit.limiter == "registers" and (registers := register_limit(cc, threads, fit.blocks_per_sm + 1)):
        change, after = f"{registers} registers", occupancy(cc, threads, registers, question.shared_bytes)
    elif fit.limiter == "shared" and (too_many := shared_for_blocks(cc, fit.blocks_per_sm)):
        change = f"{too_many - 1:,} bytes of shared memory"
        after = occupancy(cc, threads, question.registers, too_many - 1)
    else:
        return None
    if after.blocks_per_sm <= fit.blocks_per_sm:
        return None
    blocks = plural(after.blocks_per_sm, "block")
    return f"{change} would allow {blocks}, for {_percent(after.theoretical_occupancy)} occupancy."


def _plots(question: OccupancyQuery, width: int) -> Iterator[RenderableType]:
    launch = question.threads, question.registers, question.shared_bytes
    for plot in occupancy_plots(curves(question.cc, *launch), *launch):
        yield Text()
        yield Text.assemble((f"Occupancy by {plot.title}", "bold"), ("  ● this launch", "dim"))
        yield plot.draw(question.answer.theoretical_occupancy, width, _PLOT_HEIGHT)


def _percent(ratio: float) -> str:
    return format_value(ratio, "ratio")
