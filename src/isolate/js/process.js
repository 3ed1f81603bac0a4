// `process`, as far as it makes sense with no process: arguments, variables, streams and the exit code.
"use strict";

const { exit, watch } = load("core");

function bytesOf(data) {
  if (typeof data === "string") return native.encode(data);
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  throw new TypeError("the data must be a string, a typed array or an ArrayBuffer");
}

function write(file, data) {
  for (let bytes = bytesOf(data); bytes.length > 0; ) bytes = bytes.subarray(native.write(file, bytes, -1));
}

function output(fd) {
  return {
    fd,
    get isTTY() {
      return native.isTerminal(fd) === 1;
    },
    write(data) {
      try {
        write(fd, data);
      } catch (error) {
        // As a program would of SIGPIPE.
        if (error.code === "EPIPE") exit(141);
        throw error;
      }
      return true;
    },
  };
}

function input() {
  const listeners = { data: [], end: [] };
  let decoder;
  const next = () => {
    if (!native.isReadable(0)) return undefined;
    const buffer = new Uint8Array(65536);
    return buffer.slice(0, native.read(0, buffer, -1));
  };
  const flow = async () => {
    for await (const chunk of stdin) for (const listener of listeners.data) listener(chunk);
    for (const listener of listeners.end) listener();
  };
  const stdin = {
    fd: 0,
    get isTTY() {
      return native.isTerminal(0) === 1;
    },
    setEncoding(name) {
      decoder = new (load("encoding").TextDecoder)(name);
      return stdin;
    },
    on(event, listener) {
      if (listeners[event]?.push(listener) === 1 && event === "data") flow();
      return stdin;
    },
    async *[Symbol.asyncIterator]() {
      for (let chunk; (chunk = await watch(next, true)).length > 0; ) {
        yield decoder?.decode(chunk, { stream: true }) ?? chunk;
      }
    },
  };
  return stdin;
}

const process = {
  platform: "linux",
  stdout: output(1),
  stderr: output(2),
  cwd: () => native.realPath("."),
  chdir: (path) => native.enter(String(path)),
  exit: (code) => exit(Number(code ?? process.exitCode ?? 0)),
  nextTick: (callback, ...args) => load("core").queueMicrotask(() => callback(...args)),
  getBuiltinModule: (name) => load("modules").builtin(name),
};

function begin(argv, env) {
  process.argv = ["cubby-isolate", ...argv];
  process.env = {};
  for (const variable of env) {
    const at = variable.indexOf("=");
    process.env[variable.slice(0, at)] = variable.slice(at + 1);
  }
  process.exitCode = undefined;
  process.stdin = input();
}

return { process, begin, write, bytesOf };
