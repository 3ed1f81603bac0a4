"""A shared port has a URL, which only those with its token can use."""

import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from support import Box, eventually
from world import read_to_end

APP = """
import json
from http.server import *
class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        body = json.dumps({"path": self.path, "host": open("/etc/hostname").read().strip(), **self.headers}).encode()
        self.send_response(200)
        self.send_header("Set-Cookie", "cubby_token=planted")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
"""


def serving(cubby):
    box = Box(cubby, "box")
    cubby("service", "add", "box", "web", "--port", "8000", "--", "python3", "-c", APP)
    return box


def share(cubby, *options, name="box"):
    return cubby("share", name, "8000", *options).stdout.strip()


def open_connection(world, url):
    parts = urlsplit(url)
    connection = world.connect(parts.port)
    connection.sendall(f"GET /?{parts.query} HTTP/1.1\r\nHost: {parts.netloc}\r\n\r\n".encode())
    received = b""
    while not received.endswith(b"}"):
        received += (part := connection.recv(4096))
        assert part
    return connection


@pytest.mark.every_user
@pytest.mark.every_tier
def test_a_url_works_as_it_is_and_the_sandbox_never_sees_its_token(world, online, workdir):
    serving(online)
    url, jar = share(online), str(workdir / "jar")
    base, token = url.split("/?cubby_token=")
    assert base.startswith(f"http://8000-{online.json('inspect', 'box')['id']}.localhost:")
    answers = [
        world.curl("-c", jar, url + "&a=1&a=2"),
        world.curl("-b", jar, "-b", "own=1", "-e", url, base + "/asset"),
        world.curl("-H", f"Cubby-Token: {token}", base),
    ]
    assert [(status, json.loads(body)["path"]) for status, body in answers] == [
        (200, "/?a=1&a=2"),
        (200, "/asset"),
        (200, "/"),
    ]
    assert json.loads(answers[1][1])["Cookie"] == "own=1"
    assert token not in str(answers) + online("inspect", "box", "--json").stdout
    assert not [path for path in online.home.glob("catalog.db*") if token.encode() in path.read_bytes()]

    for arguments in (
        [base],
        [url[:-1]],
        [url.replace("//8000-", "//8001-")],
        ["-b", jar, "-H", "Origin: http://8000-other.localhost", base],
        ["-b", jar, "-H", "Sec-Fetch-Site: same-site", "-H", "Sec-Fetch-Dest: script", base],
        [f"http://localhost:{urlsplit(url).port}/v1/sandboxes?cubby_token={token}"],
    ):
        assert world.curl(*arguments)[0] == 403, arguments


def test_each_request_of_a_connection_is_let_in_on_its_own(world, online):
    serving(online).fork("fork")
    first, second = urlsplit(share(online)), urlsplit(share(online, name="fork"))
    requests = [(first.netloc, first.query), (second.netloc, second.query), (first.netloc, second.query)]
    with world.connect(first.port) as connection:
        connection.sendall(
            "".join(f"GET /?{query} HTTP/1.1\r\nHost: {host}\r\n\r\n" for host, query in requests).encode()
        )
        answers = read_to_end(connection).decode().split("HTTP/1.1 ")[1:]
    assert [answer[:3] for answer in answers] == ["200", "200", "403"]
    assert '"host": "box"' in answers[0]
    assert '"host": "fork"' in answers[1]


def test_a_token_that_is_revoked_or_expires_closes_its_connections(world, online):
    serving(online)
    lasting, brief = share(online), share(online, "--ttl", "3s")
    with open_connection(world, lasting) as kept, open_connection(world, brief) as expiring:
        with pytest.raises(ConnectionResetError):
            expiring.recv(1)
        eventually(lambda: world.curl(brief)[0] == 403, "the clocks to agree")
        assert world.curl(lasting)[0] == 200
        online("unshare", "box", "8000")
        with pytest.raises(ConnectionResetError):
            kept.recv(1)
    assert world.curl(lasting)[0] == 403
    assert "not shared" in online("unshare", "box", "8000", code=1).stderr


def test_a_public_url_needs_no_token_until_the_port_is_shared_with_one(world, online):
    serving(online)
    url = share(online, "--public")
    assert (url.endswith("/"), world.curl(url)[0]) == (True, 200)
    share(online)
    assert world.curl(url)[0] == 403


@pytest.mark.every_tier
def test_a_url_outlasts_the_daemon_and_starts_a_stopped_sandbox(world, online):
    box = serving(online)
    url = share(online)
    online("stop", "box")
    assert world.curl(url.split("?")[0])[0] == 403
    assert online.json("inspect", "box")["state"] == "stopped"
    online("daemon", "stop")
    online("daemon", "start")
    assert world.curl(url)[0] == 200
    assert online.json("inspect", box.fork("fork").name)["shares"] == []

    online("service", "rm", "box", "web")
    status, body = world.curl(url)
    assert (status, "nothing answers on port 8000" in body) == (502, True)
    online("rm", "box")
    assert world.curl(url)[0] == 403


def test_urls_can_be_under_a_domain_with_tls(world, online):
    certificate, key = world.certificate
    online.configure(
        f"ingress:\n  listen: 127.0.0.1:443\n  domain: apps.test\n  tls_cert: {certificate}\n  tls_key: {key}\n"
    )
    serving(online)
    url = share(online)
    assert url.startswith(f"https://8000-{online.json('inspect', 'box')['id']}.apps.test/?")
    status, text = world.curl("-i", "--connect-to", "::127.0.0.1:", url)
    assert (status, "; Secure" in text, '"X-Forwarded-Proto": "https"' in text) == (200, True, True)


@pytest.mark.every_tier
def test_forward_carries_plain_tcp_with_half_closing(world, online):
    Box(online, "box")
    counter = """
import socket
server = socket.create_server(("::1", 7000), family=socket.AF_INET6)
while True:
    with server.accept()[0] as connection:
        try:
            connection.sendall(b"hi ")
            connection.sendall(b"%d" % len(connection.makefile("rb").read()))
        except OSError:
            pass
"""
    online("service", "add", "box", "counter", "--port", "7000", "--", "python3", "-c", counter)
    with online.popen("forward", "box", "0:7000", text=True) as forward:
        port = int(forward.stdout.readline().split(":")[1])
        for size in (0, 10 << 20):
            online("stop", "box")
            with world.connect(port) as connection:
                assert connection.recv(3) == b"hi "
                connection.sendall(bytes(size))
                connection.shutdown(1)
                assert read_to_end(connection) == b"%d" % size
        assert "in use" in online("forward", "box", f"{port}:7000", code=1).stderr
        online("service", "rm", "box", "counter")
        with world.connect(port) as connection:
            assert (read_to_end(connection), "nothing answers" in forward.stderr.readline()) == (b"", True)
        forward.terminate()
    online("forward", "box", "http", code=2)


def test_strangers_who_fill_the_listener_do_not_keep_out_those_with_a_token(world, online):
    online.wrapper += ["prlimit", "--nofile=600"]
    serving(online)
    url = share(online)
    with open_connection(world, url) as admitted:
        strangers = [world.connect(urlsplit(url).port) for _ in range(400)]
        assert world.curl(url)[0] == 200
        admitted.sendall(f"GET /?{urlsplit(url).query} HTTP/1.1\r\nHost: {urlsplit(url).netloc}\r\n\r\n".encode())
        assert admitted.recv(12) == b"HTTP/1.1 200"
    for stranger in strangers:
        stranger.close()


def test_visitors_who_arrive_together_all_wake_a_stopped_sandbox(world, online):
    serving(online)
    url = share(online)
    for _ in range(3):
        online("stop", "box")
        with ThreadPoolExecutor(8) as visitors:
            assert [status for status, _ in visitors.map(world.curl, [url] * 8)] == [200] * 8
