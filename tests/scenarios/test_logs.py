"""Reports on logs alone. tests/samples/runs has real jobs on NCCL, and tests/samples/logs real runs
of tests/jobs/logged_job.py under torchrun."""

import re
import subprocess
import sys

import pytest
from runner import JOBS, ROOT, Report

pytestmark = pytest.mark.sim_only

SAMPLES = ROOT / "tests/samples"
BLOCKS = re.findall(
    r"^== (.*?): (.*)\n((?:(?!== ).*\n)*)",
    (SAMPLES / "logs/messages.txt").read_text(),
    re.MULTILINE,
)


def answer(report):
    """As the headings of messages.txt have it."""
    return [
        f"{cause} {finding['confidence']} {','.join(map(str, ranks))}".strip()
        for (cause, ranks), finding in zip(report.found, report.findings)
    ] or ["none"]


def report_on_block(folder, about):
    [log] = [log for _, its_subject, log in BLOCKS if its_subject == about]
    (folder / "job.log").write_text(log)
    return Report(folder / "job.log")


@pytest.mark.parametrize(
    ("expected", "log"),
    [pytest.param(expected, log, id=f"{expected}: {about}") for expected, about, log in BLOCKS],
)
def test_message(tmp_path, expected, log):
    (tmp_path / "job.log").write_text(log)
    report = Report(tmp_path / "job.log")
    assert answer(report) == [expected]
    assert not re.search(
        r"\b(un)?trace[sd]?\b(?!\s+cache)|\bshim\b|NCCLWATCH_SIZE|\(null\)", report.text
    )
    assert all(re.search(r"job\.log:\d+\)", " ".join(f["evidence"])) for f in report.findings)


@pytest.mark.parametrize(
    ("about", "advice"),
    [
        ("ZeroMQ is given another host's address", "VLLM_HOST_IP"),
        ("the first barrier, on GPUs that PyTorch guessed", "`device_id`"),
        ("NCCL returns an error for a graph file, and nothing reports it", "NCCL_GRAPH_FILE"),
        ("the same for an algorithm", "NCCL_ALGO"),
        ("cuMem host memory can't be imported", "`NCCL_CUMEM_HOST_ENABLE=0`"),
        ("DDP's parameters get no gradient", "`find_unused_parameters=True`"),
        ("torchrun's store has gone with another job", "`--standalone`"),
        ("accelerate finds its port taken", "`--main_process_port=29501`"),
        ("SGLang finds its port taken", "`--nccl-port=28101`"),
        ("torchrun 1.13 finds its port taken", "--master_port"),
        ("vLLM's store finds its port taken", "`VLLM_PORT=41001`"),
        ("an old NCCL's log ends in its init", "`NCCL_P2P_DISABLE=1`"),
        ("cards of two kinds", "`NCCL_IB_HCA`"),
        ("a data loader times out", "`num_workers=0`"),
        ("Open MPI can't connect", "btl_tcp_if_include"),
        ("SGLang's log ends in a capture", "`--disable-decode-cuda-graph"),
    ],
)
def test_advice_suits_the_program(tmp_path, about, advice):
    assert advice in report_on_block(tmp_path, about).fix


@pytest.mark.parametrize(
    ("about", "words", "are_there"),
    [
        ("a quiet job's log ends after NCCL's init", "NCCL_P2P_DISABLE=1", True),
        ("a quiet job ends its communicators", "NCCL_P2P_DISABLE=1", False),
        ("a call of a communicator whose init is cut off", "NCCL_DEBUG_SUBSYS=INIT,COLL", True),
        ("a timeout while a dataset is prepared", "--ddp_timeout", True),
        ("a timeout after a dataset was prepared", "--ddp_timeout", False),
        ("gloo's mesh fails without a reason", "GLOO_SOCKET_IFNAME", True),
        ("the user's Ctrl-C", "train.py:9", True),
        ("an abort, with the words of its C++ exception", "vector::reserve", True),
        ("a kernel's assertion says why", "size`", True),
    ],
)
def test_report_passes_on_a_hint(tmp_path, about, words, are_there):
    assert (words in report_on_block(tmp_path, about).text) == are_there


@pytest.mark.parametrize(
    "about", ["a type that is not named Error", "JAX's barrier", "a kernel's assertion says why"]
)
def test_spaces_at_the_ends_of_lines_change_nothing(tmp_path, about):
    clean = answer(report_on_block(tmp_path, about))
    log = tmp_path / "job.log"
    log.write_text(log.read_text().replace("\n", " \t\n"))
    assert answer(Report(log)) == clean


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_step_is_no_finding_if_another_file_went_past_it(tmp_path, names):
    step = "INFO 01-02 10:00:00 [pynccl.py:1] vLLM is using nccl==2.28.9\n"
    (tmp_path / f"{names[0]}.log").write_text(step)
    (tmp_path / f"{names[1]}.log").write_text(step + "INFO 01-02 10:00:09 Loading the model\n")
    assert Report(tmp_path).findings == []


@pytest.mark.parametrize(
    ("log", "expected", "line"),
    [
        ("runs/skip/job.log", "rank-absent likely 1", "Last enqueued NCCL work: 5"),
        ("runs/count/job.log", "call-mismatch likely 1", "NumelIn=512"),
        ("runs/order/job.log", "deadlock likely 1", "SeqNum=6"),
        ("runs/killed/job.log", "rank-killed proved 1", "exitcode: -9"),
        ("runs/shm/job.log", "shm-full proved", "No space left on device"),
        ("logs/barrier.log", "rank-absent likely 1", "failed to pass monitoredBarrier"),
        ("logs/cleanup.log", "rank-exited likely 1", "KeyError"),
        ("logs/count.log", "call-mismatch likely 1", "Detected mismatch"),
        ("logs/early.log", "rank-exited likely 1", "KeyError"),
        ("logs/loader.log", "rank-exited proved 1", "KeyError: 'label'"),
        ("logs/sleep.log", "rank-absent likely 1", "Timed out waiting"),
    ],
)
def test_real_log_and_the_line_that_it_cites(log, expected, line):
    report = Report(SAMPLES / log)
    assert answer(report) == [expected]
    assert report.json["coverage"]["sources"] == ["log"]
    lines = (SAMPLES / log).read_text().split("\n")
    cited = [lines[int(number) - 1] for number in re.findall(r"\.log:(\d+)\)", report.evidence)]
    assert any(line in each for each in cited), cited


@pytest.mark.parametrize("log", ["runs/healthy_pipeline/job.log", "logs/caught.log"])
def test_healthy_job_gets_no_finding(log):
    report = Report(SAMPLES / log)
    assert (report.verdict, report.findings) == ("inconclusive", [])


@pytest.mark.parametrize("log", ["cleanup", "early", "loader"])
def test_why_names_the_first_exception_in_the_jobs_own_code(log):
    assert Report(SAMPLES / f"logs/{log}.log").findings[0]["why"] == {
        "kind": "exception",
        "text": "KeyError in collate (train.py:19)",
        "function": "collate",
        "file": "train.py",
        "line": 19,
    }


def test_restart_reports_the_last_attempt_and_lists_the_first():
    report = Report(SAMPLES / "logs/restart.log")
    assert answer(report) == ["rank-killed proved 1"]
    [first] = report.json["world"]["other_failures"]
    assert "rank 1 raised KeyError in collate" in first


def test_logs_of_two_runs_in_one_folder_are_not_mixed(tmp_path):
    for run in ("skip", "count"):
        (tmp_path / f"{run}.out").write_bytes((SAMPLES / f"runs/{run}/job.log").read_bytes())
    report = Report(tmp_path)
    assert len(report.findings) == len(report.json["world"]["other_failures"]) == 1


@pytest.mark.full
def test_file_for_each_rank_from_a_real_torchrun(tmp_path, host):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--redirects=3"]
    command = [*launch, f"--log-dir={tmp_path}/logs", JOBS / "logged_job.py", "raise"]
    with open(tmp_path / "launcher.log", "w") as log:
        subprocess.run([*host.enter(), *command], stderr=log, timeout=200, check=False)
    report = Report(tmp_path / "logs", tmp_path / "launcher.log")
    # Now and then, gloo's threads abort the rank as it exits. Its status then proves less.
    was_aborted = "exitcode: -6" in (tmp_path / "launcher.log").read_text()
    assert answer(report) == [f"rank-exited {'likely' if was_aborted else 'proved'} 1"]
    assert report.findings[0]["why"]["function"] == "collate"


def test_log_adds_why_to_traces(tmp_path, hang):
    job = hang(["allreduce"], ["sleep"])
    log = tmp_path / "job.log"
    log.write_text(
        "[rank1]: Traceback (most recent call last):\n"
        '[rank1]:   File "/srv/train.py", line 9, in step\n'
        "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
    )
    alone, mixed = job.report(), Report(job.traces, log)
    assert mixed.found == alone.found == [("rank-absent", [1])]
    assert mixed.findings[0]["why"]["kind"] == "out-of-memory"
    assert mixed.json["coverage"]["sources"] == ["trace", "log"]


@pytest.mark.parametrize("log", ["runs/killed/job.log", "runs/count/job.log", "logs/loader.log"])
def test_log_never_overrules_traces(steps, log):
    job = steps(["init", "allreduce", "sync", "destroy"]).finish()
    assert Report(job.traces, SAMPLES / log).findings == []


def test_harmless_warnings_are_not_quoted(tmp_path):
    about = "NCCL 2.32's warnings at the start are not the reason of a later error"
    assert not re.search("GDRCopy|wrapper", report_on_block(tmp_path, about).text)


def test_harmless_warnings_are_no_progress(tmp_path):
    (tmp_path / "job.log").write_text(
        "NCCL version 2.32.7+cuda13.5\n"
        "node-a:70:70 [0] misc/ibvwrap.cc:1 NCCL WARN lib wrapper not initialized.\n"
    )
    assert 'The log ends after "NCCL version' in Report(tmp_path / "job.log").first_screen
