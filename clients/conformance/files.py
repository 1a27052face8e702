"""Holds every client's files and answers to those of the Rust implementation."""

import json
import random
import struct
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from xxhash import xxh64_hexdigest, xxh64_intdigest

from settings import Failure, drivers_with, parser

WORDS = ["", "a", "index.html", "café", "cafe\u0301", "Москва", "שלום", "مرحبا", "नमस्ते", "商品"]
WORDS += ["한국어", "🦀", "𐍈", "a b", "%2F", "a\\b", "long/" * 7, "longer/" * 12]


@dataclass
class Case:
    key_type: str
    count: int
    rate: str
    seed: int
    sized_for: int | None = None

    def __str__(self) -> str:
        return f"{self.count:,} {self.key_type} keys at {self.rate}, seed {self.seed}"


def make_keys(key_type: str, count: int, rng: random.Random) -> list[str]:
    """Distinct keys, in the spellings that a builder takes."""
    if key_type == "text":
        return [f"/{word}/{n}" for n, word in enumerate(rng.choices(WORDS, k=count))]
    if key_type == "int":
        return [
            str(rng.randrange(-(10 ** (n % 22)), 10 ** (n % 22)) * count + n) for n in range(count)
        ]
    spellings = [str.lower, str.upper]
    return [rng.choice(spellings)(str(uuid.UUID(bytes=rng.randbytes(16)))) for _ in range(count)]


def odd_spellings(keys: list[str]) -> list[str]:
    forms = ["0{}", "+{}", "{}.0", "{{{}}}", "{}٤"]
    return [form.format(key) for key in keys for form in forms] + [k.swapcase() for k in keys]


def run(*command: object) -> bytes:
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
    if done.returncode:
        raise Failure(f"{' '.join(done.args)} ended with {done.returncode}: {done.stderr.decode()}")
    return done.stdout


class Comparison:
    def __init__(self, forestall: Path, drivers: list[Path], folder: Path, seed: int) -> None:
        self.forestall = forestall
        self.builders = drivers_with("build", drivers)
        self.readers = drivers_with("query", drivers)
        self.folder = folder
        self.rng = random.Random(seed)

    def compare(self, case: Case) -> None:
        keys = make_keys(case.key_type, case.count + max(case.count, 1000), self.rng)
        members, others = keys[: case.count], keys[case.count :]
        asked = members + others + odd_spellings(members[:50] + others[:50])
        listed = self.write_keys("members", members + members[:100])
        questions = self.write_keys("questions", asked)
        reference = self.build_reference(case, listed)
        expected = self.reference_answers(reference, questions)
        passed = expected[len(members) : len(keys)].count(b"1")
        if len(expected) != len(asked) + 1 or b"0" in expected[: len(members)]:
            raise Failure(f"rust refuses a member of {case}")
        if passed > len(others) * 2 * float(case.rate) + 20:
            raise Failure(f"rust passes {passed} absent keys, with {case}")

        def build(name: str, driver: Path) -> None:
            out = self.folder / f"{name}.filter"
            out.unlink(missing_ok=True)
            run(driver, "build", listed, out, case.key_type, case.rate, case.seed)
            if out.read_bytes() != reference.read_bytes():
                heads = [path.read_bytes().partition(b"\n")[0] for path in (out, reference)]
                raise Failure(f"{name} builds another file than rust for {case}: {heads}")

        def query(name: str, driver: Path) -> None:
            answers = run(driver, "query", reference, questions)
            if answers != expected:
                pairs = zip(asked, answers, expected, strict=False)
                key = next((key for key, ours, theirs in pairs if ours != theirs), "the last key")
                raise Failure(f"{name} answers otherwise than rust for {key!r}, with {case}")

        builders = {} if case.sized_for else self.builders
        self.for_each(builders, build)
        # The files are the same, so each reader has now read every builder's.
        self.for_each(self.readers, query, at_once=1 if case.sized_for else 2)
        print(
            f"{case}: {len(builders)} builders write Rust's {reference.stat().st_size:,} bytes; "
            f"{len(self.readers)} readers pass all members and the same {passed:,} "
            f"of {len(others):,} others"
        )

    def check_doubtful_files(self) -> None:
        """Where a reader may choose between refusing a file and reading it, no member is absent."""
        members = self.write_keys("members", make_keys("text", 500, self.rng))
        path = self.folder / "doubtful.filter"
        for about, file in doubtful_files(members.read_bytes().split(b"\n")[:-1]):
            path.write_bytes(file)
            for name, driver in self.readers.items():
                done = subprocess.run(
                    [driver, "query", path, members], capture_output=True, check=False
                )
                if (done.returncode, done.stdout) not in [(1, b""), (0, b"1" * 500 + b"\n")]:
                    raise Failure(f"{name} neither refuses {about}, nor passes its members")
            print(f"{about}: no reader calls a member absent")

    def build_reference(self, case: Case, keys: Path) -> Path:
        path = self.folder / "rust.filter"
        options = ["--key", case.key_type, "--rate", case.rate, "--seed", case.seed]
        options += ["--expect", case.sized_for] if case.sized_for else []
        run(self.forestall, "filter", "build", keys, "--output", path, *options)
        return path

    def reference_answers(self, path: Path, keys: Path) -> bytes:
        with keys.open("rb") as lines:
            said = subprocess.check_output(
                [self.forestall, "filter", "query", path], stdin=lines, stderr=subprocess.DEVNULL
            )
        return said.replace(b"maybe\n", b"1").replace(b"absent\n", b"0") + b"\n"

    def write_keys(self, name: str, keys: list[str]) -> Path:
        path = self.folder / name
        path.write_bytes("".join(f"{key}\n" for key in keys).encode())
        return path

    @staticmethod
    def for_each(
        drivers: dict[str, Path], job: Callable[[str, Path], None], at_once: int = 2
    ) -> None:
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(job, drivers.keys(), drivers.values()))


def doubtful_files(members: list[bytes]) -> Iterator[tuple[str, bytes]]:
    """Files of one probe, whose checksums are sound."""
    size = 60_000
    for about, seed, mark in [
        ("a file with characters that are not Base64", 0, b"!"),
        ("a file with padding among its bits", 0, b"="),
        ("a seed of 2^53 + 1", 2**53 + 1, b"/"),
        ("a seed of 2^64 - 1", 2**64 - 1, b"/"),
    ]:
        text = bytearray(b"A" * (size // 6))
        for key in members:
            text[xxh64_intdigest(key, seed) % size // 6] = mark[0]
        parameters = struct.pack("<QdQQQ", len(members), 0.5, size, 1, seed) + b"text"
        header = {
            "version": "forestall-1",
            "bloom": {"n": len(members), "p": 0.5, "m": size, "k": 1, "s": seed},
            "forestall": {
                "key": "text",
                "xxh64": xxh64_hexdigest(text, xxh64_intdigest(parameters)),
            },
        }
        yield about, b'%b\n"%b"\n' % (json.dumps(header).encode(), bytes(text))


def cases(rng: random.Random, huge: bool) -> Iterator[Case]:
    if huge:
        yield Case("text", 100_000, "0.001", rng.getrandbits(53), sized_for=310_000_000)
        return
    yield Case("text", 1, "1e-7", 0)
    yield Case("int", 2, "0.00001", 2**53 - 1)
    yield Case("uuid", 3, "0.9", 2**32 - 1)
    for key_type in ("text", "int", "uuid"):
        rate = repr(10 ** -rng.uniform(1, 9))
        yield Case(key_type, rng.randrange(3_000, 20_000), rate, rng.getrandbits(53))
    yield Case("text", 1_000_000, "0.001", rng.getrandbits(53))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--huge", action="store_true", help="read a filter of over 2^32 bits")
    args = options.parse_args()
    print(f"seed {args.seed}")
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(args.forestall, args.drivers, Path(folder), args.seed)
        print(
            f"builders: {', '.join(comparison.builders)}\nreaders: {', '.join(comparison.readers)}"
        )
        comparison.check_doubtful_files()
        for case in cases(comparison.rng, args.huge):
            comparison.compare(case)


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"FAILED: {failure}")
