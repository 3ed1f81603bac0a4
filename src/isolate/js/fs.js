// node:fs. Each function is there with Sync in its name, and in `promises`. Bytes are a Uint8Array.
"use strict";

const { Bytes, bytesOf, write } = load("process");
// In the letters of the native `open`.
const FLAGS = {
  __proto__: null,
  r: "r",
  "r+": "rw",
  w: "wct",
  "w+": "rwct",
  wx: "wcx",
  a: "wca",
  "a+": "rwca",
  ax: "wcax",
};

const constants = { F_OK: 0, X_OK: 1, W_OK: 2, R_OK: 4, COPYFILE_EXCL: 1 };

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
  for (let size = 0; ;) {
    if (size === bytes.length) bytes = new Uint8Array(bytes.buffer.transfer(size * 2));
    const count = native.read(file, bytes.subarray(size), -1);
    if (count === 0) return new Bytes(bytes.buffer.transfer(size));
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
  copyFile(from, to, how = 0) {
    const { mode } = describe(from, true);
    writeFile(to, calls.readFile(from), { mode }, how & constants.COPYFILE_EXCL ? "wx" : "w");
    calls.chmod(to, mode);
  },
  stat: (path, options) => describe(path, true, options),
  lstat: (path, options) => describe(path, false, options),
  access: (path, mode = constants.F_OK) => native.access(pathOf(path), mode),
  readdir(path, options) {
    const entry = (name) =>
      Object.assign(describe(`${pathOf(path)}/${name}`, false), { name, parentPath: pathOf(path) });
    const beneath = (name) =>
      options?.recursive && entry(name).isDirectory()
        ? calls
            .readdir(`${pathOf(path)}/${name}`, options)
            .map((found) => (options.withFileTypes ? found : `${name}/${found}`))
        : [];
    return native.list(pathOf(path)).flatMap((name) => [options?.withFileTypes ? entry(name) : name, ...beneath(name)]);
  },
  mkdir(path, options) {
    if (options?.recursive) {
      if (describe(path, true, { throwIfNoEntry: false })?.isDirectory()) return;
      calls.mkdir(load("path").dirname(pathOf(path)), options);
    }
    native.makeDirectory(pathOf(path), typeof options === "number" ? options : (options?.mode ?? 0o777));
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

const part = (data, offset = 0, length) =>
  bytesOf(data).subarray(offset, length === undefined ? undefined : offset + length);
function transfer(call, file, data, ...rest) {
  const options = rest[0] instanceof Object ? rest[0] : { offset: rest[0], length: rest[1], position: rest[2] };
  return call(file, part(data, options.offset, options.length), Number(options.position ?? -1));
}

const fs = {
  constants,
  promises: { constants },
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
  readSync: (...args) => transfer(native.read, ...args),
  writeSync: (file, data, ...rest) =>
    typeof data === "string"
      ? native.write(file, bytesOf(data), rest[0] ?? -1)
      : transfer(native.write, file, data, ...rest),
};
for (const [name, call] of Object.entries(calls)) {
  fs[`${name}Sync`] = call;
  fs.promises[name] = async (...args) => call(...args);
}

return { fs };
