"""`cubby choose`."""

import shutil

import pytest

from support import Cubby, write


@pytest.mark.parametrize(
    ("flags", "typed", "chosen"),
    [
        (["--javascript"], "y\nn\nn\nn\n", "isolate"),
        (["--javascript", "--trusted"], "Yes\nwhat?\ny\nno\nn", "isolate"),
        (["--trusted"], "n\ny\nn\nn\n", "container"),
        (["--untrusted"], "n\nn\nn\nn\n", "gvisor"),
        (["--untrusted", "--javascript"], "y\nn\ny\nn\n", "gvisor"),
        (["--untrusted", "--own-kernel"], "n\nn\ny\ny\n", "microvm"),
    ],
)
def test_flags_and_typed_answers_give_the_tier_its_reason_and_whether_it_works(cubby, needs_tier, flags, typed, chosen):
    needs_tier(chosen)
    answer = cubby.json("choose", *flags)
    assert (answer["tier"], answer["works"]) == (chosen, True)
    asked = cubby("choose", input=typed)
    assert len(set(asked.stderr.splitlines())) == 4
    for part in (f"--isolation {chosen}", answer["reason"], answer["shares"], f"yes: {answer['detail']}"):
        assert part in asked.stdout
    assert ("no security boundary" in asked.stdout) == answer["emulated"]


def test_wrong_usage_is_refused(cubby):
    for arguments, said in (
        ([], "--untrusted"),
        (["--try"], "needs a command"),
        (["--trusted", "--", "true"], "needs --try"),
        (["--trusted", "--untrusted"], "not both"),
        (["--trusted", "--memory=1G"], "--memory needs --try"),
    ):
        assert said in cubby("choose", *arguments, code=2).stderr


def test_try_runs_the_users_command_on_each_tier(cubby, workdir, needs, needs_tier):
    needs("node")
    for tier in ("gvisor", "microvm", "isolate"):
        needs_tier(tier)
    write(workdir, {"sum.mjs": "console.log(20 + Number(process.argv[2]))"})
    trials = cubby.json("choose", "--try", "--copy", str(workdir), "--", "node", "sum.mjs", "22")["trials"]
    assert [(trial["tier"], trial["stdout"]) for trial in trials] == [
        (tier, "42\n") for tier in ("container", "gvisor", "microvm", "isolate")
    ]
    assert all(trial["start_ms"] > 0 and trial["duration_ms"] > 0 for trial in trials)
    table = cubby("choose", "--try", "--", "sh", "-c", "printf 'Error: no\\n  at here' >&2; exit 3").stdout.splitlines()
    assert table[0].split() == ["TIER", "START", "RUN", "MEMORY", "RESULT"]
    assert ["exit 3: Error: no" in row for row in table[1:]] == [True, True, True, False]
    wary = cubby.json("choose", "--try", "--untrusted", "--", "true")["trials"]
    assert [("status" in trial) for trial in wary] == [False, True, not wary[2]["emulated"], True]
    assert cubby.names() == []


def test_without_their_parts_the_tiers_say_what_is_missing_and_the_rest_works(programs, workdir):
    (workdir / "bin").mkdir()
    for name in ("cubby", "cubbyd", "cubby-guest", "cubby-keeper"):
        shutil.copy(programs / name, workdir / "bin")
    bare = Cubby(workdir / "bin/cubby", workdir / "home")
    try:
        report = bare.json("doctor")
        assert report["usable"]
        details = {check["name"]: check["detail"] for check in report["checks"] if check["status"] == "missing"}
        for tier, flag in (("microvm", "--own-kernel"), ("isolate", "--javascript")):
            assert "not installed; run" in details[tier]
            assert details[tier] in bare("run", "--isolation", tier, "--", "x.js", code=125).stderr
            assert f"no: {details[tier]}" in bare("choose", flag).stdout
    finally:
        bare.shut_down()
