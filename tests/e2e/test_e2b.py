"""E2B's API, through its own SDKs and CLI. The scenarios are in tests/clients."""

import base64
import http.client
import json
import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import pytest

from clients import Clients, nginx, tool
from indexes import publish_wheel
from support import Box, Processes, descendants, eventually, guests_of
from test_memory import UNSAVEABLE, keeper_of_a_word, word_of
from world import OTHER_PUBLIC, PRIVATE, PUBLIC


def environment(cubby, *options, **run_options):
    lines = cubby("e2b", "env", *options, **run_options).stdout.splitlines()
    return dict(shlex.split(line)[1].split("=", 1) for line in lines)


@pytest.fixture
def sdk(world, online, workdir):
    clients = Clients(world, workdir)
    clients.env |= environment(online)
    return clients


class Wire:
    """Plain requests, for what no SDK would send."""

    def __init__(self, world, variables):
        self.world, self.key = world, variables["E2B_API_KEY"]
        self.port = int(variables["E2B_API_URL"].rpartition(":")[2])

    def __call__(self, method, path, body=None, headers=None, status=200):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.sock = self.world.connect(self.port)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, {"X-API-Key": self.key} if headers is None else headers)
        data = (response := connection.getresponse()).read()
        connection.close()
        assert response.status == status, data
        return json.loads(data) if response.getheader("Content-Type") == "application/json" else data

    def create(self, **wishes):
        """Its id, and the headers of a request to its own daemon."""
        made = self("POST", "/sandboxes", {"templateID": "base", "timeout": 300} | wishes, status=201)
        return made["sandboxID"], {"E2b-Sandbox-Id": made["sandboxID"], "X-Access-Token": made["envdAccessToken"]}


@pytest.fixture
def wire(world, sdk):
    return Wire(world, sdk.env)


@pytest.mark.every_user
@pytest.mark.every_tier
def test_base_has_a_user_with_sudo(sdk, user):
    sdk.python("e2b_client.py", "account", "root" if user == "one id" else "user")


@pytest.mark.parametrize("scenario", ["life", "commands", "files", "asynchronous", "volumes", "closed"])
@pytest.mark.every_tier
def test_the_python_sdk(sdk, scenario):
    sdk.python("e2b_client.py", scenario)


@pytest.mark.every_tier
def test_the_javascript_sdk(sdk):
    sdk.node("e2b_client.mjs", "everything")


def test_the_cli(sdk, workdir):
    (workdir / "Dockerfile").write_text("FROM e2bdev/base\nRUN echo built >/etc/mark\n")
    sdk.program("e2b", "template", "create", "marked")
    assert "marked" in sdk.program("e2b", "template", "list")
    identity = re.findall(r"\b[a-z0-9]{12}\b", sdk.program("e2b", "sandbox", "create", "marked", "--detach"))[-1]
    assert sdk.program("e2b", "sandbox", "exec", identity, "cat", "/etc/mark", "-", input="in") == "built\nin"
    assert "/etc/mark" in sdk.program("e2b", "sandbox", "logs", identity)
    assert "Memory" in sdk.program("e2b", "sandbox", "metrics", identity)
    sdk.program("e2b", "sandbox", "pause", identity)
    assert identity in sdk.program("e2b", "sandbox", "list", "--state", "paused")
    sdk.program("e2b", "sandbox", "resume", identity)
    sdk.program("e2b", "sandbox", "kill", identity)
    sdk.program("e2b", "template", "delete", "marked", "--yes")
    assert "No templates" in sdk.program("e2b", "template", "list")


def test_one_line_opens_the_network_and_rules_narrow_it(world, online, sdk):
    servers = [world.web(address, port) for address in (PUBLIC, OTHER_PUBLIC, PRIVATE) for port in (80, 443)]
    for server in servers:
        server.pages["/echo"] = lambda web: web.answer(web.headers.get("Authorization", "").encode())
    assert environment(online, "--allow", "*:*").items() <= sdk.env.items()
    sdk.python("e2b_client.py", "opened")
    sent = [[one["headers"] for one in server.requests if one["path"] == "/echo"] for server in servers]
    logins = [[headers["Authorization"] for headers in requests] for requests in sent]
    assert logins == [[None], ["Bearer first-real-value", "Bearer second-real-value", None], [], [None], [], []]
    assert {headers["X-Plain"] for headers in sent[1]} == {"plain"}
    assert b"real-value" not in b"".join(path.read_bytes() for path in online.home.glob("catalog.db*"))


def test_a_new_policy_holds_for_the_sandboxes_that_there_are(world, online, wire):
    for address in (PUBLIC, OTHER_PUBLIC):
        world.web(address)
    environment(online, "--allow", "*:*")
    whole, _ = wire.create()
    part, _ = wire.create(network={"denyOut": ["0.0.0.0/0"], "allowOut": ["api.test"]})

    def reached(identity):
        return online("exec", identity, "--", "curl", "-s", "api.test", "other.test", code=None).stdout.count("hello")

    assert (reached(whole), reached(part)) == (2, 1)
    environment(online, "--allow", "other.test")
    assert (reached(whole), reached(part)) == (1, 0)
    assert "no host" in online("e2b", "env", "--closed").stderr
    (fork,) = wire("POST", f"/sandboxes/{whole}/fork", {}, status=201)
    assert (reached(whole), reached(fork["sandbox"]["sandboxID"])) == (0, 0)


def test_a_proxy_cannot_lead_to_a_denied_network(world, online):
    world.web(PRIVATE, 3128).pages = {"*": b"by proxy"}
    online.env["http_proxy"] = f"http://{PRIVATE}:3128"
    wire = Wire(world, environment(online, "--allow", "*:*"))
    for denied, page in (([], "by proxy"), (["192.0.2.16/28"], "")):
        identity, _ = wire.create(network={"denyOut": denied})
        assert online("exec", identity, "--", "curl", "-sf", "unknown.test", code=None).stdout == page


@pytest.mark.parametrize("image", ["", "debian:test"])
def test_templates_are_built_cached_tagged_and_started(online, sdk, image):
    if image:
        online("image", "import", tool("debian.tar"), image)
    sdk.python("e2b_client.py", "templates", image)
    online("gc")
    assert online.json("fsck")["clean"]


def test_base_can_be_an_image(world, online):
    online.configure("e2b: {base: 'debian:test'}")
    online("image", "import", tool("debian.tar"), "debian:test")
    identity, _ = Wire(world, environment(online)).create()
    assert online("exec", identity, "--", "sh", "-c", "whoami; sudo whoami; ! type git").stdout.startswith("user\nroot")


@pytest.mark.parametrize("front", ["itself", "nginx"])
def test_port_hosts_work_under_a_wildcard_domain(world, online, workdir, front):
    world.names["*.apps.test"] = "127.0.0.1"
    certificate, key = world.certificate
    secure = f"listen: '127.0.0.1:443', tls_cert: {certificate}, tls_key: {key}"
    online.configure(
        f"e2b: {{domain: apps.test}}\napi: {{{secure if front == 'itself' else 'listen: 127.0.0.1:7000'}}}"
    )
    token = online("key", "create", "team").stdout.strip()
    clients = Clients(world, workdir)
    variables = environment(online, "--url", "https://api.apps.test", env={"CUBBY_API_KEY": token})
    # With only these two, every call goes by the domain, as it does to E2B.
    clients.env |= {name: variables[name] for name in ("E2B_API_KEY", "E2B_DOMAIN")}
    proxy = f"""server {{
        listen 127.0.0.1:443 ssl; ssl_certificate {certificate}; ssl_certificate_key {key}; client_max_body_size 0;
        location / {{
            proxy_pass http://127.0.0.1:7000; proxy_http_version 1.1; proxy_buffering off; proxy_request_buffering off;
            proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Proto https;
        }}
    }}"""
    with ExitStack() as stack:
        if front == "nginx":
            stack.enter_context(nginx(world, workdir, proxy, 443))
        clients.python("e2b_client.py", "hosts")


def test_a_port_gets_whole_requests_and_upgrades_on_one_connection(world, online, wire):
    identity, _ = wire.create(network={"maskRequestHost": "inner:${PORT}"})
    server = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.headers["Host"].encode() + self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%s" % (len(body), body))
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 101 Switching\\r\\nUpgrade: echo\\r\\nConnection: Upgrade\\r\\n\\r\\n")
        self.wfile.write(self.rfile.readline().upper())
http.server.HTTPServer(("", 8000), Handler).serve_forever()
"""
    online("service", "add", identity, "web", "--port", "8000", "--", "python3", "-c", server)
    connection = http.client.HTTPConnection(f"8000-{identity}.localhost")
    connection.sock = socket = world.connect(wire.port)
    for body in (b"small", bytes(3 << 20)):
        connection.request("POST", "/v1/sandboxes", body)
        assert connection.getresponse().read() == b"inner:8000" + body
    connection.request("GET", "/", headers={"Upgrade": "echo", "Connection": "Upgrade"})
    assert connection.getresponse().status == 101
    socket.sendall(b"line\n")
    assert socket.recv(100) == b"LINE\n"
    socket.close()


@pytest.mark.every_tier
def test_a_paused_sandbox_holds_no_process_and_goes_on_under_the_next_daemon(online, wire, needs_memory):
    identity, inside = wire.create()
    box = Box.existing(online, f"box-{identity}")
    job = keeper_of_a_word(box)
    wire("POST", f"/sandboxes/{identity}/pause", {}, status=204)
    assert (box.state(), guests_of(box.name), online.processes("cubby-warden")) == ("hibernated", [], [])
    online.kill_daemon()
    assert online.json("inspect", identity)["state"] == "hibernated"
    assert "was not found" in wire("GET", "/health", headers=inside, status=502)["message"]
    wire("POST", f"/sandboxes/{identity}/connect", {"timeout": 100}, status=201)
    assert word_of(box, job) == "kept\n"


@pytest.mark.every_tier
def test_snapshots_and_forks_have_the_processes(sdk, needs_memory):
    sdk.python("e2b_client.py", "memory")


def test_a_paused_sandbox_that_cannot_be_saved_stands_still_even_for_the_next_daemon(online, wire):
    identity, inside = wire.create()
    box = Box.existing(online, f"box-{identity}")
    box.sh(UNSAVEABLE["container"])
    box.detach("while :; do echo >>ticks; done")
    wire("POST", f"/sandboxes/{identity}/pause", {}, status=204)

    (guest,) = guests_of(box.name)

    def states():
        return {Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] for pid in descendants(guest)}

    assert states() == {"t"}
    online.kill_daemon()
    assert online.json("inspect", identity)["state"] == "frozen"
    assert states() == {"t"}
    assert "was not found" in wire("GET", "/health", headers=inside, status=502)["message"]
    wire("POST", f"/sandboxes/{identity}/connect", {"timeout": 100}, status=201)
    assert len(wire("POST", "/process.Process/List", {}, inside)["processes"]) == 1
    wire("POST", f"/sandboxes/{identity}/pause", {}, status=204)
    Processes([guest]).kill()
    eventually(lambda: online.json("inspect", identity)["state"] == "stopped", "the machine to end")
    assert box.sh("test -s ticks && echo kept") == "kept\n"


def test_input_is_streamed_and_a_process_is_found_by_its_tag(world, wire):
    _, inside = wire.create()
    inside |= {"Connect-Protocol-Version": "1", "Content-Type": "application/connect+json"}

    def frames(*messages):
        return b"".join(b"\0" + len(text := json.dumps(one).encode()).to_bytes(4) + text for one in messages)

    started = http.client.HTTPConnection("127.0.0.1")
    started.sock = world.connect(wire.port)
    started.request(
        "POST", "/process.Process/Start", frames({"process": {"cmd": "head", "args": ["-1"]}, "tag": "t"}), inside
    )
    events = started.getresponse()
    data = [{"data": {"input": {"stdin": base64.b64encode(part).decode()}}} for part in (b"a", b"b\n")]
    wire("POST", "/process.Process/StreamInput", frames({"start": {"process": {"tag": "t"}}}, *data), inside)
    assert base64.b64encode(b"ab\n") in events.read()
    started.close()
    for body in (b"\0\xff\xff\xff\xff", b"\1\0\0\0\2{}", b"\0\0\0\0\x09{}", frames({"process": 1})):
        assert b'"error"' in wire("POST", "/process.Process/Start", body, inside)


def test_each_key_and_token_opens_only_its_own(world, online, sdk, wire):
    private = online.json("create", "private")["id"]
    online("secret", "set", "bound", "--host", "api.test", input="value")
    identity, inside = wire.create()
    _, other_inside = wire.create()
    stranger = {"X-API-Key": online("key", "create", "stranger").stdout.strip()}
    assert wire("GET", "/v2/sandboxes", headers=stranger) == []
    assert wire("DELETE", f"/sandboxes/{identity}", headers=stranger, status=404)["code"] == 404
    wire("DELETE", f"/sandboxes/{private}", status=404)
    wire("GET", "/secrets/bound", status=404)
    rules = {"other.test": [{"transform": {"headers": {"X": "${e2b.secrets.bound}"}}}]}
    assert "is not for" in wire("POST", "/sandboxes", {"network": {"rules": rules}}, status=403)["message"]
    wire("GET", "/v1/sandboxes", headers={"Authorization": f"Bearer {wire.key}"}, status=403)
    wire("GET", "/v2/sandboxes", headers={}, status=401)
    wire("GET", "/v2/sandboxes", headers={"X-API-Key": wire.key, "Origin": "http://other.test"}, status=403)
    wire("GET", "/v2/sandboxes", headers={"X-API-Key": wire.key, "Host": "other.test"}, status=403)
    wire("GET", "/health", headers=other_inside | {"E2b-Sandbox-Id": identity}, status=401)
    wire("GET", "/", headers={"E2b-Sandbox-Id": identity, "E2b-Sandbox-Port": "8000"}, status=403)
    volume = wire("POST", "/volumes", {"name": "one"}, status=201)
    other = wire("POST", "/volumes", {"name": "two"}, status=201)["volumeID"]
    wire(
        "GET", f"/volumecontent/{other}/dir?path=/", headers={"Authorization": f"Bearer {volume['token']}"}, status=401
    )
    wire("PUT", "/templates/uploads/abc?token=e2b.0", b"", {}, status=401)

    wire("GET", "/health", headers=inside, status=204)
    online("key", "rm", "e2b")
    assert environment(online)["E2B_API_KEY"] != wire.key
    wire("GET", "/health", headers=inside, status=401)
    wire("GET", "/v2/sandboxes", status=401)


def test_what_cubby_lacks_is_refused_and_not_ignored(online, wire):
    for network in ({"egressProxy": {"address": "a:1"}}, {"dnsServers": ["192.0.2.1"]}, {"denyOut": ["api.test"]}):
        wire("POST", "/v2/sandboxes", {"network": network}, status=400)
    missing = wire("POST", "/v2/sandboxes", {"templateID": "code-interpreter-v1"}, status=404)
    assert "cubby e2b interpreter" in missing["message"]
    assert online.names() == []


def test_the_code_interpreter_runs_on_real_kernels(world, online, sdk):
    index = world.web(port=443)
    for path in tool("kernels/whole").parent.glob("*.whl"):
        publish_wheel(index, path.name, path.read_bytes())
    env = {"PIP_INDEX_URL": "https://api.test/simple/", "PIP_CONFIG_FILE": "/dev/null"}
    online("e2b", "interpreter", "--quiet", env=env, timeout=240)
    sdk.python("e2b_client.py", "interpreter")
    sdk.node("e2b_client.mjs", "interpreter")
