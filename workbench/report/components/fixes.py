"""One edit of `gpuwb fix` as text: its gain, its results and its changed lines."""

import textwrap
from collections.abc import Iterator

from rich.text import Text

from workbench.model.fixes import Fix, OtherKernel
from workbench.model.formatting import plural
from workbench.report.components.grid import text
from workbench.report.formatting import printable

_SIGN_STYLES = {"-": "red", "+": "green"}


def format_speedup(value: float) -> str:
    """Write a speed-up, such as `1.07×` or `230×`."""
    return f"{value:.2f}×" if value < 10 else f"{value:.1f}×" if value < 100 else f"{value:,.0f}×"


def describe_gain(fix: Fix) -> str:
    """Give an edit's speed-up, or on the emulator the count that it cuts most."""
    if fix.speedup:
        return f"{format_speedup(fix.speedup.value)} faster"
    counts = sorted(fix.work.items(), key=lambda item: -item[1])
    return ", ".join(f"{name} ÷ {format_speedup(value)[:-1]}" for name, value in counts[:2]) or "less work"


def explain_no_gain(kernel: OtherKernel) -> str:
    """Say why a kernel that is not edited has no option to offer, as a clause."""
    if kernel.refusal:
        return f"nothing was timed: {kernel.refusal}"
    return f"no gain, with {plural(len(kernel.tried), 'option')} timed"


def describe_results(fix: Fix) -> str:
    """Say how an edit's results compare with those before it."""
    if fix.results == "rounded":
        return f"relative error up to {fix.error:.0e}".replace("e-0", "e-")
    return "identical results" if fix.results == "identical" else "the same sums, in another order"


def fix_gain(fix: Fix) -> Text:
    """Give an edit's speed-up, or on the emulator the work that it cut."""
    return text(describe_gain(fix), "bold green" if fix.in_patch else "bold")


def fix_facts(fix: Fix) -> Iterator[Text]:
    """Say how an edit's results compare, what it assumes, and why it is not in the patch."""
    yield text(f"Verified: {describe_results(fix)}.", "yellow" if fix.results == "rounded" else "")
    if fix.assumes:
        yield text(f"It assumes that {fix.assumes}.", "yellow")
    if fix.left_out:
        yield text(f"Not in the patch. {fix.left_out}", "dim")


def fix_diff(fix: Fix, width: int) -> Iterator[Text]:
    """Draw an edit's changed lines, without the indentation that those of one place share. Long lines are folded."""
    for place in filter(None, f"\n{fix.diff}".split("\n@@")):
        location, *changed = printable(place, lines=True).rstrip("\n").split("\n")
        yield Text(location.strip(), "dim")
        sources = textwrap.dedent("\n".join(line[1:] for line in changed)).split("\n")
        for line, source in zip(changed, sources, strict=False):
            sign = line[:1]
            first, *rest = textwrap.wrap(
                source, max(width - 2, 12), subsequent_indent=" " * 8, break_on_hyphens=False
            ) or [""]
            yield Text(f"{sign} {first}", _SIGN_STYLES.get(sign, "dim"))
            yield from (Text(f"  {part}", _SIGN_STYLES.get(sign, "dim")) for part in rest)
