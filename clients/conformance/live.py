"""Drives every id reader and writer against the real publisher, over faulty links, with restarts.

A wrong "absent" fails the run at once. It passes only when it has shown enough: see `Run.lacks`.
The seed fixes each link's faults, though not how they fall in time.
"""

import asyncio
import bisect
import itertools
import math
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from follower import PATIENCE, Follower
from proxy import Link
from publisher import LEASE, Publisher
from settings import Failure, drivers_with, parser
from wrong_reader import MISTAKES

# Above 2^53, where a reader that takes an id for a double goes wrong.
FIRST_ID = 2**60
FIRST_ROWS = 2_000
EPOCH_SECONDS = 5


@dataclass(frozen=True)
class Promise:
    """An id that no registered reader may call absent after `since`."""

    since: float
    id: int
    writer: str


class Run:
    def __init__(self, publisher: Publisher, folder: Path, seed: int) -> None:
        self.publisher = publisher
        self.folder = folder
        self.seed = seed
        self.rng = random.Random(seed)
        self.readers: list[Follower] = []
        self.writers: list[Follower] = []
        self.wrong_readers: list[Follower] = []
        self.caught: dict[str, float] = {}
        self.ids = itertools.count(FIRST_ID)
        self.promises = [Promise(0, next(self.ids), "the first scan") for _ in range(FIRST_ROWS)]
        self.written: Counter[str] = Counter()
        self.restarts = 0
        self.dead_since = math.inf
        self.began = time.monotonic()
        self.is_over = False

    def follower(self, name: str, *command: object, hangs: bool = False) -> Follower:
        link = Link(self.publisher, f"{self.seed} {name}", hangs_once=hangs)
        return Follower(name, list(map(str, command)), link, self.folder)

    async def go(self, drivers: dict[str, Path], seconds: float) -> None:
        for name, driver in drivers.items():
            self.readers.append(self.follower(f"{name}-registered", driver))
            self.readers.append(self.follower(f"{name}-unregistered", driver, hangs=True))
            self.writers.append(self.follower(f"{name}-writer", driver))
        script = Path(__file__).with_name("wrong_reader.py")
        self.wrong_readers = [self.follower(m, sys.executable, script, m) for m in MISTAKES]
        self.publisher.insert(promise.id for promise in self.promises)
        self.publisher.insert(range(FIRST_ROWS))
        async with AsyncExitStack() as running:
            running.push_async_callback(self.publisher.close)
            await self.publisher.start()
            for follower in self.readers + self.writers + self.wrong_readers:
                running.push_async_callback(follower.kill)
                await follower.start()
            async with asyncio.TaskGroup() as tasks:
                for reader in self.readers + self.wrong_readers:
                    tasks.create_task(self.keep_checking(reader))
                for writer in self.writers:
                    tasks.create_task(self.keep_writing(writer))
                tasks.create_task(self.keep_deleting())
                await self.keep_restarting(seconds)
                self.is_over = True
            await self.report()

    async def keep_checking(self, reader: Follower) -> None:
        while not self.is_over:
            wrong = await self.check(reader)
            if wrong and reader in self.wrong_readers:
                self.caught[reader.name] = time.monotonic() - self.began
                await reader.kill()
                return
            if wrong:
                raise reader.failure(f'said a wrong "absent": {wrong}')
            await asyncio.sleep(LEASE / 20)

    async def check(self, reader: Follower) -> str | None:
        """Asks once, and describes a wrong "absent". Delays here can hide one, but not make one."""
        now, dead_since, restarts = time.monotonic(), self.dead_since, self.restarts
        bound = now if reader.is_registered else now - LEASE
        end = bisect.bisect(self.promises, bound, key=lambda promise: promise.since)
        due = self.promises[end - 40 : end] + [
            self.promises[self.rng.randrange(end)] for _ in range(10)
        ]
        lacking = [str(-self.rng.randrange(1, FIRST_ID)) for _ in range(4)]
        odd = [f"0{due[0].id}", f"+{due[0].id}"]
        letters = await reader.check([str(promise.id) for promise in due] + odd + lacking)
        for promise, letter in zip(due, letters, strict=False):
            if letter == "A":
                return (
                    f"{promise.id}, {now - promise.since:.3f} s after {promise.writer} announced it"
                )
        if "A" in letters[: -len(lacking)]:
            return f"one of {odd}"
        if "A" in letters:
            reader.last_refusal = now
            if now > dead_since + LEASE and restarts == self.restarts:
                return f"any id, {now - dead_since:.3f} s after the publisher died"
        return None

    async def keep_writing(self, writer: Follower) -> None:
        rng = random.Random(f"{self.seed} {writer.name} writes")
        while not self.is_over:
            await asyncio.sleep(rng.uniform(0, LEASE))
            ids = list(itertools.islice(self.ids, rng.randint(1, 4)))
            if rng.random() < 0.2:
                self.publisher.insert(ids)
                self.promise(writer, ids, await writer.ask("committed", *ids))
                continue
            ticket = f"ticket-{ids[0]}"
            if self.promise(writer, ids, await writer.ask("announce", ticket, *ids)):
                await asyncio.sleep(rng.uniform(0, LEASE / 2))
                self.publisher.insert(ids)
            self.written[f"{writer.name} done"] += await writer.ask("done", ticket) == "ok"

    def promise(self, writer: Follower, ids: list[int], answer: str) -> bool:
        if answer == "ok":
            self.promises += [Promise(time.monotonic(), id, writer.name) for id in ids]
            self.written[writer.name] += len(ids)
        return answer == "ok"

    async def keep_deleting(self) -> None:
        """A scan that misses a row makes the readers download a snapshot."""
        for id in itertools.count():
            if self.is_over:
                return
            self.publisher.delete(id)
            self.publisher.insert([id + FIRST_ROWS])
            await asyncio.sleep(LEASE)

    async def keep_restarting(self, seconds: float) -> None:
        while True:
            # After a lease, no claim from an earlier epoch is left.
            fresh = time.monotonic() + LEASE
            await asyncio.sleep(EPOCH_SECONDS)
            while silent := [reader for reader in self.readers if reader.last_refusal < fresh]:
                if time.monotonic() > fresh + PATIENCE:
                    raise silent[0].failure("refuses no absent id")
                await asyncio.sleep(0.1)
            overtime, lacks = time.monotonic() - self.began - seconds, self.lacks()
            if overtime > 0 and not lacks:
                return
            if overtime > 3 * PATIENCE:
                raise Failure(f"the run has not shown: {'; '.join(lacks)}")
            await self.publisher.kill()
            self.dead_since = time.monotonic()
            await asyncio.sleep(2 * LEASE if self.restarts % 2 else 0)
            self.restarts, self.dead_since = self.restarts + 1, math.inf
            await self.publisher.start()

    def lacks(self) -> list[str]:
        """What must yet happen before a run without a wrong "absent" means something."""
        shown = {"three restarts": self.restarts >= 3}
        for reader in self.readers:
            for route in ("feed", "snapshots"):
                shown[f"every fault of {route} on {reader.name}"] = reader.link.has_dealt_all(route)
            if not reader.is_registered:
                shown[f"{reader.name} giving up a poll"] = reader.link.dealt["feed", "hang"] > 0
        for writer in self.writers:
            shown[f"every fault on {writer.name}"] = writer.link.has_dealt_all("announce")
            shown[f"writes by {writer.name}"] = (
                self.written[f"{writer.name} done"] >= 10 <= self.written[writer.name]
            )
        for reader in self.wrong_readers:
            shown[f"that it catches {reader.name}"] = reader.name in self.caught
        return [what for what, is_shown in shown.items() if not is_shown]

    async def report(self) -> None:
        print(
            f"{'reader':<24} {'lookups':>9} {'absent':>8} {'no claim':>9} {'faults':>7} {'downloads':>10}"
        )
        for reader in self.readers:
            status, answers = await reader.finish(), reader.answers
            faults = sum(n for (_, fault), n in reader.link.dealt.items() if fault != "none")
            print(
                f"{reader.name:<24} {answers.total():>9,} {answers['A']:>8,} {answers['N']:>9,} "
                f"{faults:>7,} {status['downloads']:>10,}"
            )
        for writer in self.writers:
            await writer.finish()
            print(f"{writer.name} announced {self.written[writer.name]:,} ids")
        for name, seconds in self.caught.items():
            print(f"caught the reader that {name.replace('-', ' ')}, after {seconds:.0f} s")
        print(
            f'no wrong "absent" in {time.monotonic() - self.began:.0f} s, with {self.restarts} restarts'
        )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seconds", type=float, default=30, help="go on for at least this long")
    args = options.parse_args()
    print(f"seed {args.seed}", flush=True)
    drivers = drivers_with("follow", args.drivers)
    if not drivers:
        sys.exit("none of these drivers has an id reader")
    with tempfile.TemporaryDirectory() as folder:
        run = Run(Publisher(args.forestall, Path(folder)), Path(folder), args.seed)
        asyncio.run(run.go(drivers, args.seconds))


if __name__ == "__main__":
    try:
        main()
    except* Failure as failures:
        sys.exit(f"FAILED: {failures.exceptions[0]}")
