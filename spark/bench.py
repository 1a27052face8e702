"""Measures the job on two executors of one core each. docs/performance/spark.md has the figures."""

import argparse
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from cluster import TWO_EXECUTORS, submit, tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="a plain log of some gigabytes")
    parser.add_argument("--forestall", type=Path, default="target/release/forestall")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(options.log.resolve(), options.forestall.resolve(), Path(folder))


def measure(log: Path, forestall: Path, folder: Path) -> None:
    start = time.monotonic()
    expected = subprocess.check_output([forestall, "analyze", log, "--json"])
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{log.stat().st_size / 1e9:.2f} GB")
    print(f"analyze: {time.monotonic() - start:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s CPU")

    timed, times = folder / "timed", folder / "times"
    timed.write_text(
        f'#!/bin/sh\nexec /usr/bin/time -a -o "{times}" -f "$2 %U %S %M" "{forestall}" "$@"\n'
    )
    timed.chmod(0o755)
    start = time.monotonic()
    ours = ("--forestall", forestall, "--executor-forestall", timed, "--output", "got.json")
    done = submit(folder, TWO_EXECUTORS, log, "--json", *ours)
    if done.returncode != 0 or (folder / "got.json").read_bytes() != expected:
        raise SystemExit(f"the job failed, or gave another report:\n{done.stdout}{done.stderr}")
    print(f"The job: {time.monotonic() - start:.1f} s, and the same report")

    runs = [line.split() for line in times.read_text().splitlines()]
    for step in dict.fromkeys(run[0] for run in runs):
        seconds = sum(float(run[1]) + float(run[2]) for run in runs if run[0] == step)
        peak = max(int(run[3]) for run in runs if run[0] == step) / 1024
        print(f"{step}: {seconds:.2f} s CPU, at most {peak:.0f} MiB")
    ended = tasks(folder)
    for stage in sorted({task["Stage ID"] for task in ended}):
        metrics = [task["Task Metrics"] for task in ended if task["Stage ID"] == stage]
        seconds = sum(each["Executor Run Time"] for each in metrics) / 1e3
        shuffled = sum(each["Shuffle Write Metrics"]["Shuffle Bytes Written"] for each in metrics)
        results = sum(each["Result Size"] for each in metrics)
        print(
            f"Stage {stage}: {len(metrics)} tasks, {seconds:.1f} s in all, "
            f"{shuffled / 1e6:.1f} MB shuffled, {results / 1e3:.0f} kB to the driver"
        )


if __name__ == "__main__":
    main()
