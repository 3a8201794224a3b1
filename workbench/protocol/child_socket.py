"""The socket on which a program's Python children reach the worker, and what they need to find it.

It is in Linux's abstract namespace, so it leaves no file however the worker ends. Any user can connect to such a
socket, so each end checks that the other is the same user.
"""

import os
import secrets
import socket
import struct
from pathlib import Path

from workbench.protocol.channel import Channel

STARTUP_FOLDER = str(Path(__file__).parents[1] / "recorder" / "startup")
WORKER_VARIABLE = "GPUWB_WORKER"
_CREDENTIALS = struct.Struct("iII")  # pid, uid and gid


def listen_for_children() -> tuple[socket.socket, str]:
    """Open a listening socket, and return it with its address."""
    address, listener = f"gpuwb-{secrets.token_hex(16)}", socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{address}")
    listener.listen(socket.SOMAXCONN)
    return listener, address


def connect_to_worker(address: str) -> Channel:
    """Connect to the worker. Raises `OSError` if it has gone."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(True)  # whatever default timeout the program has set
        connection.connect(f"\0{address}")
        read_peer_pid(connection)
        descriptor = connection.detach()
    return Channel(descriptor, descriptor)


def read_peer_pid(connection: socket.socket) -> int:
    """Return the pid of the process at the other end. Raises `PermissionError` if it is another user's."""
    pid, uid, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    if uid != os.geteuid():
        raise PermissionError("the other end of the socket belongs to another user")
    return int(pid)


def make_startup_path(users_path: str | None) -> str:
    """Return a PYTHONPATH under which Python starts the recorder, and otherwise finds what it does under the user's."""
    if users_path:
        return os.pathsep.join([STARTUP_FOLDER, users_path])
    return STARTUP_FOLDER
