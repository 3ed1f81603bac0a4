"""Blueprints and environments for tests."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from images import import_root
from support import ROOT, write

BILLING = ROOT / "examples/billing"
PAYMENTS = {"mock": {"mode": "stateful", "openapi": str(BILLING / "payments.yaml")}}
WEB = {"command": "python3 -m http.server 8000", "port": 8000}

# What the official image's entry point does with its variables.
ENTRY_POINT = """#!/bin/sh
set -e
[ "$1" = postgres ] || exec "$@"
if [ "$(id -u)" = 0 ]; then
  mkdir -p "$PGDATA" /var/run/postgresql
  chown app "$PGDATA" /var/run/postgresql
  exec /usr/bin/setpriv --reuid 1000 --regid 1001 --clear-groups "$0" "$@"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  [ -n "$POSTGRES_PASSWORD$POSTGRES_HOST_AUTH_METHOD" ] || { echo "superuser password is not specified"; exit 1; }
  : "${POSTGRES_USER:=postgres}" "${POSTGRES_DB:=$POSTGRES_USER}"
  echo "${POSTGRES_PASSWORD:-unused}" > /tmp/password
  initdb --no-sync --locale=C --username="$POSTGRES_USER" --pwfile=/tmp/password $POSTGRES_INITDB_ARGS
  echo "host all all all ${POSTGRES_HOST_AUTH_METHOD:-scram-sha-256}" >> "$PGDATA/pg_hba.conf"
  echo "listen_addresses = '*'" >> "$PGDATA/postgresql.conf"
  pg_ctl start -o "-c listen_addresses=''"
  [ "$POSTGRES_DB" = postgres ] || psql -U "$POSTGRES_USER" -d postgres -c "CREATE DATABASE $POSTGRES_DB"
  pg_ctl stop -m fast
fi
exec "$@"
"""


def postgres_programs(cubby):
    servers = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    if not servers:
        pytest.skip("the PostgreSQL server is not installed")
    if cubby.status()["single_id"]:
        pytest.skip("PostgreSQL will not run as root, and there are no subordinate ids")
    return servers[-1].parent


def build_postgres_image(cubby, directory):
    """Builds postgres:16 from this machine's PostgreSQL."""
    programs = postgres_programs(cubby)
    files = [programs / name for name in ("postgres", "initdb", "pg_ctl", "psql")] + [Path("/usr/bin/setpriv")]
    files += [programs.parent / "lib" / name for name in ("plpgsql.so", "dict_snowball.so")]
    files += map(Path, set(re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", *files], text=True))))
    root = directory / "root"
    for file in files:
        (root / file.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file.relative_to("/"))
    for shared in (Path("/usr/share/postgresql") / programs.parent.name, Path("/usr/share/zoneinfo/Etc")):
        shutil.copytree(shared, root / shared.relative_to("/"), ignore=shutil.ignore_patterns("man"))
    dockerfile = f"""FROM busybox
COPY root /
COPY --chmod=755 entry.sh /
ENV PATH={programs}:/usr/bin:/bin PGDATA=/var/lib/postgresql/data PG_MAJOR={programs.parent.name}
VOLUME /var/lib/postgresql/data
EXPOSE 5432
ENTRYPOINT ["/entry.sh"]
CMD ["postgres"]"""
    write(directory, {"Dockerfile": dockerfile, "entry.sh": ENTRY_POINT})
    import_root(cubby)
    cubby("image", "build", str(directory), "-t", "postgres:16")


class Environment:
    def __init__(self, cubby, name):
        self.cubby, self.name = cubby, name

    def __call__(self, command, *arguments, **options):
        return self.cubby("env", command, self.name, *arguments, **options)

    def json(self, command, *arguments):
        return json.loads(self(command, *arguments, "--json").stdout)

    def sh(self, service, script, **options):
        return self("exec", service, "--", "sh", "-ec", script, **options).stdout

    def fork(self, name, *options):
        return [Environment(self.cubby, made) for made in self("fork", name, *options).stdout.split()]

    def customers(self, service="app"):
        page = json.loads(self.sh(service, "curl -sSf 'payments/v1/customers?limit=100'"))
        return [customer["name"] for customer in page["data"]]

    def findings(self):
        return {(finding["service"], finding["cause"]): finding for finding in self.json("diagnose")}


def save_blueprint(directory, services):
    write(directory, {"cubby.yaml": yaml.safe_dump({"name": "shop", "services": services}, sort_keys=False)})
    return str(directory / "cubby.yaml")


def create(cubby, directory, services, *options, **run_options):
    done = cubby("env", "create", "--file", save_blueprint(directory, services), *options, **run_options)
    environment = Environment(cubby, done.stdout.strip() or "shop")
    environment.said = done.stderr
    return environment
