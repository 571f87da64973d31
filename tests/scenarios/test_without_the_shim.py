"""What each source can tell of one fault on rank 1 of 3. docs/comparison.md has this table.

With --gpu the jobs run on real NCCL. Else the test judges what such runs once left, with PyTorch
2.11 and with 2.16, whose backend is nccl2.
"""

import itertools
import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from runner import ROOT, Report, run_report
from unwatched import UnwatchedJob

TIMEOUT = 20
SOURCES = {
    "log": ["job.log"],
    "dumps": ["fr"],
    "ras": ["ras"],
    "live": ["live.tar.gz"],
    "all": ["job.log", "fr", "ras", "live.tar.gz"],
}
ABSENT, MISMATCH, DEADLOCK = (("rank-absent", [1]), ("call-mismatch", [1]), ("deadlock", [1]))
MISSING = ("missing-at-init", [1])
KILLED, STOPPED, SUSPECT = (("rank-killed", [1]), ("rank-stopped", [1]), ("unknown", [1]))
NO_RANK, SHM_FULL = (("unknown", []), ("shm-full", None))
TWO_ABSENT = ("rank-absent", [1, 2])

# In the order of SOURCES. None is no finding, or no such file.
ANSWERS = {
    "healthy": (None, None, None, None, None),
    "skip": (ABSENT, ABSENT, ABSENT, ABSENT, ABSENT),
    "pipeline": (ABSENT, ABSENT, TWO_ABSENT, ABSENT, ABSENT),
    "count": (MISMATCH, MISMATCH, None, None, MISMATCH),
    "operation": (MISMATCH, MISMATCH, MISMATCH, MISMATCH, MISMATCH),
    "type": (None, MISMATCH, None, None, MISMATCH),
    "order": (DEADLOCK, DEADLOCK, DEADLOCK, DEADLOCK, DEADLOCK),
    "ctypes": (None, None, ABSENT, ABSENT, ABSENT),
    "graph": (None, None, None, ABSENT, ABSENT),
    "kernel": (NO_RANK, NO_RANK, None, None, NO_RANK),
    "killed": (KILLED, None, None, None, KILLED),
    "stopped": (SUSPECT, SUSPECT, SUSPECT, STOPPED, STOPPED),
    "init": (None, None, None, MISSING, MISSING),
    "shm": (SHM_FULL, None, None, None, SHM_FULL),
}

# nccl2's timeouts don't name their call, and a rank that is in no call writes no dump.
NCCL2_ANSWERS = ANSWERS | {
    "skip": (ABSENT, SUSPECT, ABSENT, ABSENT, ABSENT),
    "pipeline": (ABSENT, SUSPECT, TWO_ABSENT, ABSENT, ABSENT),
    "count": (NO_RANK, MISMATCH, None, None, MISMATCH),
    "operation": (NO_RANK, MISMATCH, MISMATCH, MISMATCH, MISMATCH),
    "order": (NO_RANK, DEADLOCK, DEADLOCK, DEADLOCK, DEADLOCK),
}

# The saved run has no inspections, and its two jobs that don't hang dumped an empty recorder.
SAVED_NCCL2_ANSWERS = {
    fault: (log, dumps, ras, None, together)
    for fault, (log, dumps, ras, _, together) in NCCL2_ANSWERS.items()
} | {
    "type": (None, None, None, None, None),
    "graph": (None, None, None, None, None),
    "stopped": (SUSPECT, SUSPECT, SUSPECT, None, SUSPECT),
    "init": (None, None, None, None, None),
}
SAVED_RUNS = {"unwatched": ANSWERS, "unwatched-nccl2": SAVED_NCCL2_ANSWERS}


def timed_out_in_nccl2(folder):
    return b"[TC][rank=" in (folder / "job.log").read_bytes()


def observe(job):
    job.tell("go")
    deadline = time.monotonic() + TIMEOUT + 26
    time.sleep(3)
    with ThreadPoolExecutor() as pool:
        pool.submit(job.inspect)
        pool.submit(job.ask_ras, "ras-text/1.txt", "text")
        job.ask_ras("ras/1.json", "json")
        time.sleep(2)
        job.ask_ras("ras/2.json", "json")
    job.tell("stop")
    if job.await_dumps(deadline - time.monotonic()):
        job.await_end(12)
    elif timed_out_in_nccl2(job.folder):
        job.await_end(10)  # it aborts some 25 s after the timeout
    job.kill()
    job.run_torchfrtrace()


def run_on_the_gpu(folder):
    """Hung ranks spin on the GPU that all share, so the healthy job goes first."""
    jobs = [UnwatchedJob(folder / fault, fault, "nccl", TIMEOUT) for fault in ANSWERS]
    try:
        deadline = time.monotonic() + 60
        for job in jobs:
            job.await_ready(deadline - time.monotonic())
        with ThreadPoolExecutor(len(jobs)) as pool:
            healthy = pool.submit(observe, jobs[0])
            jobs[0].await_dumps(20)
            list(pool.map(observe, jobs[1:]))
            healthy.result()
    finally:
        for job in jobs:
            job.kill()


def pytest_generate_tests(metafunc):
    names = ["gpu"] if metafunc.config.getoption("--gpu") else list(SAVED_RUNS)
    metafunc.parametrize("run", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
def run(request, tmp_path_factory):
    """The folder with what the jobs left, and the table of answers for it."""
    folder = tmp_path_factory.mktemp("unwatched")
    if request.param == "gpu":
        run_on_the_gpu(folder)
        return folder, NCCL2_ANSWERS if timed_out_in_nccl2(folder / "count") else ANSWERS
    shutil.unpack_archive(ROOT / f"tests/samples/{request.param}.tar.xz", folder)
    return folder, SAVED_RUNS[request.param]


def assert_answer(paths, answer):
    paths = [path for path in paths if path.is_file() or any(path.glob("*"))]
    found = Report(*paths).found if paths else []
    if answer is SHM_FULL:
        found = [(cause, None) for cause, _ in found]
    assert found == ([answer] if answer else [])


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("fault", ANSWERS)
def test_what_a_source_tells(run, fault, source):
    evidence, answers = run
    answer = dict(zip(SOURCES, answers[fault]))[source]
    assert_answer([evidence / fault / name for name in SOURCES[source]], answer)


@pytest.mark.parametrize("fault", ["healthy", "skip", "count", "operation", "order", "ctypes"])
def test_the_text_of_ras_tells_what_its_json_does(run, fault):
    evidence, answers = run
    assert_answer([evidence / fault / "ras-text"], dict(zip(SOURCES, answers[fault]))["ras"])


@pytest.mark.parametrize("fault", ANSWERS)
def test_no_mix_of_sources_proves_anything_else(run, fault):
    evidence, answers = run
    paths = [path for name in SOURCES["all"] if (path := evidence / fault / name).exists()]
    cause, ranks = answers[fault][-1] or (None, None)
    for count in range(2, len(paths)):
        for mix in itertools.combinations(paths, count):
            output = run_report("--format=json", *mix).stdout
            for finding in json.loads(output)["findings"] if output else []:
                blamed = [culprit["rank"] for culprit in finding["culprits"]]
                assert finding["confidence"] != "proved" or finding["cause"] == cause
                assert finding["confidence"] == "possible" or ranks in (None, blamed)


@pytest.mark.parametrize("fault", ["skip", "pipeline"])
def test_dumps_take_nothing_from_what_the_log_tells(run, fault):
    folder = run[0] / fault
    Report(folder / "job.log", folder / "fr").assert_finds("rank-absent", [1], "likely")


def test_a_healthy_jobs_warnings_are_no_sign_of_trouble(run):
    assert "sign of trouble" not in Report(run[0] / "healthy/job.log", run[0] / "healthy/ras").text


def test_ras_ties_a_logs_pids_to_its_ranks(run, tmp_path):
    """NCCL's lines have only a pid, PyTorch's only a rank, and the launcher's are cut off."""
    folder = run[0] / "skip"
    answer = json.loads((folder / "ras/1.json").read_text())
    [pid] = [each["pid"] for each in answer["communicators"][0]["ranks"] if each["rank"] == 0]
    lines = (folder / "job.log").read_text().splitlines(keepends=True)
    kept = [line for line in lines if line.startswith("[rank")]
    kept.append(f"vm:{pid}:1 [0] socket.cc:1 NCCL WARN Connection closed by remote peer vm<1>\n")
    (tmp_path / "job.log").write_text("".join(kept))
    for more in ([], [folder / "fr"]):
        report = Report(tmp_path / "job.log", folder / "ras", *more)
        assert re.search(r"Covered 3 (of 3 )?ranks", report.first_screen)
