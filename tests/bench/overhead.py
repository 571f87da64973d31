"""What the shim adds to a job on a GPU, in interleaved pairs, within a fixed time.

Each part prints its result at once, and one that fails does not stop the rest. With no GPU it runs
on the simulator and gloo, which shows only that the benchmark works.
"""

import argparse
import os
import random
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from intervals import BATCH, enqueue_rounds, show
from runner import BUILD, ROOT, SHIM, library_path

HAS_GPU = Path("/dev/nvidiactl").exists()
OPENING, YOUNG = 64, 801  # launches
SECONDS_TO_END = 1.5
# A job that takes longer is given up, so that the other parts get their turn.
SECONDS_TO_START, SECONDS_TO_ANSWER = (40, 4) if HAS_GPU else (200, 60)

# How long each part measures, if there is time. Starting its jobs comes on top.
PARTS = {"bare": 6, "enqueue": 20, "decode": 6, "megatron": 15, "pipeline": 15}
# Ranks that share a GPU take turns on it, which hides small differences. One rank does not.
STEPS = {
    "decode": ("a decode step like vLLM's", "us", 1),
    "megatron": ("a Megatron-Core training step", "ms", 1),
    "pipeline": ("a step of a small Megatron-Core pipeline", "ms", 2),
}
JOBS_OF_A_KIND = 5 if HAS_GPU else 1
KINDS = {
    "nothing": {},
    "the shim": {"LD_PRELOAD": str(SHIM)},
    "Flight Recorder": {"TORCH_FR_BUFFER_SIZE": "2000"},
}


def seconds_left():
    return max(end - time.monotonic(), 0)


def start(command, log, **variables):
    env = {**os.environ, "NCCLWATCH_DIR": f"{folder}/traces", "TORCH_FR_BUFFER_SIZE": "0"}
    env.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    env.update(NCCL_RAS_ENABLE="0", OMP_NUM_THREADS="1", **variables)
    with log.open("a") as errors:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
        started.append(
            subprocess.Popen(command, env=env, bufsize=0, start_new_session=True, **pipes)
        )
    return started[-1]


def kill(process):
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)


def last_words(log):
    return log.read_text(errors="replace")[-600:]


def bare_rounds(seconds):
    """Several communicators make only their opening launches. The last goes on until killed."""
    log = folder / "bare.log"
    command = [BUILD / "tests/enqueue", "ncclBroadcast", *[str(OPENING // BATCH)] * 16, str(10**6)]
    job = start(command, log, LD_PRELOAD=str(SHIM), LD_LIBRARY_PATH=library_path(HAS_GPU))
    output, is_past_opening = b"", False
    stop = time.monotonic() + min(SECONDS_TO_START / 2, seconds_left())
    while (wait := stop - time.monotonic()) > 0 and select.select([job.stdout], [], [], wait)[0]:
        if not (more := job.stdout.read(1 << 16)):
            break
        output += more
        if not is_past_opening and any(n > OPENING for n, _ in enqueue_rounds(output.decode())):
            is_past_opening, stop = True, time.monotonic() + min(seconds, seconds_left())
    kill(job)
    if not is_past_opening:
        print(f"bare was cut short. {last_words(log)}", flush=True)
    return enqueue_rounds(output.decode().rpartition("\n")[0])


def show_bare(what, rounds):
    if not rounds:
        return
    shim, events, floor = ([times[way] - times[0] for _, times in rounds] for way in (1, 2, 3))
    show(f"ncclBroadcast from C, {what}", [times[0] for _, times in rounds], "us")
    show("  added by the shim", shim, "us")
    show("  added by two events alone", events, "us")
    show("  added by two events and the question of a capture", floor, "us")
    show_ratio("the shim against two events", shim, events, "1.5")


def show_ratio(what, values, others, target):
    if statistics.median(others) > 0:
        ratio = statistics.median(values) / statistics.median(others)
        print(f"  {what}: {ratio:.2f} (target: at most {target})", flush=True)


def compare_bare_calls(seconds):
    rounds = bare_rounds(seconds)
    if not rounds:
        raise RuntimeError("it made no round")
    show_bare("after 800 launches", [own for own in rounds if own[0] > YOUNG])
    show_bare("launches 62 to 800", [own for own in rounds if OPENING < own[0] <= YOUNG])
    show_bare("launches 2 to 61", [own for own in rounds if own[0] <= OPENING])


class Job:
    """Ranks of PyTorch, which sleep while other jobs take their turns."""

    def __init__(self, kind, size=2):
        name = folder / f"job{len(started)}"
        self.kind, self.log = kind, name.with_suffix(".log")
        path = [str(BUILD / "gpu-packages"), os.environ.get("PYTHONPATH")]
        env = {**KINDS[kind], "PYTHONPATH": os.pathsep.join(filter(None, path))}
        command = [sys.executable, ROOT / "tests/jobs/timed_steps.py", name]
        self.ranks = [
            start(command, self.log, RANK=rank, NCCL_HOSTID=rank, WORLD_SIZE=str(size), **env)
            for rank in map(str, range(size))
        ]

    def send(self, task):
        for rank in self.ranks:
            rank.stdin.write(f"{task}\n".encode())

    def receive(self, rank, seconds):
        if not select.select([rank.stdout], [], [], max(min(seconds, seconds_left()), 0))[0]:
            raise TimeoutError(f"out of time, in the job with {self.kind}. {last_words(self.log)}")
        line = rank.stdout.readline().decode()
        if not line.startswith("="):
            raise RuntimeError(f"in the job with {self.kind}: {line} {last_words(self.log)}")
        return float(line[1:])

    def mean_answer(self, seconds):
        return statistics.mean(self.receive(rank, seconds) for rank in self.ranks)

    def time(self, task):
        self.send(task)
        return self.mean_answer(SECONDS_TO_ANSWER)


def prepare(jobs, task):
    for job in jobs:
        job.send(task)
    due = time.monotonic() + SECONDS_TO_START
    for job in jobs:
        job.mean_answer(due - time.monotonic())


def take_turns(turns, seconds):
    """Returns the rounds. Each has a time for each job and task, taken in a new order."""
    stop = time.monotonic() + min(seconds, seconds_left() * 0.9)
    rounds = []
    try:
        while time.monotonic() < stop:
            order = random.sample(turns, len(turns))
            rounds.append({(job, task): job.time(task) for job, task in order})
    except (OSError, RuntimeError) as error:
        print(f"it was cut short: {error}", flush=True)
    return rounds


def compare_enqueues(seconds):
    """Flight Recorder can't be switched within a job, so this runs several jobs of each kind."""
    jobs = {kind: [Job(kind) for _ in range(JOBS_OF_A_KIND)] for kind in KINDS}
    everyone = [job for own in jobs.values() for job in own]
    prepare(everyone, "enqueue")
    rounds = take_turns([(job, "enqueue") for job in everyone], seconds)
    times = {
        kind: [statistics.median(each[job, "enqueue"] for job in own) for each in rounds]
        for kind, own in jobs.items()
    }
    usual = times.pop("nothing")
    show("PyTorch's enqueue of a broadcast", usual, "us")
    added = {kind: [b - a for a, b in zip(usual, own)] for kind, own in times.items()}
    for kind, values in added.items():
        show(f"  added by {kind}", values, "us")
    show_ratio("the shim against Flight Recorder", *added.values(), "0.5")
    # What the intervals above can't show: how far processes differ for no reason.
    for kind, own in jobs.items():
        medians = sorted(statistics.median(each[job, "enqueue"] for each in rounds) for job in own)
        print(f"  each job with {kind}:", *(f"{median:.2f}" for median in medians), flush=True)


def compare_steps(task, seconds):
    """Jobs differ by more than the shim adds, so one job goes through it and past it in turn."""
    what, unit, size = STEPS[task]
    job = Job("the shim", size)
    prepare([job], f"past-{task}")
    rounds = take_turns([(job, task), (job, f"past-{task}")], seconds)
    usual = [each[job, f"past-{task}"] for each in rounds]
    show(what, usual, unit)
    added = [100 * (each[job, task] / past - 1) for each, past in zip(rounds, usual)]
    show("  added by the shim", added, "%")


def run(part):
    seconds = min(PARTS[part], seconds_left())
    if part == "bare":
        compare_bare_calls(seconds)
    elif part == "enqueue":
        compare_enqueues(seconds)
    else:
        compare_steps(part, seconds)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default the first two")
parser.add_argument("--seconds", type=float, default=300, help="in all")
options = parser.parse_args()
if set(options.parts) - set(PARTS):
    parser.error(f"the parts are {', '.join(PARTS)}")

end = time.monotonic() + options.seconds - SECONDS_TO_END
started, failures = [], 0
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
if not HAS_GPU:
    print("no GPU: these figures are of the simulator and gloo, and mean nothing", flush=True)
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
    folder = Path(scratch)
    try:
        for name in options.parts or ["bare", "enqueue"]:
            try:
                run(name)
            except Exception as problem:
                print(f"{name} failed: {type(problem).__name__}: {problem}", flush=True)
                failures += 1
            list(map(kill, started))
    finally:
        list(map(kill, started))
        for each in started:
            with suppress(subprocess.TimeoutExpired):
                each.wait(seconds_left() + SECONDS_TO_END)
sys.exit(failures > 0)
