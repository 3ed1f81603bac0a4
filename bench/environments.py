"""Environments with PostgreSQL."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from density import available_mib
from harness import Comparison, Home, Timer, figure, running_home, scratch_directory
from runtimes import one_at_a_time

Results = Iterator[dict[str, Any]]

BILLING = Path(__file__).resolve().parent.parent / "examples/billing"
SEED = """CREATE TABLE invoices AS SELECT n AS id, md5(n::text) AS customer FROM generate_series(1, 100000) n;
CREATE INDEX ON invoices (customer);"""
QUERY = "SELECT customer FROM invoices LIMIT 1"
DATABASE = """
name: bench
services:
  db: {copy: db, user: user, command: sh start.sh, init: seed.sql}
  app: {env: {DATABASE_URL: "postgresql://billing:billing@db:5432/billing"}}
"""
NOBODY = 65534


def timed(step: Callable[[], object]) -> Timer:
    def run(_count: int, _gap_ms: int) -> list[float]:
        began = time.perf_counter()
        step()
        return [(time.perf_counter() - began) * 1000]

    return run


class Postgres:
    """On the host, with only a socket in its own directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.programs = sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1]
        self.user = NOBODY if os.geteuid() == 0 else None
        os.chown(directory, self.user or -1, -1)

    def run(self, program: str, *arguments: str) -> None:
        environment = {"PATH": f"{self.programs}:/usr/bin", "PGHOST": str(self.directory), "PGDATABASE": "postgres"}
        command = [program, *arguments]
        subprocess.run(
            command, user=self.user, cwd=self.directory, env=environment, stdout=subprocess.DEVNULL, check=True
        )

    def start(self, data: str) -> None:
        """pg_ctl would look only every 100 ms."""
        self.run("pg_ctl", "start", "--no-wait", "-D", data, "-l", "log", "-o", f"-h '' -k {self.directory}")
        status = self.directory / data / "postmaster.pid"
        while not status.exists() or "ready" not in status.read_text():
            time.sleep(0.002)

    def discard(self, data: str) -> None:
        self.run("pg_ctl", "stop", "-D", data, "-m", "immediate")
        shutil.rmtree(self.directory / data)

    def create(self) -> None:
        self.run("initdb", "--auth=trust", "--wal-segsize=1", "data")
        self.start("data")
        self.run("psql", "-c", SEED)
        self.run("psql", "-c", QUERY)

    def copy(self) -> None:
        self.run("cp", "-a", "original", "data")
        self.start("data")
        self.run("psql", "-c", QUERY)


@contextlib.contextmanager
def home_with(blueprint: str) -> Iterator[tuple[Home, str]]:
    with running_home("default_idle: off") as home, scratch_directory() as project:
        shutil.copytree(BILLING / "db", project / "db")
        (project / "seed.sql").write_text(SEED)
        (project / "cubby.yaml").write_text(blueprint)
        try:
            yield home, f"--file={project}/cubby.yaml"
        finally:
            home.cubby(
                "env", "rm", "--force", "none", *(one["name"] for one in json.loads(home.cubby("env", "ls", "--json")))
            )


def environments(runs: int) -> Results:
    with home_with(DATABASE) as (home, file), scratch_directory() as directory:
        peer = Postgres(directory)
        home.cubby("env", "create", file, quiet=True)

        def until_a_query(*command: str) -> Timer:
            def step() -> None:
                home.cubby("env", *command, quiet=True)
                home.cubby(
                    "env", "exec", "new", "app", "--", "sh", "-c", f'{peer.programs}/psql "$DATABASE_URL" -c "{QUERY}"'
                )

            return one_at_a_time(os.sync, timed(step), lambda: home.cubby("env", "rm", "new"))

        theirs = one_at_a_time(os.sync, timed(peer.create), lambda: peer.discard("data"))
        comparison = Comparison("a second create, to the first query", "initdb, start and seed", 0.3)
        yield comparison.measure(
            until_a_query("create", file, "--name=new"), theirs, runs=runs // 15, block=5, gap_ms=100
        ).result()

        peer.create()
        peer.run("pg_ctl", "stop", "-D", "data")
        (directory / "data").rename(directory / "original")
        theirs = one_at_a_time(os.sync, timed(peer.copy), lambda: peer.discard("data"))
        comparison = Comparison("a live fork, to the first query", "cp -a and start", 1.5)
        yield comparison.measure(
            until_a_query("fork", "bench", "new"), theirs, runs=runs // 15, block=5, gap_ms=100
        ).result()


def environment_forks(_runs: int) -> Results:
    count = 200
    for flags in ((), ("--memory",)):
        with home_with("") as (home, _):
            home.cubby("env", "create", f"--file={BILLING}/cubby.yaml", quiet=True)
            os.sync()
            memory, disk, began = available_mib(), shutil.disk_usage(home.path).free, time.monotonic()
            home.cubby("env", "fork", "billing", "try", f"--count={count}", *flags)
            name = " ".join((f"{count} forks of the billing example", *flags))
            yield figure(name, time.monotonic() - began, "s")
            os.sync()
            yield figure(f"{name}: memory", (memory - available_mib()) / count, "MiB each")
            yield figure(f"{name}: disk", (disk - shutil.disk_usage(home.path).free) / (1 << 20) / count, "MiB each")
