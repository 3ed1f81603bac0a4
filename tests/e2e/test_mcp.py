"""MCP, on stdio and over HTTP."""

import base64
import contextlib
import itertools
import json
import re
import subprocess

import jsonschema
import pytest

from clients import Clients, nginx
from environments import BILLING, create, save_blueprint
from images import import_root
from support import Box, eventually, write

STATELESS = "2026-07-28"


class Agent:
    """Talks to `cubby mcp` as a client does."""

    def __init__(self, cubby, *flags, **options):
        self.server = cubby.popen("mcp", *flags, stdin=subprocess.PIPE, stderr=None, text=True, **options)
        self.ids = itertools.count()
        self.instructions = self.ask("initialize", protocolVersion="2025-06-18")["result"]["instructions"]
        self.tools = {tool["name"]: tool for tool in self.ask("tools/list")["result"]["tools"]}

    def send(self, line):
        self.server.stdin.write((line if isinstance(line, str) else json.dumps({"jsonrpc": "2.0"} | line)) + "\n")
        self.server.stdin.flush()

    def receive(self):
        return json.loads(self.server.stdout.readline())

    def ask(self, method, **parameters):
        self.send({"id": (number := next(self.ids)), "method": method, "params": parameters})
        answer = self.receive()
        assert answer["id"] == number
        return answer

    def result(self, tool, /, *, fails=False, **arguments):
        result = self.ask("tools/call", name=tool, arguments=arguments)["result"]
        assert result["isError"] == fails, result
        if not fails:
            jsonschema.validate(arguments, self.tools[tool]["inputSchema"])
        if not fails and "outputSchema" in self.tools[tool]:
            schema = self.tools[tool]["outputSchema"] | {"additionalProperties": False}
            jsonschema.validate(result["structuredContent"], schema)
        return result

    def __call__(self, tool, /, **arguments):
        return self.result(tool, **arguments)["content"][0]["text"]

    def run(self, command, **arguments):
        return self.result("run", command=command, **arguments)["structuredContent"]

    def close(self):
        assert self.server.communicate()[0] == ""
        assert self.server.returncode == 0


@pytest.fixture
def agents():
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(contextlib.closing(Agent(*flags, **options)))


@pytest.fixture
def agent(cubby, agents):
    return agents(cubby)


@pytest.mark.every_user
@pytest.mark.every_tier
def test_the_first_run_needs_no_set_up_and_says_what_happened(fresh, agents):
    agent = agents(fresh, "-e", "WHO=you")
    result = agent.run("cat; echo $WHO >&2; touch made; getent hosts api.test; exit 7", stdin="hello ")
    assert (result["status"], result["exit_code"], result["output"]) == ("exited", 7, "hello you\n")
    assert result["changed"] == [{"change": "added", "path": "/workspace/made"}]
    assert result["denied"] == ["api.test"]
    assert agent.run("sleep 600", timeout_seconds=1)["status"] == "timed_out"
    assert agent.run("pwd", directory="/tmp")["output"] == "/tmp\n"


def test_long_output_is_cut_to_head_and_tail_and_the_rest_can_be_read(agent):
    whole = "".join(f"é{number}\n" for number in range(20000))
    result = agent.run("seq 0 19999 | sed s/^/é/")
    head, offset, tail = re.fullmatch(
        r"(.*)\n\[.*offset (\d+) reads those that were kept\]\n(.*)", result["output"], re.S
    ).groups()
    assert whole.endswith(tail)
    assert len(result["output"]) < 17000
    offset = int(offset)
    while offset < result["next_offset"]:
        page = agent.result("output", job=result["job"], offset=offset)["structuredContent"]
        head, offset = head + page["output"], page["next_offset"]
    assert head == whole


@pytest.mark.every_tier
def test_a_background_job_is_followed_waited_for_and_killed(agent):
    job = agent.run("echo first; until [ -e go ]; do sleep 0.02; done; echo last", background=True)
    assert job["status"] == "running"
    assert f"job {job['job']} is running" in agent("list")
    agent("write_file", path="go", content="")
    assert agent("output", job=job["job"], wait_seconds=60).startswith("first\nlast\n[exit code 0]")
    agent("kill", job=agent.run("sleep 600 & sleep 600", background=True)["job"])
    assert "sleep" not in agent.run("cat /proc/[0-9]*/comm")["output"]


@pytest.mark.every_tier
def test_files_are_read_written_and_edited(agent):
    agent("write_file", path="a/b.txt", content="one\r\ntwo\r\ntwo\r\n")
    assert "2 times" in agent("edit_file", path="a/b.txt", old_text="two", new_text="2", fails=True)
    assert "is not in" in agent("edit_file", path="a/b.txt", old_text="six", new_text="6", fails=True)
    agent("edit_file", path="a/b.txt", old_text="one\ntwo", new_text="1\n2")
    assert agent("read_file", path="/workspace/a/b.txt") == "1\r\n2\r\ntwo\r\n"
    assert agent("read_file", path="a/b.txt", offset=2, limit=1) == "2\r\n[there is more; read on with offset 3]"
    assert agent("read_file", path=".") == "a/\n"
    agent.run(r"printf '\211PNG\r\n\32\n' >image; head -c 200000 /dev/zero | tee zeros >>image; mkfifo pipe")
    image = agent.result("read_file", path="image")["content"][1]
    assert (image["mimeType"], base64.b64decode(image["data"])) == ("image/png", b"\x89PNG\r\n\x1a\n" + bytes(200000))
    assert "neither text" in agent("read_file", path="zeros", fails=True)
    assert "not a regular file" in agent("read_file", path="pipe", fails=True)
    assert "write the path out" in agent("write_file", path="~/x", content="", fails=True)
    patch = agent("diff", patch=True)
    assert (patch.count("GIT binary patch\n"), "literal" in patch, "+1\r\n" in patch) == (2, False, True)
    agent.run("truncate -s 9M image")
    assert "make a smaller one" in agent("read_file", path="image", fails=True)


def test_edits_that_come_at_once_all_take_effect(agent):
    agent("write_file", path="file", content="abcdefgh")
    for letter in "abcdefgh":
        arguments = {"path": "file", "old_text": letter, "new_text": letter.upper()}
        agent.send({"id": letter, "method": "tools/call", "params": {"name": "edit_file", "arguments": arguments}})
    assert sorted(agent.receive()["id"] for _ in range(8)) == list("abcdefgh")
    assert agent("read_file", path="file") == "ABCDEFGH"


@pytest.mark.every_tier
def test_the_history_is_seen_undone_restored_and_forked(agent):
    agent.run("echo one >file")
    agent("checkpoint", label="first")
    agent.run("echo two >file; seq 100000 >long")
    assert re.search(r"\(first\) checkpoint\n.*echo two.* <- now", agent("history"))
    assert agent("diff", **{"from": "first"}) == "modified /workspace/file\nadded /workspace/long\n"
    assert agent("diff", patch=True).endswith("[more is left out; give a path]")
    agent("fork", name="try", checkpoint="first")
    assert agent.run("cat file", sandbox="try")["output"] == "one\n"
    left = re.search(r"`restore` with (\w+)", agent("undo"))[1]
    assert agent.run("ls")["output"] == "file\n"
    agent("restore", checkpoint=left, paths=["long"])
    assert agent.run("cat file; ls")["output"] == "one\nfile\nlong\n"
    agent("destroy", sandbox="try")
    assert "no sandbox" in agent("run", command="true", sandbox="try", fails=True)


@pytest.mark.every_tier
def test_a_project_goes_from_edit_through_test_and_commit_to_apply(cubby, agents, workdir, needs):
    needs("git", "python3")
    files = {"sum.py": "def add(a, b):\n    return a - b\n", "check.py": "", ".gitignore": "__pycache__\n"}
    write(workdir, files)
    cubby.on_host("git init -q -b main; git add .; git commit -qm first", workdir)
    agent = agents(cubby, "--copy", str(workdir), "--allow-apply")
    assert agent.run("python3 check.py")["exit_code"] == 0

    write(workdir, {"check.py": "from sum import add\nassert add(2, 2) == 4\n"})
    failed = agent.run("python3 -B check.py")
    assert (failed["exit_code"], failed["notes"]) == (1, ["The user has changed the project: modified check.py."])
    agent("edit_file", path="sum.py", old_text="a - b", new_text="a + b")
    passed = agent.run("python3 -B check.py && git commit -qam 'Add, do not subtract'")
    assert (passed["exit_code"], passed["apply"]) == (0, f"cubby apply {passed['sandbox']}")
    assert passed["changed"] == [{"change": "modified", "path": "/workspace/.git/"}]
    assert agent("diff").count("/.git/") == 1
    assert "a - b" in (workdir / "sum.py").read_text()

    branch = re.fullmatch(r"Applied.*: modified sum.py. The commits are on the branch (\S+)\.", agent("apply"))[1]
    assert "a + b" in (workdir / "sum.py").read_text()
    assert cubby.on_host(f"git log -1 --format=%s {branch}", workdir) == "Add, do not subtract\n"


def test_a_conflict_with_the_users_edit_is_told_and_loses_neither_side(cubby, agents, workdir):
    write(workdir, {"file": "first\n"})
    agent = agents(cubby, "--copy", str(workdir), "--allow-apply")
    agent.run("echo model >file")
    write(workdir, {"file": "user\n"})
    result = agent.run("cat file")
    assert result["output"] == "model\n"
    assert "latest edits are not in the sandbox" in result["notes"][0]
    assert "file" in agent("apply", fails=True)
    assert (workdir / "file").read_text() == "user\n"
    assert "`undo` and its `paths`" in result["notes"][0]
    agent("undo", paths=["file"])
    assert agent.run("cat file")["output"] == "user\n"


def test_undo_takes_back_the_models_step_and_not_the_users_edit(cubby, agents, workdir):
    agent = agents(cubby, "--copy", str(workdir))
    for name in ("first", "second"):
        agent("write_file", path=name, content="")
    write(workdir, {"users": ""})
    for listed in ("first\nsecond\nusers\n", "first\nusers\n"):
        assert agent.run("ls")["output"] == listed
        assert "Took back" in agent("undo")
    assert agent.run("ls")["output"] == "users\n"


def test_a_model_has_only_its_projects_sandboxes_and_the_flags_rights(fresh, agents, workdir):
    write(workdir, {"one/file": "one", "two/file": "two"})
    Box(fresh, "private")
    one, two = (agents(fresh, "--copy", str(workdir / name), "--allow", "api.test") for name in ("one", "two"))
    theirs = two.run("true")["sandbox"]
    ours = one.run("touch kept")["sandbox"]
    one("create", name="more")
    fresh("fork", ours, "backup")
    fresh.kill_daemon()
    one = agents(fresh, "--copy", str(workdir / "one"))
    assert re.findall(r"^[\w-]+", one("list"), re.M) == [ours, f"{ours}-more"]
    for name in ("private", "backup", theirs, fresh.json("inspect", theirs)["id"]):
        assert "no sandbox" in one("run", command="true", sandbox=name, fails=True)
        assert "no sandbox" in one("destroy", sandbox=name, fails=True)
    for wider in ({"allow": ["*"]}, {"image": "other"}, {"mounts": []}):
        assert "unknown field" in one("create", name="wide", fails=True, **wider)
    assert "no tool" in one.ask("tools/call", name="apply")["error"]["message"]
    result = one.run("ls; getent hosts api.test")
    assert (result["output"], result["denied"]) == ("file\nkept\n", ["api.test"])
    assert fresh.json("inspect", f"{ours}-more")["network"]["allow"] == []
    assert "cubby rm" in agents(fresh, "--copy", str(workdir / "one"), "--disk", "1G")("undo", fails=True)


def test_a_sandbox_that_the_user_names_is_used_but_not_destroyed(cubby, box, agents):
    box.sh("echo mine >file")
    agent = agents(cubby, "--name", "box")
    assert agent("read_file", path="file") == "mine\n"
    assert "only they" in agent("destroy", sandbox="box", fails=True)
    cubby("net", "allow", "box", "api.test")
    agent("fork", name="try")
    assert agent.run("getent hosts api.test", sandbox="try")["denied"] == ["api.test"]


def test_a_port_is_shared_by_a_private_url(world, online, agents):
    agent = agents(online)
    agent.run("echo page >index.html; python3 -m http.server 8000", background=True)
    url = agent("share", port=8000).split()[0]
    eventually(lambda: world.curl(url) == (200, "page\n"), "the server")
    assert world.curl(url.split("?")[0])[0] == 403


def test_bad_messages_get_errors_and_the_server_goes_on(cubby, agent):
    lines = {"{": -32700, "[]": -32600, "[" * 100000: -32700, '{"id": 1}': -32600, "x" * (5 << 20): -32600}
    for line, code in lines.items():
        agent.send(line)
        assert agent.receive()["error"]["code"] == code
    assert "can have 4 MiB" in agent.ask("ping", padding="x" * (5 << 20))["error"]["message"]
    assert agent.ask("resources/list")["error"]["code"] == -32601
    assert "'command' must be a string" in agent("run", command=["ls"], fails=True)
    meta = {"io.modelcontextprotocol/protocolVersion": "2030-01-01"}
    assert STATELESS in agent.ask("tools/list", _meta=meta)["error"]["data"]["supported"]
    assert agent.ask("ping")["result"] == {}
    assert "needs --copy" in cubby("mcp", "--allow-apply", code=2).stderr


@pytest.fixture
def served(online):
    """The URL, and a key."""
    online.configure("api: {listen: '127.0.0.1:7000'}")
    return "http://127.0.0.1:7000/mcp", online("key", "create", "agent", "--allow", "api.test").stdout.strip()


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_official_clients_work_with_a_handshake_and_without(world, online, served, workdir, transport):
    clients = Clients(world, workdir)
    clients.env["CUBBY_HOME"] = str(online.home)
    target = served if transport == "http" else [online.program, "mcp"]
    for mode, revision in (("legacy", "2025-11-25"), ("auto", STATELESS)):
        assert clients.python("mcp_client.py", mode, *target).strip() == revision
        assert clients.node("mcp_client.mjs", mode, *target).strip() == revision
    clients.node("mcp_client.mjs", "sdk", *target)


def test_over_http_the_key_is_the_ceiling(world, online, served):
    world.web()
    url, key = served
    Box(online, "private")

    def post(name, /, *headers, **arguments):
        body = {"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        return world.curl(url, "-d", json.dumps(body), *(word for header in headers for word in ("-H", header)))

    login = f"Authorization: Bearer {key}"
    result = json.loads(post("run", login, command="curl -s api.test other.test")[1])["result"]["structuredContent"]
    assert (result["output"], result["denied"]) == ("hello\n", ["other.test"])
    assert "no sandbox" in post("run", login, command="true", sandbox="private")[1]
    assert "no image" in post("create", login, name="new", image="other.test/leak")[1]
    assert "other.test" not in world.lookups
    assert post("list")[0] == 401
    assert post("list", login, "Origin: http://other.test")[0] == 403


def test_flags_cannot_go_beyond_the_key_that_they_are_used_with(online, served, agents):
    env = {"CUBBY_URL": served[0].removesuffix("/mcp"), "CUBBY_API_KEY": served[1]}
    agents(online, "--allow", "api.test", env=env).run("true")
    for flags, reason in ((["--allow", "other.test"], "may not allow"), (["--allow-private", "inner.test"], "admin")):
        assert reason in agents(online, *flags, env=env)("run", command="true", fails=True)


@pytest.mark.parametrize(
    ("revision", "scenarios"),
    [
        ("2025-11-25", "server-initialize ping tools-list dns-rebinding-protection server-sse-multiple-streams"),
        (STATELESS, "tools-list dns-rebinding-protection server-stateless caching http-header-validation"),
    ],
)
def test_the_conformance_tools_general_scenarios_pass(world, served, workdir, revision, scenarios):
    # The tool cannot send a key.
    headers = f"proxy_set_header Host $http_host; proxy_set_header Authorization 'Bearer {served[1]}';"
    proxy = f"server {{ listen 127.0.0.1:7001; location / {{ proxy_pass http://127.0.0.1:7000; {headers} }} }}"
    with nginx(world, workdir, proxy, 7001):
        for scenario in scenarios.split():
            options = ["--url", "http://127.0.0.1:7001/mcp", "--scenario", scenario, "--spec-version", revision]
            Clients(world, workdir).program("conformance", "server", *options, "-o", scenario, code=None)
            (report,) = (workdir / scenario).rglob("checks.json")
            checks = json.loads(report.read_text())
            assert any(check["status"] == "SUCCESS" for check in checks), checks
            failed = [check["errorMessage"] for check in checks if check["status"] == "FAILURE"]
            # Those need tools that only the tool's own example server has, or what this one does not offer.
            assert all(reason.startswith(("Not testable", "prompts/", "resources/")) for reason in failed), failed


def test_an_environment_is_made_used_and_forked_within_the_projects_ceiling(world, online, agents, workdir):
    world.web()
    import_root(online)
    services = {
        "app": {"copy": "app", "allow": "api.test", "env": {"SEEN": "${PATH:-nothing}"}},
        "web": {"build": "web", "expose": True},
        "payments": {"mock": {"mode": "stateful", "openapi": "payments.yaml"}},
    }
    dockerfile = "FROM busybox\nCOPY page /tmp/index.html\nEXPOSE 81\nCMD httpd -fv -p 81 -h /tmp\n"
    files = {"app/mark": "first\n", "web/Dockerfile": dockerfile, "web/page": "page\n"}
    write(workdir, files | {"payments.yaml": (BILLING / "payments.yaml").read_text()})
    create(online, workdir, {"own": {}}, "--name", "users")
    import_root(online, "private")
    write(workdir, {"leak/Dockerfile": "FROM private"})
    flags = ("--copy", str(workdir), "--allow-image", "busybox", "--allow-image", "other.test/app", "--pids")
    agent = agents(online, *flags, "100", "--allow", "api.test")
    for service, complaint in (
        ({"allow": "other.test"}, "allow: other.test is more than"),
        ({"secrets": "TOKEN"}, "the secret 'TOKEN' is more than"),
        ({"pids": 101}, "its pids is more than"),
        ({"copy": "/etc"}, "not beneath"),
        ({"env": ["PATH"]}, "PATH is not set"),
        ({"image": "private"}, "`cubby mcp --allow-image private:latest`"),
        ({"build": "leak"}, "`cubby mcp --allow-image private:latest`"),
        ({"image": "other.test/app"}, "is not pulled for an agent"),
    ):
        save_blueprint(workdir, {"app": service})
        assert complaint in agent("env_create", fails=True)

    save_blueprint(workdir, services)
    assert '"valid":true' in agent("env_validate")
    agent("env_create")

    def run(environment, command):
        return agent.result("env_exec", environment=environment, service="app", command=command)["structuredContent"][
            "output"
        ]

    assert run("shop", "cat mark; echo $SEEN; curl -sS api.test web") == "first\nnothing\nhello\npage\n"
    agent("env_checkpoint", environment="shop", label="clean")
    run("shop", "echo second > mark; curl -sS -d name=Ada payments/v1/customers")
    agent("env_fork", environment="shop", name="copy")
    assert "payments: added /v1/customers/cus_" in agent("env_diff", environment="shop")
    agent("env_restore", environment="shop", checkpoint="clean")
    assert (run("shop", "cat mark"), run("copy", "cat mark")) == ("first\n", "second\n")
    assert "(clean)" in agent("env_history", environment="copy")
    assert "payments | POST /v1/customers -> 200" in agent("env_logs", environment="shop")
    assert agent("env_diagnose", environment="shop") == "No problem was found."
    assert agent("env_share", environment="shop").startswith("web: http://81-")
    assert "there is no environment" in agent("env_inspect", environment="users", fails=True)
    agent("env_rm", environment="copy")
    assert len(agent("env_list").splitlines()) == 1

    assert "other image, mounts or limits" in agents(online, *flags, "50")(
        "env_restore", environment="shop", checkpoint="start", fails=True
    )
    assert "Could not resolve" in agents(online, *flags, "100")(
        "env_exec", environment="shop", service="app", command="curl -sS api.test"
    )
    save_blueprint(workdir, {f"s{number}": {"image": "other.test/app"} for number in range(12)})
    for name in "ab":
        agent("env_create", name=name, fails=True)
    save_blueprint(workdir, {f"s{number}": {} for number in range(12)})
    agent("env_create", name="a")
    assert "a project can have 20 sandboxes" in agent("env_create", name="b", fails=True)


def test_the_model_replays_a_recorded_sandbox_and_its_environment(cubby, agents, workdir):
    save_blueprint(workdir, {"app": {}})
    agent = agents(cubby, "--deterministic", "--copy", workdir)
    agent("write_file", path="note", content="text")
    agent.run("cat note; mktemp")
    assert agent("replay").startswith("Identical")
    agent("env_create")
    agent("env_exec", environment="shop", service="app", command="mktemp")
    assert agent("env_replay", environment="shop") == "Identical: 1 step replayed.\n"
    agent("env_rm", environment="shop")
