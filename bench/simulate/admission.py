"""Each policy's hit ratio, disk writes and origin traffic, against admitting all into LRU tiers."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import traffic
from harness import TRACES, Bench, find_trace, print_table

POLICIES = ("probation", "second-hit", "always", "s3-fifo", "w-tinylfu", "belady")
COLUMNS = ("Policy", "Hit ratio, points", "Disk bytes written", "Origin bytes")


class Score(NamedTuple):
    points: float
    written: float
    origin: float

    def cells(self) -> list[str]:
        return [f"{self.points:+.1f}", f"{self.written:.0%}", f"{self.origin:.0%}"]


def mean(scores: list[Score]) -> Score:
    return Score(*map(fmean, zip(*scores, strict=True)))


def measure(
    bench: Bench, trace: Path, disks: str = "1%,5%,20%", policies: Sequence[str] = POLICIES
) -> dict[str, Score]:
    names = ",".join(["lru", *policies])
    runs = bench.json("simulate", trace, "--disk", disks, "--policy", names)["runs"]
    lru = {run["disk_bytes"]: run for run in runs if run["policy"] == "lru"}
    scores: dict[str, list[Score]] = {}
    for run in runs:
        base = lru[run["disk_bytes"]]
        written, origin = (run[key] / base[key] for key in ("disk_bytes_written", "origin_bytes"))
        points = 100 * (run["hit_ratio"] - base["hit_ratio"])
        scores.setdefault(run["policy"], []).append(Score(points, written, origin))
    return {policy: mean(scores[policy]) for policy in policies}


def run(bench: Bench, folder: Path) -> None:
    real = {name: measure(bench, find_trace(folder, name)) for name in TRACES}
    means = {policy: mean([scores[policy] for scores in real.values()]) for policy in POLICIES}
    print_table(
        "Mean of the four traces",
        COLUMNS,
        ([policy, *score.cells()] for policy, score in means.items()),
    )
    generated = {
        "steady": traffic.steady(300_000, 600_000),
        "shifting": traffic.shifting(),
        "fading": traffic.fading(),
    }
    for name, ids in generated.items():
        real[name] = measure(bench, traffic.write(bench.scratch / "trace", ids))
    print_table(
        "Points, disk bytes written and origin bytes, by trace",
        ["Trace", *POLICIES],
        ([name, *(", ".join(s.cells()) for s in scores.values())] for name, scores in real.items()),
    )
    # Past a million objects on disk, admission has only its 2.8 bytes for each.
    large = traffic.write(bench.scratch / "trace", traffic.steady(20_000_000, 16_000_000))
    scores = measure(bench, large, "20%", ["probation", "second-hit", "w-tinylfu"])
    rows = ([policy, *score.cells()] for policy, score in scores.items())
    print_table("Steady, with over a million objects on disk", COLUMNS, rows)
    points, written, _ = means["probation"]
    bench.hold("probation gains at least 2.3 points", f"{points:.2f}", points >= 2.3)
    bench.hold("on at most 28% of the writes", f"{written:.1%}", written <= 0.28)
