"""Runs the benchmarks. Results go to stdout as JSON, and to stderr as they come."""

import argparse
import json
import os
import platform
import sys
from typing import Any

import agents
import buckets
import density
import determinism
import environments
import gateway
import harness
import history
import images
import latency
import mocks
import sleep
import tiers

BENCHMARKS = {
    "run": latency.run,
    "cold": latency.cold,
    "exec": latency.exec_,
    "inside": latency.inside,
    "idle": density.idle,
    "checkpoint": history.checkpoint,
    "restore": history.restore,
    "space": history.space,
    "capture": history.capture,
    "gateway": gateway.gateway,
    "policy": gateway.policy,
    "pull": images.pull,
    "image": images.image,
    "deps": images.deps,
    "e2b": agents.e2b,
    "crowd": agents.crowd,
    "gvisor": sleep.gvisor,
    "frozen": sleep.frozen,
    "wake": sleep.wake,
    "sleepers": sleep.sleepers,
    "idle-agents": sleep.idle_agents,
    "environments": environments.environments,
    "environment-forks": environments.environment_forks,
    "mock": mocks.mock,
    "determinism": determinism.determinism,
    "tiers": tiers.tiers,
    **{name: buckets.apart(name) for name in ("remote", "transfer", "forward", "node")},
}


def describe(result: dict[str, Any]) -> str:
    verdict = f"target {result['target']}: {'met' if result['met'] else 'MISSED'}"
    verdict = "" if result["target"] is None else f"; {verdict}"
    if "unit" in result:
        return f"{result['name']}: {result['value']} {result['unit']}{verdict}"
    if "peer" not in result:
        return f"{result['name']}: {result['mib_each']} MiB each, {result['idle_cpu_ms']} ms of CPU{verdict}"
    ours = f"p50 {result['p50_ms']:.3f} ms, p99 {result['p99_ms']:.2f}"
    theirs = f"{result['peer']} {result['peer_p50_ms']:.3f}, {result['peer_p99_ms']:.2f}"
    return f"{result['name']}: {ours}; {theirs}; {result['ratio']:.3f}x{verdict}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--runs", type=int, default=300, help="for each side of each comparison")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}")

    harness.install()
    stolen_before, all_before = harness.cpu_ticks()
    results = []
    for name in arguments.names or BENCHMARKS:
        for result in BENCHMARKS[name](arguments.runs):
            print(describe(result), file=sys.stderr)
            results.append(result)
    stolen, total = harness.cpu_ticks()
    machine = {
        "kernel": platform.release(),
        "cpus": os.cpu_count(),
        "root": os.geteuid() == 0,
        "stolen_cpu_percent": round(100 * (stolen - stolen_before) / (total - all_before), 1),
    }
    print(json.dumps({"machine": machine, "results": results}, indent=2))


if __name__ == "__main__":
    main()
