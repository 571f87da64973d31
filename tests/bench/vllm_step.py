"""What the shim adds to a decode step of vLLM's own engine, with CUDA graphs and random weights.

Processes differ by about as much as the shim costs, so one engine calls through the shim and past
it in turn. The shim's threads run either way. It needs a GPU, and vLLM in this Python.
"""

import argparse
import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from intervals import show
from runner import JOBS, SHIM, real_library_path, run_report

# The shape of SmolLM2-1.7B.
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    **{"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24},
    **{"num_attention_heads": 32, "num_key_value_heads": 32, "vocab_size": 49152},
    **{"tie_word_embeddings": True, "torch_dtype": "bfloat16"},
}
VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_USE_DEEP_GEMM": "0",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}
STEPS_OF_A_TURN = 15  # as in jobs/vllm_steps.py


def run_engine(folder, seconds):
    """Returns pairs of a step's time, past the shim and through it."""
    (folder / "config.json").write_text(json.dumps(MODEL))
    env = {**os.environ, **VARIABLES, "LD_LIBRARY_PATH": real_library_path()}
    env.update(LD_PRELOAD=str(SHIM), NCCLWATCH_DIR=str(folder / "traces"))
    command = [sys.executable, JOBS / "vllm_steps.py", folder, str(seconds)]
    job = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    pairs = [tuple(map(float, pair)) for pair in re.findall(r"^= (\S+) (\S+)$", job.stdout, re.M)]
    if job.returncode or not pairs:
        print(f"vLLM ended with {job.returncode}:\n{job.stdout[-2000:]}\n{job.stderr[-3000:]}")
    return pairs or sys.exit(1)


def watched_launches(traces):
    rows = json.loads(run_report("--timings", "--format=json", traces).stdout)["timings"]
    return sum(row["calls"] for row in rows["operations"] if row["operation"] == "graph")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=30, help="of measuring, after start-up")
options = parser.parse_args()
if not importlib.util.find_spec("vllm"):
    print("vllm_step: skipped, since this Python has no vLLM")
    sys.exit()
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
    pairs = run_engine(Path(scratch), options.seconds)
    bare = [past for past, _ in pairs]
    added = [through - past for past, through in pairs]
    show("a decode step of vLLM", bare, "us")
    show("  added by the shim", added, "us")
    show("  added by the shim", [100 * own / statistics.median(bare) for own in added], "%")
    # Warm-up, and the steps between batches, add a few.
    seen, meant = watched_launches(Path(scratch, "traces")), STEPS_OF_A_TURN * len(pairs)
    print(f"  the shim saw {seen} graph launches, and each kind of turn made {meant}")
    if not meant <= seen < 1.5 * meant + 300:
        sys.exit("the switch did not work, so these figures mean nothing")
