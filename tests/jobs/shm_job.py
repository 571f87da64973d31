"""Python's own shared memory, and NCCL's way of making a segment."""

import ctypes
import os
import sys
import time
from multiprocessing import resource_tracker, shared_memory
from pathlib import Path

from common import RANK, SCENARIO, share

NCCL_SEGMENT = 9637892
resource_tracker.register = lambda *_: None  # the test decides who removes a segment


def like_nccl():
    libc = ctypes.CDLL(None)
    for _ in range(int(os.environ.get("JOB_SEGMENTS", "1"))):
        name = ctypes.create_string_buffer(b"/dev/shm/nccl-XXXXXX")
        fd = libc.mkstemp(name)
        if fd < 0 or libc.fallocate(fd, 0, ctypes.c_long(0), ctypes.c_long(NCCL_SEGMENT)):
            sys.exit(1)
        libc.unlink(name)


def fill(count, size):
    for segment in [shared_memory.SharedMemory(create=True, size=size) for _ in range(count)]:
        segment.buf[:] = bytes(size)


def attach():
    while not Path(os.environ["JOB_DIR"], "go").exists():
        time.sleep(0.01)
    while True:
        try:
            return shared_memory.SharedMemory(name)
        except FileNotFoundError:
            if SCENARIO != "retry":
                raise
            time.sleep(0.1)


if SCENARIO == "nccl":
    like_nccl()
elif SCENARIO == "loader":
    shared_memory.SharedMemory(create=True, size=1)
    if os.fork() == 0:
        try:
            like_nccl()
        finally:
            os._exit(0)
    os.wait()
    sys.exit(1)
elif SCENARIO == "sparse":
    fill(1, 32 << 20)
elif SCENARIO == "sparse-together":
    fill(4, 6 << 20)
else:
    made = shared_memory.SharedMemory(create=True, size=4096) if RANK == 0 else None
    name = share("name", lambda: made.name.encode()).decode()
    print("job: ready", file=sys.stderr, flush=True)
    if RANK == 0:
        time.sleep(3600)
    attach()
