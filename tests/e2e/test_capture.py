"""Changes that are easy to miss, and checkpoints of programs that are busy writing."""

from pathlib import Path

import pytest

from support import SANITIZED, Box, eventually

# Writes each line that it reads from the FIFO into the file, through one mapping.
MAPPER = """
import mmap, os
file = os.open("mapped", os.O_RDWR)
memory = mmap.mmap(file, 0)
os.close(file)
while (line := open("/run/in", "rb").read()) != b"end\\n":
    memory[:2] = line
    open("/run/out", "w").close()
memory[:2] = b"E\\n"
"""

SQLITE_WRITER = """
import itertools, os, sqlite3
database = sqlite3.connect("db", isolation_level=None)
database.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 50")
database.execute("CREATE TABLE t (n INTEGER PRIMARY KEY, b)")
for n in itertools.count(1):
    database.execute("INSERT INTO t VALUES (?, randomblob(2000))", [n])
    os.symlink(str(n), "/run/new"); os.rename("/run/new", "/run/committed")
"""
SQLITE_CHECK = """
import sqlite3
database = sqlite3.connect("db")
print(*database.execute("PRAGMA integrity_check").fetchone())
print(*database.execute("SELECT count(*), max(n) FROM t").fetchone())
"""


@pytest.fixture(params=[10000, 0], ids=["events", "scans"])
def box(fresh, request):
    fresh.configure(f"history:\n  watches: {request.param}\n")
    return Box(fresh, "box")


def committed(box):
    return int(box.sh("readlink /run/committed || echo 0"))


@pytest.mark.every_user
@pytest.mark.every_tier
def test_a_write_through_a_long_lived_mapping_is_not_missed(box, needs):
    needs("python3")
    box.sh("echo 0 > mapped; mkfifo /run/in /run/out")
    job = box.exec("python3", "-c", MAPPER, options=["--detach"]).stdout.strip()
    for number in (1, 2, 3):
        assert box.changed(f"echo {number} > /run/in; cat /run/out") == ["M /workspace/mapped"]
        assert box.saved("mapped") == f"{number}\n"
    box.sh("echo end > /run/in")
    box.cubby("attach", "box", job)
    assert box.saved("mapped") == "E\n"


@pytest.mark.every_tier
def test_a_write_that_keeps_the_size_and_the_time_is_not_missed(box):
    box.sh("echo 0 > f; touch -d 2001-01-01 f")
    # Each follows the last capture as closely as a command can.
    for number in range(1, 100):
        assert box.changed(f"echo {number % 10} > f; touch -d 2001-01-01 f") == ["M /workspace/f"]
    assert box.saved("f") == "9\n"


@pytest.mark.every_tier
def test_a_write_through_another_name_is_not_missed(box):
    box.sh("mkdir a b; echo 0 > a/f")
    assert box.changed("ln a/f b/g; echo 1 > b/g; rm b/g") == ["M /workspace/a/f"]
    assert box.changed("ln a/f b/g") == ["A /workspace/b/g"]
    assert box.changed("echo 2 > b/g") == ["M /workspace/a/f", "M /workspace/b/g"]
    assert box.fork("fork").sh("echo 3 > a/f; cat b/g") == "3\n"


def test_nothing_is_missed_when_the_kernel_drops_events(box):
    box.sh("mkdir busy quiet; echo 0 > quiet/f; touch busy/a busy/b /run/go")
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    flood = f"for i in $(seq {limit}); do echo >> busy/a; echo >> busy/b; done; echo 1 > quiet/f; touch /run/done"
    job = box.detach(f"until [ -s /run/go ]; do sleep 0.01; done; {flood}")
    guest = box.guest_root()
    with box.cubby.daemon_paused():
        (guest / "run/go").write_text("now")
        eventually((guest / "run/done").exists, "the flood")
    box.cubby("attach", "box", job)
    assert box.saved("quiet/f") == "1\n"


def test_changes_made_while_the_daemon_was_dead_are_not_missed(box):
    box.sh("echo 0 > same; touch -d 2001-01-01 same; mkdir d; touch gone d/f /run/go")
    script = "echo 1 > same; touch -d 2001-01-01 same; rm gone; mv d e; touch /run/done"
    box.sh(f"(until [ -s /run/go ]; do sleep 0.01; done; {script}) &")
    before = box.cubby("checkpoint", "box").stdout.strip()
    guest = box.guest_root()
    box.cubby.kill_daemon()
    (guest / "run/go").write_text("now")
    eventually((guest / "run/done").exists, "the changes")
    assert box.changed("true") == []
    last = box.history()[-1]["id"]
    assert [line[:1] + line[12:] for line in box.diff(before, last)] == [
        "D/d/",
        "D/d/f",
        "A/e/",
        "A/e/f",
        "D/gone",
        "M/same",
    ]


@pytest.mark.every_user
@pytest.mark.every_tier
def test_a_checkpoint_of_a_busy_sqlite_has_every_committed_row(box, needs):
    needs("python3")
    job = box.exec("python3", "-c", SQLITE_WRITER, options=["--detach"]).stdout.strip()
    rows = 0
    for number in range(4):
        rows = eventually(lambda last=rows: (now := committed(box)) > last + 100 and now, "more rows")
        verdict, count, last = box.fork(f"fork-{number}").exec("python3", "-c", SQLITE_CHECK).stdout.split()
        assert (verdict, count) == ("ok", last)
        assert int(count) >= rows
    eventually(lambda: committed(box) > rows + 100, "the writer to go on")
    assert box.job(job)["status"] == "running"


def test_a_checkpoint_of_a_busy_postgresql_has_every_committed_row(cubby):
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_amcheck"))
    if not installed:
        pytest.skip("PostgreSQL is not installed")
    if problem := cubby.status()["single_id"]:
        pytest.skip(f"PostgreSQL will not run as root, and {problem}")
    box = Box(
        cubby, "box", "-e", f"PATH={installed[-1].parent}:/usr/bin", "-e", "PGHOST=/tmp", "-e", "PGDATABASE=postgres"
    )
    start = "rm -f db/postmaster.pid /tmp/.s.*; pg_ctl -D db -o '-k /tmp' -l /tmp/log start > /dev/null"
    box.sh(f"initdb --no-sync --data-checksums -D db; {start}; pgbench -iq -s 1", "-u", "user")
    job = box.detach("pgbench -n -c 4 -T 600", "-u", "user")
    count = "psql -Atc 'SELECT count(*) FROM pgbench_history'"
    balanced = "SELECT (SELECT sum(abalance) FROM pgbench_accounts) = (SELECT sum(delta) FROM pgbench_history)"
    rows = 0
    for number in range(3):
        rows = eventually(lambda last=rows: (now := int(box.sh(count, "-u", "user"))) > last + 200 and now, "more rows")
        cubby("fork", f"box@{cubby('checkpoint', 'box').stdout.strip()}", f"fork-{number}")
        fork = Box.existing(cubby, f"fork-{number}")
        found, holds = fork.sh(
            f"{start}; pg_amcheck --install-missing --heapallindexed; {count}; psql -Atc '{balanced}'", "-u", "user"
        ).split()
        assert (int(found) >= rows, holds) == (True, "t")
        cubby("rm", fork.name)
    assert box.job(job)["status"] == "running"


@pytest.mark.every_user
@pytest.mark.every_tier
def test_a_checkpoint_is_of_one_instant_and_a_shell_does_not_notice(box):
    # In every instant, a is at most one ahead of z.
    box.sh("mkdir m; for i in $(seq 200); do echo $i > m/$i; done")
    writer = "i=0; while :; do i=$((i + 1)); echo $i >> a; touch m/*; echo $i >> z; done"
    job = box.exec("bash", "-mc", f"sh -c '{writer}'; echo stopped", options=["--detach", "-t"]).stdout.strip()
    eventually(lambda: "z" in box.sh("ls"), "the writer")
    for _ in range(10):
        at = box.cubby("checkpoint", "box").stdout.strip()
        first, last = (len(box.cubby("cp", f"box@{at}:{name}", "-").stdout.split()) for name in "az")
        assert first - last in (0, 1)
    assert box.job(job)["status"] == "running"


def test_a_checkpoint_that_would_freeze_too_long_is_deferred_and_says_so(cubby, needs):
    needs("python3")
    box = Box(cubby, "box")
    # Reading it takes several times the freeze budget, and a sanitized daemon reads far more slowly.
    mebibytes = 200 if SANITIZED else 800
    writer = f"""
import itertools, os
file = os.open("big", os.O_WRONLY | os.O_CREAT)
for _ in range({mebibytes}): os.write(file, b"x" * 2**20)
os.mkdir("/run/ready")
for n in itertools.count(): os.pwrite(file, b"%20d" % n, 0)
"""
    job = box.exec("python3", "-c", writer, options=["--detach"]).stdout.strip()
    eventually(lambda: "ready" in box.sh("ls /run; touch small"), "the writer")
    assert "deferred" in eventually(lambda: cubby("history", "box").stderr, "a deferral")
    cubby("kill", "box", job)
    assert cubby("history", "box").stderr == ""
    assert box.diff(box.history()[-1]["id"]) == []


def test_a_file_that_came_and_went_during_a_capture_is_in_no_later_checkpoint(box, needs):
    needs("python3")
    churn = """
import os, time
for n in range(1200):
    os.makedirs(f"d{n // 3}", exist_ok=True)
    open(f"d{n // 3}/temporary-{n}", "w").close(); time.sleep(0.002); os.unlink(f"d{n // 3}/temporary-{n}")
"""
    job = box.exec("python3", "-c", churn, options=["--detach"]).stdout.strip()
    while box.job(job)["status"] == "running":
        box.cubby("checkpoint", "box")
    box.cubby("attach", "box", job)
    assert box.fork("fork").sh("find . -type f") == ""


@pytest.mark.every_user
@pytest.mark.parametrize(
    "steps",
    [
        ["echo old > f; ln f g; rm f"],
        ["echo old > f; ln f g; rm f; echo other > f"],
        ["echo old > f; ln f h; mv h g; rm f"],
        ["echo old > f", "ln f g", "rm f"],
        ["mkdir t; echo old > t/f; ln t/f g; rm -r t"],
        ["mkdir t; echo old > t/f; ln t/f g", "restore", "rm -r t"],
        ["echo old > f; ln f g", "restore", "echo new > f; rm f"],
    ],
    ids=", ".join,
)
def test_a_file_is_still_followed_once_its_first_name_has_gone(cubby, needs, steps):
    needs("python3")
    box = Box(cubby, "box")
    box.sh("touch first")
    for step in steps:
        if step == "restore":
            box.cubby("restore", box.name, box.history()[-1]["id"])
        else:
            box.sh(step)
    # Until its time is a tick old, a file is looked at again anyway.
    box.sh("sleep 0.05; touch first")
    assert box.changed("""python3 -Bc 'import os; os.setxattr("g", "user.a", b"")'""") == ["M /workspace/g"]
    assert box.changed("echo more >> g") == ["M /workspace/g"]
    assert box.saved("g") == box.sh("cat g")
