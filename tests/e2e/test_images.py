"""An image's files and settings are as other tools would have them, however it arrives and leaves."""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import struct
import tarfile

import pytest

from images import (
    Image,
    assert_same_files,
    busybox,
    describe,
    digest,
    entry,
    files_of,
    hard_link,
    host,
    import_debian,
    import_root,
    symlink,
    tar,
    unpacked_by_umoci,
)
from support import Box, eventually, size_of

LONG = "/".join(["long-" * 40] * 4)
BIND_SERVICE = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)
SPARSE = {"GNU.sparse.major": "1", "GNU.sparse.minor": "0", "GNU.sparse.realsize": "0"}


def attribute(name, value):
    return {f"SCHILY.xattr.{name}": value.decode(errors="surrogateescape")}


def tricky_layers():
    return [
        tar(
            *map(entry, ("gone/", "gone/deep/", "opaque/", "opaque/sub/", "usr/", "usr/lib/", "was-dir/", "late/")),
            *(entry(name, b"old") for name in ("gone/deep/f", "opaque/old", "opaque/sub/old", "was-dir/f", "was-file")),
            entry("late/old", b"old"),
            entry("linked", b"shared" * 100, uid=7, gid=8),
            entry("split", b"first"),
            hard_link("split-too", "split"),
            entry("setuid", b"x", mode=0o6755, uid=1000, gid=50),
            entry("noted", b"x", pax_headers=attribute("user.note", b"\xff\0hi")),
            entry("pipe", type=tarfile.FIFOTYPE),
            entry("naïve 名前", b"utf-8"),
            entry("not-utf-8-\udcff", b"bytes", mtime=1234.5),
            entry(f"{LONG}/file", os.urandom(700_000)),
            symlink("lib", "usr/lib"),
            symlink("absolute", "/usr/lib"),
            symlink("long-link", LONG),
        ),
        tar(
            entry(".wh.gone"),
            entry("opaque/sub/new", b"new"),
            entry("opaque/.wh..wh..opq"),
            entry("opaque/new", b"new"),
            entry("late/child/f", b"before its directory"),
            entry("late/child/", mode=0o700, uid=5, pax_headers=attribute("user.dir", b"1")),
            entry("late/", mode=0o750),
            entry("was-dir", b"a file now"),
            entry("was-file/"),
            entry("was-file/f"),
            hard_link("across", "linked"),
            entry("split", b"second"),
            entry("lib/through", b"a relative link"),
            entry("absolute/also", b"an absolute link"),
            entry("kept", b"its own layer's"),
            entry(".wh.kept"),
            entry("/rooted", b"/"),
            entry("./dotted/../plain", b"."),
        ),
        tar(entry("late/.wh.old"), entry(".wh.never-there"), entry(f"{LONG}/gnu", b"g"), format=tarfile.GNU_FORMAT),
    ]


def test_an_image_has_the_files_that_umoci_unpacks(fresh, workdir, needs):
    needs("umoci")
    layout = Image(*tricky_layers()).save(workdir / "layout")
    fresh("image", "import", layout, "tricky")
    assert_same_files(files_of(fresh, "tricky"), describe(unpacked_by_umoci(layout, workdir / "root")))


def random_layer(chance, files):
    """`files` are the regular files that are surely there."""
    entries = []
    for _ in range(chance.randrange(1, 25)):
        path = "/".join(chance.choices("abc", k=chance.randrange(1, 4)))
        name = f"{path}/f{chance.randrange(3)}"
        kind = chance.choice(["file", "file", "file", "directory", "link", "whiteout", "gone", "opaque"])
        owner = {"uid": chance.randrange(3), "mode": chance.choice([0o755, 0o711])}
        if kind == "file":
            entries.append(entry(name, chance.randbytes(chance.choice([0, 5, 300])), **owner))
            files.add(name)
        elif kind == "link" and files - {name}:
            entries.append(hard_link(name, chance.choice(sorted(files - {name}))))
        elif kind == "directory":
            entries.append(entry(path + "/", **owner))
        else:
            mark = {"opaque": ".wh..wh..opq", "gone": ".wh.a"}.get(kind, ".wh.f0")
            entries += [entry(path + "/", **owner), entry(f"{path}/{mark}")]
            files -= {file for file in files if file.startswith(path)}
    return tar(*entries)


@pytest.mark.parametrize("seed", range(6))
def test_random_layers_unpack_as_umoci_has_them(cubby, workdir, needs, seed):
    needs("umoci")
    chance, files = random.Random(seed), set()
    layout = Image(*(random_layer(chance, files) for _ in range(5))).save(workdir / "layout")
    cubby("image", "import", layout, "random")
    assert_same_files(files_of(cubby, "random"), describe(unpacked_by_umoci(layout, workdir / "root")))


@pytest.mark.every_user
@pytest.mark.every_tier
def test_debian_busybox_and_a_lone_static_program_all_run(cubby, user):
    import_debian(cubby)
    assert cubby("run", "--image", "debian", "--", "sh", "-c", "dpkg --verify bash; pwd").stdout == "/workspace\n"
    import_root(cubby)
    assert cubby("run", "--image", "busybox", "--", "cat", "/etc/resolv.conf").stdout.startswith("nameserver")
    with tarfile.open(fileobj=io.BytesIO(busybox())) as files:
        import_root(cubby, "lone", tar(entry("echo", files.extractfile("bin/busybox").read(), mode=0o755)))
    cubby("create", "lone", "--image", "lone")
    cubby("cp", "-", "lone:note", input="hi")
    assert cubby("exec", "lone", "--", "/echo", "alone").stdout == "alone\n"
    assert cubby("diff", "lone").stdout == "A /workspace/note\n"


@pytest.mark.every_user
@pytest.mark.every_tier
def test_a_sandbox_on_an_image_has_a_history_and_outlives_the_image(fresh, workdir):
    import_root(fresh)
    box = Box(fresh, "box", "--image", "busybox")
    assert box.changed("rm /bin/vi; echo 1 > /etc/new") == ["D /bin/vi", "A /etc/new"]
    box.sh("rm -rf /etc /bin")
    fresh("undo", "box")
    fresh("image", "rm", "busybox")
    fresh("gc")
    fresh("export", "box", workdir / "export")
    fresh("rm", "box")
    fresh("gc")
    fresh("daemon", "stop")
    assert fresh("import", workdir / "export").stderr == ""
    fork = box.fork("fork")
    assert fork.sh("cat /etc/new /etc/hostname; stat -c %h /bin/sh")[:7] == "1\nfork\n"
    assert (box.diff(), fresh.json("inspect", "fork")["image"]) == (["D /bin/vi", "A /etc/new"], "busybox:latest")
    fresh("fsck")


@pytest.mark.every_tier
def test_an_images_settings_are_honoured_as_docker_does(cubby, workdir):
    settings = {"Env": ["A=image", "B=image", "PATH=/opt:/bin"], "User": "app", "WorkingDir": "/srv/app"}
    show = ["sh", "-c", 'echo "$@" $A $B $PWD $(id -u):$(id -g) $HOME', "sh"]
    Image(busybox(), Entrypoint=show, Cmd=["own"], **settings).save(workdir / "layout", "app")
    Image(busybox(), Cmd=["sh", "-c", "pwd; id -g"], User="4242").save(workdir / "layout", "plain")
    Image(busybox(), Entrypoint=["./bin/echo"]).save(workdir / "layout", "relative")
    for name in ("app", "plain", "relative"):
        cubby("image", "import", workdir / "layout", f"test:{name}")

    def run(*arguments):
        return cubby("run", "--image", "test:app", *arguments).stdout

    assert run() == "own image image /srv/app 1000:1001 /home/app\n"
    assert run("-e", "B=mine", "-u", "root", "-w", "/tmp", "--", "given") == "given image mine /tmp 0:0 /root\n"
    assert (run("--entrypoint", "pwd"), run("--entrypoint", "", "--", "echo", "x")) == ("/srv/app\n", "x\n")
    assert cubby("run", "--image", "test:plain").stdout == "/\n0\n"
    assert cubby("run", "--image", "test:relative", "--", "given").stdout == "given\n"
    box = Box(cubby, "box", "--image", "test:app")
    assert box.sh("pwd; id -un; echo $PATH") == "/srv/app\napp\n/opt:/bin:/run/cubby/bin\n"
    (workdir / "project").mkdir()
    (workdir / "project/f").touch()
    copied = Box(cubby, "copied", "--image", "test:app", "--copy", workdir / "project")
    (workdir / "project/synced").touch()
    cubby("sync", "copied")
    assert copied.sh("stat -c %U . f synced") == "app\n" * 3
    import_root(cubby)
    assert "no command of its own" in cubby("run", "--image", "busybox", code=125).stderr


def test_directories_in_run_and_capabilities_reach_the_sandbox(cubby, workdir):
    layer = tar(
        entry("run/db/", uid=1000, mode=0o750), entry("cap", pax_headers=attribute("security.capability", BIND_SERVICE))
    )
    cubby("image", "import", Image(busybox(), layer).save(workdir), "test")
    box = Box(cubby, "box", "--image", "test")
    assert box.sh("stat -c '%u %a' /run/db") == "1000 750\n"
    assert os.getxattr(box.guest_root() / "cap", "security.capability")[4:20] == BIND_SERVICE[4:]


@pytest.mark.parametrize("form", ["oci-archive", "docker-archive", "directory", "gzip", "xz", "bzip2", "zstd"])
def test_each_form_of_import_gives_the_same_files(cubby, workdir, needs, form):
    needs("skopeo", "umoci", "zstd")
    layout = Image(*tricky_layers(), Cmd=["x"]).save(workdir / "layout")
    root, source = unpacked_by_umoci(layout, workdir / "root"), workdir / "archive"
    if form.endswith("archive"):
        host("skopeo", "--insecure-policy", "copy", f"oci:{layout}", f"{form}:{source}")
    elif form == "directory":
        source = root
    else:
        host("tar", "--format=pax", "--xattrs", f"--{form}", "-C", root, "-cf", source, ".")
    assert cubby.json("image import", source, "test")["config"] == ({"Cmd": ["x"]} if "archive" in form else {})
    assert_same_files(files_of(cubby, "test"), describe(root))


def test_layers_that_are_empty_or_lack_their_padding_are_taken(cubby, workdir):
    devices = tar(entry("dev/a", type=tarfile.CHRTYPE), hard_link("dev/b", "dev/a"))
    cubby("image", "import", Image(b"", devices, tar(entry("f", b"whole"))[:517]).save(workdir), "test")
    assert files_of(cubby, "test")["f"][5] == digest(b"whole")


def test_an_image_has_its_bare_directories_whichever_image_came_first(cubby, workdir):
    base = tar(entry("own", os.urandom(9)))
    for number, extra in enumerate([entry("workspace/"), entry("tmp/"), entry("etc/"), symlink("etc", "/")]):
        cubby("image", "import", Image(base, tar(extra)).save(workdir / f"first-{number}"), "first")
        cubby("image", "import", Image(base, tar(entry(f"{number}"))).save(workdir / f"second-{number}"), "second")
        cubby("create", f"box-{number}", "--image", "second")
        root = Box.existing(cubby, f"box-{number}").guest_root()
        assert [os.path.lexists(root / name) for name in ("workspace", "tmp", "etc/hosts")] == [True] * 3
        cubby("image", "rm", "first", "second")


def test_a_file_with_many_names_counts_once(cubby):
    import_root(cubby)
    assert [
        len(busybox()) // 2 < one["size"] < len(busybox())
        for one in cubby.json("image ls")
        if one["name"] == "busybox:latest"
    ] == [True]


def test_an_export_of_huge_holes_stops_at_the_limit_or_when_its_client_leaves(fresh, workdir):
    import_root(fresh)
    Box(fresh, "box", "--image", "busybox").sh("truncate -s 1000G holes")
    with fresh.popen("export", "box", workdir / "out", "--oci") as client:
        # It fails for a descriptor that closes meanwhile, but lists the rest.
        listing = f"ls -l /proc/{fresh.status()['pid']}/fd || true"
        eventually(lambda: "(deleted)" in host("sh", "-c", listing), "the export to begin")
        client.kill()
    fresh("daemon", "stop")
    (fresh.home / "config.yaml").write_text("images:\n  max_size: 8M\n")
    assert "holes included" in fresh("export", "box", workdir / "out", "--oci", code=1).stderr


def test_of_several_images_in_a_layout_one_is_chosen_by_name(cubby, workdir):
    for name in ("one", "two"):
        Image(tar(entry(name))).save(workdir, name)
    assert "2 images (one, two)" in cubby("image", "import", workdir, "test", code=1).stderr
    cubby("image", "import", workdir, "test", "--select", "two")
    assert "two" in files_of(cubby, "test")


@pytest.mark.parametrize(
    ("archive", "complaint"),
    [
        (b"", "cannot read the tar archive"),
        (b"not a tar" * 100, "cannot read the tar archive"),
        (tar(), "has no files"),
        (gzip.compress(tar(entry("f", os.urandom(9000))))[:5000], "runcated"),
        (tar(entry("../../escape", b"x")), "leads out of the image"),
        (tar(hard_link("stolen", "../../etc/shadow")), "leads out of the image"),
        (tar(hard_link("stolen", "/etc/shadow")), "which is missing"),
        (tar(symlink("a", "b"), symlink("b", "a"), entry("a/f")), "loop of links"),
        (tar(entry("f"), entry("f/g")), "not a directory"),
        (tar(entry("a/" * 600 + "f")), "levels deep"),
        (tar(entry("x" * 300)), "cannot be a file's name"),
        (gzip.compress(gzip.compress(tar(entry("f")))), "cannot read the tar archive"),
        (
            gzip.compress(tar(entry("f", b"5000000\n" + b"0\n0\n" * 5_000_000, pax_headers=SPARSE)), 1),
            "has a header of over",
        ),
        (tar(entry("oci-layout"), entry("index.json", b"[" * 100_000)), "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused_with_the_cause_and_names_nothing(cubby, archive, complaint):
    assert complaint in cubby("image", "import", "-", "bad", input=archive, text=False, code=1).stderr.decode()
    assert "bad:latest" not in cubby("image", "ls").stdout


def test_no_path_or_link_of_a_layer_leads_out_of_the_image(cubby, workdir):
    (victim := workdir / "victim").mkdir()
    (victim / "file").write_text("precious")
    layers = [
        tar(symlink("out", str(victim)), symlink("up", "../" * 20 + str(victim)), entry(f"{victim}/absolute", b"x")),
        tar(entry("out/a", b"x"), entry("up/b", b"x"), entry("out/.wh.file"), entry("up/.wh..wh..opq")),
        tar(hard_link("early", "out/late"), entry("out/late", b"x"), entry("d", type=tarfile.CHRTYPE, devmajor=1)),
        tar(
            entry(
                "forged/",
                pax_headers=attribute("trusted.overlay.redirect", b"/etc") | attribute("user.overlay.opaque", b"y"),
            )
        ),
    ]
    cubby("image", "import", Image(*layers).save(workdir / "layout"), "hostile")
    assert {path.name: path.read_text() for path in victim.iterdir()} == {"file": "precious"}
    files, inside = files_of(cubby, "hostile"), str(victim)[1:]
    assert files["early"][4] == {"early", f"{inside}/late"}
    assert (f"{inside}/a" in files, f"{inside}/b" in files, "d" in files) == (True, True, False)
    assert [os.listxattr(path) for path in cubby.home.glob("layers/*/forged")] == [[]]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_an_archive_that_unpacks_to_far_more_than_its_size_stops_at_the_limit(fresh, compress):
    fresh.configure("images:\n  max_size: 8M\n")
    zeros = compress(bytes(4 << 20)) * 256
    for head in (entry("huge", size=1 << 30), entry("small")):
        done = fresh("image", "import", "-", "bomb", input=compress(head[0].tobuf()) + zeros, text=False, code=1)
        assert b"limit of 8" in done.stderr
    many = tar(*(entry(f"{number}") for number in range(3000)))
    assert b"max_size" in fresh("image", "import", "-", "bomb", input=many, text=False, code=1).stderr
    assert (fresh.json("image ls"), size_of(fresh.home / "store") < 2 << 20) == ([], True)


def test_images_share_their_layers_and_gc_frees_what_none_uses(fresh, workdir):
    base = tar(entry("base", os.urandom(8 << 20)))
    for name in ("one", "two"):
        fresh("image", "import", Image(base, tar(entry(name))).save(workdir / name), name)
    fresh("gc")

    def mebibytes():
        return [size_of(fresh.home / part) >> 20 for part in ("store/packs", "layers")]

    assert mebibytes() == [8, 8]
    fresh("image", "rm", "one")
    fresh("gc")
    assert {"base", "one", "two"} & set(files_of(fresh, "two")) == {"base", "two"}
    assert "no image called" in fresh("image", "rm", "one", "two", code=1).stderr
    fresh("gc")
    assert (mebibytes(), fresh.json("image ls")) == ([0, 0], [])


@pytest.mark.parametrize("form", ["oci-archive", "oci", "docker-archive"])
def test_a_checkpoint_becomes_an_image_that_skopeo_copies_and_runc_runs(cubby, workdir, needs, form):
    needs("skopeo", "umoci", "runc")
    layout = Image(busybox(), *tricky_layers(), Cmd=["cat", "made"], WorkingDir="/srv").save(workdir / "layout")
    cubby("image", "import", layout, "base")
    box = Box(cubby, "box", "--image", "base", "-e", "TOKEN=secret")
    box.sh("echo then > made; chown 12:34 made; rm -r /opaque; truncate -s 3M sparse")
    cubby("checkpoint", "box", "then")
    box.sh("echo now > made")
    cubby("export", "box@then", target := f"{workdir}/export{'/' * (form == 'oci')}", "--oci")
    host("skopeo", "--insecure-policy", "copy", f"{form}:{target}", f"oci:{workdir}/copied:latest")
    cubby("image", "import", target, "again")
    assert_same_files(
        files_of(cubby, "again"), files := describe(unpacked_by_umoci(workdir / "copied", workdir / "root"))
    )
    assert (files["srv/made"][1:3], "opaque" in files, files["across"][4]) == ([12, 34], False, {"across", "linked"})

    host("umoci", "unpack", "--image", f"{workdir}/copied", bundle := workdir / "bundle")
    config = json.loads((bundle / "config.json").read_text())
    assert "secret" not in str(config)
    config["process"]["terminal"] = False
    (bundle / "config.json").write_text(json.dumps(config))
    assert host("runc", "--root", workdir / "runc", "run", "--bundle", bundle, f"cubby-test-{os.getpid()}") == "then\n"


def test_the_host_image_is_never_exported_removed_or_replaced(box, workdir):
    assert "never exported" in box.cubby("export", "box", workdir / "out", "--oci", code=1).stderr
    assert "built-in" in box.cubby("image", "rm", "host", code=1).stderr
    assert "built-in" in box.cubby("image", "import", workdir, "host", code=1).stderr
    assert (box.cubby("run", "--image", "host", "--", "pwd").stdout, list(workdir.iterdir())) == ("/workspace\n", [])


def test_a_project_on_an_image_makes_the_round_trip_without_the_images_files(cubby, workdir):
    import_root(cubby, "test", tar(entry("workspace/images/one"), entry("workspace/images/two"))[:1024] + busybox())
    (workdir / "f").write_text("1\n")
    box = Box(cubby, "box", "--image", "test", "--copy", workdir)
    box.sh("echo 2 >> f")
    (workdir / "g").touch()
    cubby("sync", "box")
    cubby("apply", "box")
    assert ((workdir / "f").read_text(), box.sh("ls")) == ("1\n2\n", "f\ng\nimages\n")
    assert sorted(os.listdir(workdir)) == ["f", "g"]
    box.sh("echo changed > images/one")
    assert (cubby("apply", "box").stdout, cubby("apply", "box").stdout) == ("A images/\nA images/one\n", "")
