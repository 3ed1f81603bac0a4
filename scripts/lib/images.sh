# shellcheck shell=bash
# What the tests and the benchmarks of images need, in build/tools. Without one of these, its tests skip.

TOOLS=$ROOT/build/tools

# unpack_program PACKAGE PATH...: installing these would start servers that anyone on the network can reach.
unpack_program() (
  last=${*: -1}
  [[ ! -x $TOOLS/${last##*/} ]] || return 0
  say "unpacking $1 in $TOOLS"
  scratch=$(mktemp --directory) && trap 'rm -rf "$scratch"' EXIT && cd "$scratch" &&
    apt-get -q -o APT::Sandbox::User=root download "$1" && dpkg-deb --extract "$1"_*.deb . && mv "${@:2}" "$TOOLS"
)

install_runtimes() {
  "$ROOT/scripts/install-runtimes"
}

unpack_registry() {
  unpack_program docker-registry usr/bin/docker-registry
}

# This system's release, from its own mirror.
make_debian_root() {
  local release mirror
  [[ ! -e $TOOLS/debian.tar ]] || return 0
  # shellcheck source=/dev/null
  release=$(source /etc/os-release && echo "${VERSION_CODENAME-}")
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $release" 'Component: main' | grep -m 1 .) || return
  say "making $TOOLS/debian.tar"
  local in_namespace=()
  ((EUID != 0)) || in_namespace=(unshare --mount)
  "${in_namespace[@]}" mmdebstrap --quiet --variant=apt --format=tar --aptopt='Acquire::Check-Valid-Until "false"' \
    "$release" "$TOOLS/debian.part" "$mirror" && mv "$TOOLS/debian.part" "$TOOLS/debian.tar"
}

fetch_package_managers() {
  [[ ! -e $TOOLS/managers/whole ]] || return 0
  say "fetching uv, poetry, pnpm and yarn into $TOOLS/managers"
  mkdir -p "$TOOLS/managers" &&
    "$VENV/bin/pip" download --quiet --disable-pip-version-check --dest "$TOOLS/managers" uv poetry poetry-plugin-export &&
    (cd "$TOOLS/managers" && npm pack --silent pnpm@9 yarn@1 @yarnpkg/cli-dist@4) && touch "$TOOLS/managers/whole"
}

# want_tools FUNCTION...
want_tools() {
  local step
  for step; do
    locked "$TOOLS" "$step" </dev/null >&2 || say "$step failed; going on without it"
  done
}
