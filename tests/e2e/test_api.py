"""The HTTP API, held against its OpenAPI document."""

import io
import json
import socket
import tarfile
from urllib.parse import urlencode

import jsonschema
import openapi_spec_validator
import pytest

from images import busybox
from support import ROOT, Connection, eventually

DOCUMENT = json.loads((ROOT / "docs/openapi.json").read_text())
STREAM = "application/vnd.cubby.stream"
INPUT, STDOUT, STDERR, RESULT, GAP, REQUEST, ARCHIVE = range(7)


def conforms(value, name):
    """Stricter than the document: a field that it does not mention is a fault too."""
    schema = DOCUMENT | {"$ref": f"#/components/schemas/{name}", "unevaluatedProperties": False}
    jsonschema.Draft202012Validator(schema).validate(value)
    return value


def frame(kind, payload):
    return bytes([kind]) + len(payload).to_bytes(4) + payload


def read_frame(response):
    header = response.read(5)
    return header[0], response.read(int.from_bytes(header[1:]))


def lines(data):
    return [json.loads(line) for line in data.splitlines()]


def tar(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, contents in members:
            info = tarfile.TarInfo(name)
            info.size = len(contents)
            archive.addfile(info, io.BytesIO(contents))
    return buffer.getvalue()


@pytest.fixture
def files(box):
    def call(method, route, body=None, status=200, **query):
        return box.cubby.api(method, f"{box.path}/{route}?{urlencode(query)}", body, status)

    return call


def test_the_document_is_valid_and_is_the_one_that_is_served(cubby):
    openapi_spec_validator.validate(DOCUMENT)
    assert cubby.api("GET", "/v1/openapi.json") == DOCUMENT


def test_a_sandboxs_life_is_as_documented(cubby):
    conforms(cubby.api("GET", "/v1/daemon"), "Daemon")
    mounts = [{"host": "/usr/share", "guest": "/mnt", "read_only": True}]
    wanted = {"env": {"A": "1"}, "path": ["/mnt"], "mounts": mounts, "limits": {"disk": "1G"}, "ttl_ms": 600000}
    sandbox = conforms(cubby.api("POST", "/v1/sandboxes", conforms(wanted, "NewSandbox"), 201), "Sandbox")
    path = f"/v1/sandboxes/{sandbox['id']}"
    assert cubby.api("GET", "/v1/sandboxes") == [sandbox] == [cubby.api("GET", path)]

    command = {
        "command": ["sh", "-c", "cat; echo $A$B $PWD >&2"],
        "env": {"B": "2"},
        "directory": "/tmp",
        "stdin": {"base64": "/w=="},
    }
    result = conforms(cubby.api("POST", f"{path}/jobs", conforms(command, "Exec")), "Result")
    assert (result["stdout_base64"], result["stderr"]) == ("/w==", "12 /tmp\n")
    assert [conforms(job, "Job")["job"] for job in lines(cubby.api("GET", f"{path}/logs"))] == [result["job"]]
    assert cubby.api("POST", f"{path}/jobs/{result['job']}/attach") == result

    assert cubby.api("POST", f"{path}/stop")["state"] == "stopped"
    cubby.api("DELETE", path, status=204)
    assert conforms(cubby.api("GET", path, status=404), "Error")["error"]["code"] == "not_found"


def test_a_stream_carries_an_archive_then_input_and_output_at_once(cubby):
    request = {"command": ["sh", "-c", "cat greeting; cat >&2; exit 3"], "stdin": True, "sandbox": {"archive": True}}
    connection = Connection(cubby.home)
    connection.request(
        "POST", "/v1/run", headers={"Content-Type": STREAM, "Accept": STREAM, "Transfer-Encoding": "chunked"}
    )
    sock = connection.sock

    def send(kind, payload):
        sock.sendall(b"%x\r\n%s\r\n" % (len(payload) + 5, frame(kind, payload)))

    send(REQUEST, json.dumps(conforms(request, "Run")).encode())
    send(ARCHIVE, tar(("greeting", b"hello")))
    send(ARCHIVE, b"")
    response = connection.getresponse()
    assert read_frame(response) == (STDOUT, b"hello")
    for word in (b"one", b"two"):
        send(INPUT, word)
        assert read_frame(response) == (STDERR, word)
    send(INPUT, b"")
    kind, payload = read_frame(response)
    job = conforms(json.loads(payload), "Job")
    assert (kind, job["exit_code"], job["job"], response.read()) == (RESULT, 3, response.getheader("Cubby-Job"), b"")


def test_a_detached_job_takes_input_by_request_and_attach_can_skip_ahead(box):
    job = box.cubby.api("POST", f"{box.path}/jobs", {"command": ["cat"], "stdin": True, "detach": True}, 202)
    path = f"{box.path}/jobs/{job['job']}"
    box.cubby.api("POST", f"{path}/input", b"first ", 204)
    box.cubby.api("POST", f"{path}/input?close=true", b"second", 204)
    assert box.cubby.api("POST", f"{path}/attach?offset=3")["stdout"] == "st second"
    assert "has ended" in box.cubby.api("POST", f"{path}/input", b"late", 409)["error"]["message"]


def test_one_connection_serves_many_requests(box):
    connection = Connection(box.cubby.home)
    sockets = set()
    for number in range(5):
        connection.request("POST", f"{box.path}/jobs", json.dumps({"command": ["echo", str(number)]}))
        sockets.add(connection.sock)
        assert json.load(connection.getresponse())["stdout"] == f"{number}\n"
    assert len(sockets) == 1


@pytest.mark.every_user
def test_files_can_be_written_read_listed_moved_and_removed(box, files):
    data = bytes(range(256)) * 20000
    files("PUT", "files", data, 204, path="a dir/ü&?.bin", mode="600")
    assert files("GET", "files", path="/workspace/a dir/ü&?.bin") == data
    box.sh("ln -s 'a dir' link; touch \"$(printf 'a dir/\\377')\"")
    listed = [conforms(entry, "File") for entry in lines(files("GET", "files/list", path="link"))]
    assert [(entry["name"], entry["size"], entry["mode"]) for entry in listed] == [
        ("ü&?.bin", len(data), "0600"),
        ("\ufffd", 0, "0644"),
    ]
    link = conforms(files("GET", "files/stat", path="link"), "File")
    assert (link["type"], link["target"], link["leads_to_directory"]) == ("symlink", "a dir", True)

    files("POST", "files/mkdir", status=204, path="/tmp/x/y")
    files("POST", "files/move", status=204, path="a dir", to="/usr/local/moved")  # to another file system
    assert files("GET", "files", path="/usr/local/moved/ü&?.bin") == data
    files("DELETE", "files", status=409, path="/usr/local/moved")
    files("DELETE", "files", status=204, path="/usr/local/moved", recursive="true")
    assert box.sh("ls -A /workspace /tmp/x; ls -A /usr/local | grep -e moved -e cubby || true").split() == [
        "/tmp/x:",
        "y",
        "/workspace:",
        "link",
    ]


def test_file_operations_stay_in_the_sandbox_and_never_hang(box, files, workdir):
    (workdir / "secret").write_text("host")
    box.sh(f"ln -s {workdir}/secret link; mkfifo fifo")
    files("GET", "files", status=404, path="link")
    files("GET", "files", status=404, path=f"../../../..{workdir}/secret")
    for path in ("fifo", "/dev/zero", "/tmp"):
        files("GET", "files", status=400, path=path)
        files("PUT", "files", b"x", 400, path=path)
    assert "leads out" in files("PUT", "archive", tar(("../escaped", b"x")), 400, path="/workspace")["error"]["message"]
    assert (
        "cannot read the tar" in files("PUT", "archive", b"not a tar" * 100, 400, path="/workspace")["error"]["message"]
    )


def test_a_file_operation_can_act_as_a_user(box, files):
    if box.cubby.status()["single_id"]:
        pytest.skip("there are no subordinate ids")
    files("PUT", "files", b"x", 204, path="mine", user="user")
    assert files("GET", "files/stat", path="mine")["uid"] == 1000
    files("GET", "files", status=403, path="/etc/shadow", user="user")


@pytest.mark.parametrize("route", ["files?path=file", "archive?path=."])
def test_an_upload_that_is_cut_short_changes_nothing(box, route):
    box.sh("echo old > file")
    connection = Connection(box.cubby.home)
    connection.request(
        "PUT", f"{box.path}/{route}", tar(("file", b"new" * 100000))[:200000], {"Content-Length": "999999"}
    )
    eventually(lambda: len(box.sh("ls -A").split()) == 2, "the upload to begin")
    connection.close()
    eventually(lambda: box.sh("ls -A") == "file\n", "the upload to be discarded")
    assert box.sh("cat file") == "old\n"


def test_archives_pass_to_and_from_other_tar_programs(files):
    members = [("ünï/cödé", b"one"), ("e\u0301", b"two"), ("long/" * 40 + "name", b"three")]
    files("PUT", "archive", tar(*members), 204, path="new/dir")
    with tarfile.open(fileobj=io.BytesIO(files("GET", "archive", path="new/dir"))) as archive:
        found = [(member.name, archive.extractfile(member).read()) for member in archive if member.isfile()]
    assert sorted(found) == sorted((f"dir/{name}", contents) for name, contents in members)


def test_a_watch_reports_changes_until_its_client_leaves(box):
    with box.cubby.request("GET", f"{box.path}/files/watch?path=/workspace&recursive=true") as response:

        def await_event(event, path):
            while conforms(json.loads(response.readline()), "FileEvent") != {"event": event, "path": path}:
                pass

        await_event("ready", "")
        box.sh("mkdir -p a/b; touch a/b/file")
        await_event("created", "a/b/file")
        box.sh("mv a c")
        await_event("removed", "a")
        await_event("created", "c/b/file")
        box.sh("echo x >> c/b/file; chmod 600 c/b/file")
        await_event("written", "c/b/file")
        await_event("attributes", "c/b/file")
        assert box.count("cubby-guest") == 3
    eventually(lambda: box.count("cubby-guest") == 2, "the watch to end")


BAD_BODIES = [
    ('{"command": ["true"', 400, "not valid JSON"),
    (b'{"command": ["\xff"]}', 400, "not valid JSON"),
    ("[]", 400, "must be a JSON object"),
    ("", 400, "'command' is missing"),
    ({"command": "true"}, 400, "'command' must be an array"),
    ({"command": []}, 400, "command is empty"),
    ({"command": ["true", 1]}, 400, "'command[1]' must be a string"),
    ({"command": ["a\0b"]}, 400, "zero byte"),
    ({"command": ["true", "x" * 200000]}, 413, "an argument has 200000 bytes"),
    ({"command": ["true", *["x" * 100000] * 11]}, 413, "over the limit of 1 MiB"),
    ({"command": ["true"], "timeout": 1}, 400, "unknown field 'timeout'"),
    ({"command": ["true"], "timeout_ms": -1}, 400, "'timeout_ms' must be a whole number"),
    ({"command": ["true"], "env": {"A=B": "c"}}, 400, "not a variable's name"),
    ({"command": ["true"], "sandbox": {"limits": {"memroy": 1}}}, 400, "'sandbox.limits.memroy'"),
    ({"command": ["true"], "sandbox": {"limits": {"disk": "big"}}}, 400, "sandbox.limits.disk: 'big'"),
    ({"command": ["true"], "sandbox": {"mounts": [{"host": "x", "guest": "/x"}]}}, 400, "must be absolute"),
    ({"command": ["true"], "sandbox": {"archive": True}}, 400, STREAM),
    ("[" * 100000, 413, "nested more than 32"),
    (" " * 5_000_000, 413, "over the limit of 4 MiB"),
]


@pytest.mark.parametrize(("body", "status", "cause"), BAD_BODIES, ids=[case[2] for case in BAD_BODIES])
def test_a_bad_body_gets_an_error_that_names_the_cause(cubby, body, status, cause):
    assert cause in conforms(cubby.api("POST", "/v1/run", body, status), "Error")["error"]["message"]
    assert cubby.names() == []


def test_a_large_command_that_is_within_the_limits_runs(box):
    command = ["sh", "-c", 'echo "$*" | wc -c', "sh", *["x" * 99999] * 10]
    assert box.cubby.api("POST", f"{box.path}/jobs", {"command": command})["stdout"] == "1000000\n"


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (b"GET /v1/nothing HTTP/1.1\r\n\r\n", 404),
        (b"PATCH /v1/sandboxes HTTP/1.1\r\n\r\n", 405),
        (b"GET /v1/sandboxes?x=1 HTTP/1.1\r\n\r\n", 400),
        (b"GET /v1/sandboxes/%zz HTTP/1.1\r\n\r\n", 400),
        (b"GET /v1/daemon HTTP/1.1\r\nX: " + b"x" * 40000 + b"\r\n\r\n", 413),
        (
            b"POST /v1/run HTTP/1.1\r\nContent-Type: "
            + STREAM.encode()
            + b"\r\nContent-Length: 5\r\n\r\n\5\xff\xff\xff\xff",
            413,
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_a_json_error(cubby, request_bytes, status):
    connection = Connection(cubby.home)
    connection.connect()
    connection.sock.sendall(request_bytes)
    connection.sock.shutdown(socket.SHUT_WR)
    head, _, body = connection.sock.makefile("rb").read().partition(b"\r\n\r\n")
    assert int(head.split()[1]) == status
    conforms(json.loads(body), "Error")


def test_images_and_their_progress_are_as_documented(cubby):
    image = conforms(cubby.api("POST", "/v1/images/import?name=team/base", busybox()), "Image")
    assert cubby.api("GET", "/v1/images/team%2Fbase") == image
    assert image in cubby.api("GET", "/v1/images")
    wanted = conforms(
        {"name": "built", "dockerfile": "FROM team/base\nRUN echo out; exit $CODE", "no_cache": True}, "Build"
    )
    assert cubby.api("POST", "/v1/images/plan", {"dockerfile": wanted["dockerfile"]}) == {
        "images": ["team/base:latest"]
    }
    stream = cubby.api("POST", "/v1/images/build", wanted, headers={"Accept": "application/x-ndjson"})
    events = [conforms(event, "Progress") for event in lines(stream)]
    assert [event["event"] for event in events] == ["status", "status", "output", "result"]
    wanted["dockerfile"] = wanted["dockerfile"].replace("$CODE", "3")
    assert cubby.api("POST", "/v1/images/build", wanted, 409)["error"]["message"].endswith("its output ends: out\n")
    run = conforms({"entrypoint": ["echo"], "sandbox": {"image": "built"}}, "Run")
    assert cubby.api("POST", "/v1/run", run)["stdout"] == "\n"
    cubby.api("POST", "/v1/sandboxes", {"image": "built", "dependencies": "none"}, 404)
    cubby.api("DELETE", "/v1/images/built", status=204)


def test_documents_keys_and_volumes_are_as_documented(fresh):
    fresh.status()
    stored = conforms(fresh.api("PUT", "/v1/state/agent/a%2Fb?if_version=0", b"\xff"), "Document")
    assert fresh.api("GET", "/v1/state/agent") == [stored]
    read = fresh.api("GET", "/v1/state/agent/a%2Fb", headers={"Accept": "application/json"})
    assert conforms(read, "Document") == stored | {"value": "\ufffd", "value_base64": "/w=="}
    conforms(fresh.api("DELETE", "/v1/state/agent/a%2Fb?if_version=7", status=409), "Error")
    conforms(fresh.api("POST", "/v1/volumes", {"name": "data"}, 201), "Volume")

    wanted = {"name": "box", "space": "agent", "volumes": [{"name": "data", "guest": "/data"}], "labels": {"a": "b"}}
    sandbox = conforms(fresh.api("POST", "/v1/sandboxes", conforms(wanted, "NewSandbox"), 201), "Sandbox")
    assert wanted.items() <= sandbox.items()
    assert [conforms(one, "Volume")["sandboxes"] for one in fresh.api("GET", "/v1/volumes")] == [["box"]]
    assert fresh.api("GET", "/v1/state") == [{"space": "agent", "sandboxes": ["box"]}]
    command = conforms({"command": ["touch", "file"], "key": "once"}, "Exec")
    for _ in range(2):
        assert conforms(fresh.api("POST", "/v1/sandboxes/box/jobs", command), "Result")["key"] == "once"
