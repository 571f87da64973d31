"""A PyTorch job under torchrun that runs without the shim. Rank 1 has the fault that is named."""

import ctypes
import os
import pickle
import signal
import threading
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from common import IS_ODD, RANK, SCENARIO, SIZE, ready, share, stay_away

FOLDER = Path(os.environ["JOB_DIR"])
BACKEND = os.environ["JOB_BACKEND"]
DEVICE = torch.device("cuda:0" if BACKEND == "nccl" else "cpu")
TIMEOUT = timedelta(seconds=float(os.environ["JOB_TIMEOUT"]))
FLOAT32, SUM = 7, 0


def fresh(count=1024, dtype=torch.float32):
    return torch.ones(count, device=DEVICE, dtype=dtype)


def finish_calls():
    if BACKEND == "nccl":
        torch.cuda.synchronize()


def await_go():
    ready()
    while not (FOLDER / "go").exists():
        time.sleep(0.02)


def dump_on_request():
    """gloo's recorder never dumps by itself."""
    dump = torch._C._distributed_c10d._dump_fr_trace
    while not (FOLDER / f"dump-when-{len(list(FOLDER.glob('waits-*')))}-wait").exists():
        time.sleep(0.1)
        if pickle.loads(dump(includeStackTraces=False))["entries"][-1]["retired"] is False:
            (FOLDER / f"waits-{RANK}").touch()
    save(dump())


def take_dump():
    """Each backend has a recorder of its own."""
    recorders = torch._C._distributed_c10d
    if BACKEND == "gloo":
        return recorders._dump_fr_trace()
    dump = recorders._dump_nccl_trace()
    return dump if pickle.loads(dump).get("entries") else recorders._dump_fr_trace(backend="nccl2")


def save(dump):
    draft = FOLDER / f"draft-{RANK}"
    draft.write_bytes(dump)
    draft.rename(os.environ["TORCH_FR_DUMP_TEMP_FILE"] + str(RANK))


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


def direct_all_reduce():
    """Returns a function that calls NCCL past PyTorch, as vLLM does."""
    nccl = ctypes.CDLL("libnccl.so.2")

    def make_id():
        made = UniqueId()
        assert nccl.ncclGetUniqueId(ctypes.byref(made)) == 0
        return bytes(made)

    comm = ctypes.c_void_p()
    unique_id = UniqueId.from_buffer_copy(share("id", make_id))
    assert nccl.ncclCommInitRank(ctypes.byref(comm), SIZE, unique_id, RANK) == 0
    buffer, count = ctypes.c_void_p(values.data_ptr()), ctypes.c_size_t(values.numel())
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    return lambda: nccl.ncclAllReduce(buffer, buffer, count, FLOAT32, SUM, comm, stream)


def captured_all_reduce():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(values)
    return graph.replay


def both_groups(swapped=False):
    for group in (second, None) if swapped else (None, second):
        dist.all_reduce(values, group=group)
        finish_calls()


def pass_along():
    """A pipeline's step, in batches."""
    for operation, peer in ((dist.irecv, RANK - 1), (dist.isend, RANK + 1)):
        if 0 <= peer < SIZE:
            for work in dist.batch_isend_irecv([dist.P2POp(operation, values, peer)]):
                work.wait()


def use_every_call():
    uneven = [fresh(rank + 1) for rank in range(SIZE)]
    even = [fresh() for _ in range(SIZE)]
    dist.all_gather(even, values)
    dist.all_gather_into_tensor(fresh(SIZE * 1024), values)
    dist.reduce_scatter_tensor(values, fresh(SIZE * 1024))
    dist.reduce(values, 0)
    dist.gather(values, even if RANK == 0 else None)
    dist.scatter(values, even if RANK == 0 else None)
    dist.all_to_all_single(fresh(6), fresh(SIZE * (RANK + 1)), [1, 2, 3], [RANK + 1] * SIZE)
    dist.all_gather_object([None] * SIZE, "x" * RANK)
    if BACKEND == "nccl":
        dist.all_gather(uneven, fresh(RANK + 1))
        dist.reduce_scatter(fresh(RANK + 1), uneven)
    if RANK < 2:
        (dist.recv if RANK else dist.send)(values, 1 - RANK)
    pass_along()
    dist.barrier()


def go_wrong():
    if SCENARIO == "count":
        dist.all_reduce(others["count"])
    elif SCENARIO == "type":
        dist.all_reduce(others["type"])
    elif SCENARIO == "operation":
        dist.broadcast(values, 0)
    elif SCENARIO == "order":
        both_groups(swapped=True)
    elif SCENARIO == "kernel":
        torch.cuda._sleep(10**12)
        step()
    elif SCENARIO in ("killed", "stopped"):
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL if SCENARIO == "killed" else signal.SIGSTOP)
    else:
        stay_away()


(FOLDER / f"pid-{RANK}").write_text(str(os.getpid()))
os.environ["NCCL_HOSTID"] = f"rank-{RANK}"  # so that the ranks can share one GPU
values = fresh()
others = {"count": fresh(512), "type": fresh(dtype=torch.int32)}
finish_calls()
while len(list(FOLDER.glob("pid-*"))) < SIZE:
    time.sleep(0.01)
if SCENARIO in ("init", "shm"):
    await_go()
    if SCENARIO == "init" and IS_ODD:
        stay_away()
dist.init_process_group(BACKEND, timeout=TIMEOUT)
second = dist.new_group(timeout=TIMEOUT) if SCENARIO == "order" else None
dist.all_reduce(values)
dist.broadcast(values, 0)
if SCENARIO == "kernel":
    torch.cuda._sleep(1)
if SCENARIO in ("healthy", "pipeline"):
    use_every_call()
finish_calls()
if SCENARIO in ("graph", "ctypes"):
    step = captured_all_reduce() if SCENARIO == "graph" else direct_all_reduce()
else:
    step = {"order": both_groups, "pipeline": pass_along}.get(
        SCENARIO, lambda: dist.all_reduce(values)
    )
for _ in range(3):
    step()
finish_calls()
await_go()
if BACKEND == "gloo" and SCENARIO != "healthy":
    threading.Thread(target=dump_on_request, daemon=True).start()
go_wrong() if IS_ODD and SCENARIO != "healthy" else step()
finish_calls()

# Rank 0 says when to stop, so that the job works for as long as the test looks at it.
go_on = fresh(1)
while go_on.item():
    dist.all_reduce(values.fill_(1))
    dist.broadcast(go_on.fill_(not (FOLDER / "stop").exists()), 0)
    time.sleep(0.05)
finish_calls()
time.sleep(0.5)  # for the backend's threads to retire the last call
save(take_dump())
dist.destroy_process_group()
