"""The odd rank does one of conducts.py's things, and the others wait for it.

JOB_CONDUCT gives another rank something to do too.
"""

import os
import sys

import conducts
from common import IS_ODD, SCENARIO, ready

BACKEND = sys.argv[2]

if BACKEND == "ctypes":
    from ctypes_job import step
else:
    import torch
    import torch.distributed as dist

    def step():
        values = torch.ones(1024, device="cuda" if BACKEND == "nccl" else "cpu")
        dist.all_reduce(values)
        return values.cpu()


def train():
    if BACKEND == "gloo":  # its waits have a deadline only until the first one has ended
        ready()
    if BACKEND != "ctypes":
        dist.init_process_group(BACKEND)
    if BACKEND != "gloo":
        step()
        ready()
    conduct = SCENARIO if IS_ODD else os.environ.get("JOB_CONDUCT")
    if conduct:
        getattr(conducts, conduct)()
    step()  # stuck: train


train()
