"""A mock of a large document, against Prism."""

import contextlib
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from environments import Results, home_with, timed
from harness import BUILD, Comparison, parse_times
from runtimes import one_at_a_time

TOOLS = BUILD.parent / "tools"
# Prints the microseconds of each request, on one connection.
CLIENT = """import http.client, sys, time
connection = http.client.HTTPConnection(sys.argv[1])
for number in range(int(sys.argv[2])):
    began = time.perf_counter_ns()
    connection.request("GET", f"/things{number % 50}/id{number}")
    response = connection.getresponse()
    assert response.status == 200 and b"field19" in response.read()
    print((time.perf_counter_ns() - began) // 1000)"""


def large_document() -> str:
    """4 MB: 500 collections, whose objects have 20 fields and refer to one of 10 shared schemas."""
    schemas: dict[str, Any] = {}
    paths: dict[str, Any] = {}
    kinds = ({"type": "string"}, {"type": "integer", "minimum": 0}, {"enum": ["a", "b"]}, {"type": "boolean"})
    for number in range(500):
        fields = {f"field{at}": kinds[at % 4] | {"description": "What this field means. " * 14} for at in range(20)}
        fields["id"] = {"type": "string"}
        if number >= 10:
            fields["owner"] = {"$ref": f"#/components/schemas/Thing{number % 10}"}
        schemas[f"Thing{number}"] = {"type": "object", "required": ["id"], "properties": fields}
        body = {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/Thing{number}"}}}}
        read = {"responses": {"200": {"description": "It"} | body}}
        parameters = [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}]
        paths[f"/things{number}"] = {"post": read | {"requestBody": body}}
        paths[f"/things{number}/{{id}}"] = {"parameters": parameters, "get": read, "delete": read}
    about = {"openapi": "3.0.3", "info": {"title": "Things", "version": "1"}}
    return json.dumps(about | {"paths": paths, "components": {"schemas": schemas}})


@contextlib.contextmanager
def prism(document: Path) -> Iterator[str]:
    """Gives its address once it has answered."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    program = [f"{TOOLS}/node/bin/node", f"{TOOLS}/prism/node_modules/.bin/prism"]
    command = [*program, "mock", "--host=127.0.0.1", f"--port={port}", "--verboseLevel=silent", str(document)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.01)
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()


def mock(runs: int) -> Results:
    blueprint = "name: bench\nservices: {api: {mock: {openapi: api.json}}, app: }"
    with home_with(blueprint) as (home, file), contextlib.ExitStack() as servers:
        document = Path(file.removeprefix("--file=")).with_name("api.json")
        document.write_text(large_document())
        addresses: list[str] = []

        def ours(count: int, _gap_ms: int) -> list[float]:
            return parse_times(
                home.cubby("env", "exec", "bench", "app", "--", "python3", "-c", CLIENT, "api", str(count))
            )

        def theirs(count: int, _gap_ms: int) -> list[float]:
            command = ["/usr/bin/python3", "-c", CLIENT, addresses[-1], str(count)]
            return parse_times(subprocess.check_output(command, text=True))

        def start_ours() -> None:
            home.cubby("env", "create", file, quiet=True)
            ours(1, 0)

        def start_theirs() -> None:
            addresses.append(servers.enter_context(prism(document)))
            theirs(1, 0)

        our_start = one_at_a_time(tuple, timed(start_ours), lambda: home.cubby("env", "rm", "bench"))
        their_start = one_at_a_time(tuple, timed(start_theirs), servers.close)
        comparison = Comparison(f"a mock of {document.stat().st_size / 1e6:.1f} MB, to its first reply", "Prism", 0.2)
        yield comparison.measure(our_start, their_start, runs=runs // 50, block=3, gap_ms=100).result()

        start_ours()
        start_theirs()
        comparison = Comparison("a request to that mock", "Prism", 0.2)
        yield comparison.measure(ours, theirs, runs=runs * 10, block=500, gap_ms=0).result()
