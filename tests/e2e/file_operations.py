"""Runs inside a sandbox: applies seeded batches of file operations to a directory, and describes the result.

Usage: file_operations.py DIRECTORY [--from-image] [--no-xattrs] [--no-owners] [--gvisor] SEED...
Everything goes by descriptor, since paths may be longer than PATH_MAX.
"""

import contextlib
import hashlib
import json
import os
import random
import stat
import subprocess
import sys

# The part of the image's /etc that is played with.
IMAGE = [b"profile", b"timezone", b"gitconfig", b"mtab", b"pam.d", b"apt", b"ld.so.conf.d", b"skel"]
NAMES = [b"xa", b"xb", b"xc", b"xd", b"x\nline", b"x\xff\xfe", b"x -", b"x" * 255]
# Its FIFOs are in no checkpoint, and it neither lists attributes nor counts blocks.
ON_GVISOR = "--gvisor" in sys.argv


@contextlib.contextmanager
def directory(root, path):
    fd = os.dup(root)
    try:
        for name in path:
            fd, old = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd), fd
            os.close(old)
        yield fd
    finally:
        os.close(fd)


def walk(parent, path=()):
    for name in sorted(map(os.fsencode, os.listdir(parent))):
        if path or name in IMAGE or name in NAMES:
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            yield parent, (*path, name), status
            if stat.S_ISDIR(status.st_mode):
                with directory(parent, [name]) as child:
                    yield from walk(child, (*path, name))


def remove(parent, name):
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
            os.unlink(name, dir_fd=parent)
            return
        with directory(parent, [name]) as child:
            for inner in os.listdir(child):
                remove(child, inner)
        os.rmdir(name, dir_fd=parent)


class Batch:
    def __init__(self, root, seed, has_xattrs):
        self.root, self.random, self.has_xattrs = root, random.Random(seed), has_xattrs
        self.stack = contextlib.ExitStack()

    def paths(self, test, long_paths):
        found = [path for _, path, status in walk(self.root) if test(status.st_mode)]
        return [path for path in found if long_paths or NAMES[-1] not in path]

    def pick(self, test=lambda mode: True, *, long_paths=True):
        paths = self.paths(test, long_paths)
        if not paths:
            raise FileNotFoundError
        path = self.random.choice(paths)
        return self.stack.enter_context(directory(self.root, path[:-1])), path[-1]

    def new(self, *, long_paths=True):
        parent = self.random.choice([(), (), *self.paths(stat.S_ISDIR, long_paths)])
        return self.stack.enter_context(directory(self.root, parent)), self.random.choice(
            NAMES[: None if long_paths else -1]
        )

    def open(self, place, flags):
        fd = os.open(place[1], flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=place[0])
        self.stack.callback(os.close, fd)
        return fd

    def set_time(self, target, **options):
        os.utime(target, ns=(0, self.random.randrange(-(10**17), 10**18)), **options)

    def data(self):
        return self.random.randbytes(self.random.choice([0, 1, 128, 129, 5000, 300_000]))

    def create(self):
        file = self.open(self.new(), os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        os.write(file, self.data())
        self.set_time(file)

    def overwrite_and_keep_the_time(self):
        file = self.open(self.pick(stat.S_ISREG), os.O_WRONLY)
        before = os.fstat(file)
        os.write(file, self.random.randbytes(min(before.st_size, 10)))
        os.utime(file, ns=(0, before.st_mtime_ns))

    def append(self):
        file = self.open(self.pick(stat.S_ISREG), os.O_WRONLY | os.O_APPEND)
        os.write(file, self.data())
        self.set_time(file)

    def make_sparse(self):
        file = self.open(self.new(), os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        os.pwrite(file, self.data(), self.random.choice([0, 3 << 20]))
        os.ftruncate(file, 8 << 20)
        self.set_time(file)

    def mkdir(self):
        parent, name = self.new()
        os.mkdir(name, self.random.choice([0o755, 0]), dir_fd=parent)

    def make_long_path(self):
        parent, _ = self.new()
        for _ in range(17 if self.random.random() < 0.3 else 2):
            os.mkdir(NAMES[-1], dir_fd=parent)
            parent = self.open((parent, NAMES[-1]), os.O_RDONLY)

    def symlink(self):
        parent, name = self.new()
        os.symlink(self.random.choice([b"/etc/passwd", b"..", b"no\xffwhere"]), name, dir_fd=parent)
        self.set_time(name, dir_fd=parent, follow_symlinks=False)

    def fifo(self):
        parent, name = self.new()
        if ON_GVISOR:
            return
        os.mkfifo(name, dir_fd=parent)
        self.set_time(name, dir_fd=parent)

    def link(self):
        (source, old), (parent, name) = self.pick(lambda mode: not stat.S_ISDIR(mode)), self.new()
        os.link(old, name, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)

    def write_through_a_passing_link(self):
        (source, old), (parent, name) = self.pick(stat.S_ISREG), self.new()
        os.link(old, name, src_dir_fd=source, dst_dir_fd=parent)
        file = self.open((parent, name), os.O_WRONLY)
        os.write(file, b"passing")
        self.set_time(file)
        os.unlink(name, dir_fd=parent)

    def rename(self, test=lambda mode: True):
        # As root, an overlay cannot move a lower directory whose path has more than 256 bytes.
        (source, old), (parent, name) = self.pick(test, long_paths=False), self.new(long_paths=False)
        os.rename(old, name, src_dir_fd=source, dst_dir_fd=parent)

    def rename_directory(self):
        self.rename(stat.S_ISDIR)

    def delete(self):
        remove(*self.pick())

    def replace_with_directory(self):
        parent, name = self.pick()
        remove(parent, name)
        os.mkdir(name, dir_fd=parent)

    def chmod(self):
        parent, name = self.pick(lambda mode: not stat.S_ISLNK(mode))
        os.chmod(name, self.random.choice([0, 0o600, 0o755, 0o4755, 0o1777]), dir_fd=parent)

    def chown(self):
        parent, name = self.pick()
        if "--no-owners" in sys.argv:
            return
        os.chown(name, *self.random.choices([0, 33, 1000], k=2), dir_fd=parent, follow_symlinks=False)

    def xattr(self):
        file = self.open(self.pick(lambda mode: stat.S_ISREG(mode) or stat.S_ISDIR(mode)), os.O_RDONLY)
        name, value = self.random.choice(["user.a", "user.b"]), self.random.randbytes(self.random.choice([0, 9]))
        if self.has_xattrs:
            os.removexattr(file, name) if name in os.listxattr(file) else os.setxattr(file, name, value)

    def run(self):
        operations = [self.create] * 3 + [self.mkdir, self.link, self.rename_directory] * 2
        operations += [self.overwrite_and_keep_the_time, self.append, self.make_sparse, self.make_long_path]
        operations += [self.symlink, self.fifo, self.write_through_a_passing_link, self.rename, self.delete]
        operations += [self.replace_with_directory, self.chmod, self.chown, self.xattr]
        for operation in self.random.choices(operations, k=self.random.choice([1, 3, 12])):
            # The model fails alike, or its files come to differ.
            try:
                with self.stack:
                    operation()
                print(operation.__name__, file=sys.stderr)
            except OSError as error:
                print(operation.__name__, str(error)[:80], file=sys.stderr)


def describe(root):
    files, directory_times, first_names = {}, {}, {}
    for parent, path, status in walk(root):
        key = repr(b"/".join(path)).replace("x" * 255, "LONG")
        facts = files[key] = {"mode": oct(status.st_mode), "owner": [status.st_uid, status.st_gid]}
        if stat.S_ISDIR(status.st_mode):
            directory_times[key] = status.st_mtime_ns
        else:
            # An overlay with no index may show two inode numbers for one file. Times are random, so they serve.
            identity = (status.st_mtime_ns, status.st_size) if status.st_nlink > 1 else key
            facts |= {"time": status.st_mtime_ns, "links": status.st_nlink, "is": first_names.setdefault(identity, key)}
        if stat.S_ISLNK(status.st_mode):
            facts["target"] = repr(os.readlink(path[-1], dir_fd=parent))
        elif not stat.S_ISFIFO(status.st_mode):
            fd = os.open(path[-1], os.O_RDONLY, dir_fd=parent)
            facts["xattrs"] = {name: os.getxattr(fd, name).hex() for name in ([] if ON_GVISOR else os.listxattr(fd))}
            if stat.S_ISREG(status.st_mode):
                facts["contents"] = hashlib.sha256(os.pread(fd, status.st_size + 1, 0)).hexdigest()
                facts["sparse"] = not ON_GVISOR and status.st_size >= 8 << 20 and status.st_blocks * 512 < 5 << 20
            os.close(fd)
    return {"files": files, "directory_times": directory_times}


def main(path, *arguments):
    if "--from-image" in arguments:
        subprocess.run(["rm", "-rf", path], check=True)
        os.mkdir(path)
        subprocess.run(["cp", "-a", *(b"/etc/" + name for name in IMAGE), path], check=True)
    root = os.open(path, os.O_RDONLY)
    for seed in (argument for argument in arguments if argument.isdigit()):
        Batch(root, int(seed), "--no-xattrs" not in arguments).run()
    print(json.dumps(describe(root)))


main(*sys.argv[1:])
