"""Which kernel or run of one side stands for which of the other."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from workbench.model.profile import DeviceInfo, Kernel, Run
from workbench.model.study import format_typed

Item = TypeVar("Item")


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Hashable, list[Item]]:
    """Group items by a key, keeping their order."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def specialisation(kernel: Kernel) -> tuple[str, str]:
    """Return what identifies a compiled kernel, whatever its launch shape."""
    return kernel.name, kernel.signature


def match_kernels(
    before: Sequence[Kernel], after: Sequence[Kernel], *looser: Callable[[Kernel], Hashable]
) -> dict[str, Kernel]:
    """The kernels of `before`, by the id of the kernel that each became.

    Rows of one specialisation pair up by shape. Any left over pair in launch order, if as many are on each side; and
    then likewise by each `looser` key.
    """
    pairs: dict[str, Kernel] = {}
    for key in (lambda kernel: (kernel.name, kernel.signature, kernel.shape), specialisation, *looser):
        taken = {kernel.id for kernel in pairs.values()}
        old = group_by([kernel for kernel in before if kernel.id not in taken], key)
        for alike, new in group_by([kernel for kernel in after if kernel.id not in pairs], key).items():
            if len(old.get(alike, ())) == len(new):
                pairs.update(zip((kernel.id for kernel in new), old[alike], strict=True))
    return pairs


def list_differing_params(one: Run, other: Run, names: Iterable[str]) -> list[str]:
    """List those of these parameters that both runs have, with different values."""
    shared = (name for name in dict.fromkeys(names) if name in one.params and name in other.params)
    return [name for name in shared if format_typed(one.params[name]) != format_typed(other.params[name])]


def problem_differences(one: Run, other: Run) -> list[str]:
    """List the problem parameters in which two runs differ."""
    return list_differing_params(one, other, (*one.problem, *other.problem))


def match_runs(before: Sequence[Run], after: Sequence[Run]) -> dict[str, Run]:
    """The runs of `after`, by the id of the run that each is compared with.

    Runs of one process pair up if the parameters that both have are equal. The only run of a problem that is left
    on each side pair up too, since a default may have changed.
    """
    pairs: dict[str, Run] = {}
    left = list(after)
    for run in before:
        same_process = (other for other in left if other.process == run.process)
        if found := next((other for other in same_process if not list_differing_params(run, other, run.params)), None):
            pairs[run.id] = found
            left = [other for other in left if other is not found]
    rest = [run for run in before if run.id not in pairs]
    for run in rest:
        others = [other for other in left if not problem_differences(run, other)]
        if len(others) == 1 and sum(not problem_differences(each, others[0]) for each in rest) == 1:
            pairs[run.id] = others[0]
    return pairs


def gpu_model(device: DeviceInfo) -> str:
    """Name a GPU's model briefly, or return "" if an imported file does not say."""
    name = device.name.removeprefix("NVIDIA ")
    if device.emulated:
        name = f"emulated {name}"
    return name.strip()
