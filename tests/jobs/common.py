"""What the Python jobs share. Each takes a scenario's name as its argument."""

import hashlib
import os
import sys
import time
from pathlib import Path

RANK = int(os.environ["RANK"])
SIZE = int(os.environ["WORLD_SIZE"])
SCENARIO = sys.argv[1]
IS_ODD = int(os.environ.get("ODD_RANK", "1")) == RANK


def share(name, make):
    """Rank 0 makes some bytes, and every rank returns them."""
    path = Path(os.environ["JOB_DIR"], name)
    if RANK == 0:
        path.with_suffix(".draft").write_bytes(make())
        path.with_suffix(".draft").rename(path)
    while not path.exists():
        time.sleep(0.01)
    return path.read_bytes()


def ready():
    """Waits for all ranks outside NCCL, and tells the test that start-up is over."""
    folder = Path(os.environ["JOB_DIR"])
    (folder / f"ready-{RANK}").touch()
    while len(list(folder.glob("ready-*"))) < SIZE:
        time.sleep(0.01)
    print("job: ready", file=sys.stderr, flush=True)


def stay_away():
    time.sleep(3600)


def print_result(data):
    print("result", hashlib.sha256(data).hexdigest())


def run_steps(step):
    """Three healthy steps, and a fourth that the odd rank may skip."""
    for _ in range(3):
        step()
    ready()
    if SCENARIO == "skip" and IS_ODD:
        stay_away()
    print_result(step())
