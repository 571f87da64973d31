"""A rank for tests/bench/overhead.py. It does each task that its standard input names, and answers
with "= " and the time that it took, or with "! " and an error. After "past-", it does the task
past the shim."""

import functools
import os
import statistics
import sys
import time
import traceback
from contextlib import contextmanager, nullcontext

import torch
import torch.distributed as dist
from bypass import make_switch
from torch.nn import functional

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if ON_GPU else "cpu")
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
CORES = sorted(os.sched_getaffinity(0))


def synchronize():
    if ON_GPU:
        torch.cuda.synchronize()


def on_own_stream():
    return torch.cuda.stream(OWN_STREAM) if ON_GPU else nullcontext()


@contextmanager
def on_one_core():
    """The jobs that take turns all use the same cores, since some cores are faster than others."""
    os.sched_setaffinity(0, {CORES[-(1 + 2 * RANK) % len(CORES)]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


def seconds_for(work, times=1):
    began = time.perf_counter()
    for _ in range(times):
        work()
    return (time.perf_counter() - began) / times


def enqueue():
    """Ranks that share a GPU take turns on it for each all-reduce, but not for each broadcast."""
    values = torch.ones(256, device=DEVICE)

    def call():
        dist.broadcast(values, 0)

    def measure():
        with on_own_stream(), on_one_core():
            seconds_for(call, 5)  # the other jobs have emptied the caches
            return seconds_for(call, 30) * 1e6

    with on_own_stream():
        seconds_for(call, 100)  # past the opening launches
    return measure


def decode():
    """As vLLM does, it replays one graph with two all-reduces a layer, samples, and awaits the
    token. The matrices are those of one rank in eight of an 8B model, and there is no attention.
    """
    depth, width, rows = (32, 4096, 8) if ON_GPU else (2, 64, 8)
    kind = {"device": DEVICE, "dtype": torch.bfloat16 if ON_GPU else torch.float32}
    inner_widths = [width // 8, width * 7 // 16] * depth
    weights = [
        (torch.randn(2 * inner, width, **kind) / width, torch.randn(width, inner, **kind) / width)
        for inner in inner_widths
    ]
    vocabulary = torch.randn(4 * width, width, **kind)
    tokens = torch.zeros(rows, dtype=torch.long, device=DEVICE)
    hidden = torch.zeros(rows, width, **kind)

    def forward():
        state = vocabulary[tokens]
        for up, down in weights:
            gate, value = functional.linear(functional.rms_norm(state, [width]), up).chunk(2, -1)
            part = functional.linear(functional.silu(gate) * value, down)
            dist.all_reduce(part)
            state = state + part
        hidden.copy_(state)

    forward()
    run_model = forward
    if ON_GPU:
        synchronize()
        time.sleep(0.2)  # PyTorch's watchdog must be done with its own events
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            forward()
        run_model = graph.replay

    def step():
        run_model()
        tokens.copy_(functional.linear(hidden, vocabulary).argmax(-1))
        tokens.tolist()

    def measure():
        with on_own_stream(), on_one_core():
            return statistics.median(seconds_for(step) for _ in range(7)) * 1e6

    measure.keeps_alive = forward  # the graph uses its weights
    return measure


def timed_in_ms(step):
    return lambda: seconds_for(lambda: (step(), synchronize())) * 1e3


def pipeline():
    from megatron_job import make_training_step

    return timed_in_ms(make_training_step(DEVICE, 256)[0])


def megatron():
    from megatron_job import make_data_parallel_step

    return timed_in_ms(make_data_parallel_step(DEVICE))


@functools.cache
def prepared(task):
    measure = {each.__name__: each for each in (enqueue, decode, pipeline, megatron)}[task]()
    for _ in range(3):
        measure()
    synchronize()
    return measure


@functools.cache
def switch():
    """A job does one task, which has bound its functions by the time that this is made."""
    return make_switch("libtorch_cuda.so" if ON_GPU else "libtorch_cpu.so")


def answer(request):
    task = request.removeprefix("past-")
    measure = prepared(task)
    if task != request:
        switch()(False)
    result = measure()
    synchronize()
    if task != request:
        switch()(True)
    return result


def serve():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print too
    for line in sys.stdin:
        try:
            print("=", answer(line.strip()), file=answers)
        except Exception as error:
            traceback.print_exc()
            print("!", repr(error)[:300], file=answers)


OWN_STREAM = torch.cuda.Stream() if ON_GPU else None
dist.init_process_group(
    "nccl" if ON_GPU else "gloo", f"file://{sys.argv[1]}", rank=RANK, world_size=SIZE
)
serve()
