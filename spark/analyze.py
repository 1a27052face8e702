"""Runs `forestall analyze` on a Spark cluster, for logs too large for one machine.

Every argument that is not listed here is analyze's own, such as the logs, --html and --json.
"""

# This file only starts steps and moves their frames. All parsing and counting is the binary's, so
# the report is the one that a single machine would give. spec/spark.md describes the frames.

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext, SparkFiles

# Magic and version, kind, share, and the payload's length. The binary checks the checksum.
HEADER = "<4sBxHI8x"
HEADER_BYTES = struct.calcsize(HEADER)
MAGIC = b"FSJ\x01"
URLS = 4
SHARES_MAX = 65_535
# Parameters' names are few beside the URLs, so one task takes this many shares of them.
NAME_SHARES_A_TASK = 8


class StepError(Exception):
    """Its text is a JSON string, so that it can be found again in Spark's stack trace."""

    def __init__(self, message: str) -> None:
        super().__init__(json.dumps(message.strip()))


@dataclass(frozen=True)
class Steps:
    """How to start the binary on some machine."""

    program: str
    arguments: Sequence[str]
    is_shipped: bool = False

    def command(self, step: str) -> list[str]:
        program = SparkFiles.get(self.program) if self.is_shipped else self.program
        return [program, "analyze", f"--step={step}", *self.arguments]

    def on_driver(self, step: str, frames: Iterable[bytes], output: IO[bytes] | None) -> None:
        """The step speaks to the user itself, and its failure is the job's."""
        done = subprocess.run(
            self.command(step), input=b"".join(frames), stdout=output, check=False
        )
        if done.returncode != 0:
            raise SystemExit(max(done.returncode, 1))

    def frames_on_driver(self, step: str, frames: Iterable[bytes]) -> list[bytes]:
        with tempfile.TemporaryFile() as output:
            self.on_driver(step, frames, output)
            output.seek(0)
            return list(read_frames(output))

    def on_executor(self, step: str, frames: Iterable[bytes]) -> Iterator[bytes]:
        """A step reads all of its input before it writes, so neither pipe can block the other."""
        environment = dict(os.environ)
        if local_dirs := environment.get("SPARK_LOCAL_DIRS"):
            environment["TMPDIR"] = local_dirs.split(",")[0]
        with tempfile.TemporaryFile() as messages:
            command, pipe = self.command(step), subprocess.PIPE
            try:
                process = subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=messages, env=environment
                )
            except OSError as error:
                raise StepError(
                    f"error: cannot run {command[0]}: {error.strerror}; "
                    "name a binary that runs there with --executor-forestall"
                ) from None
            with process:
                assert process.stdin is not None
                assert process.stdout is not None
                try:
                    # A step that has stopped reading says why itself.
                    with suppress(BrokenPipeError), process.stdin:
                        process.stdin.writelines(frames)
                    yield from read_frames(process.stdout)
                except BaseException:
                    process.kill()
                    raise
            if process.returncode != 0:
                messages.seek(0)
                said = messages.read().decode(errors="replace")
                raise StepError(said or f"error: forestall ended with {process.returncode}")


def read_frames(stream: IO[bytes]) -> Iterator[bytes]:
    """A stream that ends within a frame is a failed step's, whose exit status tells more."""
    while len(header := stream.read(HEADER_BYTES)) == HEADER_BYTES:
        magic, _, _, length = struct.unpack(HEADER, header)
        if magic != MAGIC:
            raise StepError("error: use the job and the forestall of one release")
        yield header + stream.read(length)


def address(frame: bytes) -> tuple[int, int]:
    _, kind, share, _ = struct.unpack_from(HEADER, frame)
    return kind, share


def count(
    spark: SparkContext, driver: Steps, executors: Steps, batches: list[bytes], shares: int
) -> list[bytes]:
    """Returns the input of the last step."""
    name_tasks = range(shares, shares + (shares - 1) // NAME_SHARES_A_TASK + 1)

    def parse(batch: bytes) -> Iterator[tuple[int, bytes]]:
        for frame in executors.on_executor(f"parse={shares}", [batch]):
            kind, share = address(frame)
            yield share if kind == URLS else name_tasks[share // NAME_SHARES_A_TASK], frame

    def add_up(frames: Iterable[bytes]) -> Iterator[bytes]:
        return executors.on_executor("sum", frames)

    # Both of Spark's jobs read this one shuffle, so the logs are parsed once.
    parsed = spark.parallelize(batches, len(batches)).flatMap(parse)
    shared = parsed.partitionBy(name_tasks.stop, int).values()
    spark.setJobDescription("Read the logs")
    review = driver.frames_on_driver("review", spark.runJob(shared, add_up, list(name_tasks)))
    known = spark.broadcast(review)

    def survey(task: int, frames: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
        if task not in name_tasks:
            for frame in executors.on_executor(f"survey={shares}", chain(known.value, frames)):
                yield address(frame)[1], frame

    regrouped = shared.mapPartitionsWithIndex(survey).partitionBy(shares, int).values()
    spark.setJobDescription("Add up")
    return review + regrouped.mapPartitions(add_up).collect()


def read_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        usage="spark-submit [SPARK'S FLAGS] %(prog)s LOG... [FLAGS]",
        description=__doc__,
        allow_abbrev=False,
    )
    flag = parser.add_argument
    flag("--forestall", metavar="PATH", default="forestall", help="the binary [default: on PATH]")
    flag("--executor-forestall", metavar="PATH", help="one that executors have [default: a copy]")
    flag("--batch-size", metavar="SIZE", default="512MiB", help="a task's logs [%(default)s]")
    flag("--shares", metavar="N", type=int, help="tasks that add up [default: one for each batch]")
    flag("--output", metavar="FILE", type=Path, help="write the summary or the JSON here")
    options, theirs = parser.parse_known_args()
    if options.shares is not None and not 1 <= options.shares <= SHARES_MAX:
        parser.error(f"give --shares a number from 1 to {SHARES_MAX}")
    # `--output *.log` must not cost the user a log.
    if options.output and (options.output.exists() or not options.output.parent.is_dir()):
        parser.error("give --output the name of a new file, in a folder that exists")
    if not (program := shutil.which(options.forestall)):
        parser.error(f"cannot find the program {options.forestall}; name it with --forestall")
    options.forestall = Path(program).resolve()
    return options, theirs


def run(options: argparse.Namespace, arguments: list[str]) -> None:
    driver = Steps(str(options.forestall), arguments)
    # Before Spark starts, so that a wrong flag or path is told at once.
    batches = driver.frames_on_driver(f"plan={options.batch_size}", [])
    conf = SparkConf().setIfMissing("spark.app.name", "forestall analyze")
    with SparkContext(conf=conf) as spark:
        if options.executor_forestall:
            executors = Steps(options.executor_forestall, arguments)
        else:
            spark.addFile(options.forestall.as_uri())
            executors = Steps(options.forestall.name, arguments, is_shipped=True)
        shares = options.shares or min(max(len(batches), spark.defaultParallelism), SHARES_MAX)
        results = count(spark, driver, executors, batches, shares)
    if options.output is None:
        driver.on_driver("report", results, None)
    else:
        with options.output.open("xb") as output:
            driver.on_driver("report", results, output)


def main() -> None:
    try:
        run(*read_arguments())
    except StepError as error:
        sys.exit(json.loads(str(error)))
    except Py4JJavaError as error:
        if not (found := re.search(r'StepError: (".*")$', str(error), re.MULTILINE)):
            raise
        sys.exit(f"{json.loads(found[1])}\n(on an executor)")


if __name__ == "__main__":
    main()
