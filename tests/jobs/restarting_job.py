"""Fails in another way at each of torchrun's attempts, with data loaders at work."""

import os
import signal

import torch
import torch.distributed as dist

RANK, ATTEMPT = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"])

dist.init_process_group("gloo")
loader = torch.utils.data.DataLoader(torch.ones(8, 1024), num_workers=2)
for epoch in range(3):
    for number, batch in enumerate(loader):
        if (epoch, number, RANK) == (2, 3, ATTEMPT % 2):
            os.kill(os.getpid(), signal.SIGSEGV) if ATTEMPT == 3 else os._exit(10 + ATTEMPT)
        dist.all_reduce(batch)
