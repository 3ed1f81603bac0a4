# shellcheck shell=bash
# The S3 server and the Kubernetes that the tests start in namespaces of their own, in build/tools.

# from_conda DIRECTORY PACKAGE...
from_conda() {
  [[ $(cat "$TOOLS/$1/installed" 2>/dev/null) != "${*:2}" ]] || return 0
  command -v micromamba >/dev/null || { say "installing $1 needs micromamba" && return 1; }
  say "installing $1 in $TOOLS/$1"
  rm -rf "${TOOLS:?}/$1" &&
    micromamba create --quiet --yes --prefix "$TOOLS/$1" --override-channels --channel conda-forge "${@:2}" &&
    echo "${*:2}" >"$TOOLS/$1/installed"
}

install_seaweedfs() {
  from_conda seaweedfs seaweedfs=4.18
}

install_restic() {
  from_conda restic restic=0.18
}

# Later releases do not start on cgroup v1.
install_kubernetes() {
  from_conda kubernetes kubernetes-{server,node,client}=1.34 kubernetes-helm etcd
}

unpack_containerd() {
  unpack_program containerd usr/bin/{containerd-shim-runc-v2,ctr,containerd}
}

# From deploy/Containerfile, but on this system's own packages and with the programs of this checkout.
make_pod_image() (
  say "making $TOOLS/pod.tar"
  scratch=$(mktemp --directory --tmpdir=/var/tmp) && trap 'rm -rf "$scratch"' EXIT
  buildah=(unshare --mount buildah --root "$scratch/storage" --runroot "$scratch/run" --storage-driver vfs)
  "$ROOT/scripts/package" "$scratch/parts"
  base=$("${buildah[@]}" from scratch)
  "${buildah[@]}" add --quiet "$base" "$TOOLS/debian.tar" /
  "${buildah[@]}" add --quiet "$base" /etc/apt/apt.conf.d /etc/apt/apt.conf.d
  "${buildah[@]}" config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
  "${buildah[@]}" commit --quiet --rm "$base" localhost/base
  "${buildah[@]}" build --quiet --isolation chroot --pull-never --file "$ROOT/deploy/Containerfile" \
    --build-arg BASE=localhost/base --build-arg PACKAGES=python3 --build-context "parts=$scratch/parts" \
    --tag localhost/cubby:test "$scratch/parts"
  rm -f "$TOOLS/pod.tar"
  "${buildah[@]}" push --quiet localhost/cubby:test "docker-archive:$TOOLS/pod.tar:localhost/cubby:test"
)
