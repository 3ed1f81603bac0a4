"""Holds sandboxes while a test changes the pods under them. Each line of stdin is a call, and gets a line of JSON."""

import itertools
import json
import sys
import threading
import time

from e2b import Sandbox

# It has a word that is only in its memory.
KEEPER = """python3 -c '
import os, socket
word, server = os.urandom(8).hex().encode(), socket.create_server(("127.0.0.1", 7000))
while True: server.accept()[0].sendall(word)' >/dev/null 2>&1 &"""
ASK = "until cat 2>/dev/null </dev/tcp/127.0.0.1/7000; do sleep 0.1; done 2>/dev/null"

sandboxes, writers, written, failures, stop = {}, [], {}, [], threading.Event()


def create(count):
    for _ in range(count):
        sandbox = Sandbox.create(timeout=900)
        sandbox.commands.run(KEEPER)
        sandboxes[sandbox.sandbox_id] = sandbox
    return list(sandboxes)


def write(id):
    for number in itertools.takewhile(lambda _: not stop.wait(0.1), itertools.count()):
        try:
            sandboxes[id].commands.run(f"echo {number} >> lines")
            written[id].append((number, time.time()))
        except Exception as error:
            failures.append(f"{id} {number}: {error!r}")


def begin():
    for id in sandboxes:
        written[id] = []
        writers.append(threading.Thread(target=write, args=[id], daemon=True))
        writers[-1].start()


def end():
    stop.set()
    for writer in writers:
        writer.join()
    return written, failures


CALLS = {
    "create": create,
    "begin": begin,
    "counts": lambda: [len(lines) for lines in written.values()],
    "end": end,
    "words": lambda: [sandbox.commands.run(ASK, timeout=20).stdout for sandbox in sandboxes.values()],
    "lines": lambda id: list(map(int, sandboxes[id].files.read("lines").split())),
    "list": lambda: [info.sandbox_id for info in Sandbox.list().next_items()],
    "kill": lambda: [sandbox.kill() for sandbox in sandboxes.values()],
}

for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(json.dumps(CALLS[name](*arguments)), flush=True)
