"""Makes random system calls on files, and logs each result: calls.py SEED FOLDER LOG."""

import ctypes
import errno
import fcntl
import os
import random
import stat
import sys

random.seed(int(sys.argv[1]))
log_path = os.path.abspath(sys.argv[3])
libc = ctypes.CDLL(None, use_errno=True)
lines = []
pick = random.choice


def path():
    start = pick(["", "", "", "", "d/", "d/", "d/e/", "l/", "./", "d/../", "{top}/", "/proc/self/cwd/", "/proc/self/fd/{dir}/", "/dev/fd/{dir}/"])
    return start + pick(["a", "a", "b", "b", "c", "d", "e", "l"] * 4 + [".", "x" * 300]) + pick([""] * 15 + ["/", "/."])


def real(name):
    return name.format(top=top, dir=folder)


def opened(name, flags, mode, at):
    fd = os.open(real(name), flags | os.O_NONBLOCK, mode, dir_fd=at)
    try:
        if flags & 3 and stat.S_ISREG(os.fstat(fd).st_mode):
            os.write(fd, b"x" * pick([1, 10, 70000]))
            if pick([True, False, False]):
                os.close(os.open(f"/proc/self/fd/{fd}", os.O_WRONLY | os.O_APPEND))
                os.fchmod(fd, pick(MODES))
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            checked(libc.linkat(-100, f"/proc/self/fd/{fd}".encode(), -100, pick([b"a", b"b"]), 0x400))
        return fcntl.fcntl(fd, fcntl.F_GETFL) & (3 | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC), oct(os.fstat(fd).st_mode), os.fstat(fd).st_size
    finally:
        os.close(fd)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


def listing(name):
    info = os.lstat(name)
    found = [name, oct(info.st_mode)]
    if stat.S_ISDIR(info.st_mode):
        os.chmod(name, 0o755)
        found += [listing(f"{name}/{child}") for child in sorted(os.listdir(name))]
    elif stat.S_ISREG(info.st_mode):
        found += [info.st_size, info.st_nlink]
    return found


MODES = [0o777, 0o755, 0o755, 0o700, 0o700, 0o644, 0o666, 0o555, 0o300]
FLAGS = [os.O_CREAT] * 4 + [os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_SYNC, os.O_DIRECTORY, 0, 0]
CALLS = {
    "open": lambda a, b, mode, at: opened(a, pick([os.O_WRONLY, os.O_RDWR]) | pick(FLAGS) | pick(FLAGS), mode, at),
    "create": lambda a, b, mode, at: opened(a, pick([os.O_RDONLY, os.O_WRONLY, os.O_WRONLY]) | os.O_CREAT, mode, at),
    "tmpfile": lambda a, b, mode, at: opened(a, os.O_RDWR | os.O_TMPFILE, mode, at),
    "mkdir": lambda a, b, mode, at: os.mkdir(real(a), mode | 0o700, dir_fd=at),
    "mkfifo": lambda a, b, mode, at: os.mkfifo(real(a), mode, dir_fd=at),
    "unlink": lambda a, b, mode, at: os.unlink(real(a), dir_fd=at),
    "unlink again": lambda a, b, mode, at: os.unlink(real(a), dir_fd=at),
    "rmdir": lambda a, b, mode, at: os.rmdir(real(a), dir_fd=at),
    "rename": lambda a, b, mode, at: os.rename(real(a), real(b), src_dir_fd=at),
    "renameat2": lambda a, b, mode, at: checked(libc.renameat2(-100, real(a).encode(), -100, real(b).encode(), pick([0, 1, 2, 2, 3]))),
    "link": lambda a, b, mode, at: checked(libc.linkat(-100, real(a).encode(), -100, real(b).encode(), pick([0, 0, 0x400]))),
    "symlink": lambda a, b, mode, at: os.symlink(pick(["a", "b", "d", "d", "l", "d/e", "missing/x", real("{top}/a")]), real(a), dir_fd=at),
    "chmod": lambda a, b, mode, at: os.chmod(real(a), mode | (0o700 if os.path.isdir(real(a)) else 0)),
    "truncate": lambda a, b, mode, at: os.truncate(real(a), pick([0, 5, 100000, -1])),
    "umask": lambda a, b, mode, at: oct(os.umask(pick([0, 0o022, 0o077]))),
}

os.umask(0o022)
os.mkdir(sys.argv[2])
for turn in range(30):
    top = os.path.abspath(f"{sys.argv[2]}/{turn}")
    os.makedirs(f"{top}/d/e")
    os.chdir(top)
    folder = os.open("d", os.O_RDONLY)
    for _ in range(60):
        name, first, second, mode, at = pick(list(CALLS)), path(), path(), pick(MODES), pick([None, None, None, folder])
        try:
            result = CALLS[name](first, second, mode, at)
        except OSError as error:
            result = errno.errorcode[error.errno]
        lines.append(f"{name} {first:.40} {second:.40} {mode:o} {at is None} -> {result}")
    os.close(folder)
    lines.append(str(listing(".")))
    os.chdir("../..")

with open(log_path, "w") as log:
    log.write("\n".join(lines))
