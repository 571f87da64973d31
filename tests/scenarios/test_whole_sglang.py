"""SGLang's own engine, as two containers that share the GPU. It needs SGLang in this Python."""

import importlib.util
import re
import sys

import pytest
from hosts import CONTAINED
from runner import JOBS

pytestmark = [
    pytest.mark.gpu_only,
    pytest.mark.skipif(not importlib.util.find_spec("sglang"), reason="no SGLang"),
]

VARIABLES = {
    "RANK": None,
    "WORLD_SIZE": None,
    "NCCLWATCH_COLLECTIVE_TIMEOUT": 10,
    "NCCLWATCH_INIT_TIMEOUT": 300,
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": 1,
    "SGLANG_HOST_IP": "127.0.0.1",
    "SGLANG_ENABLE_JIT_DEEPGEMM": 0,
    "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": 0,  # the ranks see each other's memory
    "SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND": "python",  # the other needs its own PyTorch
}


def answer(job, request):
    job.release(request)
    job.await_condition(lambda: request in job.stdout(0), "an answer")
    return next(line for line in job.stdout(0).splitlines() if line.startswith(request))


def test_life_of_an_engine(launch, cluster):
    def start(name, shim):
        nodes = [[*CONTAINED, sys.executable, JOBS / "sglang_job.py", node] for node in "01"]
        job = launch(nodes, env=VARIABLES, shim=shim, hosts=[cluster.add_host(name)] * 2)
        job.patience = 300
        return job

    bare, job = start("bare", shim=False), start("watched", shim=True)
    expected = answer(bare, "ask-1")
    bare.kill()
    assert answer(job, "ask-1") == expected
    job.await_report(lambda r: r.verdict == "healthy").assert_healthy()

    job.release("sleeps")
    job.release("ask-2")
    report = job.await_stall().await_report(lambda r: "in run_batch_late" in r.where)
    report.assert_finds("rank-absent", [1])
    assert re.search(r"in call #\d+, ncclAllReduce", job.stderr(0))

    (job.folder / "sleeps").unlink()
    job.await_condition(lambda: "ask-2" in job.stdout(0), "the late answer")
    job.await_report(lambda r: r.verdict == "healthy")
