"""Who gets which tier, and what gVisor keeps from the host."""

from pathlib import Path

import pytest

from support import Box, descendants
from test_e2b import Wire, environment

ON_GVISOR = ("sh", "-c", "dmesg | grep -q gVisor")


@pytest.fixture(autouse=True)
def _needs_gvisor(needs_tier):
    needs_tier("gvisor")


def test_files_move_between_tiers(cubby):
    box = Box(cubby, "box")
    box.sh("echo one > f; chown 33 f; rm /etc/timezone")
    cubby("fork", "box", "safe", "--isolation=gvisor")
    cubby("exec", "safe", "--", *ON_GVISOR)
    cubby("exec", "safe", "--", "sh", "-c", "echo two >> f")
    cubby("fork", "safe", "back", "--isolation=container")
    back = Box.existing(cubby, "back")
    assert cubby.json("inspect", "back")["isolation"] == "container"
    assert back.sh("test ! -e /etc/timezone; stat -c %u f; cat f") == "33\none\ntwo\n"


def test_a_key_gets_gvisor_by_every_way_and_an_admin_chooses(online, client, workdir):
    guest, admin = client("guest"), client("boss", "--admin")
    assert admin.json("create", "box")["isolation"] == "container"
    admin("export", "box", str(workdir / "box.cubby"))
    guest("run", "--", *ON_GVISOR)
    guest("import", str(workdir / "box.cubby"))
    guest("exec", "box", "--", *ON_GVISOR)
    guest("pool", "set", "warm", "--from=box", "--size=1")
    guest("run", "--pool=warm", "--", *ON_GVISOR)
    assert "there is no pool" in admin("run", "--pool=warm", "true", code=125).stderr
    for command in (
        ["create", "weak"],
        ["fork", "box", "weak"],
        ["import", str(workdir / "box.cubby"), "weak"],
    ):
        assert "key_isolation" in guest(*command, "--isolation=container", code=1).stderr, command
    assert guest.names() == ["box"]


def test_the_key_of_e2b_env_keeps_the_default(world, online):
    identity, _ = Wire(world, environment(online)).create()
    assert online.json("inspect", identity)["isolation"] == "container"


def test_raising_the_minimum_moves_a_sandbox_up_with_its_files(fresh):
    Box(fresh, "box").sh("echo kept > f; sleep 300 &")
    fresh("pool", "set", "warm", "--from=box", "--size=1")
    fresh("daemon", "stop")
    fresh.configure("min_isolation: gvisor")
    fresh("run", "--pool=warm", "--", *ON_GVISOR)
    fresh("exec", "box", "--", *ON_GVISOR)
    assert fresh("exec", "box", "cat", "f").stdout == "kept\n"
    fresh("run", "--", *ON_GVISOR)
    assert "min_isolation" in fresh("run", "--isolation=container", "true", code=125).stderr
    fresh("daemon", "stop")
    fresh.configure("")
    assert fresh.json("inspect", "box")["isolation"] == "gvisor"


def test_mcp_says_when_the_kernel_is_shared(cubby):
    assert "--isolation gvisor" in cubby("mcp").stderr
    assert cubby("mcp", "--isolation=gvisor").stderr == ""


@pytest.mark.every_user
def test_runsc_is_confined_and_is_not_the_hosts_root(fresh):
    box = Box(fresh, "box", "--isolation=gvisor")
    box.sh("sleep 300 &")
    assert not fresh.processes("sleep"), "a job is no process of the host's kernel"
    warden = fresh.processes("cubby-warden")[0]
    assert descendants(warden)
    for pid in (warden, *descendants(warden)):
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        assert "0" not in status["Uid"].split() + status["Gid"].split()
        for kind in ("mnt", "pid", "net", "user"):
            assert Path(f"/proc/{pid}/ns/{kind}").readlink() != Path(f"/proc/self/ns/{kind}").readlink()
