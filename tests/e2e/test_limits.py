"""A sandbox that runs wild harms only itself."""

import itertools
import os
import time
from pathlib import Path

import pytest

from support import Box, eventually

pytestmark = pytest.mark.every_tier

MIB = 2**20


@pytest.mark.shared_kernel
def test_going_over_the_memory_limit_ends_the_job_and_no_other(cubby, needs_limit):
    needs_limit("memory")
    box = Box(cubby, "box", "--memory", "64M")
    bystander = box.detach("sleep 300")
    for script in ("exec tail /dev/zero", "tail /dev/zero; true"):
        result = box.result(script)
        assert (result["status"], result["exit_code"]) == ("out_of_memory", 137)
    assert "out of memory" in box.exec("tail", "/dev/zero", code=137).stderr
    assert box.result("exit 1")["status"] == "exited"
    assert box.result("kill -KILL $$")["status"] == "signaled"
    assert box.job(bystander)["status"] == "running"


def test_files_in_memory_cannot_use_up_the_limit(cubby, needs_limit):
    needs_limit("memory")
    box = Box(cubby, "box", "--memory", "64M")
    for place in ("/dev/shm", "/run", "/dev"):
        assert "No space left" in box.result(f"cat /dev/zero > {place}/big")["stderr"]
    assert box.sh("echo alive") == "alive\n"


@pytest.mark.shared_kernel
def test_a_fork_bomb_stays_inside_its_sandbox_and_can_be_killed(cubby, needs_limit):
    needs_limit("pids")
    box, other = Box(cubby, "box", "--pids", "64", "--cpus", "0.5"), Box(cubby, "other")
    assert box.result("for i in $(seq 100); do sleep 300 & done")["exit_code"] != 0, "the limit holds"
    cubby("stop", "box")
    bomb = cubby(
        "exec", "box", "-d", "--", "perl", "-e", "$| = 1; while (1) { defined fork or $n++ or print qq(full\\n) }"
    )
    job = bomb.stdout.strip()
    with cubby.popen("attach", "box", job) as onlooker:
        assert onlooker.stdout.readline() == b"full\n"
        onlooker.kill()
    assert other.sh("echo served") == "served\n"
    assert "at its limit" in box.exec("true", code=125).stderr
    cubby("kill", "box", job)
    assert box.count("perl") == 0


def test_nproc_agrees_with_the_cpu_limit(cubby, needs_limit):
    needs_limit("cpus")
    for cpus in ("0.5", "1"):
        assert cubby("run", "--cpus", cpus, "--", "nproc").stdout == "1\n"
    assert (
        cubby("run", "--", "nproc").stdout
        == cubby("run", "--cpus", cubby("run", "nproc").stdout.strip(), "nproc").stdout
    )


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_the_cpu_limit_is_a_share_of_time(cubby, needs_limit):
    needs_limit("cpus")
    if cubby.tier == "microvm":
        # Its kernel cannot tell when it is held back, so the host's is asked.
        box = Box(cubby, "box", "--cpus", "0.5")
        (qemu,) = cubby.processes("qemu-system-x86")
        before, began = cpu_seconds(qemu), time.monotonic()
        box.exec("timeout", "3", "sh", "-c", "while :; do :; done", code=124)
        assert cpu_seconds(qemu) - before < 0.65 * (time.monotonic() - began)
        return
    result = cubby.json("run", "--cpus", "0.1", "--", "timeout", "1", "sh", "-c", "while :; do :; done", code=124)
    assert result["cpu_ms"] < 0.3 * result["duration_ms"]


@pytest.mark.every_user
@pytest.mark.parametrize(
    "script",
    [
        "head -c 30M /dev/zero > big",
        "head -c 4G /dev/zero > /usr/local/big",
        "exec 3> big; rm big; head -c 4G /dev/zero >&3",
        "fallocate -l 200M big",
        "for i in $(seq 1000000); do echo > $i; done",
    ],
    ids=["quickly", "in usr", "deleted", "reserved", "small files"],
)
def test_filling_the_disk_ends_the_job_and_the_sandbox_can_clean_up(cubby, script):
    box = Box(cubby, "box", "--disk", "20M")
    if cubby.tier == "microvm" and script.startswith("for "):
        # It may be emulated, and then 5,000 files take minutes on a busy machine. This leaves room for 500.
        box.sh("head -c 18M /dev/zero > ballast")
    result = box.result(script)
    assert result["exit_code"] != 0
    assert "disk limit of 20 MiB" in (result["reason"] or "") or "quota" in result["stderr"].lower()
    # A killed writer first finishes its system call, and what that adds can interrupt the next job too.
    eventually(lambda: box.result("! pidof fallocate head")["exit_code"] == 0, "the writer to end")
    assert int(box.sh("du -smc /workspace /usr/local/big 2>/dev/null | tail -1").split()[0]) < 2048
    box.sh("find /workspace -type f -delete; rm -f /usr/local/big; head -c 10M /dev/zero > fits")


def test_a_writer_that_a_job_left_behind_is_stopped_too(cubby):
    box = Box(cubby, "box", "--disk", "20M")
    box.sh("(sleep 1; head -c 4G /dev/zero > big) &")
    directory = cubby.home / "sandboxes" / cubby.json("inspect", "box")["id"]
    eventually(lambda: list(directory.glob("root/upper/workspace/big")), "the writer to start")
    eventually(lambda: box.result("! pidof head")["exit_code"] == 0, "the writer to be stopped")
    assert int(box.sh("stat -c %s big")) < 2048 * MIB


def test_a_sandbox_is_not_blamed_for_what_another_writes(cubby):
    small, large = Box(cubby, "small", "--disk", "2M"), Box(cubby, "large")
    job = small.detach("sleep 300")
    large.sh("head -c 50M /dev/zero > big")
    small.sh("head -c 1M /dev/zero > fits; truncate -s 1G sparse")
    assert small.job(job)["status"] == "running"


def test_an_upload_cannot_pass_the_disk_limit(cubby, workdir):
    (workdir / "big").write_bytes(b"x" * 8 * MIB)
    assert "disk" in cubby("create", "box", "--disk", "2M", "--copy", workdir, code=1).stderr.lower()
    assert cubby.names() == []


@pytest.mark.every_user
def test_a_limit_is_either_enforced_or_refused_and_defaults_say_which(cubby):
    problems = cubby.status()["unenforceable"]
    unenforced = cubby.json("create", "box")["unenforced"]
    assert set(unenforced) == set(problems) - {"cpus"}
    assert ("NOT ENFORCED" in cubby("inspect", "box").stdout) == bool(unenforced)
    checks = {check["name"]: check for check in cubby.json("doctor")["checks"]}
    for name, value in (("memory", "64M"), ("pids", "32"), ("cpus", "1")):
        done = cubby("run", f"--{name}", value, "--", "true", code=125 if name in problems else 0)
        assert checks[f"{name} limit"]["status"] == ("missing" if name in problems else "ok")
        assert problems.get(name, "") in done.stderr
    assert cubby.names() == ["box"]


def test_the_configuration_sets_the_default_limits(fresh):
    fresh.configure("blanks: 0\ndefault_limits:\n  memory: 100M\n  disk: 1G\n")
    assert fresh.json("create", "box", "--disk", "2G")["limits"] == {
        "memory": 100 * MIB,
        "cpus": None,
        "pids": 4096,
        "disk": 2048 * MIB,
    }


@pytest.mark.shared_kernel
def test_a_job_is_not_blamed_for_the_memory_that_another_used(cubby, needs_limit):
    needs_limit("memory")
    box = Box(cubby, "box", "--memory", "64M")
    box.sh("mkfifo go")
    failing, killed = box.detach("cat go; exit 3"), box.detach("sleep 300")
    assert box.result("tail /dev/zero || exit 2")["status"] == "out_of_memory"
    box.sh(": > go")
    assert cubby.json("attach", "box", failing, code=3)["status"] == "exited"
    assert cubby.json("kill", "box", killed)["status"] == "signaled"


def test_an_upload_that_passes_the_disk_limit_leaves_no_hidden_file(cubby):
    box = Box(cubby, "box", "--disk", "2M")
    cubby.api("PUT", f"{box.path}/files?path=big", itertools.repeat(b"x" * MIB, 4000), 507)
    assert box.sh("ls -A") == ""


def test_a_sandbox_keeps_its_disk_limit_when_the_default_changes(fresh):
    limit = fresh.json("create", "box")["limits"]["disk"]
    fresh("daemon", "stop")
    (fresh.home / "config.yaml").write_text("default_limits: {disk: 1M}")
    assert fresh.json("inspect", "box")["limits"]["disk"] == limit


def test_a_sandbox_inherits_neither_the_limits_nor_the_memory_of_those_before(cubby, needs_limit):
    needs_limit("memory")
    for _ in range(6):
        cubby("run", "--memory", "8M", "--pids", "4", "--", "true")
        cubby("run", "--", "sh", "-c", "true | true | true | true | dd if=/dev/zero of=big bs=20M count=1")
