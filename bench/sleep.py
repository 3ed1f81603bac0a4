"""gVisor, pools, saved memory and sleep."""

import contextlib
import json
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import Comparison, Home, figure, percentile, running_home, scratch_directory
from runtimes import Runsc, criu_restore, one_at_a_time, runsc_restore

Results = Iterator[dict[str, Any]]

TIERS = ("container", "gvisor")
SERVE = "import http.server as h; h.HTTPServer(('127.0.0.1', 9000), h.SimpleHTTPRequestHandler).serve_forever()"
# Each listens on port 9000.
WORKLOADS = {
    "Python with 200 MiB": ["python3", "-c", f"import os; held = os.urandom(200 << 20); {SERVE}"],
    "Python with numpy": ["python3", "-c", f"import numpy; {SERVE}"],
    "a Node server": ["node", "-e", "require('http').createServer((_, out) => out.end('ok')).listen(9000)"],
    "Chromium": ["python3", "-c", (Path(__file__).parent.parent / "examples/browser/screenshots.py").read_text()],
}
UNSAVEABLE = {
    "container": "import os; f = os.memfd_create('p'); os.write(f, open('/bin/sleep', 'rb').read())\n"
    "os.execve(f, ['sleep', '9999'], {})",
    "gvisor": "import os, time; f = open('gone', 'w'); os.remove('gone'); time.sleep(9999)",
}


def serve(home: Home, name: str, tier: str, command: list[str]) -> None:
    home.cubby("create", name, "--isolation", tier)
    home.cubby("service", "add", name, "work", "--port=9000", "--", *command)


def put_to_sleep(home: Home, name: str, state: str = "hibernated") -> None:
    (sandbox,) = json.loads(home.cubby("sleep", name, "--json", quiet=True))
    if sandbox["state"] != state:
        raise SystemExit(f"{name} is {sandbox['state']}: {sandbox['sleep_problem']}")


def gauge(home: Home, name: str) -> float:
    return sum(float(line.split()[-1]) for line in home.cubby("metrics").splitlines() if line.startswith(name))


def gvisor(runs: int) -> Results:
    with running_home() as home, scratch_directory() as short, scratch_directory() as long:
        home.cubby("create", "box", "--isolation=gvisor")
        peer = Runsc(long, ["sleep", "9999"])
        with peer.running():
            ours, theirs = home.timer("exec", "box", "--", "true"), peer.timer("exec", "peer", "/bin/true")
            for name, gap in (("30 ms apart", 30), ("back to back", 0)):
                comparison = Comparison(f"exec on gVisor, {name}", "runsc exec", 0.25)
                yield comparison.measure(ours, theirs, runs=runs // 3, block=10, gap_ms=gap).result()

        theirs = Runsc(short, ["/bin/true"]).timer("run", f"--bundle={short}", "peer")
        comparison = Comparison("run on gVisor with no pool", "runsc run", None)
        ours = home.timer("run", "--isolation=gvisor", "--", "true")
        yield comparison.measure(ours, theirs, runs=runs // 15, block=5, gap_ms=100).result()
        for name, command in {"nothing": [], **WORKLOADS}.items():
            if command:
                home.cubby("rm", "box")
                serve(home, "box", "gvisor", command)
            home.cubby("pool", "set", "warm", "--from=box", "--size=2")
            home.cubby("stop", "box")

            def await_refill() -> None:
                while json.loads(home.cubby("pool", "ls", "--json"))[0]["ready"] < 2:
                    time.sleep(0.1)

            ours = one_at_a_time(await_refill, home.timer("run", "--pool=warm", "--", "true"), await_refill)
            comparison = Comparison(f"first command from a gVisor pool of {name}", "runsc run", 0.1)
            yield comparison.measure(ours, theirs, runs=runs // 15, block=5, gap_ms=100).result()


def frozen(runs: int) -> Results:
    for tier in TIERS:
        with running_home() as home:
            home.cubby("create", "box", "--isolation", tier)
            home.cubby("exec", "box", "--detach", "--", "python3", "-c", UNSAVEABLE[tier])
            time.sleep(1)
            awake = home.timer("exec", "box", "--", "true")
            ours = one_at_a_time(lambda: put_to_sleep(home, "box", "frozen"), awake)
            comparison = Comparison(f"wake from frozen on {tier}", "an exec", 2.0)
            yield comparison.measure(ours, awake, runs=runs // 6, block=10, gap_ms=100).result()


def wake_one(tier: str, name: str, runs: int) -> Results:
    peer, restore = ("CRIU restore", criu_restore) if tier == "container" else ("runsc restore", runsc_restore)
    with running_home() as home, restore(WORKLOADS[name]) as theirs:
        serve(home, "box", tier, WORKLOADS[name])
        time.sleep(3)
        first = json.loads(home.cubby("checkpoint", "box", "--memory", "--json"))["stored_bytes"]
        time.sleep(1)
        second = json.loads(home.cubby("checkpoint", "box", "--memory", "--json"))["stored_bytes"]
        yield figure(f"a second snapshot of {name} on {tier}, after {first >> 20} MiB", 100 * second / first, "%", 5)

        reply = home.timer("exec", "box", "--", "true")
        ours = one_at_a_time(lambda: put_to_sleep(home, "box"), reply)
        comparison = Comparison(f"wake {name} on {tier}", peer, 1.25)
        yield comparison.measure(ours, theirs, runs=runs // 30, block=5, gap_ms=200).result()

        def sleep_with_no_copy() -> None:
            put_to_sleep(home, "box")
            for copy in home.path.glob("memory/*/*"):
                shutil.rmtree(copy, ignore_errors=True)
            for pack in home.path.glob("store/packs/*"):
                with contextlib.suppress(FileNotFoundError), pack.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

        cold = one_at_a_time(sleep_with_no_copy, reply)(3, 200)
        yield figure(f"wake {name} on {tier}, from packs on the disk", percentile(cold, 0.5), "ms")


def wake(runs: int) -> Results:
    for name in WORKLOADS:
        for tier in TIERS:
            yield from wake_one(tier, name, runs)


def multiply(home: Home, count: int) -> None:
    """Gives the stopped daemon's one sandbox twins, as if each had been made and put to sleep."""
    with contextlib.closing(sqlite3.connect(home.path / "catalog.db")) as catalog, catalog:
        catalog.row_factory = sqlite3.Row
        sandbox = dict(catalog.execute("SELECT * FROM sandboxes WHERE name = 'box'").fetchone())
        head = dict(catalog.execute("SELECT * FROM checkpoints WHERE id = ?", [sandbox["head"]]).fetchone())
        job = dict(catalog.execute("SELECT * FROM jobs WHERE status = 'running'").fetchone())
        for number in range(catalog.execute("SELECT count(*) FROM sandboxes").fetchone()[0], count):
            twin = f"t{number:011}"
            (home.path / "sandboxes" / twin).mkdir()
            for table, row in (
                ("sandboxes", sandbox | {"id": twin, "name": twin, "directory": twin, "head": twin}),
                ("checkpoints", head | {"number": None, "id": twin, "sandbox": twin}),
                ("jobs", job | {"sandbox": twin}),
            ):
                catalog.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", list(row.values()))


def sleepers(_runs: int) -> Results:
    with scratch_directory() as path:
        home, times = Home(path), {}
        try:
            serve(home, "box", "gvisor", WORKLOADS["Python with numpy"])
            put_to_sleep(home, "box")
            for count in (1000, 10_000):
                home.cubby("daemon", "stop")
                multiply(home, count)
                start = one_at_a_time(lambda: home.cubby("daemon", "stop"), home.timer("daemon", "start"))(3, 0)
                times[count] = {"daemon start": percentile(start, 0.5), "ls": percentile(home.timer("ls")(5, 0), 0.5)}
            home.cubby("exec", "t00000005000", "--", "curl", "-s", "localhost:9000")
            for name, ms in times[10_000].items():
                yield figure(f"{name} with 10,000 asleep", ms, "ms")
                yield figure(f"{name} with 10,000 asleep, against 1,000", ms / times[1000][name], "x", 10)
            peak = Path(f"/proc/{home.daemon_pid()}/status").read_text().split("VmHWM:")[1].split()[0]
            yield figure("the daemon's peak with 10,000 asleep", int(peak) / 1024, "MiB", 200)
        finally:
            home.cubby("daemon", "stop")


def idle_agents(_runs: int) -> Results:
    """Each agent works for 12 s in every 240 s, and has a Python with numpy running all along."""
    count, period, work = 100, 240, 12
    for idle in ("off", "10s"):
        with running_home() as home:
            home.cubby("create", "box", "--isolation=gvisor", "--idle", idle)
            home.cubby("service", "add", "box", "work", "--port=9000", "--", *WORKLOADS["Python with numpy"])
            names = home.cubby("fork", "box", "agent", "--memory", f"--count={count}").split()
            home.cubby("rm", "box")
            while idle != "off" and gauge(home, "cubby_sandbox_memory_bytes") > 0:
                time.sleep(1)
            began = time.monotonic()

            def act(number: int, home: Home = home, names: list[str] = names, began: float = began) -> None:
                time.sleep(max(0, began + number * period / count - time.monotonic()))
                home.cubby("exec", names[number], "--", "sleep", str(work))

            with ThreadPoolExecutor(count) as agents:
                done, samples = agents.map(act, range(count)), []
                while time.monotonic() < began + period:
                    samples.append(gauge(home, "cubby_sandbox_memory_bytes"))
                    time.sleep(2)
                list(done)
            gib_seconds = sum(samples) / len(samples) * period / (1 << 30)
            yield figure(f"100 agents, 95% idle, for {period} s with --idle {idle}", gib_seconds, "GiB s")
