"""--copy, cp and --tool."""

import os
import subprocess

import pytest

from support import SYSTEM_PATH, Box

TOKEN = "s3cr3t-t0k3n"
DESCRIBE = "find . -mindepth 1 ! -type d -printf '%p %y %m %s %T@ %n %l\\n' -o -printf '%p %m %T@\\n' | LC_ALL=C sort"


def sh(directory, script):
    identity = {f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    env = {"PATH": SYSTEM_PATH, "HOME": str(directory), **identity}
    return subprocess.check_output(["sh", "-ec", script], cwd=directory, env=env)


def files(box):
    return box.sh("find . -name .git -prune -o ! -type d -printf '%P\\n' | LC_ALL=C sort").split()


@pytest.fixture
def project(workdir, needs):
    needs("git")
    sh(
        workdir,
        r"""
        git init -q -b main project; cd project
        mkdir -p src/gen node_modules/left dist data
        printf '.env\r\nnode_modules/\r\n/dist\r\n*.log\r\n!keep.log\r\n' > .gitignore
        echo gen/ > src/.gitignore; echo data > .cubbyignore
        touch .env node_modules/left/pad.js dist/app.js dist/map dist/tracked
        touch a.log keep.log src/main.c src/gen/x data/big
        git add .; git add -f dist/tracked; git rm -q --cached data/big; git commit -qm first
    """,
    )
    return workdir / "project"


@pytest.mark.every_tier
def test_copy_leaves_out_what_is_ignored_and_says_so(cubby, project):
    box = Box(cubby, "box", "--copy", project)
    assert files(box) == [".cubbyignore", ".gitignore", "dist/tracked", "keep.log", "src/.gitignore", "src/main.c"]
    assert all(name in box.notes for name in (".env", "node_modules/", "data/", "a.log", "src/gen/", "dist/app.js"))
    assert box.sh("git status --porcelain --untracked-files=no; git log --format=%s") == "first\n"


def test_include_and_exclude_overrule_the_ignore_files(cubby, project):
    options = (
        "--include",
        ".env",
        "--include",
        "./dist/*.js",
        "--include",
        "node_modules",
        "--exclude",
        "src",
        "--exclude",
        ".git",
    )
    box = Box(cubby, "box", "--copy", project, *options)
    assert files(box) == [
        ".cubbyignore",
        ".env",
        ".gitignore",
        "dist/app.js",
        "dist/tracked",
        "keep.log",
        "node_modules/left/pad.js",
    ]
    box.exec("test", "-e", ".git", code=1)


def test_a_subdirectory_keeps_the_rules_of_its_repository(cubby, project):
    (project / "src/.env").touch()
    assert files(Box(cubby, "box", "--copy", ".", cwd=project / "src")) == [".gitignore", "main.c"]
    assert files(Box(cubby, "ignored", "--copy", project / "node_modules")) == ["left/pad.js"]


def test_copy_warns_of_an_env_file_that_nothing_ignores(cubby, workdir):
    (workdir / ".env").touch()
    assert "took .env, which may hold secrets" in cubby("run", "--copy", workdir, "--", "test", "-e", ".env").stderr


def test_no_credential_in_gits_files_gets_into_the_sandbox(cubby, project):
    sh(
        project,
        f"""
        git remote add origin https://me:{TOKEN}@git.test/app.git
        git remote add other https://{TOKEN}@git.test/other.git?key={TOKEN}
        git config http.https://git.test/.extraheader 'Authorization: {TOKEN}'
        git config url.https://{TOKEN}@git.test/.insteadOf https://git.test/
        git config credential.helper '!echo password={TOKEN}'
        git config branch.main.remote origin
        echo {TOKEN} | tee .git/FETCH_HEAD .git/credentials .git/hooks/pre-push >> .git/logs/HEAD
    """,
    )
    box = Box(cubby, "box", "--copy", project)
    box.exec("grep", "-r", TOKEN, "/workspace", code=1)
    assert box.sh("git remote get-url origin; git config branch.main.remote") == "https://git.test/app.git\norigin\n"


def test_a_worktree_with_a_submodule_and_borrowed_objects_becomes_a_whole_repository(cubby, project, workdir):
    sh(
        workdir,
        """
        git init -q library; touch library/lib.c; git -C library add .; git -C library commit -qm library
        git clone -q --shared project clone; git -C clone worktree add -q -b feature ../tree; cd tree
        git -c protocol.file.allow=always submodule -q add "$HOME/library"; git commit -qm second
        echo staged > new; git add new
    """,
    )
    box = Box(cubby, "box", "--copy", workdir / "tree")
    assert (
        box.sh("git status --porcelain; git branch --show-current; git -C library log --format=%s")
        == "A  new\nfeature\nlibrary\n"
    )
    assert box.sh("git commit -qm third; git fsck; git log --format=%s") == "third\nsecond\nfirst\n"


@pytest.mark.every_user
def test_cp_keeps_what_cp_a_keeps_in_both_directions(box, workdir):
    sh(
        workdir,
        r"""
        mkdir -p tree/empty tree/sealed; cd tree
        echo data > plain; ln plain hard; ln -s plain soft; ln -s /no/such dangling; mkfifo fifo
        echo run > 'a script'; chmod 754 'a script'; echo in > sealed/file; chmod 555 sealed
        touch "$(printf 'new\nline')" "$(printf 'not-utf8-\377')" "$(printf 'e\314\201')" é $(printf %0200d 0)
        truncate -s 100M sparse holes; echo end >> sparse; touch -d '2001-02-03 04:05:06.123456789' plain
    """,
    )
    expected = sh(workdir / "tree", DESCRIBE)
    box.cubby("cp", workdir / "tree", "box:")
    assert box.sh(f"cd tree; {DESCRIBE}", text=False) == expected
    box.cubby("cp", "box:tree", workdir / "back")
    assert sh(workdir / "back", DESCRIBE) == expected
    assert (workdir / "back/sparse").stat().st_blocks < 1000
    sh(workdir, "cmp tree/sparse back/sparse; chmod -R u+w .")


@pytest.mark.every_tier
def test_cp_places_things_where_cp_would(box, workdir):
    sh(workdir, "mkdir dir out; echo one > dir/file")
    for source, target in (
        ("dir/file", "box:renamed"),
        ("dir/file", "box:/tmp"),
        ("dir", "box:new"),
        ("dir", "box:new"),
        ("dir/.", "box:"),
    ):
        box.cubby("cp", source, target, cwd=workdir)
    assert files(box) == ["file", "new/dir/file", "new/file", "renamed"]
    for source, target in (
        ("box:/tmp/file", "out"),
        ("box:file", "out/renamed"),
        ("box:new/.", "out"),
        ("box:new/.", "out/all"),
    ):
        box.cubby("cp", source, target, cwd=workdir)
    assert sh(workdir / "out", "find . -type f | sort").split() == [
        b"./all/dir/file",
        b"./all/file",
        b"./dir/file",
        b"./file",
        b"./renamed",
    ]


@pytest.mark.every_tier
def test_cp_out_drops_setuid_and_writes_through_no_link(box, workdir):
    sh(
        workdir,
        "mkdir -p out/tree elsewhere; echo mine > precious; cd out/tree; "
        "ln -s ../../precious file; ln -s ../../elsewhere sub",
    )
    box.sh("mkdir -p tree/sub; echo theirs | tee tree/file > tree/sub/planted; chmod 6755 tree/file")
    assert "sub" in box.cubby("cp", "box:tree", workdir / "out", code=1).stderr
    assert ((workdir / "precious").read_text(), os.listdir(workdir / "elsewhere")) == ("mine\n", [])
    assert (workdir / "out/tree/file").lstat().st_mode == 0o100755


@pytest.fixture
def tools(workdir):
    """A home laid out as nvm, pyenv and uv lay theirs out."""
    sh(
        workdir,
        r"""
        script() { mkdir -p "$(dirname "$1")"; printf '%s\n' "$2" "$3" > "$1"; chmod +x "$1"; }
        echo secret > .netrc; mkdir -p .local/share .local/bin .nvm/versions/v1/lib .pyenv/versions/3/lib
        mkdir .nvm/versions/v1/bin; cp /bin/sh .nvm/versions/v1/bin/fakenode
        script .nvm/versions/v1/lib/npm/cli.js '#!/usr/bin/env fakenode' 'echo npm'
        ln -s ../lib/npm/cli.js .nvm/versions/v1/bin/fakenpm
        script .pyenv/versions/3/bin/fakepython '#!/bin/sh' 'echo python'
        script .pyenv/shims/fakepython '#!/bin/sh' 'exit 9'
        script .pyenv/bin/pyenv '#!/bin/sh' 'echo $HOME/.pyenv/versions/3/bin/$2'
        script .local/bin/fakeuv '#!/bin/sh' 'echo uv'; echo secret > .local/share/keys
    """,
    )
    path = ":".join(str(workdir / part) for part in (".nvm/versions/v1/bin", ".pyenv/shims", ".local/bin"))
    return {"HOME": str(workdir), "PATH": f"{path}:{SYSTEM_PATH}"}


@pytest.mark.every_user
@pytest.mark.every_tier
def test_tool_shares_a_toolchain_read_only_and_nothing_else_of_the_home(cubby, tools, workdir):
    box = Box(cubby, "box", "--tool", "fakenpm", "--tool", "fakepython", "--tool", "fakeuv", env=tools)
    assert box.sh("fakenpm; fakepython; sh -lc fakeuv") == "npm\npython\nuv\n"
    box.exec("grep", "-r", "secret", workdir, "--exclude=fakenode", code=1)
    assert "Read-only" in box.result(f"touch {workdir}/.nvm/versions/v1/lib/x")["stderr"]


def test_tool_takes_a_directory_but_not_the_home(cubby, tools, workdir):
    assert cubby("run", "--tool", workdir / ".pyenv/versions/3", "--", "fakepython", env=tools).stdout == "python\n"
    assert "holds your home" in cubby("run", "--tool", workdir, "--", "true", env=tools, code=125).stderr


def test_exit_127_suggests_tool_only_when_the_caller_has_the_program(cubby, tools):
    for command in (["fakeuv"], ["sh", "-c", "true; fakeuv sync"], ["bash", "-c", "fakeuv"]):
        assert "`--tool fakeuv`" in cubby("run", "--", *command, env=tools, code=127).stderr
    for command in (["nobody-has-this"], ["sh", "-c", "exit 127"]):
        assert "--tool" not in cubby("run", "--", *command, env=tools, code=127).stderr


def test_a_repository_under_another_name_loses_its_credentials_too(cubby, project, workdir):
    sh(
        workdir,
        f"""
        git clone -q --bare project layout/.bare; cd layout; echo 'gitdir: ./.bare' > .git
        git remote set-url origin https://me:{TOKEN}@git.test/app.git
    """,
    )
    for source in ("layout", "layout/.bare"):
        script = f"git log --format=%s; ! grep -r {TOKEN} ."
        assert cubby("run", "--copy", workdir / source, "--", "sh", "-c", script).stdout == "first\n"


def test_what_was_only_staged_or_stashed_stays_out_of_the_repository(cubby, project):
    sh(project, f"echo {TOKEN} > .env; git add -f .env; git reset -q; echo {TOKEN}2 > .env; git stash -qa")
    box = Box(cubby, "box", "--copy", project)
    assert TOKEN.encode() not in box.sh("git fsck; git cat-file --batch-all-objects --batch", text=False)


def test_copy_warns_that_a_tracked_file_is_still_in_the_history(cubby, project):
    assert "git tracks keep.log" in Box(cubby, "box", "--copy", project, "--exclude", project / "keep.log").notes


def test_repositories_that_are_empty_detached_or_shallow_work(cubby, project, workdir):
    sh(workdir, "git init -q empty; git clone -q --depth 1 file://$PWD/project shallow; git -C project checkout -qd")
    for source in ("empty", "project", "shallow"):
        cubby("run", "--copy", workdir / source, "--", "sh", "-c", "git commit -qm new --allow-empty && git fsck")


def test_every_source_of_gits_ignore_rules_counts(cubby, project):
    sh(
        project,
        r"""
        touch one two K.PEM four; printf '\357\273\277one\n' > .git/info/exclude; printf 'two\n*.pem' > .git/more
        git config core.excludesFile .git/more; git config core.ignoreCase true; printf 'x\rfour\r' > .cubbyignore
    """,
    )
    assert not {"one", "two", "K.PEM", "four"} & set(files(Box(cubby, "box", "--copy", project)))


@pytest.mark.parametrize("place", ["/workspace", "/workspace/src"])
def test_copy_never_writes_to_the_host_through_a_mount(cubby, project, workdir, place):
    (workdir / "mine").mkdir()
    refused = cubby("create", "box", "--copy", project, "--mount", f"{workdir}/mine:{place}", code=1)
    assert "would hide" in refused.stderr
    assert os.listdir(workdir / "mine") == []


@pytest.mark.every_tier
def test_the_user_of_a_run_owns_its_copy(cubby, project):
    if cubby.status()["single_id"]:
        pytest.skip("there are no subordinate ids")
    cubby("run", "--copy", project, "-u", "user", "--", "touch", "src/new")


@pytest.mark.every_tier
def test_cp_replaces_no_special_file_or_named_link_and_streams_with_a_dash(box, workdir):
    sh(workdir, "mkfifo fifo; echo mine > file; ln -s file link")
    box.cubby("cp", "-", "box:file", input="data")
    for name in ("fifo", "link"):
        box.cubby("cp", "box:file", workdir / name, code=1)
    assert sh(workdir, "stat -c %F fifo link; cat file") == b"fifo\nsymbolic link\nmine\n"
    box.sh("ln -s file link")
    box.cubby("cp", workdir / "file", "box:link")
    assert box.cubby("cp", "box:file", "-").stdout == "mine\n"


def test_tool_shares_no_directory_that_has_credentials(cubby, workdir):
    sh(workdir, "mkdir -p app/bin app/lib; cp /bin/ls app/bin/mine; echo secret > app/.npmrc")
    assert cubby("run", "--tool", workdir / "app/bin/mine", "--", "mine", "-A", workdir / "app").stdout == "bin\n"
    assert "holds .npmrc" in cubby("run", "--tool", workdir / "app", "--", "true", code=125).stderr


def test_a_virtual_environment_brings_its_interpreter(cubby, tools, workdir):
    sh(workdir, "mkdir -p env/bin; touch env/pyvenv.cfg; ln -s $HOME/.pyenv/versions/3/bin/fakepython env/bin/python")
    assert cubby("run", "--tool", workdir / "env", "--", "python", env=tools).stdout == "python\n"
