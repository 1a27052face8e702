"""The command line that the conformance runs drive. See ../conformance/README.md."""

import json
import os
import sys
from pathlib import Path
from typing import cast

from forestall import Filter, IdReader, IdWriter, KeyType, PublisherError


def read_keys(path: str) -> list[str]:
    return Path(path).read_bytes().decode().split("\n")[:-1]


def obey(words: list[str], reader: IdReader, writer: IdWriter) -> str:
    match words:
        case ["check", *ids]:
            return "".join(reader.check(id).name[0] for id in ids)
        case ["status"]:
            status = reader.status()
            counts = {name: getattr(status, name) for name in ("absent", "downloads", "failures")}
            return json.dumps({"claim_ms": int(status.claim * 1000), **counts})
        case ["announce", ticket, *ids]:
            writer.announce(ticket, ids)
        case ["committed", *ids]:
            writer.announce_committed(ids)
        case ["done", ticket]:
            writer.done(ticket)
        case _:
            raise ValueError(f"unknown input: {words}")
    return "ok"


def follow(url: str, name: str | None = None) -> None:
    with (
        IdReader(url, token=os.environ.get("FORESTALL_READ_TOKEN"), register=name) as reader,
        IdWriter(url, token=os.environ.get("FORESTALL_TOKEN")) as writer,
    ):
        for line in sys.stdin:
            try:
                answer = obey(line.removesuffix("\n").split(" "), reader, writer)
            except PublisherError as error:
                answer = f"error {error}"
            print(answer, flush=True)


def main() -> None:
    match sys.argv[1:]:
        case ["commands"]:
            print("build\nquery\nfollow")
        case ["build", keys, out, key_type, rate, seed]:
            built = Filter.build(
                read_keys(keys), rate=float(rate), seed=int(seed), key_type=cast(KeyType, key_type)
            )
            Path(out).write_bytes(built.to_bytes())
        case ["query", path, keys]:
            opened = Filter.from_bytes(Path(path).read_bytes())
            print("".join("1" if key in opened else "0" for key in read_keys(keys)))
        case ["follow", url, *name]:
            follow(url, *name)
        case _:
            sys.exit("usage: driver commands|build|query|follow …")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(str(error))
