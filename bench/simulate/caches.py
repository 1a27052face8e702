"""Replays a log to one cache: a Forestall, or an nginx that lasts for that run."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from harness import Bench, Json

POLICIES = ("always", "second-hit", "probation")
NGINX_MIN_USES = {"nginx": 1, "nginx-min-uses-2": 2}
CACHES = (*POLICIES, *NGINX_MIN_USES)


def replay(bench: Bench, cache: str, log: Path, disk_bytes: int, pace: Sequence[object]) -> Json:
    """The run's JSON, with `disk_bytes_peak` added. Each cache has one worker."""
    with tempfile.TemporaryDirectory(dir=bench.scratch) as name:
        call = ("replay", log, "--cache-dir", name, "--connections", 256, "--timeout", "5m", *pace)
        if cache in POLICIES:
            return watched(bench, *call, "--compare", cache, "--disk", disk_bytes, "--workers", 1)
        with nginx(Path(name), disk_bytes, NGINX_MIN_USES[cache]) as (listen, origin):
            return watched(bench, *call, "--target", f"http://{listen}", "--origin-listen", origin)


def watched(bench: Bench, *call: object) -> Json:
    """nginx may overshoot its max_size, which would flatter its hit ratio."""
    before = peak = shutil.disk_usage(bench.scratch).used
    with ThreadPoolExecutor() as pool:
        result = pool.submit(bench.json, *call)
        while wait([result], timeout=0.25).not_done:
            peak = max(peak, shutil.disk_usage(bench.scratch).used)
    run: Json = result.result()["runs"][0]
    return run | {"disk_bytes_peak": peak - before}


@contextmanager
def nginx(folder: Path, disk_bytes: int, min_uses: int) -> Iterator[tuple[str, str]]:
    """Yields its address, and the one where it expects the origin."""
    port, origin_port = free_ports()
    listen, origin = f"127.0.0.1:{port}", f"127.0.0.1:{origin_port}"
    config = Path(__file__).with_name("nginx.conf").read_text()
    # The zone holds 8,000 keys a megabyte, and must hold those that wait for a second use too.
    words = {"LISTEN": listen, "ORIGIN": origin, "DISK": disk_bytes, "KEYS": "64m"}
    for word, value in (words | {"MIN_USES": min_uses}).items():
        config = config.replace(f"@{word}@", str(value))
    (folder / "nginx.conf").write_text(config)
    command = ["nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    if os.geteuid() == 0:
        # The worker would become `nobody`, who may not enter the scratch folder.
        command += ["-g", "user root;"]
    with subprocess.Popen(command) as process:
        try:
            while not listens(port):
                if process.poll() is not None:
                    raise SystemExit("nginx did not start")
                time.sleep(0.02)
            yield listen, origin
        finally:
            process.terminate()


def free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
