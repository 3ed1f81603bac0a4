"""Pools, and the metrics that tell of them and of the rest."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Box, eventually, metrics_of
from test_memory import Resident, keeper_of_a_word, word_of


def pool_of(cubby):
    (pool,) = cubby.json("pool ls")
    return pool


@pytest.mark.every_tier
def test_each_claim_gets_an_unused_copy_with_its_processes(fresh, needs_memory):
    source = Box(fresh, "source", "-e", "FROM=source")
    source.sh("echo warm > f")
    job = keeper_of_a_word(source)
    assert fresh.json("pool set", "warm", "--from=source", "--size=2")["ready"] == 2
    fresh("rm", "source")
    fresh("gc")
    assert fresh.names() == []

    mine = Box(fresh, "mine", "--pool=warm", "-e", "OWN=mine")
    assert mine.sh("cat f /etc/hostname; hostname; echo $FROM $OWN") == "warm\nmine\nmine\nsource mine\n"
    assert word_of(mine, job) == "kept\n"
    assert mine.changed("echo used >> f") == ["M /workspace/f"]

    def use(_):
        return fresh("run", "--pool=warm", "--", "sh", "-c", "cat f /etc/machine-id; echo used >> f").stdout.split()

    with ThreadPoolExecutor(5) as clients:
        seen = list(clients.map(use, range(5)))
    assert [words[:-1] for words in seen] == [["warm"]] * 5
    assert len({words[-1] for words in seen}) == 5
    eventually(lambda: pool_of(fresh)["ready"] == 2, "the refill")
    assert pool_of(fresh)["hits"] + pool_of(fresh)["misses"] == 6

    fresh.kill_daemon()
    eventually(lambda: pool_of(fresh)["ready"] == 2, "the refill after a crash")
    assert fresh.names() == ["mine"]
    assert mine.sh("cat f") == "warm\nused\n"
    fresh("undo", "mine")
    assert mine.sh("cat f") == "warm\n"
    assert word_of(Box(fresh, "next", "--pool=warm"), job) == "kept\n"
    fresh("pool", "rm", "warm")
    fresh("rm", "mine", "next")
    eventually(lambda: not list((fresh.home / "sandboxes").iterdir()), "the last copy to go")


@pytest.mark.every_tier
def test_a_copy_of_a_checkpoint_without_memory_has_its_services_ready(fresh):
    Box(fresh, "source").sh("echo page > f; cubby checkpoint plain; echo later > f")
    fresh("service", "add", "source", "web", "--port=8000", "--", "python3", "-m", "http.server", "8000")
    assert not fresh.json("pool set", "web", "--from=source@plain", "--size=1")["memory"]
    assert fresh("run", "--pool=web", "--", "curl", "-sS", "localhost:8000/f").stdout == "page\n"


def test_a_claim_gets_its_own_rules(world, online):
    world.web()
    Box(online, "source")
    online("pool", "set", "plain", "--from=source", "--size=1")
    assert online("run", "--pool=plain", "--allow=api.test", "--", "curl", "-sS", "api.test").stdout == "hello\n"
    assert online.json("run", "--pool=plain", "--", "curl", "api.test", code=6)["denied"] == ["api.test"]


def test_what_a_pool_cannot_give_is_refused(fresh):
    Box(fresh, "source", "--isolation=container")
    fresh("pool", "set", "plain", "--from=source", "--size=0")
    for options in (["--memory=1G"], ["--mount=/usr/share:/mnt:ro"], ["--state=notes"], ["--isolation=gvisor"]):
        assert "a copy from a pool has" in fresh("create", "new", "--pool=plain", *options, code=1).stderr
    assert "already a sandbox" in fresh("create", "source", "--pool=plain", code=1).stderr
    assert "no pool 'none'" in fresh("create", "new", "--pool=none", code=1).stderr
    assert "0 to 1000" in fresh("pool", "set", "big", "--from=source", "--size=1001", code=2).stderr
    assert "no checkpoint" in fresh("pool", "set", "old", "--from=source@never", "--size=1", code=1).stderr
    assert (pool_of(fresh)["misses"], fresh.names()) == (0, ["source"])


def test_metrics_tell_what_has_happened(fresh):
    box = Box(fresh, "box")
    box.sh("head -c 1000000 /dev/urandom > f; getent hosts refused.test || true")
    box.detach("exec python3 -c 'import time; held = b\"x\" * (50 << 20); time.sleep(999)'")
    fresh("pool", "set", "plain", f"--from=box@{box.history()[0]['id']}", "--size=1")
    fresh("create", "taken", "--pool=plain")
    fresh("stop", "taken")
    eventually(lambda: metrics_of(fresh)['cubby_sandbox_memory_bytes{isolation="container"}'] > 50 << 20, "its memory")
    seen = metrics_of(fresh)
    assert [seen[f'cubby_sandboxes{{isolation="container",state="{state}"}}'] for state in ("running", "stopped")] == [
        1,
        1,
    ]
    assert seen['cubby_pool_hits_total{owner="local",pool="plain"}'] == 1
    assert seen['cubby_operation_seconds_count{operation="exec",isolation="container"}'] == 3
    assert seen['cubby_operation_seconds_bucket{operation="exec",isolation="container",le="+Inf"}'] == 3
    assert seen["cubby_refused_connections_total"] >= 1
    assert seen["cubby_store_bytes"] > 1000000


def test_a_copy_runs_no_schedule_until_it_is_claimed(fresh, workdir):
    Box(fresh, "source", "--mount", f"{workdir}:/out")
    fresh("service", "add", "source", "tick", "--every=1s", "--", "sh", "-c", "touch /out/$(hostname)")
    fresh("checkpoint", "source", "files")
    fresh("pool", "set", "warm", "--from=source@files", "--size=2")
    fresh("create", "mine", "--pool=warm")
    for _ in range(2):
        eventually((workdir / "mine").exists, "a run")
        (workdir / "mine").unlink()
    assert {path.name for path in workdir.iterdir()} <= {"source", "mine"}


def test_the_daemon_stops_while_a_pool_is_being_set(fresh, needs_memory):
    Resident(Box(fresh, "source"), 200)
    with fresh.popen("pool", "set", "warm", "--from=source", "--size=1"):
        eventually(lambda: list(fresh.home.glob("memory/**/pages-*")), "the snapshot to begin")
        fresh("daemon", "stop")
    assert fresh.names() == ["source"]
