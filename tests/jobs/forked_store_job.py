"""Starts its store as CuPy does: rank 0 forks a server, and dials it without waiting for it."""

import multiprocessing
import os
import resource
import signal
import socket
import threading
import time

from common import SCENARIO

ADDRESS = ("127.0.0.1", int(os.environ.get("STORE_PORT", "13333")))


def answer(connection):
    with connection:
        connection.sendall(connection.recv(16))


def serve():
    time.sleep(0.3)
    try:
        listener = socket.create_server(ADDRESS)
    except OSError:
        return
    connection, _ = listener.accept()
    if SCENARIO == "killed":
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    if SCENARIO == "no-thread":
        time.sleep(0.2)
        threading.stack_size(1 << 30)
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    threading.Thread(target=answer, args=(connection,)).start()


multiprocessing.get_context("fork").Process(target=serve).start()
while (client := socket.socket()).connect_ex(ADDRESS):
    time.sleep(0.05)
client.sendall(b"set")
assert client.recv(16) == b"set"
