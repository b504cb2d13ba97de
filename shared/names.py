"""Source names. They become paths below an output folder, so every role checks them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from itertools import count
from typing import NamedTuple
from unicodedata import normalize

from eyestream.shared.errors import UsageError

# A file name may have 255 bytes; this leaves room for a number and the longest suffix.
MAX_PART_BYTES = 200
# A path may have 1,024 bytes on macOS, and the output folder needs some of them.
MAX_NAME_BYTES = 700
VIDEO_SUFFIXES = re.compile(
    r"\.(h?26[45]|3g[2p]|asf|avi|dav|dv|f[4l]v|hevc|ivf|m2ts?|m[24]v|mjpe?g|mkv|mov|mp4|mpe?g|m?ts"
    r"|mxf|nut|ogv|qt|vob|webm|wmv|y4m)",
    re.IGNORECASE,
)
# A leading dot would hide the file, or lead out of the folder.
_FORBIDDEN = re.compile(r"^\.|[/\\\x00-\x1f\x7f\ud800-\udfff]")


class Naming(NamedTuple):
    """What an input's name is made from."""

    parts: tuple[str, ...]  # Its whole path, ending with its stem.
    shown: int  # How many of the last parts the name has when no other input needs it.
    suffix: str  # Its extension.
    origin: str  # What no other input has.


def as_name(text: str) -> str:
    """The nearest thing to `text` that can be a name."""
    parts = [_as_part(part) for part in text.split("/")]
    while len("/".join(parts).encode()) > MAX_NAME_BYTES:
        del parts[0]
    return "/".join(parts)


def check_name(name: str) -> None:
    """Raise UsageError unless `name` stays below any folder that it is joined to."""
    if name != as_name(name):
        raise UsageError(
            f"{name!r} cannot be a source name: give parts of 1 to {MAX_PART_BYTES} bytes joined "
            f"by '/', {MAX_NAME_BYTES} in all, with no leading dot, backslash or control character"
        )


def alternatives(name: str) -> Iterator[str]:
    """The names to try in turn where sources collide: clip, clip-2, clip-3..."""
    yield name
    yield from (_with_ending(name, f"-{number}") for number in count(2))


def short_hash(text: str) -> str:
    """Eight hexadecimal digits that follow from `text`."""
    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def distinct_names(inputs: Sequence[Naming]) -> list[str]:
    """A name for each input, which does not depend on their order.

    Inputs that would share a name get their extensions if they lie in one folder, and otherwise
    as many parent folders as tell them apart. If neither does, they get a hash of their origin.
    """
    paths = [[_as_part(part) for part in item.parts] for item in inputs]
    shown = [item.shown for item in inputs]

    def whole(index: int) -> str:
        return as_name("/".join(paths[index]))

    def name(index: int) -> str:
        return as_name("/".join(paths[index][-shown[index] :]))

    everyone = range(len(inputs))
    for group in _collisions(everyone, whole):
        if len({inputs[index].suffix.casefold() for index in group}) > 1:
            for index in group:
                paths[index][-1] = _with_ending(paths[index][-1], inputs[index].suffix)
    for group in _collisions(everyone, whole):
        for index in group:
            ending = "-" + short_hash(inputs[index].origin)
            paths[index][-1] = _with_ending(paths[index][-1], ending)
    while longer := [
        index
        for group in _collisions(everyone, name)
        for index in group
        if shown[index] < len(paths[index])
    ]:
        for index in longer:
            shown[index] += 1
    return [name(index) for index in everyone]


def _collisions(indices: range, name: Callable[[int], str]) -> list[list[int]]:
    """Groups that have one name on a file system that ignores case and how accents are coded."""
    groups = defaultdict(list)
    for index in indices:
        groups[normalize("NFC", name(index)).casefold()].append(index)
    return [group for group in groups.values() if len(group) > 1]


def _as_part(text: str) -> str:
    part = _shortened(_FORBIDDEN.sub("_", text), MAX_PART_BYTES)
    return part if part.strip(". ") else "_"


def _with_ending(name: str, ending: str) -> str:
    folder, slash, last = name.rpartition("/")
    ending = _as_part(f"_{ending}")[1:]
    return as_name(
        folder + slash + _shortened(last, MAX_PART_BYTES - len(ending.encode())) + ending
    )


def _shortened(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
