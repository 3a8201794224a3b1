"""List the benchmark's cases, and write their patched copies."""

import os
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent


def list_cases(kind: str, *, unseen: bool) -> list[Path]:
    """List the scripts of one kind, "programs" or "traps". With `unseen`, the held-back ones follow the others."""
    folders = [HERE / kind, HERE / "unseen" / kind] if unseen else [HERE / kind]
    return [script for folder in folders for script in sorted(folder.glob("*.py"))]


def write_patched(script: Path, folder: Path) -> Path:
    """Copy a script into `folder`, apply the diff that lies beside it, and return the copy."""
    copy = Path(shutil.copy(script, folder))
    # Inside a repository, git would take the diff's paths from that repository's root.
    environment = os.environ | {"GIT_CEILING_DIRECTORIES": str(folder.resolve().parent)}
    subprocess.run(["git", "apply", script.with_suffix(".diff").resolve()], cwd=folder, env=environment, check=True)
    return copy
