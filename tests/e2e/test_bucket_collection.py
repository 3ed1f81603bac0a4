"""Freeing what a bucket no longer needs, beside writers and other collectors."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import PATIENCE, Box, eventually
from test_bucket import RANDOM, caught_up, packs_of, pulled

GRACE = 2


def litter(front, count):
    """Small packs that nothing names. It returns once all are old enough to be condemned."""
    keys = [f"packs/small/{2 * number:016x}" for number in range(count)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda key: front.write(key, b"x"), keys))
    time.sleep(GRACE + 0.1)
    return set(keys)


def collect_until(cubby, probe, what):
    eventually(lambda: probe(cubby.json("remote gc")), what)


@pytest.fixture
def pair(nodes):
    return nodes("", "--grace", f"{GRACE}s"), nodes()


def test_collecting_frees_what_nothing_names_while_writers_go_on(pair):
    first, second = pair
    front = first.front
    box = Box(first, "box")
    box.sh(RANDOM.format("3M", "big"))
    # More than one page of a listing.
    unused = litter(front, 1100)
    assert second.json("remote gc")["condemned_packs"] >= 1100
    assert unused <= set(packs_of(front))
    deadline = time.monotonic() + 8

    def collect():
        while time.monotonic() < deadline:
            result = second("remote", "gc", code=None)
            assert result.returncode == 0 or "collected the bucket meanwhile" in result.stderr

    with ThreadPoolExecutor(2) as threads:
        collectors = [threads.submit(collect) for _ in range(2)]
        while time.monotonic() < deadline:
            first("fork", "box", "passing")
            Box.existing(first, "passing").sh("seq 100000 > numbers")
            first("push", "passing")
            first("rm", "passing")
            box.sh("date +%N >> log")
        for collector in collectors:
            collector.result()
    box.sh("seq 100000 > numbers")
    first("stop", "box")
    first("push", "box")
    caught_up(first)
    time.sleep(GRACE + 0.1)
    # The second time is for what had to wait for the first one's rolls.
    for _ in range(2):
        second("remote", "gc")
        collect_until(second, lambda result: result["condemned_packs"] == 0, "the last packs")
    assert not unused & set(packs_of(front))
    assert sum(packs_of(front).values()) < 6 << 20
    assert not front.keys("condemned/")
    history = box.history()
    assert pulled(second, "box").history() == history
    second("fsck")


@pytest.mark.parametrize("size", ["300K", "3M"])
def test_a_writer_never_names_a_pack_that_is_about_to_be_deleted(pair, size):
    writer, collector = pair
    Box(writer, "box")
    digest = Box(writer, "source").sh(RANDOM.format(size, "file") + "; sha256sum file")
    writer("cp", "source:file", str(writer.home / "file"))
    writer("push", "source")
    writer("rm", "source")
    pack = max(packs := packs_of(writer.front), key=packs.get)
    deleting, written = threading.Event(), threading.Event()

    def hold_deletion(request):
        if request.command == "DELETE" and request.path.endswith(pack):
            deleting.set()
            written.wait(PATIENCE)

    collector.front.fault = hold_deletion
    with ThreadPoolExecutor(1) as threads:
        collecting = threads.submit(collect_until, collector, lambda _: deleting.is_set(), "the deletion")
        assert deleting.wait(PATIENCE)
        writer("cp", str(writer.home / "file"), "box:file")
        writer("checkpoint", "box", "--sync")
        written.set()
        collecting.result()
    assert pack not in packs_of(writer.front)
    assert pulled(collector, "box", "--force").sh("sha256sum file") == digest


@pytest.mark.parametrize("held", ["/packs/", "/heads/"])
def test_an_upload_that_hangs_until_a_pack_of_it_is_deleted_sends_that_again(pair, held):
    writer, collector = pair
    digest = Box(writer, "source").sh(RANDOM.format("300K", "file") + "; sha256sum file")
    writer("cp", "source:file", str(writer.home / "file"))
    Box(writer, "box", "--no-history")
    writer("push", "box")
    writer("push", "source")
    writer("rm", "source")
    caught_up(writer)
    pack = max(packs := packs_of(writer.front), key=packs.get)
    sending, deleted = threading.Event(), threading.Event()

    def hold_upload(request):
        if request.command == "PUT" and held in request.path:
            sending.set()
            deleted.wait(PATIENCE)

    writer("cp", str(writer.home / "file"), "box:file")
    writer.front.fault = hold_upload
    with ThreadPoolExecutor(1) as threads:
        pushing = threads.submit(writer, "push", "box")
        assert sending.wait(PATIENCE)
        collect_until(collector, lambda _: pack not in packs_of(writer.front), "the pack to go")
        deleted.set()
        pushing.result()
    assert "not uploaded yet" not in (writer.home / "daemon.log").read_text()
    assert pulled(collector, "box", "--force").sh("sha256sum file") == digest


def test_a_pack_outlasts_one_listing_that_lacks_its_head_and_a_damaged_roll_stops_nothing(pair):
    owner, collector = pair
    front, key = owner.front, "heads/sandbox/local/box"
    digest = Box(owner, "box").sh(RANDOM.format("300K", "file") + "; sha256sum file")
    owner("stop", "box")
    owner("daemon", "stop")
    needed, head = set(packs_of(front)), front.read(key)
    unused = litter(front, 3)
    front.delete(key)
    began = time.monotonic()
    assert collector.json("remote gc")["condemned_packs"] == len(needed | unused)
    front.write(key, head)
    front.write("condemned/other", b"damaged")
    collect_until(collector, lambda result: result["deleted_packs"], "the deletion")
    assert time.monotonic() - began > GRACE
    collect_until(collector, lambda _: not front.keys("condemned/"), "the rolls to go")
    assert not unused & set(packs_of(front))
    assert pulled(collector, "box").sh("sha256sum file") == digest


def test_a_long_history_keeps_few_packs(nodes):
    first = nodes("", "--grace", "1s")
    box = Box(first, "box")
    for number in range(270):
        first.api("PUT", f"{box.path}/files?path=file", str(number), status=204)
        first.api("POST", f"{box.path}/checkpoints", {"sync": True}, status=201)
    second = nodes()
    assert pulled(second, "box", "--force").sh("cat file") == "269"
    assert len([path for _, path, _ in second.front.requests if path.startswith("packs/")]) < 64
