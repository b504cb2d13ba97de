"""Source names. They become file names, so they are checked wherever they come from."""

import re
from collections.abc import Iterator
from itertools import count

from eyestream.shared.errors import UsageError

# A file name may have 255 bytes; this leaves room for a number and the longest suffix.
MAX_NAME_BYTES = 200
_FORBIDDEN = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]")


def as_name(text: str) -> str:
    """The nearest thing to `text` that can be a name."""
    name = _FORBIDDEN.sub("_", text).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    return name if name.strip(". ") else "_"


def check_name(name: str) -> None:
    if name != as_name(name):
        raise UsageError(
            f"{name!r} cannot be a source name: give 1 to {MAX_NAME_BYTES} bytes, "
            "without slashes or control characters"
        )


def alternatives(name: str) -> Iterator[str]:
    """The names to try in turn where sources collide: clip, clip-2, clip-3..."""
    yield name
    yield from (f"{name}-{number}" for number in count(2))
