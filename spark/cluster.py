"""Submits the job to a Spark on loopback that lasts for one run of a test or the benchmark."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import pyspark

Json = dict[str, Any]

JOB = Path(__file__).resolve().with_name("analyze.py")
TWO_EXECUTORS = "local-cluster[2,1,1024]"
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.log.level": "WARN",
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.rolling.enabled": "false",
    # However slow the machine, both executors take part and neither is given up.
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "20min",
    "spark.network.timeout": "20min",
    "spark.worker.timeout": "1200",
    "spark.python.authenticate.socketTimeout": "20min",
    # The JVMs only move bytes, and live for seconds.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


def submit(folder: Path, master: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    """Runs in `folder`, and keeps Spark's files there."""
    home, events = Path(pyspark.__file__).parent, folder / "events"
    events.mkdir(exist_ok=True)
    settings = SETTINGS | {"spark.eventLog.dir": events.as_uri()}
    flags = [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
    environment = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder / "scratch"),
        "PYSPARK_PYTHON": sys.executable,
    }
    words = (home / "bin/spark-submit", "--master", master, *flags, JOB, *arguments)
    command = [str(word) for word in words]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


def tasks(folder: Path) -> list[Json]:
    """What Spark recorded of each task that ended."""
    (log,) = (folder / "events").glob("[!.]*")
    events = map(json.loads, log.read_text(encoding="utf-8").splitlines())
    return [event for event in events if event["Event"] == "SparkListenerTaskEnd"]
