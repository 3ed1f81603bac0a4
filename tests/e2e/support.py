"""Drives Cubby as a user does: through its programs and its socket."""

import contextlib
import http.client
import json
import os
import select
import signal
import socket
import subprocess
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PATIENCE = 60
OVERLAYFS_MAGIC = "794c7630"
# What the root of a sandbox is, on a kernel of its own: gVisor's gofer, or FUSE.
SERVED_MAGIC = {"gvisor": "1021997", "microvm": "65735546"}
# The size of a process then says more about the sanitizer's allocator than about the program.
SANITIZED = "ASAN_OPTIONS" in os.environ


def eventually(probe, what):
    """Waits for `probe` to give something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


def size_of(path):
    """Bytes of disk."""
    return int(subprocess.run(["du", "-sB1", path], capture_output=True).stdout.split()[0])


def write(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data.encode() if isinstance(data, str) else data)


def as_lines(changes):
    return [f"{change['change'][0].upper()} {change['path']}" for change in changes]


def metrics_of(cubby):
    """As Prometheus's own parser reads them."""
    found = {}
    for family in text_string_to_metric_families(cubby.api("GET", "/metrics").decode()):
        for sample in family.samples:
            labels = ",".join(f'{name}="{value}"' for name, value in sample.labels.items())
            found[sample.name + (labels and f"{{{labels}}}")] = sample.value
    return found


def descendants(pid):
    children = []
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, file.read_text().split())
    return [process for child in children for process in (child, *descendants(child))]


def name_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text().strip()
    return ""


def guests_of(name):
    """For a sandbox whose name is unique on this machine. It need not descend from the present daemon."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_guest = name_of(process.name) == "cubby-guest" and (process / "status").read_text().count("\t1\nNSpgid")
            if is_guest and (process / "root/run/cubby/hostname").read_text() == f"{name}\n":
                found.append(int(process.name))
    return found


class Processes:
    """Holds processes by pidfd, so that a pid that is used again is never signalled."""

    def __init__(self, pids):
        self.fds = []
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                self.fds.append(os.pidfd_open(pid))

    def kill(self):
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for fd in self.fds:
                with contextlib.suppress(ProcessLookupError):
                    signal.pidfd_send_signal(fd, number)
        self.wait()

    def wait(self):
        for fd in self.fds:
            poll = select.poll()
            poll.register(fd, select.POLLIN)
            assert poll.poll(PATIENCE * 1000), "a process is still running"
            os.close(fd)
        self.fds = []


class Client(subprocess.Popen):
    def __exit__(self, failure, *details):
        if failure:
            self.kill()  # or a test that has failed would wait for it
        return super().__exit__(failure, *details)


class Connection(http.client.HTTPConnection):
    def __init__(self, home):
        super().__init__("cubby", timeout=PATIENCE)
        self.home = home

    def connect(self):
        directory = os.open(self.home, os.O_PATH)
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(f"/proc/self/fd/{directory}/cubby.sock")
        os.close(directory)


class Cubby:
    """One CUBBY_HOME. `wrapper` is a command that runs the client as another user."""

    def __init__(self, program, home, wrapper=(), uid=None):
        self.tier = "container"
        self.program = program
        self.home = home
        self.wrapper = list(wrapper)
        self.uid = os.geteuid() if uid is None else uid
        kept = ("ASAN_OPTIONS", "UBSAN_OPTIONS", *(() if wrapper else ("XDG_RUNTIME_DIR",)))
        self.env = {name: os.environ[name] for name in kept if name in os.environ}
        self.env |= {"CUBBY_HOME": str(home), "PATH": SYSTEM_PATH, "HOME": str(home.parent)}
        # KVM may be missing, or may open and then run no guest.
        self.env["CUBBY_MICROVM_ACCEL"] = os.environ.get("CUBBY_MICROVM_ACCEL", "tcg")
        self.expected_warnings = []

    def argv(self, *arguments):
        return [*self.wrapper, self.program, *arguments]

    def __call__(self, *arguments, code=0, env=None, **options):
        """Runs the client, and checks its exit code unless `code` is None."""
        options = {"text": True, "cwd": "/", "timeout": PATIENCE * 2} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(self.argv(*arguments), env=self.env | (env or {}), capture_output=True, **options)
        assert code in (None, done.returncode), f"exit code {done.returncode}: {done.stderr!r}"
        return done

    def json(self, command, *arguments, **options):
        words = command.split()
        return json.loads(self(*words, "--json", *arguments, **options).stdout)

    def popen(self, *arguments, env=None, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return Client(self.argv(*arguments), env=self.env | (env or {}), cwd="/", **(streams | options))

    def request(self, method, path, body=None, headers=None):
        connection = Connection(self.home)
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # refused before all of it was sent
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        return connection.getresponse()

    def api(self, method, path, body=None, status=200, headers=None):
        with self.request(method, path, body, headers) as response:
            data = response.read()
        assert response.status == status, data
        return json.loads(data) if response.getheader("Content-Type") == "application/json" else data

    def status(self):
        return self.json("daemon start")

    def processes(self, name=None):
        """The daemon and all that it has started, or those of them called `name`."""
        pid = self.status()["pid"]
        return [process for process in (pid, *descendants(pid)) if name in (None, name_of(process))]

    def kill_daemon(self):
        Processes([self.status()["pid"]]).kill()

    @contextlib.contextmanager
    def daemon_paused(self):
        daemon = os.pidfd_open(self.status()["pid"])
        signal.pidfd_send_signal(daemon, signal.SIGSTOP)
        try:
            yield
        finally:
            signal.pidfd_send_signal(daemon, signal.SIGCONT)
            os.close(daemon)

    def configure(self, text):
        """Before the daemon starts."""
        self.home.mkdir(mode=0o700, exist_ok=True)
        if self.tier != "container":
            text += f"\ndefault_isolation: {self.tier}\n"
        if self.tier == "microvm":
            text += "key_isolation: microvm\n"
        (self.home / "config.yaml").write_text(text)
        os.chown(self.home, self.uid, -1)

    def on_host(self, script, directory):
        """Runs a script outside any sandbox, as whoever runs Cubby."""
        identity = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
        command = [*self.wrapper, "sh", "-ec", script]
        return subprocess.check_output(command, cwd=directory, env=self.env | identity, text=True)

    def names(self):
        return self("ls", "--quiet").stdout.split()

    def shut_down(self):
        """Stops the daemon, and checks that it left nothing and complained of nothing."""
        running = self("daemon", "status", code=None).returncode == 0
        processes = Processes(self.processes() if running else [])
        listed = self.home / "cgroups"
        self("daemon", "stop")
        processes.wait()
        assert not [
            group for group in (listed.read_text().split("\n") if listed.exists() else []) if os.path.isdir(group)
        ]
        assert str(self.home) not in Path("/proc/self/mountinfo").read_text()
        log = self.home / "daemon.log"
        for line in log.read_text().splitlines() if log.exists() else []:
            assert " info: " in line or any(expected in line for expected in self.expected_warnings), log.read_text()


class Box:
    """A sandbox that has been shown to be apart from the host, so that a test may wreck it."""

    def __init__(self, cubby, name, *options, **create_options):
        self.notes = cubby("create", name, *options, **create_options).stderr
        self.adopt(cubby, name)

    @classmethod
    def existing(cls, cubby, name):
        """It runs nothing, so the sandbox must not be wrecked."""
        box = cls.__new__(cls)
        box.cubby, box.name, box.path = cubby, name, f"/v1/sandboxes/{name}"
        return box

    def adopt(self, cubby, name):
        self.cubby, self.name, self.path = cubby, name, f"/v1/sandboxes/{name}"
        if magic := SERVED_MAGIC.get(cubby.json("inspect", name)["isolation"]):
            assert self.sh("cat /proc/1/comm; stat -f -c %t /").split() == ["cubby-guest", magic]
            return
        kinds = ("mnt", "pid", "net", "user")
        # It prints nothing that differs from one machine to the next, so that it replays.
        script = "".join(
            f"it=$(readlink /proc/self/ns/{kind}); [ $it != '{os.readlink(f'/proc/self/ns/{kind}')}' ]; "
            for kind in kinds
        )
        assert self.sh(script + "stat -L -f -c %t / /bin").split() == [OVERLAYFS_MAGIC] * 2

    def exec(self, *command, options=(), **run_options):
        return self.cubby("exec", self.name, *options, "--", *command, **run_options)

    def sh(self, script, *options, **run_options):
        return self.exec("sh", "-ec", script, options=options, **run_options).stdout

    def result(self, script, *options):
        return json.loads(self.sh(script, "--json", *options, code=None))

    def detach(self, script, *options):
        return self.sh(script, "--detach", *options).strip()

    def popen(self, script, *options, **popen_options):
        return self.cubby.popen("exec", self.name, *options, "--", "sh", "-ec", script, **popen_options)

    def count(self, program):
        """How many processes run `program`."""
        return self.sh("cat /proc/[0-9]*/comm 2>/dev/null || true").split().count(program)

    def job(self, job):
        return self.cubby.api("GET", f"{self.path}/jobs/{job}")

    def state(self):
        return self.cubby.api("GET", self.path)["state"]

    def last_jobs(self, count):
        return [job["job"] for job in self.cubby.api("GET", f"{self.path}/jobs?last={count}")]

    def guest_root(self):
        """The sandbox's files, as the host reaches them."""
        roots = [Path(f"/proc/{pid}/root") for pid in self.cubby.processes("cubby-guest")]
        roots += [Path(f"/proc/{pid}/root/bundle/root") for pid in self.cubby.processes("cubby-warden")]
        names = [root / "run/cubby/hostname" for root in roots]
        return next(name.parents[2] for name in names if name.exists() and name.read_text() == f"{self.name}\n")

    def fork(self, name):
        self.cubby("fork", self.name, name)
        fork = self.existing(self.cubby, name)
        fork.adopt(self.cubby, name)
        return fork

    def history(self):
        return self.cubby.json("history", self.name)

    def changed(self, script):
        result = self.result(script)
        assert result["exit_code"] == 0, result["stderr"]
        return as_lines(result["changed"])

    def diff(self, *references):
        return self.cubby("diff", self.name, *references).stdout.splitlines()

    def saved(self, path):
        """A file's contents in the last checkpoint."""
        return self.cubby("cp", f"{self.name}@{self.history()[-1]['id']}:{path}", "-").stdout
