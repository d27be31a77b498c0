"""A local folder as a tar archive, and back."""

import contextlib
import errno
import os
import shutil
import stat
import tarfile
import uuid
from typing import IO

from ._types import MittenError


def pack(folder: str, to: IO[bytes]) -> None:
    """Leaves out times and owners, so that an approval holds for the same files."""
    with tarfile.open(fileobj=to, mode="w", format=tarfile.GNU_FORMAT) as archive:
        waiting = [(folder, "")]
        while waiting:
            path, prefix = waiting.pop()
            for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
                status = entry.stat(follow_symlinks=False)
                member = tarfile.TarInfo(prefix + entry.name)
                member.mode = status.st_mode & 0o777
                if stat.S_ISREG(status.st_mode):
                    member.size = status.st_size
                    with open(entry.path, "rb") as file:
                        archive.addfile(member, file)
                    continue
                if stat.S_ISDIR(status.st_mode):
                    member.type = tarfile.DIRTYPE
                    waiting.append((entry.path, member.name + "/"))
                elif stat.S_ISLNK(status.st_mode):
                    member.type, member.linkname = tarfile.SYMTYPE, os.readlink(entry)
                else:
                    what = "not a file, a folder or a symbolic link"
                    raise OSError(errno.EINVAL, what, entry.path)
                archive.addfile(member)


def unpack(source: IO[bytes], folder: str) -> None:
    """Writes nothing outside folder, whatever the archive holds.

    Each entry goes into a folder that was seen here to be a real one, which a rename
    cannot replace with a link. It gets there by a rename, which follows no link.
    """
    with tarfile.open(fileobj=source, mode="r|", bufsize=64 << 10) as archive:
        os.makedirs(folder, exist_ok=True)
        folders = {"": folder}
        modes = []
        for member in archive:
            parent, slash, name = member.name.rpartition("/")
            plain = name not in ("", ".", "..") and os.path.basename(name) == name
            if not plain or parent not in folders or slash and not parent:
                raise MittenError("internal", f"the archive holds {member.name!r}")
            path = os.path.join(folders[parent], name)
            if not member.isdir():
                _put(archive, member, path)
                continue
            if os.path.islink(path) or not os.path.isdir(path):
                os.mkdir(path)
            os.chmod(path, 0o700)
            folders[member.name] = path
            modes.append((path, member.mode & 0o777))
    for path, mode in reversed(modes):
        os.chmod(path, mode)


def _put(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
    draft = os.path.join(os.path.dirname(path), f".mitten-{uuid.uuid4().hex}")
    try:
        if member.issym():
            os.symlink(member.linkname, draft)
        elif member.isreg() and (content := archive.extractfile(member)):
            with open(draft, "xb") as file:
                os.chmod(draft, member.mode & 0o777)
                shutil.copyfileobj(content, file)
        else:
            raise MittenError("internal", f"the archive holds {member.name!r}")
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
