"""Markdown, JUnit and Perfetto, each read back by a parser of its own."""

import json
import subprocess
from collections import defaultdict
from xml.etree import ElementTree

import pytest
from hostile import MARKUP, hostile_traces
from runner import REPORT, SAMPLES, run_report

pytestmark = pytest.mark.sim_only


def output(form, *arguments):
    return run_report(f"--format={form}", *arguments).stdout


def markdown_tokens(text):
    from markdown_it import MarkdownIt

    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)
    return [token for block in blocks for token in block.children or [block]]


def perfetto_tracks(text):
    """Checks the Trace Event Format, and returns the slices by process and track."""
    records = json.loads(text)["traceEvents"]
    names = {(r["pid"], r["tid"]): r["args"]["name"] for r in records if r["ph"] == "M"}
    tracks = defaultdict(list)
    for record in records:
        assert isinstance(record["pid"], int) and isinstance(record["tid"], int)
        if record["ph"] == "M":
            assert record["name"] == ("thread_name" if record["tid"] else "process_name")
            continue
        assert record["ts"] >= 0
        assert record["dur"] >= 0 if record["ph"] == "X" else record["ph"] + record["s"] == "it"
        track = tracks[names[record["pid"], 0], names[record["pid"], record["tid"]]]
        # Perfetto drops slices that overlap in part.
        assert not track or track[-1]["ts"] + track[-1].get("dur", 0) <= record["ts"] + 0.0005
        track.append(record)
    return tracks


def test_markdown_has_the_finding_and_its_commands():
    run = run_report("--format=markdown", SAMPLES / "shm-too-small")
    assert run.returncode == 1
    assert run.stdout.startswith("## FAILED: /dev/shm on node-a is too small (proved)\n")
    commands = [t.content for t in markdown_tokens(run.stdout) if t.type == "code_inline"]
    assert "shm-full" in commands
    assert any(command.startswith("--shm-size=") for command in commands)


def test_junit_has_a_case_for_each_job(steps):
    healthy = steps(["init", "allreduce", "sync"], env={"NCCLWATCH_RUN": "fine"}).finish()
    paths = [healthy.traces, SAMPLES / "skipped-replay", SAMPLES / "invalid-root"]
    [suite] = ElementTree.fromstring(output("junit", *paths))
    assert (suite.get("tests"), suite.get("failures"), len(suite)) == ("3", "2", 3)
    failures = {failure.get("type"): failure for failure in suite.iter("failure")}
    assert set(failures) == {"rank-absent", "nccl-error"}
    assert "Culprit  rank 1" in failures["rank-absent"].text
    [[case]] = ElementTree.fromstring(output("junit", "--world=fine", *paths))
    assert [child.tag for child in case] == ["system-out"]
    [[case]] = ElementTree.fromstring(output("junit", healthy.trace_of(0)))
    assert case.find("skipped").get("message").startswith("inconclusive")


def test_perfetto_has_a_track_for_each_rank_and_stream(hang):
    job = hang(["allreduce repeat=2"], odd=[], setup=["sync", "broadcast stream=other"])
    tracks = perfetto_tracks(output("perfetto", job.traces))
    streams = [
        (rank.split(" on ")[0], own) for (rank, name), own in tracks.items() if "stream" in name
    ]
    assert sorted(rank for rank, _ in streams) == [f"rank {n // 2}" for n in range(6)]
    longest = max((own for rank, own in streams if rank == "rank 0"), key=len)
    assert [call["args"]["state"] for call in longest] == [
        *["completed"] * 3,
        "started",
        "enqueued",
    ]
    assert (longest[0]["args"]["length"], longest[3]["dur"] > 900_000) == ("on the GPU", True)
    assert {name for _, name in tracks} >= {"incidents", "start-up", "thread 0"}
    just_one = perfetto_tracks(output("perfetto", "--rank=1", job.traces))
    assert {rank.split(" on ")[0] for rank, _ in just_one} == {"rank 1"}


def test_hostile_strings_stay_text(python_job, short_deadlines, tmp_path):
    traces = hostile_traces(python_job, short_deadlines, tmp_path)
    texts = {}
    for form in ("text", "json", "markdown", "junit", "html", "perfetto", "events"):
        options = (
            ["--events"] if form == "events" else [f"--format={form}", "--timings", "--stacks"]
        )
        texts[form] = subprocess.run(
            [REPORT, *options, traces], capture_output=True
        ).stdout.decode()
        assert "onerror" in texts[form]
        assert not any(c < " " and c != "\n" for c in texts[form]), form
    assert MARKUP in json.loads(texts["json"])["findings"][0]["culprits"][0]["host"]
    assert all(MARKUP in rank for rank, _ in perfetto_tracks(texts["perfetto"]))
    assert all(line[:2] == "20" for line in texts["events"].splitlines())
    tree = ElementTree.fromstring(texts["junit"])
    assert [node.tag for node in tree.iter()] == ["testsuites", "testsuite", "testcase", "failure"]
    assert MARKUP in tree.find(".//testcase").get("name")

    tokens = markdown_tokens(texts["markdown"])
    assert not {"html_inline", "link_open", "image", "em_open"} & {token.type for token in tokens}
    assert not any("onerror" in token.content for token in tokens if token.type == "html_block")
    assert MARKUP in "".join(token.content for token in tokens if token.type == "text")
