"""Deploys a site of very many small files with two builds of Forestall, and compares them.

It prints each figure beside its target, and exits 1 if one is missed.
"""

import argparse
import os
import random
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

SEED = 1
REDEPLOYS = 5
COLD_FILES = 50


@dataclass
class Cost:
    cpu_seconds: float
    seconds: float


def page_name(number: int) -> str:
    return f"{number // 500}/{number}.html"


def write_site(root: Path, files: int) -> int:
    """Writes pages of 1 to 8 KB, no two the same. Returns their size."""
    rng = random.Random(SEED)
    letters = "etaoinshrdlucmfwyp"
    words = ["".join(rng.choices(letters, k=rng.randint(2, 9))) for _ in range(2000)]
    lines = [f'<p class="text">{" ".join(rng.choices(words, k=12))}</p>\n' for _ in range(5000)]
    size = 0
    for number in range(files):
        path = root / page_name(number)
        if number % 500 == 0:
            path.parent.mkdir(parents=True)
        body = "".join(rng.choices(lines, k=rng.randint(12, 80)))
        size += path.write_text(f"<!doctype html><title>Page {number}</title>\n{body}")
    return size


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def deploy(binary: Path, site: Path, store: Path) -> Cost:
    cpu_before = children_cpu_seconds()
    began = time.monotonic()
    command = [str(binary), "deploy", str(site), "--store", str(store), "--site", "shop"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return Cost(children_cpu_seconds() - cpu_before, time.monotonic() - began)


def first_deploy(label: str, binary: Path, site: Path, store: Path) -> tuple[Cost, int]:
    """Returns its cost, and how many objects it stored."""
    cost = deploy(binary, site, store)
    sizes = [
        Path(folder, name).stat().st_size for folder, _, names in os.walk(store) for name in names
    ]
    print(
        f"{label}: {cost.cpu_seconds:.1f} s of CPU, {cost.seconds:.1f} s, "
        f"{len(sizes):,} objects, {sum(sizes) / 1e6:,.0f} MB",
        flush=True,
    )
    return cost, len(sizes)


def redeploy_seconds(binary: Path, site: Path, store: Path) -> float:
    """The median time of a deploy in which one file has changed."""
    times = []
    for round_number in range(REDEPLOYS):
        (site / page_name(0)).write_text(f"Version {round_number}. " * 200)
        times.append(deploy(binary, site, store).seconds)
    return statistics.median(times)


def fetch(url: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return bytes(response.read())


def storage_reads(admin: str) -> int:
    metrics = fetch(f"{admin}/metrics").decode()
    return int(re.findall(r"^forestall_storage_reads_total (\d+)", metrics, re.MULTILINE)[0])


def cold_reads_max(binary: Path, site: Path, store: Path, files: int) -> int:
    """The most reads that a file costs a new edge. Each must come back whole."""
    command = [str(binary), "serve", "--store", str(store), "--site", "shop", "--disk", "0"]
    command += ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--access-log", "off"]
    env = {"HOME": str(store.parent)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as edge:
        try:
            assert edge.stderr
            urls = (url for line in edge.stderr for url in re.findall(r" on (http://\S+)$", line))
            address = next(urls)
            admin = next(urls)
            most = 0
            for number in random.Random(SEED).sample(range(files), COLD_FILES):
                before = storage_reads(admin)
                name = page_name(number)
                assert fetch(f"{address}/{name}") == (site / name).read_bytes(), name
                most = max(most, storage_reads(admin) - before)
            return most
        finally:
            edge.kill()


def measure(before: Path, after: Path, files: int, home: Path) -> list[tuple[str, float, float]]:
    """Returns the name of each figure, its value, and the most that it may be."""
    large = home / "large"
    small = home / "small"
    print(f"{files:,} files, {write_site(large, files) / 1e6:,.0f} MB, seed {SEED}", flush=True)
    write_site(small, files // 10)

    new_cost, new_objects = first_deploy("After", after, large, home / "new")
    reads = cold_reads_max(after, large, home / "new", files)
    deploy(after, small, home / "new-small")
    small_seconds = redeploy_seconds(after, small, home / "new-small")
    large_seconds = redeploy_seconds(after, large, home / "new")
    print(f"A one-file redeploy: {large_seconds:.2f} s, and {small_seconds:.2f} s at a tenth")
    shutil.rmtree(home / "new")
    old_cost, old_objects = first_deploy("Before", before, large, home / "old")
    return [
        (
            "CPU of a first deploy, after / before",
            new_cost.cpu_seconds / old_cost.cpu_seconds,
            0.25,
        ),
        ("Objects, after / before", new_objects / old_objects, 0.01),
        ("A one-file redeploy, at ten times the files", large_seconds / small_seconds, 12),
        ("Reads for a cold file", reads, 2),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", type=Path, help="a build that stores each file on its own")
    parser.add_argument("after", type=Path, help="the build to measure")
    parser.add_argument("--files", type=int, default=200_000)
    parser.add_argument("--folder", default="/dev/shm", help="where the sites and stores go")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="forestall-scale-", dir=options.folder) as home:
        before = options.before.resolve()
        figures = measure(before, options.after.resolve(), options.files, Path(home))
    for name, value, target in figures:
        print(f"{name}: {value:.4g}, target {target}: {'met' if value <= target else 'MISSED'}")
    return int(any(value > target for _, value, target in figures))


if __name__ == "__main__":
    sys.exit(main())
