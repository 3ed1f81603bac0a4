"""Sandboxes in an S3 bucket: what travels, who owns it, and what happens when the bucket fails."""

import itertools
import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from stores import KEYS, ROLE, join
from support import ROOT, Box, Client, Processes, eventually, metrics_of, size_of
from test_memory import Resident

RANDOM = "head -c {} /dev/urandom > {}"


def lag(cubby, name):
    return cubby.json("inspect", name)["remote"]["lag_ms"]


def caught_up(cubby):
    eventually(lambda: cubby.json("remote status")["behind"] == 0, "the uploads")


def heads(cubby):
    return {head["name"]: head for head in cubby.json("remote ls")}


def lose_host(cubby):
    """All of its processes end at once, and its home is deleted."""
    Processes(cubby.processes()).kill()
    groups = (cubby.home / "cgroups").read_text().split()
    subprocess.run(["rm", "-rf", cubby.home], check=True)
    for group in groups:
        for directory, _, _ in os.walk(group, topdown=False):
            eventually(lambda path=directory: subprocess.run(["rmdir", path]).returncode == 0, "a cgroup to empty")


def pulled(cubby, name, *options):
    cubby("pull", name, *options)
    return Box.existing(cubby, name)


def with_key(workdir, name="key"):
    if not (workdir / name).exists():
        (workdir / name).write_bytes(os.urandom(32))
    return f"secrets_key_file: {workdir / name}\n"


def packs_of(front):
    return front.keys("packs/")


@pytest.mark.every_tier
@pytest.mark.usefixtures("needs_memory")
def test_a_new_home_pulls_the_whole_history_and_a_hibernated_process_goes_on(nodes):
    first = nodes()
    box = Box(first, "box", "--allow", "api.test", "--env", "A=b", "--state", "notes")
    box.sh("echo one > file; ln file twin; echo said")
    first("checkpoint", "box", "one")
    box.sh("echo two > file")
    first("state", "put", "notes", "plan", input="the plan")
    first("service", "add", "box", "idle", "--", "sleep", "1000")
    resident = Resident(box)
    first("sleep", "box")
    first("push", "box")
    history, journal, settings = box.history(), first.json("jobs", "box"), first.json("inspect", "box")
    assert settings["remote"]["lag_ms"] == 0
    lose_host(first)

    second = nodes()
    assert "cubby pull box" in second("exec", "box", "--", "true", code=125).stderr
    assert heads(second)["box"]["state"] == "hibernated"
    box = pulled(second, "box")
    assert (box.history(), second.json("jobs", "box")) == (history, journal)
    ignored = {"remote": None, "running_jobs": None}
    assert second.json("inspect", "box") | ignored == settings | ignored
    resident.expect_step(2, box)
    resident.expect_terminal(box)
    assert second("attach", "box", journal[1]["job"]).stdout == "said\n"
    assert second("state", "get", "notes", "plan").stdout == "the plan"
    second("restore", "box", "one")
    assert box.sh("cat file; echo more >> twin; cat file") == "one\none\nmore\n"
    second("fsck")


@pytest.mark.parametrize("last", [7, 19])
def test_the_example_agent_finishes_on_a_second_host_with_each_step_done_once(nodes, last):
    def start(cubby):
        env = cubby.env | {"PATH": f"{cubby.program.parent}:{cubby.env['PATH']}"}
        command = [*cubby.wrapper, sys.executable, ROOT / "examples/durable/steps.py", "agent"]
        return Client(command, env=env, stdout=subprocess.PIPE, text=True)

    first = nodes()
    with start(first) as agent:
        while f"step {last} is done" not in agent.stdout.readline():
            assert agent.poll() is None
        first("checkpoint", "agent", "--sync")
        time.sleep(random.Random(last).uniform(0.3, 1.2))
        agent.kill()
    lose_host(first)

    second = nodes()
    assert "--force" in second("pull", "agent", code=1).stderr
    box = pulled(second, "agent", "--force")
    with start(second) as agent:
        said = agent.communicate()[0]
    assert agent.returncode == 0
    assert f"step {last} is" not in said
    assert box.sh("cat ledger") == "".join(f"{n} begins, after {2 * n - 2}\n{n} ends\n" for n in range(1, 31))


@pytest.mark.every_user
def test_changes_go_up_by_themselves_and_a_removal_too(nodes):
    first, second = nodes(), nodes()
    first("run", "--", "touch", "file")
    Box(first, "box").sh("echo one > file; chown 0:0 file; chmod 640 file")
    first("stop", "box")
    caught_up(first)
    assert list(heads(first)) == ["box"]
    box = pulled(second, "box")
    assert heads(first)["box"]["state"] == "stopped"
    assert box.sh("cat file; stat -c %a file") == "one\n640\n"
    assert "has been taken by node" in first("exec", "box", "--", "true", code=125).stderr
    assert first.names() == []
    assert "cubby pull box" in first("create", "box", code=1).stderr
    second("rm", "box")
    eventually(lambda: not heads(first), "the removal")
    Box(first, "box")


def test_eight_nodes_race_for_a_sandbox_and_one_wins_each_time(nodes):
    racers = [nodes("blanks: 0") for _ in range(8)]
    owner = nodes("blanks: 0")
    Box(owner, "box")
    for lap in range(20):
        Box.existing(owner, "box").sh(f"echo {lap} >> laps")
        owner("stop", "box")
        epoch = owner.json("push", "box")["epoch"]
        with ThreadPoolExecutor(8) as threads:
            results = list(threads.map(lambda one: one("pull", "box", code=None), racers))
        assert sorted(result.returncode for result in results) == [0] + [1] * 7, [one.stderr for one in results]
        winner = next(one for one, result in zip(racers, results, strict=True) if result.returncode == 0)
        head = heads(winner)["box"]
        assert (head["node"], head["epoch"]) == (winner.json("remote status")["node"], epoch + 1)
        assert [one for one in (*racers, owner) if one("inspect", "box", code=None).returncode == 0] == [winner]
        racers[racers.index(winner)], owner = owner, winner
    assert Box.existing(owner, "box").sh("cat laps").split() == list(map(str, range(20)))
    assert [name for one in racers for name in one.names()] == []


def test_an_owner_that_is_cut_off_overwrites_nothing_and_keeps_its_work_as_a_fork(nodes):
    old, new = nodes(), nodes()
    old("volume", "create", "data")
    box = Box(old, "box", "--state", "notes", "--volume", "data:/data")
    box.sh("echo acknowledged | tee file /data/file")
    old("state", "put", "notes", "plan", input="acknowledged")
    old("checkpoint", "box", "synced", "--sync")

    old.front.fail("down")
    box.sh("echo stale | tee -a file /data/file")
    job = box.detach("sleep 1000")
    old("state", "put", "notes", "plan", input="stale")
    assert "was made here, but is not in the bucket" in old("checkpoint", "box", "--sync", code=1).stderr
    assert "is running on node" in new("pull", "box", code=1).stderr
    taken = pulled(new, "box", "--force")
    assert taken.sh("cat file /data/file") == "acknowledged\n" * 2
    taken.sh("echo fresh | tee -a file /data/file")
    new("checkpoint", "box", "later", "--sync")
    before = heads(new)

    old.front.fail(None)
    eventually(lambda: len(heads(new)) == 6 and "box" not in old.names(), "the old owner to find out")
    (fork,) = old.names()
    assert fork in old("inspect", "box", code=1).stderr
    assert {name: head for name, head in heads(new).items() if "-fork-" not in name} == before
    kept = Box.existing(old, fork)
    assert (kept.state(), kept.job(job)["status"]) == ("stopped", "interrupted")
    assert kept.sh("cat file") == "acknowledged\nstale\n"
    assert "synced" in [checkpoint["label"] for checkpoint in kept.history()]
    (space,), (volume,) = old.json("state ls"), old.json("volume ls")
    assert old("state", "get", space["space"], "plan").stdout == "stale"
    assert old("run", "--volume", f"{volume['name']}:/v", "--", "cat", "/v/file").stdout == "acknowledged\nstale\n"

    back = pulled(old, "box", "--force")
    assert back.sh("cat file /data/file") == "acknowledged\nfresh\n" * 2
    assert old("state", "get", "notes", "plan").stdout == "acknowledged"
    old("fsck")


def test_a_running_owner_that_is_only_idle_stops_when_it_is_taken(nodes):
    old, new = nodes(), nodes()
    Box(old, "box").detach("sleep 1000")
    old("push", "box")
    new("pull", "box", "--force")
    eventually(lambda: old.names() == [] and not old.processes("sleep"), "the old owner to stop")


def test_a_copy_of_a_home_that_is_behind_does_not_overwrite_the_bucket(nodes):
    first, copy = nodes(), nodes(joins=False)
    Box(first, "box").sh("echo one > file")
    first("daemon", "stop")
    subprocess.run(["cp", "-a", f"{first.home}/.", copy.home], check=True)
    # Stamps have the original's inode numbers, so with them the copy would read all of /usr again.
    for path in [copy.home / "cgroups", *copy.home.glob("sandboxes/*/stamps")]:
        path.unlink()
    Box.existing(first, "box").sh("echo two > file")
    checkpoint = first("checkpoint", "box", "--sync").stdout.strip()
    copy("daemon", "start")
    eventually(lambda: "box" not in copy.names(), "the copy to find out")
    assert heads(first)["box"]["checkpoint"] == checkpoint


@pytest.mark.parametrize("fault", ["down", "slow", "busy", "cut", "unanswered"])
def test_local_work_goes_on_while_the_bucket_fails_and_then_catches_up(nodes, fault):
    first = nodes()
    box = Box(first, "box")
    caught_up(first)
    first.front.fault = lambda request: (
        fault if fault not in ("cut", "unanswered") or request.command == "PUT" else None
    )
    began = time.time()
    box.sh(RANDOM.format("20M", "big"))
    other = Box(first, "other")
    other.sh("echo made meanwhile > file")
    first("checkpoint", "box", "local")
    if fault != "slow":
        problem = eventually(lambda: first.json("inspect", "box")["remote"]["problem"], "the problem to show")
        assert ("503" if fault == "busy" else "no answer") in problem
        assert lag(first, "box") >= 1000
        first.kill_daemon()
        box.sh("touch later")
        assert 1000 <= lag(first, "box") <= (time.time() - began + 2) * 1000
        assert metrics_of(first)["cubby_bucket_lag_seconds"] >= 1
        first.front.fail(None)
    caught_up(first)
    first.front.fail(None)
    assert first.json("inspect", "box")["remote"]["problem"] is None
    second, history = nodes(), box.history()
    assert pulled(second, "box", "--force").history() == history
    assert second("exec", "box", "--", "wc", "-c", "big").stdout.split()[0] == str(20 << 20)
    assert pulled(second, "other", "--force").sh("cat file") == "made meanwhile\n"


def test_every_other_request_may_fail_in_any_way(nodes):
    first, second = nodes(), nodes()
    faults = itertools.cycle(["busy", None, "cut", None, "unanswered", None, None])
    first.front.fault = second.front.fault = lambda _: next(faults)
    digest = Box(first, "box").sh(RANDOM.format("40M", "big") + "; sha256sum big")
    first("stop", "box")
    epoch = first.json("push", "box")["epoch"]
    assert any("partNumber=3" in path for _, path, _ in first.front.requests)
    assert second.json("pull", "box")["epoch"] == epoch + 1
    assert Box.existing(second, "box").sh("sha256sum big") == digest


def test_the_lag_counts_from_a_write_that_is_in_no_checkpoint(nodes):
    first = nodes()
    box = Box(first, "box", "--no-history")
    box.detach("sleep 1000")
    first("checkpoint", "box", "--sync")
    eventually(lambda: lag(first, "box") == 0, "the job's record to go up")
    box.sh("touch file")
    written = time.time()
    time.sleep(2)
    assert lag(first, "box") >= (time.time() - written) * 1000 - 500
    assert "since the oldest write" in first("inspect", "box").stdout
    first("push", "box")
    assert lag(first, "box") == 0


def test_a_small_change_is_a_small_upload_and_only_missing_chunks_travel(nodes):
    first, second = nodes(), nodes()
    box = Box(first, "box")
    box.sh(f"for n in $(seq 2000); do echo $n > $n; done; {RANDOM.format('24M', 'big')}")
    first("push", "box")
    for _ in range(40):
        first.front.requests.clear()
        box.sh(RANDOM.format("4K", "1000"))
        first("checkpoint", "box", "--sync")
        writes = [size for method, _, size in first.front.requests if method != "GET"]
        assert len(writes) <= 4
        assert 4096 < sum(writes) <= 64 << 10
    first("fork", "box", "fork")
    first("push", "fork")
    first("export", "box", str(first.home / "export"))
    second("import", str(first.home / "export"), "imported")
    second("push", "imported")
    assert sum(packs_of(first.front).values()) < 27 << 20
    second.front.received = 0
    assert pulled(second, "fork", "--force").sh("cat 7") == "7\n"
    assert second.front.received < 2 << 20


def test_a_damaged_object_is_named_and_the_owner_can_mend_it(nodes):
    first, second = nodes(), nodes()
    front = first.front
    Box(first, "box").sh(RANDOM.format("2M", "big"))
    first("stop", "box")
    # An upload that was still under way would leave a second large pack, which no head names.
    first("push", "box")

    def flipped(data, at):
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    for harm in (
        lambda data: flipped(data, 500_000),
        lambda data: flipped(data, len(data) - 9),
        lambda d: d[:-1],
        None,
    ):
        before = front.keys("packs/large/")
        first("push", "box", "--repair")
        (key,) = front.keys("packs/large/").keys() - before
        front.write(key, harm(front.read(key))) if harm else front.delete(key)
        assert f"{front.url}/{key} is " in second("pull", "box", code=1).stderr
        assert (second.names(), heads(first)["box"]["epoch"]) == ([], 1)

    key = "heads/sandbox/local/box"
    front.write(key, flipped(front.read(key), 80))
    for command in (("pull", "box"), ("remote", "gc"), ("remote", "ls")):
        assert f"{front.url}/{key} is damaged" in second(*command, code=1).stderr
    first("push", "box", "--repair")
    assert pulled(second, "box").sh("wc -c < big") == f"{2 << 20}\n"


def test_credentials_come_from_variables_a_profile_or_a_web_identity_and_wrong_ones_are_named(nodes, store, workdir):
    node = nodes(joins=False)
    node("daemon", "start")
    Box(node, "box")
    assert "has no bucket" in node("checkpoint", "box", "--sync", code=1).stderr
    (workdir / "token").write_text("forged")
    identity = {"AWS_WEB_IDENTITY_TOKEN_FILE": str(workdir / "token"), "AWS_ROLE_ARN": ROLE}
    identity["AWS_ENDPOINT_URL_STS"] = store.endpoint
    for env, complaint in (
        ({}, "there are no credentials"),
        (KEYS | {"AWS_SECRET_ACCESS_KEY": "wrong"}, "refused the credentials from AWS_ACCESS_KEY_ID"),
        ({"AWS_ACCESS_KEY_ID": "alone"}, "set both"),
        ({"AWS_PROFILE": "none"}, "no such profile"),
        (identity, "was not given the role"),
    ):
        assert complaint in join(node, node.front, env=env, code=1).stderr
    assert "has no bucket" in node("remote", "status", code=1).stderr

    lines = "".join(f"{name.lower()} = {value}\r\n" for name, value in KEYS.items())
    (workdir / ".aws").mkdir()
    (workdir / ".aws/credentials").write_text(f"[default]\naws_access_key_id=other\n\n[team]\n{lines}")
    (workdir / "token").write_text(store.web_identity())
    for env in (KEYS, {"HOME": str(workdir), "AWS_PROFILE": "team"}, identity):
        join(node, node.front, env=env)
        node("daemon", "stop")
        node("checkpoint", "box", "--sync")
        assert KEYS["AWS_SECRET_ACCESS_KEY"].encode() not in (node.home / "remote").read_bytes()


def test_a_store_without_conditional_writes_and_bad_settings_are_refused(nodes):
    node = nodes(joins=False)
    node.front.fail("unconditional")
    assert "no conditional writes" in join(node, node.front, code=1).stderr
    assert not node.front.keys()
    node.front.fail("down")
    assert "no answer from" in join(node, node.front, code=1).stderr
    node.front.fail(None)
    for url in ("bucket", "s3://", "s3://a b/c", "s3://test/../x", "s3://test/a?b"):
        assert node("remote", "set", url, "--endpoint", node.front.endpoint, env=KEYS, code=1).stderr.count("\n") == 1
    join(node, node.front, "--grace", "1h")
    assert node.json("remote status")["grace_ms"] == 3_600_000
    assert "grace period 1h" in join(node, node.front, "--grace", "1s", code=1).stderr
    assert "the bucket has no sandbox none" in node("pull", "none", code=1).stderr
    assert "there is no sandbox none" in node("push", "none", code=1).stderr


def test_two_homes_that_each_have_a_sandbox_of_one_name_keep_both(nodes):
    first, second = nodes(), nodes(joins=False)
    Box(first, "box").sh("echo first > file")
    first("push", "box")
    box = Box(second, "box")
    box.sh("echo second > file")
    join(second, second.front)
    for command in ("push", "pull"):
        assert "the bucket has another sandbox box" in second(command, "box", code=1).stderr
    assert box.sh("cat file") == "second\n"
    second("rm", "box")
    assert pulled(second, "box", "--force").sh("cat file") == "first\n"


def test_a_bucket_that_was_emptied_is_noticed_and_filled_again(nodes):
    first = nodes("", "--grace", "1s")
    Box(first, "box").sh(RANDOM.format("1M", "big"))
    first("push", "box")
    first.front.delete("")
    time.sleep(0.5)
    assert "has been emptied" in first("checkpoint", "box", "--sync", code=1).stderr
    join(first, first.front)
    first("push", "box")
    assert pulled(nodes(), "box", "--force").sh("wc -c < big") == f"{1 << 20}\n"


@pytest.mark.usefixtures("needs_memory")
def test_an_idle_sandbox_leaves_the_disk_and_returns_on_use(nodes, store):
    node = nodes("", "--evict-after", "2s")
    box = Box(node, "box")
    box.sh(RANDOM.format("30M", "big"))
    resident = Resident(box)
    node("service", "add", "box", "web", "--port", "80", "--", "python3", "-m", "http.server", "80")
    url = node("share", "box", "80").stdout.strip()

    def send_away():
        node("sleep", "box")
        eventually(lambda: not node.json("inspect", "box")["remote"]["here"], "it to leave")

    send_away()
    node("gc")
    assert sum(size_of(node.home / part) for part in ("store", "layers", "sandboxes", "memory")) < 5 << 20
    node("daemon", "stop")
    assert [(one["name"], one["state"]) for one in node.json("ls")] == [("box", "hibernated")]
    assert "already" in node("create", "box", code=1).stderr
    assert "only in the bucket" in node("remote", "unset", code=1).stderr
    node.front.fail("down")
    assert "only in the bucket: no answer" in node("exec", "box", "--", "true", code=125).stderr
    node.front.fail(None)
    resident.expect_step(2)

    send_away()
    assert store.world.curl(url.partition("?")[0])[0] == 403
    send_away()
    assert store.world.curl(url)[0] == 200
    resident.expect_step(3)
    send_away()
    node("rm", "box")
    assert (node.names(), heads(node)) == ([], {})


def test_secrets_and_keys_travel_only_encrypted_and_only_to_nodes_that_have_the_key(nodes, store, workdir):
    first = nodes(with_key(workdir))
    server = store.world.web("192.0.2.77", 9443)
    store.world.names["secret.api.test"] = "192.0.2.77"
    first("secret", "set", "TOKEN", "--host", "secret.api.test:9443", input="the-real-value")
    first("secret", "set", "GONE", "--host", "api.test", input="removed")
    first("key", "create", "team")
    placeholder = Box(first, "box", "--secret", "TOKEN").sh("printenv TOKEN")
    first("stop", "box")
    first("push", "box")
    stored = b"".join(map(first.front.read, first.front.keys()))
    assert not [word for word in (b"the-real-value", b"GONE", b"team", b"PRIVATE KEY") if word in stored]

    stranger = nodes(with_key(workdir, "other"))
    assert "the secret TOKEN is not here" in stranger("pull", "box").stderr
    assert (stranger.json("secret ls"), stranger.json("key ls")) == ([], [])
    stranger("push", "box")

    second = nodes(with_key(workdir), joins=False)
    second.env["SSL_CERT_FILE"] = str(store.world.certificate[0])
    join(second, second.front)
    box = pulled(second, "box")
    assert box.sh("printenv TOKEN") == placeholder
    box.sh('curl -sf -H "Authorization: $TOKEN" https://secret.api.test:9443/')
    assert server.requests[0]["headers"]["Authorization"] == "the-real-value"
    assert (second.home / "authority").read_bytes() == (first.home / "authority").read_bytes()
    second("secret", "rm", "GONE")
    second("key", "rm", "team")
    eventually(lambda: len(first.json("secret ls")) == 1 and not first.json("key ls"), "the removals to travel")


def test_images_and_volumes_travel(nodes, workdir, needs):
    needs("busybox")
    first = nodes()
    first.on_host(
        "mkdir -p root/bin; cp /bin/busybox root/bin; ln -s busybox root/bin/sh; tar -C root -cf root.tar .", workdir
    )
    first("image", "import", str(workdir / "root.tar"), "small:1")
    first("create", "box", "--image", "small:1")
    first("volume", "create", "data")
    fill = "mkdir -p a/b; echo one > a/b/file; ln a/b/file twin; ln -s a link; chown 5:6 twin; truncate -s 1G hole"
    listing = "find . -printf '%p %y %m %U %G %n %l\\n' | sort; cat twin; du -sm ."
    before = first("run", "--volume", "data:/workspace", "--", "sh", "-ec", f"{fill}; {listing}").stdout
    first("push", "box")
    caught_up(first)
    lose_host(first)

    second = nodes()
    eventually(lambda: [image["name"] for image in second.json("image ls")] == ["small:1"], "the image")
    assert pulled(second, "box", "--force").sh("busybox ls /bin") == "busybox\nsh\n"
    assert "cubby pull data" in second("run", "--volume", "data:/v", "--", "true", code=125).stderr
    assert second.json("pull", "data")["kind"] == "volume"
    assert second("run", "--volume", "data:/workspace", "--", "sh", "-ec", listing).stdout == before


def test_an_environment_travels_whole_and_is_kept_whole_as_a_fork(nodes, workdir):
    payments = {"mock": {"mode": "stateful", "openapi": str(ROOT / "examples/billing/payments.yaml")}}
    services = {"app": {"command": ["python3", "-m", "http.server", "8000"], "port": 8000}, "payments": payments}
    (workdir / "cubby.yaml").write_text(json.dumps({"name": "shop", "services": services}))

    def sh(cubby, name, script):
        return cubby("env", "exec", name, "app", "--", "sh", "-ec", script).stdout

    def charge(cubby):
        sh(cubby, "shop", "curl -sf -d name=someone http://payments/v1/customers; echo charged >> log")

    def counts(cubby, name):
        return sh(cubby, name, "curl -sf http://payments/v1/customers").count("someone"), sh(cubby, name, "wc -l < log")

    old, new = nodes(), nodes()
    old("env", "create", "--file", str(workdir / "cubby.yaml"))
    charge(old)
    old("env", "checkpoint", "shop", "one", "--sync")
    old.front.fail("down")
    charge(old)
    assert new.json("pull", "shop", "--force")["kind"] == "environment"
    assert counts(new, "shop") == (1, "1\n")
    old.front.fail(None)
    (fork,) = eventually(lambda: [one["name"] for one in old.json("env ls") if one["name"] != "shop"], "the fork")
    assert counts(old, fork) == (2, "2\n")
    old("env", "restore", fork, "one")
    assert counts(old, fork) == (1, "1\n")
