"""A sandbox on its way to or from a bucket is never lost to a disk that fails, or to a daemon that dies."""

import errno
import itertools
import json

import pytest

from stores import join
from support import Box, eventually
from test_bucket import caught_up, heads, pulled
from test_durability import Faults

pytestmark = [
    pytest.mark.parametrize("error", [errno.ENOSPC, 0], ids=["full", "killed"]),
    pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.full)]),
]


@pytest.fixture
def faulty(nodes, workdir, needs):
    needs("cc")
    node = nodes(joins=False)
    return node, Faults(node, workdir)


def stopped_in_the_bucket(node, number):
    box = Box(node, f"box-{number}")
    box.sh(f"echo {number} | tee file")
    node("stop", box.name)
    node("push", box.name)
    return box


def test_any_one_call_to_the_disk_may_fail_while_a_sandbox_arrives(nodes, faulty, error, stride):
    (node, faults), other = faulty, nodes()
    join(node, node.front)
    for calls in itertools.count(1, stride):
        name = stopped_in_the_bucket(other, calls).name
        faults.arm(calls, error)
        done = node("pull", name, code=None)
        unreached = faults.arm(0)
        assert done.returncode == 0 or done.stderr
        assert pulled(node, name, "--force").sh("cat file") == f"{calls}\n"
        node("fsck")
        node("rm", name)
        caught_up(node)
        if unreached:
            break
    assert calls > 7
    assert heads(node) == {}


def test_any_one_call_to_the_disk_may_fail_while_a_sandbox_is_evicted(faulty, error, stride):
    node, faults = faulty
    join(node, node.front, "--evict-after", "1s")

    def has_left():
        done = node("inspect", box.name, "--json", code=None)
        return done.returncode == 0 and not json.loads(done.stdout)["remote"]["here"]

    for calls in itertools.count(1, stride):
        box = stopped_in_the_bucket(node, calls)
        faults.arm(calls, error)
        eventually(has_left, "it to leave")
        unreached = faults.arm(0)
        caught_up(node)
        node.kill_daemon()
        caught_up(node)
        assert box.sh("cat file") == f"{calls}\n"
        node("fsck")
        node("rm", box.name)
        caught_up(node)
        if unreached:
            break
    assert calls > 7
    assert heads(node) == {}
