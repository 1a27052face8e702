"""Packs a `forestall` binary that was built from this checkout into a container image.

    python3 packaging/image/build.py target/release/forestall dist

The result is one tar file, which is both an OCI layout and what `docker save` writes. It needs no
daemon and no base image: the C library comes from this machine, as the binary was linked with it.
"""

import argparse
import gzip
import hashlib
import io
import json
import os
import platform
import re
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
USER_ID = 65532
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
VOLUMES = ["/var/cache/forestall", "/var/lib/forestall"]
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
MEDIA_TYPE = "application/vnd.oci.image"

MOZILLA_ROOTS = Path("/usr/share/ca-certificates/mozilla")
"""Debian's public roots. The bundle in /etc would also have this machine's private ones."""
RESOLVER_LIBRARIES = ["libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"]
"""Before version 2.34, glibc loads these to resolve a name, and `ldd` does not list them."""
DEBIAN_PACKAGES = ["ca-certificates", "libc6", "libgcc-s1"]


@dataclass(frozen=True)
class Entry:
    """A file, or a folder if it has no content."""

    content: bytes | None = None
    mode: int = 0o644
    owner: int = 0


Tree = dict[str, Entry]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries(binary: Path) -> Tree:
    """The shared libraries, where the loader looks for them by default."""
    listed = subprocess.run(
        ["ldd", binary], env={"PATH": os.defpath}, capture_output=True, text=True, check=False
    )
    if "not found" in listed.stdout:
        sys.exit(f"build: this machine lacks a library that {binary} needs:\n{listed.stdout}")
    paths = [Path(path) for path in re.findall(r"(/\S+) \(0x", listed.stdout)]
    for libc in [path for path in paths if path.name == "libc.so.6"]:
        paths += [path for name in RESOLVER_LIBRARIES if (path := libc.with_name(name)).exists()]
    return {str(path): Entry(path.read_bytes(), 0o755) for path in paths}


def system_files(binary: Path, ca_bundle: Path | None) -> Tree:
    """What seldom changes from one release to the next."""
    roots = [ca_bundle] if ca_bundle else sorted(MOZILLA_ROOTS.glob("*.crt"))
    if not roots:
        sys.exit("build: install ca-certificates, or name a PEM file of roots as CA_BUNDLE")
    texts = {
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "/etc/passwd": "root:x:0:0::/root:/sbin/nologin\n"
        f"forestall:x:{USER_ID}:{USER_ID}::/var/lib/forestall:/sbin/nologin\n",
        "/etc/group": f"root:x:0:\nforestall:x:{USER_ID}:\n",
    }
    tree = libraries(binary) | {path: Entry(text.encode()) for path, text in texts.items()}
    tree[CERTIFICATES] = Entry(b"\n".join(path.read_bytes() for path in roots))
    tree["/tmp"] = Entry(mode=0o1777)
    # Group 0 may write too, since OpenShift runs a container as any user of that group.
    tree |= {path: Entry(mode=0o770, owner=USER_ID) for path in VOLUMES}
    notices = [Path("/usr/share/doc", package, "copyright") for package in DEBIAN_PACKAGES]
    notices += [Path("/usr/share/common-licenses", name) for name in ("GPL-3", "LGPL-2.1")]
    return tree | {str(path): Entry(path.read_bytes()) for path in notices if path.exists()}


def forestall_files(binary: Path) -> Tree:
    with tempfile.TemporaryDirectory() as scratch:
        stripped = Path(scratch, "forestall")
        output("strip", "--remove-section=.comment", "-o", stripped, binary)
        tree = {"/usr/bin/forestall": Entry(stripped.read_bytes(), 0o755)}
    tree["/etc/forestall/forestall.toml"] = Entry((HERE / "forestall.toml").read_bytes())
    tree["/srv/www/index.html"] = Entry((HERE / "index.html").read_bytes())
    for licence in ROOT.glob("LICENSE-*"):
        tree[f"/usr/share/doc/forestall/{licence.name}"] = Entry(licence.read_bytes())
    notices = output(sys.executable, HERE.parent / "notices.py")
    tree["/usr/share/doc/forestall/THIRD-PARTY-NOTICES"] = Entry(notices.encode())
    return tree


def archive(tree: Tree, time: int) -> bytes:
    """A tar file that depends on nothing but `tree` and `time`."""
    parents = {str(parent) for path in tree for parent in PurePosixPath(path).parents} - {"/"}
    entries = {parent: Entry(mode=0o755) for parent in parents} | tree
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        for path, entry in sorted(entries.items()):
            header = tarfile.TarInfo(path.lstrip("/"))
            header.type = tarfile.DIRTYPE if entry.content is None else tarfile.REGTYPE
            header.size = len(entry.content or b"")
            header.mode = entry.mode
            header.uid = entry.owner
            header.mtime = time
            tar.addfile(header, io.BytesIO(entry.content or b""))
    return packed.getvalue()


def digest(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def blob_path(descriptor: dict[str, Any]) -> str:
    return "blobs/" + str(descriptor["digest"]).replace(":", "/")


def encode(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def configuration(version: str, layers: list[bytes], time: int) -> dict[str, Any]:
    created = output("date", "-u", "-d", f"@{time}", "+%Y-%m-%dT%H:%M:%SZ").strip()
    return {
        "architecture": ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os": "linux",
        "created": created,
        "config": {
            # A number, so that Kubernetes can verify `runAsNonRoot`.
            "User": f"{USER_ID}:{USER_ID}",
            "Entrypoint": ["/usr/bin/forestall"],
            "Cmd": ["serve", "--config", "/etc/forestall/forestall.toml"],
            "Env": [
                "PATH=/usr/bin",
                "XDG_CACHE_HOME=/var/cache",
                "XDG_STATE_HOME=/var/lib",
                "TMPDIR=/var/cache/forestall",
            ],
            "WorkingDir": "/srv",
            "ExposedPorts": {"8080/tcp": {}},
            "Volumes": {path: {} for path in VOLUMES},
            "StopSignal": "SIGTERM",
            "Labels": {
                "org.opencontainers.image.title": "Forestall",
                "org.opencontainers.image.description": "A caching edge server",
                "org.opencontainers.image.version": version,
                "org.opencontainers.image.licenses": "MIT OR Apache-2.0",
            },
        },
        "rootfs": {"type": "layers", "diff_ids": [digest(layer) for layer in layers]},
        "history": [{"created": created, "created_by": "make image"} for _ in layers],
    }


def layout(version: str, layers: list[bytes], time: int) -> Tree:
    tree = {"/oci-layout": Entry(encode({"imageLayoutVersion": "1.0.0"}))}

    def add_blob(kind: str, content: bytes) -> dict[str, Any]:
        blob = {
            "mediaType": f"{MEDIA_TYPE}.{kind}",
            "digest": digest(content),
            "size": len(content),
        }
        tree["/" + blob_path(blob)] = Entry(content)
        return blob

    config = add_blob("config.v1+json", encode(configuration(version, layers, time)))
    packed = [add_blob("layer.v1.tar+gzip", gzip.compress(it, 6, mtime=0)) for it in layers]
    manifest = {"schemaVersion": 2, "mediaType": f"{MEDIA_TYPE}.manifest.v1+json"}
    image = add_blob("manifest.v1+json", encode(manifest | {"config": config, "layers": packed}))
    image["annotations"] = {
        "org.opencontainers.image.ref.name": version,
        "io.containerd.image.name": f"localhost/forestall:{version}",
    }
    index = {"schemaVersion": 2, "mediaType": f"{MEDIA_TYPE}.index.v1+json", "manifests": [image]}
    for_docker = {
        "Config": blob_path(config),
        "RepoTags": [f"localhost/forestall:{version}"],
        "Layers": [blob_path(layer) for layer in packed],
    }
    return tree | {
        "/index.json": Entry(encode(index)),
        "/manifest.json": Entry(encode([for_docker])),
    }


def source_date() -> int:
    """The time of every file: SOURCE_DATE_EPOCH, or the last commit's, or 0."""
    if epoch := os.environ.get("SOURCE_DATE_EPOCH"):
        return int(epoch)
    if (ROOT / ".git").exists():
        return int(output("git", "-C", ROOT, "log", "-1", "--format=%ct"))
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description="Packs a binary into a container image.")
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ca-bundle", type=Path, help="the roots to trust, in PEM")
    arguments = parser.parse_args()
    for path in (arguments.binary, arguments.ca_bundle):
        if path and not path.is_file():
            parser.error(f"{path} is no file")

    binary = arguments.binary.resolve()
    version = output(binary, "--version").split()[1]
    time = source_date()
    # The first layer has no date, so that releases share it.
    system = archive(system_files(binary, arguments.ca_bundle), 0)
    layers = [system, archive(forestall_files(binary), time)]
    arguments.folder.mkdir(parents=True, exist_ok=True)
    image = arguments.folder / f"forestall-{version}-{platform.machine()}-image.tar"
    image.write_bytes(archive(layout(version, layers, time), time))
    print(image)


if __name__ == "__main__":
    main()
