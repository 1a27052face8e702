"""Runs a command where every port is free, and from where no other machine can be reached."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from pages import ROOT, Page

# PostgreSQL refuses to run as root, so the user is `nobody`, with root's powers in there.
UNSHARE = "unshare --map-user=65534 --map-group=65534 --keep-caps --net --mount --pid --mount-proc"
PYTHON = [sys.executable, "-B"]
SERVERS = {"s3://": "with-minio", "postgres://": "with-postgres", "psql ": "with-postgres"}
"""What a page's commands may name, and the script that starts it."""


def isolated(command: list[str], programs: Path) -> subprocess.CompletedProcess[str]:
    """The command finds `programs` first on its PATH, and its temporary files are removed."""
    with tempfile.TemporaryDirectory() as scratch:
        return subprocess.run(
            [*UNSHARE.split(), "--kill-child", *PYTHON, __file__, *command],
            cwd=scratch,
            env={"PATH": f"{programs}:{os.environ['PATH']}:/usr/sbin", "TMPDIR": scratch},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )


def follow(page: Path, programs: Path) -> str:
    """Follows a page, beside the servers that it names. Returns what went wrong, if anything."""
    used = Page(page).commands()
    scripts = {script for name, script in SERVERS.items() if name in used}
    beside = [str(ROOT / "scripts" / script) for script in sorted(scripts)]
    reader = [*PYTHON, str(Path(__file__).with_name("reader.py")), str(page)]
    done = isolated([*beside, *reader], programs)
    return f"status {done.returncode}: {done.stderr}" if done.returncode else ""


def bring_up_loopback() -> None:
    siocsifflags, iff_up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, siocsifflags, struct.pack("16sH22x", b"lo", iff_up))


if __name__ == "__main__":
    bring_up_loopback()
    sys.exit(subprocess.call(sys.argv[1:]))
