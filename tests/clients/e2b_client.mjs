// E2B's JavaScript SDKs, as their users call them. Takes the name of a function here.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { CommandExitError, Sandbox, Secret, Template, TimeoutError, Volume } from "e2b";

const out = async (box, command, options) => (await box.commands.run(command, options)).stdout;

const scenarios = {
  async everything() {
    const metadata = { "a b": "c&d=%20é" };
    const volume = await Volume.create("data");
    await volume.writeFile("/file", "shared");
    const wish = { metadata, volumeMounts: { "/data": volume }, idempotencyKey: "once" };
    const box = await Sandbox.create(wish);
    assert.equal((await Sandbox.create(wish)).sandboxId, box.sandboxId);
    await assert.rejects(Sandbox.create({ idempotencyKey: "once" }), /another request/);
    assert.deepEqual(
      (await Sandbox.list({ query: { metadata } }).nextItems()).map((one) => one.sandboxId),
      [box.sandboxId],
    );
    assert.equal(await out(box, "cat /data/file"), "shared");
    await assert.rejects(out(box, "exit 3"), CommandExitError);

    const cat = await box.commands.run("cat", { background: true, stdin: true });
    await cat.sendStdin("typed");
    await box.pause();
    await box.connect();
    await cat.closeStdin();
    assert.equal((await cat.wait()).stdout, "typed");
    let shown = "";
    const terminal = await box.pty.create({
      cols: 90,
      rows: 20,
      onData: (data) => {
        shown += Buffer.from(data);
      },
    });
    await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
    await terminal.wait();
    assert.match(shown, /20 90/);

    const seen = Promise.withResolvers();
    const watch = await box.files.watchDir(".", seen.resolve, { includeEntry: true });
    await box.files.write([
      { path: 'a "b"', data: "one" },
      { path: "c/d", data: new Blob(["two"]) },
    ]);
    assert.equal((await seen.promise).entry.path, '/home/user/a "b"');
    await watch.stop();
    await box.files.write("packed", "x".repeat(1 << 20), { gzip: true });
    assert.equal((await box.files.getInfo("packed")).size, 1 << 20);
    assert.equal(await (await fetch(await box.downloadUrl("c/d"))).text(), "two");
    const [fork] = await box.fork();
    assert.equal(await fork.files.read("c/d"), "two");
    assert.equal((await box.getMetrics()).length, 1);
    assert.equal((await Secret.create("token", "value")).version, 1);

    writeFileSync("copied", "copied");
    await Template.build(
      Template({ fileContextPath: "." }).fromBaseImage().copy("copied", "here").runCmd("rev here >there"),
      "made",
    );
    assert.equal((await (await Sandbox.create("made")).files.read("there")).trim(), "deipoc");

    const sleeper = await box.commands.run("sleep 600", { background: true });
    assert(await box.kill());
    await assert.rejects(sleeper.wait(), TimeoutError);
    assert.equal(await box.isRunning(), false);
  },

  async interpreter() {
    const box = await (await import("@e2b/code-interpreter")).Sandbox.create();
    await box.runCode("x = 6");
    assert.equal((await box.runCode("x * 7")).text, "42");
    assert.match(
      (await box.runCode("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()")).results[0].png,
      /^iVBOR/,
    );
    const context = await box.createCodeContext({ language: "typescript" });
    await box.runCode("const y: number = 6", { context });
    assert.deepEqual((await box.runCode("console.log(`${y * 7}`)", { context })).logs.stdout, ["42\n"]);
    await assert.rejects(box.runCode("import time; time.sleep(600)", { timeoutMs: 1000 }), /timed out/);
    assert.equal((await box.runCode("x")).text, "6");
    await box.removeCodeContext(context);
  },
};

await scenarios[process.argv[2]]();
process.exit(0);
