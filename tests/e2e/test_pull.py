"""An image comes whole from a registry, or not at all."""

import base64
import json
import os
import pty
import socket
import subprocess
import threading
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from images import (
    OCI,
    Image,
    assert_same_files,
    basic,
    busybox,
    describe,
    digest,
    entry,
    files_of,
    host,
    push,
    real_registry,
    serve,
    tar,
    tool,
    unpacked_by_umoci,
)
from support import PATIENCE, Box, Cubby, eventually, size_of
from world import OTHER_PUBLIC, PRIVATE, PUBLIC, make_certificate

# The password is "secret".
HTPASSWD = "me:$2b$04$fTdtHYBsGKeEsbnxf8m2KeXoLawoGDOB7pvgXYUTE5MuCTrnyVeP."


def hello(word="hello"):
    return Image(
        busybox(), tar(entry("word", word.encode()), entry("noise", os.urandom(300_000))), Cmd=["cat", "/word"]
    )


def log_in(cubby, directory, config):
    (directory / "config.json").write_text(json.dumps(config))
    cubby.env["DOCKER_CONFIG"] = str(directory)


def requests_for(server, path):
    return [request for request in server.requests if request["path"] == path]


@pytest.fixture
def registry(world):
    return world.web(port=443)


@pytest.mark.parametrize(
    "options", [["--format=v2s2"], ["--dest-compress-format=zstd", "--dest-compress"]], ids=["docker", "zstd"]
)
def test_debian_is_pulled_from_a_real_registry_on_loopback(world, online, workdir, needs, options):
    needs("skopeo", "umoci")
    layout = Image(tool("debian.tar").read_bytes(), compress=bytes, kind="", Cmd=["cat", "/etc/os-release"]).save(
        workdir / "layout"
    )
    with real_registry(world, address="127.0.0.1:5000"):
        push(world, f"oci:{layout}", "localhost:5000/library/debian:stable", *options)
        done = online("run", "--image", "localhost:5000/library/debian:stable")
    assert ("ID=" in done.stdout, "pulling localhost:5000/library/debian:stable" in done.stderr) == (True, True)
    assert_same_files(
        files_of(online, "localhost:5000/library/debian:stable"), describe(unpacked_by_umoci(layout, workdir / "root"))
    )


def test_tags_digests_and_indexes_lead_to_this_machines_image(world, online, workdir, needs):
    needs("skopeo")
    ours, foreign = hello(), Image(tar(entry("f")), arch="riscv64")
    listed = [image.manifest() | {"platform": image.platform} for image in (foreign, ours)]
    index = Image()
    index.blobs |= ours.blobs | foreign.blobs
    top = index.add(
        "index.v1+json",
        json.dumps({"schemaVersion": 2, "mediaType": OCI + "index.v1+json", "manifests": listed}).encode(),
    )
    index.manifest = lambda: top
    with real_registry(world):
        push(world, f"oci:{index.save(workdir / 'all')}", "api.test/team/app", "--all", "--preserve-digests")
        push(world, f"oci:{foreign.save(workdir / 'foreign')}", "api.test/team/app:foreign")
        pulled = online.json("image pull", "api.test/team/app")
        assert (pulled["name"], pulled["digest"]) == ("api.test/team/app:latest", top["digest"])
        assert online("run", "--image", f"api.test/team/app@{listed[1]['digest']}").stdout == "hello"
        assert "is for 'linux/riscv64'" in online("image", "pull", "api.test/team/app:foreign", code=1).stderr
        assert "manifest unknown" in online("image", "pull", "api.test/team/app:none", code=1).stderr
        push(world, f"oci:{hello('newer').save(workdir / 'newer')}", "api.test/team/app")
        assert online("run", "--image", f"api.test/team/app@{top['digest']}").stdout == "hello"
        assert "cached" in online("image", "pull", "api.test/team/app").stderr
    assert online("run", "--image", "api.test/team/app").stdout == "newer"


def test_basic_auth_takes_dockers_config_file_and_its_helpers(world, online, workdir, needs):
    needs("skopeo")
    (workdir / "htpasswd").write_text(HTPASSWD)
    helper = workdir / "docker-credential-test"
    helper.write_text(
        """#!/bin/sh\n[ "$1 $(cat)" = 'get api.test' ] && echo '{"Username": "me", "Secret": "secret"}'\n"""
    )
    helper.chmod(0o755)
    online.env["PATH"] += f":{workdir}"
    with real_registry(world, {"auth": {"htpasswd": {"realm": "test", "path": str(workdir / "htpasswd")}}}):
        push(world, f"oci:{hello().save(workdir / 'layout')}", "api.test/app", "--dest-creds=me:secret")
        assert "needs a login" in online("image", "pull", "api.test/app", code=1).stderr
        log_in(online, workdir, {"auths": {"api.test": {"auth": basic("me", "wrong")}}})
        assert "login is wrong" in online("image", "pull", "api.test/app", code=1).stderr
        for config in (
            {"auths": {"https://api.test/v1/": {"auth": basic("me", "secret")}}},
            {"credsStore": "test", "auths": {"api.test": {}}},
            {"credsStore": "missing", "credHelpers": {"api.test": "test"}},
        ):
            log_in(online, workdir, config)
            online("image", "pull", "api.test/app")
    online("daemon", "stop")
    assert subprocess.run(["grep", "-rl", basic("me", "secret"), online.home]).returncode == 1


def test_a_token_server_is_asked_with_the_login_or_the_identity_token(world, online, workdir, needs):
    needs("skopeo")
    certificate, key = workdir / "signer.pem", workdir / "signer.key"
    host(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=signer",
        "-out",
        certificate,
        "-keyout",
        key,
    )

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    def issue(request):
        asked = parse_qs(request.body.decode() or urlsplit(request.path).query)
        if request.headers["Authorization"] != "Basic " + basic("me", "secret") and asked.get("refresh_token") != [
            "a&b"
        ]:
            return request.answer(status=401)
        access = [
            {"type": "repository", "name": scope.split(":")[1], "actions": scope.split(":")[2].split(",")}
            for scope in asked.get("scope", [])
        ]
        header = {"alg": "RS256", "x5c": ["".join(certificate.read_text().splitlines()[1:-1])]}
        claims = {"iss": "signer", "aud": asked["service"][0], "exp": int(time.time()) + 600, "access": access}
        text = b".".join(encode(json.dumps(part).encode()) for part in (header, claims))
        token = text + b"." + encode(host("openssl", "dgst", "-sha256", "-sign", key, input=text, text=False))
        request.answer(json.dumps({"access_token" if request.body else "token": token.decode()}).encode())

    world.web(OTHER_PUBLIC, 443).pages["/token"] = issue
    token = {
        "realm": "https://other.test/token",
        "service": "test",
        "issuer": "signer",
        "rootcertbundle": str(certificate),
    }
    with real_registry(world, {"auth": {"token": token}}):
        push(world, f"oci:{hello().save(workdir / 'layout')}", "api.test/app", "--dest-creds=me:secret")
        assert "needs a login" in online("image", "pull", "api.test/app", code=1).stderr
        for login in ({"auth": basic("me", "secret")}, {"identitytoken": "a&b"}):
            log_in(online, workdir, {"auths": {"api.test": login}})
            online("image", "pull", "api.test/app")
    assert online("run", "--image", "api.test/app").stdout == "hello"


def test_a_short_name_goes_to_the_configured_mirror(online, registry):
    online.configure("images:\n  mirror: https://api.test\n")
    serve(registry, "library/hello", hello())
    serve(registry, "team/hello", hello("team"), "v1")
    assert [online("run", "--image", name).stdout for name in ("hello", "team/hello:v1")] == ["hello", "team"]
    assert [image["name"] for image in online.json("image ls")] == ["hello:latest", "team/hello:v1"]


def test_a_redirect_is_followed_without_the_login(world, online, workdir, registry):
    image, storage = hello(), world.web(OTHER_PUBLIC, 443)
    path = serve(registry, "app", image)[1]
    storage.pages["/blob"] = registry.pages[path]
    registry.pages[path] = lambda request: request.answer(
        status=307, headers={"Location": "https://other.test/blob?s=1"}
    )
    registry.login = "Basic " + basic("me", "secret")
    log_in(online, workdir, {"auths": {"api.test": {"auth": basic("me", "secret")}}})
    assert online("run", "--image", "api.test/app").stdout == "hello"
    assert [(one["path"], one["headers"]["Authorization"]) for one in storage.requests] == [("/blob?s=1", None)]


def in_ranges(data, then):
    """A page that sends up to 100,000 bytes from where it is asked to, and calls `then` if that is not all."""

    def page(request):
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        request.answer(data[start : start + 100_000], 206 if start else 200, {"Content-Length": len(data) - start})
        if start + 100_000 < len(data):
            then()
            request.close_connection = True

    return page


def test_a_cut_download_goes_on_from_where_it_was(online, registry):
    path = serve(registry, "app", hello())[1]
    registry.pages[path] = in_ranges(registry.pages[path], lambda: None)
    assert "trying again" in online("image", "pull", "api.test/app").stderr
    ranges = [request["headers"]["Range"] for request in requests_for(registry, path)]
    assert ranges == [None, "bytes=100000-", "bytes=200000-", "bytes=300000-"]


@pytest.mark.parametrize("ending", ["daemon killed", "daemon stopped", "client killed"])
def test_a_pull_that_is_ended_leaves_no_image_and_the_next_goes_on(online, registry, ending):
    path, release = serve(registry, "app", hello())[1], threading.Event()
    registry.pages[path] = in_ranges(registry.pages[path], release.wait)
    downloads = online.home / "images/downloads"
    with online.popen("image", "pull", "api.test/app") as client:
        eventually(
            lambda: subprocess.run(["find", downloads, "-size", "100000c"], capture_output=True).stdout, "a part"
        )
        {"daemon killed": online.kill_daemon, "daemon stopped": lambda: online("daemon", "stop")}.get(
            ending, client.kill
        )()
        assert client.wait() != 0
    assert online.json("image ls") == []
    release.set()
    assert online("run", "--image", "api.test/app").stdout == "hello"
    assert [request["headers"]["Range"] for request in requests_for(registry, path)][:2] == [None, "bytes=100000-"]
    assert list(downloads.iterdir()) == []
    online("fsck")


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_registry_is_asked_again(online, registry, status):
    serve(registry, "app", hello())
    manifest, path = registry.pages["/v2/app/manifests/latest"], "/v2/app/manifests/latest"
    registry.pages[path] = lambda request: request.answer(
        manifest, status if len(registry.requests) < 3 else 200, {"Retry-After": 0}
    )
    assert online("image", "pull", "api.test/app").stderr.count(f"answered {status}; trying again") == 2


FAULTS = {
    "flipped": (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "wrong digest"),
    "short": (lambda data: data[:1000], "wrong digest"),
    "long": (lambda data: data + bytes(1 << 22), "more than the"),
    "missing": (lambda _: None, "does not have it (404)"),
    "refused": (lambda _: lambda request: request.answer(status=401), "refuses access (401)"),
    "limited": (lambda _: lambda request: request.answer(status=429, headers={"Retry-After": 3600}), "try again in 1h"),
    "cut": (lambda _: lambda request: request.connection.shutdown(socket.SHUT_RDWR), "broke"),
    "loop": (
        lambda _: lambda request: request.answer(status=302, headers={"Location": request.path}),
        "redirects more",
    ),
    "file": (
        lambda _: lambda request: request.answer(status=302, headers={"Location": "file:///dev/zero"}),
        "must start with",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_a_layer_is_named_and_leaves_the_old_image(online, registry, fault):
    serve(registry, "app", hello("old"))
    online("image", "pull", "api.test/app")
    path, (spoil, complaint) = serve(registry, "app", hello("new"))[1], FAULTS[fault]
    good, registry.pages[path] = registry.pages[path], spoil(registry.pages[path])
    error = online("image", "pull", "api.test/app", code=1).stderr.splitlines()[-1]
    assert (complaint in error, path.split("/")[-1] in error) == (True, True), error
    assert online("run", "--image", "api.test/app").stdout == "old"
    assert size_of(online.home / "images/downloads") < 1 << 20
    registry.pages[path] = good
    online("image", "pull", "api.test/app")
    assert online("run", "--image", "api.test/app").stdout == "new"


def test_every_digest_on_the_way_is_checked(online, registry):
    image, other = hello(), hello("other")
    serve(registry, "manifest", image, digest(b"asked for"))
    serve(registry, "config", image)
    registry.pages[f"/v2/config/blobs/{image.config['digest']}"] = other.blobs[other.config["digest"]]
    image.layers[1], image.blobs = other.layers[1], image.blobs | other.blobs
    serve(registry, "layer", image)
    for name in (f"manifest@{digest(b'asked for')}", "config", "layer"):
        assert "wrong digest" in online("image", "pull", f"api.test/{name}", code=1).stderr
    assert online.json("image ls") == []


def test_layers_come_in_parallel_and_two_pulls_at_once_fetch_each_once(online, registry):
    layers = [tar(entry(str(number), os.urandom(1000))) for number in range(4)]
    paths = serve(registry, "one", Image(*layers[:3])) + serve(registry, "two", Image(*layers))
    together = threading.Barrier(3)

    def page(request, data):
        together.wait(PATIENCE)
        eventually(
            lambda: sum(f"/blobs/{config}" in one["path"] for one in registry.requests for config in configs) == 3,
            "all pulls",
        )
        request.answer(data)

    configs = [Image(*part).config["digest"] for part in (layers[:3], layers)]
    for path in paths[:6]:
        registry.pages[path] = lambda request, data=registry.pages[path]: page(request, data)
    online.status()
    clients = [online.popen("image", "pull", f"api.test/{name}") for name in ("one", "one", "two")]
    assert [(client.communicate(), client.returncode)[1] for client in clients] == [0, 0, 0]
    assert sum(request["path"] in paths for request in registry.requests) == 4


def test_a_terminal_gets_progress_bars(online, registry):
    path, release = serve(registry, "app", hello())[1], threading.Event()
    registry.pages[path] = in_ranges(registry.pages[path], release.wait)
    terminal, theirs = pty.openpty()
    with online.popen("image", "pull", "api.test/app", stderr=theirs) as client:
        shown = b""
        while b"downloading  [=======    " not in shown:
            shown += os.read(terminal, 4096)
        release.set()
        assert client.stdout.read() == b"api.test/app:latest\n"
    os.close(terminal)
    os.close(theirs)


def test_only_loopback_and_named_registries_may_lack_tls_and_none_may_have_a_bad_certificate(world, online, workdir):
    online.configure("images:\n  insecure: [other.test:5000]\n")
    for address in (PUBLIC, OTHER_PUBLIC):
        serve(world.web(address, 5000), "app", hello())
    serve(world.web(port=443, certificate=make_certificate(workdir, "stranger", ["api.test"])), "app", hello())
    online("image", "pull", "other.test:5000/app")
    assert "images.insecure" in online("image", "pull", "api.test:5000/app", code=1).stderr
    assert "not trusted" in online("image", "pull", "api.test/app", code=1).stderr
    assert "cannot connect" in online("image", "pull", "api.test:5001/app", code=1).stderr


def test_a_key_has_its_own_images_and_reaches_no_private_registry(world, online, registry):
    online.configure(f"api:\n  listen: {PUBLIC}:7080\nimages:\n  max_size: 6M\n")
    remote = Cubby(online.program, online.home, online.wrapper)
    remote.env |= {"CUBBY_URL": f"http://{PUBLIC}:7080", "CUBBY_API_KEY": online("key", "create", "dev").stdout.strip()}
    image, inner = Image(tar(entry("f", os.urandom(4 << 20)))), world.web(PRIVATE, 443)
    (path,) = serve(registry, "app", image)
    serve(inner, "app", image)
    online("image", "pull", "inner.test/app")
    inner.requests.clear()
    assert (remote.json("image ls"), "private" in remote("image", "pull", "inner.test/app", code=1).stderr) == (
        [],
        True,
    )
    data, registry.pages[path] = (
        registry.pages[path],
        lambda request: request.answer(status=302, headers={"Location": "https://inner.test/"}),
    )
    assert "private" in remote("image", "pull", "api.test/app", code=1).stderr, "a digest alone must get nobody a layer"
    assert inner.requests == []
    registry.pages[path] = data
    remote("image", "pull", "api.test/app")
    serve(registry, "more", image)
    assert "limit is 6" in remote("image", "pull", "api.test/more", code=1).stderr
    online("key", "rm", "dev", "--purge")
    remote.env["CUBBY_API_KEY"] = online("key", "create", "dev").stdout.strip()
    assert remote.json("image ls") == []


def test_the_api_pulls_on_first_use(online, registry):
    serve(registry, "app", hello())
    online.status()
    assert online.api("POST", "/v1/run", {"sandbox": {"image": "api.test/app"}})["stdout"] == "hello"
    assert Box(online, "box", "--image", "api.test/app").sh("cat /word") == "hello"
