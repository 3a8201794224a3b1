"""What the user named for a comparison."""

from dataclasses import dataclass, field

from workbench.model.profile import Profile, Run


@dataclass(frozen=True)
class CompareInput:
    """Some runs of a profile: those of a target that is run now, or those that a file gave."""

    target: str | None = None  # to run, as it was typed
    label: str = ""  # its runs' `Run.target`
    run_ids: frozenset[str] = frozenset()
    prefix: str = ""  # before its runs' targets, to tell them from another operand's
    kernel: str | None = None  # the name that `FILE:NAME` picked, if it is a kernel's

    def runs(self, profile: Profile) -> list[Run]:
        """Return the profile's runs that belong to this input."""
        if self.target:
            return [run for run in profile.runs if run.target == self.label]
        return [run for run in profile.runs if run.id in self.run_ids]


@dataclass(frozen=True)
class CompareInputs:
    """All the inputs of a comparison, with the baseline first. `saved` holds the runs of those that are files."""

    operands: tuple[CompareInput, ...]
    saved: Profile = field(default_factory=Profile)

    def runs(self, profile: Profile) -> list[Run]:
        """Return the runs that the operands name. A file may hold others."""
        return [run for operand in self.operands for run in operand.runs(profile)]

    @property
    def targets(self) -> dict[str, str]:
        """The targets that must be run, by label."""
        return {operand.label: operand.target for operand in self.operands if operand.target}
