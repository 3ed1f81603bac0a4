"""A service runs whenever its sandbox does."""

import pytest

from support import Box, Processes, eventually

pytestmark = pytest.mark.every_tier

SERVER = ["python3", "-u", "-m", "http.server", "8000"]


def service_of(box):
    (service,) = box.cubby.json("service ls", box.name)
    return service


def next_run(box, last):
    """Waits for a job other than `last` to be ready."""
    return eventually(
        lambda: (now := service_of(box))["state"] == "ready" and now["job"] != last and now["job"], "the next run"
    )


def serving(cubby, needs):
    needs("python3", "curl")
    box = Box(cubby, "box")
    box.sh("echo page > index.html")
    command = ["sh", "-c", f"sleep 0.2; exec {' '.join(SERVER)}"]
    cubby("service", "add", "box", "web", "--port", "8000", "--", *command)
    return box


@pytest.mark.every_user
def test_a_service_is_ready_when_add_returns_and_after_stop_restore_and_fork(cubby, needs):
    box = serving(cubby, needs)
    assert box.sh("curl -sS localhost:8000") == "page\n"
    job = service_of(box)["job"]
    cubby("checkpoint", "box", "first")
    box.sh("echo changed > index.html")

    cubby("stop", "box")
    assert (service_of(box)["state"], cubby.json("inspect", "box")["state"]) == ("stopped", "stopped")
    box.sh("true")
    job = next_run(box, job)
    assert box.sh("curl -sS localhost:8000") == "changed\n"
    cubby("restore", "box", "first")
    next_run(box, job)
    assert box.sh("curl -sS localhost:8000") == "page\n"
    next_run(fork := box.fork("fork"), None)
    assert (fork.sh("curl -sS localhost:8000"), service_of(box)["restarts"]) == ("page\n", 0)


def test_a_service_that_dies_is_restarted_without_what_it_left_behind(cubby):
    box = Box(cubby, "box")
    script = 'echo "$GREETING from $PWD as $(id -un)"; sleep 1000 & exec tail -f /dev/null'
    cubby("service", "add", "box", "s", "-e", "GREETING=hi", "-w", "/tmp", "--", "sh", "-c", script)
    job = service_of(box)["job"]
    eventually(lambda: box.count("tail"), "it to start")
    cubby("kill", "box", job, "--signal", "USR1")
    job = next_run(box, job)
    eventually(lambda: cubby("service", "logs", "box", "s").stdout == "hi from /tmp as root\n", "its output")
    assert (box.count("sleep") <= 1, service_of(box)["restarts"], box.job(job)["service"]) == (True, 1, "s")

    with cubby.popen("service", "logs", "box", "s", "--follow") as follower:
        assert follower.stdout.readline()
        assert cubby.json("service restart", "box", "s")["job"] != job
        assert follower.stdout.readline()
        cubby("service", "rm", "box", "s")
        assert follower.wait() == 0
    assert (box.count("sleep"), box.count("tail"), cubby.json("service ls", "box")) == (0, 0, [])


def test_a_service_that_fails_is_reported_and_backs_off(cubby):
    box = Box(cubby, "box")
    done = cubby("service", "add", "box", "s", "--port", "1", "--", "sh", "-c", "echo oops; exit 3", code=1)
    assert "exited with code 3" in done.stderr
    eventually(lambda: service_of(box)["restarts"] >= 4, "more tries")
    starts = [job["started"] for job in cubby.json("jobs", "box") if job["service"]]
    times = [
        sum(float(part) * unit for part, unit in zip(at[11:-1].split(":"), (3600, 60, 1), strict=True)) for at in starts
    ]
    assert (times[3] - times[2]) % 86400 >= 0.39
    cubby("stop", "box")
    assert "already a service" in cubby("service", "add", "box", "s", "--", "true", code=1).stderr
    assert "has no service" in cubby("service", "restart", "box", "t", code=1).stderr
    assert "nobody-here" in cubby("service", "add", "box", "u", "-u", "nobody-here", "--", "true", code=1).stderr


def test_a_new_daemon_brings_back_the_services_that_were_running(fresh, needs):
    box = serving(fresh, needs)
    resting = box.fork("resting")
    fresh("stop", "resting")
    job = service_of(box)["job"]

    fresh.kill_daemon()
    assert (next_run(box, None), box.count("python3")) == (job, 1)
    fresh("daemon", "stop")
    saves_memory = not fresh.status()["tiers"][fresh.tier]["memory_problem"]
    job = next_run(box, None if saves_memory else job)
    Processes(fresh.processes()).kill()
    job = next_run(box, job)
    Processes([int(box.guest_root().parts[2])]).kill()
    next_run(box, job)
    assert service_of(resting)["state"] == "stopped"


def test_undo_steps_back_over_commands_though_a_service_keeps_writing(cubby):
    box = Box(cubby, "box")
    box.sh("touch first")
    cubby("service", "add", "box", "s", "--", "sh", "-c", "while :; do date +%N >> /tmp/log; sleep 0.01; done")
    box.sh("touch second")
    box.sh("touch third")
    cubby("service", "restart", "box", "s")
    for left in (["first", "second"], ["first"], []):
        before = cubby("cp", "box:/tmp/log", "-", code=None).stdout
        eventually(lambda old=before: cubby("cp", "box:/tmp/log", "-", code=None).stdout != old, "it to write")
        cubby("undo", "box")
        assert sorted(path.name for path in (box.guest_root() / "workspace").iterdir()) == left


def test_a_service_that_is_added_while_its_namesake_is_leaving_is_a_new_one(cubby):
    box = Box(cubby, "box")
    stubborn = "trap 'touch /run/asked' TERM; touch /run/old; while :; do sleep 0.05; done"
    cubby("service", "add", "box", "s", "--", "sh", "-c", stubborn)
    old = service_of(box)["job"]
    box.sh("until [ -e /run/old ]; do sleep 0.01; done")
    with cubby.popen("service", "rm", "box", "s"):
        box.sh("until [ -e /run/asked ]; do sleep 0.01; done")
        cubby("service", "add", "box", "s", "--", "sleep", "1000")
        assert (service_of(box)["job"] != old, box.job(old)["status"]) == (True, "interrupted")
