"""A program with every kind of state that saved memory must keep. It runs in a sandbox, on a terminal.

Each connection to port 7000 gets one line of JSON, and moves the program on by a step.
"""

import hashlib
import json
import mmap
import os
import queue
import socket
import sys
import threading
import time

heap = bytearray(os.urandom(int(sys.argv[1]) << 20))
log = os.open("/workspace/log", os.O_RDWR | os.O_CREAT)
with open("/dev/shm/shared", "w+b") as file:
    file.truncate(4096)
    shared = mmap.mmap(file.fileno(), 4096)
listener = socket.create_server(("127.0.0.1", 7000))
near = socket.create_connection(("127.0.0.1", 7000))
far = listener.accept()[0]
questions, answers = queue.Queue(), queue.Queue()


def count():
    steps = 0
    while questions.get():
        steps += 1
        answers.put(steps)


def echo():
    for line in sys.stdin:
        if line == "quit\n":
            os._exit(7)
        print(f"heard {line.strip()} on a terminal: {os.isatty(0)}", flush=True)


for work in (count, echo):
    threading.Thread(target=work, daemon=True).start()
print("ready", flush=True)
while True:
    with listener.accept()[0] as visitor:
        questions.put(True)
        steps = answers.get()
        os.write(log, b"%d\n" % steps)
        shared[0] += 1
        near.send(b"x")
        report = {"steps": steps, "heap": hashlib.sha256(heap).hexdigest(), "pid": os.getpid(), "shared": shared[0]}
        report |= {"log": os.pread(log, 4096, 0).decode(), "looped": far.recv(1).decode(), "time": time.time()}
        visitor.sendall(json.dumps(report | {"random": os.urandom(8).hex(), "host": socket.gethostname()}).encode())
