"""`env create` and `env diagnose` name the cause of trouble, with evidence and a fix."""

import pytest

from environments import PAYMENTS, WEB, create
from support import eventually
from test_api import conforms

FAILURES = {
    "crash_loop": ({"command": "echo the config is wrong; exit 3"}, "exited with code 3", "the config is wrong"),
    "out_of_memory": (
        {"command": ["python3", "-c", "b'x' * 10**9"], "memory": "32M", "port": 1},
        "limit of 32",
        "killed",
    ),
    "init_failed": ({"init": "echo one; echo two >&2; false; echo three"}, "exited with code 1", "two"),
    "port_not_listening": (WEB | {"port": 9000, "health": {"timeout": "3s"}}, "port 9000", "it listens on 8000"),
    "missing_image": ({"image": "gone.test/app:1"}, "no image gone.test/app:1", "gone.test"),
    "build_failed": ({"build": "."}, "could not be prepared", "there is no Dockerfile"),
    "unhealthy": (WEB | {"health": {"http": "/up", "timeout": "3s"}}, "GET /up gets status 404", '"GET /up'),
}


@pytest.mark.parametrize("cause", FAILURES)
def test_a_service_that_fails_to_start_is_named_with_its_cause(online, workdir, needs_limit, cause):
    if cause == "out_of_memory":
        needs_limit("memory")
    service, message, evidence = FAILURES[cause]
    shop = create(online, workdir, {"bad": service, "later": {"depends_on": "bad"}}, code=1)
    assert all(part in shop.said for part in ("service bad did not start", message, evidence)), shop.said
    online("daemon", "stop")
    (finding,) = shop.json("diagnose")
    assert (conforms(finding, "Finding")["service"], finding["cause"]) == ("bad", cause)
    assert all(part in shop("diagnose").stdout for part in (message, evidence, finding["fix"]))
    assert "shop/later" not in online.names()
    assert "failed to start" in shop("fork", "copy", code=1).stderr
    assert create(online, workdir, {"good": {}}).json("inspect")["state"] == "ready"


@pytest.mark.every_tier
def test_trouble_in_a_running_environment_is_found(fresh, workdir, needs):
    needs("curl", "python3")
    worker = {"command": "until [ -e /tmp/break ]; do sleep 0.05; done; echo broken; exit 1"}
    app = {"env": {"PAY": "http://paymnets"}}
    shop = create(fresh, workdir, {"app": app, "web": WEB, "payments": PAYMENTS, "worker": worker})
    assert "warning: app's PAY names 'paymnets', which is no service; did you mean 'payments'?" in shop.said
    shop.sh("app", "curl -s payments/v1/customers/gone")
    assert shop("diagnose").stdout == "no problem was found\n"

    shop.sh("app", "curl -s $PAY outside.test web:8001 || true; curl -s -d 'customer=a&amount=1' payments/v1/charges")
    shop.sh("worker", "touch /tmp/break")
    findings = eventually(lambda: len(found := shop.findings()) >= 5 and found, "the crash loop")
    assert findings["app", "misspelt_service"]["fix"] == "Write 'payments' instead."
    assert "Add outside.test to its `allow`" in findings["app", "refused_host"]["fix"]
    assert findings["app", "port_not_listening"]["evidence"] == ["web: it listens on 8000"]
    assert findings["payments", "mock_rejected"]["message"].endswith("from app: body.amount must be at least 50")
    assert findings["worker", "crash_loop"]["evidence"] == ["broken"]
