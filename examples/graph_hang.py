"""A PyTorch job that hangs: at step 5, rank 1 skips the replay of a graph with an all-reduce.

PyTorch's own timeout never fires for this, since a replay makes no NCCL call.

    LD_PRELOAD=libncclwatch.so NCCLWATCH_TIMEOUT=5 torchrun --nproc-per-node 3 graph_hang.py
    ncclwatch-report traces/
"""

import os
import time

import torch
import torch.distributed as dist


def main() -> None:
    rank = int(os.environ["RANK"])
    if torch.cuda.device_count() < int(os.environ.get("LOCAL_WORLD_SIZE", "1")):
        # NCCL lets ranks share a GPU only if they seem to be on different hosts.
        os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo")
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    dist.init_process_group("nccl")

    values = torch.ones(4096, device="cuda")
    dist.all_reduce(values)  # NCCL connects at its first call, which can't be captured
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(values, dist.ReduceOp.AVG)

    for step in range(10):
        if rank == 1 and step == 5:
            time.sleep(3600)  # say, for a request that only this rank thinks is coming
        graph.replay()
        torch.cuda.synchronize()
        print(f"rank {rank} finished step {step}", flush=True)


if __name__ == "__main__":
    main()
