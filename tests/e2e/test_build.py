"""A Dockerfile gives the image that buildah makes of it, and no step is done twice."""

import hashlib
import json
import os
import subprocess

import pytest

from dockerfiles import DOCKERFILES, FILES
from images import (
    ARCHITECTURE,
    Image,
    assert_same_files,
    busybox,
    describe,
    files_of,
    host,
    import_root,
    serve,
    unpacked_by_umoci,
)
from support import eventually, write
from world import OTHER_PUBLIC

STAMP = "cat /proc/sys/kernel/random/uuid"


class Builder:
    def __init__(self, cubby, directory):
        self.cubby, self.directory = cubby, directory
        import_root(cubby, "base")

    def __call__(self, text, *options, code=0, **files):
        write(self.directory, {"Dockerfile": text} | files)
        return self.cubby("image", "build", self.directory, "-t", "built", *options, code=code).stderr

    def sh(self, script):
        return self.cubby("run", "--image", "built", "--", "sh", "-ec", script).stdout


@pytest.fixture
def build(cubby, workdir):
    return Builder(cubby, workdir)


@pytest.fixture(scope="module")
def buildah(scratch):
    """It has the image localhost/base."""
    if os.geteuid() != 0 or subprocess.run(["which", "buildah", "umoci"], capture_output=True).returncode != 0:
        pytest.skip("the comparison needs root, buildah and umoci")
    store = scratch / "buildah"
    command = [
        "unshare",
        "--mount",
        "--net",
        "buildah",
        "--root",
        store / "root",
        "--runroot",
        store / "run",
        "--storage-driver=vfs",
    ]
    host(
        *command,
        "tag",
        host(*command, "pull", "-q", f"oci:{Image(busybox()).save(store / 'base')}").strip(),
        "localhost/base",
    )
    return lambda *arguments: host(*command, *arguments)


@pytest.mark.parametrize("name", DOCKERFILES)
def test_the_image_is_the_one_that_buildah_builds(cubby, buildah, workdir, name):
    write(context := workdir / "context", FILES | {"Dockerfile": DOCKERFILES[name]})
    (context / "link").symlink_to("a.txt")
    import_root(cubby, "localhost/base")
    ours = cubby.json("image build", context, "-t", "built", "--build-arg", "GIVEN=given")["config"]
    options = ["--isolation=chroot", "--format=docker", "--pull-never", "--build-arg", "GIVEN=given"]
    buildah("build", *options, "-t", "localhost/built", context)
    buildah("push", "localhost/built", f"oci:{workdir}/layout:latest")
    theirs = json.loads(buildah("inspect", "--type=image", "localhost/built"))["Docker"]["config"]
    theirs["Labels"].pop("io.buildah.version")
    for key in ("User", "WorkingDir", "Entrypoint", "Cmd", "Labels", "ExposedPorts", "Volumes", "Healthcheck", "Shell"):
        assert (ours.get(key) or None) == (theirs.get(key) or None), key
    assert sorted(ours["Env"]) == sorted(theirs["Env"])
    files = describe(unpacked_by_umoci(workdir / "layout", workdir / "root"), times=False)
    assert_same_files(files_of(cubby, "built", times=False), files)


SAVED = (
    "# café\nfrom base\nRun echo one \\\n  # inside\n  two > /f\nRUN <<EOF\necho $0 >> /f\nEOF\ncopy . /c\nenv A=é\n"
)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-8"])
def test_a_dockerfile_gives_the_same_image_however_it_is_saved(build, encoding):
    ignored = "Dockerfile\n.dockerignore\nsecret\n"
    build(SAVED, secret="", **{".dockerignore": ignored})
    assert build.sh("cat /f; ls -A /c; echo $A") == "one two\n/bin/sh\né\n"
    saved = [text.replace("\n", "\r\n").encode(encoding) for text in (SAVED, ignored)]
    assert build(saved[0], **{".dockerignore": saved[1]}).count("cached") == 3


@pytest.mark.every_tier
def test_here_documents_are_scripts_input_and_files(build):
    build("""FROM base
ENV WHO=world
RUN <<EOF
# not a comment of the Dockerfile
echo "$WHO" > /shell
EOF
RUN <<-'EOF'
\t#!/bin/awk -f
\tBEGIN { print "awk" > "/program" }
\tEOF
RUN cat <<ONE > /first && cat << "TWO" > /second && echo $(( 1 << 2 )) "<<no" > /third
$WHO
ONE
$WHO
TWO
COPY --chmod=755 <<expanded <<'plain' /files/
"$WHO" \\$WHO
expanded
$WHO
plain
""")
    shown = build.sh(
        "cat /shell /program /first /second /third /files/*; stat -c %a /files/plain; ls -A / | grep -c cubby || :"
    )
    assert shown.splitlines() == ["world", "awk", "world", "$WHO", "4 <<no", '"world" $WHO', "$WHO", "755", "0"]


@pytest.mark.every_tier
def test_a_step_keeps_the_first_256_directories_that_it_makes_in_run(build):
    build("""FROM base
RUN cd /run && mkdir -p app/in/deep app-2 lock/mine many && chown app app/in && touch app/file && \\
    cd many && mkdir $(seq 300)
""")
    found = build.sh("cd /run; find app* lock | sort; stat -c %U app/in; ls many | wc -l").split()
    assert found[:-1] == ["app", "app-2", "app/in", "app/in/deep", "lock", "lock/mine", "app"]
    assert 256 - 7 <= int(found[-1]) <= 256 - 6


@pytest.mark.every_user
def test_a_step_is_done_again_only_if_what_went_into_it_has_changed(build):
    text = f"FROM base\nARG V=1\nCOPY first /\nRUN {STAMP} > /1\nCOPY second /\nRUN {STAMP} > /2\nLABEL a=b\n"

    def changes(*options, text=text, **files):
        before = build.sh("cat /1 /2").split()
        build(text, *options, **files)
        return [old != new for old, new in zip(before, build.sh("cat /1 /2").split(), strict=True)]

    build(text, first="1", second="1")
    build.cubby("gc")
    assert changes(first="1", unrelated="x", text=text + "CMD x") == [False, False]
    assert changes(second="2") == [False, True]
    assert changes(first="2") == [True, True]
    assert changes("--build-arg", "V=2") == [True, True]
    assert changes("--build-arg", "V=2", "--no-cache") == [True, True]


def test_a_cache_mount_lasts_over_builds_and_is_in_no_image(build):
    text = "FROM base\nARG N\nRUN --mount=type=cache,target=/var/x,id={} echo $N >> /var/x/n && cp /var/x/n /n\n"
    for number in "123":
        build(text.format(build.directory.name), "--build-arg", f"N={number}")
    assert build.sh("cat /n; test ! -e /var") == "1\n2\n3\n"


def test_directories_in_run_stay_and_what_a_step_leaves_running_ends(build):
    build("FROM base\nRUN mkdir -p /run/app/in && chown app /run/app && (sleep 1000 &)\nRUN test -d /run/app/in\n")
    assert (build.sh("stat -c %U /run/app"), build.cubby.names()) == ("app\n", [])


def test_a_copy_to_where_cubby_supplies_the_files_says_so(build):
    assert build("FROM base\nCOPY a /run/a\nCOPY a /etc/hosts\nCOPY a /etc/a\n", a="").count("Cubby supplies") == 2


@pytest.mark.every_tier
def test_a_failed_step_shows_its_output_and_line_and_keeps_the_old_image(build):
    build("FROM base\nRUN echo old > /f\n")
    text = f"FROM base\nRUN echo {build.directory.name}\n\nRUN echo it went $((1 + 1)) wrong; exit 3\n"
    for options in ([], ["--quiet"]):
        said = build(text, *options, code=1)
        assert ("it went 2 wrong" in said, "line 4: RUN: it exited with code 3" in said) == (True, True)
    assert (said.count("cached"), build.sh("cat /f"), build.cubby.names()) == (1, "old\n", [])


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("ONBUILD RUN true", "'ONBUILD' is not supported"),
        ("STOPSIGNAL 9", "'STOPSIGNAL' is not supported"),
        ("RNU true", "'RNU' is not supported"),
        ("RUN --security=insecure true", "'--security' is not supported"),
        ("RUN --mount=type=secret,id=a true", "'secret' is not supported"),
        ("RUN --network=host true", "default or none"),
        ("RUN <<EOF", "has no end"),
        ("COPY --parents a /", "'--parents' is not supported"),
        ("COPY missing /", "there is no 'missing'"),
        ("COPY ../../../../etc/passwd /", "there is no"),
        ("COPY Dockerfile", "one or more sources"),
        ("COPY Dockerfile Dockerfile /new", "must end in /"),
        ("COPY --chown=nobody Dockerfile /", "no user 'nobody'"),
        ("COPY --chmod=u+x Dockerfile /", "octal"),
        ("COPY --from=0 /a /b", "no earlier stage"),
        ("ADD git@example.com:a/b.git /", "git repository"),
        ("ENV A", "NAME=VALUE"),
        ('ENV A="open', "is not closed"),
        ("ENV A=${B:?give B}", "give B"),
        ("EXPOSE http", "port"),
        ("SHELL bash", "takes a list"),
        ("HEALTHCHECK true", "CMD"),
        ("FROM --platform=linux/mips base", "linux/mips"),
        ("FROM UPPER", "not an image's name"),
        ("FROM host", "cannot be built on"),
    ],
)
def test_what_the_builder_cannot_do_is_an_error_with_its_line(build, line, complaint):
    error = build(f"FROM base\n\n# comment\n{line}\n", code=1).splitlines()[-1]
    assert ("Dockerfile: line 4: " in error, complaint in error) == (True, True), error


def test_a_link_in_the_folder_brings_no_file_of_the_host(build):
    (build.directory / "link").symlink_to("/etc")
    assert "there is no" in build("FROM base\nCOPY link/passwd /stolen\n", code=1)
    build("FROM base\nCOPY . /c\n")
    assert build.sh("readlink /c/link") == "/etc\n"


def test_a_target_stops_the_build_and_a_file_may_be_elsewhere(build):
    write(build.directory, {"other/file": "FROM base AS early\nRUN touch /early\nFROM early\nRUN false\n"})
    said = build("", "-f", build.directory / "other/file", "--target", "early", "--build-arg", "TYPO=1")
    assert (build.sh("ls /early"), "'TYPO'" in said) == ("/early\n", True)


def test_a_build_pulls_its_base_and_reaches_only_what_is_allowed(world, online, workdir):
    serve(world.web(port=443), "base", Image(busybox()))
    web = world.web(OTHER_PUBLIC)
    web.pages["/file.txt"] = b"fetched"
    build = Builder(online, workdir)
    checksum = hashlib.sha256(b"fetched").hexdigest()
    run = "FROM api.test/base\nRUN wget -qO /got http://other.test/\n"
    add = "FROM api.test/base\nADD --checksum=sha256:{} http://other.test/file.txt?v=1 /d/\n"
    for text in (run, add.format(checksum)):
        assert "other.test" in build(text, code=1).splitlines()[-1].partition(": line 2: ")[2]
    assert "refused" in build(run.replace("RUN", "RUN --network=none"), "--allow", "other.test", code=1)
    assert web.requests == []
    assert "has the digest" in build(add.format("0" * 64), "--allow", "other.test", code=1)
    build(run + add.format(checksum).partition("\n")[2], "--allow", "other.test")
    assert build.sh("cat /got /d/file.txt; stat -c %a /d/file.txt") == "hello\nfetched600\n"


def test_two_builds_at_once_run_each_step_once(build):
    waiting = f"FROM base\nRUN : {build.directory.name}; until [ -e /run/go ]; do sleep 0.01; done\n"
    write(build.directory, {"Dockerfile": waiting})
    clients = [build.cubby.popen("image", "build", build.directory, "-t", name) for name in ("one", "two")]
    for client in clients:
        next(line for line in client.stderr if b"RUN" in line)
    (name,) = eventually(build.cubby.names, "the step to start")
    build.cubby("exec", name, "--", "touch", "/run/go", code=None)
    assert sorted(client.communicate()[1].count(b"cached") for client in clients) == [0, 1]


def test_a_build_ends_when_its_client_does(build):
    write(build.directory, {"Dockerfile": "FROM base\nRUN sleep 1000\n"})
    with build.cubby.popen("image", "build", build.directory, "-t", "never") as client:
        eventually(build.cubby.names, "the step to start")
        client.kill()
    eventually(lambda: build.cubby.names() == [], "the step to end")
    assert "never" not in build.cubby("image", "ls").stdout


def test_what_dockers_manual_says_holds_where_buildah_differs(build):
    build("# escape=`\nFROM base\nENV A=back\\slash\nVOLUME /data\nRUN --mount=type=tmpfs,target=/root touch /root/x\n")
    assert build.sh('echo "$A"; find /data /root') == "back\\slash\n/data\n/root\n"


def test_an_arg_after_an_env_of_its_name_holds_during_the_build(build):
    build("FROM base\nENV A=env\nARG A=default\nRUN echo $A > /a\n", "--build-arg", "A=given")
    assert build.sh("cat /a; echo $A") == "given\nenv\n"


def test_a_stage_for_another_platform_is_no_error_unless_it_is_needed(build):
    stages = [f"FROM --platform=linux/{arch} base AS for-{arch}\nENV A={arch}\n" for arch in ("mips", ARCHITECTURE)]
    build("".join(stages) + "FROM for-$TARGETARCH\n")
    assert build.sh("echo $A") == ARCHITECTURE + "\n"
