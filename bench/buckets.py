"""A bucket and a fleet. Each benchmark runs in namespaces of its own, with SeaweedFS on loopback."""

import contextlib
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import BUILD, Comparison, Home, figure, running_home, scratch_directory
from latency import spaced_and_back_to_back

TOOLS = BUILD.parent / "tools"
ENDPOINT = "http://127.0.0.1:8333"
KEYS = {"AWS_ACCESS_KEY_ID": "bench", "AWS_SECRET_ACCESS_KEY": "bench-secret"}
CHANGE = ("sh", "-c", "head -c 4096 /dev/urandom > /workspace/25/25")
FILES = 50_000
Results = Iterator[dict[str, Any]]


def until(probe: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not probe():
        if time.monotonic() > deadline:
            raise SystemExit("something that the benchmark waits for has not happened")
        time.sleep(0.1)


def start(*command: str | Path) -> None:
    subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def start_store(directory: Path) -> None:
    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 8333)) == 0

    pair = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
    identity = {"name": "bench", "credentials": [pair], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = "-ip=127.0.0.1 -s3 -master.peers=none -volume.max=100 -master.volumeSizeLimitMB=4000"
    start(
        TOOLS / "seaweedfs/bin/weed", "server", f"-dir={directory}", f"-s3.config={directory}/s3.json", *options.split()
    )
    until(listens)


@contextlib.contextmanager
def joined(prefix: str, config: str = "") -> Iterator[Home]:
    with running_home(f"remote: {{url: 's3://bench/{prefix}', endpoint: '{ENDPOINT}'}}\n{config}", KEYS) as home:
        yield home


def counts(home: Home) -> tuple[int, int]:
    status = json.loads(home.cubby("remote", "status", "--json"))
    return status["requests"], status["sent_bytes"]


def fill(home: Home, name: str, size: int, *options: str) -> None:
    script = f"""import os
for number in range({FILES}):
    os.makedirs(str(number // 500), exist_ok=True)
    open(f"{{number // 500}}/{{number % 500}}", "wb").write(os.urandom({size}))"""
    home.cubby("create", name, *options)
    home.cubby("exec", name, "--", "python3", "-c", script)


def remote(runs: int) -> Results:
    def checkpoints(home: Home) -> Callable[[int, int], list[float]]:
        def run(count: int, gap_ms: int) -> list[float]:
            times = []
            for _ in range(count):
                home.cubby("exec", "files", "--", *CHANGE)
                times += home.timer("checkpoint", "files")(1, gap_ms)
            return times

        return run

    with joined("remote") as home, running_home() as plain:
        for one in (home, plain):
            one.cubby("create", "box")
            fill(one, "files", 200, "--no-history")
            one.cubby("checkpoint", "files")
        home.cubby("push", "files")
        os.sync()
        timers = [one.timer("exec", "box", "--", "true") for one in (home, plain)]
        yield from spaced_and_back_to_back("exec with a remote", "without", 1.05, timers[0], timers[1], runs * 3)
        comparison = Comparison("checkpoint with a remote", "without", 1.05)
        # Each waits for the disk, and over 300 runs two like homes differ by as much as the target allows.
        yield comparison.measure(checkpoints(home), checkpoints(plain), runs=runs * 5, block=100, gap_ms=0).result()

        home.cubby("push", "files")
        costs = []
        for _ in range(runs):
            before = counts(home)
            home.cubby("exec", "files", "--", *CHANGE)
            home.cubby("checkpoint", "files", "--sync")
            costs.append([now - then for now, then in zip(counts(home), before, strict=True)])
        requests, sizes = ([cost[at] for cost in costs] for at in (0, 1))
        for name, pick in (("median", statistics.median), ("mean", statistics.mean), ("most", max)):
            yield figure(f"a change of 4 KiB, {name}", pick(sizes) / 1024, "KiB", 64)
            yield figure(f"a change of 4 KiB, {name}", pick(requests), "requests", 4)
        yield figure("changes of 4 KiB that took over 64 KiB", sum(size > 65536 for size in sizes), f"of {runs}")


def transfer(_: int) -> Results:
    def timed(times: list[float], step: Callable[..., object], *arguments: str) -> None:
        os.sync()
        began = time.perf_counter()
        step(*arguments)
        times.append((time.perf_counter() - began) * 1000)

    def restic(*arguments: str) -> None:
        command = [f"{TOOLS}/restic/bin/restic", "--quiet", "--no-cache", "--repo", *arguments]
        subprocess.run(command, env=KEYS | {"RESTIC_PASSWORD": "bench"}, stdout=subprocess.DEVNULL, check=True)

    def pull(home: Home) -> None:
        home.cubby("pull", "files", "--force")
        home.cubby("exec", "files", "--", "test", "-s", "99/499")

    push = Comparison("push of 1 GiB in 50,000 files", "restic backup", 1.0)
    back = Comparison("pull, until a command has run", "restic restore", 1.0)
    for lap in range(3):
        with joined(f"lap-{lap}") as first, joined(f"lap-{lap}") as second, scratch_directory() as restored:
            fill(first, "files", (1 << 30) // FILES, "--no-history")
            (files,) = first.path.glob("sandboxes/*/root/upper/workspace")
            repository = f"s3:{ENDPOINT}/bench/restic-{lap}"
            restic(repository, "init")
            timed(push.theirs, restic, repository, "backup", str(files))
            timed(push.ours, first.cubby, "push", "files")
            first.cubby("daemon", "stop")
            timed(back.theirs, restic, repository, "restore", "latest", "--target", str(restored))
            timed(back.ours, lambda home=second: pull(home))
    yield from (push.result(), back.result())


def start_kubernetes(directory: Path) -> None:
    """Its API alone, with the endpoints of two pods."""
    programs, key, certificate = TOOLS / "kubernetes/bin", directory / "key.pem", directory / "ca.crt"
    subject = ["-subj", "/CN=api", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        ["openssl", "req", "-x509", "-nodes", *subject, "-keyout", key, "-out", certificate], capture_output=True
    )
    for name, text in (("token", "bench"), ("tokens", "bench,bench,1"), ("namespace", "default")):
        (directory / name).write_text(text)
    start(programs / "etcd", "--data-dir", directory / "etcd")
    options = {"etcd-servers": "http://127.0.0.1:2379", "bind-address": "127.0.0.1", "advertise-address": "192.0.2.1"}
    options |= {
        "tls-cert-file": str(certificate),
        "token-auth-file": f"{directory}/tokens",
        "service-account-issuer": "it",
    }
    options |= dict.fromkeys(
        ["tls-private-key-file", "service-account-key-file", "service-account-signing-key-file"], str(key)
    )
    start(programs / "kube-apiserver", *(f"--{name}={value}" for name, value in options.items()))
    endpoints = [{"addresses": [f"192.0.2.{n}"], "targetRef": {"name": f"pod-{n}"}} for n in (2, 3)]
    metadata = {"name": "bench", "labels": {"kubernetes.io/service-name": "bench"}}
    wanted = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4"}
    text = json.dumps(wanted | {"metadata": metadata, "endpoints": endpoints})
    command = [f"{programs}/kubectl", "--server=https://127.0.0.1:6443", f"--certificate-authority={certificate}"]
    command += ["--token=bench", f"--cache-dir={directory}/cache", "create", "--validate=false", "-f", "-"]
    until(lambda: subprocess.run(command, input=text, text=True, capture_output=True).returncode == 0)


def daemon_cpu_ms(home: Home) -> float:
    fields = Path(f"/proc/{home.daemon_pid()}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) * 1000 / os.sysconf("SC_CLK_TCK")


def measure_uploads(home: Home) -> Results:
    names, laps = [f"busy-{number}" for number in range(8)], 50

    def work(name: str) -> None:
        for _ in range(laps):
            home.cubby("exec", name, "--", "sh", "-c", "head -c 4096 /dev/urandom > file")
            home.cubby("checkpoint", name, "--sync")

    for name in names:
        home.cubby("create", name)
    with ThreadPoolExecutor(len(names)) as threads:
        began, cpu = time.perf_counter(), daemon_cpu_ms(home)
        list(threads.map(work, names))
        took, cpu = time.perf_counter() - began, daemon_cpu_ms(home) - cpu
    yield figure("changes that are made and uploaded, by 8 sandboxes", len(names) * laps / took, "a second")
    yield figure("the daemon's CPU for each", cpu / len(names) / laps, "ms")
    home.cubby("rm", *names)


def forward(runs: int) -> Results:
    with scratch_directory() as account, contextlib.ExitStack() as stack:
        start_kubernetes(account)
        (account / "key").write_bytes(os.urandom(32))
        holder, door = (
            stack.enter_context(
                joined(
                    "fleet",
                    f"secrets_key_file: {account}/key\nfleet: {{service: bench, pod: pod-{n}, account: {account}, "
                    f"api: 'https://127.0.0.1:6443', link: '192.0.2.{n}:7444', capacity: {capacity}}}",
                )
            )
            for n, capacity in ((2, 1000), (3, 1))
        )
        door.cubby("create", "first")
        door.cubby("create", "second")
        time.sleep(3)
        holder.cubby("create", "box")
        assert json.loads(holder.cubby("inspect", "box", "--json"))["remote"]["node"].count("pod-2")
        far, near = (home.timer("exec", "box", "--", "true") for home in (door, holder))
        yield from spaced_and_back_to_back("exec through another node", "on its own", 2.0, far, near, runs)


def measure_collection() -> Results:
    """The packs are empty, and are written through SeaweedFS's filer."""
    count = 20_000

    def write(numbers: range) -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", 8888)) as filer:
            for number in numbers:
                filer.request("PUT", f"/buckets/bench/litter/packs/small/{2 * number:016x}", b"x")
                filer.getresponse().read()

    with running_home("", KEYS) as home, ThreadPoolExecutor(4) as threads:
        home.cubby("remote", "set", "s3://bench/litter", "--endpoint", ENDPOINT, "--grace", "1s")
        list(threads.map(write, (range(first, count, 4) for first in range(4))))
        for step in ("condemned", "deleted"):
            time.sleep(3)
            began = time.perf_counter()
            assert json.loads(home.cubby("remote", "gc", "--json"))[f"{step}_packs"] == count
            yield figure(f"packs that a collection has {step}", count / (time.perf_counter() - began), "a second")


def node(_: int) -> Results:
    """What the estimate for a million sandboxes rests on."""
    with joined("busy") as home:
        yield from measure_uploads(home)
    yield from measure_collection()
    count = 20
    with joined("life") as first, joined("life") as second:
        names = [f"box-{number}" for number in range(count)]

        def cost(home: Home, what: str, *commands: Callable[[str], list[str]]) -> Results:
            before, began = counts(home), time.perf_counter()
            for name in names:
                for command in commands:
                    home.cubby(*command(name))
            took = (time.perf_counter() - began) * 1000
            until(lambda: json.loads(home.cubby("remote", "status", "--json"))["behind"] == 0)
            requests, size = (now - then for now, then in zip(counts(home), before, strict=True))
            yield figure(what, took / count, "ms")
            yield figure(what, requests / count, "requests")
            yield figure(what, size / count / 1024, "KiB sent")

        sleeper = ["--detach", "--may-sleep", "--", "python3", "-c", "import time; time.sleep(1e6)"]
        yield from cost(
            first, "create", lambda name: ["create", name, "--isolation", "gvisor"], lambda name: ["push", name]
        )
        for name in names:
            first.cubby("exec", name, *sleeper)
        time.sleep(3)
        yield from cost(first, "hibernate Python and upload", lambda name: ["sleep", name], lambda name: ["push", name])
        first.cubby("daemon", "stop")
        yield from cost(second, "resume on another node", lambda name: ["pull", name], lambda name: ["wake", name])
        yield from cost(second, "remove", lambda name: ["rm", name])


def apart(name: str) -> Callable[[int], Results]:
    def run(runs: int) -> Results:
        script = 'mount -t tmpfs none /tmp; ip link set lo up; ip route add local 192.0.2.0/24 dev lo; exec "$@"'
        command = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with scratch_directory() as store:
            command += ["sh", "-ec", script, "sh", sys.executable, "-B", __file__, name, str(runs), str(store)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
                yield from map(json.loads, child.stdout or [])
        if child.returncode != 0:
            raise SystemExit(f"{name} failed; it needs root")

    return run


if __name__ == "__main__":
    start_store(Path(sys.argv[3]))
    chosen = {"remote": remote, "transfer": transfer, "forward": forward, "node": node}[sys.argv[1]]
    for result in chosen(int(sys.argv[2])):
        print(json.dumps(result), flush=True)
