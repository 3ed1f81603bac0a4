"""When a sandbox sleeps, what wakes it, and that nothing is lost on the way."""

import random
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import PATIENCE, Box, eventually, metrics_of
from test_memory import keeper_of_a_word, word_of

pytestmark = pytest.mark.every_tier

SERVER = ("--port", "8000", "--", "python3", "-m", "http.server", "8000")


def await_sleep(box):
    return eventually(lambda: (state := box.state()) != "running" and state, "sleep")


def stays_awake(box, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert box.state() == "running"
        time.sleep(0.05)


def fetch(url):
    host, _, path = url.removeprefix("http://").partition("/")
    request = urllib.request.Request(f"http://127.0.0.1:{host.split(':')[1]}/{path}", headers={"Host": host})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as response:
        return response.read()


def wakes_of(cubby):
    return sum(n for name, n in metrics_of(cubby).items() if '_count{operation="wake"' in name)


@pytest.mark.parametrize("rounds", [6, pytest.param(50, marks=pytest.mark.full)])
def test_rounds_of_write_sleep_and_wake_lose_nothing(cubby, needs_memory, rounds):
    box = Box(cubby, "box", "--idle=300ms")
    job = keeper_of_a_word(box)
    for number in range(rounds):
        box.sh(f"for place in /workspace /dev/shm /run; do echo {number} >> $place/rounds; done")
        if number % 2:
            cubby("sleep", "box")
        assert await_sleep(box) == "hibernated", cubby.json("inspect", "box")["sleep_problem"]
    assert box.sh("cat rounds /dev/shm/rounds /run/rounds").split() == 3 * [*map(str, range(rounds))]
    assert box.saved("/workspace/rounds").split() == [*map(str, range(rounds))]
    assert word_of(box, job) == "kept\n"


def test_files_in_memory_are_kept_though_no_process_runs(box, needs_memory):
    box.cubby("sleep", "box")
    box.sh("echo kept > /dev/shm/f")
    box.cubby("sleep", "box")
    assert (box.state(), box.sh("cat /dev/shm/f")) == ("hibernated", "kept\n")


def test_a_silent_job_keeps_it_awake_and_status_calls_do_not(cubby):
    box = Box(cubby, "box", "--idle=2s")
    job = box.detach("sleep 10; echo done")
    stays_awake(box, 9)
    assert cubby("attach", "box", job).stdout == "done\n"
    asleep = await_sleep(box)
    for call in (
        "ls",
        "inspect box",
        "jobs box",
        "logs box",
        "history box",
        "service ls box",
        "net log box",
        "metrics",
    ):
        cubby(*call.split())
    assert box.state() == asleep


def test_work_in_the_background_keeps_it_awake_until_it_rests(cubby):
    box = Box(cubby, "box", "--idle=1s")
    spin = "end=$(($(date +%s) + 4)); while [ $(date +%s) -lt $end ]; do :; done"
    box.sh(f"({spin}; touch done; sleep 999) >/dev/null 2>&1 &")
    await_sleep(box)
    assert box.sh("ls") == "done\n"
    assert box.count("sleep") == 1


def test_keep_awake_and_idle_off_override_the_rule(cubby):
    box, never = Box(cubby, "box", "--idle=500ms"), Box(cubby, "never", "--idle=off")
    cubby("service", "add", "box", "idler", "--keep-awake", "--", "sleep", "999")
    stays_awake(box, 1.5)
    cubby("service", "rm", "box", "idler")
    await_sleep(box)
    assert never.state() == "running"
    assert "--may-sleep needs --detach" in box.exec("true", options=["--may-sleep"], code=125).stderr
    assert "never sleeps" in cubby("run", "--idle=1s", "--", "true", code=125).stderr


def test_twenty_requests_at_once_wake_it_once(fresh, needs_memory):
    box = Box(fresh, "box")
    box.sh("echo page > f")
    fresh("service", "add", "box", "web", *SERVER)
    url = fresh("share", "box", "8000", "--public").stdout.strip()
    job = fresh.json("service ls", "box")[0]["job"]
    fresh("sleep", "box")
    assert fresh.json("service ls", "box")[0]["state"] == "asleep"
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(fetch, [url + "f"] * 20)) == [b"page\n"] * 20
    assert wakes_of(fresh) == 1
    assert fresh.json("service ls", "box")[0]["job"] == job


@pytest.mark.parametrize("call", ["cp box:f -", "wake box", "restore box start --path f", "service rm box idler"])
def test_whatever_needs_it_wakes_it(box, needs_memory, call):
    box.sh("echo one > f; cubby checkpoint start; echo two > f")
    box.cubby("service", "add", "box", "idler", "--", "sleep", "999")
    job = keeper_of_a_word(box)
    box.cubby("sleep", "box")
    box.cubby(*call.split())
    assert box.state() == "running"
    assert word_of(box, job) == "kept\n"


def test_a_schedule_wakes_it_and_a_stop_ends_that(fresh):
    box = Box(fresh, "box", "--idle=200ms")
    fresh("service", "add", "box", "tick", "--every=2s", "--", "sh", "-c", "echo tick >> ticks")

    def runs():
        return sum(job["service"] == "tick" and job["exit_code"] == 0 for job in fresh.json("jobs", "box"))

    await_sleep(box)
    before = runs()
    fresh("daemon", "stop")
    eventually(lambda: runs() >= before + 2, "two more runs")
    fresh("stop", "box")
    before = runs()
    time.sleep(2.5)
    assert (box.state(), runs()) == ("stopped", before)
    assert box.sh("cat ticks").count("tick") >= before


def test_a_client_that_is_attached_waits_through_a_sleep(box, needs_memory):
    with box.popen("echo before; read line; echo $line", stdin=subprocess.PIPE, text=True) as client:
        assert client.stdout.readline() == "before\n"
        box.cubby("sleep", "box")
        assert box.state() == "hibernated"
        assert client.communicate("after\n") == ("after\n", "")
        assert client.returncode == 0


def test_a_timeout_stands_still_while_it_sleeps(box, needs_memory):
    job = box.detach("until [ -e go ]; do sleep 0.05; done", "--timeout=3s")
    box.cubby("sleep", "box")
    time.sleep(3)
    box.sh("touch go")
    box.cubby("attach", "box", job)


@pytest.mark.parametrize("ending", ["stop box", "undo box", "rm box"])
def test_a_sleeping_job_ends_with_its_sandbox(box, needs_memory, ending):
    box.sh("touch f")
    with box.popen("echo up; sleep 999", text=True) as client:
        assert client.stdout.readline() == "up\n"
        box.cubby("sleep", "box")
        box.cubby(*ending.split())
        assert client.wait(PATIENCE) == 137
    assert ending == "rm box" or box.count("sleep") == 0


@pytest.mark.parametrize("rounds", [6, pytest.param(60, marks=pytest.mark.full)])
def test_killing_the_daemon_as_it_hibernates_or_wakes_loses_no_file(fresh, needs_memory, rounds):
    box, chance = Box(fresh, "box"), random.Random(rounds)
    for number in range(rounds):
        if box.count("sleep") == 0:
            box.detach("exec sleep 9999")
        box.sh(f"echo {number} >> rounds")
        if number % 2:
            fresh("sleep", "box")
        with fresh.popen("wake" if number % 2 else "sleep", "box"):
            time.sleep(chance.uniform(0, 0.25))
            fresh.kill_daemon()
        assert box.sh("cat rounds").split() == [*map(str, range(number + 1))]
    assert fresh.json("fsck")["clean"]


@pytest.mark.parametrize("user", ["one id"])
def test_without_root_it_stops_if_only_services_run_and_no_process_of_the_users_is_ended(fresh, tier):
    box = Box(fresh, "box")
    box.sh("echo page > f")
    fresh("service", "add", "box", "web", *SERVER)
    url = fresh("share", "box", "8000", "--public").stdout.strip()
    fresh("sleep", "box")
    fresh("daemon", "stop")
    assert fresh.json("inspect", "box")["state"] == ("stopped" if tier == "container" else "hibernated")
    assert fetch(url + "f") == b"page\n"

    box.sh("sleep 999 >/dev/null 2>&1 &")
    fresh("sleep", "box")
    assert box.state() == ("frozen" if tier == "container" else "hibernated")
    assert fetch(url + "f") == b"page\n"
    assert box.count("sleep") == 1
