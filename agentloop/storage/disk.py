"""What a record asks of the operating system: privacy, a lock, and a sync that reaches the disk."""

import errno
import io
import os
import sys
import warnings
import weakref
from collections.abc import Iterable
from contextlib import suppress

from actors.domain.errors import RecordError
from agentloop.storage.lines import Path, file_name

# How a file system says that it lacks a feature, as opposed to failing at it.
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.ENOTTY)
_locked_files: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def close_on_fork(file: io.FileIO) -> None:
    """Or a forked worker that outlives its killed parent would keep the parent's lock."""
    _locked_files.add(file)


def write_new(path: Path, lines: Iterable[bytes]) -> None:
    """Overwrites nothing, and leaves no part of a file behind, which would pass for a shorter record."""
    name = file_name(path)
    try:
        with open(name, "xb", opener=owner_only) as file:
            try:
                file.writelines(lines)
                file.flush()
                sync_file(file.fileno())
            except BaseException:
                with suppress(OSError):
                    file.close()
                os.remove(name)
                raise
        sync_folder(name)
    except OSError as error:
        raise RecordError(f"{name} cannot be written as a new file: {error.strerror}") from error


if sys.platform == "win32":
    import msvcrt

    # Windows keeps every other handle from reading a locked range. So the lock is on a byte past the end
    # of any record, which Windows allows.
    _LOCKED_BYTE = 2**42

    def _set_lock(file: int, mode: int) -> None:
        os.lseek(file, _LOCKED_BYTE, os.SEEK_SET)
        msvcrt.locking(file, mode, 1)

    def try_lock(file: int) -> bool:
        try:
            _set_lock(file, msvcrt.LK_NBLCK)
        except PermissionError:
            return False
        return True

    def unlock(file: int) -> None:
        _set_lock(file, msvcrt.LK_UNLCK)

    def sync_file(file: int) -> None:
        os.fsync(file)

    def sync_folder(path: str) -> None:
        """Windows has no such call: NTFS logs a new name along with the file."""

else:
    import fcntl

    def _close_inherited_files() -> None:
        for file in list(_locked_files):
            file.close()

    os.register_at_fork(after_in_child=_close_inherited_files)

    def try_lock(file: int) -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(file: int) -> None:
        """Closing is not enough: the lock would last while any copy of the descriptor does."""
        fcntl.flock(file, fcntl.LOCK_UN)

    def sync_file(file: int) -> None:
        # On macOS, fsync leaves the data in the drive's cache. Not every file system there offers more.
        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            try:
                fcntl.fcntl(file, full_sync)
                return
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
        os.fsync(file)

    def sync_folder(path: str) -> None:
        """Make the name of the new file at `path` last."""
        folder = os.path.dirname(os.path.realpath(path))
        try:
            handle = os.open(folder, os.O_RDONLY)
            try:
                sync_file(handle)
            finally:
                os.close(handle)
        except OSError as error:
            if error.errno not in (*_UNSUPPORTED, errno.EACCES, errno.EBADF):
                raise
            warnings.warn(
                f"The file system cannot sync the folder {folder} ({error.strerror}). The content of {path} "
                "is synced, but when its name reaches the disk is up to the file system.",
                RuntimeWarning,
                stacklevel=1,
            )
