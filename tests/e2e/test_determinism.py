"""With --deterministic, what a program can see follows from the seed and from its place in the history."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from support import SYSTEM_PATH, Box, eventually

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the tracer knows only x86-64")

SOURCES = Path(__file__).parent / "nondeterministic"
EPOCH = 1893456000
PROGRAMS = {
    "python": ("python3", "facts.py"),
    "node": ("node", "facts.js"),
    "bash": ("bash", "facts.sh"),
    "c": ("./facts",),
    "go": ("./facts",),
    "gcc": ("bash", "build.sh"),
}
# Addresses, and all but the last digits of the clock, are the same for every seed.
# In any sandbox, first pids and dates may be too.
UNSEEDED = {"time", "later", "id", "address"}
MAY_RECUR = {"pid", "later"}
RANDOM = "od -An -N16 -tx8 /dev/urandom"


@pytest.fixture
def tier():
    return "container"


@pytest.fixture
def box(cubby):
    return Box(cubby, "box", "--deterministic")


def prepare(language, workdir, needs):
    shutil.copytree(SOURCES, workdir, dirs_exist_ok=True)
    needs({"python": "python3", "c": "gcc", "go": "sh"}.get(language, language))
    if language == "c":
        subprocess.run(["gcc", "-static", "facts.c", "-o", "facts"], cwd=workdir, check=True)
    if language == "go":
        if not (go := shutil.which("go", path=f"{os.environ['PATH']}:{SYSTEM_PATH}")):
            pytest.skip("go is not installed")
        env = {"GOCACHE": str(workdir.parent / "go-cache"), "CGO_ENABLED": "0", "GOTOOLCHAIN": "local", "HOME": "/none"}
        subprocess.run([go, "build", "-o", "facts", "facts.go"], cwd=workdir, env=env, check=True)


@pytest.mark.parametrize("language", PROGRAMS)
def test_a_hundred_runs_are_identical_and_differ_by_seed_and_without_the_flag(cubby, workdir, needs, language):
    prepare(language, workdir, needs)

    def run(*options):
        return cubby("run", "--copy", workdir, *options, "--", *PROGRAMS[language]).stdout

    def alike(one, other):
        return {line.split()[0] for line in set(one.splitlines()) & set(other.splitlines())}

    first = run("--deterministic", "--seed", "7")
    assert len(first.splitlines()) >= 3
    for _ in range(99):
        assert run("--deterministic", "--seed", "7") == first
    assert alike(first, run("--seed", "8")) <= UNSEEDED
    assert alike(run(), run()) <= MAY_RECUR


@pytest.mark.every_user
def test_a_job_gets_what_its_place_in_the_history_says(box):
    script = (
        f"{RANDOM}; date +%s.%N; echo $$ $PPID; uname -n; cat /etc/machine-id; touch new; ls -ali --full-time . /tmp"
    )
    box.sh("mkdir -p a/b; echo x > a/b/c; touch /tmp/gone; rm /tmp/gone")
    box.cubby("checkpoint", "box", "before")
    first, second = box.sh(script), box.sh(script)
    assert all(one != other for one, other in zip(first.splitlines()[:3], second.splitlines(), strict=False))
    box.cubby("restore", "box", "before")
    assert box.sh(script) == first
    box.cubby("daemon", "stop")
    assert box.sh(script) == second
    box.cubby("fork", "box@before", "same")
    assert Box.existing(box.cubby, "same").sh(script) == first
    box.cubby("fork", "box@before", "other", "--seed", "5")
    other = Box.existing(box.cubby, "other").sh(script).splitlines()
    assert other[0] != first.splitlines()[0]
    assert (first.splitlines()[3], other[3]) == ("cubby-0", "cubby-5")


def test_the_clock_starts_at_the_epoch_and_moves_by_reads_and_waits(box, needs):
    needs("python3")
    program = """
import asyncio, select, signal, socket, subprocess, threading, time
def expires(call, *arguments, **options):
    try: call(*arguments, **options)
    except (TimeoutError, subprocess.TimeoutExpired): return
    raise AssertionError(call)
def recv():
    one, other = socket.socketpair(); one.settimeout(0.05); expires(one.recv, 1)
def alarm():
    signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.05); signal.pause()
def spin():
    end = time.monotonic() + 0.05
    while time.monotonic() < end: pass
readings = [time.monotonic_ns() for _ in range(2000)]
readings.append(int(subprocess.check_output(["python3", "-c", "import time; print(time.monotonic_ns())"])))
readings.append(time.monotonic_ns())
print(int(time.time()), time.time() < time.time() and readings == sorted(set(readings)))
for wait in (lambda: time.sleep(0.05), lambda: select.select([], [], [], 0.05), recv,
             lambda: threading.Event().wait(0.05),
             lambda: asyncio.run(asyncio.sleep(0.05)), lambda: signal.sigtimedwait([signal.SIGUSR1], 0.05), alarm, spin,
             lambda: subprocess.run(["sleep", "0.05"]), lambda: expires(subprocess.run, ["sleep", "60"], timeout=0.05)):
    began = time.monotonic(); wait(); print(round(time.monotonic() - began, 2))
"""
    start, increases, *waits = box.exec("python3", "-c", program).stdout.split()
    assert (int(start), increases) == (EPOCH + 10, "True")
    assert waits == ["0.05"] * 10
    assert box.sh("timeout 0.1 sleep 60 || echo $?; date +%s.%1N") == f"124\n{EPOCH + 20}.1\n"
    assert box.result("sleep 60", "--timeout", "100ms")["status"] == "timed_out"


def test_files_have_logical_times_by_which_make_works(box, needs):
    needs("make")
    box.cubby("cp", "-", "box:Makefile", input="out: in\n\tcp in out\n")
    box.cubby("cp", "-", "box:in", input="one")
    assert box.sh("make; make -q; echo two > in; make; make -q") == "cp in out\n" * 2
    assert box.changed("make -q; ls -lR >/dev/null") == []
    box.cubby("cp", "-", "box:in", input="three")
    assert box.sh("make; make -q; cat out") == "cp in out\nthree"
    assert box.sh("stat -c %Y in out").split() == [str(EPOCH + 30)] * 2
    assert box.sh("touch -d @1000 in; mkdir d; touch -d @2000 d; stat -c %Y in d").split() == ["1000", "2000"]
    assert box.sh("touch a; touch b; [ b -nt a ]; touch a; [ a -nt b ] && echo ordered") == "ordered\n"
    kept_open = "exec 3>log; echo a >&3; touch ref; sleep 0.1; echo b >&3; exec 3>&-"
    box.sh(kept_open)
    assert box.sh("ls -t log ref") == "log\nref\n"


def test_inode_numbers_tell_files_apart_through_links_renames_and_reuse(box):
    script = """
        mkdir d; touch d/f; stat -c %i d/f; ln d/f link; mv d e; stat -c %i link e/f
        mkdir d; touch d/f; stat -c %i d/f; rm d/f; touch d/f; stat -c %i d/f
    """
    first, link, moved, second, third = box.sh(script).split()
    assert first == link == moved
    assert len({first, second, third}) == 3


def test_a_large_directory_is_listed_in_order_and_can_be_emptied_while_it_is_read(box, needs):
    needs("python3")
    program = """
import os, random
names = [f"file-{number:05}" for number in range(3000)]
for name in random.sample(names, len(names)): open(name, "w").close()
assert os.listdir() == names
for entry in os.scandir(): os.remove(entry)
print(os.listdir())
"""
    assert box.exec("python3", "-c", program).stdout == "[]\n"


def test_it_has_one_processor_unless_it_is_given_more(box, needs, needs_limit):
    needs("python3")
    script = "nproc; nproc --all; grep -c ^processor /proc/cpuinfo; python3 -c 'import os; print(os.cpu_count())'"
    assert box.sh(script).split() == ["1"] * 4
    needs_limit("cpus")
    if len(os.sched_getaffinity(0)) > 1:
        assert box.cubby("run", "--seed", "1", "--cpus", "2", "--", "sh", "-c", script).stdout.split() == ["2"] * 4


def test_the_random_device_is_fixed_however_it_is_read(cubby, needs):
    needs("python3")
    program = """
import os, subprocess, threading
asked, answered = os.pipe(), os.pipe()
def read():
    os.read(asked[0], 1); print(os.read(device, 8).hex(), flush=True)
(thread := threading.Thread(target=read)).start()
os.chdir("/dev"); device = os.open("urandom", os.O_RDONLY)
os.write(asked[1], b"x"); thread.join()
copy = os.dup(device); os.close(device)
parts = [bytearray(3), bytearray(5)]; os.readv(copy, parts)
print(b"".join(parts).hex(), os.pread(copy, 8, 0).hex(), flush=True)
subprocess.run("head -c 3000000 | sha256sum", shell=True, stdin=copy)
"""
    assert (
        cubby.json("run", "--deterministic", "--repeat", "5", "--", "python3", "-c", program)["outcomes"][0][
            "exit_code"
        ]
        == 0
    )


@pytest.mark.every_user
def test_tracing_gives_a_job_no_power_and_leaves_jobs_as_they_are(box):
    powers = "grep -E '^(Cap|NoNewPrivs)' /proc/self/status; ls /proc/self/fd"
    assert box.sh(powers) == box.cubby("run", "--", "sh", "-c", powers).stdout
    for target in ("/proc/1/fd/6", "/proc/$PPID/fd/6", "/proc/sys/kernel/ns_last_pid", "/proc/$PPID/mem"):
        assert box.result(f"echo 500 > {target}")["exit_code"] != 0
    assert box.exec("no-such-program", code=127).stderr == "cubby: no-such-program: command not found\n"
    assert "cannot enter" in box.exec("true", options=["-w", "/none"], code=125).stderr
    assert box.sh("echo 'echo plain' > script; chmod +x script; cat", input="in") == "in"
    assert box.exec("./script").stdout == "plain\n"
    stopped = "sleep 60 & kill -STOP $!; until grep -qi 'State:.t' /proc/$!/status; do :; done"
    assert box.result(f"{stopped}; kill $!; kill -CONT $!; wait $!")["exit_code"] == 143
    job = box.result("setsid sleep 600 & echo started")["job"]
    eventually(lambda: box.count("sleep") == 1, "the process that was left behind")
    box.cubby("kill", "box", job)
    assert box.count("sleep") == 0


def test_a_job_of_another_user_is_fixed_too(cubby):
    if cubby.status()["single_id"]:
        pytest.skip("a sandbox has only root here")
    report = cubby.json(
        "run",
        "--seed",
        "3",
        "--repeat",
        "3",
        "-u",
        "user",
        "--",
        "sh",
        "-ec",
        f"id -u; {RANDOM}; mktemp; cat /proc/uptime",
    )
    assert report["outcomes"][0]["stdout"].startswith("1000\n")
    assert report["outcomes"][0]["exit_code"] == 0


def test_what_cannot_be_combined_with_it_is_refused(box):
    cubby = box.cubby
    assert "traced" in cubby("checkpoint", "box", "--memory", code=1).stderr
    assert "--no-history" in cubby("create", "x", "--record", "--no-history", code=1).stderr
    assert "recorded" in cubby("pool", "set", "p", "--from", "box", "--size", "1", code=1).stderr
    for seed in ("-1", "1.5", "x", str(2**53)):
        assert "whole number" in cubby("create", "x", f"--seed={seed}", code=2).stderr
    assert cubby.names() == ["box"]


def test_gvisor_says_what_it_cannot_fix(cubby, needs_tier):
    needs_tier("gvisor")
    done = cubby("run", "--isolation", "gvisor", "--seed", "4", "--", "uname", "-n")
    assert done.stdout == "cubby-4\n"
    assert "not the clock, randomness" in done.stderr
