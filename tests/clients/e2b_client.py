"""E2B's Python SDKs, as their users call them. Takes the name of a function here, and its arguments."""

import asyncio
import base64
import datetime
import io
import os
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import e2b
import pytest
from e2b import AsyncSandbox, PtySize, Sandbox, SandboxQuery, Secret, Template, Volume


def until(probe):
    deadline = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def out(box, command, **options):
    return box.commands.run(command, **options).stdout


def fetch(url, data=None, headers=None):
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers or {})) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def listed(limit=None, **query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit=limit), []
    while pages.has_next:
        found += [one.sandbox_id for one in pages.next_items()]
    return found


def account(name):
    box = Sandbox.create()
    assert out(box, "whoami; pwd; echo $HOME") == f"{name}\n/home/user\n/home/user\n"
    assert out(box, "sudo whoami; sudo -n -u root -- id -g; A=1 sudo printenv A || echo unset") == "root\n0\nunset\n"
    assert out(box, "A=1 sudo -E B=2 sh -c 'echo $A$B'; echo x | sudo tee /etc/new; sudo -i pwd") == "12\nx\n/root\n"
    assert out(box, "touch /usr/local/bin/mine && python -c 'print(6*7)'") == "42\n"
    box.files.write("/opt/deep/file", "x")
    assert (box.files.get_info("/opt/deep/file").owner, box.files.get_info("/opt/deep").owner) == (name, name)


def memory():
    box = Sandbox.create()
    job = box.commands.run("word=kept; read line; echo $word $line", background=True, stdin=True, timeout=0)
    snapshot = box.create_snapshot()
    for copy in (*box.fork(count=2), Sandbox.create(snapshot.snapshot_id), box):
        attached = copy.commands.connect(job.pid)
        copy.commands.send_stdin(job.pid, copy.sandbox_id + "\n")
        assert attached.wait().stdout == f"kept {copy.sandbox_id}\n"


def life():
    tag = {"a b": "c&d=%20é"}
    boxes = [Sandbox.create(metadata=tag | {"n": str(n)}, timeout=100) for n in range(3)]
    ids = [box.sandbox_id for box in boxes]
    other = Sandbox.create(timeout=1)
    assert listed(limit=2, metadata=tag) == ids[::-1]
    assert listed(metadata={"n": "1"}) == [ids[1]]
    box = boxes[0]
    box.set_timeout(1000)
    end = box.get_info().end_at
    assert end - datetime.datetime.now(datetime.UTC) > datetime.timedelta(seconds=900)
    assert Sandbox.connect(ids[0], timeout=10).get_info().end_at == end

    (metrics,) = box.get_metrics()
    assert 0 < metrics.mem_used < metrics.mem_total
    box.commands.run("while :; do echo >>ticks; sleep 0.01; done", background=True, timeout=4)
    assert box.pause()
    time.sleep(4)  # its time limit stands still too
    assert not box.pause()
    assert not box.is_running()
    assert listed(state=[e2b.SandboxState.PAUSED]) == [ids[0]]
    assert set(ids) <= set(listed(state=list(e2b.SandboxState)))
    assert len(box.connect().commands.list()) == 1
    until(lambda: not box.commands.list())

    box.files.write("note", "before")
    snapshot = box.create_snapshot(name="saved")
    forks = box.fork(count=2)
    box.files.write("note", "after")
    assert box.kill()
    assert not box.kill()
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(ids[0])
    for copy in (*forks, Sandbox.create(snapshot.snapshot_id)):
        assert (copy.files.read("note"), out(copy, "echo $E2B_SANDBOX_ID")) == ("before", copy.sandbox_id + "\n")
    assert [one.snapshot_id for one in Sandbox.list_snapshots().next_items()] == ["saved:default"]
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)
    until(lambda: not other.is_running())
    assert other.sandbox_id not in listed()

    sleeper = Sandbox.create(timeout=1, lifecycle={"on_timeout": "pause", "auto_resume": True})
    until(lambda: sleeper.get_info().state == "paused")
    assert out(sleeper, "sleep 1.2; echo awake") == "awake\n"


def commands():
    box = Sandbox.create(envs={"A": "1"})
    seen = []
    assert out(box, "echo $A$B $PWD; echo e >&2", envs={"B": "2"}, cwd="/tmp", on_stderr=seen.append) == "12 /tmp\n"
    assert seen == ["e\n"]
    assert len(out(box, "head -c 5000000 /dev/zero")) == 5_000_000
    with pytest.raises(e2b.CommandExitException, match="code 3"):
        out(box, "exit 3")
    with pytest.raises(e2b.TimeoutException):
        out(box, "sleep 600", timeout=0.2)
    with pytest.raises(e2b.InvalidArgumentException):
        out(box, "true", cwd="/none")
    with pytest.raises(e2b.AuthenticationException):
        out(box, "true", user="none")
    assert out(box, "pwd", user="root") == "/root\n"

    cat = box.commands.run("cat", background=True, stdin=True, envs={"C": "3"})
    assert [(one.pid, one.envs) for one in box.commands.list() if one.args[-1] == "cat"] == [(cat.pid, {"C": "3"})]
    cat.disconnect()
    cat = box.commands.connect(cat.pid)
    box.commands.send_stdin(cat.pid, "typed")
    cat.close_stdin()
    assert cat.wait().stdout == "typed"
    sleeper = box.commands.run("sleep 600", background=True)
    assert box.commands.kill(sleeper.pid)
    assert not box.commands.kill(sleeper.pid)

    terminal, shown = box.pty.create(PtySize(rows=24, cols=80)), []
    box.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=shown.append)
    assert b"30 100" in b"".join(shown)


def files():
    box = Sandbox.create()
    data = os.urandom(3 << 20) + b"\r\n--"
    for options in ({}, {"gzip": True}, {"use_octet_stream": True}):
        assert box.files.write("a/b", io.BytesIO(data), **options).path == "/home/user/a/b"
        assert box.files.read("~/a/b", format="bytes") == data
    box.files.write_files([{"path": 'a/c "é"', "data": ""}, {"path": "a/d/e", "data": "e"}], metadata={"by": "me"})
    assert box.files.read('a/c "é"') == ""
    assert [one.name for one in box.files.list("a", depth=2)] == ["b", 'c "é"', "d", "e"]
    assert box.files.rename("a/d/e", "f").metadata == {"by": "me"}
    assert (box.files.make_dir("new"), box.files.make_dir("new")) == (True, False)
    with pytest.raises(e2b.FileNotFoundException):
        box.files.read("none")
    with pytest.raises(e2b.InvalidArgumentException):
        box.files.read("new")

    watch, events = box.files.watch_dir("new", recursive=True), []
    box.files.write("new/file", "x")
    box.files.rename("new/file", "moved")
    until(lambda: events.extend(watch.get_new_events()) or len(events) >= 3)
    assert [(event.name, event.type.value) for event in events] == [("file", t) for t in ("create", "write", "rename")]
    watch.stop()
    box.files.remove("a")
    assert not box.files.exists("a")

    assert fetch(box.upload_url("sent"), b"sent", {"Content-Type": "application/octet-stream"})[0] == 200
    url = box.download_url("sent", use_signature_expiration=100)
    assert fetch(url) == (200, b"sent")
    for wrong in (url.replace("sent", "f"), box.download_url("sent", use_signature_expiration=-100)):
        assert fetch(wrong)[0] == 401
    assert fetch(url, b"no")[0] == 401


def asynchronous():
    async def one(number):
        box = await AsyncSandbox.create()
        events = asyncio.Queue()
        watch = await box.files.watch_dir("/home/user", on_event=events.put_nowait)
        await box.files.write("number", str(number))
        assert (await events.get()).name == "number"
        await watch.stop()
        await box.pause()
        box = await AsyncSandbox.connect(box.sandbox_id)
        said = (await box.commands.run("cat number")).stdout
        assert await box.kill()
        return int(said)

    async def many():
        assert await asyncio.gather(*map(one, range(10))) == list(range(10))

    asyncio.run(many())


def volumes():
    volume = Volume.create("Data_1")
    volume.make_dir("/a/b", force=True)
    volume.write_file("/a/file", "one", uid=1000, mode=0o600)
    with pytest.raises(Exception, match="exists already"):
        volume.write_file("/a/file", "two")
    box = Sandbox.create(volume_mounts={"/data": volume})
    assert out(box, "cat /data/a/file; ln -s /etc /data/out; mkfifo /data/pipe; echo made >/data/made") == "one"
    out(box.fork()[0], "echo too >>/data/made")
    assert Volume.connect(volume.volume_id).read_file("/made") == "made\ntoo\n"
    assert [entry.path for entry in volume.list("/a", depth=2)] == ["/a/b", "/a/file"]
    assert volume.update_metadata("/made", mode=0o640).mode == 0o640
    assert not volume.exists("/out/passwd")
    assert not volume.exists("/../../catalog.db")
    with pytest.raises(Exception, match=r"not a regular file|/pipe not found"):  # gVisor keeps a FIFO to itself
        volume.read_file("/pipe")
    volume.remove("/a")
    with pytest.raises(Exception, match="is mounted"):
        Volume.destroy(volume.volume_id)
    for identity in listed():
        Sandbox.kill(identity)
    assert [one.name for one in Volume.list()] == ["Data_1"]
    assert Volume.destroy(volume.volume_id)


def reached(box, *hosts):
    return [out(box, f"curl -s -m 20 {host} || true") == "hello\n" for host in hosts]


def closed():
    box = Sandbox.create(allow_internet_access=True)
    with pytest.raises(e2b.CommandExitException) as refused:
        out(box, "curl api.test")
    assert "api.test was refused" in refused.value.error
    with pytest.raises(Exception, match="may not allow"):
        Sandbox.create(network={"allow_out": ["api.test"]})
    with pytest.raises(e2b.BuildException, match=r"api\.test was refused"):
        Template.build(Template().from_base_image().run_cmd("curl api.test"), "fetches")


def opened():
    hosts = "api.test", "other.test", "192.0.2.20", "inner.test"
    box = Sandbox.create()
    assert reached(box, *hosts) == [True, True, True, False]
    box.update_network({"deny_out": ["192.0.2.16/28"]})
    assert reached(box, *hosts) == [True, False, False, False]
    box.update_network({"deny_out": ["0.0.0.0/0"], "allow_out": ["other.test"]})
    assert reached(box, *hosts) == [False, True, False, False]
    assert reached(Sandbox.create(allow_internet_access=False), *hosts) == [False] * 4
    Template.build(Template().from_base_image().run_cmd("curl api.test"), "fetches")

    made = Secret.create("Api-Token", "first-real-value", metadata={"of": "test"})
    rule = {"transform": {"headers": {"Authorization": "Bearer " + Secret.fill("api-token"), "X-Plain": "plain"}}}
    box = Sandbox.create(network={"rules": {"api.test": [rule]}})
    assert out(box, "curl -s https://api.test/echo") == "Bearer " + "*" * 16
    assert Secret.update(made.secret_id, "second-real-value").version == 2
    out(box, "curl -s https://api.test/echo http://api.test/echo https://other.test/echo")
    assert box.get_info().network["rules"] == {"api.test": [rule]}
    assert [(one.name, one.metadata) for one in Secret.list().next_items()] == [("api-token", {"of": "test"})]
    assert Secret.destroy("api-token")
    out(box, "curl -s https://api.test/echo")


def templates(image):
    Path("app/inner").mkdir(parents=True)
    Path("app/inner/page.txt").write_text("page")
    Path("tool").write_text("#!/bin/sh\necho tool")
    start = Template(file_context_path=".")
    recipe = (
        (start.from_image(image) if image else start.from_base_image())
        .set_envs({"PATH": "/opt/bin:$PATH", "A": "1"})
        .set_workdir("/srv/app")
        .copy("app", ".")
        .copy("tool", "/opt/bin/", user="root", mode=0o755)
        .run_cmd("echo $A $(whoami) $(sudo whoami) $(/opt/bin/tool) $RANDOM$RANDOM >built")
        .set_start_cmd("sleep 0.2; touch /run/lock/up; sleep 600", e2b.wait_for_file("/run/lock/up"))
    )
    log = []
    Template.build(recipe, "app", on_build_logs=lambda entry: log.append(entry.message))
    assert any("RUN echo" in line for line in log)
    box = Sandbox.create("app")
    built = box.files.read("built")
    assert built.startswith("1 user root tool ")
    assert out(box, "pwd; cat inner/page.txt; ls /run/lock; stat -c %U inner") == "/srv/app\npageup\nuser\n"
    box.pause(keep_memory=False)
    assert box.connect().files.exists("/run/lock/up")

    Template.build(recipe, "app:v2")
    Template.assign_tags("app:v2", "stable")
    assert Sandbox.create("app:stable").files.read("built") == built
    Template.build(recipe, "app", skip_cache=True)
    assert Sandbox.create("app").files.read("built") != built
    Template.remove_tags("app", "v2")
    assert sorted(tag.tag for tag in Template.get_tags("app")) == ["default", "stable"]
    for broken, reason in (
        (Template().from_template("app").run_cmd("exit 5"), "code 5"),
        (Template().from_base_image().set_start_cmd("exit 6", "false"), "code 6"),
        (Template().from_base_image().run_cmd("true", user="none"), "invalid username: 'none'"),
        (Template().from_image("inner.test/app"), "private"),
        (
            Template(file_context_path=".").from_base_image().run_cmd("mkdir -p a/page.txt").copy("app/inner", "a"),
            "COPY",
        ),
    ):
        with pytest.raises(e2b.BuildException, match=reason):
            Template.build(broken, "broken")
    assert (Template.exists("app"), Template.exists("broken")) == (True, False)


def hosts():
    box = Sandbox.create()
    box.files.write("index.html", "page")
    url = f"https://{box.get_host(8000)}"
    assert b"port is not open" in fetch(url)[1]
    box.commands.run("python3 -m http.server 8000", background=True)
    until(lambda: fetch(url) == (200, b"page"))
    assert fetch(box.download_url("index.html")) == (200, b"page")
    assert fetch(f"https://{box.get_host(49999)}/contexts")[0] == 403
    box.kill()
    assert b"was not found" in fetch(url)[1]

    box = Sandbox.create(network={"allow_public_traffic": False})
    box.commands.run("python3 -m http.server 8000", background=True)
    url = f"https://{box.get_host(8000)}"
    until(lambda: fetch(url, headers={"e2b-traffic-access-token": box.traffic_access_token})[0] == 200)
    assert fetch(url)[0] == 403


def interpreter():
    from e2b_code_interpreter import Sandbox

    box = Sandbox.create()
    box.run_code("x = 6")
    ran = box.run_code("import sys; print('out'); print('err', file=sys.stderr); x * 7")
    assert (ran.text, ran.logs.stdout, ran.logs.stderr, ran.execution_count) == ("42", ["out\n"], ["err\n"], 2)
    failed = box.run_code("def f():\n    return 1 / 0\nf()").error
    assert (failed.name, failed.value) == ("ZeroDivisionError", "division by zero")
    assert "return 1 / 0" in failed.traceback
    (picture,) = box.run_code("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()").results
    assert base64.b64decode(picture.png).startswith(b"\x89PNG")
    (table,) = box.run_code("import pandas; pandas.DataFrame({'a': [1, 2], 'b': ['x', None]})").results
    assert ("<table" in table.html, table.data) == (True, {"a": [1, 2], "b": ["x", None]})
    assert box.run_code("import os; os.getenv('A')", envs={"A": "1"}).text == "'1'"
    assert box.run_code("os.getenv('A')").text is None
    assert box.run_code("echo $((6*7))", language="bash").logs.stdout == ["42\n"]

    box.run_code("let y = await Promise.resolve(6)", language="js")
    assert box.run_code("require('node:path').join('a', String(y * 7))", language="javascript").text == '"a/42"'
    assert box.run_code("const z: number = 7; z * 6", language="ts").text == "42"
    failed = box.run_code("(function inner() { throw new TypeError('bad') })()", language="js").error
    assert (failed.name, failed.value, "inner" in failed.traceback) == ("TypeError", "bad", True)
    for count in (*[10] * 20, 3000, 1):
        ran = box.run_code(f"for (let i = 0; i < {count}; i++) console.log(i); 41 + 1", language="js")
        assert (ran.text, "".join(ran.logs.stdout).split()) == ("42", [str(i) for i in range(count)])
    assert box.run_code("process.stdout.write('a'); console.log('b')", language="js").logs.stdout == ["a", "b\n"]
    for language in ("js", "ts"):
        failed = box.run_code("const x = ;", language=language).error
        assert (failed.name, "const x = ;" in failed.traceback) == ("SyntaxError", True), failed
    with pytest.raises(e2b.TimeoutException):
        box.run_code("await new Promise((done) => setTimeout(done, 600000))", language="ts", timeout=1)
    assert "variables are lost" in box.run_code("1", language="ts").logs.stderr[0]
    for language, endless, kept in (("python", "while True: pass", "x"), ("js", "while (true) {}", "y")):
        with pytest.raises(e2b.TimeoutException):
            box.run_code(endless, language=language, timeout=1)
        assert box.run_code(kept, language=language).text == "6", language

    context = box.create_code_context(cwd="/tmp")
    assert box.run_code("x", context=context).error.name == "NameError"
    assert box.run_code("import os; x = os.getcwd(); x", context=context).text == "'/tmp'"
    box.restart_code_context(context)
    assert box.run_code("x", context=context).error.name == "NameError"
    assert box.run_code("import os; os._exit(1)", context=context).error.name == "KernelDied"
    assert box.run_code("1", context=context).text == "1"
    box.remove_code_context(context)
    assert context.id not in [one.id for one in box.list_code_contexts()]
    box.pause()
    assert box.connect().run_code("x").text == "6"


globals()[sys.argv[1]](*sys.argv[2:])
