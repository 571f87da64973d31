"""What naming kernels adds to a launch: on the simulator, or with `gpu` on the real driver."""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from intervals import show
from runner import BUILD, Job

ON_GPU = "gpu" in sys.argv
PAIRS = 15000

with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
    job = Job(Path(scratch, "job"), [[BUILD / "tests/launch", str(PAIRS)]], ON_GPU, {})
    assert job.wait() == [0], job.stderr(0)
    added = defaultdict(list)
    for line in job.stdout(0).splitlines():
        if line.startswith("cu"):  # NCCL may print its version
            added[line.split()[0]].append(float(line.split()[1]))
    for name, values in added.items():
        show(f"added to {name}", values, "ns")
