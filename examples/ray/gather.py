"""Fetches every node's traces through Ray itself, and prints the report. The job may still hang.

python gather.py [TRACE_FOLDER]
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

PATIENCE = 120


def collect(folder: str) -> bytes:
    subprocess.run(["ncclwatch", "dump", folder], capture_output=True, check=False)
    return subprocess.check_output(["ncclwatch", "collect", "-o", "-", folder])


def main() -> int:
    folder = sys.argv[1] if sys.argv[1:] else os.environ.get("NCCLWATCH_DIR", "/tmp/ray/traces")
    ray.init(address="auto", log_to_driver=False)
    tasks = {}
    for node in (node for node in ray.nodes() if node["Alive"]):
        place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        # With no CPU, since the hung job may hold them all.
        task = ray.remote(collect).options(num_cpus=0, scheduling_strategy=place).remote(folder)
        tasks[Path(f"{node['NodeManagerAddress']}.tar.gz")] = task
    bundles = []
    for path, task in tasks.items():
        try:
            path.write_bytes(ray.get(task, timeout=PATIENCE))
            bundles.append(path)
        except ray.exceptions.RayError as error:
            print(f"no {path}: {type(error).__name__}", file=sys.stderr)
    return subprocess.call(["ncclwatch", "report", *bundles])


if __name__ == "__main__":
    sys.exit(main())
