"""Writing files so that a crash leaves the old content or the new, never a mixture."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from eyestream.shared.errors import EyestreamError


class WriteError(EyestreamError):
    """A file could not be written."""

    def __init__(self, message: str, number: int | None = None) -> None:
        super().__init__(message)
        # Whether the disk is at fault, and not the one file.
        self.whole_disk = number in (
            errno.ENOSPC,
            errno.EDQUOT,
            errno.EFBIG,
            errno.EROFS,
            errno.EIO,
        )


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Turn a failure to write into one line that names the file and the cause."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror or error}", error.errno) from None


@contextmanager
def replacing(path: Path, mode: int = 0o666, synced: bool = True) -> Iterator[Path]:
    """An empty draft beside `path`, which takes its place if the block ends without an error."""
    draft = path.with_name(f".{path.name.lstrip('.')}.{token_hex(4)}.new")
    with writing(path):
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        try:
            yield draft
            if synced:
                sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def replace_file(path: Path, data: bytes, mode: int = 0o666, synced: bool = True) -> None:
    """Unless it is `synced`, the new content outlasts a crash but perhaps not a power cut."""
    with replacing(path, mode, synced) as draft:
        draft.write_bytes(data)


def sync(path: Path) -> None:
    """Put a file's content, or a folder's names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
