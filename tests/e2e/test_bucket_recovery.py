"""What a bucket gets when the daemon dies, when things meet under one name, and from an earlier release."""

import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stores import KEYS, join
from support import PATIENCE, Box, Processes, eventually, metrics_of
from test_bucket import caught_up, heads, lag, pulled
from test_transfer import STORED, check_version_1


def test_a_bucket_of_format_1_opens(nodes):
    node = nodes(joins=False)
    with tarfile.open(STORED / "bucket-1.tar.gz") as archive:
        for member in archive.getmembers():
            node.front.write(member.name, archive.extractfile(member).read())
    join(node, node.front)
    node("pull", "stored")
    check_version_1(node)


def test_what_a_short_run_or_a_mapping_writes_to_a_volume_goes_up(nodes):
    first, second = nodes(), nodes()
    first("volume", "create", "data")
    caught_up(first)
    first("run", "--volume", "data:/v", "--", "sh", "-c", "echo short > /v/file")
    first("daemon", "stop")
    second("pull", "data")
    box = Box(second, "box", "--volume", "data:/v")
    script = """import mmap, sys
memory = mmap.mmap((file := open("/v/file", "r+b")).fileno(), 0)
for line in sys.stdin.buffer:
    memory[:1] = line[:1]
    print(flush=True)"""
    with second.popen("exec", "box", "--", "python3", "-c", script, stdin=-1) as writer:
        for letter in (b"1", b"2", b"3"):
            writer.stdin.write(letter + b"\n")
            writer.stdin.flush()
            writer.stdout.readline()
            second("checkpoint", "box", "--sync")
        assert pulled(first, "box", "--force").sh("cat /v/file") == "3hort\n"
        writer.kill()
    eventually(lambda: box.name not in second.names(), "the old owner to find out")


def test_files_that_were_in_no_checkpoint_at_a_crash_count_as_lag_and_go_up(nodes, workdir):
    first, second = nodes(), nodes()
    box = Box(first, "box", "--mount", f"{workdir}:/mnt")
    box.detach("until test -e /mnt/go; do sleep 0.1; done; echo late > file; touch /mnt/done; sleep 1000")
    first("checkpoint", "box", "--sync")
    everything = Processes(first.processes())
    first.kill_daemon()
    (workdir / "go").touch()
    eventually((workdir / "done").exists, "the write")
    everything.kill()
    first.front.fail("down")
    assert lag(first, "box") > 0
    first.front.fail(None)
    caught_up(first)
    assert pulled(second, "box").sh("cat file") == "late\n"


def test_a_sandbox_that_is_made_while_its_namesake_arrives_does_not_replace_it(nodes):
    first, second = nodes(), nodes()
    Box(first, "box").sh("echo original > file")
    first("stop", "box")
    original = first.json("push", "box")["id"]
    fetching, made = threading.Event(), threading.Event()

    def fault(request):
        if "/packs/" in request.path:
            fetching.set()
        return "busy" if fetching.is_set() and not made.is_set() else None

    second.front.fault = fault
    with ThreadPoolExecutor(1) as threads:
        pulling = threads.submit(second, "pull", "box", code=1)
        eventually(lambda: metrics_of(second)["cubby_bucket_failures_total"] >= 2, "the bucket to count as failing")
        second("create", "box")
        made.set()
        assert "already" in pulling.result().stderr
    assert "has another" in second("checkpoint", "box", "--sync", code=1).stderr
    assert heads(first)["box"]["id"] == original


def test_a_node_knows_its_own_removal_whose_answer_it_never_got(nodes):
    node = nodes()
    Box(node, "box")
    node("push", "box")
    node.front.fault = lambda request: "down" if request.command == "DELETE" else None
    node("rm", "box")
    eventually(lambda: heads(node) == {}, "the tombstone")
    node.front.fail("down")
    eventually(lambda: node.json("remote status")["problem"], "the removal to fail")
    made = node.json("create", "box")["id"]
    node.front.fail(None)
    node("checkpoint", "box", "--sync")
    assert (node.names(), heads(node)["box"]["id"]) == (["box"], made)


def test_a_checkpoint_that_the_head_has_left_behind_is_kept_in_the_fork(nodes):
    old, new = nodes(), nodes()
    box = Box(old, "box")
    old("checkpoint", "box", "start", "--sync")
    old.front.fail("down")
    box.sh("echo tried > file")
    old("checkpoint", "box", "try")
    old("restore", "box", "start")
    new("pull", "box", "--force")
    old.front.fail(None)
    (fork,) = eventually(lambda: [name for name in old.names() if name != "box"], "the fork")
    old("restore", fork, "try")
    assert Box.existing(old, fork).sh("cat file") == "tried\n"


def test_no_checkpoint_is_acknowledged_once_its_volume_has_been_taken(nodes):
    old, new = nodes(), nodes()
    old("volume", "create", "data")
    box = Box(old, "box", "--volume", "data:/v")
    old("checkpoint", "box", "--sync")
    old.front.fail("down")
    box.sh("echo unsent > /v/file")
    new("pull", "data", "--force")
    old.front.fail(None)
    old("checkpoint", "box", "--sync", code=1)
    eventually(lambda: [one for one in old.json("volume ls") if "-fork-" in one["name"]], "the volume's fork")


def test_a_daemon_that_stops_uploads_what_has_no_history_or_says_that_it_cannot(nodes):
    first, second = nodes(), nodes()
    Box(first, "box", "--no-history").sh("echo last > file")
    assert first("daemon", "stop").stderr == ""
    box = pulled(second, "box")
    assert box.sh("cat file") == "last\n"
    second.front.fail("down")
    second("checkpoint", "box")
    eventually(lambda: second.json("remote status")["problem"], "the upload to fail")
    assert "--force" in second("remote", "unset", code=1).stderr
    assert "on this disk alone" in second("daemon", "stop").stderr


def test_a_remote_that_rests_on_the_daemons_own_credentials_says_so(nodes, workdir):
    node = nodes(joins=False)
    node("daemon", "start", env=KEYS)
    (workdir / "config").write_text("[default]\nregion = us-east-1\n")
    assert "uses its own" in join(node, node.front, env={"AWS_CONFIG_FILE": str(workdir / "config")}).stderr
    assert join(node, node.front).stderr == ""


def test_a_daemon_that_cannot_join_its_bucket_says_why_and_leaves_no_cgroup(nodes):
    node = nodes(joins=False)
    node.configure(f"remote: {{url: '{node.front.url}', endpoint: '{node.front.endpoint}'}}")
    wrong = KEYS | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert "refused the credentials" in node("daemon", "start", env=wrong, code=1).stderr
    noted = node.home / "cgroups"
    groups = noted.read_text().split() if noted.exists() else []
    eventually(lambda: not any(Path(group).exists() for group in groups), "its cgroups to go")


def test_a_namesake_that_was_made_without_the_bucket_does_not_replace_what_is_only_there(nodes):
    node = nodes("", "--evict-after", "1s")
    original = node.json("create", "box")["id"]
    node("stop", "box")
    eventually(lambda: not node.json("inspect", "box")["remote"]["here"], "it to leave")
    node("daemon", "stop")
    (node.home / "remote").rename(node.home / "aside")
    Box(node, "box").sh("echo namesake > file")
    node("daemon", "stop")
    (node.home / "aside").rename(node.home / "remote")
    assert "has another" in node("checkpoint", "box", "--sync", code=1).stderr
    assert heads(node)["box"]["id"] == original
    assert Box.existing(node, "box").sh("cat file") == "namesake\n"


def test_a_stale_owner_neither_removes_nor_brings_back_what_another_has_had(nodes):
    old, new = nodes(), nodes()
    for name in ("kept", "removed"):
        Box(old, name)
        old("push", name)
    old.front.fail("down")
    old("rm", "kept")
    Box.existing(old, "removed").sh("echo unsent > file")
    for name in ("kept", "removed"):
        new("pull", name, "--force")
    new("rm", "removed")
    caught_up(new)
    old.front.fail(None)
    (fork,) = eventually(lambda: [name for name in old.names() if name != "removed"], "the fork")
    caught_up(old)
    assert set(heads(new)) == {"kept", fork}
    assert Box.existing(old, fork).sh("cat file") == "unsent\n"
    new("checkpoint", "kept", "--sync")


def test_local_work_does_not_queue_behind_calls_that_wait_for_the_bucket(nodes):
    node = nodes()
    waiting, done = threading.Semaphore(0), threading.Event()

    def hold_listings(request):
        if "heads%2Fsandbox" in request.path:
            waiting.release()
            done.wait(PATIENCE)

    node.front.fault = hold_listings
    with ThreadPoolExecutor(8) as threads:
        listings = [threads.submit(heads, node) for _ in range(8)]
        assert all(waiting.acquire(timeout=PATIENCE) for _ in listings)
        assert Box(node, "box").sh("echo made") == "made\n"
        assert not any(listing.done() for listing in listings)
        done.set()


def test_an_upload_that_had_to_wait_its_turn_does_not_put_off_the_next(nodes):
    node = nodes()
    box = Box(node, "box")
    caught_up(node)
    waiting, done = threading.Semaphore(0), threading.Event()

    def hold_all(_):
        waiting.release()
        done.wait(PATIENCE)

    node.front.fault = hold_all
    with ThreadPoolExecutor(20) as threads:
        # These take each of the 16 threads that an upload could use.
        for _ in range(20):
            threads.submit(node, "remote", "gc", code=None)
        assert all(waiting.acquire(timeout=PATIENCE) for _ in range(16))
        box.sh("touch first")
        time.sleep(5)
        done.set()
    caught_up(node)
    box.sh("touch second")
    # Had that wait counted as work, the next upload would come a minute after it.
    while behind := lag(node, "box"):
        assert behind < 30_000
        time.sleep(0.1)
