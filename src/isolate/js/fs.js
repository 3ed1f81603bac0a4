// node:fs. Each function is there with Sync in its name, and in `promises`. Bytes are a Uint8Array.
"use strict";

const { bytesOf, write } = load("process");
// In the letters of the native `open`.
const FLAGS = { __proto__: null, r: "r", "r+": "rw", w: "wct", "w+": "rwct", wx: "wcx", a: "wca", "a+": "rwca", ax: "wcax" };

const pathOf = (path) => (path?.protocol === "file:" ? decodeURIComponent(path.pathname) : path);
const optionsOf = (options) => (typeof options === "string" ? { encoding: options } : (options ?? {}));

class Stats {
  constructor(fields) {
    const names = ["dev", "ino", "mode", "nlink", "uid", "gid", "size", "atimeMs", "mtimeMs", "ctimeMs"];
    names.forEach((name, at) => (this[name] = fields[at]));
    this.mtime = new Date(this.mtimeMs);
  }
  isFile() {
    return this.mode >> 12 === 0o10;
  }
  isDirectory() {
    return this.mode >> 12 === 0o04;
  }
  isSymbolicLink() {
    return this.mode >> 12 === 0o12;
  }
}

function describe(path, follows, options) {
  try {
    return new Stats(native.describe(pathOf(path), follows));
  } catch (error) {
    if (options?.throwIfNoEntry === false && ["ENOENT", "ENOTDIR"].includes(error.code)) return undefined;
    throw error;
  }
}

function open(path, flags = "r", mode = 0o666) {
  if (!(flags in FLAGS)) throw new TypeError(`'${flags}' is not a way to open a file`);
  return native.open(pathOf(path), FLAGS[flags], mode);
}

function withFile(file, flags, mode, work) {
  if (typeof file === "number") return work(file);
  const opened = open(file, flags, mode);
  try {
    return work(opened);
  } finally {
    native.close(opened);
  }
}

function readAll(file) {
  let bytes = new Uint8Array(new Stats(native.describeOpen(file)).size + 4096);
  for (let size = 0; ; ) {
    if (size === bytes.length) bytes = new Uint8Array(bytes.buffer.transfer(size * 2));
    const count = native.read(file, bytes.subarray(size), -1);
    if (count === 0) return new Uint8Array(bytes.buffer.transfer(size));
    size += count;
  }
}

function writeFile(file, data, options, flags = "w") {
  const { flag = flags, mode, encoding = "utf8" } = optionsOf(options);
  const bytes = typeof data === "string" ? load("encoding").toBytes(data, encoding) : bytesOf(data);
  withFile(file, flag, mode, (opened) => write(opened, bytes));
}

const calls = {
  readFile(file, options) {
    const bytes = withFile(file, "r", 0, readAll);
    const { encoding } = optionsOf(options);
    return encoding ? load("encoding").toText(bytes, encoding) : bytes;
  },
  writeFile: (file, data, options) => writeFile(file, data, options),
  appendFile: (file, data, options) => writeFile(file, data, options, "a"),
  copyFile: (from, to) => writeFile(to, calls.readFile(from)),
  stat: (path, options) => describe(path, true, options),
  lstat: (path, options) => describe(path, false, options),
  access: (path) => void describe(path, true),
  readdir(path, options) {
    const entry = (name) => Object.assign(describe(`${pathOf(path)}/${name}`, false), { name, parentPath: pathOf(path) });
    const beneath = (name) =>
      options?.recursive && entry(name).isDirectory()
        ? calls.readdir(`${pathOf(path)}/${name}`, options).map((found) => (options.withFileTypes ? found : `${name}/${found}`))
        : [];
    return native.list(pathOf(path)).flatMap((name) => [options?.withFileTypes ? entry(name) : name, ...beneath(name)]);
  },
  mkdir(path, options) {
    if (options?.recursive) {
      if (describe(path, true, { throwIfNoEntry: false })?.isDirectory()) return;
      calls.mkdir(load("path").dirname(pathOf(path)), options);
    }
    native.makeDirectory(pathOf(path));
  },
  rm(path, options) {
    const status = describe(path, false, { throwIfNoEntry: !options?.force });
    if (status === undefined) return;
    if (!status.isDirectory() || !options?.recursive) return native.unlink(pathOf(path));
    for (const name of calls.readdir(path)) calls.rm(`${pathOf(path)}/${name}`, options);
    calls.rmdir(path);
  },
  rmdir: (path) => native.removeDirectory(pathOf(path)),
  unlink: (path) => native.unlink(pathOf(path)),
  rename: (from, to) => native.rename(pathOf(from), pathOf(to)),
  link: (from, to) => native.link(pathOf(from), pathOf(to)),
  symlink: (target, path) => native.symlink(pathOf(target), pathOf(path)),
  readlink: (path) => native.readLink(pathOf(path)),
  realpath: (path) => native.realPath(pathOf(path)),
  chmod: (path, mode) => native.setMode(pathOf(path), mode),
  truncate: (path, size = 0) => void withFile(path, "r+", 0, (file) => native.resize(file, size)),
};

const part = (data, offset = 0, length) => bytesOf(data).subarray(offset, length === undefined ? undefined : offset + length);
const fs = {
  promises: {},
  existsSync(path) {
    try {
      return Boolean(describe(path, true));
    } catch {
      return false;
    }
  },
  openSync: open,
  closeSync: (file) => native.close(file),
  fstatSync: (file) => new Stats(native.describeOpen(file)),
  readSync: (file, data, offset, length, position) => native.read(file, part(data, offset, length), position ?? -1),
  writeSync: (file, data, ...rest) =>
    typeof data === "string"
      ? native.write(file, bytesOf(data), rest[0] ?? -1)
      : native.write(file, part(data, rest[0], rest[1]), rest[2] ?? -1),
};
for (const [name, call] of Object.entries(calls)) {
  fs[`${name}Sync`] = call;
  fs.promises[name] = async (...args) => call(...args);
}

return { fs };
