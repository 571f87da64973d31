"""Makes up Flight Recorder dumps, in the formats of PyTorch 2.3, 2.4, 2.11 and 2.16."""

import json
import pickle
import pickletools

SECOND = 10**9
BEGAN = 1_800_000_000 * SECOND
TIMEOUT_MS = 600_000
LIBRARY_FRAMES = [
    {"name": name, "filename": f"/venv/lib/python3.12/site-packages/torch/{file}", "line": 83}
    for name, file in (
        ("all_reduce", "distributed/distributed_c10d.py"),
        ("wrapper", "distributed/c10d_logger.py"),
    )
]


class Recorder:
    """One rank's. `groups` has the job-wide ranks of each group besides the default one."""

    def __init__(self, rank, size, groups=None, version="2.10", began=BEGAN):
        self.rank, self.version, self.time = rank, version, began
        everything = {"0": list(range(size)), **(groups or {})}
        self.groups = {name: ranks for name, ranks in everything.items() if rank in ranks}
        self.counts = {name: [0, 0] for name in self.groups}
        self.entries = []
        self.frames = {}
        self.state = "completed"

    def hang(self, state="scheduled"):
        """No call finishes from here on."""
        self.state = state
        return self

    def call(self, name="all_reduce", count=1024, group="0", dtype="Float", line=10):
        self.counts[group][0] += 1
        return self._record(name, count, group, dtype, line, self.state)

    def calls(self, number, **options):
        for _ in range(number):
            self.call(**options)
        return self

    def send(self, peer, count=8, group="0"):
        self.counts[group][self.version != "1.4"] += 1
        return self._pair("send {}->{}", peer, count, group, self.state)

    def recv(self, peer, count=8, group="0"):
        self.counts[group][self.version != "1.4"] += 1
        return self._pair("recv {}<-{}", peer, count, group, self.state)

    def batch(self, sends=(), recvs=(), group="0"):
        """Before 2.6, a batch of sends and receives took a collective's number."""
        self.counts[group][self.version == "2.10"] += 1
        for form, peers in (("send {}->{}", sends), ("recv {}<-{}", recvs)):
            for peer in peers:
                self._pair(form, peer, 8, group, "scheduled")
        return self._record("coalesced", None, group, None, 20, self.state)

    def _pair(self, form, peer, count, group, state):
        name = form.format(self.groups[group].index(self.rank), peer)
        return self._record(name, count, group, "Float", 20, state)

    def _record(self, name, count, group, dtype, line, state):
        self.time += SECOND // 100
        site = self.frames.setdefault(
            line, {"name": "step", "filename": "/job/train.py", "line": line}
        )
        done = state == "completed"
        entry = {
            "frames": [*LIBRARY_FRAMES, site],
            "record_id": len(self.entries),
            "pg_id": list(self.groups).index(group),
            "op_id": len(self.entries) + 1,
            "profiling_name": self.frames.setdefault(name, f"nccl:{name}"),
            "time_created_ns": self.time,
            "input_sizes": [[count]] if count else [],
            "output_sizes": [[count]] if count else [],
            "state": state,
            "time_discovered_started_ns": self.time if state == "started" else None,
            "time_discovered_completed_ns": self.time + 1000 if done else None,
            "retired": done,
        }
        if self.version == "1.4":
            entry["seq_id"] = self.counts[group][0]
        else:
            entry |= {
                "process_group": (group, "default_pg" if group == "0" else "undefined"),
                "collective_seq_id": self.counts[group][0],
                "p2p_seq_id": self.counts[group][1],
                "input_dtypes": [dtype] if dtype else [],
                "output_dtypes": [dtype] if dtype else [],
                "thread_name": "python",
                "thread_id": "140539328742144",
                "timeout_ms": TIMEOUT_MS,
                "is_p2p": name.startswith(("send", "recv")),
            }
        self.entries.append(entry)
        return self

    def dump(self, ring=2000, only_active=False):
        entries = [e for e in self.entries[-ring:] if not (only_active and e["retired"])]
        if self.version == "1.4":
            config = dict(enumerate(self.groups.values()))
            return {"entries": entries, "version": "1.4", "pg_config": config}
        config = {
            name: {"name": name, "desc": "undefined", "ranks": str(ranks)}
            for name, ranks in self.groups.items()
        }
        status = {
            str(number): {"last_enqueued_collective": counts[0]}
            for number, counts in enumerate(self.counts.values())
        }
        return {
            "version": self.version,
            "pg_config": config,
            "pg_status": status,
            "entries": entries,
        }


class HookRecorder(Recorder):
    """PyTorch 2.16's, which records by a hook on the process group."""

    unrecorded = 0

    def capture(self):
        """A call that a CUDA graph captures takes an op_id, and gets no entry."""
        self.unrecorded += 1
        return self

    def with_list(self, name, sizes):
        """An all_gather or a reduce_scatter with a tensor for each rank."""
        self.call(name, sizes[self.rank])
        listed = "output_sizes" if name == "all_gather" else "input_sizes"
        self.entries[-1][listed] = [[size] for size in sizes]
        return self

    def batch(self, sends=(), recvs=(), group="0"):
        for call, peers in ((self.send, sends), (self.recv, recvs)):
            for peer in peers:
                call(peer, group=group)
        return self

    def _record(self, name, count, group, dtype, line, state):
        super()._record(name, count, group, dtype, line, state)
        entry = self.entries[-1]
        entry["profiling_name"] = f"nccl2:{name}"
        entry["op_id"] = sum(self.counts[group]) - 1 + self.unrecorded
        entry["time_discovered_started_ns"] = entry["time_discovered_completed_ns"]
        if entry["is_p2p"]:
            unused = "output" if name.startswith("send") else "input"
            entry[f"{unused}_sizes"] = entry[f"{unused}_dtypes"] = []
        return self

    def dump(self, **options):
        dump = super().dump(**options)
        for status, counts in zip(dump["pg_status"].values(), self.counts.values()):
            status["last_enqueued_collective"] = sum(counts) - 1 + self.unrecorded
        return dump


def as_json(dump):
    """As PyTorch's: no frames, 0 for None, and strings in pg_status."""
    entries = [
        {key: 0 if value is None else value for key, value in entry.items() if key != "frames"}
        for entry in dump["entries"]
    ]
    status = {
        name: {key: str(value) for key, value in values.items()}
        for name, values in dump["pg_status"].items()
    }
    whole = {**dump, "entries": entries, "pg_status": status}
    return json.dumps({key: value for key, value in whole.items() if value}, sort_keys=True)


def as_pickle(dump):
    """As PyTorch's: protocol 2, and a memo only of what comes again."""
    return pickletools.optimize(pickle.dumps(dump, protocol=2))


def write_dumps(folder, recorders, **options):
    folder.mkdir(exist_ok=True, parents=True)
    for recorder in recorders:
        path = folder / f"nccl_trace_rank_{recorder.rank}"
        path.write_bytes(as_pickle(recorder.dump(**options)))
    return folder
