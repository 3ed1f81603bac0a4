# shellcheck shell=bash
# The official MCP and E2B clients for JavaScript, and what else their tests need, in build/tools.

# E2B's SDK needs Node 22.19, which is newer than Debian's.
find_node() {
  [[ ! -x $TOOLS/node/bin/node ]] || return 0
  if node -e 'process.exit(parseInt(process.versions.node) < 23 ? 1 : 0)' 2>/dev/null; then
    ln -sfn "$(dirname "$(dirname "$(node -p process.execPath)")")" "$TOOLS/node"
  elif command -v micromamba >/dev/null; then
    say "installing Node in $TOOLS/node"
    micromamba create --quiet --yes --prefix "$TOOLS/node" --override-channels --channel conda-forge nodejs=24
  else
    say "the JavaScript clients need Node 23 or later on PATH, or micromamba"
    return 1
  fi
}

install_clients() (
  wanted=$ROOT/tests/clients
  ! cmp --silent "$wanted/package-lock.json" "$TOOLS/clients/installed.json" || return 0
  find_node || return
  say "installing the JavaScript clients in $TOOLS/clients"
  mkdir -p "$TOOLS/clients" && cd "$TOOLS/clients" && cp "$wanted"/package{,-lock}.json . &&
    PATH=$TOOLS/node/bin:$PATH npm ci --silent --ignore-scripts && cp package-lock.json installed.json
)

install_eslint() (
  packages=(eslint@10.17.0 @eslint/js@10.0.1 globals@17.15.1 prettier@3.10.3)
  [[ $(cat "$TOOLS/eslint/installed" 2>/dev/null) != "${packages[*]}" ]] || return 0
  find_node || return
  say "installing ESLint and Prettier in $TOOLS/eslint"
  mkdir -p "$TOOLS/eslint" && cd "$TOOLS/eslint" &&
    PATH=$TOOLS/node/bin:$PATH npm install --silent --ignore-scripts --prefix . "${packages[@]}" &&
    echo "${packages[*]}" >installed
)

# The peer of the mocks' benchmark.
install_prism() (
  [[ ! -e $TOOLS/prism/whole ]] || return 0
  find_node || return
  say "installing Prism in $TOOLS/prism"
  mkdir -p "$TOOLS/prism" && cd "$TOOLS/prism" &&
    PATH=$TOOLS/node/bin:$PATH npm install --silent --ignore-scripts --prefix . @stoplight/prism-cli@5.14.2 && touch whole
)

unpack_nginx() {
  unpack_program nginx usr/sbin/nginx
}

# The test of the code interpreter serves these as its index of packages.
fetch_kernels() {
  [[ ! -e $TOOLS/kernels/whole ]] || return 0
  say "fetching the Jupyter kernels into $TOOLS/kernels"
  "$VENV/bin/pip" download --quiet --disable-pip-version-check --only-binary :all: --dest "$TOOLS/kernels" \
    'ipykernel<8' 'jupyter_client<9' matplotlib pandas 'deno<3' && touch "$TOOLS/kernels/whole"
}
