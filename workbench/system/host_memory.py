"""How much of the host's memory this process may use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_host_bytes(root: Path = Path("/")) -> int:
    """Give the machine's memory, or the limit of a container or a batch job if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _find_limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # a group with no limit has no file, or says "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _find_limit_files(root: Path) -> Iterator[Path]:
    """List the files that may limit this process's cgroup or one above it, under cgroup v1 and v2.

    A container may see its own group as the top one, so the folders below that need not exist.
    """
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            name = "memory.max"
        elif "memory" in controllers.split(","):
            name = "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / folder / name
