"""runsc and CRIU with nothing around them, as peers."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from harness import BUILD, Timer, scratch_directory, timer_for
from latency import CLEAN, LINKS

RUNTIMES = BUILD.parent / "runtimes"
# Seconds in which every workload has started.
SETTLING = 8


def quietly(command: Sequence[str | Path]) -> None:
    nothing = subprocess.DEVNULL
    subprocess.run(command, stdin=nothing, stdout=nothing, stderr=nothing, env=CLEAN, check=True)


def one_at_a_time(before: Callable[[], object], timer: Timer, after: Callable[[], object] = tuple) -> Timer:
    def run(count: int, gap_ms: int) -> list[float]:
        times = []
        for _ in range(count):
            before()
            time.sleep(gap_ms / 1000)
            times += timer(1, 0)
            after()
        return times

    return run


class Runsc:
    """A bundle with the host's /usr and /etc, and no network device."""

    def __init__(self, directory: Path, command: Sequence[str]) -> None:
        self.directory = directory
        (directory / "rootfs/tmp").mkdir(parents=True)
        for name in LINKS:
            (directory / "rootfs" / name).symlink_to(f"usr/{name}")
        mounts = [
            {"destination": path, "type": "bind", "source": path, "options": ["rbind", "ro"]}
            for path in ("/usr", "/etc")
        ]
        mounts.append({"destination": "/dev/shm", "type": "tmpfs", "source": "none"})
        process = {"args": list(command), "cwd": "/", "env": [f"PATH={CLEAN['PATH']}", "HOME=/tmp"]}
        config = {"ociVersion": "1.0.0", "root": {"path": "rootfs"}, "process": process, "mounts": mounts}
        (directory / "config.json").write_text(json.dumps(config))

    def command(self, *arguments: str) -> list[str]:
        flags = ["--ignore-cgroups", "--network=none", "--overlay2=none"]
        return [str(RUNTIMES / "runsc"), f"--root={self.directory}/state", *flags, *arguments]

    def timer(self, *arguments: str) -> Timer:
        return timer_for(self.command(*arguments), CLEAN)

    def delete(self) -> None:
        quietly(self.command("delete", "--force", "peer"))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        quietly(self.command("run", "--detach", f"--bundle={self.directory}", "peer"))
        try:
            yield
        finally:
            self.delete()


@contextlib.contextmanager
def runsc_restore(command: Sequence[str]) -> Iterator[Timer]:
    with scratch_directory() as directory:
        runsc, image = Runsc(directory, command), f"--image-path={directory}/image"
        with runsc.running():
            time.sleep(SETTLING)
            quietly(runsc.command("checkpoint", "--compression=none", image, "peer"))
        restore = runsc.command("restore", "--detach", f"--bundle={directory}", image, "peer")
        yield one_at_a_time(tuple, stopwatch(restore), runsc.delete)


def stopwatch(command: Sequence[str]) -> Timer:
    """For one that leaves processes behind, which must not hold a pipe of ours."""

    def run(_count: int, _gap_ms: int) -> list[float]:
        began = time.perf_counter()
        quietly(command)
        return [(time.perf_counter() - began) * 1000]

    return run


@contextlib.contextmanager
def criu_restore(command: Sequence[str]) -> Iterator[Timer]:
    """In new namespaces for pids and the network, and on the host's own files."""
    libraries = RUNTIMES / "criu.libs"
    with scratch_directory() as directory:
        criu = [str(libraries / "loader"), "--library-path", str(libraries), str(RUNTIMES / "criu")]
        common = ["-D", str(directory), "--tcp-established", "--file-locks", "--network-lock=nftables"]
        common += ["--manage-cgroups=ignore"]
        script = 'ip link set lo up; "$@"; exit'
        nothing = subprocess.DEVNULL
        command = [word.replace("/dev/shm", str(directory)) for word in command]
        argv = ["unshare", "--pid", "--net", "--fork", "setsid", "sh", "-c", script, "sh", *command]
        environment = CLEAN | {"HOME": str(directory)}
        with subprocess.Popen(argv, stdin=nothing, stdout=nothing, stderr=nothing, cwd="/", env=environment) as parent:
            time.sleep(SETTLING)
            first = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().strip()
            try:
                quietly([*criu, "dump", "-t", first, "--ghost-limit=1G", *common])
            except subprocess.CalledProcessError:
                os.kill(int(first), signal.SIGKILL)
                raise
        pid_file = directory / "pid"

        def end() -> None:
            process = os.pidfd_open(int(pid_file.read_text()))
            signal.pidfd_send_signal(process, signal.SIGKILL)
            select.select([process], [], [])
            os.close(process)
            pid_file.unlink()

        restore = [*criu, "restore", "--restore-detached", f"--pidfile={pid_file}", *common]
        yield one_at_a_time(tuple, stopwatch(restore), end)
