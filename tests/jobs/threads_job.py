"""One process with many threads, to take snapshots of. It needs no NCCL but the first call."""

import ctypes
import hashlib
import select
import sys
import threading
import time

import conducts
import ctypes_job
from common import SCENARIO, print_result, ready

libc = ctypes.CDLL(None, use_errno=True)
stop = threading.Event()


def nest(depth, then):
    return nest(depth - 1, then) if depth else then()


def größe_测试():
    table = [
        sum(
            conducts.sleeps() or 0  # stuck: lines
            for _ in range(1)
        )
        for _ in range(1)
    ]
    return table


def without_eintr(call):
    """Through ctypes, since Python itself would retry."""
    sum(range(2000))
    assert call() == 0, ctypes.get_errno()


def start_a_thread():
    thread = threading.Thread(target=nest, args=(30, lambda: sum(range(5000))))
    thread.start()
    thread.join()


def load_a_library():
    libc.dlopen.restype = ctypes.c_void_p
    assert libc.dlclose(ctypes.c_void_p(libc.dlopen(b"libanl.so.1", 2))) == 0


def throw():
    import extension

    try:
        extension.fail()
    except RuntimeError as error:
        assert str(error) == "thrown"
    else:
        raise AssertionError


def hash_fresh_memory():
    assert hashlib.sha256(bytes(1 << 20)).hexdigest().startswith("30e14955ebf1")


CHORES = [
    start_a_thread,
    load_a_library,
    throw,
    hash_fresh_memory,
    lambda: without_eintr(lambda: libc.poll(None, 0, 1)),
    lambda: without_eintr(lambda: libc.usleep(50)),
    lambda: without_eintr(
        lambda: libc.epoll_wait(poller.fileno(), ctypes.create_string_buffer(16), 1, 1)
    ),
]


def repeat(chore):
    while not stop.is_set():
        chore()
    finished.append(chore)


if SCENARIO == "busy":
    poller, finished = select.epoll(), []
    threads = [threading.Thread(target=repeat, args=(chore,)) for chore in CHORES]
    sys.setswitchinterval(0.0005)
    for thread in threads:
        thread.start()
    ready()
    while not (conducts.FOLDER / "go").exists():
        result = ctypes_job.step()
        time.sleep(0.01)
    stop.set()
    for thread in threads:
        thread.join()
    assert len(finished) == len(CHORES)
    print_result(result)
elif SCENARIO == "running":
    lock = ctypes.c_int()
    libc.pthread_spin_init(ctypes.byref(lock), 0)
    libc.pthread_spin_lock(ctypes.byref(lock))
    for _ in range(int(sys.argv[2])):
        conducts.in_background(lambda: stop.wait() and libc.pthread_spin_lock(ctypes.byref(lock)))
    ready()
    stop.set()
    conducts.sleeps()
else:
    for number in range(int(sys.argv[2])):
        conducts.in_background(nest, number % 40, conducts.sleeps)
    conducts.in_background(größe_测试)
    time.sleep(0.2)
    ready()
    conducts.spins()
