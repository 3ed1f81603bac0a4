"""Several daemons as one: any answers for all, and one's sandboxes outlive it."""

import contextlib
import json
import os
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients import Clients
from fleets import Fleet, client_of
from kubernetes import ControlPlane
from support import Box, eventually, write
from test_bucket import caught_up, lose_host
from test_memory import Resident

TRUSTING = "key_isolation: container"


@pytest.fixture(scope="session")
def plane(store, scratch):
    with contextlib.closing(ControlPlane(store.world, scratch / "kubernetes")) as made:
        yield made


@pytest.fixture
def fleet(plane, nodes, workdir):
    return Fleet(plane, nodes, workdir)


def test_any_node_answers_for_every_sandbox(fleet, store, workdir):
    first, second = fleet.grow(2, TRUSTING)
    token = first("key", "create", "team", "--max-sandboxes", "4").stdout.strip()
    clients = [client_of(node, token) for node in (second, first)]
    write(workdir, {"project/file": "copied\n"})
    Box(clients[0], "copied", "--copy", str(workdir / "project"))
    for name in "abc":
        Box(clients[0], name).sh(f"echo {name} > file")
    assert "quota" in clients[1]("create", "d", code=1).stderr
    assert len({fleet.holder(name, clients[0]).id for name in ("copied", *"abc")}) == 2
    for client in clients:
        assert client.names() == ["a", "b", "c", "copied"]
        for name in "abc":
            box = Box.existing(client, client.json("inspect", name)["id"])
            assert box.sh("cat file -", input="x" * 3_000_000) == f"{name}\n" + "x" * 3_000_000
        assert Box.existing(client, "copied").sh("cat file") == "copied\n"
    assert first.names() == []
    assert "there is no sandbox" in first("inspect", clients[0].json("inspect", "a")["id"], code=1).stderr

    for client, other in (clients, reversed(clients)):
        client("rm", "a")
        assert "a" not in other.names()
        other("create", "a")
    box = Box.existing(clients[0], "b")
    box.sh("echo shared > index.html")
    clients[1]("service", "add", "b", "web", "--port", "80", "--", "python3", "-m", "http.server", "80")
    url = clients[1]("share", "b", "80").stdout.strip()
    for node in fleet.nodes:
        way = ["--connect-to", f"::{node.address}:7080"]
        assert store.world.curl(*way, url) == (200, "shared\n")
        assert store.world.curl(*way, url.partition("?")[0])[0] == 403
        with client_of(node, token).popen("forward", "b", "0:80", text=True) as forward:
            port = forward.stdout.readline().strip().rpartition(":")[2]
            assert store.world.curl(f"http://127.0.0.1:{port}/") == (200, "shared\n")
            forward.terminate()

        def tool(name, node=node, **arguments):
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
            request = [
                "-H",
                f"Authorization: Bearer {token}",
                "-d",
                json.dumps(call),
                f"http://{node.address}:7443/mcp",
            ]
            return json.loads(store.world.curl(*request)[1])["result"]["content"][0]["text"]

        assert "shared" in tool("run", sandbox="b", command="cat index.html")
        assert tool("list").count(": running") == 4

    second("key", "rm", "team", "--purge")
    for client in clients:
        assert "revoked" in client("ls", code=1).stderr
    assert not first.processes("python3") + second.processes("python3")
    token = first("key", "create", "team").stdout.strip()
    assert client_of(second, token).names() == []


def test_names_are_unique_and_what_must_be_together_is(fleet):
    pair = fleet.grow(2)
    with ThreadPoolExecutor(2) as threads:
        for lap in range(5):
            results = threads.map(lambda node, lap=lap: node("create", f"box-{lap}", code=None).returncode, pair)
            assert sorted(results) == [0, 1]
            write = ["state", "put", f"space-{lap}", "key", "--if-version", "0"]
            assert sorted(threads.map(lambda node, w=write: node(*w, input="x", code=None).returncode, pair)) == [0, 1]
    first, second = pair
    assert len(first.json("state ls")) == 5
    for remover, writer in (pair, reversed(pair)):
        remover("state", "rm", "space-0")
        caught_up(remover)
        writer("state", "put", "space-0", "key", input="again")
        assert remover("state", "get", "space-0", "key").stdout == "again"
    for node, volume in zip(pair, ("one", "two"), strict=True):
        node("volume", "create", volume)
        fleet.other_than(node)("run", "--volume", f"{volume}:/v", "--", "sh", "-c", f"echo {volume} > /v/file")
    assert "already" in second("volume", "create", "one", code=1).stderr
    both = ["--volume", "one:/one", "--volume", "two:/two"]
    Box(second, "holder", "--volume", "one:/v")
    Box(first, "busy", "--volume", "two:/v")
    assert "one node at a time" in first("create", "both", *both, code=1).stderr
    assert "is mounted" in first("volume", "rm", "two", code=1).stderr
    first("stop", "busy")
    assert Box(second, "both", *both).sh("cat /one/file /two/file") == "one\ntwo\n"
    assert Box.existing(second, "busy").sh("cat /v/file") == "two\n"
    assert {fleet.holder(name).id for name in ("holder", "both", "busy")} == {first.id}
    assert [volume["sandboxes"] for volume in second.json("volume ls")] == [["both", "holder"], ["both", "busy"]]


def test_secrets_images_and_pools_are_the_fleets_and_new_sandboxes_go_where_there_is_room(fleet, workdir, needs):
    needs("busybox")
    first, second = fleet.grow(2, capacity=3)
    assert (first.home / "authority").read_bytes() == (second.home / "authority").read_bytes()
    first("secret", "set", "TOKEN", "--host", "api.test", input="value")
    assert [secret["name"] for secret in second.json("secret ls")] == ["TOKEN"]
    first.on_host("mkdir -p root/bin; cp /bin/busybox root/bin; tar -C root -cf root.tar .", workdir)
    second("image", "import", str(workdir / "root.tar"), "small:1")
    assert [image["name"] for image in first.json("image ls")] == ["small:1"]
    (warm,) = [node for node in fleet.nodes if list((node.home / "layers").glob("*/bin"))]
    cold = fleet.other_than(warm)
    lease = ["get", "lease", warm.pod, "-o", "jsonpath={.metadata.annotations.cubby-load}"]
    eventually(lambda: json.loads(fleet.plane.kubectl(*lease))["layers"], "its layers to be told")
    for node in (warm, warm, warm):
        assert node.json("create", f"on-{os.urandom(4).hex()}", "--image", "small:1")["remote"]["node"] == warm.id
    for name in "abc":
        assert warm.json("create", name, "--image", "small:1")["remote"]["node"] == cold.id
    assert "has room" in warm("create", "d", code=1).stderr

    first("rm", *first.names())
    eventually(lambda: all(node["has_room"] for one in fleet.nodes for node in one.json("fleet ls")), "room")
    Box(first, "source").sh("echo pooled > file")
    second("pool", "set", "ready", "--from", "source", "--size", "1")
    for node in fleet.nodes:
        eventually(lambda node=node: node.json("pool ls")[0]["ready"] == 1, "each node's copy")
        assert node("run", "--pool", "ready", "--", "cat", "file").stdout == "pooled\n"
    first("pool", "rm", "ready")
    assert second.json("pool ls") == []


@pytest.mark.usefixtures("needs_memory")
def test_a_node_hands_over_its_sandboxes_while_they_are_in_use(fleet, store):
    (old,) = fleet.grow(1)
    old("volume", "create", "data")
    box = Box(old, "box", "--volume", "data:/data", "--state", "notes")
    resident = Resident(box)
    old("state", "put", "notes", "plan", input="kept")
    Box(old, "counter")
    Box(old, "timed")
    old("service", "add", "timed", "tick", "--every", "1h", "--", "true")
    old("sleep", "timed")
    (new,) = fleet.grow(1)
    counter = Box.existing(new, "counter")
    with ThreadPoolExecutor(1) as threads, box.popen("echo begun; sleep 2; echo ended | tee /data/file") as slow:
        counting = threads.submit(lambda: [counter.sh(f"echo {number} >> log") for number in range(150)])
        slow.stdout.readline()
        old("fleet", "drain")
        assert (slow.stdout.read(), slow.wait()) == (b"ended\n", 0)
        counting.result()
    assert store.world.curl(f"http://{old.address}:7445/readyz")[0] == 503
    assert store.world.curl(f"http://{old.address}:7445/healthz") == (200, "ok\n")
    assert "cubby_fleet_nodes 2" in store.world.curl(f"http://{new.address}:7445/metrics")[1]
    assert store.world.curl(f"http://{new.address}:7445/v1/sandboxes")[0] == 404
    assert new.processes("python3")
    assert new.json("inspect", "timed")["remote"]["node"] == new.id
    assert old.json("create", "late")["remote"]["node"] == new.id
    old("daemon", "stop")
    resident.expect_step(2, Box.existing(new, "box"))
    assert counter.sh("cat log").split() == list(map(str, range(150)))
    assert new("exec", "box", "--", "cat", "/data/file").stdout == "ended\n"
    assert new("state", "get", "notes", "plan").stdout == "kept"
    assert new.names() == ["box", "counter", "late", "timed"]
    eventually(lambda: len(new.json("fleet ls")) == 1, "the Lease to be given up")


def test_a_sandbox_resumes_elsewhere_when_its_node_dies_or_only_seems_to(fleet):
    fleet.grow(3)
    Box(fleet.nodes[0], "box").sh("echo one > file")
    dead = fleet.holder("box")
    caught_up(dead)
    lose_host(dead)
    fleet.nodes.remove(dead)
    assert fleet.nodes[0].names() == ["box"]
    assert Box.existing(fleet.nodes[0], "box").sh("cat file; echo two >> file") == "one\n"
    assert len({node.json("pull", "box", "--force")["node"] for node in fleet.nodes}) == 1

    paused = fleet.holder("box")
    other = fleet.other_than(paused)
    caught_up(paused)
    paused.front.fail("down")
    Box.existing(paused, "box").sh("echo stale >> file")
    with paused.daemon_paused():
        eventually(lambda: len(other.json("fleet ls")) == 1, "the Lease to run out")
        assert Box.existing(other, "box").sh("echo three >> file; cat file") == "one\ntwo\nthree\n"
        paused.front.fail(None)
    (fork,) = eventually(lambda: [name for name in other.names() if name != "box"], "the fork")
    assert Box.existing(paused, "box").sh("cat file") == "one\ntwo\nthree\n"
    assert Box.existing(other, fork).sh("cat file") == "one\ntwo\nstale\n"


def test_a_fleet_works_on_without_its_bucket_and_lists_what_is_only_there(fleet):
    first, second = fleet.grow(2, evict_after="1s")
    Box(first, "idle").sh("echo kept > file")
    first("stop", "idle")
    eventually(lambda: second.json("inspect", "idle")["remote"]["node"] is None, "it to leave")
    assert [(one["name"], one["state"]) for one in second.json("ls")] == [("idle", "stopped")]
    for node in fleet.nodes:
        node.front.fail("down")
    for name in "abc":
        Box(first, name).sh("echo made > file")
        assert Box.existing(second, name).sh("cat file") == "made\n"
        assert "already" in second("create", name, code=1).stderr
    listed = second("ls", "--quiet")
    assert (listed.stdout.split(), "may lack" in listed.stderr) == (["a", "b", "c"], True)
    assert "no answer" in first("exec", "idle", "--", "true", code=125).stderr
    for node in fleet.nodes:
        node.front.fail(None)
    assert Box.existing(first, "idle").sh("cat file") == "kept\n"


def test_only_who_has_the_key_gets_onto_the_link(fleet, store, workdir):
    (node,) = fleet.grow(1)
    Box(node, "box")
    (workdir / "other").write_bytes(os.urandom(32))
    stranger = fleet.add(key=workdir / "other", lease="40s")
    node("checkpoint", "box", "--sync")
    with stranger.popen("exec", "box", "--", "touch", "reached") as client:
        with pytest.raises(subprocess.TimeoutExpired):
            client.wait(2)
        client.kill()
    assert Box.existing(node, "box").sh("ls") == ""
    assert (
        store.world.curl("-H", "Cubby-Origin: AAVsb2NhbAAAAQ==", f"http://{node.address}:7443/v1/sandboxes")[0] == 401
    )
    assert store.world.curl(f"http://{node.address}:7444/fleet/ping")[0] == 0
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with store.world.connect(7444, node.address) as connection, pytest.raises(ssl.SSLError):
        context.wrap_socket(connection)


@pytest.mark.parametrize("scenario", ["life", "commands", "files", "volumes"])
def test_the_python_sdk_works_through_a_node_that_has_no_sandbox(fleet, store, workdir, scenario):
    fleet.add()
    (door,) = fleet.grow(1, capacity=0)
    (workdir / "sdk").mkdir()
    sdk = Clients(store.world, workdir / "sdk")
    sdk.env |= door.json("e2b env")
    sdk.python("e2b_client.py", scenario)
    assert not door.processes("cubby-guest")[1:]


def e2b_call(store, node, method, path, *headers):
    options = [word for header in headers for word in ("-H", header)]
    body = ["-d", '{"templateID": "base", "timeout": 600}'] if method == "POST" else []
    return store.world.curl("-X", method, *options, *body, f"http://{node.address}:7443{path}")


def test_an_idempotency_key_holds_when_the_nodes_change(fleet, store):
    (old,) = fleet.grow(1, TRUSTING, lease="30s")
    key = f"X-API-Key: {old.json('e2b env')['E2B_API_KEY']}"

    def create_through(node):
        answers = [e2b_call(store, node, "POST", "/v2/sandboxes", key, f"Idempotency-Key: {n}") for n in range(6)]
        return [json.loads(body)["sandboxID"] for _, body in answers]

    made = create_through(old)
    (new,) = fleet.grow(1, TRUSTING, lease="30s")
    assert create_through(new) == made
    assert len(new.names()) == 6

    token = old("key", "create", "team", "--max-sandboxes", "9").stdout.strip()
    with ThreadPoolExecutor(6) as threads:
        headers = f"X-API-Key: {token}", "Idempotency-Key: raced"
        answers = list(
            threads.map(lambda node: e2b_call(store, node, "POST", "/v2/sandboxes", *headers), [old, new] * 3)
        )
    assert {status for status, _ in answers} <= {201, 409}
    assert len(client_of(new, token).names()) == 1


@pytest.mark.parametrize("quota", [["--max-sandboxes", "5"], ["--max-memory", "320M"]])
def test_creations_that_race_on_several_nodes_fill_a_quota_exactly(fleet, quota):
    token = fleet.grow(3, TRUSTING, lease="30s")[0]("key", "create", "team", *quota).stdout.strip()
    clients = [client_of(node, token) for node in fleet.nodes] * 4

    def create(client, number):
        return client("create", f"box-{number}", "--memory", "64M", code=None)

    for _ in range(2):
        with ThreadPoolExecutor(len(clients)) as threads:
            results = list(threads.map(create, clients, range(len(clients))))
        refusals = [result.stderr for result in results if result.returncode != 0]
        assert ["quota" in text for text in refusals] == [True] * 7, refusals
        names = clients[0].names()
        assert len(names) == 5
        clients[0]("rm", *names)


def test_a_copy_goes_to_a_node_that_has_room(fleet, workdir):
    first, second = fleet.grow(2, capacity=1)
    write(workdir, {"project/file": "copied\n"})
    Box(first, "one", "--copy", str(workdir / "project"))
    eventually(
        lambda: all(sum(node["has_room"] for node in one.json("fleet ls")) == 1 for one in fleet.nodes), "the loads"
    )
    assert Box(second, "two", "--copy", str(workdir / "project")).sh("cat file") == "copied\n"
    assert fleet.holder("one") is not fleet.holder("two")


def test_what_is_only_in_the_bucket_is_fetched_or_removed_only_by_who_may(fleet, store):
    (node,) = fleet.grow(1, TRUSTING, evict_after="1s")
    key = f"X-API-Key: {node.json('e2b env')['E2B_API_KEY']}"
    lent = json.loads(e2b_call(store, node, "POST", "/v2/sandboxes", key)[1])
    native = node.json("create", "native")["id"]
    node("stop", "native", lent["sandboxID"])

    def holders():
        return [head["node"] for head in node.json("remote ls")]

    eventually(lambda: holders() == [None, None], "them to leave")
    node.front.requests.clear()
    for name in ("native", native):
        assert e2b_call(store, node, "DELETE", f"/sandboxes/{name}", key)[0] == 404
        assert e2b_call(store, node, "GET", f"/sandboxes/{name}", key)[0] == 404
    for id in (native, lent["sandboxID"]):
        assert e2b_call(store, node, "GET", "/health", f"E2b-Sandbox-Id: {id}")[0] == 502
    other = client_of(node, node("key", "create", "other").stdout.strip())
    assert "there is no sandbox" in other("inspect", native, code=1).stderr
    assert [path for _, path, _ in node.front.requests if path.startswith("packs/")] == []
    assert holders() == [None, None]
    token = f"X-Access-Token: {lent['envdAccessToken']}"
    assert e2b_call(store, node, "GET", "/health", f"E2b-Sandbox-Id: {lent['sandboxID']}", token)[0] == 204


def test_a_revocation_reaches_every_node_without_the_bucket_and_every_url_in_it(fleet, store):
    first, second = fleet.grow(2, TRUSTING, evict_after="1s")
    token = first("key", "create", "team", "--allow", "api.test").stdout.strip()
    client = client_of(second, token)
    Box(client, "box", "--allow", "api.test")
    client("service", "add", "box", "web", "--port", "80", "--", "python3", "-m", "http.server", "80")
    url = client("share", "box", "80").stdout.strip()
    client("sleep", "box")
    eventually(lambda: client.json("inspect", "box")["remote"]["node"] is None, "it to leave")
    for node in fleet.nodes:
        node.front.fail("down")
    assert "the bucket lacks this change" in first("key", "rm", "team").stderr
    assert "revoked" in client("ls", code=1).stderr
    for node in fleet.nodes:
        node.front.fail(None)
    eventually(lambda: "may lack" not in first("ls").stderr, "the bucket to count as back")
    assert "takes over" in first("key", "create", "team", code=1).stderr
    client = client_of(second, first("key", "create", "team", "--allow", "api.test").stdout.strip())
    assert store.world.curl("--connect-to", f"::{first.address}:7080", url)[0] in (403, 404)
    assert client.names() == ["box"]


def test_a_copy_goes_to_the_node_that_needs_it_and_a_cancellation_to_the_one_that_has_the_call(fleet, store, workdir):
    fleet.grow(2, TRUSTING)
    write(workdir, {"project/file": "copied\n"})
    for number, node in enumerate(fleet.nodes):
        node("volume", "create", f"data-{number}")
        for lap in range(2):
            name = f"box-{number}-{lap}"
            Box(node, name, "--copy", str(workdir / "project"), "--volume", f"data-{number}:/v")
            assert fleet.holder(name) is node
            node("sync", name)
        assert "cannot have a volume" in node("pool", "set", "ready", "--from", name, "--size", "1", code=1).stderr

    token = fleet.nodes[0]("key", "create", "agent").stdout.strip()
    client = client_of(fleet.nodes[0], token)
    Box(client, "mcp")
    holder = fleet.holder("mcp", client)

    def send(node, **message):
        body = json.dumps({"jsonrpc": "2.0"} | message)
        return store.world.curl("-H", f"Authorization: Bearer {token}", "-d", body, f"http://{node.address}:7443/mcp")

    call = {"name": "run", "arguments": {"command": "exec sleep 1000", "timeout_seconds": 600}}
    with ThreadPoolExecutor(1) as threads:
        threads.submit(send, holder, id=7, method="tools/call", params=call)
        eventually(lambda: holder.processes("sleep"), "the command")
        send(fleet.other_than(holder), method="notifications/cancelled", params={"requestId": 7})
        eventually(lambda: not holder.processes("sleep"), "it to end")
