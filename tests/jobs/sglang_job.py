"""SGLang's own engine, with tensor parallelism of 2.

With no argument it runs on the CPU, so over gloo. With a node's rank, it is that one of two nodes,
which share the GPU and decode with a CUDA graph.

The model is a tiny GPT-2 with random weights. For each file `ask-N` in JOB_DIR the job generates a
few tokens and prints their odds, and at `go` it ends. While the file `sleeps` is there, rank 1
stays before its next batch.
"""

import json
import os
import sys
import time
from pathlib import Path

import sglang
from sglang.srt.managers.scheduler import Scheduler

FOLDER = Path(os.environ["JOB_DIR"])
MODEL = {
    "architectures": ["GPT2LMHeadModel"],
    "model_type": "gpt2",
    **{"n_embd": 128, "n_head": 2, "n_layer": 2, "n_positions": 256, "vocab_size": 512},
    **{"bos_token_id": 1, "eos_token_id": 2, "torch_dtype": "bfloat16"},
}
NODE = int(sys.argv[1]) if sys.argv[1:] else None
ON_THE_CPU = {
    "device": "cpu",
    "attention_backend": "torch_native",
    "disable_overlap_schedule": True,
}
ON_THE_GPU = {
    **{
        "nnodes": 2,
        "node_rank": NODE,
        "dist_init_addr": "127.0.0.1:20000",
        "port": 30000 + (NODE or 0),
    },
    "attention_backend": "triton",
    "cuda_graph_bs_decode": [1],
    "disable_custom_all_reduce": True,  # it would take the two nodes for one
    "disable_prefill_cuda_graph": True,
    "max_running_requests": 1,
    "mem_fraction_static": 0.9,  # max_total_tokens keeps it small
}
run_batch = Scheduler.run_batch


def run_batch_late(*arguments, **options):
    import torch.distributed as dist

    while dist.get_rank() == 1 and (FOLDER / "sleeps").exists():
        time.sleep(1)
    return run_batch(*arguments, **options)


def refuse_symmetric_memory(**_):
    raise RuntimeError("the ranks share a GPU")


# SGLang spawns its schedulers, and so each of them runs these lines too.
Scheduler.run_batch = run_batch_late
if NODE is not None:
    from sglang.srt.distributed.device_communicators import triton_symm_mem_ag

    # Left to try it, one rank may fall back to NCCL alone, and then the engine hangs.
    triton_symm_mem_ag.create_state = refuse_symmetric_memory


def serve():
    model = FOLDER / f"model-{NODE}"
    model.mkdir()
    (model / "config.json").write_text(json.dumps(MODEL))
    if NODE:  # its Engine never returns
        print("job: ready", file=sys.stderr, flush=True)
    engine = sglang.Engine(
        model_path=str(model),
        load_format="dummy",
        tp_size=2,
        sampling_backend="pytorch",
        grammar_backend="none",
        skip_tokenizer_init=True,
        disable_radix_cache=True,
        max_total_tokens=512,
        random_seed=1,
        **(ON_THE_CPU if NODE is None else ON_THE_GPU),
    )
    print("job: ready", file=sys.stderr, flush=True)
    while not (FOLDER / "go").exists():
        for request in FOLDER.glob("ask-*"):
            request.unlink()
            options = {"max_new_tokens": 3, "temperature": 0, "ignore_eos": True}
            answer = engine.generate(
                input_ids=[1, 5, 7], sampling_params=options, return_logprob=True
            )
            print(request.name, answer["meta_info"]["output_token_logprobs"], flush=True)
        time.sleep(0.2)
    engine.shutdown()


if __name__ == "__main__":
    serve()
