import pickle

import cupy
from common import RANK, SIZE, run_steps, share
from cupy.cuda import nccl

unique_id = pickle.loads(share("id", lambda: pickle.dumps(nccl.get_unique_id())))
comm = nccl.NcclCommunicator(SIZE, unique_id, RANK)
values = 1 / (cupy.arange(1024, dtype=cupy.float32) + 3 + RANK)


def step():
    address = values.data.ptr
    stream = cupy.cuda.get_current_stream().ptr
    comm.allReduce(address, address, values.size, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream)
    return values.get().tobytes()


run_steps(step)
comm.destroy()
