"""The API over TCP, and what each key may do."""

import contextlib
import sqlite3

from support import Box, Cubby, eventually
from world import API_URL, PUBLIC


def test_the_command_line_works_over_https_with_files_that_the_daemon_cannot_see(world, online, client, private):
    remote = client("dev", "--admin")
    online.on_host("git init -q project; cd project; echo one > a; git add a; git commit -qm first", private)
    remote("run", "--mount", f"{private}:/seen", "--", "test", "!", "-e", "/seen/project")
    box = Box(remote, "box", "--copy", str(private / "project"))
    assert box.sh("cat a -", input="x" * 3_000_000) == "one\n" + "x" * 3_000_000
    box.sh("echo two > b; git add b; git commit -qm second; head -c 5000000 /dev/urandom > /tmp/big")
    assert remote("apply", "box").stdout == "A b\n"
    (private / "project/c").write_text("three\n")
    remote("sync", "box")
    remote("cp", "box:/tmp/big", str(private))
    remote("cp", str(private / "big"), "box:/tmp/again")
    assert box.sh("cmp /tmp/big /tmp/again; cat c") == "three\n"
    remote("export", "box", str(private / "export"))
    remote("import", str(private / "export"), "again")
    assert (remote.names(), online.names()) == (["again", "box"], [])

    with box.popen("trap 'exit 7' TERM; echo ready; sleep 100 & wait") as job:
        job.stdout.readline()
        job.terminate()
        assert job.wait() == 7
    with remote.popen("run", "--", "sh", "-c", "echo ready; sleep 1000") as job:
        job.stdout.readline()
        job.kill()
    eventually(lambda: remote.names() == ["again", "box"], "the sandbox of a dead client to go")

    remote("service", "add", "box", "web", "--port", "80", "--", "python3", "-m", "http.server", "80")
    with remote.popen("forward", "box", "8080:80") as forward:
        forward.stdout.readline()
        assert world.curl("http://127.0.0.1:8080/c") == (200, "three\n")
        forward.terminate()


def test_a_request_needs_a_key_a_known_host_and_no_origin(world, online, client):
    remote = client("dev")
    token = remote.env["CUBBY_API_KEY"]
    bearer = ["-H", f"Authorization: Bearer {token}"]
    assert world.curl(*bearer, f"{API_URL}/v1/sandboxes") == (200, "[]\n")
    for arguments, status in (
        ([], 401),
        (["-H", "Authorization: Bearer"], 401),
        (["-H", f"Authorization: Bearer {token}x"], 401),
        ([*bearer, "-H", "Origin: https://api.test:7443"], 403),
        ([*bearer, "-H", "Host: rebound.test"], 403),
    ):
        assert world.curl(*arguments, f"{API_URL}/v1/sandboxes")[0] == status, arguments
    assert "Connection: close" in world.curl("-i", f"{API_URL}/v1/sandboxes")[1]
    world.web().pages["*"] = b"a page"
    for env, complaint in (
        ({"CUBBY_API_KEY": ""}, "CUBBY_API_KEY"),
        ({"SSL_CERT_FILE": "/dev/null"}, "not trusted"),
        ({"CUBBY_URL": "http://api.test:7443"}, "https://"),
        ({"CUBBY_URL": "https://api.test:1"}, "refused"),
        ({"CUBBY_URL": "http://api.test"}, "no Cubby daemon"),
        ({"CUBBY_URL": "api.test"}, "CUBBY_URL"),
    ):
        assert complaint in remote("ls", env=env, code=1).stderr
    assert token not in online("key", "ls", "--json").stdout
    assert not [path for path in online.home.glob("*") if path.is_file() and token.encode() in path.read_bytes()]


def test_a_key_sees_only_its_own(world, online, client):
    first, second = client("first", "--allow", "api.test"), client("second", "--admin")
    first("secret", "set", "TOKEN", "--host", "api.test", input="first-value")
    Box(first, "box").sh("echo first > f")
    Box(second, "box")
    identity = first.json("inspect", "box")["id"]
    for other in (second, online):
        for command in (
            ["inspect", identity],
            ["fork", identity, "f"],
            ["share", identity, "80"],
            ["secret", "rm", "TOKEN"],
        ):
            assert "there is no" in other(*command, code=1).stderr
        assert "there is no secret" in other("create", "thief", "--secret", "TOKEN", code=1).stderr
        assert other.json("secret ls") == []
    assert second("exec", "box", "ls").stdout == ""


def test_a_key_stays_within_its_ceiling_and_needs_admin_for_the_host(world, online, client):
    world.web()
    remote = client("dev", "--allow", "api.test", "--allow", "*.api.test:*")
    assert Box(remote, "box", "--allow", "api.test:80").sh("curl -sS api.test") == "hello\n"
    remote("net", "allow", "box", "*.eu.api.test:22")
    for rule in ("other.test", "api.test:22", "*", "*.test", PUBLIC):
        assert "may not allow" in remote("net", "allow", "box", rule, code=1).stderr
        assert "may not allow" in remote("run", "--allow", rule, "true", code=125).stderr
    assert "may not allow" in remote("secret", "set", "A", "--host", "other.test", input="x", code=1).stderr
    for command in (
        ["create", "b", "--mount", "/no/such/path:/mnt"],
        ["create", "b", "--allow-private", "api.test"],
        ["create", "b", "--route", "api.test:80=127.0.0.1:22"],
        ["create", "b", "--pids", "1000000"],
        ["net", "allow", "box", "--private", "api.test"],
        ["key", "create", "mine", "--admin"],
        ["key", "ls"],
        ["daemon", "stop"],
        ["fsck"],
        ["gc"],
    ):
        assert "admin key" in remote(*command, code=1).stderr, command
    assert "without --allow" in client("bare")("create", "b", "--allow", "api.test", code=1).stderr


def test_a_key_stays_within_its_quotas(online, client, needs_limit):
    needs_limit("memory")
    counted, measured = client("counted", "--max-sandboxes", "2"), client("measured", "--max-memory", "1G")
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(counted.popen("create", f"box-{number}")) for number in range(5)]
        assert sorted(racer.wait() for racer in racers) == [0, 0, 1, 1, 1]
    assert "quota" in counted("fork", counted.names()[0], "fork", code=1).stderr
    assert "quota" in counted("run", "true", code=125).stderr

    assert measured.json("create", "small")["limits"]["memory"] == 256 << 20
    measured("create", "large", "--memory", "700M")
    assert "68 MiB left" in measured("fork", "small", "fork", code=1).stderr
    measured("rm", "large")
    measured("fork", "small", "fork")


def test_a_revoked_key_is_cut_off_and_its_successor_takes_over(world, online, client):
    remote = client("dev", "--allow", "api.test")
    box = Box(remote, "box", "--allow", "api.test")
    url = remote("share", "box", "80", "--public").stdout.strip()
    with box.popen("echo kept | tee f; sleep 1000") as job:
        job.stdout.readline()
        online("key", "rm", "dev")
        assert job.wait() == 125
    assert ("revoked" in remote("ls", code=1).stderr, world.curl(url)[0]) == (True, 403)
    assert "--purge" in online("key", "create", "dev", code=1).stderr
    assert client("dev", "--allow", "*")("exec", "box", "cat", "f").stdout == "kept\n"
    online("key", "rm", "dev", "--purge")
    assert client("dev").names() == []


def test_a_revocation_that_the_daemon_did_not_live_to_finish_is_finished_by_the_next(world, online):
    online.configure(f"api:\n  listen: {PUBLIC}:7080\n")
    remote = Cubby(online.program, online.home, online.wrapper)
    remote.env |= {"CUBBY_URL": f"http://{PUBLIC}:7080", "CUBBY_API_KEY": online("key", "create", "dev").stdout.strip()}
    Box(remote, "box").detach("sleep 1000")
    remote("share", "box", "80", "--public")
    online.kill_daemon()
    with contextlib.closing(sqlite3.connect(online.home / "catalog.db")) as catalog, catalog:
        catalog.execute("UPDATE keys SET digest = ''")
    remote.env["CUBBY_API_KEY"] = online("key", "create", "dev", "--max-sandboxes", "1").stdout.strip()
    assert [(box["state"], box["shares"]) for box in remote.json("ls")] == [("stopped", [])]


def test_requests_that_race_a_revocation_leave_nothing_shared_or_running(online, client):
    remote = client("dev")
    Box(remote, "box")
    with contextlib.ExitStack() as stack:
        for number in range(8):
            for command in (["share", "box", str(80 + number), "--public"], ["fork", "box", f"fork-{number}"]):
                stack.enter_context(remote.popen(*command))
        eventually(lambda: len(remote.names()) > 1, "some to have got through")
        online("key", "rm", "dev")
    left = client("dev").json("ls")
    assert [(box["name"], box["shares"], box["state"]) for box in left] == [
        (box["name"], [], "stopped") for box in left
    ]


def test_config_yaml_can_name_the_listener_and_a_wrong_one_keeps_the_daemon_from_starting(world, online):
    online.configure("api:\n  listen: 0.0.0.0:7000\n  names: [Other.test]\n")
    token = online("key", "create", "dev").stdout.strip()
    online("ls", env={"CUBBY_URL": "http://other.test:7000/", "CUBBY_API_KEY": token})
    assert "api.names" in online("ls", env={"CUBBY_URL": "http://api.test:7000", "CUBBY_API_KEY": token}, code=1).stderr
    assert "daemon stop" in online("serve", code=1).stderr
    online("daemon", "stop")
    (online.home / "config.yaml").write_text("ingress:\n  tls_cert: /no/cert\n  tls_key: /no/key\n")
    assert "/no/cert" in online("ls", code=1).stderr
