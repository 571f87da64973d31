"""Runs job.c's steps from libraries that are loaded with RTLD_LOCAL, as PyTorch's are."""

import ctypes
import os
import sys

libraries, steps = sys.argv[1].split(":"), sys.argv[1:]
for library in libraries:
    os.environ["JOB_DIR"] += "/next"
    os.makedirs(os.environ["JOB_DIR"], exist_ok=True)
    argv = (ctypes.c_char_p * len(steps))(*(step.encode() for step in steps))
    assert ctypes.CDLL(library, mode=os.RTLD_LOCAL).main(len(steps), argv) == 0
