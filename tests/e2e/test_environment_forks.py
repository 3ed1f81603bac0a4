"""Checkpoints, restores and forks of an environment are of one instant, and all or nothing."""

import os
import subprocess

import pytest

from environments import BILLING, PAYMENTS, WEB, Environment, create, postgres_programs
from support import ROOT, SYSTEM_PATH, Processes, eventually, write
from test_api import conforms

# Writes each number to a file of its own, to the peer and to the mock, in that order.
COUNTER = """import http.client, itertools, os
for number in itertools.count(1):
    os.symlink(str(number), "new"), os.rename("new", "count")
    for host, path in (("peer", f"/{number}"), ("payments", "/v1/customers")):
        connection = http.client.HTTPConnection(host)
        connection.request("POST", path, f"name={number}", {"Content-Type": "application/x-www-form-urlencoded"})
        connection.getresponse().read()"""
PEER = """import http.server as h, os
class Handler(h.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        os.symlink(self.path[1:], "new"), os.rename("new", "count")
        self.send_response(204), self.end_headers()
h.HTTPServer(("", 80), Handler).serve_forever()"""


def holdings(billing):
    return billing.sh("app", "psql $DATABASE_URL -Atc 'select count(*) from invoices'").strip(), billing.customers()


def test_the_billing_example_does_what_its_page_says(fresh, needs):
    needs("curl", "python3")
    postgres_programs(fresh)
    script = (BILLING / "README.md").read_text().split("```sh\n")[1].split("```")[0]
    environment = fresh.env | {"PATH": f"{fresh.program.parent}:{SYSTEM_PATH}"}
    output = subprocess.check_output(["sh", "-ec", script], cwd=ROOT, env=environment, text=True)
    assert '"cents": 4900, "charge": "cha_' in output
    assert '"metadata":{"invoice":"1"},"status":"succeeded"}],"has_more":false}{"data":[],' in output
    assert "payments | POST /v1/charges -> 200 (from app)" in output
    assert fresh.names() == []


@pytest.mark.every_tier
def test_forks_are_apart_and_a_restore_brings_back_rows_and_objects(fresh, needs, tier):
    needs("curl", "python3")
    postgres_programs(fresh)
    billing = Environment(fresh, fresh("env", "create", "--file", str(BILLING / "cubby.yaml")).stdout.strip())
    billing.sh("app", "curl -sSf -d name=Initech payments/v1/customers")
    conforms(billing.json("checkpoint", "three"), "EnvironmentCheckpoint")
    whole = ("3", ["Acme", "Globex", "Initech"])
    changed, *others = billing.fork("try", "--count", "10" if tier == "container" else "2")
    changed.sh(
        "app", "psql $DATABASE_URL -c 'delete from invoices'; curl -sSf -X DELETE payments/v1/customers/cus_acme"
    )
    assert holdings(changed) == ("0", ["Globex", "Initech"])
    assert [holdings(other) for other in (billing, *others)] == [whole] * (len(others) + 1)
    differences = changed("diff").stdout.splitlines()
    assert "D payments:/v1/customers/cus_acme" in differences
    assert any(line.startswith("M db:/home/user/data/pg_wal/") for line in differences)

    billing("rm")
    fresh("gc")
    left = changed.json("restore", "three")["from"]["id"]
    assert holdings(changed) == whole
    changed("restore", left)
    assert holdings(changed) == ("0", ["Globex", "Initech"])
    assert changed.json("diagnose") == []


@pytest.mark.every_tier
def test_a_checkpoint_of_busy_services_is_of_one_instant(fresh, workdir, needs):
    needs("python3")
    services = {
        "peer": {"command": ["python3", "-c", PEER], "port": 80},
        "payments": PAYMENTS,
        "counter": {"command": ["python3", "-c", COUNTER], "depends_on": ["peer", "payments"]},
    }
    shop = create(fresh, workdir, services, "--no-cache")
    eventually(lambda: shop.sh("peer", "readlink count || true") not in ("", "1\n"), "the counting")
    checkpoints = [shop.json("checkpoint") for _ in range(6)]
    fresh("stop", "shop/counter")
    for checkpoint in checkpoints:
        counts = []
        for name in ("counter", "peer"):
            query = f"path=/workspace/count&at={checkpoint['services'][name]}"
            counts.append(int(fresh.api("GET", f"/v1/sandboxes/shop%2F{name}/files/stat?{query}")["target"]))
        counts.append(sum(line["service"] == "payments" for line in shop.json("diff", "start", checkpoint["id"])))
        assert counts[0] >= counts[1] >= counts[2] >= counts[0] - 1 > 0, counts


@pytest.mark.every_tier
def test_with_memory_the_processes_go_on(fresh, workdir, needs, needs_memory):
    needs("curl", "python3")
    web = {"command": "od -N8 /dev/urandom > run; exec python3 -m http.server 8000", "port": 8000}
    shop = create(fresh, workdir, {"web": web, "app": {}, "payments": PAYMENTS})
    run = shop.sh("app", "curl -sSf web/run")
    shop("checkpoint", "warm", "--memory")
    assert "has no memory" in fresh("env", "fork", "shop@start", "none", "--memory", code=1).stderr
    (warm,), (cold,) = shop.fork("warm", "--memory"), shop.fork("cold")
    shop("restore", "warm")
    assert shop.sh("app", "curl -sSf web/run") == warm.sh("app", "curl -sSf web/run") == run
    assert cold.sh("app", "curl -sSf web/run") != run


def test_forks_that_do_not_fit_or_do_not_start_leave_nothing(fresh, workdir, needs):
    needs("python3")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    hold = f"import os, http.server as h; held = b'x' * {memory // 900}\n"
    hold += "os.path.exists('bad') or h.test(h.SimpleHTTPRequestHandler)"
    shop = create(fresh, workdir, {"app": {}, "big": {"command": ["python3", "-c", hold], "port": 8000}})
    assert "there is no room for 1000 more forks of shop" in shop("fork", "try", "--count", "1000", code=1).stderr
    shop.sh("big", "touch bad")
    assert "service big did not start in the fork" in shop("fork", "try", "--count", "3", code=1).stderr
    assert fresh.names() == ["shop/app", "shop/big"]
    assert [one["name"] for one in fresh.json("env ls")] == ["shop"]


def test_forks_that_the_daemon_dies_in_leave_nothing(fresh, workdir):
    shop = create(fresh, workdir, {"app": {"command": "sleep 999"}})
    with fresh.popen("env", "fork", shop.name, "try", "--count", "200"):
        eventually(lambda: len(fresh.json("env ls")) > 6, "some forks")
        fresh.kill_daemon()
    assert ([one["name"] for one in fresh.json("env ls")], fresh.names()) == (["shop"], ["shop/app"])


def test_a_fork_lists_only_the_checkpoints_that_it_can_restore(fresh, workdir):
    shop = create(fresh, workdir, {"app": {}})
    fresh("checkpoint", "shop/app", "early")
    shop.sh("app", "touch later")
    shop("checkpoint", "left")
    fresh("restore", "shop/app", "early")
    (fork,) = shop.fork("copy")
    history = fork.json("history")
    assert [one["kind"] for one in history] == ["create", "fork"]
    fork("restore", history[0]["id"])


def test_a_checkpoint_that_one_service_cannot_take_is_not_made(fresh, workdir, needs, needs_memory):
    needs("curl", "python3")
    unsaveable = """import os; f = os.memfd_create("p"); os.write(f, open("/bin/sleep", "rb").read())
os.execve(f, ["sleep", "999"], {})"""
    shop = create(fresh, workdir, {"web": WEB, "odd": {"command": ["python3", "-c", unsaveable]}})
    assert "cannot save the memory of shop/odd" in shop("checkpoint", "--memory", code=1).stderr
    assert [one["label"] for one in shop.json("history")] == ["start"]
    shop.sh("odd", "curl -sSf web")


def test_a_restore_that_the_daemon_dies_in_moves_all_or_nothing(fresh, workdir, needs):
    needs("curl")
    write(workdir, {"files/mark": "old\n"})
    names = ("app", "b", "c")
    shop = create(fresh, workdir, {name: {"copy": "files"} for name in names} | {"payments": PAYMENTS})
    for _ in range(5):
        for name in names:
            shop.sh(name, "echo new > mark")
        shop.sh("app", "curl -sSf -d name=Ada payments/v1/customers")
        daemon = fresh.status()["pid"]
        with fresh.popen("env", "restore", "shop", "start") as restoring:
            while restoring.poll() is None and fresh.api("GET", "/v1/environments/shop")["state"] != "restoring":
                pass
            fresh.api("GET", "/v1/environments/shop/checkpoints")  # waits for the catalog
            Processes([daemon]).kill()
        eventually(lambda: shop.json("inspect")["state"] == "ready", "the next daemon to finish it")
        assert ([shop.sh(name, "cat mark") for name in names], shop.customers()) == (["old\n"] * 3, [])
