"""How long a snapshot of a Python process with 200 threads takes, by the shim's own clock."""

import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from runner import JOBS, Job

for kind in ("parked", "running"):
    with tempfile.TemporaryDirectory() as folder:
        job = Job(
            Path(folder, "job"), [[sys.executable, JOBS / "threads_job.py", kind, "200"]], False, {}
        )
        try:
            job.await_ready()
            times = [job.await_dump(token + 1) for token in range(20)]
        finally:
            job.kill()
    print(f"200 {kind} threads: {statistics.median(times):.3f} s, at most {max(times):.3f}")
