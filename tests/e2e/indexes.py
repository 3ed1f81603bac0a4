"""Package indexes that a test serves, for pip and for npm."""

import base64
import gzip
import hashlib
import io
import json
import re
import tarfile
import zipfile

from images import entry, tar


def wheel(name, version, code="", requires=()):
    """Its `main` is also a program of its name."""
    archive, info = io.BytesIO(), f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {other}\n" for other in requires)
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr(f"{name}.py", f"VERSION = '{version}'\n{code}")
        files.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        files.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        files.writestr(f"{info}/RECORD", "")
    return f"{name}-{version}-py3-none-any.whl", archive.getvalue()


def publish_wheel(server, file, data):
    server.pages[f"/files/{file}"] = data
    page = f"/simple/{re.sub('[_.]', '-', file.split('-')[0].lower())}/"
    link = f'<a href="/files/{file}#sha256={hashlib.sha256(data).hexdigest()}">{file}</a>'
    server.pages[page] = server.pages.get(page, b"") + link.encode()


def tarball(name, version="1.0.0", code="", **manifest):
    files = {"package.json": json.dumps({"name": name, "version": version} | manifest), "index.js": code}
    return gzip.compress(tar(*(entry(f"package/{path}", text.encode(), mode=0o755) for path, text in files.items())))


def publish_tarball(server, url, data):
    with tarfile.open(fileobj=io.BytesIO(data)) as files:
        manifest = json.load(files.extractfile("package/package.json"))
    name, version = manifest["name"], manifest["version"]
    path = f"/{name}/-/{name.split('/')[-1]}-{version}.tgz"
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
    manifest["dist"] = {"tarball": url + path, "shasum": hashlib.sha1(data).hexdigest(), "integrity": integrity}
    listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
    listing["time"] = {version: "2020-01-01T00:00:00.000Z"}
    server.pages |= {path: data, "/" + name.replace("/", "%2f"): json.dumps(listing).encode()}
