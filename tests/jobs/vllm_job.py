"""A small server of vLLM's shape, made of vLLM's own parts: an API server, an engine core, and
workers that take each step from its shared-memory queue and reduce through its pynccl.

Without a GPU, the workers reduce on the simulator instead.
"""

import asyncio
import multiprocessing
import os
import queue
import sys
import threading
import time
import traceback
from pathlib import Path

import torch
import zmq
import zmq.asyncio

# Where vLLM finds a GPU, importing it loads its compiled kernels.
sys.modules["vllm.third_party.pynvml"] = None

import vllm.platforms  # noqa: E402
from vllm.platforms.interface import Platform, PlatformEnum  # noqa: E402

SCENARIO, ON_GPU = sys.argv[1], sys.argv[2] == "gpu"
FOLDER = Path(os.environ["JOB_DIR"])
ADDRESS = "ipc://requests"
WORKERS = 3
processes = multiprocessing.get_context("spawn" if ON_GPU else "fork")


class PlainPlatform(Platform):
    _enum = PlatformEnum.CUDA if ON_GPU else PlatformEnum.UNSPECIFIED


vllm.platforms._current_platform = PlainPlatform()

from vllm.distributed.device_communicators.pynccl import PyNcclCommunicator  # noqa: E402
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue  # noqa: E402
from vllm.distributed.utils import StatelessProcessGroup  # noqa: E402
from vllm.utils.system_utils import set_process_title  # noqa: E402


def join(rank):
    """Returns what makes one all-reduce, and what ends the communicator."""
    os.environ["NCCL_HOSTID"] = f"rank-{rank}"
    group = StatelessProcessGroup.create("127.0.0.1", 41873, rank, WORKERS)
    if ON_GPU:
        comm = PyNcclCommunicator(group, 0)
        return lambda: comm.all_reduce(torch.ones(1024, device="cuda")).cpu(), comm.destroy
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(WORKERS))
    import common  # noqa: F401

    del os.environ["RANK"], os.environ["WORLD_SIZE"]  # vLLM's workers have neither
    import ctypes_job

    return ctypes_job.step, lambda: None


def execute_model(rank, request, all_reduce):
    all_reduce()
    if request == "raises" and rank == 1:
        torch.empty(1 << 42, device="cuda") if ON_GPU else 1 / 0
    all_reduce()


def work(rank, handle, handles):
    set_process_title("Worker", f"TP{rank}")
    steps = MessageQueue.create_from_handle(handle, rank)
    answers = MessageQueue(1, 1, max_chunk_bytes=1024) if rank == 0 else None
    if answers:
        handles.put(answers.export_handle())
    all_reduce, destroy = join(rank)
    steps.wait_until_ready()
    if answers:
        answers.wait_until_ready()
    while (request := steps.dequeue(indefinite=True)) != "stop":
        try:
            execute_model(rank, request, all_reduce)
        except Exception:
            traceback.print_exc()
        if answers:
            answers.enqueue("done")
    destroy()


def schedule(request):
    if request == "wedges":
        threading.Event().wait()  # stuck: schedule


def run_engine():
    set_process_title("EngineCore")
    steps, handles = MessageQueue(WORKERS, WORKERS, max_chunk_bytes=1024), processes.SimpleQueue()
    workers = [
        processes.Process(target=work, args=(rank, steps.export_handle(), handles))
        for rank in range(WORKERS)
    ]
    for worker in workers:
        worker.start()
    answers = MessageQueue.create_from_handle(handles.get(), 0)
    steps.wait_until_ready()
    answers.wait_until_ready()
    requests, replies = queue.Queue(), queue.Queue()

    def relay():
        socket = zmq.Context().socket(zmq.REP)
        socket.connect(ADDRESS)
        while True:
            requests.put(socket.recv_string())
            socket.send_string(replies.get())

    threading.Thread(target=relay, daemon=True).start()
    while (request := requests.get()) != "stop":
        schedule(request)
        if request != "is-lost":
            steps.enqueue(request)
        replies.put(answers.dequeue(indefinite=True))
    steps.enqueue("stop")
    for worker in workers:
        worker.join()


async def serve(engine):
    socket = zmq.asyncio.Context().socket(zmq.REQ)
    socket.bind(ADDRESS)

    async def ask(request):
        await socket.send_string(request)
        await socket.recv()

    for _ in range(3):
        await ask("generate")
    print("job: ready", file=sys.stderr, flush=True)
    if SCENARIO == "idle":
        await asyncio.Event().wait()
    while not (FOLDER / "go").exists():
        await ask(SCENARIO)
        time.sleep(0.05)
    await socket.send_string("stop")
    engine.join()


if __name__ == "__main__":
    engine = processes.Process(target=run_engine)
    engine.start()
    set_process_title("APIServer")
    asyncio.run(serve(engine))
