"""GET /invoices lists the invoices, and POST /invoices/ID/pay charges one."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def query(sql: str, **values: str) -> list[dict[str, Any]]:
    """Through psql, so that the example needs no package. It quotes each :'name'."""
    command = ["psql", os.environ["DATABASE_URL"], "-qAtX", "--set=ON_ERROR_STOP=1"]
    command += [f"--set={name}={value}" for name, value in values.items()]
    whole = f"WITH result AS ({sql}) SELECT coalesce(json_agg(result), '[]') FROM result"
    return list(json.loads(subprocess.check_output(command, input=whole, text=True)))


def pay(number: str) -> tuple[int, object]:
    unpaid = query("SELECT * FROM invoices WHERE id = :'id' AND charge IS NULL", id=number)
    if not unpaid:
        return 404, {"error": "there is no such unpaid invoice"}
    form = {"customer": unpaid[0]["customer"], "amount": unpaid[0]["cents"], "metadata[invoice]": number}
    try:
        url = os.environ["PAYMENTS_URL"] + "/v1/charges"
        with urllib.request.urlopen(url, urllib.parse.urlencode(form).encode()) as response:
            charge = json.load(response)["id"]
    except urllib.error.HTTPError as error:
        return 502, {"error": f"the payment failed with status {error.code}"}
    return 200, query("UPDATE invoices SET charge = :'charge' WHERE id = :'id' RETURNING *", charge=charge, id=number)[
        0
    ]


class Handler(BaseHTTPRequestHandler):
    def reply(self, status: int, value: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode() + b"\n")

    def do_GET(self) -> None:
        self.reply(200, query("SELECT * FROM invoices ORDER BY id"))

    def do_POST(self) -> None:
        found = re.fullmatch(r"/invoices/(\d{1,9})/pay", self.path)
        self.reply(*(pay(found[1]) if found else (404, {"error": "there is no such route"})))


ThreadingHTTPServer(("", 8000), Handler).serve_forever()
