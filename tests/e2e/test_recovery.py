"""The client, the daemon and a sandbox each survive the others."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import Box, Connection, Processes, eventually


@pytest.mark.every_user
def test_a_job_goes_on_when_the_daemon_is_killed_and_attach_gives_every_line_once(fresh):
    box = Box(fresh, "box")
    box.sh("mkfifo /tmp/go")
    with box.popen("seq 1000; cat /tmp/go; seq 1001 2000; exit 7") as client:
        assert client.stdout.readline() == b"1\n"
        fresh.kill_daemon()
        assert client.wait() == 125
        job = fresh.json("jobs", "box")[-1]
        assert f"cubby attach box {job['job']}" in client.stderr.read().decode()
    assert job["status"] == "running"
    box.sh(": > /tmp/go")
    assert fresh("attach", "box", job["job"], code=7).stdout.split() == [str(n) for n in range(1, 2001)]
    # A sandbox made by the new daemon works beside the old one.
    assert fresh("run", "--", "id", "-u").stdout == "0\n"


def test_no_line_is_lost_or_repeated_however_often_the_daemon_dies(fresh):
    box = Box(fresh, "box")
    job = box.detach("i=0; while [ ! -e stop ]; do seq $((i+1)) $((i+50)); i=$((i+50)); sleep 0.002; done; echo $i >&2")
    for _ in range(15):
        # In mid-upload too, so that it dies with half a frame written.
        with (
            subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless,
            box.popen("echo; wc -c", stdin=endless.stdout) as upload,
        ):
            upload.stdout.readline()
            fresh.kill_daemon()
            endless.kill()
    box.sh("touch stop")
    done = fresh("attach", "box", job)
    assert done.stdout.split() == [str(n) for n in range(1, int(done.stderr) + 1)]
    eventually(lambda: box.count("wc") == 0, "the uploads to see the end of their input")


def test_a_job_ends_and_times_out_with_no_daemon_running(fresh):
    box = Box(fresh, "box")
    late = box.detach("echo waiting; exec sleep 300", "--timeout", "2s")
    eventually(lambda: box.count("sleep"), "the job to start")
    sleeper = Processes(fresh.processes("sleep"))
    fresh.kill_daemon()
    sleeper.wait()
    assert fresh("attach", "box", late, code=124).stdout == "waiting\n"
    assert box.job(late)["status"] == "timed_out"


def test_a_throwaway_sandbox_survives_the_daemon_too(fresh):
    with fresh.popen("run", "--", "sh", "-c", "echo before; cat; echo after", stdin=subprocess.PIPE) as client:
        client.stdout.readline()
        (name,) = fresh.names()
        (job,) = fresh.json("jobs", name)
        eventually(lambda: name.encode() in (fresh.home / "catalog.db-wal").read_bytes(), "it to be recorded")
        fresh.kill_daemon()
    assert fresh("attach", name, job["job"]).stdout == "before\nafter\n"


@pytest.mark.every_user
def test_after_every_process_is_killed_sandboxes_are_stopped_and_their_files_are_there(fresh):
    box = Box(fresh, "box", "-e", "KEPT=yes")
    box.sh("echo data > file; echo tool > /usr/local/tool")
    job = box.detach("echo started; sleep 300")
    eventually(lambda: list(fresh.home.glob(f"output/*/{job}.head")), "the output to be logged")
    box.sh("sleep 0.05")
    Processes(fresh.processes()).kill()
    assert [(found["name"], found["state"]) for found in fresh.json("ls")] == [("box", "stopped")]
    assert box.job(job)["status"] == "interrupted"
    assert fresh("attach", "box", job, code=137).stdout == "started\n"
    assert box.sh("cat file /usr/local/tool; echo $KEPT") == "data\ntool\nyes\n"


@pytest.mark.every_tier
def test_a_sandbox_whose_guest_is_killed_starts_again(fresh):
    box = Box(fresh, "box")
    with box.popen("echo data > file; echo ready; sleep 300") as client:
        client.stdout.readline()
        Processes(fresh.processes("cubby-guest" if fresh.tier == "container" else "cubby-warden")).kill()
        assert client.wait() == 137
    assert box.sh("cat file") == "data\n"
    assert fresh("run", "--", "echo", "ok").stdout == "ok\n"


def test_a_keeper_that_is_killed_is_replaced_and_sandboxes_still_outlive_the_daemon(fresh):
    fresh.expected_warnings += ["the keeper ended", "making a blank"]
    box = Box(fresh, "box")
    job = box.detach("sleep 300")
    Processes(fresh.processes("cubby-keeper")).kill()
    fresh("run", "--", "true")
    fresh.kill_daemon()
    assert [(found["job"], found["status"]) for found in fresh.json("jobs", "box")][-1] == (job, "running")


@pytest.mark.every_user
def test_twenty_clients_that_start_the_daemon_at_once_get_one(fresh):
    with ThreadPoolExecutor(20) as pool:
        assert len({status["pid"] for status in pool.map(lambda _: fresh.status(), range(20))}) == 1
    assert (fresh.home / "daemon.log").read_text().count("is ready") == 1


def test_a_second_daemon_is_refused(fresh):
    fresh.status()
    second = subprocess.run([fresh.program.with_name("cubbyd")], env=fresh.env, capture_output=True, text=True)
    assert (second.returncode, "already running" in second.stderr) == (1, True)


def test_a_newer_client_is_told_what_to_do_and_an_older_one_is_served(cubby):
    error = cubby.api("GET", "/v1/sandboxes", headers={"Cubby-Version": "99.0.0"}, status=409)["error"]
    assert error["code"] == "version_mismatch"
    assert all(part in error["message"] for part in ("99.0.0", cubby.status()["version"], "cubby daemon stop"))
    assert cubby.api("GET", "/v1/daemon", headers={"Cubby-Version": "99.0.0"})["running"]
    assert cubby.api("GET", "/v1/sandboxes", headers={"Cubby-Version": "0.0.1"}) == []


@pytest.mark.parametrize("crashed", [False, True], ids=["running", "crashed"])
def test_daemon_stop_leaves_no_process_and_keeps_the_sandboxes(fresh, crashed):
    box = Box(fresh, "box")
    box.sh("echo data > file; sleep 300 &")
    processes = Processes(fresh.processes())
    if crashed:
        fresh.kill_daemon()
    fresh("daemon", "stop")
    processes.wait()
    assert json.loads(fresh("daemon", "status", "--json", code=1).stdout)["pid"] is None
    assert box.sh("cat file") == "data\n"


def test_a_time_to_live_runs_out_while_no_daemon_runs(fresh):
    fresh("create", "brief", "--ttl", "300ms")
    fresh("daemon", "stop")
    eventually(lambda: fresh.names() == [], "the sandbox to expire")


def test_a_crash_in_mid_copy_leaves_no_half_made_sandbox(fresh):
    fresh.status()
    request = b'{"name": "half", "archive": true}'
    headers = {"Content-Type": "application/vnd.cubby.stream", "Content-Length": "1000000"}
    connection = Connection(fresh.home)
    connection.request("POST", "/v1/sandboxes", b"\5" + len(request).to_bytes(4) + request, headers)
    eventually(lambda: list(fresh.home.glob("layers/*")), "the copy to be begun")
    assert fresh.names() == []
    fresh.kill_daemon()
    assert fresh.names() == []
    eventually(lambda: not list(fresh.home.glob("layers/*")), "its files to be cleared")


def test_a_sandbox_keeps_its_files_when_the_image_is_generated_anew(fresh):
    box = Box(fresh, "box")
    box.sh("echo data > file; echo edited >> /etc/passwd; echo tool > /usr/local/tool")
    fresh("daemon", "stop")
    (fresh.home / "images/host").rename(fresh.home / "images/old")
    assert box.sh("cat file /usr/local/tool; tail -1 /etc/passwd") == "data\ntool\nedited\n"


def test_a_lost_catalog_is_an_error_and_costs_no_files(fresh):
    Box(fresh, "box").sh("echo data > file")
    fresh("daemon", "stop")
    (fresh.home / "catalog.db").rename(fresh.home / "saved")
    assert "catalog.db is missing" in fresh("ls", code=1).stderr
    (fresh.home / "saved").rename(fresh.home / "catalog.db")
    assert fresh("exec", "box", "cat", "file").stdout == "data\n"


def test_a_catalog_from_a_newer_release_is_refused(fresh):
    fresh("create", "box")
    fresh("daemon", "stop")
    catalog = shutil.copy(fresh.home / "catalog.db", fresh.home.parent)
    connection = sqlite3.connect(catalog)
    connection.execute("PRAGMA user_version = 999")
    connection.close()
    shutil.copy(catalog, fresh.home)
    assert "from a newer Cubby" in fresh("ls", code=1).stderr


def test_a_daemon_whose_socket_is_deleted_stops(fresh):
    Box(fresh, "box").sh("sleep 300 &")
    processes = Processes(fresh.processes())
    (fresh.home / "cubby.sock").unlink()
    processes.wait()
    assert fresh.json("inspect", "box")["state"] in {"hibernated", "stopped"}


def test_a_request_that_a_dying_daemon_never_read_goes_to_the_next_one_and_runs_once(fresh):
    box = Box(fresh, "box")
    pid = fresh.status()["pid"]
    daemon = Processes([pid])
    os.kill(pid, signal.SIGSTOP)
    with box.popen("echo ran >> log; cat log") as client:
        eventually(lambda: "poll" in Path(f"/proc/{client.pid}/wchan").read_text(), "the request to be sent")
        daemon.kill()
        assert (client.stdout.read(), client.wait()) == (b"ran\n", 0)


def test_a_daemon_that_cannot_start_leaves_running_sandboxes_for_the_next(fresh):
    job = Box(fresh, "box").detach("sleep 300")
    fresh.kill_daemon()
    (fresh.home / "catalog.db").rename(fresh.home / "saved")
    fresh("ls", code=1)
    (fresh.home / "saved").rename(fresh.home / "catalog.db")
    assert [(found["job"], found["status"]) for found in fresh.json("jobs", "box")][-1] == (job, "running")


def test_a_job_that_ends_while_the_daemon_has_no_descriptors_still_concludes(fresh):
    fresh.expected_warnings.append("Too many open files")
    box = Box(fresh, "box")
    pid = fresh.status()["pid"]
    limit = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    with box.popen("echo ready; cat; exit 3", stdin=subprocess.PIPE) as client:
        client.stdout.readline()
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (1, limit[1]))
        client.stdin.close()
        assert client.wait() == 3
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limit)
    assert box.sh("echo alive") == "alive\n"


def test_a_client_obeys_a_signal_while_the_daemon_does_not_answer(fresh):
    box = Box(fresh, "box")
    pid = fresh.status()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        with box.popen("true") as client:
            eventually(lambda: "poll" in Path(f"/proc/{client.pid}/wchan").read_text(), "the request to be sent")
            client.terminate()
            assert client.wait() == 143
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_sandbox_whose_mount_is_gone_says_how_to_start_it(cubby, workdir):
    box = Box(cubby, "box", "--mount", f"{workdir}:/mnt")
    cubby("stop", "box")
    workdir.rmdir()
    assert "an empty directory" in box.exec("true", code=125).stderr
