"""The Helm chart and the image, on a whole Kubernetes, as E2B's own SDK meets them through the Service."""

import contextlib
import json
import sys
import time
from pathlib import Path

import pytest

from clients import SCRIPTS
from kubernetes import Cluster
from stores import Front
from support import Client, Processes, descendants, eventually, name_of

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def cluster(store, scratch):
    with contextlib.closing(Cluster(store.world, scratch / "cluster")) as made:
        made.install("cubby", Front(store, "cluster"))
        yield made


def pods(cluster):
    listed = json.loads(cluster.kubectl("get", "pods", "-o", "json"))["items"]
    return {pod["metadata"]["name"]: pod for pod in listed}


def daemon_of(cluster, pod):
    for pid in descendants(cluster.machine.process.pid):
        with contextlib.suppress(OSError):
            if name_of(pid) == "cubbyd" and f"CUBBY_POD={pod}\0" in Path(f"/proc/{pid}/environ").read_text():
                return pid
    pytest.fail(f"{pod} has no daemon")


class Agent:
    """tests/clients/e2b_fleet.py, which holds its sandboxes from the start of a test to its end."""

    def __init__(self, cluster, name):
        self.cluster = cluster
        self.key = cluster.kubectl("exec", "deploy/cubby", "--", "cubby", "key", "create", name).strip()
        self.url = f"http://{cluster.kubectl('get', 'service', 'cubby', '-o', 'jsonpath={.spec.clusterIP}')}:7443"
        command = ["exec", "deploy/cubby", "--", "env", f"CUBBY_API_KEY={self.key}", "CUBBY_URL=http://localhost:7443"]
        env = json.loads(cluster.kubectl(*command, "cubby", "e2b", "env", "--url", self.url, "--json"))
        command = [*cluster.world.enter, sys.executable, "-B", SCRIPTS / "e2b_fleet.py"]
        self.process = Client(command, env=env | {"PATH": "/usr/bin"}, stdin=-1, stdout=-1, text=True)

    def __call__(self, *words):
        print(json.dumps(words), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or pytest.fail("the client has ended"))

    def await_writes(self, count):
        """Until each sandbox has acknowledged that many more."""
        before = self("counts")
        eventually(lambda: all(now >= then + count for now, then in zip(self("counts"), before, strict=True)), "writes")

    def inspect(self, sandbox):
        status, body = self.cluster.world.curl(
            "-H", f"Authorization: Bearer {self.key}", f"{self.url}/v1/sandboxes/{sandbox}"
        )
        assert status == 200, body
        return json.loads(body)


def test_a_client_keeps_its_sandboxes_through_a_rolling_restart_with_nothing_lost(cluster):
    agent = Agent(cluster, "rolling")
    with agent.process:
        ids = agent("create", 4)
        assert {agent.inspect(id)["isolation"] for id in ids} == {"gvisor"}
        assert len({agent.inspect(id)["remote"]["node"] for id in ids}) == 2
        words = agent("words")
        before = set(pods(cluster))
        agent("begin")
        agent.await_writes(11)
        cluster.kubectl("rollout", "restart", "deployment/cubby")
        cluster.kubectl("rollout", "status", "deployment/cubby", "--timeout=300s")
        eventually(lambda: not before & set(pods(cluster)), "the old pods to go")
        agent.await_writes(11)
        written, failures = agent("end")
        assert failures == []
        assert agent("words") == words
        for id in ids:
            assert agent("lines", id) == [number for number, _ in written[id]]
        assert sorted(agent("list")) == sorted(ids)
        agent("kill")
        assert agent("list") == []


def test_a_killed_pod_loses_no_more_than_the_lag_that_was_shown(cluster):
    agent = Agent(cluster, "killed")
    with agent.process:
        ids = agent("create", 4)
        agent("begin")
        agent.await_writes(25)
        victim = agent.inspect(ids[0])["remote"]["node"]
        (pod,) = [name for name in pods(cluster) if name in victim]
        daemon = daemon_of(cluster, pod)
        safe_before = {}
        for id in ids:
            asked = time.time()
            remote = agent.inspect(id)["remote"]
            safe_before[id] = asked - remote["lag_ms"] / 1000 if remote["node"] == victim else float("inf")
            assert remote["lag_ms"] < 5000
        Processes([daemon, *descendants(daemon)]).kill()
        killed = time.time()
        cluster.kubectl("delete", "pod", pod, "--force", "--grace-period=0")
        for id in ids:
            eventually(lambda id=id: agent.inspect(id)["remote"]["node"] != victim, "another pod to take over")
        agent.await_writes(10)
        written, _ = agent("end")
        for id in ids:
            lines = agent("lines", id)
            assert lines == sorted(set(lines))
            lost = [when for number, when in written[id] if number not in lines]
            print(f"{id}: lost {len(lost)} of {len(written[id])}; safe before {safe_before[id] - killed:.2f} s")
            assert all(safe_before[id] <= when <= killed + 1 for when in lost)
            assert lines[-1] == written[id][-1][0]
        agent("kill")
