# shellcheck shell=sh
# Installs a project's Python packages, inside a sandbox. What goes into /tmp is dropped afterwards.

venv=/opt/cubby/venv
export PIP_CACHE_DIR=/tmp/pip PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_INPUT=1

need_python() {
  command -v python3 >/dev/null && return
  echo "The image has no python3. Choose one that has with --image, or bring yours with --tool." >&2
  return 1
}

# check_python FILE VERSION...: the first of them that is a number chooses the interpreter.
check_python() {
  file=$1
  shift
  for wanted; do
    wanted=${wanted#cpython[-@]}
    case $wanted in [0-9]*) ;; *) continue ;; esac
    series=$(echo "$wanted" | cut -d . -f 1,2)
    for candidate in python3 "python$series"; do
      found=$("$candidate" -c 'import platform; print(platform.python_version())' 2>/dev/null) || continue
      case $found. in "$series".*) python=$candidate ;; *) continue ;; esac
      case $found. in "$wanted".*) ;; *) echo "$file asks for Python $wanted; going on with $found." ;; esac
      return
    done
    asked=${asked:-$wanted}
  done
  [ -n "${asked-}" ] || return 0
  echo "$file asks for Python $asked, and the sandbox has $(python3 --version 2>/dev/null || echo none)." \
    "Choose another --image, or bring that version with --tool." >&2
  return 1
}

# make_venv DIRECTORY: Debian keeps ensurepip in a package of its own, and then the system's pip does the work.
make_venv() {
  [ -n "${python-}" ] || need_python
  "${python:-python3}" -m venv "$1" >/dev/null 2>&1 && return
  "${python:-python3}" -m venv --clear --without-pip "$1"
  "${python:-python3}" -m pip --version >/dev/null 2>&1 && return
  echo "The image's Python has neither pip nor ensurepip. On Debian, python3-venv brings them." >&2
  return 1
}

# pip_in DIRECTORY ARGUMENT...
pip_in() {
  target=$1
  shift
  if [ -x "$target/bin/pip" ]; then
    "$target/bin/python" -m pip install "$@"
  else
    "${python:-python3}" -m pip --python "$target/bin/python" install "$@"
  fi
}

pip_install() {
  pip_in "$venv" "$@"
}

# The project's own packages are found where they lie.
put_on_path() {
  packages=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  printf '%s\n' "/workspace${1%/}/src" "/workspace${1%/}" >>"$packages/cubby-workspace.pth"
}

begin_python() {
  cd "/workspace$1" || return
  if [ -d "$venv" ]; then
    echo "${1#/} shares the virtual environment with the folders before it; where versions differ, its own hold."
  else
    make_venv "$venv"
  fi
  put_on_path "$1"
}

fetch_tools() {
  [ -d /tmp/tools ] || make_venv /tmp/tools
  pip_in /tmp/tools --quiet "$@"
  PATH=/tmp/tools/bin:$PATH
}

# A lock file names the hosts of whoever wrote it, so pip takes its versions and hashes to the preset's index.
# It checks hashes only if every line has one, so paths and repositories get a run of their own.
install_exported() {
  loose='^(-e |\.|/|[^ ]+ @ (git\+|file:))'
  grep -Ev "$loose" /tmp/exported.txt >/tmp/hashed.txt || true
  pip_install --no-deps -r /tmp/hashed.txt
  if grep -E "$loose" /tmp/exported.txt | sed 's/ *\\$//' | grep . >/tmp/loose.txt; then
    pip_install --no-deps -r /tmp/loose.txt
  fi
}

install_by_uv() {
  command -v uv >/dev/null || fetch_tools uv
  export UV_CACHE_DIR=/tmp/uv UV_PYTHON="$venv/bin/python"
  # This also fails for a version that only a build can tell, so it is no error.
  uv lock --check --offline >/dev/null 2>&1 || echo "uv.lock may be out of date; going on with what it names."
  uv export --frozen --all-packages --no-emit-project "$@" >/tmp/exported.txt
  install_exported
}

install_by_poetry() {
  export POETRY_CACHE_DIR=/tmp/poetry POETRY_VIRTUALENVS_CREATE=false
  poetry export --help >/dev/null 2>&1 || fetch_tools poetry poetry-plugin-export
  if [ ! -f poetry.lock ]; then
    [ -z "${PIP_INDEX_URL-}" ] || poetry source add --quiet --priority=primary preset "$PIP_INDEX_URL"
    poetry lock
  fi
  poetry export --without-urls --output=/tmp/exported.txt "$@"
  install_exported
}
