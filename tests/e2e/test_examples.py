"""The examples do what their pages say."""

import contextlib
import os
import pty
import subprocess

from browser import Browser
from support import ROOT, SYSTEM_PATH, Box, eventually
from world import make_certificate


def test_the_web_app_works_in_a_browser_and_keeps_its_notes_over_a_restart(world, online, needs, workdir):
    needs("chromium")
    Box(online, "notes", "--copy", str(ROOT / "examples/notes"))
    online("service", "add", "notes", "web", "--port", "8000", "--", "python3", "app.py")
    url = online("share", "notes", "8000").stdout.strip()
    with contextlib.closing(Browser(world.enter, workdir)) as browser:

        def add(text, expected):
            browser.evaluate(f"document.forms[0].text.value = '{text}'; document.querySelector('button').click()")
            shown = "[...document.querySelectorAll('li')].map(item => item.textContent)"
            eventually(lambda: browser.evaluate(shown) == expected, "the WebSocket to bring the notes")

        browser.open(url)
        assert browser.evaluate("location.href + document.cookie") == url.split("?")[0]
        add("<b>first", ["<b>first"])
        online("daemon", "stop")
        online("daemon", "start")
        browser.open(url.split("?")[0])
        add("second", ["<b>first", "second"])


@contextlib.contextmanager
def attached(cubby, job):
    """Gives a function that types, and waits for a text."""
    ours, theirs = pty.openpty()
    seen = bytearray()

    def type_keys(keys, awaited):
        os.write(ours, keys)
        while awaited not in seen:
            seen.extend(os.read(ours, 4096))
        del seen[: seen.index(awaited) + len(awaited)]

    with cubby.popen("attach", "agent", job, stdin=theirs, stdout=theirs, stderr=theirs) as client:
        yield type_keys
        assert client.wait() == 0
    os.close(ours)
    os.close(theirs)


def test_the_agent_works_with_a_placeholder_over_a_detach_and_its_work_is_applied(world, online, workdir):
    certificate, key = make_certificate(workdir, "model", ["model.test"])
    online.env["SSL_CERT_FILE"] = str(certificate)
    (project := workdir / "project").mkdir()
    command = [*world.enter, "python3", ROOT / "examples/agent/model_api.py", "8443", certificate, key]
    with subprocess.Popen(
        command, env={"PATH": SYSTEM_PATH, "MODEL_KEY": "the-real-key"}, stdout=subprocess.PIPE
    ) as api:
        try:
            api.stdout.readline()
            online("secret", "set", "MODEL_KEY", "--host", "model.test", input="the-real-key\n")
            options = ["--copy", str(project), "--secret", "MODEL_KEY", "--route", "model.test:443=127.0.0.1:8443"]
            box = Box(online, "agent", *options)
            online("cp", str(ROOT / "examples/agent/agent.py"), "agent:/opt/agent.py")
            job = box.exec("python3", "/opt/agent.py", options=["--tty", "--detach"]).stdout.strip()
            with attached(online, job) as type_keys:
                type_keys(b"", b"task> ")
                type_keys(b"write one.txt First\r", b"exit code 0")
                type_keys(b"\r~.", b"detached")
            with attached(online, job) as type_keys:
                type_keys(b"", b"exit code 0")
                type_keys(b"write two.txt Second one\r", b"exit code 0")
                type_keys(b"", b"task> ")
                type_keys(b"\x04", b"")
        finally:
            api.terminate()
    assert "the-real-key" not in box.sh("printenv MODEL_KEY")
    assert online("apply", "agent").stdout == "A one.txt\nA two.txt\n"
    assert (project / "two.txt").read_text() == "Second one\n"


def test_the_pooled_browser_hands_back_a_screenshot(fresh, needs, needs_tier):
    needs("chromium", "python3", "curl")
    needs_tier("gvisor", "memory_problem")
    page = (ROOT / "examples/browser/README.md").read_text()
    script = page.split("```sh\n")[1].split("```")[0].replace("> page.png", "")
    environment = fresh.env | {"PATH": f"{fresh.program.parent}:{SYSTEM_PATH}"}
    output = subprocess.run(["sh", "-ec", script], cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=True).stdout
    assert int.from_bytes(output[output.index(b"\x89PNG") :][16:20]) == 1280
    assert fresh.json("pool ls")[0]["memory"]
    assert fresh.names() == ["browser"]
