"""A small or broken /dev/shm, in a mount namespace."""

import re
import signal
import sys
import time

import pytest
from runner import JOB, JOBS, STALL

pytestmark = pytest.mark.sim_only
OVERSIZED = """
import os, runpy, sys
os.ftruncate(os.open(f"/dev/shm/ring-{os.getpid()}", os.O_CREAT | os.O_RDWR), 1 << 30)
runpy.run_path(sys.argv.pop(1) + "/load_locally.py")
"""


@pytest.fixture
def shm(python_job):
    def start(scenario, hosts, **env):
        return python_job("shm_job.py", scenario, size=len(hosts), hosts=hosts, env=env)

    return start


def test_case_2_dockers_default_size(shm, host):
    host.mount_shm("size=64m")
    job = shm("nccl", [host], JOB_SEGMENTS=8)
    assert job.wait() == [1]
    report = job.report()
    report.assert_finds("shm-full", [], "proved", verdict="failed")
    assert "too small" in report.findings[0]["summary"]
    assert "needed 9.2 MiB. Of 64 MiB in all, 8.8 MiB was free" in report.evidence

    host.mount_shm("size=" + re.search(r"--shm-size=(\w+)", report.fix)[1])
    cured = shm("nccl", [host], JOB_SEGMENTS=8).finish()
    assert list(cured.traces.iterdir()) == []


def test_advice_follows_the_platform(shm, host):
    host.mount_shm("size=8m")
    job = shm("nccl", [host], KUBERNETES_SERVICE_HOST="somewhere")
    job.wait()
    assert "emptyDir" in job.report().fix
    assert "--shm-size" not in job.report().fix


def test_helper_that_hands_its_error_to_its_parent(shm, host):
    host.mount_shm("size=8m")
    job = shm("loader", [host])
    job.wait()
    job.report().assert_finds("shm-full", [], verdict="failed")


def test_oversized_sparse_file_is_not_blamed_for_a_later_hang(hang, host):
    host.mount_shm("size=8m")
    program = [sys.executable, "-c", OVERSIZED, JOBS, f"{JOB}.so"]
    job = hang(["allreduce"], odd=[], program=program, hosts=[host] * 3)
    job.kill()
    job.report().assert_finds("rank-absent", [1], "proved")


def test_full_of_leftovers(shm, host):
    host.mount_shm("size=16m")
    host.run("fallocate -l 12M /dev/shm/nccl-old; sleep 0.1")
    job = shm("nccl", [host])
    job.wait()
    report = job.report()
    report.assert_finds("shm-full", [], "proved", verdict="failed")
    assert "leftovers" in report.findings[0]["summary"]
    assert "older than the job held 12 MiB" in report.evidence


@pytest.mark.parametrize("scenario", ["sparse", "sparse-together"])
def test_sparse_file_dies_of_sigbus(shm, host, scenario):
    host.mount_shm("size=16m")
    job = shm(scenario, [host])
    assert job.wait() == [-signal.SIGBUS]
    job.report().assert_finds("shm-full", [], "likely", verdict="failed")


@pytest.mark.parametrize("scenario", ["nccl", "sparse"])
def test_not_writable(shm, host, scenario):
    host.mount_shm("ro")
    job = shm(scenario, [host])
    job.wait()
    report = job.report()
    report.assert_finds("shm-unavailable", [], "proved", verdict="failed")
    assert "Read-only file system" in report.evidence


def test_removed_from_outside(shm, host):
    host.mount_shm("size=16m")
    job = shm("attach", [host] * 2)
    job.await_ready()
    host.run("rm /dev/shm/*")
    job.release()
    job.wait([1])
    report = job.report()
    report.assert_finds("shm-unavailable", [], "likely", verdict="failed")
    assert "RemoveIPC=no" in report.fix


@pytest.fixture
def containers(cluster):
    pair = [cluster.add_host(name) for name in ("one", "two")]
    for container in pair:
        container.mount_shm("size=16m")
    return pair


def test_not_shared(shm, containers):
    job = shm("attach", containers)
    job.release()
    job.wait([1])
    report = job.report()
    report.assert_finds("shm-unavailable", [], "proved", verdict="failed")
    assert "don't share" in report.findings[0]["summary"]


@pytest.mark.parametrize(
    ("action", "status"), [("warn", None), ("exit", 124), ("abort", -signal.SIGABRT)]
)
def test_deadline_spans_retries_to_attach(shm, containers, action, status):
    job = shm("retry", containers, NCCLWATCH_SHM_TIMEOUT=0.5, NCCLWATCH_ACTION=action)
    job.release()
    job.await_stall()
    time.sleep(0.3)
    assert (job.wait([1])[0] if status else job.ranks[1].poll()) == status
    assert job.stderr(1).count(STALL) == 1
    assert "NCCLWATCH_SHM_TIMEOUT" in job.stderr(1)
    job.report().assert_finds("shm-unavailable", [])
