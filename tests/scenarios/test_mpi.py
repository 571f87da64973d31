"""Waits in Open MPI and MPICH, through mpi4py. One shim serves both."""

import json
import shutil
import subprocess
import sys

import pytest
from inspected import inspect, inspect_until
from runner import JOBS, SHIM, STALL, Report, compile_c, compilers_library
from scenes import Scene, line_of, names, play

pytestmark = pytest.mark.sim_only
SCENES = [
    Scene("all_reduce", "rank-absent", [1], "MPI_Allreduce(4 elements), on MPI communicator"),
    Scene("split", "rank-absent", [2], "never called MPI_Allgather"),
    Scene("pipeline", "rank-absent", [0], "MPI_Probe(peer 0)"),
    Scene("exchange", "rank-absent", [2], "MPI_Waitall"),
    Scene("never_same_call", "call-mismatch", [1], "rank 1 called MPI_Barrier", "proved"),
]
LAUNCHERS = {
    "openmpi": ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"],
    "mpich": ["-hosts", "127.0.0.1"],
}


@pytest.fixture(params=LAUNCHERS)
def mpi_job(request, launch, host, tmp_path):
    flavor = request.param
    if not shutil.which(f"mpirun.{flavor}"):
        pytest.skip(f"{flavor} is not installed")

    # Debian gives MPICH another name than the one that mpi4py's wheel links.
    (tmp_path / "libmpi.so.12").symlink_to(compilers_library("libmpich.so.12"))

    def start(scenes, env, conduct_in_c=None, **options):
        command = [f"mpirun.{flavor}", *LAUNCHERS[flavor], "-n", "3"]
        library = {"openmpi": "libmpi.so.40", "mpich": "libmpi.so.12"}[flavor]
        own = {"RANK": None, "WORLD_SIZE": None, "MPI4PY_LIBMPI": library, **env}
        own["LD_LIBRARY_PATH"] = tmp_path
        if conduct_in_c:
            source = (JOBS / "mpi_loop.c").read_text()
            program = compile_c(tmp_path / "mpi_loop", source, "-O2", "-ldl")
            command += [program, library, conduct_in_c]
        else:
            command += [sys.executable, JOBS / "mpi_job.py", names(scenes)]
        return launch([command], env=own, hosts=[host], **options)

    return start


def test_each_wait_leads_to_the_rank_that_is_held(mpi_job):
    job = mpi_job(SCENES, {"NCCLWATCH_TIMEOUT": 1.5, "NCCLWATCH_INIT_TIMEOUT": 120})
    play(job, "mpi_job.py", SCENES)


@pytest.mark.parametrize("mpi_job", ["openmpi"], indirect=True)
def test_ranks_that_poll_or_work_among_themselves(mpi_job):
    scenes = [Scene("polls", "rank-absent", [1]), Scene("farm", "rank-slow", [0, 1])]
    job = mpi_job(scenes, {"NCCLWATCH_TIMEOUT": 1.5, "NCCLWATCH_INIT_TIMEOUT": 120})
    report = job.await_report(lambda r: r.findings and "was polling" in r.evidence)
    report.assert_finds("rank-absent", [1], "likely")
    job.release("polls")
    job.await_report(lambda r: r.verdict == "waiting" and r.found == [("rank-slow", [0, 1])])
    job.release("farm")
    job.finish()


def inspect_job(job, condition):
    job.await_condition(lambda: "job: ready" in job.stderr(0), "the ranks")
    return inspect_until(condition, job.folder, job.ranks[0].pid)


def names_only(rank):
    return lambda report: report.found == [("rank-absent", [rank])]


@pytest.mark.full
def test_inspect_names_the_rank_that_is_held_under_mpi4py(mpi_job):
    scenes = [SCENES[0], SCENES[2], SCENES[3]]
    job = mpi_job(scenes, {}, shim=False)
    for scene in scenes:
        job.await_condition(lambda: f"scene {scene.name}" in job.stdout(0), scene.name)  # noqa: B023
        report = inspect_job(job, names_only(*scene.culprits))
        report.assert_finds("rank-absent", scene.culprits, "possible")
        assert line_of("mpi_job.py", scene.name) in report.evidence
        assert line_of("mpi_job.py", "hold") in report.first_screen
        assert "3 of 3 ranks" in report.first_screen
        job.release(scene.name)
    job.finish()


@pytest.mark.parametrize(
    "conduct",
    ["sleeps", *(pytest.param(each, marks=pytest.mark.full) for each in ("spins", "leaves"))],
)
def test_inspect_names_the_absent_rank_of_a_program_in_c(mpi_job, conduct):
    def has_settled(report):
        return names_only(1)(report) and "ranks 0,2 stayed in MPI_Bcast" in report.evidence

    report = inspect_job(mpi_job([], {}, conduct_in_c=conduct, shim=False), has_settled)
    report.assert_finds("rank-absent", [1], "possible")
    assert has_settled(report)


@pytest.mark.full
def test_inspect_blames_no_rank_that_only_lags(mpi_job):
    """At nearly every moment, this job's stacks are those of the one that hangs."""
    job = mpi_job([], {}, conduct_in_c="lags", shim=False)
    job.await_condition(lambda: "job: ready" in job.stderr(0), "the ranks")
    for _ in range(3):
        inspect(job.folder, job.ranks[0].pid, interval=1).assert_healthy()
    job.release("stop")
    job.finish()


def inspected_rank(rank, call=None, asleep=0, module="libmpi.so.40", record=None, **thread):
    """As `inspect` saves a rank in C that spins in a call, or else sleeps."""
    frames = [{"module": f"/lib/{module}", "function": call}] if call else []
    frames.append({"module": "/job/solver", "function": "main"})
    thread = {"tid": 70 + rank, "name": "solver", "flags": 1, "native": frames, **thread}
    thread.update(state="R" if call else "S", asleep_ns=asleep * 10**9)
    own = {"pid": 70 + rank, "job": "solver", "is_rank": 1, "rank": rank, "size": 3}
    return {**own, "state": thread["state"], "threads": [thread], **(record or {})}


@pytest.fixture
def judge(tmp_path):
    def report_on(*ranks, interval=3):
        document = {"ncclwatch_inspection": 1, "host": "node-a", "time_ns": 10**18}
        document.update(interval_ns=interval * 10**9, processes=ranks)
        (tmp_path / "saved.json").write_text(json.dumps(document))
        return Report(tmp_path / "saved.json")

    return report_on


def test_only_a_long_sleep_makes_an_inspected_rank_likely(judge):
    waiters = [inspected_rank(rank, "PMPI_Allreduce") for rank in (0, 2)]
    judge(*waiters, inspected_rank(1, asleep=5)).assert_finds("rank-absent", [1], "possible")
    judge(*waiters, inspected_rank(1, asleep=90)).assert_finds("rank-absent", [1], "likely")
    lags = inspected_rank(1, wakeups=3000)
    judge(*waiters, lags, interval=60).assert_finds("rank-absent", [1], "possible")


@pytest.mark.parametrize(
    "sign",
    [{"record": {"mpi_moved_data": 1}}, {"read": 24}, {"written": 24}, {"mpi_site_changed": 1}],
)
def test_each_sign_of_progress_clears_an_inspected_sleeper(judge, sign):
    waiters = [inspected_rank(rank, "PMPI_Allreduce", **sign) for rank in (0, 2)]
    assert not judge(*waiters, inspected_rank(1, asleep=90)).findings


def test_inspected_ranks_that_are_all_in_calls(judge):
    def all_but_one_in(call, odd, **options):
        return judge(*(inspected_rank(rank, call, **options) for rank in (0, 2)), odd)

    report = all_but_one_in("MPI_Allreduce", inspected_rank(1, "MPI_Allreduce"))
    assert (report.verdict, report.findings) == ("inconclusive", [])
    barrier = inspected_rank(1, "MPI_Barrier")
    all_but_one_in("MPI_Allreduce", barrier).assert_finds("call-mismatch", [1], "possible")
    all_but_one_in("MPI_Recv", barrier).assert_finds("deadlock", [], "possible")
    report = all_but_one_in("cuStreamSynchronize", barrier, module="libcuda.so.1")
    report.assert_finds("call-mismatch", [1], "possible")
    report = all_but_one_in("MPI_Bcast", inspected_rank(1, "ompi_mpi_finalize"))
    report.assert_finds("rank-absent", [1], "possible")


def test_the_healthy_twin_is_the_same_without_the_shim(mpi_job):
    watched, plain = (
        mpi_job(SCENES[:-1], {"JOB_HEALTHY": 1}, shim=shim).finish() for shim in (True, False)
    )
    assert watched.stdout(0) == plain.stdout(0) != ""
    assert STALL not in watched.stderr(0)
    watched.report().assert_healthy()


def test_a_probe_finds_no_mpi_where_there_is_none():
    code = "import ctypes; print(hasattr(ctypes.CDLL(None), 'MPI_Init'))"
    found = subprocess.check_output([sys.executable, "-c", code], env={"LD_PRELOAD": SHIM})
    assert found == b"False\n"
