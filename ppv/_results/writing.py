"""Writing a file without harm to what is there."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path, whose content reaches `path` only if writing it succeeds."""
    given = Path(path).expanduser()
    final, exists = given.resolve(), given.exists()
    if given.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    if not exists and not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {final.parent} does not exist.")
    if exists and not os.access(given, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    # Renaming would destroy a pipe or a device, and part a file from its other names.
    stream = str(given).startswith(DESCRIPTORS) or (exists and not given.is_file())
    in_place = stream or (
        exists and (given.stat().st_nlink > 1 or not os.access(final.parent, os.W_OK))
    )
    with tempfile.TemporaryDirectory(
        dir=None if in_place else final.parent, prefix=".ppv-"
    ) as folder:
        scratch = Path(folder, given.name)
        yield scratch
        if in_place:
            with given.open("ab" if stream else "wb") as file:
                file.write(scratch.read_bytes())
            return
        if exists:
            _inherit(final, scratch)
        scratch.replace(final)


def _inherit(old: Path, new: Path) -> None:
    """Give `new` the owner, permissions and access lists of `old`, but not its dates."""
    status = old.stat()
    if hasattr(os, "chown"):
        # Only root may give a file away, but anyone may keep a group that they are in.
        with suppress(PermissionError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    shutil.copystat(old, new)
    os.utime(new)
