"""Follows one page from top to bottom. test_pages.py starts it in namespaces of its own.

There every port is free, no other machine can be reached, and no process outlives the page.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from pages import ROOT, Block, Page
from terminal import Command, Failure, Terminal, commands

PASSWORD = "my-password"
ANY_SITE = '\n[[site]]\n[[site.route]]\npath = "/*"\norigin = "http://127.0.0.1:3000"\n'


def make_files(home: Path) -> None:
    """What the guides take their reader to have."""
    for name in ("dist", "public"):
        shutil.copytree(ROOT / "examples/site", home / name)
    shutil.copytree(ROOT / "examples", home / "examples")
    subprocess.run([ROOT / "scripts/make-certificate", home], check=True)
    (home / "server.pem").rename(home / "fullchain.pem")
    (home / "server.key").rename(home / "privkey.pem")

    requests = [(f"/products/{n * n % 97}", 404 if n % 9 == 0 else 200, 900) for n in range(400)]
    time = "01/Jun/2026:12:00:00 +0000"
    log = "".join(f'192.0.2.1 - - [{time}] "GET {u} HTTP/1.1" {s} {b}\n' for u, s, b in requests)
    for folder in ("/var/log", "/var/cache"):
        subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)
    files = {
        "/var/log/nginx/access.log": log,
        "access.log": log,
        "web1/access.log": log,
        "web2/access.log": log,
        "custom.log": "".join(f"2026-06-01T12:00:00Z|{s}|GET|a{u}|{b}\n" for u, s, b in requests),
        "export.csv": "resource,rc,out\n" + "".join(f"{u},{s},{b}\n" for u, s, b in requests),
        "errors/sorry.html": "Sorry",
        "db-password": PASSWORD,
        "forestall.toml": ANY_SITE,
        "publisher.toml": 'sets.products = { source = "orders.csv", column = "id", key = "int" }',
        "skus.csv": "name,sku\nApple,sku-1\n",
        "orders.csv": "id,total\n7,10\n1000001,20\n",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(text)
    shutil.make_archive(str(home / "cdn"), "zip", home / "web1")


def services(env: dict[str, str]) -> dict[str, str]:
    """Adds to `env` the variables that lead to the servers beside this one.

    Returns what the pages call those servers and their keys, and what they are called here.
    """
    names = {}
    if endpoint := os.environ.get("FORESTALL_TEST_S3"):
        names["http://127.0.0.1:9000"] = endpoint
        env |= {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        names["my-key"] = os.environ["AWS_ACCESS_KEY_ID"]
        names["my-secret"] = os.environ["AWS_SECRET_ACCESS_KEY"]
    if port := os.environ.get("TEST_POSTGRES_PORT"):
        names["127.0.0.1:5432"] = f"127.0.0.1:{port}"
        env |= {"PGHOST": "127.0.0.1", "PGPORT": port, "PGUSER": "app", "PGDATABASE": "shop"}
        env["PGPASSWORD"] = PASSWORD
        url = f"postgres://postgres:{os.environ['TEST_POSTGRES_PASSWORD']}@127.0.0.1:{port}"
        shop = f"""
            CREATE ROLE app LOGIN REPLICATION PASSWORD '{PASSWORD}';
            CREATE DATABASE shop OWNER app;
            \\connect shop
            SET ROLE app;
            CREATE TABLE products (id bigint PRIMARY KEY);
            INSERT INTO products SELECT generate_series(1, 100000);
        """
        subprocess.run(["psql", "-Xqv", "ON_ERROR_STOP=1", url], input=shop.encode(), check=True)
    return names


def save(block: Block, terminal: Terminal) -> None:
    """Writes a `toml` block to the file that its first line names, and checks it."""
    named = re.match(r"# (\S+\.toml)", block.text)
    name = named[1] if named else "forestall.toml"
    is_whole = re.search(r"^\[(\[site\]\]|sets\.)", block.text, re.MULTILINE)
    Path(terminal.env["PWD"], name).write_text(block.text + ("" if is_whole else ANY_SITE))
    terminal.enter(Command(f"forestall check --config {name}", None))


def follow(page: Page, home: Path) -> None:
    make_files(home)
    env = {name: os.environ[name] for name in ("PATH", "TMPDIR")}
    names = services(env)
    terminal = Terminal({**env, "HOME": str(home), "PWD": str(home), "LANG": "C.UTF-8"})
    if re.search(r"curl |shop\.db", page.commands()):
        terminal.enter(Command("python3 examples/api.py", None))

    for block in page.blocks():
        for written, actual in names.items():
            block = block.replacing(written, actual)
        try:
            if block.language == "toml":
                save(block, terminal)
            elif block.is_run:
                for command in commands(block):
                    terminal.enter(command)
        except Failure as failure:
            sys.exit(f"{block.place}: {failure}")
    terminal.close()


if __name__ == "__main__":
    follow(Page(Path(sys.argv[1])), Path(tempfile.mkdtemp()))
