"""Images and registries for the tests."""

import base64
import contextlib
import functools
import gzip
import hashlib
import io
import json
import os
import platform
import shutil
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import ROOT, SYSTEM_PATH, Box, eventually
from world import PUBLIC

TOOLS = ROOT / "build/tools"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
OCI = "application/vnd.oci.image."
# Cubby supplies these, or has them where an image does not.
SUPPLIED = {"etc/hostname", "etc/hosts", "etc/resolv.conf", "etc/machine-id"}
BARE = {"dev", "etc", "proc", "run", "sys", "tmp", "workspace"}


def tool(name):
    if not (TOOLS / name).exists():
        pytest.skip(f"scripts/test could not make {TOOLS / name}")
    return TOOLS / name


def host(*command, **options):
    options = {"capture_output": True, "text": True, "env": {"PATH": SYSTEM_PATH}} | options
    done = subprocess.run(command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def entry(name, data=b"", **fields):
    """A name that ends in a slash is a directory."""
    info = tarfile.TarInfo(name)
    info.type, info.mode = (tarfile.DIRTYPE, 0o755) if name.endswith("/") else (tarfile.REGTYPE, 0o644)
    info.size, info.mtime = len(data), 1_600_000_000
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target, **fields):
    return entry(name, type=tarfile.LNKTYPE, linkname=target, **fields)


def tar(*entries, format=tarfile.PAX_FORMAT):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=format) as files:
        for info, data in entries:
            files.addfile(info, io.BytesIO(data))
    return archive.getvalue()


@functools.cache
def busybox():
    """A layer with a shell and its tools, as hard links."""
    program = shutil.which("busybox", path=SYSTEM_PATH)
    if not program or subprocess.run(["ldd", program], capture_output=True).returncode == 0:
        pytest.skip("busybox-static is not installed")
    names = set(host(program, "--list").split()) - {"busybox"}
    return tar(
        *map(entry, ("bin/", "etc/", "root/")),
        entry("tmp/", mode=0o1777),
        entry("bin/busybox", Path(program).read_bytes(), mode=0o755),
        *(hard_link(f"bin/{name}", "bin/busybox", mode=0o755) for name in sorted(names)),
        entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n"),
        entry("etc/group", b"root:x:0:\napp:x:1001:\nstaff:x:50:app\n"),
    )


class Image:
    def __init__(
        self, *layers, compress=lambda data: gzip.compress(data, 1), kind="+gzip", arch=ARCHITECTURE, **config
    ):
        self.blobs = {}
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        self.layers = [self.add(f"layer.v1.tar{kind}", compress(layer)) for layer in layers]
        description = {"architecture": arch, "os": "linux", "config": config, "rootfs": rootfs}
        description["history"] = [{"created": "2020-01-01T00:00:00Z"}] * len(layers)
        self.config = self.add("config.v1+json", json.dumps(description).encode())
        self.platform = {"os": "linux", "architecture": arch}

    def add(self, kind, data):
        self.blobs[digest(data)] = data
        return {"mediaType": OCI + kind, "digest": digest(data), "size": len(data)}

    def manifest(self):
        document = {"schemaVersion": 2, "mediaType": OCI + "manifest.v1+json", "config": self.config}
        return self.add("manifest.v1+json", json.dumps(document | {"layers": self.layers}).encode())

    def save(self, directory, tag="latest"):
        """Adds it to an OCI layout."""
        (directory / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        index = directory / "index.json"
        listed = json.loads(index.read_text())["manifests"] if index.exists() else []
        listed.append(self.manifest() | {"annotations": {"org.opencontainers.image.ref.name": tag}})
        index.write_text(json.dumps({"schemaVersion": 2, "manifests": listed}))
        (directory / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        for name, data in self.blobs.items():
            (directory / "blobs/sha256" / name[7:]).write_bytes(data)
        return directory


def import_root(cubby, name="busybox", root=None):
    cubby("image", "import", "-", name, input=root or busybox(), text=False)


def import_debian(cubby):
    with tool("debian.tar").open("rb") as archive:
        cubby("image", "import", "-", "debian", stdin=archive)


def serve(server, repository, image, tag="latest"):
    """Makes a web server of the world a registry, whose pages a test can then spoil. Returns the layers' paths."""
    manifest = image.manifest()["digest"]
    server.pages |= {f"/v2/{repository}/blobs/{name}": data for name, data in image.blobs.items()}
    for name in (tag, manifest):
        server.pages[f"/v2/{repository}/manifests/{name}"] = image.blobs[manifest]
    return [f"/v2/{repository}/blobs/{layer['digest']}" for layer in image.layers]


@contextlib.contextmanager
def real_registry(world, settings=None, address=f"{PUBLIC}:443"):
    """Debian's docker-registry. On port 443 it has TLS."""
    http = {"addr": address}
    if address.endswith(":443"):
        http["tls"] = dict(zip(("certificate", "key"), map(str, world.certificate), strict=True))
    storage = {"filesystem": {"rootdirectory": str(world.directory / "registry")}}
    config = {"version": "0.1", "log": {"level": "error"}, "storage": storage, "http": http} | (settings or {})
    (path := world.directory / "registry.yaml").write_text(json.dumps(config))
    command = [*world.enter, tool("docker-registry"), "serve", path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as registry:
        try:
            eventually(lambda: world.run("curl", "-s", f"http://{address}").returncode != 7, "the registry to start")
            yield
        finally:
            registry.kill()


def push(world, source, name, *options):
    done = world.run(
        "skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", *options, source, f"docker://{name}"
    )
    assert done.returncode == 0, done.stderr


def basic(user, password):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def describe(root, *, first_id=0, times=True):
    """All that matters of each file beneath a directory, but for what Cubby supplies."""
    found, names = {}, {}
    for directory, folders, files in os.walk(root):
        for path in [Path(directory, name) for name in folders + files]:
            name, status = str(path.relative_to(root)), path.lstat()
            if name in SUPPLIED or name.startswith("dev/"):
                continue
            facts = found[name] = [stat.filemode(status.st_mode), status.st_uid - first_id, status.st_gid - first_id]
            if not stat.S_ISDIR(status.st_mode):
                facts += [status.st_mtime_ns * times, names.setdefault(status.st_ino, set())]
                facts[-1].add(name)
            if path.is_symlink():
                facts.append(os.readlink(path))
                continue
            if path.is_file():
                facts.append(digest(path.read_bytes()))
            facts.append({key: os.getxattr(path, key) for key in os.listxattr(path) if key.startswith("user.")})
        folders[:] = [
            name for name in folders if Path(directory, name).relative_to(root).parts[0] not in ("proc", "sys", "run")
        ]
    return found


def files_of(cubby, image, *, times=True):
    """As a sandbox of that image has them."""
    cubby("create", "look", "--image", image)
    root = Box.existing(cubby, "look").guest_root()
    found = describe(root, first_id=(root / "run/cubby/hostname").stat().st_uid, times=times)
    cubby("rm", "look")
    return found


def assert_same_files(ours, theirs):
    extra = (BARE - set(theirs)) | {"dev", "proc", "sys", "run"}
    names = sorted({*ours, *theirs} - extra)
    differences = [(name, ours.get(name), theirs.get(name)) for name in names if ours.get(name) != theirs.get(name)]
    assert not differences, differences[:5]


def unpacked_by_umoci(layout, directory, tag="latest"):
    if os.geteuid() != 0:
        pytest.skip("umoci keeps owners only as root")
    host("umoci", "raw", "unpack", "--image", f"{layout}:{tag}", directory)
    return directory
