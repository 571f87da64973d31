"""The connect deadline in plain programs that never load NCCL, and what other processes leave."""

import signal
import sys
import time

import pytest
from runner import RECOVERED, STALL

pytestmark = pytest.mark.sim_only
NO_JOB = {"RANK": None, "WORLD_SIZE": None}
PRELUDE = """
import asyncio, errno, select, socket, sys, time
address = ("127.0.0.1", 7000)
print("job: ready", file=sys.stderr, flush=True)
"""
RETRY = "while socket.socket().connect_ex(address): time.sleep(0.05)"
STYLES = {
    "blocking": "socket.socket().connect(address)",
    "poll": "socket.create_connection(address, timeout=60)",
    "epoll": "asyncio.run(asyncio.open_connection(*address))",
    "again": "s = socket.socket(); s.setblocking(False)\n"
    "while s.connect_ex(address) not in (0, errno.EISCONN): time.sleep(0.001)",
    "fresh": "while True:\n s = socket.socket(); s.settimeout(0.2)\n"
    " if not s.connect_ex(address): break",
    "mapped": "socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', 7000))",
}


@pytest.fixture
def plain(launch, host):
    def start(code, **env):
        command = [sys.executable, "-c", PRELUDE + code]
        return launch([command], env={**NO_JOB, **env}, hosts=[host])

    return start


@pytest.mark.parametrize("style", STYLES)
def test_no_answer(plain, host, style):
    host.firewall("tcp dport 7000 drop")
    job = plain(STYLES[style], NCCLWATCH_CONNECT_TIMEOUT="700ms", NCCLWATCH_ACTION="exit")
    assert job.wait() == [124]
    assert "connect to 127.0.0.1:7000" in job.stderr(0)
    job.report().assert_finds("unreachable-address", [None])


@pytest.mark.parametrize(("action", "status"), [("exit", 124), ("abort", -signal.SIGABRT)])
def test_refused_again_and_again(plain, action, status):
    job = plain(RETRY, NCCLWATCH_CONNECT_TIMEOUT="500ms", NCCLWATCH_ACTION=action)
    assert job.wait() == [status]
    assert "attempts, Connection refused" in job.stderr(0)
    job.report().assert_finds("no-listener", [])


def test_warn_and_recover(plain):
    late = "import threading; kept = []\n"
    late += "threading.Timer(1.5, lambda: kept.append(socket.create_server(address))).start()\n"
    job = plain(late + RETRY, NCCLWATCH_CONNECT_TIMEOUT="500ms").finish()
    assert (job.stderr(0).count(STALL), job.stderr(0).count(RECOVERED)) == (1, 1)
    job.report().assert_healthy()


@pytest.mark.parametrize(
    "code",
    [
        "socket.socket().connect_ex(address)",
        "l = socket.create_server(address); s = socket.socket(); s.setblocking(False)\n"
        "s.connect_ex(address); select.select([], [s], [])",
        "s = socket.socket(); s.setblocking(False); s.connect_ex(address)",
        "s = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); s.connect(address)",
    ],
    ids=["not retried", "outcome never asked for", "failure never asked for", "UDP"],
)
def test_waits_that_end(plain, code):
    job = plain(
        code + "\ntime.sleep(1.2)", NCCLWATCH_CONNECT_TIMEOUT="500ms", NCCLWATCH_ACTION="exit"
    )
    assert job.finish().stderr(0) == "job: ready\n"


@pytest.mark.parametrize(
    "notice",
    [
        "s.close()",
        "s.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)",
        "s.connect_ex(address)",
        "try: s.recv(1)\nexcept OSError: pass",
    ],
    ids=["close", "SO_ERROR", "connect", "recv"],
)
def test_failure_noticed_late_was_not_waited_for(plain, notice):
    code = "s = socket.socket(); s.setblocking(False); s.connect_ex(address); time.sleep(1)\n"
    job = plain(code + notice + "\ntime.sleep(0.5)", NCCLWATCH_CONNECT_TIMEOUT="500ms")
    assert job.finish().stderr(0) == "job: ready\n"


def test_bad_deadline_gets_its_line_in_a_plain_program(plain):
    job = plain("socket.socket().connect_ex(address)", NCCLWATCH_CONNECT_TIMEOUT="soon").finish()
    assert job.stderr(0).count('NCCLWATCH_CONNECT_TIMEOUT="soon"') == 1


def test_scope_job_leaves_a_plain_program_alone(plain):
    job = plain(RETRY, NCCLWATCH_CONNECT_TIMEOUT="200ms", NCCLWATCH_SCOPE="job")
    job.await_ready()
    time.sleep(1)
    assert (job.stderr(0), job.traces.exists()) == ("job: ready\n", False)


TALK = """
listener = socket.create_server(address)
for _ in range(3000):
    client = socket.create_connection(address)
    with client, listener.accept()[0] as server:
        client.sendall(b"x"); server.recv(1)
    socket.create_server(("127.0.0.1", 0)).close()
import os
print(len(os.listdir("/proc/self/task")), [os.path.getsize(t) for t in os.scandir("traces")])
"""


def test_helper_of_a_job_gets_a_small_trace_no_thread_and_leaves_nothing(plain):
    job = plain(TALK, RANK=0).finish()
    threads, size = job.stdout(0).split()
    assert int(threads) == 1
    assert int(size.strip("[]")) < 256 * 1024
    assert list(job.traces.iterdir()) == []


def test_scope_all_keeps_every_trace(plain):
    plain(TALK, NCCLWATCH_SCOPE="all").finish().report().assert_healthy()


def test_many_connections_do_not_push_out_a_failure(plain):
    failing = "socket.socket().connect_ex(('127.0.0.1', 29500))\n"
    job = plain(failing + TALK + "sys.exit(1)", RANK=1, WORLD_SIZE=2, MASTER_PORT=29500)
    job.wait()
    job.report().assert_finds("no-listener", [0], verdict="failed")


def test_rank_that_cannot_start_a_thread(plain):
    code = "import resource, threading; threading.stack_size(1 << 30)\n"
    code += "resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)); threading.Thread().start()"
    job = plain(code, RANK=0)
    assert job.wait() == [1]
    report = job.report()
    report.assert_finds("resource-limit", [None], "likely", verdict="failed")
    assert "ulimit -u" in report.fix


def test_results_and_errno_are_the_jobs_own(plain, launch, host):
    code = """
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
def show(name, *arguments):
    ctypes.set_errno(99)
    print(name, max(getattr(libc, name)(*arguments), -1) >= 0, ctypes.get_errno())
s = socket.socket()
show("connect", s.fileno(), ctypes.c_void_p(8), 16)
show("connect", s.fileno(), None, 0)
show("bind", -1, None, 16)
show("open", None, 0)
show("shm_open", b"/none", 0, 0)
show("open", b"/dev/shm", 0)
show("recv", s.fileno(), None, 0, 0)
s.setblocking(False); s.connect_ex(address); time.sleep(0.4)
print(s.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
os.umask(0); print(oct(os.fstat(os.open("made", os.O_CREAT, 0o641)).st_mode))
"""
    bare = launch([[sys.executable, "-c", PRELUDE + code]], shim=False, hosts=[host]).finish()
    assert "\n111\n" in bare.stdout(0)
    assert plain(code, NCCLWATCH_SCOPE="all").finish().stdout(0) == bare.stdout(0)
