"""gpuwb's own folder, for what it keeps unasked. Only the user can read it, since profiles hold source."""

from pathlib import Path

import platformdirs

from workbench.model.errors import UsageError

KEPT_FILES = 20  # of each kind


def state_file(kind: str, name: str, advice: str) -> Path:
    """The path `KIND-NAME`, for which the files of that kind that were changed longest ago make way."""
    folder = platformdirs.user_state_path("gpuwb")
    path = folder / f"{kind}-{name}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        others = set(folder.glob(f"{kind}-*{path.suffix}")) - {path}
        for old in sorted(others, key=lambda other: (other.stat().st_mtime, other))[: 1 - KEPT_FILES]:
            old.unlink(missing_ok=True)
    except FileNotFoundError:  # another gpuwb is making way too
        pass
    except OSError as error:
        raise UsageError(f"cannot keep the {kind} in {folder}: {error.strerror}. {advice}") from error
    return path
