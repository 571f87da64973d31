"""`vllm serve` itself, as three containers that share the GPU.

It needs vLLM in this Python, and TEST_VLLM_MODEL: a folder with the configuration and tokenizer of
a Llama whose heads divide by three, such as HuggingFaceTB/SmolLM2-135M-Instruct.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from hosts import CONTAINED
from runner import JOBS

MODEL = os.environ.get("TEST_VLLM_MODEL")
pytestmark = [
    pytest.mark.gpu_only,
    pytest.mark.skipif(not MODEL, reason="no TEST_VLLM_MODEL"),
    pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="no vLLM"),
]

NODES = 3
GRAPHS = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [1]}
OPTIONS = f"""
    --host 127.0.0.1 --load-format dummy --tensor-parallel-size {NODES} --nnodes {NODES}
    --master-addr 127.0.0.1 --gpu-memory-utilization 0.1 --kv-cache-memory-bytes 256M
    --max-model-len 256 --max-num-batched-tokens 256 --max-num-seqs 1
    --hf-overrides {{"num_hidden_layers":4}}
    --worker-cls vllm_faults.Worker --scheduler-cls vllm_faults.Scheduler
"""
REQUEST = """
import http.client, json
server = http.client.HTTPConnection("127.0.0.1", 8000)
request = {"prompt": "Which rank is at fault?", "max_tokens": 3, "temperature": 0}
server.request("POST", "/v1/completions", json.dumps(request), {"Content-Type": "application/json"})
assert json.load(server.getresponse())["usage"]["completion_tokens"] == 3
"""


class Server:
    def __init__(self, launch, host):
        serve = [*CONTAINED, sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", MODEL]
        serve += [*OPTIONS.split(), "--compilation-config", json.dumps(GRAPHS)]
        nodes = [[*serve, f"--node-rank={n}", *["--headless"] * (n > 0)] for n in range(NODES)]
        env = {
            "RANK": None,
            "WORLD_SIZE": None,
            "PYTHONPATH": ":".join(filter(None, [str(JOBS), os.environ.get("PYTHONPATH")])),
            "NCCLWATCH_COLLECTIVE_TIMEOUT": 10,
            "NCCLWATCH_INIT_TIMEOUT": 300,
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_NO_USAGE_STATS": 1,
            "VLLM_USE_DEEP_GEMM": 0,
            "VLLM_USE_FLASHINFER_SAMPLER": 0,
        }
        self.host = host
        self.job = launch(nodes, env=env, hosts=[host] * NODES)
        self.job.patience = 300
        self.job.await_condition(lambda: "startup complete" in self.log(), "start-up", pause=0.2)
        self.wrong = []

    def log(self):
        return "".join(self.job.stdout(n) + self.job.stderr(n) for n in self.job.everyone)

    def ask(self):
        return subprocess.Popen([*self.host.enter(), sys.executable, "-c", REQUEST])

    def expect(self, stage, verdict, findings=(), words=""):
        """A server takes long to start, so one wrong report doesn't end the test."""
        end = time.monotonic() + 30
        while time.monotonic() < end:
            report = self.job.report()
            is_right = (report.verdict, report.found) == (verdict, list(findings))
            if is_right and words in report.first_screen:
                break
            time.sleep(2)
        else:
            self.wrong.append(stage)
        shutil.copytree(self.job.traces, self.job.folder / f"traces-{stage}")
        (self.job.folder / f"{stage}.txt").write_text(report.text)


def test_life_of_a_server(launch, host):
    server = Server(launch, host)
    assert server.ask().wait(60) == 0
    server.expect("healthy", "healthy")
    said = server.log().count("ncclwatch:")  # ranks may compile their kernels seconds apart
    server.expect("idle", "waiting", words="the API server (pid 1)")
    assert server.log().count("ncclwatch:") == said

    for fault, *expected in (
        ("sleeps", "stalled", [("rank-absent", [1])], "rank 1: in hold_while (vllm_faults.py"),
        ("wedges", "inconclusive", [], "in hold_while (vllm_faults.py"),
    ):
        server.job.release(fault)
        request = server.ask()
        server.expect(fault, *expected)
        (server.job.folder / fault).unlink()
        assert request.wait(60) == 0
        server.expect(f"after-{fault}", "healthy")

    # The worker's next step is in its queue already, so it goes on to other calls.
    server.job.release("raises")
    request = server.ask()
    server.expect("raises", "stalled", [("call-mismatch", [1])], "after an exception")
    request.kill()
    request.wait()
    assert server.wrong == []
