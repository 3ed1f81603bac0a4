"""What Cubby adds to the time of E2B's SDKs, and how it bears many of them."""

import contextlib
import json
import shutil
import socketserver
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import BUILD, Comparison, Timer, figure, parse_times, percentile, running_home, scratch_directory

HERE = Path(__file__).resolve().parent
TOOLS = BUILD.parent / "tools"
SDKS = ("sync", "async", "JavaScript")
CROWD = 200
CROWD_SECONDS = 60

# Takes what sdk_client.py reads.
Client = Callable[[int, int, int, int], list[float]]


def answer(status: int, content_type: str, body: bytes) -> bytes:
    return (
        f"HTTP/1.1 {status} OK\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    )


def frame(flags: int, message: dict[str, Any]) -> bytes:
    text = json.dumps(message).encode()
    return bytes([flags]) + len(text).to_bytes(4) + text


class Nothing(socketserver.StreamRequestHandler):
    """Answers as E2B would, and does none of it."""

    disable_nagle_algorithm = True
    made = {"sandboxID": "none", "templateID": "base", "clientID": "none", "envdVersion": "0.6.13"}  # noqa: RUF012
    events = ({"start": {"pid": 2}}, {"data": {"stdout": "aGVyZQo="}}, {"end": {"exited": True}})
    created = answer(201, "application/json", json.dumps(made).encode())
    ran = answer(200, "application/connect+json", b"".join(frame(0, {"event": one}) for one in events) + frame(2, {}))

    def handle(self) -> None:
        while first := self.rfile.readline():
            headers = dict(line.lower().strip().split(b": ", 1) for line in iter(self.rfile.readline, b"\r\n"))
            self.rfile.read(int(headers.get(b"content-length", 0)))
            while b"transfer-encoding" in headers and len(self.rfile.read(int(self.rfile.readline(), 16) + 2)) > 2:
                pass
            if first.startswith(b"DELETE"):
                self.wfile.write(b"HTTP/1.1 204 OK\r\n\r\n")
            else:
                self.wfile.write(self.ran if b"/process" in first else self.created)


@contextlib.contextmanager
def idle_server() -> Iterator[str]:
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Nothing) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def client_of(sdk: str, variables: dict[str, str]) -> Iterator[Client]:
    with scratch_directory() as directory:
        command = [str(BUILD.parent / "venv/bin/python"), "-B", str(HERE / "sdk_client.py"), sdk]
        if sdk == "JavaScript":
            # A module finds packages only beside itself.
            (directory / "node_modules").symlink_to(TOOLS / "clients/node_modules")
            command = [str(TOOLS / "node/bin/node"), str(shutil.copy(HERE / "sdk_client.mjs", directory))]
        with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:

            def ask(*numbers: int) -> list[float]:
                print(*numbers, file=run.stdin, flush=True)
                return parse_times(run.stdout.readline() if run.stdout else "")

            yield ask


def one_at_a_time(client: Client) -> Timer:
    def run(count: int, gap_ms: int) -> list[float]:
        times = client(1, count, gap_ms, 3600)
        if len(times) < count or min(times) < 0:
            raise SystemExit("a call of the SDK failed")
        return times

    return run


def e2b(runs: int) -> Iterator[dict[str, Any]]:
    with running_home() as home, idle_server() as url:
        variables = json.loads(home.cubby("e2b", "env", "--json"))
        idle = variables | {name: url for name in variables if name.endswith("_URL")}
        for sdk in SDKS:
            with client_of(sdk, variables) as ours, client_of(sdk, idle) as theirs:
                for client in (ours, theirs):
                    one_at_a_time(client)(50, 0)
                lives = Comparison(f"create, run and kill, {sdk} SDK", "a server that does nothing", None)
                plain: list[float] = []
                for _ in range(max(1, runs // 30)):
                    lives.measure(one_at_a_time(ours), one_at_a_time(theirs), runs=30, block=10, gap_ms=30)
                    plain += home.timer("run", "--", "true")(30, 30)
            yield lives.result()
            added, usual = percentile(lives.ours, 0.5) - percentile(lives.theirs, 0.5), percentile(plain, 0.5)
            yield figure(f"what Cubby adds: {added:.2f} ms", added / usual, f"times `run`, {usual:.2f} ms", 2.0)


def resident_mib(pid: int) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) / 1024


def crowd(_runs: int) -> Iterator[dict[str, Any]]:
    with running_home() as home, ThreadPoolExecutor() as pool:
        variables, pid = json.loads(home.cubby("e2b", "env", "--json")), home.daemon_pid()
        with client_of("async", variables) as python, client_of("JavaScript", variables) as node:
            work = [pool.submit(client, CROWD // 2, 10**9, 0, CROWD_SECONDS) for client in (python, node)]
            memory = []
            for _ in range(CROWD_SECONDS):
                time.sleep(1)
                memory.append(resident_mib(pid))
            times = [one for part in work for one in part.result()]
        yield figure(f"lives of {CROWD} clients in {CROWD_SECONDS} s", len(times), "sandboxes")
        yield figure("their median", percentile(times, 0.5), "ms")
        yield figure("of those, failed", sum(one < 0 for one in times), "sandboxes", 0)
        quarter = CROWD_SECONDS // 4
        early, late = percentile(memory[quarter : 2 * quarter], 0.5), percentile(memory[-quarter:], 0.5)
        yield figure(f"the daemon's memory, from {early:.1f} to {late:.1f} MiB", late / early, "times", 1.1)
