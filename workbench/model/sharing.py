"""Takes the strings that a run compiled into its kernels out of a profile that is being saved."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from workbench.model.profile import Code, Kernel, ListedInstruction, Profile

# Numba names a constant string after its text, and a device function after its literal and default arguments.
_STRING_NAME = re.compile(r"(__conststring__)[\w$]+")
_ARGUMENT_VALUE = re.compile(r"(omitted_28|Literal_5b)[\w$]*(_29)")


def without_compiled_strings(profile: Profile) -> Profile:
    """Remove the strings that symbols spell out in PTX and SASS. One may be a password that a kernel prints."""
    runs = tuple(replace(run, kernels=tuple(map(_clean_kernel, run.kernels))) for run in profile.runs)
    return replace(profile, runs=runs, code={key: _clean_code(code) for key, code in profile.code.items()})


def _clean_kernel(kernel: Kernel) -> Kernel:
    regions = tuple(
        replace(region, machine=_clean_listing(region.machine), refusal=region.refusal and _clean(region.refusal))
        for region in kernel.regions
    )
    missing = {experiment: _clean(reason) for experiment, reason in kernel.missing.items()}
    return replace(kernel, regions=regions, missing=missing)


def _clean_code(code: Code) -> Code:
    return replace(code, ptx=_clean_listing(code.ptx), machine=_clean_listing(code.machine))


def _clean_listing(listing: Iterable[ListedInstruction]) -> tuple[ListedInstruction, ...]:
    return tuple(replace(item, text=_clean(item.text)) if "_" in item.text else item for item in listing)


def _clean(text: str) -> str:
    return _ARGUMENT_VALUE.sub(r"\1\2", _STRING_NAME.sub(r"\1", text))
