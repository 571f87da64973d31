"""vLLM's worker and scheduler, with faults that a file in JOB_DIR switches on."""

import os
import time
from pathlib import Path

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.worker import gpu_worker

FOLDER = Path(os.environ["JOB_DIR"])


def hold_while(name):
    while (FOLDER / name).exists():
        time.sleep(0.1)


class Scheduler(AsyncScheduler):
    def schedule(self, *arguments, **options):
        hold_while("wedges")
        return super().schedule(*arguments, **options)


class Worker(gpu_worker.Worker):
    def load_model(self, *arguments, **options):
        super().load_model(*arguments, **options)
        layers = self.get_model().model.layers
        layers[len(layers) // 2].register_forward_pre_hook(self.in_mid_step)

    def in_mid_step(self, *_):
        if self.rank == 1 and (FOLDER / "raises").exists():
            raise RuntimeError("planted")

    def execute_model(self, step):
        replays_a_graph = step.total_num_scheduled_tokens == 1
        if self.rank == 1 and replays_a_graph:
            hold_while("sleeps")
        return super().execute_model(step)
