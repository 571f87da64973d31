"""A job to try the recipes with. It needs no GPU: the last rank never gets to the first barrier.

ncclwatch run --timeout 10 -- torchrun --nproc-per-node 3 never_arrives.py
"""

import os
import time

import torch.distributed as dist


def from_launcher(*names: str) -> int:
    return int(next(os.environ[name] for name in names if name in os.environ))


def wait_for_data() -> None:
    time.sleep(3600)


def main() -> None:
    rank = from_launcher("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")
    size = from_launcher("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS")
    dist.init_process_group("gloo", rank=rank, world_size=size)
    if rank == size - 1:
        wait_for_data()
    dist.barrier()


if __name__ == "__main__":
    main()
