# shellcheck shell=bash
# Installs the distribution's packages. This is the only place that uses sudo.

# Prints, for example, "debian 12".
distribution() (
  # shellcheck source=/dev/null
  [[ ! -r /etc/os-release ]] || source /etc/os-release
  echo "${ID:-unknown} ${VERSION_ID:-}"
)

knows_package_names() {
  [[ $(distribution) =~ ^(debian 12|debian 13|ubuntu 24\.04)$ ]]
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 "$@"
}

apt_install() {
  apt_get install --yes --no-install-recommends --no-remove "$@"
}

# The tests run PostgreSQL inside a sandbox, so the host gets its programs but no cluster and so no server.
apt_install_without_cluster() {
  local setting=/etc/postgresql-common/createcluster.d/cubby-tests.conf status=0
  echo 'create_main_cluster = false' | as_root install -D --mode=644 /dev/stdin "$setting" || return
  apt_install "$@" || status=$?
  as_root rm "$setting"
  return "$status"
}

install_missing() {
  local package missing=() installer=apt_install
  for package; do
    dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  [[ ${missing[*]} != *postgresql* ]] || installer=apt_install_without_cluster

  if ((EUID == 0)) || command -v sudo >/dev/null; then
    say "installing ${missing[*]}"
    # One broken source fails the update, though the others may have all that we need.
    apt_get update || true
    "$installer" "${missing[@]}" && return
  fi
  say "could not install packages; as root, run: apt-get install ${missing[*]}"
  return 1
}

need_packages() {
  if knows_package_names; then
    locked "$ROOT/build" install_missing "$@" </dev/null >&2
  else
    say "packages are installed for you only on Debian 12, Debian 13 and Ubuntu 24.04." \
      "Going on; if something is missing, install this system's equivalent of: $*"
  fi
}

# One package that cannot be had does not keep the others out.
want_packages() {
  local package
  need_packages "$@" && return
  for package; do
    need_packages "$package" || say "going on without $package; the tests that need it will skip"
  done
}

need_build_packages() {
  # Boost must be 1.81 or later, and Debian 12's default is 1.74.
  local boost=libboost-dev
  [[ $(distribution) != "debian 12" ]] || boost=libboost1.81-dev
  need_packages g++ cmake ninja-build ccache pkg-config "$boost" nlohmann-json3-dev libyaml-dev libcli11-dev \
    libfmt-dev libspdlog-dev libsqlite3-dev libseccomp-dev libarchive-dev libssl-dev libzstd-dev libgit2-dev \
    zlib1g-dev libmnl-dev libnftnl-dev libcurl4-openssl-dev liblz4-dev liblzma-dev libbz2-dev \
    libtomlplusplus-dev libre2-dev libpugixml-dev "$@"
}

need_test_packages() {
  need_build_packages libgtest-dev libgmock-dev librapidcheck-dev python3 python3-venv "$@"
}
