"""Becomes a container's first process. container.py starts it with `unshare`, as root.

It does what a runtime does for a restricted pod: a read-only root, the image's user, no
capabilities, no new privileges, and the default seccomp profile of Podman and CRI-O.
"""

import ctypes
import json
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

import pyseccomp as seccomp  # type: ignore[import-untyped]

PROFILE = Path("/usr/share/containers/seccomp.json")
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
PR_CAPBSET_DROP = 24


def mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", *arguments], check=True)


def make_root(root: Path, mounts: list[tuple[str, str, bool]]) -> None:
    mount("--bind", root, root)
    devices = [(device, device, False) for device in ("/dev/null", "/dev/urandom")]
    for source, destination, is_read_only in [*devices, *mounts]:
        target = root / destination.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        if Path(source).is_dir():
            target.mkdir(exist_ok=True)
        elif not target.exists():
            target.touch()
        mount("--bind", "-o", "ro" if is_read_only else "rw", source, target)
    (root / "proc").mkdir(exist_ok=True)
    mount("-t", "proc", "proc", root / "proc")
    mount("-o", "remount,bind,ro", root)


def applies(rule: dict[str, Any]) -> bool:
    """Whether a rule holds for a process with no capabilities, on this machine."""
    includes = rule.get("includes") or {}
    excludes = rule.get("excludes") or {}
    return (
        not includes.get("caps")
        and ARCHITECTURE in includes.get("arches", [ARCHITECTURE])
        and ARCHITECTURE not in excludes.get("arches", [])
    )


def default_filter() -> seccomp.SyscallFilter:
    profile = json.loads(PROFILE.read_text())
    calls = seccomp.SyscallFilter(seccomp.ERRNO(profile["defaultErrnoRet"]))
    for rule in filter(applies, profile["syscalls"]):
        is_allowed = rule["action"] == "SCMP_ACT_ALLOW"
        action = seccomp.ALLOW if is_allowed else seccomp.ERRNO(rule["errnoRet"])
        conditions = [
            seccomp.Arg(
                it["index"],
                getattr(seccomp, it["op"].removeprefix("SCMP_CMP_")),
                it["value"],
                it.get("valueTwo", 0),
            )
            for it in rule.get("args") or []
        ]
        for name in rule["names"]:
            # The profile lists the calls of every architecture.
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
                calls.add_rule(action, name, *conditions)
    return calls


def main(spec: dict[str, Any]) -> None:
    root = Path(spec["root"])
    make_root(root, spec["mounts"])
    calls = default_filter()
    libc = ctypes.CDLL(None)
    for capability in range(int(Path("/proc/sys/kernel/cap_last_cap").read_text()) + 1):
        assert libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0
    os.chroot(root)
    os.chdir(spec["cwd"])
    os.setgroups([])
    os.setgid(spec["gid"])
    os.setuid(spec["uid"])
    calls.load()
    os.execve(spec["args"][0], spec["args"], spec["env"])


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
