"""Help, options, and what bad input gets."""

import os
import re
import subprocess

import pytest

from support import ROOT, Box, eventually

BAD_INPUT = [
    (["create", "Bad_Name"], 1, "not a valid name"),
    (["create", "../up"], 1, "not a valid name"),
    (["create", "x" * 41], 1, "1 to 40"),
    (["create", ""], 1, "not a valid name"),
    (["create"], 2, "NAME is required"),
    (["create", "a", "b"], 2, "unexpected argument 'b'"),
    (["create", "a", "--bogus"], 2, "unknown option '--bogus'"),
    (["create", "a", "--memory"], 2, "--memory"),
    (["create", "a", "--memory", "lots"], 2, "--memory: 'lots'"),
    (["create", "a", "--memory", "-1G"], 2, "--memory"),
    (["create", "a", "--memory", "99999999999T"], 2, "--memory"),
    (["create", "a", "--memory", "512"], 1, "at least 8M"),
    (["create", "a", "--cpus", "nan"], 2, "--cpus: 'nan'"),
    (["create", "a", "--cpus", "1000"], 1, "this machine has"),
    (["create", "a", "--pids", "0"], 1, "pids limit"),
    (["create", "a", "--ttl", "soon"], 2, "--ttl: 'soon'"),
    (["create", "a", "--ttl", "0"], 2, "1ms or more"),
    (["create", "a", "--copy", "/no/such"], 1, "/no/such: No such file"),
    (["create", "a", "--copy", "/etc/passwd"], 2, "Not a directory"),
    (["create", "a", "--include", "x"], 2, "need --copy"),
    (["create", "a", "--mount", "/usr"], 2, "HOST:GUEST"),
    (["create", "a", "--mount", "/no/such:/mnt"], 1, "/no/such"),
    (["create", "a", "--mount", "/usr:/proc/x"], 1, "needs its own /proc"),
    (["create", "a", "--mount", "/usr:/"], 1, "cannot mount on /"),
    (["create", "a", "--mount", "/usr/share:/etc/passwd:ro"], 1, "not a directory"),
    (["create", "a", "--tool", "no-such-tool"], 1, "neither a program"),
    (["create", "a", "-e", "=x"], 2, "NAME=VALUE"),
    (["create", "a", "-e", "UNSET_HERE"], 2, "UNSET_HERE"),
    (["create", "a", "--env-file", "/no/such"], 1, "/no/such"),
    (["create", "a", "--env-file", "/dev/zero"], 1, "larger than"),
    (["run"], 125, "command to run is missing"),
    (["run", "--bogus", "--", "true"], 125, "unknown option"),
    (["run", "--", ""], 125, "command is empty"),
    (["run", "-w", "/no/such", "--", "true"], 125, "/no/such"),
    (["run", "-u", "nobody-at-all", "--", "true"], 125, "no user 'nobody-at-all'"),
    (["run", "--timeout", "1x", "--", "true"], 125, "--timeout: '1x'"),
    (["exec", "absent", "--", "true"], 125, "no sandbox called 'absent'"),
    (["exec", "--", "true"], 125, "NAME is required"),
    (["attach", "absent", "job"], 125, "no sandbox"),
    (["rm", "absent"], 1, "no sandbox"),
    (["inspect", "a/b?c"], 1, "no sandbox called 'a/b?c'"),
    (["cp", "one", "two"], 2, "NAME:PATH"),
    (["cp", "/etc/passwd", "absent:"], 1, "no sandbox"),
    (["completion", "csh"], 2, "bash, zsh or fish"),
    (["frobnicate"], 2, "unknown command 'frobnicate'"),
    (["daemon", "explode"], 2, "unknown command"),
]


@pytest.mark.parametrize(("arguments", "code", "cause"), BAD_INPUT, ids=[" ".join(case[0]) for case in BAD_INPUT])
def test_bad_input_gets_an_error_that_names_the_cause_and_leaves_nothing(cubby, arguments, code, cause):
    done = cubby(*arguments, code=code)
    assert cause in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert cubby.names() == []
    eventually(lambda: not os.listdir(cubby.home / "sandboxes"), "the files to be cleared")


def test_a_name_that_is_taken_is_refused_and_its_sandbox_is_unharmed(box):
    box.sh("echo data > file")
    assert "already a sandbox called box" in box.cubby("create", "box", code=1).stderr
    assert box.sh("cat file") == "data\n"


def test_a_refused_command_is_no_job(box):
    before = box.cubby.json("logs", "box")
    box.sh("true", "-w", "absent", code=125)
    assert box.cubby.json("logs", "box") == before
    assert "no job 'absent'" in box.cubby("kill", "box", "absent", code=1).stderr


def test_rm_goes_on_past_a_missing_sandbox(cubby):
    cubby("create", "one")
    cubby("create", "two")
    cubby("rm", "one", "absent", "two", code=1)
    assert cubby.names() == []


def test_the_commands_own_options_need_no_double_dash(box):
    assert (
        box.cubby(
            "exec", "-w", "/tmp", "box", "-e", "A=b c", "sh", "-c", 'echo "$PWD $A" "$@"', "sh", "--json", "--"
        ).stdout
        == "/tmp b c --json --\n"
    )


def test_an_env_file_may_have_a_bom_crlf_quotes_comments_and_export(cubby, workdir):
    lines = [
        "\ufeffFIRST=1",
        "# a comment",
        "",
        "export B='two # words'",
        'C="a\\nb" # why',
        "D = x=y # why",
        "E=",
        "F=file",
    ]
    (workdir / "env").write_bytes("\r\n".join(lines).encode())
    box = Box(cubby, "box", "--env-file", workdir / "env", "-e", "F=flag", "-e", "G", env={"G": "callers"})
    expected = {"FIRST": "1", "B": "two # words", "C": "a\nb", "D": "x=y", "E": "", "F": "flag", "G": "callers"}
    seen = dict(entry.split("=", 1) for entry in box.exec("env", "-0").stdout.split("\0")[:-1])
    assert expected.items() <= seen.items()
    assert box.sh("echo $F", "-e", "F=command") == "command\n"


def test_a_bad_env_file_is_named_by_line_and_its_values_stay_unsaid(cubby, workdir):
    (workdir / "env").write_text('A=1\nB="hunter2\n')
    complaint = cubby("create", "box", "--env-file", workdir / "env", code=1).stderr
    assert f"{workdir}/env: line 2" in complaint
    assert "hunter2" not in complaint


def test_a_bad_configuration_is_named_by_line(fresh):
    fresh.home.mkdir()
    (fresh.home / "config.yaml").write_text("blanks: 2\ndefault_limits:\n  memroy: 1G\n")
    assert "config.yaml: line 3: default_limits: unknown setting 'memroy'" in fresh("ls", code=1).stderr
    assert fresh.json("doctor", code=1)["checks"][0]["status"] == "failed"


def all_commands(cubby):
    return re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", cubby("--help").stdout, re.MULTILINE)


def test_every_command_has_help_with_an_example_and_is_in_the_manual(cubby):
    manual = (ROOT / "docs/cli.md").read_text()
    assert len(all_commands(cubby)) == 96
    for command in all_commands(cubby):
        text = cubby(*command.split(), "--help").stdout
        assert f"cubby {command}" in text.partition("Example:")[2]
        assert f"cubby {command}" in manual
        assert [option for option in re.findall(r"--[a-z-]+", text) if option not in manual] == []


def test_the_version_is_the_daemons(cubby):
    assert cubby("--version").stdout == f"cubby {cubby.status()['version']}\n"


def test_bash_completes_commands_options_and_names(box, needs):
    needs("bash")

    def complete(*words):
        script = 'source <(cubby completion bash); COMP_WORDS=("$@"); COMP_CWORD=$(($#-1)); _cubby; echo $COMPREPLY'
        env = box.cubby.env | {"PATH": f"{box.cubby.program.parent}:/usr/bin:/bin"}
        return subprocess.check_output(["bash", "-c", script, "bash", "cubby", *words], env=env, text=True).split()

    assert complete("ins") == ["inspect"]
    assert complete("daemon", "stat") == ["status"]
    assert complete("run", "--mem") == ["--memory"]
    assert complete("exec", "b") == ["box"]


@pytest.mark.every_user
def test_doctor_finds_the_machine_usable_and_gives_a_fix_for_what_is_missing(cubby):
    report = cubby.json("doctor")
    assert report["usable"]
    missing = {check["name"]: check["detail"] for check in report["checks"] if check["status"] != "ok"}
    status = cubby.status()
    expected = {f"{name} limit" for name in status["unenforceable"]} | ({"users"} if status["single_id"] else set())
    expected |= {"own kernel"} if cubby.tier == "container" or status["tiers"][cubby.tier]["emulated"] else set()
    expected |= {name for name in ("microvm", "isolate") if status["tiers"][name]["problem"]}
    expected |= {"criu sleep"} if status["tiers"]["container"]["memory_problem"] else set()
    assert set(missing) == expected | ({"gvisor", "gvisor sleep"} if status["tiers"]["gvisor"]["problem"] else set())
    assert all("; " in detail for detail in missing.values())
    assert cubby.names() == []


@pytest.mark.parametrize("user", ["one id"])
def test_setup_says_what_it_would_do_and_needs_root_to_do_it(cubby, user):
    assert "sudo cubby setup" in cubby("setup", code=1).stderr
    assert any("3065536 to 3131071 (/etc/subuid)" in step for step in cubby.json("setup", "--dry-run")["steps"])
