"""Steps of one all-reduce each: even, with one rank delayed, or measured by PyTorch's events."""

import json
import time

import torch
import torch.distributed as dist
from common import IS_ODD, SCENARIO

dist.init_process_group("nccl")
dist.all_reduce(torch.ones(1, device="cuda"))
values = torch.zeros(1 << 20 if SCENARIO == "measured" else 1024, device="cuda")
times = []
for _ in range(60):
    time.sleep(0.02 * (IS_ODD and SCENARIO == "delayed"))
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    if SCENARIO == "measured":  # so that neither pair of events takes in time on the host
        torch.cuda._sleep(10**7)
    start.record()
    dist.all_reduce(values)
    end.record()
    end.synchronize()
    times.append(start.elapsed_time(end))
print(json.dumps(times))
dist.destroy_process_group()
