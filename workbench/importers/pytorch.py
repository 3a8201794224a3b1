"""torch.profiler's table and trace, which are recognised only to be refused by name."""

import re

from workbench.importers.log import LineHandler, Log, LogFormat
from workbench.importers.table.headings import Heading
from workbench.importers.text_file import Unreadable

_TRACE = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{.*"(?:traceEvents|deviceProperties)"\s*:', re.DOTALL)
_INSTEAD = "Run the program under nsys profile, and open what nsys export --type sqlite REPORT.nsys-rep writes"


def refuse_trace(head: bytes) -> None:
    """Raise if a file that begins with these bytes is a Chrome trace."""
    if _TRACE.match(head):
        raise Unreadable(f"it is a Chrome trace, such as torch.profiler writes, which gpuwb does not read. {_INSTEAD}")


def _recognise(_log: Log, line: str, _heading: Heading | None) -> LineHandler | None:
    """Refuse the table if this line is its heading.

    The table gives a kernel's time again in the row of each operator and range that launched it.
    """
    if "Self CPU" in line and "# of Calls" in line:
        cause = "it is torch.profiler's table, which mixes kernels with operators, and which gpuwb does not read"
        raise Unreadable(f"{cause}. {_INSTEAD}")
    return None


FORMAT = LogFormat(("self cpu",), _recognise)
