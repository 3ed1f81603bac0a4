"""What a sandbox can and cannot see and do."""

import os
import secrets
import socket
from pathlib import Path

import pytest

from support import Box, eventually


@pytest.mark.every_user
@pytest.mark.every_tier
def test_a_sandbox_sees_no_file_of_the_hosts_users(box, workdir):
    assert (
        box.sh("find /root /home /workspace /tmp /var/tmp /mnt /opt /srv /usr/local/etc -mindepth 1") == "/home/user\n"
    )
    for path in (
        workdir,
        box.cubby.home,
        "/etc/ssh",
        "/etc/sudoers",
        "/etc/pip.conf",
        "/etc/ssl/private",
        "/var/log/dpkg.log",
    ):
        box.exec("test", "-e", path, code=1)
    assert box.sh("ls /run").split() == ["cubby", "lock"]
    assert box.sh("awk -F: '$3 >= 1000 && $3 < 65534 { print $1 }' /etc/passwd") == "user\n"
    assert box.sh("cut -d: -f2 /etc/shadow | sort -u") == "*\n"
    assert box.sh("cat /etc/machine-id") not in [path.read_text() for path in Path("/etc").glob("machine-id")]


@pytest.mark.every_user
def test_a_sandbox_has_a_fixed_environment(fresh):
    mark = secrets.token_hex()
    box = Box(fresh, "box", env={"CALLERS": mark})
    assert sorted(box.exec("env", env={"CALLERS": mark, "LANG": "fr_FR", "TERM": mark}).stdout.split()) == [
        "HOME=/root",
        "LANG=C.UTF-8",
        "LOGNAME=root",
        "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/cubby/bin",
        "SHELL=/bin/bash",
        "USER=root",
    ]
    assert mark not in box.sh("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1 || true")
    assert box.sh("pwd; umask; hostname").split() == ["/workspace", "0022", "box"]
    masks = box.exec("grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").stdout.split()[1::2]
    assert [int(mask, 16) for mask in masks] == [0, 0]


@pytest.mark.every_user
def test_a_sandbox_sees_no_process_of_the_host_and_nothing_of_another_sandbox(box):
    other = Box(box.cubby, "other")
    other.sh("touch /workspace/mark /tmp/mark /usr/local/mark /dev/shm/mark; ipcmk -M 4096; sleep 300 &")
    assert set(box.sh("cat /proc/[0-9]*/comm").split()) == {"cubby-guest", "sh"}
    assert box.sh("ls /workspace/mark /tmp/mark /usr/local/mark /dev/shm/mark", code=2) == ""
    assert box.sh("tail -n +2 /proc/sysvipc/shm") == ""
    assert box.sh("cat /etc/machine-id") != other.sh("cat /etc/machine-id")
    assert box.sh("cut -d: -f3 /proc/self/cgroup | sort -u") == "/\n"


@pytest.mark.every_user
def test_a_sandbox_has_loopback_and_reaches_no_socket_of_the_host(box, needs):
    needs("python3")
    name = "\0cubby-test-" + secrets.token_hex(4)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(name)
        abstract.listen()
        script = f"""
import errno, socket
print(errno.errorcode[socket.socket().connect_ex({tcp.getsockname()})])
print(errno.errorcode[socket.socket(socket.AF_UNIX).connect_ex({name!r})])
own = socket.create_server(("localhost", 80))
print(socket.socket().connect_ex((socket.gethostbyname("localhost"), 80)))
"""
        assert box.exec("python3", "-c", script).stdout.split() == ["ECONNREFUSED", "ECONNREFUSED", "0"]
    devices = "tail -n +2 /proc/net/route | cut -f 1; grep -l 0x.*[13579bdf]$ /sys/class/net/*/flags"
    assert box.sh(devices) == "lo\n/sys/class/net/lo/flags\n"


@pytest.mark.every_user
@pytest.mark.every_tier
def test_writes_to_usr_stay_in_the_sandbox(box):
    name = "cubby-test-" + secrets.token_hex(4)
    box.sh(f"echo mine > /usr/bin/{name}; mkdir /usr/local/lib/{name}; rm /usr/bin/tac")
    assert not list(Path("/usr").glob(f"*/{name}")) + list(Path("/usr/local/lib").glob(name))
    assert Path("/usr/bin/tac").exists()
    box.cubby("stop", "box")
    assert box.sh(f"cat /usr/bin/{name}; test ! -e /usr/bin/tac") == "mine\n"
    box.cubby("run", "--", "sh", "-c", f"test -e /usr/bin/tac -a ! -e /usr/bin/{name}")


@pytest.mark.every_user
def test_the_sandboxs_root_is_an_ordinary_user_of_the_host(box):
    box.sh("sleep 300 &")
    (pid,) = eventually(lambda: box.cubby.processes("sleep"), "the process to start")
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    assert "0" not in status["Uid"].split() + status["Gid"].split() + status["Groups"].split()
    kept = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 8, 10, 13, 18, 29, 31))
    assert [int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd", "CapInh", "CapAmb")] == [kept] * 3 + [0, 0]
    assert status["Seccomp"].strip() == "2"


@pytest.mark.every_user
def test_a_job_inherits_no_descriptor(fresh):
    with open(__file__) as leaked:
        box = Box(fresh, "box", pass_fds=[leaked.fileno()])
    assert box.sh("ls /proc/$$/fd; true").split() == ["0", "1", "2"]


@pytest.mark.every_user
def test_the_guest_is_out_of_reach(box):
    for script in (
        "cat /proc/1/exe",
        "ls /proc/1/root/",
        "readlink -e /proc/1/fd/3",
        "cat /proc/1/mem",
        "cat /proc/$PPID/environ",
    ):
        assert box.result(script)["exit_code"] != 0, script
    assert "Read-only" in box.result("chmod u+w /run/cubby/*guest")["stderr"]


@pytest.mark.every_user
def test_the_kernels_controls_are_hidden_or_read_only(box):
    assert (
        box.sh(
            "cat /proc/keys /proc/timer_list /proc/kcore || true; find /sys/firmware /sys/fs/cgroup -mindepth 1"
        ).strip()
        == ""
    )
    assert "Read-only" in box.result("echo other > /proc/sys/kernel/domainname")["stderr"]
    assert " ro," in box.sh("grep ' /sys ' /proc/mounts")
    assert box.sh("echo $(ls /dev)") == "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n"
    assert box.result("mknod disk b 8 0")["exit_code"] != 0


@pytest.mark.every_user
def test_the_filter_refuses_what_it_should(box, needs):
    needs("gcc")
    box.cubby("cp", Path(__file__).with_name("refused_calls.c"), "box:")
    box.sh("gcc -o refused refused_calls.c")
    answers = dict(line.split() for line in box.sh("./refused", "-t").splitlines())
    assert answers == {
        **dict.fromkeys(
            ("unshare", "clone_user", "setns", "mount", "TIOCSTI", "TIOCSTI_high_bits", "TIOCLINUX"), "EPERM"
        ),
        **dict.fromkeys(
            ("clone3", "fsopen", "bpf", "io_uring", "keyctl", "perf", "userfaultfd", "vsock", "netfilter"), "ENOSYS"
        ),
        "TIOCGWINSZ": "allowed",
    }


@pytest.mark.every_user
@pytest.mark.every_tier
def test_links_left_in_place_of_mount_points_redirect_nothing(cubby, workdir):
    (workdir / "shared").mkdir()
    (workdir / "decoy").mkdir()
    box = Box(cubby, "box", "--mount", f"{workdir}/shared:/data/deep/shared:ro")
    box.sh(f"mkdir -p {workdir}/decoy; mv /data /moved; ln -s {workdir}/decoy /data")
    cubby("stop", "box")
    box.sh(f"test -d {workdir}/decoy/deep/shared")
    assert list((workdir / "decoy").iterdir()) == []


@pytest.mark.every_user
def test_there_is_a_user_too_or_a_clear_answer_why_not(box):
    if box.cubby.json("inspect", "box")["single_id"]:
        assert "subordinate ids" in box.exec("id", options=["-u", "user"], code=125).stderr
        return
    assert box.sh("id; echo $HOME; touch ~/own own; echo ok > /dev/stdout", "-u", "user") == (
        "uid=1000(user) gid=1000(user) groups=1000(user)\n/home/user\nok\n"
    )
    assert box.result("touch /etc/mine", "-u", "user")["exit_code"] == 1
    assert box.sh("grep CapEff /proc/self/status", "-u", "user").split()[1] == "0" * 16
    assert box.sh("id -u; id -g", "-u", "1234:99") == "1234\n99\n"
    assert box.sh("su user -c 'id -un'") == "user\n"


@pytest.mark.every_user
@pytest.mark.every_tier
def test_a_mount_is_shared_both_ways_and_files_belong_to_its_owner(cubby, workdir):
    (workdir / "from-host").write_text("in\n")
    box = Box(cubby, "box", "--mount", f"{workdir}:/workspace", "--mount", f"{workdir}/from-host:/etc/one:ro")
    assert box.sh("cat from-host /etc/one; echo out > from-box") == "in\nin\n"
    assert (workdir / "from-box").read_text() == "out\n"
    assert (workdir / "from-box").stat().st_uid == workdir.stat().st_uid
    assert "Read-only" in box.result("echo x > /etc/one")["stderr"]
    cubby("rm", "box")
    assert (workdir / "from-box").exists()


@pytest.mark.every_tier
def test_a_root_daemons_sandbox_cannot_plant_a_privileged_program_on_a_mount(cubby, workdir, needs):
    needs("python3")
    if cubby.status()["rootless"]:
        pytest.skip("the daemon is not root")
    box = Box(cubby, "box", "--mount", f"{workdir}:/workspace")
    box.sh("cp /bin/true program; chmod 755 program")
    for attempt in (
        "os.chmod('program', 0o4755)",
        "os.fchmod(os.open('program', os.O_RDONLY), 0o2755)",
        "os.open('new', os.O_CREAT, 0o4755)",
        "os.mknod('node', 0o104755)",
        "os.setxattr('program', 'security.capability', bytes.fromhex('01000002' '80' + '00' * 15))",
    ):
        # gVisor drops the bits, and does not fail.
        box.exec("python3", "-c", f"import os; {attempt}", code=1 if cubby.tier == "container" else None)
    assert {(path.stat().st_mode & 0o7000, *os.listxattr(path)) for path in workdir.iterdir()} == {(0,)}


@pytest.mark.every_user
@pytest.mark.every_tier
def test_a_mount_that_was_swapped_for_a_link_is_refused(cubby, workdir):
    (workdir / "shared").mkdir()
    (workdir / "private").mkdir()
    box = Box(cubby, "box", "--mount", f"{workdir}/shared:/mnt:ro")
    cubby("stop", "box")
    (workdir / "shared").rmdir()
    (workdir / "shared").symlink_to("private")
    assert f"mount {workdir}/shared" in box.exec("true", code=125).stderr


@pytest.mark.every_user
def test_the_home_is_private_and_cannot_be_mounted(box):
    home = box.cubby.home
    assert home.stat().st_mode & 0o777 == 0o700
    for path in (home, home.parent, "/"):
        assert "CUBBY_HOME" in box.cubby("run", "--mount", f"{path}:/mnt:ro", "--", "true", code=125).stderr


@pytest.mark.every_user
@pytest.mark.parametrize(
    "script",
    ["touch /tmp/mark", "chmod 700 /usr", "touch -d 2001-01-01 /", "rm /usr/bin/tac", "mkdir /usr/x; rmdir /usr/x"],
)
@pytest.mark.every_tier
def test_a_throwaway_sandbox_finds_no_trace_of_the_one_before(fresh, script):
    look = "stat -c '%n %a %Y' / /usr /usr/bin/tac | sed 's/ 1[0-9]\\{9\\}$//'; ls -A /tmp /usr"
    expected = fresh("run", "--", "sh", "-ec", look).stdout
    for command in ("true", script, look) * 3:
        seen = fresh("run", "--", "sh", "-ec", command).stdout
        assert seen == (expected if command == look else "")
        eventually(lambda: not os.listdir(fresh.home / "sandboxes"), "its overlays to be taken back")


def test_a_throwaway_sandbox_sees_what_the_image_gained_since_the_one_before(fresh):
    for _ in range(5):
        fresh("run", "--", "test", "-e", "/opt/new", code=1)
        eventually(lambda: not os.listdir(fresh.home / "sandboxes"), "its overlays to be taken back")
    (layer,) = fresh.home.glob("images/host/*/root")
    (layer / "opt/new").touch()
    fresh("run", "--", "test", "-e", "/opt/new")


def test_a_sandbox_cannot_have_its_proc_covered_at_its_next_start(cubby, workdir):
    box = Box(cubby, "box")
    box.sh("mv /var /moved; mkdir -p /var/lib; for name in dpkg rpm pacman; do ln -s /proc /var/lib/$name; done")
    cubby("stop", "box")
    assert box.sh("stat -f -c %T /proc") == "proc\n"

    shared = Box(cubby, "shared", "--mount", f"{workdir}:/data/place")
    shared.sh("mv /data /moved; mkdir /data; ln -s /proc /data/place")
    cubby("stop", "shared")
    assert "nothing may be mounted" in shared.exec("true", code=125).stderr


def test_a_sandbox_cannot_lower_the_guests_limits(box):
    assert box.result("prlimit --pid 1 --nofile=1:1")["exit_code"] == 1
    assert box.sh("ulimit -n 100; ulimit -n") == "100\n"
