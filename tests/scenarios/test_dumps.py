"""Jobs that ran without the shim, judged from the dumps of PyTorch's Flight Recorder."""

import json
import os
import pickle
import shutil
import subprocess
import tarfile

import pytest
from dumpfile import BEGAN, SECOND, HookRecorder, Recorder, as_json, write_dumps
from runner import COMMAND, ROOT, SAMPLES, Report, run_report
from unwatched import UnwatchedJob

pytestmark = pytest.mark.sim_only
RUNS = ROOT / "tests/samples/runs"
VERSIONS = pytest.mark.parametrize("version", ["1.4", "2.4", "2.10", "hook"])
RINGS = pytest.mark.parametrize("ring", [2000, 16], ids=["whole", "wrapped"])


def job(size=3, calls=40, **options):
    kind = Recorder
    if options.get("version") == "hook":
        kind, options["version"] = HookRecorder, "2.10"
    return [kind(rank, size, **options).calls(calls) for rank in range(size)]


def skipping(odd=1, **options):
    ranks = job(**options)
    for rank in ranks:
        if rank.rank != odd:
            rank.hang().calls(2)
    return ranks


def assert_shows_no_fault(report):
    assert (report.verdict, report.findings) == ("inconclusive", [])


@pytest.mark.parametrize(
    ("run", "cause", "confidence", "place"),
    [
        ("skip", "rank-absent", "likely", "train.py:83"),
        ("count", "call-mismatch", "proved", "512 x float32), from <module> (train.py:68)"),
        ("order", "deadlock", "likely", "train.py:78"),
    ],
)
def test_real_dumps(run, cause, confidence, place):
    report = Report(RUNS / run / "fr")
    report.assert_finds(cause, [1], confidence)
    assert place in report.evidence
    assert report.findings[0]["why"] is None
    assert "comm_lib_trace_rank_0" in report.evidence
    assert report.json["coverage"]["sources"] == ["flight-recorder"]
    [culprit] = report.findings[0]["culprits"]
    assert (culprit["host"], culprit["pid"], culprit["traced"]) == (None, None, False)


@pytest.mark.parametrize(
    ("run", "cause"), [("skip", "rank-absent"), ("count", "call-mismatch"), ("order", "deadlock")]
)
def test_a_whole_folder_is_one_job(run, cause):
    report = Report(RUNS / run)
    report.assert_finds(cause, [1])
    assert {"flight-recorder", "ras"} <= set(report.json["coverage"]["sources"])
    assert report.json["world"]["others"] == 0


def test_jobs_that_ran_at_once_are_told_apart_by_their_folders():
    listed = run_report("--list", "-f", "json", *(RUNS / r / "fr" for r in ("skip", "count")))
    causes = {world["cause"] for world in json.loads(listed.stdout)["worlds"]}
    assert causes == {"rank-absent", "call-mismatch"}


def test_what_is_unknown_is_shown_as_unknown():
    assert "rank=0 host=- pid=- all_reduce" in run_report("--events", RUNS / "skip/fr").stdout
    [job] = json.loads(run_report("--list", "-f", "json", RUNS / "skip/ras.txt").stdout)["worlds"]
    assert job["began"] is None


def test_a_bundle_takes_only_the_traces(tmp_path):
    bundle = tmp_path / "bundle.tar.gz"
    collect = [COMMAND, "collect", "-o", bundle, SAMPLES / "invalid-root", RUNS / "skip"]
    subprocess.run(collect, check=True)
    with tarfile.open(bundle) as archive:
        assert sum(name.endswith(".nwtrace") for name in archive.getnames()) == 3


@pytest.mark.parametrize("form", ["markdown", "junit", "html", "perfetto"])
def test_every_format(form):
    result = run_report("--format", form, RUNS / "count/fr")
    assert (result.returncode, result.stderr) == (1, "")
    assert "reduce" in result.stdout
    assert "pid 0" not in result.stdout


@VERSIONS
@RINGS
def test_an_absent_rank(tmp_path, version, ring):
    report = Report(write_dumps(tmp_path, skipping(version=version), ring=ring))
    report.assert_finds("rank-absent", [1], "likely")
    assert "call #41" in report.evidence


@VERSIONS
@RINGS
def test_another_count_that_hangs(tmp_path, version, ring):
    ranks = job(version=version)
    for rank in ranks:
        odd = rank.rank == 2
        rank.hang().call(count=7 if odd else 9, line=30 + odd).calls(rank.rank)
    report = Report(write_dumps(tmp_path, ranks, ring=ring))
    report.assert_finds("call-mismatch", [2], "proved")
    assert "call #41" in report.evidence
    assert "step (train.py:31)" in report.evidence


def test_another_type_that_completed(tmp_path):
    ranks = [r.call(dtype="Int" if r.rank == 1 else "Float").calls(3) for r in job()]
    report = Report(write_dumps(tmp_path, ranks, ring=16))
    report.assert_finds("call-mismatch", [1], "proved", "failed")
    assert "data type" in report.json["summary"]


@VERSIONS
@RINGS
def test_calls_that_may_differ_between_ranks_are_no_fault(tmp_path, version, ring):
    ranks = job(version=version, groups={"1": [0, 2], "2": [1, 2]})
    for step in range(5):
        ranks[0].send(1, count=step + 1).batch(sends=[2]).call(group="1")
        ranks[1].recv(0, count=step + 1).call(group="2", count=5)
        ranks[2].batch(recvs=[0]).call(group="1").call(group="2", count=5)
        for rank in ranks:
            rank.call("all_to_all", count=rank.rank + 1).call("gather", count=rank.rank).call()
    assert_shows_no_fault(Report(write_dumps(tmp_path, ranks, ring=ring)))


@VERSIONS
@RINGS
@pytest.mark.parametrize("batched", [False, True], ids=["single", "batched"])
def test_a_pipeline_leads_to_the_stage_that_stopped(tmp_path, version, ring, batched):
    ranks = job(size=4, calls=1, version=version)

    def receive(rank):
        return rank.batch(recvs=[rank.rank - 1]) if batched else rank.recv(rank.rank - 1)

    for _ in range(30):
        for sender, receiver in zip(ranks, ranks[1:]):
            sender.batch(sends=[receiver.rank]) if batched else sender.send(receiver.rank)
            receive(receiver)
    ranks[0].hang().call()
    receive(ranks[2].hang())
    receive(ranks[3].hang())
    Report(write_dumps(tmp_path, ranks, ring=ring)).assert_finds("rank-absent", [1])


def test_a_receive_of_another_size(tmp_path):
    first, second = job(size=2)
    ranks = [first.hang().send(1, count=8), second.hang().recv(0, count=4)]
    Report(write_dumps(tmp_path, ranks)).assert_finds("call-mismatch", [0, 1], "likely")


@RINGS
def test_both_send_first(tmp_path, ring):
    ranks = [rank.hang().send(1 - rank.rank).recv(1 - rank.rank) for rank in job(size=2)]
    report = Report(write_dumps(tmp_path, ranks, ring=ring))
    assert report.findings[0]["cause"] == "deadlock"


@VERSIONS
def test_a_batch_that_both_ends_made_is_no_deadlock(tmp_path, version):
    ranks = job(size=2, version=version)
    for rank in ranks:
        rank.hang().batch(sends=[1 - rank.rank], recvs=[1 - rank.rank])
    Report(write_dumps(tmp_path, ranks)).assert_finds("transport-stall", [], "possible")


@pytest.mark.parametrize("version", ["2.10", "hook"])
def test_a_dump_that_has_lost_a_groups_calls_is_not_behind_in_it(tmp_path, version):
    ranks = job(version=version, groups={"1": [0, 1]})
    for rank in ranks[:2]:
        rank.calls(20, group="1")
    assert_shows_no_fault(Report(write_dumps(tmp_path, ranks, ring=16)))


@VERSIONS
def test_victims_in_other_groups_are_not_blamed(tmp_path, version):
    groups = {"1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}
    ranks = job(size=4, groups=groups, version=version)
    ranks[0].call(group="1").hang().call(group="3")
    ranks[1].call(group="1").hang().call(group="4")
    ranks[2].hang().call(group="2").call(group="3")
    Report(write_dumps(tmp_path, ranks)).assert_finds("rank-absent", [3])


def test_two_groups_enqueued_in_opposite_order(tmp_path):
    ranks = job(groups={"1": [0, 1, 2]})
    for rank in ranks:
        first, second = ("1", "0") if rank.rank == 1 else ("0", "1")
        rank.hang().call(group=first).call(group=second)
    Report(write_dumps(tmp_path, ranks)).assert_finds("deadlock", [1], "likely")


def test_all_made_the_call(tmp_path):
    report = Report(write_dumps(tmp_path, [rank.hang().call() for rank in job()]))
    report.assert_finds("unknown", [], "possible")
    assert report.findings[0]["ruled_out"] == []


@pytest.mark.parametrize("name", ["all_gather", "reduce_scatter"])
def test_uneven_lists_are_no_mismatch(tmp_path, name):
    ranks = [rank.with_list(name, [1, 2, 2]) for rank in job(version="hook")]
    assert_shows_no_fault(Report(write_dumps(tmp_path, ranks)))
    for rank in ranks:
        rank.hang().with_list(name, [4 if rank.rank == 1 else 8] * 3)
    Report(write_dumps(tmp_path, ranks)).assert_finds("call-mismatch", [1], "proved")


def test_a_captured_call_does_not_hide_that_the_backend_is_nccl2(tmp_path):
    ranks = job(size=2, version="hook")
    for rank in ranks:
        rank.capture().call().hang().batch(sends=[1 - rank.rank], recvs=[1 - rank.rank])
    Report(write_dumps(tmp_path, ranks)).assert_finds("transport-stall", [], "possible")


def test_with_nccl2_a_rank_without_a_dump_may_be_alive(tmp_path):
    first, _, last = skipping(version="hook")
    report = Report(write_dumps(tmp_path, [first, last]))
    report.assert_finds("unknown", [1], "possible")
    assert "took another branch" in report.fix


@pytest.mark.parametrize(("delay", "culprits"), [(590, []), (605, [1])])
def test_with_nccl2_a_rank_that_comes_after_the_timeout_dumps_later(tmp_path, delay, culprits):
    ranks = job(version="hook")
    ranks[1].time += delay * SECOND
    report = Report(write_dumps(tmp_path, [rank.hang().call() for rank in ranks]))
    report.assert_finds("rank-absent" if culprits else "unknown", culprits, "possible")
    assert "TORCH_NCCL_ENABLE_TIMING" not in report.fix


def test_with_timing_on_the_gpu_that_never_started_shows(tmp_path):
    ranks = [rank.hang("scheduled" if rank.rank == 1 else "started").call() for rank in job()]
    Report(write_dumps(tmp_path, ranks)).assert_finds("unknown", [], "possible")
    ranks[1].entries[0]["time_discovered_started_ns"] = BEGAN
    Report(write_dumps(tmp_path, ranks)).assert_finds("gpu-blocked", [1], "likely")


@pytest.mark.parametrize("only_active", [False, True])
def test_a_rank_that_finished_the_call_has_not_skipped_it(tmp_path, only_active):
    first, second = job(size=2)
    report = Report(
        write_dumps(tmp_path, [first.call(), second.hang().call()], only_active=only_active)
    )
    report.assert_finds("transport-stall", [], "possible")


def test_dumps_of_unfinished_calls_only(tmp_path):
    Report(write_dumps(tmp_path, skipping(), only_active=True)).assert_finds("rank-absent", [1])


def test_dumps_of_a_job_in_motion(tmp_path):
    ranks = skipping()
    for rank in (ranks[0], ranks[2]):
        rank.entries[-3] |= {"retired": False, "time_discovered_completed_ns": rank.time + 1000}
    assert_shows_no_fault(Report(write_dumps(tmp_path, ranks)))


def test_a_rank_without_a_dump_is_only_a_suspect(tmp_path):
    report = Report(write_dumps(tmp_path, skipping()[::2]))
    report.assert_finds("unknown", [1], "possible")


@pytest.mark.parametrize(
    ("seconds_ago", "calls", "ring"), [(86400, 40, 2000), (90, 40, 2000), (5, 20, 16)]
)
def test_a_file_of_an_earlier_run_is_left_out(tmp_path, seconds_ago, calls, ring):
    old = Recorder(1, 3, began=BEGAN - seconds_ago * SECOND).calls(calls).hang().call(count=3)
    report = Report(write_dumps(tmp_path, [old, *skipping()[::2]], ring=ring))
    report.assert_finds("unknown", [1], "possible")
    assert "rank 1 is from another run" in report.first_screen


def test_hosts_whose_clocks_differ_are_one_job(tmp_path):
    ranks = [Recorder(rank, 3, began=BEGAN + rank * 20 * SECOND).calls(40) for rank in range(3)]
    for rank in ranks:
        write_dumps(tmp_path / f"node{rank.rank}", [rank.hang().calls(rank.rank != 1)])
    Report(tmp_path).assert_finds("rank-absent", [1])


def test_a_recorder_that_was_off(tmp_path):
    empty = {"version": "2.4", "pg_config": {}, "pg_status": {}, "entries": []}
    (tmp_path / "rank_0").write_bytes(pickle.dumps(empty, protocol=2))
    report = Report(tmp_path)
    assert_shows_no_fault(report)
    assert "TORCH_FR_BUFFER_SIZE" in report.first_screen


def pretty(dump):
    return json.dumps(json.loads(as_json(dump)), indent=2).replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("rank_{}.pkl", lambda dump: pickle.dumps(dump, protocol=5)),
        ("job812_{} (1)", lambda dump: pickle.dumps(dump, protocol=3)),
        ("rank{}_node17.json", lambda dump: as_json(dump).encode()),
        ("{}.json", lambda dump: pretty(dump).encode("utf-8-sig")),
        ("{}.json", lambda dump: pretty(dump).encode("utf-16")),
        ("rank{}/dump.txt", lambda dump: f"```json\n{pretty(dump)}\n```\n".encode()),
    ],
)
def test_files_as_people_save_them(tmp_path, name, encode):
    for rank in skipping():
        path = tmp_path / "dumps" / name.format(rank.rank)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(rank.dump()))
    archive = shutil.make_archive(str(tmp_path / "copy"), "gztar", tmp_path / "dumps")
    for paths in ([tmp_path / "dumps"], [archive], [tmp_path / "dumps", archive]):
        report = Report(*paths)
        report.assert_finds("rank-absent", [1], "likely")
        assert report.json["world"]["others"] == 0


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def refusal(path, content):
    path.write_bytes(content)
    result = run_report(path)
    assert result.returncode == 2
    return result.stderr


@pytest.mark.parametrize("protocol", [2, 5])
def test_nothing_in_a_pickle_is_run(tmp_path, protocol):
    dump = {"pg_config": {}, "entries": [Trap(tmp_path / "sprung")]}
    assert "would run code" in refusal(tmp_path / "rank_0", pickle.dumps(dump, protocol))
    assert not (tmp_path / "sprung").exists()


def test_bad_files_are_named_with_the_reason(tmp_path):
    dump = job()[0].dump()
    whole = pickle.dumps(dump, protocol=2)
    assert "cut short" in refusal(tmp_path / "rank_0", whole[:-100])
    assert "cut short" in refusal(tmp_path / "rank_0", as_json(dump)[:-9].encode())
    assert "end the name with the rank" in refusal(tmp_path / "rank_7", whole)
    dump["entries"][0]["input_sizes"] = [[1] * 20_000] * 20_000
    assert "more values" in refusal(tmp_path / "rank_0", pickle.dumps(dump, protocol=2))
    group = {"ranks": str(list(range(100_000)))}
    repeated = {"pg_config": {str(name): group for name in range(4000)}}
    assert "more values" in refusal(tmp_path / "rank_0", pickle.dumps(repeated, protocol=2))
    os.truncate(tmp_path / "rank_0", 129 << 20)
    assert "more than 128 MiB" in run_report(tmp_path / "rank_0").stderr


def test_one_bad_file_loses_no_other(tmp_path):
    write_dumps(tmp_path, skipping(size=4))
    os.truncate(tmp_path / "nccl_trace_rank_3", 500)
    report = Report(tmp_path)
    report.assert_finds("rank-absent", [1])
    assert "nccl_trace_rank_3" in report.stderr


@pytest.mark.full
def test_real_gloo_jobs(tmp_path):
    """gloo lists no group's ranks, and retires a call that has timed out as if it had worked."""
    faults = ("healthy", "skip", "order")
    healthy, skip, order = jobs = [UnwatchedJob(tmp_path / f, f, "gloo", 120) for f in faults]
    try:
        for each in jobs:
            assert each.await_ready()
            each.tell("go")
        healthy.tell("stop")
        skip.tell("dump-when-2-wait")
        order.tell("dump-when-3-wait")
        for each in jobs:
            assert each.await_dumps(60)
    finally:
        for each in jobs:
            each.kill()
    assert_shows_no_fault(Report(healthy.folder / "fr"))
    Report(order.folder / "fr").assert_finds("deadlock", [1], "likely")
    report = Report(skip.folder / "fr")
    report.assert_finds("rank-absent", [1], "likely")
    assert "unwatched_job.py" in report.evidence
    for path in skip.folder.glob("fr/*"):
        dump = pickle.loads(path.read_bytes())
        dump["entries"][-1]["retired"] = True
        path.write_bytes(pickle.dumps(dump))
    Report(skip.folder / "fr").assert_finds("rank-absent", [1], "likely")
