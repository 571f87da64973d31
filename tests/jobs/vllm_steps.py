"""vLLM's engine under the shim, for tests/bench/vllm_step.py: a model's folder, and seconds.

Each line that starts with "=" has a decode step's microseconds, past the shim and through it.
Ranks that share a GPU would only measure their turns on it, so there is one rank. vLLM then skips
NCCL, so the worker makes the calls of tensor parallelism itself, on a communicator of one.
"""

import ctypes
import itertools
import os
import random
import sys
import time

import torch
from bypass import make_switch
from vllm import LLM, SamplingParams
from vllm.distributed.device_communicators.pynccl_wrapper import NCCLLibrary
from vllm.v1.worker import gpu_worker

BATCH = 8
UNTIMED, TIMED = 3, 12  # steps of a turn
PAIRS = 6  # of turns, in one batch's life
BYTE, SUM = 1, 0
NCCL = ctypes.CDLL("libnccl.so.2")


class Worker(gpu_worker.Worker):
    all_reduce = NCCL.ncclAllReduce

    def load_model(self, *arguments, **options):
        super().load_model(*arguments, **options)
        library = NCCLLibrary()
        self.comm = library.ncclCommInitRank(1, library.ncclGetUniqueId(), 0)
        model = self.get_model()
        for layer in model.model.layers:
            layer.self_attn.register_forward_hook(self.reduce_output)
            layer.mlp.register_forward_hook(self.reduce_output)
        model.logits_processor.register_forward_hook(self.reduce_output)  # outside the graph

    def reduce_output(self, _module, _inputs, output):
        output = output[0] if isinstance(output, tuple) else output
        data, size = ctypes.c_void_p(output.data_ptr()), ctypes.c_size_t(output.nbytes)
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        assert self.all_reduce(data, data, size, BYTE, SUM, self.comm, stream) == 0


def seconds_for(engine, steps):
    began = time.perf_counter()
    for _ in range(steps):
        engine.step()
    return time.perf_counter() - began


def decode_a_batch(engine, number, use_shim):
    tokens = (2 * PAIRS + 1) * (UNTIMED + TIMED)
    options = SamplingParams(max_tokens=tokens, temperature=0, ignore_eos=True)
    for row in range(BATCH):
        engine.add_request(f"{number}-{row}", {"prompt_token_ids": [5 + row] * 16}, options)
    seconds_for(engine, UNTIMED)
    pairs = []
    for _ in range(PAIRS):
        times = {}
        for is_used in random.sample([False, True], 2):
            use_shim(is_used)
            seconds_for(engine, UNTIMED)
            times[is_used] = seconds_for(engine, TIMED) / TIMED * 1e6
        pairs.append((times[False], times[True]))
    assert engine.get_num_unfinished_requests() == BATCH
    while engine.has_unfinished_requests():
        engine.step()
    return pairs


def measure(model, seconds):
    graphs = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [BATCH]}
    engine = LLM(
        model,
        load_format="dummy",
        skip_tokenizer_init=True,
        worker_cls="vllm_steps.Worker",
        compilation_config=graphs,
        gpu_memory_utilization=0.1,
        kv_cache_memory_bytes=1 << 30,
        max_model_len=256,
        max_num_batched_tokens=256,
        max_num_seqs=BATCH,
    ).llm_engine
    decode_a_batch(engine, "first", lambda _: None)
    switch = make_switch("libtorch_cuda.so")

    def use_shim(is_used):
        switch(is_used)
        Worker.all_reduce = NCCL.ncclAllReduce if is_used else NCCL.pncclAllReduce

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    end = time.monotonic() + seconds
    for number in itertools.count():
        for pair in decode_a_batch(engine, number, use_shim):
            print("\n=", *pair, flush=True)
        if time.monotonic() > end:
            break


if __name__ == "__main__":
    import vllm_steps  # vLLM imports the worker by this name, and both must have the same class

    vllm_steps.measure(sys.argv[1], float(sys.argv[2]))
