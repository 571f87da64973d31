"""Correct jobs: the shim changes no result, says nothing, and the report blames nobody."""

import signal
import time

import pytest
from runner import Report

COLLECTIVES = ["allreduce", "reduce root=1", "reducescatter", "broadcast root=2", "allgather"]
COLLECTIVES += ["alltoall", "gather root=1", "scatter root=2"]


def each_printed(calls):
    return [step for call in calls for step in (call, "print")]


def ring(rank):
    return ["group", f"send peer={(rank + 1) % 3}", f"recv peer={(rank - 1) % 3}", "endgroup"]


def every_call(rank):
    return ["init", *each_printed(COLLECTIVES), *ring(rank), "print", "finalize", "destroy"]


def equivalent_calls(rank):
    """Ranks may spell one call differently, and make calls that take no position."""
    return [
        "init",
        "bcast" if rank == 0 else "broadcast",
        "allgather count=4096 type=1" if rank == 1 else "allgather count=1024",
        "allreduce count=0" if rank == 2 else "sync",
        "allreduce premul=0.5",
        "print",
        "destroy",
    ]


def replay_against_eager(rank):
    calls = ["allreduce repeat=3", "allgather", *ring(rank)]
    own = ["capture", *calls, "endcapture", "replay repeat=2"] if rank == 0 else calls * 2
    drop = ["dropgraph"] if rank == 0 else []
    return ["init", *calls, "sync", *own, "print", *drop, "destroy"]


def reshaped_graphs(rank):
    how = ["endcapture clone=1", "endcapture nest=1", "endcapture via=runtime"][rank]
    return [
        *["init", "allreduce", "allgather", "sync"],
        *["capture", "allreduce", how, "replay repeat=2", "print", "dropgraph"],
        *["capture", "allgather", "endcapture", "replay", "print", "dropgraph", "destroy"],
    ]


def updated_graph(rank):
    first = ["capture", "allreduce", "endcapture", "replay", "sync"]
    second = ["capture", "allreduce count=512", "endcapture", "replay"]
    own = [*first, *second] if rank == 0 else ["allreduce", "allreduce count=512"]
    return [
        "init",
        "allreduce",
        "sync",
        *own,
        "print",
        *(["dropgraph"] if rank == 0 else []),
        "destroy",
    ]


def capture_while_work_is_polled(_rank):
    pending = ["spin seconds=0.6 stream=other", "allreduce stream=other"]
    capture = ["capture", "spin seconds=0", "sleep seconds=0.4", "endcapture"]
    return ["init", "allreduce", "sync", *pending, *capture, "replay", "print", "destroy"]


def subgroups(rank):
    return [
        "init scalable=1",
        f"split as=pair color={-1 if rank == 1 else 0} key={-rank}",
        "split as=again color=0",
        *([] if rank == 1 else ["broadcast comm=pair", "print", "destroy comm=pair"]),
        *([] if rank == 0 else ["shrink as=rest without=0", "allreduce comm=rest", "print"]),
        *["allreduce comm=again", "print", "meet"],
    ]


def non_blocking(rank):
    calls = ["allreduce repeat=5", *ring(rank), "print"]
    child = ["split as=child", "poll comm=child", "allreduce comm=child", "print"]
    return ["init blocking=0", *calls, *child, "finalize", "destroy"]


def default_stream(_rank):
    return ["init", "allreduce default-stream=1 repeat=3", "print", "destroy"]


def abort_as_teardown(_rank):
    return ["init", "allreduce", "print", "meet", "abort"]


def device_reset_after_a_graph(_rank):
    graph = ["capture", "spin seconds=0.01", "endcapture", "replay repeat=3"]
    return ["init", "allreduce", "print", "destroy", *graph, "reset", "sleep seconds=0.3"]


def children_and_abrupt_exit(_rank):
    calls = ["allreduce", "fork", "fork vfork=1", "allreduce", "print"]
    return ["init", *calls, "meet", "exit abruptly=1"]


def rejected_and_discarded_calls(rank):
    rejected = ["broadcast root=9 expect=4"] if rank == 0 else []
    failed_group = ["group", "allgather", "reduce root=9 expect=4", "endgroup expect=4"]
    discarded = ["group", "allreduce count=7", "discardgroup"]
    own = [rejected, failed_group, discarded][rank]
    return ["init", "allreduce", *own, "allreduce", "print", "destroy"]


def newest_calls(rank):
    start = ["init size=2", "allreduce"] if rank < 2 else []
    signals = ["signal comm=big peer=1 repeat=2", "waitsignal comm=big peer=0 count=2", "sync"]
    return [
        *[*start, "grow as=big", "window comm=big", signals[rank]],
        "allreduce-config comm=big" if rank == 0 else "allreduce comm=big",
        *["split comm=big as=child", "allreduce comm=child", "print"],
    ]


def far_ahead_of_the_poller(_rank):
    return ["init", "allreduce count=8 repeat=20000", "print", "destroy"]


def sim_only(script):
    return pytest.param(script, marks=pytest.mark.sim_only)


@pytest.mark.parametrize(
    "script",
    [
        every_call,
        equivalent_calls,
        replay_against_eager,
        reshaped_graphs,
        updated_graph,
        capture_while_work_is_polled,
        subgroups,
        non_blocking,
        default_stream,
        abort_as_teardown,
        device_reset_after_a_graph,
        children_and_abrupt_exit,
        sim_only(rejected_and_discarded_calls),
        sim_only(newest_calls),
        sim_only(far_ahead_of_the_poller),
    ],
)
def test_healthy_and_bit_identical(steps, script):
    bare = steps(script, shim=False).finish()
    watched = steps(script).finish()
    for rank in watched.everyone:
        assert "result" in bare.stdout(rank)
        assert watched.stdout(rank) == bare.stdout(rank)
        assert watched.stderr(rank) == bare.stderr(rank)
    report = watched.report()
    report.assert_healthy()
    assert report.json["world"]["others"] == 0
    assert len(list(watched.traces.iterdir())) == 3


@pytest.mark.sim_only
def test_several_gpus_in_one_process_on_their_default_streams(steps):
    calls = [f"allreduce comm={d} device={d} default-stream=1 elsewhere=1" for d in range(3)]
    script = ["initall size=3", "group", *calls, "endgroup comm=0"]
    script += [f"print device={d}" for d in range(3)]
    report = steps(script, size=1).finish().report()
    report.assert_healthy()
    assert report.json["coverage"]["ranks_traced"] == 3


@pytest.mark.sim_only
def test_more_communicators_than_the_trace_has_places(steps):
    script = ["init as=world", "churn repeat=60", "allreduce comm=world", "sync"]
    steps(script, env={"NCCLWATCH_SIZE": "64K"}).finish().report().assert_healthy()


@pytest.mark.sim_only
def test_non_blocking_call_that_is_never_polled(steps, short_deadlines):
    """Nothing shows that it is still waiting, and its stream is not the shim's to touch."""
    script = ["init blocking=0", "allreduce nopoll=1", "sleep seconds=1.5", "dropstream", "poll"]
    job = steps([*script, "destroy"], env=short_deadlines).finish()
    report = job.report()
    assert (report.verdict, job.stderr(0)) == ("healthy", "")
    assert "not tracked" in report.gaps[0]


@pytest.mark.sim_only
def test_job_that_closes_every_descriptor(steps):
    steps(["init", "closeall", "allreduce", "sync"], size=1).finish().report().assert_healthy()


def test_running_job_is_healthy_and_a_killed_one_inconclusive(steps):
    job = steps(["init", "allreduce", "sync", "ready", "allreduce repeat=100000000"])
    job.await_ready()
    for _ in range(5):
        assert job.report().verdict == "healthy"
    job.kill()
    report = job.report()
    assert (report.verdict, report.findings) == ("inconclusive", [])


@pytest.mark.sim_only
def test_silent_job_is_inconclusive(steps, short_deadlines):
    job = steps(["init", "allreduce", "sync", "ready", "sleep"], env=short_deadlines)
    job.await_ready()
    time.sleep(1.5)
    assert job.report().verdict == "inconclusive"


@pytest.mark.sim_only
def test_missing_trace_makes_a_clean_job_inconclusive(steps):
    job = steps(["init", "allreduce", "sync", "destroy"]).finish()
    report = Report(*sorted(job.traces.iterdir())[:2])
    assert report.verdict == "inconclusive"
    assert report.json["coverage"]["ranks_expected"] == 3


def test_work_queued_behind_healthy_work_has_no_stall(steps, short_deadlines, deadline):
    work = [f"spin seconds={deadline / 5}", "allreduce"] * 8
    script = ["init", "allreduce", "sync", "ready", *work, "destroy"]
    job = steps(script, env=short_deadlines).finish()
    assert [job.stderr(rank).split("job: ready")[1] for rank in job.everyone] == ["\n"] * 3


@pytest.mark.sim_only
def test_time_suspended_does_not_count(steps):
    def script(rank):
        own = ["ready", "await", "allreduce"] if rank == 1 else ["allreduce", "ready"]
        return ["init", "allreduce", "sync", *own, "sync", "destroy"]

    job = steps(script, env={"NCCLWATCH_COLLECTIVE_TIMEOUT": 2, "NCCLWATCH_ACTION": "exit"})
    job.await_ready()
    time.sleep(0.3)
    job.send(signal.SIGSTOP)
    time.sleep(3)
    job.send(signal.SIGCONT)
    time.sleep(0.5)
    job.release()
    assert job.finish().stderr(0) == "job: ready\n"
