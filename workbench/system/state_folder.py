"""gpuwb's own folder, for what it keeps unasked. Only the user can read it, since profiles hold source."""

from pathlib import Path

import platformdirs

from workbench.model.errors import UsageError

KEPT_FILES = 20  # of each kind, counting a group as one


def state_file(kind: str, name: str, advice: str) -> Path:
    """Return the path `KIND-NAME`, and delete the files of that kind that were changed longest ago.

    Files whose names are the same up to the first dot are a group, which is kept or deleted whole.
    """
    folder = platformdirs.user_state_path("gpuwb")
    path = folder / f"{kind}-{name}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files = sorted(folder.glob(f"{kind}-*{path.suffix}"), key=lambda file: (file.stat().st_mtime, file))
        newest_first = list(dict.fromkeys(map(_group_of, [path, *reversed(files)])))
        for file in files:
            if _group_of(file) not in newest_first[:KEPT_FILES]:
                file.unlink(missing_ok=True)
    except FileNotFoundError:  # another gpuwb is making way too
        pass
    except OSError as error:
        raise UsageError(f"cannot keep the {kind} in {folder}: {error.strerror}. {advice}") from error
    return path


def _group_of(file: Path) -> str:
    return file.name.partition(".")[0]
