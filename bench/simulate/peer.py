"""`simulate` beside libCacheSim: do their hit ratios agree, and which is faster?"""

import lzma
import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import libcachesim
import numpy as np

import traffic
from harness import Bench, find_trace, print_table

PAIRS = 3
REQUESTS = 10_000_000


def theirs(trace: Path, policy: str, size: int) -> float:
    """The hit ratio. The loop runs in libCacheSim's C, and not in Python."""
    kind = {"lru": libcachesim.LRU, "s3-fifo": libcachesim.S3FIFO}[policy]
    reader = libcachesim.TraceReader(str(trace), libcachesim.TraceType.ORACLE_GENERAL_TRACE)
    # Its fastest table size for the timed trace. It grows if it must.
    misses, _ = kind(size, hashpower=20).process_trace(reader)
    return 1 - float(misses)


def ours(bench: Bench, trace: Path, policy: str, size: int) -> float:
    """The hit ratio of one tier, with no warm-up, as libCacheSim has it."""
    sizes = ("--disk", size, "--memory", size // 10 if policy == "probation" else 0)
    result = bench.json("simulate", trace, "--policy", policy, *sizes, "--warmup", "0")
    return float(result["runs"][0]["hit_ratio"])


def agreement(bench: Bench, folder: Path) -> None:
    rows, worst = [], 0.0
    for name in ("adaptsize", "web07"):
        text = find_trace(folder, name)
        with lzma.open(text, "rt") as lines:
            _, ids, sizes = np.loadtxt(lines, np.int64, unpack=True)
        binary = traffic.write(bench.scratch / name, ids, sizes)
        unique_bytes = sizes[np.unique(ids, return_index=True)[1]].sum()
        for policy in ("lru", "s3-fifo"):
            cells = []
            for percent in (1, 5, 20):
                size = int(unique_bytes * percent // 100)
                a, b = 100 * ours(bench, text, policy, size), 100 * theirs(binary, policy, size)
                worst = max(worst, abs(a - b))
                cells.append(f"{a:.2f}, {b:.2f}")
            rows.append([f"{name}, {policy}", *cells])
    print_table("Hit ratio in percent: ours, then theirs", ["Cache", "1%", "5%", "20%"], rows)
    bench.hold("they agree within half a point", f"{worst:.2f}", worst <= 0.5)


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """The time that passed, and the CPU time."""
    start, cpu = time.perf_counter(), cpu_seconds()
    work()
    return time.perf_counter() - start, cpu_seconds() - cpu


def speed(bench: Bench) -> None:
    trace = traffic.write(bench.scratch / "speed", traffic.steady(1_000_000, REQUESTS))
    size, rows, ratios = 800_000_000, [], []
    for policy, peer in (("lru", "lru"), ("s3-fifo", "s3-fifo"), ("probation", "s3-fifo")):
        a, b = partial(ours, bench, trace, policy, size), partial(theirs, trace, peer, size)
        pairs = [(timed(a), timed(b)) for _ in range(PAIRS)]
        rates = [REQUESTS / median(pair[side][0] for pair in pairs) / 1e6 for side in (0, 1)]
        wall, cpu = (median(b[clock] / a[clock] for a, b in pairs) for clock in (0, 1))
        ratios.append(wall)
        cells = [f"{figure:.1f}" for figure in (*rates, wall, cpu)]
        rows.append([f"{policy}, beside their {peer}", *cells])
    columns = ["Policy", "simulate", "libCacheSim", "Ratio", "Ratio by CPU time"]
    print_table("Millions of requests a second, reading included", columns, rows)
    bench.hold("simulate is at least as fast", f"{min(ratios):.2f}", min(ratios) >= 1)


def run(bench: Bench, folder: Path) -> None:
    agreement(bench, folder)
    speed(bench)
