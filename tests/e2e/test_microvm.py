"""What only a microVM has. The contract that every tier keeps is in the other files."""

import contextlib
import ctypes
import json
import os
import random
import shutil
import struct
import time
from pathlib import Path

import pytest

from support import Box, Processes, descendants, eventually, write


@pytest.fixture
def tier():
    return "microvm"


@pytest.fixture
def kernel(programs):
    return programs / "runtimes/kernel"


def qemu_of(cubby, name):
    for warden in cubby.processes("cubby-warden"):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{warden}/root/bundle/root/run/cubby/hostname").read_text() == f"{name}\n":
                return next(pid for pid in descendants(warden) if "qemu" in Path(f"/proc/{pid}/comm").read_text())
    raise AssertionError(f"{name} has no QEMU")


def test_it_has_its_own_kernel_and_no_network_device_and_root_loads_a_module(box, kernel, needs):
    needs("modprobe")
    (release,) = os.listdir(kernel / "lib/modules")
    assert box.sh("uname -r; ls /sys/class/net").split() == [release, "lo"]
    box.sh("modprobe -d /run/cubby/kernel dummy numdummies=1; mkdir m; mount -t tmpfs none m; echo x > m/f")
    assert box.sh("ls /sys/class/net").split() == ["dummy0", "lo"]
    assert box.diff() == ["A /workspace/m/"]
    assert box.exec("rmmod", "dummy", options=("--user=user",), code=None).returncode != 0


def test_emulation_is_labelled(box):
    if box.cubby.env["CUBBY_MICROVM_ACCEL"] != "tcg":
        pytest.skip("these microVMs are not emulated")
    assert "no security boundary" in box.notes
    assert "no security boundary" in box.cubby("inspect", "box").stdout
    assert box.cubby.json("inspect", "box")["emulated"]


def test_a_key_gets_no_emulated_microvm_unless_the_configuration_names_that_tier(world, fresh, request):
    fresh.tier = "container"
    fresh.configure("microvm: {accel: tcg}")
    del fresh.env["CUBBY_MICROVM_ACCEL"]
    guest = request.getfixturevalue("client")("guest")
    assert "since it is emulated" in guest("run", "--isolation=microvm", "true", code=125).stderr


def test_nothing_is_emulated_unless_that_is_asked_for(fresh):
    if os.geteuid() != 0:
        pytest.skip("only root can cover /dev/kvm")
    # A device that opens and runs no guest, whatever the machine has.
    cover = '[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm; exec "$@"'
    fresh.wrapper[:0] = ["unshare", "--mount", "sh", "-ec", cover, "sh"]
    del fresh.env["CUBBY_MICROVM_ACCEL"]
    assert "CUBBY_MICROVM_ACCEL=tcg" in fresh("run", "--", "true", code=125).stderr
    told = fresh.status()["tiers"]["microvm"]
    assert not told["emulated"]
    assert "CUBBY_MICROVM_ACCEL=tcg" in told["problem"]
    fresh("daemon", "stop")
    assert "use kvm, or tcg" in fresh("ls", env={"CUBBY_MICROVM_ACCEL": "fast"}, code=1).stderr


def test_another_kernel_can_be_chosen(cubby, kernel, workdir):
    shutil.copy(kernel / "vmlinuz", workdir / "own")
    write(workdir, {"text": "no kernel"})
    assert "is not a Linux kernel" in cubby("create", "box", f"--kernel={workdir}/text", code=1).stderr
    assert (
        "--isolation microvm"
        in cubby("create", "box", "--isolation=container", f"--kernel={workdir}/own", code=1).stderr
    )
    with (workdir / "own").open("ab") as file:
        file.write(b"another build")
    assert "the kernel needs" in cubby("create", "box", f"--kernel={workdir}/own", code=1).stderr
    assert cubby.names() == []
    (workdir / "lib").symlink_to(kernel / "lib")
    Box(cubby, "box", f"--kernel={workdir}/own")
    assert cubby.json("fork", "box", "same")[0]["kernel"] == str(workdir / "own")
    assert cubby.json("fork", "box", "plain", "--isolation=container")[0]["kernel"] is None


@pytest.mark.every_user
def test_qemu_is_confined_and_cannot_write_to_the_memory_that_machines_share(fresh):
    box = Box(fresh, "box")
    box.sh("sleep 300 &")
    assert not fresh.processes("sleep"), "a job is no process of the host's kernel"
    qemu = qemu_of(fresh, "box")
    status = dict(line.split(":", 1) for line in Path(f"/proc/{qemu}/status").read_text().splitlines())
    assert "0" not in status["Uid"].split() + status["Gid"].split()
    assert [int(status[name], 16) for name in ("CapPrm", "CapBnd", "NoNewPrivs")] == [0, 0, 1]
    assert int(status["Seccomp_filters"]) >= 3
    for kind in ("mnt", "pid", "net", "user"):
        assert Path(f"/proc/{qemu}/ns/{kind}").readlink() != Path(f"/proc/self/ns/{kind}").readlink()
    assert not Path(f"/proc/{qemu}/root{fresh.home}").exists()
    (memory,) = [link for link in Path(f"/proc/{qemu}/fd").iterdir() if link.readlink().name == "memory"]
    with pytest.raises(OSError, match="Read-only"):
        memory.open("r+b")


def test_one_checkpoint_opens_alike_on_every_linux_tier(box, cubby, needs_tier):
    needs_tier("gvisor")
    box.sh("echo one > f; chown 33:44 f; chmod 4751 f; ln f g; ln -s f l; truncate -s 1G hole; rm /etc/timezone")
    cubby("checkpoint", "box", "there")
    describe = "test ! -e /etc/timezone; stat -c '%n %u %g %a %h %s %.9Y' f g hole; cat l"
    for tier in ("container", "gvisor", "microvm"):
        cubby("fork", "box@there", tier, "--isolation", tier)
        assert Box.existing(cubby, tier).sh(describe) == box.sh(describe)


def test_ten_forks_of_a_machine_a_minute_old_have_their_own_randomness_and_the_right_time(cubby):
    box = Box(cubby, "box", "--memory=128M")
    script = "read line; head -c 16 /dev/urandom | od -An -tx8; date +%s.%N"
    request = {"command": ["sh", "-c", script], "stdin": True, "detach": True}
    job = cubby.api("POST", f"{box.path}/jobs", request, status=202)["job"]
    # A young kernel reseeds itself often enough to hide the fault.
    box.sh("until [ $(cut -d. -f1 /proc/uptime) -ge 61 ]; do sleep 1; done; head -c 1 /dev/urandom > /dev/null")
    cubby("checkpoint", "box", "old", "--memory")
    box.sh("sleep 3")
    cubby("fork", "box@old", "copy", "--count=10", "--memory")
    drawn = set()
    for name in (f"copy-{number + 1}" for number in range(10)):
        before = time.time()
        cubby.api("POST", f"/v1/sandboxes/{name}/jobs/{job}/input?close=true", b"\n", status=204)
        noise, now = cubby("attach", name, job).stdout.splitlines()
        assert before - 1 < float(now) < time.time() + 1
        drawn.add(noise)
    assert len(drawn) == 10


def test_memory_is_saved_with_deleted_files_sockets_listings_and_a_mount(cubby, workdir):
    write(workdir, {"shared": "before "})
    box = Box(cubby, "box", f"--mount={workdir}:/mnt")
    script = """
import mmap, os, socket, sys, tempfile
gone = tempfile.TemporaryFile(buffering=0); gone.write(b"gone ")
server = socket.socket(socket.AF_UNIX); server.bind("/tmp/socket"); server.listen()
shared = open("/mnt/shared", "ab", buffering=0)
mapped = open("mapped", "w+b"); mapped.truncate(5); pages = mmap.mmap(mapped.fileno(), 5); pages[:] = b"pages"
number = os.stat("mapped").st_ino
listing = os.scandir("/usr/bin"); first = next(listing)
open("ready", "w"); sys.stdin.read()
gone.write(b"on"); gone.seek(0); shared.write(b"after"); socket.socket(socket.AF_UNIX).connect("/tmp/socket")
print(gone.read(), pages[:], os.stat("mapped").st_ino == number, len([first, *listing]) == len(os.listdir("/usr/bin")))
"""
    request = {"command": ["python3", "-c", script], "stdin": True, "detach": True}
    job = cubby.api("POST", f"{box.path}/jobs", request, status=202)["job"]
    box.sh("until [ -e ready ]; do sleep 0.1; done")
    cubby("fork", "box", "copy", "--memory")
    assert cubby("cp", f"box@{box.history()[-1]['id']}:mapped", "-").stdout == "pages"
    cubby.api("POST", f"/v1/sandboxes/copy/jobs/{job}/input?close=true", b"", status=204)
    assert cubby("attach", "copy", job).stdout == "b'gone on' b'pages' True True\n"
    assert (workdir / "shared").read_text() == "before after"


def test_what_it_has_cached_follows_changes_from_outside(box, cubby):
    box.sh("mkdir d; echo old > d/same; echo here > d/deleted; touch -d @1 d/same")
    cubby("checkpoint", "box", "old")
    box.sh(
        "echo new > d/same; touch -d @1 d/same; rm d/deleted; touch d/added; cd d; ls; test ! -e deleted; sleep 99 &"
    )
    cubby("restore", "box", "old", "--path=d")
    assert box.sh("cat d/same d/deleted; test ! -e d/added; ls d").split() == ["old", "here", "deleted", "same"]


def panic(box):
    assert box.sh("cat /proc/sys/kernel/osrelease").strip() != os.uname().release
    box.sh("echo c > /proc/sysrq-trigger", code=None)


def kill_qemu(box):
    Processes([qemu_of(box.cubby, box.name)]).kill()


@pytest.mark.parametrize("disaster", [panic, kill_qemu])
def test_a_machine_that_dies_interrupts_its_job_and_comes_back_with_its_files(box, disaster):
    box.sh("echo kept > f")
    job = box.detach("sleep 300")
    disaster(box)
    assert json.loads(box.cubby("attach", "box", job, "--json", code=None).stdout)["status"] == "interrupted"
    assert box.saved("f") == box.sh("cat f") == "kept\n"


# A port can be open only once, so this takes the guest's own descriptor, with pidfd_getfd.
SEND = """
import ctypes, os
guest = os.pidfd_open(1)
for number in os.listdir("/proc/1/fd"):
    if os.readlink(f"/proc/1/fd/{number}").endswith("vport0p1"):
        channel = ctypes.CDLL(None).syscall(438, guest, int(number), 0)
os.set_blocking(channel, True)
os.write(channel, open("noise", "rb").read())
os.system("sleep 300")
"""


def test_a_guest_that_sends_bad_frames_harms_only_itself(fresh, workdir):
    fresh.expected_warnings.append("malformed frame")
    box, other = Box(fresh, "box"), Box(fresh, "other")
    other.sh("sleep 300 &")
    (workdir / "noise").write_bytes(b"\x43\xff\xff\xff" + random.Random(1).randbytes(4096))
    fresh("cp", str(workdir / "noise"), "box:")
    assert json.loads(box.exec("python3", "-c", SEND, options=("--json",), code=None).stdout)["status"] == "interrupted"
    assert other.count("sleep") == 1
    assert box.sh("ls") == "noise\n"


def send_as_machine(qemu, number, data):
    """Writes to QEMU's end of a port, where whatever the machine sends comes from."""
    process = os.pidfd_open(qemu)
    port = ctypes.CDLL(None).syscall(438, process, number, 0)  # pidfd_getfd
    os.write(port, data)
    for descriptor in (port, process):
        os.close(descriptor)


def test_a_machine_that_sends_bad_requests_for_files_harms_only_itself(box, cubby):
    if os.geteuid() != 0:
        pytest.skip("only root can take another process's descriptor")
    other = Box(cubby, "other")
    other.sh("sleep 300 &")
    box.sh("echo kept > f")
    qemu = qemu_of(cubby, "box")
    for name in (b"../escaped", b"/bundle/escaped", b"..", b"made"):
        request = struct.pack("IIQQ16xII", 0, 9, 1 << 60, 1, 0o755, 0) + name + b"\0"  # FUSE_MKDIR, in the root
        send_as_machine(qemu, 4, struct.pack("<I", 1 | len(request) << 8) + request + b"\xa5")
    eventually((box.guest_root() / "made").exists, "the one that is in order")
    assert os.listdir(f"/proc/{qemu}/root/bundle") == ["root"]
    for port in (4, 5):
        job = box.detach("sleep 300")
        send_as_machine(qemu_of(cubby, "box"), port, b"\x01\xff\xff\xff" + random.Random(port).randbytes(4096))
        assert json.loads(cubby("attach", "box", job, "--json", code=None).stdout)["status"] == "interrupted"
    assert other.count("sleep") == 1
    assert box.sh("cat f") == "kept\n"


@pytest.mark.parametrize("kind", [(), ("--memory",)])
def test_a_checkpoint_has_all_that_was_written_through_a_mapping(box, cubby, kind):
    script = """
import mmap, time
file = open("mapped", "w+b"); file.truncate(30 << 20); pages = mmap.mmap(file.fileno(), 0)
for at in range(0, len(pages), 8192): pages[at] = 65
open("ready", "w"); time.sleep(300)
"""
    box.cubby("exec", "box", "--detach", "--", "python3", "-c", script)
    eventually((box.guest_root() / "workspace/ready").exists, "the writes")
    cubby("checkpoint", "box", "now", *kind)
    assert cubby("cp", "box@now:mapped", "-").stdout.count("A") == (30 << 20) // 8192


def test_what_the_host_replaces_in_a_mount_is_not_taken_for_the_old_one(cubby, workdir):
    write(workdir, {"a": "old", "build/old": ""})
    (workdir / "b").hardlink_to(workdir / "a")
    (workdir / "link").symlink_to("one")
    box = Box(cubby, "box", f"--mount={workdir}:/mnt")
    job = box.detach("cd /mnt; cat a b; readlink link; cd build; touch /tmp/in; until [ -e /mnt/go ]; do :; done; rm *")
    box.sh("until [ -e /tmp/in ]; do sleep 0.1; done")
    for name in ("b", "link"):
        (workdir / name).unlink()
    (workdir / "link").symlink_to("two")
    (workdir / "build").rename(workdir / "moved")
    write(workdir, {"b": "the host's", "build/new": "", "go": ""})
    cubby("attach", "box", job, code=None)
    assert box.sh("cd /mnt; echo new > a; cat a b; echo; readlink link; ls build") == "new\nthe host's\ntwo\nnew\n"


def test_a_deleted_fifo_works_and_no_file_gets_an_owner_that_did_not_make_it(box):
    assert box.sh("mkfifo p; exec 3<>p; rm p; echo x >&3; stat -Lc %F /dev/fd/3; head -n1 <&3") == "fifo\nx\n"
    assert box.exec("touch", "/tmp/f", options=("--user=2000000",), code=None).returncode != 0
    box.sh("test ! -e /tmp/f")


def test_an_emulated_machine_does_not_outlast_a_stricter_configuration(fresh, needs_tier):
    needs_tier("gvisor")
    box = Box(fresh, "box")
    box.sh("echo kept > f; sleep 300 &")
    if not fresh.json("inspect", "box")["emulated"]:
        pytest.skip("these microVMs are not emulated")
    fresh.kill_daemon()
    fresh.configure("min_isolation: gvisor")
    assert fresh.json("inspect", "box")["isolation"] == "gvisor"
    assert (box.count("sleep"), box.sh("cat f")) == (0, "kept\n")
