// Times a sandbox's life through E2B's JavaScript SDK. sdk_client.py says what it reads and writes.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "e2b";

async function live() {
  const box = await Sandbox.create();
  const { stdout } = await box.commands.run("echo here");
  return (await box.kill()) ? stdout : "";
}

async function client(lives, gapMs, end) {
  const times = [];
  while (times.length < lives && performance.now() < end) {
    if (gapMs > 0) await sleep(gapMs);
    const began = performance.now();
    const said = await live().catch((error) => error);
    times.push(said === "here\n" ? Math.round((performance.now() - began) * 1000) : -1);
    if (said !== "here\n") console.error(said);
  }
  return times;
}

for await (const line of createInterface({ input: process.stdin })) {
  const [clients, lives, gapMs, seconds] = line.split(" ").map(Number);
  const end = performance.now() + seconds * 1000;
  const found = await Promise.all(Array.from({ length: clients }, () => client(lives, gapMs, end)));
  console.log(found.flat().join(" "));
}
