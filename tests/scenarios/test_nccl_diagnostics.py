"""The shim beside NCCL's own diagnostics, for docs/comparison.md. They need NCCL 2.31 or later.

Each job's folder keeps what NCCL printed, and what RAS answered during the hang.
"""

import pytest
from unwatched import ask_ras, free_port

pytestmark = pytest.mark.gpu_only
SWITCHES = ["NCCL_RUN_DIAGNOSTICS", "NCCL_RUN_RAS_DIAGNOSTICS", "NCCL_PROGRESS_COUNTERS"]
LARGE = "allreduce count=1000000"
GRAPH = ["capture", "allreduce", "endcapture", "replay"]
# What the other ranks do, what rank 1 does, what all do first, and the cause.
FAULTS = {
    "skip": (["allreduce"], ["sleep"], [], "rank-absent"),
    "count": ([LARGE], ["allreduce count=1000"], [], "call-mismatch"),
    "graph": (["replay"], ["sleep"], GRAPH, "rank-absent"),
    "kernel": (["allreduce"], ["spin seconds=600", "allreduce"], [], "gpu-blocked"),
}


@pytest.fixture
def env():
    return {**dict.fromkeys(SWITCHES, 1), "NCCL_RAS_ADDR": f"127.0.0.1:{free_port()}"}


def skip_an_older_nccl(job):
    if job.nccl_version() < 23100:
        pytest.skip("this NCCL has no such diagnostics: set TEST_NCCL")


def diagnostic_lines(job):
    """Xids are left out: they come from the host's log, where other tests put some."""
    lines = "".join(job.stdout(rank) + job.stderr(rank) for rank in job.everyone).splitlines()
    return sum("NCCL DIAG" in line and "Xid" not in line for line in lines)


def test_healthy_twin(steps, env):
    script = ["init", "allreduce repeat=20", "sync", "meet", "sleep seconds=1", "destroy"]
    watched = steps(script, env=env).finish()
    skip_an_older_nccl(watched)
    watched.report().assert_healthy()
    bare = steps(script, env=env, shim=False).finish()
    assert diagnostic_lines(watched) == diagnostic_lines(bare) > 0


@pytest.mark.parametrize("fault", FAULTS)
def test_the_rank_is_still_named(hang, env, fault):
    usual, odd, setup, cause = FAULTS[fault]
    job = hang(usual, odd, setup=setup, env=env)
    skip_an_older_nccl(job)
    for form in ("text", "json"):
        port = int(env["NCCL_RAS_ADDR"].split(":")[1])
        (job.folder / f"ras.{form}").write_bytes(ask_ras(port, form))
    job.report().assert_finds(cause, [1])
