"""Calls a real libnccl as far as it goes without a GPU."""

import ctypes
import os
import struct
import sys

from common import SCENARIO

UNSET = -(2**31)


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


libraries = [ctypes.CDLL(path) for path in os.environ["JOB_LIBRARIES"].split()]
unique_id = UniqueId()
for nccl in libraries:
    if nccl.ncclGetUniqueId(ctypes.byref(unique_id)):
        sys.exit(1)

if SCENARIO == "init":
    # What NCCL_CONFIG_INITIALIZER gives in NCCL 2.18.1's header, which PyTorch 2.1 was built with.
    config = struct.pack("QIIiiiiQi4x", 48, 0xCAFEBEEF, 21801, *[UNSET] * 4, 0, UNSET)
    comm = ctypes.c_void_p()
    sys.exit(libraries[0].ncclCommInitRankConfig(ctypes.byref(comm), 1, unique_id, 0, config) != 0)
