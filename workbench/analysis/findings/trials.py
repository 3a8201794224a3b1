"""Joins a kernel's findings to the edits that `gpuwb fix` tried on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from workbench.analysis.findings.finding import Finding
from workbench.model.fixes import Fix, Patch
from workbench.model.profile import Line


class Remedies(NamedTuple):
    """The kinds of fix that answer one kind of finding."""

    kinds: tuple[str, ...]
    # The one that does all that the finding advises, if any does. If it gains nothing, the finding can be left.
    complete: str = ""


REMEDIES = {
    "grid": Remedies(("grid-size",)),
    "launch": Remedies(("items-per-thread", "block-size")),
    "block": Remedies(("block-size",), "block-size"),
    "sectors": Remedies(("swap-axes", "split-order", "column-order", "fields-apart")),
    "banks": Remedies(("pad-shared",)),
    "reuse": Remedies(("register-sum", "hoist-loads", "shared-tiles")),
    "atomics": Remedies(("combine-atomics", "private-histogram")),
    "local": Remedies(("unroll",)),
    "float64": Remedies(("float32",), "float32"),
    "transcendental": Remedies(("fastmath", "reciprocal"), "fastmath"),
    "power": Remedies(("powers",), "powers"),
    "indices": Remedies(("unsigned-index",), "unsigned-index"),
    "division": Remedies(("unsigned-division",)),
    "occupancy": Remedies(("register-cap", "block-size")),
    "spills": Remedies(("register-cap",)),
}


def add_trials(found: Sequence[Finding], kernel: str, patch: Patch, *, is_timed: bool) -> list[Finding]:
    """Give each finding the fix that answers it, or else say what was tried in vain.

    A fix goes to the first finding that it answers. One that answers none becomes a finding of the kind `fix`.
    Unless the edits were timed, as on the emulator, none is said to have been tried in vain.
    """
    fixes = [fix for fix in patch.fixes if fix.kernel == kernel]
    unclaimed = list(fixes)
    tried = _list_kinds_without_gain(kernel, patch) if is_timed else set()
    joined = []
    for finding in found:
        kinds = REMEDIES[finding.kind].kinds if finding.kind in REMEDIES else ()
        if answers := [fix for fix in unclaimed if fix.kind in kinds]:
            fix = _pick_fix(answers, finding.line)
            unclaimed.remove(fix)
            joined.append(_with_fix(replace(finding, advice=f"{fix.title}. {fix.reason}"), fix))
        elif (in_vain := [kind for kind in kinds if kind in tried]) and not any(fix.kind in kinds for fix in fixes):
            joined.append(_with_failed_trial(finding, in_vain, is_patched=any(fix.in_patch for fix in fixes)))
        else:
            joined.append(finding)
    return joined + [_with_fix(Finding("fix", fix.title, fix.reason, ""), fix) for fix in unclaimed]


def _list_kinds_without_gain(kernel: str, patch: Patch) -> set[str]:
    """List the kinds of edit that a finished search timed on a kernel without a gain."""
    if patch.state == "searching":  # an edit may yet gain, once another has removed the limit that hides it
        return set()
    return {kind for trials in patch.kernels if trials.name == kernel for kind in trials.no_gain}


def _pick_fix(answers: Sequence[Fix], line: Line | None) -> Fix:
    """Pick a fix of the kind that gains most, preferring those in the patch and then those on the finding's line."""
    best = max(answers, key=lambda fix: (fix.in_patch, fix.speedup.value if fix.speedup else 0))
    alike = [fix for fix in answers if fix.kind == best.kind or not best.speedup]
    return min(alike, key=lambda fix: (not fix.in_patch, Line(fix.file, fix.line) != line))


def _with_fix(finding: Finding, fix: Fix) -> Finding:
    """Return a finding with its fix, whose measured gain replaces any bound. The emulator gives no gain."""
    gain = 1 - 1 / fix.speedup.value if fix.speedup else None
    return replace(
        finding,
        line=finding.line or Line(fix.file, fix.line),
        gain=gain,
        matters=True,
        is_measured=gain is not None,
        bound_reason="",
        estimate=gain or 0,
        fix=fix,
    )


def _with_failed_trial(finding: Finding, kinds: Sequence[str], *, is_patched: bool) -> Finding:
    """Return a finding with a sentence on the kinds of edit that were timed and not offered."""
    where = " on top of its patch" if is_patched else ""
    trial = f"gpuwb fix timed {' and '.join(kinds)}{where}, which gained too little to offer."
    if REMEDIES[finding.kind].complete in kinds:
        return replace(finding, advice=f"Leave it: {trial}", matters=False, was_tried=True)
    return replace(finding, evidence=f"{finding.evidence} {trial}", was_tried=True)
