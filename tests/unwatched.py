"""Runs tests/jobs/unwatched_job.py under torchrun without the shim, and keeps what it leaves."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

from runner import COMMAND, JOBS, real_library_path

SIZE = 3
SMALL_SHM = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=8m shm /dev/shm && exec "$@"', ""]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def ask_ras(port, form):
    with socket.create_connection(("127.0.0.1", port), timeout=15) as connection:
        replies = connection.makefile("rb")
        connection.sendall(f"SET FORMAT {form}\n".encode())
        replies.readline()
        connection.sendall(b"STATUS\n")
        return replies.read()


class UnwatchedJob:
    """Its folder gets job.log, fr/, ras/, ras-text/, live.tar.gz and torchfrtrace.txt."""

    def __init__(self, folder, fault, backend, timeout):
        self.folder, self.fault, self.backend = folder, fault, backend
        self.control = folder / "control"
        self.ras_port = free_port()
        self.control.mkdir(parents=True)
        (folder / "fr").mkdir()
        variables = {
            "JOB_DIR": self.control,
            "JOB_BACKEND": backend,
            "JOB_TIMEOUT": timeout,
            "LD_LIBRARY_PATH": real_library_path(),
            "NCCL_DEBUG": "WARN",
            "NCCL_SOCKET_IFNAME": "lo",
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_RAS_ADDR": f"127.0.0.1:{self.ras_port}",
            "OMP_NUM_THREADS": 1,
            "TORCH_FR_BUFFER_SIZE": 2000,
            "TORCH_FR_DUMP_TEMP_FILE": folder / "fr/rank_",
        }
        torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={SIZE}"]
        address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        command = [*torchrun, *address, JOBS / "unwatched_job.py", fault]
        with (folder / "job.log").open("w") as log:
            self.launcher = subprocess.Popen(
                [*SMALL_SHM, *command] if fault == "shm" else command,
                env=os.environ | {name: str(value) for name, value in variables.items()},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_for(self, condition, seconds):
        """False if the time ran out, or the job ended first."""
        deadline = time.monotonic() + seconds
        while not condition() and self.launcher.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        return condition()

    def await_ready(self, seconds=120):
        return self.wait_for(lambda: len(list(self.control.glob("ready-*"))) == SIZE, seconds)

    def await_dumps(self, seconds):
        return self.wait_for(lambda: len(list(self.folder.glob("fr/*"))) == SIZE, seconds)

    def await_end(self, seconds):
        self.wait_for(lambda: False, seconds)

    def tell(self, word):
        """The job starts its fault at "go", and finishes at "stop"."""
        (self.control / word).touch()

    def ask_ras(self, name, form):
        """Saves nothing where RAS is not running."""
        with contextlib.suppress(OSError):
            if answer := ask_ras(self.ras_port, form):
                (self.folder / name).parent.mkdir(exist_ok=True)
                (self.folder / name).write_bytes(answer)

    def inspect(self):
        command = [COMMAND, "inspect", "--save", "live.tar.gz", str(self.launcher.pid)]
        self._keep_output("inspect.txt", command)

    def run_torchfrtrace(self):
        program = "from torch.distributed.flight_recorder.fr_trace import main; main()"
        if any(self.folder.glob("fr/*")):
            self._keep_output(
                "torchfrtrace.txt", [sys.executable, "-c", program, "-p", "rank_", "fr"]
            )

    def _keep_output(self, name, command):
        with (self.folder / name).open("w") as out, contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                command, cwd=self.folder, stdout=out, stderr=out, timeout=30, check=False
            )

    def kill(self):
        """The launcher goes first, so that its log says nothing of this."""
        if self.launcher.poll() is not None:
            return
        self.launcher.kill()
        for path in self.control.glob("pid-*"):
            with contextlib.suppress(ProcessLookupError, ValueError):
                os.kill(int(path.read_text()), signal.SIGKILL)
        self.launcher.wait()
