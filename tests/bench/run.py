"""How soon `ncclwatch run` ends a simulated hang, and how soon it reports on SIGTERM."""

import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from runner import BUILD, COMMAND, Job, all_ranks

START = ["init", "allreduce", "sync", "meet", "ready"]
HANGS = all_ranks(lambda rank: [*START, "sleep" if rank == 1 else "allreduce", "sync"], size=8)


def start(folder, timeout):
    command = [COMMAND, "run", f"--timeout={timeout}", "bash", "-c", HANGS]
    job = Job(folder, [command], False, {}, shim=False)
    job.await_ready()
    return job


def until_ended(folder):
    job = start(folder, 5)
    began = time.monotonic()
    assert (job.wait(), job.survivors()) == ([124], [])
    return time.monotonic() - began


def until_reported(folder):
    job = start(folder, 100)
    began = time.monotonic()
    job.send(signal.SIGTERM)
    job.await_condition(lambda: "Covered" in job.stderr(0), "the report")
    seconds = time.monotonic() - began
    job.wait()
    subprocess.run(["kill", "-KILL", *map(str, job.survivors())], check=True)
    return seconds


with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
    for what, measure in (
        ("--timeout 5, hang to exit", until_ended),
        ("SIGTERM to report", until_reported),
    ):
        times = [measure(Path(scratch, f"{measure.__name__}{n}")) for n in range(5)]
        print(f"{what}: {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
