"""The mechanism through which voicelex writes every file.

An output is complete or absent, keeps its permissions and symbolic links, and never replaces content that
voicelex did not write.
"""

import errno
import glob
import os
import secrets
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from voicelex.errors import DataError

# At 4 bytes a character, this leaves room for an affix within the usual limit of 255 bytes for a file name.
_MAX_NAME_PREFIX_LENGTH = 48
_TEMPORARY_SUFFIX = ".writing"
_TOKEN_BYTE_COUNT = 8


@dataclass(frozen=True)
class OutputType:
    """A kind of file that users ask for by path, such as a plot.

    Attributes:
        description: The noun phrase for such a file in error messages, such as "a plot".
        suffixes: The accepted suffixes in lowercase. If there are none, any name is accepted.
        is_generated: Returns whether voicelex wrote all of an existing, non-empty file. If it is None,
            no existing file is replaced.
    """

    description: str
    suffixes: tuple[str, ...] = ()
    is_generated: Callable[[Path], bool] | None = None

    def validate_path(self, path: Path) -> None:
        """Raise `DataError` unless `path` may be written. Call this before any slow work."""
        if self.suffixes and path.suffix.lower() not in self.suffixes:
            raise DataError(f"the output {path} must end in {', '.join(self.suffixes)}.")
        with translate_write_errors(path):
            validate_writable(path)
            if not path.exists() or not path.stat().st_size:
                return
            if self.is_generated is None:
                raise build_overwrite_error(path, "is not empty")
            if not self.is_generated(path):
                raise build_overwrite_error(
                    path, f"is not {self.description} that voicelex generated, or was edited since"
                )

    @contextmanager
    def write_file(self, path: Path) -> Iterator[Path]:
        """Validate `path`, create its directory, and yield the temporary path of `write_atomically`."""
        self.validate_path(path)
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path) as temporary_path:
                yield temporary_path


@contextmanager
def write_atomically(path: Path, *, permissions_source: Path | None = None) -> Iterator[Path]:
    """Yield the path of an empty temporary file, which replaces `path` if the block does not raise.

    If `path` is a symbolic link, its target is replaced. The temporary name is unique, so concurrent
    writers cannot mix their content. It does not have the suffix of `path`.

    Args:
        path: The file to create or replace.
        permissions_source: The file whose mode and owner the result gets, if that file exists. It
            defaults to `path`.
    """
    validate_writable(path)
    target = path.resolve()
    token = secrets.token_hex(_TOKEN_BYTE_COUNT)
    temporary_path = target.with_name(f"{_get_hidden_name(target)}.{token}{_TEMPORARY_SUFFIX}")
    try:
        _create_empty_file(temporary_path, permissions_source or target)
        yield temporary_path
        # Without this, a power failure soon after the rename could leave an empty file.
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def lock_output(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold an exclusive lock on `path`, and delete the temporary files that a killed writer left for it.

    Args:
        path: The output file. Its directory is created if necessary.
        wait: Whether to wait for another holder of the lock, instead of raising `DataError`.
    """
    from filelock import FileLock, Timeout  # It imports asyncio, which slows down start-up.

    path.parent.mkdir(parents=True, exist_ok=True)
    target = path.resolve()
    lock = FileLock(target.with_name(f"{_get_hidden_name(target)}.lock"), blocking=wait)
    try:
        lock.acquire()
    except Timeout:
        raise DataError(f"another run is writing {path}. Wait for it, or choose another output.") from None
    try:
        delete_temporary_files(target.parent, target.name)
        yield
    finally:
        if os.name == "posix":  # On Windows, filelock deletes the lock file.
            Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def delete_temporary_files(directory: Path, name: str | None = None) -> None:
    """Delete what killed writers left in `directory` for the file `name`, or for any file if it is None.

    The caller must hold a lock that excludes other writers of those files.
    """
    name_pattern = ".*" if name is None else glob.escape(_get_hidden_name(directory / name))
    token_pattern = "[0-9a-f]" * (2 * _TOKEN_BYTE_COUNT)
    for stale_path in directory.glob(f"{name_pattern}.{token_pattern}{_TEMPORARY_SUFFIX}"):
        stale_path.unlink()


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` in the block as a `DataError` that names the output `path`."""
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot write {path}: {error}.") from error


def validate_writable(path: Path) -> None:
    """Raise `OSError` if `path` exists and is read-only or is not a regular file.

    A rename would succeed in both cases, because it needs permission only for the directory.
    """
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISREG(mode):
        raise FileExistsError(errno.EEXIST, "Exists and is not a regular file", str(path))
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "Read-only file", str(path))


def build_overwrite_error(path: Path, reason: str) -> DataError:
    """Return the error for a file that must not be replaced. `reason` follows "<path> exists and"."""
    return DataError(f"{path} exists and {reason}. It was not modified: choose another output, or delete it.")


def _get_hidden_name(path: Path) -> str:
    """Return the prefix of the names of the lock file and the temporary files of `path`."""
    if len(path.name) <= _MAX_NAME_PREFIX_LENGTH:
        return f".{path.name}"
    return f".{path.name[:_MAX_NAME_PREFIX_LENGTH]}{zlib.crc32(os.fsencode(path.name)):08x}"


def _create_empty_file(path: Path, permissions_source: Path) -> None:
    """Create `path` with the mode and owner of `permissions_source`, or with the defaults if it is absent."""
    if not permissions_source.exists():
        path.touch(exist_ok=False)
        return
    status = permissions_source.stat()
    path.touch(mode=0o600, exist_ok=False)
    if os.name == "posix":
        # Any member of a group can assign it, but only root can assign another owner.
        with suppress(OSError):
            os.chown(path, -1, status.st_gid)
            os.chown(path, status.st_uid, -1)
    # Some file systems, such as FAT and bucket mounts, have no modes.
    with suppress(OSError):
        path.chmod(stat.S_IMODE(status.st_mode))
