"""Seeing, undoing and forking what commands did."""

import io
import json
import subprocess
import tarfile

import pytest

from support import Box, eventually, size_of

pytestmark = pytest.mark.every_tier

FINGERPRINT = (
    "find /usr/bin /etc /workspace -printf '%p %y %m %U %l\\n' | sort | cksum; cat /usr/bin/env /etc/passwd | cksum"
)


@pytest.mark.every_user
def test_a_result_says_what_the_command_changed_anywhere_in_the_machine(box):
    assert box.changed("mkdir -p a/b; echo 1 > a/b/f; echo 2 > a.txt; echo x >> /etc/profile; rm /usr/bin/yes") == [
        "M /etc/profile",
        "D /usr/bin/yes",
        "A /workspace/a.txt",
        "A /workspace/a/",
        "A /workspace/a/b/",
        "A /workspace/a/b/f",
    ]
    assert box.changed("rm -r a; touch a /run/x /dev/shm/x") == [
        "A /workspace/a",
        "D /workspace/a/",
        "D /workspace/a/b/",
        "D /workspace/a/b/f",
    ]
    count = len(box.history())
    for harmless in ("true", "cat a.txt", ": <> a.txt; : <> /etc/gitconfig", "touch /tmp/t; rm /tmp/t"):
        assert box.changed(harmless) == []
    assert len(box.history()) == count
    assert box.diff() == ["M /etc/profile", "D /usr/bin/yes", "A /workspace/a", "A /workspace/a.txt"]


def test_history_names_each_command_with_its_exit_code_and_size(cubby, box):
    box.sh("head -c 3000 /dev/zero > a; touch b; exit 3", code=3)
    cubby.api("PUT", f"{box.path}/files?path=c", b"hello", status=204)
    labelled = cubby("checkpoint", "box", "before refactor").stdout.strip()
    created, command, write, manual = box.history()
    assert (created["kind"], created["parent"], created["command"]) == ("create", None, None)
    assert (command["exit_code"], command["files"], command["bytes"], command["parent"]) == (3, 2, 3000, created["id"])
    assert command["jobs"][-1:] == box.last_jobs(1)
    assert write["command"] == ["write", "/workspace/c"]
    assert (manual["id"], manual["label"], manual["current"]) == (labelled, "before refactor", True)

    cubby("restore", "box", command["id"][:8])
    lines = cubby("history", "box").stdout.splitlines()
    assert [line[:3].rstrip() for line in lines[1:]] == ["@", "| *", "| *", "|/", "*", "*"]
    assert "(before refactor)" in lines[2]
    assert lines[5].split()[3:7] == ["3", "2", "2.9", "KiB"]


@pytest.mark.every_user
def test_undo_steps_back_one_change_at_a_time_and_a_restore_can_be_undone(cubby, box):
    for number in (1, 2, 3):
        box.sh(f"echo {number} > f")
        cubby("checkpoint", "box", f"v{number}")
    cubby("restore", "box", "v1")
    assert box.sh("cat f") == "1\n"
    for number in (3, 2, 1):
        cubby("undo", "box")
        assert box.sh("cat f") == f"{number}\n"
    cubby("undo", "box")
    assert box.sh("ls") == ""
    assert "nothing to undo" in cubby("undo", "box", code=1).stderr
    cubby("restore", "box", "v3")
    assert box.sh("cat f") == "3\n"


def test_restore_keeps_settings_ends_processes_and_saves_what_they_had_written(cubby):
    box = Box(cubby, "box", "-e", "A=1")
    before = box.sh("cat /etc/machine-id /etc/hostname; echo $A")
    cubby("checkpoint", "box", "clean")
    job = box.detach("echo late > f; touch /run/ready; sleep 300")
    eventually(lambda: "ready" in box.sh("ls /run"), "the job")
    left = cubby.json("restore", "box", "clean")["from"]["id"]
    assert (box.job(job)["status"], box.count("sleep"), box.sh("ls")) == ("interrupted", 0, "")
    assert box.sh("cat /etc/machine-id /etc/hostname; echo $A") == before
    assert cubby("cp", f"box@{left}:f", "-").stdout == "late\n"


@pytest.mark.every_user
def test_restoring_a_path_leaves_the_rest_and_the_processes(cubby, box):
    box.sh("mkdir -p src/deep; echo 1 > src/deep/a; ln src/deep/a src/b; chmod 750 src/deep; echo 1 > other")
    cubby("checkpoint", "box", "good")
    box.sh("rm -r src/deep /usr/bin/yes; echo 2 > src/b; touch src/new; echo 2 > other; sleep 300 &")
    cubby("restore", "box", "good", "--path", "src", "--path", "/bin/yes")
    assert box.diff("good") in (["M /workspace/other"], ["M /usr/bin/yes", "M /workspace/other"])
    assert box.sh("yes | head -1; stat -c %h src/b; cat src/b") == "y\n2\n1\n"
    assert box.count("sleep") == 1
    assert "neither" in cubby("restore", "box", "good", "--path", "nope", code=1).stderr
    assert "is a mount" in cubby("restore", "box", "good", "--path", "/proc/1", code=1).stderr
    cubby("stop", "box")
    cubby("undo", "box", "--path", "src/new")
    assert box.sh("ls src") == "b\ndeep\nnew\n"


@pytest.mark.every_user
def test_a_wrecked_machine_comes_back(cubby, box):
    box.sh("echo work > f")
    before = box.sh(FINGERPRINT)
    box.exec("rm", "-rf", "/usr/bin", "/etc", "/workspace")
    box.exec("ls", options=["-w", "/"], code=127)
    cubby("undo", "box")
    assert box.sh(FINGERPRINT) == before
    assert box.diff() == ["A /workspace/f"]


@pytest.mark.every_user
def test_a_fork_is_its_own_machine_and_outlives_its_parent(cubby, box):
    box.sh("echo 1 > f")
    cubby("checkpoint", "box", "one")
    box.sh("echo 2 > f")
    assert cubby("fork", "box@one", "old", "--count", "2").stdout == "old-1\nold-2\n"
    new = box.fork("new")
    identities = {cubby("exec", name, "cat", "/etc/machine-id").stdout for name in cubby.names()}
    assert len(identities) == 4
    assert "already" in cubby("fork", "box", "old", "--count", "3", code=1).stderr
    cubby("rm", "box", "old-2")
    cubby("gc")
    assert cubby.names() == ["new", "old-1"]
    assert new.sh("hostname; cat f") == "new\n2\n"
    assert new.diff() == []
    assert cubby("exec", "old-1", "cat", "f").stdout == "1\n"
    cubby("restore", "new", "one")
    assert new.sh("cat f") == "1\n"


def test_a_past_file_is_read_with_no_restore(cubby, box, workdir):
    box.sh("mkdir d; echo old > d/f; ln -s d link; truncate -s 1G d/sparse; ln d/f d/g")
    cubby("checkpoint", "box", "then")
    box.sh("rm -r d link /usr/bin/yes")
    cubby("stop", "box")
    assert cubby("cp", "box@then:link/f", "-").stdout == "old\n"
    assert cubby.api("GET", f"{box.path}/files?path=/bin/yes&at=then")[:4] == b"\x7fELF"
    assert cubby.api("GET", f"{box.path}/files/stat?path=link&at=then")["leads_to_directory"]
    listing = cubby.api("GET", f"{box.path}/files/list?path=d&at=then").splitlines()
    assert [json.loads(line)["name"] for line in listing] == ["f", "g", "sparse"]
    cubby("cp", "box@then:d", str(workdir))
    assert (workdir / "d/g").stat().st_nlink == 2
    assert ((workdir / "d/sparse").stat().st_size, (workdir / "d/sparse").stat().st_blocks) == (1 << 30, 0)
    assert "has no file" in cubby("cp", "box@then:nope", "-", code=1).stderr
    assert cubby.json("inspect", "box")["state"] == "stopped"


def test_git_apply_takes_the_patch(cubby, workdir, needs):
    needs("git")
    script = "seq 50 > text; echo 1 > gone; echo 1 > mode; echo 1 > link; mkdir dir; echo 1 > dir/f; : > void"
    subprocess.run(
        ["sh", "-ec", script + "; head -c 999 /dev/urandom > binary; echo 1 > 'a b'"], cwd=workdir, check=True
    )
    box = Box(cubby, "box", "--copy", str(workdir))
    box.sh(r"""
        sed -i 's/^25$/changed/' text; printf 'no newline' >> text; rm gone void link; chmod +x mode; ln -s text link
        rm -r dir; echo file > dir; : > empty; head -c 999 /dev/urandom >> binary; echo 2 >> 'a b'; printf '\0' > zero
        mkdir new .git; echo 1 > "$(printf 'new/q"\n\377')"; echo x > .git/config; echo x > /tmp/outside
    """)
    patch = cubby("diff", "box", "--patch", text=False).stdout
    subprocess.run(["git", "apply"], input=patch, cwd=workdir, check=True)
    listing = "find . -name .git -prune -o ! -type d -printf '%p %y %m %l ' -exec cksum {} ';' | sort | od -c"
    assert subprocess.check_output(["sh", "-c", listing], cwd=workdir, text=True, env=cubby.env) == box.sh(
        listing, "-e", "LANG=C"
    )
    assert "b/tmp/outside" in cubby("diff", "box", "--patch", "--path", "/tmp").stdout


@pytest.mark.every_user
def test_git_mv_of_a_directory_works_after_copy_restore_and_fork(cubby, workdir, needs):
    needs("git")
    script = "mkdir -p a/deep b c; for d in a/deep a b c; do echo $d > $d/f; done; chmod 750 a/deep"
    cubby.on_host(f"{script}; git init -q; git add .; git commit -qm first", workdir)
    box = Box(cubby, "box", "--copy", str(workdir))
    assert box.sh("git mv a x; cat x/deep/f; stat -c %a x/deep; ls -A") == "a/deep\n750\n.git\nb\nc\nx\n"
    cubby("checkpoint", "box", "moved")
    cubby("restore", "box", "moved")
    box.sh("git mv b y; git mv x/deep y")
    fork = box.fork("fork")
    fork.sh("git mv y c; git commit -qm second; git fsck")
    assert fork.sh("git ls-files; git status --short").split() == ["c/f", "c/y/deep/f", "c/y/f", "x/f"]


@pytest.mark.every_user
def test_an_agent_inside_can_save_itself_and_nothing_more(cubby, box):
    Box(cubby, "other")
    script = """
        echo 1 > f; cubby checkpoint safe > /dev/null; echo 2 > f; cubby diff safe
        cubby restore safe --path f > /dev/null; cat f; cubby history box | grep -c '(safe)'
    """
    assert box.sh(script) == "M /workspace/f\n1\n1\n"
    for refused in (
        "history other",
        "restore other safe",
        "rm box",
        "gc",
        "fork box x",
        "ls",
        "restore safe --discard",
    ):
        assert "sandbox" in box.exec("cubby", *refused.split(), code=1).stderr
    assert box.result("echo 3 > f; cubby restore safe; sleep 300")["status"] == "interrupted"
    assert box.sh("cat f") == "1\n"
    cubby.kill_daemon()
    fork = box.fork("fork")
    assert "safe" in box.sh("cubby history")
    assert "has no checkpoint" in fork.exec("cubby", "restore", "safe", code=1).stderr


def test_only_root_inside_may_use_the_history_until_it_says_otherwise(box):
    assert "chmod a+w" in box.exec("cubby", "history", options=["-u", "user"], code=1).stderr
    box.sh("chmod a+w /run/cubby/cubby.sock")
    assert "created" in box.sh("cubby history", "-u", "user")


def test_a_long_job_has_checkpoints_on_its_way_and_is_undone_as_one(cubby, box):
    job = box.detach("trap 'echo 2 > second; exit' USR1; echo 1 > first; sleep 300 & wait")
    progress = eventually(lambda: [c for c in box.history() if c["kind"] == "progress"], "a checkpoint")[0]
    assert job in progress["jobs"]
    assert cubby("cp", f"box@{progress['id']}:first", "-").stdout == "1\n"
    cubby("kill", "box", job, "--signal", "USR1")
    for _ in ("perhaps still running", "ended"):
        changed = cubby.json("attach", "box", job, code=None)["changed"]
        assert [change["path"] for change in changed] == ["/workspace/first", "/workspace/second"]
    cubby("undo", "box")
    assert box.sh("ls") == ""


def test_a_job_that_has_ended_keeps_its_changes_from_before_another_command(cubby, box):
    job = box.detach("echo 1 > first; sleep 300")
    eventually(lambda: [c for c in box.history() if c["kind"] == "progress"], "a checkpoint")
    box.sh("touch other")
    cubby("kill", "box", job)
    cubby("attach", "box", job, code=None)
    changed = cubby.json("attach", "box", job, code=None)["changed"]
    assert [change["path"] for change in changed] == ["/workspace/first"]


def test_each_of_a_run_of_commands_gets_its_own_changes(cubby, box):
    box.sh("sleep 300 &")
    for number in range(20):
        assert box.changed(f"head -c 5000000 /dev/urandom > f{number}; rm -f f{number - 1}") == sorted(
            [f"A /workspace/f{number}", *([f"D /workspace/f{number - 1}"] if number else [])], key=lambda line: line[2:]
        )
    cubby("undo", "box")
    assert box.sh("ls") == "f18\n"


def test_without_history_only_asked_for_checkpoints_are_taken(cubby):
    box = Box(cubby, "box", "--no-history")
    assert box.result("echo 1 > f")["changed"] is None
    assert (box.diff(), len(box.history())) == (["A /workspace/f"], 1)
    cubby("checkpoint", "box", "one")
    box.sh("echo 2 > f")
    cubby("undo", "box")
    assert box.sh("cat f") == "1\n"


def test_a_throwaway_says_what_it_changed_and_mounts_are_no_change(cubby, workdir):
    mount = f"{workdir}:/opt/deep/down"
    result = cubby.json("run", "--mount", mount, "--", "touch", "f", "/opt/deep/down/g")
    assert result["changed"] == [{"change": "added", "path": "/workspace/f"}]
    box = Box(cubby, "box", "--mount", mount)
    assert box.changed("rm /opt/deep/down/g; touch f /opt/deep/down/h") == ["A /workspace/f"]
    cubby("undo", "box")
    assert (box.diff(), box.sh("ls /opt/deep/down")) == ([], "h\n")


@pytest.mark.shared_kernel
def test_owners_acls_and_capabilities_are_the_sandboxes_own(cubby, box):
    script = """
import os, struct, sys
acl = struct.pack("<I" + "HHI" * 5, 2, 1, 6, 2**32 - 1, 2, 4, 1000, 4, 4, 2**32 - 1, 16, 4, 2**32 - 1, 32, 0, 2**32 - 1)
if sys.argv[1:]:
    open("f", "w").close(); os.chown("f", 33, 1000); os.setxattr("f", "system.posix_acl_access", acl)
    os.setxattr("f", "security.capability", struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0))
    os.setxattr("f", "user.overlay.opaque", b"y")
print(os.stat("f")[4:6])
print([(name, os.getxattr("f", name)) for name in sorted(os.listxattr("f")) if "overlay" not in name])
"""
    written = box.exec("python3", "-c", script, "write").stdout
    assert "capability" in written
    fork = box.fork("fork")
    assert fork.exec("python3", "-c", script).stdout == written
    assert "overlay" not in fork.sh("python3 -c 'import os; print(os.listxattr(\"f\"))'")


def test_a_link_in_a_checkpoint_never_becomes_a_way_to_the_host(cubby, box, workdir):
    (workdir / "dpkg").mkdir()
    (workdir / "dpkg/secret").touch()
    box.sh(f"mv /var/lib /var/moved; ln -s {workdir} /var/lib")
    fork = box.fork("fork")
    fork.sh("rm /var/lib; mkdir -p /var/lib/dpkg")
    cubby("stop", "fork")
    assert "secret" not in fork.sh("ls /var/lib/dpkg")


def test_a_tall_history_mounts_in_few_layers(cubby, box):
    for number in range(40):
        box.sh(f"echo {number} > f{number}; rm -f f{number - 2}")
        cubby("restore", "box", cubby("checkpoint", "box").stdout.strip())
        assert box.sh("cat *").split() == sorted(map(str, range(max(number - 1, 0), number + 1)))
        lower = box.sh("grep -o 'lowerdir=[^,]*' /proc/self/mountinfo | head -1")
        assert lower.count(":") <= 16


def test_a_tree_too_deep_to_save_is_deferred_and_can_be_discarded(cubby, box):
    dig = "import os\nfor _ in range({}): os.mkdir('d'); os.chdir('d')\nopen('f', 'w')"
    box.exec("python3", "-c", dig.format(2100))
    assert box.fork("fork").sh("find . -name f | wc -c") == "4204\n"
    box.exec("python3", "-c", dig.format(4200), options=["-w", "/tmp"])
    assert "4096 levels" in cubby("history", "box").stderr
    assert "--discard" in cubby("undo", "box", code=1).stderr
    cubby("undo", "box", "--discard")
    assert box.sh("ls /tmp /workspace") == "/tmp:\n\n/workspace:\nd\n"


def test_a_second_copy_of_an_unchanged_project_reuses_its_layer(fresh, workdir, needs):
    needs("git")
    fresh.on_host("head -c 3000000 /dev/urandom > f; git init -q; git add .; git commit -qm first", workdir)
    fresh("create", "first", "--copy", str(workdir))
    layers, size = sorted((fresh.home / "layers").iterdir()), size_of(fresh.home)
    second = Box(fresh, "second", "--copy", str(workdir))
    assert sorted((fresh.home / "layers").iterdir()) == layers
    assert size_of(fresh.home) - size < 1 << 20
    assert second.sh("git status --short; git log --format=%s") == "first\n"
    fresh.on_host(
        "touch -r f /tmp/$$; printf X | dd of=f conv=notrunc status=none; touch -r /tmp/$$ f; rm /tmp/$$", workdir
    )
    assert fresh("run", "--copy", str(workdir), "--", "head", "-c1", "f").stdout == "X"
    fresh.on_host("git commit -qm second --allow-empty", workdir)
    assert fresh("run", "--copy", str(workdir), "--", "git", "log", "--format=%s").stdout == "second\nfirst\n"


def test_old_checkpoints_are_thinned_and_their_disk_is_freed(fresh):
    fresh.configure("history:\n  keep: 2\n")
    box = Box(fresh, "box")
    for number in range(8):
        box.sh("head -c 1000000 /dev/urandom > f")
        if number == 0:
            fresh("checkpoint", "box", "kept")
        if number == 1:
            box.fork("fork")
    assert fresh.json("gc")["thinned"] in (3, 4)  # the hour may have turned
    history = box.history()
    thinned = [checkpoint for checkpoint in history if checkpoint["thinned"]]
    assert all(checkpoint["kind"] == "command" and checkpoint["command"] for checkpoint in thinned)
    assert not history[3]["thinned"]
    assert "thinned" in fresh("restore", "box", thinned[0]["id"], code=1).stderr
    assert size_of(fresh.home / "store/packs") < 6_500_000
    fresh("restore", "box", "kept")
    fresh("rm", "box", "fork")
    assert fresh.json("gc")["store_bytes"] == 0
    assert size_of(fresh.home / "layers") < 100_000


def test_a_small_change_to_a_large_file_stores_little(cubby, box):
    box.sh("head -c 40000000 /dev/urandom > big")
    written = len(box.history())
    box.sh("head -c 4096 /dev/urandom | dd of=big bs=4096 seek=5000 conv=notrunc status=none")
    box.sh("(echo shifted; cat big) > moved")
    # A job that takes long is saved as it goes.
    stored = [checkpoint["stored_bytes"] for checkpoint in box.history()]
    assert sum(stored[:written]) > 39_000_000
    assert len(stored[written:]) >= 2
    assert max(stored[written:]) < 1 << 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["restore", "box", "nope"], "has no checkpoint 'nope'"),
        (["restore", "box", ""], "has no checkpoint"),
        (["diff", "box", "taken", "nope"], "has no checkpoint"),
        (["checkpoint", "box", "taken"], "already"),
        (["checkpoint", "box", "a@b"], "not a valid label"),
        (["checkpoint", "nope"], "no sandbox"),
        (["fork", "box", "Bad"], "not a valid name"),
        (["fork", "box@nope", "new"], "has no checkpoint"),
        (["fork", "box", "x" * 38, "--count", "10"], "not a valid name"),
        (["fork", "box", "new", "--count", "0"], "from 1 to 1000"),
        (["apply", "box"], "name one"),
        (["import", "/nonexistent"], "No such file"),
        (["export", "box", "/nonexistent/file"], "No such file"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(cubby, box, arguments, cause):
    cubby("checkpoint", "box", "taken")
    done = cubby(*arguments, code=None)
    assert done.returncode in (1, 2)
    assert cause in done.stderr
    assert (cubby.names(), len(box.history())) == (["box"], 2)


def test_an_archive_of_the_past_is_tar(cubby, box):
    box.sh("echo 1 > f")
    reference = box.history()[-1]["id"]
    with tarfile.open(fileobj=io.BytesIO(cubby.api("GET", f"{box.path}/archive?path=.&at={reference}"))) as archive:
        assert archive.getnames() == [".", "./f"]


@pytest.mark.parametrize("detached", [True, False])
def test_undo_takes_back_the_last_command_though_a_server_keeps_logging(cubby, box, detached):
    logger = "while :; do date +%N >> /tmp/log; sleep 0.01; done"
    box.detach(logger) if detached else box.sh(f"({logger}) &")
    box.sh("touch kept")
    box.sh("touch oops")
    eventually(lambda: box.diff(box.history()[-1]["id"]), "more of the log")
    assert "took back: $ sh -ec 'touch oops'" in cubby("undo", "box").stderr
    assert box.sh("ls") == "kept\n"


def test_undoing_a_path_takes_back_its_own_changes_one_by_one(cubby, box):
    box.sh("echo 1 | tee f > g")
    box.sh("echo 2 | tee f > g")
    box.sh("touch other")
    for path, files in (("f", "f:1 g:2"), ("g", "f:1 g:1"), ("f", "g:1")):
        cubby("undo", "box", "--path", path)
        assert box.sh("grep . *").split() == files.split()
    assert "nothing to undo in /workspace/f" in cubby("undo", "box", "--path", "f", code=1).stderr


def test_the_caller_of_a_restore_from_inside_goes_no_further(box):
    box.sh("cubby checkpoint safe")
    for _ in range(10):
        result = box.result("touch f; cubby restore safe || true; echo after")
        assert (result["status"], result["stdout"], result["stderr"]) == ("interrupted", "", "")
