"""Takes values from the run out of a profile that is being saved: exception text, arguments, indices and strings."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from workbench.model.fixes import Patch
from workbench.model.profile import Code, Kernel, ListedInstruction, Profile, Run

# Numba names a constant string after its text, and a device function after its literal and default arguments.
_STRING_NAME = re.compile(r"(__conststring__)[\w$]+")
_ARGUMENT_VALUE = re.compile(r"(omitted_28|Literal_5b)[\w$]*(_29)")
_COMMAND_ARGUMENTS = re.compile(r"^(Command: \S+(?: \S+\.py(?!\S))?).*", re.DOTALL)  # after the program and its script
_ADDED_STRINGS = re.compile(r'(order="F"|"""Do one atomic .*""")')  # which an edit wrote, rather than the user
_STRINGS = re.compile(r"""["'].*["']""")  # from a line's first quote to its last
_STRING_OR_COMMENT = re.compile(r"""(?P<string>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')| *#.*""")


def make_shareable(profile: Profile) -> Profile:
    """Return the profile without what may be a secret, such as a password that a kernel prints."""
    runs = tuple(map(_clean_run, profile.runs))
    return replace(profile, runs=runs, code={key: _clean_code(code) for key, code in profile.code.items()})


def _clean_run(run: Run) -> Run:
    notes = tuple(_COMMAND_ARGUMENTS.sub(r"\1", note) for note in run.notes)
    bugs = tuple(replace(bug, index=(), offset_bytes=None, length=None) for bug in run.bugs)
    run = replace(run, unchecked={kernel: _clean(reason) for kernel, reason in run.unchecked.items()})
    patch = run.patch and _clean_patch(run.patch)
    return replace(
        run, kernels=tuple(map(_clean_kernel, run.kernels)), notes=notes, error_message=None, patch=patch, bugs=bugs
    )


def _clean_patch(patch: Patch) -> Patch:
    """Drop the whole files, and the strings and comments of the edited lines, which may be the host's."""
    fixes = tuple(replace(fix, diff=_clean_diff(fix.diff)) for fix in patch.fixes)
    others = tuple(replace(kernel, refusal=_clean(kernel.refusal)) for kernel in patch.others)
    return replace(patch, files=(), fixes=fixes, others=others)


def _clean_diff(diff: str) -> str:
    # Comments go first, since a quote in one would be taken for the end of a string that comes before it.
    diff = _STRING_OR_COMMENT.sub(lambda match: match["string"] or "", diff)
    parts = _ADDED_STRINGS.split(diff)
    parts[::2] = [_STRINGS.sub('"…"', part) for part in parts[::2]]
    return "".join(parts)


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
