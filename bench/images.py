"""Pulling an image, running on one, and running with cached dependencies."""

import contextlib
import io
import json
import socket
import subprocess
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import BIN, BUILD, Comparison, Timer, figure, percentile, running_home, scratch_directory
from latency import CLEAN, program, runc_timer, spaced_and_back_to_back

TOOLS = BUILD.parent / "tools"
DEBIAN = TOOLS / "debian.tar"


def quietly(*command: str | Path) -> None:
    subprocess.run([program(str(command[0])), *command[1:]], env=CLEAN, check=True, capture_output=True)


@contextlib.contextmanager
def registry(directory: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    storage = {"filesystem": {"rootdirectory": str(directory / "registry")}}
    config = {"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{address[1]}"}}
    (directory / "registry.yaml").write_text(json.dumps(config))
    command = [str(TOOLS / "docker-registry"), "serve", str(directory / "registry.yaml")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(address):
                    break
                time.sleep(0.02)
            yield f"localhost:{address[1]}"
        finally:
            server.kill()


def timer_of(once: Callable[[], float]) -> Timer:
    return lambda count, _gap_ms: [once() for _ in range(count)]


def pull(_runs: int) -> Iterator[dict[str, Any]]:
    with scratch_directory() as directory, registry(directory) as server:
        name, layout = f"{server}/debian", directory / "layout"
        quietly("umoci", "init", "--layout", layout)
        quietly("umoci", "new", "--image", layout)
        quietly("umoci", "raw", "add-layer", "--image", layout, DEBIAN)
        copy = ["skopeo", "--insecure-policy", "copy", "--src-tls-verify=false", "--dest-tls-verify=false"]
        quietly(*copy, f"oci:{layout}", f"docker://{name}")

        def ours() -> float:
            with running_home() as home:
                quietly("sync")
                return home.timer("image", "pull", name)(1, 0)[0]

        def theirs() -> float:
            with scratch_directory() as work:
                quietly("sync")
                began = time.perf_counter()
                quietly(*copy, f"docker://{name}", f"oci:{work}/layout:latest")
                quietly("umoci", "raw", "unpack", "--image", work / "layout", work / "root")
                return (time.perf_counter() - began) * 1000

        comparison = Comparison("pull and unpack of Debian", "skopeo and umoci", 1.0)
        yield comparison.measure(timer_of(ours), timer_of(theirs), runs=7, block=1, gap_ms=0).result()


def image(runs: int) -> Iterator[dict[str, Any]]:
    with running_home() as home:
        home.cubby("image", "import", str(DEBIAN), "debian")
        quietly("sync")
        ours, theirs = home.timer("run", "--image", "debian", "--", "true"), home.timer("run", "--", "true")
        yield from spaced_and_back_to_back("run --image", "the host image", 1.2, ours, theirs, runs)


def write_project(project: Path) -> None:
    """1,000 files, one of which is a package of 2,000."""
    for number in range(998):
        path = project / f"src/{number // 50}/{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"module.exports = {number}\n" * 50)
    files = {f"{number}.js": f"// {number}\n" * 100 for number in range(1999)}
    with tarfile.open(project / "local.tgz", "w:gz") as package:
        for name, text in (files | {"package.json": '{"name": "local", "version": "1.0.0"}'}).items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            package.addfile(entry, io.BytesIO(text.encode()))
    (project / "package.json").write_text('{"dependencies": {"local": "file:local.tgz"}}')


def deps(runs: int) -> Iterator[dict[str, Any]]:
    with running_home() as home, scratch_directory() as directory, registry(directory) as server:
        write_project(project := directory / "project")
        command = ["run", "--copy", str(project), "--deps", "--", "true"]
        # The preset must name an index, though nothing is fetched from it.
        environment = home.environment() | {"npm_config_registry": f"http://{server}"}
        subprocess.run([str(BIN / "cubby"), *command], env=environment, check=True, capture_output=True)
        quietly("sync")
        runc = runc_timer(directory / "bundle")
        cached = Comparison("a cached --deps run of 1,000 files", "runc run", 1.0)
        yield cached.measure(home.timer(*command), runc, runs=runs, block=10, gap_ms=30).result()

        edited = []
        for number in range(20):
            (project / "src/0/0.js").write_text(f"// {number}\n")
            edited += home.timer(*command)(1, 100)
        yield figure("the same after an edit of the source", percentile(edited, 0.5), "ms")
