"""Prints the licences and copyright notices of the libraries that are linked into `forestall`.

They are read from the crates' own files, which include those of the C libraries that some bundle.
A text that several crates share is printed once.
"""

import json
import re
import subprocess
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICE = re.compile(r"(licen[cs]e|copying|copyright|notice|unlicense)([-._].*)?", re.IGNORECASE)
SOURCE_ENDINGS = {".rs", ".c", ".h", ".py", ".sh", ".toml"}
RULE = "=" * 100


def output(command: str) -> str:
    done = subprocess.run(command.split(), cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout


def linked_crates() -> list[dict[str, Any]]:
    """The metadata of each crate in the binary, apart from Forestall's own."""
    tree = output("cargo tree --locked -p forestall -e normal,no-proc-macro --prefix none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = output("rustc --print host-tuple")
    metadata = output(f"cargo metadata --locked --format-version 1 --filter-platform {host}")
    return [
        crate
        for crate in json.loads(metadata)["packages"]
        if crate["source"] and (crate["name"], "v" + crate["version"]) in linked
    ]


def notices(crate: dict[str, Any]) -> set[str]:
    folder = Path(crate["manifest_path"]).parent
    return {
        path.read_text(encoding="utf-8", errors="replace").strip()
        for path in folder.rglob("*")
        if NOTICE.fullmatch(path.name) and path.suffix not in SOURCE_ENDINGS and path.is_file()
    }


def main() -> None:
    print("Forestall is linked with Rust's standard library (MIT OR Apache-2.0), and these crates.")
    print("The source of each is at https://crates.io/crates/NAME.\n")
    users = defaultdict(list)
    for crate in linked_crates():
        name = f"{crate['name']} {crate['version']}"
        texts = notices(crate)
        if not crate["license"] and not texts:
            sys.exit(f"notices: {name} names no licence, so it cannot be distributed")
        # A crate that ships no text has only its manifest to say whose it is.
        authors = "" if texts or not crate["authors"] else ", by " + ", ".join(crate["authors"])
        print(f"  {name}: {crate['license'] or 'see below'}{authors}")
        for text in sorted(texts):
            users[text].append(name)
    for text, names in users.items():
        print(f"\n{RULE}\n{textwrap.fill(', '.join(names), 100)}\n{RULE}\n\n{text}")


if __name__ == "__main__":
    main()
