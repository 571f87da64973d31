"""Takes NCCL from a library handle, as vLLM and SGLang do."""

import ctypes
import os
from ctypes import byref, c_size_t, c_void_p

from common import RANK, SIZE, run_steps, share

COUNT = 1024
FLOAT32, SUM = 7, 0


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_byte * 128)]


def check(result):
    assert result == 0, result


cuda = ctypes.CDLL("libcuda.so.1")
context, stream, buffer = c_void_p(), c_void_p(), c_void_p()
values = (ctypes.c_float * COUNT)(*(1 / (3 + i + RANK) for i in range(COUNT)))
size = c_size_t(ctypes.sizeof(values))
check(cuda.cuInit(0))
check(cuda.cuDevicePrimaryCtxRetain(byref(context), 0))
check(cuda.cuCtxSetCurrent(context))
check(cuda.cuStreamCreate(byref(stream), 0))
check(cuda.cuMemAlloc_v2(byref(buffer), size))
check(cuda.cuMemcpyHtoD_v2(buffer, values, size))


def join(library):
    nccl = ctypes.CDLL(library)

    def make_id():
        made = UniqueId()
        check(nccl.ncclGetUniqueId(byref(made)))
        return bytes(made)

    comm = c_void_p()
    unique_id = UniqueId.from_buffer_copy(share(f"id-{len(comms)}", make_id))
    check(nccl.ncclCommInitRank(byref(comm), SIZE, unique_id, RANK))
    return nccl, comm


def step():
    for nccl, comm in comms:
        check(nccl.ncclGroupStart())
        check(nccl.ncclAllReduce(buffer, buffer, c_size_t(COUNT), FLOAT32, SUM, comm, stream))
        check(nccl.ncclGroupEnd())
    check(cuda.cuStreamSynchronize(stream))
    check(cuda.cuMemcpyDtoH_v2(values, buffer, size))
    return bytes(values)


def broadcast():
    nccl, comm = comms[0]
    check(nccl.ncclBroadcast(buffer, buffer, c_size_t(COUNT), FLOAT32, 0, comm, stream))
    check(cuda.cuStreamSynchronize(stream))


comms = []
for name in os.environ.get("JOB_LIBRARIES", "libnccl.so.2").split():
    comms.append(join(name))
if __name__ == "__main__":
    run_steps(step)
    for own_nccl, own_comm in comms:
        check(own_nccl.ncclCommDestroy(own_comm))
