"""One planted fault each, and the finding that it must get."""

import re
import time

import pytest
from runner import Report

GRAPH = ["capture", "allreduce count=2048", "allgather", "endcapture", "replay repeat=2"]


def test_skipped_collective(hang):
    job = hang(["allreduce"], odd=[])
    report = job.report()
    report.assert_finds("rank-absent", [1], "proved")
    assert report.findings[0]["culprits"][0]["pid"] == job.ranks[1].pid
    assert "call #4, ncclAllReduce(1024 x float32, sum)" in report.evidence


@pytest.mark.parametrize("odd_rank", [0, 2])
def test_blame_does_not_depend_on_the_rank(hang, odd_rank):
    hang(["allreduce"], odd=[], odd_rank=odd_rank).report().assert_finds("rank-absent", [odd_rank])


def test_skipped_first_collective_waits_on_the_host(steps, short_deadlines):
    job = steps(
        lambda rank: ["init", "meet", "ready", "sleep" if rank == 1 else "allreduce", "sync"],
        env=short_deadlines,
    ).await_stall()
    job.report().assert_finds("rank-absent", [1], "proved")


def test_busy_rank_is_never_proved_absent(hang):
    report = hang(["allreduce"], odd=["compute"]).report()
    report.assert_finds("rank-absent", [1], "likely")
    assert "may only be slow" in report.evidence


def test_group_that_is_never_closed(hang):
    report = hang(["allreduce"], odd=["group", "allreduce", "sleep"]).report()
    report.assert_finds("rank-absent", [1])
    assert "never called ncclGroupEnd" in report.evidence


def test_two_absent_ranks_of_five(steps, short_deadlines):
    def script(rank):
        fault = [] if rank in (1, 3) else ["allreduce"]
        return ["init", "allreduce", "sync", "meet", "ready", *fault, "sync", "sleep"]

    job = steps(script, size=5, env=short_deadlines).await_stall()
    job.report().assert_finds("rank-absent", [1, 3], "likely")


def test_lone_caller_does_not_prove_the_majority_absent(hang):
    hang([], odd=["allreduce"], odd_rank=0).report().assert_finds("rank-absent", [1, 2], "possible")


@pytest.mark.parametrize(
    ("usual", "odd", "what"),
    [
        ("allreduce count=1000000", "allreduce count=1000", "count"),
        ("allreduce count=1000000", "broadcast count=1000000", "operation"),
    ],
)
def test_mismatch(hang, usual, odd, what):
    report = hang([usual], odd=[odd], setup=[usual, odd]).report()
    report.assert_finds("call-mismatch", [1], "proved")
    assert f"different {what}" in report.findings[0]["summary"]


@pytest.mark.parametrize(
    ("odd", "what"), [("allreduce type=2", "data type"), ("allreduce op=2", "reduction")]
)
def test_mismatch_that_completes(steps, odd, what):
    job = steps(
        lambda rank: ["init", odd if rank == 1 else "allreduce", "allreduce", "sync", "destroy"]
    ).finish()
    report = job.report()
    report.assert_finds("call-mismatch", [1], "proved", verdict="failed")
    assert f"different {what}" in report.findings[0]["summary"]
    assert "may be wrong" in report.evidence
    assert ("TORCH_DISTRIBUTED_DEBUG" in report.fix) == (what != "reduction")


def test_two_ranks_that_disagree_are_both_listed(hang):
    report = hang(["allreduce count=1000000"], odd=["allreduce"], size=2).report()
    report.assert_finds("call-mismatch", [0, 1], "likely")


@pytest.mark.sim_only
def test_skip_that_shows_as_a_mismatch(hang):
    report = hang(["allreduce", "allgather"], odd=["allgather"]).report()
    report.assert_finds("call-mismatch", [1], "proved")
    assert "may have skipped one" in report.evidence


@pytest.mark.sim_only
@pytest.mark.parametrize("grouping_rank", [None, 0])
def test_mismatch_that_has_left_the_log(steps, grouping_rank):
    """A call alone and one in a group take different ways through the shim, and count alike."""

    def script(rank):
        call = ["group", "allreduce", "endgroup"] if rank == grouping_rank else ["allreduce"]
        odd = "allreduce type=2" if rank == 2 else "allreduce"
        return ["init", *call * 20, odd, "allreduce repeat=2000", "sync", "destroy"]

    report = steps(script, env={"NCCLWATCH_SIZE": "64K"}).finish().report()
    report.assert_finds("call-mismatch", [2], "proved", verdict="failed")
    assert "#17 to #32" in report.evidence


@pytest.mark.sim_only
def test_mismatch_inside_a_graph(steps):
    def script(rank):
        middle = "allreduce op=2" if rank == 0 else "allreduce"
        captured = ["capture", "allreduce repeat=5", middle, "allgather", "endcapture"]
        return ["init", "allreduce", *captured, "replay repeat=3", "sync"]

    report = steps(script).finish().report()
    report.assert_finds("call-mismatch", [0], "proved", verdict="failed")
    assert "call #7 is the first that differs" in report.evidence


@pytest.mark.parametrize("route", ["", " via=runtime"])
def test_skipped_graph_replay(hang, route):
    setup = [step + route for step in GRAPH]
    report = hang(["replay" + route], odd=[], setup=setup).report()
    report.assert_finds("rank-absent", [1], "proved")
    assert "call #8, a CUDA graph with 2 NCCL calls" in report.evidence
    assert "ncclAllReduce(2048 x float32, sum)" in report.evidence


def test_long_kernel_ahead_of_the_collective(hang):
    report = hang(["allreduce"], odd=["spin", "allreduce"]).report()
    report.assert_finds("gpu-blocked", [1], "proved")


def test_long_kernel_ahead_of_a_graph(hang):
    hang(["replay"], odd=["spin", "replay"], setup=GRAPH).report().assert_finds("gpu-blocked", [1])


@pytest.mark.parametrize(("profiler", "culprits"), [("on", [1]), ("off", [])])
def test_stuck_kernel_inside_the_graph_that_all_launched(hang, profiler, culprits):
    def setup(rank):
        return ["capture", f"spin seconds={600 if rank == 1 else 0}", "allreduce", "endcapture"]

    job = hang(["replay"], odd=["replay"], setup=setup, env={"NCCLWATCH_PROFILER": profiler})
    if culprits and job.nccl_version() < 22700:
        pytest.skip("the shim is a profiler plugin only from NCCL 2.27")
    report = job.report()
    report.assert_finds("gpu-stall", culprits, "likely")
    assert culprits or "--enforce-eager" in report.findings[0]["fix"][0]


def test_ranks_stuck_in_a_graph_without_nccl_are_not_blamed(hang):
    report = hang(["replay"], odd=[], setup=["capture", "spin", "endcapture"]).report()
    report.assert_finds("rank-absent", [1], "likely")
    assert "a CUDA graph that holds no NCCL call" in report.evidence


@pytest.mark.parametrize("init", ["init", "init blocking=0"])
def test_rank_never_reaches_init(steps, deadline, init):
    job = steps(
        lambda rank: ["sync", "meet", "ready", "sleep" if rank == 1 else init],
        env={"NCCLWATCH_INIT_TIMEOUT": deadline},
    ).await_stall()
    report = job.report()
    report.assert_finds("missing-at-init", [1], "likely")
    assert report.json["coverage"]["ranks_traced"] == 2


@pytest.mark.parametrize("second", ["init as=second", "split as=second"])
def test_rank_misses_a_later_communicator(hang, deadline, second):
    job = hang([second], odd=[], env={"NCCLWATCH_INIT_TIMEOUT": deadline})
    report = job.report()
    report.assert_finds("missing-at-init", [1], "proved")
    assert report.findings[0]["culprits"][0]["pid"] == job.ranks[1].pid


@pytest.mark.sim_only
@pytest.mark.parametrize(("odd", "ranks"), [("init size=4", [2]), ("init rank=1", [1, 1])])
def test_ranks_that_disagree_at_init_are_not_called_missing(steps, deadline, odd, ranks):
    job = steps(
        lambda rank: ["meet", "ready", odd if rank == 2 else "init"],
        env={"NCCLWATCH_TIMEOUT": deadline},
    ).await_stall()
    job.report().assert_finds("rank-layout", ranks)


def stop_delivering(steps, host, env, calls):
    """Founding case 5c: the job's own network stops delivering once it has started. Here
    that network gives neither steps nor TCP's counts; test_links.py has those that do."""
    script = ["init", *calls, "sync", "meet", "ready", "await", *calls, "sync"]
    env = {**env, "NCCLWATCH_PROFILER": "off", "SIM_NCCL_RDMA": 1}
    job = steps(script, env=env, hosts=[host] * 3)
    job.await_ready()
    host.await_acknowledgements()
    host.set_loopback(up=False)
    job.release()
    return job.await_stall().report()


@pytest.mark.sim_only
def test_transport_stops_delivering(steps, host, short_deadlines):
    report = stop_delivering(steps, host, short_deadlines, ["allreduce"])
    report.assert_finds("transport-stall", [], "likely")
    assert "NCCL_P2P_DISABLE=1" in " ".join(report.findings[0]["fix"])


@pytest.mark.sim_only
def test_gap_in_completed_calls_is_not_a_skipped_call(steps, host, short_deadlines):
    """Founding case 5d: the root's broadcast completes, and no other rank's does."""
    report = stop_delivering(steps, host, short_deadlines, ["broadcast count=16", "allreduce"])
    report.assert_finds("transport-stall", [], "likely")
    assert "rank 0 finished that call" in report.evidence


def test_rank_that_leaves_with_its_data_unsent(steps, host, short_deadlines):
    call = "broadcast count=16"
    job = steps(
        ["init", call, "sync", "meet", "ready", "await", call, "sync"],
        env={"NCCLWATCH_COLLECTIVE_TIMEOUT": 2 * short_deadlines["NCCLWATCH_TIMEOUT"]},
        hosts=[host] * 3,
    )
    job.await_ready()
    host.await_acknowledgements()
    host.set_loopback(up=False)
    job.release()
    report = job.await_stall().report()
    report.assert_finds("rank-exited", [0], "possible")
    assert "ncclCommDestroy" in report.findings[0]["fix"][0]


def test_victims_on_other_communicators_are_not_blamed(steps, short_deadlines):
    def script(rank):
        groups = [f"split as=row color={rank // 2}", f"split as=column color={rank % 2}"]
        work = ["allreduce comm=row", "sync", "allreduce comm=column", "sync"]
        fault = ["sleep"] if rank == 3 else work
        return ["init", *groups, *work, "meet", "ready", *fault, "sleep"]

    report = steps(script, size=4, env=short_deadlines).await_stall().report()
    report.assert_finds("rank-absent", [3], "proved")
    assert report.findings[0]["culprits"][0]["comm_rank"] == 1
    chain = [(link["rank"], link["waits_for"]) for link in report.findings[0]["chain"]]
    assert chain == [(0, 2), (2, 3)]
    assert re.search(
        r"Chain rank 0 waits for rank 2 .*, which waits for rank 3", report.first_screen
    )


@pytest.mark.sim_only
def test_two_independent_faults_are_two_findings(steps, short_deadlines):
    def script(rank):
        own = {1: ["sleep"], 5: ["spin", "allreduce comm=half"]}.get(rank, ["allreduce comm=half"])
        start = ["init", f"split as=half color={rank // 3}", "allreduce comm=half", "sync"]
        return [*start, "meet", "ready", *own, "sync"]

    job = steps(script, size=6, env=short_deadlines).await_stall()
    findings = job.await_report(lambda r: len(r.findings) == 2).findings
    found = {(f["cause"], *(c["rank"] for c in f["culprits"])) for f in findings}
    assert found == {("rank-absent", 1), ("gpu-blocked", 5)}


@pytest.mark.sim_only
def test_error_does_not_hide_a_fault_that_came_before_it(steps):
    def script(rank):
        own = {1: ["sleep"], 2: ["sleep seconds=1.5", "broadcast root=9"], 3: ["sleep"]}
        start = ["init", f"split as=half color={rank // 2}", "allreduce comm=half", "sync"]
        return [*start, "meet", "ready", *own.get(rank, ["allreduce comm=half"]), "sync"]

    job = steps(script, size=4, env={"NCCLWATCH_COLLECTIVE_TIMEOUT": 3})
    assert job.wait([2]) == [1]
    time.sleep(2)
    found = [(f["cause"], *(c["rank"] for c in f["culprits"])) for f in job.report().findings]
    assert found == [("nccl-error", 2), ("rank-absent", 1)]


@pytest.mark.sim_only
def test_destroy_that_never_returns(steps, short_deadlines):
    def env(rank):
        return {**short_deadlines, "SIM_DESTROY_HANGS": 1 if rank == 1 else None}

    job = steps(["init", "allreduce", "sync", "meet", "ready", "destroy"], env=env)
    report = job.await_stall().report()
    report.assert_finds("teardown-hang", [1], "likely")


def test_communicators_used_in_opposite_order(hang):
    calls = ["allreduce", "allreduce comm=other"]
    job = hang(calls, odd=calls[::-1], setup=["init as=other", "allreduce comm=other"])
    report = job.report()
    report.assert_finds("deadlock", [1], "likely")
    assert re.search(
        r"Cycle rank (\d) waits for rank \d .* waits for rank \1 ", report.first_screen
    )
    assert len(report.findings[0]["chain"]) == 2


def test_both_sides_send_first(steps, short_deadlines):
    def script(rank):
        exchange = [f"{call} peer={1 - rank} count=8000000" for call in ("send", "recv")]
        start = ["init", "group", *exchange, "endgroup", "sync", "meet", "ready"]
        return [*start, *exchange, "sync"]

    report = steps(script, size=2, env=short_deadlines).await_stall().report()
    report.assert_finds("deadlock", [0, 1], "likely")
    assert "batch_isend_irecv" in report.fix


@pytest.mark.sim_only
def test_earlier_traffic_gives_a_simulated_send_no_more_room(steps, short_deadlines):
    def script(rank):
        def exchange(count):
            return [f"{call} peer={1 - rank} count={count}" for call in ("send", "recv")]

        traffic = ["group", *exchange(8000000), "endgroup", "sync"] * 5
        return ["init", *traffic, "meet", "ready", *exchange(1000000), "sync"]

    report = steps(script, size=2, env=short_deadlines).await_stall().report()
    report.assert_finds("deadlock", [0, 1], "likely")


def test_receive_with_no_send(steps, short_deadlines):
    def script(rank):
        exchange = {0: ["send peer=2"], 1: [], 2: ["recv peer=0"]}[rank]
        again = exchange if rank == 2 else []
        return ["init", *exchange, "sync", "meet", "ready", *again, "sync", "sleep"]

    report = steps(script, env=short_deadlines).await_stall().report()
    report.assert_finds("rank-absent", [0], "likely")
    assert "receive #2, ncclRecv(1024 x float32, peer 0)" in report.evidence


@pytest.mark.sim_only
def test_signal_that_is_never_sent(steps, short_deadlines):
    def script(rank):
        own = ["signal peer=1 repeat=2"] if rank == 0 else ["waitsignal peer=0 count=3"]
        return ["init", "meet", "ready", *own, "sync", "sleep"]

    steps(script, size=2, env=short_deadlines).await_stall().report().assert_finds(
        "rank-absent", [0]
    )


def test_skip_on_a_non_blocking_communicator(steps, short_deadlines):
    def script(rank):
        fault = [] if rank == 1 else ["allreduce"]
        return ["init blocking=0", "allreduce", "sync", "meet", "ready", *fault, "sync", "sleep"]

    job = steps(script, env=short_deadlines).await_stall()
    job.report().assert_finds("rank-absent", [1], "proved")


@pytest.mark.sim_only
def test_one_gpu_of_a_process_skips(steps, short_deadlines):
    def all_reduce(devices):
        return ["group", *(f"allreduce comm={d} device={d}" for d in devices), "endgroup comm=0"]

    script = ["initall size=3", *all_reduce([0, 1, 2]), "ready", *all_reduce([0, 1]), "sync"]
    steps(script, size=1, env=short_deadlines).await_stall().report().assert_finds(
        "rank-absent", [2]
    )


@pytest.mark.sim_only
def test_rank_that_drives_two_gpus_is_one_rank(hang):
    on_second = "allreduce comm=second device=1"
    setup = ["init as=second device=1", on_second, "sync device=1"]
    report = hang([on_second, "sync device=1"], odd=[], setup=setup).report()
    report.assert_finds("rank-absent", [1], "proved")
    coverage = report.json["coverage"]
    assert (coverage["ranks_traced"], coverage["ranks_expected"]) == (3, 3)


def test_nccl_error_carries_its_text(steps):
    def script(rank):
        own = "broadcast root=7" if rank == 1 else "sleep"
        return ["init", "allreduce", "sync", "meet", own]

    job = steps(script)
    assert job.wait([1]) == [1]
    job.kill()
    report = job.report()
    report.assert_finds("nccl-error", [1], "proved", verdict="failed")
    assert "invalid root 7" in report.evidence


def test_errors_that_follow_an_exit_are_not_findings(steps):
    def script(rank):
        own = ["exit status=3"] if rank == 1 else ["sleep seconds=1", "allreduce", "await-error"]
        return ["init", "allreduce", "sync", "meet", *own, "ready", "sleep"]

    job = steps(script)
    job.await_condition(lambda: any("ready" in job.stderr(r) for r in (0, 2)), "an error")
    report = job.report()
    report.assert_finds("rank-exited", [1], "likely", verdict="failed")
    assert "status 3" in report.findings[0]["summary"]


def without_durations(report):
    return re.sub(r"[\d.]+ m?s\b", "", report.first_screen)


def test_report_is_the_same_after_sigkill(hang):
    job = hang(["replay"], odd=[], setup=GRAPH)
    before = job.report()
    job.kill()
    after = job.report()
    after.assert_finds("rank-absent", [1], "proved")
    assert without_durations(after) == without_durations(before)


def test_abort_does_not_erase_the_stall(hang):
    """PyTorch aborts at its own timeout, and the aborted kernels then seem to finish."""
    job = hang(["allreduce", "await", "abort", "sync", "exit status=9"], odd=[])
    job.release()
    assert job.wait([0, 2]) == [9, 9]
    job.report().assert_finds("rank-absent", [1], "proved")


def test_rank_that_arrives_after_the_others_gave_up(hang):
    job = hang(["allreduce"], odd=["await", "allreduce"], env={"NCCLWATCH_ACTION": "exit"})
    assert job.wait([0, 2]) == [124, 124]
    time.sleep(0.2)
    job.release()
    job.wait([1])
    job.report().assert_finds("rank-absent", [1], "likely")


@pytest.mark.sim_only
def test_untraced_rank_is_a_suspect_and_no_more(hang):
    job = hang(["allreduce"], odd=[])
    report = Report(*(t for t in job.traces.glob("*.nwtrace") if t != job.trace_of(1)))
    report.assert_finds("unknown", [1], "possible")
    assert report.gaps == ["no trace of rank 1"]
    assert report.findings[0]["culprits"][0]["traced"] is False
