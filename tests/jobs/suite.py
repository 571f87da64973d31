"""A user's test suite: fifty short distributed jobs on one port, of which one hangs."""

import os
import subprocess

import pytest

HANGS = int(os.environ.get("SUITE_HANGS_AT", "41"))
FAULTS = {3: "exit status=2", 7: "broadcast root=9", 11: "allreduce type=2"}


@pytest.mark.parametrize("number", range(50))
def test_job(number, tmp_path):
    fault = "sleep" if number == HANGS else FAULTS.get(number % 12, "allreduce")
    ranks = []
    for rank in range(3):
        steps = [
            "init",
            "allreduce",
            "sync",
            fault if rank == 1 else "allreduce",
            "sync",
            "destroy",
        ]
        env = {"RANK": str(rank), "WORLD_SIZE": "3", "NCCL_HOSTID": str(rank), "JOB_DIR": tmp_path}
        ranks.append(subprocess.Popen([os.environ["SUITE_JOB"], *steps], env={**os.environ, **env}))
    try:
        if number == HANGS:
            ranks[1].wait(float(os.environ["SUITE_PATIENCE"]))
        elif ranks[1].wait() == 0:
            assert [rank.wait() for rank in ranks] == [0, 0, 0]
    finally:
        for step in (subprocess.Popen.terminate, subprocess.Popen.wait):
            list(map(step, ranks))
