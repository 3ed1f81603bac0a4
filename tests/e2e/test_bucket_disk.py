"""A sandbox on its way to or from a bucket is never lost to a disk that fails, or to a daemon that dies."""

import errno
import itertools
import json
import threading

import pytest

from stores import join
from support import PATIENCE, Box, Processes, eventually
from test_bucket import caught_up, heads, pulled
from test_durability import Faults

pytestmark = pytest.mark.parametrize("error", [errno.ENOSPC, 0], ids=["full", "killed"])
EVERY_CALL = pytest.param(1, marks=pytest.mark.full)


@pytest.fixture
def faulty(nodes, workdir, needs):
    needs("cc")
    node = nodes(joins=False)
    return node, Faults(node, workdir)


def meets_fault(node, faults, calls, error, work):
    """Whether `work` took that many calls."""
    doomed = Processes([] if error else [node.status()["pid"]])
    faults.arm(calls, error)
    work()
    unreached = faults.arm(0)
    # A daemon that is only just dying would still take the next connection.
    doomed.kill()
    return not unreached


@pytest.mark.parametrize("stride", [7, EVERY_CALL])
def test_any_one_call_to_the_disk_may_fail_while_a_sandbox_arrives(nodes, faulty, error, stride):
    (node, faults), other = faulty, nodes()
    join(node, node.front)

    def pull():
        done = node("pull", name, code=None)
        assert done.returncode == 0 or done.stderr

    for calls in itertools.count(1, stride):
        name = f"box-{calls}"
        Box(other, name).sh(f"echo {calls} | tee file")
        other("stop", name)
        other("push", name)
        was_met = meets_fault(node, faults, calls, error, pull)
        assert pulled(node, name, "--force").sh("cat file") == f"{calls}\n"
        node("fsck")
        node("rm", name)
        caught_up(node)
        if not was_met:
            break
    assert calls > 7
    assert heads(node) == {}


@pytest.mark.parametrize("stride", [13, EVERY_CALL])
def test_any_one_call_to_the_disk_may_fail_while_a_sandbox_goes_up_and_is_evicted(faulty, error, stride):
    node, faults = faulty
    join(node, node.front, "--evict-after", "1s")
    # Nothing leaves before the bucket has it, so holding the bucket keeps it here until the fault is armed.
    answering = threading.Event()
    answering.set()
    node.front.fault = lambda _: None if answering.wait(PATIENCE) else "down"

    def has_left():
        done = node("inspect", box.name, "--json", code=None)
        return done.returncode == 0 and not json.loads(done.stdout)["remote"]["here"]

    def evict():
        answering.set()
        eventually(has_left, "it to leave")

    for calls in itertools.count(1, stride):
        box = Box(node, f"box-{calls}")
        answering.clear()
        box.sh(f"echo {calls} | tee file")
        node("stop", box.name)
        was_met = meets_fault(node, faults, calls, error, evict)
        caught_up(node)
        node.kill_daemon()
        caught_up(node)
        assert box.sh("cat file") == f"{calls}\n"
        node("fsck")
        node("rm", box.name)
        caught_up(node)
        if not was_met:
            break
    assert calls > 7
    assert heads(node) == {}
