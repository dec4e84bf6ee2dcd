#!/usr/bin/python3
"""The program under test: a key-value store in memory, its proxy and its client.

store start               serves in the background, in the role that ~/store.conf gives
store ADDRESS set KEY VALUE, store ADDRESS get KEY
"""

import os
import socket
import sys
from pathlib import Path

PORT = 7000
SECONDS_TO_ANSWER = 2
values = {}


def ask(address, request, timeout=SECONDS_TO_ANSWER):
    with socket.create_connection((address, PORT), timeout) as connection:
        connection.sendall(f"{request}\n".encode())
        return connection.makefile().readline().strip()


def forward(request, addresses):
    """The answer of the first that gives one."""
    for address in addresses:
        try:
            return ask(address, request)
        except OSError as error:
            print(f"{address}: {error}", flush=True)
    return "nobody answers"


def keep(request, replicas):
    verb, key, *value = request.split()
    if verb == "set":
        values[key] = " ".join(value)
        forward(request, replicas)
    return f"{socket.gethostname().partition('.')[0]}: {values.get(key, 'nothing')}"


def start():
    role, *peers = Path("store.conf").read_text().split()
    answer = {"keep": keep, "forward": forward}[role]
    listener = socket.create_server(("", PORT))
    if os.fork():  # it listens already, so the caller need not wait
        return
    os.setsid()
    log = os.open("store.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    for stream in 0, 1, 2:
        os.dup2(log, stream)
    while True:
        connection, _ = listener.accept()
        with connection:
            try:
                request = connection.makefile().readline().strip()
                print(request, flush=True)
                connection.sendall(f"{answer(request, peers)}\n".encode())
            except (OSError, ValueError) as error:
                print(error, flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["start"]:
        start()
    else:
        print(ask(sys.argv[1], " ".join(sys.argv[2:]), timeout=5 * SECONDS_TO_ANSWER))
