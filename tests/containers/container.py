"""A container of the unpacked image, and volumes that change as the kubelet changes them."""

import http.client
import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

TIMEOUT_SECONDS = 60
USER_ID = 65532


def eventually(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.05)


@dataclass(frozen=True)
class Response:
    status: int
    """0 if there was no connection."""
    text: str = ""
    cache_status: str = ""


def get(
    target: str,
    headers: Mapping[str, str] | None = None,
    port: int = 8080,
    tls: ssl.SSLContext | None = None,
) -> Response:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
    if tls:
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls)
    try:
        connection.request("GET", target, headers=headers or {})
        answer = connection.getresponse()
        return Response(answer.status, answer.read().decode(), answer.getheader("Cache-Status", ""))
    except OSError as error:
        return Response(0, str(error))
    finally:
        connection.close()


class Volume:
    """A ConfigMap or a Secret."""

    def __init__(self, folder: Path, files: Mapping[str, str]) -> None:
        self.folder = folder
        self.version = 0
        folder.mkdir()
        self.update(files)

    def update(self, files: Mapping[str, str]) -> None:
        """The steps of the kubelet's atomic writer."""
        old = self.folder / f"..{self.version}"
        self.version += 1
        new = self.folder / f"..{self.version}"
        new.mkdir()
        for name, text in files.items():
            (new / name).write_text(text)
        (self.folder / "..data_tmp").symlink_to(new.name)
        (self.folder / "..data_tmp").rename(self.folder / "..data")
        for name in files:
            if not (self.folder / name).is_symlink():
                (self.folder / name).symlink_to(f"..data/{name}")
        if old.exists():
            for name in set(os.listdir(old)) - set(files):
                (self.folder / name).unlink()
            shutil.rmtree(old)


class Container:
    """Runs a bundle that `umoci` has unpacked. It shares the tests' network namespace."""

    def __init__(self, bundle: Path, scratch: Path) -> None:
        self.scratch = scratch
        self.root = bundle / "rootfs"
        config = json.loads((bundle / "config.json").read_text())
        process = config["process"]
        self.user: dict[str, int] = process["user"]
        self.cwd: str = process["cwd"]
        self.args: list[str] = process["args"]
        self.env = dict(pair.split("=", 1) for pair in process["env"])
        self.mounts: dict[str, tuple[Path, bool]] = {}
        self.unshare: subprocess.Popen[bytes] | None = None

        resolver = scratch / "resolv.conf"
        resolver.write_text("search default.svc.cluster.local\nnameserver 127.0.0.1\n")
        self.mount(resolver, "/etc/resolv.conf")
        # As Docker does, make each of the image's volumes a copy of its folder.
        for path in [it["destination"] for it in config["mounts"] if it["source"] == "none"]:
            copy = scratch / path.replace("/", "-")
            subprocess.run(["cp", "-a", self.root / path.lstrip("/"), copy], check=True)
            self.mount(copy, path, is_read_only=False)

    def mount(self, source: Path, destination: str, is_read_only: bool = True) -> None:
        self.mounts[destination] = (source, is_read_only)

    def volume(self, destination: str, files: Mapping[str, str]) -> Volume:
        volume = Volume(self.scratch / destination.replace("/", "-"), files)
        self.mount(volume.folder, destination)
        return volume

    def start(self, *args: str) -> None:
        """`args` replace the image's command."""
        spec = self.user | {
            "root": str(self.root),
            "cwd": self.cwd,
            "args": [self.args[0], *args] if args else self.args,
            "env": self.env,
            "mounts": [(str(source), path, ro) for path, (source, ro) in self.mounts.items()],
        }
        runtime = [sys.executable, "-B", str(Path(__file__).with_name("runtime.py"))]
        with (self.scratch / "log").open("w") as log:
            unshare = self.unshare = subprocess.Popen(
                ["unshare", "--mount", "--pid", "--ipc", "--fork", *runtime, json.dumps(spec)],
                stdout=log,
                stderr=log,
            )
        eventually("it serves", lambda: "admin on" in self.log() or unshare.poll() is not None)
        assert unshare.poll() is None, self.log()

    def log(self) -> str:
        return (self.scratch / "log").read_text()

    def pid(self) -> int:
        """The edge's, as seen from outside."""
        assert self.unshare
        return int(Path(f"/proc/{self.unshare.pid}/task/{self.unshare.pid}/children").read_text())

    def run(self, *args: str) -> str:
        """Runs `forestall` in the container, as `kubectl exec` does."""
        user = [f"--setuid={self.user['uid']}", f"--setgid={self.user['gid']}"]
        enter = ["nsenter", f"--target={self.pid()}", "--mount", "--pid", "--root", "--wd", *user]
        done = subprocess.run(
            [*enter, self.args[0], *args], env=self.env, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def terminate(self) -> None:
        os.kill(self.pid(), signal.SIGTERM)

    def wait(self) -> int:
        assert self.unshare
        return self.unshare.wait(TIMEOUT_SECONDS)

    def kill(self) -> None:
        if self.unshare and self.unshare.poll() is None:
            os.kill(self.pid(), signal.SIGKILL)
            self.wait()
