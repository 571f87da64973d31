"""Starts the ranks of a job under the shim, on the simulator or on a GPU, and reports on them."""

import contextlib
import importlib.util
import json
import os
import re
import resource
import shlex
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

from failed_calls import unmentioned
from tracefile import DUMP_SNAPSHOT, TraceFile

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / os.environ.get("BUILD", "build")
SHIM = BUILD / "lib/libncclwatch.so"
REPORT = BUILD / "bin/ncclwatch-report"
COMMAND = BUILD / "bin/ncclwatch"
JOB = BUILD / "tests/job"
OTHER_PROFILER = BUILD / "tests/other_profiler.so"
JOBS = ROOT / "tests/jobs"
SAMPLES = ROOT / "tests/samples/format-1"
OLD_NCCL = BUILD / "old-nccl/nvidia/nccl/lib/libnccl.so.2"
NEW_NCCL = BUILD / "new-nccl/nvidia/nccl/lib/libnccl.so.2"
VLLM = BUILD / os.environ.get("TEST_VLLM", "vllm") / "site-packages"

STALL = "ncclwatch: STALL"
RECOVERED = "ncclwatch: recovered"
READY = "job: ready"
EXIT_STATUS = {"healthy": 0, "waiting": 0, "stalled": 1, "failed": 1, "inconclusive": 3}


def run_report(*arguments):
    return subprocess.run(
        [REPORT, *arguments], capture_output=True, text=True, timeout=60, check=False
    )


def compilers_library(name):
    return subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()


def compile_c(path, source, *flags):
    command = ["cc", "-xc", "-", "-o", path, "-pthread", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def python_of(version):
    candidates = [BUILD / f"pythons/{version}/bin/python", shutil.which(f"python{version}")]
    for path in filter(None, candidates):
        if os.path.exists(path) and subprocess.run([path, "-V"], check=False).returncode == 0:
            return path
    import pytest  # the benchmarks use this file without it

    return pytest.skip(f"no Python {version}, and no micromamba to install it")


def all_ranks(script, program=JOB, size=3):
    """A shell command that starts them, and waits."""
    starts = [
        f"RANK={rank} WORLD_SIZE={size} NCCL_HOSTID={rank} {program} {shlex.join(script(rank))} & "
        for rank in range(size)
    ]
    return "".join(starts) + "wait; "


class WrongBlameError(AssertionError):
    """A test that fails so gets no second try."""


class Report:
    """Both forms of a report, checked against the parts of the contract that always hold."""

    def __init__(self, *paths):
        as_json = run_report("--format", "json", *paths)
        assert as_json.returncode != 2, as_json.stderr
        self.json = json.loads(as_json.stdout)
        self.stderr = as_json.stderr
        self.text = run_report(*paths).stdout
        print(self.text)
        self.verdict = self.json["verdict"]
        self.findings = self.json["findings"]
        self.gaps = self.json["coverage"]["gaps"]
        assert as_json.returncode == EXIT_STATUS[self.verdict]
        first_screen = self.text.split("\n\n")[0].splitlines()
        assert len(first_screen) <= 24
        assert max(map(len, first_screen)) <= 80
        self.first_screen = " ".join(" ".join(first_screen).split())
        self.where = " ".join(self.json["where"])
        assert all(finding["evidence"] and finding["fix"] for finding in self.findings)
        # A job that still runs may have failed again since, so a miss counts only if it stays.
        missed = self._unmentioned(self.json, paths)
        if missed:
            again = json.loads(run_report("--format", "json", *paths).stdout)
            assert not missed & self._unmentioned(again, paths)

    @staticmethod
    def _unmentioned(report, paths):
        is_traced_fault = EXIT_STATUS[report["verdict"]] and report["coverage"]["sources"] == [
            "trace"
        ]
        events = run_report("--events", *paths).stdout if is_traced_fault else ""
        return unmentioned(report, events)

    @property
    def evidence(self):
        return " ".join(self.findings[0]["evidence"])

    @property
    def found(self):
        return [(f["cause"], [c["rank"] for c in f["culprits"]]) for f in self.findings]

    def assert_finds(self, cause, ranks, confidence=None, verdict="stalled"):
        for finding, (_, culprits) in zip(self.findings, self.found):
            if finding["confidence"] != "possible" and not set(culprits) <= set(ranks):
                raise WrongBlameError(f"ranks {culprits} are blamed, and {ranks} were at fault")
        assert self.found == [(cause, ranks)]
        assert self.verdict == verdict
        if confidence:
            assert self.findings[0]["confidence"] == confidence

    @property
    def fix(self):
        return " ".join(self.findings[0]["fix"])

    def advised_setting(self):
        """The first `NAME=value` in the advice, as the variables to run the job again with."""
        name, value = re.search(r"`([A-Z0-9_]+)=([^`]+)`", self.fix).groups()
        return {name: value}

    def assert_healthy(self):
        assert (self.verdict, self.findings, self.gaps) == ("healthy", [], [])


def real_nccl_folders():
    """Where pip put NCCL and the CUDA runtime. Without those, the system's own are found."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else []
    return [str(lib) for root in roots for lib in Path(root).glob("*/lib")]


def chosen_nccl():
    """TEST_NCCL is a folder with another NCCL. PyTorch's wheel keeps its own, by its RPATH."""
    folder = os.environ.get("TEST_NCCL")
    if folder and not Path(ROOT, folder, "libnccl.so.2").exists():
        raise FileNotFoundError(f"TEST_NCCL: there is no libnccl.so.2 in {folder}")
    return folder and str(Path(ROOT, folder, "libnccl.so.2"))


def real_library_path():
    folders = [os.path.dirname(chosen_nccl() or ""), *real_nccl_folders()]
    return ":".join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))


def library_path(gpu):
    return real_library_path() if gpu else BUILD / "sim"


class Job:
    def __init__(self, folder, commands, gpu, env, shim=True, hosts=None):
        """`env` is a dict, or a function from a rank to one. A value of None unsets.

        `hosts` has a hosts.Host for each rank, to run it in.
        """
        self.folder = folder
        self.traces = folder / "traces"
        self.patience = 150 if gpu else 90
        self.ranks = []
        folder.mkdir()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # some ranks abort on purpose
        for rank, command in enumerate(commands):
            variables = self._environment(rank, len(commands), gpu, shim)
            variables.update(env(rank) if callable(env) else env)
            with self._log(rank, "out").open("w") as out, self._log(rank, "err").open("w") as err:
                process = subprocess.Popen(
                    [*(hosts[rank].enter(folder) if hosts else []), *command],
                    env={k: str(v) for k, v in variables.items() if v is not None},
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                )
            self.ranks.append(process)

    def _environment(self, rank, size, gpu, shim):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NCCL", "PYTEST"))}
        variables = {**inherited, "RANK": rank, "WORLD_SIZE": size, "JOB_DIR": self.folder}
        variables["JOB_MARK"] = self.folder  # unlike JOB_DIR, no job changes it
        variables["LD_PRELOAD"] = os.environ.get("TEST_PRELOAD", SHIM) if shim else None
        variables["LD_LIBRARY_PATH"] = library_path(gpu)
        # NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
        variables.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE=1)
        return variables

    def _log(self, rank, stream):
        return self.folder / f"{rank}.{stream}"

    def stdout(self, rank):
        return self._log(rank, "out").read_text()

    def stderr(self, rank):
        return self._log(rank, "err").read_text(errors="replace")

    @property
    def everyone(self):
        return range(len(self.ranks))

    def await_condition(self, condition, what, pause=0.02):
        end = time.monotonic() + self.patience
        while True:
            all_ended = all(process.poll() is not None for process in self.ranks)
            crashed = any(process.poll() in (1, 2, 127, -signal.SIGSEGV) for process in self.ranks)
            if condition():
                return
            assert not all_ended and not crashed, f"the job ended before {what}"
            assert time.monotonic() < end, f"gave up waiting for {what}"
            time.sleep(pause)

    def await_ready(self):
        self.await_condition(
            lambda: all(READY in self.stderr(r) for r in self.everyone), "start-up"
        )

    def is_stalled(self, rank):
        log = self.stderr(rank)
        return log.rfind(STALL) > max(log.rfind(RECOVERED), log.rfind(READY))

    def await_stall(self):
        """Waits for a deadline after start-up, and briefly for the other ranks' deadlines."""
        self.await_ready()
        self.await_condition(lambda: any(map(self.is_stalled, self.everyone)), "a deadline")
        time.sleep(0.4)
        return self

    def wait(self, ranks=None):
        return [self.ranks[rank].wait(self.patience) for rank in ranks or self.everyone]

    def finish(self):
        assert self.wait() == [0] * len(self.ranks)
        return self

    def release(self, name="go"):
        (self.folder / name).touch()

    def send(self, number, ranks=None):
        for rank in ranks or self.everyone:
            self.ranks[rank].send_signal(number)

    def kill(self):
        # Stopped first, so that no rank lives to see another die.
        self.send(signal.SIGSTOP)
        self.send(signal.SIGKILL)
        self.wait()

    def kill_all(self):
        """Also what its commands started."""
        self.kill()
        for pid in self.survivors():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def survivors(self):
        """The processes that came from this job's commands, and still run."""
        mark, found = f"\0JOB_MARK={self.folder}\0".encode(), []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):  # it has just ended
                found += [int(pid)] * (mark in b"\0" + Path("/proc", pid, "environ").read_bytes())
        return found

    def report(self):
        return Report(self.traces)

    def await_report(self, condition):
        """Snapshots and samples come a moment after what they are about."""
        self.await_ready()
        end = time.monotonic() + self.patience / 5
        # A report's JSON is made before its text, so only a second one has the news in both.
        while not (condition(self.report()) and condition(report := self.report())):
            assert time.monotonic() < end, "the report never came to say that"
            time.sleep(0.3)
        return report

    def trace_of(self, rank):
        return max(self.traces.glob(f"*-{self.ranks[rank].pid}-*"))

    def nccl_version(self):
        return int(TraceFile(self.trace_of(0).read_bytes()).facts()["nccl.0.version"])

    def await_dump(self, token):
        """As `ncclwatch dump` does, for rank 0. Returns the seconds that the snapshot took."""
        with open(os.open(self.traces / ".dump-request", os.O_RDWR | os.O_CREAT), "r+b") as request:
            request.write(struct.pack("Q", token))
        with self.trace_of(0).open("rb") as file:
            offset = TraceFile(file.read(2048)).offset(DUMP_SNAPSHOT)

            def header():
                return struct.unpack("4Q", os.pread(file.fileno(), 32, offset))

            self.await_condition(lambda: header()[3] == token, "the snapshot", pause=0.002)
            return header()[2] / 1e9
