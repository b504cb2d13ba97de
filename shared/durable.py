"""Writing files so that a crash leaves the old content or the new, never a mixture."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from eyestream.shared.errors import EyestreamError


@contextmanager
def writing(path: object) -> Iterator[None]:
    """Turn a failure to write into one line that names the file and the cause."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise EyestreamError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """An empty draft beside `path`, which takes its place if the block ends without an error."""
    draft = path.with_name(f".{path.name}.{token_hex(4)}.new")
    with writing(path):
        os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        try:
            yield draft
            sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def replace_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as draft:
        draft.write_bytes(data)


def sync(path: Path) -> None:
    """Put a file's content, or a folder's names, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
