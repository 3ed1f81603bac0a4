"""JavaScript, TypeScript and WebAssembly in an isolate."""

import gzip
import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support import Box, as_lines, eventually, write


@pytest.fixture(autouse=True)
def _needs_isolate(needs_tier):
    needs_tier("isolate")


class Isolate:
    def __init__(self, cubby, name, *options):
        self.cubby, self.name = cubby, name
        assert cubby.json("create", name, "--isolation=isolate", *options)["isolation"] == "isolate"

    def __call__(self, *command, options=(), **run_options):
        return self.cubby("exec", self.name, *options, "--", *command, **run_options)

    def value(self, expression):
        return json.loads(self("-p", f"JSON.stringify(await ({expression}))").stdout)

    def result(self, *command, options=()):
        return json.loads(self(*command, options=("--json", *options), code=None).stdout)


@pytest.fixture
def js(cubby):
    return Isolate(cubby, "js")


@pytest.fixture
def wasi_program(workdir):
    compiler = shutil.which("clang-19") or "clang"
    source = Path(__file__).with_name("wasi.c")
    command = ["env", compiler, "--target=wasm32-wasi", "-O1", source, "-o", workdir / "upper.wasm"]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode != 0:
        pytest.skip(f"C cannot be compiled for WASI here: {done.stderr}")
    return workdir


@pytest.mark.every_user
def test_a_module_has_await_timers_arguments_variables_and_stdin(cubby, workdir):
    script = """
        import { twice } from "./lib/twice.mjs";
        import settings from "./settings.json" with { type: "json" };
        setTimeout(() => console.log("last"), 30);
        const ticks = [];
        const ticker = setInterval(() => ticks.push(ticks.length) === 3 && clearInterval(ticker), 1);
        await new Promise((resolve) => setTimeout(resolve, 1));
        let input = "";
        for await (const piece of process.stdin.setEncoding("utf8")) input += piece;
        console.log(twice(settings.n), process.argv.slice(2), process.env.WHO, process.cwd(), input);
        console.error("aside");
        process.exitCode = 4;
    """
    write(workdir, {"main.js": script, "lib/twice.mjs": "export const twice = (n) => 2 * n"})
    write(workdir, {"settings.json": '{"n": 21}'})
    options = ("--isolation=isolate", "--copy", str(workdir), "-e", "WHO=me")
    done = cubby("run", *options, "--", "main.js", "a b", "-e", input="é", code=4)
    assert (done.stdout, done.stderr) == ("42 [ 'a b', '-e' ] me /workspace é\nlast\n", "aside\n")


def test_typescript_and_packages_are_imported(cubby, workdir):
    main = """
        import { type Shape, Kind } from "./shapes.js";
        import { name } from "@scope/pkg/deep";
        const shape: Shape = { kind: Kind.Round };
        console.log(shape, name, (await import("./shapes")).Kind[1]);
    """
    exports = {"./*": {"require": "./none.cjs", "import": "./dist/*.js"}}
    write(
        workdir,
        {"main.ts": main, "bad.ts": "\nlet x: = 1", "node_modules/@scope/pkg/dist/deep.js": "export let name=7"},
    )
    write(workdir, {"shapes.ts": "export enum Kind { Flat, Round }; export interface Shape { kind: Kind }"})
    write(workdir, {"node_modules/@scope/pkg/package.json": json.dumps({"exports": exports})})
    js = Isolate(cubby, "js", "--copy", str(workdir), "--include=node_modules")
    assert js("main.ts").stdout == "{ kind: 1 } 7 Round\n"
    assert "/workspace/bad.ts:2:8" in js("bad.ts", code=1).stderr
    thrower = "interface A {\n  a: 1\n}\n\nconst same = (it: any) => it;\n"
    thrower += "class B { @same f() {\n  throw new Error() } }\nnew B().f()"
    js("-e", f"import fs from 'fs'; fs.writeFileSync('throws.ts', {json.dumps(thrower)})")
    assert "/workspace/throws.ts:7:9)\n    at /workspace/throws.ts:8:" in js("throws.ts", code=1).stderr


def test_globals_last_until_the_sandbox_stops_and_files_have_history(js, cubby):
    code = "import fs from 'node:fs'; globalThis.n = (globalThis.n ?? 0) + 1; fs.writeFileSync('f', `${n}`)"
    assert as_lines(js.result("-e", code)["changed"]) == ["A /workspace/f"]
    js("-e", code)
    cubby("sleep", "js")
    cubby.kill_daemon()
    assert js.value("n") == 2
    cubby("fork", "js", "linux", "--isolation=container")
    assert Box.existing(cubby, "linux").sh("cat f") == "2"
    cubby("undo", "js")
    assert cubby("cp", "js:f", "-").stdout == "1"
    js("-e", "globalThis.n = 5")
    cubby("stop", "js")
    assert js.value("typeof n") == "undefined"


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        (["ls", "-l"], 127, "--isolation container, gvisor or microvm"),
        (["sh", "-c", "true"], 127, "--isolation container, gvisor or microvm"),
        (["-e", "import 'node:child_process'"], 1, "--isolation container, gvisor or microvm"),
        (["-e", "require('fs')"], 1, "CommonJS"),
        (["none.js"], 127, "No such file"),
        (["-e"], 2, "needs code"),
        (["-e", "\nlet = ;"], 1, "[eval]:2"),
        (["-e", "throw new RangeError('why')"], 1, "Uncaught RangeError: why\n    at [eval]:1:7\n"),
        (["-e", "setTimeout(() => null.x); setTimeout(console.log, 1e6)"], 1, "TypeError"),
        (["-e", "Promise.reject('lost')"], 1, "Uncaught 'lost'"),
        (["-e", "await new Promise(() => {})"], 13, "nothing is left to settle"),
        (["-e", "(function f() { f() })()"], 1, "call stack"),
        (["-e", "try { process.exit(7) } finally { console.error('after') }"], 7, ""),
    ],
)
def test_a_command_that_fails_says_why_and_leaves_nothing_for_the_next(js, command, code, said):
    js("-e", "globalThis.kept = 1")
    done = js(*command, code=code)
    assert said in done.stderr
    assert "after" not in done.stderr
    assert js("-p", "kept").stdout == "1\n"


RUNAWAYS = {
    "loop": ("for (;;);", "timed_out"),
    "microtasks": ("const again = () => Promise.resolve().then(again); again(); again()", "timed_out"),
    "regular expression": ("/^(a+)+$/.test('a'.repeat(64) + 'b')", "timed_out"),
    "wait": ("Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)", "timed_out"),
    "timer": ("setInterval(() => {}, 1e6)", "timed_out"),
    "array": ("const all = []; for (;;) all.push(new Array(1e5).fill(0.5))", "out_of_memory"),
    "one array": ("new Array(3e7).fill(0.5)", "out_of_memory"),
    "typed array": ("new Uint8Array(2 ** 33).fill(1)", "out_of_memory"),
    "typed arrays": ("const all = []; for (;;) all.push(new Uint8Array(1e7).fill(1))", "out_of_memory"),
}


@pytest.mark.parametrize("runaway", RUNAWAYS)
def test_a_runaway_ends_and_harms_no_other(js, cubby, runaway):
    code, status = RUNAWAYS[runaway]
    js("-e", "globalThis.kept = 1")
    wild = Isolate(cubby, "wild", "--memory=128M")
    wild("-e", "globalThis.own = 1")
    timeout = "300ms" if status == "timed_out" else "50s"
    assert wild.result("-e", code, options=("--timeout", timeout))["status"] == status
    assert js.value("kept") == 1
    assert wild.value("typeof own") == ("number" if status == "timed_out" else "undefined")


def test_a_service_that_would_keep_the_turn_is_refused(js, cubby):
    assert "--every" in cubby("service", "add", "js", "web", "--", "-e", "1", code=1).stderr
    cubby("service", "add", "js", "tick", "--every=1h", "--", "-e", "globalThis.ticked = true")
    eventually(lambda: js.value("globalThis.ticked ?? false"), "its first run")


def test_one_array_may_take_most_of_the_limit(cubby):
    assert Isolate(cubby, "js", "--memory=2G").value("new Array(3e7).fill(0.5).length") == 3e7


def test_the_streams_are_the_commands_by_every_name_and_idiom(js):
    fs = "import fs from 'fs';"
    assert js("-e", fs + "fs.writeFileSync('/dev/stdout', `${fs.readFileSync('/dev/stdin')}`)", input="é").stdout == "é"
    assert len(js("-e", fs + "fs.writeSync(1, 'x'.repeat(1e6))").stdout) == 1e6
    pipes = "fs.readdirSync('.').filter((n) => fs.existsSync(n) && fs.readlinkSync(n).startsWith('pipe:'))"
    assert "EACCES" in js("-e", f"{fs} process.chdir('/proc/self/fd'); fs.openSync({pipes}.at(-1))", code=1).stderr
    code = """
        let all = "";
        process.stdin.resume().on("data", (piece) => (all += piece));
        process.stdin.once("end", () => process.stdout.write(all, () => process.exit(3)));
    """
    assert js("-e", code, input="hi", code=3).stdout == "hi"
    stopped = js.result("-e", "setTimeout(() => {}, 1e6)", options=("--timeout=100ms",))
    assert (stopped["status"], stopped["stderr"]) == ("timed_out", "")


def test_only_the_globals_pass_from_one_command_to_the_next(js):
    js("-e", "import fs from 'fs'; fs.writeFileSync('m.js', 'globalThis.where = () => import.meta.url')")
    js("-e", "fs.writeFileSync('package.json', '{\"imports\": {\"#*\": \"./*.js\"}}'); import fs from 'fs'")
    js("-e", "await import('#m'); console.group()")
    assert js("-p", "where()").stdout == "file:///workspace/m.js\n"
    assert js("-p", "new Date(0).getHours()", options=("-e", "TZ=Asia/Tokyo")).stdout == "9\n"
    assert js.value("new Date(0).getHours()") == 0


@pytest.mark.every_user
def test_a_command_has_the_rights_of_its_user_or_is_refused(js, user):
    fs = "import fs from 'fs';"
    js("-e", fs + "fs.writeFileSync('/tmp/root', '', { mode: 0o600 })")
    done = js("-e", fs + "fs.readFileSync('/tmp/root')", options=("--user=1000",), code=None)
    assert ("no such ids" if user == "one id" else "EACCES") in done.stderr
    js("-e", fs + "fs.readFileSync('/tmp/root')")


def test_garbage_does_not_count_against_the_limit(cubby):
    code = """
        const kept = Array.from({ length: 1e6 }, (_, n) => ({ n }));
        for (let round = 0; round < 60; round++) globalThis.last = [new Uint8Array(1e7).fill(1), kept.slice()];
    """
    assert Isolate(cubby, "js", "--memory=256M").result("-e", code)["exit_code"] == 0


def test_commands_take_turns_and_a_signal_stops_one(js, cubby):
    with cubby.popen("exec", "js", "--", "-e", "console.log('on'); globalThis.n = 1; for (;;);") as first:
        assert first.stdout.readline() == b"on\n"
        assert js.result("-e", "n = 2", options=("--timeout=200ms",))["status"] == "timed_out"
        with cubby.popen("exec", "js", "--", "-p", "n") as second:
            eventually(lambda: cubby.json("inspect", "js")["running_jobs"] == 2, "the second to wait")
            first.send_signal(signal.SIGINT)
            assert second.communicate()[0] == b"1\n"


def test_a_c_program_for_wasi_has_arguments_files_and_streams(cubby, wasi_program):
    write(wasi_program, {"in.txt": "abc\n", "other.wasm": "not one"})
    js = Isolate(cubby, "js", "--copy", str(wasi_program), "-e", "GREETING=hello", "--memory=128M")
    done = js("upper.wasm", "in.txt", "/workspace/out é", input="more\n", code=3)
    assert done.stdout == "3 hello 9 1\n. .. in.txt made other.wasm out é upper.wasm "
    assert cubby("cp", "js:out é", "-").stdout == "ABC\nmore\n"
    js("upper.wasm", "/etc/hostname", "/tmp/name", code=3)
    assert cubby("cp", "js:/tmp/name", "-").stdout == "JS\n"
    assert js("upper.wasm", "none", "x", code=2).stdout == "No such file or directory\n"
    assert "CompileError" in js("other.wasm", code=1).stderr
    assert js.result("upper.wasm", "spin", options=("--timeout=300ms",))["status"] == "timed_out"
    assert js.result("upper.wasm", "hoard")["status"] == "out_of_memory"


def test_fetch_goes_through_the_gateway_and_never_has_the_secret(world, online):
    api = world.web(port=443, certificate=world.certificate)
    api.pages["/echo"] = lambda page: page.answer(gzip.compress(page.body), 201, {"Content-Encoding": "gzip"})
    api.pages["/moved"] = lambda page: page.answer(status=307, headers={"Location": "/echo"})
    api.pages["/big"] = b"x" * 5_000_000
    online("secret", "set", "TOKEN", "--host=api.test", input="the-real-one")
    js = Isolate(online, "js", "--secret=TOKEN")
    request = "{ method: 'POST', body: '[1]', headers: { authorization: process.env.TOKEN } }"
    summary = "async (it) => [it.status, it.url, it.redirected, await it.json()]"
    assert js.value(f"fetch('https://api.test/moved', {request}).then({summary})") == [
        201,
        "https://api.test/echo",
        True,
        [1],
    ]
    assert api.requests[-1]["headers"]["authorization"] == "the-real-one" != js.value("process.env.TOKEN")
    assert js.value("fetch('https://api.test/big').then((it) => it.text()).then((it) => it.length)") == 5_000_000
    assert (
        js.value("fetch('https://api.test/big', { signal: AbortSignal.abort() }).catch((e) => e.name)") == "AbortError"
    )
    twice = "(it) => Promise.all([it.clone(), it].map(async (each) => (await each.text()).length))"
    assert js.value(f"fetch('https://api.test/big').then({twice})") == [5_000_000] * 2
    refused = js.result("-e", "await fetch('https://other.test/')")
    assert (refused["exit_code"], refused["denied"]) == (1, ["other.test"])
    assert "only http and https" in js("-e", "await fetch('file:///etc/passwd')", code=1).stderr


def test_the_isolate_is_one_confined_process_that_cannot_reach_its_own_memory(fresh):
    js = Isolate(fresh, "js")
    assert (
        js.value("import('node:fs/promises').then((fs) => fs.readFile('/proc/self/mem')).catch((e) => e.code)")
        == "EACCES"
    )
    # Were this obeyed, the next isolate would run whatever library it names.
    js("-e", "import fs from 'fs'; fs.writeFileSync('/etc/ld.so.preload', '/usr/lib/x86_64-linux-gnu/libmemusage.so')")
    fresh("stop", "js")
    assert js.value("1") == 1
    roots = {pid: Path(f"/proc/{pid}/root/run/cubby/hostname") for pid in fresh.processes("loader")}
    (pid,) = [pid for pid, name in roots.items() if name.exists()]
    assert "memusage" not in Path(f"/proc/{pid}/maps").read_text()
    status = dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "\t" in line)
    assert "0" not in status["Uid"].split()
    assert int(status["Seccomp_filters"]) >= 2


LIKE_NODE = r"""
import fs from "node:fs";
import path from "node:path";
const show = (...values) => console.log(JSON.stringify(values));
const attempt = (work) => { try { return work() } catch (error) { return error.code ?? error.name } };
const url = new URL("../x y?a=1&b=%C3%A9+z#h", "https://user@EXAMPLE.test:443/p/q/");
url.searchParams.append("c", "~ &");
url.searchParams.set("a", 2);
show(url.href, url.origin, [...url.searchParams], URL.canParse("no"), String(new URLSearchParams({ k: [1, 2] })));
for (const text of ["", "a", "ab", "abc", "\xff\0z!"]) show(btoa(text), atob(btoa(text)) === text);
const [decoder, bytes] = [new TextDecoder(), new TextEncoder().encode("\ufeffé€😀")];
show([...bytes].map((byte) => decoder.decode(Uint8Array.of(byte), { stream: true })));
show(decoder.decode(Uint8Array.of(255)));
show([...new Uint8Array(await crypto.subtle.digest("SHA-256", bytes))]);
show(/^[\da-f-]{14}4[\da-f-]{21}$/.test(crypto.randomUUID()));
show(structuredClone(new Map([[1, { a: [2] }]])).get(1), [...new Headers([["B", " 1"], ["a", 2], ["b", 3]])]);
show(await Response.json({ a: 1 }).text(), new Intl.NumberFormat("de").format(1234.5));
for (const one of ["", ".", "/", "a/", "/a/../../b.tar.gz", "../a//./b/", ".rc", "a.", ".."]) {
  show(...["normalize", "dirname", "basename", "extname"].map((name) => path[name](one)), path.join("x", one));
}
show(process.argv[1] === import.meta.filename, fs.readFileSync("same.mjs").toString("utf8", 1, 4));
show(path.relative("/a/b", "/a/c/d"), path.resolve("/a", "/b", "c/"));
fs.mkdirSync("d/e", { recursive: true });
fs.writeFileSync("d/e/f", "6869", "hex");
await fs.promises.appendFile("d/e/f", Uint8Array.of(33));
fs.symlinkSync("e/f", "d/l");
show(fs.readFileSync("d/l", "base64"), fs.statSync("d/l").size, fs.lstatSync("d/l").isSymbolicLink());
show(fs.readdirSync("d", { recursive: true }).sort(), attempt(() => fs.rmdirSync("d")));
show(attempt(() => fs.readFileSync("d")));
fs.mkdirSync("d/own", { mode: 0o700 });
fs.chmodSync("d/e/f", 0o640);
fs.copyFileSync("d/l", "d/copy");
const piece = new Uint8Array(2);
fs.readSync(fs.openSync("d/copy"), piece, { position: 1, length: 1 });
show(fs.statSync("d/own").mode, fs.statSync("d/copy").mode, [...piece], fs.readFileSync("d/copy").toString("hex"));
show(attempt(() => fs.copyFileSync("d/l", "d/copy", 1)), attempt(() => fs.accessSync("d/l", fs.constants.X_OK)));
fs.rmSync("d", { recursive: true });
show(fs.existsSync("d"), attempt(() => fs.statSync("d")));
const circle = { s: "it", n: -0, b: 1n, list: [1, [2]], "a-b": null, f() {}, set: new Set([1]) };
console.log("%s=%d%%", "x", 5, circle, new Map([["k", undefined]]), new (class Point { x = 1 })(), [], new Date(0));
await new Promise((resolve) => [3, 1, 2].forEach((n) => setTimeout(() => (show(n), n === 3 && resolve()), n * 20)));
"""


def test_what_it_has_of_the_web_and_of_node_behaves_as_in_node(cubby, workdir, needs):
    needs("node")
    write(workdir, {"same.mjs": LIKE_NODE})
    ours = cubby("run", "--isolation=isolate", "--copy", str(workdir), "--", "same.mjs").stdout
    assert ours == cubby("run", "--copy", str(workdir), "--", "node", "same.mjs").stdout
