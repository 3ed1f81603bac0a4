"""A scripted agent of 30 steps, each of which takes effect exactly once, whatever is killed and when.

Usage: steps.py SANDBOX. Run it again after any crash. It keeps nothing but what it has put in Cubby.
"""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from typing import Any

if len(sys.argv) != 2:
    sys.exit(__doc__)

STEPS = 30
NAME = sys.argv[1]
SANDBOX = f"/v1/sandboxes/{NAME}"
MEMORY = f"/v1/state/{NAME}/memory"


class Connection(http.client.HTTPConnection):
    def connect(self) -> None:
        # This starts the daemon if none runs. The home's path may be too long for a socket's address.
        status = subprocess.run(["cubby", "daemon", "start", "--json"], stdout=subprocess.PIPE, check=True)
        home = os.open(json.loads(status.stdout)["home"], os.O_PATH)
        try:
            self.sock = socket.socket(socket.AF_UNIX)
            self.sock.connect(f"/proc/self/fd/{home}/cubby.sock")
        finally:
            os.close(home)


class TryAgainError(Exception):
    """The daemon or the sandbox has gone, or another agent was quicker."""


connection = Connection("cubby")


def call(method: str, path: str, body: object = None, *, unless: int = 0) -> Any:
    """None for the status `unless`."""
    connection.request(method, path, None if body is None else json.dumps(body), {"Accept": "application/json"})
    response = connection.getresponse()
    answer = json.loads(response.read())
    if response.status == unless:
        return None
    if response.status in (409, 503):
        raise TryAgainError(answer["error"]["message"])
    if response.status >= 400:
        sys.exit(answer["error"]["message"])
    return answer


def think(step: int, last_output: str) -> list[str]:
    """Stands in for a model. This command would show it if it ran twice, or only in part."""
    script = 'echo "$1 begins, after $2" >>ledger; sleep 0.05; echo "$1 ends" >>ledger; wc -l <ledger'
    return ["sh", "-c", script, "sh", str(step), last_output]


def advance() -> bool:
    """Does one thing. False when all is done."""
    stored = call("GET", MEMORY, unless=404)
    memory: dict[str, Any] = json.loads(stored["value"]) if stored else {"step": 1, "output": "0", "command": None}
    if memory["step"] > STEPS:
        return False
    if memory["command"] is None:
        # A model would not say the same again, so its choice is saved before it is acted on.
        memory["command"] = think(memory["step"], memory["output"])
    else:
        result = call("POST", f"{SANDBOX}/jobs", {"command": memory["command"], "key": f"step-{memory['step']}"})
        if result["status"] == "interrupted":
            # That takes back what it half did, and frees its key.
            call("POST", f"{SANDBOX}/restore", {"checkpoint": result["checkpoint_before"]})
            print(f"step {memory['step']} was cut off, and is taken back", flush=True)
            return True
        print(f"step {memory['step']} is done", flush=True)
        memory = {"step": memory["step"] + 1, "output": result["stdout"].strip(), "command": None}
    call("PUT", f"{MEMORY}?if_version={stored['version'] if stored else 0}", memory)
    return True


def main() -> None:
    while True:
        try:
            if not call("GET", SANDBOX, unless=404):
                call("POST", "/v1/sandboxes", {"name": NAME, "space": NAME})
            while advance():
                pass
            return
        except (OSError, http.client.HTTPException, subprocess.CalledProcessError, TryAgainError) as problem:
            print(f"trying again: {problem}", file=sys.stderr)
            connection.close()
            time.sleep(0.1)


main()
