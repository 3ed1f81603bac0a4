"""Keeps a headless Chromium ready. POST a URL to port 9000, and the answer is a PNG of that page."""

import base64
import itertools
import json
import os
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

# Chromium's own sandbox cannot nest in Cubby's. Its files are in memory, where they may be deleted while open.
COMMAND = """chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-quic --disable-sync
    --disable-background-networking --disable-component-update --user-data-dir=/dev/shm/profile
    --window-size=1280,800 --remote-debugging-pipe"""

Message = dict[str, Any]


class Browser:
    """One page, driven by the DevTools protocol on Chromium's descriptors 3 and 4."""

    def __init__(self) -> None:
        os.dup2(0, 3)
        os.dup2(0, 4)
        (commands, self.output), (self.input, events) = os.pipe(), os.pipe()
        pipes = [(os.POSIX_SPAWN_DUP2, commands, 3), (os.POSIX_SPAWN_DUP2, events, 4)]
        os.posix_spawnp("chromium", COMMAND.split(), {**os.environ, "TMPDIR": "/dev/shm"}, file_actions=pipes)
        os.close(commands)
        os.close(events)
        self.numbers = itertools.count(1)
        self.unread = b""
        self.session: Message = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")

    def wait_for(self, is_wanted: Callable[[Message], bool]) -> Message:
        while True:
            while b"\0" not in self.unread:
                if not (part := os.read(self.input, 1 << 20)):
                    raise SystemExit("Chromium has ended")
                self.unread += part
            text, _, self.unread = self.unread.partition(b"\0")
            message: Message = json.loads(text)
            if is_wanted(message):
                return message

    def call(self, method: str, **parameters: object) -> Message:
        number = next(self.numbers)
        request = {"id": number, "method": method, "params": parameters} | self.session
        with open(self.output, "wb", closefd=False) as output:
            output.write(json.dumps(request).encode() + b"\0")
        answer = self.wait_for(lambda message: message.get("id") == number)
        if problem := answer.get("error", {}).get("message") or answer["result"].get("errorText"):
            raise ValueError(problem)
        return dict(answer["result"])

    def screenshot(self, url: str) -> bytes:
        if "loaderId" in self.call("Page.navigate", url=url):
            self.wait_for(lambda message: message.get("method") == "Page.loadEventFired")
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            status, body = 200, browser.screenshot(self.rfile.read(int(self.headers["Content-Length"])).decode())
        except ValueError as error:
            status, body = 502, f"{error}\n".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


browser = Browser()
# The first page is the slowest, so it comes before the port opens.
browser.screenshot("data:text/html,<h1>warm</h1>")
HTTPServer(("127.0.0.1", 9000), Handler).serve_forever()
