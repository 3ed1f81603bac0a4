"""The real pip, npm and apt install from mirrors that only the caller's own settings name."""

import base64
import hashlib
import json
import subprocess

import pytest

from images import busybox, entry, import_debian, import_root, tar
from indexes import tarball, wheel
from support import Box
from world import OTHER_PUBLIC, PRIVATE

PASSWORD = "mirror-pass-81c4"
LOGIN = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()


def assert_no_credential(box, workdir):
    box.cubby("export", box.name, str(workdir / "export"))
    stored = [path.read_bytes() for path in (workdir / "export", *box.cubby.home.glob("catalog.db*"))]
    shown = (
        box.sh("env; cat /run/cubby/net/*", text=False) + box.cubby("inspect", box.name, "--json", text=False).stdout
    )
    for text in (*stored, shown):
        assert PASSWORD.encode() not in text
        assert LOGIN[6:].encode() not in text


@pytest.mark.parametrize("where", ["url", "netrc", "loopback"])
def test_pip_installs_from_a_private_index_and_its_download_host(world, online, needs, workdir, where):
    needs("pip3")
    index = world.web("127.0.0.1", 3141) if where == "loopback" else world.web(PRIVATE, 443)
    files = world.web(OTHER_PUBLIC, 443)
    link = b'<a href="https://other.test/demo-1-py3-none-any.whl">demo-1-py3-none-any.whl</a>'
    index.login, index.pages = LOGIN, {"/simple/": b'<a href="demo/">demo</a>', "/simple/demo/": link}
    files.pages["/demo-1-py3-none-any.whl"] = wheel("demo", "1", "print('installed')")[1]
    if where == "netrc":
        (workdir / "netrc").write_text(
            f"machine a.test login x password y\nmachine inner.test\n login me password {PASSWORD}"
        )
        (workdir / "pip.conf").write_text("[global]\nindex-url = https://inner.test/simple\n")
        env = {"NETRC": str(workdir / "netrc"), "PIP_CONFIG_FILE": str(workdir / "pip.conf")}
    else:
        scheme, host = ("http", "localhost:3141") if where == "loopback" else ("https", "inner.test")
        env = {"PIP_INDEX_URL": f"{scheme}://me:{PASSWORD}@{host}/simple/", "PIP_CONFIG_FILE": "/dev/null"}
    box = Box(online, "box", "--allow", "@pip", env=env)
    assert box.sh("pip3 install -q --disable-pip-version-check --target . demo && python3 demo.py") == "installed\n"
    assert {request["headers"]["Authorization"] for request in files.requests} == {None}
    assert {line["rule"] for line in online.json("net log", "box")} == {"@pip"}
    assert box.sh('curl -s -d x -w "%{http_code}" "$PIP_INDEX_URL"') == "401", "a sandbox must not publish"
    assert_no_credential(box, workdir)
    online("net", "revoke", "box", "@pip")
    assert box.result('test -z "$PIP_INDEX_URL" && curl https://other.test')["denied"] == ["other.test"]


def test_npm_installs_from_a_registry_and_a_scopes_own(world, online, needs, workdir):
    needs("npm")
    main, scoped, files = world.web(port=443), world.web(PRIVATE, 443), world.web(OTHER_PUBLIC, 443)
    for server, path, name in ((main, "/demo", "demo"), (scoped, "/npm/@corp%2fdemo", "@corp/demo")):
        files.pages[f"/{name}.tgz"] = data = tarball(name, code="console.log('installed')")
        place = {"tarball": f"https://other.test/{name}.tgz", "shasum": hashlib.sha1(data).hexdigest()}
        version = {"name": name, "version": "1.0.0", "dist": place}
        server.pages[path] = json.dumps({"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}).encode()
    scoped.login = f"Bearer {PASSWORD}"
    (workdir / "package.json").write_text('{"dependencies": {"demo": "1"}}')
    (workdir / "npmrc").write_text(
        "registry=https://api.test/\n@corp:registry=https://inner.test/npm/\n//inner.test/npm/:_authToken=${CORP}\n"
    )
    (workdir / ".npmrc").write_text("@planted:registry=http://localhost:22/${CORP}/\n")
    box = Box(online, "box")
    env = {"NPM_CONFIG_USERCONFIG": str(workdir / "npmrc"), "CORP": PASSWORD}
    online("net", "allow", "box", "@npm", env=env, cwd=workdir)
    box.sh("npm install --no-audit --no-update-notifier demo @corp/demo")
    script = """node -e 'require("demo"); require("@corp/demo")'"""
    assert box.sh(script) == "installed\n" * 2
    assert (
        box.sh("curl -s --path-as-is -w '%{http_code}' https://inner.test/else https://inner.test/npm/../else")
        == "401401"
    )
    assert_no_credential(box, workdir)


@pytest.fixture
def apt(world, needs, workdir):
    """The caller's variables for a signed mirror that redirects."""
    needs("apt-get", "dpkg-scanpackages", "gpg")
    script = """
        mkdir -p demo/DEBIAN demo/usr/share repo etc/sources.list.d etc/trusted.gpg.d; mkdir -m 700 gpg
        printf 'Package: cubby-demo\\nVersion: 1\\nArchitecture: all\\n' > demo/DEBIAN/control
        printf 'Maintainer: test\\nDescription: test\\n' >> demo/DEBIAN/control
        echo installed > demo/usr/share/cubby-demo
        dpkg-deb -b demo repo/demo.deb; cd repo; dpkg-scanpackages . > Packages
        sum=$(sha256sum < Packages | cut -c-64)
        printf 'Date: %s\\nSHA256:\\n %s %s Packages\\n' "$(date -Ru)" $sum $(wc -c < Packages) > Release
        sed -i "1a Valid-Until: $(date -Ru -d tomorrow)" Release
        export GNUPGHOME=$PWD/../gpg
        trap 'gpgconf --kill gpg-agent' EXIT
        gpg --batch --passphrase '' --quick-gen-key test ed25519 default never
        gpg --clearsign -o InRelease Release
        gpg --export > ../etc/trusted.gpg.d/test.gpg
    """
    subprocess.run(["sh", "-ec", script], cwd=workdir, check=True, capture_output=True)
    (workdir / "etc/sources.list").write_text(
        "deb [arch=all] https://inner.test/debian ./ # ours\ndeb file:/nowhere ./\n"
    )
    (workdir / "etc/auth.conf").write_text(f"machine inner.test/debian login me password {PASSWORD}\n")
    (workdir / "apt.conf").write_text(f'Dir::Etc "{workdir}/etc";\n')
    mirror, files = world.web(PRIVATE, 443), world.web(OTHER_PUBLIC, 443)
    mirror.login = LOGIN
    mirror.pages["*"] = lambda request: request.answer(
        status=302, headers={"Location": "https://other.test/" + request.path.split("/")[-1]}
    )
    files.pages = {f"/{path.name}": path.read_bytes() for path in (workdir / "repo").iterdir()}
    return {"APT_CONFIG": str(workdir / "apt.conf")}


@pytest.mark.parametrize(
    ("user", "image"), [("self", "host"), ("self", "debian"), ("one id", "debian"), ("subordinate ids", "debian")]
)
def test_apt_installs_from_a_signed_mirror_that_redirects(online, workdir, apt, image):
    if image != "host":
        import_debian(online)
    box = Box(online, "box", "--image", image, "--allow", "@apt", env=apt)
    assert box.sh("(apt-get update && apt-get install -y cubby-demo) >&2; cat /usr/share/cubby-demo") == "installed\n"
    assert [job["denied"] for job in online.json("jobs", "box")] == [[], []]
    assert_no_credential(box, workdir)


def test_apt_installs_in_a_deterministic_sandbox_whose_date_is_not_the_mirrors(online, apt):
    script = "(apt-get update && apt-get install -y cubby-demo) >&2; cat /usr/share/cubby-demo"
    assert (
        online("run", "--deterministic", "--allow", "@apt", "--", "sh", "-ec", script, env=apt).stdout == "installed\n"
    )


@pytest.mark.parametrize("user", ["one id"])
def test_without_root_a_failed_install_on_the_host_image_points_to_images(online, apt):
    done = online(
        "run", "--allow", "@apt", "--", "sh", "-c", "apt-get update; apt-get install -y absent", env=apt, code=100
    )
    assert "--image debian" in done.stderr.splitlines()[-1]


def test_an_images_own_settings_lead_to_no_private_host(world, online, workdir):
    inner = world.web(PRIVATE)
    world.web(port=443)
    pip = b"#!/bin/sh\necho \"global.index-url='https://api.test/ http://inner.test/'\"\n"
    import_root(online, "stranger", tar(entry("bin/pip", pip, mode=0o755))[:1024] + busybox())
    online.wrapper += ["env", f"PATH={workdir}"]
    assert "--allow-private inner.test" in online("create", "box", "--image", "stranger", "--allow", "@pip").stderr
    assert (online.json("inspect", "box")["network"]["presets"]["pip"]["allow"], inner.requests) == (
        ["api.test:443"],
        [],
    )


def test_with_no_pip_of_the_callers_the_images_default_is_taken(world, online, needs, workdir):
    needs("pip3")
    online.status()
    # In this network the default index has no address, so only its name is learnt.
    online.wrapper += ["env", f"PATH={workdir}"]
    done = online("create", "box", "--allow", "@pip")
    (rule,) = online.json("inspect", "box")["network"]["presets"]["pip"]["allow"]
    assert rule.removesuffix(":443") + " did not answer" in done.stderr
    assert "finds no host" in online("create", "other", "--allow", "@apt", code=1).stderr


def test_a_public_index_cannot_point_a_sandbox_at_private_hosts(world, online, needs):
    needs("pip3")
    links = b'<a href="https://other.test/a.whl"></a><a href="http://inner.test/b"></a><a href="http://localhost:22/c">'
    world.web(port=443).pages["/simple/pip/"] = links
    world.web(PRIVATE)
    env = {"PIP_INDEX_URL": "https://api.test/simple/", "PIP_CONFIG_FILE": "/dev/null"}
    box = Box(online, "box", "--allow", "@pip", env=env)
    assert box.result("curl inner.test")["denied"] == ["inner.test:80"]
    assert "localhost" not in online("inspect", "box").stdout


def test_a_preset_that_finds_no_host_is_an_error(world, online, needs):
    needs("pip3")
    env = {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": "/dev/null"}
    assert "finds no host" in online("create", "box", "--allow", "@pip", env=env, code=1).stderr
    assert online.names() == []
