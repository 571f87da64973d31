"""What the shim costs in GPU time, with each timing setting, and in its poller. overhead.py has the
costs on the host. Does nothing where there is no GPU."""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from intervals import enqueue_rounds, show
from runner import BUILD, JOB, SHIM, Job, real_library_path

POINTER = ctypes.c_void_p
OPENING = 64  # launches, all of which are timed
ON_LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": "0"}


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


def within_one_process(values):
    comm = dist.group.WORLD._get_backend(torch.device("cuda"))._comm_ptr()
    stream, data = POINTER(torch.cuda.current_stream().cuda_stream), POINTER(values.data_ptr())
    arguments = (data, data, ctypes.c_size_t(256), 7, 0, POINTER(comm), stream)
    all_reduce = both_ways("libnccl.so.2", "ncclAllReduce")
    for _ in range(OPENING):
        all_reduce[1](*arguments)

    def kernel():
        torch.cuda._sleep(17_000)

    # With one rank, NCCL launches nothing, so all that is left is the shim's markers.
    pairs = in_pairs(lambda way: gpu_time(lambda: (kernel(), way(*arguments))), all_reduce, 200)
    show("one kernel", [a * 10 for a, _ in pairs], "us")
    show("GPU time added, eager", [(b / a - 1) * 100 for a, b in pairs], "%")
    launch = both_ways("libcuda.so.1", "cuGraphLaunch")
    for kernels in (1, 20):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(kernels):
                kernel()
        executable = POINTER(graph.raw_cuda_graph_exec())
        pairs = in_pairs(lambda way, own=executable: gpu_time(lambda: way(own, stream)), launch, 60)
        show(f"GPU time added, graph of {kernels}", [(b / a - 1) * 100 for a, b in pairs], "%")


def as_one_rank():
    dist.init_process_group("nccl", f"file://{sys.argv[2]}/store", rank=0, world_size=1)
    torch.cuda.set_stream(torch.cuda.Stream())
    values = torch.ones(256, device="cuda")
    dist.all_reduce(values)
    within_one_process(values)
    dist.destroy_process_group()


def under_the_shim(folder):
    return {**os.environ, **ON_LOOPBACK, "LD_PRELOAD": str(SHIM), "NCCLWATCH_DIR": folder}


def added_to_broadcasts(folder, timing):
    env = {**under_the_shim(folder), "LD_LIBRARY_PATH": real_library_path()}
    command = [BUILD / "tests/enqueue", "ncclBroadcast", "200"]
    output = subprocess.check_output(command, env={**env, "NCCLWATCH_TIMING": timing}, text=True)
    return [watched - bare for _, (bare, watched, *_) in enqueue_rounds(output)]


def compare_timing_settings(folder):
    added = {"off": [], "polled": [], "sampled": [], "all": []}
    for timing in [*added] * 3:
        added[timing] += added_to_broadcasts(folder, timing)
    for timing, values in added.items():
        show(f"added to the first 4,000 broadcasts, with timing {timing}", values, "us")


def show_poller_use(folder):
    """The worst case: launches follow without a pause, so that the poller never stops ticking."""
    script = [JOB, "init", "broadcast", "sync", "ready", "broadcast repeat=100000000"]
    job = Job(Path(folder, "busy"), [script] * 2, True, {})
    job.await_ready()
    threads = Path(f"/proc/{job.ranks[0].pid}/task").iterdir()
    [poller] = [t for t in threads if (t / "comm").read_text() == "ncclwatch-poll\n"]

    def used_seconds():
        user, system = (poller / "stat").read_text().split()[13:15]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    before = used_seconds()
    time.sleep(10)
    print(f"the poller, in a busy job: {(used_seconds() - before) * 10:.1f}% of a core", flush=True)
    job.kill()


if sys.argv[1:2] == ["rank"]:
    as_one_rank()
elif torch.cuda.is_available():
    with tempfile.TemporaryDirectory() as scratch:
        compare_timing_settings(scratch)
        show_poller_use(scratch)
        one_rank = [sys.executable, __file__, "rank", scratch]
        subprocess.run(one_rank, env=under_the_shim(scratch), check=True)
else:
    print("no GPU, so its figures are left out")
