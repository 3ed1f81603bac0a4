// `process`, as far as it makes sense with no process: arguments, variables, streams and the exit code.
"use strict";

const { exit, watch } = load("core");

function bytesOf(data) {
  if (typeof data === "string") return native.encode(data);
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  throw new TypeError("the data must be a string, a typed array or an ArrayBuffer");
}

// What is read becomes text as a Buffer does.
class Bytes extends Uint8Array {
  toString(encoding = "utf8", start, end) {
    return load("encoding").toText(this.subarray(start, end), encoding);
  }
}

const write = (file, data) => native.write(file, bytesOf(data), -1);

function output(fd) {
  return {
    fd,
    get isTTY() {
      return native.isTerminal(fd) === 1;
    },
    write(data, ...rest) {
      try {
        write(fd, data);
      } catch (error) {
        // As a program would of SIGPIPE.
        if (error.code === "EPIPE") exit(141);
        throw error;
      }
      if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1));
      return true;
    },
  };
}

function input() {
  const listeners = { __proto__: null, data: [], end: [], close: [], error: [] };
  let decoder;
  let isFlowing = false;
  const next = () => {
    if (!native.isReadable(0)) return undefined;
    const buffer = new Bytes(65536);
    return buffer.slice(0, native.read(0, buffer, -1));
  };
  const flow = async () => {
    for await (const chunk of stdin) for (const listener of listeners.data) listener(chunk);
    for (const listener of [...listeners.end, ...listeners.close]) listener();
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
      if (!(event in listeners)) throw new TypeError(`stdin has no event '${event}'; use 'data' and 'end'`);
      listeners[event].push(listener);
      return event === "data" ? stdin.resume() : stdin;
    },
    once(event, listener) {
      let calls = 0;
      return stdin.on(event, (...args) => calls++ === 0 && listener(...args));
    },
    resume() {
      if (!isFlowing) flow();
      isFlowing = true;
      return stdin;
    },
    async *[Symbol.asyncIterator]() {
      for (let chunk; (chunk = await watch(next, true)).length > 0;) {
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

return { process, begin, write, bytesOf, Bytes };
