"""Types a page's commands as its reader would, and compares what they print with the page."""

import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pages import Block

PATIENCE_S = 120
"""Generous, since only a failing test waits it out."""

SERVERS = {
    "forestall serve": "forestall: admin on ",
    "forestall ids publish": ": published ",
    "forestall tail": "forestall: watching ",
    "nats-server": "Server is ready",
    "python3 examples/api.py": "api: serving on ",
}
"""Commands that do not end by themselves, and what each prints once it is ready."""

LOG_LINE = re.compile(r"^\S+Z +INFO .*\n", re.MULTILINE)
"""Pages leave these out, as they come at no set time."""

LOOKS = ("curl ", "forestall explain ", "forestall purge ")
"""Commands that are repeated until they print what the page shows, as a server may lag."""


class Failure(Exception):
    """What the page says is not what happened."""


@dataclass
class Command:
    line: str
    shown: str | None
    """What a `console` block shows of its output."""


def commands(block: Block) -> Iterator[Command]:
    text = re.sub(r"(\\|&&|\|)\n", lambda end: end[1].strip("\\"), block.text)
    if block.language == "sh":
        yield from (Command(line, None) for line in text.splitlines() if is_command(line))
        return
    before, *entries = re.split(r"^\$ ", text, flags=re.MULTILINE)
    if before:
        raise Failure("a console block begins with a command")
    for entry in entries:
        line, _, shown = entry.partition("\n")
        yield Command(line, shown)


def is_command(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def matches(shown: str, printed: str) -> bool:
    """Compares but for white space at the ends of lines. `…` stands for any text."""
    wanted, got = (re.sub(r"[ \r]+$", "", text, flags=re.M).strip() for text in (shown, printed))
    return bool(re.fullmatch(".*".join(map(re.escape, wanted.split("…"))), got, re.DOTALL))


def until(holds: Callable[[], bool], problem: Callable[[], str]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        if time.monotonic() > deadline:
            raise Failure(problem())
        time.sleep(0.05)


class Server:
    """A command that has a terminal of its own."""

    def __init__(self, line: str, ready: str, env: dict[str, str]) -> None:
        self.line = line
        self.log = Path(tempfile.mkdtemp(), "log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                ["bash", "-c", f"exec {line}"], cwd=env["PWD"], env=env, stdout=log, stderr=log
            )
        self.prints(lambda text: ready in text)

    def prints(self, wanted: Callable[[str], bool]) -> None:
        def has_printed() -> bool:
            if self.process.poll() is not None:
                raise Failure(self.story())
            return wanted(self.log.read_text())

        until(has_printed, self.story)

    def stop(self) -> None:
        self.process.terminate()
        if self.process.wait(PATIENCE_S) != 0 and self.line.startswith("forestall"):
            raise Failure(self.story())

    def story(self) -> str:
        return f"`{self.line}` has status {self.process.poll()}; it printed\n{self.log.read_text()}"


class Terminal:
    """Keeps the folder and the variables from one command to the next.

    A server runs until the next one of its kind starts, or the page ends.
    """

    def __init__(self, env: dict[str, str]) -> None:
        self.env = env
        self.servers: dict[str, Server] = {}

    def enter(self, command: Command) -> None:
        line, shown = command.line, command.shown
        if kind := next((kind for kind in SERVERS if line.startswith(kind)), None):
            if earlier := self.servers.pop(kind, None):
                earlier.stop()
            foreground = re.sub(r" &(\s+#.*)?$", "", line)
            server = self.servers[kind] = Server(foreground, SERVERS[kind], self.env)
            if shown:
                server.prints(lambda text: matches(shown, LOG_LINE.sub("", text)))
            return

        status, printed = 0, ""

        def does_as_shown() -> bool:
            nonlocal status, printed
            status, printed = self.run(line)
            if shown is None:
                return status == 0
            return matches(shown, printed) and (status != 0) == ("error: " in shown)

        def story() -> str:
            logs = "".join(f"\n{server.story()}" for server in self.servers.values())
            return f"`{line}` ended with status {status}; it printed\n{printed}{logs}"

        if line.startswith(LOOKS):
            until(does_as_shown, story)
        elif not does_as_shown():
            raise Failure(story())

    def run(self, line: str) -> tuple[int, str]:
        with tempfile.NamedTemporaryFile() as saved:
            script = f"set -a -o pipefail\n{line}\n(s=$?; env -0 >{saved.name}; exit $s)"
            done = subprocess.run(
                ["bash", "-c", script],
                cwd=self.env["PWD"],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=PATIENCE_S,
                check=False,
            )
            if variables := saved.read().decode().split("\0")[:-1]:
                self.env = dict(variable.split("=", 1) for variable in variables)
        return done.returncode, done.stdout.decode()

    def close(self) -> None:
        while self.servers:
            self.servers.popitem()[1].stop()
