"""Services of a blueprint start in order, reach each other and nothing else, and are cleaned up."""

import json
import signal
import urllib.request

import jsonschema
import pytest
import yaml

from environments import BILLING, PAYMENTS, WEB, Environment, build_postgres_image, create, save_blueprint
from images import import_root
from support import ROOT, eventually, write
from test_api import conforms

MICROSTAX = """
name: shop
services:
  - name: api
    image: shop-api:latest
    expose: true
    env:
      DATABASE_URL: postgresql://shop:s3cret@db:5432/orders
      PAYMENTS_URL: http://stripe-mock
  - name: db
    image: postgres:16
    init:
      script: ./seed.sql
      type: sql
  - name: stripe-mock
    mock:
      enabled: true
      mode: ai-stateful
      openapi: ./payments.yaml
"""
# It ends at once unless the database is seeded and the mock is there.
API = """FROM postgres:16
EXPOSE 3000
ENTRYPOINT []
CMD psql "$DATABASE_URL" -Atc 'select count(*) from orders' > /tmp/index.html && \\
    wget -qO- --post-data name=Ada "$PAYMENTS_URL/v1/customers" >> /tmp/index.html && exec httpd -f -p 3000 -h /tmp
"""


def fetch(url):
    address, token = url.split("/?")
    host, port = address.removeprefix("http://").split(":")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    return lambda path: opener.open(
        urllib.request.Request(f"http://127.0.0.1:{port}{path}?{token}", headers={"Host": f"{host}:{port}"})
    ).read()


def test_the_microstax_shape_works_on_a_stock_image_and_its_init_is_cached(fresh, workdir):
    build_postgres_image(fresh, workdir / "postgres")
    seed = "CREATE TABLE orders (n int);\nINSERT INTO orders VALUES (1), (2);\n"
    files = {"stax.yaml": MICROSTAX, "seed.sql": seed, "api/Dockerfile": API}
    write(workdir, files | {"payments.yaml": (BILLING / "payments.yaml").read_text()})
    fresh("image", "build", str(workdir / "api"), "-t", "shop-api")
    file = str(workdir / "stax.yaml")
    shown = fresh("env", "validate", "--file", file).stdout
    assert "POSTGRES_DB=orders, from api's DATABASE_URL" in shown
    assert "port 3000, from its image's EXPOSE" in shown
    assert "POSTGRES_INITDB_ARGS=--wal-segsize=1" in shown
    assert "s3cret" not in shown

    for name, is_cached in (("shop", False), ("again", True)):
        made = conforms(fresh.json("env create", "--file", file, "--name", name), "Environment")
        assert [(one["name"], one["init_cached"], one["restarts"]) for one in made["services"]] == [
            ("db", is_cached, 0),
            ("stripe-mock", False, 0),
            ("api", False, 0),
        ]
        (share,) = Environment(fresh, name).json("share")
        count, customer = fetch(share["url"])("/").decode().split("\n")
        assert (count, json.loads(customer)["name"]) == ("2", "Ada")

    write(workdir, {"seed.sql": seed + "\nINSERT INTO order_lines VALUES (1);\n"})
    said = fresh("env", "create", "--file", file, "--name", "bad", code=1).stderr
    assert 'service db did not start: seed.sql failed at line 4: ERROR:  relation "order_lines" does not exist' in said
    assert list(Environment(fresh, "bad").findings()) == [("db", "init_failed")]


@pytest.mark.every_user
@pytest.mark.every_tier
def test_services_reach_each_other_on_any_port_and_nothing_else(fresh, workdir, needs):
    needs("curl", "python3")
    write(workdir, {"site/index.html": "first\n", "payments.yaml": (BILLING / "payments.yaml").read_text()})
    payments = {"mock": {"mode": "stateful", "openapi": "payments.yaml", "hosts": ["api.pay.test"]}}
    shop = create(fresh, workdir, {"web": WEB | {"copy": "site"}, "app": {}, "payments": payments})
    other = create(fresh, workdir, {"app": {}, "payments": payments}, "--name", "other")
    shop("exec", "web", "--detach", "--", "python3", "-m", "http.server", "4567", "--bind", "127.0.0.1")
    assert shop.sh("app", "hostname; curl -sS web:8000 web") == "app\nfirst\nfirst\n"
    eventually(lambda: shop.sh("app", "curl -s web:4567 || true") == "first\n", "the second port")
    shop.sh("app", "curl -sSf -d name=Ada https://api.pay.test/v1/customers")
    assert (shop.customers(), other.customers()) == (["Ada"], [])
    for environment, url in ((other, "web:8000"), (shop, "outside.test"), (shop, "web:4568")):
        assert environment("exec", "app", "--", "curl", "-sS", url, code=None).returncode in (6, 7, 52, 55, 56)

    fresh("cp", "shop/web:index.html", str(workdir / "copied"))
    assert (workdir / "copied").read_text() == "first\n"
    fresh("fork", "shop/app", "alone")
    assert fresh("exec", "alone", "--", "curl", "-sS", "web:8000", code=None).returncode == 6
    fresh("sleep", "shop/web")
    assert shop.sh("app", "curl -sS web:8000") == "first\n"
    assert "`cubby env rm shop` removes the whole" in fresh("rm", "shop/web", code=1).stderr
    fresh("env", "rm", "shop", "other")
    assert (fresh.names(), fresh.json("env ls")) == (["alone"], [])


def test_services_start_together_but_after_the_health_and_init_of_what_they_need(fresh, workdir, needs):
    needs("curl", "python3")
    # Neither is healthy until the other has started.
    left = WEB | {"health": "curl -sf right:8000", "init": {"script": "echo seeded > seed"}}
    right = WEB | {"health": {"command": ["curl", "-sf", "left:8000"]}}
    last = {"depends_on": ["left", "right"], "command": "curl -sSf left:8000/seed && exec sleep 999"}
    shop = create(fresh, workdir, {"last": last, "left": left, "right": right})
    lines = shop.json("logs")
    assert [line["text"] for line in lines if line["service"] == "last"] == ["seeded"]
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)
    assert len({line["time"] for line in lines if line["service"] == "left"}) > 1
    assert shop("logs", "last", "--tail", "1").stdout.endswith("Z last  | seeded\n")
    with fresh.popen("env", "logs", "shop", "right", "--follow", "--tail", "1", text=True) as follower:
        assert "GET / " in follower.stdout.readline()
        shop.sh("last", "curl -sSf right:8000/?new")
        assert "GET /?new" in follower.stdout.readline()
        shop("rm")
        assert follower.wait() == 0


@pytest.mark.every_tier
def test_an_init_is_cached_only_if_its_result_is_in_its_files(fresh, workdir, needs):
    needs("curl", "python3")
    mark = "od -N8 /dev/urandom > mark"
    services = {
        "payments": PAYMENTS,
        "app": {"depends_on": "payments", "init": "curl -sSf -d name=Ada payments/v1/customers"},
        "quiet": WEB | {"init": mark},
        "caller": WEB | {"init": f"curl -sSf localhost:8000; {mark}"},
        "never": {"init": {"script": mark, "cache": False}},
    }
    first, second = (create(fresh, workdir, services, "--name", name) for name in ("first", "second"))
    third = create(fresh, workdir, services, "--name", "third", "--no-cache")
    assert first.customers() == second.customers() == ["Ada"]
    assert first.sh("quiet", "cat mark") == second.sh("quiet", "cat mark") != third.sh("quiet", "cat mark")
    for name in ("caller", "never"):
        assert first.sh(name, "cat mark") != second.sh(name, "cat mark")


def test_a_mock_that_stands_in_for_a_host_never_gets_its_secret(fresh, workdir, needs):
    needs("curl")
    fresh("secret", "set", "TOKEN", "--host", "api.pay.test", input="the-real-one")
    payments = {"mock": PAYMENTS["mock"] | {"hosts": "api.pay.test"}}
    shop = create(fresh, workdir, {"app": {"secrets": "TOKEN"}, "payments": payments})
    shop.sh("app", 'curl -sSf -H "Authorization: Bearer $TOKEN" -d "name=$TOKEN" https://api.pay.test/v1/customers')
    assert shop.customers() == [shop.sh("app", "printf %s $TOKEN")] != ["the-real-one"]


def test_a_service_that_stays_unhealthy_holds_nothing_up(online, client, private):
    remote = client("dev")
    sick = {"command": "sleep 999", "health": {"command": "test ! -e /sick", "timeout": "20m"}}
    shop = create(remote, private, {"sick": sick, "caller": {"depends_on": "sick"}})
    shop.sh("sick", "touch /sick")
    assert list(shop.findings()) == [("sick", "unhealthy")]
    shop("checkpoint", "ill")
    for ending in (lambda: shop("restore", "start"), lambda: online("key", "rm", "dev")):
        count = len(shop.json("history"))
        with remote.popen("env", "restore", "shop", "ill") as restoring:
            eventually(lambda: len(shop.json("history")) == count + 2, "the restore")  # noqa: B023
            ending()
            restoring.wait()


def test_a_service_is_built_and_gets_only_the_variables_that_it_names(fresh, workdir):
    import_root(fresh)
    write(workdir, {"app/Other": "FROM busybox\nARG WORD\nRUN echo $WORD > /word\n"})
    app = {
        "build": {"context": "app", "dockerfile": "Other", "args": {"WORD": "${ONE}"}},
        "env": ["TWO", "THREE=${THREE:-3}", "FOUR=$${ONE}"],
        "workdir": "/tmp",
    }
    shop = create(fresh, workdir, {"app": app}, "-e", "ONE=1", env={"ONE": "no", "TWO": "2", "OTHER": "x"})
    assert shop.sh("app", "cat /word; echo $TWO $THREE $FOUR $OTHER $PWD") == "1\n2 3 ${ONE} /tmp\n"


def test_a_bad_blueprint_gets_all_its_errors_and_starts_nothing(fresh, workdir):
    text = "name: shop\nservices:\n  a:\n    imgae: x\n    depends_on: [a]\n  b:\n    init: gone.sql\n"
    write(workdir, {"cubby.yaml": "\ufeff" + text.replace("\n", "\r\n")})
    for command in ("validate", "create"):
        assert fresh("env", command, cwd=workdir, code=1).stderr.splitlines() == [
            "cubby.yaml:4:5: error: unknown key 'imgae'; did you mean 'image'?",
            "cubby.yaml:5:18: error: depends_on: there is a cycle: a -> a",
            "cubby.yaml:7:11: error: cannot read 'gone.sql': there is no such file",
        ]
    assert fresh.json("env validate", cwd=workdir, code=1)["errors"][0]["file"] == "cubby.yaml"
    said = create(fresh, workdir, {"a": {}, "b": {"secrets": ["GONE"]}}, code=1).said
    assert "service b: there is no secret 'GONE'" in said
    assert (fresh.names(), fresh.json("env ls")) == ([], [])


def test_the_schema_and_the_reader_know_the_same_keys(cubby):
    schema = cubby.api("GET", "/v1/blueprints/schema.json")
    pages = [
        (ROOT / "docs" / name).read_text().split("```yaml\n")[1].split("```")[0]
        for name in ("environments.md", "mocks.md")
    ]
    for blueprint in (
        *map(yaml.safe_load, (MICROSTAX, (BILLING / "cubby.yaml").read_text(), pages[0])),
        {"name": "a", "services": yaml.safe_load(pages[1])},
    ):
        jsonschema.validate(blueprint, schema)
    for name, place in (("service", "{}"), ("mock", "{{mock: {}}}"), ("override", "{{mock: {{overrides: {}}}}}")):
        text = "name: a\nservices:\n  a: " + place.format("{qqqqqq: 1}")
        errors = conforms(cubby.api("POST", "/v1/blueprints/validate", {"blueprint": text}), "Reading")["errors"]
        (listed,) = (error["message"].split("here are ")[1] for error in errors if "here are " in error["message"])
        assert set(listed.split(", ")) == set(schema["$defs"][name]["properties"])


def test_the_api_reads_nothing_of_the_daemons(fresh):
    request = {"blueprint": "name: a\nservices: {a: {init: /etc/passwd.sh, env: {A: '${PATH:-none}'}}}"}
    fresh.status()
    reading = fresh.api("POST", "/v1/blueprints/validate", request)
    assert (reading["wanted_variables"], reading["wanted_paths"]) == (["PATH"], ["/etc/passwd.sh"])
    assert "in neither 'files' nor" in fresh.api("POST", "/v1/environments", request, status=400)["error"]["message"]
    fresh.api("POST", "/v1/environments", request | {"files": {"/etc/passwd.sh": "echo $A > seen"}})
    assert Environment(fresh, "a").sh("a", "cat seen") == "none\n"


def test_a_key_stays_under_its_ceiling_and_in_its_folder(world, online, client, private):
    world.web()
    remote = client("dev", "--allow", "api.test", "--max-sandboxes", "3")
    write(private, {"outside.sh": "true"})
    for service, complaint in (({"allow": "other.test"}, "may not allow"), ({"init": "../outside.sh"}, "not beneath")):
        assert complaint in create(remote, private / "project", {"app": service}, code=1).said
    shop = create(remote, private / "project", {"app": {"allow": "api.test"}, "idle": {}})
    assert shop.sh("app", "curl -sS api.test") == "hello\n"
    assert shop("exec", "idle", "--", "curl", "-sS", "api.test", code=None).returncode == 6
    shop("fork", "copy", code=1)
    assert (remote.names(), client("other").json("env ls")) == (["shop/app", "shop/idle"], [])
    online("key", "rm", "dev", "--purge")
    assert client("dev").json("env ls") == []


def test_an_environment_outlasts_the_daemon_and_not_its_ttl(fresh, workdir, needs):
    needs("curl", "python3")
    shop = create(fresh, workdir, {"app": WEB, "payments": PAYMENTS | {"expose": True}})
    get = fetch(shop.json("share")[0]["url"])
    shop.sh("app", "curl -sSf -d name=Ada payments/v1/customers")
    for end in (fresh.kill_daemon, lambda: fresh("daemon", "stop")):
        end()
        fresh("gc")
        assert shop.customers() == ["Ada"]
        assert b"Ada" in get("/v1/customers")
    shop("unshare")
    with pytest.raises(urllib.error.HTTPError):
        get("/v1/customers")
    shop.fork("brief", "--ttl", "2s")
    eventually(lambda: fresh.names() == ["shop/app"], "the ttl")
    assert [one["name"] for one in fresh.json("env ls")] == ["shop"]
    fresh("fsck")


@pytest.mark.parametrize("victim", ["client", "daemon"])
def test_a_creation_that_is_cut_off_leaves_nothing(fresh, workdir, victim):
    file = save_blueprint(workdir, {"a": {}, "b": {"init": "sleep 999"}})
    with fresh.popen("env", "create", "--file", file) as creating:
        eventually(lambda: len(fresh.names()) == 2, "both services")
        creating.send_signal(signal.SIGINT) if victim == "client" else fresh.kill_daemon()
    eventually(lambda: (fresh.names(), fresh.json("env ls")) == ([], []), "the clean-up")
