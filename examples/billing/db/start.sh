#!/bin/sh
# Runs this machine's PostgreSQL as the official image would, so that the example needs no registry.
set -eu
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
export PGDATA="$HOME/data"
if [ ! -e "$PGDATA/ready" ]; then
  rm -rf "$PGDATA"
  printf '%s\n' "$POSTGRES_PASSWORD" >/tmp/password
  # A fork copies the segment of the log that it writes to, so a small one is quicker.
  initdb --no-sync --wal-segsize=1 --username="$POSTGRES_USER" --pwfile=/tmp/password --auth=scram-sha-256
  rm /tmp/password
  echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
  echo "CREATE DATABASE \"$POSTGRES_DB\"" | postgres --single postgres >/dev/null
  touch "$PGDATA/ready"
fi
exec postgres -h '*' -k /tmp
