"""Homes to measure, and timing that treats Cubby and its peers alike."""

import contextlib
import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parent.parent / "build/release"
STOPWATCH = BUILD / "bin/cubby-stopwatch"
# The programs are measured as users have them: installed and stripped.
PREFIX = BUILD / "installed"
BIN = PREFIX / "bin"

# Takes a number of runs and a gap in milliseconds, and gives each run's time in milliseconds.
Timer = Callable[[int, int], list[float]]


def install() -> None:
    subprocess.run(["cmake", "--install", BUILD, "--strip", "--prefix", PREFIX], check=True, stdout=subprocess.DEVNULL)
    if not (runtimes := PREFIX / "libexec/cubby/runtimes").is_symlink():
        runtimes.symlink_to(BUILD.parent / "runtimes")


def cpu_ticks() -> tuple[int, int]:
    """Time that a hypervisor kept from this machine, and all time."""
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[7], sum(ticks)


@dataclass
class Home:
    path: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        return {"CUBBY_HOME": str(self.path), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **self.variables}

    def cubby(self, *arguments: str, quiet: bool = False) -> str:
        command = [str(BIN / "cubby"), *arguments]
        errors = subprocess.DEVNULL if quiet else None
        return subprocess.check_output(
            command, env=self.environment(), stdin=subprocess.DEVNULL, stderr=errors, text=True
        )

    def timer(self, *arguments: str) -> Timer:
        return timer_for([str(BIN / "cubby"), *arguments], self.environment())

    def daemon_pid(self) -> int:
        return int(json.loads(self.cubby("daemon", "status", "--json"))["pid"])


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    # On a disk, as a real home is: /tmp may be in memory.
    path = Path(tempfile.mkdtemp(prefix="cubby-bench-", dir="/var/tmp"))
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


@contextlib.contextmanager
def running_home(config: str = "", variables: Mapping[str, str] | None = None) -> Iterator[Home]:
    with scratch_directory() as path:
        (path / "config.yaml").write_text(config)
        home = Home(path, variables or {})
        try:
            home.cubby("run", "--", "true")
            yield home
        finally:
            home.cubby("rm", "--force", "none", *home.cubby("ls", "--quiet").split())
            home.cubby("daemon", "stop")


def parse_times(text: str) -> list[float]:
    return [int(line) / 1000 for line in text.split()]


def timer_for(command: Sequence[str], environment: Mapping[str, str]) -> Timer:
    def run(count: int, gap_ms: int) -> list[float]:
        timed = [str(STOPWATCH), str(count), str(gap_ms), *command]
        return parse_times(subprocess.check_output(timed, env=environment, stdin=subprocess.DEVNULL, text=True))

    return run


def percentile(times: Sequence[float], share: float) -> float:
    return sorted(times)[min(len(times) - 1, int(len(times) * share))]


def figure(name: str, value: float, unit: str, target: float | None = None) -> dict[str, Any]:
    return {
        "name": name,
        "value": round(value, 3),
        "unit": unit,
        "target": target,
        "met": target is None or value <= target,
    }


@dataclass
class Comparison:
    name: str
    peer: str
    target: float | None
    ours: list[float] = field(default_factory=list)
    theirs: list[float] = field(default_factory=list)

    def measure(self, ours: Timer, theirs: Timer, *, runs: int, block: int, gap_ms: int) -> "Comparison":
        """The two take turns in blocks. A pause between keeps one's clean-up out of the other's times."""
        for timer in (ours, theirs):
            timer(2, 0)
        for _ in range(max(1, runs // block)):
            for timer, times in ((ours, self.ours), (theirs, self.theirs)):
                time.sleep(0.2)
                times += timer(block, gap_ms)
        return self

    def result(self) -> dict[str, Any]:
        ratio = percentile(self.ours, 0.5) / percentile(self.theirs, 0.5)
        return {
            "name": self.name,
            "peer": self.peer,
            "runs": len(self.ours),
            "p50_ms": percentile(self.ours, 0.5),
            "p99_ms": percentile(self.ours, 0.99),
            "peer_p50_ms": percentile(self.theirs, 0.5),
            "peer_p99_ms": percentile(self.theirs, 0.99),
            "ratio": round(ratio, 3),
            "target": self.target,
            "met": self.target is None or ratio <= self.target,
        }
