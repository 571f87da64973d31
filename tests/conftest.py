"""A scenario is written once. With --gpu it runs on real NCCL, and else on the simulator."""

import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hosts import Cluster
from runner import JOB, JOBS, NEW_NCCL, Job, chosen_nccl, real_nccl_folders
from watcher import Watcher

SURROUNDINGS = (
    *("GITHUB_", "KUBERNETES_", "SLURM_", "OMPI_COMM_", "PMI_", "RAY_", "TORCHELASTIC_"),
    *("MASTER_", "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NCCLWATCH_", "NO_COLOR"),
)
# These check that the shim does no harm, where even a rare failure is a finding.
NO_SECOND_TRY = re.compile(
    r"test_(differential|exits|fork_and_signals|gpu_hazards|harmless|healthy|loading|messages"
    r"|profiler|quick_jobs|sanitized_jobs)\.py|twin|without_the_shim|changes?_nothing"
)
# The steps of tests/jobs/job.c that the oldest NCCL can't take.
LATER_CALLS = {
    "split": "ncclCommSplit",
    "init scalable": "ncclCommInitRankScalable",
    "shrink": "ncclCommShrink",
    "alltoall": "ncclAlltoAll",
    "gather": "ncclGather",
    "scatter": "ncclScatter",
}


def pytest_addoption(parser):
    parser.addoption("--second-try", action="store_true", help="rerun a live job's failed test")
    parser.addoption("--gpu", action="store_true", help="run on real NCCL and a real GPU")


def pytest_configure():
    """Jobs must not take the system that runs the tests for their own, or report to it."""
    for name in [name for name in os.environ if name.startswith(SURROUNDINGS)]:
        del os.environ[name]
    # `&` and nohup leave signals ignored. A job inherits that, but no handler.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(config, items):
    other_side = "sim_only" if config.getoption("--gpu") else "gpu_only"
    config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(other_side)])
    items[:] = [item for item in items if not item.get_closest_marker(other_side)]
    for item in items if config.getoption("--second-try") else []:
        if "launch" in item.fixturenames and not NO_SECOND_TRY.search(item.nodeid):
            item.add_marker(pytest.mark.flaky(reruns=1, rerun_except=["WrongBlameError"]))


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        passed, failed, errors, skipped = (
            len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
        )
        reporter.write_line(f"{passed} passed, {failed + errors} failed, {skipped} skipped")


@pytest.fixture
def gpu(request):
    return request.config.getoption("--gpu")


@pytest.fixture
def deadline(gpu):
    """Seconds. Ranks that share one GPU take turns on it, so healthy calls are slow there."""
    return 4 if gpu else 1


@pytest.fixture(params=["newest", pytest.param("pytorch", marks=pytest.mark.full)])
def libnccl(request):
    """The path of a real NCCL: the newest, and the one that comes with PyTorch."""
    if request.param == "newest":
        return NEW_NCCL
    return next(path for lib in real_nccl_folders() for path in Path(lib).glob("libnccl.so.2"))


@pytest.fixture
def cluster(tmp_path):
    try:
        made = Cluster(tmp_path)
    except (PermissionError, FileNotFoundError) as error:
        pytest.skip(str(error))
    yield made
    made.close()


@pytest.fixture
def host(cluster):
    """A host with nothing but its own loopback."""
    return cluster.add_host("node-a")


@pytest.fixture
def two_hosts(cluster):
    """node-a and node-b, as 10.77.0.1 and 10.77.0.2 on eth0."""
    return [cluster.add_host(name).plug_in(n + 1) for n, name in enumerate(("node-a", "node-b"))]


@pytest.fixture
def launch(tmp_path, gpu):
    """Starts one command for each rank. What is still running at the end is killed."""
    jobs = []

    def start(commands, env=None, **options):
        jobs.append(Job(tmp_path / f"job{len(jobs)}", commands, gpu, env or {}, **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill_all()
        for rank in job.everyone:
            print(f"--- {job.folder.name}, rank {rank}:\n{job.stderr(rank)[-3000:]}")


@pytest.fixture
def watch(tmp_path):
    """Starts `ncclwatch watch` with metrics, and with a hook that keeps its reports."""
    watchers = []

    def start(traces, *options, **how):
        watchers.append(Watcher(tmp_path / f"watch{len(watchers)}", traces, *options, **how))
        return watchers[-1]

    yield start
    for watcher in watchers:
        watcher.stop()
        print(f"--- {watcher.folder.name}:\n{watcher.stdout}{watcher.stderr}")


def skip_what_nccl_lacks(steps):
    if chosen := chosen_nccl():
        for step in steps:
            for start, function in LATER_CALLS.items():
                if step.startswith(start) and not hasattr(ctypes.CDLL(chosen), function):
                    pytest.skip(f"this NCCL has no {function}")


@pytest.fixture
def steps(launch):
    """Runs tests/jobs/job.c. `script` is a list of steps, or a function from a rank to one."""

    def start(script, size=3, program=(JOB,), **options):
        scripts = [script(rank) if callable(script) else script for rank in range(size)]
        skip_what_nccl_lacks(step for own in scripts for step in own)
        return launch([[*program, *own] for own in scripts], **options)

    return start


@pytest.fixture
def short_deadlines(deadline):
    """Start-up keeps a long deadline, since it takes as long as the machine is busy."""
    return {"NCCLWATCH_TIMEOUT": deadline, "NCCLWATCH_INIT_TIMEOUT": 120}


@pytest.fixture
def hang(steps, short_deadlines):
    """Runs `usual` on every rank but the odd one, after a healthy start, until a deadline."""

    def start(usual, odd, odd_rank=1, setup=(), env=None, **options):
        def script(rank):
            own_setup = setup(rank) if callable(setup) else setup
            fault = odd if rank == odd_rank else usual
            start_up = ["init", "allreduce repeat=3", *own_setup, "sync", "meet", "ready"]
            return [*start_up, *fault, "sync", "sleep"]

        return steps(script, env={**short_deadlines, **(env or {})}, **options).await_stall()

    return start


@pytest.fixture
def python_job(launch):
    def start(name, *arguments, size=3, env=None, **options):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
        command = [sys.executable, JOBS / name, *arguments]

        def own(rank):
            return {**variables, **(env(rank) if callable(env) else env or {})}

        return launch([command] * size, env=own, **options)

    return start


@pytest.fixture
def stuck(python_job, short_deadlines):
    """Rank 1 does one of tests/jobs/conducts.py's things, until the others' deadline."""

    def start(conduct, backend="ctypes", env=None):
        def own(rank):
            deadlines = {"NCCLWATCH_TIMEOUT": 3} if backend == "gloo" else short_deadlines
            return {**deadlines, **(env(rank) if callable(env) else env or {})}

        return python_job("conduct_job.py", conduct, backend, env=own).await_stall()

    return start


@pytest.fixture
def stranger(host):
    """Holds a port, and resets whoever connects."""
    holders = []

    def hold(port):
        code = f"""
import socket, struct
listener = socket.create_server(("", {port}), family=socket.AF_INET6, dualstack_ipv6=True)
print(flush=True)
while True:
    connection, _ = listener.accept()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.recv(1)
    connection.close()
"""
        holders.append(
            subprocess.Popen([*host.enter(), sys.executable, "-c", code], stdout=subprocess.PIPE)
        )
        holders[-1].stdout.readline()
        return holders[-1].pid

    yield hold
    for holder in holders:
        holder.kill()
        holder.communicate()
