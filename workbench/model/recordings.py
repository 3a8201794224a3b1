"""The recordings of the samples that ship with gpuwb."""

from pathlib import Path

from msgspec.structs import replace

from workbench.model.errors import WorkbenchError
from workbench.model.file import load
from workbench.model.profile import Profile
from workbench.model.selection import merge

RECORDED = ("monte-carlo", "black-scholes", "aos-soa")


def find_bundled_folder(folder: str) -> Path:
    """Find a folder that ships with gpuwb: inside the package in a wheel, or beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


FOLDER = find_bundled_folder("profiles")


def recording(sample: str) -> Profile:
    """Load a sample's recording, with its search if it has one."""
    if sample not in RECORDED:
        raise WorkbenchError(f"there is no recording of {sample}; the recorded samples are {', '.join(RECORDED)}")
    profile = load(FOLDER / f"{sample}.gpuwb", trusted=True)
    # The search's own runs would repeat these.
    return replace(profile, searches=recorded_search(sample).searches) if sample in _searched() else profile


def recorded_search(sample: str) -> Profile:
    """Load a sample's recorded search, with the runs of its starting point and its winner."""
    if sample not in (searched := _searched()):
        raise WorkbenchError(f"there is no recorded search of {sample}; recorded: {', '.join(searched) or 'none'}")
    return load(FOLDER / f"{sample}-search.gpuwb", trusted=True)


def recorded_fix() -> Profile:
    """Load the recording of `gpuwb fix`."""
    return load(FOLDER / "fix.gpuwb", trusted=True)


def _searched() -> list[str]:
    return [sample for sample in RECORDED if (FOLDER / f"{sample}-search.gpuwb").exists()]


def recordings() -> Profile:
    """Load all the samples' recordings as one profile."""
    return merge(map(recording, RECORDED))
