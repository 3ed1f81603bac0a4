"""What an agent keeps outside its sandbox: documents, keys and volumes."""

import json
import random
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ROOT, Box, Client, Processes, eventually, guests_of


def put(cubby, space, key, value, *options, **run_options):
    return cubby("state", "put", space, key, *options, input=value, **run_options)


def documents(cubby, space):
    keys = [document["key"] for document in cubby.json("state ls", space)]
    return {key: cubby("state", "get", space, key).stdout for key in keys}


def version(cubby, space, key):
    return cubby.json("state get", space, key)["version"]


def test_a_document_is_any_bytes_under_any_printable_key_and_outlives_a_crash(fresh):
    values = {"a/b c%2F?": bytes(range(256)) * 5000, "..": b"", "é" * 100: b"\0" * 300_000}
    for key, value in values.items():
        assert put(fresh, "agent", key, value, text=False).stdout == b"1\n"
    fresh.kill_daemon()
    fresh("gc")
    assert {key: fresh("state", "get", "agent", key, text=False).stdout for key in values} == values
    assert [(one["key"], one["size"]) for one in fresh.json("state ls", "agent")] == sorted(
        (key, len(value)) for key, value in values.items()
    )
    assert fresh.json("state ls") == [{"space": "agent", "sandboxes": []}]
    assert fresh.json("fsck")["clean"]


def test_bad_documents_are_refused_and_change_nothing(fresh):
    put(fresh, "agent", "key", "kept")
    assert "not a valid key" in put(fresh, "agent", "a\nb", "x", code=1).stderr
    assert "not a valid name" in put(fresh, "No Space", "key", "x", code=1).stderr
    assert "16" in put(fresh, "agent", "key", "x" * (17 << 20), code=1).stderr
    assert "whole number" in put(fresh, "agent", "key", "x", "--if-version", "new", code=2).stderr
    assert "no document" in fresh("state", "get", "agent", "other", code=1).stderr
    assert documents(fresh, "agent") == {"key": "kept"}


def test_of_writers_who_expect_one_version_exactly_one_wins(fresh):
    fresh.status()

    def race(expected):
        with ThreadPoolExecutor(8) as pool:
            tries = pool.map(lambda n: put(fresh, "s", "k", str(n), "--if-version", expected, code=None), range(8))
            (winner,) = [str(n) for n, done in enumerate(tries) if done.returncode == 0]
        assert documents(fresh, "s") == {"k": winner}

    race("0")
    race("1")
    assert "is at version 2, and not 1" in fresh("state", "rm", "s", "k", "--if-version", "1", code=1).stderr


def test_a_version_is_never_used_again_after_a_removal(fresh):
    for removal in (["s", "k"], ["s"]):
        last = int(put(fresh, "s", "k", "x").stdout)
        fresh("state", "rm", *removal)
        fresh("daemon", "stop")
        assert fresh.json("state ls") == []
        assert int(put(fresh, "s", "k", "x", "--if-version", "0").stdout) == last + 1


@pytest.mark.full
def test_emptied_spaces_make_way_for_new_ones_and_versions_still_grow(fresh):
    fresh.status()
    for number in range(10_001):
        fresh.api("PUT", f"/v1/state/s{number}/k", b"x")
        fresh.api("DELETE", f"/v1/state/s{number}/k", status=204)
    fresh("daemon", "stop")
    assert put(fresh, "s0", "k", "x").stdout == "2\n"


def test_restore_and_undo_bring_back_the_documents_with_the_files(fresh):
    put(fresh, "memory", "plan", "one")
    put(fresh, "memory", "same", "same")
    box = Box(fresh, "box", "--state", "memory")
    box.sh("echo one >file")
    fresh("checkpoint", "box", "first")
    put(fresh, "memory", "plan", "two")
    put(fresh, "memory", "later", "x")
    box.sh("echo two >file")
    put(fresh, "memory", "plan", "three")

    left = fresh.json("undo", "box")["from"]["id"]
    assert (box.sh("cat file"), documents(fresh, "memory")["plan"]) == ("one\n", "two")
    fresh("restore", "box", "first")
    assert documents(fresh, "memory") == {"plan": "one", "same": "same"}
    assert (version(fresh, "memory", "plan"), version(fresh, "memory", "same")) == (5, 1)
    fresh("restore", "box", left, "--keep-state")
    assert (box.sh("cat file"), documents(fresh, "memory")["plan"]) == ("two\n", "one")
    fresh("gc")
    fresh("restore", "box", left)
    assert documents(fresh, "memory") == {"plan": "three", "same": "same", "later": "x"}
    assert version(fresh, "memory", "later") > 1
    box.sh("cubby restore first --path file")
    fresh("rm", "box")
    assert documents(fresh, "memory")["plan"] == "three"


def test_a_fork_and_an_import_get_spaces_of_their_own(fresh, workdir):
    Box(fresh, "box", "--state", "memory")
    put(fresh, "memory", "plan", "old")
    fresh("checkpoint", "box", "old")
    put(fresh, "memory", "plan", "new")
    put(fresh, "taken", "other", "x")
    fresh("fork", "box", "now")
    fresh("fork", "box@old", "taken")
    spaces = [fresh.json("inspect", name)["space"] for name in ("now", "taken")]
    assert [documents(fresh, space) for space in spaces] == [{"plan": "new"}, {"plan": "old"}]
    assert (spaces, documents(fresh, "taken")) == (["now", "taken-2"], {"other": "x"})

    fresh("export", "box", workdir / "file")
    assert "its documents are in memory-2" in fresh("import", workdir / "file", "copy").stderr
    assert documents(fresh, "memory-2") == {"plan": "new"}
    fresh("restore", "copy", "old")
    assert (documents(fresh, "memory-2"), documents(fresh, "memory")) == ({"plan": "old"}, {"plan": "new"})


@pytest.mark.every_user
def test_a_repeat_gets_the_first_result_even_from_the_next_daemon(fresh):
    box = Box(fresh, "box")
    script = "echo ran >>log; echo out; echo err >&2; exit 3"
    first = box.result(script, "--key", "k")
    assert (first["exit_code"], first["stdout"], first["key"]) == (3, "out\n", "k")
    assert [one["key"] for one in box.history()[-2:]] == ["k", "k"]
    fresh.kill_daemon()
    assert box.result(script, "--key", "k") == first
    fresh("daemon", "stop")
    again = box.exec("sh", "-ec", script, options=["--key", "k"], code=3, input="unread")
    assert (again.stdout, again.stderr) == ("out\n", "err\n")
    assert fresh.json("inspect", "box")["state"] == "stopped"
    for command, options in (("true", []), (script, ["-e", "A=1"]), (script, ["-w", "/tmp"])):
        assert "another command" in box.exec("sh", "-ec", command, options=["--key", "k", *options], code=125).stderr
    assert box.sh("cat log") == "ran\n"


def test_repeats_attach_to_the_job_that_is_running(fresh):
    box = Box(fresh, "box")
    script = "echo ran >>log; until [ -e go ]; do sleep 0.02; done; echo done"
    clients = [box.popen(script, "--key", "k") for _ in range(4)]
    eventually(lambda: box.sh("cat log 2>&1 || true") == "ran\n", "the job")
    fresh.kill_daemon()
    for client in clients:
        client.communicate()
    clients = [box.popen(script, "--key", "k") for _ in range(4)]
    box.sh("touch go")
    assert [client.communicate()[0] for client in clients] == [b"done\n"] * 4
    assert box.sh("cat log") == "ran\n"


@pytest.mark.parametrize("victims", ["cubby-guest", None])
def test_a_job_that_was_cut_off_runs_again_only_after_a_restore(fresh, victims):
    box = Box(fresh, "box", "--no-history")
    box.sh("echo before >log")
    script = "echo half >>log; [ -e /run/go ] || sleep 600; echo whole >>log"
    box.detach(script, "--key", "k")
    eventually(lambda: "half" in box.sh("cat log"), "the job")
    Processes(fresh.processes(victims)).kill()
    result = box.result(script, "--key", "k")
    assert result["status"] == "interrupted"
    told = box.exec("sh", "-ec", script, options=["--key", "k"], code=137).stderr
    assert f"cubby restore box {result['checkpoint_before']}" in told
    assert box.sh("cat log") == "before\nhalf\n"
    fresh("restore", "box", result["checkpoint_before"])
    box.sh("touch /run/go")
    box.sh(script, "--key", "k")
    assert box.sh("cat log") == "before\nhalf\nwhole\n"


@pytest.mark.parametrize("victim", ["client", "daemon"])
def test_a_job_that_got_only_part_of_its_input_is_not_done(fresh, victim):
    box = Box(fresh, "box")
    client = box.popen("cat >file", "--key", "k", stdin=subprocess.PIPE)
    client.stdin.write(b"half")
    client.stdin.flush()
    eventually(lambda: box.sh("cat file || true") == "half", "the input")
    (client.kill if victim == "client" else fresh.kill_daemon)()
    client.wait()
    client.communicate()
    result = box.result("cat >file", "--key", "k")
    assert (result["status"], result["reason"]) == ("interrupted", "its input was cut off")


def test_input_that_comes_with_the_request_is_part_of_the_command(box):
    for text, status in (("one", 200), ("one", 200), ("two", 409)):
        box.cubby.api("POST", f"{box.path}/jobs", {"command": ["tee", "-a", "file"], "stdin": text, "key": "k"}, status)
    assert box.sh("cat file") == "one"


def test_the_checkpoint_before_a_job_that_was_cut_off_is_not_thinned(fresh):
    fresh.configure("history: {keep: 1}")
    box = Box(fresh, "box")
    box.sh("echo before >log")
    box.detach("sleep 600", "--key", "k")
    fresh("stop", "box")
    for number in range(4):
        box.sh(f"echo {number} >log")
    assert fresh.json("gc")["thinned"] > 0
    fresh("restore", "box", box.result("sleep 600", "--key", "k")["checkpoint_before"])
    assert box.sh("cat log") == "before\n"


def test_keys_follow_the_history_into_forks_and_exports_and_back_with_an_undo(cubby, box, workdir):
    script = "echo ran >>log; exit 4"
    box.sh(script, "--key", "k", code=4)
    box.fork("fork")
    cubby("export", "box", workdir / "file")
    cubby("import", workdir / "file", "copy")
    cubby("undo", "box")
    box.sh("echo other >>log", "--key", "k")
    assert box.sh("cat log") == "other\n"
    cubby("rm", "box")
    for name in ("fork", "copy"):
        other = Box.existing(cubby, name)
        other.sh(script, "--key", "k", code=4)
        assert other.sh("cat log") == "ran\n"


def test_a_command_that_is_refused_leaves_its_key_free(cubby, box):
    assert "no user" in box.exec("true", options=["--key", "k", "-u", "missing"], code=125).stderr
    assert box.sh("echo ran", "--key", "k") == "ran\n"
    assert "not a valid key" in box.exec("true", options=["--key", ""], code=125).stderr
    cubby.api("POST", "/v1/run", {"command": ["true"], "key": "k"}, status=400)


def test_the_example_agent_does_each_step_once_though_everything_is_killed_50_times(fresh):
    dice = random.Random(6)
    env = fresh.env | {"PATH": f"{fresh.program.parent}:{fresh.env['PATH']}"}
    command = [sys.executable, "-S", ROOT / "examples/durable/steps.py", name := f"agent-{uuid.uuid4().hex}"]

    def start():
        return Client(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)

    victims = ["agent", "daemon", "sandbox"] * 16 + ["daemon", "sandbox"]
    dice.shuffle(victims)
    agent, said = start(), ""
    for number, victim in enumerate(victims):
        # The kills are spread over the steps, whatever the machine's speed.
        while f"step {number // 2 + 1} is" not in said and f"step {number // 2 + 2} " not in said:
            said += agent.stdout.readline() or pytest.fail("the agent has ended")
        time.sleep(dice.uniform(0, 0.04))
        assert agent.poll() is None
        if victim == "agent":
            agent.kill()
            said += agent.communicate()[0]
            agent = start()
        elif victim == "daemon":
            fresh.kill_daemon()
        else:
            Processes(eventually(lambda: guests_of(name), "the sandbox")).kill()
    said += agent.communicate()[0]
    assert agent.returncode == 0
    assert "was cut off" in said
    expected = "".join(f"{step} begins, after {2 * step - 2}\n{step} ends\n" for step in range(1, 31))
    assert Box.existing(fresh, name).sh("cat ledger") == expected
    assert json.loads(documents(fresh, name)["memory"])["step"] == 31


@pytest.mark.every_user
def test_a_volume_is_shared_by_forks_and_is_outside_the_history(fresh):
    fresh("volume", "create", "data")
    box = Box(fresh, "box", "--volume", "data:/mnt/data")
    assert box.changed("echo one >/mnt/data/file; touch own") == ["A /workspace/own"]
    box.fork("fork").sh("echo two >>/mnt/data/file")
    fresh("undo", "box")
    assert box.sh("cat /mnt/data/file; ls") == "one\ntwo\n"
    assert fresh.json("volume ls")[0]["sandboxes"] == ["box", "fork"]
    assert "is mounted" in fresh("volume", "rm", "data", code=1).stderr
    fresh("rm", "box", "fork")
    fresh.kill_daemon()
    assert fresh("run", "--volume", "data:/workspace", "--", "cat", "file").stdout == "one\ntwo\n"
    fresh("volume", "rm", "data")
    assert not list((fresh.home / "volumes").iterdir())


def test_a_volume_that_is_missing_or_misnamed_is_an_error(cubby):
    assert "cubby volume create" in cubby("create", "box", "--volume", "none:/data", code=1).stderr
    assert "--mount" in cubby("create", "box", "--volume", "./here:/data", code=2).stderr
    assert "cannot name" in cubby("volume", "create", "../up", code=1).stderr
    cubby("volume", "create", "twice")
    assert "already" in cubby("volume", "create", "twice", code=1).stderr
    assert "needs its own" in cubby("create", "box", "--volume", "twice:/proc", code=1).stderr
    cubby("volume", "rm", "--force", "twice", "none")
