"""A sandbox reaches what its rules allow, and nothing else."""

import base64
import glob
import json
import os
import select
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from support import SANITIZED, Box, eventually
from world import OTHER_PUBLIC, OWN, PRIVATE, PUBLIC, echo, read_to_end

EXCHANGE = """
import socket, sys, time
try:
    connection = socket.create_connection((sys.argv[1], int(sys.argv[2])), 30)
    for piece in sys.argv[3:]:
        connection.sendall(piece.encode().decode("unicode_escape").encode("latin1"))
        time.sleep(0.05)
    connection.shutdown(socket.SHUT_WR)
    while data := connection.recv(65536):
        sys.stdout.buffer.write(data)
except OSError:
    print("reset")
"""
HOLD = """
import socket, sys
connection = socket.create_connection((sys.argv[1], 7))
connection.sendall(b"ping\\n")
print(connection.recv(5).decode(), end="", flush=True)
try:
    connection.recv(1)
except ConnectionError:
    print("reset")
"""


def exchange(box, host, port, *pieces):
    return box.exec("python3", "-c", EXCHANGE, host, str(port), *pieces).stdout


def log_of(box):
    return [(line["host"], line["port"], line["verdict"]) for line in box.cubby.json("net log", box.name)]


@pytest.mark.every_user
@pytest.mark.every_tier
def test_an_allowed_host_is_reached_with_no_proxy_variable_and_is_logged(world, online):
    plain, secure = world.web(), world.web(port=443)
    box = Box(online, "box", "--allow", "API.test.")
    assert (
        box.sh("! env | grep -i proxy; curl -sS http://api.test/ https://api.test/ https://API.TEST./") == "hello\n" * 3
    )
    assert (len(plain.requests), len(secure.requests)) == (1, 2)
    assert "CN=world" in box.exec("curl", "-sv", "https://api.test").stderr, "TLS must be the server's own"
    first = online.json("net log", "box")[0]
    assert (first["host"], first["port"], first["verdict"], first["rule"]) == ("api.test", 80, "allowed", "api.test")
    assert min(first["bytes_sent"], first["bytes_received"]) > 50
    assert "api.test  443" in online("net", "log", "box").stdout


@pytest.mark.every_tier
def test_a_name_with_no_rule_fails_at_once_and_is_never_looked_up(world, online):
    world.names["marker.other.test"] = world.names["api.test.other.test"] = world.names["xapi.test"] = PUBLIC
    web, box = world.web(), Box(online, "box", "--allow", "api.test")
    for name in ("marker.other.test", "api.test.other.test", "xapi.test", "sub.api.test"):
        # A resolver that got no answer would wait, and say "try again".
        result = box.result(f"python3 -c 'import socket; socket.getaddrinfo(\"{name}\", 80)'")
        assert (result["denied"], "Name or service not known" in result["stderr"]) == ([name], True)
    done = box.exec("curl", "-sS", "http://marker.other.test", code=6)
    assert "`cubby net allow box marker.other.test`" in done.stderr
    assert "--allow marker.other.test" in online("run", "--", "curl", "marker.other.test", code=6).stderr
    assert box.sh("RES_OPTIONS=use-vc getent hosts api.test").startswith("198.1")
    assert (world.lookups, web.requests) == ([], [])
    assert ("marker.other.test", None, "denied") in log_of(box)


@pytest.mark.parametrize(
    ("url", "denied", "hint"),
    [
        (f"http://{PUBLIC}/", f"{PUBLIC}:80", f"net allow box {PUBLIC}:80`"),
        (f"http://{PRIVATE}/", f"{PRIVATE}:80", f"net allow box {PRIVATE}:80 --private`"),
        ("http://api.test:8080/", "api.test:8080", "net allow box api.test:8080`"),
        ("http://inner.test/", "inner.test:80", "net allow box inner.test:80 --private`"),
        ("http://own.test/", "own.test:80", "--private`"),
        ("http://loop.test/", "loop.test:80", "--private`"),
        ("-H Host:other.test http://api.test/", "api.test:80", "another site"),
        ("--connect-to ::api.test: https://other.test/", "api.test:443", "another site"),
        ("--request-target http://other.test/ http://api.test/", "api.test:80", "another site"),
        ("--proxytunnel --proxy api.test:80 http://api.test/", "api.test:80", "CONNECT"),
        ("--http2-prior-knowledge http://api.test/", "api.test:80", "HTTP/2"),
    ],
)
@pytest.mark.every_tier
def test_what_no_rule_allows_is_refused_and_named(world, online, url, denied, hint):
    world.names |= {"own.test": OWN, "loop.test": "127.0.0.1"}
    servers = [world.web("0.0.0.0", port) for port in (80, 443, 8080)]
    rules = [word for name in ("api", "inner", "own", "loop") for word in ("--allow", f"{name}.test")]
    done = Box(online, "box", *rules).exec("curl", "-fsS", *url.split(), options=["--json"], code=None)
    result = json.loads(done.stdout)
    assert (result["exit_code"] != 0, result["denied"]) == (True, [denied])
    assert hint in done.stderr
    assert [server.requests for server in servers] == [[], [], []]


def test_a_name_that_changes_its_answer_to_a_private_address_is_refused(world, online):
    inner, box = world.web(PRIVATE), Box(online, "box", "--allow", "api.test")
    world.web()
    assert box.sh("curl -sS api.test") == "hello\n"
    world.names["api.test"] = PRIVATE
    assert eventually(lambda: box.result("curl api.test")["denied"], "the new answer") == ["api.test:80"]
    assert inner.requests == []


def test_every_request_of_a_connection_must_name_the_allowed_site(world, online):
    web, box = world.web(), Box(online, "box", "--allow", "api.test")
    good, bad = (f"GET / HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n" for host in ("api.test", "other.test"))
    answers = exchange(box, "api.test", 80, good + good + bad + good)
    assert [line[9:12] for line in answers.splitlines() if line.startswith("HTTP/")] == ["200", "200", "403"]
    assert len(web.requests) == 2
    assert "200 OK" in exchange(box, "api.test", 80, good[:-2], "\\n")
    exchange(box, "api.test", 80, good.replace("/", "http://api.test?@other.test/", 1))
    assert web.requests[-1]["path"] == "/?@other.test/"
    both = "POST / HTTP/1.1\\r\\nHost: api.test\\r\\nContent-Length: 4\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n"
    for pieces in (
        ["G", bad[1:]],
        ["\\r\\n", bad],
        ["\\r\\n" + bad],
        [bad.lower()],
        [bad.replace(" ", "\\t")],
        [bad.replace("\\r", "")],
        [good[:-4] + "Host: other.test\\r\\n\\r\\n"],
        [both + "0\\r\\n\\r\\n" + bad],
        [good[:-4] + "Upgrade: websocket\\r\\n\\r\\n" + bad],
    ):
        exchange(box, "api.test", 80, *pieces)
    urgent = "import socket, time; s = socket.create_connection(('api.test', 80)); time.sleep(0.1)"
    box.exec("python3", "-c", f"{urgent}; s.send(b'!', socket.MSG_OOB); time.sleep(0.1); s.send(b'{bad}'); s.recv(1)")
    assert {request["headers"]["Host"] for request in web.requests} <= {"api.test", None}


def test_udp_is_refused_even_to_an_allowed_host(world, online):
    receiver = world.inside(lambda: socket.socket(type=socket.SOCK_DGRAM))
    receiver.bind((PUBLIC, 443))
    box = Box(online, "box", "--allow", "*:*")
    script = "import socket, sys; s = socket.socket(type=2); s.connect((sys.argv[1], 443)); s.send(b'x')"
    for host in ("api.test", PUBLIC):
        assert "PermissionError" in box.exec("python3", "-c", script, host, code=1).stderr
    with receiver, pytest.raises(BlockingIOError):
        receiver.recv(1, socket.MSG_DONTWAIT)


def test_a_redirect_to_a_denied_host_fails_and_is_named(world, online):
    world.web().pages["/"] = lambda request: request.answer(status=302, headers={"Location": "https://other.test/"})
    result = Box(online, "box", "--allow", "api.test").result("curl -L api.test")
    assert (result["exit_code"], result["denied"]) == (6, ["other.test"])


@pytest.mark.parametrize(
    ("option", "rule", "allowed", "denied"),
    [
        ("--allow", "*.api.test", "a.b.api.test", "api.test"),
        ("--allow", "api.test:8080", "api.test:8080", "api.test"),
        ("--allow", "api.test:*", "api.test:8080", "other.test"),
        ("--allow", PUBLIC, PUBLIC, OTHER_PUBLIC),
        ("--allow", "192.0.2.16/28:8080", f"{OTHER_PUBLIC}:8080", f"{PUBLIC}:8080"),
        ("--allow", "*", "other.test", "inner.test"),
        ("--allow", "0.0.0.0/0", PUBLIC, PRIVATE),
        ("--allow-private", "inner.test", "inner.test", PRIVATE),
        ("--allow-private", "10.0.0.0/8", PRIVATE, "inner.test"),
        ("--route", "db.test:81=127.0.0.1:8080", "db.test:81", "db.test:8080"),
        ("--route", "localhost:81=inner.test:8080", "127.0.0.1:81", "inner.test:8080"),
    ],
)
def test_each_kind_of_rule_allows_its_hosts_and_no_others(world, online, option, rule, allowed, denied):
    world.names["a.b.api.test"] = PUBLIC
    for port in (80, 8080):
        world.web("0.0.0.0", port)
    result = online.json("run", option, rule, "--", "sh", "-c", f"curl -s {allowed}; curl -s {denied}", code=None)
    assert (result["stdout"], [target.split(":")[0] for target in result["denied"]]) == (
        "hello\n",
        [denied.split(":")[0]],
    )


@pytest.mark.parametrize(
    ("option", "rule", "complaint"),
    [
        ("--allow", "https://api.test/", "not a URL"),
        ("--allow", "10.0.0.1", "--allow-private"),
        ("--allow", "localhost:5432", "--route"),
        ("--allow", "@cargo", "@pip, @npm and @apt"),
        ("--allow-private", "169.254.0.0/16", "every rule"),
        ("--route", "a.test:80", "HOST:PORT=ADDRESS:PORT"),
        ("--secret", "NONE", "cubby secret set"),
    ],
)
def test_a_bad_rule_is_an_error_that_makes_nothing(cubby, option, rule, complaint):
    assert complaint in cubby("create", "box", option, rule, code=None).stderr
    assert cubby.names() == []


@pytest.mark.every_tier
def test_rules_change_live_and_a_revoked_one_closes_its_connections(world, online):
    world.tcp(7, echo, "0.0.0.0")
    world.web(port=443)
    box = Box(online, "box")
    online("net", "allow", "box", "api.test:7", "other.test:7", "api.test")
    assert box.sh("curl -sS https://api.test") == "hello\n"
    with (
        online.popen("exec", "box", "--", "python3", "-c", HOLD, "api.test") as revoked,
        online.popen("exec", "box", "--", "python3", "-c", HOLD, "other.test") as kept,
    ):
        assert revoked.stdout.readline() == kept.stdout.readline() == b"ping\n"
        online("net", "revoke", "box", "API.test:7")
        assert revoked.stdout.read() == b"reset\n"
        assert [line["host"] for line in online.json("net log", "box") if line["open"]] == ["other.test"]
        kept.terminate()
    assert "no rule 'nope.test'" in online("net", "revoke", "box", "other.test:7", "nope.test", code=1).stderr

    before = log_of(box)
    online("daemon", "stop")
    assert log_of(box) == before
    assert box.fork("fork").sh("curl -sS https://api.test") == "hello\n"
    assert online.json("inspect", "fork")["network"]["allow"] == ["other.test:7", "api.test"]


@pytest.mark.every_tier
def test_the_sandbox_can_still_use_any_port_itself(world, online):
    world.web()
    box = Box(online, "box", "--allow", "api.test")
    box.sh("echo mine > index.html")
    online("service", "add", "box", "web", "--port", "80", "--", "python3", "-m", "http.server", "80")
    assert box.sh("curl -sS localhost 198.18.0.1 api.test") == "mine\nmine\nhello\n"


@pytest.mark.every_tier
def test_raw_protocols_pass_whoever_speaks_first_and_whoever_stops_first(world, online):
    world.tcp(7, echo)
    world.tcp(8, lambda connection: connection.sendall(b"%d\n" % len(read_to_end(connection))))
    world.tcp(22, lambda connection: (connection.sendall(b"banner\n"), echo(connection)))
    heard = []
    world.tcp(9, lambda connection: (connection.shutdown(socket.SHUT_WR), heard.append(read_to_end(connection))))
    box = Box(online, "box", "--allow", "api.test:*")
    script = """
import hashlib, os, socket, threading
connect = lambda port: socket.create_connection(("api.test", port), 30)
for word in (b"hello", b"\\0\\1", b"GET key\\r\\n"):
    connection = connect(7)
    connection.sendall(word)
    assert connection.recv(100) == word
assert connect(22).recv(100) == b"banner\\n"
connection = connect(9)
assert connection.recv(1) == b""
connection.sendall(b"after your end")
connection.close()

data, connection = b"\\0" + os.urandom(50 << 20), connect(7)
threading.Thread(target=lambda: (connection.sendall(data), connection.shutdown(socket.SHUT_WR))).start()
assert connection.makefile("rb").read() == data
"""
    box.exec("python3", "-c", script)
    assert exchange(box, "api.test", 8, "one", "two") == "6\n"
    assert eventually(lambda: heard, "the last words") == [b"after your end"]
    assert exchange(box, "api.test", 10, "x") == "reset\n"
    assert "refused" in online.json("net log", "box")[-1]["reason"]
    assert "api.test:10 is allowed, but cannot connect" in box.exec("curl", "api.test:10", code=None).stderr


def test_node_and_git_need_no_settings(world, online, needs, workdir):
    needs("node", "git")
    online.on_host("git init -q . && git commit -q --allow-empty -m first && git update-server-info", workdir)
    web = world.web(port=443)
    files = (path for path in (workdir / ".git").rglob("*") if path.is_file())
    web.pages |= {f"/repo/{path.relative_to(workdir / '.git')}": path.read_bytes() for path in files}
    box = Box(online, "box", "--allow", "api.test")
    assert (
        box.exec("node", "-e", "fetch('https://api.test').then(r => r.text()).then(console.log)").stdout == "hello\n\n"
    )
    assert box.sh("git clone -q https://api.test/repo && git -C repo log --format=%s") == "first\n"


@pytest.mark.every_tier
def test_psql_reaches_a_server_on_this_machine_by_a_route(world, online):
    if not (found := glob.glob("/usr/lib/postgresql/*/bin")):
        pytest.skip("PostgreSQL is not installed")
    server = Box(online, "db", "--no-history")
    server.sh(f"{found[0]}/initdb -A trust --no-sync /tmp/data", "-u", "user")
    command = [f"{found[0]}/postgres", "-D", "/tmp/data", "-k", "/tmp"]
    online("service", "add", "db", "postgres", "--port", "5432", "-u", "user", "--", *command)
    with online.popen("forward", "db", "15432:5432") as forward:
        forward.stdout.readline()
        box = Box(online, "box", "--route", "db.test:5432=127.0.0.1:15432")
        query = f"{found[0]}/psql -h db.test -U user -Atc 'select 6 * 7' postgres"
        assert eventually(lambda: box.sh(query, code=None), "the database to start") == "42\n"
        forward.terminate()


def test_the_daemons_proxies_are_used_except_for_no_proxy(world, online):
    def connect(request):
        with socket.create_connection((PUBLIC, 443)) as server:
            request.answer(headers={"Content-Length": None})
            peers = {server: request.connection, request.connection: server}
            while data := (ready := select.select(list(peers), [], [])[0][0]).recv(65536):
                peers[ready].sendall(data)

    proxy = world.web(PRIVATE, 3128)
    proxy.pages = {"api.test:443": connect, "http://api.test:80/": b"by proxy\n"}
    world.web("0.0.0.0", 443)
    del world.names["api.test"]
    address = f"http://me:p%40ss@{PRIVATE}:3128"
    online.env |= {"HTTPS_PROXY": address, "http_proxy": address, "NO_PROXY": "example.org, .other.test"}
    box = Box(online, "box", "--allow", "*")
    assert box.sh("curl -sS https://api.test http://api.test https://other.test") == "hello\nby proxy\nhello\n"
    assert box.result("curl https://inner.test")["denied"] == ["inner.test:443"]
    login = "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert [(one["path"], one["headers"]["Proxy-Authorization"]) for one in proxy.requests] == [
        ("api.test:443", login),
        ("http://api.test:80/", login),
    ]


@pytest.mark.every_user
def test_with_the_daemon_dead_nothing_gets_out_and_the_next_one_knows_the_addresses(world, online):
    world.names["www.api.test"] = PUBLIC
    web, box = world.web(), Box(online, "box", "--allow", "*.api.test", "--allow", PUBLIC)
    address = box.sh("getent hosts www.api.test").split()[0]
    fetch = f"curl -sS --resolve www.api.test:80:{address} www.api.test"
    tries = f"for try in '{fetch}' 'curl {PUBLIC}' 'curl www.api.test'; do $try; echo $?; done"
    job = box.detach(f"set +e; mkfifo /run/go; read -r _ </run/go; {tries} >/run/codes 2>/dev/null; touch /run/done")
    root = box.guest_root()
    eventually((root / "run/go").exists, "the job to wait")
    online.kill_daemon()
    (root / "run/go").write_text("\n")
    eventually((root / "run/done").exists, "the job to try")
    assert ((root / "run/codes").read_text().split(), web.requests) == (["7", "7", "6"], [])
    online("attach", "box", job)
    assert box.sh(fetch) == "hello\n"


def resident_mib(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20


def test_a_thousand_connections_at_once_are_served_though_no_peer_reads(world, online):
    accepted, release = [], threading.Event()

    def flood(connection):
        connection.sendall(connection.recv(4))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        accepted.append(connection.send(bytes(200_000), socket.MSG_DONTWAIT))
        release.wait()

    world.tcp(7, flood)
    world.web()
    box, other = Box(online, "box", "--allow", "api.test:7"), Box(online, "other", "--allow", "api.test")
    pid = online.status()["pid"]
    memory, descriptors = resident_mib(pid), len(os.listdir(f"/proc/{pid}/fd"))
    script = """
import socket, sys
connections = [socket.create_connection(("api.test", 7)) for _ in range(1000)]
for number, connection in enumerate(connections):
    connection.sendall(b"\\0%03d" % number)
for number, connection in enumerate(connections):
    assert connection.recv(4, socket.MSG_WAITALL) == b"\\0%03d" % number
    connection.send(bytes(200_000), socket.MSG_DONTWAIT)
print("all open", flush=True)
sys.stdin.read()
"""
    with online.popen("exec", box.name, "--", "python3", "-c", script, stdin=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"all open\n"
        assert other.sh("curl -sS api.test") == "hello\n"
        assert SANITIZED or resident_mib(pid) - memory < 150
        release.set()
    eventually(lambda: len(os.listdir(f"/proc/{pid}/fd")) < descriptors + 64, "the connections to go")


def test_a_flood_leaves_the_daemon_bounded_and_other_sandboxes_served(world, online):
    online.wrapper += ["prlimit", "--nofile=1200"]
    release = threading.Event()
    world.tcp(7, lambda _: release.wait())
    world.web()
    box, other = Box(online, "box", "--allow", "*.api.test:7", "--allow", f"{PUBLIC}:7"), Box(online, "other")
    online("net", "allow", "other", "api.test")
    script = f"""
import contextlib, itertools, socket, threading
def names():
    asker = socket.socket(type=socket.SOCK_DGRAM)
    for number in itertools.count():
        domain = b"\\3api\\4test" if number % 2 else b"\\5other\\4test"
        question = b"\\12n%09d" % number + domain + b"\\0\\0\\1\\0\\1"
        asker.sendto(b"ID\\1\\0\\0\\1" + bytes(6) + question, ("127.0.0.53", 53))
threading.Thread(target=names, daemon=True).start()
held = []
for number in itertools.count():
    with contextlib.suppress(OSError):
        held.append(socket.create_connection(("{PUBLIC}", 7), 5))
        del held[400:]
"""
    job = box.exec("python3", "-c", script, options=["--detach"]).stdout.strip()
    pid = online.status()["pid"]
    memory = resident_mib(pid)
    eventually(lambda: len(log_of(box)) >= 1000, "the log to fill")
    eventually(lambda: "too many connections" in online("net", "log", "box").stdout, "the limit to be reached")
    for _ in range(10):
        assert other.sh("curl -sS api.test") == "hello\n"
    assert len(log_of(box)) <= 2000
    assert SANITIZED or resident_mib(pid) - memory < 50
    assert set(world.lookups) == {"api.test"}
    assert len(online.json("kill", "box", job)["denied"]) == 100
    release.set()


def test_an_import_brings_no_rules(world, online, workdir):
    Box(online, "box", "--allow", "api.test")
    online("export", "box", str(workdir / "file"))
    assert "net allow" in online("import", str(workdir / "file"), "again").stderr
    assert Box.existing(online, "again").result("curl api.test")["denied"] == ["api.test"]


def test_a_proxys_password_is_not_echoed_to_the_sandbox(world, online):
    proxy = world.web(PRIVATE, 3128)
    proxy.pages = {"*": lambda request: request.answer(request.headers["Proxy-Authorization"].encode())}
    online.env["http_proxy"] = f"http://me:password@{PRIVATE}:3128"
    box = Box(online, "box", "--allow", "api.test")
    echoed = box.sh("curl -sS api.test")
    assert (echoed[:6], base64.b64encode(b"me:password").decode() in echoed) == ("Basic ", False)
    assert ("TRACE" in box.sh("curl -sS -X TRACE api.test"), len(proxy.requests)) == (True, 1)


def test_a_connection_that_the_sandbox_has_closed_ends_though_its_server_never_closes(world, online):
    release = threading.Event()
    world.tcp(7, lambda connection: (read_to_end(connection), release.wait()))
    world.web()
    box = Box(online, "box", "--allow", "api.test:7", "--allow", "api.test")
    script = """
import socket
connection = socket.create_connection(("api.test", 7))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)  # seconds for which the kernel remembers it
connection.sendall(b"\\0")
"""
    box.exec("python3", "-c", script)

    def states():
        return [record["open"] for record in online.json("net log", "box") if record["port"] == 7]

    assert states() == [True]
    eventually(lambda: box.sh("sleep 0.5; curl -sS api.test") and states() == [False], "the connection to end")
    release.set()
