"""Fixtures. CUBBY_BIN names the directory of the programs to test (default build/release/bin)."""

import contextlib
import itertools
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import zlib
from pathlib import Path

import pytest

from clients import tool
from stores import Front, Store, join
from support import PATIENCE, ROOT, SYSTEM_PATH, Box, Cubby
from world import API_URL, PUBLIC, World

# Ordinary users for a test run by root. They exist only in a mount namespace that each command makes for itself.
USERS = {"one id": 61001, "subordinate ids": 61002}
TIERS = ("container", "gvisor", "microvm")
# Emulated, the whole contract takes too long for every run.
EMULATED_SHARE = 6
numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--tier", choices=TIERS, help="the tier of the tests that are not in the contract")
    parser.addoption("--full", action="store_true", help="run the slow tests too, and the full counts")
    parser.addoption("--cluster", action="store_true", help="run the tests that scripts/test-cluster prepares")
    parser.addoption("--one-in", type=int, default=1, metavar="N", help="run about one test in N, always the same ones")


def pytest_configure(config):
    if config.getoption("--one-in") < 1:
        raise pytest.UsageError("--one-in must be 1 or more")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        if item.get_closest_marker("full") and not config.getoption("--full"):
            return False
        if item.get_closest_marker("cluster") and not config.getoption("--cluster"):
            return False
        is_emulated = hasattr(item, "callspec") and item.callspec.params.get("tier") == "microvm"
        is_sampled = is_emulated and not config.getoption("--full") and config.getoption("--tier") != "microvm"
        share = EMULATED_SHARE if is_sampled else 1
        return zlib.crc32(item.nodeid.encode()) % (config.getoption("--one-in") * share) == 0

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True)
def _give_up_on_a_hang(request):
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hangs"))
    signal.alarm(PATIENCE * (60 if any(map(request.node.get_closest_marker, ("full", "cluster"))) else 5))
    yield
    signal.alarm(0)


@pytest.fixture(scope="session")
def scratch():
    """A directory on a disk, which other users can enter."""
    path = Path(tempfile.mkdtemp(prefix="cubby-test-", dir="/var/tmp"))
    path.chmod(0o755)
    yield path
    # Several at once, since on a disk that discards what is freed, each deletion waits.
    subprocess.run(
        "find . -mindepth 4 -maxdepth 4 -print0 | xargs -0 -n 4 -P 16 rm -rf", shell=True, cwd=path, capture_output=True
    )
    # Without root, files of a sandbox's other users can be deleted only from a user namespace.
    subprocess.run(["unshare", "--map-auto", "--map-root-user", "rm", "-rf", path], capture_output=True)
    subprocess.run(["rm", "-rf", path], check=True)


def link_or_copy(source, target):
    """Other users may not be able to enter the checkout."""
    if subprocess.run(["cp", "-rlH", source, target], capture_output=True).returncode != 0:
        shutil.copytree(source, target, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def programs(scratch):
    built = Path(os.environ.get("CUBBY_BIN", ROOT / "build/release/bin"))
    (scratch / "bin").mkdir()
    for name in ("cubby", "cubbyd", "cubby-guest", "cubby-keeper"):
        shutil.copy(built / name, scratch / "bin")
    if (built / "cubby-isolate").exists():
        shutil.copy(built / "cubby-isolate", scratch / "bin")
    if (built / "runtimes").exists():
        link_or_copy(built / "runtimes", scratch / "bin/runtimes")
    return scratch / "bin"


def as_user(scratch, uid):
    accounts = "".join(f"test{id}:x:{id}:{id}::/nonexistent:/bin/sh\n" for id in USERS.values())
    (scratch / "passwd").write_text(Path("/etc/passwd").read_text() + accounts)
    (scratch / "subids").write_text(f"test{USERS['subordinate ids']}:3000000:65536\n")
    script = f"""
        mount --bind {scratch}/passwd /etc/passwd
        for file in /etc/subuid /etc/subgid; do [ ! -e $file ] || mount --bind {scratch}/subids $file; done
        exec setpriv --reuid {uid} --regid {uid} --clear-groups "$@"
    """
    return ["unshare", "--mount", "sh", "-ec", script, "sh"]


def make_home(scratch, programs, user="self", name="home", tier="container"):
    home = home_of(scratch, programs, user, name)
    if tier != "container":
        program = {"gvisor": "runsc", "microvm": "qemu-system-x86_64"}[tier]
        if not shutil.which(program, path=f"{programs}/runtimes:{SYSTEM_PATH}"):
            pytest.skip(f"{program} is not installed")
        if tier == "microvm" and not (programs / "runtimes/kernel").exists():
            pytest.skip("no kernel for microVMs is installed")
        home.tier = tier
        home.configure("")
    return home


def home_of(scratch, programs, user, name):
    parent = scratch / f"user-{next(numbers)}"
    parent.mkdir()
    if user == "self":
        return Cubby(programs / "cubby", parent / name)
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    if user == "subordinate ids" and not (shutil.which("newuidmap") and Path("/etc/subuid").exists()):
        pytest.skip("newuidmap is not installed")
    wrapper = as_user(scratch, USERS[user])
    probe = subprocess.run([*wrapper, "unshare", "--map-root-user", "--mount", "true"], capture_output=True, text=True)
    if probe.returncode != 0:
        pytest.skip(f"ordinary users cannot have user namespaces here: {probe.stderr.strip()}")
    os.chown(parent, USERS[user], USERS[user])
    return Cubby(programs / "cubby", parent / name, wrapper, USERS[user])


@pytest.fixture(scope="session")
def shared_homes(scratch, programs):
    homes = {}

    def get(user, tier):
        if (user, tier) not in homes:
            homes[user, tier] = make_home(scratch, programs, user, tier=tier)
            homes[user, tier].status()
        return homes[user, tier]

    yield get
    for home in homes.values():
        home.shut_down()


@pytest.fixture
def user():
    """Who runs Cubby. `every_user` overrides it."""
    return "self"


@pytest.fixture
def tier(request):
    """Where sandboxes run by default. `every_tier` overrides it."""
    return request.config.getoption("--tier") or "container"


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "every_tier" in marks and "shared_kernel" not in marks and "tier" in metafunc.fixturenames:
        metafunc.parametrize("tier", TIERS)
    if "every_user" in marks:
        metafunc.parametrize("user", ["self", *USERS])


@pytest.fixture
def cubby(shared_homes, user, tier):
    """A daemon that other tests share."""
    home = shared_homes(user, tier)
    yield home
    if names := home.names():
        home("rm", "--force", *names)


@pytest.fixture
def fresh(scratch, programs, user, tier):
    """A home of the test's own, with no daemon yet. Its path is as awkward as a path can be."""
    home = make_home(scratch, programs, user, name="a home, with: " + "long " * 30, tier=tier)
    booted = scratch / f"booted-{user}"
    # Booting takes seconds under emulation, so each such home gets the machines of the last.
    if tier == "microvm" and booted.exists():
        booted.rename(home.home / "microvm")
    yield home
    home.shut_down()
    if tier == "microvm" and (home.home / "microvm").exists() and not booted.exists():
        (home.home / "microvm").rename(booted)


def make_world(scratch):
    if os.geteuid() != 0:
        pytest.skip("a network of the test's own needs root")
    (directory := scratch / f"world-{next(numbers)}").mkdir()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    return World(directory)


@pytest.fixture
def world(scratch, needs):
    needs("ip", "openssl", "curl", "python3")
    with contextlib.closing(make_world(scratch)) as made:
        yield made


@pytest.fixture(scope="session")
def store(scratch):
    """An S3 store, in a network that the tests which use it share."""
    tool("seaweedfs/bin/weed")
    with contextlib.closing(make_world(scratch)) as world, contextlib.closing(Store(world, scratch / "store")) as made:
        yield made


@pytest.fixture
def nodes(store, scratch, programs, user, tier):
    """Makes homes in the store's network. Each has a `front` of its own, to one prefix."""
    prefix, made = f"prefix-{next(numbers)}", []

    def make(config="", *options, joins=True):
        made.append(home := make_home(scratch, programs, user, tier=tier))
        home.wrapper[:0] = [*store.world.enter, "--wd=."]
        home.configure(config)
        home.front = Front(store, prefix)
        if joins:
            join(home, home.front, *options)
        return home

    yield make
    for home in made:
        home.shut_down()
        home.front.close()


@pytest.fixture
def online(world, fresh):
    """A home of the test's own, whose daemon and clients are in `world`, and trust its servers."""
    fresh.wrapper[:0] = [*world.enter, "--wd=."]
    fresh.env["SSL_CERT_FILE"] = str(world.certificate[0])
    return fresh


@pytest.fixture
def box(cubby):
    return Box(cubby, "box")


@pytest.fixture
def workdir(scratch, user):
    """An empty directory that belongs to whoever runs Cubby."""
    path = scratch / f"work-{next(numbers)}"
    path.mkdir()
    if user != "self" and os.geteuid() == 0:
        os.chown(path, USERS[user], USERS[user])
    return path


@pytest.fixture
def needs():
    """Skips the test unless the machine has these programs in /usr, where a sandbox sees them."""

    def check(*names):
        for name in names:
            if not shutil.which(name, path=SYSTEM_PATH):
                pytest.skip(f"{name} is not installed")

    return check


@pytest.fixture
def needs_tier(shared_homes):
    def check(name, member="problem"):
        if problem := shared_homes("self", "container").status()["tiers"][name][member]:
            pytest.skip(problem)

    return check


@pytest.fixture
def needs_memory(needs_tier, tier):
    needs_tier(tier, "memory_problem")


@pytest.fixture
def needs_limit(cubby):
    def check(name):
        if problem := cubby.status()["unenforceable"].get(name):
            pytest.skip(f"the {name} limit cannot be enforced here: {problem}")

    return check


@pytest.fixture
def private(workdir):
    """A directory that the daemon cannot see."""
    (workdir / "private").mkdir()
    return workdir / "private"


@pytest.fixture
def client(world, online, private):
    """Starts `cubby serve` with TLS, and makes a client for each new key."""
    online("key", "ls")
    certificate, key = world.certificate
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', private]
    command = [*online.wrapper, *hide, online.program, "serve", "--listen", f"{PUBLIC}:7443"]
    daemon = subprocess.Popen(
        [*command, "--tls-cert", certificate, "--tls-key", key], env=online.env, stderr=subprocess.PIPE, text=True
    )
    assert f"listening on https://{PUBLIC}:7443" in daemon.stderr.readline()

    def make(name, *options):
        made = Cubby(online.program, private / "no-home", online.wrapper)
        token = online("key", "create", name, *options).stdout.strip()
        made.env |= {"CUBBY_URL": API_URL, "CUBBY_API_KEY": token, "SSL_CERT_FILE": str(certificate)}
        return made

    yield make
    online("daemon", "stop")
    daemon.communicate()
    assert not (private / "no-home").exists()
