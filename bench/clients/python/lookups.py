"""Times lookups beside pybloom-live, Python's usual Bloom filter, and rbloom, which is in Rust."""

import statistics
import time
from collections.abc import Container
from importlib import import_module

from forestall import Filter

KEYS = 1_000_000
RATE = 0.001
ASKED = 100_000
ROUNDS = 7


def contenders(members: list[str]) -> dict[str, Container[str]]:
    # They are installed for this benchmark alone, so the type checker is not shown them.
    pybloom = import_module("pybloom_live").BloomFilter(KEYS, RATE)
    rbloom = import_module("rbloom").Bloom(KEYS, RATE)
    for key in members:
        pybloom.add(key)
        rbloom.add(key)
    ours = Filter.from_bytes(Filter.build(members, rate=RATE).to_bytes())
    return {"forestall": ours, "pybloom-live": pybloom, "rbloom": rbloom}


def measure(contender: Container[str], numbers: range) -> tuple[float, int]:
    """Nanoseconds a lookup, and how many passed. New strings have no hash cached in them."""
    keys, passed = [f"/products/{number}" for number in numbers], 0
    start = time.perf_counter_ns()
    for key in keys:
        passed += key in contender
    return (time.perf_counter_ns() - start) / len(keys), passed


def main() -> None:
    filters = contenders([f"/products/{number}" for number in range(KEYS)])
    print(f"{KEYS:,} keys at {RATE}; the median of {ROUNDS} interleaved rounds")
    for kind, first in (("present", 0), ("absent", KEYS)):
        numbers = range(first, first + KEYS, KEYS // ASKED)
        rounds = [{name: measure(f, numbers) for name, f in filters.items()} for _ in range(ROUNDS)]
        for name in filters:
            nanoseconds = statistics.median(each[name][0] for each in rounds)
            ratio = statistics.median(each["forestall"][0] / each[name][0] for each in rounds)
            print(
                f"{kind:<8} {name:<13} {nanoseconds:>6,.0f} ns   forestall takes {ratio:5.2f} of it"
                f"   {rounds[0][name][1]:>7,} of {ASKED:,} pass"
            )


if __name__ == "__main__":
    main()
