import os

import jax
import numpy
from common import RANK, SIZE, run_steps

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
coordinator = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
jax.distributed.initialize(
    coordinator, SIZE, RANK, local_device_ids=[0], coordinator_bind_address=coordinator
)
values = 1 / (numpy.arange(1024, dtype=numpy.float32)[None] + 3 + RANK)
all_reduce = jax.pmap(lambda x: jax.lax.psum(x, "ranks"), axis_name="ranks")
run_steps(lambda: numpy.asarray(all_reduce(values)).tobytes())
