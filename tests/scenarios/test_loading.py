"""The routes by which callers reach NCCL, and processes that never do."""

import sys

import pytest
from runner import BUILD, JOB, JOBS, Report

pytestmark = pytest.mark.sim_only
LOAD_LOCALLY = [sys.executable, JOBS / "load_locally.py"]
PROBE = BUILD / "tests/probe.so"


def python(code):
    return [[sys.executable, "-c", code]]


def test_caller_loaded_with_rtld_local(hang):
    job = hang(["allreduce"], odd=[], program=[*LOAD_LOCALLY, f"{JOB}.so"])
    job.report().assert_finds("rank-absent", [1], "proved")


def test_two_copies_through_the_plt(steps):
    """The simulator aborts when it is given the other copy's communicator."""
    script = ["init", "group", "allreduce", "bcast", "endgroup", "print", "destroy"]
    job = steps(script, program=[*LOAD_LOCALLY, f"{JOB}.so:{JOB}-other.so"]).finish()
    job.report().assert_healthy()
    assert "2 communicators" in job.report().text
    trace = next(job.traces.iterdir()).read_bytes()
    assert b"nccl.0.version\x0023207" in trace
    assert b"nccl.1.version\x0021801" in trace


def test_two_copies_through_handles(python_job, short_deadlines):
    env = {**short_deadlines, "JOB_LIBRARIES": "libnccl.so.2 libnccl.so.2.other"}
    report = python_job("ctypes_job.py", "skip", env=env).await_stall().report()
    report.assert_finds("rank-absent", [1], "proved")
    assert "2 communicators" in report.text


def test_dlsym_answers_as_it_would_without_the_shim(launch):
    code = f"""
import ctypes
everything = ctypes.CDLL(None)
print(hasattr(everything, "ncclAllReduce"), hasattr(everything, "cuGraphLaunch"))
probe = ctypes.CDLL("{PROBE}")
print(probe.finds_itself(), probe.finds_itself_next(), hasattr(everything, "ncclAllReduce"))
print([probe.finds(name) for name in (b"ncclSend", b"ncclCommSuspend", b"ncclNone", b"puts")])
print(hasattr(ctypes.CDLL("libnccl.so.2"), "ncclCommSuspend"), probe.errno_after_a_call(42))
"""
    bare = launch(python(code), shim=False).finish()
    assert bare.stdout(0) == "False False\n1 0 False\n[1, 0, 0, 1]\nFalse 42\n"
    assert launch(python(code)).finish().stdout(0) == bare.stdout(0)


def test_other_processes_get_no_thread_no_file_and_one_variable(launch):
    show = [
        [
            "sh",
            "-c",
            "ls /proc/$$/task | wc -l; cd /; env | grep -v '^LD_PRE\\|^JOB_\\|PWD=' | sort",
        ]
    ]
    bare, watched = launch(show, shim=False).finish(), launch(show).finish()
    added = set(watched.stdout(0).splitlines()) ^ set(bare.stdout(0).splitlines())
    assert added == {f"NCCLWATCH_DIR={watched.traces}"}
    assert not watched.traces.exists()


def test_children_in_other_folders_share_the_trace_folder(steps):
    program = ["bash", "-c", 'mkdir -p other; cd other; "$@"', "bash", JOB]
    job = steps(["init", "allreduce", "sync", "destroy"], program=program).finish()
    job.report().assert_healthy()


def test_forked_child_gets_a_trace_of_its_own(launch):
    code = f"""
import ctypes, os
probe = ctypes.CDLL("{PROBE}")
probe.errno_after_a_call(0)
if os.fork() == 0:
    probe.errno_after_a_call(0)
    os._exit(5)
os.wait()
"""
    verdicts = [Report(t).json["summary"] for t in launch(python(code)).finish().traces.iterdir()]
    assert sorted("status 5" in verdict for verdict in verdicts) == [False, True]


def test_disable_forwards_and_does_nothing_else(steps):
    script = ["init", "capture", "allreduce", "endcapture", "replay", "print", "destroy"]
    job = steps(script, env={"NCCLWATCH_DISABLE": " 1", "NCCLWATCH_TIMEOUT": "bad"}).finish()
    assert job.stdout(0) == steps(script, shim=False).finish().stdout(0)
    assert (job.stderr(0), job.traces.exists()) == ("", False)


def test_traces_are_private_and_hold_no_secrets(steps):
    secret = "hunter2-secret"
    env = {"API_TOKEN": secret, "NCCL_PASSWORD": secret}
    job = steps(["init", f"allreduce token={secret}", "sync"], size=1, env=env).finish()
    [trace] = job.traces.iterdir()
    assert trace.stat().st_mode & 0o777 == 0o600
    assert secret.encode() not in trace.read_bytes()
    assert (job.folder / "id-main-1").read_bytes()[:8] not in trace.read_bytes()
