"""Measures admission, `simulate` and `replay`. Tables go to standard output, as Markdown.

Every server is started here, on loopback, and ends with its run. A missed target exits with 1.
"""

import argparse
import tempfile
from pathlib import Path

import admission
import peer
import replays
from caches import CACHES
from harness import Bench


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["admission", "peer", "logs", "million"])
    parser.add_argument("--traces", type=Path, help="a folder that holds the four traces")
    parser.add_argument("--forestall", type=Path, default="target/release/forestall")
    parser.add_argument("--scratch", type=Path, default="target", help="a folder on a real disk")
    parser.add_argument("--only", choices=CACHES, nargs="+", default=CACHES, help="caches to run")
    parser.add_argument("--rate", type=int, default=5000, help="where the million starts")
    parser.add_argument("--ramp", type=float, default=8, help="and how much faster it ends")
    options = parser.parse_args()
    if options.measurement != "million" and options.traces is None:
        parser.error("name the traces' folder: TRACES=DIR for make, or --traces DIR")
    return options


def main() -> None:
    options = arguments()
    with tempfile.TemporaryDirectory(dir=options.scratch.resolve()) as scratch:
        bench = Bench(options.forestall.resolve(), Path(scratch))
        match options.measurement:
            case "admission":
                admission.run(bench, options.traces)
            case "peer":
                peer.run(bench, options.traces)
            case "logs":
                replays.logs(bench, options.traces, options.only)
            case "million":
                results = options.scratch / "replay-million"
                replays.million(bench, results, options.only, options.rate, options.ramp)
    if bench.missed:
        raise SystemExit(f"targets missed: {'; '.join(bench.missed)}")


if __name__ == "__main__":
    main()
