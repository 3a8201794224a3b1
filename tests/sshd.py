"""A real sshd on a loopback port, with keys of its own."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]  # a login runs this checkout, whichever one is installed
SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


@contextlib.contextmanager
def sshd(folder):
    """Gives a function from a key's name to the words that log in. The server prints a banner, as a login may."""
    if not SSHD or not shutil.which("ssh"):
        pytest.skip("needs OpenSSH's client and server")
    for name in "host", "known", "stranger":
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/known.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nAuthenticationMethods publickey\nPermitUserRC no\n"
        f"SetEnv XDG_CACHE_HOME={folder} XDG_STATE_HOME={folder} PYTHONPATH={ROOT} TURNS=4\n"
        "ForceCommand printf 'Welcome to the cluster.\\nNo line break: '; eval \"exec $SSH_ORIGINAL_COMMAND\"\n"
    )
    with subprocess.Popen([SSHD, "-D", "-e", "-f", folder / "config"], stderr=subprocess.PIPE, text=True) as server:
        try:
            if "listening" not in (said := server.stderr.readline()):
                pytest.skip(f"sshd cannot start here: {said}")
            options = "IdentitiesOnly=yes", "IdentityAgent=none", f"UserKnownHostsFile={folder}/hosts"
            words = ["ssh", "-F", "none", "-p", str(port), *(f"-o{option}" for option in options)]
            yield lambda key="known", *flags: [*words, *flags, "-i", str(folder / key), "127.0.0.1"]
        finally:
            server.terminate()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
