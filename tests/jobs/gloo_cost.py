"""A job of two ranks, for bench/host_calls.py. Prints what bench/mpi_cost.c does, but for gloo.

gloo_cost.py STORE
"""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from bypass import make_switch

PAIRS, CALLS = 400, 11

rank = int(os.fork() == 0)
dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
values = torch.zeros(1)
for _ in range(CALLS):
    dist.all_reduce(values)  # the loader binds a function at its first call
use_shim = make_switch("libtorch_cpu.so")


def time_calls(with_shim: bool) -> float:
    use_shim(with_shim)
    times = []
    for _ in range(CALLS):
        began = time.perf_counter_ns()
        dist.all_reduce(values)
        times.append(time.perf_counter_ns() - began)
    return statistics.median(times)


pairs = [{side: time_calls(side) for side in (n % 2 == 0, n % 2 == 1)} for n in range(PAIRS)]
use_shim(True)
if rank == 0:
    usual = statistics.median(pair[False] for pair in pairs)
    added = statistics.median(pair[True] - pair[False] for pair in pairs)
    print(f"gloo's all_reduce:{usual}:{added}")
    os.wait()
