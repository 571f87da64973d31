"""Jobs that make many launches between two polls, and so reuse events without the poller."""

import pytest

# Rank 0 sends, and needn't wait for its turn on a shared GPU.
BURSTS = ["broadcast count=1 repeat=50", "streamsync"] * 8


def test_hang_in_the_middle_of_a_burst_is_placed_exactly(hang):
    usual = [*BURSTS, "allreduce repeat=200"]
    report = hang(usual, odd=[*BURSTS, "allreduce repeat=30"], setup=BURSTS[:1]).report()
    report.assert_finds("rank-absent", [1], "proved")
    assert f"call #{3 + 50 + 8 * 50 + 30 + 1}, ncclAllReduce" in report.evidence


def test_blocked_gpu_is_seen_behind_a_burst(hang):
    tail = ["allreduce repeat=200"]
    job = hang([*BURSTS, *tail], odd=[*BURSTS, "spin", *tail], setup=BURSTS[:1])
    job.report().assert_finds("gpu-blocked", [1], "proved")


def test_later_launches_on_another_stream_do_not_hide_a_stuck_one(steps, short_deadlines):
    stuck = ["capture", "spin", "endcapture graph=stuck"]
    quick = ["capture", "spin seconds=0", "endcapture"]
    launches = ["replay graph=stuck stream=other", *["replay repeat=50", "streamsync"] * 8]
    script = ["init", "allreduce", "sync", *stuck, *quick, "ready", *launches, "sleep"]
    job = steps(script, size=1, env=short_deadlines).await_stall()
    assert "graph" in job.stderr(0)
    assert job.report().verdict == "stalled"


@pytest.mark.parametrize("launch_step", ["broadcast count=1", "replay graph=plain"])
def test_capture_on_the_same_thread_survives(steps, launch_step):
    other = f"{launch_step} stream=other"
    script = ["init", "capture", "spin seconds=0", "endcapture graph=plain", other, "sync"]
    script += ["capture", "spin seconds=0", f"{other} repeat=400", "endcapture", "replay", "sync"]
    steps([*script, "destroy"], size=2, shim=False).finish()
    steps([*script, "destroy"], size=2).finish().report().assert_healthy()


@pytest.mark.sim_only
def test_few_events_are_made(steps):
    job = steps(["init", *BURSTS * 10, "destroy"], size=1, env={"SIM_MOST_EVENTS": 600})
    job.finish().report().assert_healthy()


@pytest.mark.sim_only
@pytest.mark.parametrize("stream", ["stream=own", "default-stream=1"])
@pytest.mark.parametrize("driver", [{}, {"SIM_RECORD_NEEDS_CONTEXT": 1}])
def test_calls_from_another_gpus_context_are_tracked(steps, stream, driver):
    calls = [f"allreduce {stream} elsewhere=1 repeat=50", "sync"] * 8
    steps(["init", *calls, "destroy"], size=2, env=driver).finish().report().assert_healthy()
