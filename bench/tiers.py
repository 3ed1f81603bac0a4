"""The four isolation tiers side by side."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from typing import Any

from density import available_mib
from harness import Comparison, Home, Timer, figure, percentile, running_home, timer_for

Results = Iterator[dict[str, Any]]

# Enough to outweigh the blanks and the noise.
SANDBOXES = {"container": 300, "gvisor": 20, "microvm": 20, "isolate": 100}
NOTHING = {"container": ["true"], "gvisor": ["true"], "microvm": ["true"], "isolate": ["-e", "1+1"]}
PRIMES = """
const began = performance.now();
for (let n = 2; n < 3e6; n++) for (let d = 2; d * d <= n && n % d; d++) globalThis.last = d;
console.log(performance.now() - began);
"""


def accelerator() -> str:
    """KVM if a guest boots on it."""
    with running_home() as home:
        answer = json.loads(home.cubby("choose", "--own-kernel", "--json"))
    return "kvm" if answer["works"] else "tcg"


def cold_boots(home: Home) -> Timer:
    """From the creation of QEMU's container until the guest is ready, by the daemon's log. No command is included."""

    def boot(count: int, _gap_ms: int) -> list[float]:
        for _ in range(count):
            shutil.rmtree(home.path / "microvm", ignore_errors=True)
            home.cubby("run", "--isolation=microvm", "--", "true")
        times = re.findall(r"booted Linux .* in (\d+) ms", (home.path / "daemon.log").read_text())
        return [float(milliseconds) for milliseconds in times[-count:]]

    return boot


def memory_of(home: Home, tier: str) -> float:
    time.sleep(2)
    before = available_mib()
    names = [f"idle-{number}" for number in range(SANDBOXES[tier])]
    for name in names:
        home.cubby("create", name, "--isolation", tier, quiet=True)
        home.cubby("exec", name, "--", *NOTHING[tier])
    time.sleep(2)
    each = (before - available_mib()) / len(names)
    home.cubby("rm", *names)
    return each


def tiers(runs: int) -> Results:
    accel = os.environ.get("CUBBY_MICROVM_ACCEL") or accelerator()
    label = {"microvm": "microvm, on KVM" if accel == "kvm" else "microvm, emulated"}
    with running_home(f"microvm: {{accel: {accel}}}") as home:
        start = home.timer("run", "--isolation=microvm", "--", "true")
        comparison = Comparison(f"run on {label['microvm']}", "a cold boot of the same guest", 0.1)
        yield comparison.measure(start, cold_boots(home), runs=max(runs // 30, 2), block=2, gap_ms=500).result()

        home.cubby("create", "js", "--isolation=isolate")
        node = timer_for([shutil.which("node") or "node", "-e", "1+1"], {})
        fresh = home.timer("run", "--isolation=isolate", "--", "-e", "1+1")
        for name, ours, gap in (
            ("exec of 1+1 in an isolate", home.timer("exec", "js", "--", "-e", "1+1"), 0),
            ("run of 1+1 in a new isolate, 100 ms apart", fresh, 100),
            ("run of 1+1 in a new isolate, back to back", fresh, 0),
        ):
            yield Comparison(name, "node -e", 0.25).measure(ours, node, runs=runs // 3, block=20, gap_ms=gap).result()

        for tier, nothing in NOTHING.items():
            name = label.get(tier, tier)
            home.cubby("create", tier, "--isolation", tier, quiet=True)
            for verb, times in (
                ("run", home.timer("run", "--isolation", tier, "--", *nothing)(max(runs // 15, 1), 500)),
                ("exec", home.timer("exec", tier, "--", *nothing)(max(runs // 3, 1), 30)),
            ):
                yield figure(f"{name}: {verb}", percentile(times, 0.5), "ms")
            script = ["-e", PRIMES] if tier == "isolate" else ["node", "-e", PRIMES]
            yield figure(f"{name}: computing in JavaScript", float(home.cubby("exec", tier, "--", *script)), "ms")
            yield figure(f"{name}: an idle sandbox", memory_of(home, tier), "MiB")
