"""No checkpoint that was acknowledged is ever lost, and damage is never passed off as data."""

import contextlib
import errno
import fcntl
import hashlib
import itertools
import os
import random
import shutil
import struct
import subprocess
import time
from pathlib import Path

import pytest

from support import Box, Cubby, Processes, eventually

OPERATIONS = ["checkpoint", "restore", "gc", "rm"]


class Faults:
    """Has the daemon of a fresh home started with faults.c preloaded."""

    def __init__(self, cubby, workdir):
        library, self.control = workdir / "faults.so", workdir / "control"
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).parent / "faults.c"], check=True)
        self.control.write_bytes(bytes(8))
        options = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        cubby.env |= {"LD_PRELOAD": str(library), "CUBBY_FAULTS": str(self.control), "ASAN_OPTIONS": options}
        cubby.expected_warnings.append("")

    def arm(self, calls, error=0):
        """Returns how many calls the last fault still had to wait for."""
        with self.control.open("r+b", buffering=0) as file:
            left = struct.unpack("ii", file.read())[0]
            os.pwrite(file.fileno(), struct.pack("ii", calls, error), 0)
        return left


class Workload:
    """A sandbox, and what each of its acknowledged checkpoints must hold."""

    def __init__(self, cubby, *options):
        self.cubby, self.box = cubby, Box(cubby, "box", *options)
        self.promised = {}
        self.numbers = itertools.count()
        self.run("checkpoint")

    def prepare(self, operation):
        if operation != "checkpoint":
            self.run("checkpoint")
        if operation in ("gc", "rm"):
            self.cubby("rm", "--force", "other")
            self.box.fork("other").sh("head -c 100000 /dev/urandom > junk")
            self.cubby("checkpoint", "other")
        if operation == "gc":
            self.cubby("rm", "other")
        self.present = self.box.sh(f"head -c 200000 /dev/urandom | tee f{next(self.numbers) % 3} f | sha256sum")[:64]

    def command(self, operation):
        target = list(self.promised)[-1:]
        return {
            "checkpoint": ["checkpoint", "box"],
            "restore": ["restore", "box", *target],
            "gc": ["gc"],
            "rm": ["rm", "other"],
        }[operation]

    def note(self, operation, code, output):
        if operation == "checkpoint" and code == 0:
            self.promised[output.strip()] = self.present

    def run(self, operation):
        self.prepare(operation)
        self.note(operation, 0, self.cubby(*self.command(operation)).stdout)

    def hash_at(self, reference):
        return hashlib.sha256(self.cubby.api("GET", f"{self.box.path}/files?path=f&at={reference}")).hexdigest()

    def verify(self, *, keeps_present=True):
        self.cubby("fsck")
        history = [checkpoint["id"] for checkpoint in self.box.history()]
        assert set(self.promised) <= set(history)
        for reference in list(self.promised)[-3:]:
            assert self.hash_at(reference) == self.promised[reference]
        # A restore that got far enough has saved the present first.
        if keeps_present and self.box.sh("sha256sum f")[:64] != self.present:
            assert self.present in map(self.hash_at, history[-3:])

    def verify_all(self):
        for reference, digest in self.promised.items():
            self.cubby("restore", "box", reference)
            assert self.box.sh("sha256sum f")[:64] == digest


@pytest.mark.parametrize("count", [40, pytest.param(200, marks=pytest.mark.full)])
def test_a_daemon_killed_at_any_point_loses_nothing(fresh, workdir, needs, count):
    needs("cc")
    faults, chance = Faults(fresh, workdir), random.Random(count)
    work = Workload(fresh, "--no-history")
    calls = {}
    for operation in OPERATIONS:
        work.prepare(operation)
        faults.arm(10**6)
        work.note(operation, 0, fresh(*work.command(operation)).stdout)
        calls[operation] = 10**6 - faults.arm(0)

    for number in range(count):
        operation = OPERATIONS[number % 4]
        work.prepare(operation)
        daemon = Processes([fresh.status()["pid"]])
        # Half die at a call that reaches the disk, and half at a moment.
        faults.arm(chance.randint(1, calls[operation]) if number % 8 < 4 else 0)
        with fresh.popen(*work.command(operation), text=True) as client:
            client.wait() if number % 8 < 4 else time.sleep(chance.uniform(0.001, 0.008))
            daemon.kill()
            faults.arm(0)
            output = client.stdout.read()
        work.note(operation, client.returncode, output)
        work.verify()
    work.verify_all()


@pytest.mark.parametrize(
    ("operation", "stride"),
    [
        *zip(OPERATIONS, [1, 1, 7, 7], strict=True),
        *(pytest.param(operation, 1, marks=pytest.mark.full) for operation in ("gc", "rm")),
    ],
)
def test_any_one_write_sync_or_rename_may_fail(fresh, workdir, needs, operation, stride):
    needs("cc")
    faults, work = Faults(fresh, workdir), Workload(fresh, "--no-history")
    failures = 0
    for calls in itertools.count(1, stride):
        work.prepare(operation)
        faults.arm(calls, errno.EIO if calls % 2 else errno.ENOSPC)
        done = fresh(*work.command(operation), code=None)
        unreached = faults.arm(0)
        assert done.returncode == 0 or (done.returncode == 1 and done.stderr)
        failures += done.returncode
        work.note(operation, done.returncode, done.stdout)
        if calls % 3 == 0:
            fresh.kill_daemon()
        work.verify()
        if unreached:
            break
    assert calls > 3
    assert failures > 0 or operation == "rm"
    work.verify_all()


class Disk:
    """A small ext4 of the test's own, which is mounted only in a namespace of its own."""

    def __init__(self, directory, program):
        self.image, self.place, self.program = directory / "disk.img", directory / "mnt", program
        self.place.mkdir()
        subprocess.run(
            ["mkfs.ext4", "-q", "-m", "0", "-b", "4096", self.image, "160M"], check=True, capture_output=True
        )
        self.cubby = Cubby(program, self.place / "home")
        self.cubby.expected_warnings.append("")
        self.mount()

    def mount(self):
        script = 'mount -o loop,commit=600 "$0" "$1" && echo mounted && read -r _'
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.holder = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", script, self.image, self.place], text=True, **streams
        )
        if (said := self.holder.stdout.readline()) != "mounted\n":
            self.holder.communicate()
            pytest.skip(f"a loop device cannot be mounted here: {said}")
        self.root = Path(f"/proc/{self.holder.pid}/root{self.place}")
        self.cubby.wrapper = ["nsenter", "--mount", "--target", str(self.holder.pid)]
        self.cubby.home = self.root / "home"

    def cut_power(self, *, has_daemon=True):
        processes = Processes(self.cubby.processes() if has_daemon else [])
        fd = os.open(self.root, os.O_RDONLY)
        assert os.fstat(fd).st_dev != self.image.stat().st_dev
        shutdown, without_flushing = 0x8004587D, 2
        fcntl.ioctl(fd, shutdown, struct.pack("I", without_flushing))
        os.close(fd)
        processes.kill()
        # The kernel may hold on to the old one for a while yet.
        copy = self.image.with_suffix(".new")
        subprocess.run(["cp", "--sparse=always", self.image, copy], check=True)
        self.holder.communicate()
        copy.replace(self.image)
        self.mount()


@pytest.fixture
def disk(workdir, programs):
    if os.geteuid() != 0 or not shutil.which("mkfs.ext4"):
        pytest.skip("a disk of the test's own needs root and mkfs.ext4")
    made = Disk(workdir, programs / "cubby")
    yield made
    made.cubby.shut_down()
    made.holder.communicate()
    made.image.unlink()


def test_a_power_cut_keeps_checkpoints_and_what_programs_synced(disk):
    # A daemon syncs the whole disk whenever it unmounts, so only without one is a loss certain.
    (disk.root / "unsynced").write_text("lost")
    disk.cut_power(has_daemon=False)
    assert not (disk.root / "unsynced").exists()

    work = Workload(disk.cubby)
    for operation in OPERATIONS * 2:
        work.run(operation)
        disk.cut_power()
        work.verify(keeps_present=False)
        if operation == "restore":
            assert work.box.sh("sha256sum f")[:64] == list(work.promised.values())[-1]
    quiet = Box(disk.cubby, "quiet", "--no-history")
    disk.cubby("restore", "quiet", disk.cubby("checkpoint", "quiet").stdout.strip())
    quiet.sh("echo kept > synced; sync synced .")
    disk.cut_power()
    assert quiet.sh("cat synced") == "kept\n"
    work.verify_all()


def test_a_full_disk_is_an_error_that_loses_nothing(disk):
    cubby = disk.cubby
    work = Workload(cubby, "--no-history")
    for operation, room in itertools.product(OPERATIONS, [0, 100_000]):
        work.prepare(operation)
        with (disk.root / "filler").open("wb", buffering=0) as filler:
            for size in (1 << 20, 4096):
                with contextlib.suppress(OSError):
                    while True:
                        os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, size)
            filler.truncate(os.fstat(filler.fileno()).st_size - room)
        done = cubby(*work.command(operation), code=None)
        assert done.returncode == 0 or "space" in done.stderr or "full" in done.stderr
        assert done.returncode == 1 or operation != "checkpoint"
        work.note(operation, done.returncode, done.stdout)
        cubby("fsck")
        (disk.root / "filler").unlink()
        work.verify()
    work.verify_all()


def flip_a_bit(path, offset):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 4]), offset)


def test_a_flipped_bit_is_reported_by_name_and_never_restored(fresh, workdir):
    box = Box(fresh, "box")
    data = os.urandom(100_000)
    box.sh("cat > precious; echo fine > other", input=data, text=False)
    fresh("checkpoint", "box", "good")
    box.sh("rm precious")
    (pack,) = (fresh.home / "store/packs").iterdir()
    flip_a_bit(pack, pack.read_bytes().index(data[5000:5020]))
    for command in (["restore", "box", "good"], ["fork", "box@good", "fork"], ["cp", "box@good:precious", "-"]):
        assert "/workspace/precious" in fresh(*command, code=1).stderr
    fresh("export", "box", str(workdir / "file"), code=1)
    assert "/workspace/precious" in fresh("fsck", code=1).stdout
    assert (box.sh("ls"), fresh.names(), list(workdir.iterdir())) == ("other\n", ["box"], [])

    box.sh("cat > again", input=data, text=False)
    fresh("restore", "box", "good")
    assert box.sh("cat precious", text=False) == data
    fresh("fsck")


def box_with_a_damaged_layer(cubby, lines, *, stops=True):
    """Its checkpoint `good` has the file f."""
    cubby.expected_warnings.append("/workspace/f")
    box = Box(cubby, "box")
    box.sh(f"seq {lines} > f")
    cubby("checkpoint", "box", "good")
    cubby("restore", "box", "good")
    cubby("daemon", "stop")
    box.sh("true")
    if stops:
        cubby("stop", "box")
    (cached,) = cubby.home.glob("layers/*/workspace/f")
    flip_a_bit(cached, 100)
    return box


@pytest.mark.parametrize("command", [["restore", "box", "good"], ["fork", "box@good", "fork"], ["ls"]])
@pytest.mark.parametrize(("lines", "restart"), [(1000, False), (1_000_000, True)])
def test_a_damaged_layer_that_is_small_or_inherited_is_never_mounted(fresh, command, lines, restart):
    box = box_with_a_damaged_layer(fresh, lines)
    if restart:
        fresh("daemon", "stop")
    fresh(*command)
    assert Box.existing(fresh, "fork" if "fork" in command else box.name).sh(f"seq {lines} | cmp - f") == ""
    assert "/workspace/f" in (fresh.home / "daemon.log").read_text()
    fresh("fsck")


def test_a_sandbox_on_a_large_damaged_layer_is_stopped_and_told_which_file(fresh):
    box = box_with_a_damaged_layer(fresh, 1_000_000, stops=False)
    fresh("fork", "box@good", "fork", code=None)
    eventually(lambda: fresh.json("inspect", "box")["state"] == "stopped", "the layer to be checked")
    assert "/workspace/f" in box.exec("true", code=125).stderr
    assert box.sh("seq 1000000 | cmp - f") == ""
    fresh("fsck")


def test_a_sandbox_that_stopped_before_its_large_layer_was_checked_is_told_too(fresh):
    box = box_with_a_damaged_layer(fresh, 1_000_000)
    fresh("fork", "box@good", "fork", code=None)
    eventually(lambda: "/workspace/f" in (fresh.home / "daemon.log").read_text(), "the layer to be checked")
    assert "/workspace/f" in eventually(lambda: box.exec("true", code=None).stderr, "the news")
    assert box.sh("seq 1000000 | cmp - f") == ""


def test_fsck_finds_a_layer_that_was_damaged_beneath_a_running_sandbox(fresh):
    box = box_with_a_damaged_layer(fresh, 1000)
    job = box.detach("sleep 1000")
    (cached,) = fresh.home.glob("layers/*.*/workspace/f")
    flip_a_bit(cached, 100)
    assert "/workspace/f" in fresh("fsck", code=1).stdout
    assert "/workspace/f" in fresh("attach", "box", job, code=143).stderr
    assert "/workspace/f" in box.exec("true", code=125).stderr
    assert box.sh("seq 1000 | cmp - f") == ""
    fresh("fsck")


@pytest.mark.parametrize("harm", ["delete", "garble"])
def test_the_index_and_the_layers_are_made_again_from_the_packs(fresh, harm):
    work = Workload(fresh)
    work.run("restore")
    fresh.expected_warnings.append("index")
    fresh("daemon", "stop")
    shutil.rmtree(fresh.home / "layers")
    index = fresh.home / "store/index.db"
    index.unlink() if harm == "delete" else index.write_bytes(b"nonsense" * 1000)
    work.verify()
    work.verify_all()
