"""The videos or images in a folder, in the order that a person would give them."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

# Extensions named in the note on files that were passed over.
NAMED_SUFFIXES = 5
LINK = "link to a folder"


class Listing(NamedTuple):
    files: list[Path]
    passed_over: Counter[str]  # Other files, by extension.
    failures: list[OSError]  # Folders that could not be read.


def list_files(folder: Path, suffixes: re.Pattern[str]) -> Listing:
    """The files with these extensions in a folder and below it, in natural order: 1, 2, 10.

    Hidden files, such as macOS's `._clip.mp4`, are left out and not counted. A link to a folder
    is passed over, since it may lead anywhere.
    """
    listing = Listing(files=[], passed_over=Counter(), failures=[])
    for parent, folders, names in os.walk(folder, onerror=listing.failures.append):
        folders[:] = [name for name in folders if not name.startswith(".")]
        listing.passed_over.update(LINK for name in folders if Path(parent, name).is_symlink())
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if suffixes.fullmatch(path.suffix):
                listing.files.append(path)
            else:
                listing.passed_over[printable(path.suffix.lower())] += 1
    listing.files.sort(key=_natural_order)
    return listing


def passed_over_note(suffixes: Counter[str], kind: str) -> str:
    """A closing line such as "passed over 3 files without a video extension (.txt, .wav)"."""
    total = suffixes.total()
    named = [suffix or "none" for suffix, _ in suffixes.most_common(NAMED_SUFFIXES)]
    listed = ", ".join(named + ["..."] * (len(suffixes) > NAMED_SUFFIXES))
    return f"passed over {total:,} file{'s' * (total > 1)} without {kind} extension ({listed})"


def printable(path: str | os.PathLike[str]) -> str:
    """A path as text that can be stored, even if its bytes are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _natural_order(path: Path) -> list[tuple[list[str | int], str]]:
    def pieces(name: str) -> list[str | int]:
        split = re.split("([0-9]+)", name)
        return [int(piece) if index % 2 else piece for index, piece in enumerate(split)]

    return [(pieces(part), part) for part in path.parts]
