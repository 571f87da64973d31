"""Unchanged programs of each caller. Only ctypes can run on the simulator."""

import sys

import pytest
from runner import BUILD, JOBS, ROOT

gpu_only = pytest.mark.gpu_only
CALLERS = [
    "ctypes_job.py",
    pytest.param("torch_job.py", marks=gpu_only),
    pytest.param("cupy_job.py", marks=gpu_only),
    pytest.param("jax_job.py", marks=gpu_only),
]


def assert_healthy_and_identical(python_job, *arguments, **options):
    bare = python_job(*arguments, shim=False, **options).finish()
    watched = python_job(*arguments, **options).finish()
    for rank in watched.everyone:
        assert "result" in bare.stdout(rank)
        assert watched.stdout(rank) == bare.stdout(rank)
        assert "ncclwatch:" not in watched.stderr(rank)
    report = watched.report()
    report.assert_healthy()
    assert report.json["coverage"]["ranks_traced"] == len(watched.ranks)


@pytest.mark.parametrize("caller", CALLERS)
def test_healthy(python_job, caller):
    assert_healthy_and_identical(python_job, caller, "healthy")


@pytest.mark.parametrize("caller", CALLERS)
def test_skipped_collective(python_job, short_deadlines, caller):
    job = python_job(caller, "skip", env=short_deadlines).await_stall()
    job.report().assert_finds("rank-absent", [1], "proved")


@gpu_only
def test_pytorch_ddp_graphs_subgroups_and_premultiplied_sums(python_job):
    assert_healthy_and_identical(python_job, "torch_job.py", "training")


@gpu_only
def test_pytorch_non_blocking(python_job):
    env = {"TORCH_NCCL_USE_COMM_NONBLOCKING": 1}
    assert_healthy_and_identical(python_job, "torch_job.py", "subgroups", env=env)


@gpu_only
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("count", "call-mismatch"), ("operation", "call-mismatch"), ("kernel", "gpu-blocked")],
)
def test_pytorch_fault(python_job, short_deadlines, fault, cause):
    job = python_job("torch_job.py", fault, env=short_deadlines).await_stall()
    job.report().assert_finds(cause, [1], "proved")


@gpu_only
def test_pytorch_rank_never_reaches_init(python_job, deadline):
    job = python_job("torch_job.py", "init", env={"NCCLWATCH_TIMEOUT": deadline}).await_stall()
    report = job.report()
    report.assert_finds("missing-at-init", [1])
    assert report.findings[0]["culprits"][0]["pid"] == job.ranks[1].pid


@gpu_only
def test_pytorch_rank_0_never_shares_the_unique_id(python_job, deadline):
    env = {"NCCLWATCH_TIMEOUT": deadline, "ODD_RANK": 0}
    report = python_job("torch_job.py", "init", env=env).await_stall().report()
    report.assert_finds("missing-at-init", [0])
    assert "Arrived: ranks 1,2" in report.evidence


@gpu_only
@pytest.mark.parametrize(
    ("ending", "confidence"),
    [
        ({"JOB_TIMEOUT": 20}, "likely"),
        ({"NCCLWATCH_COLLECTIVE_TIMEOUT": 10, "NCCLWATCH_ACTION": "exit"}, "proved"),
    ],
    ids=["PyTorch's timeout", "the shim's deadline"],
)
def test_torchrun_kills_the_rest(launch, host, ending, confidence):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3"]
    command = [*torchrun, "--master-addr=127.0.0.1", JOBS / "torch_job.py", "skip"]
    job = launch([command], env={"RANK": None, "WORLD_SIZE": None, **ending}, hosts=[host])
    assert job.wait() == [1]
    job.report().assert_finds("rank-absent", [1], confidence)


def assert_example_is_diagnosed(job):
    job.await_condition(lambda: all("step 4" in job.stdout(r) for r in (0, 2)), "the hang")
    job.await_condition(lambda: job.is_stalled(0) and job.is_stalled(2), "the deadline")
    report = job.report()
    report.assert_finds("rank-absent", [1], "proved")
    assert "CUDA graph" in report.findings[0]["summary"]


@gpu_only
def test_pytorch_example(python_job, short_deadlines):
    assert_example_is_diagnosed(python_job(ROOT / "examples/graph_hang.py", env=short_deadlines))


@gpu_only
@pytest.mark.parametrize("runtime", ["shared", "static"])
def test_c_example(launch, short_deadlines, runtime):
    command = [BUILD / f"examples/graph_hang-{runtime}", "unique-id"]
    assert_example_is_diagnosed(launch([command] * 3, env=short_deadlines))
