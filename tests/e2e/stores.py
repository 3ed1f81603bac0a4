"""SeaweedFS as the S3 store, in a network of the tests' own, and a front for it that notes requests and has faults."""

import base64
import contextlib
import http.client
import itertools
import json
import os
import socket
import subprocess
import time
from urllib.parse import quote

from clients import tool
from support import PATIENCE, SYSTEM_PATH, Processes, descendants, eventually
from world import PRIVATE, Server, Web

KEYS = {"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "a test/secret+word"}
ROLE = "arn:aws:iam::role/Writer"
ISSUER = f"http://{PRIVATE}:8400"
ports = itertools.count(9400)


def encoded(data):
    data = json.dumps(data).encode() if isinstance(data, dict) else data
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Apart:
    """A script with processes and mounts of its own. It has `directory` as /tmp, and nothing outlives it."""

    def __init__(self, world, directory, script, *namespaces, env=None):
        (directory / "tmp").mkdir(parents=True)
        self.log = directory / "log"
        apart = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", *namespaces]
        command = [*world.enter, f"--wd={directory}", *apart, "sh", "-ec", f"mount --bind tmp /tmp; {script}"]
        with self.log.open("w") as log:
            env = {"PATH": SYSTEM_PATH, "HOME": "/tmp"} | (env or {})
            self.process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def until(self, probe, what):
        def has_happened():
            assert self.process.poll() is None, self.log.read_text()[-3000:]
            with contextlib.suppress(OSError, http.client.HTTPException):
                return probe()

        return eventually(has_happened, what)

    def close(self):
        Processes(descendants(self.process.pid)[:1]).kill()
        self.process.wait()


class Store:
    def __init__(self, world, directory):
        self.world, self.directory, self.endpoint = world, directory, f"http://{PRIVATE}:8333"
        directory.mkdir()
        subprocess.run(["openssl", "genrsa", "-out", directory / "issuer.key"], check=True, capture_output=True)
        modulus = subprocess.check_output(["openssl", "rsa", "-in", directory / "issuer.key", "-noout", "-modulus"])
        key = {"kty": "RSA", "kid": "1", "use": "sig", "alg": "RS256", "e": "AQAB"}
        key["n"] = encoded(bytes.fromhex(modulus.decode().strip().removeprefix("Modulus=")))
        world.web(PRIVATE, 8400).pages["/keys"] = json.dumps({"keys": [key]}).encode()
        pair = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
        identity = {"name": "test", "credentials": [pair], "actions": ["Admin", "Read", "Write", "List"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (directory / "iam.json").write_text(json.dumps(self.roles()))
        options = f"-dir=/tmp -ip=127.0.0.1 -s3 -s3.ip.bind={PRIVATE} -s3.config=s3.json -s3.iam.config=iam.json"
        options += " -master.peers=none"
        options += " -s3.port.iceberg=0 -volume.max=100 -master.volumeSizeLimitMB=1000 -volume.minFreeSpace=100MiB"
        self.server = Apart(world, directory, f"exec {tool('seaweedfs/bin/weed')} server {options}")
        self.server.until(lambda: self.call("PUT", "/ready", os.urandom(9000))[0] == 201, "SeaweedFS")
        self.server.until(lambda: world.connect(8333, PRIVATE).close() is None, "its S3 port")

    @staticmethod
    def roles():
        def policy(**statement):
            return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow"} | statement]}

        provider = {"issuer": ISSUER, "clientId": "cubby", "jwksUri": f"{ISSUER}/keys"}
        trust = policy(Principal={"Federated": "*"}, Action=["sts:AssumeRoleWithWebIdentity"])
        signing = base64.b64encode(os.urandom(32)).decode()
        return {
            "sts": {"tokenDuration": "1h", "maxSessionLength": "12h", "issuer": "test", "signingKey": signing},
            "providers": [{"name": "test", "type": "oidc", "enabled": True, "config": provider}],
            "policies": [{"name": "All", "document": policy(Action=["s3:*"], Resource=["*"])}],
            "roles": [{"roleName": "Writer", "roleArn": ROLE, "attachedPolicies": ["All"], "trustPolicy": trust}],
        }

    def web_identity(self):
        now = int(time.time())
        claims = {"iss": ISSUER, "sub": "pod", "aud": "cubby", "iat": now, "exp": now + 3600}
        signed = f"{encoded({'alg': 'RS256', 'typ': 'JWT', 'kid': '1'})}.{encoded(claims)}"
        command = ["openssl", "dgst", "-sha256", "-sign", self.directory / "issuer.key"]
        return f"{signed}.{encoded(subprocess.check_output(command, input=signed.encode()))}"

    def call(self, method, path, body=None, headers=None, *, port=8888):
        """By default to the filer, which has each bucket as a directory."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", timeout=PATIENCE)) as connection:
            connection.sock = self.world.connect(port, "127.0.0.1" if port == 8888 else PRIVATE)
            connection.request(method, path, body, headers or {"Accept": "application/json"})
            response = connection.getresponse()
            return response.status, response.read(), response.headers

    def close(self):
        self.server.close()


class Passing(Web):
    def serve(self):
        front = self.server.front
        fault = front.fault(self)
        size = int(self.headers.get("Content-Length", 0))
        self.close_connection = fault in ("down", "cut", "unanswered")
        if fault == "cut":
            self.rfile.read(size // 2)
        if fault in ("down", "cut"):
            return
        body = self.rfile.read(size)
        front.requests.append((self.command, self.path.removeprefix(f"/test/{front.prefix}/"), size))
        if fault == "busy":
            return self.answer(b"<Error><Code>SlowDown</Code></Error>", 503)
        if fault == "slow":
            time.sleep(1.5)
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        # The header is signed, so it stays, and the object that it is about is taken away.
        if fault == "unconditional" and "If-None-Match" in headers:
            front.store.call("DELETE", f"/buckets{self.path}")
        status, answer, given = front.store.call(self.command, self.path, body, headers, port=8333)
        front.received += len(answer)
        if fault != "unanswered":
            kept = {name: value for name, value in given.items() if name not in ("Transfer-Encoding", "Date", "Server")}
            self.answer(answer, status, kept)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = serve


class Front:
    """One way to one prefix of the store. `fault` gets each request, and names what befalls it."""

    def __init__(self, store, prefix):
        self.store, self.prefix, self.url = store, prefix, f"s3://test/{prefix}"
        self.requests, self.received, self.fault = [], 0, lambda _: None
        port = next(ports)
        self.endpoint = f"http://{PRIVATE}:{port}"
        self.server = store.world.start(lambda: Server((PRIVATE, port), Passing))
        self.server.front = self

    def fail(self, fault):
        self.fault = lambda _: fault

    def path(self, key):
        return quote(f"/buckets/test/{self.prefix}/{key}")

    def keys(self, directory=""):
        """With their sizes."""
        status, listing, _ = self.store.call("GET", self.path(directory) + "?limit=100000")
        found = {}
        for entry in (json.loads(listing)["Entries"] or []) if status == 200 else []:
            key = entry["FullPath"].removeprefix(f"/buckets/test/{self.prefix}/")
            found |= self.keys(key + "/") if entry["Mode"] >> 31 else {key: entry["FileSize"]}
        return found

    def read(self, key):
        return self.store.call("GET", self.path(key))[1]

    def write(self, key, data):
        assert self.store.call("PUT", self.path(key), data)[0] == 201

    def delete(self, key):
        assert self.store.call("DELETE", self.path(key) + "?recursive=true")[0] == 204

    def close(self):
        self.store.world.servers.remove(self.server)
        self.server.shutdown()
        self.server.socket.close()


def join(cubby, front, *options, env=KEYS, code=0):
    return cubby("remote", "set", front.url, "--endpoint", front.endpoint, *options, env=env, code=code)


def is_listening(world, address, port):
    with world.inside(socket.socket) as probe:
        return probe.connect_ex((address, port)) == 0
