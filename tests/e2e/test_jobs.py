"""How jobs start, end and are recorded."""

import json
import signal
import subprocess

import pytest

from support import Box, eventually

pytestmark = pytest.mark.every_tier

# Children that leave the process group, the session and their parent, and one that ignores polite signals.
SCATTER = "sleep 300 & setsid sleep 300 & (setsid sh -c 'sleep 300 &' &); (trap '' TERM HUP; exec sleep 300) &"


@pytest.mark.parametrize(
    ("script", "status", "code"),
    [("true", "exited", 0), ("exit 42", "exited", 42), ("exit 137", "exited", 137), ("kill -SEGV $$", "signaled", 139)],
)
def test_the_client_exits_as_the_job_did(box, script, status, code):
    box.sh(script, code=code)
    result = json.loads(box.sh(script, "--json", code=code))
    assert (result["status"], result["exit_code"]) == (status, code)


def test_a_command_that_cannot_run_exits_as_in_a_shell(box):
    box.sh("touch plain; printf '#!/no/such\\n' > orphan; echo 'echo bare' > bare; chmod +x orphan bare")
    assert "no-such: command not found" in box.exec("no-such", code=127).stderr
    assert "./plain: Permission denied" in box.exec("./plain", code=126).stderr
    assert "interpreter was not found" in box.exec("./orphan", code=127).stderr
    box.sh("printf '#!/bin/sh\\r\\n' > orphan")
    assert "ends in CRLF" in box.exec("./orphan", code=127).stderr
    assert box.exec("./bare").stdout == "bare\n"


def test_a_job_returns_while_its_child_lives_on_and_writes(box):
    assert box.sh("sleep 300 & echo started") == "started\n"
    assert box.count("sleep") == 1
    box.sh("mkfifo go done; (cat go; seq 500000 && seq 500000 >&2; echo $? > done) &")
    assert box.sh(": > go; cat done") == "0\n"


def test_a_job_returns_although_its_child_never_stops_writing(box):
    box.sh("yes &")
    assert box.count("yes") == 1


@pytest.mark.every_user
def test_a_timeout_ends_the_whole_tree_and_keeps_the_output(box):
    box.sh("tail -f /dev/null &")
    result = box.result(f"{SCATTER} echo so far; sleep 300", "--timeout", "1s")
    assert (result["status"], result["exit_code"], result["stdout"]) == ("timed_out", 124, "so far\n")
    assert (box.count("sleep"), box.count("tail")) == (0, 1)


@pytest.mark.every_user
def test_kill_ends_the_whole_tree_and_keeps_the_output(box):
    job = box.detach(f"echo so far; {SCATTER} sleep 300")
    eventually(lambda: box.count("sleep") == 5, "the children to start")
    box.cubby("kill", "box", job)
    assert box.count("sleep") == 0
    assert box.cubby("attach", "box", job, code=137).stdout == "so far\n"


def test_kill_ends_what_a_finished_job_left_running(box):
    job = box.result(SCATTER)["job"]
    eventually(lambda: box.count("sleep") == 4, "the children to start")
    assert box.cubby.json("kill", "box", job)["exit_code"] == 0
    assert box.count("sleep") == 0


def test_kill_can_send_one_signal(box):
    job = box.detach("trap 'exit 3' USR1; touch ready; sleep 300 & wait")
    eventually(lambda: box.sh("ls"), "the trap")
    box.cubby("kill", "box", job, "--signal", "USR1")
    box.cubby("attach", "box", job, code=3)


@pytest.mark.shared_kernel
def test_a_job_that_kills_everything_it_can_leaves_a_working_sandbox(box):
    assert box.result("kill -KILL -1; sleep 300")["exit_code"] == 137
    assert box.sh("kill -KILL 1; kill -STOP 1; echo alive") == "alive\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_client_reaches_the_job(box, number):
    restore = lambda: signal.signal(number, signal.SIG_DFL)  # noqa: E731
    with box.popen(
        f"trap 'echo caught; exit 9' {number.value}; echo ready; sleep 300 & wait", preexec_fn=restore
    ) as client:
        assert client.stdout.readline() == b"ready\n"
        client.send_signal(number)
        assert (client.stdout.read(), client.wait()) == (b"caught\n", 9)


def test_a_job_outlives_its_client_and_sees_the_end_of_its_input(box):
    with box.popen("echo before; cat; echo after; exit 5", stdin=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"before\n"
        client.kill()
    job = box.cubby.json("jobs", "box")[-1]["job"]
    assert box.cubby("attach", "box", job, code=5).stdout == "before\nafter\n"


def test_a_throwaway_sandbox_goes_with_its_client(cubby):
    with cubby.popen("run", "--", "sh", "-c", "echo ready; sleep 300") as client:
        client.stdout.readline()
        assert len(cubby.names()) == 1
        client.kill()
    eventually(lambda: not cubby.names(), "the sandbox to be removed")


def test_a_detached_run_can_be_attached_to_after_it_ends(cubby):
    job = cubby.json("run", "--detach", "--", "sh", "-c", "echo done; exit 4")
    eventually(lambda: cubby.json("inspect", job["sandbox"])["expires"], "the sandbox to be given an end")
    assert cubby.json("inspect", job["sandbox"])["state"] == "stopped"
    assert cubby("attach", job["sandbox"], job["job"], code=4).stdout == "done\n"


def test_two_clients_attached_to_one_job_each_get_everything(box):
    box.sh("mkfifo go")
    job = box.detach("echo first; cat go; seq 400000")
    with box.cubby.popen("attach", "box", job) as one, box.cubby.popen("attach", "box", job) as other:
        assert one.stdout.readline() == other.stdout.readline() == b"first\n"
        box.sh(": > go")
        with subprocess.Popen(["md5sum"], stdin=other.stdout, stdout=subprocess.PIPE) as digest:
            assert subprocess.check_output(["md5sum"], stdin=one.stdout) == digest.stdout.read()


def test_the_journal_has_each_command_with_its_cost(box):
    box.exec("dd", "if=/dev/zero", "of=/dev/null", "bs=40M", "count=20")
    box.sh("sleep 0.2; exit 3", code=3)
    running = box.detach("sleep 300")
    *_, busy, slow, last = box.cubby.json("logs", "box")
    assert busy["command"][0] == "dd"
    assert busy["cpu_ms"] > 0
    assert 40 * 2**20 < busy["peak_memory"] < 60 * 2**20
    assert (slow["status"], slow["exit_code"]) == ("exited", 3)
    assert slow["duration_ms"] >= 200
    assert busy["started"] <= slow["started"] <= last["started"]
    assert (last["job"], last["status"], last["exit_code"]) == (running, "running", None)
    assert "exited 3" in box.cubby("logs", "box").stdout


@pytest.mark.shared_kernel
def test_a_long_journal_is_whole_and_in_order_and_jobs_shows_its_end(box):
    running = box.detach("sleep 300")
    for number in range(600):
        box.cubby.api("POST", f"{box.path}/jobs", {"command": ["true", str(number)]})
    assert [job["command"][1] for job in box.cubby.json("logs", "box")[2:]] == [str(number) for number in range(600)]
    jobs = box.cubby.json("jobs", "box")
    assert (len(jobs), jobs[0]["job"], jobs[-1]["command"][1]) == (51, running, "599")


def test_following_the_journal_shows_jobs_as_they_end_until_the_sandbox_goes(box):
    with box.cubby.popen("logs", "box", "-f", "--json") as follower:
        follower.stdout.readline()
        box.exec("echo", "later")
        assert json.loads(follower.stdout.readline())["command"] == ["echo", "later"]
        box.cubby("rm", "box")
        assert (follower.stdout.read(), follower.wait()) == (b"", 0)


def test_a_command_cannot_steer_the_terminal_of_whoever_lists_it(box):
    box.exec("true", "\x1b[2J\nforged line")
    listing = box.cubby("logs", "box").stdout
    assert "\x1b" not in listing
    assert "\nforged" not in listing


@pytest.mark.every_user
def test_stop_asks_processes_to_end_and_keeps_the_files(box):
    polite = box.detach("trap 'echo saved > state; exit' TERM; touch ready; sleep 300 & wait")
    eventually(lambda: box.sh("ls"), "the trap")
    box.cubby("stop", "box")
    assert box.cubby.json("inspect", "box")["state"] == "stopped"
    assert box.job(polite)["status"] == "interrupted"
    assert (box.sh("cat state"), box.count("sleep")) == ("saved\n", 0)


def test_stop_kills_what_will_not_end(box):
    with box.popen("trap '' TERM; echo ready; sleep 300") as client:
        client.stdout.readline()
        box.cubby("stop", "box")
        assert client.wait() == 137
        assert b"the sandbox was stopped" in client.stderr.read()


def test_removing_a_sandbox_ends_its_jobs_and_frees_its_name_and_disk(box):
    directory = box.cubby.home / "sandboxes" / box.cubby.json("inspect", "box")["id"]
    with box.popen("mkdir -m 0 locked; echo ready; sleep 300") as client:
        client.stdout.readline()
        box.cubby("rm", "box")
        assert client.wait() == 137
    assert Box(box.cubby, "box").sh("ls") == ""
    eventually(lambda: not directory.exists(), "the files to be deleted")


def test_a_sandbox_is_removed_when_its_time_to_live_runs_out(cubby):
    cubby("create", "lasting")
    assert cubby.json("create", "brief", "--ttl", "500ms")["expires"]
    eventually(lambda: cubby.names() == ["lasting"], "the sandbox to expire")
