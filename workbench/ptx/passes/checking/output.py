"""The checked copy of a kernel while it is being written, and what the host needs to know of it afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from workbench.model.profile import Line
from workbench.ptx.passes.checking.calls import CALL_PARAM, REGISTER, REGISTER_TYPES, write_call
from workbench.ptx.passes.checking.layout import ENTRIES_PER_SITE, Reports
from workbench.ptx.passes.checking.markers import ElementMarker
from workbench.ptx.passes.checking.plan import CheckedAccess, CheckPlan
from workbench.ptx.syntax import Directive, Function, Instruction, Statement, Variable, find_users_place

EXIT = "$wb_exit"  # the label through which every thread leaves


class ReportSite(NamedTuple):
    """A place in the kernel that can report a problem."""

    kind: Literal["access", "index", "barrier", "shuffle"]
    line: Line | None
    access: CheckedAccess | None = None
    marker: ElementMarker | None = None
    barrier: Instruction | None = None


@dataclass(frozen=True)
class CheckedPtx:
    """A kernel with checks, as PTX."""

    text: str
    plan: CheckPlan
    params: tuple[str, ...]  # the names of the 64-bit parameters that follow the kernel's own
    sites: tuple[ReportSite, ...]
    barrier_lines: tuple[Line | None, ...]  # by the number in a barrier's tag

    @property
    def report_bytes(self) -> int:
        """The size of its buffer of reports."""
        return locate_site(len(self.sites))


def locate_site(number: int) -> int:
    """Return the offset of a site's first entry in the buffer of reports."""
    return Reports.HEADER_BYTES + number * ENTRIES_PER_SITE * Reports.ENTRY_BYTES


class CheckedBody:
    """Collects the checked kernel's statements. Code that only a bug reaches goes after all the rest."""

    def __init__(self, plan: CheckPlan) -> None:
        self.plan = plan
        self.params: list[str] = []
        self.variables: list[Variable] = []
        self.sites: list[ReportSite] = []
        self.detail_counts: set[int] = set()  # for which there must be a function that reports
        self._body: list[Statement] = []
        self._cold: list[Statement] = []
        self._labels = 0

    def emit(self, text: str) -> None:
        """Append PTX."""
        self._body.append(Directive(text))

    def emit_cold(self, text: str) -> None:
        """Append PTX to the code that only a bug reaches."""
        self._cold.append(Directive(text))

    def keep(self, statement: Statement) -> None:
        """Append one of the kernel's statements, on the user's own line so that a fault names that."""
        if isinstance(statement, Instruction):
            statement = replace(statement, location=find_users_place(statement.location))
        self._body.append(statement)

    def new_label(self) -> str:
        """Return a label that has not been used."""
        self._labels += 1
        return f"$wb_check{self._labels}"

    def load(self, register: str, param: str) -> str:
        """Write the load of one of the added parameters."""
        if param not in self.params:
            self.params.append(param)
        return f"ld.param.b64 {register}, [wb_{param}];"

    def add_site(self, site: ReportSite) -> int:
        """Add a site, and return the offset of its entries."""
        self.sites.append(site)
        return locate_site(len(self.sites) - 1)

    def write_entries(self, site: int) -> str:
        """Write the code that sets `%d_entries` to the address of a site's entries."""
        return f"{self.load('%d_entries', 'reports')}\nadd.u64 %d_entries, %d_entries, {site};"

    def write_report(self, site: int, problem: object, details: Sequence[str]) -> str:
        """Write the call that reports a problem, with a few numbers that say where it was."""
        self.detail_counts.add(len(details))
        arguments = ("%d_entries", "%d_own", problem, *details)
        return self.write_entries(site) + write_call(f"wb_report{len(details)}", arguments)

    def finish(self) -> Function:
        """Return the checked function. The caller limits its registers, so the kernel's own limits are dropped."""
        function, body = self.plan.function, (*self._body, *self._cold)
        text = "".join(statement.text for statement in body if isinstance(statement, Directive))
        registers = {match[0]: REGISTER_TYPES[match[1]] for match in REGISTER.finditer(text)}
        passed = (Variable("param", "b64", name) for name in dict.fromkeys(CALL_PARAM.findall(text)))
        return replace(
            function,
            params=(*function.params, *(Variable("param", "u64", f"wb_{name}") for name in self.params)),
            registers=registers | function.registers,
            variables=(*function.variables, *self.variables, *passed),
            body=body,
            directives=tuple(text for text in function.directives if not text.startswith(_REGISTER_LIMITS)),
        )


_REGISTER_LIMITS = (".maxnreg", ".minnctapersm", ".maxntid")
