# shellcheck shell=bash
# What the scripts share. Setting up never reads stdin or writes to stdout: those belong to the program that follows.
set -euo pipefail

ROOT=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
VENV=$ROOT/build/venv

# shellcheck source=scripts/lib/packages.sh
source "$ROOT/scripts/lib/packages.sh"
# shellcheck source=scripts/lib/images.sh
source "$ROOT/scripts/lib/images.sh"
# shellcheck source=scripts/lib/clients.sh
source "$ROOT/scripts/lib/clients.sh"
# shellcheck source=scripts/lib/fleet.sh
source "$ROOT/scripts/lib/fleet.sh"

say() {
  echo "scripts/${0##*/}: $*" >&2
}

usage() {
  echo "Usage: scripts/${0##*/} $*" >&2
  exit 2
}

# locked DIRECTORY COMMAND...: the command does not inherit the lock, so nothing that it leaves running can hold it.
locked() {
  mkdir -p "$1"
  { flock 9 && "${@:2}" 9<&-; } 9<"$1"
}

# One compiler for each core, as far as memory allows, a container's limit included.
job_count() {
  local bytes_each=$((1500 << 20)) bytes file limit jobs cores
  bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) << 10))
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit=$(cat "$file" 2>/dev/null) || continue
    if [[ $limit != max ]] && ((limit < bytes)); then bytes=$limit; fi
  done
  jobs=$((bytes / bytes_each)) cores=$(nproc)
  echo $((jobs < 1 ? 1 : jobs < cores ? jobs : cores))
}

# configure PRESET [OPTION...]
configure() {
  locked "$ROOT/build/$1" cmake -S "$ROOT" --log-level=WARNING --preset "$@" </dev/null >&2
}

configure_with_tests() {
  configure "$1" -DCUBBY_TESTS=ON -DCUBBY_WERROR=ON
}

# build PRESET TARGET...
build() {
  locked "$ROOT/build/$1" cmake --build "$ROOT/build/$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_count)}" \
    --target "${@:2}" </dev/null >&2
}

# is_built PRESET TARGET...
is_built() {
  [[ $(locked "$ROOT/build/$1" ninja -C "$ROOT/build/$1" -n "${@:2}" </dev/null 2>&1) == *"no work to do"* ]]
}

refresh_venv() {
  local wanted=$ROOT/tests/requirements.txt installed=$VENV/requirements.txt
  cmp --silent "$wanted" "$installed" && "$VENV/bin/python" -c 'import pytest' 2>/dev/null && return
  say "installing Python packages in $VENV"
  /usr/bin/python3 -m venv --clear "$VENV" &&
    "$VENV/bin/pip" install --quiet --disable-pip-version-check --requirement "$wanted" &&
    cp "$wanted" "$installed"
}

need_venv() {
  locked "$VENV" refresh_venv </dev/null >&2
}
