"""Recording, replaying, and repeating."""

import base64
import gzip
import json
import os
import random
import threading
from pathlib import Path

import pytest

from conftest import make_home
from environments import PAYMENTS, WEB, create
from indexes import publish_wheel, wheel
from support import Box, eventually, write
from world import OTHER_PUBLIC, echo

SECRET = "real-value-0f3a9c27d1"
# Two threads take turns, and count how long each spins for its own. Even on one busy core, no two runs agree.
RACE = """python3 -c '
import threading
waits = []
def work(mine):
    for _ in range(10):
        spins = 0
        while len(waits) % 2 != mine: spins += 1
        waits.append(spins)
threads = [threading.Thread(target=work, args=[mine]) for mine in (0, 1)]
[thread.start() for thread in threads]; [thread.join() for thread in threads]
print(waits)'"""


def replay(cubby, name="box", *options, code=0):
    before = cubby.names()
    report = cubby.json("replay", name, *options, code=code)
    assert report["identical"] == (code == 0)
    assert cubby.names() == before
    return report


def changing(request):
    request.answer(json.dumps({"nonce": os.urandom(8).hex(), "asked": request.body.decode()}).encode())


def streamed(request):
    request.answer(
        headers={"Content-Length": None, "Transfer-Encoding": "chunked", "Content-Type": "text/event-stream"}
    )
    for data in [f"data: {os.urandom(4).hex()}\n\n".encode() for _ in range(5)] + [b""]:
        request.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


@pytest.fixture
def api(world):
    server = world.web(port=443)
    server.pages |= {"/now": changing, "/events": streamed}
    return server


def take_down(server):
    server.shutdown()
    server.socket.close()


def test_twenty_steps_with_an_install_and_a_changing_api_replay_in_another_home_with_the_servers_gone(
    world, online, api, needs, workdir, scratch, programs
):
    needs("pip3", "git", "node")
    index = world.web(OTHER_PUBLIC, 443)
    publish_wheel(index, *wheel("demo", "1", "import uuid\ndef main(): print(uuid.uuid4())"))
    online("secret", "set", "TOKEN", "--host", "api.test", input=SECRET)
    write(workdir, {"project/notes": "first\n", "upload/a": "a", "upload/deep/b": "b"})
    env = {"PIP_INDEX_URL": "https://other.test/simple/", "PIP_CONFIG_FILE": "/dev/null"}
    options = ["--seed", "9", "--copy", workdir / "project", "--allow", "@pip", "--secret", "TOKEN", "-e", "COLOUR=red"]
    box = Box(online, "box", *options, env=env)
    fetch = "import urllib.request as u; print(u.urlopen('https://api.test/now', b'posted').read())"
    box.sh("pip3 install --break-system-packages --disable-pip-version-check --root-user-action ignore demo")
    box.sh("demo > id; cat id")
    answers = {box.sh("curl -sS https://api.test/now | tee -a answers") for _ in range(3)}
    box.sh('curl -sS -H "Authorization: Bearer $TOKEN" https://api.test/now https://api.test/now')
    box.exec("python3", "-c", fetch)
    box.exec("node", "-e", "fetch('https://api.test/now').then(r => r.text()).then(console.log)")
    box.sh("curl -sSN https://api.test/events > events; cat events")
    online("cp", workdir / "upload", "box:")
    box.sh("cat upload/a upload/deep/b; ls -l upload")
    box.sh("sort > sorted; sha256sum sorted", input="".join(f"{random.random()}\n" for _ in range(50000)))
    box.sh("git init -q; git add .; git -c user.name=a -c user.email=a@b.test commit -qm first; git rev-parse HEAD")
    box.sh('echo "$COLOUR $SHAPE"; date; mktemp -p .', "-e", "SHAPE=round")
    online("stop", "box")
    box.sh("echo failing >&2; exit 3", code=3)
    box.sh("curl -sS https://nowhere.test", code=6)
    online("cp", "-", "box:notes", input="second\n")
    box.sh("git status --short; git diff")
    box.sh("tar cf all.tar upload notes; sha256sum all.tar; rm -r upload")
    box.sh("sleep 0.1; date +%N; head -c 100000 /dev/urandom > noise")
    box.sh("curl -sS -T noise https://api.test/ ; ls -A")
    assert len(answers) == 3

    history, requests = box.history(), len(api.requests)
    assert replay(online) | {"summary": ""} == {
        "identical": True,
        "steps": 20,
        "matched": 20,
        "divergence": None,
        "warnings": [],
        "summary": "",
    }
    assert len(api.requests) == requests
    take_down(api)
    take_down(index)
    assert online("replay", "box").stdout == "Identical: 20 steps replayed.\n"
    assert box.history() == history

    online("export", "box", workdir / "box.cubby")
    other = make_home(scratch, programs)
    try:
        other("import", workdir / "box.cubby", "copy")
        other("gc")
        other("fsck")
        assert replay(other, "copy")["matched"] == 20
        assert SECRET not in other("export", "copy", "-", "--har").stdout
    finally:
        other.shut_down()


def test_a_changed_input_is_found_at_the_step_that_reads_it(cubby, workdir):
    write(workdir, {"data": "one\ntwo\n"})
    box = Box(cubby, "box", "--deterministic", "--mount", f"{workdir}:/in:ro")
    for script in ("echo before", "cp /in/data copy", "echo after"):
        box.sh(script)
    assert replay(cubby)["matched"] == 4
    write(workdir, {"data": "one\ntoo\n"})
    found = replay(cubby, code=1)["divergence"]
    assert (found["step"], found["command"][-1], found["cause"]) == (3, "cp /in/data copy", "changed_input")
    assert found["differences"] == [
        {"aspect": "file", "path": "/workspace/copy", "line": 2, "expected": "two", "found": "too"}
    ]
    assert (
        "/workspace/copy, line 2\n    recorded: two\n    replayed: too\nLikely cause"
        in cubby("replay", "box", code=1).stdout
    )
    assert replay(cubby, "box", "--ignore", "copy")["matched"] == 4


def test_a_step_that_races_is_found(cubby, needs):
    needs("python3")
    box = Box(cubby, "box", "--deterministic")
    for script in ("date", RACE, "date"):
        box.sh(script)
    report = replay(cubby, code=1)
    found = report["divergence"]
    assert (report["matched"], found["step"], found["cause"], found["differences"][0]["aspect"]) == (
        2,
        3,
        "race",
        "stdout",
    )
    cubby("checkpoint", "box", "later")
    box.sh("date")
    assert replay(cubby, "box", "--from", "later")["matched"] == 1


@pytest.mark.parametrize(
    ("request_then", "request_now", "shown", "hint"),
    [
        ("https://api.test/now?a", "https://api.test/now?b", "GET https://api.test/now?b", "now?a"),
        ("-d x https://api.test/now", "-d y https://api.test/now", "POST https://api.test/now", "another body"),
        ("--version", "https://api.test/now", "GET https://api.test/now", "another step"),
        ("--version", "https://nowhere.test", "a connection to nowhere.test", "nothing like it"),
    ],
)
def test_an_unrecorded_request_is_found_though_the_step_hides_it(
    online, api, workdir, request_then, request_now, shown, hint
):
    write(workdir, {"request": request_then})
    box = Box(online, "box", "--deterministic", "--allow", "api.test", "--mount", f"{workdir}:/in:ro")
    for script in (
        "curl -sS https://api.test/now",
        "curl -s $(cat /in/request) >/dev/null || true",
        "curl -sS https://api.test/now",
    ):
        box.sh(script)
    write(workdir, {"request": request_now})
    requests = len(api.requests)
    found = replay(online, code=1)["divergence"]
    assert (found["step"], found["cause"], found["differences"][0]["found"]) == (3, "unrecorded_request", shown)
    assert hint in found["differences"][0]["expected"]
    assert len(api.requests) == requests


@pytest.mark.every_tier
@pytest.mark.every_user
def test_every_kind_of_exchange_replays_on_every_tier(world, online, api):
    plain, never = world.web(), threading.Event()

    def cut_short(request):
        request.answer(b"part", headers={"Content-Length": 100})
        request.close_connection = True

    def to_the_end(request):
        request.answer(os.urandom(3 << 20), headers={"Content-Length": None, "Connection": "close"})

    plain.pages |= {"/now": changing, "/cut": cut_short, "/all": to_the_end, "/never": lambda _: never.wait(60)}
    box = Box(online, "box", "--record", "--allow", "api.test", "--allow", "other.test")
    box.sh("curl -sS -I https://api.test/now >/dev/null; curl -sS http://api.test/now https://api.test/events")
    box.sh("curl -sS http://api.test/all | sha256sum")
    box.sh("seq 400000 | curl -sS -T - http://api.test/now | sha256sum")
    box.sh("curl -s http://api.test/cut", code=None)
    box.sh("curl -s https://other.test || echo unreachable")
    box.sh("curl -s -m 0.3 http://api.test/never", code=28)
    never.set()
    take_down(plain)
    take_down(api)
    assert replay(online)["matched"] == 7

    box.sh("od -N8 /dev/urandom")
    found = replay(online, code=1)["divergence"]
    assert (found["step"], found["cause"]) == (8, "not_deterministic")


def test_a_connection_that_is_not_http_is_carried_and_cannot_be_replayed(world, online):
    world.tcp(7000, echo)
    box = Box(online, "box", "--deterministic", "--allow", "api.test:7000")
    assert box.exec("bash", "-c", "exec 3<>/dev/tcp/api.test/7000; echo ping >&3; head -1 <&3").stdout == "ping\n"
    (difference,) = replay(online, code=1)["divergence"]["differences"]
    assert difference["found"] == "a connection to api.test:7000"


def test_the_har_has_each_exchange_and_no_secret(online, api, workdir):
    binary = os.urandom(300)
    api.pages["/echo"] = lambda request: request.answer(
        request.headers["X-Thing"].encode(), headers={"Set-Cookie": "session=s3cret"}
    )
    api.pages["/binary"] = lambda request: request.answer(binary)
    api.pages["/packed"] = lambda request: request.answer(
        gzip.compress(b"plain text"), headers={"Content-Encoding": "gzip"}
    )
    online("secret", "set", "TOKEN", "--host", "api.test", input=SECRET)
    box = Box(online, "box", "--record", "--secret", "TOKEN")
    box.sh('curl -sS -H "X-Thing: $TOKEN" -H "Authorization: Bearer typed-in" -d a=1 "https://api.test/echo?q=x%20y"')
    events = box.sh(
        "curl -sS https://api.test/events; curl -sS -o a -o b https://api.test/binary https://api.test/packed"
    )
    assert api.requests[0]["headers"]["X-Thing"] == SECRET

    online("export", "box", workdir / "box.har", "--har")
    text = (workdir / "box.har").read_text()
    assert not any(value in text for value in (SECRET, "typed-in", "s3cret"))
    log = json.loads(text)["log"]
    posted, stream, download, packed = log["entries"]
    assert (log["version"], posted["_step"], posted["response"]["status"]) == ("1.2", 2, 200)
    assert posted["request"]["url"] == "https://api.test/echo?q=x%20y"
    assert posted["request"]["queryString"] == [{"name": "q", "value": "x y"}]
    assert posted["request"]["postData"]["text"] == "a=1"
    assert posted["response"]["content"]["text"] == "*" * len(SECRET)
    assert stream["response"]["content"]["text"] == events
    assert base64.b64decode(download["response"]["content"]["text"]) == binary
    assert packed["response"]["content"]["text"] == "plain text"


def test_the_recording_follows_undo_restore_sync_and_forks(cubby, workdir):
    write(workdir, {"kept": "1"})
    box = Box(cubby, "box", "--deterministic", "--copy", workdir)
    box.sh("mktemp -p .; echo 1 > f")
    cubby("checkpoint", "box", "early")
    box.sh("echo 2 > f")
    cubby("undo", "box")
    box.sh("cat f; echo 3 > f")
    cubby("restore", "box", "early", "--path", "f")
    write(workdir, {"kept": "2"})
    cubby("sync", "box")
    assert box.sh("cat f kept", "--key", "once") == "1\n2"
    cubby("exec", "box", "-u", "nobody-at-all", "--", "true", code=125)
    assert replay(cubby)["matched"] == 4
    cubby("fork", "box", "same")
    cubby("fork", "box", "other", "--seed", "2")
    for name, steps in (("same", 5), ("other", 1)):
        Box.existing(cubby, name).sh("mktemp; ls -l")
        assert replay(cubby, name)["matched"] == steps
    cubby("restore", "box", "early")
    assert replay(cubby)["matched"] == 2


def test_background_jobs_services_and_kills_replay(cubby, needs):
    needs("python3", "curl")
    box = Box(cubby, "box", "--deterministic")
    job = box.detach("mkfifo /run/pipe; echo ready > state; cat /run/pipe > heard")
    box.sh("until [ -e state ]; do :; done; echo hello > /run/pipe")
    cubby("attach", "box", job)
    endless = box.detach("touch began; while :; do echo more >> log; sleep 0.01; done")
    eventually(lambda: cubby("cp", "box:log", "-", code=None).stdout, "the job's output")
    cubby("kill", "box", endless)
    box.sh("wc -l log; cat heard")
    cubby("service", "add", "box", "web", "--port", "8000", "--", "python3", "-m", "http.server")
    assert box.sh("curl -sS localhost:8000/heard") == "hello\n"
    report = replay(cubby)
    assert (report["steps"], report["matched"]) == (6, 5)
    assert report["warnings"] == [
        "step 4 is not compared, since it was killed; the replay goes on from the files that it left"
    ]


def test_files_are_compared_beside_a_job_that_never_ends(cubby):
    box = Box(cubby, "box", "--record")
    cubby("checkpoint", "box", "idle")
    box.detach("sleep 600")
    assert cubby("replay", "box", "--from", "idle", code=1).stdout == "No step could be compared.\n"
    box.sh("od -N8 /dev/urandom > noise")
    assert replay(cubby, code=1)["divergence"]["differences"][0]["path"] == "/workspace/noise"


def test_a_change_that_is_no_longer_sent_is_found(online, api, workdir):
    write(workdir, {"sends": ""})
    box = Box(online, "box", "--deterministic", "--allow", "api.test", "--mount", f"{workdir}:/in:ro")
    box.sh("[ ! -e /in/sends ] || curl -sS -d x https://api.test/now >/dev/null")
    (workdir / "sends").unlink()
    (difference,) = replay(online, code=1)["divergence"]["differences"]
    assert (difference["found"], "not sent again" in difference["expected"]) == ("POST https://api.test/now", True)


def test_a_restart_does_not_make_a_replay_read_the_whole_image(fresh):
    box = Box(fresh, "box", "--deterministic")
    box.sh("touch a")
    fresh("stop", "box")
    box.sh("touch b")
    counters = Path(f"/proc/{fresh.status()['pid']}/io")
    before = int(counters.read_text().split()[1])
    for _ in range(5):
        assert replay(fresh)["matched"] == 3
    assert int(counters.read_text().split()[1]) - before < 100 << 20


def test_a_replay_changes_no_mount_and_no_volume(cubby, workdir):
    cubby("volume", "create", "kept")
    box = Box(cubby, "box", "--deterministic", "--mount", f"{workdir}:/out", "--volume", "kept:/kept")
    box.sh("echo x >> /kept/log || true; echo x >> /out/log")
    assert "read-only" in replay(cubby, code=1)["divergence"]["explanation"]
    assert box.sh("cat /kept/log /out/log") == "x\nx\n"
    cubby("rm", "box")
    cubby("volume", "rm", "kept")


def test_a_step_that_outlives_the_daemon_is_not_passed_over(fresh):
    box = Box(fresh, "box", "--deterministic")
    job = box.detach("sleep 600")
    fresh.kill_daemon()
    fresh("kill", "box", job)
    assert "is not all in the recording" in fresh("replay", "box", code=1).stderr
    fresh("checkpoint", "box", "later")
    box.sh("date")
    assert replay(fresh, "box", "--from", "later")["matched"] == 1


def test_a_recording_outlasts_thinning_and_stops_at_the_disk_limit(online, api):
    online.configure("history:\n  keep: 2\n")
    api.pages["/large"] = os.urandom(3 << 20)
    box = Box(online, "box", "--deterministic", "--allow", "api.test", "--disk", "4M")
    for number in range(6):
        box.sh(f"echo {number} > file")
    for _ in range(2):
        assert box.sh("curl -sS https://api.test/large | wc -c") == f"{3 << 20}\n"
    online("gc")
    report = replay(online, code=1)
    assert (report["matched"], report["divergence"]["cause"]) == (8, "unrecorded_request")
    assert "reached its limit" in report["warnings"][0]


def test_an_environment_replays_with_its_mocks(cubby, workdir, needs):
    needs("python3", "curl")
    services = {"payments": PAYMENTS, "web": WEB | {"init": ["mktemp -u > token"]}, "app": {}}
    shop = create(cubby, workdir, services, "--deterministic")
    try:
        shop.sh("app", "curl -sSf payments/v1/customers -d name=$(mktemp -u) > made; cat made")
        shop.sh("web", "date > page")
        shop.sh("app", "curl -sSf web:8000/page web:8000/token payments/v1/customers")
        customers = shop.customers()
        assert shop.json("replay")["matched"] == 4
        assert shop.customers() == customers
        assert [one["name"] for one in cubby.json("env ls")] == ["shop"]
        assert "env replay shop" in cubby("replay", "shop/app", code=1).stderr
        shop.sh("app", RACE)
        found = json.loads(shop("replay", "--json", code=1).stdout)["divergence"]
        assert (found["service"], found["step"]) == ("app", 5)
    finally:
        cubby("env", "rm", "shop")


def test_repeat_tells_a_flaky_command_from_a_steady_one(cubby, workdir):
    write(workdir, {"given": "text\n"})
    steady = cubby(
        "run", "--repeat", "3", "--copy", workdir, "--", "sh", "-c", "cat given - > new; cat new; exit 4", input="more"
    )
    assert steady.stdout == "Identical: 3 runs, with exit code 4.\n"

    flaky = ["--", "bash", "-c", "echo $((coin = SRANDOM % 2)) > coin; exit $coin"]
    report = cubby.json("run", "--repeat", "40", *flaky, code=1)
    first, second = report["outcomes"]
    assert sorted(first["runs"] + second["runs"]) == list(range(1, 41))
    assert [(one["aspect"], one["path"]) for one in second["differences"]] == [
        ("status", None),
        ("file", "/workspace/coin"),
    ]
    assert cubby.json("run", "--repeat", "10", "--deterministic", *flaky)["identical"]
    noise = ["--repeat", "12", "--", "sh", "-c", "od -N8 /dev/urandom > /tmp/noise"]
    assert cubby.json("run", *noise, code=1)["other_runs"] == 2
    assert cubby.json("run", "--ignore", "/tmp", *noise)["identical"]
    assert cubby.json("run", "--repeat", "2", "--ignore-output", "--", "od", "-N8", "/dev/urandom")["identical"]
    assert cubby.names() == []


def test_wrong_requests_are_refused_clearly(box):
    cubby = box.cubby
    for arguments in (["replay", "box"], ["export", "box", "/dev/null", "--har"]):
        assert "has no recording" in cubby(*arguments, code=1).stderr
    for options in (["--repeat", "1"], ["--repeat", "x"], ["--repeat", "2", "-d"], ["--ignore", "x"]):
        assert "--repeat" in cubby("run", *options, "--", "true", code=125).stderr
    cubby("fork", "box", "recorded", "--record")
    assert cubby("replay", "recorded").stdout == "There is no step to replay.\n"
    assert "not on the recorded way" in cubby("replay", "recorded", "--from", box.history()[0]["id"], code=1).stderr
    cubby.api("POST", "/v1/sandboxes/recorded/replay", {"form": "x"}, status=400)
    assert cubby.api("POST", "/v1/sandboxes/recorded/replay", {})["identical"]
