"""Prints one line for each thing that differs from run to run."""

import os
import random
import secrets
import tempfile
import time
import uuid

print("random", random.random())
print("uuid4", uuid.uuid4())
print("urandom", os.urandom(16).hex(), secrets.token_hex())
print("time", time.time_ns(), time.monotonic_ns(), time.perf_counter_ns(), time.process_time_ns())
print("set", *{f"word{number}" for number in range(30)})
print("id", id(object()), id([]))
print("tempfile", directory := tempfile.mkdtemp())
for _ in range(20):
    tempfile.mkstemp(dir=directory)
print("listdir", *os.listdir(directory))
print("stat", *((file.inode(), file.stat().st_ino, file.stat().st_mtime_ns) for file in os.scandir(directory)))
print("pid", os.getpid(), os.getppid())
