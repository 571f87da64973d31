"""What the shim says and does at a deadline."""

import os
import shlex
import signal
import subprocess
import time

import pytest
from runner import JOB, RECOVERED, STALL


def test_message_names_the_call_and_gives_a_command_that_works(hang, tmp_path):
    job = hang(["allreduce"], odd=[], env={"NCCLWATCH_DIR": tmp_path / "Ann's traces"})
    message = job.stderr(0).split("job: ready\n")[1]
    assert len(message.splitlines()) == 4
    assert "call #4, ncclAllReduce(1024 x float32, sum): started on the GPU" in message
    assert "as rank 0 of 3" in message
    assert job.stderr(1).endswith("job: ready\n")

    command = shlex.split(message.split("run: ")[1])
    report = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "rank 1 never called ncclAllReduce" in report.stdout
    assert message.split("on communicator ")[1][:8] in report.stdout


@pytest.mark.parametrize("pause", [0, 3], ids=["at once", "after a rest"])
def test_deadline_fires_within_a_second_of_being_due(steps, pause):
    def script(rank):
        own = ["ready", "await", "allreduce"] if rank != 1 else ["ready"]
        return ["init", "allreduce", "sync", *own, "sleep"]

    job = steps(script, env={"NCCLWATCH_COLLECTIVE_TIMEOUT": "2s"})
    job.await_ready()
    time.sleep(pause)
    began = time.monotonic()
    job.release()
    job.await_condition(lambda: job.is_stalled(0), "the deadline")
    late = time.monotonic() - began - 2
    print(f"the deadline fired {late:.2f} s after it was due")
    assert 0 <= late < 1


def test_warn_goes_on_and_says_when_it_recovers(hang):
    job = hang(["allreduce", "destroy", "exit"], odd=["await", "allreduce", "destroy", "exit"])
    job.release()
    said = job.finish().stderr(0).split("job: ready")[1]
    assert (said.count(STALL), said.count(RECOVERED)) == (1, 1)
    report = job.report()
    report.assert_healthy()
    assert "recovered" in report.json["notes"][0]


@pytest.mark.parametrize(("action", "status"), [("exit", 124), (" Abort ", -signal.SIGABRT)])
def test_action_ends_the_process(hang, action, status):
    job = hang(["allreduce"], odd=[], env={"NCCLWATCH_ACTION": action})
    assert job.wait([0, 2]) == [status, status]
    job.kill()
    job.report().assert_finds("rank-absent", [1], "proved")


@pytest.mark.sim_only
def test_each_kind_of_wait_has_its_own_deadline(steps):
    def script(rank):
        exchange = ["send peer=1", "recv peer=0"][rank]
        own = ["sleep"] if rank == 0 else [exchange, "allreduce", "sleep seconds=1.5", "ready"]
        second = ["allreduce comm=other stream=other", "sleep"]
        start = ["init", "init as=other", exchange, "allreduce", "allreduce comm=other", "sync"]
        return [*start, *(["ready"] if rank == 0 else []), *own, *second]

    env = {"NCCLWATCH_TIMEOUT": "0.5", "NCCLWATCH_P2P_TIMEOUT": "off", "NCCLWATCH_INIT_TIMEOUT": 60}
    job = steps(script, size=2, env=env).await_stall()
    before, after = job.stderr(1).split("job: ready")
    assert STALL not in before
    assert "NCCLWATCH_COLLECTIVE_TIMEOUT" in after


@pytest.mark.sim_only
def test_full_stderr_pipe_does_not_hold_up_the_action(steps, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    fd = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(fd, b"x" * 4096)
    job = steps(
        ["init size=2"],
        size=1,
        program=["sh", "-c", f'exec "$@" 2>{pipe}', "sh", JOB],
        env={"NCCLWATCH_TIMEOUT": "200ms", "NCCLWATCH_ACTION": "exit"},
    )
    assert job.wait() == [124]
    os.close(fd)
