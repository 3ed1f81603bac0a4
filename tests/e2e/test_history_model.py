"""Random operations, checkpoints, restores, forks, stops and collections, against a plain directory."""

import json
import random
from pathlib import Path

import pytest

from support import Box

SCRIPT = (Path(__file__).parent / "file_operations.py").read_text()


class Model:
    """Gives the files that a list of batches makes in a directory that is on no overlay."""

    def __init__(self, cubby, user):
        self.box = Box(cubby, "model", "--no-history")
        probe = self.box.exec("python3", "-c", "import os; os.setxattr('/dev/shm', 'user.a', b'')", code=None)
        self.flags = [] if probe.returncode == 0 else ["--no-xattrs"]
        if cubby.tier == "gvisor":
            self.flags = ["--no-xattrs", "--gvisor"]
        # With one id, only the memory of a kernel of its own can have other owners.
        if user == "one id" and cubby.tier != "container":
            self.flags.append("--no-owners")
        self.batches = None

    def run(self, box, *arguments):
        done = box.exec("python3", "-", *map(str, arguments), *self.flags, input=SCRIPT)
        print(box.name, *arguments, done.stderr.splitlines())
        return json.loads(done.stdout)

    def files(self, batches):
        goes_on = self.batches is not None and batches[: len(self.batches)] == self.batches
        arguments = batches[len(self.batches) :] if goes_on else ["--from-image", *batches]
        self.batches = batches
        return self.run(self.box, "/dev/shm/model", *arguments)["files"]


@pytest.mark.every_user
@pytest.mark.parametrize("watches", [10000, 0])
@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 9))])
@pytest.mark.every_tier
def test_a_sandbox_always_has_the_files_that_a_plain_directory_would(fresh, needs, user, watches, seed):
    needs("python3")
    chance = random.Random(f"{seed} {user} {watches}")
    fresh.configure(f"history:\n  watches: {watches}\n  layer_cache: {chance.choice(['0', '1G'])}\n")
    model, box = Model(fresh, user), Box(fresh, "box-0")
    batches, saved = [], {}
    last = model.run(box, "/etc")

    for step in range(1, {"container": 40, "gvisor": 20, "microvm": 10}[fresh.tier] if seed == 1 else 100):
        action = chance.choice(
            ["work"] * 8 + ["checkpoint"] * 3 + ["restore"] * 2 + ["fork", "stop", "gc", "undo", "crash"]
        )
        expected = None
        if action in ("work", "undo"):
            before, batches = (batches, last), [*batches, chance.randrange(10**9)]
            last = model.run(box, "/etc", batches[-1])
            if (
                action == "undo"
                and last["files"] != before[1]["files"]
                and box.history()[-1]["jobs"][-1:] == box.last_jobs(1)
            ):
                fresh("undo", box.name)
                batches = before[0]
        elif action == "checkpoint":
            saved[fresh("checkpoint", box.name).stdout.strip()] = batches, model.run(box, "/etc")
        elif action == "restore" and saved:
            reference = chance.choice(list(saved))
            fresh("restore", box.name, reference)
            batches, expected = saved[reference]
        elif action == "fork":
            parent, box = box, box.fork(f"box-{step}")
            fresh("rm", parent.name)
            inherited = {checkpoint["id"] for checkpoint in box.history()}
            saved = {reference: state for reference, state in saved.items() if reference in inherited}
        elif action == "stop":
            fresh("stop", box.name)
        elif action == "gc":
            fresh("gc")
        elif action == "crash":
            fresh.kill_daemon()

        last = model.run(box, "/etc")
        assert last["files"] == model.files(batches), f"step {step}: {action}"
        assert expected in (None, last), f"step {step}: {action}"

    for reference, (_, expected) in saved.items():
        fresh("restore", box.name, reference)
        assert model.run(box, "/etc") == expected
    fresh("fsck")
    fresh("rm", box.name, "model")
