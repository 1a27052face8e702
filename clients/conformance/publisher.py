"""The real publisher, in strict mode, on a SQLite table."""

import asyncio
import os
import re
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from settings import Failure

LEASE = 0.5
ENVIRONMENT = os.environ | {
    "FORESTALL_TOKEN": "conformance-writer",
    "FORESTALL_READ_TOKEN": "conformance-reader",
}


class Publisher:
    def __init__(self, forestall: Path, folder: Path) -> None:
        self.port: int | None = None
        self._forestall = forestall.absolute()
        self._folder = folder
        self._process: asyncio.subprocess.Process | None = None
        self._database = sqlite3.connect(folder / "rows.db")
        self._database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;"
            "CREATE TABLE rows (id INTEGER PRIMARY KEY)"
        )

    def insert(self, ids: Iterable[int]) -> None:
        with self._database:
            self._database.executemany("INSERT INTO rows VALUES (?)", [(id,) for id in ids])

    def delete(self, id: int) -> None:
        with self._database:
            self._database.execute("DELETE FROM rows WHERE id = ?", (id,))

    async def start(self) -> None:
        command = (
            "ids publish rows --source sqlite://rows.db --table rows --column id --key int "
            f"--mode strict --lease {LEASE * 1000:.0f}ms --every 700ms "
            "--listen 127.0.0.1:0 --state-dir state"
        )
        log = self._folder / "publisher.log"
        with log.open("w") as output:
            self._process = await asyncio.create_subprocess_exec(
                self._forestall, *command.split(), cwd=self._folder, env=ENVIRONMENT, stderr=output
            )
        while not (found := re.search(r" on http://127\.0\.0\.1:(\d+).*\n", log.read_text())):
            if self._process.returncode is not None:
                raise Failure(f"the publisher did not start:\n{log.read_text()}")
            await asyncio.sleep(0.02)
        self.port = int(found[1])

    async def kill(self) -> None:
        self.port = None
        if self._process and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()

    async def close(self) -> None:
        await self.kill()
        self._database.close()
