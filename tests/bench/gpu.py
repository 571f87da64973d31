"""What the shim costs on a GPU, in interleaved pairs. Does nothing where there is none."""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from runner import BUILD, SHIM, real_library_path

POINTER = ctypes.c_void_p
BATCH = 20
SPARSEST_FROM = 8192  # launches
ON_LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": "0"}


def show(what, values, unit):
    """With a 95% interval for the median."""
    values, half = sorted(values), int(0.98 * len(values) ** 0.5) + 1
    low, high = (
        values[max(len(values) // 2 - half, 0)],
        values[min(len(values) // 2 + half, len(values) - 1)],
    )
    print(
        f"{what}: {statistics.median(values):.3f} {unit} ({low:.3f} to {high:.3f})",
        flush=True,
    )


def both_ways(library, name):
    """A function through the shim, and past it: libc's own dlsym is not hooked."""
    handle = ctypes.CDLL(library)
    look_up = ctypes.CDLL("libc.so.6").dlsym
    look_up.restype = POINTER
    direct = look_up(POINTER(handle._handle), name.encode())
    assert direct != ctypes.cast(handle[name], POINTER).value
    return [ctypes.CFUNCTYPE(ctypes.c_int)(direct), handle[name]]


def in_pairs(measure, ways, count):
    results = []
    for pair in range(count):
        times = {turn: measure(ways[turn]) for turn in ((0, 1), (1, 0))[pair % 2]}
        results.append((times[0], times[1]))
    return results


def host_time(call):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(BATCH):
        call()
    return (time.perf_counter() - began) / BATCH * 1e6


def gpu_time(enqueue):
    """Queued behind a long kernel, so that the host is out of the picture."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(20_000_000)
    start.record()
    for _ in range(100):
        enqueue()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def grow_old(all_reduce, arguments):
    """Until as few calls are timed as in a long run, and the shim has all the events it needs."""
    for _ in range(0, SPARSEST_FROM, BATCH):
        host_time(lambda: all_reduce(*arguments))


def within_one_process(values):
    comm = dist.group.WORLD._get_backend(torch.device("cuda"))._comm_ptr()
    stream, data = POINTER(torch.cuda.current_stream().cuda_stream), POINTER(values.data_ptr())
    arguments = (data, data, ctypes.c_size_t(256), 7, 0, POINTER(comm), stream)
    all_reduce = both_ways("libnccl.so.2", "ncclAllReduce")
    grow_old(all_reduce[1], arguments)

    def kernel():
        torch.cuda._sleep(17_000)

    # With one rank, NCCL launches nothing, so all that is left is the shim's markers.
    pairs = in_pairs(lambda way: gpu_time(lambda: (kernel(), way(*arguments))), all_reduce, 60)
    show("one kernel", [a * 10 for a, _ in pairs], "us")
    show("GPU time added, eager", [(b / a - 1) * 100 for a, b in pairs], "%")
    launch = both_ways("libcuda.so.1", "cuGraphLaunch")
    for kernels in (1, 20):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(kernels):
                kernel()
        executable = POINTER(graph.raw_cuda_graph_exec())
        pairs = in_pairs(lambda way, own=executable: gpu_time(lambda: way(own, stream)), launch, 40)
        show(f"GPU time added, graph of {kernels}", [(b / a - 1) * 100 for a, b in pairs], "%")


def serve():
    dist.init_process_group(
        "nccl",
        init_method=f"file://{os.environ['STORE']}",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    torch.cuda.set_stream(torch.cuda.Stream())
    values, batch = torch.ones(256, device="cuda"), torch.ones(64, 512, device="cuda")
    layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4))).cuda()
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)

    def step():
        began = time.perf_counter()
        model(batch).mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - began) * 1e3

    tasks = {
        "enqueue": lambda: host_time(lambda: dist.all_reduce(values)),
        "step": step,
        "inside": lambda: within_one_process(values),
    }
    for line in sys.stdin:
        result = tasks[line.strip()]()
        torch.cuda.synchronize()
        print("=", result or 0, flush=True)
    dist.destroy_process_group()


def start(folder, name, size, **variables):
    env = {**os.environ, **ON_LOOPBACK, "TORCH_FR_BUFFER_SIZE": "0"}
    env.update(variables, STORE=f"{folder}/{name}", NCCLWATCH_DIR=folder, WORLD_SIZE=str(size))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return [
        subprocess.Popen(
            [sys.executable, __file__, "rank"],
            env={**env, "RANK": str(r), "NCCL_HOSTID": str(r)},
            **pipes,
        )
        for r in range(size)
    ]


def ask(job, task):
    answers = []
    for rank in job:
        print(task, file=rank.stdin)
    for rank in job:
        while not (line := rank.stdout.readline()).startswith("="):
            assert line, "a rank has ended"
            print(line, end="", flush=True)
        answers.append(float(line[1:]))
    return statistics.mean(answers)


def compare_enqueues(folder):
    env = {**os.environ, **ON_LOOPBACK, "LD_PRELOAD": str(SHIM), "NCCLWATCH_DIR": folder}
    env["LD_LIBRARY_PATH"] = real_library_path()
    lines = subprocess.check_output(BUILD / "tests/enqueue", env=env, text=True).splitlines()
    parts = {
        "whole batch": lambda first, others: (first + (BATCH - 1) * others) / BATCH,
        "first call after a wait": lambda first, others: first,
        "the other calls": lambda first, others: others,
    }
    for age in ("young", "old"):
        rounds = [list(map(float, line.split()[1:])) for line in lines if line.startswith(age)]
        for name, part in parts.items():
            times = [list(map(part, own[::2], own[1::2])) for own in rounds]
            show(f"ncclAllReduce, {age} communicator, {name}", [a for a, _, _ in times], "us")
            show("  added by the shim", [b - a for a, b, _ in times], "us")
            show("  added by two events alone", [c - a for a, _, c in times], "us")


def compare_under_pytorch(folder):
    shim = {"LD_PRELOAD": str(SHIM)}
    bare, watched = start(folder, "bare", 2), start(folder, "shim", 2, **shim)
    recorded = start(folder, "recorder", 2, TORCH_FR_BUFFER_SIZE="2000")
    alone = start(folder, "alone", 1, **shim)
    for job in (bare, watched, recorded, alone):
        ask(job, "enqueue")
        ask(job, "step")
    ask(alone, "inside")
    rounds = [[ask(job, "enqueue") for job in (bare, watched, recorded)] for _ in range(80)]
    show("PyTorch's enqueue", [own[0] for own in rounds], "us")
    show("added by the shim", [own[1] - own[0] for own in rounds], "us")
    show("added by Flight Recorder", [own[2] - own[0] for own in rounds], "us")
    pairs = in_pairs(lambda job: ask(job, "step"), [bare, watched], 150)
    show("DDP step", [a for a, _ in pairs], "ms")
    show("added by the shim", [b - a for a, b in pairs], "ms")
    for step in (lambda rank: rank.stdin.close(), subprocess.Popen.wait):
        list(map(step, bare + watched + recorded + alone))


if sys.argv[1:] == ["rank"]:
    serve()
elif torch.cuda.is_available():
    with tempfile.TemporaryDirectory() as scratch:
        compare_enqueues(scratch)
        compare_under_pytorch(scratch)
else:
    print("no GPU, so its figures are left out")
