"""A driver's `follow` command, behind a faulty link of its own."""

import asyncio
import json
from asyncio.subprocess import PIPE
from collections import Counter
from pathlib import Path

from proxy import Link
from publisher import ENVIRONMENT
from settings import Failure

# Far more than any of these takes, so that a slow machine passes.
PATIENCE = 120


class Follower:
    def __init__(self, name: str, command: list[str], link: Link, folder: Path) -> None:
        self.name = name
        self.link = link
        self.is_registered = not name.endswith(("unregistered", "writer"))
        self.answers: Counter[str] = Counter()
        self.last_refusal = 0.0
        """When the last line was sent to which it said "absent"."""
        self._command = command
        self._log = folder / f"{name}.log"
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        arguments = [await self.link.open(), *([self.name] if self.is_registered else [])]
        with self._log.open("w") as log:
            self._process = await asyncio.create_subprocess_exec(
                *self._command,
                "follow",
                *arguments,
                stdin=PIPE,
                stdout=PIPE,
                stderr=log,
                env=ENVIRONMENT,
            )

    async def ask(self, *words: object) -> str:
        process = self._process
        assert process
        assert process.stdin
        assert process.stdout
        process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        try:
            # Not wait_for, which can swallow a cancellation, and so keep a failed run going.
            async with asyncio.timeout(PATIENCE):
                line = await process.stdout.readline()
        except TimeoutError:
            raise self.failure(f"does not answer `{words[0]}`") from None
        if not line:
            raise self.failure("has ended")
        return line.decode().removesuffix("\n")

    async def check(self, ids: list[str]) -> str:
        letters = await self.ask("check", *ids)
        if len(letters) != len(ids) or set(letters) - set("APON"):
            raise self.failure(f"answers {len(ids)} ids with {letters!r}")
        self.answers.update(letters)
        return letters

    async def finish(self) -> dict[str, int]:
        """Returns its last status, once it has closed by itself."""
        status: dict[str, int] = json.loads(await self.ask("status"))
        if status["absent"] != self.answers["A"]:
            raise self.failure(f"counts {status['absent']} of its {self.answers['A']} refusals")
        if self.link.followed_redirect:
            raise self.failure("followed a redirect")
        assert self._process
        assert self._process.stdin
        self._process.stdin.close()
        try:
            async with asyncio.timeout(PATIENCE):
                code = await self._process.wait()
        except TimeoutError:
            raise self.failure("does not close") from None
        if code:
            raise self.failure(f"closed with the status {code}")
        return status

    async def kill(self) -> None:
        if self._process:
            self.link.close()
            if self._process.returncode is None:
                self._process.kill()
                await self._process.wait()

    def failure(self, what: str) -> Failure:
        return Failure(f"{self.name} {what}\n{self._log.read_text()[-1000:]}")
