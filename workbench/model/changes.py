"""What-if changes as the user types them."""

import re

from workbench.model.errors import UsageError
from workbench.model.profile import Change

SUGGESTED = Change(auto=True)  # asks for the changes worth trying on each kernel
LEAST_REGISTERS, MOST_REGISTERS = 16, 255


def read_change(text: str) -> Change:
    """Parse a what-if such as `registers=32`, `prefer=l1` or `auto`."""
    typed = text.lower().replace(" ", "")
    if typed == "auto":
        return SUGGESTED
    if typed in ("prefer=l1", "prefer=shared"):
        return Change(prefer="l1" if typed == "prefer=l1" else "shared")
    if not (match := re.fullmatch(r"registers=([0-9]{1,9})", typed)):
        raise UsageError(f"a what-if is registers=N, prefer=l1, prefer=shared or auto, not {text!r}")
    if not LEAST_REGISTERS <= int(match[1]) <= MOST_REGISTERS:
        raise UsageError(f"a register cap is from {LEAST_REGISTERS} to {MOST_REGISTERS}, not {match[1]}")
    return Change(max_registers=int(match[1]))


def format_change(change: Change) -> str:
    """Write a change as the user would type it, so that `read_change` reads it back."""
    if change.auto:
        return "auto"
    if change.max_registers:
        return f"registers={change.max_registers}"
    return f"prefer={change.prefer}"
