"""Saved memory: a process goes on exactly, in the same sandbox or in its forks, or else the user is told."""

import contextlib
import json
import shutil
import sqlite3
import time
from pathlib import Path

import pytest

from conftest import make_home
from support import Box, Processes, eventually, size_of

pytestmark = [pytest.mark.every_tier, pytest.mark.usefixtures("needs_memory")]

ASK = "import socket; print(socket.create_connection(('127.0.0.1', 7000)).makefile().read())"


UNSAVEABLE = {
    "gvisor": "echo x > gone; exec 5< gone; rm gone",
    "microvm": "touch gone; exec 5< gone; rm gone; fallocate -l 2100M /dev/fd/5",
    "container": """python3 -c 'import os; f = os.memfd_create("p"); os.write(f, open("/bin/sleep", "rb").read())
os.fork() or os.execve(f, ["sleep", "999"], {})' > /dev/null""",
}


class Resident:
    def __init__(self, box, mebibytes=1):
        self.box = box
        box.cubby("cp", str(Path(__file__).with_name("resident.py")), f"{box.name}:/tmp/")
        self.job = box.detach(f"exec python3 /tmp/resident.py {mebibytes}", "--tty", "--may-sleep")
        eventually(lambda: box.exec("test", "-e", "/workspace/log", code=None).returncode == 0, "its start")
        self.first = eventually(lambda: box.exec("python3", "-c", ASK, code=None).stdout, "its port")
        self.first = json.loads(self.first)

    def expect_step(self, steps, box=None):
        box = box or self.box
        before = time.time()
        report = json.loads(box.exec("python3", "-c", ASK).stdout)
        assert before - 1 < report.pop("time") < time.time() + 1
        random = report.pop("random")
        log = "".join(f"{step + 1}\n" for step in range(steps))
        same = {"heap": self.first["heap"], "pid": self.first["pid"], "looped": "x"}
        assert report == same | {"steps": steps, "shared": steps, "log": log, "host": box.name}
        return random

    def expect_terminal(self, box=None):
        box = box or self.box
        box.cubby.api("POST", f"{box.path}/jobs/{self.job}/input", b"word\n", status=204)
        with box.cubby.popen("attach", box.name, self.job, text=True) as attached:
            seen = [attached.stdout.readline().strip() for _ in range(3)]
            assert seen == ["ready", "word", "heard word on a terminal: True"]
            box.cubby.api("POST", f"{box.path}/jobs/{self.job}/input", b"quit\n", status=204)
            assert attached.wait() == 7


def keeper_of_a_word(box, word="kept"):
    """A job that says a word, which is in no file, once its input ends."""
    request = {"command": ["sh", "-c", f"word={word}; read line; echo $word"], "stdin": True}
    return box.cubby.api("POST", f"{box.path}/jobs", request | {"detach": True, "may_sleep": True}, status=202)["job"]


def word_of(box, job):
    box.cubby.api("POST", f"{box.path}/jobs/{job}/input?close=true", status=204)
    return box.cubby("attach", box.name, job).stdout


def test_a_process_goes_on_after_hibernation_after_a_restart_and_in_ten_forks(fresh):
    box = Box(fresh, "box")
    resident = Resident(box, 200)
    machine = Processes(set(fresh.processes("python3") + fresh.processes("cubby-warden")))
    assert machine.fds
    fresh("sleep", "box")
    assert box.state() == "hibernated"
    machine.wait()
    resident.expect_step(2)

    fresh("daemon", "stop")
    shutil.rmtree(fresh.home / "memory")
    assert fresh.json("inspect", "box")["state"] == "hibernated"
    assert box.job(resident.job)["status"] == "running"
    assert box.state() == "hibernated"
    resident.expect_step(3)

    forks = [Box.existing(fresh, name) for name in fresh("fork", "box", "try", "--count=10", "--memory").stdout.split()]
    randoms = {resident.expect_step(4, fork) for fork in (*forks, box)}
    assert len(randoms) == 11
    assert len({fork.sh("head -c 16 /dev/urandom | od -x") for fork in forks}) == 10
    assert len({fork.sh("cat /etc/machine-id") for fork in forks}) == 10
    resident.expect_step(5, forks[0])
    resident.expect_step(6, forks[0])
    resident.expect_step(5, forks[1])
    for one in (forks[2], box):
        resident.expect_terminal(one)
    assert forks[3].job(resident.job)["status"] == "running"
    fresh("rm", *fresh.names())


def test_a_restore_brings_back_files_and_processes_of_one_instant(box):
    resident = Resident(box)
    box.cubby("checkpoint", "box", "warm", "--memory")
    assert [one["label"] for one in box.history() if one["memory"]] == ["warm"]
    resident.expect_step(2)
    resident.expect_terminal()
    for _ in range(2):
        assert "files and processes" in box.cubby("restore", "box", "warm").stderr
        resident.expect_step(2)
    resident.expect_terminal()
    assert [job["exit_code"] for job in box.cubby.json("jobs", "box") if job["terminal"]].count(7) == 2

    box.cubby("restore", "box", "warm", "--files-only")
    assert (box.count("python3"), box.sh("cat log")) == (0, "1\n")
    assert box.fork("plain").count("python3") == 0
    box.cubby("fork", "box@warm", "warm", "--memory")
    resident.expect_step(2, Box.existing(box.cubby, "warm"))
    assert "has no memory" in box.cubby("fork", f"box@{box.history()[0]['id']}", "x", "--memory", code=1).stderr


def test_memory_agrees_with_the_files_of_a_process_that_never_stops_writing(box):
    script = "n=0; while [ ! -e stop ]; do n=$((n + 1)); echo $n >> count; done; echo $n; wc -l < count"
    job = box.detach(script)
    for number in range(3):
        box.cubby("fork", "box", f"copy-{number}", "--memory")
        box.cubby("exec", f"copy-{number}", "touch", "stop")
        in_memory, in_file = box.cubby("attach", f"copy-{number}", job).stdout.split()
        assert in_memory == in_file


def test_orphans_and_daemons_go_on_and_still_end_with_their_jobs(box):
    quiet = ">/dev/null 2>&1 &"
    ended = box.result(f"sleep 901 {quiet} setsid sh -c 'sleep 902 & sleep 903 &' {quiet}")["job"]
    running = box.detach(f"(sleep 904 {quiet}); (setsid sh -c 'sleep 905 &' {quiet}); exec sleep 906", "--tty")
    eventually(lambda: box.count("sleep") == 6, "all of them")
    for _ in range(2):
        box.cubby("sleep", "box")
        assert (box.state(), box.count("sleep")) == ("hibernated", 6)
    for job, left in ((ended, 3), (running, 0)):
        box.cubby("kill", "box", job)
        eventually(lambda: box.count("sleep") == left, "their ends")  # noqa: B023


def test_watches_on_files_go_on_wherever_the_files_are(box):
    watcher = """import ctypes, os, sys
libc = ctypes.CDLL(None)
watches = libc.inotify_init()
for path in sys.argv[1:]:
    assert libc.inotify_add_watch(watches, path.encode(), 0x100) > 0
open("/tmp/watching", "w").close()
print(os.read(watches, 64)[16:].rstrip(b"\\0").decode())"""
    places = ["/var/watched", "/opt/watched", "/usr/share/watched"]
    box.exec("mkdir", "-p", *places)
    request = {"command": ["python3", "-c", watcher, *places], "detach": True, "may_sleep": True}
    job = box.cubby.api("POST", f"{box.path}/jobs", request, status=202)["job"]
    eventually(lambda: box.exec("test", "-e", "/tmp/watching", code=None).returncode == 0, "its watches")
    box.cubby("sleep", "box")
    assert box.state() == "hibernated"
    box.exec("touch", "/opt/watched/new")
    assert box.cubby("attach", "box", job).stdout == "new\n"


def test_a_second_snapshot_stores_little_and_unused_memory_is_freed(fresh):
    box = Box(fresh, "box")
    resident = Resident(box, 64)
    first = fresh.json("checkpoint", "box", "--memory")["stored_bytes"]
    resident.expect_step(2)
    assert fresh.json("checkpoint", "box", "--memory")["stored_bytes"] < first * 0.05
    assert first > 64 << 20
    fresh("sleep", "box")
    fresh("gc")
    assert fresh.json("fsck")["clean"]
    resident.expect_step(3)
    fresh("rm", "box")
    fresh("gc")
    assert size_of(fresh.home / "store") + size_of(fresh.home / "memory") < 2 << 20


def test_the_gateway_and_secrets_work_after_wake_and_fork(world, online):
    online("secret", "set", "TOKEN", "--host", "api.test", input="real-value\n")
    box, web = Box(online, "box", "--secret", "TOKEN"), world.web(port=443)
    # It keeps an address, and a connection that no copy can have.
    program = """
import os, socket, ssl, sys
address = socket.gethostbyname("api.test")
def ask():
    plain = socket.create_connection((address, 443))
    peer = ssl.create_default_context().wrap_socket(plain, server_hostname="api.test")
    peer.sendall(f"GET / HTTP/1.1\\r\\nHost: api.test\\r\\nX-Key: {os.environ['TOKEN']}\\r\\n\\r\\n".encode())
    reply = b""
    while not reply.endswith(b"hello\\n"):
        reply += peer.recv(1000)
    return peer
old = ask()
sys.stdin.read()
try:
    assert old.recv(1) == b""
except OSError:
    pass
ask()
print("done")
"""
    request = {"command": ["python3", "-c", program], "stdin": True, "detach": True}
    job = online.api("POST", f"{box.path}/jobs", request, status=202)["job"]
    eventually(lambda: web.requests, "the first request")
    box.sh("sleep 0.3")
    online("fork", "box", "copy", "--memory")
    online("sleep", "box")
    for one in (box, Box.existing(online, "copy")):
        assert word_of(one, job) == "done\n"
    assert [request["headers"]["X-Key"] for request in web.requests] == ["real-value"] * 3
    assert box.result("getent hosts other.test")["denied"] == ["other.test"]


def test_a_restored_sandbox_is_confined_as_it_was(box, needs_limit, workdir):
    needs_limit("memory")
    box = Box(box.cubby, "small", "--memory=64M", "--cpus=1", "--mount", f"{workdir}:/mnt/in:ro")
    facts = """
        grep -E '^(Cap|Seccomp:|NoNewPrivs)' /proc/self/status; cat /proc/self/uid_map; nproc; ulimit -n; ls /dev
        cut -d: -f3 /proc/self/cgroup | sort -u; cat /proc/sys/user/max_user_namespaces 2>&1 || true
        cat /proc/sys/net/ipv4/ip_unprivileged_port_start 2>&1 || true
        cut -d' ' -f2,4 /proc/mounts | cut -d, -f1 | sort
        touch /mnt/in/x 2>&1 || true; head -c1 /proc/1/environ /proc/kcore 2>&1 || true
    """
    job, before = keeper_of_a_word(box), box.sh(facts)
    for _ in range(2):
        box.cubby("sleep", "small")
        assert box.state() == "hibernated"
        assert box.sh(facts) == before
    assert word_of(box, job) == "kept\n"
    assert box.result("dd if=/dev/zero of=/dev/null bs=400M count=1")["status"] == "out_of_memory"


def test_an_export_carries_memory_and_a_strangers_is_not_run_as_root(fresh, scratch, programs, tier, workdir):
    box, file = Box(fresh, "box"), str(workdir / "box.cubby")
    job = keeper_of_a_word(box)
    fresh("export", "box", file, "--memory")
    fresh("import", file, "again")
    assert word_of(Box.existing(fresh, "again"), job) == "kept\n"

    other = make_home(scratch, programs, tier=tier)
    with contextlib.ExitStack() as stack:
        stack.callback(other.shut_down)
        warning = other("import", file).stderr
        if tier == "container":
            assert "--trust-memory" in warning
            assert Box.existing(other, "box").count("sh") == 1
            other("rm", "box")
            other("import", file, "--trust-memory")
        assert word_of(Box.existing(other, "box"), job) == "kept\n"


def test_memory_stays_on_its_tier_and_the_files_alone_are_offered(box, tier, needs_tier):
    other = "gvisor" if tier == "container" else "container"
    needs_tier(other)
    box.sh("echo moved > f; chown user f; ln f g")
    keeper_of_a_word(box)
    refusal = box.cubby("fork", "box", "there", "--memory", "--isolation", other, code=1).stderr
    assert "only files move between tiers" in refusal
    assert "without --memory" in refusal
    assert box.cubby.json("fork", "box", "there", "--isolation", other)[0]["isolation"] == other
    assert Box.existing(box.cubby, "there").sh("cat f; stat -c '%U %h' g") == "moved\nuser 2\n"


@pytest.mark.parametrize("fault", ["image", "mounts"])
def test_memory_that_cannot_be_restored_gives_way_to_the_files_and_says_so(fresh, fault):
    box = Box(fresh, "box")
    box.sh("echo safe > f")
    job = keeper_of_a_word(box)
    fresh("sleep", "box")
    if fault == "image":
        for image in (fresh.home / "memory").glob("*/*/devices" if fresh.tier == "microvm" else "*/*/*.img"):
            image.write_bytes(b"rubbish")
    else:
        fresh("daemon", "stop")
        with contextlib.closing(sqlite3.connect(fresh.home / "catalog.db")) as catalog, catalog:
            catalog.execute("""UPDATE sandboxes SET settings = json_set(settings, '$.mounts', json(?))""", [
                json.dumps([{"host": "/usr/share", "guest": "/mnt", "read_only": True}])
            ])  # fmt: skip
    woken = box.exec("cat", "f")
    assert woken.stdout == "safe\n"
    assert "from its files alone" in woken.stderr
    assert box.exec("true").stderr == ""
    assert (box.job(job)["status"], box.job(job)["reason"]) == ("interrupted", "its memory could not be restored")


def test_a_snapshot_that_fails_harms_nothing(box, tier):
    request = {
        "command": ["sh", "-c", f"{UNSAVEABLE[tier]}; touch up; read line; echo alive"],
        "stdin": True,
        "detach": True,
    }
    job = box.cubby.api("POST", f"{box.path}/jobs", request, status=202)["job"]
    box.sh("until [ -e up ]; do sleep 0.05; done; sleep 0.2")
    assert "cannot save the memory of box" in box.cubby("checkpoint", "box", "--memory", code=1).stderr
    assert "is frozen, because" in box.cubby("sleep", "box").stderr
    assert box.state() == "frozen"
    assert box.cubby.json("inspect", "box")["sleep_problem"]
    assert word_of(box, job) == "alive\n"


def test_mounts_are_there_in_forks_and_their_open_files_may_change(cubby, workdir):
    (workdir / "log").write_text("one\n")
    box = Box(cubby, "box", "--mount", f"{workdir}:/new/place", "--mount", f"{workdir}:/usr/new")
    request = {"command": ["sh", "-c", "cd /new/place; exec 5< log; touch /tmp/up; read line; cat <&5"], "stdin": True}
    job = cubby.api("POST", f"{box.path}/jobs", request | {"detach": True}, status=202)["job"]
    box.sh("until [ -e /tmp/up ]; do sleep 0.05; done")
    assert cubby("fork", "box", "fork", "--memory").stderr == ""
    cubby("checkpoint", "box", "warm", "--memory")
    assert "the files and processes are" in cubby("restore", "box", "warm").stderr
    cubby("sleep", "box")
    (workdir / "log").write_text("one\ntwo\n")
    workdir.chmod(0o775)
    for one in (box, Box.existing(cubby, "fork")):
        assert word_of(one, job) == "one\ntwo\n"
        assert one.changed("test -e /usr/new/log") == []


def test_a_sandbox_near_its_limit_of_processes_wakes(cubby, needs_limit):
    needs_limit("pids")
    box = Box(cubby, "box", "--pids=16")
    threads = "import threading, time\nwhile True: threading.Thread(target=time.sleep, args=[999]).start()"
    job = box.exec("python3", "-c", threads, options=["--detach"]).stdout.strip()
    with cubby.popen("attach", "box", job) as onlooker:
        assert b"Traceback" in onlooker.stderr.readline()
        onlooker.kill()
    cubby("sleep", "box")
    assert box.state() == "hibernated"
    assert cubby("wake", "box").stderr == ""
    assert box.job(job)["status"] == "running"


def test_an_export_has_no_memory_unless_it_is_asked_for(box, workdir):
    keeper_of_a_word(box)
    box.cubby("checkpoint", "box", "--memory")
    box.cubby("sleep", "box")
    box.cubby("export", "box", str(workdir / "file"))
    box.cubby("import", str(workdir / "file"), "copy")
    assert not any(checkpoint["memory"] for checkpoint in Box.existing(box.cubby, "copy").history())
    assert Box.existing(box.cubby, "copy").count("sh") == 1
