"""Switches a running job between calling through the shim and past it, with bench/bypass.c.

The shim's threads and its profiler plugin stay on either way.
"""

import ctypes
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "bench/bypass.c"


class Hook(ctypes.Structure):
    """The shim's struct nw_cuda_hook."""

    _fields_ = (("real", ctypes.c_void_p), ("role", ctypes.c_int), ("per_thread", ctypes.c_bool))


def driver_hooks() -> Iterator[tuple[int, int]]:
    """Each entry point of preload/hooks/cuda_entry.c's pool that is in use, and its target."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    first = next(line.split() for line in maps if "libncclwatch" in line)
    base = int(first[0].split("-")[0], 16)
    table = subprocess.check_output(["nm", first[-1]], text=True, env={"PATH": os.environ["PATH"]})
    (pool,) = re.findall(r"^(\w+) b hooks\b", table, re.MULTILINE)
    for address, number in re.findall(r"^(\w+) t entry_(0[0-7]+)$", table, re.MULTILINE):
        hook = Hook.from_address(base + int(pool, 16) + int(number, 8) * ctypes.sizeof(Hook))
        if hook.real:
            yield base + int(address, 16), hook.real


def make_switch(library: str) -> Callable[[bool], None]:
    """Returns use_shim(). The job must have made each of its calls once, through the shim.

    `library` is a loaded one that has the real functions, or needs the libraries that do.
    """
    with tempfile.TemporaryDirectory() as folder:
        build = ["cc", "-O2", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", f"{folder}/bypass.so"]
        subprocess.run([*build, SOURCE], check=True, env={"PATH": os.environ["PATH"]})
        bypass = ctypes.CDLL(f"{folder}/bypass.so")
    for addresses in driver_hooks():
        bypass.add_driver_hook(*map(ctypes.c_void_p, addresses))
    if not bypass.find_bindings(library.encode()):
        raise RuntimeError("no library calls the shim")
    return bypass.use_shim
