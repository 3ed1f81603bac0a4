"""What `cmake --install` and CPack make of the build that is under test."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import ROOT, Cubby

BUILD = Path(os.environ.get("CUBBY_BIN", ROOT / "build/release/bin")).resolve().parent
PROGRAMS = {"bin/cubby", "bin/cubbyd", "libexec/cubby/cubby-guest", "libexec/cubby/cubby-keeper"}
HAS_ISOLATE = (BUILD / "bin/cubby-isolate").exists()
PROGRAMS |= {"libexec/cubby/cubby-isolate"} if HAS_ISOLATE else set()
FILES = PROGRAMS | {"libexec/cubby/install-runtimes", "lib/systemd/system/cubby.service", "share/doc/cubby/copyright"}


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir()}


def check_programs_work(prefix, home):
    runtimes = prefix / "libexec/cubby/runtimes"
    runtimes.symlink_to((BUILD / "bin/runtimes").resolve())
    cubby = Cubby(prefix / "bin/cubby", home)
    try:
        if HAS_ISOLATE:
            assert cubby("run", "--isolation=isolate", "--", "-p", "6 * 7").stdout == "42\n"
        assert cubby("run", "--", "sh", "-c", "echo $((6 * 7))").stdout == "42\n"
        assert Path(f"/proc/{cubby.status()['pid']}/exe").resolve() == prefix.resolve() / "bin/cubbyd"
    finally:
        cubby.shut_down()
        runtimes.unlink()


@pytest.fixture(scope="module")
def deb(scratch):
    for name in ("dpkg-deb", "dpkg-shlibdeps", "file"):
        if not shutil.which(name):
            pytest.skip(f"{name} is not installed")
    output("cpack", "-B", scratch / "deb", cwd=BUILD, umask=0o077)
    (package,) = (scratch / "deb").glob("cubby_*.deb")
    return package


@pytest.fixture(scope="module")
def unpacked(deb):
    output("dpkg-deb", "--extract", deb, deb.parent / "root")
    return deb.parent / "root"


def test_installed_programs_work_even_after_the_prefix_moves(workdir):
    output("cmake", "--install", BUILD, "--prefix", workdir / "prefix")
    prefix = (workdir / "prefix").rename(workdir / "moved prefix")
    assert files_in(prefix) == FILES
    check_programs_work(prefix, workdir / "home")


def test_deb_holds_the_programs_the_unit_and_the_licence(unpacked):
    assert files_in(unpacked) == {f"usr/{name}" for name in FILES}
    assert (unpacked / "usr/share/doc/cubby/copyright").read_text() == (ROOT / "LICENSE").read_text()


def test_deb_files_belong_to_root_and_are_readable_by_all(deb):
    for line in output("dpkg-deb", "--contents", deb).splitlines():
        mode, owner, *_ = line.split()
        assert mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--"), line
        assert owner == "root/root", line


def test_deb_programs_are_stripped(unpacked):
    for name in PROGRAMS:
        assert ", stripped" in output("file", "--brief", unpacked / "usr" / name)


def test_deb_names_its_dependencies(deb):
    depends = {entry.split()[0] for entry in output("dpkg-deb", "--field", deb, "Depends").split(",")}
    assert depends >= {"libc6", "libseccomp2", "libsqlite3-0", "libstdc++6", "libyaml-0-2"}
    assert output("dpkg-deb", "--field", deb, "Recommends") == "uidmap\n"


def test_deb_programs_work(unpacked, workdir):
    check_programs_work(unpacked / "usr", workdir / "home")
