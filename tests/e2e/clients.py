"""Runs the official clients, by the scripts in tests/clients, in a network that has no way out."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support import PATIENCE, ROOT, SYSTEM_PATH, Client, eventually

TOOLS = ROOT / "build/tools"
SCRIPTS = ROOT / "tests/clients"


def tool(name):
    if not (TOOLS / name).exists():
        pytest.skip(f"scripts/test could not make build/tools/{name}")
    return TOOLS / name


class Clients:
    def __init__(self, world, directory):
        self.world, self.directory = world, directory
        self.env = {"HOME": str(directory), "PATH": f"{TOOLS}/node/bin:{SYSTEM_PATH}", "NO_UPDATE_NOTIFIER": "1"}
        self.env |= dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(world.certificate[0]))
        self.env |= {name: os.environ[name] for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS") if name in os.environ}

    def run(self, *command, code=0, **options):
        command = [*self.world.enter, f"--wd={self.directory}", *command]
        options = {"timeout": PATIENCE * 4, "input": ""} | options
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, **options)
        assert code in (None, done.returncode), done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def python(self, script, *arguments):
        return self.run(sys.executable, "-B", SCRIPTS / script, *arguments)

    def node(self, script, *arguments):
        """A module finds packages only beside itself."""
        if not (modules := self.directory / "node_modules").exists():
            modules.symlink_to(tool("clients/node_modules"))
        return self.run("node", shutil.copy(SCRIPTS / script, self.directory), *arguments)

    def program(self, name, *arguments, **options):
        return self.run(tool(f"clients/node_modules/.bin/{name}"), *arguments, **options)


@contextmanager
def nginx(world, directory, servers, port):
    """`servers` is what goes into its http block."""
    paths = "".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    settings = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths} {servers} }}"
    (directory / "nginx.conf").write_text(settings)

    def answers():
        with world.inside(socket.socket) as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with Client([*world.enter, tool("nginx"), "-e", "stderr", "-p", directory, "-c", "nginx.conf"]) as server:
        eventually(answers, "nginx")
        yield
        server.terminate()
