"""Replacing a file all at once."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` only if the block ends well.

    As with writing in place, a symbolic link is followed and an old file's permissions stay.
    """
    old = _writable_file(path)
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".gpureg-{secrets.token_hex(8)}.tmp")
    # The draft of a private file must not be readable even for a moment.
    mode = 0o666 if old is None else 0o600
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            if old is not None:  # Or a power cut could take both the old file and the new.
                file.flush()
                os.fsync(file.fileno())
        if old is not None:
            _copy_access(old, draft)
        os.replace(draft, target)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.filename == draft:
            raise OSError(error.errno, error.strerror, path) from None
        raise


def _writable_file(path: str) -> os.stat_result | None:
    """Return the status of the file at `path`, if any. A rename alone would replace anything."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        if not os.path.basename(path):  # A folder that does not exist.
            raise
        return None
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"Cannot save to {path!r}, which is not a regular file.")
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    return status


def _copy_access(old: os.stat_result, path: str) -> None:
    # Only root may give a file away, and some file systems have neither owners nor modes.
    if os.name == "posix":
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(path, owner, group)
    with suppress(OSError):
        os.chmod(path, stat.S_IMODE(old.st_mode))
