"""Numbered images that are the frames of one video, named by a pattern such as `frames/%d.jpg`."""

import os
import re
from pathlib import Path

from eyestream.shared.errors import InputError

_NUMBER = re.compile(r"%(?:0(\d))?d")


def is_pattern(path: Path) -> bool:
    """Whether the name holds one `%d` or `%04d`, and no file has that very name."""
    return len(_NUMBER.findall(path.name)) == 1 and not os.path.lexists(path)


def files_of(path: Path) -> list[Path]:
    """The files that are read for this input: itself, or a pattern's frames in their order."""
    return list(numbered_files(path).values()) if is_pattern(path) else [path]


def numbered_files(pattern: Path) -> dict[int, Path]:
    """Each file that matches, by rising number. `%d` also matches numbers with leading zeros."""
    before, width, after = _NUMBER.split(pattern.name)
    name = re.compile(f"{re.escape(before)}([0-9]{{{width or 1},}}){re.escape(after)}")
    try:
        matches = filter(None, (name.fullmatch(path.name) for path in pattern.parent.iterdir()))
        found = sorted((int(match[1]), match[0]) for match in matches)
    except OSError as error:
        raise InputError(str(error.strerror)) from None
    if not found:
        raise InputError("no file matches the pattern")
    files: dict[int, Path] = {}
    for number, file in found:
        if number in files:
            raise InputError(f"{files[number].name} and {file} have the same number: remove one")
        files[number] = pattern.parent / file
    return files


def without_number(stem: str) -> str:
    """`shot_%04d` as `shot`."""
    return _NUMBER.sub("", stem).strip("-_. ")
