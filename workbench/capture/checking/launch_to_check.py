"""A launch, as the checks are given it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from workbench.model.profile import Shape


@dataclass(frozen=True)
class LaunchToCheck:
    """All that is needed to make one launch."""

    ptx: str
    entry: str
    shape: Shape
    params: Sequence[bytes]
    buffers: Sequence[range]  # of device addresses, apart from one another
    names: Sequence[str] = ()  # of the arguments in each buffer
    kernel: str = ""  # what reports call it
    variables: Mapping[str, range] = field(default_factory=dict)  # of the unchecked kernel's module, that the host uses
    is_rehearsal: bool = False  # whether the program's own launch follows, so that this one must run on copies
    compiler: str = ""  # if the cures need its words
