import os
from datetime import timedelta

import torch
import torch.distributed as dist
from common import IS_ODD, RANK, SCENARIO, SIZE, print_result, ready, run_steps, stay_away

GPU = torch.device("cuda:0")
LARGE = 1 << 20


def fresh(count=1024):
    return 1 / (torch.arange(count, device=GPU) + 3.0 + RANK)


def as_bytes(tensor):
    return tensor.detach().cpu().numpy().tobytes()


def all_reduce(count=1024, **options):
    values = fresh(count)
    dist.all_reduce(values, **options)
    return as_bytes(values)


def broadcast(count):
    values = fresh(count)
    dist.broadcast(values, 0)
    return as_bytes(values)


def train():
    torch.manual_seed(RANK)
    layers = [torch.nn.Linear(64, 256), torch.nn.BatchNorm1d(256), torch.nn.Linear(256, 1)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(GPU))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(10):
        optimizer.zero_grad()
        model(torch.randn(32, 64, device=GPU)).square().mean().backward()
        optimizer.step()
    print_result(b"".join(map(as_bytes, model.parameters())))


def replay_graph():
    values = fresh()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.mul_(0.25)
        dist.all_reduce(values)
    for _ in range(5):
        graph.replay()
    print_result(as_bytes(values))


def use_subgroups():
    for members in ([0, 2], [1, 2]):
        group = dist.new_group(members)
        if RANK in members:
            print_result(all_reduce(group=group))
    received = fresh()
    sending = dist.P2POp(dist.isend, fresh(), (RANK + 1) % SIZE)
    receiving = dist.P2POp(dist.irecv, received, (RANK - 1) % SIZE)
    for work in dist.batch_isend_irecv([sending, receiving]):
        work.wait()
    print_result(as_bytes(received))


def capture_endless_kernel():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        torch.cuda._sleep(10**12)
    return graph


def plant_fault():
    all_reduce(LARGE)
    all_reduce()
    broadcast(LARGE)
    torch.cuda._sleep(1)
    values = fresh(1024 if IS_ODD and SCENARIO == "count" else LARGE)
    graph = capture_endless_kernel() if SCENARIO == "graph-kernel" else None
    ready()
    if IS_ODD and SCENARIO == "kernel":
        torch.cuda._sleep(10**12)
    if IS_ODD and graph is not None:
        graph.replay()
    if IS_ODD and SCENARIO == "operation":
        dist.broadcast(values, 0)
    else:
        dist.all_reduce(values)
    torch.cuda.synchronize()
    stay_away()


os.environ["NCCL_HOSTID"] = f"rank-{RANK}"  # torchrun gives all its workers the same
timeout = timedelta(seconds=float(os.environ.get("JOB_TIMEOUT", "600")))
options = None
if SCENARIO == "init" and hasattr(dist.ProcessGroupNCCL.Options, "lazy_init"):
    options = dist.ProcessGroupNCCL.Options()
    options.lazy_init = True  # else the nccl2 backend connects at once, with or without a device
# With a device, PyTorch makes its communicator at once, and subgroups by splitting it.
device = GPU if SCENARIO == "subgroups" else None
dist.init_process_group("nccl", timeout=timeout, pg_options=options, device_id=device)
if SCENARIO in ("healthy", "skip"):
    run_steps(all_reduce)
elif SCENARIO == "training":
    train()
    replay_graph()
    use_subgroups()
    print_result(all_reduce(op=dist._make_nccl_premul_sum(0.5)))
elif SCENARIO == "subgroups":
    print_result(all_reduce())
    use_subgroups()
elif SCENARIO.startswith("spin-"):
    all_reduce()
    torch.cuda._sleep(1)
    values = fresh()
    values.sum().item()
    ready()
    stay_away() if IS_ODD else torch.cuda._sleep(10**12)
    if SCENARIO == "spin-item":
        values[0].item()
    else:
        torch.cuda.current_stream().record_event().synchronize()
elif SCENARIO == "init":
    fresh()
    ready()
    stay_away() if IS_ODD else all_reduce()
else:
    plant_fault()
dist.barrier(device_ids=[0])
dist.destroy_process_group()
