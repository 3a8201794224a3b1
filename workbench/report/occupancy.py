"""The occupancy calculator's answer, as text, JSON and CSV."""

from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.analysis.kernel.architectures import KIB, architecture
from workbench.analysis.kernel.occupancy import Limiter, Occupancy, curves, occupancy, register_limit, shared_for_blocks
from workbench.model.formatting import format_value, plural
from workbench.model.profile import WARP_SIZE
from workbench.report.components.grid import columns
from workbench.report.components.plot import Mark, Series, line_plot
from workbench.report.csv import table
from workbench.report.formatting import bar
from workbench.report.json import dumps

_PLOT_HEIGHT = 12
_LIMITERS: dict[Limiter, str] = {
    "registers": "registers",
    "shared": "shared memory",
    "warps": "the warps that an SM can hold",
    "blocks": "the blocks that an SM can hold",
}


@dataclass(frozen=True)
class Question:
    cc: tuple[int, int]
    threads: int
    registers: int
    shared_bytes: int

    @property
    def answer(self) -> Occupancy:
        return occupancy(self.cc, self.threads, self.registers, self.shared_bytes)

    @property
    def fields(self) -> dict[str, str | int]:
        return asdict(self) | {"cc": f"{self.cc[0]}.{self.cc[1]}"}


def occupancy_json(question: Question) -> str:
    sm = architecture(question.cc)
    return dumps(
        {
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
    )


def occupancy_csv(question: Question) -> str:
    row = question.fields | asdict(question.answer)
    del row["limits"]
    row |= {f"blocks_allowed_by_{limiter}": question.answer.limits.get(limiter) for limiter in _LIMITERS}
    return table(list(row), [row])


def occupancy_text(question: Question, width: int) -> Group:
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
    return Group(
        Text(f"{headline}, limited by {_LIMITERS[fit.limiter]}", "bold"),
        Text(
            f"Compute capability {question.fields['cc']} ({sm.name}) · {question.threads} threads · "
            f"{question.registers} registers · {question.shared_bytes:,} B shared",
            "dim",
        ),
        Text(),
        columns(("per SM", "used", "of", "", "", "blocks allowed", ""), rows, "<>><>><"),
        *([Text(), Text(advice)] if (advice := _advice(question)) else []),
        *_plots(question, min(width, 120)),
    )


def _advice(question: Question) -> str | None:
    """The least change that makes room for another block, if changing one thing does."""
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


def _plots(question: Question, width: int) -> Iterator[RenderableType]:
    lines = curves(*astuple(question))
    for title, curve, current, scale in (
        ("threads per block", lines.threads, question.threads, 1),
        ("registers per thread", lines.registers, question.registers, 1),
        ("shared memory per block, in KiB", lines.shared_bytes, question.shared_bytes, KIB),
    ):
        settings = [setting / scale for setting, _ in curve]
        step = 2 ** (int(settings[-1]).bit_length() - 3)  # four to eight round ticks
        yield Text()
        yield Text.assemble((f"Occupancy by {title}", "bold"), ("  ● this launch", "dim"))
        yield line_plot(
            [Series([ratio for _, ratio in curve], settings)],
            width,
            _PLOT_HEIGHT,
            x_ticks=[*range(0, int(settings[-1]) + 1, step)],
            y_format=_percent,
            y_limits=(0, 1),
            marks=[Mark(current / scale, question.answer.theoretical_occupancy)],
        )


def _percent(ratio: float) -> str:
    return format_value(ratio, "ratio")
