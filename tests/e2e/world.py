"""A network of the test's own, with no way out. Addresses in 192.0.2.0/24 stand for public hosts there."""

import contextlib
import ctypes
import os
import socket
import socketserver
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from support import PATIENCE, SYSTEM_PATH

PUBLIC, OTHER_PUBLIC, PRIVATE, OWN, NAME_SERVER = "192.0.2.10", "192.0.2.20", "10.9.0.1", "198.51.100.7", "192.0.2.53"
API_URL = "https://api.test:7443"
CLONE_NEWNET = 0x40000000


def make_certificate(directory, name, hosts):
    """One that signs itself. Returns the paths of it and of its key."""
    paths = directory / f"{name}.pem", directory / f"{name}.key"
    names = ",".join(("IP:" if host[0].isdigit() else "DNS:") + host for host in hosts)
    options = ["-subj", f"/CN={name}", "-addext", f"subjectAltName={names}", "-out", paths[0], "-keyout", paths[1]]
    kind = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    options += ["-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run(["openssl", "req", *kind, *options], check=True, capture_output=True)
    return paths


class Web(BaseHTTPRequestHandler):
    """Notes each request, and calls what `server.pages` has for its path, or sends it if that is bytes."""

    protocol_version = "HTTP/1.1"

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = []
        while size := int(self.rfile.readline(), 16):
            parts.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(parts)

    def answer(self, body=b"", status=200, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def serve(self):
        self.body = self.read_body()
        self.server.requests.append({"path": self.path, "headers": self.headers, "body": self.body, "from": self})
        page = self.server.pages.get(self.path.partition("?")[0], self.server.pages.get("*"))
        if self.server.login not in (None, self.headers["Authorization"]):
            self.answer(status=401, headers={"WWW-Authenticate": 'Basic realm="test"'})
        elif callable(page):
            page(self)
        else:
            self.answer(page or b"", 404 if page is None else 200, {"Content-Type": "text/html"})

    do_GET = do_HEAD = do_POST = do_PUT = do_CONNECT = serve

    def log_message(self, *_):
        pass


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 4096

    def __init__(self, address, handler, certificate=None):
        super().__init__(address, handler)
        self.pages, self.requests, self.login, self.context = {"/": b"hello\n"}, [], None, None
        if certificate:
            self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.context.load_cert_chain(*certificate)

    def finish_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            if not self.context:
                return super().finish_request(request, address)
            with self.context.wrap_socket(request, server_side=True) as wrapped:
                return super().finish_request(wrapped, address)


class Names(socketserver.BaseRequestHandler):
    def handle(self):
        query, replies = self.request
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        self.server.world.lookups.append(name := ".".join(labels))
        names = self.server.world.names
        address = names.get(name, names.get("*." + name.partition(".")[2]))
        has_answer = address is not None and query[at + 1 : at + 3] == b"\0\1"
        reply = (
            query[:2] + bytes([0x81, 0x80 if address else 0x83, 0, 1, 0, has_answer, 0, 0, 0, 0]) + query[12 : at + 5]
        )
        if has_answer:
            reply += b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(address)
        replies.sendto(reply, self.client_address)


class World:
    def __init__(self, directory):
        self.directory, self.servers, self.lookups = directory, [], []
        self.names = {"api.test": PUBLIC, "other.test": OTHER_PUBLIC, "inner.test": PRIVATE}
        hosts = ["api.test", "*.api.test", "other.test", "inner.test", "localhost", "127.0.0.1", "*.apps.test"]
        self.certificate = make_certificate(directory, "world", hosts)
        (directory / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\n")
        (directory / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
        script = f"""
            ip link set lo up
            ip address add {OWN}/32 dev lo
            for hosts in 192.0.2.0/24 10.9.0.0/16; do ip route add local $hosts dev lo; done
            for file in resolv.conf nsswitch.conf; do mount --bind $file /etc/$file; done
            echo ready; read -r _
        """
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = ["unshare", "--net", "--mount", "sh", "-ec", script]
        self.holder = subprocess.Popen(command, cwd=directory, env={"PATH": SYSTEM_PATH}, **streams)
        assert self.holder.stdout.readline() == "ready\n"
        self.enter = ["nsenter", "--net", "--mount", "--target", str(self.holder.pid)]
        assert os.readlink(f"/proc/{self.holder.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        assert len(Path(f"/proc/{self.holder.pid}/net/route").read_text().splitlines()) <= 1
        self.start(lambda: socketserver.UDPServer((NAME_SERVER, 53), Names)).world = self

    def inside(self, work):
        """Runs it on a thread that is in this network. A socket stays where it was made."""

        def run():
            with open(f"/proc/{self.holder.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return work()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(run).result()

    def start(self, make):
        self.servers.append(server := self.inside(make))
        self.inside(lambda: threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start())
        return server

    def web(self, address=PUBLIC, port=80, *, certificate=None):
        certificate = certificate or (self.certificate if port % 1000 == 443 else None)
        return self.start(lambda: Server((address, port), Web, certificate))

    def tcp(self, port, serve, address=PUBLIC):
        """Calls `serve` with each connection's socket."""
        return self.start(lambda: Server((address, port), lambda connection, *_: serve(connection)))

    def connect(self, port, address="127.0.0.1"):
        return self.inside(lambda: socket.create_connection((address, port), PATIENCE))

    def run(self, *command, **options):
        options = {"capture_output": True, "text": True, "timeout": PATIENCE * 2} | options
        return subprocess.run([*self.enter, *command], env={"PATH": SYSTEM_PATH}, **options)

    def curl(self, *arguments):
        """The status and the body."""
        done = self.run("curl", "-s", "--cacert", self.certificate[0], "-w", "%{http_code}", *arguments)
        return int(done.stdout[-3:]), done.stdout[:-3]

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.socket.close()
        self.holder.communicate()


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))
