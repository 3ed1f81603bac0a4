// The official TypeScript clients. Takes which (sdk, legacy or auto), and then a URL and a key, or a command.
import assert from "node:assert/strict";

const [kind, first, ...rest] = process.argv.slice(2);
const paths =
  kind === "sdk"
    ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"]
    : ["client", "client/stdio"];
const { Client, StdioClientTransport, StreamableHTTPClientTransport } = Object.assign(
  {},
  ...(await Promise.all(paths.map((path) => import(`@modelcontextprotocol/${path}`)))),
);

const client = new Client(
  { name: "test", version: "1" },
  kind === "auto" ? { versionNegotiation: { mode: "auto" } } : {},
);
await client.connect(
  first.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(first), {
        requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } },
      })
    : new StdioClientTransport({ command: first, args: rest, env: process.env }),
);
const call = (name, given, options) =>
  client.callTool({ name, arguments: given }, ...(kind === "sdk" ? [undefined, options] : [options]));

assert((await client.listTools()).tools.some((tool) => tool.name === "undo"));
const ran = (await call("run", { command: "echo $((6*7)) | tee answer; exit 3" })).structuredContent;
assert.deepEqual([ran.output, ran.exit_code], ["42\n", 3]);
assert.equal((await call("read_file", { path: "answer" })).content[0].text, "42\n");
assert((await call("read_file", { path: "none" })).isError);

const sleepers = async () =>
  Number((await call("run", { command: "cat /proc/[0-9]*/comm 2>&1 | grep -cx sleep" })).structuredContent.output);
const cancelling = new AbortController();
const waiting = assert.rejects(call("run", { command: "sleep 600; true" }, { signal: cancelling.signal }));
while (!(await sleepers()));
cancelling.abort();
await waiting;
while (await sleepers());

console.log(client.getNegotiatedProtocolVersion?.() ?? "2025-11-25");
await client.close();
