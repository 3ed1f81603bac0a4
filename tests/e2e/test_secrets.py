"""A secret reaches its own hosts, in headers, and is never in the sandbox."""

import base64
import hashlib
import itertools
import os
import subprocess
import threading

import pytest

from support import Box
from world import OTHER_PUBLIC, echo, make_certificate

VALUE = "real-value-0f3a9c27d1"


@pytest.fixture
def keeper(world, online):
    """A sandbox with the secret TOKEN, for api.test."""
    online("secret", "set", "TOKEN", "--host", "api.test", input=VALUE + "\n")
    return Box(online, "box", "--secret", "TOKEN")


def placeholder_in(box):
    return box.sh('printf %s "$TOKEN"')


@pytest.mark.every_user
@pytest.mark.every_tier
def test_the_placeholder_is_swapped_in_headers_and_nowhere_else(world, keeper):
    own, plain, other = world.web(port=443), world.web(), world.web(OTHER_PUBLIC, 443)
    keeper.cubby("net", "allow", "box", "api.test:80", "other.test")
    fake = placeholder_in(keeper)
    assert VALUE not in fake
    for url in ("https://api.test", "http://api.test", "https://other.test"):
        keeper.sh(f'curl -sS -H "X-Key: a $TOKEN b" -u "me:$TOKEN" -d "$TOKEN" "{url}/?$TOKEN"')
    for server, value in ((own, VALUE), (plain, fake), (other, fake)):
        (request,) = server.requests
        assert request["headers"]["X-Key"] == f"a {value} b"
        assert base64.b64decode(request["headers"]["Authorization"][6:]).decode() == f"me:{value}"
        assert (request["path"], request["body"].decode()) == (f"/?{fake}", fake)
    assert "CN=world" in keeper.exec("curl", "-sv", "https://other.test").stderr


def test_python_and_node_trust_the_gateway(world, keeper, needs):
    needs("node")
    web = world.web(port=443)
    python = """
import os, ssl, urllib.request as u
strict = ssl.create_default_context()
strict.verify_flags |= ssl.VERIFY_X509_STRICT
u.urlopen(u.Request("https://api.test", headers={"X-Key": os.environ["TOKEN"]}), context=strict)
"""
    keeper.exec("python3", "-c", python)
    keeper.exec("node", "-e", "fetch('https://api.test', {headers: {'X-Key': process.env.TOKEN}}).then(r => r.text())")
    assert [request["headers"]["X-Key"] for request in web.requests] == [VALUE, VALUE]


def test_git_clones_with_the_placeholder_and_the_value_is_left_nowhere(world, keeper, workdir, needs):
    needs("git")
    cubby, web = keeper.cubby, world.web(port=443)
    cubby.on_host("git init -q repo; cd repo; seq 50000 > f; git add f; git commit -qm first", workdir)

    def serve_git(request):
        is_listing = request.command == "GET"
        command = ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * is_listing, workdir / "repo"]
        body = b"001e# service=git-upload-pack\n0000" * is_listing + subprocess.check_output(
            command, input=request.body
        )
        kind = "advertisement" if is_listing else "result"
        request.answer(body, headers={"Content-Type": f"application/x-git-upload-pack-{kind}"})

    login = base64.b64encode(f"me:{VALUE}".encode())
    web.login, web.pages["*"] = "Basic " + login.decode(), serve_git
    web.pages["/echo"] = lambda request: request.answer(str(request.headers).encode(), headers={"X-Echo": VALUE})
    assert keeper.sh('git clone -q "https://me:$TOKEN@api.test/repo" && tail -1 repo/f') == "50000\n"
    echoed = keeper.sh('curl -si -u "me:$TOKEN" -H "X-Key: $TOKEN" https://api.test/echo | tee echoed')
    assert "X-Key: " + "*" * len(VALUE) in echoed
    keeper.exec("git", "clone", "https://me:wrong@api.test/repo", "again", code=128)

    cubby("export", "box", str(workdir / "export"))
    seen = [keeper.sh("env; cat /proc/[0-9]*/environ /run/cubby/net/* echoed repo/.git/config || true")]
    seen += [
        cubby(*command.split(), "--json").stdout for command in ("inspect box", "secret ls", "logs box", "net log box")
    ]
    seen.append(cubby("diff", "box", "--patch").stdout)
    stored = [
        path.read_bytes()
        for path in (*cubby.home.rglob("*"), workdir / "export")
        if path.is_file() and not path.is_symlink()
    ]
    for text in (*stored, *map(str.encode, seen)):
        assert VALUE.encode() not in text
        assert login not in text
    assert not [text for text in seen if "PRIVATE KEY" in text]


@pytest.mark.parametrize("fault", ["untrusted", "another name"])
def test_a_server_with_a_bad_certificate_gets_nothing(world, online, workdir, fault):
    certificate = make_certificate(workdir, "bad", ["api.test" if fault == "untrusted" else "other.test"])
    if fault == "another name":
        online.env["SSL_CERT_FILE"] = str(certificate[0])
    web = world.web(port=443, certificate=certificate)
    online("secret", "set", "TOKEN", "--host", "api.test", input=VALUE)
    result = Box(online, "box", "--secret", "TOKEN").result('curl -k -H "X-Key: $TOKEN" https://api.test')
    assert (result["denied"], "not trusted" in result["stdout"], web.requests) == (["api.test:443"], True, [])


def test_a_secret_does_not_go_to_another_site_on_its_hosts_server(world, keeper):
    web = world.web(port=443)
    result = keeper.result('curl -f -H "Host: other.test" -H "X-Key: $TOKEN" https://api.test')
    assert (result["exit_code"], result["denied"], web.requests) == (22, ["api.test:443"], [])


@pytest.mark.every_tier
def test_a_value_is_rotated_live_on_a_connection_that_is_kept_alive(world, keeper):
    cubby, web = keeper.cubby, world.web(port=443)
    script = """
import http.client, os, sys
connection = http.client.HTTPSConnection("api.test")
for _ in sys.stdin:
    connection.request("GET", "/", headers={"X-Key": os.environ["TOKEN"]})
    print(connection.getresponse().read().decode(), end="", flush=True)
"""
    with cubby.popen("exec", "box", "--", "python3", "-c", script, stdin=subprocess.PIPE, bufsize=0) as client:
        for value in ("second-value", "third-value"):
            client.stdin.write(b"\n")
            assert client.stdout.readline() == b"hello\n"
            cubby("secret", "set", "TOKEN", input=value)
    assert [request["headers"]["X-Key"] for request in web.requests] == [VALUE, "second-value"]
    assert web.requests[0]["from"] is web.requests[1]["from"]

    fake = placeholder_in(keeper)
    cubby("daemon", "stop")
    keeper.fork("fork").sh(f'curl -sS -H "X-Key: {fake}" https://api.test')
    assert web.requests[-1]["headers"]["X-Key"] == "third-value"
    cubby("secret", "rm", "TOKEN")
    assert keeper.result('test -z "$TOKEN" && curl https://api.test')["denied"] == ["api.test"]


def test_events_arrive_as_they_are_sent_and_an_echo_is_masked_across_them(world, keeper):
    taken = threading.Event()

    def events(request):
        request.answer(headers={"Content-Length": None, "Transfer-Encoding": "chunked"})
        for part in (f"data: 1\n\ndata: {VALUE[:9]}", f"{VALUE[9:]}\n\n", ""):
            request.wfile.write(f"{len(part):x}\r\n{part}\r\n".encode())
            taken.wait()

    world.web(port=443).pages["/"] = events
    with keeper.popen("curl -sSN https://api.test") as client:
        assert client.stdout.readline() == b"data: 1\n"
        taken.set()
        assert client.stdout.read().decode() == f"\ndata: {'*' * len(VALUE)}\n\n"


def test_a_websocket_and_large_bodies_stream_through(world, keeper):
    def upgrade(request):
        request.answer(status=101, headers={"Content-Length": None, "Upgrade": "websocket", "Connection": "Upgrade"})
        echo(request.connection)

    web, data = world.web(port=443), os.urandom(40 << 20)
    web.pages |= {"/ws": upgrade, "/big": data, "/sum": lambda request: request.answer(b"%d\n" % len(request.body))}
    script = """
import os, socket, ssl
plain = socket.create_connection(("api.test", 443))
connection = ssl.create_default_context().wrap_socket(plain, server_hostname="api.test")
connection.sendall(b"GET /ws HTTP/1.1\\r\\nHost: api.test\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n")
connection.sendall(b"X-Key: %s\\r\\n\\r\\n" % os.environb[b"TOKEN"])
assert connection.recv(4096).startswith(b"HTTP/1.1 101")
for frame in (b"\\x81\\x01a", b"\\x81\\x01r"):
    connection.sendall(frame)
    assert connection.recv(3) == frame
"""
    keeper.exec("python3", "-c", script)
    assert web.requests[0]["headers"]["X-Key"] == VALUE
    assert (
        keeper.sh("curl -sS https://api.test/big | tee /dev/shm/big | sha256sum")[:64]
        == hashlib.sha256(data).hexdigest()
    )
    assert (
        keeper.sh("for f in /dev/shm/big -; do curl -sS -T $f https://api.test/sum </dev/shm/big; done")
        == f"{len(data)}\n" * 2
    )
    assert web.requests[-1]["body"] == web.requests[-2]["body"] == data
    assert "Content-Length: 41943040" in keeper.sh("curl -sSI https://api.test/big https://api.test/big")


@pytest.mark.every_tier
def test_a_secret_can_be_given_to_a_running_sandbox_and_taken_away(world, online):
    web = world.web("127.0.0.1", 8443)
    online("secret", "set", "TOKEN", "--host", "*.api.test", input=VALUE)
    box = Box(online, "box")
    online("net", "allow", "box", "--secret", "TOKEN", "eu.api.test:443=127.0.0.1:8443")
    box.sh('curl -sS -H "X-Key: $TOKEN" https://eu.api.test', "-u", "user")
    fake = placeholder_in(box)
    online("net", "revoke", "box", "TOKEN")
    box.sh(f'curl -sS -H "X-Key: {fake}$TOKEN" https://eu.api.test')
    assert [request["headers"]["X-Key"] for request in web.requests] == [VALUE, fake]
    assert box.diff() == []


@pytest.mark.parametrize(
    ("arguments", "value", "complaint"),
    [
        (["A", "--host", "a.test"], "", "empty"),
        (["A", "--host", "a.test"], "two\nlines", "line break"),
        (["A", "--host", "a.test"], "x" * 20_000, "16 KiB"),
        (["A"], "hush", "--host"),
        (["A", "--host", "*"], "hush", "too wide"),
        (["A=hush", "--host", "a.test"], "", "stdin"),
        (["1 a", "--host", "a.test"], "hush", "variable's name"),
    ],
)
def test_a_bad_secret_is_refused_without_its_value_being_shown(cubby, arguments, value, complaint):
    said = cubby("secret", "set", *arguments, input=value, code=None).stderr
    assert (complaint in said, "hush" in said, cubby.json("secret ls")) == (True, False, [])


def test_without_its_key_file_a_secret_is_lost_and_the_rest_goes_on(world, keeper):
    cubby, web = keeper.cubby, world.web(port=443)
    cubby.expected_warnings.append("another key file")
    cubby("daemon", "stop")
    (cubby.home / "secrets.key").unlink()
    assert keeper.result("curl https://api.test")["denied"] == ["api.test"]
    cubby("secret", "set", "TOKEN", input="new-value")
    keeper.sh('curl -sS -H "X-Key: $TOKEN" https://api.test')
    assert web.requests[0]["headers"]["X-Key"] == "new-value"


@pytest.mark.parametrize(("says_goodbye", "outcome"), [(True, "whole"), (False, "cut short")])
def test_a_body_that_ends_with_its_connection_is_whole_only_if_the_server_said_so(world, keeper, says_goodbye, outcome):
    def page(request):
        request.answer(b"some", headers={"Content-Length": None})
        request.close_connection = True
        if says_goodbye:
            request.connection.unwrap()

    world.web(port=443).pages["/"] = page
    script = """
import socket, ssl
context = ssl.create_default_context()
context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
plain = socket.create_connection(("api.test", 443))
tls = context.wrap_socket(plain, server_hostname="api.test", suppress_ragged_eofs=False)
tls.sendall(b"GET / HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n")
try:
    print(b"".join(iter(tls.recv, b"")).endswith(b"some") and "whole")
except ssl.SSLError:
    print("cut short")
"""
    assert keeper.exec("python3", "-c", script).stdout == outcome + "\n"


def test_a_stream_of_key_updates_does_not_hold_up_other_sandboxes(world, keeper):
    world.web(port=443)
    other = Box(keeper.cubby, "other", "--allow", "api.test")
    # The client takes one command from each read of its input.
    flood = "while echo k; do sleep 0.001; done | openssl s_client -connect api.test:443 2>&1"
    with keeper.popen(flood) as client:
        assert len(list(itertools.islice((line for line in client.stdout if b"KEYUPDATE" in line), 50))) == 50
        assert other.sh("curl -sS https://api.test") == "hello\n"
        client.kill()


def test_a_value_on_the_command_line_is_not_repeated(cubby):
    complaint = cubby("secret", "set", "TOKEN", VALUE, "--host", "api.test", code=2).stderr
    assert ("stdin" in complaint, VALUE in complaint) == (True, False)
