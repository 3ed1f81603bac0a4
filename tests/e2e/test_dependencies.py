"""A project's dependencies are installed once, from an index that the test serves."""

import json
import subprocess

import pytest

from environments import create
from images import Image, busybox, entry, import_root, tar, tool
from indexes import publish_tarball, publish_wheel, tarball, wheel
from support import Box, write
from world import OTHER_PUBLIC

URL = "https://api.test"
RUNNER = "def main():\n    import unittest\n    unittest.main(module=None, argv=['', 'discover'])\n"
PYTHON = {
    "src/app.py": "import adder\ndef total(): return adder.add(1, 2)\n",
    "test_app.py": "import unittest, app\nclass T(unittest.TestCase):\n    def test(self): assert app.total() == 3\n",
}
NODE = {"test.js": "require('assert').equal(require('adder')(1, 2), 3); console.log('passed')"}
MANIFEST = {
    "name": "app",
    "scripts": {"test": "runner test.js", "prepare": "exit 1"},
    "dependencies": {"adder": "1"},
    "devDependencies": {"runner": "1"},
}
VERSION = ["python", "-c", "import adder; print(adder.VERSION)"]


class Project:
    def __init__(self, cubby, index, directory):
        self.cubby, self.index, self.directory = cubby, index, directory

    def run(self, *command, options=(), code=0):
        return self.cubby("run", "--copy", ".", "--deps", *options, "--", *command, cwd=self.directory, code=code)

    def reinstalls(self, files):
        write(self.directory, files)
        self.index.requests.clear()
        said = self.run("true").stderr
        assert ("installing" in said) == bool(self.index.requests)
        return "installing" in said

    def lock(self, preset, script):
        """Runs a package manager on it, as its author would."""
        Box(self.cubby, "author", "--copy", self.directory, "--allow", preset).sh(f"({script}) >&2")
        self.cubby("apply", "author")
        self.cubby("rm", "author")


@pytest.fixture
def project(world, online, workdir, needs):
    needs("pip3", "npm")
    index = world.web(port=443)
    for version in "12":
        publish_wheel(index, *wheel("adder", version, "def add(a, b): return a + b", ["inner"]))
    publish_wheel(index, *wheel("inner", "1"))
    publish_wheel(index, *wheel("runner", "1", RUNNER))
    hook = {"postinstall": "echo > built"}
    publish_tarball(index, URL, tarball("adder", code="module.exports = (a, b) => a + b", scripts=hook))
    runner = "#!/usr/bin/env node\nrequire(process.cwd() + '/' + process.argv[2])"
    publish_tarball(index, URL, tarball("runner", code=runner, bin={"runner": "index.js"}))
    online.env |= {"PIP_INDEX_URL": f"{URL}/simple/", "PIP_CONFIG_FILE": "/dev/null", "npm_config_registry": URL}
    (directory := workdir / "project").mkdir()
    return Project(online, index, directory)


@pytest.mark.parametrize("user", ["self", "one id"])
def test_a_python_project_runs_its_tests_and_the_second_run_makes_no_request(project, world):
    write(project.directory, PYTHON | {"requirements.txt": "adder\n", "requirements-dev.txt": "runner\n"})
    assert "Ran 1 test" in project.run("runner").stderr
    project.index.requests.clear()
    world.lookups.clear()
    project.cubby("daemon", "stop")
    assert project.run("runner").stderr.splitlines()[-1] == "OK"
    assert "refused api.test" in project.run("curl", URL, code=6).stderr
    assert (project.index.requests, world.lookups) == ([], [])


@pytest.mark.parametrize("user", ["self", "one id"])
def test_a_node_project_runs_its_tests_and_the_second_run_makes_no_request(project):
    write(project.directory, NODE | {"package.json": json.dumps(MANIFEST)})
    assert "passed" in project.run("npm", "test").stdout
    project.index.requests.clear()
    shown = project.run("sh", "-c", "runner test.js; test -e node_modules/adder/built && ls").stdout
    assert (shown.split(), project.index.requests) == (["passed", "node_modules", "package.json", "test.js"], [])


def test_editing_a_manifest_or_what_it_includes_reinstalls_and_nothing_else_does(project):
    files = {"requirements.txt": "-r deps/base.txt  # comment\n", "deps/base.txt": "-c ../pins.txt\nadder\n"}
    assert project.reinstalls(PYTHON | files | {"pins.txt": "adder==1\n"})
    assert not project.reinstalls({"src/app.py": "# edited", "README": "new"})
    assert not project.reinstalls({name: text.replace("\n", "\r\n").encode("utf-16") for name, text in files.items()})
    assert not project.reinstalls({"pins.txt": "adder==1\r\n".encode("utf-8-sig")})
    assert project.run(*VERSION).stdout == "1\n"
    assert project.reinstalls({"pins.txt": "adder==2\n".encode("utf-16")})
    project.cubby("gc")
    assert not project.reinstalls({})
    assert project.run(*VERSION).stdout == "2\n"
    project.cubby("gc", "--caches")
    assert project.reinstalls({})


def test_pyproject_brings_its_test_extras_and_local_packages(project):
    pyproject = """
        [project]
        name = "app"
        dependencies = ["adder<2"]
        optional-dependencies = {dev = ["app[checks]"], checks = ["runner"], docs = ["not-there"]}
    """
    file, data = wheel("local", "1")
    files = {
        "pyproject.toml": pyproject,
        "requirements.txt": f'-e ".[dev]"\n./vendor/{file}\n',
        f"vendor/{file}": data,
    }
    write(project.directory, PYTHON | files)
    assert project.run("sh", "-c", "runner && python -c 'import local, adder; print(adder.VERSION)'").stdout == "1\n"
    assert not project.reinstalls({"src/app.py": ""})
    assert project.reinstalls({f"vendor/{file}": wheel("local", "1", "# edited")[1]})


def test_the_hosts_own_packages_are_not_copied_in_and_the_sandboxs_are_not_applied(project):
    own = {"node_modules/adder/index.js": "throw 'host'", "env/pyvenv.cfg": "", "env/bin/python": ""}
    write(project.directory, NODE | own | {"package.json": b"\xef\xbb\xbf" + json.dumps(MANIFEST).encode()})
    box = Box(project.cubby, "box", "--copy", project.directory, "--deps")
    write(project.directory, {"new": ""})
    project.cubby("sync", "box")
    assert box.fork("fork").sh("runner test.js; ls") == "passed\nnew\nnode_modules\npackage.json\ntest.js\n"
    box.sh("touch made")
    assert (project.cubby("apply", "box").stdout, box.diff()) == ("A made\n", ["A /workspace/made", "A /workspace/new"])


def test_workspaces_and_a_lock_file_are_installed_by_npm(project):
    member = {"name": "member", "version": "1.0.0", "dependencies": {"adder": "1"}}
    member["bin"] = {"member": "index.js"}
    files = {"package.json": '{"workspaces": ["packages/*"]}', "packages/member/package.json": json.dumps(member)}
    files["example/package.json"] = '{"dependencies": {"all": "file:.."}}'
    write(project.directory, files | {"packages/member/index.js": NODE["test.js"], ".gitignore": "node_modules"})
    project.lock("@npm", "npm install --no-audit")
    assert project.run("node", "-e", "require('member')").stdout == "passed\n"
    assert not project.reinstalls({"packages/member/index.js": "// edited", "other.js": ""})
    assert project.run("readlink", "node_modules/.bin/member").stdout == "../member/index.js\n"
    write(project.directory, {"packages/member/package.json": json.dumps(member | {"dependencies": {"runner": "1"}})})
    assert "npm ci" in project.run("true", code=125).stderr


def test_patches_are_applied_and_a_project_one_level_down_has_its_programs(project):
    patcher = "#!/bin/sh\ncat patches/* > node_modules/patched"
    publish_tarball(project.index, URL, tarball("patch-package", code=patcher, bin={"patch-package": "index.js"}))
    manifest = {"devDependencies": {"patch-package": "1", "runner": "1"}}
    write(project.directory, {"web/package.json": json.dumps(manifest), "web/patches/a": "a"})
    shown = project.run("sh", "-c", "which runner; cat web/node_modules/patched").stdout
    assert (shown, project.reinstalls({"web/patches/a": "b"})) == ("/workspace/web/node_modules/.bin/runner\na", True)


def test_an_images_variables_are_part_of_what_an_install_is_kept_by(project, workdir):
    programs = [
        entry(f"bin/{name}", b"#!/bin/sh\nmkdir -p node_modules; echo $A > node_modules/a", mode=0o755)
        for name in ("node", "npm")
    ]
    write(project.directory, {"package.json": "{}", "api/requirements.txt": "adder"})
    for value in "12":
        project.cubby(
            "image", "import", Image(busybox(), tar(*programs), Env=[f"A={value}"]).save(workdir / value), "test"
        )
        done = project.run("cat", "node_modules/a", options=["--image", "test"])
        assert (done.stdout, "has a manifest: api/requirements.txt" in done.stderr) == (f"{value}\n", True)


def test_a_failed_install_shows_its_log_caches_nothing_and_reaches_only_the_index(project, world):
    outside = world.web(OTHER_PUBLIC)
    write(project.directory, {"package.json": '{"dependencies": {"late": "1"}}'})
    publish_tarball(project.index, URL, tarball("late", scripts={"postinstall": "echo its own words; curl other.test"}))
    said = project.run("true", options=["--allow", "other.test"], code=125).stderr
    assert ("its own words" in said, "other.test was refused" in said, outside.requests) == (True, True, [])
    publish_tarball(project.index, URL, tarball("late"))
    assert (project.reinstalls({}), project.cubby.names()) == (True, [])


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"README": ""}, "no requirements.txt, pyproject.toml or package.json"),
        ({"requirements.txt": "-r missing.txt"}, "'missing.txt' is missing"),
        ({"requirements.txt": "-r ../outside.txt"}, "outside the folder"),
        ({"pyproject.toml": "\n[project"}, "pyproject.toml: line 2"),
        ({"pyproject.toml": '[project]\ndependencies = ["New_One>1"]', "uv.lock": ""}, "uv.lock lacks 'new-one'"),
        ({"package.json": "{,}"}, "package.json is not valid"),
        ({"requirements.txt": "adder", ".python-version": "2.6\r\n"}, ".python-version asks for Python 2.6"),
        ({"package.json": "{}", ".nvmrc": "v4.1\n"}, ".nvmrc asks for Node 4.1"),
    ],
)
def test_what_cannot_be_installed_is_an_error_that_says_why(project, files, complaint):
    write(project.directory, files)
    assert complaint in project.run("true", code=125).stderr


def test_a_version_file_is_checked_against_the_image_and_the_tools(project, workdir):
    series = subprocess.check_output(["/usr/bin/python3", "--version"], text=True).split()[1].rpartition(".")[0]
    files = {
        "api/requirements/base.txt": "adder",
        "web/package.json": "{}",
        "web/.nvmrc": "4",
        ".python-version": series,
    }
    write(project.directory, files)
    write(workdir, {"tool/bin/node": '#!/bin/sh\n[ "$1" = --version ] && echo v4.0.0 || exec /usr/bin/node "$@"\n'})
    (workdir / "tool/bin/node").chmod(0o755)
    assert "asks for Node 4" in project.run("true", code=125).stderr
    assert project.run(*VERSION, options=["--tool", workdir / "tool"]).stdout == "2\n"
    import_root(project.cubby)
    assert "the sandbox has none" in project.run("true", options=["--image", "busybox"], code=125).stderr


def publish_managers(index):
    for path in tool("managers/whole").parent.iterdir():
        if path.suffix == ".whl":
            publish_wheel(index, path.name, path.read_bytes())
        elif path.suffix == ".tgz":
            publish_tarball(index, URL, path.read_bytes())


PYPROJECTS = {
    "uv": '[project]\nname = "app"\nversion = "1"\ndependencies = ["member"]\n[dependency-groups]\ndev = ["runner"]\n'
    '[tool.uv]\nsources.member.workspace = true\nworkspace.members = ["member"]\n',
    "poetry": '[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\npython = "^3.9"\nadder = "*"\n'
    f'[tool.poetry.group.dev.dependencies]\nrunner = "*"\n[[tool.poetry.source]]\nname = "a"\nurl = "{URL}/simple/"\n',
}


@pytest.mark.full
@pytest.mark.parametrize("manager", PYPROJECTS)
def test_a_python_lock_file_decides_the_versions(project, manager):
    publish_managers(project.index)
    write(project.directory, PYTHON | {"pyproject.toml": PYPROJECTS[manager]})
    member = '[project]\nname = "member"\nversion = "1"\ndependencies = ["adder"]\n'
    write(project.directory, {"member/pyproject.toml": member, "member/src/member.py": ""})
    fetch = f"python3 -m venv /tmp/v; /tmp/v/bin/pip install -q {manager}"
    project.lock("@pip", f"{fetch}; UV_DEFAULT_INDEX=$PIP_INDEX_URL /tmp/v/bin/{manager} lock")
    publish_wheel(project.index, *wheel("adder", "3"))
    assert ("Ran 1 test" in project.run("runner").stderr, project.run(*VERSION).stdout) == (True, "2\n")
    assert not project.reinstalls({"src/app.py": "", "member/src/member.py": "print('edited')"})
    if manager == "uv":
        assert project.run("python", "-c", "import member").stdout == "edited\n"


@pytest.mark.full
def test_poetry_without_a_lock_file_resolves_against_the_presets_index(project):
    publish_managers(project.index)
    write(project.directory, {"pyproject.toml": PYPROJECTS["poetry"].partition("[[")[0]})
    assert project.run(*VERSION).stdout == "2\n"


@pytest.mark.full
@pytest.mark.parametrize(("package", "program"), [("pnpm", "pnpm"), ("yarn", "yarn"), ("@yarnpkg/cli-dist", "yarn")])
def test_a_node_lock_file_is_installed_by_its_own_manager(project, package, program):
    publish_managers(project.index)
    manifest = MANIFEST | {"scripts": {"test": "runner test.js"}}
    write(project.directory, NODE | {"package.json": json.dumps(manifest), ".gitignore": "node_modules\n.yarn\n.pnp.*"})
    if "yarnpkg" in package:
        write(project.directory, {".yarnrc.yml": f"npmRegistryServer: {URL}\n"})
    install = f"{f'YARN_REGISTRY={URL}' * (package == 'yarn')} /tmp/m/bin/{program} install"
    project.lock("@npm", f"npm install --global --prefix /tmp/m {package}; {install}")
    if package == "yarn":
        lock = project.directory / "yarn.lock"
        lock.write_text(lock.read_text().replace(URL, "https://elsewhere.test"))
    assert "passed" in project.run(program, "test").stdout
    assert not project.reinstalls({"test.js": ""})


def test_a_blueprints_service_gets_its_dependencies_and_its_preset(project):
    write(project.directory, {"app/requirements.txt": "adder\n"})
    shop = create(project.cubby, project.directory, {"app": {"copy": "app", "deps": True, "allow": "@pip"}})
    assert shop("exec", "app", "--", *VERSION).stdout == "2\n"
    assert "runner" in shop.sh("app", "curl -sSf ${PIP_INDEX_URL}runner/")
