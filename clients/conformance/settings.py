"""The arguments that the runs share."""

import argparse
import secrets
import subprocess
from pathlib import Path


class Failure(Exception):
    """A client does not conform."""


def parser(about: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=about)
    made.add_argument("forestall", type=Path, help="the server's executable")
    made.add_argument("drivers", type=Path, nargs="+", help="each in a folder named for its client")
    made.add_argument("--seed", type=int, default=secrets.randbits(32))
    return made


def drivers_with(command: str, drivers: list[Path]) -> dict[str, Path]:
    """The drivers that have this command, by their clients' names."""
    return {
        driver.absolute().parent.name: driver.absolute()
        for driver in drivers
        if command in subprocess.check_output([driver, "commands"], text=True).split()
    }
