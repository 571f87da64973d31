"""What the shim adds to small collectives of MPI and of gloo, on two ranks of one host.

Each job calls through the shim and past it in turn. Jobs differ, so each counts as one measurement.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from intervals import show
from runner import BUILD, JOBS, SHIM

HERE = Path(__file__).parent
MPIRUN = ["mpirun.mpich", "-bind-to", "core", "-hosts", "127.0.0.1", "-n", "2"]


def measure(commands: list[list[str]], traces: str) -> None:
    env = {"LD_PRELOAD": str(SHIM), "NCCLWATCH_DIR": traces, "GLOO_SOCKET_IFNAME": "lo"}
    times: dict[str, list[tuple[float, float]]] = {}
    for command in commands:
        for line in subprocess.check_output(command, env=os.environ | env, text=True).splitlines():
            calls, usual, added = line.split(":")
            times.setdefault(calls, []).append((float(usual), float(added)))
    for calls, own in times.items():
        show(calls, [usual for usual, _ in own], "ns")
        show("  added by the shim", [added for _, added in own], "ns")
        show("  which is", [100 * added / usual for usual, added in own], "%")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--jobs", type=int, default=30, help="of each kind")
parser.add_argument("--only", choices=["mpi", "gloo"])
options = parser.parse_args()
with tempfile.TemporaryDirectory(dir=BUILD) as folder:
    if options.only != "gloo":
        mpi_job = f"{folder}/mpi_cost"
        build = ["cc", "-O2", "-o", mpi_job, HERE / "mpi_cost.c", "-l:libmpich.so.12"]
        subprocess.run(build, check=True)
        measure([[*MPIRUN, mpi_job]] * options.jobs, folder)
    if options.only != "mpi":
        gloo_job = [sys.executable, str(JOBS / "gloo_cost.py")]
        measure([[*gloo_job, f"{folder}/store{n}"] for n in range(options.jobs)], folder)
