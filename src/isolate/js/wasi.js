// WASI preview 1. A program sees the whole sandbox, and starts in the command's directory.
"use strict";

const { exit, performance } = load("core");
const { fs } = load("fs");
const { write } = load("process");

const ERRNO = {
  ...{ EACCES: 2, EAGAIN: 6, EBADF: 8, EBUSY: 10, EDQUOT: 19, EEXIST: 20, EFAULT: 21, EFBIG: 22, EINVAL: 28, EIO: 29 },
  ...{
    EISDIR: 31,
    ELOOP: 32,
    EMFILE: 33,
    EMLINK: 34,
    ENAMETOOLONG: 37,
    ENOENT: 44,
    ENOMEM: 48,
    ENOSPC: 51,
    ENOSYS: 52,
  },
  ...{ ENOTDIR: 54, ENOTEMPTY: 55, ENXIO: 60, EPERM: 63, EPIPE: 64, EROFS: 69, ESPIPE: 70, EXDEV: 75 },
};
// By the top bits of a mode.
const FILE_TYPES = { 0o06: 1, 0o02: 2, 0o04: 3, 0o10: 4, 0o14: 6, 0o12: 7 };
const RIGHT = { read: 1n << 1n, seek: 1n << 2n, tell: 1n << 5n, write: 1n << 6n, all: (1n << 30n) - 1n };
const APPEND = 1;
const FOLLOW = 1;

const failure = (code) => Object.assign(new Error(code), { code });
const typeOf = (status) => FILE_TYPES[status.mode >> 12] ?? 0;
const nanoseconds = (milliseconds) => BigInt(Math.round(milliseconds * 1e3)) * 1000n;
const clock = (id) => (id === 0 ? performance.timeOrigin + performance.now() : native.now());

// The program's memory, which may grow between two calls.
class Memory {
  source;
  get view() {
    return new DataView(this.source.buffer);
  }
  bytes(at, size) {
    return new Uint8Array(this.source.buffer, at, size);
  }
  text(at, size) {
    return native.decode(this.bytes(at, size));
  }
  get32(at) {
    return this.view.getUint32(at, true);
  }
  get64(at) {
    return this.view.getBigUint64(at, true);
  }
  set32(at, value) {
    this.view.setUint32(at, value, true);
  }
  set64(at, ...values) {
    values.forEach((value, index) => this.view.setBigUint64(at + 8 * index, BigInt(value), true));
  }
  setStatus(at, status) {
    const times = [status.atimeMs, status.mtimeMs, status.ctimeMs].map(nanoseconds);
    this.set64(at, status.dev, status.ino, typeOf(status), status.nlink, status.size, ...times);
  }
}

function stringCalls(memory, name, strings) {
  const all = strings.map((text) => native.encode(`${text}\0`));
  return {
    [`${name}_sizes_get`](count, size) {
      memory.set32(count, all.length);
      memory.set32(
        size,
        all.reduce((total, bytes) => total + bytes.length, 0),
      );
    },
    [`${name}_get`](pointers, at) {
      all.forEach((bytes, index) => {
        memory.set32(pointers + 4 * index, at);
        memory.bytes(at, bytes.length).set(bytes);
        at += bytes.length;
      });
    },
  };
}

function fileCalls(memory) {
  const open = (path, letters) => ({ file: native.open(path, letters, 0o666), path, flags: 0 });
  // The C library takes "/" and "." for one place, so each directory of the root has a name of its own.
  const tops = native
    .list("/")
    .map((name) => `/${name}`)
    .filter((path) => path !== "/proc" && fs.statSync(path, { throwIfNoEntry: false })?.isDirectory());
  const given = [".", ...tops].map((name) => ({ name, path: native.realPath(name), flags: 0 }));
  const table = [{ file: 0, flags: 0 }, { file: 1, flags: 0 }, { file: 2, flags: 0 }, ...given];

  const entry = (fd) => {
    if (table[fd] === undefined) throw failure("EBADF");
    return table[fd];
  };
  const file = (fd) => (entry(fd).file ??= open(entry(fd).path, "rd").file);
  const pathIn = (fd, at, size) => {
    if (entry(fd).path === undefined) throw failure("ENOTDIR");
    return `${entry(fd).path}/${memory.text(at, size)}`;
  };
  // It goes on only while each buffer is used whole, and a stream is read once.
  const transfer = (call) => (fd, vectors, count, offset, result) => {
    let total = 0;
    if (call === native.write && entry(fd).flags & APPEND && fd > 2) native.seek(file(fd), 0, 2);
    for (let index = 0; index < count; index++) {
      const bytes = memory.bytes(memory.get32(vectors + 8 * index), memory.get32(vectors + 8 * index + 4));
      if (total > 0 && fd === 0 && !native.isReadable(0)) break;
      const done = call(file(fd), bytes, offset < 0 ? -1 : Number(offset) + total);
      total += done;
      if (done < bytes.length) break;
    }
    memory.set32(result, total);
  };
  const setTimes = (path, access, change, flags) => {
    const { atimeMs, mtimeMs } = fs.statSync(path);
    const pick = (time, bits, old) => (bits & 2 ? Date.now() : bits & 1 ? Number(time / 1000000n) : Math.floor(old));
    native.setTimes(path, pick(access, flags, atimeMs), pick(change, flags >> 2, mtimeMs));
  };
  const close = (fd) => {
    if (fd > 2 && entry(fd).file !== undefined) native.close(file(fd));
    table[fd] = undefined;
  };
  const nameOf = (fd) => {
    if (entry(fd).name === undefined) throw failure("EBADF");
    return native.encode(entry(fd).name);
  };

  return {
    fd_read: (fd, vectors, count, result) => transfer(native.read)(fd, vectors, count, -1, result),
    fd_write: (fd, vectors, count, result) => transfer(native.write)(fd, vectors, count, -1, result),
    fd_pread: transfer(native.read),
    fd_pwrite: transfer(native.write),
    fd_seek: (fd, offset, whence, result) => memory.set64(result, native.seek(file(fd), Number(offset), whence)),
    fd_tell: (fd, result) => memory.set64(result, native.seek(file(fd), 0, 1)),
    fd_close: (fd) => entry(fd) && close(fd),
    fd_renumber(fd, to) {
      const moved = entry(fd);
      if (entry(to) === moved) return;
      close(to);
      [table[to], table[fd]] = [moved, undefined];
    },
    fd_advise: (fd) => entry(fd),
    fd_allocate: (fd, offset, size) =>
      native.resize(file(fd), Math.max(Number(offset + size), fs.fstatSync(file(fd)).size)),
    fd_sync: (fd) => native.sync(file(fd)),
    fd_datasync: (fd) => native.sync(file(fd)),
    fd_fdstat_get(fd, result) {
      const type = typeOf(fs.fstatSync(file(fd)));
      // The C library takes a device that cannot seek for a terminal.
      const rights = native.isTerminal(file(fd)) ? RIGHT.all & ~(RIGHT.seek | RIGHT.tell) : RIGHT.all;
      memory.set64(result, type | (entry(fd).flags << 16), rights, RIGHT.all);
    },
    fd_fdstat_set_flags: (fd, flags) => (entry(fd).flags = flags),
    fd_fdstat_set_rights: (fd) => entry(fd),
    fd_filestat_get: (fd, result) => memory.setStatus(result, fs.fstatSync(file(fd))),
    fd_filestat_set_size: (fd, size) => native.resize(file(fd), Number(size)),
    fd_filestat_set_times: (fd, ...times) => setTimes(entry(fd).path, ...times),
    fd_prestat_get: (fd, result) => memory.set64(result, BigInt(nameOf(fd).length) << 32n),
    fd_prestat_dir_name: (fd, at, size) => memory.bytes(at, size).set(nameOf(fd)),
    fd_readdir(fd, at, size, cookie, result) {
      const directory = entry(fd);
      if (cookie === 0n || !directory.names) directory.names = [".", "..", ...native.list(directory.path)];
      const record = Object.assign(new Memory(), { source: new Uint8Array(24 + 1024) });
      let used = 0;
      for (let index = Number(cookie); index < directory.names.length && used < size; index++) {
        const status = fs.lstatSync(`${directory.path}/${directory.names[index]}`, { throwIfNoEntry: false });
        if (status === undefined) continue;
        const name = native.encode(directory.names[index]);
        record.set64(0, index + 1, status.ino, BigInt(name.length) | (BigInt(typeOf(status)) << 32n));
        record.source.set(name, 24);
        const fitting = record.bytes(0, Math.min(24 + name.length, size - used));
        memory.bytes(at + used, fitting.length).set(fitting);
        used += fitting.length;
      }
      memory.set32(result, used);
    },
    path_open(fd, lookup, at, size, how, rights, _inherited, flags, result) {
      const isDirectory = (how & 2) !== 0;
      const wanted = {
        r: rights & RIGHT.read,
        w: !isDirectory && rights & RIGHT.write,
        a: flags & APPEND,
        n: !(lookup & FOLLOW),
      };
      Object.assign(wanted, { c: how & 1, d: isDirectory, x: how & 4, t: how & 8 });
      const opened = open(
        pathIn(fd, at, size),
        Object.keys(wanted)
          .filter((letter) => wanted[letter])
          .join(""),
      );
      const free = table.indexOf(undefined, 3);
      memory.set32(result, free < 0 ? table.length : free);
      table[memory.get32(result)] = { ...opened, flags };
    },
    path_filestat_get(fd, lookup, at, size, result) {
      memory.setStatus(result, (lookup & FOLLOW ? fs.statSync : fs.lstatSync)(pathIn(fd, at, size)));
    },
    path_filestat_set_times: (fd, _lookup, at, size, ...times) => setTimes(pathIn(fd, at, size), ...times),
    path_create_directory: (...path) => native.makeDirectory(pathIn(...path), 0o777),
    path_remove_directory: (...path) => native.removeDirectory(pathIn(...path)),
    path_unlink_file: (...path) => native.unlink(pathIn(...path)),
    path_rename: (fd, at, size, ...to) => native.rename(pathIn(fd, at, size), pathIn(...to)),
    path_link: (fd, _lookup, at, size, ...to) => native.link(pathIn(fd, at, size), pathIn(...to)),
    path_symlink: (at, size, ...path) => native.symlink(memory.text(at, size), pathIn(...path)),
    path_readlink(fd, at, size, buffer, room, result) {
      const target = native.encode(native.readLink(pathIn(fd, at, size))).subarray(0, room);
      memory.bytes(buffer, target.length).set(target);
      memory.set32(result, target.length);
    },
  };
}

// Files are always ready, and so only clocks and stdin are waited for.
function poll(memory, subscriptions, events, count, result) {
  if (count === 0) throw failure("EINVAL");
  const all = Array.from({ length: count }, (_, index) => {
    const at = subscriptions + 48 * index;
    const [data, type, subject] = [memory.get64(at), memory.view.getUint8(at + 8), memory.get32(at + 16)];
    if (type !== 0) return { data, type, due: type === 1 && subject === 0 ? Infinity : 0 };
    const time = Number(memory.get64(at + 24)) / 1e6;
    return {
      data,
      type,
      due: native.now() + (memory.view.getUint16(at + 40, true) & 1 ? time - clock(subject) : time),
    };
  });
  const isReady = ({ due }) => (due === Infinity ? native.isReadable(0) : due <= native.now());
  let ready;
  while ((ready = all.filter(isReady)).length === 0) {
    const wait = Math.min(...all.map(({ due }) => due)) - native.now();
    native.idle(
      wait === Infinity ? -1 : Math.max(Math.ceil(wait), 0),
      all.some(({ due }) => due === Infinity),
    );
  }
  ready.forEach(({ data, type }, index) => memory.set64(events + 32 * index, data, type << 16, type === 0 ? 0 : 1, 0));
  memory.set32(result, ready.length);
}

function run(path, argv, env) {
  const memory = new Memory();
  const calls = {
    ...stringCalls(memory, "args", argv),
    ...stringCalls(memory, "environ", env),
    ...fileCalls(memory),
    clock_res_get: (_id, result) => memory.set64(result, 1000),
    clock_time_get: (id, _precision, result) => memory.set64(result, nanoseconds(clock(id))),
    random_get: (at, size) => native.randomize(memory.bytes(at, size)),
    poll_oneoff: (...args) => poll(memory, ...args),
    sched_yield() {},
    proc_exit: (code) => exit(code),
  };
  const withErrno =
    (name) =>
    (...args) => {
      try {
        if (!Object.hasOwn(calls, name)) return ERRNO.ENOSYS;
        calls[name](...args.map((value) => (typeof value === "number" ? value >>> 0 : value)));
        return 0;
      } catch (error) {
        if (error.code === "EPIPE") exit(141);
        return error instanceof RangeError ? ERRNO.EFAULT : (ERRNO[error.code] ?? ERRNO.EIO);
      }
    };

  const module = new WebAssembly.Module(fs.readFileSync(path));
  const foreign = WebAssembly.Module.imports(module).find((wanted) => wanted.module !== "wasi_snapshot_preview1");
  const isCommand = WebAssembly.Module.exports(module).some(({ name }) => name === "_start");
  if (foreign || !isCommand) {
    const reason = foreign ? `it imports ${foreign.module}.${foreign.name}` : "it has no _start";
    write(2, `cubby: ${argv[0]} is not a command for WASI preview 1, since ${reason}; a script can instantiate it\n`);
    exit(126);
  }
  const { exports } = new WebAssembly.Instance(module, {
    wasi_snapshot_preview1: new Proxy({}, { get: (_, name) => withErrno(name) }),
  });
  memory.source = exports.memory;
  exports._start();
}

return { run };
